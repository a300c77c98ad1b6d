//! The rank operator, which keeps the first rows of each partition in some order. It implements Top-N,
//! deduplication, their windowed forms, and any `LIMIT` that has an order or takes updates.
//!
//! [`Rank`] describes which ranks are wanted, and its [`EmitMode`] says when they are emitted. The
//! [`TopNBuffer`] holds the rows and works out how the result changes. This file assigns rows to partitions,
//! drops late rows, and handles timers, the TTL and snapshots.

mod definition;
#[cfg(test)]
mod tests;
mod top_n_buffer;

use std::sync::Arc;

use arrow::array::Int64Array;
pub(crate) use definition::{EmitMode, Rank, RankFunction};
use top_n_buffer::{RankChange, TopNBuffer};

use super::time::Timers;
use super::{BATCH_ROWS, Operator, OperatorFactory, OperatorOutput};
use crate::algebra::SortKey;
use crate::error::Result;
use crate::message::{Batch, MAX_WATERMARK, MIN_WATERMARK};
use crate::state::{KeyInterner, RowCodec, TtlTracker, get_or_grow, occupied_bytes};

struct RankOperator {
    rank: Rank,
    partition_codec: RowCodec,
    order_codec: RowCodec,
    partitions: KeyInterner,
    states: Vec<RankPartitionState>,
    /// The partitions that have changed since the last flush.
    changed: Vec<u32>,
    top_n_buffer: TopNBuffer,
    timers: Timers,
    expiry: TtlTracker,
    rank_changes: Vec<RankChange>,
    watermark: i64,
}

#[derive(Clone, Copy, Default)]
struct RankPartitionState {
    changed: bool,
    /// Whether the partition has emitted its first row under `EmitMode::First`, and so ignores all others.
    done: bool,
    /// The time at which the partition is to be emitted. A timer for any other time is out of date.
    due: Option<i64>,
}

impl OperatorFactory for Rank {
    fn build(&self) -> Result<Box<dyn Operator>> {
        Ok(Box::new(RankOperator {
            rank: self.clone(),
            partition_codec: RowCodec::of(&self.types, &self.partition)?,
            order_codec: SortKey::codec(&self.order, &self.types)?,
            partitions: KeyInterner::default(),
            states: Vec::new(),
            changed: Vec::new(),
            top_n_buffer: TopNBuffer::new(self)?,
            timers: Timers::default(),
            expiry: TtlTracker::new(self.ttl),
            rank_changes: Vec::new(),
            watermark: MIN_WATERMARK,
        }))
    }
}

impl RankOperator {
    fn remove_partition(&mut self, partition: u32) {
        self.top_n_buffer.clear(partition);
        self.partitions.remove(partition);
        self.states[partition as usize] = RankPartitionState::default();
    }

    fn send(&mut self, out: &mut OperatorOutput) -> Result<()> {
        for rank_changes in self.rank_changes.chunks(BATCH_ROWS) {
            let ids: Vec<u32> = rank_changes.iter().map(|step| step.id).collect();
            let mut columns = self.top_n_buffer.rows.gather(&ids, 0..self.rank.types.len())?;
            if self.rank.numbered {
                columns.push(Arc::new(Int64Array::from_iter_values(
                    rank_changes.iter().map(|step| step.rank.into()),
                )));
            }
            out.push(Batch::with_changes(columns, rank_changes.iter().map(|step| step.change).collect()));
        }
        self.rank_changes.clear();
        self.top_n_buffer.rows.sweep()
    }
}

impl Operator for RankOperator {
    fn process(&mut self, _: usize, batch: Batch, out: &mut OperatorOutput) -> Result<()> {
        if self.rank.ranks.is_empty() {
            return Ok(());
        }
        let (time, otherwise) = match self.rank.emit_mode {
            EmitMode::Changes => (None, None),
            EmitMode::Final(time) => (time, Some(MAX_WATERMARK)),
            EmitMode::First(time) => (time, Some(MIN_WATERMARK)),
        };
        let times = time.map(|time| time.read(&batch)).transpose()?;
        let keys = self.partition_codec.encode(&batch.select(&self.rank.partition))?;
        let order: Vec<usize> = self.rank.order.iter().map(|key| key.column).collect();
        let order = self.order_codec.encode(&batch.select(&order))?.into_column(batch.len)?;
        let staged = self.top_n_buffer.stage_batch(&batch, order)?;
        for row in 0..batch.len {
            let (partition, new) = self.partitions.insert(keys.row(row));
            let state = get_or_grow(&mut self.states, partition, RankPartitionState::default());
            let due = times.as_ref().map(|times| times.value(row)).or(otherwise);
            if state.done {
                continue;
            }
            let late =
                time.zip(due).is_some_and(|(time, due)| time.is_late(due, &batch, row, self.watermark, out));
            let taken = match batch.change(row).adds() {
                _ if late => false,
                true => self.top_n_buffer.add(partition, &staged, row),
                false => self.top_n_buffer.retract(partition, &staged, row, out),
            };
            if !taken {
                if new {
                    self.partitions.remove(partition);
                }
                continue;
            }
            if let Some(due) = due.filter(|&due| state.due.is_none_or(|earlier| due < earlier)) {
                state.due = Some(due);
                self.timers.set(due, partition);
            }
            if !std::mem::replace(&mut state.changed, true) {
                self.changed.push(partition);
            }
        }
        Ok(())
    }

