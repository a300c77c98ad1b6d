//! Change streams whose events lack their old rows, or are read before the rows that they change.

use serde_json::json;

use crate::binary::{Folder, Outcome, SHUFFLES, in_project};

const KEY: &str = ", PRIMARY KEY (id) NOT ENFORCED";

fn table(more: &str, options: &str) -> String {
    format!(
        "CREATE TABLE t (id INT, n INT{more})
        WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'debezium-json'{options});"
    )
}

fn lines(events: impl IntoIterator<Item = serde_json::Value>) -> String {
    events.into_iter().map(|event| format!("{event}\n")).collect()
}

#[test]
fn an_update_before_its_snapshot_row_gives_the_rows_of_the_right_order() {
    let row = |id: i32, n: i32| json!({ "id": id, "n": n });
    let update = |id, old, new| json!({ "op": "u", "before": row(id, old), "after": row(id, new) });
    let snapshot = lines((1..=40).map(|id| json!({ "op": "r", "after": row(id, 5) })));
    let first = lines([update(40, 5, 6), json!({ "op": "d", "before": row(39, 5) }), update(38, 5, 9)]);
    let second = lines([update(40, 6, 7), update(38, 9, 5)]);
    // One task reads the files by name, so here it meets the newest event first.
    let (ordered, reversed) = (Folder::new(), Folder::new());
    ordered.file("in/all", format!("{snapshot}{first}{second}"));
    reversed.file("in/a", second).file("in/b", first).file("in/c", snapshot);
    let queries = [
        "SELECT id, n FROM t WHERE id > 36",
        "SELECT id, SUM(n), MIN(n), COUNT(DISTINCT n), AVG(CAST(n AS DOUBLE)) FROM t WHERE id > 36 GROUP BY id",
        "SELECT DISTINCT n FROM t",
        "SELECT a.id, a.n, b.n FROM t a LEFT JOIN t b ON a.id = b.id + 1 WHERE a.id > 36",
        "SELECT id, n FROM t ORDER BY n DESC, id DESC LIMIT 3",
        "SELECT id, SUM(n) OVER (ORDER BY id) FROM t WHERE id > 36",
    ];
    for (turn, query) in queries.into_iter().enumerate() {
        let expected = ordered.run(&(table("", "") + query), "--format csv");
        assert!(turn > 0 || expected.sorted() == ["37,5", "38,5", "40,7", "id,n"]);
        for (key, tasks) in [("", 1), ("", 3), (KEY, 1), (KEY, 3)] {
            let flags = format!(
                "--format csv --set parallelism.default={tasks} --set table.exec.scan.batch-size=1b \
                --set table.exec.scan.shuffle={}",
                SHUFFLES[turn]
            );
            let run = reversed.run(&(table(key, "") + query), &flags);
            assert_eq!((run.sorted(), &*run.stderr), (expected.sorted(), ""), "{query}{key}, {tasks} tasks");
        }
    }
}

#[test]
fn postgresqls_default_events_are_completed_before_columns_are_computed() {
    let folder = Folder::new();
    let row = |id, n, doc: &str, second| json!({ "id": id, "n": n, "doc": doc, "ts": format!("2025-01-01 00:00:0{second}") });
    let changes = [
        json!({ "op": "u", "before": null, "after": row(1, 2, "__debezium_unavailable_value", 3) }),
        json!({ "op": "d", "before": { "id": 2, "n": 0, "doc": "", "ts": null } }),
    ];
    folder.file("in/changes", lines(changes));
    let more = format!(
        ", doc STRING, ts TIMESTAMP(3), both_ AS doc || CAST(n AS STRING), WATERMARK FOR ts AS ts{KEY}"
    );
    let script = table(&more, "") + "SELECT id, both_ FROM t";
    folder.run(&script, "").assert_error(1, &["table 't', key id = 1", "unchanged value of 'doc'"]);
    folder.file("in/snapshot", lines([1, 2].map(|id| json!({ "op": "r", "after": row(id, 1, "long", id) }))));
    for flags in ["--set parallelism.default=1", "--set parallelism.default=3 --local-workers 2"] {
        assert_eq!(folder.run(&script, &format!("--format csv {flags}")).lines(), ["id,both_", "1,long2"]);
    }
}

#[test]
fn a_window_counts_the_same_versions_in_whatever_order_the_splits_are_read() {
    let event = |op, id, second: u32| json!({ "op": op, "after": { "id": id, "n": second, "ts": format!("2025-01-01 00:00:{second:02}") } });
    let folder = Folder::new();
    // In its own file, each retraction of the first window is late. The other file takes back one in time.
    folder.file(
        "in/1",
        lines([event("c", 1, 1), event("c", 2, 2), event("c", 3, 15), event("u", 1, 16), event("u", 2, 17)]),
    );
    folder.file("in/2", lines([event("u", 1, 25), event("u", 2, 26)]));
    let script = table(&format!(", ts TIMESTAMP(3), WATERMARK FOR ts AS ts{KEY}"), "")
        + "SELECT SUM(n) AS n FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND) GROUP BY window_start, window_end";
    for (tasks, size) in [(1, "64kb"), (1, "1b"), (2, "1b"), (3, "200b")] {
        let flags =
            format!("--format csv --set parallelism.default={tasks} --set table.exec.scan.batch-size={size}");
        assert_eq!(folder.run(&script, &flags).sorted(), ["2", "32", "51", "n"]);
    }
}

/// Goes on from a savepoint of the last release, which had read the rows (1, 5) and (2, 7).
fn resume_released(events: &str, options: &str, limit: u32) -> Outcome {
    let folder = Folder::new();
    folder.file(
        "in/1.json",
        "{\"op\":\"r\",\"after\":{\"id\":1,\"n\":5}}\n{\"op\":\"r\",\"after\":{\"id\":2,\"n\":7}}\n",
    );
    folder.file("in/2.json", events);
    let savepoint = in_project("tests/checkpoints/keyed/sum.savepoint");
    let script = format!(
        "SET 'execution.state-recovery.path' = '{}'; {}
        SELECT COUNT(*) AS c, SUM(n) AS total FROM t WHERE n < {limit}",
        savepoint.display(),
        table(KEY, options)
    );
    folder.run(&script, "--format csv --changelog")
}

#[test]
fn a_job_that_kept_no_rows_by_key_goes_on_rightly_or_fails() {
    let events = r#"{"op":"u","before":{"id":1,"n":5},"after":{"id":1,"n":6}}
        {"op":"u","before":null,"after":{"id":1,"n":20}}
        {"op":"c","after":{"id":3,"n":100}}
        {"op":"d","before":{"id":3,"n":null}}
        {"op":"d","before":{"id":2,"n":7}}"#;
    assert_eq!(resume_released(events, "", 1000).lines().last(), Some(&"\"+U\",1,20"));
    for event in [
        r#"{"op":"d","before":{"id":2,"n":null}}"#,
        r#"{"op":"d","before":{"id":2,"n":0}}"#,
        r#"{"op":"u","before":null,"after":{"id":2,"n":8}}"#,
    ] {
        resume_released(event, "", 1000).assert_error(1, &["key id = 2", "lacks its old row"]);
    }
    let zero = r#"{"op":"u","before":{"id":9,"n":0},"after":{"id":9,"n":1}}"#;
    let vouched = resume_released(zero, ", 'debezium-json.full-old-rows' = 'true'", 1000);
    assert_eq!(vouched.lines().last(), Some(&"\"+U\",2,13"));
    let edited = resume_released(events, "", 2000);
    assert!(edited.status != Some(0) && edited.stderr.contains("a filter has changed"), "{edited:?}");
}
