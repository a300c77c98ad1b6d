//! Files that grow, or are rotated, replaced or deleted, while a job runs and between two runs.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::process::Command;
use std::time::{Duration, SystemTime};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::binary::{Folder, Running, eventually, in_project};

const WATCHED: &str = ", 'source.monitor-interval' = '10 ms'";
const CHECKPOINTS: &str =
    "SET 'execution.checkpointing.dir' = 'saved'; SET 'execution.checkpointing.interval' = '20 ms';";

fn table(head: &str, path: &str, format: &str, options: &str) -> String {
    format!(
        "CREATE TABLE {head} WITH ('connector' = 'filesystem', 'path' = '{path}', 'format' = '{format}' {options});\n"
    )
}

fn lines(numbers: Range<u32>) -> String {
    numbers.map(|n| format!("{n}\n")).collect()
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(bytes.as_ref()).unwrap();
    packed.finish().unwrap()
}

/// A file of these numbers. Avro has several blocks if they are many.
fn encode(format: &str, numbers: Range<u32>) -> Vec<u8> {
    match format {
        "csv" => lines(numbers).into(),
        "gzip" => gzip(lines(numbers)),
        "json" => numbers.map(|n| format!("{{\"n\": {n}}}\n")).collect::<String>().into(),
        _ => {
            let folder = Folder::new();
            let tables = table("i (n INT)", "i", "csv", "") + &table("o (n INT)", "o", format, "");
            folder.file("i", lines(numbers)).run(&(tables + "INSERT INTO o TABLE i"), "").lines();
            fs::read(fs::read_dir(folder.path("o")).unwrap().next().unwrap().unwrap().path()).unwrap()
        }
    }
}

/// A job with checkpoints that copies the numbers of the table `source` to the folder `out`.
struct Job {
    folder: Folder,
    script: String,
    flags: &'static str,
    running: Option<Running>,
}

impl Job {
    fn new(tables: &str, query: &str) -> Self {
        let folder = Folder::new();
        folder.file("in/.keep", "").file("live/.keep", "");
        let script = format!(
            "{CHECKPOINTS} {tables} {} INSERT INTO sink {query}",
            table("sink (n BIGINT)", "out", "csv", "")
        );
        Self { folder, script, flags: "", running: None }
    }

    fn watching(path: &str, format: &str) -> Self {
        Self::new(&table("source (n INT)", path, &format.replace("gzip", "csv"), WATCHED), "TABLE source")
    }

    /// The table `in` is bounded, and an empty watched one keeps the job from finishing.
    fn bounded(format: &str) -> Self {
        let tables = table("source (n INT)", "in", &format.replace("gzip", "csv"), "")
            + &table("live (n INT)", "live", "csv", WATCHED);
        Self::new(&tables, "SELECT n FROM source UNION ALL SELECT n FROM live")
    }

    fn start(&mut self) {
        let mut command = self.folder.command(&self.script, &format!("run {}", self.flags));
        command.stderr(File::create(self.folder.path("log")).unwrap());
        self.running = Some(Running::new(command));
    }

