//! `OVER` on a stream that is not ordered by time, where any new row can change the results of other rows.
//!
//! The operator keeps all rows in order, and accumulators that hold all rows of each partition. A frame ends
//! at its row, so a change affects no earlier result. A flush therefore takes the rows from a partition's
//! first change on out of the accumulators, adds them again as they are now, and emits the results that
//! differ. Where that would read many rows, or the rows do not fit in memory, the partition is cut into
//! [`blocks`] instead.

mod blocks;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use async_trait::async_trait;

use self::blocks::Blocks;
use super::OverAggregate;
use super::position::{self, RowPosition};
use crate::algebra::SortKey;
use crate::error::Result;
use crate::function::AggregateFunction;
use crate::message::{Batch, Change, rows_per_batch};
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
    /// The size of a block. Tests get blocks from a few rows.
    pub(super) static BLOCK_ROWS: std::cell::Cell<usize> = const { std::cell::Cell::new(2) };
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
    /// A partition that has blocks uses neither of the two fields above.
    blocks: Blocks,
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

    fn operator(&self) -> Result<UpdatingOverOperator> {
        let over = &self.over;
        let calls = Vec::from_iter(over.calls.iter().filter(|call| over.accumulates(call)).cloned());
        let lags = over.calls.iter().filter(|call| call.function == AggregateFunction::Lag);
        Ok(UpdatingOverOperator {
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
            blocks: Blocks::new(self)?,
            emitted: EmittedRows::default(),
            changes: Vec::new(),
        })
    }
}

impl KeyedFactory for UpdatingOver {
    /// The table has the rows with their results, as they were last emitted.
    fn schema(&self) -> Result<StateSchema> {
        let over = &self.over;
        let schema = StateSchema::with_leading_key(&over.types[..over.keys], over.ttl);
        let summary = vec![self.operator()?.describe_blocks(0)?.data_type().clone()];
        Ok(StateSchema { summary, ..schema }.table(over.key_in_row(), &[&over.types, &self.result_types()]))
    }

