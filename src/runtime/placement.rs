//! Where a job's tasks run, and what its processes say to each other apart from pages.
//!
//! The process that starts a job is its coordinator, and has the number 0. Its workers count from 1.
//! Without workers, the coordinator runs every task and nobody is told anything.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::checkpoint_channel::{Barrier, CheckpointAck};
use super::lease::WorkerLease;
use super::page::{Page, SplitId};
use super::start::InitialState;
use crate::error::Error;
use crate::exchange::{BufferLocation, BufferRegistry};
use crate::message::portable;
use crate::plan::{Stage, StageKind};

pub(crate) const COORDINATOR: usize = 0;
/// How long a request waits for a task of this process that has not started.
const PATIENCE: Duration = Duration::from_secs(1);

/// The way to a job's other processes.
pub(crate) trait Network: Send + Sync {
    fn locate(&self, process: usize, buffer: &str, consumer: usize) -> Arc<dyn BufferLocation<Page>>;

    /// Never waits. Notes to one process arrive once each, and in order.
    fn send_control(&self, process: usize, control_message: &ControlMessage);
}

#[derive(Serialize, Deserialize)]
pub(crate) enum ControlMessage {
    /// To a worker: the first that it is told.
    Start(InitialState),
    /// To a worker: its readers are to send a barrier.
    Trigger(Barrier),
    /// To a worker: its sinks are to take no more rows.
    Stop,
    /// To a worker: all sinks of a job without checkpoints have succeeded.
    Publish,
    /// To a split's reader: a consumer has released a page, and the split's watermark after it.
    Released {
        split: SplitId,
        sequence: u64,
        watermark: i64,
    },
    /// To the other workers: the watermark of this one's slowest split of a group.
    SlowestWatermark {
        worker: usize,
        group: usize,
        slowest: Option<i64>,
    },
    /// To the coordinator, as are the rest: what a task has to say of a checkpoint.
    CheckpointAck(CheckpointAck),
    /// The worker's sinks have had all their rows.
    Written,
    Published,
    Failed(#[serde(with = "portable")] Error),
}

/// One process's place in one attempt at a job.
#[derive(Clone)]
pub(crate) struct Placement {
    pub process: usize,
    pub workers: usize,
    /// The output buffers of its tasks.
    pub buffers: Arc<BufferRegistry<Page>>,
    /// A worker has one.
    pub lease: Option<Arc<WorkerLease>>,
    network: Option<Arc<dyn Network>>,
}

impl Placement {
    pub fn new(here: usize, workers: usize, network: Option<Arc<dyn Network>>) -> Self {
        Self { process: here, workers, buffers: BufferRegistry::new(PATIENCE), lease: None, network }
    }

    /// The process that runs a task. Tasks of one index share one, so many pages need not leave it.
    pub(super) fn process_of(&self, stage: &Stage, index: usize) -> usize {
        match &stage.kind {
            work if self.workers == 0 || work.outputs_to_client() => COORDINATOR,
            // Each of its writers clears away all files but those of its own process.
            StageKind::Write(_, sink) if sink.overwrites() => 1,
            _ => 1 + index % self.workers,
        }
    }

    pub(super) fn locate(
        &self,
        host: usize,
        buffer: String,
        consumer: usize,
    ) -> Arc<dyn BufferLocation<Page>> {
        match self.network.as_ref().filter(|_| host != self.process) {
            Some(network) => network.locate(host, &buffer, consumer),
            None => self.buffers.locate(buffer, consumer),
        }
    }

    pub(crate) fn send_control(&self, process: usize, control_message: &ControlMessage) {
        self.network.iter().for_each(|network| network.send_control(process, control_message));
    }

    pub(super) fn send_to_workers(&self, control_message: &ControlMessage) {
        (1..=self.workers)
            .filter(|&worker| worker != self.process)
            .for_each(|worker| self.send_control(worker, control_message));
    }
}
