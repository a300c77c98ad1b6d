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

/// What an operator's state has gained during a watermark. The pool would otherwise learn of it only afterwards.
pub(crate) struct Growth {
    start: usize,
    pub memory: MemoryReservation,
}

impl Growth {
    pub fn new(operator: &str, state_bytes: usize, keys: &StateKeys) -> Self {
        Self { start: state_bytes, memory: keys.store.pool().reservation(operator.to_owned()) }
    }

    /// Reserves what the state has gained, and returns that.
    pub fn reserve(&mut self, state_bytes: usize) -> usize {
        let grown = state_bytes.saturating_sub(self.start);
        self.memory.resize(grown);
        grown
    }

    /// Whether the operator must return now, with some of its work done. It is then spilled, and the keys that are
    /// still due get the watermark again.
    pub fn must_pause(&mut self, state_bytes: usize, keys: &mut StateKeys) -> bool {
        let (grown, pool) = (self.reserve(state_bytes), &self.memory.pool);
        if keys.pause == Pause::Allowed && pool.is_full() && grown > pool.allowance() {
            keys.pause = Pause::Taken;
        }
        keys.pause == Pause::Taken
    }
}
