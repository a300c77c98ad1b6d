//! Cuts a long partition of an `OVER` on updates into *blocks* of consecutive rows, so that a change reads only
//! the rows whose results it may change, and so that the others can stay on the disk.
//!
//! Each block has a *carry*: all that its results need to know of the rows before it. A change makes its block
//! *stale*. A flush computes a stale block from its carry, and makes the next block stale if that one's carry
//! then differs.
//!
//! A block can move to a page, together with all peers of its rows. New rows wait in memory for the flush that
//! brings their page back. Carries are derived from the rows, so they are stored only in the summary of a key
//! that has pages.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, ListArray, StructArray, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Int64Type};

use super::{RowPlace, UpdatingOver, UpdatingOverOperator};
use crate::error::Result;
use crate::function::{AggregateCall, AggregateFunction};
use crate::message::Batch;
use crate::operator::accumulator::{Accumulators, GroupUpdate, RetractionMode};
use crate::operator::over::position::{self, RowPosition};
use crate::state::{PAGE_BYTES, RowCodec, StateKeys, tree_size};

/// A block of narrow rows is cut to this many once it has twice as many.
#[cfg(not(test))]
fn narrow_block_rows() -> usize {
    256
}

#[cfg(test)]
fn narrow_block_rows() -> usize {
    super::BLOCK_ROWS.get()
}

/// The greatest offset of a `LAG` whose values fit in a carry.
const LONGEST_LAG: i64 = 256;
/// About how much memory a row takes besides its columns.
const INDEX_BYTES: usize = 256;
/// The numbers that a carry starts with.
const COUNTS: usize = 4;

/// The blocks of all long partitions in memory, each known by the place at which it starts.
pub(super) struct Blocks {
    /// Whether the carries of all calls are small. Otherwise no partition gets blocks.
    pub are_possible: bool,
    /// Whether a retraction knows its row's place, and so its page.
    pub may_page: bool,
    all: BTreeMap<RowPlace, Block>,
    pub stale: BTreeSet<RowPlace>,
    /// The blocks that start between two peers. The others start at the arrival 0.
    between_peers: BTreeSet<RowPlace>,
    /// These have one group, for the block that is being computed.
    aggregates: Accumulators,
    lags: Accumulators,
    carry_codec: RowCodec,
    /// The carry of no rows.
    blank: Vec<u8>,
    /// The partitions that have taken pages since rows were last evicted, and the size of those pages.
    loaded: BTreeSet<u32>,
    loaded_bytes: usize,
}

struct Block {
    carry: Vec<u8>,
    page: Option<u64>,
}

/// The place before all rows of a partition.
fn first_place(key: u32) -> RowPlace {
    (key, Arc::default(), 0)
}

fn places_of(key: u32) -> Range<RowPlace> {
    first_place(key)..first_place(key + 1)
}

fn number(value: i64) -> ArrayRef {
    Arc::new(Int64Array::from(vec![value]))
}

fn has_small_carry(call: &AggregateCall) -> bool {
    use AggregateFunction::*;
    match call.function {
        _ if call.distinct => false,
        Min | Max | FirstValue | LastValue | RowNumber | Rank | DenseRank => true,
        _ => call.is_total() || position::offset(call).is_some_and(|offset| offset >= -LONGEST_LAG),
    }
}

/// Exports a carry from the accumulators, and empties them. Their counts of rows are left out, since those would
/// differ after any change.
fn take_carry(counts: [i64; COUNTS], accumulators: [&mut Accumulators; 2]) -> Result<Vec<ArrayRef>> {
    let mut columns = counts.map(number).to_vec();
    for accumulators in accumulators {
        accumulators.resize(1);
        columns.extend(accumulators.partial(&[0])?.into_iter().skip(1));
        accumulators.clear(&[0]);
    }
    Ok(columns)
}

