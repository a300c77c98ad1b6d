//! Publishes each message once.
//!
//! Writers send nothing: their batches go into the checkpoint, so no transaction that times out can
//! lose them. Once the checkpoint is stored, transactions send them. Each transaction also records how
//! much has been sent, as the offset of a consumer group that only this sink uses. After a failure, the
//! committer fences the old producer, reads that offset, and sends the rest.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::ipc::reader::StreamReader;
use bytes::Bytes;
use futures::future::BoxFuture;

use super::pack::{pack, repack};
use super::packed;
use super::target::KafkaTarget;
use super::transaction::TransactionalProducer;
use crate::connector::kafka::batch::batches;
use crate::connector::kafka::client::PartitionId;
use crate::error::{Error, ErrorKind, Result};
use crate::message::{Batch, Committer, SinkWriter};

/// Brokers forget an offset that is not committed for some days, so an idle job commits too.
const REFRESH: Duration = Duration::from_secs(600);
/// How many producers in a row may be refused before the job fails.
const ATTEMPTS: usize = 3;
/// The least that is sent between two looks at the clock.
const LEAST_STEP: usize = 64 << 10;

/// Holds record batches until the next checkpoint takes them.
#[derive(Default)]
pub(super) struct ExactlyOnceWriter(Vec<u8>);

impl SinkWriter for ExactlyOnceWriter {
    fn write(&mut self, batch: Batch) -> BoxFuture<'_, Result<()>> {
        self.0.extend_from_slice(&packed(&batch));
        Box::pin(async { Ok(()) })
    }

    fn buffered_bytes(&self) -> usize {
        self.0.len()
    }

    fn prepare_commit(&mut self, _: bool) -> BoxFuture<'_, Result<Vec<u8>>> {
        Box::pin(async { Ok(std::mem::take(&mut self.0)) })
    }
}

/// How much has been published.
#[derive(Clone, Copy, PartialEq)]
struct CommitProgress {
    checkpoint: u64,
    /// How many of its parts, unless all. It is kept as the text beside the group's offset.
    parts: Option<usize>,
}

pub(super) struct KafkaCommitter {
    target: Arc<KafkaTarget>,
    /// The transactional id, and the name of the private group.
    name: String,
    /// `None` at first and after a failure, when only the cluster knows what has been published.
    producer: Option<TransactionalProducer>,
    /// `None` if the cluster knows of no checkpoint.
    published: Option<CommitProgress>,
    committed_at: Option<Instant>,
    /// How many bytes are sent between two looks at the clock. It follows the speed of the brokers.
    step: usize,
}

impl KafkaCommitter {
    pub fn new(target: Arc<KafkaTarget>, name: String) -> Self {
        Self { target, name, producer: None, published: None, committed_at: None, step: LEAST_STEP }
    }

    /// Fences the last producer, and reads what it has left.
    fn connect(&mut self) -> Result<TransactionalProducer> {
        let producer = TransactionalProducer::new(self.target.clone(), &self.name)?;
        let partition = PartitionId { topic: self.target.topics[0].clone(), index: 0 };
        let committed = self.target.client()?.group_offsets(&self.name, &[partition])?.pop_first();
        self.published = committed.map(|(_, (offset, note))| CommitProgress {
            checkpoint: offset as u64,
            parts: note.parse().ok(),
        });
        self.step = LEAST_STEP;
        Ok(producer)
    }

    /// How many parts of a checkpoint have been published, unless all have.
    fn published_parts(&self, checkpoint: u64, has_messages: bool) -> Result<Option<usize>> {
        let (group, topic) = (&self.name, &self.target.topics[0]);
        match self.published {
            None if has_messages => {
                Err(Error::invalid(format!("Kafka no longer knows whether checkpoint {checkpoint} was written to '{topic}'"))
                    .hint(format!(
                        "set the offset of the group '{group}' in partition 0 to {checkpoint} if it was, and to 0 if not"
                    )))
            }
            Some(CommitProgress { checkpoint: later, .. }) if later > checkpoint => Err(Error::invalid(format!(
                "'{topic}' has the rows of checkpoint {later}, so going on from {checkpoint} would repeat some"
            ))),
            Some(published) if published.checkpoint == checkpoint => Ok(published.parts),
            _ => Ok(has_messages.then_some(0)),
        }
    }

