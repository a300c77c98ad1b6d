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

use crate::algebra::JoinKind;
use crate::function::Expr;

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
