//! Defers the rows of a sink that cannot take them back, such as the result of a `SELECT`.
//!
//! A job on workers goes back to its last checkpoint when a worker is lost, and would then show some rows
//! twice. So the sink gets its rows only once all tasks have acknowledged the checkpoint that covers them,
//! when no worker can keep that checkpoint from completing. It gets them before the checkpoint is stored, so
//! that a crash of the coordinator loses none.

use std::io::{self, Read, Seek, Write};
use std::mem;
use std::sync::Arc;

use futures::future::BoxFuture;
use tempfile::SpooledTempFile;
use tokio::sync::Mutex;
use tokio::task::block_in_place;

use super::checkpoint_channel::{CheckpointAck, CheckpointChannel};
use crate::error::{Error, Result};
use crate::message::{Batch, SinkWriter};

/// Deferred rows beyond this many bytes go to a temporary file. Refusing them would hold up the barrier
/// behind them.
const MEMORY_BYTES: usize = 8 << 20;

/// Wraps a writer, and spools its rows until the checkpoint coordinator has them written.
pub(super) struct DeferredWriter {
    /// The wrapped writer. It is locked from a barrier until it has been given the rows before that barrier.
    writer: Arc<Mutex<Box<dyn SinkWriter>>>,
    checkpoint_channel: CheckpointChannel,
    spool: Spool,
}

impl DeferredWriter {
    pub fn new(writer: Box<dyn SinkWriter>, checkpoint_channel: CheckpointChannel) -> Self {
        Self { writer: Arc::new(Mutex::new(writer)), checkpoint_channel, spool: Spool::new() }
    }
}

impl SinkWriter for DeferredWriter {
    fn write(&mut self, batch: Batch) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            // Waiting for the lock lets a slow reader of the result slow the job down.
            drop(self.writer.lock().await);
            block_in_place(|| self.spool.push(&batch)).map_err(spool_error)
        })
    }

    fn prepare_commit(&mut self, last: bool) -> BoxFuture<'_, Result<Vec<u8>>> {
        Box::pin(async move {
            let mut writer = self.writer.clone().lock_owned().await;
            let mut spool = mem::replace(&mut self.spool, Spool::new());
            self.checkpoint_channel.acknowledge(CheckpointAck::Deferred(Box::pin(async move {
                spool.file.rewind().map_err(spool_error)?;
                for size in mem::take(&mut spool.sizes) {
                    writer.write(spool.read(size).map_err(spool_error)?).await?;
                }
                writer.prepare_commit(last).await.map(drop)
            })));
            Ok(Vec::new())
        })
    }
}

fn spool_error(error: io::Error) -> Error {
    Error::failed(format!("cannot hold rows back in {}: {error}", std::env::temp_dir().display()))
        .hint("set TMPDIR to a folder with room, or shorten 'execution.checkpointing.interval'")
}

struct Spool {
    file: SpooledTempFile,
    sizes: Vec<usize>,
}

impl Spool {
    fn new() -> Self {
        Self { file: SpooledTempFile::new(MEMORY_BYTES), sizes: Vec::new() }
    }

    fn push(&mut self, batch: &Batch) -> io::Result<()> {
        let bytes = postcard::to_extend(batch, Vec::new()).map_err(io::Error::other)?;
        self.sizes.push(bytes.len());
        self.file.write_all(&bytes)
    }

    fn read(&mut self, size: usize) -> io::Result<Batch> {
        let mut bytes = vec![0; size];
        self.file.read_exact(&mut bytes)?;
        postcard::from_bytes(&bytes).map_err(io::Error::other)
    }
}
