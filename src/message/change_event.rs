//! The hidden columns of a change stream, such as Debezium's, whose table has a primary key.
//!
//! They follow each row's own columns from the decoder to the operator that applies the changes by key. The
//! constants are their positions.

use crate::types::{Field, Kind};

/// The time at which the connector handled the change, in epoch milliseconds, if the event has it.
pub(crate) const TIME: usize = 0;
/// Whether the row is from a snapshot of the table.
pub(crate) const IS_SNAPSHOT: usize = 1;
/// Whether an old row seems to hold only its key. It is NULL if the row looks whole, but its other values may
/// be the columns' defaults.
pub(crate) const IS_SPARSE: usize = 2;
/// The list of columns that the event omits because their values did not change. Each entry is a
/// little-endian `u32`, an index into the columns that the format decodes.
pub(crate) const UNCHANGED: usize = 3;
/// Bytes that tell the table's splits apart, and sort them from the oldest to the newest. The format
/// gives the columns before this one, and the table adds it.
pub(crate) const SPLIT: usize = 4;
/// Where the split's name starts in those bytes, after the time at which a file was written.
pub(crate) const SPLIT_NAME: usize = size_of::<i64>();

/// The names and types of the hidden columns, in order.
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
