//! A broker in the test's own process, which can be told to misbehave. It packs and unpacks batches with
//! the `kafka-protocol` crate, and so shares no code with the client. It knows no compression.

#![allow(dead_code, reason = "the unit tests and the integration tests each use a part of it")]

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{
    Decodable, Encodable, HeaderVersion, StrBytes, decode_request_header_from_buffer,
};
use kafka_protocol::records::{
    Compression, Record, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};
use parking_lot::{Condvar, Mutex, MutexGuard};
use uuid::Uuid;

/// A partition, a key and a value.
pub type Message = (i32, Option<String>, Option<String>);

/// By group, topic and partition: an offset, and the text beside it.
type Offsets = BTreeMap<(String, String, i32), (i64, Option<StrBytes>)>;

/// A `CREATE TABLE`. `head` is the name and the columns.
pub fn table(servers: &str, head: &str, connector: &str, topic: &str, options: &str) -> String {
    let servers = format!("'properties.bootstrap.servers' = '{servers}'");
    format!(
        "CREATE TABLE {head} WITH ('connector' = '{connector}', 'topic' = '{topic}', {servers}, {options});\n"
    )
}

#[derive(Default)]
pub struct Log {
    pub start: i64,
    pub end: i64,
    pub leader_epoch: i32,
    /// Where each earlier leader's epoch ended.
    pub epoch_ends: BTreeMap<i32, i64>,
    /// Each batch, after the offset that it ends before.
    pub batches: Vec<(i64, Vec<u8>)>,
    /// While it is set, a fetch says how long the log is, and brings none of it.
    pub withholds: bool,
}

impl Log {
    fn append(&mut self, mut batch: Vec<u8>) {
        batch[..8].copy_from_slice(&self.end.to_be_bytes());
        batch[12..16].copy_from_slice(&self.leader_epoch.to_be_bytes());
        self.end += i64::from(i32::from_be_bytes(batch[23..27].try_into().unwrap())) + 1;
        self.batches.push((self.end, batch));
    }

    /// As when a replica that has only the offsets before `end` becomes the leader.
    pub fn truncate(&mut self, end: i64) {
        self.batches.retain(|(next, _)| *next <= end);
        self.epoch_ends.insert(self.leader_epoch, end);
        (self.end, self.leader_epoch) = (end, self.leader_epoch + 1);
    }
}

#[derive(Default)]
pub struct Cluster {
    pub topics: BTreeMap<String, (Uuid, Vec<Log>)>,
    pub offsets: Offsets,
    /// Every request of a kind is answered with this code.
    pub refusals: BTreeMap<i16, Code>,
    /// The answer to the request of this kind with this number, counted from now, is lost with its
    /// connection.
    pub lost_answers: BTreeMap<i16, usize>,
    pub max_batch: Option<usize>,
    pub produce_delay: Duration,
    pub is_down: bool,
    /// The message of each login.
    pub logins: Vec<String>,
    /// How many transactions have been committed, and the most bytes that one of them had.
    pub commits: (usize, usize),
    transactions: BTreeMap<String, Transaction>,
    /// By producer, its epoch, topic and partition.
    next_sequences: BTreeMap<(i64, i16, String, i32), i32>,
    producers: i64,
}

/// What it holds is appended only when it commits.
#[derive(Default)]
struct Transaction {
    epoch: i16,
    timeout: Duration,
    started: Option<Instant>,
    batches: Vec<(String, i32, Vec<u8>)>,
    offsets: Offsets,
}

#[derive(Clone)]
pub struct Mock {
    pub address: String,
    shared: Arc<(Mutex<Cluster>, Condvar)>,
}

pub fn record(offset: i64, key: Option<String>, value: Option<String>) -> Record {
    Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: 0,
        producer_id: -1,
        producer_epoch: -1,
        timestamp_type: TimestampType::Creation,
        offset,
        sequence: offset as i32,
        timestamp: 1000,
        key: key.map(Bytes::from),
        value: value.map(Bytes::from),
        headers: Default::default(),
    }
}

