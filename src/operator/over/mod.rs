//! `OVER` aggregates, which append to each row the aggregates of a frame of rows around it in its partition.
//!
//! [`OverAggregate`] buffers rows until their order is certain, which is when the watermark passes them or
//! the input ends. It then slides the frame over each partition: a row is added to the accumulators when it
//! enters the frame, and retracted when it leaves. Rows that are equal in the `ORDER BY` are called *peers*.
//!
//! A partition that does not fit in memory keeps its rows and the values of its aggregates in pages, and is
//! computed in [`large`].
//!
//! [`UpdatingOver`] handles a stream that is not ordered by time, where earlier results have to be updated.

mod frame;
mod large;
mod position;
#[cfg(test)]
mod tests;
mod updating;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::{DataType, Int64Type};
use async_trait::async_trait;

use self::frame::{FrameBounds, FrameSweep, PartitionFrameState};
pub(crate) use self::updating::UpdatingOver;
use super::OperatorOutput;
use super::accumulator::{Accumulators, GroupUpdate, RetractionMode};
use super::keyed::{AT_END, KeyedFactory, KeyedOperator};
use super::time::{Timers, complete_through, millis};
use super::time_pages::TimePages;
use crate::algebra::{Frame, SortKey};
use crate::error::Result;
use crate::function::{AggregateCall, AggregateFunction};
use crate::message::{Batch, MAX_WATERMARK, MIN_WATERMARK, batch_bytes, rows_per_batch, widest_row};
use crate::state::{
    Growth, KeyedRows, RowCodec, StateKeys, StateRows, StateSchema, StateWriter, TableKey, get_or_grow,
    no_extra, occupied_bytes,
};

/// The tables of the partitions, of the rows that have yet to leave a frame, and of those that have yet to be
/// emitted.
const PARTITIONS: usize = 0;
const FRAMED: usize = 1;
const WAITING: usize = 2;

/// Takes inserts, and appends a column for each call.
#[derive(Clone, Debug)]
pub(crate) struct OverAggregate {
    pub types: Vec<DataType>,
    /// The number of leading columns that form the partition key.
    pub keys: usize,
    /// The number of leading columns within which all arguments of the calls lie.
    pub arguments: usize,
    pub order: Vec<SortKey>,
    pub frame: Frame,
    pub calls: Vec<AggregateCall>,
    /// Whether results are emitted as the watermark advances. That requires an order that starts with an
    /// ascending time attribute, and no call that looks ahead. Otherwise all rows wait for the end of input.
    pub streams: bool,
    pub ttl: Option<Duration>,
}

/// A partition is known by the id of its key.
struct OverAggregateOperator {
    plan: OverAggregate,
    bounds: FrameBounds,
    order_codec: RowCodec,
    /// The rows that wait for the watermark, and the emitted rows that have yet to leave a frame.
    rows: KeyedRows,
    /// The time, the arrival order and the id of each waiting row.
    waiting: BinaryHeap<Reverse<(i64, u64, u32)>>,
    /// For each row, its time if it is waiting.
    times: Vec<Option<i64>>,
    partitions: Vec<PartitionFrameState>,
    /// The pages of a stream's waiting rows, by their times, and of its rows in frames, by their positions.
    waiting_pages: TimePages,
    framed_pages: TimePages,
    accumulators: Accumulators,
    /// If the frame is a range of time, the times at which partitions emitted. It finds the partitions whose
    /// frames have become empty, so that their state can be dropped.
    idle: Timers,
    watermark: i64,
}

impl OverAggregate {
    /// Whether `call` is computed by an accumulator, rather than from the positions of the rows alone.
    pub fn accumulates(&self, call: &AggregateCall) -> bool {
        !call.is_positional() || (self.streams && call.function == AggregateFunction::Lag)
    }

    /// How long a row stays in the frames of later rows, if the frame is a range of time.
    fn frame_duration(&self) -> Option<i64> {
        i64::try_from(self.frame.preceding.filter(|_| self.streams && !self.frame.rows)?).ok()
    }

    fn accumulators(&self) -> Result<Accumulators> {
        let calls: Vec<_> = self.calls.iter().filter(|call| self.accumulates(call)).cloned().collect();
        let retraction_mode = if self.frame.preceding.is_some() {
            RetractionMode::Retractions
        } else {
            RetractionMode::Inserts
        };
        Accumulators::new(&calls, retraction_mode)
    }

