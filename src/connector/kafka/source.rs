//! Lists a table's partitions as splits, and tells its group how far they have been read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, future, stream};
use parking_lot::Mutex;
use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::{Offset, TopicPartitionList};

use super::cluster::{Cluster, Consumer};
use super::ends::Ends;
use super::offsets::{PartitionId, Position};
use super::partition::{Partition, describe};
use super::{Topics, headers};
use crate::config::{OptionReader, choose};
use crate::connector::{Input, Keying, Scan};
use crate::error::{Error, Result};
use crate::message::{Bookmarks, Split, Splits};
use crate::types::Kind;

/// How much all partitions together may fetch ahead, and the least and the most for one, in kB.
const PREFETCH: usize = 128 << 10;
const PREFETCH_EACH: (usize, usize) = (256, 16 << 10);
/// How long the end of a job waits for its group to hear of the last checkpoint.
const LAST_COMMIT: Duration = Duration::from_secs(5);
/// An empty split. A checkpoint without any would look like a fresh start to the job that resumes.
const NO_PARTITION: &str = "none";

pub(super) struct Source {
    settings: Settings,
    session: Mutex<Option<Arc<Session>>>,
}

#[derive(Clone)]
struct Settings {
    cluster: Cluster,
    topics: Topics,
    start: Position,
    stop: Option<Position>,
    /// Where to start if the offset to start at is unknown, or gone.
    reset: Option<Position>,
    discovery: Option<Duration>,
    commits: bool,
}

/// One job's reading.
struct Session {
    settings: Settings,
    scan: Scan,
    /// The one looks things up and commits, so that it never waits behind the other's fetches.
    clerk: Arc<Consumer>,
    fetcher: Arc<Consumer>,
    ends: Arc<Ends>,
    /// The partitions that have a split, and where each stops.
    known: Mutex<BTreeMap<PartitionId, Option<i64>>>,
}

fn id((topic, number): &PartitionId) -> String {
    format!("{topic}-{number}")
}

impl Source {
    pub fn new(
        mut cluster: Cluster,
        topics: Topics,
        keying: Keying,
        checkpoints: bool,
        options: &mut OptionReader,
    ) -> Result<Self> {
        let start = match keying {
            Keying::Upsert => Some(Position::Earliest),
            Keying::Optional => {
                Position::read("scan.startup", ("earliest-offset", Some(Position::Earliest)), options)?
            }
        };
        let stop = Position::read("scan.bounded", ("unbounded", None), options)?;
        let resets =
            [("none", None), ("earliest", Some(&Position::Earliest)), ("latest", Some(&Position::Latest))];
        let reset =
            options.get_with("properties.auto.offset.reset", |text| choose("policy", text, &resets))?;
        let interval =
            options.get("scan.topic-partition-discovery.interval")?.unwrap_or(Duration::from_secs(300));
        let has_group = cluster.consumer.contains_key("group.id");
        if checkpoints || !has_group {
            cluster.consumer.insert("enable.auto.commit", "false".to_owned());
        }
        let settings = Settings {
            cluster,
            topics,
            start: start.unwrap_or(Position::Group),
            reset: reset.flatten().cloned(),
            discovery: Some(interval).filter(|interval| stop.is_none() && !interval.is_zero()),
            stop,
            commits: options.get("properties.commit.offsets.on.checkpoint")?.unwrap_or(true) && has_group,
        };
        Ok(Self { settings, session: Mutex::default() })
    }
}

impl Input for Source {
    fn check(&self) -> Result<()> {
        let Settings { cluster, topics, start, stop, .. } = &self.settings;
        let one_topic = matches!(topics, Topics::Named(names) if names.len() == 1);
        std::iter::once(start).chain(stop).try_for_each(|position| match position {
            Position::Group if !cluster.consumer.contains_key("group.id") => {
                Err(Error::invalid("the mode 'group-offsets' needs the option 'properties.group.id'")
                    .hint("name a group, or set 'scan.startup.mode' = 'earliest-offset'"))
            }
            Position::Specific(_) if !one_topic => {
                Err(Error::unsupported("'specific-offsets' for several topics"))
            }
            _ => Ok(()),
        })
    }

