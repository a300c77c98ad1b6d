//! Scans that resume under other settings, and scans of many ranges.

use super::{Schema, checkpoints, declare};
use crate::binary::{Folder, Running, eventually, in_project};

/// The table `progress` takes its time, and that holds a scan back. `days` depends on the time zone.
const TABLES: &str = "
    CREATE TABLE t AS SELECT n AS id, to_timestamp(n * 3600) AS tz, to_timestamp(n * 3600)::timestamp AS ts,
        n / 7::float8 AS f, int4send(n) AS b FROM generate_series(1, 900) n;
    CREATE VIEW days AS SELECT id, tz::date AS d FROM t;
    CREATE TABLE total (one int PRIMARY KEY, copies int8, ids int8);
    CREATE TABLE progress (id int CONSTRAINT slow CHECK (pg_sleep(0.02)::text = ''))";
const HURRY: &str = "ALTER TABLE progress DROP CONSTRAINT slow";

/// Counts the rows of the table `name`, and their distinct ids.
fn count(schema: &Schema, name: &str, columns: &str, zone: &str) -> String {
    format!("SET 'table.local-time-zone' = '{zone}';")
        + &declare(&format!("t (id INT, {columns})"), &schema.url(), name, ", 'scan.batch-size' = '128b'")
        + &schema.table("total (one INT PRIMARY KEY NOT ENFORCED, copies BIGINT, ids BIGINT)", "")
        + &schema.table("progress (id INT)", "")
        + "EXECUTE STATEMENT SET BEGIN INSERT INTO progress SELECT id FROM t;
           INSERT INTO total SELECT 1, COUNT(*), COUNT(DISTINCT id) FROM t WHERE id > 0; END"
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_scan_resumes_in_another_time_zone_and_under_other_styles() {
    for (name, columns, zone) in [
        ("t", "tz TIMESTAMP_LTZ(3)", "Asia/Tokyo"),
        ("t", "tz STRING, ts TIMESTAMP(3), f DOUBLE, b BYTES", "GMT+05:30"),
        ("t", "tz TIMESTAMP(3), WATERMARK FOR tz AS tz", "UTC"),
        ("t", "ts TIMESTAMP_LTZ(3), WATERMARK FOR ts AS ts", "Europe/Oslo"),
        ("days", "d DATE", "Asia/Tokyo"),
    ] {
        let (schema, folder) = (Schema::new(TABLES), Folder::new());
        let script = |zone| checkpoints("20 ms") + &count(&schema, name, columns, zone);
        let job = Running::new(folder.command(&script(zone), "run"));
        eventually(|| !schema.sql("TABLE total").is_empty());
        drop(job);
        assert_ne!(schema.sql("TABLE total"), ["1|900|900"]);
        schema.sql(HURRY);
        let styles = "?options=-c DateStyle=German -c extra_float_digits=-5 -c bytea_output=escape&";
        folder.run(&script("America/Denver").replace('?', styles), "").lines();
        assert_eq!(schema.sql("TABLE total"), ["1|900|900"], "{columns}");
    }
}

/// Version 0.1.0 wrote these savepoints of `count` in the zone Asia/Tokyo, in format 2. Never write them
/// anew.
#[test]
#[ignore = "needs PostgreSQL"]
fn a_checkpoint_that_names_no_zone_resumes_only_where_it_is_known_to_be_right() {
    let (zoned, plain) =
        (("zoned", "tz TIMESTAMP_LTZ(3), f FLOAT"), ("plain", "ts TIMESTAMP(3), f FLOAT, b BYTES"));
    let grow = "INSERT INTO t SELECT -id, tz, ts, f, b FROM t";
    for ((file, columns), zone, change, resumes) in [
        (zoned, "Asia/Tokyo", "", true),
        (zoned, "UTC", "", false),
        (zoned, "UTC", grow, false),
        (plain, "UTC", "", true),
        (plain, "UTC", grow, true),
    ] {
        let schema = Schema::new(&format!("{TABLES}; {HURRY}; {change}"));
        let path = in_project(&format!("tests/integration/postgres/{file}.savepoint"));
        let script = format!("SET 'execution.state-recovery.path' = '{}';", path.display())
            + &count(&schema, "t", columns, zone);
        let outcome = Folder::new().run(&script, "");
        if resumes {
            outcome.lines();
            assert_eq!(schema.sql("TABLE total"), ["1|900|900"], "{file} in {zone}");
            assert_ne!(schema.sql("SELECT count(*) FROM progress WHERE id > 0"), ["900"]);
        } else {
            outcome.assert_error(2, &["table 't'", "in which time zone", "table.local-time-zone"]);
            assert_eq!(schema.sql("SELECT count(*) FROM progress"), ["0"]);
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_scan_of_many_ranges_takes_few_connections_though_its_windows_wait_for_all() {
    // The server turns away this user's connections beyond 8.
    let schema = Schema::new(
        "CREATE TABLE t AS SELECT n AS id, to_timestamp(n)::timestamp AS ts FROM generate_series(0, 11999) n",
    );
    let user = &schema.0;
    schema.sql(&format!(
        "CREATE USER {user} PASSWORD 'tester-secret' CONNECTION LIMIT 8;
         GRANT USAGE ON SCHEMA {user} TO {user}; GRANT SELECT ON t TO {user}"
    ));
    let options = ", 'scan.partition.column' = 'id', 'scan.partition.num' = '120', 'scan.partition.lower-bound' = '0', \
                   'scan.partition.upper-bound' = '11999', 'scan.batch-size' = '128b', 'connection.max-retry-timeout' = '0 s'";
    let script = schema
        .table("t (id INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)", options)
        .replace("'tester'", &format!("'{user}'"))
        + "SELECT COUNT(*) AS n FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' HOUR)) GROUP BY window_start, window_end";
    for flags in [
        "--set parallelism.default=1",
        "--set parallelism.default=3 --set execution.checkpointing.dir=checkpoints",
        "--set parallelism.default=120 --set table.exec.scan.shuffle=forward",
        "--set parallelism.default=12 --local-workers 3",
    ] {
        eventually(|| {
            schema.sql(&format!("SELECT FROM pg_stat_activity WHERE usename = '{user}'")).is_empty()
        });
        let outcome = Folder::new().run(&script, &format!("--format csv {flags}"));
        assert_eq!(outcome.sorted(), ["1200", "3600", "3600", "3600", "n"], "{flags}");
    }
}
