//! Applies the events of a change stream (CDC) by its primary key, and emits a changelog that is complete and
//! in order: each retraction is a whole row that was emitted before.
//!
//! The events themselves promise less. One may lack its old row or some unchanged values, and it may overtake
//! an older event in another split. The operator therefore keeps the newest row of each key, and ranks events
//! of different splits by their [`EventVersion`]:
//!
//! ```text
//! in                                   out
//! split B, time 20: update to (1, b)   +I (1, b)
//! split A, time 10: insert (1, a)      nothing, since the key already has a newer row
//! split B, time 30: delete key 1       -D (1, b)
//! ```
//!
//! It runs as a single task, so that the operators after it still see each split's events in their order.

mod entry;
mod history;
mod locate;
mod snapshot;
#[cfg(test)]
mod tests;
mod waiting;

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Int64Type};
use async_trait::async_trait;

use self::entry::{ChangeEvent, EncodedRow, EventVersion, KeyState, splice};
use self::history::{Emission, not_before};
pub(crate) use self::locate::NameFailingKey;
use self::locate::describe_key;
use self::waiting::WaitingKeys;
use super::OperatorOutput;
use super::keyed::{AT_END, KeyedFactory, KeyedOperator};
use super::time::millis;
use crate::error::{Error, Result};
use crate::message::change_event::{IS_SNAPSHOT, IS_SPARSE, SPLIT, SPLIT_NAME, TIME, UNCHANGED};
use crate::message::{Batch, Change, MAX_WATERMARK, MIN_WATERMARK, batch_bytes};
use crate::state::{RowCodec, StateKeys, StateRows, StateSchema, StateWriter, occupied_bytes};
use crate::types::Field;

/// The factory of the operator. The input has the `fields`, followed by the columns of
/// [`crate::message::change_event`], and by the event time if the table has one.
#[derive(Clone)]
pub(crate) struct ApplyByKey {
    pub table: String,
    pub fields: Vec<Field>,
    pub key: Vec<usize>,
    /// The indexes in `fields` of the columns that the format decodes.
    pub recorded: Vec<usize>,
    /// Whether a window or a temporal join may follow. These need every version of a row, even one that was
    /// already out of date when it arrived, together with the watermark of its split.
    pub keeps_history: bool,
    /// Whether a temporal join may follow, and the event time is metadata. It then says when a delete happened.
    pub deletes_have_times: bool,
    /// Whether the table is made of files. Any file can hold any key, whereas a key stays in one partition.
    pub is_files: bool,
    pub bounded: bool,
    /// Whether events may be repeated. A [`Normalize`](super::Normalize) then follows.
    pub repeats: bool,
    /// The TTL applies only to deleted keys. If a live key lost its row, its next change would be applied
    /// wrongly.
    pub ttl: Option<Duration>,
}

/// The id of a key, with the means to name it in an error.
type Key<'a> = (&'a StateKeys, u32);

struct ApplyByKeyOperator {
    plan: ApplyByKey,
    row_codec: RowCodec,
    /// The state of each key, indexed by key id.
    entries: Vec<Option<KeyState>>,
    entry_bytes: usize,
    /// Whether an edit added this operator to a job that had already read part of the table. It then lacks
    /// rows that the operators after it have.
    started_midway: bool,
    /// Whether an update has had its whole old row, which shows that the database logs those of deletes too.
    has_whole_old_rows: bool,
    /// Whether files rank by when they were written, rather than by name alone. A job that has watched its
    /// folder goes on doing so when the table becomes bounded, since its stored versions hold those times.
    uses_file_times: bool,
    waiting: WaitingKeys,
    /// The split of the last event. It is kept so that the entries can share one copy of these bytes.
    split: Arc<[u8]>,
    watermark: i64,
    emitted: Vec<Emission>,
}

impl ApplyByKey {
    fn types(&self) -> Vec<DataType> {
        self.fields.iter().map(|field| field.ty.arrow()).collect()
    }
}

impl KeyedFactory for ApplyByKey {
    fn schema(&self) -> Result<StateSchema> {
        Ok(self.tables())
    }

    fn build(&self) -> Result<Box<dyn KeyedOperator>> {
        Ok(Box::new(ApplyByKeyOperator {
            plan: self.clone(),
            row_codec: RowCodec::new(self.types())?,
            entries: Vec::new(),
            entry_bytes: 0,
            started_midway: false,
            has_whole_old_rows: false,
            uses_file_times: !self.bounded,
            waiting: WaitingKeys::default(),
            split: Arc::default(),
            watermark: MIN_WATERMARK,
            emitted: Vec::new(),
        }))
    }
}

