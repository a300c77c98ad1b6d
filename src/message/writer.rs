//! How rows leave a job: the writers of a sink, and what publishes their work.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;

use super::Batch;
use crate::error::Result;
use crate::metrics::JobMetrics;

/// Takes rows out of the job. It must not block its thread.
///
/// In a job with checkpoints it is told to `prepare_commit`, and in one without to `finish`. It is dropped
/// at any moment if the job fails or is cancelled.
pub(crate) trait SinkWriter: Send {
    /// Called first, with the figures in which a writer counts the rows that it sets aside.
    fn set_metrics(&mut self, _metrics: &Arc<JobMetrics>) {}

    fn write(&mut self, batch: Batch) -> BoxFuture<'_, Result<()>>;

    /// When it must be told to `flush`, unless rows come first.
    fn flush_deadline(&self) -> Option<tokio::time::Instant> {
        None
    }

    fn flush(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { Ok(()) })
    }

    /// The bytes that it keeps in memory until the next checkpoint. If they are many, the job waits,
    /// and that checkpoint is taken early.
    fn buffered_bytes(&self) -> usize {
        0
    }

    /// Publishes what was written, once the whole job has succeeded.
    fn finish(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { Ok(()) })
    }

    /// Makes all that was written since the last checkpoint safe from a crash, and returns what the
    /// [`Committer`] needs to publish it, which the checkpoint stores. From then on the writer
    /// leaves it alone, even when dropped. No row follows the `last` checkpoint of a run.
    fn prepare_commit(&mut self, _last: bool) -> BoxFuture<'_, Result<Vec<u8>>> {
        Box::pin(async { Ok(Vec::new()) })
    }
}

/// Publishes what all writers of one sink have prepared. It runs beside them, and may block.
pub(crate) trait Committer: Send {
    /// Called first, with the figures in which a committer counts the rows that it sets aside.
    fn set_metrics(&mut self, _metrics: &Arc<JobMetrics>) {}

    /// Called once, before any writer is made, with the checkpoint that the job resumes from; a new
    /// job resumes from an empty checkpoint 0. It publishes what an earlier run had yet to publish
    /// of that checkpoint, and discards whatever that run wrote after it. `prepared` is empty if
    /// the commit is known to have been completed.
    fn recover(&mut self, checkpoint: u64, prepared: &[Bytes]) -> Result<()>;

    /// Called once the checkpoint is stored, and before the next one starts.
    fn commit(&mut self, checkpoint: u64, prepared: &[Bytes]) -> Result<()>;

    /// Follows each of those, with the watermark up to which the sink's rows are now published.
    fn advance_watermark(&mut self, _watermark: i64) -> Result<()> {
        Ok(())
    }
}
