//! Declares the state of [`ApplyByKey`] as four tables, and exports and imports them.
//!
//! The first table has the keys, and the second has their rows. The third has one row if files rank by when
//! they were written. The fourth has one row if the operator started midway. That row is first written by the
//! state restore, when it resumes a job that did not have this operator. Its value is FALSE once an update
//! has shown that old rows are whole.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, BooleanArray, Int64Array, StringArray};
use arrow::datatypes::DataType::{Binary, Boolean, Int64, Utf8};
use arrow::datatypes::Int64Type;
use smallvec::SmallVec;

use super::entry::{EncodedRow, EventVersion, KeyState};
use super::history::KeyHistory;
use super::{ApplyByKey, ApplyByKeyOperator};
use crate::error::{Error, Result};
use crate::message::Batch;
use crate::state::{StateKeys, StateRows, StateSchema, StateWriter, TableKey};

impl ApplyByKey {
    /// The names of the columns that follow the key in the first table. `ROW_COLUMNS` names those that follow
    /// the row in the second.
    pub const KEY_COLUMNS: &[&str] =
        &["time", "is change", "is balanced", "was inserted", "is contained", "split", "inherited"];
    pub const ROW_COLUMNS: &[&str] = &["weight", "history"];

    pub(super) fn tables(&self) -> StateSchema {
        let types = self.types();
        StateSchema::new(&types, &self.key, self.ttl)
            .table(TableKey::Prefix, &[&[Int64, Boolean, Boolean, Boolean, Boolean, Binary, Utf8]])
            .table(TableKey::Columns(self.key.clone()), &[&types, &[Int64, Utf8]])
            .table(TableKey::Unkeyed, &[&[Boolean]])
            .table(TableKey::Unkeyed, &[&[Boolean]])
    }
}

/// The weight that marks a key's newest row. No row of a balance has this weight. History rows do have it,
/// but they are told apart by their last column, which is not NULL.
const NEWEST: i64 = 0;

/// Inherited columns are stored by name, since an edit of the job may move them.
type InheritedColumns = Vec<(String, Option<EventVersion>)>;

impl ApplyByKeyOperator {
    pub(super) fn export_keys(&self, ids: &[u32], state: &mut StateWriter) -> Result<()> {
        let entries: Vec<&KeyState> = ids.iter().filter_map(|&id| self.entry(id)).collect();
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
        let columns = [
            Arc::new(Int64Array::from_iter_values(entries.iter().map(|entry| entry.version.time)))
                as ArrayRef,
            flags(|entry| entry.version.is_change),
            flags(|entry| entry.balance.is_some()),
            flags(|entry| entry.was_inserted),
            flags(|entry| entry.is_contained),
            Arc::new(BinaryArray::from_iter_values(entries.iter().map(|entry| &entry.version.split))),
            Arc::new(StringArray::from(inherited)),
        ];
        state.write(0, ids, &columns)?;

        let (mut weighted, mut records) = (Vec::<(u32, &EncodedRow, i64)>::new(), Vec::new());
        for (&id, entry) in ids.iter().zip(entries) {
            weighted.extend(entry.newest.iter().map(|row| (id, row, NEWEST)));
            weighted.extend(entry.balance.iter().flatten().map(|(row, weight)| (id, row, *weight)));
            records.resize(weighted.len(), None);
            for (row, record) in &entry.history.events {
                weighted.push((id, row, NEWEST));
                records.push(Some(serde_json::to_string(record).map_err(Error::internal)?));
            }
        }
        let mut rows = self.row_codec.decode(weighted.iter().map(|(_, row, _)| &row[..]))?;
        rows.push(Arc::new(Int64Array::from_iter_values(weighted.iter().map(|(.., weight)| *weight))));
        rows.push(Arc::new(StringArray::from(records)));
        state.write(1, &Vec::from_iter(weighted.iter().map(|(id, ..)| *id)), &rows)
    }

    /// The third and the fourth table.
    pub(super) fn flags(&self) -> Vec<Batch> {
        let table = |has_row: bool, value: bool| {
            Batch::new(vec![Arc::new(BooleanArray::from(vec![value; has_row.into()]))], has_row.into())
        };
        let has_file_times = self.uses_file_times && self.plan.is_files;
        vec![table(self.started_midway, !self.has_whole_old_rows), table(has_file_times, true)]
    }

    pub(super) fn import_table(
        &mut self,
        table: usize,
        state: StateRows,
        keys: &mut StateKeys,
    ) -> Result<()> {
        match table {
            0 => self.import_keys(&state, keys)?,
            1 => self.import_rows(&state)?,
            2 => {
                self.started_midway = true;
                self.has_whole_old_rows |= state.rows.columns[0].as_boolean().false_count() > 0;
            }
            _ => self.uses_file_times = true,
        }
        // A key counts as deleted, and so may expire, until a row of it is imported.
        for &id in &state.keys {
            if self.entry(id).is_some_and(KeyState::is_deleted) {
                keys.stamp_if_unstamped(id)
            } else {
                keys.unstamp(id)
            }
        }
        Ok(())
    }

    fn import_keys(&mut self, state: &StateRows, keys: &StateKeys) -> Result<()> {
        let own = &state.rows.columns;
        let times = own[0].as_primitive::<Int64Type>();
        let [is_change, is_balanced, was_inserted, is_contained] =
            [1, 2, 3, 4].map(|column| own[column].as_boolean());
        let (splits, inherited) = (own[5].as_binary::<i32>(), own[6].as_string::<i32>());
        let mut known_splits: HashSet<Arc<[u8]>> = HashSet::new();
        for (row, &id) in state.keys.iter().enumerate() {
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
            self.put((keys, id), entry);
        }
        Ok(())
    }

    fn import_rows(&mut self, state: &StateRows) -> Result<()> {
        let (columns, own) = state.rows.columns.split_at(self.plan.fields.len());
        let rows = self.row_codec.encode(columns)?;
        let weights = own[0].as_primitive::<Int64Type>().values();
        for (row, (&weight, record)) in weights.iter().zip(own[1].as_string::<i32>()).enumerate() {
            let entry = self.entries.get_mut(state.keys[row] as usize).and_then(Option::as_mut);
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
