//! Limits how long a row of a watched folder waits for the file that has a value which its event left out.
//! The row is not in the table meanwhile, so without a limit it could stay missing unnoticed.

use std::collections::BTreeSet;

use super::entry::EventVersion;
use crate::state::StateKeys;

/// How long a row waits, in milliseconds, after the last event that is older than its own.
pub(super) const MAX_WAIT: i64 = 60_000;

/// The keys whose rows wait. One of them is timed at a time, since one is enough to fail the job.
#[derive(Default)]
pub(super) struct WaitingKeys {
    /// Those that are in memory.
    ids: BTreeSet<u32>,
    /// The key that is timed, the version of its row, and when its wait began. A spill changes its id.
    pub timed: Option<(Box<[u8]>, EventVersion, i64)>,
}

impl WaitingKeys {
    pub fn set(&mut self, id: u32, is_waiting: bool, keys: &StateKeys) {
        if is_waiting {
            self.ids.insert(id);
        } else if self.ids.remove(&id) {
            self.timed.take_if(|(timed, ..)| **timed == *keys.bytes(id));
        }
    }

    /// Called for each event. While older events arrive, the one with the value may be among those to come,
    /// so the wait begins again.
    pub fn observe(&mut self, version: &EventVersion) {
        self.timed.take_if(|(_, waiting, _)| *version < *waiting && !version.continues(waiting));
    }

    /// The key to check next.
    pub fn first(&self, keys: &StateKeys) -> Option<u32> {
        let is_next = |&id: &u32| self.timed.as_ref().is_none_or(|(timed, ..)| **timed == *keys.bytes(id));
        self.ids.iter().copied().find(is_next)
    }

    /// Whether the key that [`Self::first`] returned has waited too long.
    pub fn is_overdue(&mut self, id: u32, version: &EventVersion, keys: &StateKeys) -> bool {
        let start = || (keys.bytes(id).into(), version.clone(), keys.now);
        keys.now - self.timed.get_or_insert_with(start).2 >= MAX_WAIT
    }
}
