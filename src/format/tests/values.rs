//! Tests of the text forms of values: those that are read, that are rejected, and that lose precision.

use super::*;

/// What both JSON and CSV make of `text`, and what they remark on it.
fn read(options: &[(&str, &str)], kind: &Kind, text: &str) -> Result<(String, String), String> {
    let [json, csv] =
        [("json", format!("{{\"a\":\"{text}\"}}")), ("csv", format!("\"{text}\""))].map(|(name, record)| {
            let setting = |text: &str| OptionValue { text: text.to_owned(), ..OptionValue::default() };
            let options: Options =
                options.iter().map(|(key, text)| (format!("{name}.{key}"), setting(text))).collect();
            let format =
                by_name(name, &mut OptionReader::new(&options), None, Zone::Fixed(3_600_000), Path::new(""));
            let format = format.map_err(|error| error.to_string().replace(name, "F"))?;
            let table = Table { format, ..Table::new(name, "", std::slice::from_ref(kind)) };
            remarked(&table, record).map_err(|error| error.replace(name, "F"))
        });
    assert_eq!(json, csv, "{text}");
    json
}

fn remarked(table: &Table, file: String) -> Result<(String, String), String> {
    let mut decoder = table.format.decoder(&table.fields, &table.columns).unwrap();
    let decoded =
        table.judge(decoder.as_mut(), &raw(2, RawContent::Text(file.into()))).map_err(|e| e.to_string())?;
    let row = table.spell(&decoded.batch).remove(0);
    let decode_warnings = decoded.decode_warnings.iter().map(|decode_warning| &*decode_warning.text);
    Ok((row[5..row.len() - 1].trim_matches('"').to_owned(), decode_warnings.collect()))
}

fn exactly(value: &str) -> Result<(String, String), String> {
    Ok((value.to_owned(), String::new()))
}

#[test]
fn timestamps_are_read_in_every_spelling_that_has_one_meaning() {
    for text in [
        "2024-05-21T14:05:00",
        "2024-05-21t14:05:00z",
        " 2024-05-21 14:05 ",
        "2024-05-21 14:05:00,000000000000 UTC",
        "2024-05-21T14:05:00+00:00",
        "20240521T140500Z",
        "2024/5/21 2:05 PM",
        "21.05.2024 14:05",
        "5/21/2024, 2:05:00 pm",
        "21-May-2024 14:05",
        "May 21, 2024 14:05",
    ] {
        assert_eq!(read(&[], &Kind::Timestamp(3), text), exactly("2024-05-21 14:05:00"), "{text}");
    }
    assert_eq!(read(&[], &Kind::Timestamp(3), "2024-05-21"), exactly("2024-05-21 00:00:00"));
    assert_eq!(read(&[], &Kind::Date, "2024-05-21T00:00:00"), exactly("2024-05-21"));
    assert_eq!(read(&[], &Kind::Date, " 2024-05-21"), exactly("2024-05-21"));
    for text in ["12:05 AM", "00:05", "00:05:00Z"] {
        assert_eq!(read(&[], &Kind::Time(0), text), exactly("00:05:00"), "{text}");
    }
    for text in ["21st of May", "2024-05-21 24:01", "2024-05-21 14:05 EST", "2024-05-21 13:05 PM"] {
        assert!(
            read(&[], &Kind::Timestamp(3), text).unwrap_err().contains("'F.timestamp-format.pattern'"),
            "{text}"
        );
    }
}

#[test]
fn an_instant_is_in_its_own_zone_or_else_in_the_sessions() {
    for text in [
        "2024-05-21T12:00Z",
        "2024-05-21 17:30:00+05:30",
        "2024-05-21T04:00:00.0-0800",
        "2024-05-21 13:00:00",
    ] {
        assert_eq!(read(&[], &Kind::TimestampLtz(3), text), exactly("2024-05-21 12:00:00Z"), "{text}");
    }
}

