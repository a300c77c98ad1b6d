//! Moves the values that a large group keeps to pages and back, without changing the group's results.
//!
//! A value's page is its hash, changed by its call and its group. A page has one row, which is a partial result
//! with nothing but that value, so merging a group's pages and its own partial result rebuilds the group.
//! That reads every page. Usually a *summary* is loaded instead, which has what each call needs to know of
//! its pages. A call whose values no input searches for may put several such rows in a page of its own choice.

use std::collections::BTreeMap;
use std::iter::repeat;

use arrow::array::{ArrayRef, AsArray, Int64Array, UInt32Array};
use arrow::compute::{cast, concat, take};
use arrow::datatypes::Int64Type;

use super::shared_set::Lane;
use super::{Accumulators, GroupUpdate, values};
use crate::error::Result;
use crate::message::rows_per_batch;
use crate::state::{PageRows, RowCodec, StateKeys, page_numbers};

/// The table of an operator's schema whose rows end with plain partial results. If they have other columns, a page
/// has its [`PagedGroup::tag`] in the first, which must be an `Int64`, and 0 or `false` in the rest.
const TABLE: usize = 0;

/// A group of the accumulators, and where its pages are.
#[derive(Clone, Copy)]
pub(in crate::operator) struct PagedGroup {
    pub group: u32,
    pub key: u32,
    /// What tells the groups of one key apart, such as the end of a window.
    pub tag: i64,
}

/// Returns a number that no page of a group's key has had.
pub(super) type NextPage<'a> = &'a mut dyn FnMut() -> u64;

/// An accumulator whose partial result is a list of values, not all of which need be in memory.
pub(super) trait PagedValues {
    fn codec(&self) -> &RowCodec;

    /// About how many bytes the values of a group take.
    fn bytes(&self, group: u32) -> usize;

    /// Whether its result follows from those of [parts](super::parts) of its values.
    fn has_parts(&self) -> bool {
        true
    }

    /// Whether a value's page is its hash, and must come back before that value is added or retracted.
    fn is_hashed(&self) -> bool {
        true
    }

    /// Removes and returns the values that a group can do without, if they have about `least` bytes or more.
    fn evict(&mut self, group: u32, least: usize, next_page: NextPage) -> Result<EvictedValues>;

    /// Takes evicted values back, as partial results.
    fn recall(&mut self, partials: &ArrayRef, updates: &[GroupUpdate]) -> Result<()>;

    fn summary(&self, groups: &[u32]) -> Result<ArrayRef>;

    fn set_summary(&mut self, group: u32, summary: &ArrayRef) -> Result<()>;

    /// Whether the result of a group depends on values that it has evicted.
    fn is_exhausted(&self, _group: u32) -> bool {
        false
    }

    /// Chooses about `budget` bytes of pages that an exhausted group then gets back. `pages` has all of them,
    /// as partial results with their numbers.
    fn choose(
        &mut self,
        _group: u32,
        _pages: &mut dyn Iterator<Item = Result<(ArrayRef, Vec<u64>)>>,
        _budget: usize,
    ) -> Result<Vec<u64>> {
        Ok(Vec::new())
    }
}

/// Encoded values, end to end, with their weights.
#[derive(Default)]
pub(super) struct EvictedValues {
    bytes: Vec<u8>,
    ends: Vec<(usize, i64)>,
    /// The page of each value, unless the call [is hashed](PagedValues::is_hashed).
    pub pages: Vec<u64>,
}

impl EvictedValues {
    pub fn push(&mut self, value: &[u8], weight: i64) {
        self.bytes.extend_from_slice(value);
        self.ends.push((self.bytes.len(), weight));
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn get(&self, at: usize) -> (&[u8], i64) {
        let (start, (end, weight)) =
            (at.checked_sub(1).map_or(0, |before| self.ends[before].0), self.ends[at]);
        (&self.bytes[start..end], weight)
    }
}

impl PagedGroup {
    /// The only group of a key, which has the key's id as its number.
    fn of_key(id: u32) -> Self {
        Self { group: id, key: id, tag: 0 }
    }

    /// The page of a value with this hash, for the call that has this column in a partial result.
    fn page(&self, column: usize, hash: u64) -> u64 {
        hash ^ column as u64 ^ (self.tag as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }

    /// Returns one column of those rows of a key's pages that are the group's, and the page of each.
    fn select(
        &self,
        (state, numbers): PageRows,
        column: usize,
        leading: usize,
    ) -> Result<(ArrayRef, Vec<u64>)> {
        let partials = &state.rows.columns[leading + column];
        if leading == 0 {
            return Ok((partials.clone(), numbers));
        }
        let tags = state.rows.columns[0].as_primitive::<Int64Type>().values();
        let rows =
            UInt32Array::from_iter_values((0..).zip(tags).filter(|it| *it.1 == self.tag).map(|it| it.0));
        Ok((take(partials, &rows, None)?, rows.values().iter().map(|&row| numbers[row as usize]).collect()))
    }
}

fn hashes_of(values: &ArrayRef) -> Result<Vec<u64>> {
    Ok(page_numbers(std::slice::from_ref(values), values.len())?.collect())
}

impl Accumulators {
    /// Calls `visit` for each call that may have pages, with its column in a partial result.
    fn each_paged(&mut self, mut visit: impl FnMut(usize, &mut dyn PagedValues) -> Result<()>) -> Result<()> {
        (0..self.calls.len())
            .try_for_each(|call| self.paged(call, |paged| visit(1 + call, paged)).unwrap_or(Ok(())))
    }

