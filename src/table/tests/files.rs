//! Tests of the `filesystem` connector, as a source and as a sink.

mod commit;
mod resume;
mod text;

use std::fs;
use std::io::Write;
use std::time::Duration;

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use futures::StreamExt;
use tempfile::TempDir;

use super::*;
use crate::message::{RawContent, SinkWriter};

fn folder(files: &[(&str, &[u8])]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    folder
}

fn csv(folder: &TempDir, columns: &str, options: &str) -> TableDefinition {
    define(
        folder.path(),
        columns,
        &format!("connector=filesystem; format=csv; path=t; {options}").replace("; ", ";"),
    )
}

fn checkpointing() -> TableConfig {
    let mut config = TableConfig::default();
    config.set("execution.checkpointing.dir", "checkpoints").unwrap();
    config
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn names(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

async fn write(table: &TableDefinition, sink: &TableSink, rows: &str) -> Box<dyn SinkWriter> {
    let mut writer = sink.writer(None).unwrap();
    for batch in encode(sink, literal(table, rows)) {
        writer.write(batch).await.unwrap();
    }
    writer
}

#[tokio::test]
async fn a_folder_gives_its_visible_files_in_order() {
    let mut deflated = ZlibEncoder::new(Vec::new(), Compression::fast());
    deflated.write_all(b"5\n").unwrap();
    let folder = folder(&[
        ("t/b/c.csv", b"2"),
        ("t/a.csv", b"1\n"),
        ("t/d.gz", &[gzip("3\n"), gzip("4\n")].concat()),
        ("t/e.deflate", &deflated.finish().unwrap()),
        ("t/empty.gz", b""),
        ("t/.hidden", b"x"),
        ("t/_work/f.csv", b"x"),
    ]);
    #[cfg(unix)]
    std::os::unix::fs::symlink("..", folder.path().join("t/b/loop")).unwrap();
    let columns = "name STRING FROM file.name; n INT";
    let all = ["a.csv 1", "c.csv 2", "d.gz 3", "d.gz 4", "e.deflate 5"];
    assert_eq!(read(&csv(&folder, columns, "")).await.unwrap(), all);
    assert_eq!(
        read(&csv(&folder, columns, r"source.path.regex-pattern=/.*/t/.*\.csv")).await.unwrap(),
        all[..2]
    );
    let url = format!("path=file://{}/t/b/../a.csv", folder.path().display());
    let path = folder.path().join("t/a.csv");
    let table = csv(&folder, "n INT; size INT FROM file.size; path STRING FROM file.path", &url);
    assert_eq!(read(&table).await.unwrap(), [format!("1 2 {}", path.display())]);
}

#[tokio::test]
async fn any_batch_size_gives_whole_records_with_their_line_numbers() {
    let lines: Vec<String> = (0..200).map(|n| "x".repeat(1 + n * n % 90)).collect();
    let folder = folder(&[("t", lines.join("\n").as_bytes())]);
    for size in [1, 7, 64, 1000, 1 << 20] {
        let source = source(&csv(&folder, "a STRING", &format!("scan.batch-size={size}"))).unwrap();
        assert_eq!(rows(&source).await.unwrap(), lines);
        for raw in &raws(&source).await.unwrap()[0] {
            let RawContent::Text(text) = &raw.content else { panic!("a file gives text") };
            assert_eq!(
                text.split(|&byte| byte == b'\n').next().unwrap(),
                lines[raw.first as usize - 1].as_bytes()
            );
            assert!((text.len()..=2 * text.len() + 1).contains(&raw.size));
        }
    }
}

#[tokio::test]
async fn a_file_that_cannot_be_read_is_named() {
    let whole = gzip(&"1\n".repeat(1000));
    let folder = folder(&[("cut.gz", &whole[..whole.len() - 9]), ("old.bz2", b"BZh")]);
    fs::File::create(folder.path().join("zeros")).unwrap().set_len(65 << 20).unwrap();
    for (path, words) in [
        ("nowhere", "nowhere': "),
        ("cut.gz", "cut.gz': "),
        ("old.bz2", "old.bz2': 'bz2' compression is not supported"),
        ("zeros", "zeros, line 1: a record is longer than 64 MB"),
    ] {
        assert_fails(read(&csv(&folder, "a INT", &format!("path={path}; format=json"))).await, words);
    }
}

#[cfg(unix)]
#[tokio::test]
async fn a_pipe_gives_what_it_has() {
    use std::os::fd::AsRawFd;
    let (output, mut input) = std::io::pipe().unwrap();
    let table = csv(&folder(&[]), "a INT", &format!("path=/dev/fd/{}", output.as_raw_fd()));
    let mut split = source(&table).unwrap().splits(&Default::default()).unwrap().initial.remove(0);
    assert_eq!(split.size, None);
    input.write_all(b"1\n2").unwrap();
    let mut next = async || match split.batches.next().await?.unwrap().content {
        RawContent::Text(text) => Some(text),
        _ => panic!("a pipe gives text"),
    };
    assert_eq!(next().await.unwrap(), "1\n");
    drop(input);
    assert_eq!(next().await.unwrap(), "2");
    assert_eq!(next().await, None);
}

#[tokio::test(flavor = "multi_thread")]
async fn partition_values_stay_in_the_folder_and_read_back() {
    let folder = folder(&[]);
    let table =
        TableDefinition { partition_keys: vec![2, 0], ..csv(&folder, "day INT; n INT; place STRING", "") };
    let mut writer =
        write(&table, &sink(&table, false, true).unwrap(), "7 1 ../../é%; NULL 2 NULL; 7 3 ../../é%").await;
    writer.finish().await.unwrap();
    assert_eq!(names(&folder.path().join("t")), ["place=..%2F..%2Fé%25", "place=__DEFAULT_PARTITION__"]);
    assert_eq!(read(&table).await.unwrap(), ["7 1 ../../é%", "7 3 ../../é%", "NULL 2 NULL"]);

    write(&table, &sink(&table, true, true).unwrap(), "NULL 4 NULL").await.finish().await.unwrap();
    assert_eq!(read(&table).await.unwrap(), ["7 1 ../../é%", "7 3 ../../é%", "NULL 4 NULL"]);
    fs::write(folder.path().join("t/stray"), "5").unwrap();
    assert_fails(read(&table).await, "stray' is in no folder named");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_that_ends_publishes_all_or_nothing() {
    let folder = folder(&[("t/old", b"0\n")]);
    let table = csv(&folder, "n INT", "sink.rolling-policy.file-size=1b");
    for overwrite in [false, true] {
        let failed = write(&table, &sink(&table, overwrite, true).unwrap(), "1").await;
        assert_eq!(read(&table).await.unwrap(), ["0"]);
        drop(failed);
        assert_eq!(names(&folder.path().join("t")), ["old"]);
    }
    let sink = sink(&table, true, true).unwrap();
    for mut writer in [write(&table, &sink, "1").await, write(&table, &sink, "2").await] {
        writer.finish().await.unwrap();
    }
    assert_eq!(read(&table).await.unwrap(), ["1", "2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_endless_job_publishes_by_size_and_by_time() {
    for policy in ["file-size=1b", "rollover-interval=1ms"] {
        let folder = folder(&[]);
        let table = csv(&folder, "n INT", &format!("sink.rolling-policy.{policy}"));
        let _writer = write(&table, &sink(&table, false, false).unwrap(), "1; 2").await;
        while !names(&folder.path().join("t")).iter().any(|name| name.starts_with("part-")) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        assert_eq!(read(&table).await.unwrap(), ["1", "2"]);
    }
}

#[test]
fn a_commit_policy_is_refused_only_where_it_would_apply() {
    let folder = folder(&[]);
    let table =
        |option: &str| TableDefinition { partition_keys: vec![1], ..csv(&folder, "a INT; b INT", option) };
    assert!(sink(&table("partition.time-extractor.kind=custom"), false, true).is_ok());
    let by_time = "success-file; sink.partition-commit.trigger=partition-time; partition.time-extractor";
    for (options, refusal) in [
        ("success-file,metastore".to_owned(), "the policy 'metastore' is not supported"),
        ("custom".to_owned(), "the policy 'custom' is not supported"),
        ("success-file; sink.partition-commit.success-file.name=../x".to_owned(), "cannot be the name"),
        (format!("{by_time}.kind=custom"), "the extractor 'custom' is not supported"),
        (format!("{by_time}.timestamp-formatter=HH"), "has no year"),
    ] {
        let table = table(&format!("sink.partition-commit.policy.kind={options}"));
        assert!(source(&table).is_ok());
        assert!(
            sink(&table, false, true).is_err_and(|error| error.to_string().contains(refusal)),
            "{options}"
        );
    }
}

#[test]
fn rows_that_would_leave_nothing_in_their_files_are_refused() {
    let table = TableDefinition { partition_keys: vec![0], ..csv(&folder(&[]), "a INT", "") };
    assert!(
        sink(&table, false, true).is_err_and(|error| error.to_string().contains("only partition columns"))
    );
}
