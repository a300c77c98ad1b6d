//! Writes the keys that have changed to the store, for a checkpoint or in order to free their memory.

use arrow::array::new_empty_array;
use arrow::datatypes::DataType;
use futures::FutureExt;

use super::{AT_END, KeyedState};
use crate::error::{Error, Result};
use crate::message::{Batch, MIN_WATERMARK, rows_per_batch};
use crate::operator::OperatorOutput;
use crate::state::{
    EncodedKeys, Entry, RunSlice, RunWriter, StateHistory, StateKeys, StateRows, StateTable, StateWriter,
    TableKey, hash_key,
};

/// The most keys that are sorted at once, and so the most that a new run has.
const RUN_KEYS: usize = 2 << 20;
/// State of up to this size is written whole for each checkpoint.
const SMALL_STATE: usize = 32 << 10;
/// A key with this much state is not loaded as a whole again, if its operator can avoid that.
const LARGE_KEY: usize = 256 << 10;

/// All state of an operator in one task, at a checkpoint.
pub(crate) struct StateSnapshot {
    /// Every table with all the columns that the schema lists. Only the unkeyed ones have rows.
    pub tables: Vec<Batch>,
    pub runs: Vec<RunSlice>,
    pub history: StateHistory,
}

impl KeyedState {
    /// Writes the changes since the last snapshot. It must follow [`Self::close_bundle`] and a flush.
    pub fn snapshot(&mut self) -> Result<StateSnapshot> {
        if self.has_bundle() {
            return Err(Error::internal("a snapshot would lack the rows of a bundle"));
        }
        // If most keys have changed, writing them all costs less than merging the runs later.
        let is_small =
            self.operator.state_bytes() + self.keys.size() <= SMALL_STATE.min(self.memory.pool.limit);
        if !self.has_spilled && (is_small || 2 * self.keys.changed().count() > self.keys.count()) {
            self.keys.store.clear();
            self.keys.forget_store();
        }
        self.write_changes()?;
        let mut unkeyed = self.operator.export_unkeyed().into_iter();
        let table = |(table, (types, _)): (&StateTable, (Vec<DataType>, usize))| {
            let rows = (table.key == TableKey::Unkeyed).then(|| unkeyed.next()).flatten();
            rows.unwrap_or_else(|| Batch::new(types.iter().map(new_empty_array).collect(), 0))
        };
        let tables = self.schema.tables.iter().zip(self.schema.listed_tables()).map(table).collect();
        Ok(StateSnapshot { tables, runs: self.keys.store.slices(), history: self.keys.history })
    }

    /// Moves all keys out of memory. The operator must have been flushed.
    pub(super) fn spill(&mut self) -> Result<()> {
        self.page_out()?;
        self.write_changes()?;
        self.has_spilled = true;
        self.keys.store.forget_blocks();
        self.replace_operator()
    }

    /// Like [`Self::spill`], for keys that follow all those in `run`. Returns a bit for each table that got rows.
    pub(super) fn spill_into(&mut self, run: &mut RunWriter) -> Result<u64> {
        self.page_out()?;
        self.keys.delete_pages()?;
        let tables = self.write_keys(&Vec::from_iter(self.keys.changed()), run)?;
        self.replace_operator().map(|()| tables)
    }

    fn page_out(&mut self) -> Result<()> {
        let least = LARGE_KEY.min(self.memory.pool.limit.max(self.operator.state_bytes()) / 8);
        self.keys.forget_emptied(|id| self.operator.is_empty(id))?;
        self.operator.page_out(least, &mut self.keys)
    }

    /// Drops all keyed state, which is of no use once the input has ended.
    pub(super) fn discard(&mut self) -> Result<()> {
        self.keys.store.clear();
        self.has_spilled = false;
        self.replace_operator()
    }

    /// Goes on with an operator that has no keys, but has the watermark and the unkeyed tables of the old
    /// one.
    fn replace_operator(&mut self) -> Result<()> {
        let old = std::mem::replace(&mut self.operator, self.factory.build()?);
        let unkeyed = old.export_unkeyed();
        self.operator.inherit(old);
        self.keys.clear();
        let tables =
            self.schema.tables.iter().enumerate().filter(|(_, table)| table.key == TableKey::Unkeyed);
        for ((table, _), rows) in tables.zip(unkeyed).filter(|(_, rows)| rows.len > 0) {
            self.operator.import(
                table,
                StateRows { rows, keys: Vec::new(), stamps: Vec::new() },
                &mut self.keys,
            )?;
        }
        if self.watermark > MIN_WATERMARK {
            let (keys, mut nothing) = (&mut StateKeys::new(&self.schema, 0), Vec::new());
            let out = &mut OperatorOutput::new(&mut nothing);
            let outcome = self.operator.advance_watermark(self.watermark, keys, out).now_or_never();
            outcome.ok_or_else(|| Error::internal("an operator without state waits"))??;
        }
        self.working_set = None;
        self.measure();
        Ok(())
    }

    fn write_changes(&mut self) -> Result<()> {
        self.keys.delete_pages()?;
        for ids in Vec::from_iter(self.keys.changed()).chunks(RUN_KEYS) {
            let mut run = RunWriter::new(&self.memory.pool, ids.len());
            let tables = self.write_keys(ids, &mut run)?;
            self.keys.add_run(run, tables)?;
        }
        Ok(())
    }

    /// Returns a bit for each table that got rows.
    fn write_keys(&mut self, ids: &[u32], run: &mut RunWriter) -> Result<u64> {
        let Self { operator, keys, .. } = self;
        let mut sorted: Vec<(u64, u32)> = ids.iter().map(|&id| (hash_key(keys.bytes(id)), id)).collect();
        sorted.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| keys.bytes(a.1).cmp(keys.bytes(b.1))));
        let (mut tables, mut scratch) = (0, Vec::new());
        // The pieces are small, so that what the export has read of a key is still in the CPU's cache.
        for piece in sorted.chunks(rows_per_batch(operator.state_bytes() / keys.count().max(1)).min(1024)) {
            let mut filled = Vec::from_iter(piece.iter().map(|&(_, id)| id));
            keys.prefetch(&filled);
            filled.retain(|&id| !operator.is_empty(id));
            let mut state = StateWriter::with_capacity(filled.len());
            operator.export(&filled, &mut state)?;
            tables |= state.tables;
            for &(hash, id) in piece {
                let mut entry =
                    Entry { key: keys.bytes(id), value: state.value(id, &mut scratch), ..Entry::default() };
                let mut pages = Vec::new();
                if keys.is_paged(id) {
                    pages = keys.describe_pages(id);
                    pages.extend(EncodedKeys::new(&operator.export_summary(id)?, 1)?.key(0));
                    // A merge would leave the pages of an expired key behind. It keeps a key that is due, and
                    // each sweep loads such keys.
                    entry.due = keys.ttl().map(|_| AT_END);
                }
                entry.pages = &pages;
                let has_state = !entry.is_tombstone();
                if has_state {
                    entry.due = operator.due(id).or(entry.due).map(|due| due.min(AT_END));
                    entry.stamp = keys.stamp_of(id);
                }
                if has_state || keys.is_stored(id) {
                    run.push(hash, entry)?;
                }
                keys.record_write(id, has_state);
            }
        }
        Ok(tables)
    }
}
