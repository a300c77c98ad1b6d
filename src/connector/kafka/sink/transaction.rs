//! Sends batches in transactions, each of which also commits an offset for a group.

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::ResponseError::OperationNotAttempted;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest,
    TxnOffsetCommitRequest,
};

use super::producer::{PartitionKey, Producer};
use super::target::KafkaTarget;
use crate::connector::kafka::batch::ProducerId;
use crate::connector::kafka::client::{
    BrokerAddress, CoordinatorType, KafkaClient, KafkaError, KafkaRequest, by_topic, text,
};
use crate::error::Result;

/// It is of no use after any failure. A new one fences it, which settles its transaction.
pub(super) struct TransactionalProducer {
    pub producer: Producer,
    target: Arc<KafkaTarget>,
    client: Arc<KafkaClient>,
    /// The transactional id, which is also the name of the group.
    name: String,
    id: ProducerId,
    /// The broker that coordinates the group, and the one for the transactions.
    coordinators: [Option<BrokerAddress>; 2],
    /// The partitions in the open transaction.
    added: BTreeSet<PartitionKey>,
    /// Whether it has failed for the loss of a connection, rather than a refusal.
    pub was_cut_off: bool,
}

impl TransactionalProducer {
    pub fn new(target: Arc<KafkaTarget>, name: &str) -> Result<Self> {
        target.look_up()?;
        let client = target.client()?;
        let id = client.retry("start transactions", || {
            let request = InitProducerIdRequest::default()
                .with_transactional_id(Some(text(name)))
                .with_transaction_timeout_ms(target.transaction_timeout.as_millis() as i32);
            let given = client.call(&client.coordinator(CoordinatorType::Transactions, name)?, request)?;
            KafkaError::check(given.error_code)?;
            Ok(ProducerId { id: *given.producer_id, epoch: given.producer_epoch, is_transactional: true })
        })?;
        let producer = Producer::new(target.clone(), Some((name.to_owned(), id)))?;
        let (coordinators, added) = Default::default();
        Ok(Self {
            producer,
            target,
            client,
            name: name.to_owned(),
            id,
            coordinators,
            added,
            was_cut_off: false,
        })
    }

    /// Sends all that its producer has been given, as part of the open transaction or of a new one.
    pub fn send(&mut self) -> Result<()> {
        let new = Vec::from_iter(self.producer.partitions().filter(|key| !self.added.contains(key)));
        if !new.is_empty() {
            let topics = by_topic(
                new.iter().map(|&(topic, index)| (self.target.topics[topic].as_str(), index)),
            )
            .map(|(name, indices)| {
                AddPartitionsToTxnTopic::default().with_name(name).with_partitions(indices)
            });
            let request = AddPartitionsToTxnRequest::default()
                .with_v3_and_below_transactional_id(text(&self.name))
                .with_v3_and_below_producer_id(self.id.id.into())
                .with_v3_and_below_producer_epoch(self.id.epoch)
                .with_v3_and_below_topics(topics.collect());
            self.ask(CoordinatorType::Transactions, request, |response| {
                let partitions = response
                    .results_by_topic_v3_and_below
                    .iter()
                    .flat_map(|topic| &topic.results_by_partition);
                let codes =
                    partitions.map(|partition| partition.partition_error_code).filter(|&code| code != 0);
                // If one partition is refused, the others only say that they were not attempted.
                codes.min_by_key(|&code| code == OperationNotAttempted.code()).unwrap_or(0)
            })?;
            self.added.extend(new);
        }
        self.producer.merge_small_batches()?;
        while self.producer.buffered() > 0 {
            self.producer.send_round()?;
        }
        Ok(())
    }

    /// Commits the transaction, with an offset and a `note` for the first partition of the first topic.
    pub fn commit(&mut self, offset: i64, note: &str) -> Result<()> {
        let (name, ProducerId { id, epoch, .. }) = (&self.name.clone(), self.id);
        let request =
            AddOffsetsToTxnRequest::default().with_transactional_id(text(name)).with_group_id(text(name));
        let request = request.with_producer_id(id.into()).with_producer_epoch(epoch);
        self.ask(CoordinatorType::Transactions, request, |response| response.error_code)?;

        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(text(&self.target.topics[0]))
            .with_partitions(vec![partition.with_committed_metadata(Some(text(note)))]);
        let request =
            TxnOffsetCommitRequest::default().with_transactional_id(text(name)).with_group_id(text(name));
        let request = request.with_producer_id(id.into()).with_producer_epoch(epoch).with_topics(vec![topic]);
        self.ask(CoordinatorType::Group, request, |response| {
            response
                .topics
                .iter()
                .flat_map(|topic| &topic.partitions)
                .next()
                .map_or(-1, |partition| partition.error_code)
        })?;

        let request = EndTxnRequest::default().with_transactional_id(text(name)).with_committed(true);
        let request = request.with_producer_id(id.into()).with_producer_epoch(epoch);
        self.ask(CoordinatorType::Transactions, request, |response| response.error_code)?;
        self.added.clear();
        Ok(())
    }

    /// Repeats a request that a coordinator has turned down for now, but never one that had no answer:
    /// that one could still arrive, and would then act on the next transaction.
    fn ask<R: KafkaRequest + Clone>(
        &mut self,
        of: CoordinatorType,
        request: R,
        code: fn(&R::Response) -> i16,
    ) -> Result<()> {
        let Self { client, name, coordinators, was_cut_off, .. } = self;
        client.retry(format!("commit a transaction on '{}'", self.target.topics[0]), || {
            let coordinator =
                coordinators[of as usize].take().map_or_else(|| client.coordinator(of, name), Ok)?;
            let response = client.call(&coordinator, request.clone()).map_err(|fault| {
                *was_cut_off = true;
                KafkaError::Fatal(fault.to_string())
            })?;
            KafkaError::check(code(&response)).inspect(|()| coordinators[of as usize] = Some(coordinator))
        })
    }
}
