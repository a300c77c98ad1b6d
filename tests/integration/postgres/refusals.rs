//! Rows that the database refuses.

use super::{Schema, checkpoints, feed, input, letters};
use crate::binary::{Folder, Running, eventually};

const ASIDE: &str = ", 'sink.dead-letter.path' = 'letters'";

#[test]
#[ignore = "needs PostgreSQL"]
fn each_kind_of_refusal_names_its_key_and_column_and_can_be_set_aside() {
    let schema = Schema::new(
        "CREATE TABLE parents (id int PRIMARY KEY); INSERT INTO parents VALUES (1);
         CREATE DOMAIN positive AS int CHECK (VALUE > 0);
         CREATE FUNCTION picky() RETURNS trigger LANGUAGE plpgsql
         AS $$ BEGIN IF NEW.v = 'no' THEN RAISE 'not that' USING ERRCODE = 'ZZ001'; END IF; RETURN NEW; END $$",
    );
    let trigger = "text); CREATE TRIGGER picky BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION picky(";
    for (column, good, bad, reason) in [
        ("varchar(2)", "'ab'", "'abc'", "column 'v': value too long"),
        ("numeric(2, 1)", "'1'", "'10'", "column 'v': numeric field overflow"),
        ("json", "'1'", "'{'", "column 'v': invalid input syntax"),
        ("text", "'a'", "CHR(0)", "column 'v'"),
        ("text NOT NULL", "'a'", "CAST(NULL AS STRING)", "column 'v': null value"),
        ("int CHECK (v > 0)", "'1'", "'0'", "column 'v': new row"),
        ("positive", "'1'", "'0'", "column 'v': value for domain"),
        ("int); CREATE UNIQUE INDEX ON t (v", "CAST(k AS STRING)", "'1'", "column 'v': duplicate key"),
        ("int REFERENCES parents", "'1'", "'2'", "column 'v': insert or update"),
        ("int REFERENCES parents INITIALLY DEFERRED", "'1'", "'2'", "column 'v': insert or update"),
        (trigger, "'yes'", "'no'", "not that"),
    ] {
        schema.sql(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (k int PRIMARY KEY, pad char(9), v {column})"
        ));
        let script = |options| {
            input("k INT")
                + &schema.table("t (k INT PRIMARY KEY NOT ENFORCED, pad STRING, v STRING)", options)
                + &format!(
                    "INSERT INTO t SELECT k, 'x', CASE WHEN k IN (4, 6) THEN {bad} ELSE {good} END FROM input"
                )
        };
        let folder = Folder::new();
        folder.file("input.csv", "1\n2\n3\n4\n5\n6\n7\n");
        folder.run(&script(""), "").assert_error(1, &[r#"the key {"k":4}"#, reason, "sink.dead-letter.path"]);
        assert_eq!(schema.sql("SELECT count(*) FROM t"), ["0"]);
        folder.run(&script(ASIDE), "").assert_error(0, &["set aside 2 rows that table 't' did not take"]);
        assert_eq!(schema.sql("SELECT k FROM t ORDER BY k"), ["1", "2", "3", "5", "7"], "{column}");
        let letters = letters(&folder);
        assert_eq!(
            letters.iter().map(|letter| &letter["key"]).collect::<Vec<_>>(),
            [r#"{"k":4}"#, r#"{"k":6}"#]
        );
        assert!(letters[0]["reason"].as_str().unwrap().starts_with(reason), "{letters:?}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_refused_row_takes_no_good_row_with_it() {
    let schema = Schema::new("CREATE TABLE t (k int PRIMARY KEY, parent int REFERENCES t, v varchar(1))");
    let columns = "k INT PRIMARY KEY NOT ENFORCED, parent INT, v STRING";
    let script = input("k INT, parent INT, v STRING")
        + &schema.table(&format!("t ({columns})"), ASIDE)
        + "INSERT INTO t SELECT * FROM input";
    // The first row's parent comes last, and the refused row would replace the second.
    let folder = Folder::new();
    folder.file("input.csv", "1,3,a\n2,2,b\n2,2,long\n3,3,c\n").run(&script, "").lines();
    assert_eq!(schema.sql("TABLE t ORDER BY k"), ["1|3|a", "2|2|b", "3|3|c"]);
    let letter = serde_json::json!({
        "table": "t",
        "change": "write",
        "key": r#"{"k":2}"#,
        "record": r#"{"k":2,"parent":2,"v":"long"}"#,
        "reason": "column 'v': value too long for type character varying(1)",
    });
    assert_eq!(letters(&folder), [letter]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_option_frees_a_job_that_has_failed_and_each_letter_outlasts_a_kill_once() {
    for (key, query, named) in [
        (
            "PRIMARY KEY NOT ENFORCED",
            "SELECT word, COUNT(*) FROM feed GROUP BY word",
            r#"the key {"word":"long"}"#,
        ),
        ("PRIMARY KEY NOT ENFORCED", "SELECT word, 1 FROM feed", r#"the key {"word":"long"}"#),
        ("", "SELECT word, 1 FROM feed", r#"the row {"word":"long","n":1}"#),
    ] {
        let unique = if key.is_empty() { "" } else { "PRIMARY KEY" };
        let (schema, folder) =
            (Schema::new(&format!("CREATE TABLE t (word varchar(2) {unique}, n int8)")), Folder::new());
        let script = |interval, options: &str| {
            checkpoints(interval)
                + &feed("word STRING")
                + &schema.table(&format!("t (word STRING {key}, n BIGINT)"), options)
                + "INSERT INTO t "
                + query
        };
        let words = || schema.sql("SELECT DISTINCT word FROM t ORDER BY 1");
        folder.send("1", "a\nlong\n");
        folder
            .run(&script("20 ms", ""), "")
            .assert_error(1, &[named, "column 'word'", "sink.dead-letter.path"]);
        // This run writes the rows, and may be killed before a checkpoint has the letter.
        let job = Running::new(folder.command(&script("1 h", ASIDE), "run"));
        eventually(|| words() == ["a"]);
        drop(job);
        folder.send("2", "b\nlonger\n");
        let _job = Running::new(folder.command(&script("20 ms", ASIDE), "run"));
        let records =
            || letters(&folder).iter().map(|letter| letter["record"].to_string()).collect::<Vec<_>>();
        eventually(|| records().concat().contains("longer") && words() == ["a", "b"]);
        assert_eq!(records().len(), 2, "{query}");
    }
}
