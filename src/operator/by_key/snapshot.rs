//! Writes the state of [`ApplyByKey`] as three tables, and reads it back.
//!
//! The first table has the keys, and the second has their rows. The third has one row if the operator started
//! midway, and is otherwise empty. That row is first written by the state restore, when it resumes a job that
//! did not have this operator. Its value is FALSE once an update has shown that old rows are whole.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, BooleanArray, Int64Array, StringArray};
use arrow::datatypes::Int64Type;
use smallvec::SmallVec;

use super::entry::{EncodedRow, EventVersion, KeyState};
use super::history::KeyHistory;
use super::{ApplyByKey, ApplyByKeyOperator};
use crate::error::{Error, Result};
use crate::message::Batch;

impl ApplyByKey {
    /// The names of the columns that follow the key in the first table. `ROW_COLUMNS` names those that follow
    /// the row in the second.
    pub const KEY_COLUMNS: &[&str] =
        &["time", "is change", "is balanced", "was inserted", "is contained", "split", "inherited"];
    pub const ROW_COLUMNS: &[&str] = &["weight", "history"];
}

/// The weight that marks a key's newest row. No row of a balance has this weight. History rows do have it,
/// but they are told apart by their last column, which is not NULL.
const NEWEST: i64 = 0;

/// Inherited columns are stored by name, since an edit of the job may move them.
type InheritedColumns = Vec<(String, Option<EventVersion>)>;

impl ApplyByKeyOperator {
    pub(super) fn tables(&self) -> Result<Vec<Batch>> {
        let entries: Vec<&KeyState> = self.entries.iter().flatten().collect();
        let flags = |flag: fn(&KeyState) -> bool| -> ArrayRef {
            Arc::new(BooleanArray::from(Vec::from_iter(entries.iter().map(|entry| flag(entry)))))
        };
        let inherited = |entry: &&KeyState| {
            let named = entry
                .inherited
                .iter()
                .map(|(at, source)| (self.plan.fields[*at].name.clone(), source.clone()));
            serde_json::to_string(&named.collect::<InheritedColumns>()).map_err(Error::internal)
        };
        let inherited = entries.iter().map(inherited).collect::<Result<Vec<_>>>()?;
        let mut keys = self.key_codec.decode(self.keys.ids().map(|id| self.keys.key(id)))?;
        keys.extend([
            Arc::new(Int64Array::from_iter_values(entries.iter().map(|entry| entry.version.time)))
                as ArrayRef,
            flags(|entry| entry.version.is_change),
            flags(|entry| entry.balance.is_some()),
            flags(|entry| entry.was_inserted),
            flags(|entry| entry.is_contained),
            Arc::new(BinaryArray::from_iter_values(entries.iter().map(|entry| &entry.version.split))),
            Arc::new(StringArray::from(inherited)),
        ]);

        let mut weighted: Vec<(&EncodedRow, i64)> = Vec::new();
        for entry in &entries {
            weighted.extend(entry.newest.iter().map(|row| (row, NEWEST)));
            weighted.extend(entry.balance.iter().flatten().map(|(row, weight)| (row, *weight)));
        }
        let mut records = vec![None; weighted.len()];
        for (row, record) in entries.iter().flat_map(|entry| &entry.history.events) {
            weighted.push((row, NEWEST));
            records.push(Some(serde_json::to_string(record).map_err(Error::internal)?));
        }
        let mut rows = self.row_codec.decode(weighted.iter().map(|(row, _)| &row[..]))?;
        rows.push(Arc::new(Int64Array::from_iter_values(weighted.iter().map(|(_, weight)| *weight))));
        rows.push(Arc::new(StringArray::from(records)));

        let midway = usize::from(self.started_midway);
        Ok(vec![
            Batch::new(keys, entries.len()),
            Batch::new(rows, weighted.len()),
            Batch::new(vec![Arc::new(BooleanArray::from(vec![!self.has_whole_old_rows; midway]))], midway),
        ])
    }

    pub(super) fn load(&mut self, tables: &[Batch]) -> Result<()> {
        self.started_midway |= tables[2].len > 0;
        self.has_whole_old_rows |= tables[2].columns[0].as_boolean().false_count() > 0;
        let (keys, own) = tables[0].columns.split_at(self.plan.key.len());
        let keys = self.key_codec.encode(keys)?;
        let times = own[0].as_primitive::<Int64Type>();
        let [is_change, is_balanced, was_inserted, is_contained] =
            [1, 2, 3, 4].map(|column| own[column].as_boolean());
        let (splits, inherited) = (own[5].as_binary::<i32>(), own[6].as_string::<i32>());
        let mut known_splits: HashSet<Arc<[u8]>> = HashSet::new();
        for row in 0..tables[0].len {
            let split =
                known_splits.get(splits.value(row)).cloned().unwrap_or_else(|| splits.value(row).into());
            known_splits.insert(split.clone());
            let inherited: InheritedColumns =
                serde_json::from_str(inherited.value(row)).map_err(Error::internal)?;
            let placed = |(name, source)| {
                Some((self.plan.fields.iter().position(|field| field.name == name)?, source))
            };
            let entry = KeyState {
                newest: None,
                version: EventVersion { time: times.value(row), is_change: is_change.value(row), split },
                history: KeyHistory::default(),
                inherited: inherited.into_iter().filter_map(placed).collect(),
                balance: is_balanced.value(row).then(SmallVec::new),
                was_inserted: was_inserted.value(row),
                is_contained: is_contained.value(row),
            };
            self.uses_file_times |= entry.version.has_file_time();
            let (id, _) = self.keys.insert(keys.row(row));
            self.put(id, entry);
        }

        let (columns, own) = tables[1].columns.split_at(self.plan.fields.len());
        let keys = self.key_codec.encode(&tables[1].select(&self.plan.key))?;
        let rows = self.row_codec.encode(columns)?;
        let weights = own[0].as_primitive::<Int64Type>().values();
        for (row, (&weight, record)) in weights.iter().zip(own[1].as_string::<i32>()).enumerate() {
            let entry = self.keys.find(keys.row(row)).and_then(|id| self.entries[id as usize].as_mut());
            let entry = entry.ok_or_else(|| Error::internal("a stored row has no key"))?;
            self.entry_bytes -= entry.size();
            let shared = entry.newest.clone().filter(|newest| **newest == *rows.row(row));
            let row = shared.unwrap_or_else(|| rows.row(row).into());
            match record {
                Some(record) if self.plan.keeps_history => {
                    let record = serde_json::from_str(record).map_err(Error::internal)?;
                    entry.history.insert(entry.history.events.len(), row, record);
                }
                Some(_) => {}
                None if weight == NEWEST => entry.newest = Some(row),
                None => entry.weigh(&row, weight),
            }
            self.entry_bytes += entry.size();
        }
        Ok(())
    }
}