    /// Stops it with a last checkpoint.
    fn stop(&mut self) {
        let mut job = self.running.take().unwrap();
        assert!(Command::new("kill").arg(job.0.id().to_string()).status().unwrap().success());
        assert!(job.0.wait().unwrap().success(), "{}", self.log());
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path("log")).unwrap()
    }

    fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let file = File::options().create(true).append(true).open(self.folder.path(name));
        file.unwrap().write_all(bytes.as_ref()).unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.folder.path(from), self.folder.path(to)).unwrap();
    }

    /// Makes a file look as if it was last written an hour ago.
    fn age(&self, name: &str) {
        let file = File::options().append(true).open(self.folder.path(name)).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(3600)).unwrap();
    }

    /// In the order in which they were published.
    fn published(&self) -> Vec<u32> {
        let files = fs::read_dir(self.folder.path("out")).into_iter().flatten().flatten();
        let files = files.filter(|file| file.file_name().to_string_lossy().starts_with("part"));
        let mut files: Vec<_> = files.map(|file| file.path()).collect();
        files.sort();
        let text: String = files.iter().map(|file| fs::read_to_string(file).unwrap()).collect();
        text.lines().map(|line| line.parse().unwrap()).collect()
    }

    #[track_caller]
    fn wait_for(&mut self, count: usize) -> Vec<u32> {
        eventually(|| {
            assert_eq!(self.running.as_mut().unwrap().0.try_wait().unwrap(), None, "{}", self.log());
            self.published().len() >= count
        });
        self.published()
    }

    #[track_caller]
    fn expect(&mut self, numbers: impl IntoIterator<Item = u32>) {
        let expected = Vec::from_iter(numbers);
        let mut found = self.wait_for(expected.len());
        found.sort_unstable();
        assert!(found == expected, "{} rows: {:?}", found.len(), &found[found.len().saturating_sub(40)..]);
    }

    #[track_caller]
    fn expect_failure(&mut self, words: &str) {
        let mut job = self.running.take().unwrap();
        eventually(|| job.0.try_wait().unwrap().is_some());
        assert!(job.0.wait().unwrap().code() == Some(1) && self.log().contains(words), "{}", self.log());
    }
}

#[test]
fn a_growing_file_is_followed_in_order_wherever_its_writer_pauses() {
    const COUNT: u32 = 60_000;
    let on_workers = "--local-workers 2 --set table.exec.scan.batch-size=1kb";
    for (seed, (format, flags)) in (0..).zip([
        ("csv", "--set parallelism.default=3 --set table.exec.scan.batch-size=1kb"),
        ("csv", on_workers),
        ("json", ""),
        ("gzip", ""),
        ("avro", ""),
        ("parquet", ""),
    ]) {
        let (mut random, bytes) = (StdRng::seed_from_u64(seed), encode(format, 0..COUNT));
        let mut cuts: Vec<usize> = (0..12).map(|_| random.random_range(0..bytes.len())).collect();
        cuts.extend([0, 1, 3, bytes.len() - 1, bytes.len()]);
        cuts.sort_unstable();
        let mut job = Job { flags, ..Job::watching("in", format) };
        job.start();
        for (turn, cut) in cuts.windows(2).enumerate() {
            job.append("in/a", &bytes[cut[0]..cut[1]]);
            std::thread::sleep(Duration::from_millis(40));
            if turn == 10 {
                // All that is whole so far comes out, which in Parquet is nothing.
                job.wait_for(usize::from(format != "parquet"));
                job.running = None;
                job.start();
            }
        }
        assert!(job.wait_for(COUNT as usize).into_iter().eq(0..COUNT), "{format} {flags}");
    }
}

#[test]
fn a_last_line_without_a_line_end_is_a_row_only_in_a_file_that_is_whole() {
    let mut job = Job::watching("in", "csv");
    job.append("in/log", "1\n2");
    job.append("in/left_alone", "3\n4");
    // This changes the file's times as a `chmod` or a rename does.
    std::thread::sleep(Duration::from_millis(30));
    job.age("in/left_alone");
    job.start();
    job.expect([1, 3]);
    job.append("in/log", "0\n5");
    job.expect([1, 3, 20]);
    job.age("in/log");
    job.append("in/.draft", "6");
    job.rename("in/.draft", "in/moved");
    job.expect([1, 3, 6, 20]);
    job.stop();
    assert!(job.log().contains("left_alone' stopped within a record"), "{}", job.log());

    job.append("in/moved", "\r\n7\n");
    job.append("in/log", "0\n");
    job.append("in/left_alone", "0\n");
    job.start();
    job.expect([1, 3, 6, 7, 20, 40, 50]);
    job.append("in/.draft", "8");
    job.rename("in/.draft", "in/continued");
    job.expect([1, 3, 6, 7, 8, 20, 40, 50]);
    job.append("in/continued", "0\n");
    job.expect_failure("continued': its line 1 was read as its last");

    let mut job = Job::watching("in", "json");
    job.append("in/a", "{\"n\": 1}");
    job.start();
    job.expect([1]);
    job.append("in/a", "\n{\"n\": 2}\n{\"n\": 3");
    job.expect([1, 2]);
    job.append("in/a", "0}");
    job.expect([1, 2, 30]);
}

