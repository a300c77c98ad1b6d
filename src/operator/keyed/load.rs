//! Brings state into memory: from the store when a key is needed, and from a checkpoint when a job resumes.

use std::ops::{Range, RangeInclusive};

use super::KeyedState;
use crate::error::Result;
use crate::message::{Batch, Change};
use crate::operator::OperatorOutput;
use crate::state::{
    EncodedKeys, ListedRows, PROBE_BATCH, RunSlice, StateHistory, StateReader, StateRows, StateStore,
    TableKey, decode_row, hash_key,
};

/// The most stored bytes that are loaded at once. The other keys of a batch wait until those are processed.
const LOAD_BYTES: usize = 16 << 20;

/// Keys that are being loaded, and their rows.
struct Loading {
    ids: Vec<u32>,
    reader: StateReader,
    /// The keys that have pages, each with what its entry says of them and with its stamp.
    paged: Vec<(u32, Vec<u8>, Option<i64>)>,
}

/// How far the loading of the keys that are due by `horizon` has come.
pub(super) struct DueSearch {
    pub horizon: i64,
    /// The hash from which on the store has yet to be searched.
    cursor: Option<u64>,
    /// The keys before it that have yet to be loaded.
    found: std::vec::IntoIter<Vec<u8>>,
}

impl DueSearch {
    pub fn is_done(&self) -> bool {
        self.cursor.is_none() && self.found.len() == 0
    }
}

impl KeyedState {
    fn load_bytes(&self) -> usize {
        LOAD_BYTES.min(self.memory.pool.allowance())
    }

    fn start_loading(&self) -> Loading {
        let types = if self.has_spilled { self.keys.table_types.clone() } else { Vec::new() };
        Loading { ids: Vec::new(), reader: StateReader::new(types), paged: Vec::new() }
    }

    /// Returns the id of a key. If the key is not in memory, its rows go from the store to `loading`.
    fn insert_key(&mut self, key: &[u8], loading: &mut Loading) -> Result<u32> {
        let inserted = self.keys.insert(key);
        self.load_if_new(inserted, key, loading)
    }

    #[inline]
    fn load_if_new(&mut self, (id, is_new): (u32, bool), key: &[u8], loading: &mut Loading) -> Result<u32> {
        if is_new
            && self.has_spilled
            && let Some(entry) = self.keys.store.get(hash_key(key), key)?
        {
            loading.reader.read(id, entry)?;
            loading.ids.push(id);
            loading.paged.extend((!entry.pages.is_empty()).then(|| (id, entry.pages.to_vec(), entry.stamp)));
            self.keys.record_write(id, true);
        }
        Ok(id)
    }

    /// Gives the operator the rows that were loaded, and has it drop those that have expired in the store.
    fn finish_loading(&mut self, mut loading: Loading, out: &mut OperatorOutput<'_>) -> Result<()> {
        if loading.ids.is_empty() {
            return Ok(());
        }
        self.keys.store.trim();
        self.import_loaded(&mut loading)?;
        self.schema.ttl.map_or(Ok(()), |_| self.operator.expire(&loading.ids, &mut self.keys, out))
    }

    fn import_loaded(&mut self, loading: &mut Loading) -> Result<()> {
        loading.reader.take_pieces()?.into_iter().try_for_each(|tables| self.import(tables))?;
        for (id, pages, stamp) in &loading.paged {
            stamp.inspect(|&stamp| self.keys.stamp_at(*id, stamp));
            let summary = decode_row(&self.schema.summary, self.keys.recall_pages(*id, pages))?;
            self.operator.import_summary(*id, &summary, &self.keys)?;
        }
        Ok(())
    }

    fn import(&mut self, tables: Vec<StateRows>) -> Result<()> {
        for (table, state) in tables.into_iter().enumerate().filter(|(_, state)| state.rows.len > 0) {
            for (&id, stamp) in state.keys.iter().zip(&state.stamps) {
                stamp.inspect(|&stamp| self.keys.stamp_at(id, stamp));
            }
            self.operator.import(table, state, &mut self.keys)?;
        }
        Ok(())
    }

