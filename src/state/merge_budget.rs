//! Bounds the memory of the merges of all stores in a pool, and of the indexes that those merges produce.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::Semaphore;

/// The merges in the background hold at most this many bytes of blocks together.
const MERGE_BYTES: usize = 16 << 20;
/// Indexes become coarser once they would take this much more than a quarter of the memory limit.
const LEAST_INDEX_BYTES: usize = 32 << 20;
/// Making an index smaller than this saves too little.
const SMALL_INDEX: usize = 32 << 10;

pub(super) struct MergeBudget {
    room: Semaphore,
    /// What the indexes of all stores would take if none were coarse.
    index_demand: AtomicUsize,
}

impl Default for MergeBudget {
    fn default() -> Self {
        Self { room: Semaphore::new(MERGE_BYTES), index_demand: AtomicUsize::new(0) }
    }
}

impl MergeBudget {
    /// Blocks until a merge that holds this many bytes may run. It has that room until the result is dropped. One
    /// merge of very large entries leaves room for others.
    pub fn wait_for_room(&self, bytes: usize) -> impl Sized {
        futures::executor::block_on(self.room.acquire_many(bytes.min(MERGE_BYTES / 2) as u32))
    }

    pub fn index_demand(&self) -> usize {
        self.index_demand.load(Relaxed)
    }

    /// Records that one store's demand for indexes has changed.
    pub fn change_demand(&self, before: usize, after: usize) {
        self.index_demand.fetch_add(after.wrapping_sub(before), Relaxed);
    }

    /// How many times smaller than usual the index of a run must be, which has this `demand` of its store's.
    ///
    /// Runs grow fourfold from level to level, and their indexes then only twofold. So all indexes together stay
    /// within a few times the budget, and the small runs, which every lookup tries first, keep good filters.
    pub fn coarseness(&self, (demand, of_store): (usize, usize), limit: usize) -> usize {
        let excess = self.index_demand() as f64 / (limit / 4 + LEAST_INDEX_BYTES) as f64;
        let share = demand as f64 / of_store.max(1) as f64;
        ((excess * share.sqrt()).ceil() as usize).min(demand.div_ceil(SMALL_INDEX)).max(1)
    }
}
