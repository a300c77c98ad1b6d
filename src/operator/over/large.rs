//! Computes `OVER` for a partition that does not fit in memory, and moves its rows and values to pages.
//!
//! The rows that are due go through an external sort, and from there into a [`Spool`]. Several [`Cursor`]s then
//! read that spool, each at its own pace: one at the current row, one at each end of the frame, and one for each
//! call that reads another row. The rows of a stream that stay in the frame are kept for the next watermark.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array, Int64Array, new_empty_array};
use arrow::datatypes::{DataType, Decimal128Type, Int64Type};

use super::position::{self, RowPosition};
use super::{FRAMED, OverAggregateOperator, WAITING, push_in_pieces};
use crate::error::Result;
use crate::function::AggregateFunction;
use crate::message::{Batch, batch_bytes};
use crate::operator::OperatorOutput;
use crate::operator::accumulator::GroupUpdate;
use crate::operator::sort::SortOperator;
use crate::state::{Growth, PAGE_BYTES, Spool, StateKeys, get_or_grow, no_extra};

#[cfg(test)]
thread_local! {
    /// The most bytes that the accumulators have had in the middle of a large partition.
    pub(super) static PEAK_BYTES: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

/// Reads sorted rows. Each is followed by its position, and in a spool of new rows also by
/// [`RowPosition::before`] and [`RowPosition::peers`].
#[derive(Clone)]
struct Cursor {
    spools: VecDeque<Spool>,
    /// The rows of the current batch that have not been passed.
    rest: Batch,
    /// How many rows it has passed.
    passed: i64,
}

impl Cursor {
    /// Returns some of the next rows. There are none only at the end.
    fn peek(&mut self) -> Result<Batch> {
        while self.rest.len == 0
            && let Some(spool) = self.spools.front_mut()
        {
            match spool.pop()? {
                Some(rows) => self.rest = rows,
                None => _ = self.spools.pop_front(),
            }
        }
        Ok(self.rest.clone())
    }

    /// Passes the first rows of those that [`Self::peek`] has returned, and returns them.
    fn pass(&mut self, rows: usize) -> Batch {
        let passed = self.rest.slice(0..rows);
        self.rest = self.rest.slice(rows..self.rest.len);
        self.passed += rows as i64;
        passed
    }

    /// Passes rows until it has passed `end` of them or all, and returns those from `start` on.
    fn read(&mut self, start: i64, end: i64) -> Result<Batch> {
        let mut pieces = Vec::new();
        loop {
            let (is_wanted, available) = (self.passed >= start, self.peek()?.len as i64);
            let rows = available.min((if is_wanted { end } else { start }).saturating_sub(self.passed));
            let piece = self.pass(rows.max(0) as usize);
            pieces.extend((is_wanted || rows <= 0).then_some(piece));
            if rows <= 0 {
                return Batch::concat(&pieces);
            }
        }
    }
}

fn numbers(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

fn new_spool(keys: &StateKeys) -> Spool {
    Spool::new(keys.store.pool().clone(), keys.page_budget().max(batch_bytes() / 4))
}

impl OverAggregateOperator {
    pub(super) fn page_out_waiting(&mut self, key: u32, keys: &mut StateKeys) -> Result<()> {
        let (rows, row_bytes) = (&self.rows, self.rows.store.row_bytes());
        let waiting = Vec::from_iter(rows.of(key).filter_map(|id| Some((self.times[id as usize]?, id))));
        let ids = Vec::from_iter(waiting.iter().map(|&(_, id)| id));
        if self.plan.streams {
            self.waiting_pages.write(key, (waiting, row_bytes), keys, |ids, pages, state| {
                rows.export_under(ids, pages, (state, WAITING), no_extra)
            })?;
        } else {
            // All these pages are read at once, in the order in which they were written.
            let mut pages = Vec::with_capacity(ids.len());
            for ids in ids.chunks(PAGE_BYTES.div_ceil(row_bytes)) {
                let page = keys.next_page(key);
                pages.extend(ids.iter().map(|&id| (page, id)));
            }
            keys.write_pages((key, WAITING), (pages, row_bytes), None, |ids, pages, state| {
                rows.export_under(ids, pages, (state, WAITING), no_extra)
            })?;
        }
        ids.into_iter().for_each(|id| self.rows.remove(id, keys));
        Ok(())
    }

    pub(super) fn page_out_framed(&mut self, key: u32, keys: &mut StateKeys) -> Result<()> {
        let framed = std::mem::take(&mut self.partitions[key as usize].framed);
        if framed.is_empty() {
            return Ok(());
        }
        let (rows, mut positions) = (&self.rows, framed.iter().map(|&(position, _)| position as i64));
        let placed = Vec::from_iter(framed.iter().map(|&(position, id)| (position as i64, id)));
        self.framed_pages.write(key, (placed, rows.store.row_bytes()), keys, |ids, pages, state| {
            let extra = |ids: &[u32]| Ok(vec![numbers(positions.by_ref().take(ids.len()))]);
            rows.export_under(ids, pages, (state, FRAMED), extra)
        })?;
        framed.iter().for_each(|&(_, id)| self.rows.remove(id, keys));
        Ok(())
    }

    pub(super) fn page_out_values(&mut self, least: usize, keys: &mut StateKeys) -> Result<()> {
        self.make_room(keys.id_bound());
        self.accumulators.page_out(&mut self.plan.accumulators()?, least, keys)
    }

    fn watch_values(&self, keys: &StateKeys) -> Growth {
        Growth::new("OVER", self.accumulators.size() + keys.size(), keys)
    }

    /// Moves values to pages if the pool is full, since no spill can come while a partition is being emitted.
    /// `growth` counts from when the accumulators last had none to move.
    fn limit_values(&mut self, growth: &mut Growth, keys: &mut StateKeys) -> Result<()> {
        #[cfg(test)]
        PEAK_BYTES.set(PEAK_BYTES.get().max(self.accumulators.size()));
        let grown = growth.reserve(self.accumulators.size() + keys.size());
        if growth.memory.should_spill(grown) {
            self.page_out_values(keys.page_budget().min(grown / 8), keys)?;
            keys.delete_pages()?;
            *growth = self.watch_values(keys);
        }
        growth.memory.check_fits(self.accumulators.size(), "the state of one key")
    }

    /// Emits the rows of a partition up to the time `passed`. `ids` are those among them that are in memory.
    pub(super) async fn emit_large(
        &mut self,
        key: u32,
        ids: &[u32],
        passed: i64,
        keys: &mut StateKeys,
        out: &mut OperatorOutput<'_>,
    ) -> Result<()> {
        let (first, width) = (self.partitions[key as usize].rows, self.plan.types.len());
        let sorter = self.sort_due(key, ids, passed, keys)?;
        let (sorted, last) = self.number(key, sorter, keys)?;
        let (old, old_rows) = self.take_leaving(key, last, keys)?;
        let extra = [DataType::Decimal128(38, 10), DataType::Int64, DataType::Int64];
        let rest = Batch::new(self.plan.types.iter().chain(&extra).map(new_empty_array).collect(), 0);
        let mut current = Cursor { spools: [sorted].into(), rest, passed: 0 };
        let (mut entering, mut leaving) = (current.clone(), Cursor { passed: -old_rows, ..current.clone() });
        leaving.spools.push_front(old);
        let mut others = vec![current.clone(); self.plan.calls.len()];
        let mut growth = self.watch_values(keys);
        keys.touch(key);

        while let rows @ Batch { len: 1.., .. } = current.peek()? {
            let (steps, seen, arguments) = self.slide(key, &rows, &mut entering, &mut leaving)?;
            let mut accumulated = self.accumulators.run_paged(key, &arguments, &steps, keys)?.into_iter();
            self.limit_values(&mut growth, keys)?;

            let (start, size) = (first + current.passed, self.partitions[key as usize].rows);
            let mut rows = current.pass(seen.len());
            let [before, peers] = [1, 2].map(|at| rows.columns[width + at].as_primitive::<Int64Type>());
            let place = |(row, seen): (usize, i64)| {
                let (index, before, peers) = (start + row as i64, before.value(row), peers.value(row));
                RowPosition { index, before, through: 0, peers, size, seen: first + seen }
            };
            let mut places = Vec::from_iter(seen.into_iter().enumerate().map(place));
            let (all, mut results) = (Vec::from_iter(0..rows.len as u32), Vec::new());
            for (call, other) in self.plan.calls.iter().zip(&mut others) {
                let accumulated = self.plan.accumulates(call).then(|| accumulated.next()).flatten();
                if call.function == AggregateFunction::CumeDist {
                    count_peers(other, width, &mut places)?;
                }
                results.push(match position::offset(call).filter(|_| accumulated.is_none()) {
                    Some(offset) => {
                        let [from, to] = [start, start + rows.len as i64].map(|at| at.saturating_add(offset));
                        position::shifted(call, &places, &other.read(from, to)?, &rows)?
                    }
                    None => position::result(call, accumulated, &places, &all, &rows)?,
                });
            }
            rows.columns.splice(width.., results);
            push_in_pieces(rows, out).await?;
        }
        keys.stamp(key);
        if self.plan.frame_duration().is_some() {
            self.idle.set(self.partitions[key as usize].emitted, key);
        }
        if self.plan.streams && self.plan.frame.preceding.is_some() {
            self.keep_framed(key, leaving, keys)?;
        }
        Ok(())
    }

    /// Moves a partition's rows up to the time `passed` from its pages to a sorter, followed by the rows `ids`.
    fn sort_due(&mut self, key: u32, ids: &[u32], passed: i64, keys: &mut StateKeys) -> Result<SortOperator> {
        let mut sorter = SortOperator::beside(keys, &self.plan.types, &self.plan.order)?;
        if self.plan.streams {
            self.waiting_pages.take_through(key, passed, keys, &mut |rows| sorter.push(rows))?;
        } else {
            keys.all_pages(key, WAITING).try_for_each(|page| sorter.push(page?.0.rows))?;
            keys.drop_pages(key);
        }
        for ids in self.rows.store.batches(ids) {
            ids.iter().for_each(|&id| self.times[id as usize] = None);
            sorter.push(self.rows.take(ids, false, keys)?)?;
        }
        Ok(sorter)
    }

    /// Appends to each sorted row the columns that a [`Cursor`] has. Also returns the last row's position.
    fn number(&mut self, key: u32, mut sorter: SortOperator, keys: &StateKeys) -> Result<(Spool, i128)> {
        let columns = Vec::from_iter(self.plan.order.iter().map(|key| key.column));
        let (mut spool, mut last, mut previous, mut before) = (new_spool(keys), 0, None::<Vec<u8>>, 0);
        while let Some(mut rows) = sorter.pop()? {
            let (order, values) =
                (self.order_codec.encode(&rows.select(&columns))?, self.bounds.values(&rows)?);
            let emitted = self.times(&rows)?.value(rows.len - 1);
            let (partition, mut places) = (&mut self.partitions[key as usize], Vec::with_capacity(rows.len));
            for row in 0..rows.len {
                if previous.as_deref() != Some(order.row(row)) {
                    order.row(row).clone_into(previous.get_or_insert_default());
                    (before, partition.peers) = (partition.rows, partition.peers + 1);
                }
                let (index, peers) = (partition.rows, partition.peers);
                places.push(RowPosition { index, before, peers, ..RowPosition::default() });
                partition.rows += 1;
            }
            partition.emitted = emitted;
            let position =
                |(row, place): (usize, &RowPosition)| self.bounds.position(values.as_deref(), row, place);
            let positions = Decimal128Array::from_iter_values(places.iter().enumerate().map(position));
            last = positions.value(rows.len - 1);
            rows.columns.push(Arc::new(positions));
            rows.columns.push(numbers(places.iter().map(|place| place.before)));
            rows.columns.push(numbers(places.iter().map(|place| place.peers)));
            spool.push(rows)?;
        }
        Ok((spool, last))
    }

    /// Removes the emitted rows that are not in the frame of the row at the position `last`. Returns them, and
    /// their number.
    fn take_leaving(&mut self, key: u32, last: i128, keys: &mut StateKeys) -> Result<(Spool, i64)> {
        let (mut spool, mut count, width) = (new_spool(keys), 0, self.plan.types.len());
        let Some(preceding) = self.plan.frame.preceding.filter(|_| self.plan.streams) else {
            return Ok((spool, 0));
        };
        let through = i64::try_from(last - preceding - 1).unwrap_or(i64::MIN);
        let mut push = |mut rows: Batch, positions: Decimal128Array| {
            rows.columns.splice(width.., [Arc::new(positions) as ArrayRef]);
            count += rows.len as i64;
            spool.push(rows)
        };
        self.framed_pages.take_through(key, through, keys, &mut |rows| {
            let positions = rows.columns[width].as_primitive::<Int64Type>().unary(i128::from);
            push(rows, positions)
        })?;
        let framed = &mut self.partitions[key as usize].framed;
        let leaving = framed.partition_point(|&(position, _)| position <= through.into());
        let (positions, ids): (Vec<i128>, Vec<u32>) = framed.drain(..leaving).unzip();
        let mut positions = positions.into_iter();
        for ids in self.rows.store.batches(&ids) {
            let positions = Decimal128Array::from_iter_values(positions.by_ref().take(ids.len()));
            push(self.rows.take(ids, false, keys)?, positions)?;
        }
        Ok((spool, count))
    }

    /// Slides the frame over the first of the current `rows`, until they or the batch at either end of the frame
    /// are used up. Returns the updates of the accumulators, how many rows had entered at each of their reads,
    /// and the columns that the updates refer to.
    fn slide(
        &self,
        group: u32,
        rows: &Batch,
        entering: &mut Cursor,
        leaving: &mut Cursor,
    ) -> Result<(Vec<GroupUpdate>, Vec<i64>, Vec<ArrayRef>)> {
        let ends = [entering.peek()?, leaving.peek()?];
        let width = self.plan.types.len();
        let [current, enters, leaves] = [rows, &ends[0], &ends[1]]
            .map(|rows| rows.columns[width].as_primitive::<Decimal128Type>().values());
        let (mut steps, mut seen, mut entered, mut left) = (Vec::new(), Vec::new(), 0, 0);
        for &position in current.iter() {
            while enters.get(entered).is_some_and(|&next| self.bounds.has_entered(next, position)) {
                steps.push(GroupUpdate { group, row: entered as u32, weight: 1 });
                entered += 1;
            }
            if entered > 0 && entered == enters.len() {
                break;
            }
            let all_entered = entering.passed + entered as i64;
            while leaving.passed + (left as i64) < all_entered
                && leaves.get(left).is_some_and(|&next| self.bounds.has_left(next, position))
            {
                steps.push(GroupUpdate { group, row: left as u32, weight: -1 });
                left += 1;
            }
            if left > 0 && left == leaves.len() {
                break;
            }
            steps.push(GroupUpdate::read(group));
            seen.push(all_entered);
        }
        steps.iter_mut().filter(|step| step.weight < 0).for_each(|step| step.row += entered as u32);
        let mut changed = [entering.pass(entered), leaving.pass(left)];
        changed.iter_mut().for_each(|rows| rows.columns.truncate(self.plan.arguments));
        Ok((steps, seen, Batch::concat(&changed)?.columns))
    }

    /// Keeps the new rows that have not left the frame.
    fn keep_framed(&mut self, key: u32, mut leaving: Cursor, keys: &mut StateKeys) -> Result<()> {
        let width = self.plan.types.len();
        while let len @ 1.. = leaving.peek()?.len {
            let mut rows = leaving.pass(len);
            let positions = rows.columns.split_off(width).swap_remove(0);
            self.rows.stage(&rows)?;
            for (row, &position) in positions.as_primitive::<Decimal128Type>().values().iter().enumerate() {
                let id = self.rows.insert(key, row);
                *get_or_grow(&mut self.times, id, None) = None;
                self.partitions[key as usize].framed.push_back((position, id));
            }
            if self.partitions[key as usize].framed.len() * self.rows.store.row_bytes() > keys.page_budget() {
                self.page_out_framed(key, keys)?;
            }
            self.rows.store.sweep()?;
        }
        Ok(())
    }
}

/// Sets [`RowPosition::through`] of some consecutive rows, with a cursor that stays just after their peers.
fn count_peers(cursor: &mut Cursor, width: usize, places: &mut [RowPosition]) -> Result<()> {
    for places in places.chunk_by_mut(|a, b| a.peers == b.peers) {
        loop {
            let ahead = cursor.peek()?;
            let numbers = ahead.columns[width + 2].as_primitive::<Int64Type>().values();
            let peers = numbers.partition_point(|&number| number <= places[0].peers);
            cursor.pass(peers);
            if peers < ahead.len || peers == 0 {
                break;
            }
        }
        places.iter_mut().for_each(|place| place.through = cursor.passed);
    }
    Ok(())
}