#[test]
fn a_file_is_whole_if_it_was_moved_in_before_the_job_or_with_its_folder_or_is_declared_so() {
    let mut job = Job::watching("in", "csv");
    job.folder.file("in/written", "1\n2").file("draft", "3").file("staged/a", "4");
    std::thread::sleep(Duration::from_millis(30));
    job.rename("draft", "in/moved");
    job.start();
    job.expect([1, 3]);
    job.rename("staged", "in/folder");
    job.expect([1, 3, 4]);
    job.stop();
    job.script = job.script.replace(WATCHED, &format!("{WATCHED}, 'source.files-appear-whole' = 'true'"));
    job.start();
    job.expect(1..5);
}

#[test]
fn a_line_that_waits_is_not_lost_in_silence() {
    const LOST: &str = "in/a' is gone, and its last record was not read";
    let mut job = Job::watching("in", "csv");
    job.append("in/a", "1\n");
    job.start();
    job.expect([1]);
    job.append("in/a", "2\n3");
    job.expect([1, 2]);
    fs::remove_file(job.folder.path("in/a")).unwrap();
    job.expect_failure(LOST);
    job.append("in/b", "4\n");
    job.start();
    job.expect([1, 2, 4]);
    job.stop();
    assert!(job.log().contains("warning: ") && job.log().contains(LOST), "{}", job.log());
}

#[test]
fn an_edit_in_the_middle_of_a_growing_file_is_noticed_whatever_its_size() {
    for (count, width) in [(10_000, 10), (10_000, 1_000)] {
        let line = |n: u32| format!("{n:06},{}\n", "x".repeat(width));
        let mut job =
            Job::new(&table("source (n INT, s STRING)", "in", "csv", WATCHED), "SELECT n FROM source");
        job.append("in/a", (0..count).map(line).collect::<String>());
        job.start();
        job.expect(0..count);
        job.append("in/a", line(count));
        job.expect(0..=count);
        let mut text: String = (0..count + 2).map(line).collect();
        text = text.replace("005000,", "999999,");
        File::options()
            .write(true)
            .open(job.folder.path("in/a"))
            .unwrap()
            .write_all(text.as_bytes())
            .unwrap();
        job.expect_failure("in/a' was replaced, rewritten");
    }
}

/// A job whose checkpoint has format 2, and has `in/a.log` with the number 1 as finished.
fn upgraded() -> Job {
    let job = Job::watching("in", "csv");
    let stored = fs::read(in_project("tests/checkpoints/watched/finished.checkpoint")).unwrap();
    job.append("in/a.log", "1\n");
    std::thread::sleep(Duration::from_millis(600));
    job.folder.file("saved/job-1/checkpoint-0000000051", stored);
    std::thread::sleep(Duration::from_millis(30));
    job
}

#[test]
fn a_file_that_has_changed_since_a_released_checkpoint_is_named() {
    let mut job = upgraded();
    job.append("in/a.log", "2\n");
    for _ in 0..2 {
        job.start();
        job.expect_failure("in/a.log' was modified after");
    }
    job.age("in/a.log");
    job.append("in/rest", "2\n");
    job.start();
    job.expect([2]);

    let mut job = upgraded();
    job.rename("in/a.log", "in/a.log.1");
    job.append("in/a.log", "2\n");
    job.start();
    job.expect_failure("in/a.log' was modified after");
    job.rename("in/a.log", "in/b.log");
    job.start();
    job.expect_failure("in/a.log.1' seems to be 'a.log'");
    job.rename("in/a.log.1", "elsewhere");
    job.start();
    job.expect([2]);
}

