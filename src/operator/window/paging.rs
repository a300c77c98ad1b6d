//! Moves the state of one very large key of a window aggregate to pages, until the watermark needs it.
//!
//! Partial results can be merged at any time, so a new row seldom reads a page. It starts its slice or its session
//! afresh, and the fragments meet before their window is emitted. Slices and sessions are both *spans* here, and a
//! page has rows of the operator's one table. There are two kinds:
//!
//! - A key with very many spans has pages of whole spans, which come back in the order of their times.
//! - A span with very many values has a page for each [part](Accumulators::take_parts) of them at each spill.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, Int64Array};
use arrow::datatypes::DataType;

use crate::error::Result;
use crate::operator::Aggregation;
use crate::operator::accumulator::{Accumulators, GroupUpdate, PARTS};
use crate::state::{PAGE_BYTES, StateKeys, StateRows, tree_size};

const TABLE: usize = 0;
/// The summary of a key lists its pages, each as four 8-byte numbers: its time, its number, its last time, and its
/// part or else this.
const WHOLE: i64 = -1;
pub(super) const SUMMARY: DataType = DataType::Binary;

/// A group of the accumulators, with the first and the last window of its slice, or the bounds of its session.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub group: u32,
    pub from: i64,
    pub to: i64,
}

/// The pages of the keys that are in memory.
pub(super) struct WindowPages {
    aggregation: Aggregation,
    keys: HashMap<u32, KeyPages>,
}

/// Each page is listed under the earliest `from` of its spans, and its number.
#[derive(Default)]
struct KeyPages {
    /// The latest `to` of each page's spans.
    spans: BTreeMap<(i64, u64), i64>,
    /// The part whose values each page has.
    values: BTreeMap<(i64, u64), i64>,
}

/// The columns of a table that starts with the times of some spans and their partial results. Any other is 0.
fn rows(spans: &[Span], partials: Vec<ArrayRef>, width: usize) -> Vec<ArrayRef> {
    let column =
        |of: fn(&Span) -> i64| Arc::new(Int64Array::from_iter_values(spans.iter().map(of))) as ArrayRef;
    let mut columns = [vec![column(|span| span.from), column(|span| span.to)], partials].concat();
    columns.resize(width, column(|_| 0));
    columns
}

impl WindowPages {
    pub fn new(aggregation: &Aggregation) -> Self {
        Self { aggregation: aggregation.clone(), keys: HashMap::new() }
    }

    /// Moves the values of each of a key's spans that has more than `least` bytes of them.
    pub fn move_values(
        &mut self,
        (id, spans): (u32, &[Span]),
        least: usize,
        accumulators: &mut Accumulators,
        keys: &mut StateKeys,
    ) -> Result<()> {
        for &span in spans {
            let (bytes, width) = (accumulators.value_bytes(span.group), keys.table_types[TABLE].len());
            if bytes <= least.max(PAGE_BYTES) {
                continue;
            }
            let parts = accumulators.take_parts(span.group, &mut self.aggregation.accumulators()?)?;
            let pages = Vec::from_iter((0..PARTS).map(|part| (keys.next_page(id), part)));
            let listed = pages.iter().map(|&(number, part)| ((span.from, number), part as i64));
            self.keys.entry(id).or_default().values.extend(listed);
            keys.write_pages((id, TABLE), (pages, bytes / PARTS), None, |piece, pages, state| {
                piece.iter().zip(pages).try_for_each(|(&part, &page)| {
                    let part = parts.iter().map(|column| column.slice(part, 1)).collect();
                    state.write(TABLE, &[page], &rows(&[span], part, width))
                })
            })?;
        }
        Ok(())
    }

    /// Writes a key's spans to pages if they have more than `least` bytes, at `span_bytes` each. Returns whether it
    /// has, in which case the caller must drop them.
    pub fn move_spans(
        &mut self,
        (id, spans): (u32, &mut [Span]),
        (least, span_bytes): (usize, usize),
        accumulators: &mut Accumulators,
        keys: &mut StateKeys,
    ) -> Result<bool> {
        let (per_page, width) =
            (1 + PAGE_BYTES.min(least) / span_bytes.max(1), keys.table_types[TABLE].len());
        if spans.len() <= per_page || spans.len() * span_bytes <= least {
            return Ok(false);
        }
        spans.sort_by_key(|span| span.from);
        let (listed, mut numbered) = (&mut self.keys.entry(id).or_default().spans, Vec::new());
        for page in spans.chunks(per_page) {
            let number = keys.next_page(id);
            listed.insert((page[0].from, number), page.iter().map(|span| span.to).fold(i64::MIN, i64::max));
            numbered.extend(page.iter().map(|&span| (number, span)));
        }
        keys.write_pages((id, TABLE), (numbered, span_bytes), None, |spans, pages, state| {
            let partials = accumulators.partial(&Vec::from_iter(spans.iter().map(|span| span.group)))?;
            state.write(TABLE, pages, &rows(spans, partials, width))
        })?;
        Ok(true)
    }

    /// The earliest `from` of the spans that a key has in pages.
    pub fn due(&self, id: u32) -> Option<i64> {
        Some(self.keys.get(&id)?.spans.first_key_value()?.0.0)
    }

