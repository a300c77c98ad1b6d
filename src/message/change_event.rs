//! The columns that follow a row of a change stream with a primary key, until it is applied by key.

use crate::types::{Field, Kind};

/// When the connector handled the change, in epoch milliseconds, if the event says.
pub(crate) const TIME: usize = 0;
/// Whether the row is from a snapshot of the table.
pub(crate) const IS_SNAPSHOT: usize = 1;
/// Whether an old row may hold only its key.
pub(crate) const IS_SPARSE: usize = 2;
/// The columns that hold no value because theirs did not change. Each is a little-endian `u32` that
/// counts among the columns that the format decodes.
pub(crate) const UNCHANGED: usize = 3;
/// Bytes that tell the table's splits apart, and sort them from the oldest to the newest. The format
/// gives the columns before this one, and the table adds it.
pub(crate) const SPLIT: usize = 4;
/// Where the split's name starts in those bytes, after the time at which a watched file was written.
pub(crate) const SPLIT_NAME: usize = size_of::<i64>();

pub(crate) fn fields() -> [Field; 5] {
    [
        ("$time", Kind::BigInt),
        ("$snapshot", Kind::Boolean),
        ("$sparse", Kind::Boolean),
        ("$unchanged", Kind::BYTES),
        ("$split", Kind::BYTES),
    ]
    .map(|(name, kind)| Field::new(name, kind.nullable()))
}
