//! `MATCH_RECOGNIZE`, which finds patterns in the rows of each partition, in order of time.
//!
//! Rows wait until the watermark passes them, and are then appended to their [`MatchPartition`]. A partial
//! match starts at each row. [`MatchSearch`] advances the partial matches one row at a time: it evaluates the
//! `DEFINE` conditions, and the automaton decides how the row extends each match.
//!
//! Only rows are stored: those that wait for the watermark, and those of each partition from the first
//! at which a match can still start. An operator that imports them rebuilds its partial matches by processing
//! them again. The rows of a very large partition are kept in pages, by [`paging`].

mod aggregate;
mod automaton;
mod evaluator;
mod long;
mod paging;
mod partition;
mod search;
mod shortcuts;
#[cfg(test)]
mod tests;

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType;
use async_trait::async_trait;
use long::{HeldRows, LongPartition};
use partition::{BufferedRow, MatchPartition};
use search::MatchSearch;

use super::OperatorOutput;
use super::keyed::{KeyedFactory, KeyedOperator};
use super::time::{Timers, complete_through, lateness, millis};
use super::time_pages::TimePages;
use crate::algebra::{MatchPattern, SortKey};
use crate::error::Result;
use crate::message::{Batch, MIN_WATERMARK, rows_per_batch};
use crate::state::{
    Growth, IdLists, RowCodec, RowStore, StateKeys, StateRows, StateSchema, StateWriter, TableKey,
    get_or_grow, occupied_bytes, tree_size,
};

/// The table of the rows that wait, which also has those of ordinary partitions, and that of long partitions.
const WAITING: usize = 0;
const HELD: usize = 1;

/// The factory of the operator. The input consists of inserts, and a row behind the watermark is dropped as
/// late.
#[derive(Clone, Debug)]
pub(crate) struct MatchRecognize {
    pub pattern: MatchPattern,
    pub types: Vec<DataType>,
}

impl KeyedFactory for MatchRecognize {
    fn schema(&self) -> Result<StateSchema> {
        let schema = StateSchema::new(&self.types, &self.pattern.partition, None);
        Ok(StateSchema { summary: vec![DataType::Binary; 2], ..schema }
            .table(TableKey::Prefix, &[&self.types])
            .table(TableKey::Prefix, &[&self.types]))
    }

    fn awaits_watermark(&self) -> bool {
        true
    }

