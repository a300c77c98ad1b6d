//! Aggregates `TUMBLE`, `HOP` and `CUMULATE` windows. It merges the partial results of slices, and emits each
//! window when it is complete. A slice is the rows of one key that belong to the same range of windows.
//!
//! Where windows overlap, each key has a running total. A slice is added to the total for its first window
//! and subtracted after its last, so its cost does not depend on how many windows it is in. If a call depends on
//! the order of its values, a total has its slices in the order of their last windows, and then of their first.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{DataType, Int64Type};
use async_trait::async_trait;

use super::WindowGrid;
use super::grid::WindowRange;
use super::paging::{SUMMARY, Span, WindowPages};
use super::slice_table::SliceTable;
use crate::error::Result;
use crate::message::{BATCH_ROWS, Batch, MIN_WATERMARK, batch_bytes, rows_per_batch};
use crate::operator::accumulator::{Accumulators, GroupUpdate};
use crate::operator::keyed::{KeyedFactory, KeyedOperator};
use crate::operator::time::lateness;
use crate::operator::{Aggregation, Calendar, OperatorOutput};
use crate::state::{StateKeys, StateRows, StateSchema, StateWriter, TableKey, occupied_bytes, tree_size};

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
    depends_on_order: bool,
    /// Whether the totals may come to hold a copy of every slice's values, with no chance to spill meanwhile.
    copies_values: bool,
    slices: SliceTable,
    pages: WindowPages,
    /// The running totals, whose groups are the ids of the keys.
    totals: Accumulators,
    /// For each key, the number of slices in its total.
    members: Vec<u32>,
    /// The keys that have a total.
    totalled: Vec<u32>,
    /// The slices whose first window has not been emitted yet, by the end of that window.
    waiting: BTreeMap<i64, Vec<u32>>,
    /// The slices that are in a total, by the end of their last window. Cumulating windows lose all their
    /// slices at once, so their lists here stay empty.
    active: BTreeMap<i64, Vec<u32>>,
    /// The end of the next window to emit, while any slice is active.
    next: i64,
    /// Small results that wait to share a batch.
    results: Vec<Batch>,
    watermark: i64,
}

impl KeyedFactory for WindowAggregate {
    /// The table has the slices in the layout of the input, each with the windows that it has yet to be
    /// emitted in. A cumulating total is stored as one slice, in place of those that were merged into it.
    fn schema(&self) -> Result<StateSchema> {
        let (number, partials) = ([DataType::Int64], self.aggregation.partial_types()?);
        let schema = StateSchema {
            summary: vec![SUMMARY],
            ..StateSchema::with_leading_key(&self.aggregation.keys, None)
        };
        Ok(schema
            .table(TableKey::Prefix, &[&number, &number, &partials, &number])
            .blanks(3, &self.aggregation.blanks()?[0]))
    }

    fn awaits_watermark(&self) -> bool {
        true
    }

    fn build(&self) -> Result<Box<dyn KeyedOperator>> {
        let Self { aggregation, grid, calendar, set } = self;
        let aggregation = &aggregation.keeping_entries_unless(|can| can.merges || !grid.overlaps());
        // The state of a slice cannot be taken out of that of a user's function, so a sliding total keeps it apart.
        let totals = aggregation.keeping_entries_unless(|_| grid.cumulates);
        let totals = Aggregation { retracts: aggregation.retracts || !grid.cumulates, ..totals };
        Ok(Box::new(WindowAggregateOperator {
            grid: *grid,
            calendar: *calendar,
            set: *set,
            width: aggregation.keys.len(),
            depends_on_order: aggregation.depends_on_order(),
            copies_values: grid.overlaps()
                && !grid.cumulates
                && aggregation.calls.iter().any(|call| call.distinct || !call.is_total()),
            slices: SliceTable::new(aggregation.accumulators()?),
            pages: WindowPages::new(aggregation),
            totals: totals.accumulators()?,
            members: Vec::new(),
            totalled: Vec::new(),
            waiting: BTreeMap::new(),
            active: BTreeMap::new(),
            next: MIN_WATERMARK,
            results: Vec::new(),
            watermark: MIN_WATERMARK,
        }))
    }
}

