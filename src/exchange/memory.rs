//! Counts a task's buffered bytes, and blocks its driver at the limit.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// One task's budget, which all of its output buffers share.
#[derive(Clone)]
pub(crate) struct MemoryManager {
    limit: u32,
    free: Arc<Semaphore>,
}

/// Bytes of the budget, which go back when this is dropped, and so exactly once.
pub(super) type MemoryReservation = OwnedSemaphorePermit;

impl MemoryManager {
    pub fn new(limit: usize) -> Self {
        let limit = u32::try_from(limit).unwrap_or(u32::MAX).max(1);
        Self { limit, free: Arc::new(Semaphore::new(limit as usize)) }
    }

    /// Waits for room. A page above the limit takes the whole budget, so it passes alone.
    pub(super) async fn reserve(&self, bytes: usize) -> MemoryReservation {
        let bytes = bytes.min(self.limit as usize) as u32;
        self.free.clone().acquire_many_owned(bytes).await.expect("the semaphore is never closed")
    }

    pub fn limit(&self) -> usize {
        self.limit as usize
    }

    pub fn used(&self) -> usize {
        self.limit as usize - self.free.available_permits()
    }
}
