//! Limits how long a worker's tasks may run without hearing from the coordinator. Once the lease has expired,
//! the job may have resumed elsewhere, so these tasks must write nothing more.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// A deadline that each heartbeat of the coordinator extends.
pub(crate) struct WorkerLease {
    term: Duration,
    end: Mutex<Instant>,
}

impl WorkerLease {
    pub fn new(term: Duration) -> Self {
        Self { term, end: Mutex::new(Instant::now() + term) }
    }

    /// Extends the lease. An expired lease stays expired, because a process that was frozen finds old
    /// heartbeats waiting when it wakes.
    pub fn renew(&self) {
        let mut end = self.end.lock();
        let now = Instant::now();
        if now < *end {
            *end = now + self.term;
        }
    }

    fn end(&self) -> Instant {
        *self.end.lock()
    }

    fn holds(&self) -> bool {
        let end = self.end.lock();
        Instant::now() < *end
    }

    /// Waits until the lease has expired.
    pub async fn expired(&self) {
        while self.holds() {
            sleep_until(self.end()).await;
        }
    }

    /// Runs `work`, and checks the lease before every poll of it. A timer would not be enough: in a process
    /// that wakes from a freeze, the work could run before the timer fires.
    pub async fn run_while_valid<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|context| if self.holds() { work.as_mut().poll(context) } else { Poll::Pending }).await
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn no_work_is_done_once_it_is_over_though_a_renewal_comes() {
        assert_eq!(WorkerLease::new(Duration::from_hours(1)).run_while_valid(async { 1 }).await, 1);
        let lease = WorkerLease { term: Duration::from_hours(1), end: Mutex::new(Instant::now()) };
        lease.renew();
        assert_eq!(lease.run_while_valid(async { 1 }).now_or_never(), None);
        assert_eq!(lease.expired().now_or_never(), Some(()));
    }
}
