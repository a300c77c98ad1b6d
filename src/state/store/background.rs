//! Work on a thread of its own, which ends early if nobody waits for it any more.

use std::sync::Arc;
use std::thread::JoinHandle;

use crate::error::{Error, Result};

pub(crate) struct Background<T> {
    thread: JoinHandle<Result<T>>,
    /// The thread watches whether this is still held.
    _interest: Arc<()>,
}

impl<T: Send + 'static> Background<T> {
    /// Starts `work`, which should often call the function that it is given. That fails once the work is no
    /// longer wanted.
    pub fn spawn(work: impl FnOnce(&dyn Fn() -> Result<()>) -> Result<T> + Send + 'static) -> Result<Self> {
        let _interest = Arc::new(());
        let interest = Arc::downgrade(&_interest);
        let check =
            move || if interest.strong_count() > 0 { Ok(()) } else { Err(Error::failed("cancelled")) };
        let thread =
            std::thread::Builder::new().name("evenkeel-state".to_owned()).spawn(move || work(&check));
        let thread = thread.map_err(|error| Error::failed(format!("cannot start a thread: {error}")))?;
        Ok(Self { thread, _interest })
    }

    pub fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }

    /// Blocks until the work is done.
    pub fn wait(self) -> Result<T> {
        self.thread.join().map_err(|_| Error::internal("a thread stopped"))?
    }
}
