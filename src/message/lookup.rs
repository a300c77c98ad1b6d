//! [`Lookup`], through which a lookup join asks a table for the rows of some keys instead of scanning it.

use futures::future::BoxFuture;

use super::Batch;
use crate::error::Result;

/// One task's access to a lookup table. A connector implements it, and the task awaits it on behalf of a
/// lookup join. It must not block its thread.
pub(crate) trait Lookup: Send {
    /// Returns the rows that match any of `keys`, which are distinct and hold no NULL. An extra last column
    /// of `UInt32` says which key each row matches. Given no keys, it only checks that the table can be
    /// queried.
    fn find(&mut self, keys: Batch) -> BoxFuture<'_, Result<Batch>>;

    /// An estimate of the bytes of memory that it holds.
    fn size(&self) -> usize {
        0
    }
}

/// Creates a [`Lookup`] for each task. It opens no connection.
pub(crate) type LookupFactory = std::sync::Arc<dyn Fn() -> Result<Box<dyn Lookup>> + Send + Sync>;