    fn bounded(&self) -> bool {
        self.settings.stop.is_some()
    }

    fn metadata(&self) -> Vec<(&'static str, Kind)> {
        vec![
            ("topic", Kind::STRING),
            ("partition", Kind::Int),
            ("offset", Kind::BigInt),
            ("timestamp", Kind::TimestampLtz(3)),
            ("timestamp-type", Kind::STRING),
            ("headers", headers()),
        ]
    }

    fn splits(&self, scan: &Scan, saved: &Bookmarks) -> Result<Splits> {
        let mut settings = self.settings.clone();
        let clerk = settings.cluster.consumer(&[])?;
        let partitions = settings.list(&clerk)?;
        let (least, most) = PREFETCH_EACH;
        let fetcher = settings.cluster.consumer(&[
            ("auto.offset.reset", "error"),
            ("enable.partition.eof", if self.bounded() { "true" } else { "false" }),
            (
                "queued.max.messages.kbytes",
                &(PREFETCH / partitions.len().max(1)).clamp(least, most).to_string(),
            ),
            ("fetch.max.bytes", "52428800"),
            // A hot partition whose queue was full is fetched again only after both of these waits.
            ("fetch.queue.backoff.ms", "5"),
            ("fetch.wait.max.ms", "20"),
        ])?;
        settings.cluster.running = true;
        let ends = Ends::new(settings.cluster.clone(), &clerk);
        let session =
            Arc::new(Session { settings, scan: scan.clone(), clerk, fetcher, ends, known: Mutex::default() });
        *self.session.lock() = Some(session.clone());
        let mut now = session.open(partitions, saved.is_empty(), saved)?;
        if now.is_empty() || saved.contains_key(NO_PARTITION) {
            let ((start, extent), batches) = (Default::default(), stream::empty().boxed());
            now.push(Split { id: NO_PARTITION.to_owned(), start, file: None, size: None, extent, batches });
        }
        Ok(Splits {
            now,
            later: self.settings.discovery.map(|interval| {
                let rounds = stream::repeat(session).then(move |session| async move {
                    tokio::time::sleep(interval).await;
                    let discover = move || {
                        session.open(session.settings.list(&session.clerk)?, false, &Bookmarks::new())
                    };
                    tokio::task::spawn_blocking(discover).await.map_err(Error::internal)?
                });
                rounds.try_filter(|splits| future::ready(!splits.is_empty())).boxed()
            }),
        })
    }

