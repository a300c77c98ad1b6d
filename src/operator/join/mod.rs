//! Joins. They differ in how they find a row's candidates and in how long they keep it; testing
//! the candidates and emitting the result is the same for all that keep rows, and is in [`matcher`].

mod interval;
mod lookup;
mod lookup_replay;
mod matcher;
mod regular;
mod temporal;
#[cfg(test)]
mod tests;
mod time_index;

use arrow::datatypes::DataType;

pub(crate) use interval::IntervalJoin;
pub(crate) use lookup::LookupJoin;
pub(crate) use lookup_replay::LookupReplay;
pub(crate) use regular::RegularJoin;
pub(crate) use temporal::TemporalJoin;

use crate::function::Expr;

/// A semi or anti join has only its left side's columns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    Semi,
    Anti,
}

impl JoinKind {
    /// Whether the result has the rows of a side that match nothing.
    pub fn keeps_unmatched(self, port: usize) -> bool {
        matches!((self, port), (Self::Left | Self::Anti, 0) | (Self::Right, 1) | (Self::Full, _))
    }

    /// Whether the result has the pairs that match, rather than only left rows.
    pub fn has_pairs(self) -> bool {
        !matches!(self, Self::Semi | Self::Anti)
    }
}

/// Which rows match, and what becomes of them.
#[derive(Clone, Debug)]
pub(crate) struct JoinSpec {
    pub kind: JoinKind,
    pub sides: [JoinSide; 2],
    /// For each pair of keys, whether NULL equals NULL.
    pub null_safe: Vec<bool>,
    /// What must hold besides, over the left side's columns and then the right side's.
    pub residual: Option<Expr>,
}

#[derive(Clone, Debug)]
pub(crate) struct JoinSide {
    pub types: Vec<DataType>,
    pub keys: Vec<usize>,
    /// How many of its columns, from the first, are in the result.
    pub width: usize,
    /// The columns by which a retraction names its row, unless there are only inserts.
    pub retraction_key: Option<Vec<usize>>,
}
