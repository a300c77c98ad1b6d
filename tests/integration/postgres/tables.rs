//! Scans and writes.

use super::{Schema, declare, feed, letters};
use crate::binary::{Folder, Running, eventually};

/// A type of PostgreSQL, the declared type, a value, and how Flink's `json` format spells it.
const VALUES: &[(&str, &str, &str, &str)] = &[
    ("bool", "BOOLEAN", "true", "true"),
    ("int2", "TINYINT", "-128", "-128"),
    ("int2", "SMALLINT", "32767", "32767"),
    ("int4", "BIGINT", "-7", "-7"),
    ("int8", "BIGINT", "9223372036854775807", "9223372036854775807"),
    ("real", "FLOAT", "0.1", "0.1"),
    ("float8", "DOUBLE", "1e-300", "1.0E-300"),
    (
        "numeric",
        "DECIMAL(38, 2)",
        "-123456789012345678901234567890123456.78",
        "-123456789012345678901234567890123456.78",
    ),
    ("char(3)", "STRING", "a", r#""a  ""#),
    ("varchar(30)", "STRING", r#"'); DROP TABLE t; -- \ "é"#, r#""'); DROP TABLE t; -- \\ \"é""#),
    ("bytea", "BYTES", r"\x00ff5c", r#""AP9c""#),
    ("date", "DATE", "1969-12-31", r#""1969-12-31""#),
    ("time", "TIME", "23:59:58", r#""23:59:58""#),
    ("timestamp", "TIMESTAMP(6)", "1969-12-31 23:59:59.000001", r#""1969-12-31 23:59:59.000001""#),
    ("timestamptz", "TIMESTAMP_LTZ(3)", "2024-03-01 10:00:00.5+00", r#""2024-03-01 10:00:00.5Z""#),
    ("timestamptz", "TIMESTAMP(3)", "2024-03-01 10:00:00+00", r#""2024-03-01 15:30:00""#),
    ("uuid", "STRING", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", r#""a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11""#),
    ("inet", "STRING", "10.0.0.1", r#""10.0.0.1""#),
    ("jsonb", "STRING", r#"{"a": [1]}"#, r#""{\"a\": [1]}""#),
    ("mood", "STRING", "calm", r#""calm""#),
    ("mood[]", "ARRAY<STRING>", "{calm}", r#"["calm"]"#),
    ("text[]", "ARRAY<STRING>", r#"{"NULL",NULL,"a,\"\\}",""}"#, r#"["NULL",null,"a,\"\\}",""]"#),
    ("int4[]", "ARRAY<INT>", "{}", "[]"),
    ("numeric[]", "ARRAY<DECIMAL(4, 2)>", "{1.25,NULL}", "[1.25,null]"),
    ("bytea[]", "ARRAY<BYTES>", r#"{"\\x01"}"#, r#"["AQ=="]"#),
];

#[test]
#[ignore = "needs PostgreSQL"]
fn each_type_is_read_and_written_back_unchanged() {
    let list = |item: fn(usize, &(&str, &str, &str, &str)) -> String| {
        VALUES.iter().enumerate().map(|(n, value)| item(n, value)).collect::<Vec<_>>().join(",")
    };
    let schema = Schema::new(&format!(
        "CREATE TYPE mood AS ENUM ('calm'); CREATE TABLE a ({}); CREATE TABLE b (LIKE a); \
         INSERT INTO a VALUES ({}); INSERT INTO a DEFAULT VALUES",
        list(|n, value| format!("c{n} {}", value.0)),
        list(|_, value| format!("$${}$$", value.2)),
    ));
    let columns = list(|n, value| format!("c{n} {}", value.1));
    let tables = ["a", "b"].map(|name| schema.table(&format!("{name} ({columns})"), "")).concat();
    let script = format!(
        "SET 'table.local-time-zone' = 'GMT+05:30'; {tables} INSERT INTO b SELECT * FROM a; SELECT * FROM a"
    );
    let rows = [list(|n, value| format!("\"c{n}\":{}", value.3)), list(|n, _| format!("\"c{n}\":null"))];
    assert_eq!(Folder::new().run(&script, "--format json").lines(), rows.map(|row| format!("{{{row}}}")));
    assert_eq!(schema.sql("TABLE b"), schema.sql("TABLE a"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_value_that_does_not_fit_names_its_column() {
    let (schema, folder) = (Schema::new(""), Folder::new());
    for (value, declared, words) in [
        ("'-infinity'::timestamp", "TIMESTAMP(3)", "beyond the range"),
        ("'infinity'::date", "DATE", "beyond the range"),
        ("128", "TINYINT", "beyond the range"),
        ("3000000000", "INT", "3000000000 is beyond the range of INT"),
        ("99.995", "DECIMAL(4, 2)", "99.995 is beyond the range"),
        ("ARRAY[1, 100.5]", "ARRAY<DECIMAL(4, 2)>", "100.5 is beyond the range"),
        ("1e300::float8", "FLOAT", "1e300 is beyond the range of FLOAT"),
        ("1e39", "FLOAT", "beyond the range of FLOAT"),
        ("ARRAY[-1e400]", "ARRAY<DOUBLE>", "beyond the range of DOUBLE"),
        ("'2300-01-01'::timestamp", "TIMESTAMP(9)", "2300-01-01 00:00:00 is beyond the range"),
        ("'1600-01-01 00:00+00'::timestamptz", "TIMESTAMP_LTZ(9)", "1600-01-01 00:00:00 is beyond the range"),
        ("'NaN'::numeric", "DECIMAL(4, 2)", "NaN is not"),
        ("1.5", "INT", "numeric, which cannot be read as INT"),
        ("ARRAY[[1], [2]]", "ARRAY<INT>", "2 dimensions"),
        ("NULL::int", "INT NOT NULL", "NOT NULL"),
    ] {
        schema.sql(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT 7 AS id, {value} AS v"));
        let table = schema.table(&format!("t (id INT, v {declared})"), "");
        folder.run(&format!("{table} SELECT v FROM t"), "").assert_error(1, &["column 'v'", words]);
        let lookup = "SELECT v FROM (VALUES 7) k (n) JOIN t FOR SYSTEM_TIME AS OF PROCTIME() ON id = n";
        folder.run(&(table + lookup), "").assert_error(1, &["column 'v'", words]);
    }
    schema.sql("CREATE TABLE short (v varchar(2))");
    folder
        .run(&(schema.table("short (v STRING)", "") + "INSERT INTO short VALUES 'abc'"), "")
        .assert_error(1, &["too long"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_row_with_a_value_that_does_not_fit_is_a_dead_letter_in_any_order_of_reading() {
    let schema = Schema::new(
        "CREATE TABLE t (id int8, d numeric, f float8, n numeric[], ts timestamp);
         INSERT INTO t VALUES (1, 1.005, 1e-300, '{0.5,NaN}', '2024-01-01'), (2, 100, 0, '{}', '2024-01-01'),
           (3, 0, 1e300, '{}', '2024-01-01'), (4, 0, 0, '{0,1e400}', '2024-01-01'), (5, 0, 0, '{}', 'infinity'),
           (6000000000, 0, 0, '{}', '2024-01-01'), (7, 99.99, 'Infinity', '{1e-400}', '2024-01-01')",
    );
    for (settings, order) in [
        (String::new(), ""),
        (super::checkpoints("1 h"), ""),
        (super::checkpoints("1 h"), ", PRIMARY KEY (id) NOT ENFORCED"),
        (super::checkpoints("1 h"), ", WATERMARK FOR ts AS ts"),
    ] {
        let head = format!("t (id INT, d DECIMAL(4, 2), f FLOAT, n ARRAY<DOUBLE>, ts TIMESTAMP(3) {order})");
        let script = settings
            + &schema.table(&head, ", 'scan.dead-letter.path' = 'letters'")
            + "SELECT id, d, f, n[1] AS n FROM t";
        let folder = Folder::new();
        let outcome = folder.run(&script, "--format csv");
        assert_eq!(outcome.sorted(), ["1,1.01,0.0,0.5", "7,99.99,Infinity,0.0", "id,d,f,n"], "{order}");
        let letters = letters(&folder);
        let decimal =
            letters.iter().find(|letter| letter["reason"].as_str().unwrap().starts_with("column 'd'"));
        let record = r#"{"id":2,"d":"100","f":0.0,"n":[],"ts":"2024-01-01 00:00:00"}"#;
        assert_eq!((letters.len(), decimal.unwrap()["record"].as_str()), (5, Some(record)));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_domain_is_read_and_written_as_its_base_type() {
    let schema = Schema::new(
        "CREATE DOMAIN price AS numeric(4, 1); CREATE DOMAIN cost AS price; CREATE DOMAIN tags AS varchar(3)[];
         CREATE TABLE t (k cost PRIMARY KEY, gone int, prices cost[], tags tags); ALTER TABLE t DROP gone",
    );
    let head = "t (k DECIMAL(5, 2) PRIMARY KEY NOT ENFORCED, prices ARRAY<DOUBLE>, tags ARRAY<STRING>)";
    let script = schema.table(head, "")
        + "INSERT INTO t VALUES (1.01, ARRAY[1e0], ARRAY['a']), (1.02, ARRAY[2.5e0], ARRAY['b']); SELECT * FROM t";
    assert_eq!(
        Folder::new().run(&script, "--format json").lines(),
        [r#"{"k":1.00,"prices":[2.5],"tags":["b"]}"#]
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn names_are_found_as_written_or_in_lower_case() {
    let schema = Schema::new(
        r#"CREATE TABLE "Order ""Lines""" ("select" int PRIMARY KEY, "Id" int, id int, userid int)"#,
    );
    let head = "t (`select` INT PRIMARY KEY NOT ENFORCED, Id INT, id INT, userId INT)";
    let table = declare(head, &schema.url(), r#"Order "Lines""#, "");
    let script = table + "INSERT INTO t VALUES (1, 0, 0, 0), (1, 2, 3, 4); SELECT * FROM t";
    assert_eq!(Folder::new().run(&script, "--format csv").lines(), ["select,Id,id,userId", "1,2,3,4"]);
    assert_eq!(schema.sql(r#"TABLE "Order ""Lines""""#), ["1|2|3|4"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_partitioned_scan_reads_its_bounds_and_only_the_columns_that_are_used() {
    let schema = Schema::new(
        "CREATE VIEW t AS SELECT n, n / 2.0 AS half, 1 / (n - n) AS trap FROM generate_series(1, 5000) n",
    );
    let options = ", 'scan.partition.column' = 'half', 'scan.partition.num' = '150', 'scan.partition.lower-bound' = '6', \
                   'scan.partition.upper-bound' = '2000', 'scan.batch-size' = '64b', 'scan.parallelism' = '3'";
    let script = "SET 'execution.runtime-mode' = 'batch';".to_owned()
        + &schema.table("t (n INT, trap INT)", options)
        + "SELECT COUNT(*) AS c, MIN(n) AS a, MAX(n) AS z FROM t; SELECT COUNT(*) AS c FROM t";
    assert_eq!(Folder::new().run(&script, "--format csv").lines(), ["c,a,z", "3989,12,4000", "c", "3989"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn updates_and_deletes_reach_the_table_while_the_job_runs() {
    let (schema, folder) =
        (Schema::new("CREATE TABLE sizes (size int8 PRIMARY KEY, words int8)"), Folder::new());
    let options = ", 'sink.buffer-flush.interval' = '20 ms', 'sink.parallelism' = '2'";
    let script = feed("word STRING")
        + &schema.table("sizes (size BIGINT PRIMARY KEY NOT ENFORCED, words BIGINT)", options)
        + "INSERT INTO sizes SELECT n, COUNT(*) FROM (SELECT COUNT(*) AS n FROM feed GROUP BY word) GROUP BY n";
    folder.send("1", "a\nb\nb\n");
    let _job = Running::new(folder.command(&script, "run"));
    eventually(|| schema.sql("TABLE sizes ORDER BY 1") == ["1|1", "2|1"]);
    folder.send("2", "a\n");
    eventually(|| schema.sql("TABLE sizes") == ["2|2"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn writers_that_share_keys_do_not_deadlock() {
    let schema = Schema::new("CREATE TABLE t (n int PRIMARY KEY CHECK (pg_sleep(0.005)::text = ''), v int)");
    let (folder, rows) = (Folder::new(), Vec::from_iter((0..100).map(|n| format!("{n}\n"))));
    folder.file("in/up", rows.concat()).file("in/down", rows.iter().rev().cloned().collect::<String>());
    let script = schema.table(
        "t (n INT PRIMARY KEY NOT ENFORCED, v INT)",
        ", 'sink.parallelism' = '2', 'sink.max-retries' = '0'",
    )
        + "CREATE TABLE s (n INT) WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv');
         INSERT INTO t SELECT n, n FROM s";
    folder.run(&script, "").lines();
    assert_eq!(schema.sql("SELECT count(*) FROM t"), ["100"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_delete_finds_a_key_that_the_server_has_rounded_or_respelt() {
    let keys = [
        ("inet", "STRING", "'10.0.0.' || word"),
        ("int", "STRING", "'00' || word"),
        ("text", "INT", "CAST(word AS INT)"),
        ("real", "DOUBLE", "CAST(word AS DOUBLE) + 0.1"),
        ("numeric(4, 1)", "DECIMAL(20, 2)", "CAST(word AS INT) + 0.25"),
        ("timestamp(0)", "TIMESTAMP(3)", "CAST('2024-01-01 00:00:0' || word || '.25' AS TIMESTAMP(3))"),
    ];
    let (schema, folder) = (Schema::new(""), Folder::new());
    let (mut tables, mut inserts) = (feed("word STRING"), String::new());
    for (n, (stored, declared, key)) in keys.iter().enumerate() {
        schema.sql(&format!("CREATE TABLE t{n} (k {stored} PRIMARY KEY, word text)"));
        let head = format!("t{n} (k {declared} PRIMARY KEY NOT ENFORCED, word STRING)");
        tables += &schema.table(&head, ", 'sink.buffer-flush.interval' = '20 ms'");
        inserts +=
            &format!("INSERT INTO t{n} SELECT {key}, word FROM feed GROUP BY word HAVING COUNT(*) = 1;");
    }
    folder.send("0", "");
    let _job =
        Running::new(folder.command(&format!("{tables} EXECUTE STATEMENT SET BEGIN {inserts} END"), "run"));
    for (word, rows) in [("1", "1\n"), ("2", "1\n2\n")] {
        folder.send(word, rows);
        (0..keys.len()).for_each(|n| eventually(|| schema.sql(&format!("SELECT word FROM t{n}")) == [word]));
    }
}
