//! `OVER` aggregates, which append to each row the aggregates of a frame of rows around it in its partition.
//!
//! [`OverAggregate`] buffers rows until their order is certain, which is when the watermark passes them or
//! the input ends. It then slides the frame over each partition: a row is added to the accumulators when it
//! enters the frame, and retracted when it leaves. Rows that are equal in the `ORDER BY` are called *peers*.
//!
//! [`UpdatingOver`] handles a stream that is not ordered by time, where earlier results have to be updated.

mod frame;
mod position;
#[cfg(test)]
mod tests;
mod updating;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::{DataType, Int64Type};

use self::frame::{FrameSweep, PartitionFrameState};
pub(crate) use self::updating::UpdatingOver;
use super::accumulator::{Accumulators, GroupUpdate, RetractionMode};
use super::time::{complete_through, millis};
use super::{BATCH_ROWS, Operator, OperatorFactory, OperatorOutput};
use crate::algebra::{Frame, SortKey};
use crate::error::Result;
use crate::function::{AggregateCall, AggregateFunction};
use crate::message::{Batch, MAX_WATERMARK, MIN_WATERMARK};
use crate::state::{KeyInterner, RowCodec, RowStore, TtlTracker, occupied_bytes};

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
    /// ascending time attribute, and no call that looks ahead. Otherwise all rows wait for the end of input,
    /// and are emitted in order of arrival.
    pub streams: bool,
    pub ttl: Option<Duration>,
}

struct OverAggregateOperator {
    plan: OverAggregate,
    key_codec: RowCodec,
    order_codec: RowCodec,
    /// The rows that wait for the watermark, and the emitted rows that have yet to leave a frame.
    rows: RowStore,
    /// The time, the arrival order and the id of each waiting row.
    waiting: BinaryHeap<Reverse<(i64, u64, u32)>>,
    keys: KeyInterner,
    partitions: Vec<PartitionFrameState>,
    accumulators: Accumulators,
    /// If the frame is a range of time, a queue of partitions with the times at which they emitted. It finds
    /// the partitions whose frames have become empty, so that their state can be dropped.
    idle: VecDeque<(i64, u32)>,
    expiry: TtlTracker,
    watermark: i64,
}

impl OverAggregate {
    /// Whether `call` is computed by an accumulator, rather than from the positions of the rows alone.
    pub fn accumulates(&self, call: &AggregateCall) -> bool {
        !call.is_positional() || (self.streams && call.function == AggregateFunction::Lag)
    }

    /// How long a row stays in the frames of later rows, if the frame is a range of time.
    fn frame_duration(&self) -> Option<i64> {
        self.frame.preceding.filter(|_| self.streams && !self.frame.rows)
    }
}

impl OperatorFactory for OverAggregate {
    fn build(&self) -> Result<Box<dyn Operator>> {
        let calls: Vec<_> = self.calls.iter().filter(|call| self.accumulates(call)).cloned().collect();
        let retraction_mode = if self.frame.preceding.is_some() {
            RetractionMode::Retractions
        } else {
            RetractionMode::Inserts
        };
        Ok(Box::new(OverAggregateOperator {
            plan: self.clone(),
            key_codec: RowCodec::new(self.types[..self.keys].to_vec())?,
            order_codec: SortKey::codec(&self.order, &self.types)?,
            rows: RowStore::new(&self.types),
            waiting: BinaryHeap::new(),
            keys: KeyInterner::default(),
            partitions: Vec::new(),
            accumulators: Accumulators::new(&calls, retraction_mode)?,
            idle: VecDeque::new(),
            expiry: TtlTracker::new(self.ttl),
            watermark: MIN_WATERMARK,
        }))
    }
}

impl OverAggregateOperator {
    fn times(&self, batch: &Batch) -> Result<Int64Array> {
        if self.plan.streams {
            millis(&batch.columns[self.plan.order[0].column])
        } else {
            Ok(Int64Array::from_value(0, batch.len))
        }
    }

