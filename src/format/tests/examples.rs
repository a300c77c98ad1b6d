//! Examples of what the formats read and write, each with its expected rows or error.

use super::*;

const IGNORE: &str = "ignore-parse-errors=true";

#[test]
fn an_error_names_the_place_the_column_and_the_value() {
    let table = Table::new("json", "", &[Kind::Row(fields(&[Kind::Int, Kind::Int]))]);
    assert_eq!(
        table.read("{}\n\n{\"a\":{\"b\":\"dozen\\u001b\"}}").unwrap_err(),
        "in, line 3: column 'a.b': cannot read 'dozen\\u{1b}' as INT"
    );
    assert!(
        table.receive(&[Some(b"{}"), Some(b"{")]).unwrap_err().starts_with("in, record 2: malformed JSON")
    );
    let table = Table::new("csv", "", &[Kind::STRING, Kind::Int]);
    assert!(
        table
            .read("\"two\nlines\",1\nx,y")
            .unwrap_err()
            .starts_with("in, line 3: column 'b': cannot read 'y'")
    );
    assert!(table.read("x").unwrap_err().contains("column 'b' is missing"));
    assert!(table.read("x,1,2").unwrap_err().contains("found another: '2'"));
}

#[test]
fn a_bad_record_leaves_its_neighbours_alone() {
    let json = Table::new("json", IGNORE, &[array(Kind::STRING), Kind::Int]);
    let outcome =
        json.read(b"{\"a\":[\"x\",\"cut\n{\"b\":1}\n{\"c\":\"\xff\"}\n{\"b\":[2],\"a\":[\"y\"]}").unwrap();
    assert_eq!(outcome.rows, [r#"{"a":null,"b":1}"#, r#"{"a":["y"],"b":null}"#]);
    assert_eq!(outcome.bad, 3);

    let csv = Table::new("csv", IGNORE, &[Kind::Int, Kind::STRING]);
    let outcome = csv.read(b"1,\xff\n2,b\n3,\"c\"d\n4,e,\"f\ng\"\n5,\"open\n6,h").unwrap();
    assert_eq!(outcome.rows, [r#"{"a":2,"b":"b"}"#, r#"{"a":6,"b":"h"}"#]);
    assert_eq!(outcome.bad, 4);
    assert!(outcome.first_bad.unwrap().starts_with("in, line 1: the text is not UTF-8 at '\\xff\\n'"));
}

#[test]
fn deep_nesting_is_refused() {
    let table = Table::new("json", "", &[Kind::STRING]);
    let nested = |key: &str, depth| format!("{{\"{key}\":{}{}}}", "[".repeat(depth), "]".repeat(depth));
    for key in ["a", "unread"] {
        assert_eq!(table.read(nested(key, 500)).unwrap().rows.len(), 1);
        assert!(table.read(nested(key, 100_000)).unwrap_err().contains("nested more than 500"));
    }
}

#[test]
fn json_records_may_be_arrays_and_messages_may_span_lines() {
    let table = Table::new("json", "", &[Kind::Int]);
    assert_eq!(table.rows("\u{feff}[{\"a\":1}, {\"\\u0061\":2}]\r\n[]\n  \n"), r#"{"a":1} {"a":2}"#);
    assert_eq!(table.receive(&[Some(b"{\n \"a\": 1\n}\n"), None, Some(b"")]).unwrap(), r#"{"a":1}"#);
    assert!(table.read("{}\n{\"a\":1}{\"a\":2}").unwrap_err().contains("expected the end of the record"));
}

#[test]
fn csv_options() {
    for (options, file, expected) in [
        ("", "x,,\n\n", r#"{"a":"x","b":null}"#),
        ("field-delimiter=§", "¢§1", r#"{"a":"¢","b":1}"#),
        ("field-delimiter=\\u0001", "x\u{1}1", r#"{"a":"x","b":1}"#),
        ("trim-spaces=true", " x ,1\n \" y,\" , 2", r#"{"a":"x","b":1} {"a":" y,","b":2}"#),
        ("null-literal=-1", "-1,-1", r#"{"a":null,"b":null}"#),
        ("empty-string-as-null=true", ",1", r#"{"a":null,"b":1}"#),
        ("ignore-trailing-unmappable=true", "x,1,\"\n\",3", r#"{"a":"x","b":1}"#),
        ("fail-on-missing-columns=true ignore-parse-errors=true", "x", ""),
        ("allow-trailing-comma=false ignore-parse-errors=true", "x,1,", ""),
    ] {
        assert_eq!(Table::new("csv", options, &[Kind::STRING, Kind::Int]).rows(file), expected, "{options}");
    }
}

#[test]
fn sinks_spell_values_as_flinks_do() {
    let kinds = [Kind::Decimal(9, 2), Kind::Double, Kind::TimestampLtz(3), array(Kind::STRING), Kind::STRING];
    let row = r#"{"a":1E+2,"b":"NaN","c":"1970-01-01 00:00:00.5Z","d":["x",null],"e":"a\"\\b"}"#;
    let written = |name, options| Table::new(name, options, &kinds).write_json(row).trim_end().to_owned();
    assert_eq!(written("json", ""), row);
    assert_eq!(written("csv", ""), r#"1E+2,NaN,"1970-01-01 00:00:00.5Z",x;,"a""\b""#);
    assert_eq!(
        written(
            "csv",
            r"field-delimiter=| escape-character=\ null-literal=N write-bigdecimal-in-scientific-notation=false"
        ),
        r#"100.00|NaN|"1970-01-01 00:00:00.5Z"|"x;N"|"a""\\b""#
    );
    let options = "encode.ignore-null-fields=true encode.decimal-as-plain-number=true timestamp-format.standard=ISO-8601";
    assert_eq!(
        Table::new("json", options, &kinds).write_json(r#"{"a":1,"c":"1970-01-01 00:00:00Z"}"#),
        "{\"a\":1.00,\"c\":\"1970-01-01T00:00:00Z\"}\n"
    );
}

#[test]
fn raw_values_are_read_and_written_back() {
    for (options, kind, bytes, value) in [
        ("", Kind::SmallInt, &b"\xff\xfe"[..], "-2"),
        ("endianness=little-endian", Kind::Float, b"\0\0\xc0\x3f", "1.5"),
        ("", Kind::Boolean, b"\x01", "true"),
        ("", Kind::BYTES, b"\xff\n", "\"/wo=\""),
        ("charset=ISO-8859-1", Kind::STRING, b"\xe9", "\"é\""),
        ("charset=UTF-16", Kind::STRING, b"\xfe\xff\0\xe9", "\"é\""),
    ] {
        let table = Table::new("raw", options, &[kind]);
        assert_eq!(table.receive(&[Some(bytes), None]).unwrap(), format!(r#"{{"a":{value}}} {{"a":null}}"#));
        let batch = table.decode(RawContent::Records(vec![bytes].into())).unwrap();
        assert_eq!(table.write(&batch), [bytes, b"\n"].concat());
    }
    assert!(Table::new("raw", "", &[Kind::STRING]).read(b"ok\n\xe9").unwrap_err().starts_with("in, line 2"));
}

#[test]
fn debezium_changes() {
    let table = Table::new("debezium-json", IGNORE, &[Kind::Int]);
    let file = r#"{"after":{"a":1},"op":"r"}
        {"before":null,"after":{"a":9},"op":"u"}
        {"before":{"a":1},"after":{"a":2},"op":"u"}
        {"before":{"a":9},"op":"u"}
        {"before":{},"op":"d"}"#;
    assert_eq!(table.rows(file), r#"+I{"a":1} -U{"a":1} +U{"a":2} -D{"a":null}"#);
    assert!(table.read(file).unwrap().first_bad.unwrap().contains("REPLICA IDENTITY FULL"));
    let written = table.write(&table.decode(RawContent::Text(file.into())).unwrap());
    assert_eq!(table.rows(written), r#"+I{"a":1} -D{"a":1} +I{"a":2} -D{"a":null}"#);

    let wrapped = r#"{"schema":{},"payload":{"after":{"a":1},"op":"c"}}"#;
    assert_eq!(
        Table::new("debezium-json", "schema-include=true", &[Kind::Int]).rows(wrapped),
        r#"+I{"a":1}"#
    );
    assert_eq!(table.rows(wrapped), r#"+I{"a":1}"#);
}

#[test]
fn canal_retracts_each_rows_own_old_values() {
    let table = Table::new("canal-json", "table.include=t.", &[Kind::Int, Kind::Int]);
    let file = r#"{"data":[{"a":"1","b":2},{"a":3,"b":4}],"old":[{"a":null},{"b":0}],"type":"UPDATE","table":"t1"}
        {"data":[{"a":5}],"type":"INSERT","table":"t11"}"#;
    assert_eq!(table.rows(file), r#"-U{"a":null,"b":2} +U{"a":1,"b":2} -U{"a":3,"b":0} +U{"a":3,"b":4}"#);
    assert!(
        table.read(r#"{"data":[{}],"old":[],"type":"UPDATE","table":"t1"}"#).unwrap_err().contains("'old'")
    );
}

#[test]
fn what_a_format_cannot_do_is_refused_up_front() {
    for (name, options) in [
        ("json", "ignore-parse-error=true"),
        ("json", "ignore-parse-errors=true fail-on-missing-field=true"),
        ("csv", "field-delimiter=||"),
        ("csv", "field-delimiter=\""),
        ("csv", "quote-character=' disable-quote-character=true"),
        ("raw", "charset=EBCDIC"),
        ("canal-json", "table.include=("),
    ] {
        assert!(format(name, options).is_err(), "{options}");
    }
    let int_keys = Kind::Multiset(Box::new(Kind::Int.nullable()));
    for (name, kind) in [("json", array(int_keys)), ("csv", map(Kind::Int)), ("raw", Kind::Date)] {
        let Table { format, fields, columns, .. } = Table::new(name, "", &[kind]);
        assert!(format.decoder(&fields, &columns).is_err() && format.encoder(&fields).is_err(), "{name}");
    }
}
