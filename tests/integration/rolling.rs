//! Files that stay open across checkpoints: the rolling policy and compaction.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::binary::{Folder, Outcome, PATIENCE, Running, eventually, in_project};
use crate::s3::connect;

const CHECKPOINTS: &str =
    "SET 'execution.checkpointing.dir' = 'state'; SET 'execution.checkpointing.interval' = '10 ms';";
const FORMATS: [&str; 4] = ["csv", "json", "avro", "parquet"];
const HOURLY: &str = ", 'sink.rolling-policy.rollover-interval' = '1 h'";
const WATCHED: &str = ", 'source.monitor-interval' = '5 ms'";
const FEED: &str = "CREATE TABLE feed (n INT)
    WITH ('connector' = 'filesystem', 'path' = 'feed', 'format' = 'csv', 'source.monitor-interval' = '5 ms');";

/// An endless table of the numbers from 1 on.
fn numbers(rate: u32) -> String {
    format!(
        "CREATE TABLE numbers (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '{rate}', 'partitions' = '1',
         'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '2000000000');"
    )
}

fn table(head: &str, path: &str, format: &str, options: &str) -> String {
    format!(
        "CREATE TABLE {head} WITH ('connector' = 'filesystem', 'path' = '{path}', 'format' = '{format}' {options});"
    )
}

fn start(folder: &Folder, script: &str, flags: &str) -> Running {
    Running::new(connect(folder.command(script, &format!("run {flags}"))))
}

fn query(folder: &Folder, script: &str) -> Vec<String> {
    let outcome = Outcome::of(&mut connect(folder.command(script, "run --format csv")));
    outcome.lines()[1..].iter().map(|line| line.to_string()).collect()
}

/// Waits until the job has committed `count` more checkpoints.
fn await_checkpoints(folder: &Folder, job: &mut Running, count: u64) {
    let latest =
        || fs::read_to_string(folder.path("state/job-1/published")).map_or(0, |text| text.parse().unwrap());
    let (wanted, start) = (latest() + count, Instant::now());
    while latest() < wanted {
        assert!(job.0.try_wait().unwrap().is_none() && start.elapsed() < PATIENCE);
        sleep(Duration::from_millis(2));
    }
}

fn stop(mut job: Running) {
    assert!(Command::new("kill").arg(job.0.id().to_string()).status().unwrap().success());
    assert!(job.0.wait().unwrap().success());
}

/// The files below `path` whose names begin with `start`, sorted.
fn files(folder: &Folder, path: &str, start: &str) -> Vec<PathBuf> {
    glob::glob(&format!("{}/**/{start}*", folder.path(path).display())).unwrap().flatten().collect()
}

/// The pieces of the table `out`, with those that still take rows. Their names are 32 digits long.
fn pieces(folder: &Folder) -> Vec<PathBuf> {
    files(folder, "out", &format!(".{}", "[0-9a-f]".repeat(32)))
}

fn piece_contents(folder: &Folder) -> Vec<String> {
    pieces(folder).iter().filter_map(|piece| fs::read_to_string(piece).ok()).collect()
}

fn contents(folder: &Folder) -> Vec<String> {
    files(folder, "out", "part-").iter().map(|file| fs::read_to_string(file).unwrap()).collect()
}

/// Sends rows to a job that reads `FEED`, and waits until a checkpoint holds them in a piece.
fn send(folder: &Folder, job: &mut Running, rows: &str) {
    folder.send(&rows.replace('\n', "-"), rows);
    eventually(|| piece_contents(folder).iter().any(|text| text.ends_with(rows)));
    await_checkpoints(folder, job, 2);
}

