//! Aggregates `TUMBLE`, `HOP` and `CUMULATE` windows. It merges the partial results of slices, and emits each
//! window when it is complete. A slice is the rows of one key that belong to the same range of windows.
//!
//! Where windows overlap, each key has a running total. A slice is added to the total for its first window
//! and subtracted after its last, so its cost does not depend on how many windows it is in.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::Int64Type;

use super::WindowGrid;
use super::grid::WindowRange;
use crate::error::Result;
use crate::message::{Batch, MIN_WATERMARK};
use crate::operator::accumulator::{Accumulators, GroupUpdate};
use crate::operator::time::lateness;
use crate::operator::{Aggregation, BATCH_ROWS, Calendar, Operator, OperatorFactory, OperatorOutput};
use crate::state::{KeyInterner, RowCodec, get_or_grow, occupied_bytes, tree_size};

/// Takes the pre-aggregated output of [`AssignSlices`](super::AssignSlices), and emits inserts: the keys, the
/// calls' results, and the window's three columns.
#[derive(Debug)]
pub(crate) struct WindowAggregate {
    pub aggregation: Aggregation,
    pub grid: WindowGrid,
    pub calendar: Calendar,
    /// The key column that numbers the grouping sets, if any. A late row is counted only in the first set.
    pub set: Option<usize>,
}

struct WindowAggregateOperator {
    grid: WindowGrid,
    calendar: Calendar,
    set: Option<usize>,
    width: usize,
    codec: RowCodec,
    /// The accumulators of the slices, by key and range of windows.
    slices: SliceTable,
    /// The running totals, by key alone. They all use the same dummy range.
    totals: SliceTable,
    /// For each total, the number of slices in it.
    members: Vec<u32>,
    /// The slices whose first window has not been emitted yet, by the end of that window.
    waiting: BTreeMap<i64, Vec<u32>>,
    /// The slices that are in a total, each with that total, by the end of their last window. Cumulating
    /// windows lose all their slices at once, so their lists here stay empty.
    active: BTreeMap<i64, Vec<(u32, u32)>>,
    /// The end of the next window to emit, while any slice is active.
    next: i64,
    watermark: i64,
}

/// Accumulators whose groups are identified by an encoded key followed by a range of windows.
struct SliceTable {
    keys: KeyInterner,
    accumulators: Accumulators,
    scratch: Vec<u8>,
}

impl SliceTable {
    fn new(accumulators: Accumulators) -> Self {
        Self { keys: KeyInterner::default(), accumulators, scratch: Vec::new() }
    }

    fn insert(&mut self, key: &[u8], range: WindowRange) -> (u32, bool) {
        key.clone_into(&mut self.scratch);
        self.scratch.extend_from_slice([range.first.to_le_bytes(), range.last.to_le_bytes()].as_flattened());
        self.keys.insert(&self.scratch)
    }

    fn get(&self, id: u32) -> (&[u8], WindowRange) {
        let bytes = self.keys.key(id);
        let (key, ends) = bytes.split_at(bytes.len() - 16);
        let [first, last] = [0, 1].map(|index| i64::from_le_bytes(ends.as_chunks().0[index]));
        (key, WindowRange { first, last })
    }

    fn merge(&mut self, partials: &[ArrayRef], steps: &[GroupUpdate]) -> Result<()> {
        self.accumulators.resize(self.keys.id_bound());
        self.accumulators.merge(partials, steps)
    }

    fn remove(&mut self, ids: &[u32]) {
        self.accumulators.clear(ids);
        ids.iter().for_each(|&id| self.keys.remove(id));
    }

    fn size(&self) -> usize {
        self.keys.size() + self.accumulators.size()
    }