    fn operator(&self) -> Result<OverAggregateOperator> {
        Ok(OverAggregateOperator {
            plan: self.clone(),
            bounds: FrameBounds::new(self),
            order_codec: SortKey::codec(&self.order, &self.types)?,
            rows: KeyedRows::new(&self.types, None, None)?,
            waiting: BinaryHeap::new(),
            times: Vec::new(),
            partitions: Vec::new(),
            waiting_pages: TimePages::new(WAITING, self.order.first().map_or(0, |key| key.column)),
            framed_pages: TimePages::new(FRAMED, self.types.len()),
            accumulators: self.accumulators()?,
            idle: Timers::default(),
            watermark: MIN_WATERMARK,
        })
    }

    /// The key columns, which each row starts with.
    fn key_in_row(&self) -> TableKey {
        TableKey::Columns((0..self.keys).collect())
    }
}

impl KeyedFactory for OverAggregate {
    /// There are three tables: the partitions with their partial results, the rows in frames with their
    /// positions, and the waiting rows. A row of the first that counts no emitted rows has only values of aggregates.
    fn schema(&self) -> Result<StateSchema> {
        let types = |columns: Vec<ArrayRef>| Vec::from_iter(columns.iter().map(|it| it.data_type().clone()));
        let mut accumulators = self.accumulators()?;
        let partials = types(accumulators.partial(&[])?);
        let summary = [vec![DataType::Binary; 2], types(accumulators.summary(&[])?)].concat();
        let number = [DataType::Int64];
        let schema = StateSchema::with_leading_key(&self.types[..self.keys], self.ttl);
        Ok(StateSchema { summary, ..schema }
            .table(TableKey::Prefix, &[&number, &number, &number, &partials])
            .table(self.key_in_row(), &[&self.types, &number])
            .table(self.key_in_row(), &[&self.types]))
    }

    fn awaits_watermark(&self) -> bool {
        self.streams
    }

    fn build(&self) -> Result<Box<dyn KeyedOperator>> {
        Ok(Box::new(self.operator()?))
    }
}

/// Emits rows whose results may have made them much wider.
async fn push_in_pieces(rows: Batch, out: &mut OperatorOutput<'_>) -> Result<()> {
    let most = 2 * rows_per_batch(widest_row(&rows.columns));
    for start in (0..rows.len).step_by(most) {
        out.push(rows.slice(start..rows.len.min(start + most))).await?;
    }
    Ok(())
}

impl OverAggregateOperator {
    fn times(&self, batch: &Batch) -> Result<Int64Array> {
        if self.plan.streams {
            millis(&batch.columns[self.plan.order[0].column])
        } else {
            Ok(Int64Array::from_value(0, batch.len))
        }
    }

    fn make_room(&mut self, partitions: usize) {
        self.partitions.resize_with(partitions, PartitionFrameState::default);
        self.accumulators.resize(partitions);
    }

    fn wait(&mut self, id: u32, time: i64) {
        *get_or_grow(&mut self.times, id, None) = Some(time);
        self.waiting.push(Reverse((time, self.rows.store.arrival_order(id), id)));
    }

    /// Returns some rows with their results appended, and the rows that have left their frames meanwhile. The
    /// rows must sort after all that were emitted from their partitions, and each one's peers must be among
    /// them.
    fn compute(&mut self, ids: &[u32]) -> Result<(Batch, Vec<u32>)> {
        let batch = Batch::new(self.rows.store.gather_all(ids)?, ids.len());
        let (partitions, times) =
            (Vec::from_iter(ids.iter().map(|&id| self.rows.key_of(id))), self.times(&batch)?);
        let columns: Vec<usize> = self.plan.order.iter().map(|key| key.column).collect();
        let order = self.order_codec.encode(&batch.select(&columns))?;
        let mut sorted: Vec<u32> = (0..batch.len as u32).collect();
        sorted.sort_by_key(|&row| (partitions[row as usize], order.row(row as usize)));

        let mut sweep = FrameSweep::new(self.bounds, &batch, ids, &order)?;
        for rows in sorted.chunk_by(|&a, &b| partitions[a as usize] == partitions[b as usize]) {
            let id = partitions[rows[0] as usize];
            let partition = &mut self.partitions[id as usize];
            sweep.process_rows(id, partition, rows);
            partition.emitted = times.value(rows[rows.len() - 1] as usize);
            self.plan.frame_duration().inspect(|_| self.idle.set(partition.emitted, id));
        }
        let FrameSweep { steps, positions: places, leaving, .. } = sweep;
        let mut accumulated = if leaving.is_empty() {
            self.accumulators.run(&batch.columns, &steps)?.into_iter()
        } else {
            let arguments = self.rows.store.gather(&[ids, &leaving].concat(), 0..self.plan.arguments)?;
            self.accumulators.run(&arguments, &steps)?.into_iter()
        };
        let result = |call| {
            let accumulated = self.plan.accumulates(call).then(|| accumulated.next()).flatten();
            position::result(call, accumulated, &places, &sorted, &batch)
        };
        let results = self.plan.calls.iter().map(result).collect::<Result<Vec<_>>>()?;

        let mut unsorted = vec![0; batch.len];
        sorted.iter().zip(0..).for_each(|(&row, index)| unsorted[row as usize] = index);
        let columns = [batch.columns, take_arrays(&results, &UInt32Array::from(unsorted), None)?].concat();
        Ok((Batch::new(columns, ids.len()), leaving))
    }

