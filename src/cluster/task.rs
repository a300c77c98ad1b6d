//! A worker's part of one attempt at a job, which the protocol calls a task.
//!
//! It lives only as long as it hears from its coordinator.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures::channel::mpsc;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::Secret;
use super::mailbox::{self, ControlChunk, Mailbox};
use super::peer::WorkerClient;
use super::protocol::{TaskAssignment, WorkerTaskState, WorkerTaskStatus};
use crate::error::{Error, Result};
use crate::exchange::{BufferRegistry, RetryPolicy};
use crate::metrics::JobMetrics;
use crate::runtime::{
    COORDINATOR, ControlMessage, Page, Placement, STACK_BYTES, WorkerLease, run_worker, threads,
};

/// How long a cancelled task waits for a thread that is blocked, say on a pipe.
const LAST_CALL: Duration = Duration::from_secs(1);

/// A worker's tasks, by id.
pub(super) type WorkerTasks = watch::Sender<HashMap<String, Arc<WorkerTask>>>;

pub(super) struct WorkerTask {
    /// Its thread owns these, so they are freed when it is cancelled.
    pub buffers: Weak<BufferRegistry<Page>>,
    pub mailbox: Weak<Mailbox>,
    pub state: watch::Sender<WorkerTaskState>,
    /// The coordinator's notes, and the token of their next piece.
    inbox: Mutex<(u64, mpsc::UnboundedSender<ControlChunk>)>,
    lease: Arc<WorkerLease>,
    cancelled: Notify,
    metrics: OnceLock<Arc<JobMetrics>>,
    statuses: AtomicU64,
    /// What all attempts at a job with checkpoints have in common.
    job: OnceLock<String>,
}

/// What a worker gives each of its tasks.
#[derive(Clone)]
pub(super) struct WorkerContext {
    pub instance: String,
    pub secret: Secret,
    pub threads: usize,
    pub tasks: WorkerTasks,
}

impl WorkerTask {
    /// Does nothing if the task exists. The worker is the job's process number `here`.
    pub fn create(host: &WorkerContext, id: String, here: usize, assignment: TaskAssignment) -> Result<()> {
        let mut outcome = Ok(());
        host.tasks.send_if_modified(|tasks| {
            let Entry::Vacant(place) = tasks.entry(id.clone()) else { return false };
            // One that could not be started must not pass for created when the request is repeated.
            outcome = Self::start(host.clone(), id, here, assignment).map(|task| _ = place.insert(task));
            outcome.is_ok()
        });
        outcome
    }

    fn start(host: WorkerContext, id: String, here: usize, assignment: TaskAssignment) -> Result<Arc<Self>> {
        let (patience, workers) = (assignment.job_spec.config()?.error_duration.0, &assignment.workers);
        let caller = WorkerClient::new(&host.secret, assignment.authority.as_deref(), patience)?;
        let mailbox =
            Mailbox::new(&id, workers.iter().map(|member| caller.peer(member)).collect::<Result<_>>()?);
        let mut placement = Placement::new(here, workers.len(), Some(mailbox.clone()));
        let (inbox, pieces) = mpsc::unbounded();
        let task = Arc::new(Self {
            buffers: Arc::downgrade(&placement.buffers),
            mailbox: Arc::downgrade(&mailbox),
            state: watch::Sender::new(WorkerTaskState::Starting),
            inbox: Mutex::new((0, inbox)),
            lease: placement.lease.insert(Arc::new(WorkerLease::new(patience))).clone(),
            cancelled: Notify::new(),
            metrics: OnceLock::new(),
            statuses: AtomicU64::new(1),
            job: OnceLock::new(),
        });
        let (runtime, started, tasks) = (threads(Some(host.threads))?, task.clone(), host.tasks.clone());
        let work = move || {
            runtime.block_on(async {
                let control_messages = mailbox::assemble(pieces.map(|piece| Ok((COORDINATOR, piece))));
                let run = async {
                    // A bug must fail the job, which would otherwise wait for ever on a worker that answers.
                    let outcome =
                        AssertUnwindSafe(task.run(&host, &assignment, &placement, &mailbox, control_messages)).catch_unwind();
                    let outcome =
                        outcome.await.unwrap_or_else(|_| Err(Error::internal("a worker's task stopped")));
                    task.state.send_replace(if outcome.is_ok() { WorkerTaskState::Finished } else { WorkerTaskState::Failed });
                    placement.send_control(COORDINATOR, &outcome.map_or_else(ControlMessage::Failed, |()| ControlMessage::Published));
                    // Its buffers are served until all workers are done.
                    std::future::pending().await
                };
                tokio::select! { () = task.lease.run_while_valid(run) => {}, () = task.cancelled.notified() => {} }
            });
            runtime.shutdown_timeout(LAST_CALL);
            drop((placement, mailbox));
            task.state.send_replace(WorkerTaskState::Cancelled);
            // The allocator gives memory back as it is used, and an idle worker does not use it.
            mimalloc::collect(true);
        };
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(work);
        thread.map_err(|error| Error::failed(format!("cannot start a thread: {error}")))?;
        tokio::spawn(started.clone().expire(tasks, id));
        Ok(started)
    }

