//! A place in a partition, and how a checkpoint keeps it.

use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use crate::message::SplitOffset;

/// An offset alone does not name a message: a topic can be deleted and made again, and after an
/// unclean election another leader writes other messages at the same offsets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct PartitionCursor {
    /// The next offset to read.
    pub offset: i64,
    /// The epoch of the leader that stored the message before it, or -1.
    pub leader_epoch: i32,
    /// A digest of the topic's id, or 0 if that is unknown.
    pub topic: u32,
}

pub(super) fn topic_digest(id: Uuid) -> u32 {
    if id.is_nil() { 0 } else { (xxh3_64(id.as_bytes()) as u32).max(1) }
}

impl PartitionCursor {
    /// The split offset keeps the `stop` of a bounded scan too, so that a job that resumes ends where it
    /// would have. `docs/checkpoints.md` describes its fields, in which 0 stands for none.
    pub fn split_offset(self, stop: Option<i64>) -> SplitOffset {
        SplitOffset {
            offset: self.offset as u64,
            mark: stop.map_or(0, |stop| stop as u64 + 1),
            digest: u64::from(self.topic) << 32 | u64::from(self.leader_epoch.max(-1).wrapping_add(1) as u32),
        }
    }

    /// The cursor and the stop that a split offset was made of.
    pub fn restore(split_offset: SplitOffset) -> (Self, Option<i64>) {
        let SplitOffset { offset, mark, digest } = split_offset;
        let cursor = Self {
            offset: offset as i64,
            leader_epoch: (digest as i32).wrapping_sub(1),
            topic: (digest >> 32) as u32,
        };
        (cursor, mark.checked_sub(1).map(|stop| stop as i64))
    }
}