impl Mock {
    /// It has the topics `in` and `out`.
    pub fn new(partitions: usize) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self { address: listener.local_addr().unwrap().to_string(), shared: Arc::default() };
        ["in", "out"].iter().for_each(|topic| mock.create(topic, partitions));
        let server = mock.clone();
        std::thread::spawn(move || {
            for (server, socket) in std::iter::repeat(server).zip(listener.incoming().flatten()) {
                std::thread::spawn(move || {
                    server.serve(&socket).or_else(|| socket.shutdown(Shutdown::Both).ok())
                });
            }
        });
        mock
    }

    pub fn cluster(&self) -> MutexGuard<'_, Cluster> {
        self.shared.0.lock()
    }

    pub fn table(&self, head: &str, connector: &str, topic: &str, options: &str) -> String {
        table(&self.address, head, connector, topic, options)
    }

    /// Makes a topic, or makes it again.
    pub fn create(&self, topic: &str, partitions: usize) {
        let logs = (0..partitions).map(|_| Log::default()).collect();
        self.cluster().topics.insert(topic.to_owned(), (Uuid::new_v4(), logs));
    }

    pub fn with_log<T>(&self, topic: &str, partition: i32, change: impl FnOnce(&mut Log) -> T) -> T {
        let outcome = change(self.cluster().log(topic, partition).unwrap());
        self.shared.1.notify_all();
        outcome
    }

    /// Appends one batch.
    pub fn append(&self, topic: &str, partition: i32, records: &[Record]) {
        let (mut batch, options) =
            (BytesMut::new(), RecordEncodeOptions { version: 2, compression: Compression::None });
        RecordBatchEncoder::encode(&mut batch, records, &options).unwrap();
        self.with_log(topic, partition, |log| log.append(batch.to_vec()));
    }

    /// Neighbours of one partition share a batch, up to ten of them.
    pub fn produce(&self, topic: &str, messages: impl IntoIterator<Item = Message>) {
        for batch in
            Vec::from_iter(messages).chunk_by(|one, next| one.0 == next.0).flat_map(|run| run.chunks(10))
        {
            let records =
                (0..).zip(batch).map(|(offset, (_, key, value))| record(offset, key.clone(), value.clone()));
            self.append(topic, batch[0].0, &Vec::from_iter(records));
        }
    }

    /// A topic's records, partition by partition.
    pub fn records(&self, topic: &str) -> Vec<(i32, Record)> {
        let mut records = Vec::new();
        for (partition, log) in (0..).zip(&self.cluster().topics[topic].1) {
            for (_, batch) in &log.batches {
                let batch = RecordBatchDecoder::decode(&mut Bytes::from(batch.clone())).unwrap();
                records.extend(batch.records.into_iter().map(|record| (partition, record)));
            }
        }
        records
    }

    pub fn consume(&self, topic: &str) -> Vec<Message> {
        let text = |bytes: Option<Bytes>| bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        self.records(topic)
            .into_iter()
            .map(|(index, record)| (index, text(record.key), text(record.value)))
            .collect()
    }

    fn serve(&self, mut socket: &TcpStream) -> Option<()> {
        socket.set_nodelay(true).ok()?;
        loop {
            let mut length = [0; 4];
            socket.read_exact(&mut length).ok()?;
            let mut frame = vec![0; u32::from_be_bytes(length) as usize];
            socket.read_exact(&mut frame).ok()?;
            let mut frame = Bytes::from(frame);
            let header = decode_request_header_from_buffer(&mut frame).unwrap();
            let answer = self.answer(&header, frame);
            let mut cluster = self.cluster();
            let countdown = cluster.lost_answers.get_mut(&header.request_api_key);
            if countdown.is_some_and(|left| std::mem::replace(left, left.saturating_sub(1)) == 1)
                || cluster.is_down
            {
                return None;
            }
            drop(cluster);
            socket.write_all(&[&(answer.len() as u32).to_be_bytes(), &answer[..]].concat()).ok()?;
        }
    }

    fn answer(&self, header: &RequestHeader, frame: Bytes) -> Vec<u8> {
        fn reply<Q: Decodable, A: Encodable + HeaderVersion>(
            header: &RequestHeader,
            mut frame: Bytes,
            answer: impl FnOnce(Q) -> A,
        ) -> Vec<u8> {
            let (version, mut bytes) = (header.request_api_version, Vec::new());
            let head = ResponseHeader::default().with_correlation_id(header.correlation_id);
            head.encode(&mut bytes, A::header_version(version)).unwrap();
            answer(Q::decode(&mut frame, version).unwrap()).encode(&mut bytes, version).unwrap();
            bytes
        }
        let (host, port) =
            (StrBytes::from("127.0.0.1"), self.address.split_once(':').unwrap().1.parse().unwrap());
        let key = ApiKey::try_from(header.request_api_key).unwrap();
        let delay = self.cluster().produce_delay;
        std::thread::sleep(if key == ApiKey::Produce { delay } else { Duration::ZERO });
        let mut cluster = self.cluster();
        let refusal = cluster.refusals.get(&header.request_api_key).map_or(0, Code::code);
        let answer = match key {
            ApiKey::ApiVersions => reply(header, frame, |_: ApiVersionsRequest| {
                let any =
                    |key| api_versions_response::ApiVersion::default().with_api_key(key).with_max_version(20);
                ApiVersionsResponse::default().with_api_keys((0..40).map(any).collect())
            }),
            ApiKey::SaslHandshake => {
                reply(header, frame, |_: SaslHandshakeRequest| SaslHandshakeResponse::default())
            }
            ApiKey::SaslAuthenticate => reply(header, frame, |request: SaslAuthenticateRequest| {
                cluster.logins.push(String::from_utf8(request.auth_bytes.to_vec()).unwrap());
                SaslAuthenticateResponse::default().with_error_code(refusal)
            }),
            ApiKey::Metadata => reply(header, frame, |request| {
                let broker =
                    metadata_response::MetadataResponseBroker::default().with_host(host).with_port(port);
                cluster.metadata(request).with_brokers(vec![broker])
            }),
            ApiKey::FindCoordinator => reply(header, frame, |_: FindCoordinatorRequest| {
                FindCoordinatorResponse::default().with_host(host).with_port(port)
            }),
            ApiKey::Fetch => reply(header, frame, |request: FetchRequest| {
                let (response, has_news) = cluster.fetch(&request);
                if has_news {
                    return response;
                }
                self.shared
                    .1
                    .wait_for(&mut cluster, Duration::from_millis(request.max_wait_ms.min(50) as u64));
                cluster.fetch(&request).0
            }),
            ApiKey::Produce => reply(header, frame, |request| cluster.produce(request, refusal)),
            ApiKey::ListOffsets => reply(header, frame, |request| cluster.list_offsets(request)),
            ApiKey::OffsetFetch => reply(header, frame, |request| cluster.group_offsets(request)),
            ApiKey::OffsetCommit => reply(header, frame, |request| cluster.commit_offsets(request, refusal)),
            ApiKey::InitProducerId => reply(header, frame, |request| cluster.init_producer(request)),
            ApiKey::AddPartitionsToTxn => {
                reply(header, frame, |_: AddPartitionsToTxnRequest| AddPartitionsToTxnResponse::default())
            }
            ApiKey::AddOffsetsToTxn => {
                reply(header, frame, |_: AddOffsetsToTxnRequest| AddOffsetsToTxnResponse::default())
            }
            ApiKey::TxnOffsetCommit => reply(header, frame, |request| cluster.stage_offset(request)),
            ApiKey::EndTxn => reply(header, frame, |request| cluster.end_transaction(request)),
            other => panic!("the mock does not know {other:?}"),
        };
        if matches!(key, ApiKey::Produce | ApiKey::EndTxn) {
            self.shared.1.notify_all();
        }
        answer
    }
}

