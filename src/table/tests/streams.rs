//! Tests of tables whose data a Rust program supplies as streams.

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringViewArray};
use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};

use super::*;
use crate::connector::StreamSource;
use crate::error::Error;

fn handed_in(columns: &str, options: &str, streams: StreamSource) -> TableDefinition {
    TableDefinition { streams: Some(streams), ..define(Path::new(""), columns, options) }
}

fn batches(columns: &str, batch: &RecordBatch) -> TableDefinition {
    handed_in(
        columns,
        "scan.batch-size=1kb",
        StreamSource::batches(vec![stream::iter([Ok(batch.clone())]).boxed()]),
    )
}

#[tokio::test]
async fn ready_records_are_gathered_and_a_trickle_does_not_wait() {
    let records = || stream::iter((0..10).map(|n| Ok(Bytes::from(format!("{{\"n\":{n}}}")))));
    let failing = records().chain(stream::iter([Err(Error::failed("no more"))]));
    let streams = StreamSource::records(vec![records().chain(stream::pending()).boxed(), failing.boxed()]);
    let source = source(&handed_in("n INT", "format=json; scan.batch-size=44b", streams)).unwrap();
    let mut splits = source.splits(&Default::default()).unwrap().initial;
    for split in &mut splits {
        for (first, len) in [(1, 4), (5, 4), (9, 2)] {
            let raw = split.batches.next().now_or_never().unwrap().unwrap().unwrap();
            assert_eq!((raw.first, source.decoder().unwrap().decode(&raw).unwrap().batch.len), (first, len));
        }
    }
    assert!(splits[0].batches.next().now_or_never().is_none());
    assert_fails(splits[1].batches.next().await.unwrap(), "partition 1: no more");
    assert_fails(source.splits(&Default::default()), "read already");
    let parquet = handed_in("n INT", "format=parquet", StreamSource::records(Vec::new()));
    assert_fails(super::source(&parquet), "holds files, not messages");
}

#[tokio::test]
async fn batches_are_sliced_and_fitted_by_name() {
    let batch = RecordBatch::try_from_iter([
        ("n", Arc::new(Int64Array::from_iter_values(0..1000)) as ArrayRef),
        ("x", Arc::new(Float64Array::from_value(0.5, 1000))),
        ("s", Arc::new(StringViewArray::from_iter((0..1000).map(|n| (n > 0).then_some("a"))))),
    ])
    .unwrap();
    let rows = read(&batches("s STRING; n INT", &batch)).await.unwrap();
    assert_eq!((rows.len(), &*rows[0], &*rows[999]), (1000, "NULL 0", "a 999"));
    assert!(raws(&source(&batches("n INT", &batch)).unwrap()).await.unwrap()[0].len() > 20);
    for (columns, words) in [
        ("m INT", "partition 0: column 'm': a batch has no such column, only: n, x, s"),
        ("n TINYINT", "does not fit TINYINT"),
        ("x INT", "has Float64 where the table has INT"),
        ("n TIMESTAMP(3)", "has Int64 where"),
        ("s STRING NOT NULL", "has a NULL"),
    ] {
        assert_fails(read(&batches(columns, &batch)).await, words);
    }
}
