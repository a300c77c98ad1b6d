//! Shares `table.exec.state.memory-limit` among the operators of all jobs that a process runs, and tells each
//! when to spill.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::merge_budget::MergeBudget;
use super::process_memory::{ProcessMemory, resident_bytes};
use crate::config::TableConfig;
use crate::error::{Activity, Error, Result};

/// How far the limit may be passed by state that cannot be spilled, or whose task is waiting.
const SLACK: usize = 128 << 20;

/// How far the limit may be passed by what tasks load ahead of need, or keep because they will need it again.
const MARGIN: usize = 16 << 20;
/// A task may load this much at once, however full the pool is.
const LEAST_ALLOWANCE: usize = 256 << 10;

/// Of a limit's part above this size, a quarter is kept free. The sizes of state are estimates, and a spill needs
/// memory too, so the process would otherwise pass the limit by more the larger that is.
const SMALL_LIMIT: usize = 16 << 20;

pub(crate) struct MemoryPool {
    pub limit: usize,
    /// The folders for spilled state, which are used in turn.
    folders: Vec<PathBuf>,
    files: AtomicUsize,
    used: AtomicUsize,
    process: ProcessMemory,
    /// The number of reservations that are not empty.
    holders: AtomicUsize,
    /// Each operator that is working, or waiting for its output to be taken, holds a clone.
    busy: Arc<()>,
    /// Wakes the tasks that wait for input when the pool is full, since they may hold the most.
    pub pressure: Notify,
    pub(super) merges: MergeBudget,
}

/// The bytes that one operator or one writer of files holds in one task. They are returned to the pool when it is dropped.
pub(crate) struct MemoryReservation {
    pub pool: Arc<MemoryPool>,
    /// The operator's line in `EXPLAIN`.
    operator: String,
    bytes: usize,
}

impl MemoryPool {
    /// Without any `folders`, it spills to the system's folder for temporary files.
    pub fn new(limit: usize, folders: Vec<PathBuf>) -> Arc<Self> {
        Self::watching(ProcessMemory::default(), limit, folders)
    }

    fn watching(process: ProcessMemory, limit: usize, mut folders: Vec<PathBuf>) -> Arc<Self> {
        folders.extend(folders.is_empty().then(std::env::temp_dir));
        let (files, used, holders, busy, pressure, merges) = Default::default();
        Arc::new(Self { limit, folders, files, used, process, holders, busy, pressure, merges })
    }

    /// Returns the pool of the running jobs that have the same settings, or else a new one. Jobs that run side
    /// by side thus stay within one limit together.
    pub fn of(config: &TableConfig) -> Arc<Self> {
        static POOLS: Mutex<Vec<Weak<MemoryPool>>> = Mutex::new(Vec::new());
        let new = Self::watching(
            ProcessMemory::new(resident_bytes),
            config.memory_limit(),
            config.tmp_dirs.clone(),
        );
        let mut pools = POOLS.lock();
        pools.retain(|pool| pool.strong_count() > 0);
        let alike = pools
            .iter()
            .filter_map(Weak::upgrade)
            .find(|pool| pool.limit == new.limit && pool.folders == new.folders);
        alike.unwrap_or_else(|| {
            pools.push(Arc::downgrade(&new));
            new
        })
    }

    pub fn reservation(self: &Arc<Self>, operator: String) -> MemoryReservation {
        MemoryReservation { pool: self.clone(), operator, bytes: 0 }
    }

    /// How much state makes the pool full. Half of the limit is always allowed, since a program that embeds the engine
    /// may be large for reasons of its own.
    fn capacity(&self) -> usize {
        if self.process.is_too_large() {
            return self.limit / 2;
        }
        self.limit - self.limit.saturating_sub(SMALL_LIMIT) / 4
    }

    pub fn is_full(&self) -> bool {
        self.used.load(Relaxed) > self.capacity()
    }

    /// How much state makes the pool overfull. Indexes cannot be spilled, so they may raise it for a small limit.
    fn ceiling(&self) -> usize {
        self.merges.index_demand().clamp(self.limit, self.limit.saturating_add(SLACK)).saturating_add(MARGIN)
    }

    /// Counts an operator as busy until the result is dropped. The pool cannot see what it loads meanwhile.
    pub fn enter(&self) -> impl Sized + use<> {
        self.busy.clone()
    }

    /// How many stored bytes an operator may load at once. It is less while others have loaded too much, or while many
    /// may do so. Those bytes take a few times as much in memory.
    pub fn allowance(&self) -> usize {
        let share = self.limit.saturating_add(MARGIN) / (4 * (Arc::strong_count(&self.busy) - 1).max(1));
        let room = self.ceiling().saturating_sub(self.used.load(Relaxed));
        self.full_allowance().min(share.min(room).max(LEAST_ALLOWANCE))
    }

    /// The greatest that the [`Self::allowance`] can be.
    pub fn full_allowance(&self) -> usize {
        self.limit / 8
    }

