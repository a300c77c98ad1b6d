//! Pages between tasks, the way Presto moves them: the producer fills an [`OutputBuffer`], and the
//! consumer's [`ExchangeClient`] pulls from it by token.
//!
//! Whatever happens to requests and replies, each consumer gets each of its pages once and in
//! order, and neither side holds more than its limit or else one page.

mod backoff;
mod buffer;
mod client;
mod client_buffer;
mod memory;
mod registry;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;

pub(crate) use backoff::{Backoff, RetryPolicy};
pub(crate) use buffer::{OutputBuffer, PageRoute};
pub(crate) use client::{ExchangeClient, ExchangeLimits};
pub(crate) use memory::MemoryManager;
pub(crate) use registry::BufferRegistry;

use crate::error::Result;

/// What the exchange needs to know of a page. A clone shares the page's memory.
pub(crate) trait ExchangePage: Clone + Send + Sync + 'static {
    /// The memory that it keeps alive, which is never 0.
    fn size(&self) -> usize;

    /// Bytes that make up most of it, and that a network can send as they are.
    fn bulk(&mut self) -> Option<&mut Bytes> {
        None
    }

    /// Whether this marker makes an `earlier` one pointless, if nothing lies between them.
    fn supersedes(&self, _earlier: &Self) -> bool {
        false
    }
}

/// One consumer's view of one producer's buffer, over any transport.
pub(crate) trait BufferLocation<P>: Send + Sync {
    /// Acknowledges every page before `token`, and waits for the pages from there on that fit in
    /// `max_bytes`, or else for one page. It is safe to repeat and to abandon. Over a network the
    /// request leaves at once, so that its delay passes while the consumer works.
    fn fetch(self: Arc<Self>, token: u64, max_bytes: usize) -> BoxFuture<'static, Result<PageReply<P>>>;

    /// Says that the consumer is done, so that the producer keeps nothing more for it.
    fn close(&self);

    /// How an error names the producer.
    fn address(&self) -> String;
}

#[derive(Debug, PartialEq)]
pub(crate) struct PageReply<P> {
    pub pages: Vec<P>,
    pub next_token: u64,
    /// Whether every page there will ever be has been acknowledged.
    pub complete: bool,
}
