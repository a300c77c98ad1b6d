//! Decides what the next fetch from a broker asks for, so that little is fetched ahead in all.
//!
//! Each partition has a window: it is fetched while less than that waits for its reader, and by as
//! much again. The windows are in proportion to the partitions' lags, so a hot partition is fetched in
//! large pieces even if a thousand others are nearly idle.

use std::collections::BTreeMap;

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use uuid::Uuid;

use super::SourceSettings;
use super::cursor::PartitionCursor;
use super::partition::PartitionFetchState;
use crate::connector::kafka::client::{BrokerAddress, KafkaError, PartitionId, text};

/// What the windows of all partitions share, and the least that each gets.
const WINDOWS: usize = 16 << 20;
const LEAST_WINDOW: usize = 64 << 10;
/// With more than this waiting in all, only the partitions that a reader is waiting for are fetched.
const BUDGET: usize = 64 << 20;

pub(super) struct FetchPlan {
    entries: Vec<FetchEntry>,
    /// Whether one of the broker's partitions has no room.
    pub holds_back: bool,
    pub is_over_budget: bool,
}

struct FetchEntry {
    id: PartitionId,
    topic_id: Uuid,
    leader_epoch: i32,
    from: PartitionCursor,
    /// With 0 it only asks where the log ends.
    max_bytes: usize,
}

/// What became of the request for a partition, and from where that was.
type PartitionResponse = (PartitionId, PartitionCursor, Result<PartitionData, KafkaError>);

impl FetchPlan {
    /// `None` if nothing is to be read from that broker.
    pub fn new(
        partitions: &mut BTreeMap<PartitionId, PartitionFetchState>,
        broker: &BrokerAddress,
        settings: &SourceSettings,
    ) -> Option<Self> {
        let all_lag: f64 = partitions.values().map(|partition| partition.lag() as f64).sum();
        let is_over_budget = partitions.values().map(|partition| partition.queued).sum::<usize>() > BUDGET;
        let (mut entries, mut is_needed, mut holds_back) = (Vec::new(), false, false);
        for partition in partitions.values_mut().filter(|partition| !partition.has_ended()) {
            let Some(route) = partition.route.as_ref().filter(|route| route.broker == *broker) else {
                continue;
            };
            let share = (WINDOWS as f64 * partition.lag() as f64 / all_lag) as usize;
            partition.window = share.max(LEAST_WINDOW).min(settings.max_window).max(1);
            let is_wanted = partition.has_room() && (!is_over_budget || partition.waker.is_some());
            (is_needed, holds_back) = (true, holds_back || !is_wanted);
            if is_wanted || partition.needs_probe() {
                let entry = FetchEntry {
                    id: partition.id.clone(),
                    topic_id: partition.topic_id,
                    leader_epoch: route.leader_epoch,
                    from: partition.next_fetch(),
                    max_bytes: if is_wanted { partition.window.max(partition.largest_batch) } else { 0 },
                };
                entries.push(((!is_wanted, partition.served_at), entry));
            }
        }
        // A broker fills its reply in the order of the request, and exceeds the sizes only for the first.
        entries.sort_by_key(|(turn, _)| *turn);
        let entries = entries.into_iter().map(|(_, entry)| entry).collect();
        is_needed.then_some(Self { entries, holds_back, is_over_budget })
    }

    /// `None` if there is nothing to ask for now.
    pub fn request(&self, settings: &SourceSettings, may_wait: bool) -> Option<FetchRequest> {
        let partition = |entry: &FetchEntry| {
            FetchPartition::default()
                .with_partition(entry.id.index)
                .with_current_leader_epoch(entry.leader_epoch)
                .with_fetch_offset(entry.from.offset)
                .with_last_fetched_epoch(entry.from.leader_epoch)
                .with_partition_max_bytes(entry.max_bytes as i32)
        };
        let topics = self.entries.chunk_by(|one, next| one.id.topic == next.id.topic).map(|entries| {
            FetchTopic::default()
                .with_topic(text(&entries[0].id.topic))
                .with_topic_id(entries[0].topic_id)
                .with_partitions(entries.iter().map(partition).collect())
        });
        let request = FetchRequest::default()
            .with_max_wait_ms(if may_wait { settings.max_wait.as_millis() as i32 } else { 0 })
            .with_min_bytes(settings.min_bytes as i32)
            .with_max_bytes(settings.max_bytes as i32)
            .with_isolation_level(settings.read_committed.into())
            .with_rack_id(text(&settings.rack))
            .with_topics(topics.collect());
        Some(request).filter(|request| !request.topics.is_empty())
    }

    /// Pairs a response with what was asked, and counts the bytes of its records.
    pub fn answers(self, response: Result<FetchResponse, KafkaError>) -> (Vec<PartitionResponse>, usize) {
        let topics = match response {
            Ok(response) => response.responses,
            Err(fault) => {
                let failed = |entry: FetchEntry| (entry.id, entry.from, Err(fault.clone()));
                return (self.entries.into_iter().map(failed).collect(), 0);
            }
        };
        let mut asked = BTreeMap::new();
        for entry in &self.entries {
            asked.insert((entry.id.topic.as_str(), entry.id.index), entry);
        }
        let names =
            BTreeMap::from_iter(self.entries.iter().map(|entry| (entry.topic_id, entry.id.topic.as_str())));
        let (mut answers, mut size) = (Vec::new(), 0);
        for topic in topics {
            // A response names a topic either by its name or by its id.
            let by_id = names.get(&topic.topic_id).filter(|_| topic.topic.is_empty());
            let name = by_id.copied().unwrap_or(topic.topic.as_str());
            for mut data in topic.partitions {
                let Some(entry) = asked.get(&(name, data.partition_index)) else { continue };
                size += data.records.as_ref().map_or(0, |records| records.len());
                data.records.take_if(|_| entry.max_bytes == 0);
                answers.push((entry.id.clone(), entry.from, Ok(data)));
            }
        }
        (answers, size)
    }
}
