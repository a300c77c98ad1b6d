//! Stopping and resuming a job, and what is refused.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStdout, Command, Stdio};

use crate::binary::{Folder, Outcome, eventually};

const SETTINGS: &str =
    "SET 'execution.checkpointing.dir' = 'saved'; SET 'execution.checkpointing.interval' = '20 ms';";
/// Takes hours to end.
const NUMBERS: &str = "CREATE TABLE t (n BIGINT) WITH ('connector' = 'datagen', 'rows-per-second' = '20000',
    'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '1000000000', 'partitions' = '1');";
const WORDS: &str =
    "CREATE TABLE t (word STRING, n INT) WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv');";

/// Starts a query over the numbers, and returns once it has printed its first line.
fn start(folder: &Folder, query: &str, flags: &str) -> (Child, BufReader<ChildStdout>, String) {
    let mut command =
        folder.command(&format!("{SETTINGS} {NUMBERS} {query}"), &format!("run --format json {flags}"));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let (mut stdout, mut first) = (BufReader::new(child.stdout.take().unwrap()), String::new());
    assert!(stdout.read_line(&mut first).unwrap() > 0);
    (child, stdout, first)
}

/// All that it has printed, once it has stopped cleanly.
fn stop((mut child, mut stdout, mut text): (Child, BufReader<ChildStdout>, String), signal: &str) -> String {
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -{signal} {}", child.id())])
            .status()
            .unwrap()
            .success()
    );
    stdout.read_to_string(&mut text).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(0));
    text
}

fn checkpoints(folder: &Folder) -> Vec<std::path::PathBuf> {
    let paths = std::fs::read_dir(folder.path("saved/job-1")).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| !path.ends_with("lock") && !path.ends_with("published")).collect()
}

#[cfg(unix)]
#[test]
fn a_signal_stops_a_job_at_a_checkpoint_and_the_next_run_goes_on_from_there() {
    let (folder, mut text) = (Folder::new(), String::new());
    for (signal, shuffle, tasks) in
        [("TERM", "adaptive", 2), ("INT", "global", 3), ("TERM", "forward", 1), ("INT", "rescale", 4)]
    {
        let flags = format!("--set table.exec.scan.shuffle={shuffle} --set parallelism.default={tasks}");
        text += &stop(start(&folder, "SELECT n FROM t", &flags), signal);
        assert_eq!(checkpoints(&folder).len(), 1);
    }
    assert!(text.lines().zip(1..).all(|(line, n)| line == format!("{{\"n\":{n}}}")), "{text}");
}

#[cfg(unix)]
#[test]
fn current_watermark_goes_on_from_a_checkpoint() {
    let query = "CREATE TABLE e (ts AS TO_TIMESTAMP_LTZ(n, 0), WATERMARK FOR ts AS ts) LIKE t;
        SELECT n, EXTRACT(EPOCH FROM CURRENT_WATERMARK(ts)) AS w FROM e";
    let (folder, mut text) = (Folder::new(), String::new());
    for tasks in [2, 1, 3] {
        text += &stop(start(&folder, query, &format!("--set parallelism.default={tasks}")), "TERM");
    }
    for (line, n) in text.lines().zip(1..) {
        assert_eq!(line, serde_json::json!({ "n": n, "w": (n > 1).then_some(n - 1) }).to_string());
    }
}

#[cfg(unix)]
#[test]
fn a_checkpoint_that_is_in_use_damaged_or_of_another_query_is_refused() {
    let (folder, query) = (Folder::new(), "SELECT MOD(n, 3) AS k, SUM(n) AS total FROM t GROUP BY MOD(n, 3)");
    let run = |query: &str| folder.run(&format!("{SETTINGS} {NUMBERS} {query}"), "--changelog");
    let running = start(&folder, query, "--changelog");
    run(query).assert_error(1, &["job-1", "another job is using it"]);
    stop(running, "TERM");

    run(&query.replace("SUM", "MAX")).assert_error(2, &["does not fit the query", "SUM(n)", "MAX(n)"]);
    run("SELECT n FROM t").assert_error(2, &["does not fit the query", "GroupAggregate"]);
    let path = checkpoints(&folder).remove(0);
    let mut bytes = std::fs::read(&path).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    std::fs::write(&path, bytes).unwrap();
    run(query).assert_error(1, &["is damaged", path.file_name().unwrap().to_str().unwrap()]);
}