impl ApplyByKeyOperator {
    /// Applies one event. `given` is the row that the event came with, which for a delete may hold only the
    /// key.
    fn apply(&mut self, id: u32, event: ChangeEvent, given: &[u8], keys: &mut StateKeys) -> Result<()> {
        self.waiting.observe(&event.version);
        let stored = grown_entry(&mut self.entries, id).take();
        let (key, is_new) = ((&*keys, id), stored.is_none());
        self.entry_bytes -= stored.as_ref().map_or(0, KeyState::size);
        let keeps_balance = !self.plan.repeats && !self.plan.keeps_history && !self.started_midway;
        let mut entry = stored.unwrap_or_else(|| KeyState::new(&event, keeps_balance));
        let is_unclear = event.version.has_unclear_order(&entry.version);
        if self.started_midway {
            self.update_after_midway_start(key, &mut entry, is_new, event, given)?;
        } else {
            self.update(key, &mut entry, &event, given)?;
        }
        if is_unclear && entry.balance.is_none() {
            return Err(self.unclear_order(key));
        }
        // A deleted key is remembered as long as another split may hold an older row of it.
        keys.unstamp(id);
        if !entry.is_deleted() || !entry.is_contained || self.plan.is_files || self.plan.repeats {
            if entry.is_deleted() {
                keys.stamp(id);
            }
            self.put((keys, id), entry);
        }
        Ok(())
    }

    fn entry(&self, id: u32) -> Option<&KeyState> {
        self.entries.get(id as usize)?.as_ref()
    }

    async fn send(&mut self, out: &mut OperatorOutput<'_>) -> Result<()> {
        let columns = self.row_codec.decode(self.emitted.iter().map(|(_, row, _)| &**row))?;
        let (changes, watermarks) =
            self.emitted.drain(..).map(|(change, _, watermark)| (change, watermark)).unzip();
        // The next exchange no longer knows the split, so each row carries the watermark by which later
        // windows decide whether it is late.
        let watermarks = self.plan.keeps_history.then_some(watermarks);
        out.push(Batch { watermarks, ..Batch::with_changes(columns, changes) }).await
    }

    fn put(&mut self, (keys, id): Key<'_>, entry: KeyState) {
        if !self.plan.bounded {
            self.waiting.set(id, entry.unknown_column().is_some(), keys);
        }
        self.entry_bytes += entry.size();
        *grown_entry(&mut self.entries, id) = Some(entry);
    }

    fn update(
        &mut self,
        key: Key<'_>,
        entry: &mut KeyState,
        event: &ChangeEvent,
        given: &[u8],
    ) -> Result<()> {
        let (old, is_newest) = (entry.row().cloned(), entry.precedes(event));
        let added_at = entry.history.watermark().unwrap_or(event.watermark);
        if self.plan.keeps_history {
            entry.history.prune(self.watermark);
            let row = event.new.clone().unwrap_or_else(|| given.into());
            let outdated = entry.history.add(event, row, is_newest, old.as_ref());
            // The key's current row is retracted around the outdated rows, so that the key never has two.
            let current = old.as_ref().filter(|_| !outdated.is_empty());
            self.emitted.extend(current.map(|row| (Change::UpdateBefore, row.clone(), added_at)));
            self.emitted.extend(outdated);
            self.emitted.extend(current.map(|row| (Change::UpdateAfter, row.clone(), added_at)));
        }
        entry.apply(event, &self.row_codec)?;
        // An insert has a placeholder only if the row's key has changed, so no older file can have the value.
        let may_wait = self.plan.bounded || (self.plan.is_files && !(event.is_insert && is_newest));
        if let Some(column) = entry.unknown_column().filter(|_| !may_wait) {
            return Err(self.unknown_value(key, column));
        }
        let new = entry.row().cloned();
        if old != new || (is_newest && (!event.is_insert || self.plan.keeps_history)) {
            let deleted_at = event.event_time.filter(|_| event.new.is_none());
            let watermark = if is_newest { event.watermark } else { added_at };
            self.emit(old, new, [not_before(watermark.max(added_at), deleted_at), watermark]);
        }
        Ok(())
    }

    /// Emits the change from `old` to `new`. The last argument holds the watermarks of the two rows.
    fn emit(&mut self, old: Option<EncodedRow>, new: Option<EncodedRow>, [retracted_at, added_at]: [i64; 2]) {
        let (retract, add) = match old.is_some() && new.is_some() {
            true => (Change::UpdateBefore, Change::UpdateAfter),
            false => (Change::Delete, Change::Insert),
        };
        self.emitted.extend(old.map(|row| (retract, row, retracted_at)));
        self.emitted.extend(new.map(|row| (add, row, added_at)));
    }

