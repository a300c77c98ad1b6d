//! Checkpoints of state that is too large for the checkpoint's own file.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::io::{BufRead, BufReader, Lines};
use std::ops::Range;
use std::process::{ChildStdout, Command, Stdio};

use crate::binary::{Folder, Outcome, Running, eventually};

const KEYS: usize = 12_000;
const SCRIPT: &str = "
    SET 'execution.checkpointing.interval' = '50 ms';
    CREATE TABLE t (k INT) WITH (
      'connector' = 'filesystem', 'path' = 'feed', 'format' = 'csv', 'source.monitor-interval' = '20 ms');
    SELECT * FROM (SELECT k, COUNT(*) AS n, MAX(LPAD('', 50, CAST(k AS STRING))) AS text FROM t GROUP BY k)
    WHERE n > 1 OR k = 0;";
const CHECKPOINTS: &str = "--set execution.checkpointing.dir=saved";

fn send(folder: &Folder, name: &str, keys: Range<usize>) {
    let lines = keys.rev().fold(String::new(), |mut text, key| {
        writeln!(text, "{key}").unwrap();
        text
    });
    folder.send(name, &lines);
}

struct Job(Running, Lines<BufReader<ChildStdout>>);

impl Job {
    fn start(folder: &Folder, flags: &str) -> Self {
        let mut command = folder.command(SCRIPT, &format!("run --format json {flags}"));
        command.stdout(Stdio::piped()).stderr(Stdio::null());
        let mut job = Running::new(command);
        let lines = BufReader::new(job.0.stdout.take().unwrap()).lines();
        Self(job, lines)
    }

    /// Reads on until this many rows have had the count `n`, and checks each one's text.
    fn expect(&mut self, rows: usize, n: u64) -> &mut Self {
        let parsed =
            self.1.by_ref().map(|line| serde_json::from_str::<serde_json::Value>(&line.unwrap()).unwrap());
        let found: Vec<_> = parsed.filter(|row| row["n"] == n).take(rows).collect();
        assert_eq!(found.len(), rows);
        assert!(found.iter().all(|row| row["text"].as_str().unwrap().starts_with(&row["k"].to_string())));
        self
    }

    fn stop(&mut self) {
        assert!(Command::new("kill").arg(self.0.0.id().to_string()).status().unwrap().success());
        self.1.by_ref().for_each(drop);
        assert_eq!(self.0.0.wait().unwrap().code(), Some(0));
    }
}

/// The size of each file in a folder whose name starts with `prefix`.
fn files(folder: &Folder, path: &str, prefix: &str) -> BTreeMap<String, u64> {
    let entries = fs::read_dir(folder.path(path)).unwrap().map(Result::unwrap);
    let sizes = entries
        .filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.metadata().ok()?.len())));
    sizes.filter(|(name, _)| name.starts_with(prefix)).collect()
}

/// Runs the job until each key has had one row.
fn filled(flags: &str) -> Folder {
    let folder = Folder::new();
    send(&folder, "first", 0..KEYS);
    Job::start(&folder, &format!("--set parallelism.default=2 {flags}")).expect(1, 1).stop();
    folder
}

#[test]
fn a_checkpoint_writes_only_what_has_changed_and_any_parallelism_reads_it() {
    let folder = filled(CHECKPOINTS);
    let before = files(&folder, "saved/job-1", "state-");
    assert!(before.values().sum::<u64>() > 100 * KEYS as u64);

    send(&folder, "second", 100..110);
    Job::start(&folder, &format!("{CHECKPOINTS} --set parallelism.default=3")).expect(10, 2).stop();
    assert_eq!(files(&folder, "saved/job-1", "state-"), before);
    assert!(files(&folder, "saved/job-1", "checkpoint-").values().sum::<u64>() < 20_000);

    // Once every key has changed a few times, no checkpoint needs the first files any more.
    let mut job = Job::start(
        &folder,
        &format!("{CHECKPOINTS} --local-workers 2 --set table.exec.state.memory-limit=1mb"),
    );
    for round in 0..4 {
        send(&folder, &format!("round{round}"), 110..KEYS);
        job.expect(KEYS - 110, 2 + round);
    }
    eventually(|| files(&folder, "saved/job-1", "state-").keys().all(|name| !before.contains_key(name)));
}

#[test]
fn a_damaged_or_missing_file_is_refused_by_name() {
    let folder = filled(CHECKPOINTS);
    let name = files(&folder, "saved/job-1", "state-").pop_first().unwrap().0;
    let (path, checkpoints) = (format!("saved/job-1/{name}"), files(&folder, "saved/job-1", "checkpoint-"));
    let whole = fs::read(folder.path(&path)).unwrap();
    let flipped = |at: usize| [&whole[..at], &[whole[at] ^ 1], &whole[at + 1..]].concat();
    for damaged in [flipped(100), flipped(whole.len() - 100), whole[..whole.len() - 1].to_vec()] {
        folder.file(&path, damaged).run(SCRIPT, CHECKPOINTS).assert_error(1, &[&name, "damaged"]);
    }
    fs::remove_file(folder.path(&path)).unwrap();
    folder.run(SCRIPT, CHECKPOINTS).assert_error(1, &[&name, "No such file"]);
    assert_eq!(files(&folder, "saved/job-1", "checkpoint-"), checkpoints);
}

#[test]
fn a_savepoint_is_one_file_that_needs_no_other() {
    for checkpoints in [CHECKPOINTS, "--local-workers 2"] {
        let folder = filled(&format!("{checkpoints} --set execution.checkpointing.savepoint-dir=points"));
        let [name] = &Vec::from_iter(files(&folder, "points", "").into_keys())[..] else { panic!() };
        fs::rename(folder.path("points").join(name), folder.path("moved")).unwrap();
        _ = fs::remove_dir_all(folder.path("saved"));

        let flags =
            format!("{CHECKPOINTS} --set execution.state-recovery.path=moved --set parallelism.default=3");
        send(&folder, "second", 0..10);
        Job::start(&folder, &flags).expect(10, 2).stop();
        fs::remove_file(folder.path("moved")).unwrap();
        send(&folder, "third", 10..KEYS);
        Job::start(&folder, CHECKPOINTS).expect(KEYS - 10, 2).stop();
    }
}

#[test]
fn an_added_aggregate_starts_empty_and_the_others_go_on() {
    let folder = filled(CHECKPOINTS);
    send(&folder, "second", 7..8);
    let script = SCRIPT.replace("COUNT(*) AS n,", "SUM(k) AS added, COUNT(*) AS n,");
    let flags = format!("run --format json {CHECKPOINTS}");
    Outcome::of(&mut folder.command(&script, &flags)).assert_error(2, &["SUM(k)", "ignore-unclaimed-state"]);

    let mut command = folder
        .command(&script, &format!("{flags} --set execution.state-recovery.ignore-unclaimed-state=true"));
    command.stdout(Stdio::piped()).stderr(Stdio::null());
    let mut job = Running::new(command);
    let line = BufReader::new(job.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert!(line.contains(r#""k":7,"added":7,"n":2"#), "{line}");
}