    async fn emit_rows(
        &mut self,
        ids: &[u32],
        keys: &mut StateKeys,
        out: &mut OperatorOutput<'_>,
    ) -> Result<()> {
        let (rows, leaving) = self.compute(ids)?;
        for &id in ids {
            self.times[id as usize] = None;
            keys.touch(self.rows.key_of(id));
            keys.stamp(self.rows.key_of(id));
        }
        let done = if self.plan.frame.preceding.is_some() { &leaving } else { ids };
        done.iter().for_each(|&id| self.rows.remove(id, keys));
        push_in_pieces(rows, out).await?;
        self.rows.store.sweep()
    }

    /// Emits rows in their order or, if they are too many to copy at once, a few partitions at a time.
    async fn emit_in_pieces(
        &mut self,
        mut ids: Vec<u32>,
        keys: &mut StateKeys,
        out: &mut OperatorOutput<'_>,
    ) -> Result<()> {
        let most = 2 * batch_bytes() / self.rows.store.row_bytes();
        if most < ids.len() {
            ids.sort_by_key(|&id| self.rows.key_of(id));
        }
        let mut rest = &ids[..];
        while !rest.is_empty() {
            let continues = |&at: &usize| self.rows.key_of(rest[at - 1]) == self.rows.key_of(rest[at]);
            let len = (most.max(1)..rest.len()).find(|at| !continues(at)).unwrap_or(rest.len());
            self.emit_rows(rest.split_off(..len).unwrap_or_default(), keys, out).await?;
        }
        Ok(())
    }

    /// Emits all rows. If they are few, they keep their order of arrival.
    async fn emit_all(&mut self, keys: &mut StateKeys, out: &mut OperatorOutput<'_>) -> Result<()> {
        let mut ids = Vec::from_iter(std::mem::take(&mut self.waiting).into_iter().map(|next| next.0.2));
        // A partition is otherwise copied several times as a whole.
        let most_rows = (keys.store.pool().limit / 16).max(4 * batch_bytes()) / self.rows.row_bytes();
        for key in Vec::from_iter(keys.ids()) {
            if keys.is_paged(key) || (ids.len() > most_rows && self.rows.of(key).nth(most_rows).is_some()) {
                let rows = Vec::from_iter(self.rows.of(key));
                self.emit_large(key, &rows, MAX_WATERMARK, keys, out).await?;
                self.remove_partition(key, keys);
            }
        }
        ids.retain(|&id| self.times[id as usize].is_some());
        ids.sort_unstable_by_key(|&id| self.rows.store.arrival_order(id));
        self.emit_in_pieces(ids, keys, out).await?;
        Vec::from_iter(keys.ids()).into_iter().for_each(|id| self.remove_partition(id, keys));
        self.rows.store.sweep()
    }

    /// Drops what a partition remembers of its emitted rows. Its waiting rows stay.
    fn remove_partition(&mut self, id: u32, keys: &mut StateKeys) {
        let partition = std::mem::take(&mut self.partitions[id as usize]);
        partition.framed.iter().for_each(|&(_, row)| self.rows.remove(row, keys));
        self.framed_pages.clear(id, keys);
        self.accumulators.clear(&[id]);
        keys.drop_table_pages(id, PARTITIONS);
        keys.touch(id);
    }

    fn has_emitted(&self, id: u32) -> bool {
        self.partitions.get(id as usize).is_some_and(|partition| partition.rows > 0)
    }

    /// After an edit of the job, the values from a partition's pages are imported before its count of rows.
    fn has_partials(&self, id: u32) -> bool {
        self.has_emitted(id) || ((id as usize) < self.partitions.len() && !self.accumulators.is_empty(id))
    }
}

