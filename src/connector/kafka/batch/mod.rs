//! Kafka's record batch, which is the unit that brokers store and send.
//!
//! A batch is a header of 61 bytes and then its records, which may be compressed. A reader needs only
//! the header, so a batch crosses the scan shuffle as the broker sent it, and a decoder opens it.
//! Nothing here trusts a length or a count: any bytes are read or refused.

mod compression;
mod read;
#[cfg(test)]
mod tests;
mod write;

pub(super) use compression::{Decompressor, KafkaCompression};
pub(super) use read::KafkaRecord;
pub(super) use write::{BatchWriter, ProducerId, put_header, put_varint, seal};

use crate::error::{Error, Result};

/// Where each field of the header starts. Numbers are big-endian.
const BASE_OFFSET: usize = 0;
const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
const MAGIC: usize = 16;
const CRC: usize = 17;
const ATTRIBUTES: usize = 21;
const LAST_OFFSET_DELTA: usize = 23;
const BASE_TIMESTAMP: usize = 27;
const MAX_TIMESTAMP: usize = 35;
const PRODUCER_ID: usize = 43;
const PRODUCER_EPOCH: usize = 51;
const BASE_SEQUENCE: usize = 53;
const COUNT: usize = 57;
const RECORDS: usize = 61;

/// The bits of the attributes' low byte.
const CODEC: u8 = 0b111;
const LOG_APPEND_TIME: u8 = 1 << 3;
const TRANSACTIONAL: u8 = 1 << 4;
const CONTROL: u8 = 1 << 5;

/// The bytes of one whole batch. Its checksum has not been checked.
#[derive(Clone, Copy)]
pub(super) struct RecordBatch<'a>(&'a [u8]);

/// The whole batches at the start of `bytes`, up to the first damaged one. A broker's reply may end
/// in a batch that is cut short, which is left out.
pub(super) fn batches(mut bytes: &[u8]) -> impl Iterator<Item = Result<RecordBatch<'_>>> {
    std::iter::from_fn(move || {
        let rest = std::mem::take(&mut bytes);
        let head = RecordBatch(rest.get(..CRC)?);
        let length = i64::from(i32::from_be_bytes(head.field(LENGTH))) + LEADER_EPOCH as i64;
        match rest[MAGIC] {
            2 if length >= RECORDS as i64 => {
                let batch;
                (batch, bytes) = rest.split_at_checked(length as usize)?;
                Some(Ok(RecordBatch(batch)))
            }
            old @ (0 | 1) => Some(Err(head.blame(format!(
                "the record batch has message format {old}, from before Kafka 0.11, which is not supported"
            )))),
            _ => Some(Err(head.damaged("its header is not valid"))),
        }
    })
}

impl<'a> RecordBatch<'a> {
    fn field<const N: usize>(self, start: usize) -> [u8; N] {
        std::array::from_fn(|index| self.0[start + index])
    }

    fn has(self, attribute: u8) -> bool {
        self.0[ATTRIBUTES + 1] & attribute != 0
    }

    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn base_offset(self) -> i64 {
        i64::from_be_bytes(self.field(BASE_OFFSET))
    }

    /// Where the next batch starts. Compaction may have removed the last records, or all of them.
    pub fn next_offset(self) -> i64 {
        self.base_offset().saturating_add(i64::from(i32::from_be_bytes(self.field(LAST_OFFSET_DELTA))) + 1)
    }

    /// The epoch of the leader that stored it, or -1.
    pub fn leader_epoch(self) -> i32 {
        i32::from_be_bytes(self.field(LEADER_EPOCH))
    }

    pub fn count(self) -> usize {
        u32::from_be_bytes(self.field(COUNT)) as usize
    }

    /// `None` if no version of Kafka has such a codec.
    pub fn codec(self) -> Option<KafkaCompression> {
        KafkaCompression::ALL.get(usize::from(self.0[ATTRIBUTES + 1] & CODEC)).map(|(_, codec)| *codec)
    }

    pub fn has_log_append_time(self) -> bool {
        self.has(LOG_APPEND_TIME)
    }

    /// Whether it holds no messages, but the marker that ends a transaction.
    pub fn is_control(self) -> bool {
        self.has(CONTROL)
    }

    /// The id of its producer, if it is part of a transaction.
    pub fn transaction(self) -> Option<i64> {
        self.has(TRANSACTIONAL).then(|| i64::from_be_bytes(self.field(PRODUCER_ID)))
    }

    pub fn check_crc(self) -> Result<()> {
        let is_sound = checksum(self.0) == self.field(CRC);
        is_sound.then_some(()).ok_or_else(|| self.damaged("its checksum is wrong"))
    }

    fn blame(self, message: String) -> Error {
        Error::failed(message).context(format!("offset {}", self.base_offset()))
    }

    #[cold]
    pub fn damaged(self, why: impl std::fmt::Display) -> Error {
        self.blame(format!("the record batch is damaged: {why}"))
    }
}

/// The CRC-32C of all that follows the checksum's own field.
fn checksum(batch: &[u8]) -> [u8; 4] {
    crc_fast::crc32_iscsi(&batch[ATTRIBUTES..]).to_be_bytes()
}
