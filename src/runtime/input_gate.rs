//! Where pages enter a compute task or a sink's task. The [`InputGate`] aligns barriers, restores each
//! split's order, and reports each released page to flow control.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::align::BarrierAligner;
use super::checkpoint_channel::{Barrier, TaskCheckpoint};
use super::flow_control::FlowControl;
use super::page::{Page, PageEvent};
use super::reorder::{ChannelId, Reorderer};
use crate::error::Result;
use crate::message::Batch;
use crate::metrics::TaskMetrics;
use crate::state::{MemoryPool, Spool};

/// How much of a page that has come before its turn is kept in memory, if it comes in parts.
const EARLY_BYTES: usize = 4 << 20;

/// One edge into a task.
pub(super) struct InputEdge {
    pub port: usize,
    /// The scan whose decoders feed the edge, if any. The edge then has an input channel for each of that
    /// scan's splits, instead of one for each producer.
    pub scan: Option<usize>,
}

/// Merges all inputs of a task into one sequence of [`InputEvent`]s.
///
/// It never pauses an input to wait for a missing page, since that could deadlock.
pub(super) struct InputGate {
    /// The task's stage, and its index there.
    pub task: (usize, usize),
    pub pages: BarrierAligner,
    pub inputs: Vec<InputEdge>,
    /// For each output buffer that `pages` fetches from, its index in `inputs` and the index of its producer.
    pub origins: Vec<ChannelId>,
    pub reorderer: Reorderer,
    pub flow_control: Arc<FlowControl>,
    pub metrics: Arc<TaskMetrics>,
    /// The input channel of the last page that arrived, which may have more pages to release.
    pub last: Option<ChannelId>,
    /// The parts that have arrived of pages whose turn has not come, by channel and sequence number.
    pub early_parts: BTreeMap<(ChannelId, u64), Spool>,
    pub memory_pool: Arc<MemoryPool>,
}

pub(super) enum InputEvent {
    /// The rows of a page whose turn has come, or the error that stood in their place.
    Rows { port: usize, batches: Result<Vec<Batch>> },
    /// A barrier. All rows before it have been delivered, on every input.
    Barrier(Barrier),
}

impl InputGate {
    /// Returns the next event, or `None` once every producer has finished. The call is cancel safe.
    pub async fn next(&mut self) -> Result<Option<InputEvent>> {
        loop {
            if let Some(channel) = self.last.filter(|_| !self.early_parts.is_empty()) {
                let page = (channel, self.reorderer.next_page(channel).0);
                match self.early_parts.get_mut(&page).map(Spool::pop).transpose()?.flatten() {
                    Some(batch) => return Ok(Some(self.part(channel, vec![batch]))),
                    None => _ = self.early_parts.remove(&page),
                }
            }
            if let Some(channel @ (input, split)) = self.last
                && let Some(page) = self.reorderer.pop(channel)
            {
                let InputEdge { port, scan } = self.inputs[input];
                if let Some(scan) = scan {
                    self.flow_control.released((scan, split), page.sequence, page.watermark);
                }
                self.metrics.rows_in.add(page.batches.iter().flatten().map(|batch| batch.len as u64).sum());
                self.metrics.watermark.set(self.reorderer.watermark());
                return Ok(Some(InputEvent::Rows { port, batches: page.batches }));
            }
            let Some((location, Page { position, event })) = self.pages.next().await? else {
                return Ok(None);
            };
            if let PageEvent::Barrier(barrier) = event {
                return Ok(Some(InputEvent::Barrier(barrier)));
            }
            self.metrics.bytes_in.add(event.payload() as u64);
            let (input, producer) = self.origins[location];
            let channel = (input, position.map_or(producer, |position| position.split));
            position.inspect(|position| self.reorderer.ensure_channels(input, position.known));
            self.last = Some(channel);
            match (event, position.map(|position| position.sequence)) {
                (PageEvent::Part(batches), Some(sequence))
                    if sequence > self.reorderer.next_page(channel).0 =>
                {
                    let spool = || Spool::new(self.memory_pool.clone(), EARLY_BYTES);
                    let spool = self.early_parts.entry((channel, sequence)).or_insert_with(spool);
                    batches.into_iter().try_for_each(|batch| spool.push(batch))?;
                }
                (PageEvent::Part(batches), _) => return Ok(Some(self.part(channel, batches))),
                (event, sequence) => self.reorderer.push(channel, sequence, event),
            }
        }
    }

    /// Releases some rows of the page that is next in a channel.
    fn part(&self, channel: ChannelId, mut batches: Vec<Batch>) -> InputEvent {
        for batch in &mut batches {
            batch.watermark_floor = self.reorderer.next_page(channel).1;
            self.metrics.rows_in.add(batch.len as u64);
        }
        InputEvent::Rows { port: self.inputs[channel.0].port, batches: Ok(batches) }
    }

    /// Starts the task's acknowledgement of a barrier, with the watermarks of its inputs.
    pub fn checkpoint(&self) -> TaskCheckpoint {
        let splits = self.reorderer.unfinished();
        let splits = splits
            .filter_map(|(watermark, (input, split))| Some(((self.inputs[input].scan?, split), watermark)));
        let ((stage, index), watermark) = (self.task, self.reorderer.watermark());
        TaskCheckpoint { stage, index, watermark, splits: splits.collect(), ..TaskCheckpoint::default() }
    }
}