    /// Calls `visit` with a call, if it may have pages.
    pub(super) fn paged<T>(
        &mut self,
        call: usize,
        visit: impl FnOnce(&mut dyn PagedValues) -> T,
    ) -> Option<T> {
        let accumulator = &mut self.calls[call];
        match (accumulator.lane, accumulator.accumulator.as_mut()) {
            (Some((set, lane)), accumulator) => {
                Some(visit(&mut Lane { set: &mut self.sets[set], lane, accumulator }))
            }
            (None, accumulator) => Some(visit(accumulator.as_paged()?)),
        }
    }

    /// Whether any call may have pages.
    pub fn can_page(&mut self) -> bool {
        (0..self.calls.len()).any(|call| self.paged(call, |_| ()).is_some())
    }

    /// The number of columns that precede the partial results in their table.
    fn leading_columns(&self, keys: &StateKeys) -> usize {
        keys.table_types[TABLE].len() - self.width()
    }

    /// Brings back the pages that merging these partial results needs. `ids` has the key of each, which is
    /// also its group.
    pub fn page_in(&mut self, partials: &[ArrayRef], ids: &[u32], keys: &mut StateKeys) -> Result<()> {
        let mut updates = GroupUpdate::each(ids.iter().copied(), 1);
        updates.retain(|update| keys.has_pages(update.group, TABLE));
        self.page_in_groups(partials, &updates, PagedGroup::of_key, keys)
    }

    /// Like [`Self::page_in`], for updates of groups that have pages, and which `locate` describes.
    pub fn page_in_groups(
        &mut self,
        partials: &[ArrayRef],
        updates: &[GroupUpdate],
        locate: impl Fn(u32) -> PagedGroup,
        keys: &mut StateKeys,
    ) -> Result<()> {
        let mut wanted = BTreeMap::<u32, Vec<u64>>::new();
        for (column, call) in (1..).zip(&mut self.calls).filter(|_| !updates.is_empty()) {
            let (values, updates) = match (call.lane, call.accumulator.as_paged()) {
                (Some((set, lane)), _) => self.sets[set].unpack(lane, &partials[1..], updates),
                (None, Some(paged)) if paged.is_hashed() && !partials[column].data_type().is_null() => {
                    values::unpack(&partials[column], updates)
                }
                _ => continue,
            };
            let hashes = hashes_of(&values)?;
            for updates in updates.chunk_by(|a, b| a.group == b.group) {
                let owner = locate(updates[0].group);
                let pages = updates.iter().map(|update| owner.page(column, hashes[update.row as usize]));
                wanted.entry(owner.group).or_default().extend(pages);
            }
        }
        wanted.into_iter().try_for_each(|(group, pages)| self.take_pages(locate(group), pages, keys))
    }

    fn take_pages(&mut self, owner: PagedGroup, mut wanted: Vec<u64>, keys: &mut StateKeys) -> Result<()> {
        // In this order, pages that share a block are read together.
        wanted.sort_unstable();
        wanted.dedup();
        let leading = self.leading_columns(keys);
        for page in keys.take_pages(TABLE, wanted.into_iter().map(|number| (owner.key, number)))? {
            let updates = GroupUpdate::each(vec![owner.group; page.rows.len], 1);
            self.each_paged(|column, call| call.recall(&page.rows.columns[leading + column], &updates))?;
        }
        Ok(())
    }

    /// Like [`Self::run`] for updates of one key, which is also their group. It brings back the pages that they need.
    pub fn run_paged(
        &mut self,
        id: u32,
        columns: &[ArrayRef],
        updates: &[GroupUpdate],
        keys: &mut StateKeys,
    ) -> Result<Vec<ArrayRef>> {
        if !keys.has_pages(id, TABLE) {
            return self.run(columns, updates);
        }
        updates.iter().for_each(|update| self.rows.add(id, update.weight));
        let (owner, mut results) = (PagedGroup::of_key(id), Vec::with_capacity(self.calls.len()));
        for call in 0..self.calls.len() {
            let is_hashed = self.paged(call, |paged| paged.is_hashed());
            let Some((is_hashed, value)) = is_hashed.zip(self.calls[call].value) else {
                results.push(self.run_call(call, columns, updates)?);
                continue;
            };
            let (values, selected) = (&columns[value], self.calls[call].select(columns, updates));
            if is_hashed {
                let (hashes, changes) = (hashes_of(values)?, selected.iter().filter(|it| it.weight != 0));
                let pages = changes.map(|update| owner.page(1 + call, hashes[update.row as usize]));
                self.take_pages(owner, pages.collect(), keys)?;
            }
            results.push(match self.calls[call].lane {
                Some(_) => self.run_call(call, columns, updates)?,
                None => self.run_refilling(call, values, &selected, keys)?,
            });
        }
        Ok(results)
    }