/// Kills a job that writes each format below `root`, as often as `KILLS` says, and then lets it finish. Each run
/// has another parallelism and policy, and some have workers.
pub fn kill_a_compacting_job(folder: &Folder, root: &str) {
    let kills = std::env::var("KILLS").map_or(6, |kills| kills.parse().unwrap());
    let sink = |format: &str, options: &str| {
        table(
            &format!("`{format}` (n INT, p INT) PARTITIONED BY (p)"),
            &format!("{root}/{format}"),
            format,
            options,
        )
    };
    let script = |rng: &mut StdRng| {
        let options = format!(
            ", 'auto-compaction' = 'true', 'compaction.file-size' = '{}', 'sink.rolling-policy.rollover-interval' = '{}',
             'sink.parallelism' = '{}', 'sink.partition-commit.policy.kind' = 'success-file'",
            ["600b", "2kb", "1mb"].choose(rng).unwrap(),
            ["1 ms", "300 ms", "1 h", "1 h"].choose(rng).unwrap(),
            rng.random_range(1..4),
        );
        let tables = FORMATS.map(|format| sink(format, &options)).concat();
        let inserts =
            FORMATS.map(|format| format!("INSERT INTO `{format}` SELECT n, n % 2 FROM feed;")).concat();
        let parallelism = format!("SET 'parallelism.default' = '{}';", rng.random_range(1..4));
        format!("{CHECKPOINTS} {parallelism} {FEED} {tables} EXECUTE STATEMENT SET BEGIN {inserts} END")
    };
    let (mut rng, mut rows) = (StdRng::seed_from_u64(0), 0);
    let mut feed = |count: u64| {
        folder.send(&rows.to_string(), &String::from_iter((rows..rows + count).map(|n| format!("{n}\n"))));
        rows += count;
    };
    for _ in 0..kills {
        feed(rng.random_range(1..50));
        let workers = if rng.random_ratio(1, 5) { "--local-workers 2" } else { "" };
        let mut job = start(folder, &script(&mut rng), workers);
        // Some kills land while the job starts or recovers, and the others at any step of a checkpoint.
        for _ in 0..rng.random_range(0..4) {
            await_checkpoints(folder, &mut job, 1);
            feed(rng.random_range(1..50));
        }
        sleep(Duration::from_micros(rng.random_range(0..100_000)));
        assert!(job.0.try_wait().unwrap().is_none());
    }
    assert!(start(folder, &script(&mut rng).replace(WATCHED, ""), "").0.wait().unwrap().success());
    for format in FORMATS {
        let totals =
            format!("{} SELECT COUNT(*), COUNT(DISTINCT n), MAX(n) + 1 FROM `{format}`", sink(format, ""));
        assert_eq!(query(folder, &totals), [format!("{rows},{rows},{rows}")], "{format}");
    }
}

#[test]
fn a_compacting_job_that_is_killed_publishes_each_row_once() {
    let folder = Folder::new();
    kill_a_compacting_job(&folder, "out");
    assert_eq!(files(&folder, "out", "."), Vec::<PathBuf>::new());
    assert_eq!(files(&folder, "out", "_SUCCESS").len(), 2 * FORMATS.len());
}

#[test]
fn a_file_outlasts_checkpoints_and_a_crash_until_it_is_full_or_the_job_stops() {
    let folder = Folder::new();
    let out = table("o (n INT)", "out", "csv", ", 'sink.rolling-policy.file-size' = '8b'");
    let script = format!("{CHECKPOINTS} {FEED} {out} INSERT INTO o TABLE feed");
    let mut job = start(&folder, &script, "");
    send(&folder, &mut job, "1\n");
    send(&folder, &mut job, "2\n");
    drop(job);
    let moved = folder.run(&script.replace("'out'", "'elsewhere'"), "");
    moved.assert_error(2, &["it has rows to publish to 'o'"]);

    let mut job = start(&folder, &script, "--set execution.checkpointing.savepoint-dir=kept");
    send(&folder, &mut job, "3\n");
    assert!(contents(&folder).is_empty());
    folder.send("4", "4\n");
    eventually(|| !contents(&folder).is_empty());
    send(&folder, &mut job, "5\n");
    stop(job);
    assert_eq!(contents(&folder), ["1\n2\n3\n4\n", "5\n"]);
    assert!(files(&folder, "out", ".").is_empty());

    folder.send("6", "6\n");
    let savepoint = files(&folder, "kept", "savepoint-").remove(0);
    let flags = format!(
        "--set execution.checkpointing.dir=other --set execution.state-recovery.path={}",
        savepoint.display()
    );
    folder.run(&script.replace(WATCHED, ""), &flags).lines();
    assert_eq!(
        BTreeSet::from_iter(contents(&folder)),
        ["1\n2\n3\n4\n", "5\n", "6\n"].map(String::from).into()
    );
}