impl Cluster {
    fn log(&mut self, topic: &str, partition: i32) -> Option<&mut Log> {
        self.topics.get_mut(topic)?.1.get_mut(partition as usize)
    }

    fn metadata(&mut self, request: MetadataRequest) -> MetadataResponse {
        use metadata_response::{MetadataResponsePartition, MetadataResponseTopic};
        for topic in request.topics.iter().flatten().filter(|_| request.allow_auto_topic_creation) {
            let name = topic.name.as_ref().unwrap().to_string();
            self.topics.entry(name).or_insert_with(|| (Uuid::new_v4(), vec![Log::default()]));
        }
        let asked = request
            .topics
            .map(|topics| topics.into_iter().map(|topic| topic.name.unwrap().to_string()).collect());
        let topics =
            asked.unwrap_or_else(|| Vec::from_iter(self.topics.keys().cloned())).into_iter().map(|name| {
                let topic =
                    MetadataResponseTopic::default().with_name(Some(StrBytes::from(name.clone()).into()));
                let Some((id, logs)) = self.topics.get(&name) else {
                    return topic.with_error_code(Code::UnknownTopicOrPartition.code());
                };
                let partitions = (0..logs.len() as i32)
                    .map(|index| MetadataResponsePartition::default().with_partition_index(index));
                topic.with_topic_id(*id).with_partitions(partitions.collect())
            });
        MetadataResponse::default().with_topics(topics.collect())
    }

