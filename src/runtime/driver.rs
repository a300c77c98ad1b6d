//! The main loops of the tasks behind an exchange of rows: [`ComputeTask`] for operators, and [`write()`] for
//! a sink. These loops do all of the waiting, so that operators can be synchronous.

use std::time::Duration;

use futures::FutureExt;
use tokio::time::{Instant, timeout_at};

use super::chain::OperatorChain;
use super::checkpoint_channel::{Barrier, CheckpointAck, TaskCheckpoint};
use super::input_gate::{InputEvent, InputGate};
use super::result_partition::ResultPartition;
use crate::error::Result;
use crate::message::{MAX_WATERMARK, MIN_WATERMARK, SinkWriter};

/// How often an operator that follows the wall clock is told the time.
const TICK: Duration = Duration::from_millis(25);
/// The most pages that a task processes before it flushes its results and its watermark.
const PAGES_PER_FLUSH: usize = 16;
/// How many bytes a writer may buffer before its task asks for a checkpoint. If the job's state is larger,
/// the writer may buffer as much as that, so that early checkpoints cost no more than the output does.
const MAX_BUFFERED_BYTES: usize = 32 << 20;

/// A task that runs rows from its input gate through a chain of operators, and sends on their output.
pub(super) struct ComputeTask {
    input_gate: InputGate,
    chain: OperatorChain,
    result_partitions: Vec<ResultPartition>,
    /// Whether the operators need not be flushed until a barrier or the end of the input.
    batch_mode: bool,
    /// The last watermark that was passed to the operators.
    watermark: i64,
    next_tick: Option<Instant>,
}

impl ComputeTask {
    /// `had_ended` says that the task's input had ended before the restored checkpoint. Such a task emits
    /// nothing more.
    pub fn new(
        input_gate: InputGate,
        mut chain: OperatorChain,
        result_partitions: Vec<ResultPartition>,
        batch_mode: bool,
        had_ended: bool,
    ) -> Self {
        let watermark = if had_ended { MAX_WATERMARK } else { MIN_WATERMARK };
        chain.outboxes.iter_mut().for_each(|outbox| outbox.watermark = watermark);
        let next_tick = chain.needs_ticks().then(Instant::now);
        Self { input_gate, chain, result_partitions, batch_mode, watermark, next_tick }
    }

    /// Runs until all producers have finished, or until the last barrier.
    pub async fn run(mut self) -> Result<()> {
        // Starting at the limit forces a call of `advance` first, so that restored operators know their
        // watermark before any row.
        let mut pages = PAGES_PER_FLUSH;
        loop {
            let ready = if pages < PAGES_PER_FLUSH { self.input_gate.next().now_or_never() } else { None };
            let next = match ready {
                Some(next) => next,
                None => {
                    pages = 0;
                    self.advance(!self.batch_mode).await?;
                    tokio::task::yield_now().await;
                    match self.next_tick.filter(|_| !self.has_ended()) {
                        Some(tick) => match timeout_at(tick, self.input_gate.next()).await {
                            Ok(next) => next,
                            Err(_) => continue,
                        },
                        None => self.input_gate.next().await,
                    }
                }
            };
            pages += 1;
            match next? {
                // Input can continue after a LIMIT is reached. It is drained, since its producers may have
                // other consumers to serve.
                Some(InputEvent::Rows { .. }) if self.has_ended() => {}
                Some(InputEvent::Rows { port, batches }) => {
                    batches?.into_iter().try_for_each(|batch| self.chain.process(port, batch))?;
                    self.send_output(false).await?;
                }
                Some(InputEvent::Barrier(barrier)) => {
                    self.checkpoint(barrier).await?;
                    if barrier.last {
                        break;
                    }
                }
                None => break self.advance(true).await?,
            }
        }
        self.result_partitions.iter().for_each(ResultPartition::finish);
        Ok(())
    }

