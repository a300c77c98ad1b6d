//! Decides when to retry a failed request to another process, and when to give that process up.

use std::time::{Duration, Instant};

/// The delays between retries, and the bounds on how long a peer may keep failing.
#[derive(Clone, Copy)]
pub(crate) struct RetryPolicy {
    /// The wait before each attempt in milliseconds. The last one repeats.
    pub delays: &'static [u64],
    pub min_error_duration: Duration,
    pub max_error_duration: Duration,
}

impl RetryPolicy {
    /// Takes the least and the most time for which errors are tolerated.
    pub fn new((min, max): (Duration, Duration)) -> Self {
        Self { delays: &[0, 50, 100, 200, 500], min_error_duration: min, max_error_duration: max.max(min) }
    }
}

/// Tracks the failures of requests to one peer. A peer may keep failing for as long as it had been known
/// before the failures began, within the bounds of the [`RetryPolicy`].
pub(crate) struct Backoff {
    retry: RetryPolicy,
    created: Instant,
    /// The first and the last failure since the last success, and how many there have been.
    failing: Option<(Instant, Instant, usize)>,
}

impl Backoff {
    pub fn new(retry: RetryPolicy, now: Instant) -> Self {
        Self { retry, created: now, failing: None }
    }

    pub fn succeeded(&mut self) {
        self.failing = None;
    }

    /// Records a failure. Returns how long to wait before the next attempt, or `None` to give up.
    pub fn failed(&mut self, now: Instant) -> Option<Duration> {
        let RetryPolicy { delays, min_error_duration, max_error_duration } = self.retry;
        let (since, last, failures) = self.failing.get_or_insert((now, now, 0));
        // No attempt takes longer than this. Any further time since the last failure is time in which the
        // consumer was held up and sent no request, so it does not count against the peer.
        let attempt = Duration::from_secs(2) + min_error_duration / 5;
        *since += (now - std::mem::replace(last, now)).saturating_sub(attempt);
        let delay = delays[(*failures).min(delays.len() - 1)];
        *failures += 1;
        let tolerated = (*since - self.created).clamp(min_error_duration, max_error_duration);
        (now - *since < tolerated).then(|| Duration::from_millis(delay))
    }
}
