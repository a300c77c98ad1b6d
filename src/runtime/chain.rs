//! Runs the operators of one task. They form a tree, and each passes its output to the next by a direct call.
//! What the task sends on collects in an [`Outbox`] for each outgoing edge.

use std::sync::Arc;

use super::budget::{StateMemoryPool, StateReservation};
use crate::error::Result;
use crate::message::{Batch, MIN_WATERMARK};
use crate::metrics::{JobMetrics, Timer, WatermarkedTable};
use crate::operator::{Operator, OperatorOutput};
use crate::plan::OperatorNode;

/// One task's operators, ordered so that each comes after the one that feeds it.
pub(super) struct OperatorChain {
    operators: Vec<(Box<dyn Operator>, Vec<WatermarkedTable>)>,
    reservations: Vec<StateReservation>,
    /// Entry 0 lists the consumers of the chain's input, and entry `i + 1` those of operator `i`.
    consumers: Vec<Vec<Downstream>>,
    /// The operator that takes a decoder's dead letters.
    dead_letter_operator: Option<usize>,
    /// The output for each result partition, until the task sends it.
    pub outboxes: Vec<Outbox>,
    /// Whether a lookup has failed. Such an error is not caused by any one row.
    pub lookup_failed: bool,
    metrics: Arc<JobMetrics>,
}

#[derive(Clone, Copy)]
enum Downstream {
    Operator(usize),
    Outbox(usize),
}

/// The rows that wait to be sent over one edge.
pub(super) struct Outbox {
    pub batches: Vec<Batch>,
    /// The watermark that follows them.
    pub watermark: i64,
}

impl Default for Outbox {
    fn default() -> Self {
        Self { batches: Vec::new(), watermark: MIN_WATERMARK }
    }
}

impl OperatorChain {
    /// `output_points` has, for each outbox, the node that fills it. `None` stands for the chain's input.
    pub fn new(
        nodes: &[OperatorNode],
        output_points: &[Option<usize>],
        metrics: Arc<JobMetrics>,
        memory_pool: &Arc<StateMemoryPool>,
    ) -> Result<Self> {
        let mut consumers = vec![Vec::new(); nodes.len() + 1];
        let operators = nodes
            .iter()
            .enumerate()
            .filter(|(_, node)| !node.takes_dead_letters)
            .map(|(index, node)| (node.parent, Downstream::Operator(index)));
        let outboxes = output_points
            .iter()
            .enumerate()
            .map(|(index, output_point)| (*output_point, Downstream::Outbox(index)));
        operators
            .chain(outboxes)
            .for_each(|(producer, consumer)| consumers[producer.map_or(0, |node| node + 1)].push(consumer));
        let build = |node: &OperatorNode| Ok((node.factory.build()?, node.timing.clone()));
        let operators = nodes.iter().map(build).collect::<Result<_>>()?;
        let reservations = nodes.iter().map(|node| memory_pool.reservation(node)).collect();
        Ok(Self {
            operators,
            reservations,
            consumers,
            dead_letter_operator: nodes.iter().position(|node| node.takes_dead_letters),
            outboxes: output_points.iter().map(|_| Outbox::default()).collect(),
            lookup_failed: false,
            metrics,
        })
    }

    /// Runs a batch through the operators. `port` tells the inputs of a join apart.
    pub fn process(&mut self, port: usize, batch: Batch) -> Result<()> {
        if batch.len == 0 { Ok(()) } else { self.pass_batch(0, port, batch) }
    }

    /// Passes on a raw batch's dead letters, if it has any. It is called after each batch of rows, and gives
    /// the dead letters' edge the watermark of those rows, since any consumer may be the one that reports the
    /// split's watermark.
    pub fn process_dead_letters(&mut self, dead_letters: Option<Batch>) -> Result<()> {
        let Some(index) = self.dead_letter_operator else { return Ok(()) };
        let watermark = self.outboxes.iter().map(|outbox| outbox.watermark).max();
        self.call(index, |operator, out| {
            out.watermark = watermark;
            dead_letters.map_or(Ok(()), |dead_letters| operator.process(0, dead_letters, out))
        })
    }