#[test]
fn the_open_files_of_a_stored_checkpoint_are_published_with_each_row_once() {
    let stored = in_project("tests/checkpoints/v4/rolling");
    for tasks in [1, 3] {
        let folder = Folder::new();
        let paths = glob::glob(&format!("{}/**/*", stored.display())).unwrap().flatten();
        for path in paths.filter(|path| path.is_file()) {
            folder.file(path.strip_prefix(&stored).unwrap().to_str().unwrap(), fs::read(&path).unwrap());
        }
        assert!(!pieces(&folder).is_empty() && files(&folder, "out", "part-").is_empty());
        folder.send("c", "7\n8\n");
        let script = fs::read_to_string(stored.join("job.sql")).unwrap().replace(WATCHED, "");
        // Only the pieces still have these rows, so a job that started afresh would lack them.
        fs::remove_file(folder.path("feed/a")).unwrap();
        folder.run(&script, &format!("--set parallelism.default={tasks}")).lines();
        assert_eq!(files(&folder, "out", "."), Vec::<PathBuf>::new());
        for format in ["csv", "parquet"] {
            let out = table("o (n INT, p INT) PARTITIONED BY (p)", &format!("out/{format}"), format, "");
            let mut rows = query(&folder, &(out + "TABLE o"));
            rows.sort_unstable();
            assert_eq!(rows, Vec::from_iter((1..=8).map(|n| format!("{n},{}", n % 2))), "{format}");
        }
    }
}

#[test]
#[cfg(feature = "kafka")]
fn without_a_directory_a_group_gets_only_published_offsets_and_a_signal_publishes_all() {
    let (folder, brokers) = (Folder::new(), crate::kafka::mock::Mock::new(1));
    brokers.create("in", 1);
    let group = "'format' = 'csv', 'properties.group.id' = 'g', 'properties.auto.offset.reset' = 'earliest'";
    let script = brokers.table("t (n INT)", "kafka", "in", group)
        + &table("o (n INT)", "out", "csv", ", 'sink.rolling-policy.file-size' = '4b'")
        + "SET 'execution.checkpointing.interval' = '10 ms'; INSERT INTO o TABLE t";
    let produce = |n: u32| brokers.produce("in", [(0, None, Some(n.to_string()))]);
    let committed = || brokers.cluster().offsets.values().map(|(offset, _)| *offset).max().unwrap_or(0);
    let job = start(&folder, &script, "");
    [1, 2].into_iter().for_each(produce);
    eventually(|| committed() == 2);
    produce(3);
    eventually(|| piece_contents(&folder) == ["3\n"]);
    sleep(Duration::from_millis(300));
    drop(job);
    assert_eq!((committed(), contents(&folder)), (2, vec!["1\n2\n".to_owned()]));

    let mut job = start(&folder, &script, "");
    eventually(|| pieces(&folder).len() == 2);
    assert!(Command::new("kill").arg(job.0.id().to_string()).status().unwrap().success());
    assert_eq!(job.0.wait().unwrap().code(), Some(143));
    assert_eq!(BTreeSet::from_iter(contents(&folder)), ["1\n2\n", "3\n"].map(String::from).into());
    assert_eq!(committed(), 3);
}

#[test]
fn a_signal_waits_for_a_slow_merge_though_the_job_cannot_resume() {
    let folder = Folder::new();
    let out = table("o (n INT)", "out", "csv", HOURLY);
    let script =
        format!("SET 'execution.checkpointing.interval' = '10 ms'; {FEED} {out} INSERT INTO o TABLE feed");
    folder.send("1", "1\n");
    let mut job = start(&folder, &script, "--set parallelism.default=1");
    eventually(|| piece_contents(&folder) == ["1\n"]);
    // The only writer begins a second piece once a checkpoint has closed the first.
    let (piece, mut sent) = (pieces(&folder).remove(0), "1\n".to_owned());
    eventually(|| {
        folder.send(&sent.len().to_string(), "2\n");
        sent += "2\n";
        eventually(|| piece_contents(&folder).concat().len() == sent.len());
        pieces(&folder).len() == 2
    });
    // A pipe takes the first one's place. The merge waits until that is written.
    let rows = fs::read(&piece).unwrap();
    fs::remove_file(&piece).unwrap();
    assert!(Command::new("mkfifo").arg(&piece).status().unwrap().success());
    assert!(Command::new("kill").arg(job.0.id().to_string()).status().unwrap().success());
    sleep(Duration::from_secs(1));
    assert!(job.0.try_wait().unwrap().is_none());
    fs::write(&piece, rows).unwrap();
    assert_eq!(job.0.wait().unwrap().code(), Some(143));
    assert_eq!(contents(&folder), [sent]);
}

