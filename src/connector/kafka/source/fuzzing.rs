//! The fuzz target for what a broker sends. `cargo test` runs it on its seeds.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;

use super::cursor::PartitionCursor;
use super::cut::{FetchContext, cut};
use super::unpack::MessageUnpacker;
use crate::connector::SplitConstant;
use crate::error::Result;
use crate::message::{RawBatch, RawContent, SplitInfo, Unpacker};

/// The offsets of the messages in any bytes, or the first error, wherever the pieces are cut.
/// Checksums are not checked, so that damage reaches the records.
pub(crate) fn read_batches(input: &[u8]) -> Result<Vec<i64>> {
    let read = |batch_size| {
        let keys = ["leader-epoch", "timestamp", "timestamp-type", "headers"];
        let mut unpacker = MessageUnpacker::new(
            true,
            keys.map(SplitConstant::Metadata).into_iter().enumerate().collect(),
            false,
        );
        let reply =
            FetchContext { asked_at: Instant::now(), read_committed: true, size: input.len(), batch_size };
        let (mut start, mut offsets) =
            (PartitionCursor { offset: 1, leader_epoch: -1, topic: 0 }, Vec::new());
        for piece in cut(&Bytes::copy_from_slice(input), Vec::new(), start, 1000, reply) {
            let (piece, split) = (piece?, Arc::new(SplitInfo::new(String::new(), Vec::new())));
            assert!(piece.end.offset > start.offset);
            let (content, next) = (RawContent::RecordBatches(piece.batches), piece.end.split_offset(None));
            let raw = unpacker.unpack(RawBatch {
                split,
                first: start.offset as u64,
                content,
                next,
                size: piece.size,
            })?;
            offsets.extend(
                (0..raw.records().map_or(0, |records| records.iter().len()))
                    .map(|at| raw.record_number(at) as i64),
            );
            start = piece.end;
        }
        Ok(offsets)
    };
    let (together, apart): (Result<Vec<i64>>, _) = (read(usize::MAX), read(1));
    if let (Ok(together), Ok(apart)) = (&together, &apart) {
        assert_eq!(together, apart);
    }
    together
}

#[test]
fn the_seeds_that_javas_client_wrote_in_each_codec_are_read() {
    let seeds = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds/batches");
    for (codec, _) in crate::connector::kafka::batch::KafkaCompression::ALL {
        assert_eq!(read_batches(&std::fs::read(seeds.join(codec)).unwrap()).unwrap(), [1, 2], "{codec}");
    }
}
