//! Fetches ahead of a scan's readers, on threads of its own.
//!
//! One thread for each broker carries all of that broker's partitions in one request, so the next
//! fetch is under way while the last is decoded. A partition that has enough waiting is left out. One
//! more thread asks for the metadata whenever a partition has lost its leader. The threads start with
//! the first split that is read, and end when the last is dropped.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures::Stream;
use kafka_protocol::ResponseError::NotLeaderOrFollower;
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use parking_lot::{Condvar, Mutex};

use super::SourceSettings;
use super::cut::FetchContext;
use super::group::GroupOffsetCommitter;
use super::partition::PartitionFetchState;
use super::request::FetchPlan;
use crate::connector::kafka::Topics;
use crate::connector::kafka::client::{BrokerAddress, EARLIEST, KafkaClient, KafkaError, PartitionId};
use crate::error::{Error, Result};
use crate::message::RawBatch;

/// How often a broker is asked while it may not keep a request waiting.
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How long after a split has been opened the scan may still be opening others.
const SETTLING: Duration = Duration::from_millis(500);
/// How often the metadata is asked for if fetches name a topic, and so would not notice a new one.
const BY_NAME_MAX_AGE: Duration = Duration::from_secs(1);

pub(super) struct Fetcher {
    pub client: Arc<KafkaClient>,
    pub settings: SourceSettings,
    batch_size: usize,
    /// Given if the group is told the offsets from time to time, in a job without checkpoints.
    auto_commit: Option<(Arc<GroupOffsetCommitter>, Duration)>,
    state: Mutex<FetcherState>,
    /// Told when a partition can be fetched that could not be before.
    has_work: Condvar,
    /// Told when a partition has no route.
    needs_metadata: Condvar,
}

struct FetcherState {
    partitions: BTreeMap<PartitionId, PartitionFetchState>,
    /// The threads that run, by their broker. `None` is the one for the metadata.
    threads: BTreeSet<Option<BrokerAddress>>,
    last_opened: Instant,
    /// How often `has_work` has been told.
    signals: u64,
    fetches_by_name: bool,
}

impl Fetcher {
    pub fn new(
        client: Arc<KafkaClient>,
        settings: SourceSettings,
        batch_size: usize,
        group: Option<Arc<GroupOffsetCommitter>>,
    ) -> Arc<Self> {
        let (partitions, threads, has_work, needs_metadata) = Default::default();
        let state = FetcherState {
            partitions,
            threads,
            last_opened: Instant::now(),
            signals: 0,
            fetches_by_name: false,
        };
        let auto_commit = group.zip(settings.auto_commit);
        Arc::new(Self {
            client,
            settings,
            batch_size,
            auto_commit,
            state: Mutex::new(state),
            has_work,
            needs_metadata,
        })
    }

    /// The batches of a partition. It is fetched from when they are first polled.
    pub fn read(
        self: &Arc<Self>,
        partition: PartitionFetchState,
    ) -> impl Stream<Item = Result<RawBatch>> + use<> {
        PartitionStream {
            fetcher: self.clone(),
            id: partition.id.clone(),
            unopened: Some(Box::new(partition)),
        }
    }

    fn signal(&self, state: &mut FetcherState) {
        state.signals += 1;
        self.has_work.notify_all();
    }

    /// Makes sure that a thread looks after a partition, whose route is new.
    fn attend(self: &Arc<Self>, state: &mut FetcherState, id: &PartitionId) {
        let Some(partition) = state.partitions.get_mut(id).filter(|partition| !partition.has_ended()) else {
            return;
        };
        let broker = partition.route.as_ref().map(|route| route.broker.clone());
        if broker.is_none() {
            self.needs_metadata.notify_one();
        }
        for thread in [None, broker] {
            if state.threads.contains(&thread) {
                continue;
            }
            let (fetcher, broker) = (self.clone(), thread.clone());
            let run = move || {
                broker.map_or_else(|| fetcher.follow_metadata(), |broker| fetcher.fetch_from(&broker))
            };
            match std::thread::Builder::new().name("kafka-fetch".to_owned()).spawn(run) {
                Ok(_) => _ = state.threads.insert(thread),
                Err(error) => partition.fail(Error::failed(format!("cannot start a thread: {error}"))),
            }
        }
        self.signal(state);
    }

    fn fetch_from(self: &Arc<Self>, broker: &BrokerAddress) {
        let mut state = self.state.lock();
        while let Some(plan) = FetchPlan::new(&mut state.partitions, broker, &self.settings) {
            // A request that waits at the broker cannot take in a partition that gets room meanwhile.
            let may_wait = !plan.holds_back && state.last_opened.elapsed() > SETTLING;
            let (signals, asked_at, mut has_news) = (state.signals, Instant::now(), false);
            if let Some(request) = plan.request(&self.settings, may_wait) {
                drop(state);
                let response = self.exchange(broker, request);
                let throttle = response.as_ref().map_or(0, |response| response.throttle_time_ms.max(0));
                has_news = self.deliver(broker, plan, asked_at, response);
                std::thread::sleep(Duration::from_millis(throttle as u64));
                state = self.state.lock();
            }
            if !has_news && state.signals == signals {
                self.has_work.wait_until(&mut state, asked_at + POLL_INTERVAL);
            }
        }
        state.threads.remove(&Some(broker.clone()));
    }

    fn exchange(&self, broker: &BrokerAddress, request: FetchRequest) -> Result<FetchResponse, KafkaError> {
        let mut connection = self.client.connect(broker, self.settings.max_wait)?;
        if connection.version::<FetchRequest>()? < 13 {
            self.state.lock().fetches_by_name = true;
        }
        self.client.send(&mut connection, request)?;
        let response = self.client.receive::<FetchRequest>(connection)?;
        KafkaError::check(response.error_code).map(|()| response)
    }

