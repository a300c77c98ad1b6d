//! The state of one operator in one task that is not only in memory: a list of immutable [`Run`]s, from the
//! oldest to the newest. It is a log-structured merge tree, ordered by the hashes of the keys.
//!
//! Spilling and checkpoints both add a run of the keys that have changed, and a checkpoint is the list of the
//! runs. A task owns a range of hashes, so another parallelism reads other ranges of the same runs.

mod background;
mod blocks;
mod compaction;
mod index;
mod merge;
mod run;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;
use std::sync::Arc;

pub(crate) use background::Background;
use blocks::BlockReader;
use compaction::{Compaction, choose, compact, working_bytes};
use index::{FilterProbe, NEVER_DUE, RunIndex};
pub(crate) use merge::merge;
pub(crate) use run::{Run, RunBytes, RunSummary, RunWriter};
use xxhash_rust::xxh3::xxh3_64;

use super::interner::equal;
use super::{Entry, MemoryPool, prefetch};
use crate::error::Result;

/// With more runs than this, the task waits for the merge that is under way.
const MAX_RUNS: usize = 32;
/// A merge of up to this many bytes is not worth a thread.
const SMALL_MERGE: u64 = 1 << 20;

/// The entries of a run whose hashes lie in a range.
#[derive(Clone)]
pub(crate) struct RunSlice {
    pub run: Arc<Run>,
    pub hashes: RangeInclusive<u64>,
}

pub(crate) struct StateStore {
    pool: Arc<MemoryPool>,
    /// The hashes that the task owns.
    hashes: RangeInclusive<u64>,
    runs: Vec<OpenRun>,
    /// What their indexes would take if none were coarse. The pool knows the sum for all stores.
    index_demand: usize,
    compaction: Option<Compaction>,
    /// The thread that drops the runs of the last merge, since removing a large file takes a while.
    removal: Option<Background<()>>,
}

struct OpenRun {
    slice: RunSlice,
    /// For each block, the earliest due time among the entries that [`StateStore::due_keys`] has not returned
    /// yet. It is empty if no entry has one.
    dues: Vec<i64>,
    earliest_due: i64,
    /// The horizon of the last search that went through the whole run.
    searched: Option<i64>,
    /// The hash at which the run joined the search for due keys that is under way.
    search_start: Option<u64>,
    blocks: BlockReader,
}

/// Returns the bytes before the checksum at their end, if it is right.
fn verified(bytes: &[u8]) -> Option<&[u8]> {
    let (body, checksum) = bytes.split_last_chunk()?;
    (xxh3_64(body) == u64::from_le_bytes(*checksum)).then_some(body)
}

impl RunSlice {
    /// The share of the run's blocks that the slice has, applied to `amount`.
    fn share_of(&self, amount: u64) -> u64 {
        let index = &self.run.index;
        let blocks = 1 + index.block_of(*self.hashes.end()) - index.block_of(*self.hashes.start());
        (u128::from(amount) * blocks as u128).div_ceil(index.ends.len() as u128) as u64
    }

    fn size(&self) -> u64 {
        self.share_of(self.run.summary.size)
    }

    /// About how many entries it has.
    fn entries(&self) -> usize {
        self.share_of(self.run.index.entries) as usize
    }

    /// About what its index takes, unless that is coarse.
    fn index_demand(&self) -> usize {
        let entries = self.entries();
        RunIndex::size_for(entries, entries.min(self.size() as usize / run::BLOCK_BYTES))
    }
}

impl OpenRun {
    fn new(slice: RunSlice) -> Self {
        let dues = &slice.run.index.dues;
        let earliest_due = dues.iter().copied().fold(NEVER_DUE, i64::min);
        let dues = if earliest_due == NEVER_DUE { Vec::new() } else { dues.clone() };
        Self { slice, dues, earliest_due, searched: None, search_start: None, blocks: BlockReader::default() }
    }