    /// Handles an event if the operator started midway. An event that has its old row is passed on as it is.
    /// Any other is completed from the row that its key has had since the start, and fails the job if there
    /// is none.
    fn update_after_midway_start(
        &mut self,
        key: Key<'_>,
        entry: &mut KeyState,
        is_new: bool,
        mut event: ChangeEvent,
        given: &[u8],
    ) -> Result<()> {
        let is_newest = entry.precedes(&event);
        let is_known = is_newest && !is_new;
        let old = match &event.old {
            _ if is_known && entry.is_same_split(&event) && event.version.time != MIN_WATERMARK => {
                entry.newest.clone()
            }
            _ if event.is_insert => None,
            Some(old) => Some(old.clone()),
            None if is_known => entry.newest.clone(),
            // The `Normalize` that follows has each key's row, and needs only the key.
            None if self.plan.repeats => event.new.is_none().then(|| given.into()),
            None => return Err(self.unknown_row(key)),
        };
        if let (Some(new), Some(&column)) = (&event.new, event.unchanged.first()) {
            let known =
                entry.newest.as_ref().filter(|_| is_known).ok_or_else(|| self.unknown_value(key, column))?;
            event.new = Some(splice(&self.row_codec, new, known, &std::mem::take(&mut event.unchanged))?);
        }
        self.emit(old, event.new.clone(), [event.watermark; 2]);
        if !is_newest {
            // The newest state is emitted again, because a sink that keeps the last row of each key must end
            // with it.
            match &entry.newest {
                Some(newest) => self.emit(Some(newest.clone()), Some(newest.clone()), [event.watermark; 2]),
                None => {
                    self.emit(None, event.new.clone(), [event.watermark; 2]);
                    self.emit(event.new.clone(), None, [event.watermark; 2]);
                }
            }
        }
        entry.apply(&event, &self.row_codec)
    }

    fn describe_key(&self, (keys, id): Key<'_>) -> String {
        let values = keys.columns([id]).unwrap_or_default();
        let names = self.plan.key.iter().map(|&column| &*self.plan.fields[column].name);
        describe_key(&self.plan.table, names.zip(&values))
    }

    fn unknown_value(&self, key: Key<'_>, column: usize) -> Error {
        let name = &self.plan.fields[column].name;
        let message =
            format!("Debezium has left out the unchanged value of '{name}', and no earlier event has it");
        Error::failed(message).context(self.describe_key(key)).hint(
            "start the job afresh from a snapshot of the table, or on PostgreSQL give the table REPLICA IDENTITY FULL",
        )
    }

    fn unclear_order(&self, key: Key<'_>) -> Error {
        let message = "it is unclear which of two files has the newer event, since one was read before \
                       'source.monitor-interval' was set";
        Error::failed(message)
            .context(self.describe_key(key))
            .hint("use another 'execution.checkpointing.dir' to read the table from its start")
    }

    fn unknown_row(&self, key: Key<'_>) -> Error {
        let message = "the change lacks its old row, which was read before the job began to keep rows by key";
        Error::failed(message).context(self.describe_key(key)).hint(
            "use another 'execution.checkpointing.dir' to read the table from its snapshot; or, if old rows \
             are whole, as under REPLICA IDENTITY FULL, set 'debezium-json.full-old-rows' = 'true'",
        )
    }
}

fn grown_entry(entries: &mut Vec<Option<KeyState>>, id: u32) -> &mut Option<KeyState> {
    entries.resize_with(entries.len().max(id as usize + 1), || None);
    &mut entries[id as usize]
}