    /// Loads and touches the keys of the rows from `start` on, and returns their ids. It stops at `end`, or sooner if
    /// their state is large, though not within an update or within consecutive rows of one key.
    pub(super) fn load_rows(
        &mut self,
        encoded: &EncodedKeys,
        batch: &Batch,
        Range { start, end }: Range<usize>,
        out: &mut OperatorOutput<'_>,
    ) -> Result<Vec<u32>> {
        let (mut ids, mut loading) = (Vec::with_capacity(batch.len - start), self.start_loading());
        let most = self.load_bytes();
        'rows: for first in (start..batch.len).step_by(PROBE_BATCH) {
            let rows = first..batch.len.min(first + PROBE_BATCH);
            let hashes = self.keys.prepare(rows.clone().map(|row| encoded.key(row)));
            if self.has_spilled {
                let new = rows.clone().zip(&hashes).filter(|&(_, &hash)| self.keys.lacks(hash));
                self.keys.store.prefetch(&Vec::from_iter(new.map(|(row, _)| hash_key(encoded.key(row)))));
            }
            for (row, hash) in rows.zip(hashes) {
                let key = encoded.key(row);
                if (loading.reader.bytes > most || row >= end)
                    && batch.change(row - 1) != Change::UpdateBefore
                    && key != encoded.key(row - 1)
                {
                    break 'rows;
                }
                let inserted = self.keys.insert_hashed(hash, key);
                ids.push(self.load_if_new(inserted, key, &mut loading)?);
            }
        }
        self.keys.touch_all(&ids);
        self.bundle.applied_rows += ids.len();
        self.bundle.read_keys += loading.ids.len();
        self.finish_loading(loading, out).map(|()| ids)
    }

    /// Starts a search of the store for the keys that are due by `horizon`.
    pub(super) fn search_due(&self, horizon: i64) -> DueSearch {
        let cursor = (self.has_spilled && self.keys.store.earliest_due() <= horizon).then_some(0);
        DueSearch { horizon, cursor, found: Vec::new().into_iter() }
    }

    /// Loads the next few keys of a search. It stops after a key with pages, and returns that.
    pub(super) fn load_due(
        &mut self,
        search: &mut DueSearch,
        out: &mut OperatorOutput<'_>,
    ) -> Result<Option<u32>> {
        if let Some(from) = search.cursor.filter(|_| search.found.len() == 0) {
            let (found, next) = self.keys.store.due_keys(from, search.horizon)?;
            (search.found, search.cursor) = (found.into_iter(), next);
        }
        let (mut loading, most) = (self.start_loading(), self.load_bytes());
        while loading.reader.bytes <= most
            && loading.paged.is_empty()
            && let Some(key) = search.found.next()
        {
            let id = self.insert_key(&key, &mut loading)?;
            self.keys.touch(id);
        }
        let paged = loading.paged.first().map(|&(id, ..)| id);
        self.finish_loading(loading, out).map(|()| paged)
    }

    /// Takes over the runs of a checkpoint, whose keys are read when they are needed. `hashes` are those that
    /// this task owns.
    pub fn adopt(
        &mut self,
        slices: Vec<RunSlice>,
        hashes: RangeInclusive<u64>,
        history: Option<StateHistory>,
    ) {
        self.has_spilled = !slices.is_empty();
        self.keys.store = StateStore::new(self.memory.pool.clone(), hashes, slices);
        self.keys.history = history.unwrap_or(self.keys.history);
    }

    /// Adds rows that have all the columns that the schema lists for their tables.
    pub fn restore(&mut self, tables: Vec<ListedRows>) -> Result<()> {
        self.read_clock();
        let (mut loading, mut all) = (self.start_loading(), Vec::new());
        for (table, ListedRows { mut rows, origins }) in self.schema.tables.clone().iter().zip(tables) {
            let key = match &table.key {
                TableKey::Prefix => Some(rows.columns.drain(..self.schema.key_types.len()).collect()),
                TableKey::Columns(columns) => Some(rows.select(columns)),
                TableKey::Sequence if origins.is_empty() => Some(self.keys.number_rows(rows.len)),
                TableKey::Sequence | TableKey::Unkeyed => None,
            };
            let (encoded, mut keys) =
                (key.map(|key| EncodedKeys::new(&key, rows.len)).transpose()?, Vec::new());
            for row in (0..rows.len).filter(|_| table.key != TableKey::Unkeyed) {
                let key = encoded.as_ref().map_or_else(|| &*origins[row].0, |encoded| encoded.key(row));
                keys.push(self.insert_key(key, &mut loading)?);
                self.keys.mark_changed(keys[row]);
            }
            let stamps = (0..keys.len()).map(|row| origins.get(row)?.1).collect();
            all.push(StateRows { rows, keys, stamps });
        }
        self.import_loaded(&mut loading)?;
        self.import(all)?;
        // These rows are not those of one batch, so they say nothing about what must be in memory at once.
        self.working_set = Some(0);
        if self.is_full()? { self.spill() } else { Ok(()) }
    }
}
