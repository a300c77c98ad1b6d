//! Tells a consumer group how far a table has been read, for the tools that watch its lag.
//!
//! A job resumes from its checkpoint and not from the group, so a commit that fails is reported, and the job
//! goes on.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::connector::kafka::client::{KafkaClient, PartitionId};

/// How long the end of a job waits for the last commit.
const LAST_COMMIT: Duration = Duration::from_secs(5);

pub(super) struct GroupOffsetCommitter {
    client: Arc<KafkaClient>,
    name: String,
    commits: Mutex<PendingCommits>,
    settled: Condvar,
}

#[derive(Default)]
struct PendingCommits {
    unsent: BTreeMap<PartitionId, i64>,
    /// Whether a thread is sending them.
    under_way: bool,
    /// Why the last one failed. The same cause is reported once.
    failure: Option<String>,
}

impl GroupOffsetCommitter {
    pub fn new(client: Arc<KafkaClient>, name: String) -> Arc<Self> {
        Arc::new(Self { client, name, commits: Mutex::default(), settled: Condvar::new() })
    }

    /// It does not wait for the broker.
    pub fn commit(self: &Arc<Self>, offsets: impl IntoIterator<Item = (PartitionId, i64)>) {
        let (commits, group) = (&mut *self.commits.lock(), self.clone());
        commits.unsent.extend(offsets);
        let thread = std::thread::Builder::new().name("kafka-commit".to_owned());
        commits.under_way = commits.under_way || thread.spawn(move || group.send()).is_ok();
    }

    fn send(&self) {
        let mut commits = self.commits.lock();
        while !commits.unsent.is_empty() {
            let offsets = std::mem::take(&mut commits.unsent);
            drop(commits);
            let failure =
                self.client.commit_offsets(&self.name, &offsets).err().map(|error| error.to_string());
            commits = self.commits.lock();
            if let Some(failure) = failure.as_ref().filter(|_| failure != commits.failure) {
                tracing::error!("{failure}");
            }
            commits.failure = failure;
        }
        commits.under_way = false;
        self.settled.notify_all();
    }

    /// Waits a little for the commits that are under way.
    pub fn wait_for_commits(&self) {
        let mut commits = self.commits.lock();
        if self.settled.wait_while_for(&mut commits, |commits| commits.under_way, LAST_COMMIT).timed_out() {
            tracing::error!("Kafka has not taken the last offsets of the group '{}'", self.name);
        }
    }
}
