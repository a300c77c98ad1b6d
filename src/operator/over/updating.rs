//! `OVER` on a stream that is not ordered by time, where any new row can change the results of other rows.
//!
//! The operator keeps all rows in order, and accumulators that hold all rows of each partition. A frame ends
//! at its row, so a change affects no earlier result. A flush therefore takes the rows from a partition's
//! first change on out of the accumulators, adds them again as they are now, and emits the results that
//! differ.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use async_trait::async_trait;

use super::OverAggregate;
use super::position::{self, RowPosition};
use crate::algebra::SortKey;
use crate::error::Result;
use crate::function::AggregateFunction;
use crate::message::{BATCH_ROWS, Batch, Change};
use crate::operator::OperatorOutput;
use crate::operator::accumulator::{Accumulators, GroupUpdate, RetractionMode};
use crate::operator::keyed::{KeyedFactory, KeyedOperator};
use crate::state::{
    EmittedRows, EncodedRows, KeyedRows, RowCodec, StateKeys, StateRows, StateSchema, StateWriter,
    get_or_grow, occupied_bytes, tree_size,
};

#[cfg(test)]
thread_local! {
    /// The number of rows that this thread's flushes have read.
    pub(super) static VISITED: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

#[derive(Debug)]
pub(crate) struct UpdatingOver {
    /// Its `streams` must be false, its frame must reach from the first row to the current one, and no call
    /// may look ahead.
    pub over: OverAggregate,
    /// If rows can be retracted, the columns in which a retraction equals its row.
    pub retraction_key: Option<Vec<usize>>,
}

struct UpdatingOverOperator {
    over: OverAggregate,
    /// Whether a row's results depend on the peers that arrived after it.
    sees_peers: bool,
    /// How many rows before a change are needed: one to go on numbering from, or more for `LAG`.
    lookback: usize,
    order_codec: RowCodec,
    result_codec: RowCodec,
    rows: KeyedRows,
    /// The ids of the rows. A retracted row stays here until the next flush.
    sorted: BTreeMap<RowPlace, u32>,
    /// The memory that the encoded sort keys take.
    order_bytes: usize,
    states: Vec<RowState>,
    /// For each partition, the place from which on its accumulators and positions are out of date.
    first_changes: Vec<Option<RowPlace>>,
    accumulators: Accumulators,
    emitted: EmittedRows,
    /// The changes that have yet to be emitted, each with the id of its row and the encoded results.
    changes: Vec<(Change, u32, Vec<u8>)>,
}

/// A row's partition, its encoded sort key and its order of arrival.
type RowPlace = (u32, Arc<[u8]>, u64);

#[derive(Clone, Default)]
struct RowState {
    partition: u32,
    order: Arc<[u8]>,
    /// Only `index`, `before` and `peers` are set.
    position: RowPosition,
    is_accumulated: bool,
    is_retracted: bool,
}

/// The work of computing the ends of some partitions again.
#[derive(Default)]
struct Revision {
    /// The rows that are read. The row numbers in `steps` and `rows` index them.
    ids: Vec<u32>,
    steps: Vec<GroupUpdate>,
    /// The rows that get a result, with their positions in their partitions.
    rows: Vec<u32>,
    positions: Vec<RowPosition>,
    /// Their positions among the `rows` of their partitions, which is where `LAG` looks.
    lag_positions: Vec<RowPosition>,
    /// The results that count, by their index in `rows`. The others are of rows before the first change.
    revised: Vec<usize>,
    emptied: Vec<u32>,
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
        let over = &self.over;
        let calls = Vec::from_iter(over.calls.iter().filter(|call| over.accumulates(call)).cloned());
        let lags = over.calls.iter().filter(|call| call.function == AggregateFunction::Lag);
        Ok(Box::new(UpdatingOverOperator {
            over: over.clone(),
            sees_peers: !over.frame.rows && !calls.is_empty(),
            lookback: lags.filter_map(|call| call.args[1].as_i64()).fold(1, i64::max) as usize,
            order_codec: SortKey::codec(&over.order, &over.types)?,
            result_codec: RowCodec::new(self.result_types())?,
            rows: KeyedRows::new(&over.types, self.retraction_key.as_deref(), None)?,
            sorted: BTreeMap::new(),
            order_bytes: 0,
            states: Vec::new(),
            first_changes: Vec::new(),
            accumulators: Accumulators::new(&calls, RetractionMode::Undo)?,
            emitted: EmittedRows::default(),
            changes: Vec::new(),
        }))
    }
}

