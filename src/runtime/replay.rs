//! Finds the row on which a decode stage's operators have failed.
//!
//! Operators work on whole batches, and rows do not carry their line numbers. So after a failure,
//! halves of the batch are run through new copies of the operators until one row is left. That
//! works because these operators keep nothing from one batch to the next.

use std::ops::Range;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::message::Batch;
use crate::operator::{Blueprint, Output};
use crate::plan::Node;

pub(super) struct Replay {
    /// The stage's nodes, parents first. The one that takes dead letters in place of rows is `None`.
    nodes: Vec<Option<Step>>,
}

/// An operator, and the index of the node whose output it takes.
type Step = (Arc<dyn Blueprint>, Option<usize>);

impl Replay {
    pub fn new(nodes: &[Node]) -> Self {
        let node = |node: &Node| (!node.aside).then(|| (node.blueprint.clone(), node.parent));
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

    /// The error that some rows meet, if any. It fails itself if it cannot tell, as when a lookup
    /// gets no answer.
    async fn run(&self, batch: &Batch, rows: Range<u32>) -> Result<Option<Error>> {
        let mut outputs = vec![vec![batch.take(&Vec::from_iter(rows))?]];
        for node in &self.nodes {
            let mut out = Output::default();
            if let Some((blueprint, parent)) = node {
                let (mut operator, input) = (blueprint.build()?, &outputs[parent.map_or(0, |node| node + 1)]);
                let mut outcome =
                    input.iter().try_for_each(|batch| operator.process(0, batch.clone(), &mut out));
                while outcome.is_ok() {
                    let Some(question) = operator.question() else { break };
                    let answer = question.await?;
                    outcome = operator.hear(answer, &mut out);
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
