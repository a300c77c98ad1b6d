//! A table that is asked for the rows of some keys, rather than read.

use futures::future::BoxFuture;

use super::Batch;
use crate::error::Result;

/// One task's way to such a table. It must not block its thread.
pub(crate) trait Lookup: Send {
    /// The rows that have any of `keys`, which are distinct and hold no NULL. A further, last
    /// column of `UInt32` says which key each row has. Without keys, it checks that it could answer.
    fn find(&mut self, keys: Batch) -> BoxFuture<'_, Result<Batch>>;

    /// About how much memory it holds.
    fn size(&self) -> usize {
        0
    }
}

/// Makes a [`Lookup`] for each task, and opens nothing.
pub(crate) type LookupFactory = std::sync::Arc<dyn Fn() -> Result<Box<dyn Lookup>> + Send + Sync>;
