//! The sink of a `SELECT`. It passes the rows through a channel to the client that reads the result.

use futures::future::BoxFuture;
use tokio::sync::mpsc;

use crate::error::{Error, Result};
use crate::message::{Batch, SinkWriter};

pub(super) struct ResultSink {
    pub results: mpsc::Sender<Batch>,
    /// Whether rows have been sent since the last checkpoint.
    pub unconfirmed: bool,
}

impl SinkWriter for ResultSink {
    fn write(&mut self, batch: Batch) -> BoxFuture<'_, Result<()>> {
        self.unconfirmed = true;
        Box::pin(async { self.results.send(batch).await.map_err(|_| Error::stdout_closed()) })
    }

    /// Waits until the client has handled all rows, since a crash must not lose those that are still in the
    /// channel or in the client's buffers. An empty batch asks the client to flush what it holds. When it
    /// takes a second empty batch, it has done so.
    fn prepare_commit(&mut self, _last: bool) -> BoxFuture<'_, Result<Vec<u8>>> {
        Box::pin(async {
            if self.unconfirmed {
                for _ in 0..2 {
                    self.write(Batch::new(Vec::new(), 0)).await?;
                }
                drop(
                    self.results
                        .reserve_many(self.results.max_capacity())
                        .await
                        .map_err(|_| Error::stdout_closed())?,
                );
                self.unconfirmed = false;
            }
            Ok(Vec::new())
        })
    }
}
