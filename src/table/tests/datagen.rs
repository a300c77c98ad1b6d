//! Tests of the `datagen` connector.

use futures::{FutureExt, StreamExt};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::message::{RawContent, SplitOffset, SplitOffsets};

fn datagen(columns: &str, options: &str) -> TableDefinition {
    define(Path::new(""), columns, &format!("connector=datagen; rows-per-second=1000000000; {options}"))
}

async fn sorted(source: &TableSource) -> Vec<String> {
    let mut rows = rows(source).await.unwrap();
    rows.sort();
    rows
}

#[tokio::test]
async fn seeded_rows_do_not_depend_on_tuning_or_projection() {
    let columns = "id BIGINT; b BOOLEAN; y TINYINT; f FLOAT; d DECIMAL(38, 4); c CHAR(3); v VARBINARY(9); \
        a ARRAY<ROW<x INT, s VARCHAR(4)>>; m MAP<BOOLEAN, DOUBLE>; u MULTISET<SMALLINT>";
    let options = "seed=7; fields.id.kind=sequence; fields.id.start=100; fields.id.end=399; \
        fields.v.var-len=true; fields.a.null-rate=0.3; fields.a.element.s.null-rate=0.5";
    let expected = sorted(&source(&datagen(columns, options)).unwrap()).await;
    assert!(
        expected.iter().zip(100..).all(|(row, id)| row.starts_with(&format!("{id} ")))
            && expected.len() == 300
    );
    for tuning in
        ["scan.batch-size=1b; partitions=1", "scan.batch-size=3kb; partitions=7; hot-partition-share=0.9"]
    {
        let table = Arc::new(datagen(columns, &format!("{options}; {tuning}")));
        assert_eq!(sorted(&source(&table).unwrap()).await, expected);
        let some = sorted(&TableSource::new(&table, &[0, 2], &TableConfig::default()).unwrap()).await;
        assert!(
            some.iter().zip(&expected).all(|(some, all)| some.split(' ').nth(1) == all.split(' ').nth(2))
        );
    }
}

#[tokio::test]
async fn values_keep_to_their_bounds() {
    let options = "seed=1; number-of-rows=400; fields.n.min=-1; fields.n.max=1; fields.n.null-rate=0.2; \
        fields.d.min=0.5; fields.d.max=0.6; fields.m.key.min=3; fields.m.key.max=3; fields.m.value.min=4; \
        fields.m.value.max=4; fields.s.length=0";
    let mut rows =
        sorted(&source(&datagen("n INT; d DECIMAL(2, 1); s STRING; m MAP<INT, INT>", options)).unwrap())
            .await;
    rows.dedup();
    let expected = ["-1", "0", "1", "NULL"].map(|n| ["0.5", "0.6"].map(|d| format!("{n} {d}  {{3: 4}}")));
    assert_eq!(rows, expected.concat());
}

#[tokio::test]
async fn times_follow_the_readers_clock() {
    let columns = "t TIMESTAMP(6); l TIMESTAMP_LTZ(0); d DATE; c TIME; past TIMESTAMP(3)";
    let source =
        source(&datagen(columns, "number-of-rows=1; partitions=1; fields.past.max-past=1s")).unwrap();
    let mut raw = raws(&source).await.unwrap().remove(0).remove(0);
    raw.content = RawContent::Generate { rows: 0..50, now: 5_500 };
    for row in cells(&source.decoder().unwrap().decode(&raw).unwrap().batch) {
        assert_eq!(row[..2], ["5500000", "5000"]);
        assert!((4_500..=5_500).contains(&row[4].parse().unwrap()));
    }
}

#[tokio::test]
async fn one_partition_can_be_hot() {
    for (share, expected) in [("0.9", [900, 50, 50]), ("1", [1000, 0, 0]), ("0", [0, 500, 500])] {
        let options =
            format!("number-of-rows=1000; partitions=3; hot-partition-share={share}; scan.batch-size=9b");
        for (split, expected) in
            raws(&source(&datagen("n INT", &options)).unwrap()).await.unwrap().iter().zip(expected)
        {
            assert!(split.len().abs_diff(expected) <= 3, "{} rows for {expected}", split.len());
        }
    }
}

