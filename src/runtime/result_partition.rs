//! Where rows leave a task. A [`ResultPartition`] divides them among the consumers of one edge, as the edge's
//! distribution requires, and adds a page for each group of them to the output buffer.

use std::sync::Arc;

use super::buffer_sizes::part_bytes;
use super::disorder::PageOrigin;
use super::page::{Page, PageEvent, PagePosition, RoutedBatch};
use super::progress::Progress;
use super::shared_output::TaskOutput;
use super::task_group::TaskGroups;
use crate::error::Result;
use crate::exchange::PageRoute;
use crate::message::{Batch, MAX_WATERMARK, MIN_WATERMARK, batch_bytes};
use crate::plan::Distribution;
use crate::state::{EncodedKeys, hash_key, task_of};

/// One task's end of an edge.
pub(super) struct ResultPartition {
    pub output: TaskOutput,
    /// Where the rows that it gets now are from.
    pub origin: Option<Arc<PageOrigin>>,
    distribution: Distribution,
    producer: usize,
    /// The last watermark that was reported, and whether the task was idle.
    reported: Progress,
    /// The watermark to report after the rows so far.
    next_watermark: i64,
    /// In a decoder, the page that it works on, and that page's rows which have not been sent.
    page: Option<(PagePosition, Vec<Batch>)>,
    /// Whether some of that page's rows have been sent as a part.
    has_parts: bool,
}

impl ResultPartition {
    pub fn new(output: TaskOutput, distribution: Distribution, producer: usize) -> Self {
        Self {
            output,
            origin: None,
            distribution,
            producer,
            reported: Progress::START,
            next_watermark: MIN_WATERMARK,
            page: None,
            has_parts: false,
        }
    }

    /// Takes rows, and waits while the buffer is full. A decoder's rows are collected until its page ends,
    /// unless there are too many of them.
    pub async fn push(&mut self, batch: Batch) -> Result<()> {
        let (position, batches) = match &mut self.page {
            None if self.reported.watermark == MAX_WATERMARK => return Ok(()),
            None => (None, vec![batch]),
            Some((_, rows)) if rows.iter().map(Batch::size).sum::<usize>() < part_bytes(batch_bytes()) => {
                rows.push(batch);
                return Ok(());
            }
            Some((position, rows)) => (Some(*position), std::mem::replace(rows, vec![batch])),
        };
        self.has_parts = position.is_some();
        self.send_rows(position, batches).await
    }

    /// Sends a compute task's rows or, with a `position`, a part of a decoder's page.
    async fn send_rows(&mut self, position: Option<PagePosition>, batches: Vec<Batch>) -> Result<()> {
        self.report(Progress { is_idle: false, ..self.reported });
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
        (self.origin, self.has_parts) = (None, false);
    }

    /// Sends the rest of that page or, if there is one, `notice` in its place. Every group gets a page,
    /// even an empty one, so that none of them sees a gap in the sequence numbers.
    pub async fn end_page(&mut self, notice: Option<PageEvent>) -> Result<()> {
        let Some((position, mut batches)) = self.page.take() else { return Ok(()) };
        if let Some(notice) = notice {
            self.send(PageRoute::Broadcast, Some(position), notice).await;
            return Ok(());
        }
        // A consumer can keep only parts on the disk, so the rest of a large page is a part too.
        if self.has_parts {
            self.send_rows(Some(position), std::mem::take(&mut batches)).await?;
        }
        for (route, batches) in self.shares(batches, position.split)? {
            self.send(route, Some(position), PageEvent::Rows { batches, watermark: self.next_watermark })
                .await;
        }
        Ok(())
    }

    /// Sends the watermark that follows the rows of a compute task, and says whether the task is idle.
    pub fn send_watermark(&mut self, is_idle: bool) {
        self.report(Progress { watermark: self.next_watermark, is_idle });
    }

    fn report(&mut self, progress: Progress) {
        if !self.has_ended() && std::mem::replace(&mut self.reported, progress) != progress {
            self.output.report(progress);
        }
    }

    /// Whether the final watermark has been sent.
    pub fn has_ended(&self) -> bool {
        self.reported.watermark == MAX_WATERMARK
    }

    async fn send(&self, route: PageRoute, position: Option<PagePosition>, event: PageEvent) {
        self.output.send(route, Page { position, member: None, event, origin: self.origin.clone() }).await;
    }

    /// Divides rows among the groups of consumers. `origin` is the split or the task that they come from. Unless
    /// the edge hashes or broadcasts, all rows of one origin go to one task, which keeps them in order.
    fn shares(&self, mut batches: Vec<Batch>, origin: usize) -> Result<Vec<(PageRoute, Vec<RoutedBatch>)>> {
        self.output.metrics.rows_out.add(batches.iter().map(|batch| batch.len as u64).sum());
        // Consumers see only the least watermark of this process's tasks, but a row is late by its own task's.
        batches.iter_mut().for_each(|batch| batch.watermark_floor = self.reported.watermark);
        let TaskGroups { groups, places } = self.output.consumers();
        let share = |group| (PageRoute::Partition(group), Vec::with_capacity(batches.len()));
        let mut shares = Vec::from_iter((0..groups.len()).map(share));
        match &self.distribution {
            Distribution::Broadcast => {
                let batches = batches.into_iter().map(|batch| RoutedBatch::whole(batch, None));
                return Ok(vec![(PageRoute::Broadcast, batches.collect())]);
            }
            Distribution::Hash(keys) if places.len() > 1 => {
                for batch in batches {
                    let parts = partition(&batch, keys, places.len())?;
                    for ((_, share), group) in shares.iter_mut().zip(groups) {
                        share.extend(gather(&batch, group.tasks.iter().map(|&task| parts[task].as_slice()))?);
                    }
                }
            }
            _ => {
                let (group, member) = places[origin % places.len()];
                shares[group]
                    .1
                    .extend(batches.into_iter().map(|batch| RoutedBatch::whole(batch, Some(member))));
            }
        }
        Ok(shares)
    }
}

/// Collects the rows of a group, if it has any. `members` has the indices of each member's rows.
fn gather<'a>(batch: &Batch, members: impl Iterator<Item = &'a [u32]>) -> Result<Option<RoutedBatch>> {
    let (mut rows, mut runs) = (Vec::new(), Vec::new());
    for (member, own) in members.enumerate().filter(|(_, own)| !own.is_empty()) {
        rows.extend_from_slice(own);
        runs.push((member, rows.len()));
    }
    let batch = match runs.len() {
        0 => return Ok(None),
        1 if rows.len() == batch.len => batch.clone(),
        _ => batch.take(&rows)?,
    };
    Ok(Some(RoutedBatch { batch, runs }))
}

/// Hashes the `keys` of each row, and returns the indices of the rows for each of `parts`. Stored state is
/// ordered by the same hash, so each task's keys are one range of it.
pub(super) fn partition(batch: &Batch, keys: &[usize], parts: usize) -> Result<Vec<Vec<u32>>> {
    let (keys, mut rows) = (EncodedKeys::new(&batch.select(keys), batch.len)?, vec![Vec::new(); parts]);
    (0..batch.len).for_each(|row| rows[task_of(hash_key(keys.key(row)), parts)].push(row as u32));
    Ok(rows)
}