    pub fn advance_watermark(&mut self, watermark: i64) -> Result<()> {
        self.pass_watermark(0, watermark)
    }

    /// Has each operator emit the changes that it has accumulated.
    pub fn flush(&mut self) -> Result<()> {
        (0..self.operators.len()).try_for_each(|index| self.call(index, |operator, out| operator.flush(out)))
    }

    /// Serves the operators' lookup requests, and waits for each response. Parents come before their
    /// children, so one pass leaves no request open.
    pub async fn complete_lookups(&mut self, blocked: &Timer) -> Result<()> {
        for index in 0..self.operators.len() {
            loop {
                let Some(request) = self.operators[index].0.lookup_request() else { break };
                let response = blocked.waiting(request).await.inspect_err(|_| self.lookup_failed = true)?;
                self.call(index, |operator, out| operator.on_lookup_response(response, out))?;
            }
        }
        Ok(())
    }

    /// Whether any operator follows the wall clock.
    pub fn needs_ticks(&self) -> bool {
        self.operators.iter().any(|(operator, _)| operator.needs_ticks())
    }

    pub fn tick(&mut self, now: i64) -> Result<()> {
        (0..self.operators.len())
            .try_for_each(|index| self.call(index, |operator, out| operator.tick(now, out)))
    }

    /// The state of each operator, as tables.
    pub fn snapshot(&mut self) -> Result<Vec<Vec<Batch>>> {
        self.operators.iter_mut().map(|(operator, _)| operator.snapshot()).collect()
    }

    pub fn restore(&mut self, node: usize, tables: Vec<Batch>) -> Result<()> {
        self.operators[node].0.restore(tables)
    }

    fn pass_batch(&mut self, producer: usize, port: usize, batch: Batch) -> Result<()> {
        for (consumer, batch) in std::iter::repeat_n(batch, self.consumers[producer].len()).enumerate() {
            match self.consumers[producer][consumer] {
                Downstream::Operator(index) => {
                    self.call(index, |operator, out| operator.process(port, batch, out))?
                }
                Downstream::Outbox(index) => self.outboxes[index].batches.push(batch),
            }
        }
        Ok(())
    }

    fn pass_watermark(&mut self, producer: usize, watermark: i64) -> Result<()> {
        for consumer in 0..self.consumers[producer].len() {
            match self.consumers[producer][consumer] {
                Downstream::Operator(index) => self.call(index, |operator, out| {
                    operator.flush(out)?;
                    let next = operator.advance_watermark(watermark, out)?;
                    out.watermark = out.watermark.max(Some(next));
                    Ok(())
                })?,
                Downstream::Outbox(index) => {
                    self.outboxes[index].watermark = watermark.max(self.outboxes[index].watermark)
                }
            }
        }
        Ok(())
    }

    /// Calls an operator, and passes on what it produces.
    fn call(
        &mut self,
        index: usize,
        call: impl FnOnce(&mut dyn Operator, &mut OperatorOutput) -> Result<()>,
    ) -> Result<()> {
        let (operator, timing) = &mut self.operators[index];
        let mut out = OperatorOutput::default();
        call(operator.as_mut(), &mut out)?;
        self.reservations[index].try_resize(operator.state_bytes())?;
        if out.late_rows > 0 {
            self.metrics.losses.late(timing, out.late_rows, out.lateness);
        }
        if out.stray_retractions > 0 {
            self.metrics.losses.stray_retractions.add(out.stray_retractions);
        }
        if out.dropped_rows > 0 {
            self.metrics.losses.dropped(out.dropped_rows, out.drop_reason);
        }
        out.batches.into_iter().try_for_each(|batch| self.pass_batch(index + 1, 0, batch))?;
        out.watermark
            .filter(|&watermark| watermark > MIN_WATERMARK)
            .map_or(Ok(()), |next| self.pass_watermark(index + 1, next))
    }
}
