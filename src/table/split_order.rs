//! Adds a sort key for its split to each event of a change stream, so that events from different splits can
//! be put in order.

use std::ops::Range;
use std::path::{Component, MAIN_SEPARATOR, Path};
use std::sync::Arc;

use arrow::array::BinaryArray;
use datafusion_common::ScalarValue;

use crate::error::Result;
use crate::message::{DecodedBatch, Decoder, RawBatch};

/// The index among a split's constants under which a file reports its modification time. No column
/// has this index.
pub(super) const MODIFIED: usize = usize::MAX;

/// A decoder that appends the column [`crate::message::change_event::SPLIT`]. Files sort by
/// modification time and then by name. All other splits sort by name.
pub(super) struct WithSplitOrder {
    records: Box<dyn Decoder>,
    /// The last name in the table's path before any wildcard, with a separator on each side.
    folder: Option<String>,
}

impl WithSplitOrder {
    pub fn new(records: Box<dyn Decoder>, path: Option<&Path>) -> Self {
        let parts = path.into_iter().flat_map(Path::components);
        let names = parts.filter(|part| matches!(part, Component::Normal(_)));
        let names = names.map(|part| part.as_os_str().to_string_lossy());
        let folder = names.take_while(|name| !name.contains(['*', '?', '[', '{'])).last();
        Self { records, folder: folder.map(|name| format!("{MAIN_SEPARATOR}{name}{MAIN_SEPARATOR}")) }
    }

    /// A file's name below the table's folder, which stays the same when the table is moved.
    fn short_name(&self, name: &str) -> String {
        let Some(folder) = &self.folder else { return name.to_owned() };
        let name = format!("{MAIN_SEPARATOR}{name}");
        let below = name.rsplit_once(folder.as_str()).or(name.rsplit_once(MAIN_SEPARATOR));
        below.map_or(&*name, |(_, below)| below).to_owned()
    }
}

/// Encodes a time and a name as bytes that sort in that order. Numbers in the name sort by value, so `part-9`
/// comes before `part-10`.
fn sort_key(modified: i64, name: &str) -> Vec<u8> {
    let mut key = modified.to_be_bytes().to_vec();
    for run in name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        if run[0].is_ascii_digit() {
            key.extend([b'0', run.len().min(255) as u8]);
        }
        key.extend(run);
    }
    key
}

impl Decoder for WithSplitOrder {
    fn decode(&mut self, raw: &RawBatch) -> Result<DecodedBatch> {
        let mut decoded = self.records.decode(raw)?;
        let modified = match raw.split.constants.iter().find(|(index, _)| *index == MODIFIED) {
            // Zero is reserved for a split that has no time.
            Some(&(_, ScalarValue::TimestampMillisecond(Some(time), _))) => time.max(1),
            _ => 0,
        };
        let key = sort_key(modified, &self.short_name(&raw.split.name));
        let keys = BinaryArray::from_iter_values(std::iter::repeat_n(&key, decoded.batch.len));
        decoded.batch.columns.push(Arc::new(keys));
        Ok(decoded)
    }

    fn record_ranges(&mut self, raw: &RawBatch) -> Result<Vec<Range<usize>>> {
        self.records.record_ranges(raw)
    }
}