    fn checkpointed(&self, bookmarks: &Bookmarks) {
        let Some(session) = self.session.lock().clone().filter(|_| self.settings.commits) else { return };
        let mut offsets = TopicPartitionList::new();
        for (partition, stop) in session.known.lock().iter() {
            let read =
                bookmarks.get(&id(partition)).and_then(|read| read.map(|read| read.offset as i64).or(*stop));
            if let Some(offset) = read {
                let _ = offsets.add_partition(&partition.0, partition.1).set_offset(Offset::Offset(offset));
            }
        }
        let commits = &session.clerk.context().commits;
        commits.fetch_add(1, Ordering::Relaxed);
        if offsets.count() == 0 || session.clerk.commit(&offsets, CommitMode::Async).is_err() {
            commits.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        let (Some(session), start) = (self.session.get_mut(), Instant::now()) else { return };
        while session.clerk.context().commits.load(Ordering::Relaxed) > 0 && start.elapsed() < LAST_COMMIT {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

impl Settings {
    fn list(&self, clerk: &Consumer) -> Result<Vec<PartitionId>> {
        let counts: Vec<(String, usize)> = match &self.topics {
            Topics::Named(names) => {
                let count =
                    |name: &String| Ok((name.clone(), self.cluster.partitions(clerk.client(), name)?));
                names.iter().map(count).collect::<Result<_>>()?
            }
            Topics::Pattern(text, regex) => {
                let all = self
                    .cluster
                    .ask(clerk.client(), "list the topics", |timeout| clerk.fetch_metadata(None, timeout))?;
                let is_wanted = |name: &str| {
                    !matches!(name, "__consumer_offsets" | "__transaction_state")
                        && regex.is_match(name).unwrap_or(false)
                };
                let wanted = all.topics().iter().filter(|topic| is_wanted(topic.name()));
                let counts: Vec<_> =
                    wanted.map(|topic| (topic.name().to_owned(), topic.partitions().len())).collect();
                if counts.is_empty() && self.discovery.is_none() {
                    return Err(Error::failed(format!("no topic matches '{text}'")));
                }
                counts
            }
        };
        let partitions =
            counts.iter().flat_map(|(topic, count)| (0..*count as i32).map(|number| (topic.clone(), number)));
        Ok(partitions.collect())
    }
}

impl Session {
    /// Makes splits of the new ones among `partitions`. Unless the job is `fresh`, one that it has
    /// not `saved` has appeared since it began, so all of its messages are new.
    fn open(&self, mut partitions: Vec<PartitionId>, fresh: bool, saved: &Bookmarks) -> Result<Vec<Split>> {
        let Settings { cluster, start, stop, reset, .. } = &self.settings;
        partitions.retain(|partition| {
            let is_read = saved.get(&id(partition)).map_or(fresh || stop.is_none(), Option::is_some);
            is_read && !self.known.lock().contains_key(partition)
        });
        for position in std::iter::once(start).chain(stop).filter(|_| fresh) {
            if let Position::Specific(offsets) = position
                && let Some(number) =
                    offsets.keys().find(|&&number| partitions.iter().all(|other| other.1 != number))
            {
                return Err(Error::failed(format!(
                    "'specific-offsets' names the partition {number}, which does not exist"
                )));
            }
        }
        let resolve = |position: Option<&Position>| match position {
            Some(position) => position.resolve(cluster, &self.clerk, &partitions),
            None => Ok(vec![None; partitions.len()]),
        };
        let (firsts, ends) = (resolve(Some(&Position::Earliest))?, resolve(Some(&Position::Latest))?);
        let (starts, stops) = (resolve(fresh.then_some(start))?, resolve(stop.as_ref())?);
        // The end is asked for again, since it may have moved before the stops were found.
        let reached = resolve(stop.as_ref().map(|_| &Position::Latest))?;

        let mut splits = Vec::new();
        for (index, partition) in partitions.iter().enumerate() {
            let fail = |message: &str| Error::failed(message).within(describe(partition));
            let (first, end) =
                firsts[index].zip(ends[index]).ok_or_else(|| fail("the broker gives no offsets"))?;
            let reset = reset.as_ref().map(|reset| if *reset == Position::Earliest { first } else { end });
            let bookmark = saved.get(&id(partition)).copied().flatten();
            let mut next = match bookmark.map(|bookmark| bookmark.offset as i64).or(starts[index]) {
                Some(offset) => offset,
                None if fresh && *start == Position::Group => reset.ok_or_else(|| {
                    fail("the group has no offset")
                        .hint("set 'properties.auto.offset.reset' to 'earliest' or 'latest'")
                })?,
                None => first,
            };
            if next < first {
                let loss = format!("the offsets {next} to {} have been removed, unread", first - 1);
                let hint = "set 'properties.auto.offset.reset' = 'earliest' to go on without them";
                next = reset.ok_or_else(|| fail(&loss).hint(hint))?;
                tracing::error!("{}; reading on from offset {next}", fail(&loss));
            }
            let kept = bookmark.and_then(Partition::stop_of).or(stops[index]);
            let stop = stop
                .as_ref()
                .map(|_| kept.ok_or_else(|| fail("'scan.bounded.mode' gives no offset to stop at")));
            let stop = stop.transpose()?.map(|stop| stop.max(next));
            self.known.lock().insert(partition.clone(), stop);
            let ends_at_eof = stop.is_some() && stop <= reached[index];
            let reader =
                Partition { consumer: self.fetcher.clone(), id: partition.clone(), next, stop, ends_at_eof };
            splits.push(reader.into_split(id(partition), &self.scan, &self.ends, end));
        }
        Ok(splits)
    }
}
