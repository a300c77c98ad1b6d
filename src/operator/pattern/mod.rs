//! `MATCH_RECOGNIZE`, which finds patterns in the rows of each partition, in order of time.
//!
//! Rows wait until the watermark passes them, and are then appended to their [`MatchPartition`]. A partial
//! match starts at each row. [`MatchSearch`] advances the partial matches one row at a time: it evaluates the
//! `DEFINE` conditions, and the automaton decides how the row extends each match.
//!
//! Only rows are stored: those that wait for the watermark, and those of each partition from the first
//! at which a match can still start. An operator that imports them rebuilds its partial matches by processing
//! them again.

mod automaton;
mod evaluator;
mod partition;
mod search;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use arrow::datatypes::DataType;
use async_trait::async_trait;
use partition::{BufferedRow, MatchPartition};
use search::MatchSearch;

use super::OperatorOutput;
use super::keyed::{KeyedFactory, KeyedOperator};
use super::time::{Timers, complete_through, lateness, millis};
use crate::algebra::{MatchPattern, SortKey};
use crate::error::Result;
use crate::message::{BATCH_ROWS, Batch, MIN_WATERMARK};
use crate::state::{
    IdLists, RowCodec, RowStore, StateKeys, StateRows, StateSchema, StateWriter, TableKey, get_or_grow,
    occupied_bytes, tree_size,
};

/// The factory of the operator. The input consists of inserts, and a row behind the watermark is dropped as
/// late.
#[derive(Clone, Debug)]
pub(crate) struct MatchRecognize {
    pub pattern: MatchPattern,
    pub types: Vec<DataType>,
}

impl KeyedFactory for MatchRecognize {
    fn schema(&self) -> Result<StateSchema> {
        Ok(StateSchema::new(&self.types, &self.pattern.partition, None)
            .table(TableKey::Prefix, &[&self.types]))
    }

    fn build(&self) -> Result<Box<dyn KeyedOperator>> {
        let Self { pattern, types } = self;
        Ok(Box::new(MatchRecognizeOperator {
            search: MatchSearch::new(pattern, types)?,
            store: RowStore::new(types),
            order_codec: SortKey::codec(&pattern.order, types)?,
            order: pattern.order.iter().map(|key| key.column).collect(),
            within: pattern.within,
            waiting: Timers::default(),
            waiting_by_key: IdLists::default(),
            times: Vec::new(),
            partitions: Vec::new(),
            deadlines: BTreeSet::new(),
            passed: MIN_WATERMARK,
        }))
    }
}

struct MatchRecognizeOperator {
    search: MatchSearch,
    store: RowStore,
    order_codec: RowCodec,
    order: Vec<usize>,
    within: Option<i64>,
    waiting: Timers,
    waiting_by_key: IdLists,
    /// The time of each row.
    times: Vec<i64>,
    /// The partitions, by the ids of their keys.
    partitions: Vec<MatchPartition>,
    /// The time at which each partition's first partial match exceeds `WITHIN`, with the partition's id.
    deadlines: BTreeSet<(i64, u32)>,
    /// The time up to which all rows have been moved to their partitions.
    passed: i64,
}

impl MatchRecognizeOperator {
    /// Keeps a row of the staged batch, among those of its key that wait.
    fn keep(&mut self, key: u32, row: usize, time: Option<i64>) -> BufferedRow {
        // Only batch mode lets a row without a time through, and such a row sorts first.
        let (id, time) = (self.store.keep(row), time.unwrap_or(MIN_WATERMARK + 1));
        self.waiting_by_key.insert(key, id);
        *get_or_grow(&mut self.times, id, 0) = time;
        BufferedRow { id, time }
    }

    /// Takes about one batch of the earliest waiting rows up to `limit`. Rows with equal times stay together.
    fn ready(&mut self, mut limit: i64) -> Vec<BufferedRow> {
        let mut rows = Vec::new();
        while let Some((time, id)) = self.waiting.pop(limit) {
            rows.push(BufferedRow { id, time });
            if rows.len() == BATCH_ROWS {
                limit = time;
            }
        }
        rows
    }

    /// Sorts rows and appends them to their partitions. Returns the ids of those partitions.
    fn append_to_partitions(&mut self, rows: &[BufferedRow]) -> Result<Vec<u32>> {
        let ids: Vec<u32> = rows.iter().map(|row| row.id).collect();
        let order = self.order_codec.encode(&self.store.gather(&ids, self.order.iter().copied())?)?;
        let mut sorted: Vec<usize> = (0..rows.len()).collect();
        sorted.sort_by_key(|&index| (order.row(index), self.store.arrival_order(ids[index])));
        let mut touched = Vec::with_capacity(rows.len());
        for index in sorted {
            let key = self.waiting_by_key.group(ids[index]);
            self.waiting_by_key.remove(ids[index]);
            get_or_grow(&mut self.partitions, key, MatchPartition::EMPTY).rows.push_back(rows[index]);
            touched.push(key);
        }
        touched.sort_unstable();
        touched.dedup();
        Ok(touched)
    }

