//! The operators of one task, which hand each other batches by plain calls.

use std::sync::Arc;

use super::budget::{StateMemoryPool, StateReservation};
use crate::error::Result;
use crate::message::{Batch, MIN_WATERMARK};
use crate::metrics::{JobMetrics, Timer, WatermarkedTable};
use crate::operator::{Operator, OperatorOutput};
use crate::plan::OperatorNode;

pub(super) struct OperatorChain {
    operators: Vec<(Box<dyn Operator>, Vec<WatermarkedTable>)>,
    accounts: Vec<StateReservation>,
    /// Who takes the chain's input, and then who takes each operator's output.
    takers: Vec<Vec<Downstream>>,
    /// The operator that takes a decoder's dead letters.
    aside: Option<usize>,
    /// What has reached each outlet, until the driver ships it.
    pub outboxes: Vec<Outbox>,
    /// Whether a lookup has failed, which is no row's fault.
    pub lookup_failed: bool,
    metrics: Arc<JobMetrics>,
}

#[derive(Clone, Copy)]
enum Downstream {
    Operator(usize),
    Outbox(usize),
}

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
    /// `taps` names the node that fills each outbox; `None` is the chain's input.
    pub fn new(
        nodes: &[OperatorNode],
        taps: &[Option<usize>],
        metrics: Arc<JobMetrics>,
        budget: &Arc<StateMemoryPool>,
    ) -> Result<Self> {
        let mut takers = vec![Vec::new(); nodes.len() + 1];
        let operators = nodes
            .iter()
            .enumerate()
            .filter(|(_, node)| !node.takes_dead_letters)
            .map(|(index, node)| (node.parent, Downstream::Operator(index)));
        let outboxes = taps.iter().enumerate().map(|(index, tap)| (*tap, Downstream::Outbox(index)));
        operators
            .chain(outboxes)
            .for_each(|(giver, taker)| takers[giver.map_or(0, |node| node + 1)].push(taker));
        let build = |node: &OperatorNode| Ok((node.factory.build()?, node.timing.clone()));
        let operators = nodes.iter().map(build).collect::<Result<_>>()?;
        let accounts = nodes.iter().map(|node| budget.reservation(node)).collect();
        Ok(Self {
            operators,
            accounts,
            takers,
            aside: nodes.iter().position(|node| node.takes_dead_letters),
            outboxes: taps.iter().map(|_| Outbox::default()).collect(),
            lookup_failed: false,
            metrics,
        })
    }

    pub fn process(&mut self, port: usize, batch: Batch) -> Result<()> {
        if batch.len == 0 { Ok(()) } else { self.pass_batch(0, port, batch) }
    }

    /// Follows each batch of rows, and takes over their watermark, since any consumer may be the one
    /// to report a split's.
    pub fn process_dead_letters(&mut self, letters: Option<Batch>) -> Result<()> {
        let Some(index) = self.aside else { return Ok(()) };
        let watermark = self.outboxes.iter().map(|outbox| outbox.watermark).max();
        self.call(index, |operator, out| {
            out.watermark = watermark;
            letters.map_or(Ok(()), |letters| operator.process(0, letters, out))
        })
    }

    pub fn advance_watermark(&mut self, watermark: i64) -> Result<()> {
        self.pass_watermark(0, watermark)
    }

    pub fn flush(&mut self) -> Result<()> {
        (0..self.operators.len()).try_for_each(|index| self.call(index, |operator, out| operator.flush(out)))
    }

    /// Waits for the answers to all that the operators ask. Parents come first, so none is left.
    pub async fn complete_lookups(&mut self, blocked: &Timer) -> Result<()> {
        for index in 0..self.operators.len() {
            loop {
                let Some(question) = self.operators[index].0.lookup_request() else { break };
                let answer = blocked.waiting(question).await.inspect_err(|_| self.lookup_failed = true)?;
                self.call(index, |operator, out| operator.on_lookup_response(answer, out))?;
            }
        }
        Ok(())
    }

    pub fn needs_ticks(&self) -> bool {
        self.operators.iter().any(|(operator, _)| operator.needs_ticks())
    }

    pub fn tick(&mut self, now: i64) -> Result<()> {
        (0..self.operators.len())
            .try_for_each(|index| self.call(index, |operator, out| operator.tick(now, out)))
    }

    pub fn snapshot(&mut self) -> Result<Vec<Vec<Batch>>> {
        self.operators.iter_mut().map(|(operator, _)| operator.snapshot()).collect()
    }

    pub fn restore(&mut self, node: usize, tables: Vec<Batch>) -> Result<()> {
        self.operators[node].0.restore(tables)
    }

    fn pass_batch(&mut self, giver: usize, port: usize, batch: Batch) -> Result<()> {
        for (taker, batch) in std::iter::repeat_n(batch, self.takers[giver].len()).enumerate() {
            match self.takers[giver][taker] {
                Downstream::Operator(index) => {
                    self.call(index, |operator, out| operator.process(port, batch, out))?
                }
                Downstream::Outbox(index) => self.outboxes[index].batches.push(batch),
            }
        }
        Ok(())
    }

    fn pass_watermark(&mut self, giver: usize, watermark: i64) -> Result<()> {
        for taker in 0..self.takers[giver].len() {
            match self.takers[giver][taker] {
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
        self.accounts[index].try_resize(operator.state_bytes())?;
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
