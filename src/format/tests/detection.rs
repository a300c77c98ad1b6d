//! Tests of layout detection, on files as people and their programs save them.

use super::*;

const SALES: &str =
    r#"{"id":1,"item_name":"tea, green","price":2.5} {"id":2,"item_name":"jam","price":1234.0}"#;

fn named(format: &str, options: &str, columns: &[(&str, Kind)]) -> Table {
    let fields = columns.iter().map(|(name, kind)| Field::new(*name, kind.clone().nullable())).collect();
    Table { fields, columns: (0..columns.len()).collect(), ..Table::new(format, options, &[]) }
}

fn sales(format: &str, options: &str) -> Table {
    named(format, options, &[("id", Kind::Int), ("item_name", Kind::STRING), ("price", Kind::Double)])
}

#[track_caller]
fn assert_refused(table: &Table, file: &str, words: &[&str]) {
    let error = table.read(file).unwrap_err();
    assert!(words.iter().all(|word| error.contains(word)), "{error}");
}

fn warning(table: &Table, file: &str) -> String {
    let mut split = SplitInfo::new("in".to_owned(), Vec::new());
    table.format.framer(&table.fields).detect_layout(file.as_bytes(), true, &mut split).unwrap();
    split.detected.warning.unwrap_or_default()
}

#[test]
fn csv_is_read_however_it_was_saved() {
    for (kind, file) in [
        ("clean", "1,\"tea, green\",2.5\n2,jam,1234\n"),
        ("header", "\u{feff}id,item_name,price\r\n1,\"tea, green\",2.5\r\n2,jam,1234"),
        ("cr", "id,item_name,price\r1,\"tea, green\",2.5\r2,jam,1234\r"),
        ("order, case and spacing", "PRICE,Item Name,Id\n2.5,\"tea, green\",1\n1234,jam,2\n"),
        ("other columns", ",id,note,itemName,price\n0,1,x,\"tea, green\",2.5\n1,2,,jam,1234\n"),
        (
            "titles",
            "Sales 2024,,\n,,\n# by: me\nWhat,,How much\nid,item_name,price\n1,\"tea, green\",2.5\n2,jam,1234\n",
        ),
        (
            "titles that could be data",
            "2024,Sales,\n7,May,1\n\nid,item_name,price\n1,\"tea, green\",2.5\n2,jam,1234\n",
        ),
        ("empty rows of semicolons", "1;tea, green;2.5\n;;\n2;jam;1234\n;;\n"),
        ("thousands beside a point", "1,\"tea, green\",2.5\n2,jam,\"1,234\"\n"),
        ("semicolons", "id;item_name;price\n1;tea, green;2.5\n2;jam;1234\n"),
        ("semicolons alone", "1;tea, green;2.5\n2;jam;1234\n"),
        ("tabs alone", "1\t\"tea, green\"\t2.5\n2\tjam\t1234\n"),
        ("sep", "sep=:\r\n1:tea, green:2.5\r\n2:jam:1234\r\n"),
        ("padding", "id , item_name , price\n1 , \"tea, green\" , 2.5\n2 , jam , 1234\n"),
        ("padded rows", "id,item_name,price\n1, \"tea, green\", 2.5\n2, jam, 1234\n"),
        ("whole numbers with a point", "1.0,\"tea, green\",2.5\n2.00,jam,1234\n"),
        ("padding alone", "1, \"tea, green\", 2.5\n2, jam, 1234\n"),
        ("empty rows", "\nid,item_name,price\n1,\"tea, green\",2.5\n\n  \n,,\n2,jam,1234\n,,\n, ,\n\n"),
        ("trailing delimiters", "id,item_name,price,,\n1,\"tea, green\",2.5,,\n2,jam,1234,\n"),
        ("decimal commas", "id;item_name;price\n1;tea, green;2,5\n2;jam;1.234,00\n"),
        ("quoted decimal commas", "1,\"tea, green\",\"2,5\"\n2,jam,\"1\u{a0}234\"\n"),
        ("thousands", "1,\"tea, green\",2.5\n2,jam,\"1,234.0\"\n"),
    ] {
        for step in [1, 7, usize::MAX] {
            let rows = sales("csv", "").read_by(file.as_bytes(), step).map(|outcome| outcome.rows.join(" "));
            assert_eq!(rows.as_deref(), Ok(SALES), "{kind}");
        }
    }
    assert_eq!(
        sales("csv", "").rows("id;item_name;price\n\u{2212}1;x;1\n1; ; \n"),
        r#"{"id":-1,"item_name":"x","price":1.0} {"id":1,"item_name":" ","price":null}"#
    );
    for empty in ["", "\u{feff}", "\n\n", "id,item_name,price"] {
        assert_eq!(sales("csv", "").rows(empty), "");
    }
}