impl Blocks {
    pub fn new(UpdatingOver { over, retraction_key }: &UpdatingOver) -> Result<Self> {
        let are_possible = over.calls.iter().all(has_small_carry);
        let accumulators = |is_wanted: &dyn Fn(&AggregateCall) -> bool| {
            let calls = over.calls.iter().filter(|call| are_possible && is_wanted(call));
            Accumulators::new(&Vec::from_iter(calls.cloned()), RetractionMode::Inserts)
        };
        let mut aggregates = accumulators(&|call| over.accumulates(call))?;
        let mut lags = accumulators(&|call| call.function == AggregateFunction::Lag)?;
        let blank = take_carry([0; COUNTS], [&mut aggregates, &mut lags])?;
        let carry_codec = RowCodec::new(blank.iter().map(|column| column.data_type().clone()))?;
        let has_order = |columns: &Vec<usize>| over.order.iter().all(|key| columns.contains(&key.column));
        Ok(Self {
            are_possible,
            may_page: are_possible && retraction_key.as_ref().is_none_or(has_order),
            all: BTreeMap::new(),
            stale: BTreeSet::new(),
            between_peers: BTreeSet::new(),
            aggregates,
            lags,
            blank: carry_codec.encode(&blank)?.row(0).to_vec(),
            carry_codec,
            loaded: BTreeSet::new(),
            loaded_bytes: 0,
        })
    }

    pub fn size(&self) -> usize {
        tree_size::<(RowPlace, Block)>(self.all.len()) + self.all.len() * (self.blank.len() + 64)
    }

    /// Returns the start of the block that has a place, if its partition has blocks.
    pub fn containing(&self, place: &RowPlace) -> Option<RowPlace> {
        self.all
            .range(..=place)
            .next_back()
            .map(|(start, _)| start)
            .filter(|start| start.0 == place.0)
            .cloned()
    }

    pub fn is_paged(&self, start: &RowPlace) -> bool {
        self.all.get(start).is_some_and(|block| block.page.is_some())
    }

    /// Whether rows should be evicted before another page is taken.
    pub fn is_full(&self, keys: &StateKeys) -> bool {
        self.loaded_bytes > keys.page_budget()
    }

    /// Starts a block. Its carry is known once the block before it has been computed.
    fn add_stale(&mut self, start: RowPlace) {
        self.between_peers.extend((start.2 > 0).then(|| start.clone()));
        self.stale.insert(start.clone());
        self.all.insert(start, Block { carry: self.blank.clone(), page: None });
    }

    /// Joins a block to the one before it, and returns whether it was stale.
    fn remove(&mut self, start: &RowPlace) -> bool {
        self.all.remove(start);
        self.between_peers.remove(start);
        self.stale.remove(start)
    }

    pub fn clear(&mut self, key: u32) {
        if !self.all.is_empty() {
            let starts = Vec::from_iter(self.all.range(places_of(key)).map(|(start, _)| start.clone()));
            starts.iter().for_each(|start| _ = self.remove(start));
        }
    }

    /// Joins the blocks that divide peers, since the order of arrival by which they start is not stored.
    fn join_peers(&mut self, key: u32) {
        for start in Vec::from_iter(self.between_peers.range(places_of(key)).cloned()) {
            if self.remove(&start) {
                self.stale.extend(self.containing(&start));
            }
        }
    }
}

/// Moves a position on to the next set of peers. Here, `peers` counts only the sets that have ended.
fn end_peers(position: &mut RowPosition) {
    if position.index > position.before {
        (position.before, position.peers) = (position.index, position.peers + 1);
    }
}

impl UpdatingOverOperator {
    fn block_rows(&self) -> usize {
        (4 * PAGE_BYTES / self.rows.store.row_bytes()).clamp(1, narrow_block_rows())
    }

    /// Whether so many rows follow a change that their partition should get blocks.
    pub(super) fn is_far_from_end(&self, change: &RowPlace) -> bool {
        let mut later = self.sorted.range(change..).take_while(|(place, _)| place.0 == change.0);
        self.blocks.are_possible && later.nth(4 * narrow_block_rows()).is_some()
    }

    /// Makes a partition one stale block, unless it has blocks.
    pub(super) fn start_blocks(&mut self, key: u32) {
        if self.blocks.all.contains_key(&first_place(key)) {
            return;
        }
        let ids = self.sorted.range(places_of(key)).map(|(_, &id)| id);
        for id in Vec::from_iter(ids.filter(|&id| self.states[id as usize].is_retracted)) {
            self.remove_from_order(id);
        }
        self.first_changes.get_mut(key as usize).into_iter().for_each(|first| *first = None);
        self.accumulators.clear(&[key]);
        self.blocks.add_stale(first_place(key));
    }

