//! The first rows of each partition: Top-N, deduplication, their window forms, and any `LIMIT`
//! that has an order or takes updates.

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
    moves: Vec<RankChange>,
    watermark: i64,
}

#[derive(Clone, Copy, Default)]
struct RankPartitionState {
    changed: bool,
    /// Whether its first row has been released.
    done: bool,
    /// The time of its release. A timer for another time is out of date.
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
            moves: Vec::new(),
            watermark: MIN_WATERMARK,
        }))
    }
}

impl RankOperator {
    fn forget(&mut self, partition: u32) {
        self.top_n_buffer.clear(partition);
        self.partitions.remove(partition);
        self.states[partition as usize] = RankPartitionState::default();
    }

    fn send(&mut self, out: &mut OperatorOutput) -> Result<()> {
        for moves in self.moves.chunks(BATCH_ROWS) {
            let ids: Vec<u32> = moves.iter().map(|step| step.id).collect();
            let mut columns = self.top_n_buffer.rows.gather(&ids, 0..self.rank.types.len())?;
            if self.rank.numbered {
                columns
                    .push(Arc::new(Int64Array::from_iter_values(moves.iter().map(|step| step.rank.into()))));
            }
            out.push(Batch::with_changes(columns, moves.iter().map(|step| step.change).collect()));
        }
        self.moves.clear();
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
        let offer = self.top_n_buffer.stage_batch(&batch, order)?;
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
                true => self.top_n_buffer.add(partition, &offer, row),
                false => self.top_n_buffer.retract(partition, &offer, row, out),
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
            if !self.top_n_buffer.update_ranks(partition, shown.then_some(&mut self.moves)) {
                self.forget(partition);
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
            self.top_n_buffer.update_ranks(partition, Some(&mut self.moves));
            if let EmitMode::First(_) = self.rank.emit_mode {
                self.top_n_buffer.clear(partition);
                self.states[partition as usize] =
                    RankPartitionState { done: true, ..RankPartitionState::default() };
                self.expiry.touch(partition);
            } else {
                self.forget(partition);
            }
        }
        self.send(out)?;
        Ok(watermark)
    }

    fn needs_ticks(&self) -> bool {
        self.rank.ttl.is_some()
    }

    /// An expired partition starts afresh, and what it has emitted stays, as in Flink.
    fn tick(&mut self, now: i64, out: &mut OperatorOutput) -> Result<()> {
        self.flush(out)?;
        self.expiry.tick(now).into_iter().for_each(|partition| self.forget(partition));
        self.top_n_buffer.rows.sweep()
    }

    fn state_bytes(&self) -> usize {
        let partitions = self.partitions.size() + occupied_bytes(&self.states) + self.timers.size();
        partitions + self.top_n_buffer.size() + self.expiry.size()
    }

    /// The rows in order of arrival, which ranks them as before, and the partitions that are done.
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
