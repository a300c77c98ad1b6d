//! Reading on from bookmarks, and watching a folder.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::message::{Bookmark, Bookmarks, Split};

async fn drain(source: &Source, saved: &Bookmarks) -> Result<Vec<Raw>> {
    let splits = source.splits(saved)?.now;
    futures::stream::iter(splits).flat_map(|split| split.batches).try_collect().await
}

fn decode(source: &Source, raws: &[Raw]) -> Vec<Vec<String>> {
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
        let all = drain(&first, &Bookmarks::new()).await.unwrap();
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
    let list =
        |options| source(&csv(&folder, "n INT", options)).unwrap().splits(&Bookmarks::new()).unwrap().now;
    assert_eq!(ids(&list("")), ["a", "b/a"]);
    assert_eq!(ids(&list("path=./t/b/../")), ["a", "b/a"]);
    assert_eq!(ids(&list("path=t/b/a")), ["a"]);
}

#[tokio::test]
async fn a_file_that_is_shorter_than_its_bookmark_is_named() {
    for (name, bytes) in [("a.csv", b"1\n".to_vec()), ("a.gz", gzip("1\n"))] {
        let folder = folder(&[(&format!("t/{name}"), &bytes)]);
        let saved = [(name.to_owned(), Some(Bookmark::new(4, 2)))].into();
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
    let source = Source::new(&Arc::new(table), &[0], &checkpointing()).unwrap();
    assert_fails(source.splits(&Bookmarks::new()), "is a pipe or a device");
}

#[tokio::test]
async fn a_watched_folder_gives_each_file_once() {
    let folder = folder(&[("t/done", b"1\n"), ("t/half", b"2\n3\n")]);
    let source = source(&csv(&folder, "n INT", "source.monitor-interval=1ms")).unwrap();
    let half = Bookmark::new(2, 1);
    let splits = source.splits(&[("done".to_owned(), None), ("half".to_owned(), Some(half))].into()).unwrap();
    assert_eq!((ids(&splits.now), splits.now[0].start, source.bounded), (vec!["half"], half, false));
    let mut later = splits.later.unwrap();
    for (name, found) in [("new", &["new"][..]), (".hidden", &[]), ("done", &[]), ("new", &[])] {
        fs::write(folder.path().join("t").join(name), "4\n5\n6\n").unwrap();
        assert_eq!(ids(&later.next().await.unwrap().unwrap()), found);
    }
    fs::remove_dir_all(folder.path().join("t")).unwrap();
    assert_fails(later.next().await.unwrap(), "cannot read");
}