    /// Returns the partition id of each row, and creates the partitions that are new.
    fn partition(&mut self, batch: &Batch) -> Result<Vec<u32>> {
        let keys = self.key_codec.encode(&batch.columns[..self.plan.keys])?;
        let ids: Vec<u32> = (0..batch.len).map(|row| self.keys.insert(keys.row(row)).0).collect();
        self.partitions.resize_with(self.keys.id_bound(), PartitionFrameState::default);
        self.accumulators.resize(self.keys.id_bound());
        Ok(ids)
    }

    /// Computes and emits the results of some rows. They must sort after all rows already emitted from their
    /// partitions, and each row's peers must be among them.
    fn emit_rows(&mut self, ids: &[u32], out: &mut OperatorOutput) -> Result<()> {
        let batch = Batch::new(self.rows.gather_all(ids)?, ids.len());
        let (partitions, times) = (self.partition(&batch)?, self.times(&batch)?);
        let columns: Vec<usize> = self.plan.order.iter().map(|key| key.column).collect();
        let order = self.order_codec.encode(&batch.select(&columns))?;
        let mut sorted: Vec<u32> = (0..batch.len as u32).collect();
        sorted.sort_by_key(|&row| (partitions[row as usize], order.row(row as usize)));

        let mut sweep = FrameSweep::new(self.plan.frame, &self.plan.order, &batch, ids, &order)?;
        for rows in sorted.chunk_by(|&a, &b| partitions[a as usize] == partitions[b as usize]) {
            let id = partitions[rows[0] as usize];
            let partition = &mut self.partitions[id as usize];
            sweep.process_rows(id, partition, rows);
            partition.emitted = times.value(rows[rows.len() - 1] as usize);
            self.idle.extend(self.plan.frame_duration().map(|_| (partition.emitted, id)));
            self.expiry.touch(id);
        }
        let FrameSweep { steps, positions: places, leaving, .. } = sweep;
        let mut accumulated = if leaving.is_empty() {
            self.accumulators.run(&batch.columns, &steps)?.into_iter()
        } else {
            let arguments = self.rows.gather(&[ids, &leaving].concat(), 0..self.plan.arguments)?;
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
        for start in (0..ids.len()).step_by(2 * BATCH_ROWS) {
            let len = (ids.len() - start).min(2 * BATCH_ROWS);
            out.push(Batch::new(columns.iter().map(|column| column.slice(start, len)).collect(), len));
        }
        let done = if self.plan.frame.preceding.is_some() { &leaving } else { ids };
        done.iter().for_each(|&id| self.rows.remove(id));
        self.rows.sweep()
    }

    fn remove_partition(&mut self, id: u32) {
        let partition = std::mem::take(&mut self.partitions[id as usize]);
        partition.framed.iter().for_each(|&(_, row)| self.rows.remove(row));
        self.accumulators.clear(&[id]);
        self.keys.remove(id);
    }
}

impl Operator for OverAggregateOperator {
    /// As in Flink, a row is late if its partition has emitted a row of its time or a later one.
    /// With an unbounded frame, so is any row behind the watermark.
    fn process(&mut self, _: usize, batch: Batch, out: &mut OperatorOutput) -> Result<()> {
        let times = self.times(&batch)?;
        out.dropped(times.null_count(), "with a NULL time");
        let keys = self.key_codec.encode(&batch.columns[..self.plan.keys])?;
        self.rows.stage_batch(batch.columns.clone(), batch.len);
        for (row, time) in times.iter().enumerate().filter_map(|(row, time)| Some((row, time?))) {
            let watermark = batch.watermark(row).max(self.watermark);
            let overtaken =
                self.keys.find(keys.row(row)).is_some_and(|id| time <= self.partitions[id as usize].emitted);
            if overtaken || (self.plan.streams && self.plan.frame.preceding.is_none() && time < watermark) {
                out.late(1, watermark.saturating_sub(time));
            } else {
                let id = self.rows.keep(row);
                self.waiting.push(Reverse((time, self.rows.arrival_order(id), id)));
            }
        }
        self.rows.sweep()
    }

