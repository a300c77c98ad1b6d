//! Applies the events of a database's snapshot and log, and emits an exact changelog: no change is repeated,
//! and each retraction is a whole row that was emitted before.
//!
//! The operator keeps each row, because an event may lack its old row or its unchanged values. With a row of
//! the snapshot, it keeps the *version* at which that was read. The chunks of a snapshot are read at various
//! times, and the log is read from before the first, so it holds changes that a row already has:
//!
//! ```text
//! in                              out
//! snapshot at 20: (1, b)          +I (1, b)
//! log at 10: update to (1, b)     nothing
//! log at 30: update to (1, c)     -U (1, b), +U (1, c)
//! log at 40: delete key 1         -D (1, c)
//! ```
//!
//! A change before the row's version is skipped, unless its old row equals the stored one. The row is then as it
//! was just before that change, so the log can take over from there. That is why a database need not know
//! exactly which changes a snapshot has seen, if it logs whole old rows.
//!
//! It runs as a single task, which keeps the log's order, and lets a row take its values to a new key.

use std::any::Any;
use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, Int64Array, LargeBinaryBuilder, StringArray};
use arrow::datatypes::DataType::{Binary, Boolean, Int64};
use arrow::datatypes::{DataType, Int8Type, Int64Type};
use async_trait::async_trait;

use super::OperatorOutput;
use super::keyed::{AT_END, KeyedFactory, KeyedOperator};
use super::time::millis;
use crate::error::{Error, Result};
use crate::message::log_event::{self, FLAGS, KEY, Marker, ORDINAL, TABLE, UNCHANGED, flag};
use crate::message::{BATCH_ROWS, Batch, Change, MAX_WATERMARK, MIN_WATERMARK, batch_bytes};
use crate::state::{EmittedRows, RowCodec, StateKeys, StateRows, StateSchema, StateWriter, TableKey};
use crate::types::Field;

/// The factory of the operator. The input has the `fields`, followed by the columns of [`log_event`], and by
/// the event time if the table has one.
#[derive(Clone)]
pub(crate) struct ApplyLog {
    pub table: String,
    pub fields: Vec<Field>,
    /// The indexes in `fields` of the table's own columns, of its metadata, and of the metadata `row_kind`.
    pub physical: Vec<usize>,
    pub metadata: Vec<usize>,
    pub row_kinds: Vec<usize>,
    /// Whether changes follow the snapshot.
    pub keeps_rows: bool,
    /// Whether each change is emitted as an insert, with the metadata of its own event.
    pub is_append_only: bool,
    pub has_watermark: bool,
    /// Whether a temporal join may follow, which must know when a delete happened.
    pub times_deletes: bool,
}

impl ApplyLog {
    /// The names of the columns before and after the row in the first table, and of those in the second.
    pub const OWN_COLUMNS: [[&str; 2]; 3] =
        [["table", "key"], ["version", "copies"], ["has all rows", "is in snapshot"]];

    fn types(&self) -> Vec<DataType> {
        self.fields.iter().map(|field| field.ty.arrow()).collect()
    }
}

impl KeyedFactory for ApplyLog {
    fn schema(&self) -> Result<StateSchema> {
        let input_keys = vec![vec![self.fields.len() + TABLE, self.fields.len() + KEY]];
        Ok(StateSchema { key_types: vec![Int64, Binary], input_keys, ..StateSchema::default() }
            .table(TableKey::Prefix, &[&self.types(), &[Int64, Int64]])
            .table(TableKey::Unkeyed, &[&[Boolean, Boolean]]))
    }

    fn build(&self) -> Result<Box<dyn KeyedOperator>> {
        Ok(Box::new(ApplyLogOperator {
            plan: self.clone(),
            codec: RowCodec::new(self.types())?,
            entries: EmittedRows::default(),
            scratch: Vec::new(),
            has_all_rows: false,
            is_in_snapshot: false,
            replaced: None,
            emitted: LargeBinaryBuilder::new(),
            changes: Vec::new(),
            watermarks: Vec::new(),
        }))
    }
}

/// The version of a row some of whose values were fetched by its key. They may be those of a row that had the key
/// later, so they do not go with the row to a new key if the update has fetched its own.
const FETCHED: i64 = -1;

/// A row that has been taken from its key.
struct OldRow {
    bytes: Vec<u8>,
    is_fetched: bool,
}