#[async_trait]
impl KeyedOperator for OverAggregateOperator {
    /// As in Flink, a row is late if its partition has emitted a row of its time or a later one.
    /// With an unbounded frame, so is any row behind the watermark.
    async fn process(
        &mut self,
        _: usize,
        batch: Batch,
        ids: &[u32],
        keys: &mut StateKeys,
        out: &mut OperatorOutput<'_>,
    ) -> Result<()> {
        let times = self.times(&batch)?;
        out.dropped(times.null_count(), "with a NULL time");
        self.make_room(keys.id_bound());
        self.rows.stage(&batch)?;
        for (row, time) in times.iter().enumerate().filter_map(|(row, time)| Some((row, time?))) {
            let watermark = batch.watermark(row).max(self.watermark);
            let overtaken = self.has_emitted(ids[row]) && time <= self.partitions[ids[row] as usize].emitted;
            if overtaken || (self.plan.streams && self.plan.frame.preceding.is_none() && time < watermark) {
                out.late(1, watermark.saturating_sub(time));
            } else {
                let id = self.rows.insert(ids[row], row);
                self.wait(id, time);
            }
        }
        self.rows.store.sweep()
    }

    async fn advance_watermark(
        &mut self,
        watermark: i64,
        keys: &mut StateKeys,
        out: &mut OperatorOutput<'_>,
    ) -> Result<i64> {
        self.make_room(keys.id_bound());
        if !self.plan.streams {
            if watermark < MAX_WATERMARK {
                return Ok(MIN_WATERMARK);
            }
            return self.emit_all(keys, out).await.map(|()| watermark);
        }
        self.watermark = watermark;
        let passed = complete_through(watermark);
        let (most, mut ids) = (rows_per_batch(self.rows.store.row_bytes()), Vec::new());
        let mut growth = Growth::new("OVER", self.state_bytes(), keys);
        let due = self.waiting_pages.due_keys(|time| time <= passed);
        let mut large = BTreeMap::from_iter(due.into_iter().map(|key| (key, Vec::new())));
        while let Some(&Reverse((time, _, id))) = self.waiting.peek().filter(|next| next.0.0 <= passed) {
            self.waiting.pop();
            match self.rows.key_of(id) {
                key if keys.is_paged(key) => large.entry(key).or_default().push(id),
                _ => ids.push(id),
            }
            let next = self.waiting.peek().map(|next| next.0.0).filter(|&next| next <= passed);
            if !ids.is_empty() && next.is_none_or(|next| next > time && ids.len() >= most) {
                self.emit_in_pieces(std::mem::take(&mut ids), keys, out).await?;
                if next.is_some() && growth.must_pause(self.state_bytes(), keys) {
                    return Ok(MIN_WATERMARK);
                }
            }
        }
        for (key, ids) in large {
            self.emit_large(key, &ids, passed, keys, out).await?;
        }
        let horizon = passed.saturating_sub(self.plan.frame_duration().unwrap_or(0));
        while let Some((emitted, id)) = self.idle.pop(horizon) {
            if self.has_emitted(id) && self.partitions[id as usize].emitted == emitted {
                self.remove_partition(id, keys);
            }
        }
        self.rows.store.sweep().map(|()| passed)
    }

    fn pages_due(&self, id: u32, horizon: i64) -> usize {
        self.waiting_pages.count_through(id, horizon)
    }

    fn due(&self, id: u32) -> Option<i64> {
        if !self.plan.streams {
            return Some(AT_END);
        }
        let duration = self.plan.frame_duration().filter(|_| self.has_emitted(id));
        let idle = duration.map(|duration| self.partitions[id as usize].emitted.saturating_add(duration));
        let waiting = self.rows.of(id).filter_map(|row| self.times[row as usize]);
        waiting.chain(self.waiting_pages.first_time(id)).chain(idle).min()
    }

    fn expire(&mut self, ids: &[u32], keys: &mut StateKeys, _: &mut OperatorOutput<'_>) -> Result<()> {
        self.make_room(keys.id_bound());
        // The pages of waiting rows must stay, so this cannot use `take_expired`.
        for &id in ids {
            if keys.stamp_of(id).is_some_and(|stamp| Some(stamp) <= keys.expiry_cutoff()) {
                keys.unstamp(id);
                self.remove_partition(id, keys);
            }
        }
        self.rows.store.sweep()
    }

