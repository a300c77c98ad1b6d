//! Keeps the rows of a large partition that are far from its top N in pages. Only an input that retracts
//! needs those rows at all.
//!
//! Such a partition has a *boundary*: all rows up to it are in memory, and they reach beyond the top N. When
//! retractions use them up, one pass over the pages brings back the next rows. A row's page is the hash of
//! its retraction key. Pages keep no order, so each row is stored with the number of its arrival, which
//! breaks ties.

use std::collections::{BinaryHeap, HashMap};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::Int64Type;

use super::RankOperator;
use crate::error::Result;
use crate::message::Batch;
use crate::state::{StateKeys, StateRows, StateWriter, pages_of_rows};

/// The table that has rows with the numbers of their arrivals.
pub(super) const NUMBERED: usize = 2;

/// The place of the last row that is known to come before all rows in pages. It is `None` without pages.
pub(super) type Boundary = Option<Box<[u8]>>;

fn arrivals(rows: &Batch) -> impl Iterator<Item = u64> + '_ {
    let column =
        rows.columns.last().into_iter().flat_map(|column| column.as_primitive::<Int64Type>().values());
    column.map(|&arrival| arrival as u64)
}

impl RankOperator {
    /// The columns by which a retraction finds its row, if the operator uses pages.
    fn paging_key(&self) -> Option<&[usize]> {
        self.rank.retraction_key.as_deref().filter(|_| self.emits_changes() && self.rank.bound.is_none())
    }

    /// Brings back the stored rows that have the same retraction keys as those of a batch.
    pub(super) fn page_in(&mut self, batch: &Batch, ids: &[u32], keys: &mut StateKeys) -> Result<()> {
        let Some(columns) = self.paging_key().filter(|_| keys.uses_pages()) else { return Ok(()) };
        keys.take_pages_of(NUMBERED, batch.select(columns), ids)?
            .iter()
            .try_for_each(|rows| self.add_numbered(rows))
    }

    pub(super) fn add_numbered(&mut self, StateRows { rows, keys, .. }: &StateRows) -> Result<()> {
        let (staged, _) =
            self.stage(&Batch::new(rows.columns[..self.rank.types.len()].to_vec(), rows.len))?;
        for ((row, &partition), arrival) in keys.iter().enumerate().zip(arrivals(rows)) {
            self.boundaries.entry(partition).or_default();
            self.top_n_buffer.add(partition, &staged, row, Some(arrival));
        }
        Ok(())
    }

    /// Writes some rows with the numbers of their arrivals, each under the given key.
    pub(super) fn write_numbered(&self, ids: &[u32], keys: &[u32], state: &mut StateWriter) -> Result<()> {
        let rows = &self.top_n_buffer.rows;
        state.write_stored(NUMBERED, rows, (ids, keys), &mut |ids| {
            let mut columns = rows.gather(ids, 0..self.rank.types.len())?;
            let arrivals = ids.iter().map(|&id| rows.arrival_order(id) as i64);
            columns.push(Arc::new(Int64Array::from_iter_values(arrivals)));
            Ok((columns, Vec::new()))
        })
    }

    /// Moves the rows that are more than `least` bytes beyond the top N to pages, if they have as much again.
    /// The rows that a refill has brought back stay, since another would read all pages again.
    pub(super) fn page_out_tails(&mut self, least: usize, keys: &mut StateKeys) -> Result<()> {
        let Some(columns) = self.paging_key().map(<[usize]>::to_vec) else { return Ok(()) };
        let row_bytes = self.top_n_buffer.rows.share_of(self.top_n_buffer.size());
        for partition in Vec::from_iter(keys.changed()) {
            let buffer = &self.top_n_buffer;
            let reserve =
                self.reserves.get(&partition).map_or(0, |&reserve| self.known(partition).min(reserve));
            let spare = reserve.min(keys.full_page_budget() / row_bytes).max(least / row_bytes);
            let mut beyond = buffer.beyond_top(partition).skip(spare);
            let (Some(last), mut tail) = (beyond.next(), Vec::from_iter(beyond)) else { continue };
            if tail.len() <= least / row_bytes {
                continue;
            }
            let pages_of = |ids: &[u32]| pages_of_rows(&buffer.rows, ids, &columns);
            // The rows of one page are either all in memory, or all in that page.
            let place = buffer.place(partition, last);
            let staying =
                HashMap::<u64, u32>::from_iter(pages_of(&Vec::from_iter(buffer.up_to(partition, &place)))?);
            tail.sort_unstable_by_key(|&id| buffer.rows.arrival_order(id));
            let mut pages = pages_of(&tail)?;
            pages.retain(|(page, _)| !staying.contains_key(page));
            let moved = Vec::from_iter(pages.iter().map(|&(_, id)| id));
            let write = |ids: &[u32], pages: &[u32], state: &mut _| self.write_numbered(ids, pages, state);
            keys.write_pages((partition, NUMBERED), (pages, row_bytes), None, write)?;
            moved.into_iter().for_each(|id| self.top_n_buffer.evict(partition, id));
            let boundary = self.boundaries.entry(partition).or_default();
            *boundary = boundary.take().into_iter().chain([place]).min();
        }
        Ok(())
    }