    /// Returns the first rows of a block that are to stay in it, and the start of the next block. That block is
    /// new if this one has grown too long.
    fn cut(&mut self, start: &RowPlace) -> (Vec<u32>, Option<RowPlace>) {
        let end = first_place(start.0 + 1);
        let next = self.blocks.all.range(start..&end).nth(1).map(|(next, _)| next.clone());
        let rows = self.sorted.range(start..next.as_ref().unwrap_or(&end));
        let (least, mut ids) = (self.block_rows(), Vec::<u32>::new());
        let is_long = rows.clone().nth(2 * least).is_some();
        for (place, &id) in rows {
            let is_peer = ids.last().is_some_and(|&last| self.states[last as usize].order == place.1);
            if is_long
                && if is_peer { !self.sees_peers && ids.len() >= 2 * least } else { ids.len() >= least }
            {
                let next = (place.0, place.1.clone(), if is_peer { place.2 } else { 0 });
                self.blocks.add_stale(next.clone());
                return (ids, Some(next));
            }
            ids.push(id);
        }
        (ids, next)
    }

    /// Computes the results of a block that was stale, and queues the changes.
    pub(super) fn revise_block(&mut self, start: &RowPlace, keys: &mut StateKeys) -> Result<()> {
        keys.touch(start.0);
        self.page_in(start, keys)?;
        let (ids, next) = self.cut(start);
        #[cfg(test)]
        super::VISITED.set(super::VISITED.get() + ids.len());

        let Blocks { all, aggregates, lags, carry_codec, .. } = &mut self.blocks;
        let carry = carry_codec.decode([&all[start].carry[..]])?;
        let (counts, partials) = carry.split_at(COUNTS);
        let (of_aggregates, of_lags) = partials.split_at(aggregates.width() - 1);
        for (accumulators, partials) in [(&mut *aggregates, of_aggregates), (&mut *lags, of_lags)] {
            accumulators.merge(&[&[number(0)][..], partials].concat(), &GroupUpdate::each([0], 1))?;
        }
        let [index, before, peers, seen] =
            [0, 1, 2, 3].map(|at| counts[at].as_primitive::<Int64Type>().value(0));
        let (mut position, mut order) =
            (RowPosition { index, before, peers, seen, ..Default::default() }, &start.1);
        let (mut positions, mut steps, mut lag_steps) = (Vec::new(), Vec::new(), Vec::new());
        for peers in ids.chunk_by(|&a, &b| self.states[a as usize].order == self.states[b as usize].order) {
            let next = &self.states[peers[0] as usize].order;
            if std::mem::replace(&mut order, next) != next {
                end_peers(&mut position);
            }
            let first = positions.len() as u32;
            let adds =
                (first..first + peers.len() as u32).map(|row| GroupUpdate { group: 0, row, weight: 1 });
            for add in adds.clone() {
                position.seen += 1;
                positions.push(RowPosition { peers: position.peers + 1, ..position });
                position.index += 1;
                lag_steps.extend([add, GroupUpdate::read(0)]);
            }
            steps.extend(adds.chain(peers.iter().map(|_| GroupUpdate::read(0))));
        }
        if next.as_ref().is_some_and(|next| next.1 != *order) {
            end_peers(&mut position);
        }

        let batch = Batch::new(self.rows.store.gather(&ids, 0..self.over.arguments)?, ids.len());
        let steps = if self.sees_peers { &steps } else { &lag_steps };
        let mut accumulated = aggregates.run(&batch.columns, steps)?.into_iter();
        let mut lagged = lags.run(&batch.columns, &lag_steps)?.into_iter();
        let rows = Vec::from_iter(0..ids.len() as u32);
        let result = |call: &AggregateCall| {
            let values = match call.function {
                AggregateFunction::Lag => lagged.next(),
                _ => self.over.accumulates(call).then(|| accumulated.next()).flatten(),
            };
            position::result(call, values, &positions, &rows, &batch)
        };
        let results =
            self.result_codec.encode(&self.over.calls.iter().map(result).collect::<Result<Vec<_>>>()?)?;
        ids.iter().enumerate().for_each(|(row, &id)| self.set_results(id, results.row(row)));

        self.pass_on(position, next.as_ref())?;
        if ids.is_empty() {
            self.drop_block(start, next.as_ref(), keys);
        }
        Ok(())
    }