    /// Gives each partition its part of a response, and says whether any has moved on.
    fn deliver(
        self: &Arc<Self>,
        broker: &BrokerAddress,
        plan: FetchPlan,
        asked_at: Instant,
        response: Result<FetchResponse, KafkaError>,
    ) -> bool {
        let (state, mut has_news) = (&mut *self.state.lock(), false);
        let (is_over_budget, read_committed) = (plan.is_over_budget, self.settings.read_committed);
        let (answers, size) = plan.answers(response);
        let reply = FetchContext { asked_at, read_committed, size, batch_size: self.batch_size };
        let is_here = |partition: &PartitionFetchState| {
            partition.route.as_ref().is_some_and(|route| route.broker == *broker)
        };
        for (id, asked, answer) in answers {
            // The partition may have moved to another broker, and have been fetched there.
            let Some(partition) =
                state.partitions.get_mut(&id).filter(|partition| partition.next_fetch() == asked)
            else {
                continue;
            };
            match answer {
                Ok(data) => partition.receive(asked, data, reply, &self.client),
                Err(fault) => partition.retry_later(&fault, &self.client),
            }
            has_news |= partition.next_fetch() != asked;
            if !is_here(partition) {
                self.attend(state, &id);
            }
        }
        if is_over_budget && has_news {
            // Only those whose readers are still taking batches will ask again.
            state.partitions.values_mut().for_each(PartitionFetchState::wake);
        }
        has_news
    }

    fn follow_metadata(self: &Arc<Self>) {
        /// How often it looks at the clock, and how long it takes for earlier failures to be forgotten.
        const TICK: Duration = Duration::from_millis(250);
        const CALM: Duration = Duration::from_secs(5);
        let (mut refreshed, mut committed, mut failures) = (Instant::now(), Instant::now(), 0);
        let mut state = self.state.lock();
        while !state.partitions.is_empty() {
            if let Some((group, _)) =
                self.auto_commit.as_ref().filter(|(_, every)| committed.elapsed() > *every)
            {
                group
                    .commit(state.partitions.iter().map(|(id, partition)| (id.clone(), partition.delivered)));
                committed = Instant::now();
            }
            let usual = self.client.properties.metadata_max_age;
            let max_age = if state.fetches_by_name { BY_NAME_MAX_AGE.min(usual) } else { usual };
            let is_lost = state
                .partitions
                .values()
                .any(|partition| partition.route.is_none() && !partition.has_ended());
            if !is_lost && refreshed.elapsed() < max_age {
                self.needs_metadata.wait_for(&mut state, TICK);
                continue;
            }
            let topics = BTreeSet::from_iter(state.partitions.keys().map(|id| id.topic.clone()));
            drop(state);
            failures = if is_lost && refreshed.elapsed() < CALM { failures + 1 } else { 0 };
            self.client.back_off(&KafkaError::Code(NotLeaderOrFollower), failures);
            self.reroute(&Vec::from_iter(topics));
            (refreshed, state) = (Instant::now(), self.state.lock());
        }
        state.threads.remove(&None);
    }

    fn reroute(self: &Arc<Self>, topics: &[String]) {
        let metadata = self.client.metadata(Some(topics), false);
        let unreadable = |partition: &&PartitionFetchState| partition.out_of_range.is_some();
        let ids = Vec::from_iter(
            self.state.lock().partitions.values().filter(unreadable).map(|found| found.id.clone()),
        );
        let firsts = self.client.try_list_offsets(&ids, EARLIEST, false);

        let state = &mut *self.state.lock();
        let may_go = matches!(self.settings.topics, Topics::Pattern(..));
        let ids = Vec::from_iter(
            state.partitions.keys().filter(|id| topics.binary_search(&id.topic).is_ok()).cloned(),
        );
        for id in ids {
            let Some(partition) = state.partitions.get_mut(&id) else { continue };
            match &metadata {
                Ok(metadata) => partition.reroute(metadata, &self.client, may_go),
                Err(fault) if partition.route.is_none() => partition.retry_later(fault, &self.client),
                Err(_) => {}
            }
            let asked = partition.out_of_range.take().filter(|&asked| asked == partition.next_fetch());
            match (asked, &firsts) {
                (Some(asked), Ok(firsts)) if metadata.is_ok() && firsts.contains_key(&id) => {
                    partition.recover(asked, firsts[&id], &self.settings);
                }
                (Some(_), Err(fault)) => partition.retry_later(fault, &self.client),
                _ => {}
            }
            self.attend(state, &id);
        }
    }
}

/// One partition's stream of raw batches.
struct PartitionStream {
    fetcher: Arc<Fetcher>,
    id: PartitionId,
    unopened: Option<Box<PartitionFetchState>>,
}

impl Stream for PartitionStream {
    type Item = Result<RawBatch>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<RawBatch>>> {
        let Self { fetcher, id, unopened } = self.get_mut();
        let state = &mut *fetcher.state.lock();
        if let Some(partition) = unopened.take() {
            state.partitions.insert(id.clone(), *partition);
            state.last_opened = Instant::now();
            fetcher.attend(state, id);
        }
        let Some(partition) = state.partitions.get_mut(id) else { return Poll::Ready(None) };
        let had_room = partition.has_room();
        let next = partition.poll(context);
        if !had_room && partition.has_room() {
            fetcher.signal(state);
        }
        next
    }
}

impl Drop for PartitionStream {
    fn drop(&mut self) {
        let partition = self.fetcher.state.lock().partitions.remove(&self.id);
        if let Some((partition, (group, _))) = partition.zip(self.fetcher.auto_commit.as_ref()) {
            group.commit([(partition.id, partition.delivered)]);
        }
    }
}
