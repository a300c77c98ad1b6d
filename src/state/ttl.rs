//! `table.exec.state.ttl`: which keys have not been written for too long.

use std::time::Duration;

use super::occupied_bytes;

const UNUSED: i64 = i64::MAX;

/// The last write to each id of a [`KeyInterner`](super::KeyInterner), by the wall clock. Free without a TTL.
pub(crate) struct TtlTracker {
    ttl: Option<i64>,
    written: Vec<i64>,
    /// The writes since the last tick, which get the next tick's time, so that none expires early.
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

    pub fn touch(&mut self, id: u32) {
        if self.ttl.is_some() {
            self.fresh.push(id);
        }
    }

    /// The ids whose time is up, each once. An id may be among them whose key is already gone.
    pub fn tick(&mut self, now: i64) -> Vec<u32> {
        let Some(ttl) = self.ttl else { return Vec::new() };
        for id in self.fresh.drain(..) {
            self.written.resize(self.written.len().max(id as usize + 1), UNUSED);
            self.written[id as usize] = now;
        }
        if now < self.next_sweep {
            return Vec::new();
        }
        // A sweep visits every id, so state may outlive its TTL by an eighth.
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
