//! The description of a rank operator: which rows of each partition are wanted, and when they are emitted.

use std::ops::RangeInclusive;
use std::time::Duration;

use arrow::datatypes::DataType;

use crate::algebra::SortKey;
use crate::function::Expr;
use crate::operator::RowTime;

/// The factory of the rank operator.
#[derive(Clone, Debug)]
pub(crate) struct Rank {
    pub types: Vec<DataType>,
    /// The columns by which a retraction finds its row, or `None` if the input only inserts.
    pub retraction_key: Option<Vec<usize>>,
    pub partition: Vec<usize>,
    pub order: Vec<SortKey>,
    /// Whether the later arrival ranks first when two rows are equal in `order`.
    pub newest_first: bool,
    pub numbering: RankFunction,
    /// The ranks that are in the result, counted from 1.
    pub ranks: RangeInclusive<u64>,
    /// A `BIGINT` expression of each row. If it is given, a partition's ranks end at its greatest value among
    /// the partition's rows, or at 1 if that is more. A later filter compares each row with its own value.
    pub bound: Option<Expr>,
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
    /// When the partition's window closes or, if there is no window, when the input ends.
    Final(Option<RowTime>),
    /// When the watermark reaches the partition's earliest row or, without an event time, at once. Later rows
    /// of the partition are ignored.
    First(Option<RowTime>),
}