    /// Brings back rows until a partition's boundary lies beyond its top N, or it has no more pages.
    pub(super) fn refill(&mut self, partition: u32, keys: &mut StateKeys) -> Result<()> {
        while let Some(Some(boundary)) = self.boundaries.get(&partition)
            && !self.top_n_buffer.has_top_within(partition, boundary)
        {
            // No row at or beyond the best one that was left out may be chosen, even if there is room for it.
            let (mut best, mut bytes, mut left_out) = (BinaryHeap::new(), 0, None);
            let budget = keys.refill_budget(partition);
            for piece in keys.all_pages(partition, NUMBERED) {
                let (StateRows { rows, .. }, pages) = piece?;
                // A row and its sort key are each kept twice, because of the two indexes.
                let order = self.encode_order(&rows)?;
                let row_bytes = 100 + 2 * (rows.size() + order.value_data().len()) / rows.len.max(1);
                for ((row, arrival), page) in arrivals(&rows).enumerate().zip(pages) {
                    let place = self.top_n_buffer.place_of(partition, order.value(row), arrival);
                    if left_out.as_ref().is_some_and(|left_out| place > *left_out) {
                        continue;
                    }
                    best.push((place, page, row_bytes));
                    bytes += row_bytes;
                    while bytes > budget
                        && best.len() > 1
                        && let Some((place, _, row_bytes)) = best.pop()
                    {
                        (bytes, left_out) = (bytes - row_bytes, Some(place));
                    }
                }
            }
            let is_all = left_out.is_none();
            let pages = keys.take_pages(NUMBERED, best.iter().map(|&(_, page, _)| (partition, page)))?;
            pages.iter().try_for_each(|rows| self.add_numbered(rows))?;
            self.reserves.insert(partition, best.len());
            self.boundaries.insert(partition, best.pop().filter(|_| !is_all).map(|(place, ..)| place));
            if is_all {
                keys.drop_pages(partition);
            }
        }
        Ok(())
    }

    /// The number of rows up to a partition's boundary.
    fn known(&self, partition: u32) -> usize {
        let boundary = self.boundaries.get(&partition).into_iter().flatten();
        boundary.flat_map(|boundary| self.top_n_buffer.up_to(partition, boundary)).count()
    }

    /// A summary has the number of rows up to the boundary, and the latest arrival.
    pub(super) fn summary(&self, partition: u32) -> Vec<ArrayRef> {
        [self.known(partition) as i64, self.top_n_buffer.rows.arrivals as i64]
            .map(|number| Arc::new(Int64Array::from(vec![number])) as _)
            .into()
    }

    pub(super) fn set_summary(&mut self, partition: u32, summary: &[ArrayRef]) {
        let [known, arrivals] =
            [0, 1].map(|column| summary[column].as_primitive::<Int64Type>().value(0) as u64);
        let buffer = &mut self.top_n_buffer;
        buffer.rows.arrivals = buffer.rows.arrivals.max(arrivals);
        let last = buffer.sorted(partition).take(known as usize).last();
        let top = buffer.sorted(partition).count() - buffer.beyond_top(partition).count();
        self.reserves.insert(partition, (known as usize).saturating_sub(top + 1));
        self.boundaries
            .insert(partition, Some(last.map(|id| buffer.place(partition, id)).unwrap_or_default()));
    }
}
