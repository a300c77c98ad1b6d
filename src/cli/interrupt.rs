//! Ctrl-C, and `kill` alike: stops the job in hand, so that it can tidy up and report.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures::{Stream, StreamExt, stream};
use parking_lot::Mutex;

use crate::error::{Error, Result};

/// How long a stopped job gets to end abruptly. It cannot while nobody reads its stdout.
const GRACE: Duration = Duration::from_millis(500);
/// In a shell, Ctrl-C ends the process only if a job has not heeded one that came this long before.
const PATIENCE: Duration = Duration::from_secs(3);
const CTRL_C: u8 = 130;

/// Once a signal has come: 128 and its number, and when.
static STATUS: Mutex<Option<(u8, Instant)>> = Mutex::new(None);
static IN_SHELL: AtomicBool = AtomicBool::new(false);
static JOB: Mutex<Option<InterruptState>> = Mutex::new(None);

struct InterruptState {
    stop: Box<dyn Fn() + Send>,
    ending: StopAction,
}

/// What a job has left to do once it is stopped.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum StopAction {
    Abrupt,
    Report,
    /// A checkpoint or a savepoint, from which it can resume.
    Checkpoint,
}

fn ends_with(ending: StopAction) -> bool {
    JOB.lock().as_ref().is_some_and(|job| job.ending == ending)
}

pub(super) fn was_interrupted() -> bool {
    STATUS.lock().is_some()
}

/// The exit status that a signal calls for. To stop a job that can resume is no failure.
pub(super) fn status() -> Option<u8> {
    let status = STATUS.lock().map(|(status, _)| status);
    status.filter(|_| !ends_with(StopAction::Checkpoint))
}

/// Forgets the last job and its Ctrl-C, and has the next one spare the process. False after `kill`.
pub(super) fn reset() -> Result<bool> {
    IN_SHELL.store(true, Ordering::Relaxed);
    STATUS.lock().take_if(|(status, _)| *status == CTRL_C);
    if was_interrupted() { Ok(false) } else { on_interrupt(|| (), StopAction::Abrupt).map(|()| true) }
}

/// Has Ctrl-C call `stop`, in place of whatever it was to call before. A second one ends the process.
pub(super) fn on_interrupt(stop: impl Fn() + Send + 'static, ending: StopAction) -> Result<()> {
    let mut slot = JOB.lock();
    if was_interrupted() {
        stop();
    }
    if slot.replace(InterruptState { stop: Box::new(stop), ending }).is_some() {
        return Ok(());
    }
    let failed = |error| Error::failed(format!("cannot listen for Ctrl-C: {error}"));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
    let mut signals = Box::pin(runtime.block_on(async { signals() }).map_err(failed)?);
    let listen = async move {
        while let Some(code) = signals.next().await {
            let since = STATUS.lock().get_or_insert((code, Instant::now())).1;
            JOB.lock().iter().for_each(|job| (job.stop)());
            if code == CTRL_C && IN_SHELL.load(Ordering::Relaxed) && since.elapsed() < PATIENCE {
                continue;
            }
            let grace = if ends_with(StopAction::Abrupt) { GRACE } else { Duration::MAX };
            _ = tokio::time::timeout(grace, signals.next()).await;
            std::process::exit(code.into());
        }
    };
    std::thread::Builder::new().spawn(move || runtime.block_on(listen)).map(drop).map_err(failed)
}

#[cfg(unix)]
fn signals() -> io::Result<impl Stream<Item = u8>> {
    use tokio::signal::unix::{SignalKind, signal};
    let each = |kind, code| {
        signal(kind)
            .map(|mut signal| stream::poll_fn(move |context| signal.poll_recv(context)).map(move |()| code))
    };
    Ok(stream::select(each(SignalKind::interrupt(), CTRL_C)?, each(SignalKind::terminate(), 143)?))
}

#[cfg(not(unix))]
fn signals() -> io::Result<impl Stream<Item = u8>> {
    Ok(stream::unfold((), |()| async { tokio::signal::ctrl_c().await.ok().map(|()| (CTRL_C, ())) }))
}
