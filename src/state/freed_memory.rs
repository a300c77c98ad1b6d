//! Decides when the allocator must give freed memory back. It otherwise keeps that for a while, which is faster.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Near the limit, memory is given back whenever the state has grown or shrunk by this much.
const STATE_STEP: usize = 32 << 20;
/// Many tasks can take turns at growing and spilling while their sum stays the same. So the size of the process is
/// read too, whenever they have done so by this much.
const TURNOVER_STEP: usize = 4 << 20;
/// Memory is then given back if the process is this far above the limit, and has grown since the last time.
const PROCESS_MARGIN: usize = 192 << 20;

#[derive(Default)]
pub(super) struct FreedMemory {
    turnover: AtomicUsize,
    /// The sizes of the state and of the process when memory was last given back.
    state: AtomicUsize,
    process: AtomicUsize,
}

impl FreedMemory {
    /// Called when the state has changed by `change` bytes, and now has `used`.
    pub fn release_if_due(&self, change: usize, used: usize, limit: usize) {
        let before = self.state.load(Relaxed);
        if before.max(used) > limit / 2
            && (before.abs_diff(used) >= STATE_STEP || self.is_process_large(change, limit))
        {
            self.state.store(used, Relaxed);
            // Only the binary knows its allocator.
            #[cfg(feature = "cli")]
            mimalloc::collect(true);
            self.process.store(resident_bytes().unwrap_or(0), Relaxed);
        }
    }

    fn is_process_large(&self, change: usize, limit: usize) -> bool {
        let turnover = self.turnover.fetch_add(change, Relaxed);
        let most = limit.saturating_add(PROCESS_MARGIN).max(self.process.load(Relaxed) + TURNOVER_STEP);
        turnover % TURNOVER_STEP + change >= TURNOVER_STEP && resident_bytes() > Some(most)
    }
}

/// The memory of this process, if it runs on Linux.
fn resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes: usize = status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kilobytes << 10)
}