    async fn run(
        &self,
        host: &WorkerContext,
        assignment: &TaskAssignment,
        placement: &Placement,
        mailbox: &Mailbox,
        mut control_messages: impl Stream<Item = Result<ControlMessage>> + Unpin,
    ) -> Result<()> {
        let blame = |error: Error| error.context(mailbox.workers[placement.process - 1].name());
        let job = assignment.job_spec.plan().map_err(blame)?;
        if job.graph.to_string() != assignment.plan {
            return Err(blame(Error::failed("it makes another plan of the job"))
                .hint("run one build on all machines"));
        }
        self.metrics.get_or_init(|| job.metrics.clone());
        let start = match control_messages.try_next().await? {
            Some(ControlMessage::Start(start)) => start,
            Some(ControlMessage::Failed(error)) => return Err(error),
            _ => return Err(Error::internal("a task was not told where to start")),
        };
        if let Some(job) = &start.job {
            // A coordinator that has died leaves an attempt behind, which must not write beside this one.
            let earlier = Vec::from_iter(
                host.tasks.borrow().values().filter(|task| task.job.get() == Some(job)).cloned(),
            );
            self.job.get_or_init(|| job.clone());
            for task in earlier {
                task.cancel().await;
            }
        }
        let listen = || {
            self.state.send_replace(WorkerTaskState::Running);
            stream::select(
                control_messages,
                mailbox.pull(placement.process, RetryPolicy::new(job.config.error_duration)),
            )
        };
        let outcome = run_worker(&job, placement, start, listen).await;
        // What fails later is about the data, and reads as it does in one process.
        outcome.map_err(
            |error| if *self.state.borrow() == WorkerTaskState::Starting { blame(error) } else { error },
        )
    }

    /// Once the coordinator has been silent for too long, cancels the task and forgets it.
    async fn expire(self: Arc<Self>, tasks: WorkerTasks, id: String) {
        self.lease.expired().await;
        self.cancelled.notify_one();
        tasks.send_modify(|tasks| _ = tasks.remove(&id));
    }

    pub async fn cancel(&self) {
        self.cancelled.notify_one();
        _ = self.state.subscribe().wait_for(|&state| state == WorkerTaskState::Cancelled).await;
    }

    /// Asking for it is what keeps the task alive.
    pub fn status(&self) -> WorkerTaskStatus {
        self.lease.renew();
        let (state, number) = (*self.state.borrow(), self.statuses.fetch_add(1, Ordering::Relaxed));
        WorkerTaskStatus {
            state,
            number,
            metrics: self.metrics.get().map(|metrics| metrics.worker_metrics()).unwrap_or_default(),
        }
    }

    /// Takes the coordinator's pieces from `token` on, unless it has had them.
    pub fn deliver(&self, token: u64, pieces: Vec<ControlChunk>) -> Result<()> {
        let (next, inbox) = &mut *self.inbox.lock();
        let known =
            next.checked_sub(token).ok_or_else(|| Error::failed(format!("the next token is {next}")))?;
        for piece in pieces.into_iter().skip(known as usize) {
            *next += 1;
            // A task that has ended needs no more.
            _ = inbox.unbounded_send(piece);
        }
        Ok(())
    }
}
