//! Where rows leave a task. A [`ResultPartition`] divides them among the consumers of one edge, as the edge's
//! distribution requires, and adds them to the output buffer.

use std::sync::Arc;

use datafusion_common::hash_utils::{RandomState, create_hashes};

use super::chain::Outbox;
use super::checkpoint_channel::Barrier;
use super::page::{Page, PageEvent, PagePosition};
use crate::error::{Result, from_datafusion};
use crate::exchange::{OutputBuffer, PageRoute};
use crate::message::{Batch, MAX_WATERMARK, MIN_WATERMARK};
use crate::metrics::TaskMetrics;
use crate::plan::Distribution;

/// One producer's end of an edge.
pub(super) struct ResultPartition {
    buffer: Arc<OutputBuffer<Page>>,
    distribution: Distribution,
    consumers: usize,
    producer: usize,
    metrics: Arc<TaskMetrics>,
    /// The last watermark that was sent, and whether an idle marker has been sent since.
    watermark: i64,
    idle: bool,
}

impl ResultPartition {
    pub fn new(
        buffer: Arc<OutputBuffer<Page>>,
        distribution: Distribution,
        consumers: usize,
        producer: usize,
        metrics: Arc<TaskMetrics>,
    ) -> Self {
        Self { buffer, distribution, consumers, producer, metrics, watermark: MIN_WATERMARK, idle: false }
    }

    /// Sends a decoder's output for one page of a split. Every consumer gets a page, even an empty one, so
    /// that none of them sees a gap in the sequence numbers.
    pub async fn send_split_page(&self, position: PagePosition, event: PageEvent) -> Result<()> {
        let PageEvent::Rows { batches, watermark } = event else {
            self.send(PageRoute::Broadcast, Some(position), event).await;
            return Ok(());
        };
        for (route, batches) in self.shares(batches, position.split)? {
            self.send(route, Some(position), PageEvent::Rows { batches, watermark }).await;
        }
        Ok(())
    }

    /// Sends rows that are in order already, and then their watermark.
    pub async fn send_ordered(&mut self, outbox: Outbox, idle: bool) -> Result<()> {
        let (has_rows, advances) = (!outbox.batches.is_empty(), outbox.watermark > self.watermark);
        if self.has_ended() {
            return Ok(());
        }
        for batch in outbox.batches {
            for (route, batches) in self.shares(vec![batch], self.producer)? {
                if !batches.is_empty() {
                    self.send(route, None, PageEvent::Rows { batches, watermark: MIN_WATERMARK }).await;
                }
            }
        }
        self.watermark = self.watermark.max(outbox.watermark);
        if advances || (self.idle && !idle) {
            self.buffer.send_marker(Page::marker(PageEvent::watermark(self.watermark)));
        }
        if idle && (!self.idle || has_rows || advances) && !self.has_ended() {
            self.buffer.send_marker(Page::marker(PageEvent::Idle));
        }
        self.idle = idle;
        Ok(())
    }

    pub fn broadcast(&self, barrier: Barrier) {
        self.buffer.send_marker(Page::marker(PageEvent::Barrier(barrier)));
    }

    /// Whether the final watermark has been sent.
    pub fn has_ended(&self) -> bool {
        self.watermark == MAX_WATERMARK
    }

    pub fn finish(&self) {
        self.buffer.finish();
    }

    async fn send(&self, route: PageRoute, position: Option<PagePosition>, event: PageEvent) {
        self.metrics.blocked.waiting(self.buffer.send(route, Page { position, event })).await;
    }

    /// Divides rows among the consumers. `origin` is the split or the task that they come from. Unless the
    /// edge hashes or broadcasts, all rows of one origin go to one consumer, which keeps them in order.
    fn shares(&self, batches: Vec<Batch>, origin: usize) -> Result<Vec<(PageRoute, Vec<Batch>)>> {
        self.metrics.rows_out.add(batches.iter().map(|batch| batch.len as u64).sum());
        let mut shares: Vec<_> =
            (0..self.consumers).map(|consumer| (PageRoute::Partition(consumer), Vec::new())).collect();
        match &self.distribution {
            Distribution::Broadcast => return Ok(vec![(PageRoute::Broadcast, batches)]),
            Distribution::Hash(keys) if self.consumers > 1 => {
                for batch in batches {
                    for ((_, share), rows) in shares.iter_mut().zip(partition(&batch, keys, self.consumers)?)
                    {
                        match rows.len() {
                            0 => {}
                            all if all == batch.len => share.push(batch.clone()),
                            _ => share.push(batch.take(&rows)?),
                        }
                    }
                }
            }
            _ => shares[origin % self.consumers].1 = batches,
        }
        Ok(shares)
    }
}

/// Hashes the `keys` of each row, and returns the indices of the rows for each of `parts`. The hash need not
/// be stable across releases, because a snapshot holds keys and is redistributed when it is restored.
pub(super) fn partition(batch: &Batch, keys: &[usize], parts: usize) -> Result<Vec<Vec<u32>>> {
    let mut hashes = vec![0; batch.len];
    create_hashes(batch.select(keys), &RandomState::with_seed(0), &mut hashes).map_err(from_datafusion)?;
    let mut rows = vec![Vec::new(); parts];
    for (row, hash) in (0..).zip(hashes) {
        let mixed = hash.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        rows[((u128::from(mixed) * parts as u128) >> 64) as usize].push(row);
    }
    Ok(rows)
}
