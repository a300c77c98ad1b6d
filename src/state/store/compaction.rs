//! Merges runs, so that a lookup has few to try and old entries do not pile up.
//!
//! Runs of about the same size are merged, so an entry is rewritten once each time that the state behind it
//! grows fourfold. Large merges have a thread of their own, and the task goes on meanwhile.

use std::ops::Range;
use std::sync::Arc;

use super::background::Background;
use super::run::CHUNK_BYTES;
use super::{Run, RunSlice, RunWriter, merge};
use crate::error::Result;
use crate::state::{Entry, MemoryPool};

const FAN_IN: usize = 4;

/// A merge of some consecutive runs of a store.
pub(super) struct Compaction {
    pub runs: Range<usize>,
    /// About what the index of the result takes, which is built beside those of the runs.
    pub index_bytes: usize,
    pub output: Background<Option<Run>>,
}

/// Returns the index from which on `slices` are worth merging. Each of those is no larger than all newer ones
/// together, or is too small to matter.
pub(super) fn choose(slices: &[RunSlice]) -> Option<usize> {
    let (newest, older) = slices.split_last()?;
    let mut total = newest.size() + CHUNK_BYTES as u64;
    let fits = |slice: &&RunSlice| {
        let fits = slice.size() <= total;
        total += slice.size();
        fits
    };
    let count = 1 + older.iter().rev().take_while(fits).count();
    (count >= FAN_IN).then(|| slices.len() - count)
}

/// About how many bytes a merge of `slices` holds at once: a chunk or a block of each, and two of its own.
pub(super) fn working_bytes(slices: &[RunSlice]) -> usize {
    let largest = |RunSlice { run, .. }: &RunSlice| {
        let sizes = run.index.ends.iter().enumerate().map(|(block, end)| end - run.index.start(block));
        sizes.fold(CHUNK_BYTES as u64, u64::max) as usize
    };
    let sizes = Vec::from_iter(slices.iter().map(largest));
    sizes.iter().sum::<usize>() + 2 * sizes.into_iter().fold(0, usize::max)
}

/// Merges `slices` into one run, with an index of this `coarseness`. If they are a store's oldest, nothing is
/// left for a tombstone to hide, so those are dropped. An entry stamped at or before `cutoff` has expired, and
/// counts as a tombstone.
pub(super) fn compact(
    slices: &[RunSlice],
    (are_oldest, cutoff): (bool, Option<i64>),
    coarseness: usize,
    pool: &Arc<MemoryPool>,
    check_cancelled: impl Fn() -> Result<()>,
) -> Result<Option<Run>> {
    let entries = slices.iter().map(RunSlice::entries).sum();
    let mut writer = RunWriter::coarse(pool, entries, slices.iter().map(RunSlice::size).sum(), coarseness);
    merge(slices, |hash, entry| {
        check_cancelled()?;
        let has_expired = entry.due.is_none() && entry.stamp.is_some() && entry.stamp <= cutoff;
        let entry = if has_expired { Entry { stamp: None, pages: &[], value: &[], ..entry } } else { entry };
        if are_oldest && entry.is_tombstone() { Ok(()) } else { writer.push(hash, entry) }
    })?;
    writer.finish(slices.iter().fold(0, |tables, slice| tables | slice.run.summary.tables))
}
