//! Makes a lookup join safe for retractions. The operator stores the rows that each input row produced, so a
//! retraction takes back exactly those, even if the external table has changed since.

use std::time::Duration;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int32Type};
use async_trait::async_trait;

use crate::error::Result;
use crate::message::Batch;
use crate::operator::OperatorOutput;
use crate::operator::keyed::{KeyedFactory, KeyedOperator};
use crate::state::{
    KeyedRows, StateKeys, StateRows, StateSchema, StateWriter, TableKey, get_or_grow, no_extra,
    occupied_bytes,
};

/// Follows a [`LookupJoin`](super::LookupJoin) whose input is updating, and removes its last column.
///
/// That column holds the number of consecutive rows that came from the same left row. It is 0 for a row that
/// matched nothing in an inner join. Such a row is stored but not emitted, so that its retraction is not
/// mistaken for an early one.
#[derive(Clone, Debug)]
pub(crate) struct LookupReplay {
    pub types: Vec<DataType>,
    /// The columns by which a retraction finds its left row.
    pub retraction_key: Vec<usize>,
    pub ttl: Option<Duration>,
}

/// Its key is the retraction key.
struct LookupReplayOperator {
    rows: KeyedRows,
    counts: Vec<i32>,
}

impl KeyedFactory for LookupReplay {
    fn schema(&self) -> Result<StateSchema> {
        Ok(StateSchema::new(&self.types, &self.retraction_key, self.ttl)
            .table(TableKey::Prefix, &[&self.types]))
    }

    fn build(&self) -> Result<Box<dyn KeyedOperator>> {
        Ok(Box::new(LookupReplayOperator {
            rows: KeyedRows::new(&self.types, None, self.ttl)?,
            counts: Vec::new(),
        }))
    }
}

fn counts(batch: &Batch) -> &[i32] {
    batch.columns[batch.columns.len() - 1].as_primitive::<Int32Type>().values()
}

#[async_trait]
impl KeyedOperator for LookupReplayOperator {
    async fn process(
        &mut self,
        _: usize,
        batch: Batch,
        ids: &[u32],
        keys: &mut StateKeys,
        out: &mut OperatorOutput<'_>,
    ) -> Result<()> {
        self.rows.stage(&batch)?;
        let (mut emitted, mut changes) = (Vec::new(), Vec::new());
        for (row, (&key, &count)) in ids.iter().zip(counts(&batch)).enumerate() {
            if batch.change(row).adds() {
                let id = self.rows.insert(key, row);
                self.rows.stamp(id, keys);
                *get_or_grow(&mut self.counts, id, 0) = count;
                emitted.extend((count > 0).then_some(id));
            } else if let Some(count) = self.rows.latest(key).map(|id| self.counts[id as usize]) {
                for _ in 0..count.max(1) {
                    let Some(id) = self.rows.latest(key) else { break };
                    self.rows.remove(id, keys);
                    emitted.extend((count > 0).then_some(id));
                }
            } else {
                out.stray(row);
            }
            changes.resize(emitted.len(), batch.change(row));
        }
        out.push_rows(&self.rows.store, &emitted, &changes, batch.columns.len() - 1).await?;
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
        self.rows.size() + occupied_bytes(&self.counts)
    }

    fn export(&mut self, ids: &[u32], state: &mut StateWriter) -> Result<()> {
        self.rows.export(&self.rows.of_all(ids), (state, 0), no_extra)
    }

    fn import(&mut self, _: usize, state: StateRows, keys: &mut StateKeys) -> Result<()> {
        let (ids, _) = self.rows.import(&state, keys)?;
        ids.into_iter()
            .zip(counts(&state.rows))
            .for_each(|(id, &count)| *get_or_grow(&mut self.counts, id, 0) = count);
        Ok(())
    }
}