/// What is kept for a key. In memory, the two numbers follow the row's bytes.
#[derive(Clone, Copy)]
struct Entry<'a> {
    row: &'a [u8],
    /// It is 0 or [`FETCHED`] for a row that comes from the log.
    version: i64,
    /// How many such rows the table has. It is 1 if the table has a key.
    copies: i64,
}

impl<'a> Entry<'a> {
    fn read(bytes: &'a [u8]) -> Option<Self> {
        let (rest, copies) = bytes.split_last_chunk()?;
        let (row, version) = rest.split_last_chunk()?;
        Some(Self { row, version: i64::from_le_bytes(*version), copies: i64::from_le_bytes(*copies) })
    }
}

/// One row of the input.
struct Event<'a> {
    id: u32,
    row: &'a [u8],
    ordinal: i64,
    flags: i8,
    unchanged: &'a [u8],
}

impl Event<'_> {
    fn is(&self, flag: i8) -> bool {
        self.flags & flag != 0
    }
}

struct ApplyLogOperator {
    plan: ApplyLog,
    codec: RowCodec,
    entries: EmittedRows,
    scratch: Vec<u8>,
    /// Whether the job began with a snapshot, so that a key without an entry has no row.
    has_all_rows: bool,
    /// A snapshot is not in the order of time, so the watermark is held back until its end.
    is_in_snapshot: bool,
    /// The row that the last update-before has removed. Its update-after comes before any checkpoint.
    replaced: Option<OldRow>,
    emitted: LargeBinaryBuilder,
    changes: Vec<Change>,
    watermarks: Vec<i64>,
}

impl ApplyLogOperator {
    fn entry(&self, id: u32) -> Option<Entry<'_>> {
        Entry::read(self.entries.get(id)?)
    }

    fn store(&mut self, id: u32, Entry { row, version, copies }: Entry) {
        self.scratch.clear();
        for part in [row, &version.to_le_bytes(), &copies.to_le_bytes()] {
            self.scratch.extend_from_slice(part);
        }
        self.entries.set(id, &self.scratch);
    }

    /// Adds `more` copies of the key's row, or removes some, and returns the row.
    fn count(&mut self, id: u32, more: i64) -> Option<OldRow> {
        let mut bytes = self.entries.take(id)?;
        let entry = Entry::read(&bytes)?;
        if entry.copies + more > 0 {
            self.store(id, Entry { copies: entry.copies + more, ..entry });
        }
        let is_fetched = entry.version == FETCHED;
        bytes.truncate(entry.row.len());
        Some(OldRow { bytes, is_fetched })
    }

    /// Applies the old row of an update or a delete, and returns the row to retract.
    fn remove(&mut self, event: &Event) -> Result<Option<OldRow>> {
        let Some(entry) = self.entry(event.id) else {
            return Ok((event.is(flag::WHOLE) && !self.has_all_rows)
                .then(|| OldRow { bytes: event.row.to_vec(), is_fetched: false }));
        };
        let applies = event.ordinal >= entry.version
            || event.is(flag::WHOLE)
                && !event.is(flag::KEYLESS)
                && self.codec.splice(event.row, entry.row, &self.plan.metadata)?.row(0) == entry.row;
        Ok(if applies { self.count(event.id, -1) } else { None })
    }

    /// Applies a new row. `old` is the row that its update-before has removed.
    fn add(&mut self, event: &Event, mut old: Option<OldRow>) -> Result<()> {
        let entry = self.entry(event.id);
        if entry.is_some_and(|entry| event.ordinal < entry.version) {
            return self.retract(Change::Delete, old.as_ref(), event);
        }
        let mut is_update = old.is_some() && !event.is(flag::MOVED);
        if entry.is_some() && !event.is(flag::KEYLESS) {
            self.retract(Change::Delete, old.as_ref(), event)?;
            (old, is_update) = (self.count(event.id, -1), true);
        }
        let unchanged = event.unchanged.as_chunks().0.iter();
        let unchanged =
            Vec::from_iter(unchanged.map(|&at| self.plan.physical[u32::from_le_bytes(at) as usize]));
        let donor =
            old.as_ref().filter(|old| is_update || !old.is_fetched || !event.is(flag::FETCHED | flag::GONE));
        let (completed, is_fetched) = match (unchanged.first(), donor) {
            (None, _) => (None, false),
            (_, Some(old)) => (Some(self.codec.splice(event.row, &old.bytes, &unchanged)?), old.is_fetched),
            _ if event.is(flag::FETCHED) => (None, true),
            _ if event.is(flag::GONE) => return self.retract(Change::Delete, old.as_ref(), event),
            (Some(&column), None) => return Err(self.lacks(column)),
        };
        let row = completed.as_ref().map_or(event.row, |rows| rows.row(0));
        self.retract(if is_update { Change::UpdateBefore } else { Change::Delete }, old.as_ref(), event)?;
        // The copies of a row share the metadata of the first, so that any of them can be retracted.
        let first = self.count(event.id, 1);
        if first.is_none() && self.plan.keeps_rows {
            let version = if event.is(flag::SNAPSHOT) {
                event.ordinal
            } else if is_fetched {
                FETCHED
            } else {
                0
            };
            self.store(event.id, Entry { row, version, copies: 1 });
        }
        let row = first.as_ref().filter(|_| !self.plan.is_append_only).map_or(row, |first| &first.bytes);
        self.emit(if is_update { Change::UpdateAfter } else { Change::Insert }, row);
        Ok(())
    }

    fn lacks(&self, column: usize) -> Error {
        let (table, column) = (&self.plan.table, &self.plan.fields[column].name);
        Error::failed(format!(
            "table '{table}': an update omits the unchanged value of '{column}', and the job does not have its row"
        ))
        .hint("give the table REPLICA IDENTITY FULL, and start the job afresh")
    }

    fn retract(&mut self, change: Change, old: Option<&OldRow>, event: &Event) -> Result<()> {
        match old.map(|old| &old.bytes[..]) {
            Some(row) if self.plan.is_append_only && !self.plan.metadata.is_empty() => {
                self.emit(change, self.codec.splice(row, event.row, &self.plan.metadata)?.row(0));
            }
            Some(row) => self.emit(change, row),
            None => {}
        }
        Ok(())
    }

    fn emit(&mut self, change: Change, row: &[u8]) {
        self.emitted.append_value(row);
        self.changes.push(change);
    }

    fn is_full(&self) -> bool {
        self.emitted.values_slice().len() >= batch_bytes() || self.changes.len() >= BATCH_ROWS
    }

    async fn push(&mut self, out: &mut OperatorOutput<'_>) -> Result<()> {
        let (changes, mut watermarks) =
            (std::mem::take(&mut self.changes), std::mem::take(&mut self.watermarks));
        let mut columns = self.codec.decode(self.emitted.finish().iter().flatten())?;
        for &column in &self.plan.row_kinds {
            columns[column] = Arc::new(StringArray::from_iter_values(changes.iter().map(|it| it.symbol())));
        }
        let watermarks = (self.plan.has_watermark && !self.is_in_snapshot).then(|| {
            watermarks.resize(changes.len(), MIN_WATERMARK);
            watermarks
        });
        let batch = match self.plan.is_append_only {
            true => Batch::new(columns, changes.len()),
            false => Batch::with_changes(columns, changes),
        };
        out.push(Batch { watermarks, ..batch }).await
    }

    /// The number of the batch's marker, if that is what it holds.
    fn marker(&self, batch: &Batch) -> Option<i8> {
        let hidden = &batch.columns[self.plan.fields.len()..];
        (hidden[KEY].null_count() > 0).then(|| hidden[FLAGS].as_primitive::<Int8Type>().value(0))
    }
}

