//! Tests of resuming from split offsets, and of watching a folder.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::message::{Split, SplitOffset, SplitOffsets, TableMembership};

async fn drain(source: &TableSource, saved: &SplitOffsets) -> Result<Vec<RawBatch>> {
    let splits = source.splits(saved)?.initial;
    futures::stream::iter(splits).flat_map(|split| split.batches).try_collect().await
}

fn decode(source: &TableSource, raws: &[RawBatch]) -> Vec<Vec<String>> {
    let mut decoder = source.decoder().unwrap();
    raws.iter().flat_map(|raw| cells(&decoder.decode(raw).unwrap().batch)).collect()
}

fn ids(splits: &[Split]) -> Vec<&str> {
    splits.iter().map(|split| split.id.as_str()).collect()
}

#[tokio::test]
async fn every_bookmark_gives_the_remaining_rows_and_their_lines() {
    for seed in 0..6 {
        let mut random = StdRng::seed_from_u64(seed);
        let record = |n: usize| {
            format!("{n},\"{}\"{}", "x\n".repeat(random.random_range(1..4)), ["\n", "\r\n"][n % 2])
        };
        let text: String = (0..40).map(record).collect();
        let text = text.trim_end();
        let (name, bytes) = if seed % 2 == 0 { ("a.csv", text.into()) } else { ("a.gz", gzip(text)) };
        let folder = folder(&[(&format!("t/{name}"), &bytes)]);
        let mut any_source = || {
            let options = format!("scan.batch-size={}", random.random_range(1..60));
            source(&csv(&folder, "n INT; s STRING", &options)).unwrap()
        };
        let first = any_source();
        let all = drain(&first, &SplitOffsets::new()).await.unwrap();
        assert_eq!(decode(&first, &all).len(), 40);
        for (index, raw) in all.iter().enumerate() {
            let second = any_source();
            let rest = drain(&second, &[(name.to_owned(), Some(raw.next))].into()).await.unwrap();
            assert_eq!(decode(&second, &rest), decode(&first, &all[index + 1..]), "seed {seed}");
            assert_eq!(rest.first().map(|raw| raw.first), all.get(index + 1).map(|raw| raw.first));
            assert_eq!(rest.last().unwrap_or(raw).next, all[all.len() - 1].next);
        }
    }
}

#[test]
fn a_files_id_does_not_say_where_its_table_is() {
    let folder = folder(&[("t/a", b""), ("t/b/a", b"")]);
    let list = |options| {
        source(&csv(&folder, "n INT", options)).unwrap().splits(&SplitOffsets::new()).unwrap().initial
    };
    assert_eq!(ids(&list("")), ["a", "b/a"]);
    assert_eq!(ids(&list("path=./t/b/../")), ["a", "b/a"]);
    assert_eq!(ids(&list("path=t/b/a")), ["a"]);
}

#[tokio::test]
async fn a_file_that_is_shorter_than_its_bookmark_is_named() {
    for (name, bytes) in [("a.csv", b"1\n".to_vec()), ("a.gz", gzip("1\n"))] {
        let folder = folder(&[(&format!("t/{name}"), &bytes)]);
        let saved = [(name.to_owned(), Some(SplitOffset::new(4, 2)))].into();
        let words = format!("{name}': it has 2 bytes, and the checkpoint has read 4");
        assert_fails(drain(&source(&csv(&folder, "n INT", "")).unwrap(), &saved).await, &words);
    }
}

#[cfg(unix)]
#[test]
fn checkpoints_refuse_a_pipe() {
    use std::os::fd::AsRawFd;
    let (output, _input) = std::io::pipe().unwrap();
    let table = csv(&folder(&[]), "a INT", &format!("path=/dev/fd/{}", output.as_raw_fd()));
    let source = TableSource::new(&Arc::new(table), &[0], &checkpointing()).unwrap();
    assert_fails(source.splits(&SplitOffsets::new()), "is a pipe or a device");
}

