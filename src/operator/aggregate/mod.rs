//! `GROUP BY`, in two steps: each batch is reduced where it is, and the partial results are merged
//! after a hash exchange. A hot key thus costs its task one row for each batch.

mod grouping;
mod merge;
mod partial;
#[cfg(test)]
pub(super) mod tests;

use arrow::datatypes::DataType;

pub(crate) use self::merge::GroupAggregate;
pub(crate) use self::partial::PreAggregate;
use super::accumulator::{Accumulators, RetractionMode};
use crate::error::Result;
use crate::function::AggregateCall;

/// What to compute over rows that start with their keys.
#[derive(Clone, Debug)]
pub(crate) struct Aggregation {
    pub keys: Vec<DataType>,
    /// Each of their arguments is a column, unless the function needs a constant there.
    pub calls: Vec<AggregateCall>,
    /// Whether the rows can be retracted.
    pub retracts: bool,
}

impl Aggregation {
    pub(super) fn accumulators(&self) -> Result<Accumulators> {
        Accumulators::new(
            &self.calls,
            if self.retracts { RetractionMode::Retractions } else { RetractionMode::Inserts },
        )
    }
}
