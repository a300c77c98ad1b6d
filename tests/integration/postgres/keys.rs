//! Keys that differ in the job and are equal in the database.

use super::{CITEXT, Schema, checkpoints, feed, input};
use crate::binary::{Folder, Running, eventually};

const CASELESS: &str =
    "CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)";

/// A column's type, the declared type, two keys that it finds equal, and the second as it is stored.
/// The job sorts the second before the first.
const EQUAL: &[(&str, &str, [&str; 2], &str)] = &[
    ("public.citext", "STRING", ["ann", "Ann"], "Ann"),
    ("text COLLATE caseless", "STRING", ["ann", "Ann"], "Ann"),
    ("char(3)", "STRING", ["a ", "a"], "a  "),
    ("varchar(1)", "STRING", ["a ", "a"], "a"),
    ("int", "STRING", ["1", "01"], "1"),
    ("int", "DECIMAL(3, 2)", ["1.02", "1.01"], "1"),
    ("numeric(2, 1)", "DECIMAL(3, 2)", ["1.02", "1.01"], "1.0"),
    ("real", "DOUBLE", ["1.00000000002", "1.00000000001"], "1"),
    (
        "timestamp(0)",
        "TIMESTAMP(3)",
        ["2024-01-01 00:00:00.2", "2024-01-01 00:00:00.1"],
        "2024-01-01 00:00:00",
    ),
    ("date", "TIMESTAMP(3)", ["2024-01-01 10:00:00", "2024-01-01 09:00:00"], "2024-01-01"),
];

#[test]
#[ignore = "needs PostgreSQL"]
fn the_last_row_of_equal_keys_wins_in_one_flush_as_in_two() {
    let schema = Schema::new(&format!("{CITEXT}; {CASELESS}"));
    for (stored, declared, [first, second], key) in EQUAL {
        schema.sql(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (k {stored} PRIMARY KEY, n int)"));
        let tables = input(&format!("k {declared}, n INT"))
            + &schema.table(&format!("t (k {declared} PRIMARY KEY NOT ENFORCED, n INT)"), "");
        let (folder, insert) = (Folder::new(), "INSERT INTO t SELECT * FROM input");
        folder.file("input.csv", format!("\"{first}\",1\n\"{second}\",2\n"));
        for script in [
            format!("{tables} {insert}"),
            format!("{tables} {insert} WHERE n = 1; {insert} WHERE n = 2"),
            checkpoints("1 h")
                + "SET 'parallelism.default' = '1';"
                + &tables
                + "INSERT INTO t SELECT k, MAX(n) FROM input GROUP BY k",
        ] {
            folder.run(&script, "").lines();
            assert_eq!(schema.sql("TABLE t; TRUNCATE t"), [format!("{key}|2")], "{stored}: {script}");
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_last_row_wins_across_statements_and_under_the_collation_of_an_index() {
    let schema = Schema::new(&format!(
        "{CITEXT}; {CASELESS}; CREATE TABLE many (k public.citext PRIMARY KEY, n int);
         CREATE TABLE few (k text, n int); CREATE UNIQUE INDEX ON few (k COLLATE caseless)"
    ));
    let rows =
        [("k", 1), ("K", 2)].map(|(k, n)| (0..9000).map(|key| format!("{k}{key},{n}\n")).collect::<String>());
    let table = |name| {
        schema.table(
            &format!("{name} (k STRING PRIMARY KEY NOT ENFORCED, n INT)"),
            ", 'sink.buffer-flush.max-rows' = '0'",
        )
    };
    let script = input("k STRING, n INT")
        + &table("many")
        + &table("few")
        + "INSERT INTO many SELECT * FROM input; INSERT INTO few SELECT * FROM input WHERE CHAR_LENGTH(k) = 2";
    Folder::new().file("input.csv", rows.concat()).run(&script, "").lines();
    let totals = "SELECT count(*), min(n) FROM many; SELECT count(*), min(n) FROM few";
    assert_eq!(schema.sql(totals), ["9000|2", "10|2"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_update_a_lookup_and_a_delete_find_a_key_in_another_case() {
    for stored in ["public.citext", "text COLLATE caseless"] {
        let schema = Schema::new(&format!("{CITEXT}; {CASELESS}; CREATE TABLE t (k {stored} PRIMARY KEY)"));
        let table = schema.table("t (k STRING PRIMARY KEY NOT ENFORCED)", "");
        let script = checkpoints("20 ms")
            + &feed("word STRING")
            + &table
            + "INSERT INTO t SELECT word FROM feed GROUP BY word HAVING COUNT(*) = 1";
        let folder = Folder::new();
        folder.send("1", "ann\nbo\n");
        let _job = Running::new(folder.command(&script, "run --set parallelism.default=3"));
        eventually(|| schema.sql("TABLE t ORDER BY k") == ["ann", "bo"]);
        let lookup =
            "SELECT k FROM (VALUES 'BO') v (word) JOIN t FOR SYSTEM_TIME AS OF PROCTIME() ON k = word";
        assert_eq!(Folder::new().run(&(table + lookup), "--format csv").lines(), ["k", "bo"], "{stored}");
        // One batch adds 'ANN' and deletes 'ann' and 'bo'.
        schema.sql("UPDATE t SET k = 'Bo' WHERE k::text = 'bo'");
        folder.send("2", "ANN\nann\nbo\n");
        eventually(|| schema.sql("TABLE t") == ["ANN"]);
    }
}