#[tokio::test]
async fn a_slow_table_gives_its_first_row_at_once() {
    let source = source(&datagen("n INT", "rows-per-second=1; partitions=1")).unwrap();
    let first = source.splits(&Default::default()).unwrap().initial[0]
        .batches
        .next()
        .now_or_never()
        .unwrap()
        .unwrap()
        .unwrap();
    assert!(!source.bounded && matches!(first.content, RawContent::Generate { rows, .. } if rows == (0..1)));
}

#[tokio::test]
async fn each_row_comes_once_however_a_job_is_resumed() {
    for seed in 0..30 {
        let mut random = StdRng::seed_from_u64(seed);
        let hot = ["", "hot-partition-share=0.9;", "hot-partition-share=1;"][seed as usize % 3];
        let (mut saved, mut numbers) = (SplitOffsets::new(), Vec::new());
        while saved.is_empty() || saved.values().any(Option::is_some) {
            let (readers, size) = (random.random_range(1..6), random.random_range(1..300));
            let options =
                format!("{hot} number-of-rows=500; scan.parallelism={readers}; scan.batch-size={size}");
            for mut split in source(&datagen("n INT", &options)).unwrap().splits(&saved).unwrap().initial {
                let mut split_offset = Some(split.start);
                for _ in 0..random.random_range(0..5) {
                    let raw = split.batches.try_next().await.unwrap();
                    split_offset = raw.as_ref().map(|raw| raw.next);
                    let Some(RawBatch { content: RawContent::Generate { rows, .. }, .. }) = raw else {
                        break;
                    };
                    numbers.extend(rows);
                }
                saved.insert(split.id, split_offset);
            }
        }
        numbers.sort_unstable();
        assert!(numbers.into_iter().eq(0..500), "seed {seed}");
    }
}

#[tokio::test]
async fn a_resumed_table_does_not_wait_for_its_old_rows_and_keeps_its_options() {
    let slow = |options: &str| source(&datagen("n INT", &format!("rows-per-second=1; {options}"))).unwrap();
    let start = slow("partitions=1").splits(&SplitOffsets::new()).unwrap().initial[0].start;
    let saved = [("0".to_owned(), Some(SplitOffset { offset: 1_000_000, ..start }))].into();
    let first = slow("scan.parallelism=3").splits(&saved).unwrap().initial[0]
        .batches
        .next()
        .now_or_never()
        .flatten()
        .unwrap()
        .unwrap();
    assert!(matches!(first.content, RawContent::Generate { rows, .. } if rows == (1_000_000..1_000_001)));
    for options in ["partitions=2", "hot-partition-share=0.5", "number-of-rows=2000000"] {
        assert_fails(slow(options).splits(&saved), "differs from the checkpoint's");
    }
}

#[test]
fn impossible_columns_are_refused() {
    for (column, options, words) in [
        ("n TINYINT", "fields.n.max=200", "above the most it can be, 127"),
        ("n INT", "fields.n.min=5; fields.n.max=4", "below the least it can be, 5"),
        ("n INT", "fields.m.min=5", "unknown option 'fields.m.min'"),
        ("n INT NOT NULL", "fields.n.null-rate=0.5", "cannot be NULL"),
        ("n INT", "fields.n.kind=sequence; fields.n.start=1", "'fields.n.end' is missing"),
        ("n DATE", "fields.n.kind=sequence", "a sequence of DATE"),
        ("n VARCHAR(3)", "fields.n.length=4", "above the most"),
        ("n ARRAY<STRING>", "fields.n.length=2000000000", "longer than 64 MB"),
        ("n INT", "rows-per-second=0", "above 0"),
        ("n INT", "hot-partition-share=NaN", "not a share"),
    ] {
        assert_fails(source(&datagen(column, options)), words);
    }
}
