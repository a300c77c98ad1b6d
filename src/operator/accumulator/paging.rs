//! Moves the values of a group's `DISTINCT` calls to pages and back, without changing the group's results.
//!
//! A value's page is its hash. A page has one row, which is a partial result with nothing but such values, so
//! merging a group's pages and its own partial result rebuilds the group. That reads every page. Usually a
//! *summary* is loaded instead, which has the partial result of the accumulator inside each `DISTINCT`.

use arrow::array::ArrayRef;

use super::distinct::DistinctAccumulator;
use super::{Accumulators, GroupUpdate, values};
use crate::error::Result;
use crate::message::rows_per_batch;
use crate::state::{StateKeys, page_numbers};

/// The table of an operator's schema that has plain partial results.
const TABLE: usize = 0;

fn pages_of(values: &ArrayRef) -> Result<Vec<u64>> {
    Ok(page_numbers(std::slice::from_ref(values), values.len())?.collect())
}

impl Accumulators {
    /// The `DISTINCT` calls, each with its column in a partial result.
    fn distinct_calls(&mut self) -> impl Iterator<Item = (usize, &mut DistinctAccumulator)> {
        (1..)
            .zip(&mut self.calls)
            .filter_map(|(column, call)| Some((column, call.accumulator.as_distinct()?)))
    }

    /// Brings back the pages that merging these partial results needs. `ids` has the key of each, which is
    /// also its group.
    pub fn page_in(&mut self, partials: &[ArrayRef], ids: &[u32], keys: &mut StateKeys) -> Result<()> {
        let mut updates = GroupUpdate::each(ids.iter().copied(), 1);
        updates.retain(|update| keys.has_pages(update.group, TABLE));
        let mut wanted = Vec::new();
        for (column, _) in self.distinct_calls().filter(|_| !updates.is_empty()) {
            let (values, updates) = values::unpack(&partials[column], &updates);
            let pages = pages_of(&values)?;
            wanted.extend(updates.iter().map(|update| (update.group, pages[update.row as usize])));
        }
        // In this order, pages that share a block are read together.
        wanted.sort_unstable();
        for page in keys.take_pages(TABLE, wanted)? {
            let updates = GroupUpdate::each(page.keys, 1);
            for (column, call) in self.distinct_calls() {
                call.recall(&page.rows.columns[column], &updates)?;
            }
        }
        Ok(())
    }

    /// Moves the distinct values of each key that has at least `least` bytes of them to pages. `blank` has
    /// the same calls, and no state.
    pub fn page_out(&mut self, blank: &mut Self, least: usize, keys: &mut StateKeys) -> Result<()> {
        let mut calls = Vec::from_iter(self.distinct_calls());
        let Some(value_bytes) = calls.iter().map(|(_, call)| call.pair_bytes()).max() else { return Ok(()) };
        blank.resize(1);
        for id in Vec::from_iter(keys.changed()) {
            if calls.iter().flat_map(|(_, call)| call.pairs_of(id)).nth(least / value_bytes).is_none() {
                continue;
            }
            let mut rows = Vec::new();
            for (index, (_, call)) in (0_u32..).zip(&calls) {
                for pairs in Vec::from_iter(call.pairs_of(id)).chunks(rows_per_batch(value_bytes)) {
                    let pages = pages_of(&call.values_of(pairs)?)?;
                    rows.extend(pages.into_iter().zip(pairs.iter().map(|&pair| (index, pair))));
                }
            }
            keys.write_pages((id, TABLE), (rows, value_bytes), |pairs, pages, state| {
                let paged = Vec::from_iter(pages.iter().zip(pairs));
                let by_page = || paged.chunk_by(|a, b| a.0 == b.0);
                let pages = Vec::from_iter(by_page().map(|page| *page[0].0));
                let mut columns = blank.partial(&vec![0; pages.len()])?;
                for (index, (column, call)) in (0_u32..).zip(&calls) {
                    let own = move |&(_, &(of, pair)): &(&u32, &(u32, u32))| (of == index).then_some(pair);
                    columns[*column] = call.pack(by_page().map(|page| page.iter().filter_map(own)))?;
                }
                state.write(TABLE, &pages, &columns)
            })?;
            calls.iter_mut().for_each(|(_, call)| call.forget(id));
        }
        Ok(())
    }

    pub fn summary(&mut self, groups: &[u32]) -> Result<Vec<ArrayRef>> {
        self.distinct_calls().map(|(_, call)| call.inner.partial(groups)).collect()
    }

    pub fn set_summary(&mut self, group: u32, summary: &[ArrayRef]) -> Result<()> {
        self.distinct_calls().zip(summary).try_for_each(|((_, call), partial)| {
            call.inner.clear(&[group]);
            call.inner.merge(partial, &GroupUpdate::each([group], 1))
        })
    }
}
