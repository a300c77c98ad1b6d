//! Turns messages into record batches. It runs in the stage that made the rows, on every core.

use arrow::array::{Array, ArrayRef, AsArray, MapArray};
use arrow::datatypes::TimestampMillisecondType;

use super::target::KafkaTarget;
use crate::connector::kafka::batch::{
    BatchWriter, Decompressor, KafkaRecord, batches, put_header, put_varint,
};
use crate::error::{Error, Result};

/// The columns of messages. Each but the first two is of the type NULL unless the table writes it.
const VALUE: usize = 0;
const KEY: usize = 1;
const TOPIC: usize = 2;
const TIMESTAMP: usize = 3;
const HEADERS: usize = 4;

/// The most that Kafka's framing adds to a message that is sent alone.
const FRAMING: usize = 128;

/// Where a record batch goes. Until the batch is sent, the base offset in its header holds this as a number,
/// which is called its label. Checkpoints store the batches with their labels.
#[derive(Clone, Copy)]
pub(super) struct Destination {
    /// Its index among the table's topics.
    pub topic: usize,
    /// `None` leaves the choice to whoever sends the batch.
    pub partition: Option<u32>,
}

impl Destination {
    fn label(self) -> i64 {
        (self.topic as i64) << 32 | i64::from(self.partition.unwrap_or(u32::MAX))
    }

    pub fn of(label: i64) -> Self {
        Self {
            topic: (label >> 32) as usize,
            partition: Some(label as u32).filter(|&index| index != u32::MAX),
        }
    }
}

/// Packs messages into record batches, each labelled with its [`Destination`], and returns them end to end. A
/// message that could never be sent is refused here, before a checkpoint promises to send it.
pub(super) fn pack(messages: &[ArrayRef], target: &KafkaTarget) -> Result<Vec<u8>> {
    let [values, keys] = [VALUE, KEY].map(|column| messages[column].as_binary::<i32>());
    let (times, maps) =
        (messages[TIMESTAMP].as_primitive_opt::<TimestampMillisecondType>(), messages[HEADERS].as_map_opt());
    let is_keyed = !target.is_fixed && keys.null_count() < keys.len();
    let partitions = is_keyed.then(|| target.partitions()).transpose()?;
    let mut rows = Vec::with_capacity(values.len());
    for (row, key) in keys.iter().enumerate() {
        let topic = topic(&messages[TOPIC], row, &target.topics)?;
        let partition = key.zip(partitions.as_ref()).map(|(key, counts)| murmur2(key) % counts[topic] as u32);
        rows.push((Destination { topic, partition }.label(), row));
    }
    rows.sort_unstable();

    let capacity = values.value_data().len() + keys.value_data().len() + 12 * rows.len() + FRAMING;
    let mut writer = BatchWriter::new(target.codec, target.batch_size(), capacity);
    let (now, mut headers) = (chrono::Utc::now().timestamp_millis(), vec![0]);
    for (label, row) in rows {
        if let Some(maps) = maps {
            encode_headers(maps, row, &mut headers);
        }
        let timestamp = match times.filter(|times| times.is_valid(row)).map_or(0, |times| times.value(row)) {
            ..0 => return Err(Error::failed("a Kafka message cannot have a timestamp before 1970")),
            0 => now,
            time => time,
        };
        let [value, key] = [values, keys].map(|column| column.is_valid(row).then(|| column.value(row)));
        let record = KafkaRecord { timestamp, key, value, headers: &headers };
        if record.size() + FRAMING > target.max_message {
            let (size, topic) = (record.size(), &target.topics[Destination::of(label).topic]);
            return Err(Error::failed(format!(
                "a message of {size} bytes is too large for the topic '{topic}'"
            ))
            .hint("raise 'properties.max.request.size', and keep 'properties.buffer.memory' above it"));
        }
        writer.push(label, record)?;
    }
    writer.finish()
}

/// Packs the messages of some batches again, by the target's present codec and batch size.
pub(super) fn repack(packed: &[u8], target: &KafkaTarget) -> Result<Vec<u8>> {
    let mut writer = BatchWriter::new(target.codec, target.batch_size(), packed.len());
    let mut decompressor = Decompressor::default();
    for batch in batches(packed) {
        let batch = batch?;
        batch.for_each_record(&mut decompressor, |_, record| writer.push(batch.base_offset(), record))?;
    }
    writer.finish()
}

/// Which of the table's topics a message goes to.
fn topic(names: &ArrayRef, row: usize, topics: &[String]) -> Result<usize> {
    match names.as_string_opt::<i32>().filter(|names| names.is_valid(row)).map(|names| names.value(row)) {
        None if topics.len() == 1 => Ok(0),
        None => Err(Error::failed("a row does not say which of the table's topics it is for")
            .hint("give it a column `topic STRING METADATA`")),
        Some(name) => topics.iter().position(|topic| topic == name).ok_or_else(|| {
            Error::failed(format!("a row is for the topic '{name}', which the option 'topic' does not list"))
        }),
    }
}

fn encode_headers(maps: &MapArray, row: usize, bytes: &mut Vec<u8>) {
    let (names, values) = (maps.keys().as_string::<i32>(), maps.values().as_binary::<i32>());
    let offsets = maps.value_offsets();
    let entries = if maps.is_valid(row) { offsets[row] as usize..offsets[row + 1] as usize } else { 0..0 };
    bytes.clear();
    put_varint(bytes, entries.len() as i64);
    for entry in entries {
        put_header(bytes, names.value(entry), values.is_valid(entry).then(|| values.value(entry)));
    }
}

/// MurmurHash2 with Kafka's seed and without its sign bit, by which Java's producer picks a key's partition.
fn murmur2(key: &[u8]) -> u32 {
    const M: u32 = 0x5bd1_e995;
    let (words, rest) = key.as_chunks();
    let mut hash = words.iter().fold(0x9747_b28c ^ key.len() as u32, |hash, word| {
        let mixed = u32::from_le_bytes(*word).wrapping_mul(M);
        hash.wrapping_mul(M) ^ (mixed ^ mixed >> 24).wrapping_mul(M)
    });
    if !rest.is_empty() {
        hash = (hash ^ rest.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte))).wrapping_mul(M);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(M);
    (hash ^ hash >> 15) & 0x7fff_ffff
}
