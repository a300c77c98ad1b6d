//! Turns a changelog into upserts for a sink that keeps one row for each key. Several rows of the changelog
//! may share that key, so the operator keeps them all, and falls back to an earlier one when the latest is
//! retracted. With the first column as the key, and one row in each batch:
//!
//! ```text
//! in           out
//! +I (1, a)    +U (1, a)
//! +I (1, b)    +U (1, b)
//! -D (1, b)    +U (1, a)
//! -D (1, a)    -D (1, a)
//! ```

use std::time::Duration;

use arrow::datatypes::DataType;
use hashbrown::HashSet;

use super::{Operator, OperatorFactory, OperatorOutput};
use crate::error::Result;
use crate::message::{Batch, Change};
use crate::state::{RowCodec, RowStore, RowsByKey, TtlTracker};

/// Emits the latest row of each key that has not been retracted. It emits a delete only when no such row is
/// left, and it never emits an update-before.
#[derive(Clone, Debug)]
pub(crate) struct Upsert {
    pub types: Vec<DataType>,
    pub key: Vec<usize>,
    /// The columns by which a retraction finds its row.
    pub retraction_key: Vec<usize>,
    pub ttl: Option<Duration>,
}

struct UpsertOperator {
    upsert: Upsert,
    key_codec: RowCodec,
    retraction_key_codec: RowCodec,
    rows: RowStore,
    by_key: RowsByKey,
    by_retraction_key: RowsByKey,
    expiry: TtlTracker,
}

impl OperatorFactory for Upsert {
    fn build(&self) -> Result<Box<dyn Operator>> {
        Ok(Box::new(UpsertOperator {
            upsert: self.clone(),
            key_codec: RowCodec::of(&self.types, &self.key)?,
            retraction_key_codec: RowCodec::of(&self.types, &self.retraction_key)?,
            rows: RowStore::new(&self.types),
            by_key: RowsByKey::default(),
            by_retraction_key: RowsByKey::default(),
            expiry: TtlTracker::new(self.ttl),
        }))
    }
}

impl Operator for UpsertOperator {
    fn process(&mut self, _: usize, batch: Batch, out: &mut OperatorOutput) -> Result<()> {
        let keys = self.key_codec.encode(&batch.select(&self.upsert.key))?;
        let retraction_keys = self.retraction_key_codec.encode(&batch.select(&self.upsert.retraction_key))?;
        self.rows.stage_batch(batch.columns.clone(), batch.len);
        // The keys whose latest row has changed, each with a row to emit as the delete if none is left.
        let (mut changed, mut seen) = (Vec::new(), HashSet::new());
        for row in 0..batch.len {
            let key = keys.row(row);
            let (id, is_latest) = if batch.change(row).adds() {
                let id = self.rows.keep(row);
                self.by_key.insert(key, id);
                self.by_retraction_key.insert(retraction_keys.row(row), id);
                self.expiry.touch(id);
                (id, true)
            } else if let Some(id) = self.by_retraction_key.pop(retraction_keys.row(row)) {
                let is_latest = self.by_key.latest(key) == Some(id);
                self.by_key.remove(id);
                self.rows.remove(id);
                (id, is_latest)
            } else {
                out.stray(row);
                continue;
            };
            if is_latest && seen.insert(key) {
                changed.push((key, id));
            }
        }
        let outcome = |(key, gone)| {
            self.by_key.latest(key).map_or((gone, Change::Delete), |id| (id, Change::UpdateAfter))
        };
        let (ids, changes): (Vec<u32>, _) = changed.into_iter().map(outcome).unzip();
        out.push(Batch::with_changes(self.rows.gather_all(&ids)?, changes));
        self.rows.sweep()
    }

    fn needs_ticks(&self) -> bool {
        self.expiry.is_enabled()
    }

    fn tick(&mut self, now: i64, _: &mut OperatorOutput) -> Result<()> {
        for id in self.expiry.tick(now) {
            if self.by_key.contains(id) {
                self.by_key.remove(id);
                self.by_retraction_key.remove(id);
                self.rows.remove(id);
            }
        }
        self.rows.sweep()
    }

    fn state_bytes(&self) -> usize {
        self.rows.size() + self.by_key.size() + self.by_retraction_key.size() + self.expiry.size()
    }

    fn snapshot(&mut self) -> Result<Vec<Batch>> {
        let ids = self.rows.ids();
        let columns = self.upsert.key.iter().copied().chain(0..self.upsert.types.len());
        Ok(vec![Batch::new(self.rows.gather(&ids, columns)?, ids.len())])
    }

    fn restore(&mut self, mut tables: Vec<Batch>) -> Result<()> {
        tables[0].columns.drain(..self.upsert.key.len());
        self.process(0, tables.remove(0), &mut OperatorOutput::default())
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::DataType::Int64;

    use super::*;
    use crate::operator::harness::{cells, table};

    #[test]
    fn a_key_keeps_its_latest_row_whatever_the_order_of_retractions() {
        let types = [Int64, Int64];
        let upsert = Upsert { types: types.to_vec(), key: vec![0], retraction_key: vec![0, 1], ttl: None };
        let mut operator = upsert.build().unwrap();
        for (input, expected) in [
            ("1 10; 2 20", "+U 1 10; +U 2 20"),
            ("+U 1 11", "+U 1 11"),
            ("-U 1 10", ""),
            ("-U 2 20; +U 2 21; 1 12", "+U 2 21; +U 1 12"),
            ("-D 1 12; -U 2 21", "+U 1 11; -D 2 21"),
        ] {
            let mut out = OperatorOutput::default();
            operator.process(0, table(&types, input), &mut out).unwrap();
            let spell = |batch: &Batch| -> Vec<String> {
                cells(batch)
                    .iter()
                    .enumerate()
                    .map(|(row, cells)| format!("{} {}", batch.change(row), cells.join(" ")))
                    .collect()
            };
            assert_eq!(out.batches.iter().flat_map(spell).collect::<Vec<_>>().join("; "), expected);
            let snapshot = operator.snapshot().unwrap();
            operator = upsert.build().unwrap();
            operator.restore(snapshot).unwrap();
        }
    }
}