impl UpdatingOverOperator {
    /// Makes room for the partitions of a batch, and encodes its sort keys.
    fn prepare(&mut self, batch: &Batch, keys: &StateKeys) -> Result<EncodedRows> {
        self.accumulators.resize(keys.id_bound());
        self.order_codec.encode(&batch.select(&Vec::from_iter(self.over.order.iter().map(|key| key.column))))
    }

    fn place(&self, id: u32) -> RowPlace {
        let RowState { partition, order, .. } = &self.states[id as usize];
        (*partition, order.clone(), self.rows.store.arrival_order(id))
    }

    fn record_change(&mut self, place: RowPlace) {
        let first = get_or_grow(&mut self.first_changes, place.0, None);
        if first.as_ref().is_none_or(|first| place < *first) {
            *first = Some(place);
        }
    }

    fn add_to_order(&mut self, partition: u32, id: u32, order: &[u8]) {
        let state = RowState { partition, order: order.into(), ..RowState::default() };
        *get_or_grow(&mut self.states, id, RowState::default()) = state;
        self.order_bytes += order.len() + 2 * size_of::<usize>();
        self.sorted.insert(self.place(id), id);
        self.record_change(self.place(id));
    }

    fn remove_from_order(&mut self, id: u32) {
        self.sorted.remove(&self.place(id));
        self.order_bytes -=
            std::mem::take(&mut self.states[id as usize]).order.len() + 2 * size_of::<usize>();
    }

    /// Adds to `revision` the rows of a partition from its first change on, and numbers them again.
    fn rewind(&mut self, (group, order, arrival): RowPlace, revision: &mut Revision) {
        let start = (group, order, if self.sees_peers { 0 } else { arrival });
        let own = |(place, &id): (&RowPlace, &u32)| (place.0 == group).then_some(id);
        let mut ids = Vec::from_iter(self.sorted.range(..&start).rev().map_while(own).take(self.lookback));
        let unchanged = ids.len();
        ids.reverse();
        ids.extend(self.sorted.range(&start..).map_while(own));
        let mut rows = Vec::from_iter((revision.ids.len() as u32..).zip(ids.iter().map(|&id| id as usize)));
        revision.ids.extend(ids);

        for &(row, id) in rows[unchanged..].iter().rev() {
            let state = &mut self.states[id];
            if std::mem::replace(&mut state.is_accumulated, true) {
                revision.steps.push(GroupUpdate { group, row, weight: -1 });
            }
        }
        for (_, id) in Vec::from_iter(rows.extract_if(.., |(_, id)| self.states[*id].is_retracted)) {
            self.remove_from_order(id as u32);
        }
        revision.emptied.extend(rows.is_empty().then_some(group));

        revision.steps.extend((0..unchanged).map(|_| GroupUpdate::read(group)));
        let are_peers = |a: usize, b: usize| self.states[a].order == self.states[b].order;
        for peers in rows[unchanged..].chunk_by(|a, b| self.sees_peers && are_peers(a.1, b.1)) {
            revision.steps.extend(peers.iter().map(|&(row, _)| GroupUpdate { group, row, weight: 1 }));
            revision.steps.extend(peers.iter().map(|_| GroupUpdate::read(group)));
        }
        for (at, &(row, id)) in rows.iter().enumerate() {
            if at >= unchanged {
                let mut position = RowPosition { peers: 1, ..RowPosition::default() };
                if let Some(previous) = rows[..at].last().map(|&(_, id)| &self.states[id]) {
                    position = RowPosition { index: previous.position.index + 1, ..previous.position };
                    if previous.order != self.states[id].order {
                        (position.before, position.peers) = (position.index, position.peers + 1);
                    }
                }
                self.states[id].position = position;
                revision.revised.push(revision.rows.len());
            }
            revision.rows.push(row);
            revision.positions.push(self.states[id].position);
            let (index, size) = (at as i64, rows.len() as i64);
            revision.lag_positions.push(RowPosition { index, size, ..RowPosition::default() });
        }
    }