impl WindowAggregateOperator {
    /// Merges partial results into slices. `columns` are those after the keys, and `range_of` is given the
    /// windows of each row, and returns those that it counts in.
    fn merge(
        &mut self,
        columns: &[ArrayRef],
        ids: &[u32],
        mut range_of: impl FnMut(usize, WindowRange) -> Option<WindowRange>,
    ) -> Result<()> {
        let [firsts, lasts] = [0, 1].map(|column| columns[column].as_primitive::<Int64Type>().values());
        let mut steps = Vec::with_capacity(ids.len());
        for (row, &key) in ids.iter().enumerate() {
            let Some(range) = range_of(row, WindowRange { first: firsts[row], last: lasts[row] }) else {
                continue;
            };
            let (group, new) = self.slices.insert(key, range);
            if new {
                self.waiting.entry(range.first).or_default().push(group);
            }
            steps.push(GroupUpdate { group, row: row as u32, weight: 1 });
        }
        self.slices.make_room();
        self.slices.accumulators.merge(&columns[2..], &steps)
    }

    fn next_end(&self) -> Option<i64> {
        if self.active.is_empty() { self.waiting.keys().next().copied() } else { Some(self.next) }
    }

    fn has_total(&self, key: u32) -> bool {
        self.members.get(key as usize).is_some_and(|&members| members > 0)
    }

    /// Emits the window that ends at `end`, and drops the slices for which it was the last.
    async fn fire(&mut self, end: i64, keys: &mut StateKeys, out: &mut OperatorOutput<'_>) -> Result<()> {
        let mut slices = self.waiting.remove(&end).unwrap_or_default();
        if !self.grid.overlaps() {
            for &slice in &slices {
                let id = self.slices.key(slice);
                keys.touch(id);
                if keys.is_paged(id) {
                    self.pages.complete(id, self.span(slice), &mut self.slices.accumulators, keys)?;
                }
            }
            self.emit(slices.clone(), end, keys, out).await?;
            self.slices.remove(&slices);
            return Ok(());
        }
        self.members.resize(keys.id_bound(), 0);
        self.totals.resize(keys.id_bound());
        let mut disordered = BTreeSet::new();
        if self.depends_on_order {
            slices.sort_by_key(|&slice| self.slices.range(slice).last);
            let newest = self.active.keys().next_back().copied();
            let late = slices.iter().take_while(|&&slice| Some(self.slices.range(slice).last) < newest);
            disordered.extend(late.map(|&slice| self.slices.key(slice)));
        }
        let most = rows_per_batch(self.slices.mean_size());
        slices.chunks(most).try_for_each(|slices| self.add(slices))?;
        disordered.into_iter().try_for_each(|key| self.rebuild_total(key, end))?;
        self.totalled.iter().for_each(|&key| keys.touch(key));
        self.emit(self.totalled.clone(), end, keys, out).await?;
        self.next = end + self.grid.step;
        let Some(leaving) = self.active.remove(&end) else { return Ok(()) };
        if self.grid.cumulates {
            self.totalled.iter().for_each(|&key| self.members[key as usize] = 0);
        }
        leaving.chunks(most).try_for_each(|slices| self.subtract(slices))?;
        let emptied: Vec<u32> =
            self.totalled.extract_if(.., |key| self.members[*key as usize] == 0).collect();
        self.totals.clear(&emptied);
        Ok(())
    }

    fn add(&mut self, slices: &[u32]) -> Result<()> {
        let totals: Vec<u32> = slices.iter().map(|&slice| self.slices.key(slice)).collect();
        for (&slice, &key) in slices.iter().zip(&totals) {
            self.totalled.extend((self.members[key as usize] == 0).then_some(key));
            self.members[key as usize] += 1;
            let active = self.active.entry(self.slices.range(slice).last).or_default();
            active.extend((!self.grid.cumulates).then_some(slice));
        }
        self.totals.merge(&self.slices.accumulators.partial(slices)?, &GroupUpdate::each(totals, 1))?;
        if self.grid.cumulates {
            self.slices.remove(slices);
        }
        Ok(())
    }

    /// Adds up a key's total for the window that ends at `end` again, with its slices in their order.
    fn rebuild_total(&mut self, key: u32, end: i64) -> Result<()> {
        let range = |&slice: &u32| self.slices.range(slice);
        let mut slices = Vec::from_iter(self.slices.of(key).filter(|slice| range(slice).first <= end));
        slices.sort_unstable_by_key(|slice| (range(slice).last, range(slice).first));
        self.totals.clear(&[key]);
        let updates = GroupUpdate::each(vec![key; slices.len()], 1);
        self.totals.merge(&self.slices.accumulators.partial(&slices)?, &updates)
    }

