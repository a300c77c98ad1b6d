//! What tasks and the coordinator say to each other about checkpoints.

use std::collections::BTreeMap;

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, watch};

use crate::error::Result;
use crate::message::{Batch, FileState, SplitOffset};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Barrier {
    /// Whether nothing follows it.
    pub last: bool,
    /// False if nobody will resume from this checkpoint.
    pub saves_state: bool,
    /// The bytes of operator state in the checkpoint before it.
    pub state_bytes: usize,
}

/// Every reader, and every task behind an exchange of rows, reports once for each barrier.
#[derive(Serialize, Deserialize)]
pub(crate) enum CheckpointAck {
    Read {
        scan: usize,
        /// The number, the id and the bookmark of each unfinished split, and its state if it is a file.
        open: Vec<(usize, String, SplitOffset, Option<FileState>)>,
        /// The splits that have ended since the last report, by id. A file may be open again.
        finished: BTreeMap<String, Option<FileState>>,
    },
    Task(TaskCheckpoint),
    /// Apart from any barrier: a sink's task has had its last row.
    Ended,
    /// Apart from any barrier: a sink's task holds so much that it waits for the next checkpoint.
    Full,
    /// Before its task's report: shows the rows that a sink of the coordinator has held back.
    #[serde(skip)]
    Deferred(BoxFuture<'static, Result<()>>),
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct TaskCheckpoint {
    pub stage: usize,
    pub index: usize,
    pub watermark: i64,
    /// The watermark of each unfinished split that it reads, by scan and number.
    pub splits: Vec<((usize, usize), i64)>,
    /// The snapshot of each node of its stage.
    pub tables: Vec<Vec<Batch>>,
    /// What its writer has prepared.
    pub prepared: Vec<u8>,
}

/// The other end of a process's links: the coordinator's, or that of a worker which relays for it.
pub(super) struct CheckpointChannels {
    pub triggers: watch::Sender<Barrier>,
    pub acks: mpsc::UnboundedReceiver<CheckpointAck>,
    reporter: mpsc::UnboundedSender<CheckpointAck>,
}

impl Default for CheckpointChannels {
    fn default() -> Self {
        let (reporter, reports) = mpsc::unbounded_channel();
        Self { triggers: watch::Sender::default(), acks: reports, reporter }
    }
}

impl CheckpointChannels {
    pub fn channel(&self) -> CheckpointChannel {
        CheckpointChannel(Some((self.triggers.subscribe(), self.reporter.clone())))
    }
}

/// A task's line to the coordinator. The default leads nowhere, as in a job without checkpoints.
#[derive(Clone, Default)]
pub(super) struct CheckpointChannel(Option<(watch::Receiver<Barrier>, mpsc::UnboundedSender<CheckpointAck>)>);

impl CheckpointChannel {
    /// The next barrier, for a task that has no input to bring it. Abandoning the call loses nothing.
    pub async fn next_barrier(&mut self) -> Option<Barrier> {
        let (triggers, _) = self.0.as_mut()?;
        triggers.changed().await.ok()?;
        Some(*triggers.borrow_and_update())
    }

    /// Marks the latest barrier as seen, so that `next_barrier` waits for the one after it.
    pub fn catch_up(&mut self) {
        self.0.iter_mut().for_each(|(triggers, _)| triggers.mark_unchanged());
    }

    /// Whether anyone listens.
    pub fn acknowledge(&self, report: CheckpointAck) -> bool {
        self.0.as_ref().is_some_and(|(_, reports)| reports.send(report).is_ok())
    }
}
