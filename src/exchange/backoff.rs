//! When to repeat a failed request, and when to give up.

use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub(crate) struct RetryPolicy {
    /// The wait before each attempt in milliseconds. The last one repeats.
    pub delays: &'static [u64],
    pub min_error_duration: Duration,
    pub max_error_duration: Duration,
}

impl RetryPolicy {
    /// Takes the least and the most time for which errors are borne.
    pub fn new((min, max): (Duration, Duration)) -> Self {
        Self { delays: &[0, 50, 100, 200, 500], min_error_duration: min, max_error_duration: max.max(min) }
    }
}

/// The record of one peer. One that has been healthy for long is trusted for longer.
pub(crate) struct Backoff {
    retry: RetryPolicy,
    born: Instant,
    /// The first and the last failure since the last success, and how many there have been.
    failing: Option<(Instant, Instant, usize)>,
}

impl Backoff {
    pub fn new(retry: RetryPolicy, now: Instant) -> Self {
        Self { retry, born: now, failing: None }
    }

    pub fn succeeded(&mut self) {
        self.failing = None;
    }

    /// How long to wait before the next attempt, or `None` to give up.
    pub fn failed(&mut self, now: Instant) -> Option<Duration> {
        let RetryPolicy { delays, min_error_duration, max_error_duration } = self.retry;
        let (since, last, failures) = self.failing.get_or_insert((now, now, 0));
        // No attempt takes longer than this. For the rest of the time the consumer was held up, and
        // asked nothing.
        let attempt = Duration::from_secs(2) + min_error_duration / 5;
        *since += (now - std::mem::replace(last, now)).saturating_sub(attempt);
        let delay = delays[(*failures).min(delays.len() - 1)];
        *failures += 1;
        let patience = (*since - self.born).clamp(min_error_duration, max_error_duration);
        (now - *since < patience).then(|| Duration::from_millis(delay))
    }
}