#[async_trait]
impl KeyedOperator for ApplyLogOperator {
    async fn process(
        &mut self,
        _: usize,
        batch: Batch,
        ids: &[u32],
        _: &mut StateKeys,
        out: &mut OperatorOutput<'_>,
    ) -> Result<()> {
        if let Some(marker) = self.marker(&batch) {
            self.has_all_rows |= marker == Marker::FirstSnapshot as i8;
            self.is_in_snapshot = marker != Marker::Log as i8;
            out.watermark = (!self.is_in_snapshot).then_some(batch.watermark_floor);
            return Ok(());
        }
        let (columns, hidden) = batch.columns.split_at(self.plan.fields.len());
        let (rows, unchanged) = (self.codec.encode(columns)?, hidden[UNCHANGED].as_binary::<i32>());
        let (ordinals, flags) =
            (hidden[ORDINAL].as_primitive::<Int64Type>(), hidden[FLAGS].as_primitive::<Int8Type>());
        let times =
            self.plan.times_deletes.then(|| millis(&hidden[log_event::fields().len()])).transpose()?;
        for (at, &id) in ids.iter().enumerate() {
            let (ordinal, flags) = (ordinals.value(at), flags.value(at));
            let event = Event { id, row: rows.row(at), ordinal, flags, unchanged: unchanged.value(at) };
            let mut watermark = batch.watermark(at);
            match batch.change(at) {
                Change::UpdateBefore => self.replaced = self.remove(&event)?,
                Change::Delete => {
                    if self.entry(id).is_none() && !self.has_all_rows && !event.is(flag::WHOLE) {
                        out.dropped(1, "that delete a row which the job has never read");
                    }
                    let old = self.remove(&event)?;
                    self.retract(Change::Delete, old.as_ref(), &event)?;
                    if let Some(times) = times.as_ref().filter(|times| times.is_valid(at)) {
                        watermark = watermark.max(times.value(at));
                    }
                }
                Change::Insert | Change::UpdateAfter => {
                    let old = self.replaced.take();
                    self.add(&event, old)?;
                }
            }
            if self.plan.has_watermark {
                self.watermarks.resize(self.changes.len(), watermark);
            }
            if self.is_full() {
                self.push(out).await?;
            }
        }
        self.push(out).await
    }

