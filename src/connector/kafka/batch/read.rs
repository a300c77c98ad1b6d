//! Walks the records of a batch, without copying or allocating for any of them.

use super::{BASE_TIMESTAMP, Decompressor, MAX_TIMESTAMP, RECORDS, RecordBatch};
use crate::error::Result;

/// A name and a value.
type RecordHeader<'a> = (&'a [u8], Option<&'a [u8]>);

/// One message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::connector::kafka) struct KafkaRecord<'a> {
    /// Epoch milliseconds, or -1.
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// As they are stored: their number, and then each name and value.
    pub headers: &'a [u8],
}

impl<'a> RecordBatch<'a> {
    /// Calls `visit` with the offset and the content of each record.
    #[inline]
    pub fn for_each_record(
        self,
        decompressor: &mut Decompressor,
        mut visit: impl FnMut(i64, KafkaRecord) -> Result<()>,
    ) -> Result<()> {
        if self.count() == 0 {
            return Ok(());
        }
        let codec = self.codec().ok_or_else(|| self.damaged("its codec is unknown"))?;
        let mut records = decompressor
            .decompress(codec, &self.0[RECORDS..])
            .map_err(|error| self.damaged(format!("its records cannot be decompressed: {error}")))?;
        let (base_offset, base_time) = (self.base_offset(), i64::from_be_bytes(self.field(BASE_TIMESTAMP)));
        let append_time = self.has_log_append_time().then(|| i64::from_be_bytes(self.field(MAX_TIMESTAMP)));
        let (mut expected, next_offset) = (base_offset, self.next_offset());
        for _ in 0..self.count() {
            let (delta, mut record) =
                next_record(&mut records).ok_or_else(|| self.damaged("a record is cut short"))?;
            let offset = base_offset.wrapping_add(delta);
            if !(expected..next_offset).contains(&offset) {
                return Err(self.damaged("the offsets of its records are out of order"));
            }
            expected = offset + 1;
            record.timestamp = append_time.unwrap_or(base_time.wrapping_add(record.timestamp));
            visit(offset, record)?;
        }
        records.is_empty().then_some(()).ok_or_else(|| self.damaged("bytes follow its last record"))
    }
}

impl<'a> KafkaRecord<'a> {
    /// The bytes of its key, its value and its headers.
    pub fn size(self) -> usize {
        self.key.map_or(0, <[u8]>::len) + self.value.map_or(0, <[u8]>::len) + self.headers.len()
    }

    /// `None` if they are malformed.
    pub fn parse_headers(mut self) -> Option<Vec<RecordHeader<'a>>> {
        let bytes = &mut self.headers;
        (0..varint(bytes)?).map(|_| Some((nullable(bytes)??, nullable(bytes)?))).collect()
    }
}

/// Its offset and its timestamp are relative to those of the batch.
#[inline(always)]
fn next_record<'a>(records: &mut &'a [u8]) -> Option<(i64, KafkaRecord<'a>)> {
    let (_attributes, mut bytes) = nullable(records)??.split_first()?;
    let (timestamp, delta) = (varint(&mut bytes)?, varint(&mut bytes)?);
    let (key, value) = (nullable(&mut bytes)?, nullable(&mut bytes)?);
    Some((delta, KafkaRecord { timestamp, key, value, headers: bytes }))
}

/// Bytes after their length, of which a negative one stands for null.
#[inline(always)]
fn nullable<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(varint(bytes)?) {
        Ok(length) => bytes.split_off(..length).map(Some),
        Err(_) => Some(None),
    }
}

/// A signed number in zigzag encoding, seven bits to a byte.
#[inline(always)]
fn varint(bytes: &mut &[u8]) -> Option<i64> {
    let (mut zigzag, mut shift) = (0u64, 0);
    loop {
        let byte = *bytes.split_off_first()?;
        zigzag |= u64::from(byte & 0x7f).checked_shl(shift)?;
        if byte < 0x80 {
            return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
        shift += 7;
    }
}