#[test]
fn a_copy_of_a_table_resumes_from_a_released_checkpoint() {
    let mut job = upgraded();
    job.rename("in", "original");
    job.folder.file("in/a.log", "1\n").file("in/b.log", "2\n");
    job.start();
    job.expect([2]);
    job.append("in/a.log", "3\n");
    job.expect([2, 3]);
}

#[test]
fn a_rotated_log_loses_and_repeats_nothing() {
    // The old files stay in the table, or leave it.
    for (path, flags) in [("in", ""), ("in/*.log", "--local-workers 2"), ("in/a.log", "")] {
        let (mut job, mut count) = (Job { flags, ..Job::watching(path, "csv") }, 0);
        let mut write = |job: &Job| {
            job.append("in/a.log", lines(count..count + 3));
            count += 3;
            0..count
        };
        let all = write(&job);
        job.start();
        job.expect(all);
        for (turn, way) in ["rename", "copy", "compress"].repeat(2).into_iter().enumerate() {
            let is_stopped = turn >= 3;
            if is_stopped {
                job.stop();
            }
            for older in (1..=turn).rev().flat_map(|n| [(n, ""), (n, ".gz")]) {
                let name = |step| job.folder.path(&format!("in/a.log.{}{}", older.0 + step, older.1));
                _ = fs::rename(name(0), name(1));
            }
            write(&job);
            if way == "copy" {
                fs::copy(job.folder.path("in/a.log"), job.folder.path("in/a.log.1")).unwrap();
                std::thread::sleep(Duration::from_millis(50));
                job.folder.file("in/a.log", "");
            } else {
                job.rename("in/a.log", "in/a.log.1");
            }
            if way == "compress" {
                job.append("in/a.log.1.gz", gzip(fs::read(job.folder.path("in/a.log.1")).unwrap()));
                std::thread::sleep(Duration::from_millis(50));
                fs::remove_file(job.folder.path("in/a.log.1")).unwrap();
            }
            let all = write(&job);
            if is_stopped {
                job.start();
            }
            job.expect(all);
        }
    }
}

#[test]
fn a_log_that_is_rotated_out_of_the_table_twice_between_runs_loses_nothing() {
    let mut job = Job::watching("in/*.log", "csv");
    job.append("in/a.log", "0\n");
    job.start();
    job.expect([0]);
    job.stop();
    job.append("in/a.log", "1\n");
    job.rename("in/a.log", "in/a.log.2");
    job.folder.file("in/a.log.1.gz", gzip("2\n")).file("in/a.log.md5", "9\n").file("in/a.log", "3\n");
    job.start();
    job.expect(0..4);
    job.stop();

    // The inode of the known file goes on to the one that is never seen in the table.
    job.rename("in/a.log.2", "in/a.log.4");
    job.rename("in/a.log.1.gz", "in/a.log.3.gz");
    job.folder.file("in/a.log.2", "3\n4\n").file("in/a.log", "5\n");
    job.rename("in/a.log", "in/a.log.1");
    job.start();
    job.expect(0..6);
}

#[test]
fn a_file_that_is_renamed_while_it_is_listed_is_read_once() {
    let mut job = Job::watching("in", "csv");
    job.append("in/a0", "0\n");
    job.start();
    job.expect([0]);
    for n in 0..20_000 {
        job.rename(&format!("in/a{n}"), &format!("in/a{}", n + 1));
    }
    job.append("in/a20000", "1\n");
    job.expect([0, 1]);
}