    /// How many of a key's pages of spans are due by `horizon`.
    pub fn count_due(&self, id: u32, horizon: i64) -> usize {
        self.keys.get(&id).map_or(0, |pages| pages.spans.range(..=(horizon, u64::MAX)).count())
    }

    /// The earliest such time of all keys with its key, unless it is after `horizon`.
    pub fn next_due(&self, horizon: i64) -> Option<(i64, u32)> {
        self.keys.keys().filter_map(|&id| Some((self.due(id)?, id))).min().filter(|&(due, _)| due <= horizon)
    }

    /// Takes the pages that may have spans of a key within `times`. The caller must import their rows.
    pub fn take_spans(
        &mut self,
        id: u32,
        times: RangeInclusive<i64>,
        keys: &mut StateKeys,
    ) -> Result<Vec<StateRows>> {
        let Some(pages) = self.keys.get_mut(&id) else { return Ok(Vec::new()) };
        let taken = pages.spans.extract_if(..=(*times.end(), u64::MAX), |_, to| *to >= *times.start());
        let rows = keys.take_pages(TABLE, taken.map(|((_, number), _)| (id, number)))?;
        self.settle(id, keys);
        Ok(rows)
    }

    /// Takes the pages that some input rows may fall into, if a call depends on the order of arrival. Fragments
    /// would come back in any order, so then there must be none. Each row is its key and its two times.
    pub fn take_for_input(
        &mut self,
        rows: impl Iterator<Item = (u32, i64, i64)>,
        keys: &mut StateKeys,
    ) -> Result<Vec<StateRows>> {
        if self.keys.is_empty() || !self.aggregation.depends_on_order() {
            return Ok(Vec::new());
        }
        let (mut reach, mut taken) = (BTreeMap::<u32, (i64, i64)>::new(), Vec::new());
        for (id, from, to) in rows.filter(|(id, ..)| self.keys.contains_key(id)) {
            let times = reach.entry(id).or_insert((from, to));
            *times = (times.0.min(from), times.1.max(to));
        }
        for (id, (from, to)) in reach {
            taken.extend(self.take_spans(id, from..=to, keys)?);
        }
        Ok(taken)
    }

    /// Makes a span that is complete ready to be evaluated, if any of its values are in pages.
    pub fn complete(
        &mut self,
        id: u32,
        span: Span,
        accumulators: &mut Accumulators,
        keys: &mut StateKeys,
    ) -> Result<()> {
        let Some(pages) = self.keys.get_mut(&id) else { return Ok(()) };
        let mut pages =
            Vec::from_iter(pages.values.extract_if((span.from, 0)..=(span.to, u64::MAX), |_, _| true));
        if pages.is_empty() {
            return Ok(());
        }
        pages.sort_unstable_by_key(|&(_, part)| part);
        let mut part = self.aggregation.accumulators()?;
        let rest = accumulators.take_parts(span.group, &mut part)?;
        // Each spill has written a page for every part.
        for (row, pages) in pages.chunk_by(|a, b| a.1 == b.1).enumerate() {
            let first = GroupUpdate::each([0], 1);
            part.merge(&Vec::from_iter(rest.iter().map(|column| column.slice(row, 1))), &first)?;
            for &((_, number), _) in pages {
                for page in keys.take_pages(TABLE, [(id, number)])? {
                    part.merge(&page.rows.columns[2..], &GroupUpdate::each(vec![0; page.rows.len], 1))?;
                }
            }
            accumulators.add_part(span.group, &mut part)?;
            part.clear(&[0]);
        }
        self.settle(id, keys);
        Ok(())
    }

    fn settle(&mut self, id: u32, keys: &mut StateKeys) {
        keys.touch(id);
        if self.keys.get(&id).is_some_and(|pages| pages.spans.is_empty() && pages.values.is_empty()) {
            self.keys.remove(&id);
            keys.drop_pages(id);
        }
    }

    pub fn size(&self) -> usize {
        tree_size::<[i64; 3]>(self.keys.values().map(|pages| pages.spans.len() + pages.values.len()).sum())
    }

    pub fn export_summary(&self, id: u32) -> Vec<ArrayRef> {
        let numbers = self.keys.get(&id).into_iter().flat_map(|KeyPages { spans, values }| {
            let spans = spans.iter().map(|(&(from, number), &to)| [from, number as i64, to, WHOLE]);
            spans.chain(values.iter().map(|(&(from, number), &part)| [from, number as i64, from, part]))
        });
        let bytes = Vec::from_iter(numbers.flatten().flat_map(i64::to_le_bytes));
        vec![Arc::new(BinaryArray::from_iter_values([bytes]))]
    }

    pub fn import_summary(&mut self, id: u32, summary: &[ArrayRef]) {
        let (words, pages) =
            (summary[0].as_binary::<i32>().value(0).as_chunks::<8>().0, self.keys.entry(id).or_default());
        for page in words.as_chunks::<4>().0 {
            match page.map(i64::from_le_bytes) {
                [from, number, to, WHOLE] => pages.spans.insert((from, number as u64), to),
                [from, number, _, part] => pages.values.insert((from, number as u64), part),
            };
        }
    }
}