    /// Returns the groups in the layout of the pre-aggregation's output, so that `process` can restore them.
    fn snapshot(
        &mut self,
        codec: &RowCodec,
        remaining: impl Fn(WindowRange) -> WindowRange,
    ) -> Result<Batch> {
        let mut ids: Vec<u32> = self.keys.ids().collect();
        ids.sort_by_key(|&id| self.get(id).1.first);
        let ranges = ids.iter().map(|&id| remaining(self.get(id).1));
        let (firsts, lasts): (Vec<i64>, Vec<i64>) = ranges.map(|range| (range.first, range.last)).unzip();
        let mut columns = codec.decode(ids.iter().map(|&id| self.get(id).0))?;
        columns.extend([firsts, lasts].map(|ends| Arc::new(Int64Array::from(ends)) as ArrayRef));
        columns.extend(self.accumulators.partial(&ids)?);
        columns.push(Arc::new(Int64Array::from_value(0, ids.len())));
        Ok(Batch::new(columns, ids.len()))
    }
}

impl OperatorFactory for WindowAggregate {
    fn build(&self) -> Result<Box<dyn Operator>> {
        let Self { aggregation, grid, calendar, set } = self;
        let totals = Aggregation { retracts: aggregation.retracts || !grid.cumulates, ..aggregation.clone() };
        Ok(Box::new(WindowAggregateOperator {
            grid: *grid,
            calendar: *calendar,
            set: *set,
            width: aggregation.keys.len(),
            codec: RowCodec::new(aggregation.keys.clone())?,
            slices: SliceTable::new(aggregation.accumulators()?),
            totals: SliceTable::new(totals.accumulators()?),
            members: Vec::new(),
            waiting: BTreeMap::new(),
            active: BTreeMap::new(),
            next: MIN_WATERMARK,
            watermark: MIN_WATERMARK,
        }))
    }
}

impl WindowAggregateOperator {
    fn next_end(&self) -> Option<i64> {
        if self.active.is_empty() { self.waiting.keys().next().copied() } else { Some(self.next) }
    }

    /// Emits the window that ends at `end`, and drops the slices for which it was the last.
    fn fire(&mut self, end: i64, rows: &mut Vec<Batch>) -> Result<()> {
        let slices = self.waiting.remove(&end).unwrap_or_default();
        if !self.grid.overlaps() {
            self.emit(slices.clone(), end, rows)?;
            self.slices.remove(&slices);
            return Ok(());
        }
        self.add(&slices)?;
        self.emit(self.totals.keys.ids().collect(), end, rows)?;
        self.next = end + self.grid.step;
        match self.active.remove(&end) {
            Some(_) if self.grid.cumulates => self.totals.remove(&self.totals.keys.ids().collect::<Vec<_>>()),
            Some(leaving) => self.subtract(&leaving)?,
            None => {}
        }
        Ok(())
    }

    fn add(&mut self, slices: &[u32]) -> Result<()> {
        let mut totals = Vec::with_capacity(slices.len());
        for &slice in slices {
            let (key, range) = self.slices.get(slice);
            let (total, _) = self.totals.insert(key, WindowRange { first: 0, last: 0 });
            let active = self.active.entry(range.last).or_default();
            if !self.grid.cumulates {
                active.push((slice, total));
                *get_or_grow(&mut self.members, total, 0) += 1;
            }
            totals.push(total);
        }
        self.totals.merge(&self.slices.accumulators.partial(slices)?, &GroupUpdate::each(totals, 1))?;
        if self.grid.cumulates {
            self.slices.remove(slices);
        }
        Ok(())
    }

    fn subtract(&mut self, leaving: &[(u32, u32)]) -> Result<()> {
        leaving.iter().for_each(|&(_, total)| self.members[total as usize] -= 1);
        let (emptied, shrunk): (Vec<_>, Vec<_>) =
            leaving.iter().partition(|(_, total)| self.members[*total as usize] == 0);
        let (slices, totals): (Vec<u32>, Vec<u32>) = shrunk.into_iter().unzip();
        self.totals.merge(&self.slices.accumulators.partial(&slices)?, &GroupUpdate::each(totals, -1))?;
        self.totals.remove(&emptied.iter().map(|&(_, total): &(u32, u32)| total).collect::<Vec<_>>());
        self.slices.remove(&leaving.iter().map(|&(slice, _)| slice).collect::<Vec<_>>());
        Ok(())
    }

