//! Reads one partition: copies the messages that have been fetched into columns, undecoded.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{
    Array, ArrayRef, BinaryBuilder, Int64Array, MapBuilder, MapFieldNames, StringBuilder,
    TimestampMillisecondBuilder,
};
use datafusion_common::ScalarValue;
use futures::{StreamExt, TryStreamExt, stream};
use rdkafka::consumer::Consumer as _;
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message, Offset, Timestamp, TopicPartitionList};
use tokio::sync::Notify;

use super::cluster::{Consumer, Context};
use super::ends::Ends;
use super::offsets::PartitionId;
use crate::connector::{Constant, Scan};
use crate::error::{Error, Result};
use crate::message::{Bookmark, Content, Messages, Raw, Split, SplitInfo};
use crate::metrics::Extent;

/// What a message counts for beside its bytes, so that a batch of empty ones ends too.
const OVERHEAD: usize = 16;
/// How often a partition without messages looks whether its consumer has failed.
const QUIET: Duration = Duration::from_secs(1);

pub(super) struct Partition {
    pub consumer: Arc<Consumer>,
    pub id: PartitionId,
    pub next: i64,
    /// The first offset that is not read.
    pub stop: Option<i64>,
    /// Whether the log already reaches `stop`. The offsets before that need not hold messages.
    pub ends_at_eof: bool,
}

pub(super) fn describe((topic, number): &PartitionId) -> String {
    format!("topic '{topic}', partition {number}")
}

impl Partition {
    /// A bookmark keeps the stop, so that a job that resumes ends where it would have.
    fn bookmark(&self) -> Bookmark {
        Bookmark::new(self.next as u64, self.stop.map_or(0, |stop| stop as u64 + 1))
    }

    pub fn stop_of(bookmark: Bookmark) -> Option<i64> {
        bookmark.mark.checked_sub(1).map(|stop| stop as i64)
    }

    /// `end` is where its log ends now.
    pub fn into_split(self, id: String, scan: &Scan, ends: &Arc<Ends>, end: i64) -> Split {
        let extent = Extent {
            range: self.stop.map(|stop| self.next as u64..stop as u64),
            lag: Some(Arc::new(ends.lag(self.id.clone(), end))),
            ..Extent::default()
        };
        let (start, scan) = (self.bookmark(), scan.clone());
        let opened = stream::once(async move { Reader::open(self, scan) });
        let batches = opened.map_ok(|reader| {
            stream::try_unfold(reader, |mut reader| async move {
                reader.next().await.map(|raw| raw.map(|raw| (raw, reader)))
            })
        });
        Split { id, start, file: None, size: None, extent, batches: batches.try_flatten().boxed() }
    }

    fn has_ended(&self) -> bool {
        self.stop.is_some_and(|stop| self.next >= stop)
    }

    /// Moves past the transaction markers that the consumer has skipped, and says if there were any.
    fn pass_markers(&mut self) -> bool {
        let position =
            || self.consumer.position().ok()?.find_partition(&self.id.0, self.id.1)?.offset().to_raw();
        let passed = position().filter(|&position| position > self.next);
        passed.inspect(|&position| self.next = position).is_some()
    }

    fn blame(&self, error: &KafkaError) -> Error {
        let place = format!("{}, offset {}", describe(&self.id), self.next);
        match error.rdkafka_error_code() {
            Some(Code::AutoOffsetReset | Code::OffsetOutOfRange) => Error::failed(format!(
                "{place}: the partition has no such offset: retention has removed it, or the log is shorter"
            )),
            _ => self.consumer.context().blame(place, error),
        }
    }
}

struct Reader {
    partition: Partition,
    scan: Scan,
    info: Arc<SplitInfo>,
    assignment: TopicPartitionList,
    queue: PartitionQueue<Context>,
    /// Told when the queue stops being empty.
    arrival: Arc<Notify>,
    /// The messages and the bytes of the last batch, which the next is likely to have too.
    expected: (usize, usize),
}

