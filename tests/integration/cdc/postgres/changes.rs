//! What becomes of each kind of change, under the server's default settings.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::{LARGE, Schema};
use crate::binary::{Folder, Running};
use crate::cdc::{CHECKPOINTS, Captured, IS_READ, Job, count, latest_checkpoint, print};

#[test]
#[ignore = "needs PostgreSQL"]
fn a_change_is_completed_from_the_row_that_the_job_has() {
    let schema = Schema::new(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int, big text); INSERT INTO t VALUES (1, 10, {LARGE})"
    ));
    let script = schema.capture(
        "t (id INT, n INT, big STRING NOT NULL)",
        ", 'decoding.plugin.name' = 'decoderbufs', 'debezium.database.sslmode' = 'verify-full', \
         'debezium.database.sslrootcert' = 'root.crt'",
    ) + &print("id INT, n INT, size INT", "SELECT id, n, CHAR_LENGTH(big) FROM t");
    let folder = Folder::new();
    folder.file("root.crt", std::fs::read(crate::binary::in_project("target/postgres/root.crt")).unwrap());
    let mut job = Job::start(&folder, &script, "");
    job.lines(1);
    schema.sql(
        "UPDATE t SET n = 11; ALTER TABLE t ADD unread int DEFAULT 7, ALTER big TYPE varchar; UPDATE t SET id = 2;
         INSERT INTO t VALUES (3, NULL, 'abc'); DELETE FROM t WHERE id = 2; TRUNCATE t; INSERT INTO t VALUES (3, 30, '')",
    );
    let expected = "+I[1, 10, 6400]; -U[1, 10, 6400]; +U[1, 11, 6400]; -D[1, 11, 6400]; +I[2, 11, 6400]; \
                    +I[3, null, 3]; -D[2, 11, 6400]; -D[3, null, 3]; +I[3, 30, 0]";
    // A `TRUNCATE` beside a changed column looks like a rewrite, so the table is then read again.
    assert_eq!(job.lines(9)[..9].join("; "), expected);
    schema.sql("ALTER TABLE t ALTER n TYPE numeric USING n + 1; INSERT INTO t VALUES (4, 40, '')");
    job.holds(&["3, 31, 0", "4, 40, 0"]);
    schema.sql("ALTER TABLE t DROP n; INSERT INTO t VALUES (5, '')");
    job.fails(&["column 'n'"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_column_that_is_rewritten_in_its_own_type_is_read_again() {
    let schema = Schema::new(
        "CREATE TABLE t (id int PRIMARY KEY, n int DEFAULT 0, word text); INSERT INTO t VALUES (1, 10, 'a')",
    );
    let script = CHECKPOINTS.to_owned()
        + &schema.capture("t (id INT, n BIGINT, word STRING)", "")
        + &print("id INT, n BIGINT, word STRING", "SELECT * FROM t");
    let folder = Folder::new();
    let mut job = Job::start(&folder, &script, "");
    job.holds(&["1, 10, a"]);
    for (change, row) in
        [("n TYPE int8 USING n + 1", "1, 11, a"), ("word TYPE text USING upper(word)", "1, 11, A")]
    {
        schema.sql(&format!("ALTER TABLE t ALTER {change}; UPDATE t SET id = id"));
        job.holds(&[row]);
    }
    // The log can bring the new row before the table is read again.
    let file = schema.sql("SELECT pg_relation_filenode('t')").concat();
    job.stores(&[&format!(r#"[\"{file}\","#), IS_READ]);
    drop(job);
    schema.sql("ALTER TABLE t ALTER n TYPE int8 USING n * 2");

    // An open transaction keeps the job between the retraction and the reading, where it is killed again.
    let mut session = schema.session().unwrap();
    session("BEGIN; SELECT pg_current_xact_id()").unwrap();
    let mut job = Job::start(&folder, &script, "");
    job.stores(&[&IS_READ.replace("true", "false")]);
    assert_eq!(job.lines(1), ["-D[1, 11, A]"]);
    drop(job);
    session("COMMIT").unwrap();
    assert_eq!(Job::start(&folder, &script, "").lines(1), ["+I[1, 22, A]"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn only_a_rewritten_column_fails_a_job_without_a_snapshot() {
    let schema =
        Schema::new("CREATE TABLE t (id int PRIMARY KEY, other int); ALTER TABLE t ADD n int DEFAULT 7");
    let script = CHECKPOINTS.to_owned()
        + &schema.capture("t (id INT, n INT)", ", 'scan.startup.mode' = 'latest-offset'")
        + &print("id INT, n INT", "SELECT * FROM t");
    let folder = Folder::new();
    let mut job = Job::start(&folder, &script, "");
    eventually_follows(&schema);
    let changes = [
        "VACUUM FULL t",
        "ALTER TABLE t ADD later float DEFAULT random()",
        "ALTER TABLE t ALTER other TYPE int8",
        "ALTER TABLE t ALTER n SET DEFAULT 8",
    ];
    for (id, change) in changes.into_iter().enumerate() {
        schema.sql(change);
        schema.sql(&format!("INSERT INTO t (id) VALUES ({id})"));
        let stamp = "SELECT relfilenode, d.oid FROM pg_class c, pg_attrdef d WHERE c.oid = 't'::regclass \
                     AND adrelid = c.oid AND adnum = 3";
        let stamp = schema.sql(stamp)[0].replace('|', r#"\",\"default "#);
        job.until(|job| {
            schema.sql("UPDATE t SET n = n");
            latest_checkpoint(job.folder).filter(|(_, text)| text.contains(&stamp)).ok_or(&stamp)
        });
    }
    drop(job);
    let mut job = Job::start(&folder, &script, "");
    job.checkpoints(2);
    schema.sql("ALTER TABLE t ALTER n TYPE int USING n + 1; UPDATE t SET n = n");
    job.fails(&[".t' has been altered"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_pattern_follows_tables_and_partitions_as_they_come_and_go() {
    let schema = Schema::new(
        "CREATE TABLE t1 (id int PRIMARY KEY); INSERT INTO t1 VALUES (1); CREATE TABLE t1x (id int);
         CREATE TABLE t2 (id int PRIMARY KEY) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF t2 FOR VALUES FROM (0) TO (10); INSERT INTO t2 VALUES (1), (2)",
    );
    let head = "t (id INT, d STRING METADATA FROM 'database_name', name STRING METADATA FROM 'table_name')";
    let script = schema.capture(head, "").replace("'t'", r"'t\d'")
        + &print("id INT, d STRING, name STRING", "SELECT * FROM t");
    let folder = Folder::new();
    let mut job = Job::start(&folder, &script, "");
    job.holds(&["1, tests, t1", "1, tests, t2", "2, tests, t2"]);
    // A table that the job does not read can still be updated without a key.
    schema.sql(
        "UPDATE t1x SET id = 0; CREATE TABLE t3 (id int PRIMARY KEY); INSERT INTO t3 VALUES (3); DROP TABLE t1;
         CREATE TABLE high PARTITION OF t2 FOR VALUES FROM (10) TO (20); UPDATE t2 SET id = 12 WHERE id = 2",
    );
    job.holds(&["1, tests, t2", "12, tests, t2", "3, tests, t3"]);
    schema.sql("TRUNCATE low; UPDATE t3 SET id = 4");
    job.holds(&["12, tests, t2", "4, tests, t3"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_without_a_key_resumes_its_snapshot_and_counts_equal_rows() {
    let schema = Schema::new(
        "CREATE TABLE t AS SELECT n % 2000 AS n FROM generate_series(1, 6000) n; ALTER TABLE t REPLICA IDENTITY FULL",
    );
    let query = print("copies BIGINT, total INT", "SELECT COUNT(*), SUM(n) FROM t");
    let (script, folder) =
        (CHECKPOINTS.to_owned() + &schema.capture("t (n INT)", "") + &query, Folder::new());
    let mut job = Job::start(&folder, &script, "--set table.exec.scan.batch-size=16b");
    job.stores(&[r#"\"cursor\":["#]);
    drop(job);
    schema.sql("DELETE FROM t WHERE n % 3 = 0; UPDATE t SET n = n + 1 WHERE n % 5 = 0; INSERT INTO t SELECT n FROM t WHERE n < 500");
    let mut job = Job::start(&folder, &script, "");
    job.checkpoints(1);
    schema.sql("DELETE FROM t WHERE ctid IN (SELECT min(ctid) FROM t GROUP BY n)");
    let expected = format!("+U[{}]", schema.sql("SELECT count(*), sum(n) FROM t")[0].replace('|', ", "));
    job.until(|job| {
        job.read("out").lines().last().filter(|&last| last == expected).map(drop).ok_or(job.read("out"))
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_can_be_altered_and_emptied_during_its_snapshot() {
    let schema = Schema::new("CREATE TABLE t (id int PRIMARY KEY, word text)");
    for mode in ["initial", "snapshot"] {
        schema.sql("TRUNCATE t; INSERT INTO t SELECT n, repeat('x', 1000) FROM generate_series(1, 5000) n");
        let options =
            format!(", 'scan.incremental.snapshot.chunk.size' = '10', 'scan.startup.mode' = '{mode}'");
        let script = schema.capture("t (id INT, word STRING)", &options)
            + &print("id INT, word STRING", "SELECT * FROM t");
        let folder = Folder::new();
        let buffers =
            ["input", "output"].map(|side| format!("--set table.exec.exchange.{side}-buffer-size=4kb"));
        let mut command = folder.command(&script, &format!("run {}", buffers.join(" ")));
        command.stdout(Stdio::piped()).stderr(File::create(folder.path("err")).unwrap());
        let mut job = Job { folder: &folder, process: Running::new(command) };
        let mut lines =
            BufReader::new(job.process.0.stdout.take().unwrap()).lines().map(Result::unwrap).peekable();
        // The snapshot now waits for its output to be read.
        lines.peek();
        schema.sql(&format!(
            "SET lock_timeout = '1 min'; ALTER TABLE t ADD after_{mode} int; TRUNCATE t; INSERT INTO t VALUES (1, 'new')"
        ));
        let changes = lines.take_while(|line| line != "+I[1, new]");
        let rows =
            count(changes.map(|line| (line[2..].to_owned(), if line.starts_with('+') { 1 } else { -1 })));
        match mode {
            "initial" => assert!(rows.is_empty(), "{}", job.read("err")),
            _ => job.fails(&["emptied or rewritten during its snapshot"]),
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_large_transaction_resumes_in_its_middle_and_a_truncate_reaches_spilled_rows() {
    let schema = Schema::new("CREATE TABLE t (id int PRIMARY KEY)");
    let script = CHECKPOINTS.to_owned()
        + &schema.capture(
            "t (id INT, kind STRING METADATA FROM 'row_kind')",
            ", 'scan.read-changelog-as-append-only.enabled' = 'true'",
        )
        + &print("kind STRING, changes BIGINT", "SELECT kind, COUNT(*) FROM t GROUP BY kind");
    let (folder, spills) = (Folder::new(), "--set table.exec.state.memory-limit=40kb");
    let mut job = Job::start(&folder, &script, "--set table.exec.scan.batch-size=64b");
    eventually_follows(&schema);
    schema.sql("INSERT INTO t SELECT generate_series(1, 8000)");
    job.stores(&[r#"\"partly_read\":["#]);
    drop(job);
    schema.sql("TRUNCATE t; INSERT INTO t VALUES (1); UPDATE t SET id = id");
    let expected = ["[+I, 8001]", "[-D, 8000]", "[-U, 1]", "[+U, 1]"];
    Job::start(&folder, &script, spills).until(|job| {
        let text = job.read("out");
        let last = |row: &str| {
            text.lines().rfind(|line| line.contains(&row[..4])).is_some_and(|line| line.ends_with(row))
        };
        if expected.into_iter().all(last) { Ok(()) } else { Err(text) }
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_example_keeps_its_totals_up_to_date() {
    let schema = Schema::new(include_str!("../../../../queries/cdc/shop.psql"));
    let script = include_str!("../../../../queries/cdc/order_totals.sql")
        .replace("5432", &crate::postgres::port().to_string())
        .replace("'public'", &format!("'{}'", schema.0))
        .replace("'totals'", &format!("'{}.totals'", schema.0))
        .replace("'totals_", &format!("'{}_", schema.0))
        .replace("${PGPASSWORD}", "tester-secret");
    let folder = Folder::new();
    let mut job = Job::start(&folder, &script, "");
    for (change, totals) in
        [("", "NO|2|140.40 PT|1|5.00"), ("UPDATE customers SET country = 'PT'", "PT|3|145.40")]
    {
        schema.sql(change);
        job.until(|_| {
            Some(schema.sql("TABLE totals ORDER BY 1").join(" ")).filter(|rows| rows == totals).ok_or(totals)
        });
    }
}

/// Waits until a job reads the log of the table `t`.
fn eventually_follows(schema: &Schema) {
    let is_streaming = "(SELECT state <> 'startup' FROM pg_stat_replication WHERE pid = active_pid)";
    crate::binary::eventually(|| schema.slot("t", is_streaming) == ["t"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_job_without_a_snapshot_fetches_the_values_that_it_lacks() {
    let schema = Schema::new(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, big text); INSERT INTO t VALUES (1, {LARGE}), (2, {LARGE})"
    ));
    let script = |mode| {
        schema.capture("t (id INT, big STRING)", &format!(", 'scan.startup.mode' = '{mode}'"))
            + &print("id INT, size INT", "SELECT id, CHAR_LENGTH(big) FROM t")
    };
    let folder = Folder::new();
    assert_eq!(folder.run(&script("snapshot"), "").lines(), ["+I[1, 6400]", "+I[2, 6400]"]);
    assert!(schema.slot("t", "1").is_empty());
    let job = Job::start(&folder, &script("latest-offset"), "");
    eventually_follows(&schema);
    drop(job);
    schema.sql("UPDATE t SET id = id + 10; DELETE FROM t WHERE id = 12; INSERT INTO t VALUES (3, 'abc')");
    let mut job = Job::start(&folder, &script("committed-offset"), "");
    assert_eq!(job.lines(2), ["+I[11, 6400]", "+I[3, 3]"]);
    // When the first of these is read, another row has the key 4.
    schema.sql(
        "UPDATE t SET id = 4 WHERE id = 11; UPDATE t SET id = 5 WHERE id = 4; INSERT INTO t VALUES (4, 'x')",
    );
    job.holds(&["3, 3", "4, 1", "5, 6400"]);
    schema.sql("TRUNCATE t");
    job.fails(&["TRUNCATE", ".t'"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn no_row_of_a_snapshot_is_late_and_a_bad_row_is_left_out() {
    let schema = Schema::new(
        "CREATE TABLE t (id int PRIMARY KEY, ts timestamp, n int);
         INSERT INTO t SELECT n, timestamp '2024-05-01 10:02:30' - n * interval '1 s', 1 FROM generate_series(1, 150) n;
         UPDATE t SET n = 300 WHERE id = 150",
    );
    let script = schema.capture(
        "t (id INT PRIMARY KEY NOT ENFORCED, ts TIMESTAMP(3), n TINYINT, WATERMARK FOR ts AS ts)",
        ", 'scan.dead-letter.path' = 'letters'",
    ) + &print(
        "m BIGINT, total BIGINT",
        "SELECT MINUTE(window_start), COUNT(n) FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' MINUTE) GROUP BY window_start, window_end",
    );
    let folder = Folder::new();
    let mut job = Job::start(&folder, &script, "--set table.exec.scan.batch-size=256b");
    job.holds(&["0, 59", "1, 60"]);
    schema.sql("UPDATE t SET n = 300 WHERE id = 1; INSERT INTO t VALUES (0, '2024-05-01 10:03:00', 1)");
    job.holds(&["0, 59", "1, 60", "2, 29"]);
    drop(job);
    let strict = script.replace(", 'scan.dead-letter.path' = 'letters'", "");
    Job::start(&folder, &strict, "").fails(&["column 'n' of", "cannot read '300' as TINYINT"]);
}