    fn concerns_all_keys(&self, batch: &Batch) -> bool {
        self.marker(batch) == Some(Marker::Truncate as i8)
    }

    async fn sweep(
        &mut self,
        batch: &Batch,
        ids: &[u32],
        keys: &mut StateKeys,
        out: &mut OperatorOutput<'_>,
    ) -> Result<()> {
        let (columns, hidden) = batch.columns.split_at(self.plan.fields.len());
        let [table, ordinal] =
            [TABLE, ORDINAL].map(|column| hidden[column].as_primitive::<Int64Type>().value(0));
        let marker = self.codec.encode(columns)?;
        for ids in ids.chunks(BATCH_ROWS) {
            let tables = keys.columns(ids.iter().copied())?.swap_remove(0);
            for (&id, &own) in ids.iter().zip(tables.as_primitive::<Int64Type>().values()) {
                let event = Event { id, row: marker.row(0), ordinal, flags: 0, unchanged: &[] };
                while own == table
                    && let Some(old) = self.remove(&event)?
                {
                    keys.touch(id);
                    self.retract(Change::Delete, Some(&old), &event)?;
                    if self.is_full() {
                        self.push(out).await?;
                    }
                }
            }
        }
        self.push(out).await
    }

    async fn advance_watermark(
        &mut self,
        watermark: i64,
        _: &mut StateKeys,
        _: &mut OperatorOutput<'_>,
    ) -> Result<i64> {
        Ok(if self.is_in_snapshot && watermark < MAX_WATERMARK { MIN_WATERMARK } else { watermark })
    }

    /// A sweep finds only the stored keys that are due. A log has no end, so they are never loaded otherwise.
    fn due(&self, _: u32) -> Option<i64> {
        Some(AT_END)
    }

    fn inherit(&mut self, old: Box<dyn Any>) {
        self.replaced = old.downcast::<Self>().ok().and_then(|old| old.replaced);
    }

    fn is_empty(&self, id: u32) -> bool {
        self.entries.get(id).is_none()
    }

    fn state_bytes(&self) -> usize {
        self.entries.size()
    }

    fn export(&mut self, ids: &[u32], state: &mut StateWriter) -> Result<()> {
        let entries = Vec::from_iter(ids.iter().filter_map(|&id| self.entry(id)));
        let mut columns = self.codec.decode(entries.iter().map(|entry| entry.row))?;
        columns.push(Arc::new(Int64Array::from_iter_values(entries.iter().map(|entry| entry.version))));
        columns.push(Arc::new(Int64Array::from_iter_values(entries.iter().map(|entry| entry.copies))));
        state.write(0, ids, &columns)
    }

    fn export_unkeyed(&self) -> Vec<Batch> {
        let phase = [self.has_all_rows, self.is_in_snapshot];
        vec![Batch::new(phase.map(|value| Arc::new(BooleanArray::from(vec![value])) as _).into(), 1)]
    }

    fn import(&mut self, table: usize, state: StateRows, _: &mut StateKeys) -> Result<()> {
        if table == 1 {
            [self.has_all_rows, self.is_in_snapshot] =
                [0, 1].map(|column| state.rows.columns[column].as_boolean().true_count() > 0);
            return Ok(());
        }
        let (columns, numbers) = state.rows.columns.split_at(self.plan.fields.len());
        let (rows, [versions, copies]) =
            (self.codec.encode(columns)?, [0, 1].map(|column| numbers[column].as_primitive::<Int64Type>()));
        for (at, &id) in state.keys.iter().enumerate() {
            self.store(
                id,
                Entry { row: rows.row(at), version: versions.value(at), copies: copies.value(at) },
            );
        }
        Ok(())
    }
}
