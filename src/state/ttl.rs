//! Implements `table.exec.state.ttl` by finding the ids that have not been written for too long.
//!
//! An operator calls `touch` whenever it writes an id, and `tick` whenever it is told the time. It then
//! deletes the state of the ids that `tick` returns.

use std::time::Duration;

use super::occupied_bytes;

const UNUSED: i64 = i64::MAX;

/// The wall-clock time of the last write to each key id or row id. Without a TTL it records nothing.
pub(crate) struct TtlTracker {
    ttl: Option<i64>,
    written: Vec<i64>,
    /// The ids written since the last tick. They get the time of the next tick, so that none expires early.
    fresh: Vec<u32>,
    next_sweep: i64,
}

impl TtlTracker {
    pub fn new(ttl: Option<Duration>) -> Self {
        Self {
            ttl: ttl.map(|ttl| ttl.as_millis() as i64),
            written: Vec::new(),
            fresh: Vec::new(),
            next_sweep: 0,
        }
    }

    pub fn is_enabled(&self) -> bool {
        self.ttl.is_some()
    }

    pub fn size(&self) -> usize {
        occupied_bytes(&self.written) + occupied_bytes(&self.fresh)
    }

    /// Records that the state of `id` has just been written.
    pub fn touch(&mut self, id: u32) {
        if self.ttl.is_some() {
            self.fresh.push(id);
        }
    }

    /// Returns each id that has expired, once. The caller may already have removed some of them.
    pub fn tick(&mut self, now: i64) -> Vec<u32> {
        let Some(ttl) = self.ttl else { return Vec::new() };
        for id in self.fresh.drain(..) {
            self.written.resize(self.written.len().max(id as usize + 1), UNUSED);
            self.written[id as usize] = now;
        }
        if now < self.next_sweep {
            return Vec::new();
        }
        // A sweep visits every id, so sweeps are spaced out. State may therefore outlive its TTL by an
        // eighth.
        self.next_sweep = now + ttl / 8;
        let expired = (0..).zip(&mut self.written).filter(|(_, written)| **written <= now - ttl);
        expired
            .map(|(id, written)| {
                *written = UNUSED;
                id
            })
            .collect()
    }
}
