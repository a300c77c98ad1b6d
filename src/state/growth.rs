//! Lets an operator stop in the middle of a watermark that makes its state grow, so that a spill can come between.

use super::{MemoryReservation, StateKeys};

/// Only the first operator that gets a watermark may pause. It can have nearly all of the memory, and the later ones
/// have little. They might also pause for ever, since a pattern repeats some of its work after a spill.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pause {
    Forbidden,
    Allowed,
    Taken,
}

/// What an operator's state has gained since it began to handle a watermark.
pub(crate) struct Growth {
    start: usize,
    memory: MemoryReservation,
}

impl Growth {
    pub fn new(state_bytes: usize, keys: &StateKeys) -> Self {
        Self { start: state_bytes, memory: keys.store.pool().reservation(String::new()) }
    }

    /// Whether the operator must return now, with some of its work done. It is then spilled, and the keys that are
    /// still due get the watermark again.
    pub fn must_pause(&mut self, state_bytes: usize, keys: &mut StateKeys) -> bool {
        self.memory.resize(state_bytes.saturating_sub(self.start));
        let pool = &self.memory.pool;
        if keys.pause == Pause::Allowed && pool.is_full() && self.memory.bytes() > pool.allowance() {
            keys.pause = Pause::Taken;
        }
        keys.pause == Pause::Taken
    }
}
