//! Decides when a silent split is idle, so that the watermark no longer waits for it.
//!
//! Silence alone does not prove that: a slow server is silent too, and its rows would then be late. So a
//! split of a known size is never idle. If a source can tell whether records wait, its split is idle only
//! once the source confirms that none do.

use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

use crate::message::Split;
use crate::metrics::Backlog;

/// How often a source is asked again, once the timeout has passed.
const RECHECK: Duration = Duration::from_millis(50);

/// Whether one split is idle. The reader resets it to `Active` whenever the split yields something or is
/// paused by flow control.
pub(super) enum Idleness {
    Active,
    /// The time at which the timeout ends, and the timer that wakes the reader.
    Silent(Instant, Pin<Box<Sleep>>),
    Idle,
}

impl Idleness {
    /// Called when the split has nothing to give. It returns true once, when the split becomes idle.
    pub fn becomes_idle(
        &mut self,
        split: &Split,
        timeout: Option<Duration>,
        context: &mut Context<'_>,
    ) -> bool {
        if split.size.is_some() || matches!(self, Self::Idle) {
            return false;
        }
        if let (Self::Active, Some(timeout)) = (&self, timeout) {
            let deadline = Instant::now() + timeout;
            *self = Self::Silent(deadline, Box::pin(sleep_until(deadline)));
        }
        let backlog = split.split_bounds.backlog.as_ref().map(|backlog| backlog());
        let mut is_idle = backlog == Some(Backlog::Gone);
        while !is_idle
            && let Self::Silent(deadline, timer) = self
            && timer.as_mut().poll(context).is_ready()
        {
            is_idle = backlog
                .is_none_or(|backlog| matches!(backlog, Backlog::EmptyAt(at) if at >= deadline.into_std()));
            timer.as_mut().reset(Instant::now() + RECHECK);
        }
        if is_idle {
            *self = Self::Idle;
        }
        is_idle
    }
}