    fn read(&mut self, block: usize) -> Result<impl Iterator<Item = Entry<'_>>> {
        let mut entries = self.blocks.read(&self.slice.run, block)?;
        Ok(std::iter::from_fn(move || Entry::read(&mut entries)))
    }

    /// The blocks from that of `hash` on, in which an entry may be due by `horizon`.
    fn due_blocks(&self, hash: u64, horizon: i64) -> impl Iterator<Item = usize> + use<'_> {
        let (index, hashes) = (&self.slice.run.index, &self.slice.hashes);
        let end = if self.earliest_due <= horizon { index.block_of(*hashes.end()) + 1 } else { 0 };
        (index.block_of(hash.max(*hashes.start()))..end).filter(move |&block| self.dues[block] <= horizon)
    }
}

impl Default for StateStore {
    /// An empty store for all hashes, whose memory has no limit.
    fn default() -> Self {
        Self::new(MemoryPool::new(usize::MAX, Vec::new()), hashes_of(0, 1), Vec::new())
    }
}

impl Drop for StateStore {
    fn drop(&mut self) {
        self.clear();
    }
}

impl StateStore {
    pub fn new(pool: Arc<MemoryPool>, hashes: RangeInclusive<u64>, slices: Vec<RunSlice>) -> Self {
        let runs = slices.into_iter().map(OpenRun::new).collect();
        let mut store = Self { pool, hashes, runs, index_demand: 0, compaction: None, removal: None };
        store.report_demand();
        store
    }

    fn report_demand(&mut self) {
        let demand = self.runs.iter().map(|open| open.slice.index_demand()).sum();
        self.pool.merges.change_demand(std::mem::replace(&mut self.index_demand, demand), demand);
    }

    pub fn pool(&self) -> &Arc<MemoryPool> {
        &self.pool
    }

    pub fn slices(&self) -> Vec<RunSlice> {
        self.runs.iter().map(|open| open.slice.clone()).collect()
    }

    /// The bytes of the indexes, of the blocks that were last read, and of the runs that are too small for a file.
    pub fn memory(&self) -> usize {
        let size = |OpenRun { slice, dues, blocks, .. }: &OpenRun| {
            let small = Some(slice.run.summary.size as usize).filter(|&size| size < run::CHUNK_BYTES);
            let index = slice.share_of(slice.run.index.size() as u64) as usize + 8 * dues.len();
            index + small.unwrap_or(blocks.size())
        };
        self.runs.iter().map(size).sum::<usize>() + self.compaction.as_ref().map_or(0, |it| it.index_bytes)
    }

    /// The bytes of its runs that are files.
    pub fn disk(&self) -> u64 {
        let slices = self.runs.iter().map(|open| &open.slice);
        slices.filter(|slice| slice.run.summary.size >= run::CHUNK_BYTES as u64).map(RunSlice::size).sum()
    }

    pub fn clear(&mut self) {
        (self.runs, self.compaction) = (Vec::new(), None);
        self.report_demand();
    }

    /// Brings what lookups of these hashes will read of the indexes into the processor's cache.
    pub fn prefetch(&self, hashes: &[u64]) {
        let probes = Vec::from_iter(hashes.iter().copied().map(FilterProbe::new));
        let is_sorted = hashes.is_sorted_by_key(|hash| hash >> 32);
        for index in self.runs.iter().map(|open| &open.slice.run.index) {
            prefetch(probes.iter().map(|&probe| index.may_contain(probe)));
            // Sorted hashes find their blocks one next to the other.
            if !is_sorted {
                let likely = hashes.iter().zip(&probes).filter(|&(_, &probe)| index.may_contain(probe));
                prefetch(
                    Vec::from_iter(likely).into_iter().map(|(&hash, _)| index.ends[index.block_of(hash)]),
                );
            }
        }
    }

