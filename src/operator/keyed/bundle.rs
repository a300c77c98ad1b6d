//! Applies input in the order of the store, while the state is far too large for the memory.
//!
//! If keys come in random order, nearly each row reads a block of the store, and its key is spilled before it comes
//! again. The memory is then better spent on the input. A *bundle* collects rows until the memory is full, and gives
//! them out by the hashes of their keys. Applying it reads each run once from front to back, and writes one new run.

use std::ops::RangeInclusive;

use arrow::array::{Array, ArrayRef};
use arrow::compute::interleave;

use super::KeyedState;
use crate::error::Result;
use crate::message::{BATCH_ROWS, Batch, batch_bytes, widest_row};
use crate::operator::{Operator, OperatorOutput};
use crate::state::{EncodedKeys, RunWriter, hash_key};

/// Bundles pay once a key is read from the store for one row in this many.
const ROWS_PER_READ: usize = 8;
/// After this many bundles, the keys get another chance to fit in memory.
const BUNDLES_PER_TRIAL: usize = 16;
/// A bundle waits a millisecond for this many rows, which is about how long their keys would take to read one by
/// one. So it only grows while rows arrive faster than that.
const ROWS_PER_MILLI: usize = 200;
/// The least and the most milliseconds for which a bundle waits.
const WAIT_MILLIS: RangeInclusive<usize> = 20..=1000;
/// The state of this many rows stays in the processor's cache.
const SLICE_ROWS: usize = 4096;

/// The rows that wait to be applied, and what decides whether rows should wait.
#[derive(Default)]
pub(super) struct Bundle {
    batches: Vec<SortedBatch>,
    /// The port of each kind of batch, and no rows of its columns. A spread aggregate gets several kinds.
    kinds: Vec<(usize, Vec<ArrayRef>)>,
    rows: usize,
    pub bytes: usize,
    /// When the first row came, in epoch milliseconds.
    started: i64,
    /// The watermark that follows the rows.
    pub watermark: Option<i64>,
    /// Whether the next flush must apply the rows.
    is_closed: bool,
    /// How many more bundles are collected, this one included.
    remaining: usize,
    /// The rows that were applied since the last spill, and the keys that were read for them.
    pub applied_rows: usize,
    pub read_keys: usize,
}

/// A batch that is sorted by the high halves of its keys' hashes. Those alone decide on a key's task and pages.
struct SortedBatch {
    kind: usize,
    columns: Vec<ArrayRef>,
    hashes: Vec<u32>,
    widest_row: usize,
    /// The first row that has not been given out.
    next: usize,
}