    /// A total that loses its last slice is left for the caller to clear.
    fn subtract(&mut self, leaving: &[u32]) -> Result<()> {
        leaving.iter().for_each(|&slice| self.members[self.slices.key(slice) as usize] -= 1);
        let shrunk = leaving.iter().map(|&slice| (slice, self.slices.key(slice)));
        let (slices, totals): (Vec<u32>, Vec<u32>) = shrunk.filter(|&(_, key)| self.has_total(key)).unzip();
        self.totals.merge(&self.slices.accumulators.partial(&slices)?, &GroupUpdate::each(totals, -1))?;
        self.slices.remove(leaving);
        Ok(())
    }

    /// `groups` are totals if the windows overlap, and otherwise slices.
    async fn emit(
        &mut self,
        mut groups: Vec<u32>,
        end: i64,
        keys: &StateKeys,
        out: &mut OperatorOutput<'_>,
    ) -> Result<()> {
        let overlaps = self.grid.overlaps();
        let accumulators = if overlaps { &self.totals } else { &self.slices.accumulators };
        groups.retain(|&group| accumulators.rows(group) > 0);
        let owners =
            Vec::from_iter(groups.iter().map(|&group| if overlaps { group } else { self.slices.key(group) }));
        let mut groups = &groups[..];
        for owners in keys.batches(&owners, accumulators.size()) {
            let accumulators = if overlaps { &mut self.totals } else { &mut self.slices.accumulators };
            let (mut columns, len) = (keys.columns(owners.iter().copied())?, owners.len());
            columns.extend(accumulators.evaluate(groups.split_off(..len).unwrap_or_default())?);
            columns.extend(self.calendar.columns(vec![self.grid.start(end); len], vec![end; len]));
            self.results.push(Batch::new(columns, len));
            let [rows, bytes] =
                [|batch: &Batch| batch.len, Batch::size].map(|of| self.results.iter().map(of).sum::<usize>());
            if self.results.len() >= 64 || rows >= BATCH_ROWS / 2 || bytes >= batch_bytes() {
                self.send(out).await?;
            }
        }
        Ok(())
    }

    async fn send(&mut self, out: &mut OperatorOutput<'_>) -> Result<()> {
        if self.results.len() > 1 && self.results.iter().all(|batch| batch.len < BATCH_ROWS / 2) {
            self.results = vec![Batch::concat(&self.results)?];
        }
        for batch in std::mem::take(&mut self.results) {
            out.push(batch).await?;
        }
        Ok(())
    }

    fn span(&self, slice: u32) -> Span {
        let WindowRange { first, last } = self.slices.range(slice);
        Span { group: slice, from: first, to: last }
    }

    /// The windows that a slice has yet to be emitted in.
    fn remaining(&self, slice: u32) -> WindowRange {
        let (range, next) =
            (self.slices.range(slice), if self.active.is_empty() { MIN_WATERMARK } else { self.next });
        WindowRange { first: range.first.max(next), ..range }
    }
}

/// Writes groups of `accumulators` as slices. Each comes with its key and its range.
fn write_slices(
    slices: &[(u32, u32, WindowRange)],
    accumulators: &mut Accumulators,
    state: &mut StateWriter,
) -> Result<()> {
    for slices in slices.chunks(BATCH_ROWS) {
        let (groups, keys, firsts, lasts): (Vec<u32>, Vec<u32>, Vec<i64>, Vec<i64>) =
            slices.iter().map(|&(group, key, range)| (group, key, range.first, range.last)).collect();
        let mut columns = [firsts, lasts].map(|ends| Arc::new(Int64Array::from(ends)) as ArrayRef).to_vec();
        columns.extend(accumulators.partial(&groups)?);
        columns.push(Arc::new(Int64Array::from_value(0, keys.len())));
        state.write(0, &keys, &columns)?;
    }
    Ok(())
}

#[async_trait]
impl KeyedOperator for WindowAggregateOperator {
    async fn process(
        &mut self,
        _: usize,
        batch: Batch,
        ids: &[u32],
        keys: &mut StateKeys,
        out: &mut OperatorOutput<'_>,
    ) -> Result<()> {
        let numbers = |column: usize| batch.columns[column].as_primitive::<Int64Type>().values();
        let (firsts, lasts) = (numbers(self.width), numbers(self.width + 1));
        let rows = ids.iter().enumerate().map(|(row, &id)| (id, firsts[row], lasts[row]));
        self.pages.take_for_input(rows, keys)?.into_iter().try_for_each(|rows| self.import(0, rows, keys))?;
        let (changes, sets) = (numbers(batch.columns.len() - 1), self.set.map(numbers));
        let (grid, open_from) = (self.grid, self.horizon(batch.watermark_floor.max(self.watermark)));
        self.merge(&batch.columns[self.width..], ids, |row, range| {
            let open = grid.ending_after(range, open_from);
            if open.is_none() && sets.is_none_or(|sets| sets[row] == 0) {
                out.late(changes[row] as u64, lateness(open_from.max(range.first - 1), range.last));
            }
            open
        })
    }

