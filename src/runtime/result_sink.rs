//! The sink of a `SELECT`: whoever reads its result.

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

    /// A crash must not lose rows that are still in the channel, or in the caller's hands. An empty
    /// batch asks it to deal with those that it holds, and it has when it takes a second one.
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
