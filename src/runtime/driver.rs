//! The loops of the tasks behind an exchange of rows. They own all waiting; operators do none.

use std::time::Duration;

use futures::FutureExt;
use tokio::time::{Instant, timeout_at};

use super::chain::Chain;
use super::inlet::{Delivery, Inlet};
use super::link::{Barrier, Report, TaskState};
use super::outlet::Outlet;
use crate::error::Result;
use crate::message::{DAWN, END, Writer};

/// How often an operator that follows the wall clock is told the time.
const TICK: Duration = Duration::from_millis(25);
/// The most pages to take before results and watermarks must go out.
const PAGES_PER_FLUSH: usize = 16;
/// How much a writer may hold before it asks for a checkpoint. If the job's state is larger, it may hold
/// as much as that, so that early checkpoints cost no more than the output does.
const HELD_BYTES: usize = 32 << 20;

pub(super) struct ComputeTask {
    inlet: Inlet,
    chain: Chain,
    outlets: Vec<Outlet>,
    /// Whether results can wait for the end.
    batch_mode: bool,
    /// The last watermark that the operators were told.
    watermark: i64,
    next_tick: Option<Instant>,
}

impl ComputeTask {
    /// A task that `had_ended` before a checkpoint has said all that it has to say.
    pub fn new(
        inlet: Inlet,
        mut chain: Chain,
        outlets: Vec<Outlet>,
        batch_mode: bool,
        had_ended: bool,
    ) -> Self {
        let watermark = if had_ended { END } else { DAWN };
        chain.outboxes.iter_mut().for_each(|outbox| outbox.watermark = watermark);
        let next_tick = chain.needs_ticks().then(Instant::now);
        Self { inlet, chain, outlets, batch_mode, watermark, next_tick }
    }

    pub async fn run(mut self) -> Result<()> {
        // It settles first, so that restored operators know their watermark before any row.
        let mut pages = PAGES_PER_FLUSH;
        loop {
            let at_hand = if pages < PAGES_PER_FLUSH { self.inlet.next().now_or_never() } else { None };
            let next = match at_hand {
                Some(next) => next,
                None => {
                    pages = 0;
                    self.settle(!self.batch_mode).await?;
                    tokio::task::yield_now().await;
                    match self.next_tick.filter(|_| !self.has_ended()) {
                        Some(tick) => match timeout_at(tick, self.inlet.next()).await {
                            Ok(next) => next,
                            Err(_) => continue,
                        },
                        None => self.inlet.next().await,
                    }
                }
            };
            pages += 1;
            match next? {
                // After a LIMIT there is more input, and its producers may have others to serve.
                Some(Delivery::Rows { .. }) if self.has_ended() => {}
                Some(Delivery::Rows { port, batches }) => {
                    batches?.into_iter().try_for_each(|batch| self.chain.process(port, batch))?;
                    self.ship(false).await?;
                }
                Some(Delivery::Barrier(barrier)) => {
                    self.checkpoint(barrier).await?;
                    if barrier.last {
                        break;
                    }
                }
                None => break self.settle(true).await?,
            }
        }
        self.outlets.iter().for_each(Outlet::finish);
        Ok(())
    }

    /// Brings the operators up to the watermark and the clock, and sends on what they say.
    async fn settle(&mut self, flush: bool) -> Result<()> {
        if self.has_ended() {
            return Ok(());
        }
        if self.inlet.reorderer.watermark() > self.watermark {
            self.watermark = self.inlet.reorderer.watermark();
            self.chain.advance(self.watermark)?;
        }
        if flush {
            self.chain.flush()?;
        }
        if self.next_tick.is_some_and(|tick| self.watermark < END && tick <= Instant::now()) {
            self.next_tick = Some(Instant::now() + TICK);
            self.chain.tick(chrono::Utc::now().timestamp_millis())?;
        }
        self.ship(self.inlet.reorderer.is_idle()).await
    }

    async fn checkpoint(&mut self, barrier: Barrier) -> Result<()> {
        self.settle(true).await?;
        self.outlets.iter().for_each(|outlet| outlet.pass(barrier));
        let tables = if barrier.saves_state { self.chain.snapshot()? } else { Vec::new() };
        self.inlet.report(TaskState { tables, ..TaskState::default() });
        Ok(())
    }

    async fn ship(&mut self, idle: bool) -> Result<()> {
        self.chain.answer(&self.inlet.metrics.blocked).await?;
        for (outlet, outbox) in self.outlets.iter_mut().zip(&mut self.chain.outboxes) {
            outlet.ship(std::mem::take(outbox), idle).await?;
        }
        Ok(())
    }

    fn has_ended(&self) -> bool {
        self.outlets.iter().all(Outlet::has_ended)
    }
}

/// Hands rows to a writer: up to their end or, in a job with checkpoints, up to the last barrier.
pub(super) async fn write(mut inlet: Inlet, writer: &mut dyn Writer) -> Result<()> {
    let (mut ended, mut link) = (false, inlet.pages.link.clone());
    let (mut allowance, mut expects_barrier) = (HELD_BYTES, false);
    loop {
        // Once the checkpoint has begun, the rows ahead of its barrier must be taken in any case.
        if !expects_barrier && writer.held() > allowance && link.report(Report::Full) {
            inlet.metrics.blocked.waiting(link.trigger()).await;
            expects_barrier = true;
        }
        if !ended && inlet.reorderer.watermark() == END {
            ended = true;
            if !inlet.pages.link.report(Report::Ended) {
                return Ok(());
            }
        }
        let next = match writer.due() {
            Some(due) => timeout_at(due, inlet.next()).await,
            None => Ok(inlet.next().await),
        };
        let Ok(next) = next else {
            inlet.metrics.blocked.waiting(writer.flush()).await?;
            continue;
        };
        match next? {
            Some(Delivery::Rows { batches, .. }) => {
                for batch in batches? {
                    inlet.metrics.rows_out.add(batch.len as u64);
                    inlet.metrics.blocked.waiting(writer.write(batch)).await?;
                }
            }
            Some(Delivery::Barrier(barrier)) => {
                let prepared = inlet.metrics.blocked.waiting(writer.prepare(barrier.last)).await?;
                (allowance, expects_barrier) = (HELD_BYTES.max(barrier.state_bytes), false);
                link.catch_up();
                inlet.report(TaskState { prepared, ..TaskState::default() });
                if barrier.last {
                    return Ok(());
                }
            }
            None => return Ok(()),
        }
    }
}
