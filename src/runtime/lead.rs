//! The coordinator's side of a job: starts each attempt at it, and decides when that is over.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::{self, OptionFuture};
use futures::{FutureExt, Stream, StreamExt, TryStreamExt};
use tokio::sync::{Mutex, mpsc, watch};

use super::checkpoint::{Coordinator, Storage};
use super::crew::Crew;
use super::job::Job;
use super::link::Link;
use super::site::{Note, Site};
use super::start::{Listing, Start};
use super::wiring::Wiring;
use crate::error::{Error, Result};
use crate::message::Batch;
use crate::plan::{Stage, Work};

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(10);
const NEVER: Duration = Duration::from_hours(1 << 20);

/// What a job keeps from one attempt to the next.
#[derive(Clone)]
pub(crate) struct Lead {
    pub job: Job,
    pub storage: Storage,
    pub stopped: watch::Receiver<bool>,
    pub(super) savepoint: Arc<OnceLock<PathBuf>>,
    pub(super) results: mpsc::Sender<Batch>,
    /// An attempt that has failed holds this until the checkpoint that it was storing is complete.
    pub(super) turn: Arc<Mutex<()>>,
}

pub(crate) struct Attempt {
    /// The number of the checkpoint that it starts from, and what the user should be told of that.
    pub checkpoint: u64,
    pub notices: Vec<String>,
    /// `None` if the job had finished.
    running: Option<Running>,
}

struct Running {
    crew: Crew,
    site: Site,
    link: Link,
    checkpoints: Option<future::BoxFuture<'static, Result<()>>>,
    stopped: watch::Receiver<bool>,
    bounded: bool,
}

impl Lead {
    /// Starts the job's tasks, from its latest checkpoint if it has one. It blocks.
    pub fn attempt(&self, site: Site) -> Result<Attempt> {
        let Job { graph, config, metrics } = &self.job;
        let bounded = graph.scans.iter().all(|scan| scan.source.bounded);
        let commits = |stage: &Stage| matches!(&stage.work, Work::Write(_, sink) if sink.needs_commits());
        let default = match &self.storage {
            _ if !bounded && graph.stages.iter().any(commits) => Some(CHECKPOINT_INTERVAL),
            Storage { checkpoints: None, savepoints: None, origin: None, .. } => None,
            // After a crash it could not go on, and half of its output would pass for all of it.
            Storage { checkpoints: None, .. } if bounded => Some(NEVER),
            _ => Some(CHECKPOINT_INTERVAL),
        };
        // What overwrites is published at the end, whatever the interval.
        let overwrites = |stage: &Stage| matches!(&stage.work, Work::Write(_, sink) if sink.overwrites());
        let interval =
            config.checkpoint_interval.or(default).filter(|_| !graph.stages.iter().any(overwrites));
        let mut start = Start::default();
        let resume = |_| {
            let turn = self.turn.clone().blocking_lock_owned();
            Coordinator::resume(&self.job, &self.storage, &self.savepoint, turn, &mut start)
        };
        let (coordinator, notices) = interval.map(resume).transpose()?.unzip();
        let notices = notices.unwrap_or_default();
        let checkpoint = coordinator.as_ref().map_or(0, Coordinator::number);
        if coordinator.as_ref().is_some_and(Coordinator::has_finished) {
            return Ok(Attempt { checkpoint, notices, running: None });
        }

        let mut splits = Vec::new();
        for (index, scan) in graph.scans.iter().enumerate() {
            let saved = coordinator.as_ref().map(|coordinator| coordinator.saved(index)).transpose()?;
            let host = |reader| site.host(graph.reading(index), reader);
            let (listing, found) = Listing::new(scan, saved.unwrap_or_default(), host)?;
            metrics.scans[index].begin(listing.finished(), listing.splits.len());
            start.listings.push(listing);
            splits.push(found);
        }
        for worker in 1..=site.workers {
            let is_theirs = |&(stage, index): &_, _: &mut _| site.host(&graph.stages[stage], index) == worker;
            let theirs = Start {
                state: start.state.extract_if(.., is_theirs).collect(),
                listings: start.listings.clone(),
                watermarks: start.watermarks.clone(),
                sinks: start.sinks.clone(),
                job: start.job.clone(),
            };
            site.tell(worker, &Note::Start(theirs));
        }
        let link = coordinator.as_ref().map(Coordinator::link).unwrap_or_default();
        let mut wiring = Wiring::new(&self.job, &site, start, link.clone(), Some(self.results.clone()));
        let mut watched = Vec::new();
        for (scan, splits) in splits.into_iter().enumerate() {
            if site.workers == 0 { wiring.read(scan, splits) } else { watched.extend(splits.later) }
        }
        let crew = wiring.spawn()?;

        let checkpoints = coordinator.zip(interval).map(|(coordinator, interval)| {
            // A source must know of the splits that workers find, to tell how far they have been read.
            let watch =
                future::join_all(watched.into_iter().map(StreamExt::count)).then(|_| future::pending());
            let run = coordinator.run(interval, self.stopped.clone());
            future::select(run.boxed(), watch.boxed()).map(|either| either.factor_first().0).boxed()
        });
        let running = Running { crew, site, link, checkpoints, stopped: self.stopped.clone(), bounded };
        Ok(Attempt { checkpoint, notices, running: Some(running) })
    }
}

impl Attempt {
    /// Runs until the last checkpoint is complete or, without checkpoints, until all sinks have had
    /// their rows. The first task that fails ends it. `notes` are those of the workers.
    pub async fn run(self, mut notes: impl Stream<Item = Result<Note>> + Unpin) -> Result<()> {
        let Some(mut running) = self.running else { return Ok(()) };
        let outcome = running.supervise(&mut notes).await;
        // The checkpoints hold their folder's lock, which must outlast the writers.
        let Running { crew, site, checkpoints, stopped, bounded, .. } = running;
        let publish = outcome.is_ok() && checkpoints.is_none() && !(bounded && *stopped.borrow());
        crew.end(publish).await?;
        if publish {
            site.tell_workers(&Note::Publish);
            for _ in 0..site.workers {
                while !matches!(hear(&mut notes).await?, Note::Published) {}
            }
        }
        outcome
    }
}

impl Running {
    async fn supervise(&mut self, notes: &mut (impl Stream<Item = Result<Note>> + Unpin)) -> Result<()> {
        let (mut writing, mut can_stop) = (self.site.workers, self.checkpoints.is_none());
        while self.checkpoints.is_some() || writing > 0 || !self.crew.has_written() {
            tokio::select! {
                ended = self.crew.next() => ended?,
                Some(outcome) = OptionFuture::from(self.checkpoints.as_mut()) => return outcome,
                Some(barrier) = self.link.trigger() => self.site.tell_workers(&Note::Trigger(barrier)),
                () = self.stopped.wait_for(|&stopped| stopped).map(drop), if can_stop => {
                    can_stop = false;
                    self.crew.stop_sinks();
                    self.site.tell_workers(&Note::Stop);
                }
                note = hear(notes) => match note? {
                    Note::Report(report) => _ = self.link.report(report),
                    Note::Written => writing -= 1,
                    _ => return Err(Error::internal("a worker's note is not for the coordinator")),
                },
            }
        }
        Ok(())
    }
}

/// The next note, or the failure that it tells of.
pub(super) async fn hear(notes: &mut (impl Stream<Item = Result<Note>> + Unpin)) -> Result<Note> {
    match notes.try_next().await? {
        Some(Note::Failed(error)) => Err(error),
        Some(note) => Ok(note),
        None => future::pending().await,
    }
}
