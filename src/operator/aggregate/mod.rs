//! `GROUP BY` without a window, computed in two steps.
//!
//! [`PreAggregate`] runs in the task that produced a batch, and reduces the batch to one partial result for
//! each group. After a hash exchange, [`GroupAggregate`] merges the partial results into its state and emits
//! the changes to each group's row. A hot key therefore costs the task that owns it only one row for each
//! batch. Window aggregates use the same first step.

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

/// The keys and the aggregate calls of a `GROUP BY`. The input rows start with the key columns.
#[derive(Clone, Debug)]
pub(crate) struct Aggregation {
    pub keys: Vec<DataType>,
    /// The aggregate calls. Each argument is a column, unless the function needs a constant there.
    pub calls: Vec<AggregateCall>,
    /// Whether the input can contain retractions.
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