#[tokio::test]
async fn a_watched_folder_gives_each_file_once_and_may_be_deleted() {
    let folder = folder(&[("t/half", b"2\n3\n")]);
    let source = source(&csv(&folder, "n INT", "source.monitor-interval=1ms")).unwrap();
    let half = SplitOffset::new(2, 1);
    let mut splits =
        source.splits(&[("done".to_owned(), None), ("half".to_owned(), Some(half))].into()).unwrap();
    assert_eq!((ids(&splits.initial), splits.initial[0].start, source.bounded), (vec!["half"], half, false));
    let rest: Vec<_> = splits.initial[0].batches.by_ref().try_collect().await.unwrap();
    assert_eq!(decode(&source, &rest), [["3"]]);
    let mut later = splits.later.unwrap();
    for (name, found) in [("new", &["new"][..]), (".hidden", &[])] {
        fs::write(folder.path().join("t").join(name), "4\n5\n6\n").unwrap();
        assert_eq!(ids(&later.next().await.unwrap().unwrap()), found);
    }
    fs::remove_dir_all(folder.path().join("t")).unwrap();
    assert!(later.next().await.unwrap().unwrap().is_empty());
    let continuation = splits.initial.remove(0).file.unwrap().continuation.unwrap().await.unwrap();
    assert_eq!(continuation.file.unwrap().state.lock().table_membership, TableMembership::Gone);
}

/// Reads the first batch of the table's one file, lets `change` have the file, and reads on.
async fn read_while(name: &str, bytes: &[u8], change: impl FnOnce(&Path)) -> Result<usize> {
    let folder = folder(&[(&format!("t/{name}"), bytes)]);
    let source = source(&csv(&folder, "n INT", "scan.batch-size=1kb")).unwrap();
    let mut batches = source.splits(&SplitOffsets::new())?.initial.remove(0).batches;
    let mut all = vec![batches.next().await.unwrap()?];
    change(&folder.path().join("t").join(name));
    all.extend(batches.try_collect::<Vec<_>>().await?);
    Ok(decode(&source, &all).len())
}

#[tokio::test]
async fn a_file_that_changes_while_it_is_read_gives_one_version_or_is_named() {
    let lines = |from: u32, count: u32| (from..from + count).map(|n| format!("{n}\n")).collect::<String>();
    let old = lines(100_000, 100_000);
    for (name, pack) in [("a.csv", (|text| text.into()) as fn(&str) -> Vec<u8>), ("a.gz", gzip)] {
        let words = format!("{name}': it was truncated, rewritten or replaced");
        for new in [String::new(), lines(100_000, 90_000), lines(500_000, 100_000), lines(99_999, 100_005)] {
            let rewrite = |path: &Path| fs::write(path, pack(&new)).unwrap();
            assert_fails(read_while(name, &pack(&old), rewrite).await, &words);
        }
        let replace =
            |path: &Path| fs::remove_file(path).and_then(|()| fs::write(path, pack("1\n"))).unwrap();
        assert_eq!(read_while(name, &pack(&old), replace).await.unwrap(), 100_000);
        let append = |text| {
            move |path: &Path| {
                fs::File::options().append(true).open(path).unwrap().write_all(&pack(text)).unwrap()
            }
        };
        assert_eq!(read_while(name, &pack(&old), append("1\n")).await.unwrap(), 100_001);
        assert_fails(read_while(name, &pack(&old), append("1\n2")).await, "its last line is not whole");
    }
}

#[tokio::test]
async fn a_file_that_changes_before_its_turn_is_named() {
    let folder = folder(&[("t/a", b"1\n2\n")]);
    let source = source(&csv(&folder, "n INT", "")).unwrap();
    let mut batches = source.splits(&SplitOffsets::new()).unwrap().initial.remove(0).batches;
    fs::write(folder.path().join("t/a"), "1\n").unwrap();
    assert_fails(batches.next().await.unwrap(), "a': it was truncated");
}

#[tokio::test]
async fn a_checkpoint_that_knows_files_by_name_only_follows_them_from_then_on() {
    let folder = folder(&[("t/done.gz", &gzip("1\n2\n")), ("t/other", b"10\n20\n")]);
    let source = source(&csv(&folder, "n INT", "source.monitor-interval=1ms")).unwrap();
    let saved = [("done.gz".to_owned(), None), ("other".to_owned(), Some(SplitOffset::new(4, 2)))].into();
    let mut splits = source.splits(&saved).unwrap();
    assert!(splits.initial[0].batches.next().await.is_none());
    assert_fails(
        splits.initial[1].batches.next().await.unwrap(),
        "not the file that the checkpoint has read",
    );

    let mut file = fs::File::options().append(true).open(folder.path().join("t/done.gz")).unwrap();
    file.write_all(&gzip("3\n")).unwrap();
    splits.later.unwrap().next().await.unwrap().unwrap();
    let continuation = splits.initial.remove(0).file.unwrap().continuation.unwrap().await.unwrap();
    let rest: Vec<_> = continuation.batches.try_collect().await.unwrap();
    assert_eq!((decode(&source, &rest), rest[0].first), (vec![vec!["3".to_owned()]], 3));
}
