//! Runs a job on workers, and again from its last checkpoint when one of them is lost.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::future::{join_all, try_join_all};
use futures::{StreamExt, stream};
use reqwest::Method;
use uuid::Uuid;

use super::mail::Mail;
use super::peer::{Caller, Peer};
use super::protocol::{Assignment, Status, VERSION};
use super::{Cluster, Recipe};
use crate::config::TableConfig;
use crate::error::{Error, Result};
use crate::exchange::Retry;
use crate::metrics::JobMetrics;
use crate::plan::Graph;
use crate::runtime::{COORDINATOR, Execution, Job, Lead, Site, Storage, threads};

/// How often each worker is asked for its status, within the time that it may be silent.
const HEARTBEATS: u32 = 20;
/// It is asked at least this often, since its status brings the job's figures.
const FRESH: Duration = Duration::from_millis(500);
/// A job gives up after this many attempts from one checkpoint.
const ATTEMPTS: usize = 10;

impl Cluster {
    /// `plan` makes what `recipe` does. It blocks.
    pub fn start(
        mut self,
        mut recipe: Recipe,
        mut config: TableConfig,
        storage: Storage,
        plan: impl FnOnce(&TableConfig) -> Result<Graph>,
    ) -> Result<Execution> {
        let (members, cores) =
            threads(Some(1))?.block_on(self.muster(&config, storage.checkpoints.is_some()))?;
        config.suit_workers(cores)?;
        (recipe.settings, recipe.unfilled) = (config.settings(), config.unfilled.clone());
        let job = Job::new(plan(&config)?, config);
        job.metrics.cores.set(cores as u64);
        if let Some(scan) = job.graph.scans.iter().find(|scan| !scan.source.can_leave()) {
            return Err(Error::invalid(format!("table '{}' can be read only by this process", scan.table))
                .hint("run the job without workers"));
        }
        let assignment = Assignment {
            version: VERSION.to_owned(),
            workers: members,
            authority: self.authority.clone(),
            recipe,
            plan: job.graph.to_string(),
        };
        Execution::led_by(job, storage, |lead| Ok(self.lead(lead, assignment)))
    }

    async fn lead(mut self, lead: Lead, mut assignment: Assignment) -> Result<()> {
        let (mut from, mut attempts) = (0, 0);
        loop {
            let before = from;
            let error = match self.attempt(&lead, &assignment, &mut from).await {
                Err(error) if error.is_lost() && !*lead.stopped.borrow() => error,
                outcome => return outcome,
            };
            attempts = if from == before { attempts + 1 } else { 1 };
            if lead.storage.checkpoints.is_none() {
                return Err(
                    error.hint("with 'execution.checkpointing.dir' a job resumes on the other workers")
                );
            } else if attempts == ATTEMPTS {
                return Err(error.within(format!("{ATTEMPTS} attempts got no further")));
            }
            (self.notify)(&error.to_string());
            let (members, cores) = self.muster(&lead.job.config, true).await?;
            assignment.workers = members;
            lead.job.metrics.cores.set(cores as u64);
        }
    }

    /// None of its tasks runs any more when it returns. It notes the checkpoint that it starts `from`.
    async fn attempt(&self, lead: &Lead, assignment: &Assignment, from: &mut u64) -> Result<()> {
        let Job { config, metrics, .. } = &lead.job;
        let caller = Caller::new(&self.secret, self.authority.as_deref(), config.error_duration.0)?;
        let peers = assignment.workers.iter().map(|member| caller.peer(member)).collect::<Result<_>>()?;
        let mail = Mail::new(&Uuid::new_v4().to_string(), peers);
        let body = serde_json::to_vec(assignment).map_err(|error| Error::invalid(error.to_string()));
        let body = Bytes::from(body.map_err(|error| error.within("cannot describe the job to its workers"))?);
        let follower =
            |peer: &Peer| Follower { peer: peer.clone(), metrics: metrics.clone(), last: Status::default() };
        let mut followers: Vec<_> = mail.workers.iter().map(follower).collect();

        // Notes wait until all workers have the task, so that none is asked for one that it has not.
        let (created, mut awaited) = tokio::sync::watch::channel(mail.workers.len());
        let watch = followers.iter_mut().map(|follower| async {
            follower.peer.post(&mail.task, body.clone()).await?;
            created.send_modify(|missing| *missing -= 1);
            follower.watch(&mail.task, caller.patience).await
        });
        let watch = try_join_all(Vec::from_iter(watch));
        let run = async {
            _ = awaited.wait_for(|&missing| missing == 0).await;
            let (lead, site) = (lead.clone(), Site::new(COORDINATOR, mail.workers.len(), Some(mail.clone())));
            let attempt =
                tokio::task::spawn_blocking(move || lead.attempt(site)).await.map_err(Error::internal)??;
            *from = attempt.checkpoint;
            attempt.notices.iter().for_each(|notice| (self.notify)(notice));
            attempt.run(mail.pull(COORDINATOR, Retry::new(config.error_duration))).await
        };
        let outcome = tokio::select! {
            news = self.newcomer(), if lead.storage.checkpoints.is_some() => Err(news),
            outcome = run => outcome,
            Err(error) = watch => Err(error),
            Err(error) = try_join_all((1..=mail.workers.len()).map(|worker| mail.push(worker))) => Err(error),
        };
        join_all(Vec::from_iter(followers.iter_mut().map(|follower| follower.cancel(&mail.task)))).await;
        outcome
    }
}

/// What the coordinator knows of a worker's part of an attempt.
struct Follower {
    peer: Peer,
    metrics: Arc<JobMetrics>,
    last: Status,
}

impl Follower {
    /// Keeps the task alive and the job's metrics current, until the worker is lost. No request
    /// waits for the one before, so a reply that never comes is no silence.
    async fn watch(&mut self, task: &str, patience: Duration) -> Result<()> {
        let (peer, mut heard) = (self.peer.clone(), Instant::now());
        let beats = stream::repeat((patience / HEARTBEATS).min(FRESH)).then(tokio::time::sleep);
        let replies = beats.map(|()| peer.ask(Method::GET, task, Bytes::new()));
        let mut replies = pin!(replies.buffer_unordered(HEARTBEATS as usize));
        while let Some(reply) = replies.next().await {
            match reply {
                Ok(body) => {
                    heard = Instant::now();
                    self.hear(&body);
                }
                Err(fault) if fault.is_final() || heard.elapsed() > patience => {
                    return Err(peer.lost(fault));
                }
                Err(_) => {}
            }
        }
        Ok(())
    }

    async fn cancel(&mut self, task: &str) {
        self.peer.delete(task).await.inspect(|body| self.hear(body));
    }

    fn hear(&mut self, body: &[u8]) {
        let is_news = |status: &Status| self.last.number < status.number;
        if let Some(status) = serde_json::from_slice(body).ok().filter(is_news) {
            self.metrics.catch_up(self.peer.address(), &self.last.metrics, &status.metrics);
            self.last = status;
        }
    }
}