    fn emit(&mut self, mut ids: Vec<u32>, end: i64, rows: &mut Vec<Batch>) -> Result<()> {
        let table = if self.grid.overlaps() { &mut self.totals } else { &mut self.slices };
        ids.retain(|&id| table.accumulators.rows(id) > 0);
        for ids in ids.chunks(BATCH_ROWS) {
            let mut columns = self.codec.decode(ids.iter().map(|&id| table.get(id).0))?;
            columns.extend(table.accumulators.evaluate(ids)?);
            columns
                .extend(self.calendar.columns(vec![self.grid.start(end); ids.len()], vec![end; ids.len()]));
            rows.push(Batch::new(columns, ids.len()));
        }
        Ok(())
    }
}

impl Operator for WindowAggregateOperator {
    fn process(&mut self, _: usize, batch: Batch, out: &mut OperatorOutput) -> Result<()> {
        let keys = self.codec.encode(&batch.columns[..self.width])?;
        let [firsts, lasts, changes] = [self.width, self.width + 1, batch.columns.len() - 1]
            .map(|column| batch.columns[column].as_primitive::<Int64Type>().values());
        let sets = self.set.map(|column| batch.columns[column].as_primitive::<Int64Type>().values());
        let open_from = self.calendar.open_from(batch.watermark_floor.max(self.watermark));
        let mut steps = Vec::with_capacity(batch.len);
        for row in 0..batch.len {
            let range = WindowRange { first: firsts[row], last: lasts[row] };
            let Some(range) = self.grid.ending_after(range, open_from) else {
                if sets.is_none_or(|sets| sets[row] == 0) {
                    out.late(changes[row] as u64, lateness(open_from.max(range.first - 1), range.last));
                }
                continue;
            };
            let (group, new) = self.slices.insert(keys.row(row), range);
            if new {
                self.waiting.entry(range.first).or_default().push(group);
            }
            steps.push(GroupUpdate { group, row: row as u32, weight: 1 });
        }
        self.slices.merge(&batch.columns[self.width + 2..], &steps)
    }

    fn advance_watermark(&mut self, watermark: i64, out: &mut OperatorOutput) -> Result<i64> {
        self.watermark = watermark;
        let open_from = self.calendar.open_from(watermark);
        let mut rows = Vec::new();
        while let Some(end) = self.next_end().filter(|&end| end <= open_from) {
            self.fire(end, &mut rows)?;
            // Small windows share a batch.
            let full =
                rows.len() >= 256 || rows.iter().map(|batch| batch.len).sum::<usize>() >= BATCH_ROWS / 2;
            if full {
                send(&mut rows, out)?;
            }
        }
        send(&mut rows, out)?;
        Ok(watermark)
    }

    fn state_bytes(&self) -> usize {
        let schedule = tree_size::<(i64, Vec<u32>)>(self.waiting.len() + self.active.len())
            + self.slices.keys.id_bound() * size_of::<(u32, u32)>();
        self.slices.size() + self.totals.size() + occupied_bytes(&self.members) + schedule
    }

    /// Returns the slices, each with the windows that it has yet to be emitted in. A cumulating total is
    /// stored as one slice, in place of those that were merged into it.
    fn snapshot(&mut self) -> Result<Vec<Batch>> {
        let next = if self.active.is_empty() { MIN_WATERMARK } else { self.next };
        let mut parts = Vec::new();
        if let Some(&last) = self.active.keys().next().filter(|_| self.grid.cumulates) {
            parts.push(self.totals.snapshot(&self.codec, |_| WindowRange { first: next, last })?);
        }
        parts.push(
            self.slices
                .snapshot(&self.codec, |range| WindowRange { first: range.first.max(next), ..range })?,
        );
        Ok(vec![Batch::concat(&parts)?])
    }

    fn restore(&mut self, mut tables: Vec<Batch>) -> Result<()> {
        self.process(0, tables.remove(0), &mut OperatorOutput::default())
    }
}

fn send(rows: &mut Vec<Batch>, out: &mut OperatorOutput) -> Result<()> {
    if rows.len() > 1 && rows.iter().all(|batch| batch.len < BATCH_ROWS / 2) {
        *rows = vec![Batch::concat(rows)?];
    }
    out.batches.append(rows);
    Ok(())
}
