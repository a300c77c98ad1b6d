//! `MATCH_RECOGNIZE`, which finds patterns in the rows of each partition, in order of time.
//!
//! Rows wait until the watermark passes them, and are then appended to their [`MatchPartition`]. A partial
//! match starts at each row. [`MatchSearch`] advances the partial matches one row at a time: it evaluates the
//! `DEFINE` conditions, and the automaton decides how the row extends each match.
//!
//! A snapshot holds only rows: those that wait for the watermark, and those of each partition from the first
//! at which a match can still start. A restored operator rebuilds its partial matches by processing them
//! again.

mod automaton;
mod evaluator;
mod partition;
mod search;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use arrow::datatypes::DataType;
use partition::{BufferedRow, MatchPartition};
use search::MatchSearch;

use super::time::{Timers, complete_through, lateness, millis};
use super::{BATCH_ROWS, Operator, OperatorFactory, OperatorOutput};
use crate::algebra::{MatchPattern, SortKey};
use crate::error::Result;
use crate::message::{Batch, MIN_WATERMARK};
use crate::state::{KeyInterner, RowCodec, RowStore, get_or_grow, tree_size};

/// The factory of the operator. The input consists of inserts, and a row behind the watermark is dropped as
/// late.
#[derive(Clone, Debug)]
pub(crate) struct MatchRecognize {
    pub pattern: MatchPattern,
    pub types: Vec<DataType>,
}

impl OperatorFactory for MatchRecognize {
    fn build(&self) -> Result<Box<dyn Operator>> {
        let Self { pattern, types } = self;
        Ok(Box::new(MatchRecognizeOperator {
            search: MatchSearch::new(pattern, types)?,
            store: RowStore::new(types),
            key_codec: RowCodec::of(types, &pattern.partition)?,
            order_codec: SortKey::codec(&pattern.order, types)?,
            partition: pattern.partition.clone(),
            order: pattern.order.iter().map(|key| key.column).collect(),
            within: pattern.within,
            waiting: Timers::default(),
            keys: KeyInterner::default(),
            partitions: Vec::new(),
            deadlines: BTreeSet::new(),
            passed: MIN_WATERMARK,
        }))
    }
}

struct MatchRecognizeOperator {
    search: MatchSearch,
    store: RowStore,
    key_codec: RowCodec,
    order_codec: RowCodec,
    partition: Vec<usize>,
    order: Vec<usize>,
    within: Option<i64>,
    waiting: Timers,
    keys: KeyInterner,
    partitions: Vec<MatchPartition>,
    /// The time at which each partition's first partial match exceeds `WITHIN`, with the partition's id.
    deadlines: BTreeSet<(i64, u32)>,
    /// The time up to which all rows have been moved to their partitions.
    passed: i64,
}

impl MatchRecognizeOperator {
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
        let keys = self.key_codec.encode(&self.store.gather(&ids, self.partition.iter().copied())?)?;
        let order = self.order_codec.encode(&self.store.gather(&ids, self.order.iter().copied())?)?;
        let mut sorted: Vec<usize> = (0..rows.len()).collect();
        sorted.sort_by_key(|&index| (order.row(index), self.store.arrival_order(ids[index])));
        let mut touched = Vec::with_capacity(rows.len());
        for index in sorted {
            let (key, _) = self.keys.insert(keys.row(index));
            get_or_grow(&mut self.partitions, key, MatchPartition::EMPTY).rows.push_back(rows[index]);
            touched.push(key);
        }
        touched.sort_unstable();
        touched.dedup();
        Ok(touched)
    }

    fn deadline(&self, key: u32) -> Option<(i64, u32)> {
        Some((self.partitions[key as usize].rows.front()?.time.saturating_add(self.within?), key))
    }

    fn search(&mut self, keys: &[u32], out: &mut OperatorOutput) -> Result<()> {
        for &key in keys {
            self.deadline(key).map(|deadline| self.deadlines.remove(&deadline));
        }
        self.search.run(&mut self.partitions, keys, &mut self.store, self.passed, out)?;
        for &key in keys {
            self.deadlines.extend(self.deadline(key));
            if self.partitions[key as usize].rows.is_empty() {
                self.partitions[key as usize] = MatchPartition::EMPTY;
                self.keys.remove(key);
            }
        }
        self.store.sweep()
    }
}

impl Operator for MatchRecognizeOperator {
    fn process(&mut self, _: usize, batch: Batch, out: &mut OperatorOutput) -> Result<()> {
        let times = millis(&batch.columns[self.order[0]])?;
        self.store.stage_batch(batch.columns, batch.len);
        for (row, time) in times.iter().enumerate() {
            match time {
                Some(time) if time > self.passed => self.waiting.set(time, self.store.keep(row)),
                Some(time) => out.late(1, lateness(self.passed, time)),
                // Only batch mode lets a row without a time through, and such a row sorts first.
                None => self.waiting.set(MIN_WATERMARK + 1, self.store.keep(row)),
            }
        }
        self.store.sweep()
    }

    fn advance_watermark(&mut self, watermark: i64, out: &mut OperatorOutput) -> Result<i64> {
        let passed = self.passed.max(complete_through(watermark));
        while let rows @ [_, ..] = &self.ready(passed)[..] {
            let keys = self.append_to_partitions(rows)?;
            self.search(&keys, out)?;
        }
        self.passed = passed;
        let overdue: Vec<u32> = self.deadlines.range(..=(passed, u32::MAX)).map(|&(_, key)| key).collect();
        self.search(&overdue, out)?;
        Ok(passed)
    }

    fn state_bytes(&self) -> usize {
        let partitions = self.keys.size()
            + self.partitions.len() * MatchPartition::BYTES
            + tree_size::<(i64, u32)>(self.deadlines.len());
        self.store.size() + self.store.kept() * size_of::<BufferedRow>() + partitions
    }

    fn snapshot(&mut self) -> Result<Vec<Batch>> {
        let ids = self.store.ids();
        let mut columns = self.store.gather(&ids, self.partition.iter().copied())?;
        columns.extend(self.store.gather_all(&ids)?);
        Ok(vec![Batch::new(columns, ids.len())])
    }

    fn restore(&mut self, mut tables: Vec<Batch>) -> Result<()> {
        let mut rows = tables.remove(0);
        rows.columns.drain(..self.partition.len());
        self.process(0, rows, &mut OperatorOutput::default())
    }
}