impl Bundle {
    pub fn is_open(&self) -> bool {
        self.remaining > 0
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    /// Called at a spill. It starts to collect rows if the keys in memory were of little use.
    pub fn open_if_needed(&mut self) {
        if ROWS_PER_READ * self.read_keys > self.applied_rows {
            self.remaining = BUNDLES_PER_TRIAL;
        }
        (self.applied_rows, self.read_keys) = (0, 0);
    }

    pub fn push(&mut self, port: usize, batch: &Batch, keys: &EncodedKeys, now: i64) -> Result<()> {
        let place = |row: usize| hash_key(keys.key(row)) >> 32 << 32 | row as u64;
        let mut places = Vec::from_iter((0..batch.len).map(place));
        places.sort_unstable();
        let sorted = batch.take(&Vec::from_iter(places.iter().map(|&place| place as u32)))?;
        let hashes = Vec::from_iter(places.iter().map(|place| (place >> 32) as u32));

        let is_alike = |(other, columns): &(usize, Vec<ArrayRef>)| {
            *other == port
                && columns.iter().map(Array::data_type).eq(batch.columns.iter().map(Array::data_type))
        };
        let kind = self.kinds.iter().position(is_alike).unwrap_or_else(|| {
            self.kinds.push((port, sorted.slice(0..0).columns));
            self.kinds.len() - 1
        });
        if self.is_empty() {
            self.started = now;
        }
        self.rows += sorted.len;
        self.bytes += sorted.size() + size_of_val(&hashes[..]);
        let widest_row = widest_row(&sorted.columns);
        self.batches.push(SortedBatch { kind, columns: sorted.columns, hashes, widest_row, next: 0 });
        Ok(())
    }

    /// How many milliseconds the rows may wait for more.
    fn patience(&self) -> usize {
        (WAIT_MILLIS.start() + self.rows / ROWS_PER_MILLI).min(*WAIT_MILLIS.end())
    }

    /// Cuts the hashes into slices that each have a few thousand rows, unless a key is hot. Returns the last hash
    /// of each.
    fn slices(&self) -> impl Iterator<Item = u32> + use<> {
        let hashes =
            self.batches.iter().flat_map(|batch| batch.hashes.first().into_iter().chain(batch.hashes.last()));
        let (first, last) =
            hashes.fold((u32::MAX, 0), |(first, last), &hash| (first.min(hash), last.max(hash)));
        let count = self.rows.div_ceil(SLICE_ROWS).max(self.bytes.div_ceil(batch_bytes())) as u64;
        (1..=count).map(move |slice| first + (u64::from(last - first) * slice / count) as u32)
    }

    /// Gives out the remaining rows of one kind up to the hash `last`, each as the index of its batch and its place
    /// there. They are sorted by hash, and then by arrival.
    fn take_rows(&mut self, kind: usize, last: u32) -> Vec<(usize, usize)> {
        let (mut rows, mut places) = (Vec::new(), Vec::new());
        for (index, batch) in self.batches.iter_mut().enumerate().filter(|(_, batch)| batch.kind == kind) {
            while let Some(&hash) = batch.hashes.get(batch.next).filter(|&&hash| hash <= last) {
                places.push(u64::from(hash) << 32 | rows.len() as u64);
                rows.push((index, batch.next));
                batch.next += 1;
            }
        }
        places.sort_unstable();
        places.into_iter().map(|place| rows[place as u32 as usize]).collect()
    }

    /// Copies as many rows as make a batch from the front of `rows`.
    fn next_batch(&self, kind: usize, rows: &mut &[(usize, usize)]) -> Result<Batch> {
        let (mut bytes, most) = (0, batch_bytes());
        let has_room = |&&(batch, _): &&(usize, usize)| {
            let has_room = bytes < most;
            bytes += self.batches[batch].widest_row;
            has_room
        };
        let len = rows.iter().take(BATCH_ROWS).take_while(has_room).count();
        let rows = rows.split_off(..len).unwrap_or_default();
        let column = |(column, empty): (usize, &ArrayRef)| {
            let sources =
                self.batches.iter().map(|it| if it.kind == kind { &it.columns[column] } else { empty });
            interleave(&Vec::from_iter(sources.map(AsRef::as_ref)), rows)
        };
        Ok(Batch::new(self.kinds[kind].1.iter().enumerate().map(column).collect::<Result<_, _>>()?, len))
    }
}

impl KeyedState {
    /// Whether some input has yet to be applied. The task must then go on flushing, even if no more comes.
    pub fn has_bundle(&self) -> bool {
        !self.bundle.is_empty()
    }

    /// Makes the next flush apply all input, as a snapshot requires.
    pub fn close_bundle(&mut self) {
        self.bundle.is_closed = self.has_bundle();
    }

    /// Applies the bundle if it is closed, fills the memory, or has waited long enough.
    pub(super) async fn apply_bundle_if_due(&mut self, out: &mut OperatorOutput<'_>) -> Result<()> {
        if !self.has_bundle() {
            return Ok(());
        }
        self.measure();
        let (is_full, patience) = (self.memory.should_spill(self.bundle.bytes), self.bundle.patience());
        let waited = (self.clock)().abs_diff(self.bundle.started) as usize;
        if !is_full && !self.bundle.is_closed && waited < patience {
            return Ok(());
        }
        let is_slow = !is_full && waited >= patience && patience < *WAIT_MILLIS.end();
        self.apply_bundle(out).await?;
        let Bundle { remaining, watermark, .. } = std::mem::take(&mut self.bundle);
        self.bundle.remaining = if is_slow { 0 } else { remaining - 1 };
        self.measure();
        if let Some(watermark) = watermark {
            out.watermark = Some(self.advance_watermark(watermark, out).await?);
        }
        Ok(())
    }

    /// The new run joins the store only at the end, since no slice needs the keys of an earlier one.
    async fn apply_bundle(&mut self, out: &mut OperatorOutput<'_>) -> Result<()> {
        self.flush_operator(out).await?;
        self.spill()?;
        let (mut run, mut tables) = (RunWriter::new(&self.memory.pool, self.bundle.rows), 0);
        for last in self.bundle.slices() {
            for kind in 0..self.bundle.kinds.len() {
                let mut rows = &self.bundle.take_rows(kind, last)[..];
                while !rows.is_empty() {
                    let batch = self.bundle.next_batch(kind, &mut rows)?;
                    self.apply(self.bundle.kinds[kind].0, batch, out).await?;
                }
            }
            self.flush_operator(out).await?;
            tables |= self.spill_into(&mut run)?;
            tokio::task::consume_budget().await;
        }
        self.keys.add_run(run, tables)
    }
}