impl Reader {
    fn open(partition: Partition, scan: Scan) -> Result<Self> {
        let Partition { consumer, id: (topic, number), next, .. } = &partition;
        // The queue is split off before anything is fetched, or messages could go to the consumer's own.
        let queue = consumer.split_partition_queue(topic, *number);
        let mut queue = queue.ok_or_else(|| Error::internal("a partition has no queue"))?;
        let arrival = Arc::new(Notify::new());
        let notify = arrival.clone();
        queue.set_nonempty_callback(move || notify.notify_one());
        let mut assignment = TopicPartitionList::new();
        let added = assignment.add_partition_offset(topic, *number, Offset::Offset(*next));
        added
            .and_then(|()| consumer.incremental_assign(&assignment))
            .map_err(|error| partition.blame(&error))?;

        let constant = |(index, constant): &(usize, Constant)| match constant {
            Constant::Metadata("topic") => Some((*index, ScalarValue::from(topic.as_str()))),
            Constant::Metadata("partition") => Some((*index, ScalarValue::from(*number))),
            _ => None,
        };
        let constants = scan.constants.iter().filter_map(constant).collect();
        let info = Arc::new(SplitInfo::new(describe(&partition.id), constants));
        Ok(Self { partition, scan, info, assignment, queue, arrival, expected: (0, 0) })
    }

    async fn next(&mut self) -> Result<Option<Raw>> {
        let mut stirred = true;
        while !self.partition.has_ended() {
            let columns = self.gather()?;
            if !columns.offsets.is_empty() {
                return Ok(Some(self.finish(columns)));
            }
            if self.partition.has_ended() {
                break;
            }
            while tokio::time::timeout(QUIET, self.arrival.notified()).await.is_err() {
                self.partition.consumer.context().check()?;
                // Or the group would lag for ever, and the markers' removal would look like a loss.
                if std::mem::take(&mut stirred) && self.partition.pass_markers() {
                    return Ok(Some(self.finish(Columns::new(&self.scan, (0, 0)))));
                }
            }
            stirred = true;
        }
        let unassigned = self.partition.consumer.incremental_unassign(&self.assignment);
        unassigned.map(|()| None).map_err(|error| self.partition.blame(&error))
    }

    /// Takes what is at hand, up to a batch.
    fn gather(&mut self) -> Result<Columns> {
        let (partition, mut columns) = (&mut self.partition, Columns::new(&self.scan, self.expected));
        let stop = partition.stop.unwrap_or(i64::MAX);
        while columns.bytes < self.scan.batch_size && partition.next < stop {
            match self.queue.poll(Duration::ZERO) {
                None => break,
                Some(Ok(message)) if message.offset() < stop => {
                    let place = || format!("{}, offset {}", describe(&partition.id), message.offset());
                    columns.push(&message).map_err(|error| error.within(place()))?;
                    partition.next = message.offset() + 1;
                }
                Some(Err(KafkaError::PartitionEOF(_))) if !partition.ends_at_eof => {
                    _ = partition.pass_markers()
                }
                Some(Ok(_) | Err(KafkaError::PartitionEOF(_))) => partition.next = stop,
                Some(Err(error)) => return Err(partition.blame(&error)),
            }
        }
        self.expected = (columns.offsets.len(), columns.values.values_slice().len() / 16 * 17);
        Ok(columns)
    }