    /// Also says whether there is anything to answer with at once.
    fn fetch(&self, request: &FetchRequest) -> (FetchResponse, bool) {
        use fetch_response::{EpochEndOffset, FetchableTopicResponse, PartitionData};
        let mut has_news = false;
        let topics = request.topics.iter().map(|topic| {
            let logs = self.topics.values().find(|(id, _)| *id == topic.topic_id).map(|(_, logs)| logs);
            let partitions = topic.partitions.iter().map(|asked| {
                let data = PartitionData::default().with_partition_index(asked.partition);
                let Some(log) = logs.and_then(|logs| logs.get(asked.partition as usize)) else {
                    return data.with_error_code(Code::UnknownTopicId.code());
                };
                let data = data.with_high_watermark(log.end).with_last_stable_offset(log.end);
                if let Some(&end) =
                    log.epoch_ends.get(&asked.last_fetched_epoch).filter(|&&end| end < asked.fetch_offset)
                {
                    return data.with_diverging_epoch(EpochEndOffset::default().with_end_offset(end));
                } else if !(log.start..=log.end).contains(&asked.fetch_offset) {
                    return data.with_error_code(Code::OffsetOutOfRange.code());
                }
                // As a real broker does, it cuts the last batch short, but never the first. If that is too
                // large, it is sent only as the first of the whole reply.
                let unread =
                    &log.batches[log.batches.partition_point(|(next, _)| *next <= asked.fetch_offset)..];
                let (first, room) =
                    (unread.first().map_or(0, |(_, batch)| batch.len()), asked.partition_max_bytes as usize);
                let size = if log.withholds || has_news && first > room { 0 } else { first.max(room) };
                let mut records = Vec::new();
                for (_, batch) in unread {
                    records.extend(&batch[..batch.len().min(size - records.len())]);
                }
                has_news |= !records.is_empty();
                data.with_records(Some(records.into()))
            });
            FetchableTopicResponse::default()
                .with_topic_id(topic.topic_id)
                .with_partitions(partitions.collect())
        });
        (FetchResponse::default().with_responses(topics.collect()), has_news)
    }

    fn produce(&mut self, request: ProduceRequest, refusal: i16) -> ProduceResponse {
        use produce_response::{PartitionProduceResponse, TopicProduceResponse};
        let topics = request.topic_data.into_iter().map(|topic| {
            let partitions = topic.partition_data.into_iter().map(|data| {
                let transaction = request.transactional_id.as_ref().map(|id| id.as_str());
                let store = || self.store(&topic.name, data.index, data.records.unwrap(), transaction).err();
                let code = Code::try_from_code(refusal).or_else(store).map_or(0, |code| code.code());
                PartitionProduceResponse::default().with_index(data.index).with_error_code(code)
            });
            let partitions = partitions.collect();
            TopicProduceResponse::default().with_name(topic.name).with_partition_responses(partitions)
        });
        ProduceResponse::default().with_responses(topics.collect())
    }

    fn store(
        &mut self,
        topic: &str,
        partition: i32,
        batch: Bytes,
        transaction: Option<&str>,
    ) -> Result<(), Code> {
        if self.max_batch.is_some_and(|limit| batch.len() > limit) {
            return Err(Code::MessageTooLarge);
        }
        let records = RecordBatchDecoder::decode(&mut batch.clone()).unwrap().records;
        let Record { producer_id, producer_epoch, sequence, transactional, .. } = records[0];
        assert_eq!(transactional, transaction.is_some());
        self.log(topic, partition).ok_or(Code::UnknownTopicOrPartition)?;
        if producer_id >= 0 {
            let next = self
                .next_sequences
                .entry((producer_id, producer_epoch, topic.to_owned(), partition))
                .or_default();
            match sequence.cmp(next) {
                std::cmp::Ordering::Less => return Ok(()),
                std::cmp::Ordering::Equal => *next += records.len() as i32,
                std::cmp::Ordering::Greater => return Err(Code::OutOfOrderSequenceNumber),
            }
        }
        match transaction {
            Some(id) => {
                self.open(id, producer_epoch)?.batches.push((topic.to_owned(), partition, batch.to_vec()))
            }
            None => self.log(topic, partition).ok_or(Code::UnknownTopicOrPartition)?.append(batch.to_vec()),
        }
        Ok(())
    }