    fn build(&self) -> Result<Box<dyn KeyedOperator>> {
        let Self { pattern, types } = self;
        Ok(Box::new(MatchRecognizeOperator {
            search: MatchSearch::new(pattern, types)?,
            store: RowStore::new(types),
            order_codec: SortKey::codec(&pattern.order, types)?,
            order: pattern.order.iter().map(|key| key.column).collect(),
            plan: self.clone(),
            waiting: Timers::default(),
            waiting_by_key: IdLists::default(),
            times: Vec::new(),
            waiting_pages: TimePages::new(WAITING, pattern.order[0].column),
            partitions: Vec::new(),
            long: BTreeMap::new(),
            spilled: HashMap::new(),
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
    plan: MatchRecognize,
    waiting: Timers,
    waiting_by_key: IdLists,
    /// The time of each row.
    times: Vec<i64>,
    waiting_pages: TimePages,
    /// The partitions, by the ids of their keys. A key has rows in only one of the two.
    partitions: Vec<MatchPartition>,
    long: BTreeMap<u32, LongPartition>,
    /// The long partitions of keys that are not in memory. They save searching their pages again after a spill.
    spilled: HashMap<Box<[u8]>, LongPartition>,
    /// The time at which each partition's first partial match exceeds `WITHIN`, with the partition's id.
    deadlines: BTreeSet<(i64, u32)>,
    /// The time up to which all rows have been moved to their partitions.
    passed: i64,
}

/// Only batch mode lets a row without a time through, and such a row sorts first.
const NO_TIME: i64 = MIN_WATERMARK + 1;

fn row_times(times: &ArrayRef) -> Result<Vec<i64>> {
    Ok(millis(times)?.iter().map(|time| time.unwrap_or(NO_TIME)).collect())
}

impl MatchRecognizeOperator {
    /// Keeps a row of the staged batch, among those of its key that wait.
    fn keep(&mut self, key: u32, row: usize, time: Option<i64>) -> BufferedRow {
        let (id, time) = (self.store.keep(row), time.unwrap_or(NO_TIME));
        self.waiting_by_key.insert(key, id);
        *get_or_grow(&mut self.times, id, 0) = time;
        BufferedRow { id, time }
    }

    /// Takes about one batch of the earliest waiting rows up to `limit`. Rows with equal times stay together.
    fn ready(&mut self, mut limit: i64) -> Vec<BufferedRow> {
        let (mut rows, most) = (Vec::new(), rows_per_batch(self.store.row_bytes()));
        while let Some((time, id)) = self.waiting.pop(limit) {
            rows.push(BufferedRow { id, time });
            if rows.len() == most {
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
        let within = self.plan.pattern.within?;
        let first = match self.long.get(&key) {
            Some(long) => long.rows.first_time()?,
            None => self.partitions.get(key as usize)?.rows.front()?.time,
        };
        Some((first.saturating_add(within), key))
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
        for &key in ids {
            get_or_grow(&mut self.partitions, key, MatchPartition::EMPTY);
            if self.long.contains_key(&key) {
                self.search_long(key, keys, out).await?;
            }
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
        let mut growth = Growth::new("MATCH_RECOGNIZE", self.state_bytes(), keys);
        let due = self.waiting_pages.due_keys(|time| time <= passed);
        let mut large = BTreeMap::from_iter(due.into_iter().map(|key| (key, Vec::new())));
        while let mut rows = self.ready(passed)
            && !rows.is_empty()
        {
            if keys.uses_pages() || !self.long.is_empty() {
                let key_of = |row: &BufferedRow| self.waiting_by_key.group(row.id);
                let is_large = |key: u32| keys.is_paged(key) || self.long.contains_key(&key);
                for row in rows.extract_if(.., |row| is_large(key_of(row))) {
                    large.entry(key_of(&row)).or_default().push(row.id);
                }
            }
            let ids = self.append_to_partitions(&rows)?;
            self.search(&ids, keys, out).await?;
            if !ids.is_empty() && growth.must_pause(self.state_bytes(), keys) {
                return Ok(MIN_WATERMARK);
            }
        }
        for (key, mut ids) in large {
            ids.sort_by_key(|&id| self.store.arrival_order(id));
            self.search_large(key, &ids, passed, keys, out).await?;
        }
        self.passed = passed;
        let overdue: Vec<u32> = self.deadlines.range(..=(passed, u32::MAX)).map(|&(_, key)| key).collect();
        for ids in overdue.chunks(rows_per_batch(self.store.row_bytes())) {
            self.search(ids, keys, out).await?;
        }
        Ok(passed)
    }

    fn pages_due(&self, id: u32, horizon: i64) -> usize {
        self.waiting_pages.count_through(id, horizon)
    }

    fn due(&self, id: u32) -> Option<i64> {
        let times = self.waiting_by_key.ids(id).map(|row| self.times[row as usize]);
        let deadline = self.deadline(id).map(|(deadline, _)| deadline);
        times.chain(self.waiting_pages.first_time(id)).chain(deadline).min()
    }

    fn inherit(&mut self, old: Box<dyn Any>) {
        let Ok(old) = old.downcast::<Self>() else { return };
        self.spilled = old.spilled;
        for mut long in old.long.into_values() {
            long.rows.drop_cache();
            self.spilled.insert(long.key.clone(), long);
        }
    }

    fn is_empty(&self, id: u32) -> bool {
        let has_unwritten = |long: &LongPartition| long.rows.unwritten().next().is_some();
        self.rows_of(id).next().is_none() && !self.long.get(&id).is_some_and(has_unwritten)
    }

    fn state_bytes(&self) -> usize {
        let partitions =
            self.partitions.len() * MatchPartition::BYTES + tree_size::<(i64, u32)>(self.deadlines.len());
        let waiting = self.waiting_by_key.size() + occupied_bytes(&self.times);
        let large =
            self.waiting_pages.size() + self.long.values().map(|long| long.rows.size()).sum::<usize>();
        let rows = self.store.size() + self.store.kept() * size_of::<BufferedRow>();
        rows + partitions + waiting + large + self.search.size()
    }

    fn export(&mut self, ids: &[u32], state: &mut StateWriter) -> Result<()> {
        let rows = ids.iter().flat_map(|&key| self.rows_of(key).map(move |row| (key, row)));
        state.write_rows(WAITING, &self.store, rows, self.store.columns())?;
        for (&key, long) in ids.iter().filter_map(|key| self.long.get_key_value(key)) {
            long.rows
                .unwritten()
                .try_for_each(|rows| state.write(HELD, &vec![key; rows.len], &rows.columns))?;
        }
        Ok(())
    }

    fn page_out(&mut self, least: usize, keys: &mut StateKeys) -> Result<()> {
        let rows = least / self.store.row_bytes();
        for key in Vec::from_iter(keys.changed()) {
            if self.waiting_by_key.ids(key).nth(rows).is_some() {
                self.page_out_waiting(key, keys)?;
            }
            if self.partitions.get(key as usize).is_some_and(|partition| partition.rows.len() > rows) {
                self.make_long(key, keys)?;
            }
        }
        self.long.iter_mut().try_for_each(|(&key, long)| long.rows.page_out(key, keys))
    }

    fn export_summary(&mut self, id: u32) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.waiting_pages.summary(id), HeldRows::summary(self.long.get(&id).map(|long| &long.rows))])
    }

    fn import_summary(&mut self, id: u32, summary: &[ArrayRef], keys: &StateKeys) -> Result<()> {
        self.waiting_pages.set_summary(id, &summary[0]);
        self.deadline(id).map(|deadline| self.deadlines.remove(&deadline));
        if let Some(long) = self.spilled.remove(keys.bytes(id)) {
            self.long.insert(id, long);
        } else if !summary[1].as_binary::<i32>().value(0).is_empty() {
            self.make_long(id, keys)?.rows.set_summary(&summary[1]);
        }
        self.deadlines.extend(self.deadline(id));
        Ok(())
    }

    fn import(&mut self, table: usize, state: StateRows, keys: &mut StateKeys) -> Result<()> {
        if table == HELD {
            let mut start = 0;
            for run in state.keys.chunk_by(|a, b| a == b) {
                self.make_long(run[0], keys)?.rows.push(state.rows.slice(start..start + run.len()))?;
                self.deadlines.extend(self.deadline(run[0]));
                start += run.len();
            }
            return Ok(());
        }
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
