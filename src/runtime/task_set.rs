//! Runs the tasks of one process, and collects their outcomes. The job master and each worker have a
//! [`TaskSet`] for each attempt.

use std::sync::Arc;

use futures::TryFutureExt;
use futures::future::BoxFuture;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::{Instrument, Span};

use super::driver;
use super::input_gate::InputGate;
use super::lease::WorkerLease;
use crate::error::{Activity, Error, Result};
use crate::message::{SinkWriter, with_batch_bytes};
use crate::metrics::TaskMetrics;

/// A task that is built and has not started.
pub(super) enum TaskFuture {
    Inner(BoxFuture<'static, Result<()>>),
    /// A sink's task. The job is done when all of these are.
    Sink(Box<InputGate>, Box<dyn SinkWriter>),
}

/// A sink's task returns its writer, which is finished once all sinks have succeeded.
type TaskResult = Result<Option<Box<dyn SinkWriter>>>;

/// The running tasks of one attempt in this process. Dropping the set aborts them.
#[derive(Default)]
pub(super) struct TaskSet {
    running: JoinSet<TaskResult>,
    sinks: usize,
    writers: Vec<Box<dyn SinkWriter>>,
    stop: watch::Sender<bool>,
}

impl TaskSet {
    pub fn spawn(
        &mut self,
        (stage, task): (usize, TaskFuture),
        batch_bytes: usize,
        metrics: Arc<TaskMetrics>,
        span: Span,
        lease: Option<Arc<WorkerLease>>,
    ) {
        self.sinks += usize::from(matches!(task, TaskFuture::Sink(..)));
        let work = run(task, self.stop.subscribe(), lease).map_err(move |error| error.in_stage(stage));
        let work = with_batch_bytes(batch_bytes, work);
        self.running.spawn(async move { metrics.busy.working(work).await }.instrument(span));
    }

    /// Runs the dispatcher of a group of tasks.
    pub fn spawn_dispatcher(&mut self, dispatcher: BoxFuture<'static, Result<()>>) {
        self.running.spawn(async { dispatcher.await.map(|()| None) });
    }

    /// Waits for the next task to end, and returns its error if it failed. The call is cancel safe.
    pub async fn next(&mut self) -> Result<()> {
        let Some(ended) = self.running.join_next().await else { return std::future::pending().await };
        self.writers.extend(ended.map_err(Error::internal)??);
        Ok(())
    }

    /// Whether the sinks have had all their rows, or were stopped.
    pub fn has_written(&self) -> bool {
        self.writers.len() == self.sinks
    }

    pub fn stop_sinks(&self) {
        self.stop.send_replace(true);
    }

    /// Aborts all tasks and, if `publish` is set, has the writers commit. Writers that did not commit have
    /// cleaned up when it returns.
    pub async fn end(mut self, publish: bool) -> Result<()> {
        self.running.shutdown().await;
        for writer in self.writers.iter_mut().filter(|_| publish) {
            writer.finish().await?;
        }
        Ok(())
    }
}

async fn run(
    task: TaskFuture,
    mut stopped: watch::Receiver<bool>,
    lease: Option<Arc<WorkerLease>>,
) -> TaskResult {
    tracing::debug!("started");
    let outcome = match task {
        TaskFuture::Inner(work) => {
            work.await.map(|()| None).map_err(|error| error.during(Activity::Computing))
        }
        TaskFuture::Sink(input_gate, mut writer) => {
            let write = driver::write(*input_gate, writer.as_mut());
            let write = async {
                if let Some(lease) = lease { lease.run_while_valid(write).await } else { write.await }
            };
            let outcome = tokio::select! {
                outcome = write => outcome,
                _ = stopped.wait_for(|&stopped| stopped) => Ok(()),
            };
            outcome.map(|()| Some(writer)).map_err(|error| error.during(Activity::Writing))
        }
    };
    tracing::debug!(error = outcome.as_ref().err().map(Error::to_string), "ended");
    outcome
}
