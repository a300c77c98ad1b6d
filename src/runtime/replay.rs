//! Finds the row on which a decode stage's operators have failed.
//!
//! Operators work on whole batches, and rows do not carry their line numbers. So after a failure,
//! halves of the batch are run through new copies of the operators until one row is left. That
//! works because these operators keep nothing from one batch to the next.

use std::ops::Range;

use super::chain::{ChainOutputs, OperatorChain};
use crate::error::{Error, Result};
use crate::message::Batch;
use crate::plan::OperatorNode;
use crate::state::MemoryPool;

/// Runs rows through new copies of a decode stage's operators, to find the row that makes them fail.
pub(super) struct FailureReplay(pub Vec<OperatorNode>);

impl FailureReplay {
    /// The first row that fails by itself, and its error. It is the same wherever the batch was cut.
    pub async fn first_failure(&self, batch: &Batch) -> Option<(usize, Error)> {
        let mut rows = 0..batch.len;
        while rows.len() > 1 {
            let middle = rows.start.midpoint(rows.end);
            let fails_early = self.run(batch, rows.start..middle).await.ok()?.is_some();
            rows = if fails_early { rows.start..middle } else { middle..rows.end };
        }
        let row = rows.clone().next()?;
        Some((row, self.run(batch, rows).await.ok()??))
    }

    /// Returns the error that the given rows cause, if any. The call itself fails if it cannot tell, as when
    /// a lookup gets no response.
    async fn run(&self, batch: &Batch, rows: Range<usize>) -> Result<Option<Error>> {
        let pool = MemoryPool::new(usize::MAX, Vec::new());
        let mut chain = OperatorChain::new(&self.0, &[], ChainOutputs::default(), &pool)?;
        match chain.process(0, batch.slice(rows)).await {
            Err(error) if chain.outputs.lookup_failed => Err(error),
            outcome => Ok(outcome.err()),
        }
    }
}