#[cfg(unix)]
#[test]
fn a_signal_writes_a_savepoint_and_says_where() {
    let (folder, mut from, mut text) = (Folder::new(), String::new(), String::new());
    let script = format!("SET 'state.savepoints.dir' = 'kept'; {NUMBERS} SELECT n FROM t");
    for (signal, place) in [("TERM", ""), ("INT", "--local-workers 2"), ("TERM", "")] {
        let mut command = folder.command(&script, &format!("run --format json {place} {from}"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut stdout, stderr) =
            (BufReader::new(child.stdout.take().unwrap()), child.stderr.take().unwrap());
        assert!(stdout.read_line(&mut text).unwrap() > 0);
        text = stop((child, stdout, text), signal);
        let said = std::io::read_to_string(stderr).unwrap();
        let path = said.lines().find_map(|line| line.strip_prefix("note: stopped with the savepoint "));
        from = format!("--set execution.state-recovery.path={}", path.expect(&said));
    }
    assert_eq!(std::fs::read_dir(folder.path("kept")).unwrap().count(), 3);
    assert!(text.lines().zip(1..).all(|(line, n)| line == format!("{{\"n\":{n}}}")), "{text}");
}

#[test]
fn a_finished_job_does_nothing_again_and_the_next_job_of_its_script_still_runs() {
    let folder = Folder::new();
    folder.file("in/0.csv", "a,1\nb,2\na,3\n");
    let first =
        format!("{SETTINGS} {WORDS} SELECT word, SUM(n) AS n FROM t GROUP BY word UNION ALL SELECT 'c', 0;");
    assert_eq!(folder.run(&first, "--format csv").sorted(), ["a,4", "b,2", "c,0", "word,n"]);
    let again = folder.run(&format!("{first} SELECT n FROM t LIMIT 1"), "--format json");
    assert_eq!(again.lines(), [r#"{"n":1}"#]);
    again.assert_error(0, &["nothing to do", "job-1"]);
}

#[cfg(unix)]
#[test]
fn a_checkpoint_that_cannot_be_written_fails_the_job_and_publishes_nothing() {
    let folder = Folder::new();
    folder.file("in/0.csv", "a,1\n");
    let script = format!(
        "{SETTINGS} {WORDS} CREATE TABLE o WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'csv') AS SELECT * FROM t"
    );
    let published = || -> String {
        let paths = std::fs::read_dir(folder.path("out")).into_iter().flatten().map(|entry| entry.unwrap());
        let visible = paths.filter(|entry| !entry.file_name().to_str().unwrap().starts_with('.'));
        visible.map(|entry| std::fs::read_to_string(entry.path()).unwrap()).collect()
    };
    let obstacle = folder.path("saved/job-1/checkpoint-0000000001");
    std::fs::create_dir_all(obstacle.join("in the way")).unwrap();
    folder.run(&script, "").assert_error(1, &["cannot write checkpoint", "checkpoint-0000000001"]);
    assert_eq!(published(), "");
    std::fs::remove_dir_all(obstacle).unwrap();
    folder.run(&script, "").lines();
    assert_eq!(published(), "a,1\n");
}

#[test]
fn a_job_whose_published_checkpoint_is_gone_does_not_start_afresh() {
    let folder = Folder::new();
    folder.file("in/0.csv", "a,1\n");
    let sink = "'connector' = 'filesystem', 'path' = 'out', 'format' = 'csv'";
    let script = format!("{SETTINGS} {WORDS} CREATE TABLE o WITH ({sink}) AS SELECT * FROM t");
    folder.run(&script, "").lines();
    let checkpoint = checkpoints(&folder).remove(0);
    std::fs::remove_file(&checkpoint).unwrap();
    folder.run(&script, "").assert_error(1, &[checkpoint.to_str().unwrap(), "is gone"]);
}

#[cfg(unix)]
#[test]
fn explain_says_how_a_script_would_start_while_its_job_runs_and_writes_nothing() {
    let folder = Folder::new();
    let explain = |query: &str| {
        Outcome::of(&mut folder.command(&format!("{SETTINGS} {NUMBERS} {query}"), "explain --changelog"))
    };
    let query = "SELECT SUM(n) FROM t GROUP BY MOD(n, 3)";
    explain(query).assert_error(0, &["SELECT from 't': starting afresh"]);
    assert!(!folder.path("saved").exists());

    let running = start(&folder, query, "--changelog");
    let has_sum = || explain(&query.replace("SUM", "MAX")).status == Some(2);
    eventually(has_sum);
    let filtered = explain(&query.replace("GROUP", "WHERE n > 5 GROUP"));
    stop(running, "TERM");
    filtered.assert_error(0, &["resuming from checkpoint", "was edited", "other filters"]);
    assert!(filtered.stdout.starts_with("Stage 1") && !filtered.stdout.contains("resuming"));

    let files = checkpoints(&folder);
    explain(&query.replace("SUM", "MAX")).assert_error(2, &["lacks the column 'MAX(n)'"]);
    let other = "CREATE TABLE u (n INT) WITH ('connector' = 'blackhole'); INSERT INTO u VALUES (1)";
    explain(other).assert_error(0, &["no statement goes on from", "INSERT into 'u': starting afresh"]);
    assert_eq!(checkpoints(&folder), files);
}
