//! Decides which process runs each task of a job, and defines the control messages between those processes.
//!
//! The process that starts a job is its coordinator, and has the number 0. Its workers are numbered from 1.
//! Without workers, the coordinator runs every task and no control message is sent.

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
const BUFFER_TIMEOUT: Duration = Duration::from_secs(1);

/// Connects the runtime to a job's other processes. `cluster` implements it over HTTP, and [`Placement`]
/// calls it.
pub(crate) trait Network: Send + Sync {
    /// Returns the location from which `consumer` fetches its pages of a buffer in another process.
    fn locate(&self, process: usize, buffer: &str, consumer: usize) -> Arc<dyn BufferLocation<Page>>;

    /// Sends a control message without waiting. Messages to one process arrive once each, and in order.
    fn send_control(&self, process: usize, control_message: &ControlMessage);
}

/// Everything that a job's processes send each other, apart from pages.
#[derive(Serialize, Deserialize)]
pub(crate) enum ControlMessage {
    /// To a worker, as its first message: the state to start from.
    Start(InitialState),
    /// To a worker: its readers are to send a barrier.
    Trigger(Barrier),
    /// To a worker: its sinks are to take no more rows.
    Stop,
    /// To a worker: all sinks of a job without checkpoints have succeeded, so its writers are to commit.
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
    /// To the coordinator: a task's acknowledgement of a barrier.
    CheckpointAck(CheckpointAck),
    /// To the coordinator: the worker's sinks have received all of their rows.
    Written,
    /// To the coordinator: the worker's sinks have committed.
    Published,
    Failed(#[serde(with = "portable")] Error),
}

/// Tells one process which tasks of an attempt are its own, and how to reach the others.
#[derive(Clone)]
pub(crate) struct Placement {
    pub process: usize,
    pub workers: usize,
    /// The output buffers of its tasks.
    pub buffers: Arc<BufferRegistry<Page>>,
    /// The lease under which the tasks run. Only a worker has one.
    pub lease: Option<Arc<WorkerLease>>,
    network: Option<Arc<dyn Network>>,
}

impl Placement {
    pub fn new(process: usize, workers: usize, network: Option<Arc<dyn Network>>) -> Self {
        Self { process, workers, buffers: BufferRegistry::new(BUFFER_TIMEOUT), lease: None, network }
    }

    /// The process that runs a task. Tasks with the same index share a process, so many pages need not cross
    /// the network.
    pub(super) fn process_of(&self, stage: &Stage, index: usize) -> usize {
        match &stage.kind {
            kind if self.workers == 0 || kind.outputs_to_client() => COORDINATOR,
            // Each writer of an overwriting sink removes all files but those of its own process, so all of
            // them must share one.
            StageKind::Write(_, sink) if sink.overwrites() => 1,
            _ => 1 + index % self.workers,
        }
    }

    /// Returns the location from which `consumer` fetches its pages of a buffer in the process `host`.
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

    /// Sends a control message to every worker but this process.
    pub(super) fn send_to_workers(&self, control_message: &ControlMessage) {
        (1..=self.workers)
            .filter(|&worker| worker != self.process)
            .for_each(|worker| self.send_control(worker, control_message));
    }
}