#[test]
fn age_and_silence_close_a_file() {
    for policy in ["rollover", "inactivity"] {
        let folder = Folder::new();
        let out = table(
            "o (n INT)",
            "out",
            "csv",
            &format!(", 'sink.rolling-policy.{policy}-interval' = '100 ms'"),
        );
        folder.send("1", "1\n");
        let _job = start(&folder, &format!("{CHECKPOINTS} {FEED} {out} INSERT INTO o TABLE feed"), "");
        eventually(|| contents(&folder) == ["1\n"]);
    }
}

#[test]
fn by_default_rows_appear_at_once_and_then_in_fewer_files_which_a_watcher_reads_once() {
    let (folder, downstream) = (Folder::new(), Folder::new());
    let (path, source) = (folder.path("out"), numbers(500));
    let out = |options| table("o (n INT)", path.to_str().unwrap(), "parquet", options);
    let copy = table("c (n INT)", "out", "csv", ", 'sink.rolling-policy.rollover-interval' = '0 s'");
    let watched = out(", 'source.monitor-interval' = '20 ms'");
    fs::create_dir(&path).unwrap();
    let _watcher = start(&downstream, &format!("{CHECKPOINTS} {watched} {copy} INSERT INTO c TABLE o"), "");
    let mut job =
        start(&folder, &format!("{CHECKPOINTS} {source} {} INSERT INTO o TABLE numbers", out("")), "");
    eventually(|| !files(&folder, "out", "part-").is_empty());
    await_checkpoints(&folder, &mut job, 60);
    stop(job);
    assert!(files(&folder, "out", "part-").len() < 30);
    let sorted = |mut rows: Vec<String>| {
        rows.sort_unstable();
        rows
    };
    let written = sorted(query(&folder, &(out("") + "TABLE o")));
    eventually(|| sorted(contents(&downstream).concat().lines().map(String::from).collect()) == written);
}

#[test]
fn many_pieces_become_few_and_then_one_file_with_every_value_in_order() {
    let folder = Folder::new();
    let columns = "n INT, t TIMESTAMP(3), d DECIMAL(30, 2), b BOOLEAN, f FLOAT, g DOUBLE, a ARRAY<ROW<s STRING, l BIGINT>>";
    let values = "n, TIMESTAMPADD(DAY, n, TIMESTAMP '1500-01-01 00:00:00.123'), CAST(n AS DECIMAL(30, 2)), n % 2 = 0,
        CAST(n AS FLOAT), CAST(NULLIF(n % 3, 0) AS DOUBLE), CASE WHEN n % 5 > 0
        THEN CAST(ARRAY[ROW(CAST(n AS STRING), n), ROW(CAST(NULL AS STRING), 1)] AS ARRAY<ROW<s STRING, l BIGINT>>) END";
    let sink = |format| table(&format!("`{format}` ({columns})"), &format!("out/{format}"), format, HOURLY);
    let tables = numbers(500) + &sink("avro") + &sink("parquet");
    let inserts =
        ["avro", "parquet"].map(|format| format!("INSERT INTO `{format}` SELECT {values} FROM numbers;"));
    let script = format!("{CHECKPOINTS} {tables} EXECUTE STATEMENT SET BEGIN {} END", inserts.concat());
    let mut job = start(&folder, &script, "");
    await_checkpoints(&folder, &mut job, 50);
    assert!((2..50).contains(&pieces(&folder).len()));
    stop(job);
    assert_eq!(files(&folder, "out", "part-").len(), 2);
    let rows = query(&folder, &format!("{tables} TABLE `parquet`"));
    assert_eq!(rows, query(&folder, &format!("{tables} TABLE `avro`")));
    let source = numbers(1 << 30).replace("2000000000", &rows.len().to_string());
    assert_eq!(rows, query(&folder, &format!("{source} SELECT {values} FROM numbers")));
}

