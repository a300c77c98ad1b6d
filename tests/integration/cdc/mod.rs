//! Change data capture. The ignored tests need the servers of `scripts/servers`, and `--test-threads 1`.

mod kills;
mod mysql;
mod postgres;

use std::collections::BTreeMap;
use std::fs::{self, File};

use crate::binary::{Folder, PATIENCE, Running};

/// Runs statements on one connection, and returns their rows with a `|` between values.
type Session = Box<dyn FnMut(&str) -> Result<Vec<String>, String>>;

/// A test's own database or schema, on one kind of server.
trait Captured: Sync {
    /// The server's name in `scripts/servers`.
    fn server(&self) -> &'static str;

    /// Connects to it, unless the server is down.
    fn session(&self) -> Option<Session>;

    /// A `CREATE TABLE` that captures the table whose name starts `head`. `options` starts with a comma.
    fn capture(&self, head: &str, options: &str) -> String;

    #[track_caller]
    fn sql(&self, statements: &str) -> Vec<String> {
        self.session().unwrap()(statements).unwrap()
    }
}

/// A job whose output goes to the files `out` and `err` of its folder.
struct Job<'a> {
    folder: &'a Folder,
    process: Running,
}

impl<'a> Job<'a> {
    fn start(folder: &'a Folder, script: &str, flags: &str) -> Self {
        let mut command = folder.command(script, &format!("run {flags}"));
        let file = |name| File::create(folder.path(name)).unwrap();
        command.stdout(file("out")).stderr(file("err"));
        Self { folder, process: Running::new(command) }
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path(name)).unwrap()
    }

    /// Waits until `find` returns `Ok`. The job must keep running.
    #[track_caller]
    fn until<T, E: std::fmt::Debug>(&mut self, mut find: impl FnMut(&Self) -> Result<T, E>) -> T {
        let start = std::time::Instant::now();
        loop {
            let has_ended = self.process.0.try_wait().unwrap().is_some();
            match find(self) {
                Ok(found) => return found,
                Err(seen) if has_ended || start.elapsed() > PATIENCE / 4 => {
                    panic!("{seen:?}\n{}", self.read("err"))
                }
                Err(_) => std::thread::sleep(std::time::Duration::from_millis(10)),
            }
        }
    }

    /// Waits for this many lines of output, and returns them all.
    #[track_caller]
    fn lines(&mut self, count: usize) -> Vec<String> {
        self.until(|job| {
            let text = job.read("out");
            if text.matches('\n').count() >= count {
                Ok(text.lines().map(str::to_owned).collect())
            } else {
                Err(text)
            }
        })
    }

    /// Waits until the changes that a `print` sink has printed add up to the `expected` rows, such as `1, a`.
    #[track_caller]
    fn holds(&mut self, expected: &[&str]) {
        let expected = count(expected.iter().map(|&row| (row.to_owned(), 1)));
        self.until(|job| {
            let text = job.read("out");
            let change = |line: &str| {
                Some((
                    line.get(3..)?.strip_suffix(']')?.to_owned(),
                    if line.starts_with('+') { 1 } else { -1 },
                ))
            };
            let rows = count(text.lines().filter_map(change));
            if rows == expected { Ok(()) } else { Err(rows) }
        });
    }

    /// Waits until the job has failed with all of `words`.
    #[track_caller]
    fn fails(mut self, words: &[&str]) {
        crate::binary::eventually(|| self.process.0.try_wait().unwrap().is_some());
        let error = self.read("err");
        assert!(!self.process.0.wait().unwrap().success(), "{error}");
        words.iter().for_each(|word| assert!(error.contains(word), "no {word:?} in {error}"));
    }
}

/// Adds up the weights of equal rows, and leaves out those that cancel.
fn count(changes: impl Iterator<Item = (String, i64)>) -> BTreeMap<String, i64> {
    let mut rows = BTreeMap::new();
    changes.for_each(|(row, weight)| *rows.entry(row).or_default() += weight);
    rows.retain(|_, count| *count != 0);
    rows
}

/// The statements that print a query's changelog, for a result with these `columns`.
fn print(columns: &str, query: &str) -> String {
    format!("CREATE TABLE shown ({columns}) WITH ('connector' = 'print'); INSERT INTO shown {query};")
}

const CHECKPOINTS: &str =
    "SET 'execution.checkpointing.dir' = 'checkpoints'; SET 'execution.checkpointing.interval' = '30 ms';";

/// What a checkpoint says of a table whose snapshot is complete.
const IS_READ: &str = r#"\"is_read\":true"#;

/// What it says of one in the middle of its snapshot.
const HAS_CURSOR: &str = r#"\"cursor\":["#;

/// The number of the job's latest checkpoint, and its bytes as text.
fn latest_checkpoint(folder: &Folder) -> Option<(u64, String)> {
    let files = fs::read_dir(folder.path("checkpoints/job-1")).ok()?.flatten();
    let number = |file: fs::DirEntry| {
        Some((file.file_name().to_str()?.strip_prefix("checkpoint-")?.parse().ok()?, file.path()))
    };
    let (number, path): (u64, _) = files.filter_map(number).max()?;
    Some((number, String::from_utf8_lossy(&fs::read(path).ok()?).into_owned()))
}

impl Job<'_> {
    /// Waits until the latest checkpoint has all of `words`.
    #[track_caller]
    fn stores(&mut self, words: &[&str]) {
        let has_all = |(_, text): &(u64, String)| words.iter().all(|word| text.contains(word));
        self.until(|job| latest_checkpoint(job.folder).filter(has_all).ok_or(words));
    }

    /// Waits until this many more checkpoints are stored, and returns the last.
    #[track_caller]
    fn checkpoints(&mut self, more: u64) -> String {
        let mut first = None;
        self.until(|job| match latest_checkpoint(job.folder) {
            Some((number, text)) if number >= *first.get_or_insert(number) + more => Ok(text),
            latest => Err(latest.map(|(number, _)| number)),
        })
    }
}