#[async_trait]
impl KeyedOperator for ApplyByKeyOperator {
    async fn process(
        &mut self,
        _: usize,
        batch: Batch,
        ids: &[u32],
        keys: &mut StateKeys,
        out: &mut OperatorOutput<'_>,
    ) -> Result<()> {
        let (columns, metadata) = batch.columns.split_at(self.plan.fields.len());
        let rows = self.row_codec.encode(columns)?;
        let times = metadata[TIME].as_primitive::<Int64Type>();
        let event_times =
            metadata.get(SPLIT + 1).filter(|_| self.plan.keeps_history).map(millis).transpose()?;
        let [is_snapshot, is_sparse] = [IS_SNAPSHOT, IS_SPARSE].map(|index| metadata[index].as_boolean());
        let [unchanged, splits] = [UNCHANGED, SPLIT].map(|index| metadata[index].as_binary::<i32>());
        // If the query reads only the key, then even an old row that holds only the key is complete.
        let is_all_key = self.plan.key.len() == columns.len();
        let mut bytes = 0;
        for row in 0..batch.len {
            let change = batch.change(row);
            // The two halves of an update are one event, unless it changes the key.
            let is_pair = |first: usize| {
                batch.change(first) == Change::UpdateBefore
                    && first + 1 < batch.len
                    && batch.change(first + 1) == Change::UpdateAfter
            };
            self.has_whole_old_rows |= change == Change::UpdateBefore && !is_sparse.value(row);
            if is_pair(row) && ids[row] == ids[row + 1] {
                continue;
            }
            let before = row.checked_sub(1).filter(|&before| is_pair(before));
            let is_insert = change == Change::Insert || before.is_some_and(|before| ids[before] != ids[row]);
            // After a midway start, an old row is passed on as it is, so it must be known to be whole.
            let is_whole = |&old: &usize| match is_sparse.is_valid(old) {
                true => !is_sparse.value(old),
                false => !self.started_midway || self.has_whole_old_rows,
            };
            let old = match before {
                _ if is_insert => None,
                _ if is_all_key => Some(row),
                None if change.adds() => None,
                _ => Some(before.unwrap_or(row)).filter(is_whole),
            };
            let (split, ignored) = (splits.value(row), if self.uses_file_times { 0 } else { SPLIT_NAME });
            if self.split.get(ignored..) != split.get(ignored..) {
                self.split = [&[0; SPLIT_NAME][..ignored], &split[ignored..]].concat().into();
            }
            let column = |bytes: &[u8; 4]| self.plan.recorded[u32::from_le_bytes(*bytes) as usize];
            let event = ChangeEvent {
                is_insert,
                old: old.map(|old| rows.row(old).into()),
                new: change.adds().then(|| rows.row(row).into()),
                unchanged: unchanged.value(row).as_chunks().0.iter().map(column).collect(),
                version: EventVersion {
                    time: if times.is_valid(row) { times.value(row) } else { MIN_WATERMARK },
                    is_change: !is_snapshot.value(row),
                    split: self.split.clone(),
                },
                watermark: batch.watermark(row),
                event_time: (event_times.as_ref())
                    .filter(|times| times.is_valid(row) && (change.adds() || self.plan.deletes_have_times))
                    .map(|times| times.value(row)),
            };
            let emitted = self.emitted.len();
            self.apply(ids[row], event, rows.row(row), keys)?;
            bytes += self.emitted[emitted..].iter().map(|(_, row, _)| row.len()).sum::<usize>();
            if bytes >= batch_bytes() {
                bytes = 0;
                self.send(out).await?;
            }
        }
        self.send(out).await
    }

    async fn advance_watermark(
        &mut self,
        watermark: i64,
        keys: &mut StateKeys,
        _: &mut OperatorOutput<'_>,
    ) -> Result<i64> {
        self.watermark = watermark;
        if watermark < MAX_WATERMARK {
            return Ok(watermark);
        }
        let unknown = |id: u32| Some((keys.bytes(id), id, self.entry(id)?.unknown_column()?));
        let first = keys.ids().filter_map(unknown).min();
        first.map_or(Ok(MAX_WATERMARK), |(_, id, column)| Err(self.unknown_value((keys, id), column)))
    }

    /// A row that lacks a value fails the job at the end of input. If there is no end, it fails the job after
    /// a wait, which is timed in memory.
    fn due(&self, id: u32) -> Option<i64> {
        self.entry(id)?.unknown_column().map(|_| if self.plan.bounded { AT_END } else { MIN_WATERMARK })
    }

    fn expire(&mut self, ids: &[u32], keys: &mut StateKeys, _: &mut OperatorOutput<'_>) -> Result<()> {
        for id in keys.take_expired(ids) {
            self.entry_bytes -= self.entries[id as usize].take().map_or(0, |entry| entry.size());
        }
        Ok(())
    }

    fn needs_ticks(&self) -> bool {
        self.plan.is_files && !self.plan.bounded
    }

    fn tick(&mut self, keys: &StateKeys) -> Result<()> {
        if let Some(id) = self.waiting.first(keys)
            && let Some(entry) = &self.entries[id as usize]
            && let Some(column) = entry.unknown_column()
            && self.waiting.is_overdue(id, &entry.version, keys)
        {
            return Err(self.unknown_value((keys, id), column));
        }
        Ok(())
    }

    fn inherit(&mut self, old: Box<dyn Any>) {
        self.waiting.timed = old.downcast::<Self>().ok().and_then(|old| old.waiting.timed);
    }

    fn is_empty(&self, id: u32) -> bool {
        self.entry(id).is_none()
    }

    fn state_bytes(&self) -> usize {
        occupied_bytes(&self.entries) + self.entry_bytes
    }

    fn export(&mut self, ids: &[u32], state: &mut StateWriter) -> Result<()> {
        self.export_keys(ids, state)
    }

    fn export_unkeyed(&self) -> Vec<Batch> {
        self.flags()
    }

    fn import(&mut self, table: usize, state: StateRows, keys: &mut StateKeys) -> Result<()> {
        self.import_table(table, state, keys)
    }
}