    async fn advance_watermark(
        &mut self,
        watermark: i64,
        keys: &mut StateKeys,
        out: &mut OperatorOutput<'_>,
    ) -> Result<i64> {
        self.watermark = watermark;
        let open_from = self.horizon(watermark);
        loop {
            let page = self.pages.next_due(open_from);
            let in_memory = page.map_or(open_from, |(first, _)| first - 1);
            while let Some(end) = self.next_end().filter(|&end| end <= in_memory) {
                self.fire(end, keys, out).await?;
            }
            let Some((first, id)) = page else { return self.send(out).await.map(|()| watermark) };
            for rows in self.pages.take_spans(id, first..=first, keys)? {
                self.import(0, rows, keys)?;
            }
        }
    }

    fn due(&self, id: u32) -> Option<i64> {
        let firsts = self.slices.of(id).map(|slice| self.remaining(slice).first);
        firsts.chain(self.has_total(id).then_some(self.next)).chain(self.pages.due(id)).min()
    }

    fn pages_due(&self, id: u32, horizon: i64) -> usize {
        self.pages.count_due(id, horizon)
    }

    fn horizon(&self, watermark: i64) -> i64 {
        self.calendar.open_from(watermark)
    }

    fn is_empty(&self, id: u32) -> bool {
        self.slices.of(id).next().is_none() && !self.has_total(id)
    }

    fn state_bytes(&self) -> usize {
        let schedule = tree_size::<(i64, Vec<u32>)>(self.waiting.len() + self.active.len());
        let copies = if self.copies_values { self.slices.accumulators.size() } else { 0 };
        self.slices.size()
            + self.totals.size().max(copies)
            + self.pages.size()
            + 2 * occupied_bytes(&self.members)
            + schedule
    }

    fn export(&mut self, ids: &[u32], state: &mut StateWriter) -> Result<()> {
        if let Some(&last) = self.active.keys().next().filter(|_| self.grid.cumulates) {
            let totals = ids.iter().filter(|&&key| self.has_total(key));
            let totals =
                Vec::from_iter(totals.map(|&key| (key, key, WindowRange { first: self.next, last })));
            write_slices(&totals, &mut self.totals, state)?;
        }
        let mut slices: Vec<u32> = ids.iter().flat_map(|&key| self.slices.of(key)).collect();
        slices.sort_by_key(|&slice| self.slices.range(slice).first);
        let slices = Vec::from_iter(
            slices.into_iter().map(|slice| (slice, self.slices.key(slice), self.remaining(slice))),
        );
        write_slices(&slices, &mut self.slices.accumulators, state)
    }

    /// A slice that is in a total must stay, and so must the values of one that will be. A total that was loaded
    /// looks like slices that wait. If order matters, those must not follow a page with later rows of their window.
    fn page_out(&mut self, least: usize, keys: &mut StateKeys) -> Result<()> {
        for id in Vec::from_iter(keys.changed()) {
            let paged = self.pages.due(id).filter(|_| self.depends_on_order);
            let waits = |&slice: &u32| {
                let range = self.slices.range(slice);
                self.remaining(slice) == range && Some(range.first) != paged
            };
            let mut spans = Vec::from_iter(self.slices.of(id).filter(waits).map(|slice| self.span(slice)));
            if !self.grid.overlaps() {
                self.pages.move_values((id, &spans[..]), least, &mut self.slices.accumulators, keys)?;
            }
            let sizes = (least, self.slices.mean_size());
            if self.pages.move_spans((id, &mut spans[..]), sizes, &mut self.slices.accumulators, keys)? {
                self.slices.remove(&Vec::from_iter(spans.iter().map(|span| span.group)));
            }
        }
        Ok(())
    }

    fn export_summary(&mut self, id: u32) -> Result<Vec<ArrayRef>> {
        Ok(self.pages.export_summary(id))
    }

    fn import_summary(&mut self, id: u32, summary: &[ArrayRef], _: &StateKeys) -> Result<()> {
        self.pages.import_summary(id, summary);
        Ok(())
    }

    fn import(&mut self, _: usize, state: StateRows, _: &mut StateKeys) -> Result<()> {
        self.merge(&state.rows.columns, &state.keys, |_, range| Some(range))
    }
}
