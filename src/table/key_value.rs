//! Decodes messages that have keys. The keys and the values are decoded separately, each by its own format,
//! and their rows are then joined by message.

use std::ops::Range;

use arrow::array::{Array, UInt32Array, UInt32Builder};
use arrow::compute::take;

use super::key::MessageKey;
use crate::error::{Error, Result};
use crate::message::{
    BadRecord, Batch, Change, DecodedBatch, Decoder, MessageColumns, RawBatch, RawContent, RecordPart,
};

/// Joins the rows of each message's key with those of its value.
///
/// A key or a value can decode to no row or to several. As in Flink, a message produces every pair of them.
/// In an upsert table, a message without a value produces a delete.
pub(super) struct KeyValueDecoder {
    values: Box<dyn Decoder>,
    keys: Box<dyn Decoder>,
    /// For each output column, whether it is the next column of the key rather than of the value.
    from_key: Vec<bool>,
    upsert: bool,
}

impl KeyValueDecoder {
    /// `columns` has an entry for each output column: its position in the key, or `None` if `values` decodes
    /// it.
    pub fn new(values: Box<dyn Decoder>, key: &MessageKey, columns: Vec<Option<usize>>) -> Result<Self> {
        let keys = key.format.decoder(&key.fields, &columns.iter().copied().flatten().collect::<Vec<_>>())?;
        let from_key = columns.iter().map(Option::is_some).collect();
        Ok(Self { values, keys, from_key, upsert: key.upsert })
    }
}

/// Returns the range of the rows that came from `message`, given that they begin at `start`.
fn rows_of(message: u32, origins: &[u32], start: u32) -> Range<u32> {
    start..start + origins[start as usize..].iter().take_while(|&&origin| origin == message).count() as u32
}

impl Decoder for KeyValueDecoder {
    fn decode(&mut self, raw: &RawBatch) -> Result<DecodedBatch> {
        let RawContent::Messages(messages) = &raw.content else {
            return Err(Error::internal("a record has no key"));
        };
        let of_keys = MessageColumns { values: messages.keys.clone(), ..(**messages).clone() };
        let of_keys =
            RawBatch { content: RawContent::Messages(Box::new(of_keys)), split: raw.split.clone(), ..*raw };
        let keys = self.keys.decode(&of_keys).map_err(|error| error.context("the key"))?;
        let values = self.values.decode(raw)?;
        let in_key =
            |bad: BadRecord| BadRecord { error: bad.error.context("the key"), part: RecordPart::Key, ..bad };
        let mut bad: Vec<_> = keys.bad_records.into_iter().map(in_key).chain(values.bad_records).collect();

        let (mut key_rows, mut value_rows) = (Vec::new(), UInt32Builder::new());
        let (mut origins, mut changes) = (Vec::new(), Vec::new());
        let (mut of_key, mut of_value) = (0..0, 0..0);
        for message in 0..messages.values.len() {
            of_key = rows_of(message as u32, &keys.origins, of_key.end);
            of_value = rows_of(message as u32, &values.origins, of_value.end);
            let mut pair = |value: Option<u32>, change| {
                for key in of_key.clone() {
                    key_rows.push(key);
                    value_rows.append_option(value);
                    origins.push(message as u32);
                    changes.push(change);
                }
            };
            if self.upsert && messages.values.is_null(message) {
                pair(None, Change::Delete);
            } else {
                of_value.clone().for_each(|row| pair(Some(row), values.batch.change(row as usize)));
            }
            if of_key.is_empty() && messages.keys.is_null(message) {
                let fault = Error::failed("the message has no key");
                bad.push(BadRecord { part: RecordPart::MissingKey, ..BadRecord::nth(message, fault) });
            }
        }

        let rows = [value_rows.finish(), UInt32Array::from(key_rows)];
        let mut columns = [values.batch.columns.iter(), keys.batch.columns.iter()];
        let sides = self.from_key.iter().map(|&from_key| usize::from(from_key));
        let columns = sides.filter_map(|side| Some(take(columns[side].next()?, &rows[side], None)));
        let batch = Batch::with_changes(columns.collect::<Result<_, _>>()?, changes);
        let decode_warnings = [keys.decode_warnings, values.decode_warnings].concat();
        let column_presences = keys.column_presences.into_iter().chain(values.column_presences).collect();
        Ok(DecodedBatch { batch, origins, bad_records: bad, decode_warnings, column_presences })
    }
}