    /// Creates a file that only its owner may read. It has no name, so it is gone when it is closed, even if
    /// the process is killed.
    pub fn temporary_file(&self) -> io::Result<File> {
        let folder = &self.folders[self.files.fetch_add(1, Relaxed) % self.folders.len()];
        std::fs::create_dir_all(folder)?;
        tempfile::tempfile_in(folder)
    }

    /// The error for a temporary file that cannot be written or read.
    pub fn disk_error(&self, error: io::Error) -> Error {
        let folders: Vec<_> = self.folders.iter().map(|folder| folder.to_string_lossy()).collect();
        Error::failed(format!("cannot keep state on the disk in '{}': {error}", folders.join(",")))
            .hint("make room there, or set 'io.tmp.dirs' to another folder")
            .during(Activity::KeepingState)
    }
}

impl Default for MemoryReservation {
    /// A reservation without a limit.
    fn default() -> Self {
        MemoryPool::new(usize::MAX, Vec::new()).reservation(String::new())
    }
}

impl MemoryReservation {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn resize(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.bytes, bytes);
        let used = self.pool.used.fetch_add(bytes.wrapping_sub(before), Relaxed) - before + bytes;
        self.pool.process.update(bytes.abs_diff(before), used, self.pool.limit, self.pool.full_allowance());
        self.pool.holders.fetch_add(usize::from(bytes > 0).wrapping_sub(usize::from(before > 0)), Relaxed);
        if bytes > before
            && used > self.pool.capacity()
            && (!self.should_spill(bytes) || self.is_crowded_out())
        {
            self.pool.pressure.notify_waiters();
        }
    }

    /// Whether the pool is full, and this operator should make room by spilling `spillable` of its bytes.
    /// Those with more than an equal share do so first. Too little is not worth a file.
    pub fn should_spill(&self, spillable: usize) -> bool {
        let (used, capacity) = (self.pool.used.load(Relaxed), self.pool.capacity());
        let share = capacity / self.pool.holders.load(Relaxed).max(1);
        used > capacity && spillable >= share / 4 && (self.bytes >= share || used - capacity > SLACK)
    }

    /// Whether the others alone hold too much, so that this operator should not even keep what it will need again.
    pub fn is_crowded_out(&self) -> bool {
        self.pool.used.load(Relaxed) - self.bytes > self.pool.ceiling()
    }

    /// Fails if `bytes` that must be in memory at once are far above the limit. `what` names them.
    pub fn check_fits(&self, bytes: usize, what: &str) -> Result<()> {
        if bytes <= self.pool.limit.saturating_add(SLACK) {
            return Ok(());
        }
        let (limit, size) = (format_bytes(self.pool.limit), format_bytes(bytes));
        let message = format!("{what} of {} needs {size}, and the memory limit is {limit}", self.operator);
        Err(Error::failed(message)
            .hint("raise 'table.exec.state.memory-limit'")
            .during(Activity::KeepingState))
    }
}

impl Drop for MemoryReservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}

fn format_bytes(bytes: usize) -> String {
    let (unit, name) = if bytes < 1 << 20 { (1 << 10, "kb") } else { (1 << 20, "mb") };
    format!("{:.1}{name}", bytes as f64 / f64::from(unit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_limit_keeps_room_free() {
        for (limit, capacity) in [(16 << 20, 16 << 20), (128 << 20, 100 << 20), (2048 << 20, 1540 << 20)] {
            let mut memory = MemoryPool::new(limit, Vec::new()).reservation(String::new());
            let spills = [capacity, capacity + 1].map(|bytes| {
                memory.resize(bytes);
                memory.should_spill(bytes)
            });
            assert_eq!(spills, [false, true]);
        }
    }

    #[test]
    fn operators_load_less_when_many_are_busy_or_the_pool_is_overfull() {
        let pool = MemoryPool::new(112 << 20, Vec::new());
        assert_eq!(pool.allowance(), 14 << 20);
        let busy = [(); 16].map(|()| pool.enter());
        assert_eq!(pool.allowance(), 2 << 20);
        drop(busy);
        let [mut large, mut small] = [(); 2].map(|()| pool.reservation(String::new()));
        large.resize(130 << 20);
        small.resize(1 << 20);
        assert_eq!(pool.allowance(), LEAST_ALLOWANCE);
        assert_eq!([large.is_crowded_out(), small.is_crowded_out()], [false, true]);
    }

    #[test]
    fn a_process_that_is_too_large_spills_from_half_of_the_limit() {
        static SIZE: AtomicUsize = AtomicUsize::new(0);
        let pool =
            MemoryPool::watching(ProcessMemory::new(|| Some(SIZE.load(Relaxed))), 800 << 20, Vec::new());
        let mut memory = pool.reservation(String::new());
        let spills = [(800, 450), (900, 460), (900, 400), (800, 470)].map(|(process, state)| {
            SIZE.store(process << 20, Relaxed);
            memory.resize(state << 20);
            memory.should_spill(state << 20)
        });
        assert_eq!(spills, [false, true, false, false]);
        assert!(resident_bytes().is_some() == cfg!(target_os = "linux"));
    }
}
