//! Opens record batches, after the scan shuffle: checks and decompresses them, and gathers the parts
//! of their messages that the scan needs.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    ArrayBuilder, ArrayRef, BinaryBuilder, Int32Builder, Int64Array, MapBuilder, MapFieldNames,
    StringBuilder, TimestampMillisecondBuilder,
};

use crate::connector::SplitConstant;
use crate::connector::kafka::batch::{Decompressor, KafkaRecord, RecordBatch, batches};
use crate::error::{Error, Result};
use crate::message::{MessageColumns, RawBatch, RawContent, Unpacker};

/// The most bytes that the messages of one raw batch may take. Arrow counts them in 31 bits.
const LIMIT: usize = 1 << 30;

pub(super) struct MessageUnpacker {
    keys: bool,
    constants: Vec<(usize, SplitConstant)>,
    checks_crc: bool,
    decompressor: Decompressor,
}

impl MessageUnpacker {
    pub fn new(keys: bool, constants: Vec<(usize, SplitConstant)>, checks_crc: bool) -> Self {
        Self { keys, constants, checks_crc, decompressor: Decompressor::default() }
    }

    fn messages(&mut self, raw: &RawBatch, bytes: &[u8]) -> Result<MessageColumns> {
        let wanted = raw.first as i64..raw.next.offset as i64;
        let count = batches(bytes).flatten().map(RecordBatch::count).sum::<usize>().min(raw.size);
        let mut values =
            BinaryBuilder::with_capacity(count, if raw.size > bytes.len() { 2 * raw.size } else { raw.size });
        let mut keys = BinaryBuilder::with_capacity(if self.keys { count } else { 0 }, 0);
        let (mut offsets, mut size) = (Vec::with_capacity(count), 0);
        let column = |(index, constant): &(usize, SplitConstant)| {
            Some((*index, MetadataColumn::new(constant, count)?))
        };
        let mut columns = Vec::from_iter(self.constants.iter().filter_map(column));
        for batch in batches(bytes) {
            let batch = batch?;
            if self.checks_crc {
                batch.check_crc()?;
            }
            batch.for_each_record(&mut self.decompressor, |offset, record| {
                if !wanted.contains(&offset) {
                    return Ok(());
                }
                size += record.size();
                if size > LIMIT {
                    let error = Error::failed("the messages of one batch take more than 1 GB");
                    return Err(error
                        .hint("lower 'table.exec.scan.batch-size'")
                        .context(format!("offset {offset}")));
                }
                offsets.push(offset);
                values.append_option(record.value);
                if self.keys {
                    keys.append_option(record.key);
                }
                let pushed = columns.iter_mut().try_for_each(|(_, column)| column.push(batch, record));
                pushed.map_err(|error| error.context(format!("offset {offset}")))
            })?;
        }
        let offsets = Int64Array::from(offsets);
        let metadata = columns.into_iter().map(|(index, column)| (index, column.finish(&offsets))).collect();
        Ok(MessageColumns { values: values.finish(), keys: keys.finish(), offsets, metadata })
    }
}

impl Unpacker for MessageUnpacker {
    fn unpack(&mut self, raw: RawBatch) -> Result<RawBatch> {
        let RawContent::RecordBatches(bytes) = &raw.content else {
            return Err(Error::internal("a partition gave no record batches"));
        };
        let messages = self.messages(&raw, bytes);
        let messages = messages.map_err(|error| Error::failed(format!("{}, {error}", raw.split.name)))?;
        Ok(RawBatch { content: RawContent::Messages(Box::new(messages)), ..raw })
    }
}

/// Metadata that differs from message to message.
enum MetadataColumn {
    Offset,
    LeaderEpoch(Int32Builder),
    Timestamp(TimestampMillisecondBuilder),
    TimestampType(StringBuilder),
    Headers(Box<MapBuilder<StringBuilder, BinaryBuilder>>),
}

impl MetadataColumn {
    fn new(constant: &SplitConstant, count: usize) -> Option<Self> {
        Some(match constant {
            SplitConstant::Metadata("offset") => Self::Offset,
            SplitConstant::Metadata("leader-epoch") => Self::LeaderEpoch(Int32Builder::with_capacity(count)),
            SplitConstant::Metadata("timestamp") => {
                Self::Timestamp(TimestampMillisecondBuilder::with_capacity(count).with_timezone("+00:00"))
            }
            SplitConstant::Metadata("timestamp-type") => {
                Self::TimestampType(StringBuilder::with_capacity(count, 0))
            }
            SplitConstant::Metadata("headers") => {
                let [entry, key, value] = ["entries", "key", "value"].map(str::to_owned);
                let names = Some(MapFieldNames { entry, key, value });
                Self::Headers(Box::new(MapBuilder::new(names, StringBuilder::new(), BinaryBuilder::new())))
            }
            _ => return None,
        })
    }

    fn push(&mut self, batch: RecordBatch, record: KafkaRecord) -> Result<()> {
        match self {
            Self::Offset => {}
            Self::LeaderEpoch(epochs) => {
                epochs.append_option(Some(batch.leader_epoch()).filter(|&epoch| epoch >= 0))
            }
            Self::Timestamp(times) => times.append_value(record.timestamp),
            Self::TimestampType(names) => {
                names.append_value(if batch.has_log_append_time() { "LogAppendTime" } else { "CreateTime" });
            }
            Self::Headers(maps) => {
                let headers =
                    record.parse_headers().ok_or_else(|| Error::failed("the headers are malformed"))?;
                // Of headers with one name, the last counts.
                for (name, value) in BTreeMap::from_iter(headers) {
                    let name = str::from_utf8(name)
                        .map_err(|_| Error::failed("the name of a header is not UTF-8"))?;
                    maps.keys().append_value(name);
                    maps.values().append_option(value);
                }
                maps.append(true)?;
            }
        }
        Ok(())
    }

    fn finish(self, offsets: &Int64Array) -> ArrayRef {
        match self {
            Self::Offset => Arc::new(offsets.clone()),
            Self::LeaderEpoch(mut epochs) => ArrayBuilder::finish(&mut epochs),
            Self::Timestamp(mut times) => ArrayBuilder::finish(&mut times),
            Self::TimestampType(mut names) => ArrayBuilder::finish(&mut names),
            Self::Headers(mut maps) => ArrayBuilder::finish(&mut *maps),
        }
    }
}
