//! Where rows leave a task. A [`ResultPartition`] divides them among the consumers of one edge, as the edge's
//! distribution requires, and adds them to the output buffer.

use std::sync::Arc;

use super::checkpoint_channel::Barrier;
use super::page::{Page, PageEvent, PagePosition};
use crate::error::Result;
use crate::exchange::{OutputBuffer, PageRoute};
use crate::message::{BATCH_BYTES, Batch, MAX_WATERMARK, MIN_WATERMARK};
use crate::metrics::TaskMetrics;
use crate::plan::Distribution;
use crate::state::{EncodedKeys, hash_key, task_of};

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
    /// The watermark to send after the rows so far, and whether any rows have been sent since the last one.
    next_watermark: i64,
    has_rows: bool,
    /// In a decoder, the page that it works on, and that page's rows which have not been sent.
    page: Option<(PagePosition, Vec<Batch>)>,
}

impl ResultPartition {
    pub fn new(
        buffer: Arc<OutputBuffer<Page>>,
        distribution: Distribution,
        consumers: usize,
        producer: usize,
        metrics: Arc<TaskMetrics>,
    ) -> Self {
        let (watermark, next_watermark) = (MIN_WATERMARK, MIN_WATERMARK);
        Self {
            buffer,
            distribution,
            consumers,
            producer,
            metrics,
            watermark,
            idle: false,
            next_watermark,
            has_rows: false,
            page: None,
        }
    }

    /// Takes rows, and waits while the buffer is full. A decoder's rows are collected until its page ends,
    /// unless there are too many of them.
    pub async fn push(&mut self, batch: Batch) -> Result<()> {
        let (position, batches) = match &mut self.page {
            None if self.watermark == MAX_WATERMARK => return Ok(()),
            None => (None, vec![batch]),
            Some((_, rows)) if rows.iter().map(Batch::size).sum::<usize>() < BATCH_BYTES => {
                rows.push(batch);
                return Ok(());
            }
            Some((position, rows)) => (Some(*position), std::mem::replace(rows, vec![batch])),
        };
        self.has_rows = true;
        let shares = self.shares(batches, position.map_or(self.producer, |position| position.split))?;
        for (route, batches) in shares.into_iter().filter(|(_, batches)| !batches.is_empty()) {
            let event = match position {
                Some(_) => PageEvent::Part(batches),
                None => PageEvent::Rows { batches, watermark: MIN_WATERMARK },
            };
            self.send(route, position, event).await;
        }
        Ok(())
    }

    pub fn advance_watermark(&mut self, watermark: i64) {
        self.next_watermark = self.next_watermark.max(watermark);
    }

    pub fn next_watermark(&self) -> i64 {
        self.next_watermark
    }

    /// Tells a decoder's partition which page of a split the next rows are made of.
    pub fn start_page(&mut self, position: PagePosition) {
        (self.page, self.next_watermark) = (Some((position, Vec::new())), MIN_WATERMARK);
    }

    /// Sends the rest of that page or, if there is one, `notice` in its place. Every consumer gets a page,
    /// even an empty one, so that none of them sees a gap in the sequence numbers.
    pub async fn end_page(&mut self, notice: Option<PageEvent>) -> Result<()> {
        let Some((position, batches)) = self.page.take() else { return Ok(()) };
        if let Some(notice) = notice {
            self.send(PageRoute::Broadcast, Some(position), notice).await;
            return Ok(());
        }
        for (route, batches) in self.shares(batches, position.split)? {
            self.send(route, Some(position), PageEvent::Rows { batches, watermark: self.next_watermark })
                .await;
        }
        Ok(())
    }

    /// Sends the watermark that follows the rows of a compute task, and says whether the task is idle.
    pub fn send_watermark(&mut self, idle: bool) {
        let (has_rows, advances) = (std::mem::take(&mut self.has_rows), self.next_watermark > self.watermark);
        if self.has_ended() {
            return;
        }
        self.watermark = self.next_watermark;
        if advances || (self.idle && !idle) {
            self.buffer.send_marker(Page::marker(PageEvent::watermark(self.watermark)));
        }
        if idle && (!self.idle || has_rows || advances) && !self.has_ended() {
            self.buffer.send_marker(Page::marker(PageEvent::Idle));
        }
        self.idle = idle;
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

/// Hashes the `keys` of each row, and returns the indices of the rows for each of `parts`. Stored state is
/// ordered by the same hash, so each task's keys are one range of it.
pub(super) fn partition(batch: &Batch, keys: &[usize], parts: usize) -> Result<Vec<Vec<u32>>> {
    let (keys, mut rows) = (EncodedKeys::new(&batch.select(keys), batch.len)?, vec![Vec::new(); parts]);
    (0..batch.len).for_each(|row| rows[task_of(hash_key(keys.key(row)), parts)].push(row as u32));
    Ok(rows)
}
