//! Which rows of each partition are wanted, and when.

use std::ops::RangeInclusive;
use std::time::Duration;

use arrow::datatypes::DataType;

use crate::algebra::SortKey;
use crate::operator::RowTime;

#[derive(Clone, Debug)]
pub(crate) struct Rank {
    pub types: Vec<DataType>,
    /// The columns by which a retraction names its row, unless there are only inserts.
    pub retraction_key: Option<Vec<usize>>,
    pub partition: Vec<usize>,
    pub order: Vec<SortKey>,
    /// Whether of two rows that `order` does not tell apart, the one that arrives later goes first.
    pub newest_first: bool,
    pub numbering: RankFunction,
    /// The ranks that are in the result, counted from 1.
    pub ranks: RangeInclusive<u64>,
    /// Whether each row is followed by its rank, as a `BIGINT`.
    pub numbered: bool,
    pub emit_mode: EmitMode,
    pub ttl: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RankFunction {
    RowNumber,
    Rank,
    DenseRank,
}

/// When a partition's rows are emitted. Only `Changes` retracts.
#[derive(Clone, Copy, Debug)]
pub(crate) enum EmitMode {
    /// At each flush, as the net change since the last.
    Changes,
    /// When its window closes or, without one, when the input ends.
    Final(Option<RowTime>),
    /// When the watermark reaches its earliest row or, without an event time, at once. Its later
    /// rows are ignored.
    First(Option<RowTime>),
}
