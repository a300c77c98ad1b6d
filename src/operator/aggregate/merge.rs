//! The second step of `GROUP BY`. It merges partial results into each group's accumulators, and at each flush
//! emits an insert, an update or a delete for every group whose result has changed.

use std::time::Duration;

use super::Aggregation;
use crate::error::Result;
use crate::message::{Batch, Change, MAX_WATERMARK, MIN_WATERMARK};
use crate::operator::accumulator::{Accumulators, GroupUpdate};
use crate::operator::{BATCH_ROWS, Operator, OperatorFactory, OperatorOutput};
use crate::state::{EmittedRows, KeyInterner, RowCodec, TtlTracker, get_or_grow};

/// Takes what [`PreAggregate`](super::PreAggregate) emits, and emits the keys and the calls' results.
#[derive(Debug)]
pub(crate) struct GroupAggregate {
    pub aggregation: Aggregation,
    pub ttl: Option<Duration>,
    /// Whether to emit only at the end of input, as batch mode does. An aggregate without keys then has one
    /// row even if its input is empty.
    pub only_final: bool,
}

struct GroupAggregateOperator {
    width: usize,
    key_codec: RowCodec,
    result_codec: RowCodec,
    keys: KeyInterner,
    accumulators: Accumulators,
    emitted: EmittedRows,
    /// The groups that have had input since they were last emitted.
    touched: Vec<u32>,
    is_touched: Vec<bool>,
    expiry: TtlTracker,
    only_final: bool,
}

impl OperatorFactory for GroupAggregate {
    fn build(&self) -> Result<Box<dyn Operator>> {
        let Aggregation { keys, calls, .. } = &self.aggregation;
        Ok(Box::new(GroupAggregateOperator {
            width: keys.len(),
            key_codec: RowCodec::new(keys.clone())?,
            result_codec: RowCodec::new(calls.iter().map(|call| call.ty.arrow()))?,
            keys: KeyInterner::default(),
            accumulators: self.aggregation.accumulators()?,
            emitted: EmittedRows::default(),
            touched: Vec::new(),
            is_touched: Vec::new(),
            expiry: TtlTracker::new(self.ttl),
            only_final: self.only_final,
        }))
    }
}

impl GroupAggregateOperator {
    fn touch(&mut self, key: &[u8]) -> u32 {
        let (id, _) = self.keys.insert(key);
        if !std::mem::replace(get_or_grow(&mut self.is_touched, id, false), true) {
            self.touched.push(id);
        }
        self.expiry.touch(id);
        id
    }

    /// Merges a batch of partial results, and returns the group id of each row.
    fn merge(&mut self, batch: &Batch) -> Result<Vec<u32>> {
        let (keys, partials) = batch.columns.split_at(self.width);
        let keys = self.key_codec.encode(keys)?;
        let ids: Vec<u32> = (0..batch.len).map(|row| self.touch(keys.row(row))).collect();
        self.accumulators.resize(self.keys.id_bound());
        self.accumulators.merge(partials, &GroupUpdate::each(ids.iter().copied(), 1))?;
        Ok(ids)
    }

    fn emit(&mut self, ids: &[u32], out: &mut OperatorOutput) -> Result<()> {
        let results = self.result_codec.encode(&self.accumulators.evaluate(ids)?)?;
        let always = self.only_final && self.width == 0;
        let current = |row: usize| (always || self.accumulators.rows(ids[row]) > 0).then(|| results.row(row));
        let mut rows = Vec::new();
        for (row, &id) in ids.iter().enumerate() {
            match (self.emitted.get(id), current(row)) {
                (None, Some(new)) => rows.push((Change::Insert, id, new)),
                (Some(old), None) => rows.push((Change::Delete, id, old)),
                (Some(old), Some(new)) if old != new => {
                    rows.extend([(Change::UpdateBefore, id, old), (Change::UpdateAfter, id, new)]);
                }
                _ => {}
            }
        }
        let mut columns = self.key_codec.decode(rows.iter().map(|row| self.keys.key(row.1)))?;
        columns.extend(self.result_codec.decode(rows.iter().map(|row| row.2))?);
        out.push(Batch::with_changes(columns, rows.iter().map(|row| row.0).collect()));

        for (row, &id) in ids.iter().enumerate() {
            self.is_touched[id as usize] = false;
            match current(row) {
                Some(new) => self.emitted.set(id, new),
                None => _ = self.emitted.take(id),
            }
        }
        self.remove_groups(
            &ids.iter().copied().filter(|&id| self.accumulators.is_empty(id)).collect::<Vec<_>>(),
        );
        Ok(())
    }

    fn emit_touched(&mut self, out: &mut OperatorOutput) -> Result<()> {
        std::mem::take(&mut self.touched).chunks(BATCH_ROWS).try_for_each(|ids| self.emit(ids, out))
    }

    fn remove_groups(&mut self, ids: &[u32]) {
        self.accumulators.clear(ids);
        for &id in ids {
            self.keys.remove(id);
            self.emitted.take(id);
        }
    }

    fn table(&mut self, ids: &[u32]) -> Result<Batch> {
        let mut columns = self.key_codec.decode(ids.iter().map(|&id| self.keys.key(id)))?;
        columns.extend(self.accumulators.partial(ids)?);
        Ok(Batch::new(columns, ids.len()))
    }
}

impl Operator for GroupAggregateOperator {
    fn process(&mut self, _: usize, batch: Batch, _: &mut OperatorOutput) -> Result<()> {
        self.merge(&batch).map(drop)
    }

    fn flush(&mut self, out: &mut OperatorOutput) -> Result<()> {
        if self.only_final { Ok(()) } else { self.emit_touched(out) }
    }

    fn advance_watermark(&mut self, watermark: i64, out: &mut OperatorOutput) -> Result<i64> {
        if self.only_final && watermark < MAX_WATERMARK {
            return Ok(MIN_WATERMARK);
        }
        if self.only_final && self.width == 0 {
            self.touch(&[]);
            self.accumulators.resize(self.keys.id_bound());
        }
        self.emit_touched(out)?;
        Ok(watermark)
    }

    fn needs_ticks(&self) -> bool {
        self.expiry.is_enabled()
    }

    /// Drops the state of expired groups. Their rows stay in the result, as they do in Flink.
    fn tick(&mut self, now: i64, out: &mut OperatorOutput) -> Result<()> {
        self.flush(out)?;
        let expired = self.expiry.tick(now);
        self.remove_groups(&expired);
        Ok(())
    }

    fn state_bytes(&self) -> usize {
        self.keys.size() + self.accumulators.size() + self.emitted.size() + self.expiry.size()
    }

    /// Returns two tables of keys and partial results: the groups that have no row in the result, and those
    /// that have one, followed by that row's values.
    fn snapshot(&mut self) -> Result<Vec<Batch>> {
        let (shown, hidden): (Vec<u32>, Vec<u32>) =
            self.keys.ids().partition(|&id| self.emitted.get(id).is_some());
        let mut tables = vec![self.table(&hidden)?, self.table(&shown)?];
        let emitted = shown.iter().filter_map(|&id| self.emitted.get(id));
        tables[1].columns.extend(self.result_codec.decode(emitted)?);
        Ok(tables)
    }

    fn restore(&mut self, tables: Vec<Batch>) -> Result<()> {
        self.merge(&tables[0])?;
        let emitted =
            self.result_codec.encode(&tables[1].columns[self.width + self.accumulators.width()..])?;
        for (row, id) in self.merge(&tables[1])?.into_iter().enumerate() {
            self.emitted.set(id, emitted.row(row));
        }
        Ok(())
    }
}