    /// Gives the `next` block its carry, without the counts that no call reads.
    fn pass_on(&mut self, position: RowPosition, next: Option<&RowPlace>) -> Result<()> {
        use AggregateFunction::{DenseRank, Rank, RowNumber};
        let has = |function| self.over.calls.iter().any(|call| call.function == function);
        let RowPosition { mut index, mut before, peers, seen, .. } = position;
        if !has(RowNumber) && !has(Rank) {
            (index, before) = ((index > before).into(), 0);
        }
        let counts = [index, before, if has(DenseRank) { peers } else { 0 }, seen.min(self.lookback as i64)];
        let Blocks { all, stale, aggregates, lags, carry_codec, .. } = &mut self.blocks;
        let carry = carry_codec.encode(&take_carry(counts, [aggregates, lags])?)?;
        if let Some(next) = next
            && let Some(block) = all.get_mut(next).filter(|block| block.carry != carry.row(0))
        {
            block.carry = carry.row(0).to_vec();
            stale.insert(next.clone());
        }
        Ok(())
    }

    /// Removes an empty block, unless its start is needed: as that of its partition, or of the next one's peers.
    fn drop_block(&mut self, start: &RowPlace, next: Option<&RowPlace>, keys: &mut StateKeys) {
        let key = start.0;
        if *start != first_place(key) && next.is_none_or(|next| next.2 == 0) {
            self.blocks.remove(start);
        }
        if self.rows.is_empty(key)
            && self.blocks.all.range(places_of(key)).all(|(_, block)| block.page.is_none())
        {
            self.blocks.clear(key);
            keys.forget_pages(key, 0);
        }
    }

    /// Brings back the rows of a block, if they are in a page.
    pub(super) fn page_in(&mut self, start: &RowPlace, keys: &mut StateKeys) -> Result<()> {
        let Some(page) = self.blocks.all.get_mut(start).and_then(|block| block.page.take()) else {
            return Ok(());
        };
        let (key, end) = (start.0, first_place(start.0 + 1));
        let next = self.blocks.all.range(start..&end).nth(1).map_or(&end, |(next, _)| next);
        let new = Vec::from_iter(self.sorted.range(start..next).map(|(_, &id)| id));
        for state in keys.take_pages(0, [(key, page)])? {
            self.blocks.loaded_bytes += state.rows.size() + state.rows.len * INDEX_BYTES;
            self.add_stored(&state, keys)?;
        }
        self.blocks.loaded.insert(key);
        // The new rows have arrived after their peers in the page, so they are inserted again.
        for ids in self.rows.store.batches(&new) {
            self.rows.stage(&Batch::new(self.rows.store.gather_all(ids)?, ids.len()))?;
            for (row, &old) in ids.iter().enumerate() {
                let (id, order) = (self.rows.insert(key, row), self.states[old as usize].order.clone());
                self.remove_from_order(old);
                self.rows.remove(old, keys);
                self.add_to_order(key, id, &order);
            }
        }
        Ok(())
    }

    /// Evicts the partitions that have taken pages. No changes may be queued, and no partition without blocks
    /// may have a retracted row.
    pub(super) fn evict_loaded(&mut self, keys: &mut StateKeys) -> Result<()> {
        self.blocks.loaded_bytes = 0;
        std::mem::take(&mut self.blocks.loaded).into_iter().try_for_each(|key| self.evict(key, keys))?;
        self.rows.store.sweep()
    }

