//! Watches the size of the process while the state is near its limit, since the sizes of state are only estimates.
//!
//! The allocator keeps freed memory for a while, which is faster, and is first told to give that back. If the process
//! is still too large, the pool spills sooner.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// Memory is given back whenever the state has grown or shrunk by this much.
const STATE_STEP: usize = 32 << 20;
/// Many tasks can take turns at growing and spilling while their sum stays the same. So the size of the process is
/// read whenever they have done so by this much.
const TURNOVER_STEP: usize = 4 << 20;
/// The process is too large once what operators may load would take it this far past the limit.
const MARGIN: usize = 192 << 20;

#[derive(Default)]
pub(super) struct ProcessMemory {
    /// Reads the size of the process.
    read: Option<fn() -> Option<usize>>,
    turnover: AtomicUsize,
    /// The sizes of the state and of the process when memory was last given back.
    state: AtomicUsize,
    process: AtomicUsize,
    is_too_large: AtomicBool,
}

impl ProcessMemory {
    pub fn new(read: fn() -> Option<usize>) -> Self {
        Self { read: Some(read), ..Self::default() }
    }

    pub fn is_too_large(&self) -> bool {
        self.is_too_large.load(Relaxed)
    }

    /// Called when the state has changed by `change` bytes, and now has `used`. Operators may yet load `allowance`.
    pub fn update(&self, change: usize, used: usize, limit: usize, allowance: usize) {
        let before = self.state.load(Relaxed);
        if before.max(used) <= limit / 2 {
            return;
        }
        let has_moved = before.abs_diff(used) >= STATE_STEP;
        if !has_moved && self.turnover.fetch_add(change, Relaxed) % TURNOVER_STEP + change < TURNOVER_STEP {
            return;
        }
        let read = || self.read.and_then(|read| read()).unwrap_or(0);
        let (mut size, most) = (read(), (limit - allowance).saturating_add(MARGIN));
        if has_moved || size > most.max(self.process.load(Relaxed) + TURNOVER_STEP) {
            // Only the binary knows its allocator.
            #[cfg(feature = "cli")]
            mimalloc::collect(true);
            size = read();
            self.state.store(used, Relaxed);
            self.process.store(size, Relaxed);
        }
        self.is_too_large.store(size > most, Relaxed);
    }
}

/// The memory of this process, if it runs on Linux.
pub(super) fn resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes: usize = status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kilobytes << 10)
}
