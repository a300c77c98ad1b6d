//! Looks up the offsets of partitions and of groups, and commits a group's.

use std::collections::BTreeMap;

use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{ListOffsetsRequest, OffsetCommitRequest, OffsetFetchRequest};

use super::{BrokerAddress, CoordinatorType, KafkaClient, KafkaError, PartitionId, by_topic, text};
use crate::error::Result;

/// The times that stand for the two ends of a log.
pub(in crate::connector::kafka) const EARLIEST: i64 = -2;
pub(in crate::connector::kafka) const LATEST: i64 = -1;

impl KafkaClient {
    /// The first offset at or after a time, in each of the sorted `partitions` that has one.
    /// If `committed`, the log ends before the first transaction that is still open.
    pub fn list_offsets(
        &self,
        partitions: &[PartitionId],
        time: i64,
        committed: bool,
    ) -> Result<BTreeMap<PartitionId, i64>> {
        let topic = partitions.first().map_or("", |first| &first.topic);
        self.retry(format!("look up the offsets of '{topic}'"), || {
            self.try_list_offsets(partitions, time, committed)
        })
    }

    /// One attempt at [`Self::list_offsets`].
    pub fn try_list_offsets(
        &self,
        partitions: &[PartitionId],
        time: i64,
        committed: bool,
    ) -> Result<BTreeMap<PartitionId, i64>, KafkaError> {
        let mut topics = Vec::from_iter(partitions.iter().map(|partition| partition.topic.clone()));
        topics.dedup();
        if topics.is_empty() {
            return Ok(BTreeMap::new());
        }
        let metadata = self.metadata(Some(&topics), false)?;
        let mut by_leader: BTreeMap<&BrokerAddress, Vec<_>> = BTreeMap::new();
        for PartitionId { topic, index } in partitions {
            let (leader, epoch) = metadata.leader(topic, *index)?;
            let query = ListOffsetsPartition::default().with_partition_index(*index);
            let query = query.with_current_leader_epoch(epoch).with_timestamp(time);
            by_leader.entry(leader).or_default().push((topic.as_str(), query));
        }
        let mut offsets = BTreeMap::new();
        for (leader, queries) in by_leader {
            let topics = by_topic(queries)
                .map(|(name, queries)| ListOffsetsTopic::default().with_name(name).with_partitions(queries));
            let request = ListOffsetsRequest::default()
                .with_replica_id((-1).into())
                .with_isolation_level(committed.into())
                .with_topics(topics.collect());
            for topic in self.call(leader, request)?.topics {
                for found in topic.partitions {
                    KafkaError::check(found.error_code)?;
                    let id = PartitionId { topic: topic.name.to_string(), index: found.partition_index };
                    offsets.extend((found.offset >= 0).then_some((id, found.offset)));
                }
            }
        }
        Ok(offsets)
    }

    /// The offset that a group has committed, and the text beside it, in each of the sorted `partitions`
    /// that has one. It waits for a transaction that is about to change them.
    pub fn group_offsets(
        &self,
        group: &str,
        partitions: &[PartitionId],
    ) -> Result<BTreeMap<PartitionId, (i64, String)>> {
        self.retry(format!("look up the offsets of the group '{group}'"), || {
            let topics =
                by_topic(partitions.iter().map(|id| (id.topic.as_str(), id.index))).map(|(name, indices)| {
                    OffsetFetchRequestTopic::default().with_name(name).with_partition_indexes(indices)
                });
            let request = OffsetFetchRequest::default()
                .with_group_id(text(group))
                .with_topics(Some(topics.collect()))
                .with_require_stable(true);
            let response = self.call(&self.coordinator(CoordinatorType::Group, group)?, request)?;
            KafkaError::check(response.error_code)?;
            let mut offsets = BTreeMap::new();
            for topic in response.topics {
                for found in topic.partitions {
                    KafkaError::check(found.error_code)?;
                    let id = PartitionId { topic: topic.name.to_string(), index: found.partition_index };
                    let committed = (found.committed_offset, found.metadata.unwrap_or_default().to_string());
                    offsets.extend((found.committed_offset >= 0).then_some((id, committed)));
                }
            }
            Ok(offsets)
        })
    }

    /// Commits offsets for a group without being its member. Those of deleted topics are passed over.
    pub fn commit_offsets(&self, group: &str, offsets: &BTreeMap<PartitionId, i64>) -> Result<()> {
        self.retry(format!("commit the offsets of the group '{group}'"), || {
            let entries = offsets.iter().map(|(id, &offset)| {
                let entry = OffsetCommitRequestPartition::default().with_partition_index(id.index);
                (id.topic.as_str(), entry.with_committed_offset(offset))
            });
            let topics = by_topic(entries).map(|(name, entries)| {
                OffsetCommitRequestTopic::default().with_name(name).with_partitions(entries)
            });
            let request =
                OffsetCommitRequest::default().with_group_id(text(group)).with_topics(topics.collect());
            let response = self.call(&self.coordinator(CoordinatorType::Group, group)?, request)?;
            let codes =
                response.topics.iter().flat_map(|topic| &topic.partitions).map(|entry| entry.error_code);
            let deleted = kafka_protocol::ResponseError::UnknownTopicOrPartition.code();
            codes.filter(|&code| code != deleted).try_for_each(KafkaError::check)
        })
    }
}