    /// Moves the rows of a partition to pages, except for those that have no results yet.
    pub(super) fn evict(&mut self, key: u32, keys: &mut StateKeys) -> Result<()> {
        self.blocks.join_peers(key);
        let ids = self.sorted.range(places_of(key)).map(|(_, &id)| id);
        let ids = Vec::from_iter(ids.filter(|&id| self.emitted.get(id).is_some()));
        let (most, mut pages) = (2 * self.block_rows(), Vec::with_capacity(ids.len()));
        let (mut current, mut page, mut len) = (None, 0, 0);
        for peers in ids.chunk_by(|&a, &b| self.states[a as usize].order == self.states[b as usize].order) {
            let place = (key, self.states[peers[0] as usize].order.clone(), 0);
            // A partition that has become empty and has been filled again since it took pages has no blocks.
            let Some(mut start) = self.blocks.containing(&place) else { return Ok(()) };
            if current.as_ref() == Some(&start) && len >= most {
                self.blocks.stale.insert(std::mem::replace(&mut start, place));
                self.blocks.add_stale(start.clone());
            }
            if current.as_ref() != Some(&start) {
                (page, len) = (keys.next_page(key), 0);
                self.blocks.all.entry(start.clone()).and_modify(|block| block.page = Some(page));
                current = Some(start);
            }
            pages.extend(peers.iter().map(|&id| (page, id)));
            len += peers.len();
        }
        keys.write_pages((key, 0), (pages, self.rows.store.row_bytes()), None, |ids, pages, state| {
            self.rows.export_under(ids, pages, (state, 0), |ids| self.emitted_results(ids))
        })?;
        ids.into_iter().for_each(|id| self.forget(id, keys));
        Ok(())
    }

    /// Returns the summary of a partition. It lists for each block its page, whether it is stale, the sort key at
    /// which it starts, and its carry.
    pub(super) fn describe_blocks(&mut self, key: u32) -> Result<ArrayRef> {
        self.blocks.join_peers(key);
        let Blocks { all, stale, carry_codec, .. } = &self.blocks;
        let blocks = || all.range(places_of(key));
        let nulls = self.over.order.iter().map(|key| new_null_array(&self.over.types[key.column], 1));
        let nulls = self.order_codec.encode(&Vec::from_iter(nulls))?;
        let starts = blocks().map(|(start, _)| if start.1.is_empty() { nulls.row(0) } else { &start.1[..] });
        let pages = Int64Array::from_iter(blocks().map(|(_, block)| block.page.map(|page| page as i64)));
        let are_stale = BooleanArray::from(Vec::from_iter(blocks().map(|(start, _)| stale.contains(start))));
        let mut columns: Vec<ArrayRef> = vec![Arc::new(pages), Arc::new(are_stale)];
        columns.extend(self.order_codec.decode(starts)?);
        columns.extend(carry_codec.decode(blocks().map(|(_, block)| &block.carry[..]))?);

        let field = |name: String, ty: &DataType| Arc::new(Field::new(name, ty.clone(), true));
        let fields = columns.iter().enumerate().map(|(at, column)| field(at.to_string(), column.data_type()));
        let blocks = StructArray::try_new(fields.collect(), columns, None)?;
        let (item, offsets) =
            (field("item".to_owned(), blocks.data_type()), OffsetBuffer::from_lengths([blocks.len()]));
        Ok(Arc::new(ListArray::try_new(item, offsets, Arc::new(blocks), None)?))
    }

    /// Takes over what [`Self::describe_blocks`] returned.
    pub(super) fn recall_blocks(&mut self, key: u32, summary: &ArrayRef) -> Result<()> {
        let blocks = summary.as_list::<i32>().value(0);
        let columns = blocks.as_struct().columns();
        let (starts, carries) = columns[2..].split_at(self.over.order.len());
        let (starts, carries) = (self.order_codec.encode(starts)?, self.blocks.carry_codec.encode(carries)?);
        for (row, page) in columns[0].as_primitive::<Int64Type>().iter().enumerate() {
            let start = if row == 0 { first_place(key) } else { (key, starts.row(row).into(), 0) };
            self.blocks.stale.extend(columns[1].as_boolean().value(row).then(|| start.clone()));
            let block = Block { carry: carries.row(row).to_vec(), page: page.map(|page| page as u64) };
            self.blocks.all.insert(start, block);
        }
        self.first_changes
            .get_mut(key as usize)
            .into_iter()
            .filter(|_| !blocks.is_empty())
            .for_each(|first| *first = None);
        Ok(())
    }
}