    fn flush(&mut self, out: &mut OperatorOutput) -> Result<()> {
        let mut changed = std::mem::take(&mut self.changed);
        for partition in changed.drain(..) {
            self.states[partition as usize].changed = false;
            let shown = matches!(self.rank.emit_mode, EmitMode::Changes);
            if !self.top_n_buffer.update_ranks(partition, shown.then_some(&mut self.rank_changes)) {
                self.remove_partition(partition);
            } else if shown {
                self.expiry.touch(partition);
            }
        }
        self.changed = changed;
        self.advance_watermark(self.watermark, out).map(drop)
    }

    fn advance_watermark(&mut self, watermark: i64, out: &mut OperatorOutput) -> Result<i64> {
        self.watermark = watermark;
        let passed = if let EmitMode::Final(Some(end)) = self.rank.emit_mode {
            end.complete_through(watermark)
        } else {
            watermark
        };
        while let Some((time, partition)) = self.timers.pop(passed) {
            if self.states[partition as usize].due != Some(time) {
                continue;
            }
            self.top_n_buffer.update_ranks(partition, Some(&mut self.rank_changes));
            if let EmitMode::First(_) = self.rank.emit_mode {
                self.top_n_buffer.clear(partition);
                self.states[partition as usize] =
                    RankPartitionState { done: true, ..RankPartitionState::default() };
                self.expiry.touch(partition);
            } else {
                self.remove_partition(partition);
            }
        }
        self.send(out)?;
        Ok(watermark)
    }

    fn needs_ticks(&self) -> bool {
        self.rank.ttl.is_some()
    }

    /// An expired partition starts afresh. The rows that it has emitted stay in the result, as they do in
    /// Flink.
    fn tick(&mut self, now: i64, out: &mut OperatorOutput) -> Result<()> {
        self.flush(out)?;
        self.expiry.tick(now).into_iter().for_each(|partition| self.remove_partition(partition));
        self.top_n_buffer.rows.sweep()
    }

    fn state_bytes(&self) -> usize {
        let partitions = self.partitions.size() + occupied_bytes(&self.states) + self.timers.size();
        partitions + self.top_n_buffer.size() + self.expiry.size()
    }

    /// Returns two tables: the rows, and the keys of the partitions that are done. The rows are in order of
    /// arrival, so that a restored operator breaks ties in the same way.
    fn snapshot(&mut self) -> Result<Vec<Batch>> {
        let ids = self.top_n_buffer.rows.ids();
        let columns = self.rank.partition.iter().copied().chain(0..self.rank.types.len());
        let done: Vec<u32> = self.partitions.ids().filter(|&id| self.states[id as usize].done).collect();
        let keys = self.partition_codec.decode(done.iter().map(|&id| self.partitions.key(id)))?;
        Ok(vec![
            Batch::new(self.top_n_buffer.rows.gather(&ids, columns)?, ids.len()),
            Batch::new(keys, done.len()),
        ])
    }

    fn restore(&mut self, tables: Vec<Batch>) -> Result<()> {
        let done = self.partition_codec.encode(&tables[1].columns)?;
        for row in 0..tables[1].len {
            let (partition, _) = self.partitions.insert(done.row(row));
            get_or_grow(&mut self.states, partition, RankPartitionState::default()).done = true;
            self.expiry.touch(partition);
        }
        let rows = Batch::new(tables[0].columns[self.rank.partition.len()..].to_vec(), tables[0].len);
        let already_emitted = &mut OperatorOutput::default();
        self.process(0, rows, already_emitted)?;
        self.flush(already_emitted)
    }
}