    fn advance_watermark(&mut self, watermark: i64, out: &mut OperatorOutput) -> Result<i64> {
        if !self.plan.streams && watermark < MAX_WATERMARK {
            return Ok(MIN_WATERMARK);
        }
        self.watermark = watermark;
        let passed = complete_through(watermark);
        let mut ids = Vec::new();
        while let Some(&Reverse((time, _, id))) = self.waiting.peek().filter(|next| next.0.0 <= passed) {
            self.waiting.pop();
            ids.push(id);
            let next = self.waiting.peek().map(|next| next.0.0).filter(|&next| next <= passed);
            if next.is_none_or(|next| next > time && ids.len() >= BATCH_ROWS) {
                self.emit_rows(&std::mem::take(&mut ids), out)?;
            }
        }
        let horizon = passed.saturating_sub(self.plan.frame_duration().unwrap_or(0));
        while let Some((emitted, id)) = self.idle.pop_front_if(|(emitted, _)| *emitted <= horizon) {
            if self.partitions[id as usize].emitted == emitted {
                self.remove_partition(id);
            }
        }
        self.rows.sweep()?;
        Ok(passed)
    }

    fn needs_ticks(&self) -> bool {
        self.expiry.is_enabled()
    }

    fn tick(&mut self, now: i64, _: &mut OperatorOutput) -> Result<()> {
        self.expiry.tick(now).into_iter().for_each(|id| self.remove_partition(id));
        self.rows.sweep()
    }

    fn state_bytes(&self) -> usize {
        // A partition's queue starts with room for four rows, and every row is either in a queue or waiting.
        let queues = if self.plan.frame.preceding.is_some() { 4 * self.partitions.len() } else { 0 };
        let places = (queues.max(self.rows.kept()) + self.idle.len()) * size_of::<(i64, u32)>();
        let partitions = self.keys.size() + occupied_bytes(&self.partitions) + self.expiry.size();
        self.rows.size() + places + partitions + self.accumulators.size()
    }

    /// Returns three tables: the partitions with their partial results, the rows in frames with their
    /// positions, and the waiting rows.
    fn snapshot(&mut self) -> Result<Vec<Batch>> {
        let numbers = |numbers: Vec<i64>| Arc::new(Int64Array::from(numbers)) as ArrayRef;
        let ids: Vec<u32> = self.keys.ids().collect();
        let all = || ids.iter().map(|&id| &self.partitions[id as usize]);
        let (rows, peers, emitted) =
            all().map(|partition| (partition.rows, partition.peers, partition.emitted)).collect();
        let mut partitions = self.key_codec.decode(ids.iter().map(|&id| self.keys.key(id)))?;
        partitions.extend([rows, peers, emitted].map(numbers));
        let (positions, framed): (Vec<i64>, Vec<u32>) =
            all().flat_map(|partition| partition.framed.iter().copied()).unzip();
        partitions.extend(self.accumulators.partial(&ids)?);
        let mut waiting: Vec<u32> = self.waiting.iter().map(|next| next.0.2).collect();
        waiting.sort_by_key(|&id| self.rows.arrival_order(id));
        Ok(vec![
            Batch::new(partitions, ids.len()),
            Batch::new([self.rows.gather_all(&framed)?, vec![numbers(positions)]].concat(), framed.len()),
            Batch::new(self.rows.gather_all(&waiting)?, waiting.len()),
        ])
    }

    fn restore(&mut self, mut tables: Vec<Batch>) -> Result<()> {
        let (ids, state) = (self.partition(&tables[0])?, &tables[0].columns[self.plan.keys..]);
        for (row, &id) in ids.iter().enumerate() {
            let [rows, peers, emitted] =
                [0, 1, 2].map(|column| state[column].as_primitive::<Int64Type>().value(row));
            self.partitions[id as usize] =
                PartitionFrameState { rows, peers, emitted, framed: VecDeque::new() };
            self.idle.extend(self.plan.frame_duration().map(|_| (emitted, id)));
            self.expiry.touch(id);
        }
        self.idle.make_contiguous().sort_unstable();
        self.accumulators.merge(&state[3..], &GroupUpdate::each(ids, 1))?;

        let positions = millis(&tables[1].columns.remove(self.plan.types.len()))?;
        self.rows.stage_batch(tables[1].columns.clone(), tables[1].len);
        for (row, id) in self.partition(&tables[1])?.into_iter().enumerate() {
            self.partitions[id as usize].framed.push_back((positions.value(row), self.rows.keep(row)));
        }
        self.process(0, tables.remove(2), &mut OperatorOutput::default())
    }
}
