//! Finds the row on which a decode stage's operators have failed.
//!
//! Operators work on whole batches, and rows do not carry their line numbers. So after a failure,
//! halves of the batch are run through new copies of the operators until one row is left. That
//! works because these operators keep nothing from one batch to the next.

use std::ops::Range;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::message::Batch;
use crate::operator::{OperatorFactory, OperatorOutput};
use crate::plan::OperatorNode;

/// Runs rows through new copies of a decode stage's operators, to find the row that makes them fail.
pub(super) struct FailureReplay {
    /// The stage's nodes, parents first. The one that takes dead letters in place of rows is `None`.
    nodes: Vec<Option<ReplayStep>>,
}

/// An operator, and the index of the node whose output it takes.
type ReplayStep = (Arc<dyn OperatorFactory>, Option<usize>);

impl FailureReplay {
    pub fn new(nodes: &[OperatorNode]) -> Self {
        let node =
            |node: &OperatorNode| (!node.takes_dead_letters).then(|| (node.factory.clone(), node.parent));
        Self { nodes: nodes.iter().map(node).collect() }
    }

    /// The first row that fails by itself, and its error. It is the same wherever the batch was cut.
    pub async fn first_failure(&self, batch: &Batch) -> Option<(usize, Error)> {
        let mut rows = 0..batch.len as u32;
        while rows.len() > 1 {
            let middle = rows.start.midpoint(rows.end);
            let fails_early = self.run(batch, rows.start..middle).await.ok()?.is_some();
            rows = if fails_early { rows.start..middle } else { middle..rows.end };
        }
        let row = rows.clone().next()?;
        Some((row as usize, self.run(batch, rows).await.ok()??))
    }

    /// Returns the error that the given rows cause, if any. The call itself fails if it cannot tell, as when
    /// a lookup gets no response.
    async fn run(&self, batch: &Batch, rows: Range<u32>) -> Result<Option<Error>> {
        let mut outputs = vec![vec![batch.take(&Vec::from_iter(rows))?]];
        for node in &self.nodes {
            let mut out = OperatorOutput::default();
            if let Some((factory, parent)) = node {
                let (mut operator, input) = (factory.build()?, &outputs[parent.map_or(0, |node| node + 1)]);
                let mut outcome =
                    input.iter().try_for_each(|batch| operator.process(0, batch.clone(), &mut out));
                while outcome.is_ok() {
                    let Some(request) = operator.lookup_request() else { break };
                    let response = request.await?;
                    outcome = operator.on_lookup_response(response, &mut out);
                }
                if let Err(error) = outcome.and_then(|()| operator.flush(&mut out)) {
                    return Ok(Some(error));
                }
            }
            outputs.push(out.batches);
        }
        Ok(None)
    }
}