    fn finish(&self, mut columns: Columns) -> Raw {
        let offsets = Int64Array::from(columns.offsets);
        let column = |(index, column): (usize, Column)| -> (usize, ArrayRef) {
            match column {
                Column::Offset => (index, Arc::new(offsets.clone())),
                Column::Timestamp(mut times) => (index, Arc::new(times.finish().with_timezone_utc())),
                Column::TimestampType(mut names) => (index, Arc::new(names.finish())),
                Column::Headers(mut maps) => (index, Arc::new(maps.finish())),
            }
        };
        let metadata = columns.metadata.into_iter().map(column).collect();
        let keys = columns.keys.unwrap_or_else(|| BinaryBuilder::with_capacity(0, 0)).finish();
        let messages = Messages { values: columns.values.finish(), keys, offsets, metadata };
        Raw {
            split: self.info.clone(),
            first: 1,
            size: columns.bytes.max(messages.values.get_buffer_memory_size()),
            content: Content::Messages(Box::new(messages)),
            next: self.partition.bookmark(),
        }
    }
}

/// The parts of some messages that a scan needs.
struct Columns {
    values: BinaryBuilder,
    keys: Option<BinaryBuilder>,
    offsets: Vec<i64>,
    metadata: Vec<(usize, Column)>,
    bytes: usize,
}

enum Column {
    Offset,
    Timestamp(TimestampMillisecondBuilder),
    TimestampType(StringBuilder),
    Headers(Box<MapBuilder<StringBuilder, BinaryBuilder>>),
}

impl Columns {
    fn new(scan: &Scan, (messages, bytes): (usize, usize)) -> Self {
        let column = |(index, constant): &(usize, Constant)| {
            let column = match constant {
                Constant::Metadata("offset") => Column::Offset,
                Constant::Metadata("timestamp") => {
                    Column::Timestamp(TimestampMillisecondBuilder::with_capacity(messages))
                }
                Constant::Metadata("timestamp-type") => {
                    Column::TimestampType(StringBuilder::with_capacity(messages, 0))
                }
                Constant::Metadata("headers") => {
                    let [entry, key, value] = ["entries", "key", "value"].map(str::to_owned);
                    let names = Some(MapFieldNames { entry, key, value });
                    Column::Headers(Box::new(MapBuilder::new(
                        names,
                        StringBuilder::new(),
                        BinaryBuilder::new(),
                    )))
                }
                _ => return None,
            };
            Some((*index, column))
        };
        Self {
            values: BinaryBuilder::with_capacity(messages, bytes),
            keys: scan.keys.then(|| BinaryBuilder::with_capacity(messages, 0)),
            offsets: Vec::with_capacity(messages),
            metadata: scan.constants.iter().filter_map(column).collect(),
            bytes: 0,
        }
    }

    fn push(&mut self, message: &BorrowedMessage) -> Result<()> {
        self.bytes += OVERHEAD + message.payload_len();
        self.values.append_option(message.payload());
        self.offsets.push(message.offset());
        if let Some(keys) = &mut self.keys {
            self.bytes += message.key_len();
            keys.append_option(message.key());
        }
        for (_, column) in &mut self.metadata {
            match column {
                Column::Offset => {}
                Column::Timestamp(times) => times.append_value(message.timestamp().to_millis().unwrap_or(-1)),
                Column::TimestampType(names) => names.append_value(match message.timestamp() {
                    Timestamp::NotAvailable => "NoTimestampType",
                    Timestamp::CreateTime(_) => "CreateTime",
                    Timestamp::LogAppendTime(_) => "LogAppendTime",
                }),
                Column::Headers(maps) => {
                    // Of headers with one name, the last counts.
                    let headers = message.headers().into_iter().flat_map(Headers::iter);
                    let headers = || headers.map(|header| (header.key, header.value)).collect();
                    // The library asserts what only Java's producers make sure of.
                    let headers: BTreeMap<_, _> = catch_unwind(AssertUnwindSafe(headers))
                        .map_err(|_| Error::failed("the name of a header is not UTF-8"))?;
                    for (name, value) in headers {
                        self.bytes += name.len() + value.map_or(0, <[u8]>::len);
                        maps.keys().append_value(name);
                        maps.values().append_option(value);
                    }
                    maps.append(true)?;
                }
            }
        }
        Ok(())
    }
}