#[test]
fn a_log_that_is_moved_far_away_is_read_to_its_end() {
    let mut job = Job::watching("in", "csv");
    job.append("in/a", "0\n1");
    job.start();
    job.expect([0]);
    job.rename("in/a", "elsewhere");
    job.append("in/a", "2\n");
    job.expect([0, 2]);
    job.append("elsewhere", "0\n");
    job.expect([0, 2, 10]);
}

#[test]
fn a_replaced_file_is_named_and_is_read_under_another_name() {
    for format in ["csv", "gzip", "avro", "parquet"] {
        let [old, new] = [10..20, 20..30].map(|numbers| encode(format, numbers));
        for mut job in [Job::watching("in", format), Job::bounded(format)] {
            job.folder.file("in/a", &old);
            job.start();
            job.expect(10..20);
            if job.script.contains("UNION") {
                job.stop();
                job.folder.file("in/a", &new);
            } else {
                job.folder.file("draft", &new);
                job.rename("draft", "in/a");
                job.expect_failure("in/a' was replaced");
            }
            job.start();
            job.expect_failure("in/a' was replaced");
            job.rename("in/a", "in/b");
            job.start();
            job.expect(10..30);
        }
    }
}

#[test]
fn an_edit_is_noticed_though_it_keeps_the_size_the_time_and_both_ends() {
    let (mut job, text) = (Job::bounded("csv"), lines(100_000..130_000));
    job.folder.file("in/a", &text);
    job.start();
    job.expect(100_000..130_000);
    job.stop();
    let (path, edited) = (job.folder.path("in/a"), text.replace("115000", "999999"));
    let time = fs::metadata(&path).unwrap().modified().unwrap();
    job.folder.file("in/a", edited);
    File::options().append(true).open(path).unwrap().set_modified(time).unwrap();
    job.start();
    job.expect_failure("in/a' was replaced");

    // The same content is the same file, however it came back.
    fs::remove_file(job.folder.path("in/a")).unwrap();
    job.folder.file("in/a", text + "130000\n");
    job.start();
    job.expect(100_000..130_001);
}

#[test]
fn what_was_read_to_its_end_may_be_deleted() {
    let mut job = Job::bounded("csv");
    job.folder.file("in/a", "1\n").file("live/a", "2\n");
    job.start();
    job.expect([1, 2]);
    job.stop();
    for folder in ["in", "live"] {
        fs::remove_dir_all(job.folder.path(folder)).unwrap();
    }
    job.start();
    eventually(|| job.log().contains("resuming"));
    // A new file is new, though it holds what a deleted one held, or has its name.
    job.folder.file("live/b", "2\n");
    job.expect([1, 2, 2]);
    job.folder.file("live/a", "3\n");
    job.expect([1, 2, 2, 3]);
    job.stop();
    job.folder.file("live/c", "4\n");
    job.start();
    job.expect([1, 2, 2, 3, 4]);
}

#[test]
fn very_many_finished_files_hold_neither_descriptors_nor_the_watermark() {
    const FILES: u32 = 1_500;
    let columns = "source (n INT, t AS TO_TIMESTAMP_LTZ(n, 0), WATERMARK FOR t AS t)";
    let counts = "SELECT COUNT(*) FROM TUMBLE(TABLE source, DESCRIPTOR(t), INTERVAL '1' HOUR) GROUP BY window_start, window_end";
    let mut job = Job::new(&table(columns, "in", "csv", WATCHED), counts);
    (0..FILES).for_each(|n| job.append(&format!("in/{n}"), lines(n..n + 1)));
    job.append("in/log", "3600\n");
    job.start();
    job.expect([FILES]);
    job.append("in/log", "3601\n7200\n");
    job.expect([2, FILES]);
    if let Ok(open) = fs::read_dir(format!("/proc/{}/fd", job.running.as_ref().unwrap().0.id())) {
        assert!(open.count() < 100);
    }
    job.stop();
    job.append("in/log", "7201\n7202\n10800\n");
    job.start();
    job.expect([2, 3, FILES]);
}