    fn list_offsets(&mut self, request: ListOffsetsRequest) -> ListOffsetsResponse {
        use list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
        let topics = request.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|asked| {
                let log = self.log(&topic.name, asked.partition_index);
                let offset = log.map_or(-1, |log| if asked.timestamp == -2 { log.start } else { log.end });
                ListOffsetsPartitionResponse::default()
                    .with_partition_index(asked.partition_index)
                    .with_offset(offset)
            });
            let partitions = partitions.collect();
            ListOffsetsTopicResponse::default().with_name(topic.name).with_partitions(partitions)
        });
        ListOffsetsResponse::default().with_topics(topics.collect())
    }

    fn group_offsets(&self, request: OffsetFetchRequest) -> OffsetFetchResponse {
        use offset_fetch_response::{OffsetFetchResponsePartition, OffsetFetchResponseTopic};
        let topics = request.topics.into_iter().flatten().map(|topic| {
            let partitions = topic.partition_indexes.iter().map(|&index| {
                let key = (request.group_id.to_string(), topic.name.to_string(), index);
                let (offset, note) = self.offsets.get(&key).cloned().unwrap_or((-1, None));
                let partition = OffsetFetchResponsePartition::default().with_partition_index(index);
                partition.with_committed_offset(offset).with_metadata(note)
            });
            let partitions = partitions.collect();
            OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions)
        });
        OffsetFetchResponse::default().with_topics(topics.collect())
    }

    fn commit_offsets(&mut self, request: OffsetCommitRequest, refusal: i16) -> OffsetCommitResponse {
        use offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
        for topic in request.topics.iter().filter(|_| refusal == 0) {
            for entry in &topic.partitions {
                let key = (request.group_id.to_string(), topic.name.to_string(), entry.partition_index);
                self.offsets.insert(key, (entry.committed_offset, None));
            }
        }
        let partition = OffsetCommitResponsePartition::default().with_error_code(refusal);
        OffsetCommitResponse::default()
            .with_topics(vec![OffsetCommitResponseTopic::default().with_partitions(vec![partition])])
    }

    fn init_producer(&mut self, request: InitProducerIdRequest) -> InitProducerIdResponse {
        self.producers += 1;
        let epoch = request.transactional_id.map_or(0, |id| {
            let (old, timeout) =
                (self.transactions.entry(id.to_string()).or_default(), request.transaction_timeout_ms);
            *old = Transaction {
                epoch: old.epoch + 1,
                timeout: Duration::from_millis(timeout as u64),
                ..Default::default()
            };
            old.epoch
        });
        InitProducerIdResponse::default().with_producer_id(self.producers.into()).with_producer_epoch(epoch)
    }

    /// The open transaction, unless its producer has been fenced or it has timed out.
    fn open(&mut self, id: &str, epoch: i16) -> Result<&mut Transaction, Code> {
        let open =
            self.transactions.get_mut(id).filter(|open| open.epoch == epoch).ok_or(Code::ProducerFenced)?;
        let is_late = open.started.get_or_insert_with(Instant::now).elapsed() > open.timeout;
        if is_late { Err(Code::InvalidProducerEpoch) } else { Ok(open) }
    }

    fn stage_offset(&mut self, request: TxnOffsetCommitRequest) -> TxnOffsetCommitResponse {
        use txn_offset_commit_response::{TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic};
        let (topic, entry) = (&request.topics[0], &request.topics[0].partitions[0]);
        let key = (request.group_id.to_string(), topic.name.to_string(), entry.partition_index);
        let staged = self.open(&request.transactional_id, request.producer_epoch).map(|open| {
            open.offsets.insert(key, (entry.committed_offset, entry.committed_metadata.clone()));
        });
        let partition = TxnOffsetCommitResponsePartition::default()
            .with_error_code(staged.err().map_or(0, |code| code.code()));
        TxnOffsetCommitResponse::default()
            .with_topics(vec![TxnOffsetCommitResponseTopic::default().with_partitions(vec![partition])])
    }

    fn end_transaction(&mut self, request: EndTxnRequest) -> EndTxnResponse {
        let (batches, offsets) = match self.open(&request.transactional_id, request.producer_epoch) {
            Ok(open) => {
                open.started = None;
                (std::mem::take(&mut open.batches), std::mem::take(&mut open.offsets))
            }
            Err(code) => return EndTxnResponse::default().with_error_code(code.code()),
        };
        let size = batches.iter().map(|(.., batch)| batch.len()).sum();
        self.commits = (self.commits.0 + 1, self.commits.1.max(size));
        batches
            .into_iter()
            .for_each(|(topic, partition, batch)| self.log(&topic, partition).unwrap().append(batch));
        self.offsets.extend(offsets);
        EndTxnResponse::default()
    }
}
