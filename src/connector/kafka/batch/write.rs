//! Builds record batches. All that is left for whoever sends one is to [`seal`] it.

use super::compression::Compressor;
use super::{
    ATTRIBUTES, BASE_OFFSET, BASE_SEQUENCE, BASE_TIMESTAMP, COUNT, CRC, KafkaCompression, KafkaRecord,
    LAST_OFFSET_DELTA, LEADER_EPOCH, LENGTH, MAGIC, MAX_TIMESTAMP, PRODUCER_EPOCH, PRODUCER_ID, RECORDS,
    TRANSACTIONAL, checksum,
};
use crate::error::{Error, Result};

/// Writes batches end to end.
pub(in crate::connector::kafka) struct BatchWriter {
    bytes: Vec<u8>,
    codec: KafkaCompression,
    compressor: Compressor,
    /// The size that a batch of several records does not exceed before it is compressed.
    limit: usize,
    open: Option<OpenBatch>,
}

struct OpenBatch {
    start: usize,
    label: i64,
    count: i32,
    base_timestamp: i64,
    max_timestamp: i64,
}

impl BatchWriter {
    pub fn new(codec: KafkaCompression, limit: usize, capacity: usize) -> Self {
        Self {
            bytes: Vec::with_capacity(capacity),
            codec,
            compressor: Compressor::default(),
            limit,
            open: None,
        }
    }

    /// Adds a record to a batch that has this `label`. A broker chooses a batch's base offset, so until
    /// the batch is sealed that field holds the label.
    #[inline]
    pub fn push(&mut self, label: i64, record: KafkaRecord) -> Result<()> {
        /// The most that a record's lengths, deltas and attributes take.
        const FRAMING: usize = 31;
        let KafkaRecord { timestamp, key, value, headers } = record;
        let content = record.size();
        let end = self.bytes.len() + FRAMING + content;
        if self.open.as_ref().is_some_and(|open| open.label != label || end - open.start > self.limit) {
            self.close()?;
        }
        let bytes = &mut self.bytes;
        let open = self.open.get_or_insert_with(|| {
            let start = bytes.len();
            bytes.resize(start + RECORDS, 0xff);
            OpenBatch { start, label, count: 0, base_timestamp: timestamp, max_timestamp: timestamp }
        });
        let deltas = [timestamp.wrapping_sub(open.base_timestamp), i64::from(open.count)];
        let framing = [deltas[0], deltas[1], length(key), length(value)].map(varint_size);
        put_varint(bytes, (1 + framing.iter().sum::<usize>() + content) as i64);
        bytes.push(0);
        deltas.into_iter().for_each(|delta| put_varint(bytes, delta));
        put_nullable(bytes, key);
        put_nullable(bytes, value);
        bytes.extend_from_slice(headers);
        open.count += 1;
        open.max_timestamp = open.max_timestamp.max(timestamp);
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        let Some(open) = self.open.take() else { return Ok(()) };
        if self.codec != KafkaCompression::None {
            let records = open.start + RECORDS;
            let compressed = self.compressor.compress(self.codec, &self.bytes[records..]);
            self.bytes.truncate(records);
            self.bytes.extend_from_slice(&compressed.map_err(Error::internal)?);
        }
        let batch = &mut self.bytes[open.start..];
        let length = (batch.len() - LEADER_EPOCH) as i32;
        set(batch, BASE_OFFSET, open.label.to_be_bytes());
        set(batch, LENGTH, length.to_be_bytes());
        set(batch, MAGIC, [2]);
        set(batch, ATTRIBUTES, [0, self.codec as u8]);
        set(batch, LAST_OFFSET_DELTA, (open.count - 1).to_be_bytes());
        set(batch, BASE_TIMESTAMP, open.base_timestamp.to_be_bytes());
        set(batch, MAX_TIMESTAMP, open.max_timestamp.to_be_bytes());
        set(batch, COUNT, open.count.to_be_bytes());
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<u8>> {
        self.close()?;
        // Memory is counted by what a buffer can hold, and compression leaves most of it empty.
        if self.bytes.len() < self.bytes.capacity() / 2 {
            self.bytes.shrink_to_fit();
        }
        Ok(self.bytes)
    }
}

/// What a broker knows an idempotent producer by.
#[derive(Clone, Copy)]
pub(in crate::connector::kafka) struct ProducerId {
    pub id: i64,
    pub epoch: i16,
    pub is_transactional: bool,
}

/// Makes a batch ready to send: stamps its producer and the sequence number of its first record, if
/// the producer is idempotent, and computes its checksum.
pub(in crate::connector::kafka) fn seal(batch: &mut [u8], producer: Option<ProducerId>, sequence: i32) {
    set(batch, BASE_OFFSET, [0; 8]);
    if let Some(ProducerId { id, epoch, is_transactional }) = producer {
        batch[ATTRIBUTES + 1] |= if is_transactional { TRANSACTIONAL } else { 0 };
        set(batch, PRODUCER_ID, id.to_be_bytes());
        set(batch, PRODUCER_EPOCH, epoch.to_be_bytes());
        set(batch, BASE_SEQUENCE, sequence.to_be_bytes());
    }
    set(batch, CRC, checksum(batch));
}

fn set<const N: usize>(batch: &mut [u8], start: usize, field: [u8; N]) {
    batch[start..start + N].copy_from_slice(&field);
}

/// Appends one header of a record, after the number of its headers.
pub(in crate::connector::kafka) fn put_header(bytes: &mut Vec<u8>, name: &str, value: Option<&[u8]>) {
    put_nullable(bytes, Some(name.as_bytes()));
    put_nullable(bytes, value);
}

#[inline(always)]
fn put_nullable(bytes: &mut Vec<u8>, content: Option<&[u8]>) {
    put_varint(bytes, length(content));
    content.inspect(|content| bytes.extend_from_slice(content));
}

fn length(content: Option<&[u8]>) -> i64 {
    content.map_or(-1, |content| content.len() as i64)
}

fn zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)) as u64
}

fn varint_size(number: i64) -> usize {
    (zigzag(number) | 1).ilog2() as usize / 7 + 1
}

#[inline(always)]
pub(in crate::connector::kafka) fn put_varint(bytes: &mut Vec<u8>, number: i64) {
    let mut rest = zigzag(number);
    while rest >= 0x80 {
        bytes.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    bytes.push(rest as u8);
}