    /// Returns the newest entry of a key, unless it has none or that is a tombstone.
    pub fn get(&mut self, hash: u64, key: &[u8]) -> Result<Option<Entry<'_>>> {
        let probe = FilterProbe::new(hash);
        for open in self.runs.iter_mut().rev() {
            let RunSlice { run, hashes } = &open.slice;
            if hashes.contains(&hash) && run.index.may_contain(probe) {
                let block = run.index.block_near(open.blocks.position(), hash);
                if let Some(entry) = open.read(block)?.find(|entry| equal(entry.key, key)) {
                    return Ok(Some(entry).filter(|entry| !entry.is_tombstone()));
                }
            }
        }
        Ok(None)
    }

    /// Visits the first few entries among some hashes, except for tombstones. Returns the hash to go on from,
    /// if there are more.
    pub fn scan(
        &self,
        hashes: RangeInclusive<u64>,
        mut visit: impl FnMut(u64, Entry) -> Result<()>,
    ) -> Result<Option<u64>> {
        let limit = |open: &OpenRun| {
            let index = &open.slice.run.index;
            let most = index.ends[index.block_of(*hashes.start())] + self.step_bytes();
            index.first_hashes.get(index.ends.partition_point(|&end| end <= most)).copied()
        };
        let next = self.runs.iter().filter_map(limit).min().filter(|next| hashes.contains(next));
        let hashes = *hashes.start()..=next.map_or(*hashes.end(), |next| next - 1);
        let part = |slice: RunSlice| Some(RunSlice { hashes: overlap(&slice.hashes, &hashes)?, ..slice });
        let slices = Vec::from_iter(self.slices().into_iter().filter_map(part));
        merge(&slices, |hash, entry| if entry.is_tombstone() { Ok(()) } else { visit(hash, entry) })?;
        Ok(next)
    }

    /// For each run, the bytes and the number of the blocks that may have some hashes.
    pub fn blocks_of(&self, hashes: RangeInclusive<u64>) -> impl Iterator<Item = (usize, usize)> + '_ {
        self.runs.iter().map(move |open| {
            let index = &open.slice.run.index;
            let [first, last] = [hashes.start(), hashes.end()].map(|&hash| index.block_of(hash));
            ((index.ends[last] - index.start(first)) as usize, 1 + last - first)
        })
    }

    /// About how much of each run a search reads at once.
    fn step_bytes(&self) -> u64 {
        (self.pool.limit / 64).min(512 << 10) as u64
    }

    /// Frees the memory that reading a very large entry has taken, or that many tasks cannot all afford.
    pub fn trim(&mut self) {
        if self.runs.iter().map(|open| open.blocks.size()).sum::<usize>()
            > self.pool.allowance().max(run::CHUNK_BYTES)
        {
            return self.forget_blocks();
        }
        let large = self.runs.iter_mut().filter(|open| open.blocks.size() > 2 * run::CHUNK_BYTES);
        large.for_each(|open| open.blocks = BlockReader::default());
    }

    /// Frees all blocks that were last read.
    pub fn forget_blocks(&mut self) {
        self.runs.iter_mut().for_each(|open| open.blocks = BlockReader::default());
    }

    pub fn earliest_due(&self) -> i64 {
        self.runs.iter().map(|open| open.earliest_due).fold(NEVER_DUE, i64::min)
    }

    /// Returns the next few keys from the hash `from` on that may be due by `horizon`, and the hash to go on
    /// from if there are more. A key is returned once for each time that it was stored as due, so the caller
    /// must store it again.
    pub fn due_keys(&mut self, from: u64, horizon: i64) -> Result<(Vec<Vec<u8>>, Option<u64>)> {
        let most = self.step_bytes();
        let limit = |open: &OpenRun| {
            let (index, mut bytes) = (&open.slice.run.index, 0);
            let is_beyond = |&block: &usize| {
                let is_beyond = bytes > most;
                bytes += index.ends[block] - index.start(block);
                is_beyond
            };
            open.due_blocks(from, horizon).find(is_beyond).map(|block| index.first_hashes[block])
        };
        let (end, mut keys) = (self.runs.iter().filter_map(limit).min(), Vec::new());
        let is_before_end = |hash: u64| end.is_none_or(|end| hash < end);
        for open in &mut self.runs {
            let (RunSlice { run, hashes }, searched) = (open.slice.clone(), open.searched);
            let start = *open.search_start.get_or_insert(from);
            open.search_start = end.and(Some(start));
            let starts_in_time = |&block: &usize| is_before_end(run.index.first_hashes[block]);
            for block in Vec::from_iter(open.due_blocks(from, horizon).take_while(starts_in_time)) {
                let mut remaining = NEVER_DUE;
                for entry in open.read(block)? {
                    let Some(due) = entry.due else { continue };
                    let hash = entry.hash();
                    if !hashes.contains(&hash) || Some(due) <= searched {
                        continue;
                    } else if due > horizon || hash < start || !is_before_end(hash) {
                        remaining = remaining.min(due);
                    } else if hash >= from {
                        keys.push((hash, entry.key.into()));
                    }
                }
                open.dues[block] = remaining;
            }
            if end.is_none() && start == 0 {
                open.searched = searched.max(Some(horizon));
            }
            if end.is_none() && open.earliest_due <= horizon {
                let blocks = run.index.block_of(*hashes.start())..=run.index.block_of(*hashes.end());
                open.earliest_due = open.dues[blocks].iter().copied().fold(NEVER_DUE, i64::min);
            }
        }
        keys.sort_unstable();
        keys.dedup();
        Ok((keys.into_iter().map(|(_, key)| key).collect(), end))
    }

    /// Adds the newest run.
    pub fn push(&mut self, run: Run) {
        self.runs.push(self.open(run));
    }

    fn open(&self, run: Run) -> OpenRun {
        OpenRun::new(RunSlice { run: Arc::new(run), hashes: self.hashes.clone() })
    }

    /// Takes over the result of a merge that has ended, and starts the next one if there is a need. Entries
    /// that were stamped at or before `cutoff` are dropped on the way.
    pub fn compact(&mut self, cutoff: Option<i64>) -> Result<()> {
        let must_wait = self.runs.len() > MAX_RUNS;
        if let Some(done) = self.compaction.take_if(|it| must_wait || it.output.is_finished()) {
            let merged = done.output.wait()?.map(|run| self.open(run));
            let old = Vec::from_iter(self.runs.splice(done.runs, merged));
            self.removal = Some(Background::spawn(move |_| {
                drop(old);
                Ok(())
            })?);
        }
        self.report_demand();
        let free = self.compaction.as_ref().map_or(0, |compaction| compaction.runs.end);
        let Some(start) = choose(&self.slices()[free..]).map(|start| free + start) else { return Ok(()) };
        let (slices, pool, drops) = (self.slices().split_off(start), self.pool.clone(), (start == 0, cutoff));
        let demand: usize = slices.iter().map(RunSlice::index_demand).sum();
        let coarseness = pool.merges.coarseness((demand, self.index_demand), pool.limit);
        if slices.iter().map(RunSlice::size).sum::<u64>() <= SMALL_MERGE {
            let merged = compact(&slices, drops, coarseness, &pool, || Ok(()))?.map(|run| self.open(run));
            self.runs.splice(start.., merged);
        } else if self.compaction.is_none() {
            let output = Background::spawn(move |check| {
                let _room = pool.merges.wait_for_room(working_bytes(&slices));
                compact(&slices, drops, coarseness, &pool, check)
            })?;
            let (runs, index_bytes) = (start..self.runs.len(), demand / coarseness);
            self.compaction = Some(Compaction { runs, index_bytes, output });
        }
        Ok(())
    }
}

/// The task that owns a hash. Only its high half counts, which the pages of a key share with that key.
#[inline]
pub(crate) fn task_of(hash: u64, tasks: usize) -> usize {
    (((hash >> 32) * tasks as u64) >> 32) as usize
}

/// The hashes that two ranges share, if there are any.
pub(crate) fn overlap(a: &RangeInclusive<u64>, b: &RangeInclusive<u64>) -> Option<RangeInclusive<u64>> {
    Some(*a.start().max(b.start())..=*a.end().min(b.end())).filter(|hashes| !hashes.is_empty())
}

/// The hashes that a task owns.
pub(crate) fn hashes_of(task: usize, tasks: usize) -> RangeInclusive<u64> {
    let first = |task: usize| ((task as u128) << 32).div_ceil(tasks as u128) << 32;
    first(task) as u64..=(first(task + 1) - 1) as u64
}
