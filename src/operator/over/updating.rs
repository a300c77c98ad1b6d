//! `OVER` on a stream that is not ordered by time, where any new row can change the results of other rows.
//!
//! The operator keeps all rows. At each flush it recomputes every partition that has had input, and emits the
//! difference from what it emitted before.

use arrow::datatypes::DataType;
use async_trait::async_trait;

use super::OverAggregate;
use crate::error::Result;
use crate::message::{BATCH_ROWS, Batch, Change};
use crate::operator::OperatorOutput;
use crate::operator::keyed::{KeyedFactory, KeyedOperator};
use crate::state::{EmittedRows, KeyedRows, RowCodec, StateKeys, StateRows, StateSchema, StateWriter};

#[derive(Debug)]
pub(crate) struct UpdatingOver {
    /// The aggregate that recomputes a partition. Its `streams` must be false.
    pub over: OverAggregate,
    /// If rows can be retracted, the columns in which a retraction equals its row.
    pub retraction_key: Option<Vec<usize>>,
}

struct UpdatingOverOperator {
    over: OverAggregate,
    result_codec: RowCodec,
    rows: KeyedRows,
    emitted: EmittedRows,
    /// The changes that have yet to be emitted, each with the id of its row and the encoded results.
    changes: Vec<(Change, u32, Vec<u8>)>,
}

impl UpdatingOver {
    fn result_types(&self) -> Vec<DataType> {
        self.over.calls.iter().map(|call| call.ty.arrow()).collect()
    }
}

impl KeyedFactory for UpdatingOver {
    /// The table has the rows with their results, as they were last emitted.
    fn schema(&self) -> Result<StateSchema> {
        let over = &self.over;
        let schema = StateSchema::with_leading_key(&over.types[..over.keys], over.ttl);
        Ok(schema.table(over.key_in_row(), &[&over.types, &self.result_types()]))
    }

    fn build(&self) -> Result<Box<dyn KeyedOperator>> {
        Ok(Box::new(UpdatingOverOperator {
            over: self.over.clone(),
            result_codec: RowCodec::new(self.result_types())?,
            rows: KeyedRows::new(&self.over.types, self.retraction_key.as_deref(), None)?,
            emitted: EmittedRows::default(),
            changes: Vec::new(),
        }))
    }
}

impl UpdatingOverOperator {
    /// Recomputes the results of all rows of some partitions, and queues the changes.
    fn recompute(&mut self, partitions: &[u32]) -> Result<()> {
        let (ids, mut over) = (self.rows.of_all(partitions), self.over.operator()?);
        over.make_room(partitions.len());
        over.rows.stage(&Batch::new(self.rows.store.gather_all(&ids)?, ids.len()))?;
        let numbers = (0..).zip(partitions).flat_map(|(number, &key)| self.rows.of(key).map(move |_| number));
        let copies: Vec<u32> =
            numbers.enumerate().map(|(row, number)| over.rows.insert(number, row)).collect();
        let results = self.result_codec.encode(&over.compute(&copies)?.0.columns[self.over.types.len()..])?;
        for (row, id) in ids.into_iter().enumerate() {
            let new = results.row(row);
            if self.emitted.get(id) != Some(new) {
                let old = self.emitted.take(id).map(|old| (Change::UpdateBefore, id, old));
                let change = if old.is_some() { Change::UpdateAfter } else { Change::Insert };
                self.changes.extend(old.into_iter().chain([(change, id, new.to_vec())]));
                self.emitted.set(id, new);
            }
        }
        Ok(())
    }

    async fn send(&mut self, out: &mut OperatorOutput<'_>) -> Result<()> {
        let (ids, mut rest) = (Vec::from_iter(self.changes.iter().map(|change| change.1)), &self.changes[..]);
        for ids in self.rows.store.batches(&ids) {
            let changes = rest.split_off(..ids.len()).unwrap_or_default();
            let results = self.result_codec.decode(changes.iter().map(|change| &change.2[..]))?;
            let columns = [self.rows.store.gather_all(ids)?, results].concat();
            out.push(Batch::with_changes(columns, changes.iter().map(|change| change.0).collect())).await?;
        }
        self.changes.clear();
        Ok(())
    }
}

#[async_trait]
impl KeyedOperator for UpdatingOverOperator {
    async fn process(
        &mut self,
        _: usize,
        batch: Batch,
        ids: &[u32],
        keys: &mut StateKeys,
        out: &mut OperatorOutput<'_>,
    ) -> Result<()> {
        self.rows.stage(&batch)?;
        for (row, &key) in ids.iter().enumerate() {
            keys.stamp(key);
            if batch.change(row).adds() {
                self.rows.insert(key, row);
            } else if let Some(id) = self.rows.retract(row, keys) {
                self.changes.extend(self.emitted.take(id).map(|old| (Change::Delete, id, old)));
            } else {
                out.stray(row);
            }
        }
        Ok(())
    }

    async fn flush(&mut self, keys: &mut StateKeys, out: &mut OperatorOutput<'_>) -> Result<()> {
        self.send(out).await?;
        let (mut partitions, mut rows) = (Vec::new(), 0);
        for (index, &key) in keys.touched().iter().enumerate() {
            partitions.push(key);
            rows += self.rows.of(key).count();
            if rows >= BATCH_ROWS || (rows > 0 && index + 1 == keys.touched().len()) {
                self.recompute(&std::mem::take(&mut partitions))?;
                self.send(out).await?;
                rows = 0;
            }
        }
        self.rows.store.sweep()
    }

    /// The rows of expired partitions stay in the result.
    fn expire(&mut self, ids: &[u32], keys: &mut StateKeys, _: &mut OperatorOutput<'_>) -> Result<()> {
        for id in self.rows.of_all(&keys.take_expired(ids)) {
            self.emitted.take(id);
            self.rows.remove(id, keys);
        }
        Ok(())
    }

    fn is_empty(&self, id: u32) -> bool {
        self.rows.is_empty(id)
    }

    fn state_bytes(&self) -> usize {
        self.rows.size() + self.emitted.size()
    }

    fn export(&mut self, ids: &[u32], state: &mut StateWriter) -> Result<()> {
        let results =
            |ids: &[u32]| self.result_codec.decode(ids.iter().filter_map(|&id| self.emitted.get(id)));
        self.rows.export(&self.rows.of_all(ids), (state, 0), results)
    }

    fn import(&mut self, _: usize, state: StateRows, keys: &mut StateKeys) -> Result<()> {
        let (ids, results) = self.rows.import(&state, keys)?;
        let results = self.result_codec.encode(&results)?;
        ids.into_iter().enumerate().for_each(|(row, id)| self.emitted.set(id, results.row(row)));
        state.keys.iter().for_each(|&key| keys.stamp_if_unstamped(key));
        Ok(())
    }
}
