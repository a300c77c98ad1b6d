//! Which topics a cluster has, and which broker leads each partition.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::{LeaderNotAvailable, UnknownTopicOrPartition};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, TopicName};
use uuid::Uuid;

use super::{BrokerAddress, KafkaClient, KafkaError, text};
use crate::error::Result;

/// How long brokers may take to agree on whether a topic exists.
const PROPAGATION: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::connector::kafka) struct PartitionId {
    pub topic: String,
    pub index: i32,
}

impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "topic '{}', partition {}", self.topic, self.index)
    }
}

/// Groups neighbours by their topic, as requests list them.
pub(in crate::connector::kafka) fn by_topic<'a, T>(
    entries: impl IntoIterator<Item = (&'a str, T)>,
) -> impl Iterator<Item = (TopicName, Vec<T>)> {
    let mut topics: Vec<(TopicName, Vec<T>)> = Vec::new();
    for (topic, entry) in entries {
        match topics.last_mut() {
            Some((name, entries)) if name.as_str() == topic => entries.push(entry),
            _ => topics.push((text(topic), vec![entry])),
        }
    }
    topics.into_iter()
}

/// What one broker knew at one moment. It may be out of date.
#[derive(Default)]
pub(in crate::connector::kafka) struct ClusterMetadata {
    brokers: BTreeMap<i32, BrokerAddress>,
    pub topics: BTreeMap<String, TopicMetadata>,
}

pub(in crate::connector::kafka) struct TopicMetadata {
    /// It changes when the topic is deleted and made again. It is nil before Kafka 2.8.
    pub id: Uuid,
    pub is_internal: bool,
    /// For each partition, the id and the epoch of its leader.
    pub leaders: Vec<(i32, i32)>,
}

impl ClusterMetadata {
    /// The first of `topics` that does not exist, or has no partitions yet.
    pub fn missing<'a>(&self, topics: &'a [String]) -> Option<&'a String> {
        topics.iter().find(|name| self.topics.get(*name).is_none_or(|topic| topic.leaders.is_empty()))
    }

    /// The address and the epoch of a partition's leader.
    pub fn leader(&self, topic: &str, partition: i32) -> Result<(&BrokerAddress, i32), KafkaError> {
        let leader = self.topics.get(topic).and_then(|topic| topic.leaders.get(partition as usize));
        let (broker, epoch) = leader.ok_or(KafkaError::Code(UnknownTopicOrPartition))?;
        Ok((self.brokers.get(broker).ok_or(KafkaError::Code(LeaderNotAvailable))?, *epoch))
    }
}

impl KafkaClient {
    /// Describes those of the `topics` that exist, or else all topics.
    pub fn metadata(&self, topics: Option<&[String]>, creates: bool) -> Result<ClusterMetadata, KafkaError> {
        let named = |name: &String| MetadataRequestTopic::default().with_name(Some(text(name)));
        let request = MetadataRequest::default()
            .with_topics(topics.map(|names| names.iter().map(named).collect()))
            .with_allow_auto_topic_creation(creates || topics.is_none());
        let (response, mut metadata) = (self.call_any(request)?, ClusterMetadata::default());
        for broker in response.brokers {
            let address = BrokerAddress { host: broker.host.to_string(), port: broker.port as u16 };
            metadata.brokers.insert(*broker.node_id, address);
        }
        // A broker that is still starting knows of no others, and of no topics.
        if metadata.brokers.is_empty() {
            return Err(KafkaError::Code(LeaderNotAvailable));
        }
        let mut known = self.seeds.lock();
        known.retain(|old| {
            self.properties.bootstrap.contains(old) || metadata.brokers.values().any(|new| new == old)
        });
        let new = Vec::from_iter(metadata.brokers.values().filter(|new| !known.contains(new)).cloned());
        known.extend(new);
        self.brokers.lock().clone_from(&metadata.brokers);

        for mut topic in response.topics {
            let name = topic.name.unwrap_or_default().to_string();
            match KafkaError::check(topic.error_code) {
                Ok(()) => {}
                Err(KafkaError::Code(UnknownTopicOrPartition)) => continue,
                Err(fault) if fault.is_retriable() => return Err(fault),
                Err(fault) => return Err(KafkaError::Fatal(format!("topic '{name}': {fault}"))),
            }
            topic.partitions.sort_by_key(|partition| partition.partition_index);
            let leaders =
                topic.partitions.iter().map(|partition| (*partition.leader_id, partition.leader_epoch));
            metadata.topics.insert(
                name,
                TopicMetadata {
                    id: topic.topic_id,
                    is_internal: topic.is_internal,
                    leaders: leaders.collect(),
                },
            );
        }
        Ok(metadata)
    }

    /// How long a topic must be missing before it counts as absent.
    pub fn propagation(&self) -> Duration {
        PROPAGATION.min(self.api_timeout() / 2)
    }

    /// Describes topics that must exist. If `creates`, a broker may make them, which takes a moment.
    pub fn require_topics(&self, topics: &[String], creates: bool) -> Result<ClusterMetadata> {
        let is_running = self.running.load(Ordering::Relaxed);
        let (patience, mut missing_since) =
            (if is_running { self.api_timeout() / 2 } else { self.propagation() }, None);
        self.retry(format!("look up the topic '{}'", topics.join("', '")), || {
            let metadata = self.metadata(Some(topics), creates)?;
            match metadata.missing(topics) {
                None => Ok(metadata),
                Some(name) if missing_since.get_or_insert_with(Instant::now).elapsed() > patience => {
                    Err(KafkaError::Fatal(format!("there is no topic '{name}'")))
                }
                Some(_) => Err(KafkaError::Code(UnknownTopicOrPartition)),
            }
        })
    }
}