    /// Brings the operators up to the current watermark and clock, and sends their output.
    async fn advance(&mut self, flush: bool) -> Result<()> {
        if self.has_ended() {
            return Ok(());
        }
        if self.input_gate.reorderer.watermark() > self.watermark {
            self.watermark = self.input_gate.reorderer.watermark();
            self.chain.advance_watermark(self.watermark)?;
        }
        if flush {
            self.chain.flush()?;
        }
        if self.next_tick.is_some_and(|tick| self.watermark < MAX_WATERMARK && tick <= Instant::now()) {
            self.next_tick = Some(Instant::now() + TICK);
            self.chain.tick(chrono::Utc::now().timestamp_millis())?;
        }
        self.send_output(self.input_gate.reorderer.is_idle()).await
    }

    async fn checkpoint(&mut self, barrier: Barrier) -> Result<()> {
        self.advance(true).await?;
        self.result_partitions.iter().for_each(|result_partition| result_partition.broadcast(barrier));
        let tables = if barrier.saves_state { self.chain.snapshot()? } else { Vec::new() };
        self.input_gate.report(TaskCheckpoint { tables, ..TaskCheckpoint::default() });
        Ok(())
    }

    async fn send_output(&mut self, idle: bool) -> Result<()> {
        self.chain.complete_lookups(&self.input_gate.metrics.blocked).await?;
        for (result_partition, outbox) in self.result_partitions.iter_mut().zip(&mut self.chain.outboxes) {
            result_partition.send_ordered(std::mem::take(outbox), idle).await?;
        }
        Ok(())
    }

    fn has_ended(&self) -> bool {
        self.result_partitions.iter().all(ResultPartition::has_ended)
    }
}

/// The loop of a sink's task. It hands rows to the writer until the input ends or, in a job with checkpoints,
/// until the last barrier.
pub(super) async fn write(mut input_gate: InputGate, writer: &mut dyn SinkWriter) -> Result<()> {
    let (mut ended, mut checkpoint_channel) = (false, input_gate.pages.checkpoint_channel.clone());
    let (mut allowance, mut expects_barrier) = (MAX_BUFFERED_BYTES, false);
    loop {
        // A full writer waits only until the checkpoint begins. After that it must take the rows ahead of the
        // barrier, or the barrier could not arrive.
        if !expects_barrier
            && writer.buffered_bytes() > allowance
            && checkpoint_channel.acknowledge(CheckpointAck::Full)
        {
            input_gate.metrics.blocked.waiting(checkpoint_channel.next_barrier()).await;
            expects_barrier = true;
        }
        if !ended && input_gate.reorderer.watermark() == MAX_WATERMARK {
            ended = true;
            if !input_gate.pages.checkpoint_channel.acknowledge(CheckpointAck::Ended) {
                return Ok(());
            }
        }
        let next = match writer.flush_deadline() {
            Some(due) => timeout_at(due, input_gate.next()).await,
            None => Ok(input_gate.next().await),
        };
        let Ok(next) = next else {
            input_gate.metrics.blocked.waiting(writer.flush()).await?;
            continue;
        };
        match next? {
            Some(InputEvent::Rows { batches, .. }) => {
                for batch in batches? {
                    input_gate.metrics.rows_out.add(batch.len as u64);
                    input_gate.metrics.blocked.waiting(writer.write(batch)).await?;
                }
            }
            Some(InputEvent::Barrier(barrier)) => {
                let prepared =
                    input_gate.metrics.blocked.waiting(writer.prepare_commit(barrier.last)).await?;
                (allowance, expects_barrier) = (MAX_BUFFERED_BYTES.max(barrier.state_bytes), false);
                checkpoint_channel.catch_up();
                input_gate.report(TaskCheckpoint { prepared, ..TaskCheckpoint::default() });
                if barrier.last {
                    return Ok(());
                }
            }
            None => return Ok(()),
        }
    }
}