    /// Sends what is left of a checkpoint. A transaction is committed long before it would time out,
    /// so a large checkpoint takes several.
    fn publish(
        &mut self,
        producer: &mut TransactionalProducer,
        checkpoint: u64,
        prepared: &[Bytes],
    ) -> Result<()> {
        let sent = self.published_parts(checkpoint, prepared.iter().any(|bytes| !bytes.is_empty()))?;
        if sent.is_none() && self.committed_at.is_some_and(|time| time.elapsed() < REFRESH) {
            return Ok(());
        }
        let (target, mut opened) = (self.target.clone(), Instant::now());
        let all = prepared
            .iter()
            .enumerate()
            .flat_map(|(writer, bytes)| parts(bytes, &target).map(move |part| (writer, part)));
        for (index, (writer, part)) in
            all.enumerate().filter(|(index, _)| sent.is_some_and(|sent| *index >= sent))
        {
            producer.producer.push(&part?, writer)?;
            if producer.producer.buffered() < self.step {
                continue;
            }
            let started = Instant::now();
            producer.send()?;
            let is_quick = started.elapsed() < target.transaction_timeout / 32;
            self.step =
                if is_quick { 2 * self.step } else { self.step / 2 }.min(target.max_buffered).max(LEAST_STEP);
            if opened.elapsed() > target.transaction_timeout / 4 {
                self.commit_up_to(producer, CommitProgress { checkpoint, parts: Some(index + 1) })?;
                opened = Instant::now();
            }
        }
        producer.send()?;
        self.commit_up_to(producer, CommitProgress { checkpoint, parts: None })
    }

    fn commit_up_to(
        &mut self,
        producer: &mut TransactionalProducer,
        published: CommitProgress,
    ) -> Result<()> {
        let note = published.parts.map(|parts| parts.to_string()).unwrap_or_default();
        producer.commit(published.checkpoint as i64, &note)?;
        (self.published, self.committed_at) = (Some(published), Some(Instant::now()));
        Ok(())
    }
}

/// The parts of what one writer has prepared, each as record batches in the target's codec. They are
/// the same parts in every run, whatever has changed in the table or the cluster.
fn parts<'a>(prepared: &'a Bytes, target: &'a KafkaTarget) -> Box<dyn Iterator<Item = Result<Bytes>> + 'a> {
    /// In format 2, the messages are an Arrow IPC stream. No batch's label starts as that does.
    const ARROW: &[u8] = &[0xff; 4];
    let damaged = |error| Error::invalid(format!("the checkpoint's messages are damaged: {error}"));
    if !prepared.starts_with(ARROW) {
        return Box::new(batches(prepared).map(|batch| match batch? {
            batch if batch.codec() == Some(target.codec) => Ok(prepared.slice_ref(batch.bytes())),
            batch => repack(batch.bytes(), target).map(Bytes::from),
        }));
    }
    match StreamReader::try_new(&prepared[..], None) {
        Ok(stream) => Box::new(
            stream.map(move |messages| Ok(pack(messages.map_err(damaged)?.columns(), target)?.into())),
        ),
        Err(error) => Box::new(std::iter::once(Err(damaged(error)))),
    }
}

impl Committer for KafkaCommitter {
    fn recover(&mut self, checkpoint: u64, prepared: &[Bytes]) -> Result<()> {
        self.commit(checkpoint, prepared)
    }

    fn commit(&mut self, checkpoint: u64, prepared: &[Bytes]) -> Result<()> {
        let (mut stalled_since, mut refusals) = (None, 0);
        loop {
            let before = self.published;
            let mut producer = self.producer.take().map_or_else(|| self.connect(), Ok)?;
            let Err(error) = self.publish(&mut producer, checkpoint, prepared) else {
                self.producer = Some(producer);
                return Ok(());
            };
            if self.published != before {
                (stalled_since, refusals) = (None, 0);
            }
            refusals += usize::from(!producer.was_cut_off);
            let has_given_up = refusals == ATTEMPTS
                || stalled_since.get_or_insert_with(Instant::now).elapsed()
                    > self.target.client()?.api_timeout();
            if has_given_up || error.kind() != ErrorKind::Failed {
                return Err(error);
            }
            tracing::warn!("{error}; trying again with a new producer");
        }
    }
}
