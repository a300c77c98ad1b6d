//! Where a sink's messages go, and how. The tasks that make batches and those that send them share it.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::task::block_in_place;

use crate::config::{OptionReader, choose};
use crate::connector::kafka::batch::KafkaCompression;
use crate::connector::kafka::client::{ClientProperties, ClusterMetadata, KafkaClient, millis, number};
use crate::error::{Error, Result};

pub(super) struct KafkaTarget {
    properties: ClientProperties,
    /// Empty if the table has a pattern, and so cannot be written.
    pub topics: Vec<String>,
    /// Whether each writer keeps to one partition.
    pub is_fixed: bool,
    pub codec: KafkaCompression,
    /// How many replicas must have a batch: 1, or -1 for all that are in sync. Even if the table asks for
    /// none, the leader's answer is awaited, since only that keeps a partition's batches in order.
    pub acks: i16,
    pub is_idempotent: bool,
    pub retries: usize,
    pub linger: Duration,
    pub delivery_timeout: Duration,
    pub transaction_timeout: Duration,
    pub max_message: usize,
    /// The most that a writer gathers before it sends, and the most that one request carries.
    pub max_buffered: usize,
    pub max_request: usize,
    /// The size of a batch. It shrinks when a topic turns out to take less.
    batch_size: AtomicUsize,
    client: OnceLock<Result<Arc<KafkaClient>>>,
    /// How many partitions each topic has, and when that was looked up.
    partitions: Mutex<Option<(Vec<usize>, Instant)>>,
}

impl KafkaTarget {
    pub fn new(
        properties: ClientProperties,
        topics: Vec<String>,
        is_fixed: bool,
        options: &mut OptionReader,
    ) -> Result<Self> {
        let levels = [("all", -1), ("-1", -1), ("1", 1), ("0", 1)];
        let acks = options.get_with("properties.acks", |text| choose("level", text, &levels))?.unwrap_or(-1);
        let codec = options
            .get_with("properties.compression.type", |text| choose("codec", text, &KafkaCompression::ALL))?;
        let retries = number(options, "retries")?.unwrap_or(usize::MAX);
        let can_be_idempotent = acks == -1 && retries > 0;
        let is_idempotent = options.get("properties.enable.idempotence")?.unwrap_or(can_be_idempotent);
        if is_idempotent && !can_be_idempotent {
            return Err(Error::invalid(
                "'properties.enable.idempotence' needs 'acks' = 'all' and some 'retries'",
            ));
        }
        // There is never more than one.
        number(options, "max.in.flight.requests.per.connection")?;
        let max_request = number(options, "max.request.size")?;
        let buffer = number(options, "buffer.memory")?.unwrap_or(32 << 20);
        let max_message = max_request.unwrap_or(1 << 20).min(buffer);
        let mut timeout = |name| Ok::<_, Error>(millis(options, name)?.unwrap_or(Duration::from_secs(120)));
        Ok(Self {
            delivery_timeout: timeout("delivery.timeout.ms")?,
            transaction_timeout: timeout("transaction.timeout.ms")?,
            linger: millis(options, "linger.ms")?.unwrap_or_default(),
            batch_size: number(options, "batch.size")?.unwrap_or(1_000_000).min(max_message).into(),
            max_buffered: buffer.min(4 << 20),
            max_request: max_request.unwrap_or(4 << 20),
            codec: codec.unwrap_or(KafkaCompression::None),
            properties,
            topics,
            is_fixed,
            acks,
            is_idempotent,
            retries,
            max_message,
            client: OnceLock::new(),
            partitions: Mutex::default(),
        })
    }

    pub fn client(&self) -> Result<Arc<KafkaClient>> {
        self.client.get_or_init(|| KafkaClient::new(&self.properties)).clone()
    }

    pub fn creates_topics(&self) -> bool {
        self.properties.creates_topics != Some(false)
    }

    /// Waits until all topics exist.
    pub fn look_up(&self) -> Result<ClusterMetadata> {
        let client = self.client()?;
        client.require_topics(&self.topics, self.creates_topics()).inspect(|_| client.set_running())
    }

    /// How many partitions each topic has. Once in a while it waits for the cluster.
    pub fn partitions(&self) -> Result<Vec<usize>> {
        let fresh = |known: &Option<(Vec<usize>, Instant)>| {
            let (counts, at) = known.as_ref()?;
            (at.elapsed() < self.properties.metadata_max_age).then(|| counts.clone())
        };
        let look_up = || {
            let mut known = self.partitions.lock();
            if let Some(counts) = fresh(&known) {
                return Ok(counts);
            }
            let metadata = self.look_up()?;
            let counts = Vec::from_iter(self.topics.iter().map(|name| metadata.topics[name].leaders.len()));
            *known = Some((counts.clone(), Instant::now()));
            Ok(counts)
        };
        self.partitions.try_lock().and_then(|known| fresh(&known)).map_or_else(|| block_in_place(look_up), Ok)
    }

    pub fn batch_size(&self) -> usize {
        self.batch_size.load(Ordering::Relaxed)
    }

    pub fn lower_batch_size(&self, size: usize) {
        self.batch_size.fetch_min(size, Ordering::Relaxed);
    }
}