    /// Computes the results of a revision, and queues the changes.
    fn revise(&mut self, revision: Revision) -> Result<()> {
        let Revision { ids, steps, rows, positions, lag_positions, revised, emptied } = revision;
        #[cfg(test)]
        VISITED.set(VISITED.get() + ids.len());
        let batch = Batch::new(self.rows.store.gather(&ids, 0..self.over.arguments)?, ids.len());
        let mut accumulated = self.accumulators.run(&batch.columns, &steps)?.into_iter();
        // A sum of floats may keep a rounding error, which the next partition with this id must not get.
        self.accumulators.clear(&emptied);
        let result = |call| {
            let accumulated = self.over.accumulates(call).then(|| accumulated.next()).flatten();
            let positions = if call.function == AggregateFunction::Lag { &lag_positions } else { &positions };
            position::result(call, accumulated, positions, &rows, &batch)
        };
        let results =
            self.result_codec.encode(&self.over.calls.iter().map(result).collect::<Result<Vec<_>>>()?)?;
        for row in revised {
            let id = ids[rows[row] as usize];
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
        let order = self.prepare(&batch, keys)?;
        self.rows.stage(&batch)?;
        for (row, &key) in ids.iter().enumerate() {
            keys.stamp(key);
            if batch.change(row).adds() {
                let id = self.rows.insert(key, row);
                self.add_to_order(key, id, order.row(row));
            } else if let Some(id) = self.rows.retract(row, keys) {
                self.states[id as usize].is_retracted = true;
                self.record_change(self.place(id));
                self.changes.extend(self.emitted.take(id).map(|old| (Change::Delete, id, old)));
            } else {
                out.stray(row);
            }
        }
        Ok(())
    }

    async fn flush(&mut self, keys: &mut StateKeys, out: &mut OperatorOutput<'_>) -> Result<()> {
        self.send(out).await?;
        let mut revision = Revision::default();
        for (index, &key) in keys.touched().iter().enumerate() {
            if let Some(first) = self.first_changes.get_mut(key as usize).and_then(Option::take) {
                self.rewind(first, &mut revision);
            }
            let rows = revision.ids.len();
            if rows >= BATCH_ROWS || (rows > 0 && index + 1 == keys.touched().len()) {
                self.revise(std::mem::take(&mut revision))?;
                self.send(out).await?;
            }
        }
        self.rows.store.sweep()
    }

    /// The rows of expired partitions stay in the result.
    fn expire(&mut self, ids: &[u32], keys: &mut StateKeys, _: &mut OperatorOutput<'_>) -> Result<()> {
        let expired = keys.take_expired(ids);
        for id in self.rows.of_all(&expired) {
            self.emitted.take(id);
            self.remove_from_order(id);
            self.rows.remove(id, keys);
        }
        self.accumulators.clear(&expired);
        Ok(())
    }

    fn is_empty(&self, id: u32) -> bool {
        self.rows.is_empty(id)
    }

    fn state_bytes(&self) -> usize {
        let order = tree_size::<(RowPlace, u32)>(self.sorted.len()) + self.order_bytes;
        let states = occupied_bytes(&self.states) + occupied_bytes(&self.first_changes);
        self.rows.size() + self.emitted.size() + self.accumulators.size() + order + states
    }

    fn export(&mut self, ids: &[u32], state: &mut StateWriter) -> Result<()> {
        let results =
            |ids: &[u32]| self.result_codec.decode(ids.iter().filter_map(|&id| self.emitted.get(id)));
        self.rows.export(&self.rows.of_all(ids), (state, 0), results)
    }

    fn import(&mut self, _: usize, state: StateRows, keys: &mut StateKeys) -> Result<()> {
        let (ids, results) = self.rows.import(&state, keys)?;
        let results = self.result_codec.encode(&results)?;
        let order = self.prepare(&state.rows, keys)?;
        // The rows count as changed, so the partition's next flush adds them to the accumulators.
        for (row, id) in ids.into_iter().enumerate() {
            self.emitted.set(id, results.row(row));
            self.add_to_order(state.keys[row], id, order.row(row));
        }
        state.keys.iter().for_each(|&key| keys.stamp_if_unstamped(key));
        Ok(())
    }
}
