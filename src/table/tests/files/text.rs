//! Tests of text files: encodings, compression, globs and limits.

use super::*;
use crate::message::SplitOffsets;

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

#[tokio::test]
async fn a_file_resumes_at_every_bookmark_as_it_was_read_at_first() {
    let sheet: String = (0..12).map(|n| format!("\"é\n🚀\";{n},5\r\n")).collect();
    let array = Vec::from_iter((0..12).map(|n| format!("{{\"s\":\"é\\n🚀\",\"n\":{n}.5}}"))).join(",");
    let expected = Vec::from_iter((0..12).map(|n| format!("{n}.5 é\n🚀")));
    for (format, text) in [
        ("csv", format!("Report\r\n\r\nS;N\r\n{sheet}")),
        ("json", format!("[{array}]")),
        ("json", array.replace("},", "}").replace(['{'], "{\n ")),
    ] {
        let marked = format!("\u{feff}{text}");
        for (name, bytes) in [
            ("plain", marked.clone().into_bytes()),
            ("little", utf16(&marked, u16::to_le_bytes)),
            ("big", utf16(&marked, u16::to_be_bytes)),
            ("unmarked", utf16(&text, u16::to_le_bytes)),
            ("gzip", gzip(&text)),
            ("A.ZST", zstd(&utf16(&marked, u16::to_le_bytes))),
        ] {
            let folder = folder(&[(&format!("t/{name}"), &bytes)]);
            let options = format!("format={format}; scan.batch-size=40");
            let source = source(&csv(&folder, "n DOUBLE; s STRING", &options)).unwrap();
            assert_eq!(rows(&source).await.unwrap(), expected, "{format} {name}");
            let all = raws(&source).await.unwrap().remove(0);
            assert!(all.len() > 3, "{format} {name}");
            let (mut decoder, mut done) = (source.decoder().unwrap(), 0);
            for raw in &all {
                done += decoder.decode(raw).unwrap().batch.len;
                let rest = source
                    .splits(&SplitOffsets::from([(name.to_owned(), Some(raw.next))]))
                    .unwrap()
                    .initial
                    .remove(0);
                let mut found = Vec::new();
                for raw in rest.batches.try_collect::<Vec<_>>().await.unwrap() {
                    let decoded = decoder.decode(&raw).unwrap();
                    assert!(decoded.bad_records.is_empty());
                    found.extend(cells(&decoded.batch).iter().map(|cells| cells.join(" ")));
                }
                assert_eq!(found, expected[done..], "{format} {name}");
            }
        }
    }
}

#[tokio::test]
async fn a_bookmark_beyond_the_head_is_sought() {
    let folder = folder(&[("t", format!("s;n\n{}y;2\n", "x;1\n".repeat(20_000)).as_bytes())]);
    let source = source(&csv(&folder, "n INT; s STRING", "")).unwrap();
    let at = crate::message::SplitOffset::new(80_004, 20_001);
    let raw = source.splits(&[("t".to_owned(), Some(at))].into()).unwrap().initial[0]
        .batches
        .next()
        .await
        .unwrap()
        .unwrap();
    assert_eq!(
        (raw.first, cells(&source.decoder().unwrap().decode(&raw).unwrap().batch)[0].join(" ")),
        (20_002, "2 y".to_owned())
    );
}

#[tokio::test]
async fn other_encodings_are_read_by_option_and_never_garbled() {
    let halved = [utf16("\u{feff}ok\n", u16::to_le_bytes), vec![0, 0xd8, b'\n', 0]].concat();
    let folder = folder(&[
        ("latin", b"ok\ncaf\xe9 \x80\n"),
        ("japanese", b"\x95\x5c\n"),
        ("halved", &halved),
        ("book", b"PK\x03\x04"),
    ]);
    let table = |options| csv(&folder, "s STRING", options);
    assert_eq!(read(&table("path=latin; source.charset=windows-1252")).await.unwrap(), ["ok", "café €"]);
    assert_eq!(read(&table("path=japanese; source.charset=Shift_JIS")).await.unwrap(), ["表"]);
    assert_fails(source(&table("source.charset=klingon")), "unknown charset");
    assert_fails(read(&table("path=book")).await, "a zip archive");
    for options in ["path=latin", "path=halved", "path=latin; source.charset=Shift_JIS"] {
        let source = source(&table(options)).unwrap();
        let raw = raws(&source).await.unwrap().remove(0).remove(0);
        let bad = source.decoder().unwrap().decode(&raw).unwrap().bad_records.remove(0);
        assert_eq!(raw.record_number(bad.at.start), 2);
        assert_fails::<()>(Err(bad.error), "'source.charset'");
    }
}

#[tokio::test]
async fn a_glob_picks_files_and_folders() {
    let names = ["t/a.csv", "t/b.txt", "t/_c.csv", "t/d/e.csv", "t/d/f/g.csv", "t/[x].txt"];
    let folder = folder(&names.map(|name| (name, &b"1"[..])));
    let table = |path: &str| csv(&folder, "name STRING FROM file.name; n INT", &format!("path={path}"));
    for (path, found) in [
        ("t/*.csv", "a.csv 1"),
        ("t/**/*.csv", "a.csv 1,e.csv 1,g.csv 1"),
        ("t/[b-d]*", "b.txt 1,e.csv 1,g.csv 1"),
        ("*/?/f/**", "g.csv 1"),
        ("t/_*", "_c.csv 1"),
        ("t/[x].txt", "[x].txt 1"),
    ] {
        assert_eq!(read(&table(path)).await.unwrap().join(","), found, "{path}");
    }
    assert_fails(read(&table("t/*.json")).await, "no file matches");
}

#[tokio::test]
async fn a_record_past_the_limit_is_refused_at_any_batch_size() {
    let long = "x".repeat(5000);
    let folder = folder(&[
        ("line", format!("a,b\nx,y\nx,{long}\nx,y\n").as_bytes()),
        ("quote", format!("a,b\nx,y\nx,\"{}", "x,y\n".repeat(2000)).as_bytes()),
        ("bomb", &zstd(format!("{{}}\n{{}}\n{{\"a\":\"{}", long.repeat(1000)).as_bytes())),
        ("array", format!("[{}{{}}]", "{},".repeat(5000)).as_bytes()),
    ]);
    let table = |options: &str, size| {
        csv(
            &folder,
            "a STRING; b STRING",
            &format!("{options}; source.max-record-size=4kb; scan.batch-size={size}"),
        )
    };
    for size in ["100b", "1mb"] {
        for options in ["path=line", "path=quote", "path=bomb; format=json"] {
            assert_fails(read(&table(options, size)).await, "line 3: a record is longer than 4096 bytes");
        }
        assert_eq!(read(&table("path=array; format=json", size)).await.unwrap().len(), 5001);
    }
}