    fn build(&self) -> Result<Box<dyn KeyedOperator>> {
        Ok(Box::new(self.operator()?))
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

    /// Returns whether the partition has blocks.
    fn record_change(&mut self, place: RowPlace) -> bool {
        if let Some(start) = self.blocks.containing(&place) {
            self.blocks.stale.insert(start);
            return true;
        }
        let first = get_or_grow(&mut self.first_changes, place.0, None);
        if first.as_ref().is_none_or(|first| place < *first) {
            *first = Some(place);
        }
        false
    }

    fn add_to_order(&mut self, partition: u32, id: u32, order: &[u8]) {
        let state = RowState { partition, order: order.into(), ..RowState::default() };
        *get_or_grow(&mut self.states, id, RowState::default()) = state;
        self.order_bytes += order.len() + 2 * size_of::<usize>();
        self.sorted.insert(self.place(id), id);
    }

    /// Adds rows that are followed by their emitted results, and returns their ids.
    fn add_stored(&mut self, state: &StateRows, keys: &mut StateKeys) -> Result<Vec<u32>> {
        let (ids, results) = self.rows.import(state, keys)?;
        let (results, order) = (self.result_codec.encode(&results)?, self.prepare(&state.rows, keys)?);
        for (row, &id) in ids.iter().enumerate() {
            self.emitted.set(id, results.row(row));
            self.add_to_order(state.keys[row], id, order.row(row));
        }
        Ok(ids)
    }

    fn emitted_results(&self, ids: &[u32]) -> Result<Vec<ArrayRef>> {
        self.result_codec.decode(ids.iter().filter_map(|&id| self.emitted.get(id)))
    }

    /// Removes a row without retracting its results.
    fn forget(&mut self, id: u32, keys: &mut StateKeys) {
        self.emitted.take(id);
        self.remove_from_order(id);
        self.rows.remove(id, keys);
    }

    /// Returns the block whose page has the peers of a row with this sort key, if they are in a page.
    fn page_of(&self, key: u32, order: &[u8], keys: &StateKeys) -> Option<RowPlace> {
        let start = keys.is_paged(key).then(|| self.blocks.containing(&(key, order.into(), 0)))?;
        start.filter(|start| self.blocks.is_paged(start))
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
        revised.into_iter().for_each(|row| self.set_results(ids[rows[row] as usize], results.row(row)));
        Ok(())
    }

    /// Queues the change of a row, if its results are not those that were emitted.
    fn set_results(&mut self, id: u32, new: &[u8]) {
        if self.emitted.get(id) != Some(new) {
            let old = self.emitted.take(id).map(|old| (Change::UpdateBefore, id, old));
            let change = if old.is_some() { Change::UpdateAfter } else { Change::Insert };
            self.changes.extend(old.into_iter().chain([(change, id, new.to_vec())]));
            self.emitted.set(id, new);
        }
    }

    /// Emits the deletions, and the changes of the partitions that have no blocks.
    async fn flush_short(&mut self, keys: &StateKeys, out: &mut OperatorOutput<'_>) -> Result<()> {
        self.send(out).await?;
        let (mut revision, most) = (Revision::default(), rows_per_batch(self.rows.store.row_bytes()));
        for (index, &key) in keys.touched().iter().enumerate() {
            match self.first_changes.get_mut(key as usize).and_then(Option::take) {
                Some(first) if self.is_far_from_end(&first) => self.start_blocks(key),
                Some(first) => self.rewind(first, &mut revision),
                None => {}
            }
            let rows = revision.ids.len();
            if rows >= most || (rows > 0 && index + 1 == keys.touched().len()) {
                self.revise(std::mem::take(&mut revision))?;
                self.send(out).await?;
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
        let mut start = 0;
        while start < batch.len {
            // A piece of the batch ends where the pages of its retractions would take too much memory.
            let mut end = if keys.uses_pages() { start } else { batch.len };
            while end < batch.len {
                let retracts = !batch.change(end).adds();
                if let Some(block) = retracts.then(|| self.page_of(ids[end], order.row(end), keys)).flatten()
                {
                    if self.blocks.is_full(keys) {
                        break;
                    }
                    self.page_in(&block, keys)?;
                }
                end += 1;
            }
            self.rows.stage(&batch.slice(start..end))?;
            for (row, &key) in (start..end).zip(&ids[start..end]) {
                keys.stamp(key);
                if batch.change(row).adds() {
                    let id = self.rows.insert(key, row - start);
                    self.add_to_order(key, id, order.row(row));
                    self.record_change(self.place(id));
                } else if let Some(id) = self.rows.retract(row - start, keys) {
                    self.states[id as usize].is_retracted = true;
                    if self.record_change(self.place(id)) {
                        self.remove_from_order(id);
                    }
                    self.changes.extend(self.emitted.take(id).map(|old| (Change::Delete, id, old)));
                } else {
                    out.stray(row);
                }
            }
            if end < batch.len {
                self.flush_short(keys, out).await?;
                self.evict_loaded(keys)?;
            }
            start = end;
        }
        Ok(())
    }

    async fn flush(&mut self, keys: &mut StateKeys, out: &mut OperatorOutput<'_>) -> Result<()> {
        self.flush_short(keys, out).await?;
        while let Some(start) = self.blocks.stale.first().cloned() {
            if self.blocks.is_paged(&start) && self.blocks.is_full(keys) {
                self.send(out).await?;
                self.evict_loaded(keys)?;
                continue;
            }
            self.blocks.stale.remove(&start);
            self.revise_block(&start, keys)?;
            if self.changes.len() >= rows_per_batch(self.rows.store.row_bytes()) {
                self.send(out).await?;
            }
        }
        self.send(out).await?;
        self.rows.store.sweep()
    }

    /// The rows of expired partitions stay in the result.
    fn expire(&mut self, ids: &[u32], keys: &mut StateKeys, _: &mut OperatorOutput<'_>) -> Result<()> {
        let expired = keys.take_expired(ids);
        self.rows.of_all(&expired).into_iter().for_each(|id| self.forget(id, keys));
        expired.iter().for_each(|&key| self.blocks.clear(key));
        self.accumulators.resize(keys.id_bound());
        self.accumulators.clear(&expired);
        Ok(())
    }

    fn is_empty(&self, id: u32) -> bool {
        self.rows.is_empty(id)
    }

    fn state_bytes(&self) -> usize {
        let order = tree_size::<(RowPlace, u32)>(self.sorted.len()) + self.order_bytes;
        let states = occupied_bytes(&self.states) + occupied_bytes(&self.first_changes);
        self.rows.size()
            + self.emitted.size()
            + self.accumulators.size()
            + self.blocks.size()
            + order
            + states
    }

    fn export(&mut self, ids: &[u32], state: &mut StateWriter) -> Result<()> {
        self.rows.export(&self.rows.of_all(ids), (state, 0), |ids| self.emitted_results(ids))
    }

    fn page_out(&mut self, least: usize, keys: &mut StateKeys) -> Result<()> {
        for key in if self.blocks.may_page { self.rows.large_keys(least, keys) } else { Vec::new() } {
            self.start_blocks(key);
            self.evict(key, keys)?;
        }
        Ok(())
    }

    fn export_summary(&mut self, id: u32) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.describe_blocks(id)?])
    }

    fn import_summary(&mut self, id: u32, summary: &[ArrayRef], _: &StateKeys) -> Result<()> {
        self.recall_blocks(id, &summary[0])
    }

    fn import(&mut self, _: usize, state: StateRows, keys: &mut StateKeys) -> Result<()> {
        // After an edit of the job, a partition may have been spilled before all of its rows are imported.
        if keys.uses_pages() {
            let order = self.prepare(&state.rows, keys)?;
            for (row, &key) in state.keys.iter().enumerate() {
                self.page_of(key, order.row(row), keys).map_or(Ok(()), |block| self.page_in(&block, keys))?;
            }
        }
        // The rows count as changed, so the partition's next flush adds them to the accumulators.
        for id in self.add_stored(&state, keys)? {
            self.record_change(self.place(id));
        }
        state.keys.iter().for_each(|&key| keys.stamp_if_unstamped(key));
        Ok(())
    }
}