    /// Applies a call's updates one at a time, since each may move its result into the pages.
    fn run_refilling(
        &mut self,
        call: usize,
        values: &ArrayRef,
        updates: &[GroupUpdate],
        keys: &mut StateKeys,
    ) -> Result<ArrayRef> {
        let no_values = self.calls[call].empty_values.clone();
        let mut results = vec![self.calls[call].accumulator.run(&no_values, &[])?];
        for &update in updates {
            if update.weight == 0 {
                self.refill_call(call, PagedGroup::of_key(update.group), keys)?;
                results.push(self.calls[call].accumulator.run(&no_values, &[update])?);
            } else {
                let value = values.slice(update.row as usize, 1);
                self.calls[call].accumulator.run(&value, &[GroupUpdate { row: 0, ..update }])?;
            }
        }
        Ok(concat(&Vec::from_iter(results.iter().map(AsRef::as_ref)))?)
    }

    /// Brings back the pages on which the results of a key depend.
    pub fn refill(&mut self, id: u32, keys: &mut StateKeys) -> Result<()> {
        self.refill_group(PagedGroup::of_key(id), keys)
    }

    pub fn refill_group(&mut self, owner: PagedGroup, keys: &mut StateKeys) -> Result<()> {
        (0..self.calls.len()).try_for_each(|call| self.refill_call(call, owner, keys))
    }

    fn refill_call(&mut self, call: usize, owner: PagedGroup, keys: &mut StateKeys) -> Result<()> {
        while self.paged(call, |paged| paged.is_exhausted(owner.group)) == Some(true) {
            let (leading, budget) = (self.leading_columns(keys), keys.refill_budget(owner.key));
            let mut pages =
                keys.all_pages(owner.key, TABLE).map(|page| owner.select(page?, 1 + call, leading));
            let chosen = self.paged(call, |paged| paged.choose(owner.group, &mut pages, budget));
            drop(pages);
            self.take_pages(owner, chosen.transpose()?.unwrap_or_default(), keys)?;
        }
        Ok(())
    }

    /// Moves values to pages, for each key and call that has at least `least` bytes of them. `blank` has the
    /// same calls, and no state.
    pub fn page_out(&mut self, blank: &mut Self, least: usize, keys: &mut StateKeys) -> Result<()> {
        if self.can_page() {
            self.page_out_groups(
                &Vec::from_iter(keys.changed().map(PagedGroup::of_key)),
                blank,
                least,
                keys,
            )?;
        }
        Ok(())
    }

    /// Like [`Self::page_out`] for the given groups. Returns those that got new pages, once for each call.
    pub fn page_out_groups(
        &mut self,
        groups: &[PagedGroup],
        blank: &mut Self,
        least: usize,
        keys: &mut StateKeys,
    ) -> Result<Vec<PagedGroup>> {
        blank.resize(1);
        let (leading, mut paged) =
            (keys.table_types[TABLE][..self.leading_columns(keys)].to_vec(), Vec::new());
        self.each_paged(|column, call| {
            for &owner in groups {
                let evicted = call.evict(owner.group, least, &mut || keys.next_page(owner.key))?;
                let Some(value_bytes) = evicted.bytes.len().checked_div(evicted.len()) else { continue };
                let mut rows = Vec::from_iter(evicted.pages.iter().copied().zip(0..));
                for piece in Vec::from_iter(rows.len()..evicted.len()).chunks(rows_per_batch(value_bytes)) {
                    let values = call.codec().decode(piece.iter().map(|&at| evicted.get(at).0))?;
                    let pages = hashes_of(&values[0])?.into_iter().map(|hash| owner.page(column, hash));
                    rows.extend(pages.zip(piece.iter().copied()));
                }
                keys.write_pages((owner.key, TABLE), (rows, value_bytes), None, |piece, pages, state| {
                    let mut columns = Vec::new();
                    for (ty, number) in leading.iter().zip([owner.tag].into_iter().chain(repeat(0))) {
                        columns.push(cast(&Int64Array::from_value(number, piece.len()), ty)?);
                    }
                    columns.extend(blank.partial(&vec![0; piece.len()])?);
                    columns[leading.len() + column] =
                        values::pack(call.codec(), piece.iter().map(|&at| [evicted.get(at)].into_iter()))?;
                    state.write(TABLE, pages, &columns)
                })?;
                paged.push(owner);
            }
            Ok(())
        })?;
        Ok(paged)
    }

    pub fn summary(&mut self, groups: &[u32]) -> Result<Vec<ArrayRef>> {
        (0..self.calls.len()).filter_map(|call| self.paged(call, |paged| paged.summary(groups))).collect()
    }

    pub fn set_summary(&mut self, group: u32, summary: &[ArrayRef]) -> Result<()> {
        let mut summary = summary.iter();
        self.each_paged(|_, call| summary.next().map_or(Ok(()), |summary| call.set_summary(group, summary)))
    }
}
