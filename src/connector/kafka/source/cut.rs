//! Cuts what a fetch has brought for one partition into pieces, each of which becomes a raw batch.
//!
//! This is all the work that is done before the shuffle, and it looks only at the headers of the
//! record batches. It leaves out the markers of transactions and the batches of aborted ones.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Instant;

use bytes::Bytes;
use kafka_protocol::messages::fetch_response::AbortedTransaction;

use super::cursor::PartitionCursor;
use crate::connector::kafka::batch::{Decompressor, KafkaCompression, RecordBatch, batches};
use crate::error::{Error, Result};

/// How many times larger compressed records are expected to become.
const COMPRESSION_RATIO: usize = 4;

/// What holds for all partitions in the answer to one fetch.
#[derive(Clone, Copy)]
pub(super) struct FetchContext {
    pub asked_at: Instant,
    pub read_committed: bool,
    /// The bytes of all its records.
    pub size: usize,
    /// The size to cut pieces to. A record batch is never divided.
    pub batch_size: usize,
}

/// One piece of a reply. It holds whole record batches, so the first may have messages from before the
/// piece's start, and the last may have some beyond its `end`. The unpacker skips those.
pub(super) struct FetchedChunk {
    pub batches: Bytes,
    /// The bytes that its records are expected to take once they are decompressed.
    pub size: usize,
    pub largest_batch: usize,
    pub end: PartitionCursor,
}

/// The pieces from `start` up to `stop`. A damaged batch ends them with an error.
pub(super) fn cut(
    records: &Bytes,
    aborted: Vec<AbortedTransaction>,
    start: PartitionCursor,
    stop: i64,
    reply: FetchContext,
) -> Vec<Result<FetchedChunk>> {
    let mut aborted = AbortedTransactions::new(aborted);
    let (mut pieces, mut kept) = (Vec::new(), Vec::new());
    let (mut end, mut piece_start, mut size, mut largest_batch) = (start, start, 0, 0);
    let mut batches = batches(records);
    loop {
        let next = batches.next().filter(|_| end.offset < stop);
        let next = next.map(|batch| batch.and_then(|batch| Ok((batch, aborted.keeps(batch, start.offset)?))));
        if end != piece_start && (size >= reply.batch_size || !matches!(next, Some(Ok(_)))) {
            pieces.push(Ok(FetchedChunk {
                batches: join(records, &kept, reply.size),
                size,
                largest_batch,
                end,
            }));
            (piece_start, size, kept) = (end, 0, Vec::new());
        }
        let (batch, is_kept) = match next {
            // A broker sends nothing rather than a first batch that is cut short.
            None if largest_batch == 0 && !records.is_empty() => {
                let error = Error::failed("the record batch is damaged: it is shorter than its header says");
                return vec![Err(error.context(format!("offset {}", start.offset)))];
            }
            None => return pieces,
            Some(Ok((batch, _))) if end != start && batch.base_offset() < end.offset => {
                pieces.push(Err(batch.damaged("it starts before the end of the last one")));
                return pieces;
            }
            Some(Ok(next)) => next,
            Some(Err(error)) => {
                pieces.push(Err(error));
                return pieces;
            }
        };
        largest_batch = largest_batch.max(batch.bytes().len());
        if is_kept {
            kept.push(batch.bytes());
            size += batch.bytes().len()
                * if batch.codec() == Some(KafkaCompression::None) { 1 } else { COMPRESSION_RATIO };
        }
        if batch.next_offset() > end.offset {
            (end.offset, end.leader_epoch) = (batch.next_offset().min(stop), batch.leader_epoch());
        }
    }
}

/// Returns the `kept` batches as one buffer. A slice would keep the whole reply in memory for as long as its
/// partition is held back, so they are copied unless they are adjacent and their partition makes up at least
/// half of the reply.
fn join(records: &Bytes, kept: &[&[u8]], reply_size: usize) -> Bytes {
    let (Some(first), Some(last)) = (kept.first(), kept.last()) else { return Bytes::new() };
    let position = |pointer: *const u8| pointer.addr() - records.as_ptr().addr();
    let span = position(first.as_ptr())..position(last.as_ptr_range().end);
    let has_no_gap = span.len() == kept.iter().map(|batch| batch.len()).sum::<usize>();
    if has_no_gap && 2 * records.len() >= reply_size { records.slice(span) } else { kept.concat().into() }
}

/// Follows the aborted transactions that a reply lists through its batches.
struct AbortedTransactions {
    /// Those that start further on, the first one last.
    ahead: Vec<AbortedTransaction>,
    /// The producers of those that have started, and whose marker has not come.
    producers: BTreeSet<i64>,
}

impl AbortedTransactions {
    fn new(mut ahead: Vec<AbortedTransaction>) -> Self {
        ahead.sort_by_key(|transaction| Reverse(transaction.first_offset));
        Self { ahead, producers: BTreeSet::new() }
    }

    /// Whether a batch has messages for a reader that is at `offset`.
    fn keeps(&mut self, batch: RecordBatch, offset: i64) -> Result<bool> {
        /// The key of a marker is a version, and then this kind or that of a commit.
        const ABORT: &[u8] = &[0, 0];
        while let Some(started) = self.ahead.pop_if(|next| next.first_offset < batch.next_offset()) {
            self.producers.insert(*started.producer_id);
        }
        let aborted = batch.transaction().filter(|producer| self.producers.contains(producer));
        if aborted.is_none() && !batch.is_control() && batch.next_offset() > offset {
            return Ok(true);
        }
        // No decoder will check this batch, and damage could be why it looks like one to leave out.
        batch.check_crc()?;
        if let Some(producer) = aborted.filter(|_| batch.is_control()) {
            batch.for_each_record(&mut Decompressor::default(), |_, marker| {
                if marker.key.and_then(|key| key.get(2..4)) == Some(ABORT) {
                    self.producers.remove(&producer);
                }
                Ok(())
            })?;
        }
        Ok(false)
    }
}