    fn is_empty(&self, id: u32) -> bool {
        self.rows.is_empty(id) && !self.has_partials(id)
    }

    fn state_bytes(&self) -> usize {
        // A partition's queue starts with room for four rows, and every row is either in a queue or waiting.
        let queues = if self.plan.frame.preceding.is_some() { 4 * self.partitions.len() } else { 0 };
        let places = queues.max(self.rows.store.kept()) * size_of::<(i128, u32)>() + self.idle.size();
        let partitions = occupied_bytes(&self.partitions) + occupied_bytes(&self.times);
        let pages = self.waiting_pages.size() + self.framed_pages.size();
        self.rows.size() + places + partitions + pages + self.accumulators.size()
    }

    fn export(&mut self, ids: &[u32], state: &mut StateWriter) -> Result<()> {
        let numbers = |numbers: Vec<i64>| Arc::new(Int64Array::from(numbers)) as ArrayRef;
        let started: Vec<u32> = ids.iter().copied().filter(|&id| self.has_partials(id)).collect();
        let all = || started.iter().map(|&id| &self.partitions[id as usize]);
        let (rows, peers, emitted) =
            all().map(|partition| (partition.rows, partition.peers, partition.emitted)).collect();
        // After an edit of the job, the rows from a partition's pages are imported before its first table.
        let framed = ids.iter().flat_map(|&id| &self.partitions[id as usize].framed);
        let (positions, framed): (Vec<i64>, Vec<u32>) =
            framed.map(|&(position, id)| (position as i64, id)).unzip();
        let partitions = [[rows, peers, emitted].map(numbers).to_vec(), self.accumulators.partial(&started)?];
        state.write(PARTITIONS, &started, &partitions.concat())?;
        let mut positions = positions.into_iter();
        self.rows.export(&framed, (state, FRAMED), |ids| {
            Ok(vec![numbers(positions.by_ref().take(ids.len()).collect())])
        })?;
        let mut waiting = self.rows.of_all(ids);
        waiting.retain(|&row| self.times[row as usize].is_some());
        self.rows.export(&waiting, (state, WAITING), no_extra)
    }

    fn page_out(&mut self, least: usize, keys: &mut StateKeys) -> Result<()> {
        for key in self.rows.large_keys(least, keys) {
            self.page_out_waiting(key, keys)?;
            self.page_out_framed(key, keys)?;
        }
        self.page_out_values(least, keys)
    }

    fn export_summary(&mut self, id: u32) -> Result<Vec<ArrayRef>> {
        let rows = vec![self.waiting_pages.summary(id), self.framed_pages.summary(id)];
        Ok([rows, self.accumulators.summary(&[id])?].concat())
    }

    fn import_summary(&mut self, id: u32, summary: &[ArrayRef], keys: &StateKeys) -> Result<()> {
        self.make_room(keys.id_bound());
        self.waiting_pages.set_summary(id, &summary[0]);
        self.framed_pages.set_summary(id, &summary[1]);
        self.accumulators.set_summary(id, &summary[2..])
    }

    fn import(&mut self, table: usize, state: StateRows, keys: &mut StateKeys) -> Result<()> {
        self.make_room(keys.id_bound());
        let columns = &state.rows.columns;
        if table == PARTITIONS {
            for (row, &id) in state.keys.iter().enumerate() {
                let [rows, peers, emitted] =
                    [0, 1, 2].map(|column| columns[column].as_primitive::<Int64Type>().value(row));
                if rows == 0 {
                    continue;
                }
                let partition = &mut self.partitions[id as usize];
                (partition.rows, partition.peers, partition.emitted) = (rows, peers, emitted);
                self.plan.frame_duration().inspect(|_| self.idle.set(emitted, id));
                keys.stamp_if_unstamped(id);
            }
            if keys.uses_pages() {
                self.accumulators.page_in(&columns[3..], &state.keys, keys)?;
            }
            return self.accumulators.merge(&columns[3..], &GroupUpdate::each(state.keys, 1));
        }
        let (ids, extra) = self.rows.import(&state, keys)?;
        let times = if table == FRAMED { millis(&extra[0])? } else { self.times(&state.rows)? };
        for ((id, key), &time) in ids.into_iter().zip(state.keys).zip(times.values()) {
            if table == FRAMED {
                *get_or_grow(&mut self.times, id, None) = None;
                self.partitions[key as usize].framed.push_back((time.into(), id));
            } else {
                self.wait(id, time);
            }
        }
        Ok(())
    }
}
