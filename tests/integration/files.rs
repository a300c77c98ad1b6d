//! Folders as sources and sinks, from one run to the next.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::Duration;

use crate::binary::Folder;

fn table(name: &str, columns: &str, options: &str) -> String {
    format!(
        "CREATE TABLE {name} {columns} WITH ('connector' = 'filesystem', 'path' = '{name}', {options});\n"
    )
}

const CSV: &str = "'format' = 'csv'";

const CHECKPOINTS: &str =
    "SET 'execution.checkpointing.dir' = 'saved'; SET 'execution.checkpointing.interval' = '20 ms';";

/// Every file below `path`, in the order of their names.
fn files(path: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(path).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

fn is_published(path: &Path) -> bool {
    !path.file_name().unwrap().to_str().unwrap().starts_with('.')
}

/// The numbers that the table `sink` holds.
fn published(folder: &Folder) -> Vec<u32> {
    let read = |path| fs::read_to_string(path).unwrap();
    let text: String =
        files(&folder.path("sink")).into_iter().filter(|path| is_published(path)).map(read).collect();
    let mut numbers: Vec<u32> = text.lines().map(|line| line.parse().unwrap()).collect();
    numbers.sort_unstable();
    numbers
}

/// A job that is killed when it is dropped.
struct Running(Child);

impl Running {
    fn start(folder: &Folder, script: &str) -> Self {
        Self(folder.command(script, "run").stderr(Stdio::null()).spawn().unwrap())
    }

    fn until(&mut self, done: impl Fn() -> bool) {
        while !done() {
            assert_eq!(self.0.try_wait().unwrap(), None, "the job has ended");
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn a_watched_folder_gives_each_file_once_though_the_job_is_killed_and_moved() {
    let mut folder = Folder::new();
    folder.file("source/.keep", "");
    let source = table("source", "(n INT)", &format!("{CSV}, 'source.monitor-interval' = '5 ms'"));
    let copy = format!("{source} {} INSERT INTO sink SELECT * FROM source", table("sink", "(n INT)", CSV));
    for n in [0, 2, 4] {
        folder.file(&format!("source/{n}"), format!("{n}\n"));
        let mut job = Running::start(&folder, &format!("{CHECKPOINTS} {copy}"));
        job.until(|| published(&folder).contains(&n));
        folder.file("source/.new", (n + 1).to_string());
        fs::rename(folder.path("source/.new"), folder.path(&format!("source/{}", n + 1))).unwrap();
        job.until(|| published(&folder).contains(&(n + 1)));
        drop(job);
        assert_eq!(published(&folder), Vec::from_iter(0..n + 2));

        let moved = Folder::new();
        fs::rename(folder.path(""), moved.path("")).unwrap();
        folder = moved;
    }
}

/// Writes the numbers below 300 to three partitions, one after the other.
fn count() -> String {
    format!(
        "{CHECKPOINTS} {} CREATE TABLE numbers (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '1000',
            'fields.n.kind' = 'sequence', 'fields.n.start' = '0', 'fields.n.end' = '299');
        INSERT INTO sink SELECT n, n / 100 FROM numbers",
                table("sink", "(n INT, p INT) PARTITIONED BY (p)", CSV),
    )
}

#[test]
fn a_write_that_fails_loses_and_repeats_nothing() {
    let folder = Folder::new();
    folder.file("sink/p=2", "");
    folder.run(&count(), "--set parallelism.default=3").assert_error(1, &["cannot make the folder", "p=2"]);
    fs::remove_file(folder.path("sink/p=2")).unwrap();
    folder.run(&count(), "--set parallelism.default=2").lines();
    assert_eq!(published(&folder), Vec::from_iter(0..300));
    assert!(files(&folder.path("sink")).iter().all(|path| is_published(path)));
}

#[test]
fn a_consumer_may_remove_what_is_published() {
    let folder = Folder::new();
    folder.run(&count(), "").lines();
    assert_eq!(published(&folder).len(), 300);
    fs::remove_dir_all(folder.path("sink")).unwrap();
    folder.run(&count(), "").lines();
    assert_eq!(published(&folder), [0; 0]);
}

#[test]
fn a_commit_that_is_not_known_to_be_complete_needs_its_files() {
    let folder = Folder::new();
    let run = || folder.run(&count().replace("20 ms", "1 h"), "");
    run().lines();
    let last = files(&folder.path("sink")).pop().unwrap();
    fs::remove_file(folder.path("saved/job-1/published")).unwrap();
    fs::rename(&last, folder.path("aside")).unwrap();
    run().assert_error(1, &[last.to_str().unwrap(), "both are gone"]);
    fs::rename(folder.path("aside"), &last).unwrap();
    run().lines();
    assert_eq!(published(&folder), Vec::from_iter(0..300));
}

#[test]
fn overwriting_a_named_partition_with_no_rows_clears_it() {
    let folder = Folder::new();
    folder.file("sink/p=1/q=a%2Fb/old", "1\n").file("sink/p=1/q=c/old", "2\n");
    let sink = table("sink", "(n INT, q STRING, p INT) PARTITIONED BY (p, q)", CSV);
    for (partition, columns, left) in
        [("p = 1", "n, 'c'", &[1, 2][..]), ("p = 2, q = 'c'", "n", &[1, 2]), ("q = 'a/b', p = 1", "n", &[2])]
    {
        let insert =
            format!("INSERT OVERWRITE sink PARTITION ({partition}) SELECT {columns} FROM sink WHERE n < 0");
        folder.run(&format!("{sink} {insert}"), "--set execution.checkpointing.interval=1ms").lines();
        assert_eq!(published(&folder), left);
    }
}
