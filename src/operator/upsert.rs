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
use async_trait::async_trait;
use hashbrown::HashSet;

use super::OperatorOutput;
use super::keyed::{KeyedFactory, KeyedOperator};
use crate::error::Result;
use crate::message::{Batch, Change};
use crate::state::{KeyedRows, StateKeys, StateRows, StateSchema, StateWriter, TableKey, no_extra};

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
    rows: KeyedRows,
}

impl KeyedFactory for Upsert {
    fn schema(&self) -> Result<StateSchema> {
        Ok(StateSchema::new(&self.types, &self.key, self.ttl).table(TableKey::Prefix, &[&self.types]))
    }

    fn build(&self) -> Result<Box<dyn KeyedOperator>> {
        Ok(Box::new(UpsertOperator {
            rows: KeyedRows::new(&self.types, Some(&self.retraction_key), self.ttl)?,
        }))
    }
}

#[async_trait]
impl KeyedOperator for UpsertOperator {
    async fn process(
        &mut self,
        _: usize,
        batch: Batch,
        ids: &[u32],
        keys: &mut StateKeys,
        out: &mut OperatorOutput<'_>,
    ) -> Result<()> {
        self.rows.stage(&batch)?;
        // The keys whose latest row has changed, each with a row to emit as the delete if none is left.
        let (mut changed, mut seen) = (Vec::new(), HashSet::new());
        for (row, &key) in ids.iter().enumerate() {
            let latest = self.rows.latest(key);
            let (id, is_latest) = if batch.change(row).adds() {
                let id = self.rows.insert(key, row);
                self.rows.stamp(id, keys);
                (id, true)
            } else if let Some(id) = self.rows.retract(row, keys) {
                (id, latest == Some(id))
            } else {
                out.stray(row);
                continue;
            };
            if is_latest && seen.insert(key) {
                changed.push((key, id));
            }
        }
        let outcome = |(key, gone)| {
            self.rows.latest(key).map_or((gone, Change::Delete), |id| (id, Change::UpdateAfter))
        };
        let (ids, changes): (Vec<u32>, Vec<Change>) = changed.into_iter().map(outcome).unzip();
        out.push_rows(&self.rows.store, &ids, &changes, self.rows.store.columns()).await?;
        self.rows.store.sweep()
    }

    fn expire(&mut self, ids: &[u32], keys: &mut StateKeys, _: &mut OperatorOutput<'_>) -> Result<()> {
        self.rows.expire(ids, keys);
        self.rows.store.sweep()
    }

    fn is_empty(&self, id: u32) -> bool {
        self.rows.is_empty(id)
    }

    fn state_bytes(&self) -> usize {
        self.rows.size()
    }

    fn export(&mut self, ids: &[u32], state: &mut StateWriter) -> Result<()> {
        self.rows.export(&self.rows.of_all(ids), (state, 0), no_extra)
    }

    fn import(&mut self, _: usize, state: StateRows, keys: &mut StateKeys) -> Result<()> {
        self.rows.import(&state, keys).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::DataType::Int64;

    use super::*;
    use crate::operator::harness::{OperatorHarness, table};

    #[test]
    fn a_key_keeps_its_latest_row_whatever_the_order_of_retractions() {
        let types = [Int64, Int64];
        let upsert = Upsert { types: types.to_vec(), key: vec![0], retraction_key: vec![0, 1], ttl: None };
        let mut operator = OperatorHarness::new(upsert).keyed_by(&[0]);
        for (input, expected) in [
            ("1 10; 2 20", "+U 1 10; +U 2 20"),
            ("+U 1 11", "+U 1 11"),
            ("-U 1 10", ""),
            ("-U 2 20; +U 2 21; 1 12", "+U 2 21; +U 1 12"),
            ("-D 1 12; -U 2 21", "+U 1 11; -D 2 21"),
        ] {
            operator.process(0, table(&types, input)).expect(expected).restart(1);
        }
    }
}