#[test]
fn a_pattern_says_what_is_never_guessed() {
    let (date, stamp) = ("date-format.pattern", "timestamp-format.pattern");
    let hint = "'d/M/yyyy' if the day is first, or 'M/d/yyyy' if the month is";
    assert!(read(&[], &Kind::Date, "01/02/2024").unwrap_err().contains(hint));
    assert_eq!(read(&[(date, "d/M/yyyy")], &Kind::Date, "01/02/2024"), exactly("2024-02-01"));
    assert_eq!(read(&[(date, "yyyy-dd-MM")], &Kind::Date, "2024-01-02"), exactly("2024-02-01"));
    assert!(read(&[(date, "d/M/yyyy")], &Kind::Date, "30/02/2024").is_err());
    for (pattern, text) in [
        ("yyyy-dd-MM HH:mm:ss.S", "2024-21-05 12:00:00.5"),
        ("dd/MMM/yyyy:HH:mm:ss[.SSS] Z", "21/May/2024:14:00:00.500 +0200"),
        ("epoch-seconds", "1716292800.5"),
        ("epoch-millis", "1.7162928005E12"),
        ("epoch-micros", "1716292800500000"),
        ("epoch-millis", "2024-05-21T12:00:00.5Z"),
    ] {
        let (value, _) = read(&[(stamp, pattern)], &Kind::Timestamp(3), text).unwrap();
        assert_eq!(value, "2024-05-21 12:00:00.5", "{pattern}");
    }
    assert!(read(&[(stamp, "epoch-seconds")], &Kind::Timestamp(3), "1716292800500").is_err());
    for (pattern, words) in
        [("yyyy-mm-dd", "no month"), ("d/M/yyyy hh:mm", "no AM or PM"), ("epoch", "epoch-millis")]
    {
        assert!(read(&[(stamp, pattern)], &Kind::Timestamp(3), "").unwrap_err().contains(words), "{pattern}");
    }
    let table = Table::new("json", "timestamp-format.pattern=epoch-millis", &[Kind::TimestampLtz(3)]);
    assert_eq!(table.rows(r#"{"a":-1}"#), r#"{"a":"1969-12-31 23:59:59.999Z"}"#);
    assert!(table.format.encoder(&table.fields).is_err());
}

#[test]
fn a_value_that_is_more_precise_than_its_column_is_narrowed_and_remarked_on() {
    for (kind, exact, lossy, value) in [
        (Kind::Decimal(4, 2), "1.2300", "1.2301", "1.23"),
        (Kind::Float, "-0.00e5", "1e-50", "0.0"),
        (Kind::Time(3), "10:00:00.123000", "10:00:00.1234", "10:00:00.123"),
        (Kind::Date, "2024-05-21 00:00", "2024-05-21 00:01", "2024-05-21"),
        (
            Kind::Timestamp(3),
            "2024-05-21 00:00:00.123000",
            "2024-05-21 00:00:00.1239",
            "2024-05-21 00:00:00.123",
        ),
        (Kind::Timestamp(3), "2024-05-21T02:00Z", "2024-05-21T02:00+02", "2024-05-21 00:00:00"),
    ] {
        assert_eq!(read(&[], &kind, exact).unwrap().1, "", "{exact}");
        let (read, decode_warning) = read(&[], &kind, lossy).unwrap();
        assert!(
            read == value && decode_warning.contains(&format!("'{lossy}' was read")),
            "{lossy}: {read} {decode_warning}"
        );
    }
    let table = Table::new("json", "", &[Kind::Int]);
    assert_eq!(remarked(&table, r#"{"a":3.0}"#.to_owned()), exactly("3"));
    assert_eq!(
        remarked(&table, "{\"a\":3.9}\n{\"a\":4.9}".to_owned()).unwrap(),
        ("3".to_owned(), "column 'a' is INT, so '3.9' was read without its fraction".to_owned())
    );
}

#[test]
fn a_boolean_is_one_of_ten_words() {
    for (value, words) in
        [("true", ["TRUE", "t", "Y", " yes ", "1"]), ("false", ["False", "F", "n", "NO", "0"])]
    {
        for word in words {
            assert_eq!(read(&[], &Kind::Boolean, word), exactly(value), "{word}");
        }
    }
    for word in ["perhaps", "on", "2", "-1", "null"] {
        assert!(read(&[], &Kind::Boolean, word).unwrap_err().contains(&format!("'{word}' as BOOLEAN")));
    }
    let rows = r#"{"a":true} {"a":false} {"a":null}"#;
    let table = |format| Table::new(format, "", &[Kind::Boolean]);
    assert_eq!(table("json").rows("{\"a\":1}\n{\"a\":0}\n{}"), rows);
    assert_eq!(table("csv").rows("t\nf\n\n"), rows);
    assert_eq!(table("raw").receive(&[Some(b"yes"), Some(b"0"), None]).unwrap(), rows);
    assert!(table("raw").read("x").unwrap_err().contains("'x' as BOOLEAN"));
    assert_eq!(table("canal-json").rows(r#"{"data":[{"a":"1"}],"type":"INSERT"}"#), r#"+I{"a":true}"#);
}

#[test]
fn a_value_that_its_column_cannot_hold_is_bad() {
    for (kind, text, hint) in [
        (Kind::Decimal(4, 2), "100", "more digits"),
        (Kind::Decimal(4, 2), "-99.995", "more digits"),
        (Kind::Float, "1e39", "as DOUBLE"),
        (Kind::Double, "-1e999", ""),
        (Kind::Date, "2024-02-30", ""),
        (Kind::Date, "2023-2-29", ""),
        (Kind::Date, "0000-00-00", ""),
        (Kind::Timestamp(3), "2024-04-31 10:00:00", ""),
        (Kind::TimestampLtz(3), "2024-02-30 10:00:00Z", ""),
        (Kind::Timestamp(9), "2263-01-01 00:00:00", "precision of 6 or less"),
        (Kind::TimestampLtz(7), "0001-01-01T00:00:00Z", "precision of 6 or less"),
    ] {
        let error = read(&[], &kind, text).unwrap_err();
        let given = error.split_once(&format!("cannot read '{text}' as {kind}")).unwrap().1;
        assert!(given.contains(hint) && given.is_empty() == hint.is_empty(), "{error}");
    }
    assert_eq!(read(&[], &Kind::Float, "-Infinity"), exactly("-Infinity"));
    for (pattern, text) in [("yyyy-DDD", "2023-366"), ("d/M/y", "1/1/99999999"), ("d/M/y k", "1/1/2024 25")] {
        assert!(read(&[("date-format.pattern", pattern)], &Kind::Date, text).is_err(), "{text}");
    }
}

#[test]
fn a_json_number_keeps_its_digits() {
    let table = Table::new("json", "", &[Kind::BigInt]);
    assert_eq!(remarked(&table, r#"{"a":9007199254740993.0}"#.to_owned()), exactly("9007199254740993"));
    assert!(table.read(r#"{"a":9223372036854775808.0}"#).is_err());
    assert_eq!(
        Table::new("json", "", &[Kind::STRING]).rows(r#"{"a":[1.50, 12345678901234567.89, 1e-999]}"#),
        r#"{"a":"[1.5,12345678901234567.89,1e-999]"}"#
    );
}

#[test]
fn the_hint_for_a_count_names_the_one_unit_that_suits_it() {
    for (kind, of, count, unit, value) in [
        (Kind::Date, "date", "19864", "epoch-days", "2024-05-21"),
        (Kind::Date, "date", "1716249600000", "epoch-millis", "2024-05-21"),
        (Kind::Timestamp(3), "timestamp", "1716292800", "epoch-seconds", "2024-05-21 12:00:00"),
        (Kind::Timestamp(6), "timestamp", "1716292800000000", "epoch-micros", "2024-05-21 12:00:00"),
    ] {
        let error = read(&[], &kind, count).unwrap_err();
        assert!(
            error.contains(value) && error.ends_with(&format!("'F.{of}-format.pattern' to '{unit}'")),
            "{error}"
        );
        assert_eq!(read(&[(&format!("{of}-format.pattern"), unit)], &kind, count), exactly(value));
    }
    // A spreadsheet's day, two times without punctuation, and a count that could be anything.
    for text in ["45433", "20240521", "202405211405", "5"] {
        assert!(!read(&[], &Kind::Timestamp(3), text).unwrap_err().contains("epoch"), "{text}");
    }
}

#[test]
fn a_quoted_z_in_a_pattern_is_utc() {
    let pattern = ("timestamp-format.pattern", "dd.MM.yyyy HH:mm'Z'");
    assert_eq!(
        read(&[pattern], &Kind::TimestampLtz(3), "21.05.2024 12:00Z"),
        exactly("2024-05-21 12:00:00Z")
    );
}

#[test]
fn a_null_is_known_before_its_escape_is_removed() {
    let kinds = [Kind::Int, Kind::STRING, array(Kind::STRING)];
    for options in [r"escape-character=\", r"escape-character=\ null-literal=\N"] {
        assert_eq!(
            Table::new("csv", options, &kinds).rows("\\N,\\N,\\N\n1,\\\\N,N;\\N\n2,N,x\n"),
            r#"{"a":null,"b":null,"c":[null]} {"a":1,"b":"\\N","c":["N",null]} {"a":2,"b":"N","c":["x"]}"#
        );
    }
    let table = Table::new("csv", "escape-character=^ null-literal=^0", &kinds[..2]);
    assert_eq!(table.rows("^0,^N\n"), r#"{"a":null,"b":"N"}"#);
}

#[test]
fn a_csv_sink_escapes_formulas_only_if_asked() {
    let row = r#"{"a":"=1+1","b":-5,"c":"-5.5","d":" @x"}"#;
    let written = |options| {
        Table::new("csv", options, &[Kind::STRING, Kind::Int, Kind::STRING, Kind::STRING]).write_json(row)
    };
    assert_eq!(written(""), "\"=1+1\",-5,-5.5,\" @x\"\n");
    assert_eq!(written("escape-formulas=true"), "\"'=1+1\",-5,-5.5,\"' @x\"\n");
}