#[test]
fn a_busy_partition_keeps_its_order_though_its_files_bypass_the_merge() {
    let folder = Folder::new();
    let out = table("o (n INT, text STRING)", "out", "csv", ", 'sink.rolling-policy.file-size' = '20mb'");
    let insert = "INSERT INTO o SELECT n, REPEAT('x', IF(n BETWEEN 2 AND 61, 1000000, 1)) FROM feed";
    let script = format!("{CHECKPOINTS} {FEED} {out} {insert}");
    let mut job = start(&folder, &script, "--set table.exec.scan.batch-size=8b");
    folder.send("a", "1\n");
    eventually(|| !pieces(&folder).is_empty());
    await_checkpoints(&folder, &mut job, 2);
    drop(job);
    // This run takes no checkpoint before its end.
    folder.send("b", &String::from_iter((2..=62).map(|n| format!("{n}\n"))));
    let flags = "--set table.exec.scan.batch-size=8b --set execution.checkpointing.interval=10min";
    folder.run(&script.replace(WATCHED, ""), flags).lines();
    let number = |line: &str| line.split(',').next().unwrap().parse::<u32>().unwrap();
    assert!(contents(&folder).iter().flat_map(|text| text.lines().map(number)).eq(1..=62));
}

#[test]
fn pieces_are_not_merged_across_an_edit_and_a_lost_one_is_named() {
    let folder = Folder::new();
    let script = |format, options| {
        format!(
            "{CHECKPOINTS} {FEED} {} INSERT INTO o TABLE feed",
            table("o (n INT)", "out", format, options)
        )
    };
    let mut job = start(&folder, &script("csv", HOURLY), "");
    ["1\n", "2\n", "3\n"].iter().for_each(|rows| send(&folder, &mut job, rows));
    drop(job);
    let lost = pieces(&folder).into_iter().find(|piece| fs::read(piece).unwrap() == b"2\n").unwrap();
    fs::remove_file(&lost).unwrap();
    folder.send("4", "4\n");
    folder.run(&script("json", ""), "").assert_error(1, &[lost.to_str().unwrap(), "it is gone"]);
    fs::write(&lost, "").unwrap();
    let _job = start(&folder, &script("json", ""), "");
    eventually(|| contents(&folder) == ["1\n", "", "3\n", "{\"n\":4}\n"]);
}

#[test]
fn a_success_file_closes_its_partitions_file_and_no_other() {
    let folder = Folder::new();
    let options = HOURLY.to_owned()
        + ", 'sink.partition-commit.policy.kind' = 'success-file', 'sink.partition-commit.trigger' = 'partition-time',
           'sink.partition-commit.delay' = '1 d'";
    let feed = FEED.replace("n INT", "n INT, ts AS TO_TIMESTAMP_LTZ(n * 3600, 0), WATERMARK FOR ts AS ts");
    let out = table("o (n INT, d STRING) PARTITIONED BY (d)", "out", "csv", &options);
    let script =
        format!("{CHECKPOINTS} {feed} {out} INSERT INTO o SELECT n, DATE_FORMAT(ts, 'yyyy-MM-dd') FROM feed");
    let mut job = start(&folder, &script, "");
    send(&folder, &mut job, "1\n");
    drop(job);
    let mut job = start(&folder, &script, "");
    send(&folder, &mut job, "2\n");
    assert!(files(&folder, "out", "_SUCCESS").is_empty());
    send(&folder, &mut job, "25\n");
    eventually(|| files(&folder, "out", "_SUCCESS") == [folder.path("out/d=1970-01-01/_SUCCESS")]);
    assert_eq!(contents(&folder), ["1\n2\n"]);
}

#[test]
fn compaction_joins_the_files_of_all_writers_of_a_job_that_ends() {
    let options =
        ", 'auto-compaction' = 'true', 'sink.parallelism' = '3', 'sink.rolling-policy.file-size' = '1b',
        'compaction.file-size' = '1mb'";
    let script = numbers(1 << 30).replace("2000000000", "5000")
        + &table("o (n INT)", "out", "csv", options)
        + "INSERT INTO o TABLE numbers";
    for flags in ["", "--set execution.checkpointing.savepoint-dir=kept"] {
        let folder = Folder::new();
        folder.run(&script, &format!("--set table.exec.scan.batch-size=1kb {flags}")).lines();
        assert_eq!(Vec::from_iter(contents(&folder).iter().map(|text| text.lines().count())), [5000]);
    }
}