    fn deadline(&self, key: u32) -> Option<(i64, u32)> {
        Some((self.partitions.get(key as usize)?.rows.front()?.time.saturating_add(self.within?), key))
    }

    async fn search(
        &mut self,
        ids: &[u32],
        keys: &mut StateKeys,
        out: &mut OperatorOutput<'_>,
    ) -> Result<()> {
        for &key in ids {
            keys.touch(key);
            self.deadline(key).map(|deadline| self.deadlines.remove(&deadline));
        }
        let mut matches = Vec::new();
        self.search.run(&mut self.partitions, ids, &mut self.store, self.passed, &mut matches)?;
        for &key in ids {
            self.deadlines.extend(self.deadline(key));
            if self.partitions[key as usize].rows.is_empty() {
                self.partitions[key as usize] = MatchPartition::EMPTY;
            }
        }
        for matches in matches {
            out.push(matches).await?;
        }
        self.store.sweep()
    }

    /// The rows of a key: those of its partition, and then those that wait.
    fn rows_of(&self, key: u32) -> impl Iterator<Item = u32> + use<'_> {
        let partition = self.partitions.get(key as usize).into_iter().flat_map(|partition| &partition.rows);
        partition.map(|row| row.id).chain(self.waiting_by_key.ids(key))
    }
}

#[async_trait]
impl KeyedOperator for MatchRecognizeOperator {
    async fn process(
        &mut self,
        _: usize,
        batch: Batch,
        ids: &[u32],
        _: &mut StateKeys,
        out: &mut OperatorOutput<'_>,
    ) -> Result<()> {
        let times = millis(&batch.columns[self.order[0]])?;
        self.store.stage_batch(batch.columns, batch.len);
        for (row, time) in times.iter().enumerate() {
            if let Some(time) = time.filter(|&time| time <= self.passed) {
                out.late(1, lateness(self.passed, time));
            } else {
                let BufferedRow { id, time } = self.keep(ids[row], row, time);
                self.waiting.set(time, id);
            }
        }
        self.store.sweep()
    }

    async fn advance_watermark(
        &mut self,
        watermark: i64,
        keys: &mut StateKeys,
        out: &mut OperatorOutput<'_>,
    ) -> Result<i64> {
        let passed = self.passed.max(complete_through(watermark));
        while let rows @ [_, ..] = &self.ready(passed)[..] {
            let ids = self.append_to_partitions(rows)?;
            self.search(&ids, keys, out).await?;
        }
        self.passed = passed;
        let overdue: Vec<u32> = self.deadlines.range(..=(passed, u32::MAX)).map(|&(_, key)| key).collect();
        for ids in overdue.chunks(BATCH_ROWS) {
            self.search(ids, keys, out).await?;
        }
        Ok(passed)
    }

    fn due(&self, id: u32) -> Option<i64> {
        let times = self.waiting_by_key.ids(id).map(|row| self.times[row as usize]);
        times.chain(self.deadline(id).map(|(deadline, _)| deadline)).min()
    }

    fn is_empty(&self, id: u32) -> bool {
        self.rows_of(id).next().is_none()
    }

    fn state_bytes(&self) -> usize {
        let partitions =
            self.partitions.len() * MatchPartition::BYTES + tree_size::<(i64, u32)>(self.deadlines.len());
        let waiting = self.waiting_by_key.size() + occupied_bytes(&self.times);
        self.store.size() + self.store.kept() * size_of::<BufferedRow>() + partitions + waiting
    }

    fn export(&mut self, ids: &[u32], state: &mut StateWriter) -> Result<()> {
        let rows = ids.iter().flat_map(|&key| self.rows_of(key).map(move |row| (key, row)));
        state.write_rows(0, &self.store, rows, self.store.columns())
    }

    fn import(&mut self, _: usize, state: StateRows, _: &mut StateKeys) -> Result<()> {
        let (times, mut passed) = (millis(&state.rows.columns[self.order[0]])?, Vec::new());
        self.store.stage_batch(state.rows.columns, state.rows.len);
        for (row, time) in times.iter().enumerate() {
            match self.keep(state.keys[row], row, time) {
                row if row.time <= self.passed => passed.push(row),
                BufferedRow { id, time } => self.waiting.set(time, id),
            }
        }
        for key in self.append_to_partitions(&passed)? {
            self.deadlines.extend(self.deadline(key));
        }
        Ok(())
    }
}
