//! What requests and replies hold, apart from pages.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::JobSpec;
use crate::metrics::WorkerMetrics;

/// All processes of a job must have the same: plans, hashes and pages change between releases.
pub(super) const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(super) const INSTANCE: &str = "evenkeel-instance";
pub(super) const CHECKSUM: &str = "evenkeel-checksum";
/// The buffer that holds a worker's notes.
pub(super) const CONTROL_BUFFER: &str = "notes";
/// How long a request waits for its task, or for pages.
pub(super) const LONG_POLL_TIMEOUT: Duration = Duration::from_secs(1);

/// What a worker says of itself.
#[derive(Serialize, Deserialize)]
pub(super) struct WorkerInfo {
    pub version: String,
    /// It is new each time the process starts.
    #[serde(default)]
    pub instance: String,
    #[serde(default)]
    pub threads: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct WorkerEndpoint {
    /// `http://host:port`, or `https://host:port` if the worker has a certificate of its own.
    pub url: String,
    pub instance: String,
    /// Whether its address is on loopback and leads off it, as a container's published port does.
    #[serde(default)]
    pub is_forwarded: bool,
}

/// Creates a worker's part of one attempt at a job.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct TaskAssignment {
    pub version: String,
    /// The job's workers, of which the one that is asked must be one.
    pub workers: Vec<WorkerEndpoint>,
    /// The certificates by which they trust each other, as PEM.
    pub authority: Option<String>,
    #[serde(rename = "recipe")]
    pub job_spec: JobSpec,
    /// The plan that the recipe must lead to, as `EXPLAIN` gives it.
    pub plan: String,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum WorkerTaskState {
    #[default]
    Starting,
    Running,
    Finished,
    Failed,
    /// All of its work has stopped, and its memory is free.
    Cancelled,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct WorkerTaskStatus {
    pub state: WorkerTaskState,
    /// Each reply has a greater one, from 1 on, since they can overtake each other.
    pub number: u64,
    pub metrics: WorkerMetrics,
}