#[test]
fn what_flink_reads_keeps_its_meaning() {
    let (one, two) =
        (Table::new("csv", "", &[Kind::STRING]), Table::new("csv", "", &[Kind::STRING, Kind::STRING]));
    assert_eq!(one.rows("x;b\n\ny\tz\n"), r#"{"a":"x;b"} {"a":""} {"a":"y\tz"}"#);
    assert_eq!(one.rows("a!\n"), r#"{"a":"a!"}"#);
    assert_eq!(two.rows("x;y, z\n,\nc,d\n"), r#"{"a":"x;y","b":" z"} {"a":"","b":""} {"a":"c","b":"d"}"#);
    assert_eq!(two.rows("a,x\n"), r#"{"a":"a","b":"x"}"#);
    assert_eq!(two.rows("x,\ny,z\n"), r#"{"a":"x","b":""} {"a":"y","b":"z"}"#);
    assert_eq!(two.rows("x,\"1\r2\"\r"), r#"{"a":"x","b":"1\r2"}"#);
    assert!(warning(&two, "x,y\nb,a\n").starts_with("in, line 2: this names the columns"));
    let tolerant = Table::new("csv", "ignore-parse-errors=true", &[Kind::STRING, Kind::STRING]);
    assert_eq!(
        tolerant.rows("x|y\np,q\nr,s\n"),
        r#"{"a":"x|y","b":null} {"a":"p","b":"q"} {"a":"r","b":"s"}"#
    );
    assert_eq!(two.rows("By,Ann\n,\nb,a\nx,y\n"), r#"{"a":"y","b":"x"}"#);
    assert_eq!(two.rows("Sales, May\nb;a\nx;y\n"), r#"{"a":"y","b":"x"}"#);
    let numbers = Table::new("csv", "", &[Kind::STRING, Kind::Double]);
    assert_eq!(numbers.rows("x;1,5\n"), r#"{"a":"x;1","b":5.0}"#);
    assert!(warning(&numbers, "x;1,5\n").contains("'csv.field-delimiter'"));
    assert_eq!(numbers.rows("x,1.234\n"), r#"{"a":"x","b":1.234}"#);
    assert_eq!(
        numbers.rows("x, 1\n,\n y ,2\n"),
        r#"{"a":"x","b":1.0} {"a":"","b":null} {"a":" y ","b":2.0}"#
    );
}

#[test]
fn an_option_wins_over_what_a_file_suggests() {
    let two = |options| Table::new("csv", options, &[Kind::STRING, Kind::STRING]);
    assert_eq!(two("header=none").rows("b,a\n"), r#"{"a":"b","b":"a"}"#);
    assert_eq!(two("header=skip").rows("b;a\nx;y\n"), r#"{"a":"x","b":"y"}"#);
    assert_eq!(two("trim-spaces=false").rows("a, b\nx, y\n"), r#"{"a":"x","b":" y"}"#);
    assert_eq!(two("field-delimiter=|").rows("sep=;\nx;|y\n"), r#"{"a":"x;","b":"y"}"#);
    assert_refused(&two("field-delimiter=,"), "a;b\nx;y\n", &["line 1", "expected 2 cells"]);
    assert_refused(&sales("json", "multi-line=false"), "{\n\"id\": 1}", &["line 1", "'json.multi-line'"]);
    assert_eq!(
        Table::new("json", "multi-line=true", &[Kind::Int]).rows("{}\n{\n\"a\": 1}"),
        r#"{"a":null} {"a":1}"#
    );
}

#[test]
fn a_header_that_does_not_fit_is_named() {
    let table = sales("csv", "");
    assert_refused(&table, "\nid,item,price\n1,x,2\n", &["in, line 2", "column 'item_name'", "'skip'"]);
    assert!(!table.read("price,item,id\n1,x,2\n").unwrap_err().contains("'skip'"));
    assert_refused(&table, "1.5,x,1\n", &["cannot read '1.5' as INT"]);
    assert_refused(&table, "1.000,x,1\n", &["'csv.decimal-separator'"]);
    assert_refused(&table, "price,id,item_name,id\n", &["\"id\" twice"]);
    assert_refused(&table, "Sales\r\rprice,id,item_name\r1,2,x\r1,y,x\r", &["line 5: column 'id'"]);
    assert!(
        warning(&sales("csv", "ignore-parse-errors=true"), "id,item,price\n1,x,2\n")
            .contains("column 'item_name'")
    );
    assert!(warning(&table, "Sales\n\nid,item_name,price\n").starts_with("in, line 3: this is the header"));
    assert_eq!(warning(&table, "\nid,item_name,price\n"), "");
    assert_refused(&table, "id,item_name,price\r\r\n1,x,1\r\r\ny,x,1\r\r\n", &["line 3: column 'id'"]);
    assert!(warning(&table, "Nr;Ware;Preis\n1;x;1\n").contains("'csv.header' to 'skip'"));
    assert!(warning(&table, "1,x,1\nid,item_name,price\n").starts_with("in, line 2: this names the columns"));
    assert_eq!(warning(&table, "y,x,1\n1,x,1\n"), "");
    let texts = Table::new("csv", "", &[Kind::STRING, Kind::STRING]);
    assert!(warning(&texts, "a,town\nx,y\n").contains("does not name column 'b'"));
    assert!(warning(&texts, "\u{18}\u{4},\0y\0\n\0").contains("'UTF-16LE'"));
}

#[test]
fn a_header_that_lacks_a_column_leaves_it_null() {
    assert_eq!(sales("csv", "").rows("price;id\n2,5;1\n"), r#"{"id":1,"item_name":null,"price":2.5}"#);
    assert_refused(&sales("csv", "fail-on-missing-columns=true"), "price,id\n2,1\n", &["column 'item_name'"]);
    assert_refused(&sales("csv", ""), "id,price\n1,x,2\n", &["column 'item_name'"]);
}

#[test]
fn a_header_is_no_row_even_if_only_texts_are_read() {
    let texts = Table::new("csv", "", &[Kind::STRING, Kind::STRING, Kind::STRING]);
    assert_eq!(texts.rows("a,town,c\nx,y,z\n"), r#"{"a":"x","b":"y","c":"z"}"#);
    assert_refused(&texts, "c,town,a\nx,y,z\n", &["line 1", "column 'b'"]);
    let items = Table { columns: vec![1], ..sales("csv", "") };
    assert_refused(&items, "Nr;Ware;Preis\n1;x;1\n", &["line 1", "'csv.header' to 'skip'"]);
}

#[test]
fn files_that_were_joined_lose_their_marks_and_headers() {
    let table = named("csv", "", &[("name", Kind::STRING), ("town", Kind::STRING)]);
    for file in [
        "name,town\nname,x\nname,town\n\"a\nb\",town\n",
        "\u{feff}name;town\r\nname;x\r\n\u{feff}\"Name\";\"Town\";\r\n\"a\nb\";town\r\n\u{feff}",
        "\u{feff}name,x\n\u{feff}\"a\nb\",town\n",
        ",town,name\n0,x,name\n,town,name\n0,town,\"a\nb\"\n",
    ] {
        for step in [1, 7, usize::MAX] {
            let rows = table.read_by(file.as_bytes(), step).unwrap().rows;
            assert_eq!(rows, [r#"{"name":"name","town":"x"}"#, r#"{"name":"a\nb","town":"town"}"#], "{file}");
        }
    }
    assert_eq!(Table::new("raw", "", &[Kind::STRING]).rows("\u{feff}x\n\u{feff}y"), r#"{"a":"x"} {"a":"y"}"#);
    assert_refused(&table, "name,town\na,b\ntown,name\nb,a\n", &["line 3", "another order"]);
    assert_eq!(Table::new("csv", "", &[Kind::Int]).rows("a\n1\na\n2\n"), r#"{"a":1} {"a":2}"#);
    assert_eq!(Table::new("csv", "", &[Kind::STRING]).rows("a\na\n\u{feff}a\nb\n"), r#"{"a":"a"} {"a":"b"}"#);
}

#[test]
fn a_header_shows_the_delimiter_to_a_table_of_one_text() {
    assert_eq!(Table::new("csv", "", &[Kind::STRING]).rows("n;a\n1;x, y\n"), r#"{"a":"x, y"}"#);
}

#[test]
fn a_csv_record_that_is_cut_short_within_quotes_costs_only_itself() {
    let table = Table::new("csv", "ignore-parse-errors=true", &[Kind::Int, Kind::STRING]);
    for (last, text) in [("3,\"y\"\n", "y"), ("\"3\",y", "y"), ("3,\"y\n\"\"z\" \r\n", r#"y\n\"z"#)] {
        for step in [1, 5, usize::MAX] {
            let outcome = table.read_by(format!("0,x\n1,\"cut\n2,\"\"\n{last}").as_bytes(), step).unwrap();
            let rows = format!(r#"{{"a":0,"b":"x"}} {{"a":2,"b":""}} {{"a":3,"b":"{text}"}}"#);
            assert_eq!((outcome.rows.join(" "), outcome.bad), (rows, 1), "{last}");
            assert_eq!(
                outcome.first_bad.unwrap(),
                "in, line 2: column 'b': a quote is never closed: '\"cut'"
            );
        }
    }
}

#[test]
fn a_number_or_a_date_with_two_readings_is_not_guessed() {
    let table = |options| Table::new("csv", options, &[Kind::Decimal(9, 3), Kind::Date]);
    let row = |number: &str, date: &str| format!(r#"{{"a":{number},"b":"2024-{date}"}}"#);
    assert_refused(&table(""), "1,234;2024-01-01\n", &["1234 or 1.234", "'csv.decimal-separator'"]);
    assert_refused(&table(""), "1.234;2024-01-01\n", &["1.234 or 1234", "'csv.decimal-separator'"]);
    assert_refused(&table(""), "1.234;2024-01-01\n1,5;2024-01-01\n", &["line 1", "'csv.decimal-separator'"]);
    assert_refused(&table(""), "1.5;2024-01-01\n1,5;2024-01-01\n", &["line 2", "'csv.decimal-separator'"]);
    let late_comma = "1.5,2024-01-01\n".repeat(20) + "\"1,5\",2024-01-01\n";
    assert!(table("").read(late_comma).unwrap_err().ends_with("cannot read '1,5' as DECIMAL(9, 3)"));
    assert_refused(&table("decimal-separator=,"), "1.5;2024-01-01\n", &["cannot read '1.5'"]);
    assert_refused(&table(""), "1,01/02/2024\n", &["'csv.date-format.pattern'"]);
    assert_refused(
        &table(""),
        "1,01/02/2024\n1,13/02/2024\n1,02/13/2024\n",
        &["line 1", "'csv.date-format.pattern'"],
    );
    for (options, file, first) in [
        ("decimal-separator=,", "1.234;2024-01-01", row("1234.000", "01-01")),
        ("decimal-separator=.", "1,234;2024-01-01", row("1234.000", "01-01")),
        ("field-delimiter=;", "1.234;2024-01-01", row("1.234", "01-01")),
        ("", "1.234;2024-01-01\n0.5;2024-01-01", row("1.234", "01-01")),
        ("", "1.234;2024-01-01\n1.234,5;2024-01-01", row("1234.000", "01-01")),
        ("", "1,234;01.02.2024\n-0,5;13.02.2024", row("1.234", "02-01")),
        ("", "1,1/2/2024\n1,2/13/2024", row("1.000", "01-02")),
        (
            "date-format.pattern=M/d/yyyy ignore-parse-errors=true",
            "1,1/2/2024\n1,13/2/2024",
            row("1.000", "01-02"),
        ),
    ] {
        assert_eq!(table(options).read(file).unwrap().rows[0], first, "{file}");
    }
}

#[test]
fn json_is_read_however_it_was_laid_out() {
    let (a, b) = SALES.split_once("} ").map(|(a, b)| (format!("{a}}}"), b)).unwrap();
    let pretty = |record: &str| record.replace('{', "{\n  ").replace(",\"", ",\n  \"").replace('}', "\n}");
    for (kind, file) in [
        ("lines", format!("\u{feff}\r\n{a}\r\n\r\n{b}")),
        ("cr", format!("{a}\r{b}\r")),
        ("joined files", format!("\u{feff}{a}\n\u{feff}{b}\n")),
        ("commas", format!("{a},\n{b},\n")),
        ("end to end", format!("{a}{b}")),
        ("pretty", format!("{}\n\n{}\n", pretty(&a), pretty(b))),
        ("wrapped", format!("{}\n{b}", a.replace(",\"", ",\n\""))),
        ("array", format!("[{a},{b}]")),
        ("array of lines", format!("[\r\n{a},\r\n{b},\r\n]\r\n")),
        ("pretty array", format!("[{}, {}]\n", pretty(&a), pretty(b))),
        ("lines of arrays", format!("[{a}]\n[]\n[{b}]\n")),
    ] {
        for step in [1, 7, usize::MAX] {
            let rows = sales("json", "").read_by(file.as_bytes(), step).map(|outcome| outcome.rows.join(" "));
            assert_eq!(rows.as_deref(), Ok(SALES), "{kind}");
        }
    }
    for empty in ["", "[]", "[\n]\n", " \n"] {
        assert_eq!(sales("json", "").rows(empty), "");
    }
}

#[test]
fn a_damaged_json_record_of_many_lines_costs_only_itself() {
    let table = Table::new("json", "ignore-parse-errors=true", &[Kind::Int]);
    for (file, line) in [
        ("{\n  \"a\": 1\n}\n{\n  \"a\": 9,\n{\n  \"a\": 2\n}", 4),
        ("{\n  \"a\": 1\n}\n{\n  \"a\":\n{\n  \"a\": 2\n}", 4),
        ("{\n  \"a\": 1\n}\n{\n  \"a\": \"cut\n}\n{\n  \"a\": 2\n}", 4),
        ("{\"a\":\n{\"a\":1}\n{\"a\":2}\n", 1),
        ("[\n{\"a\":1},\n{\"a\":[9,\n{\"a\":2}\n", 3),
        ("[{\"a\":1},{\"a\":9,,},{\"a\":2}]", 1),
        ("[{\"a\":1},\n\"x,]\",{\"a\":2}]", 2),
        ("[{\"a\":1},\n{\"a\":2}", 2),
        ("[{\"a\":1},\n{\"a\":2},\n", 3),
        ("{\"a\":1}\r{\"a\":\"cut\r{\"a\":2}\r", 2),
    ] {
        for step in [1, usize::MAX] {
            let outcome = table.read_by(file.as_bytes(), step).unwrap();
            assert_eq!((outcome.rows.join(" "), outcome.bad), (r#"{"a":1} {"a":2}"#.to_owned(), 1), "{file}");
            assert!(outcome.first_bad.unwrap().starts_with(&format!("in, line {line}:")), "{file}");
        }
    }
}
