//! Keeps the rows of very large keys in pages that are ordered by time, for operators that find rows by their
//! time or let them wait for the watermark.
//!
//! Each spill sorts the rows that a key has in memory, and cuts them into pages. The pages of different spills
//! overlap as far as the input is out of order. A *directory* of each key, which is its summary, has the first
//! and the last time of each page.
//!
//! Rows of one time are in order of arrival if they are sorted by the numbers of their pages, and then by their
//! places in those. Rows in memory have arrived after all rows of the same time in pages.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray};

use super::time::millis;
use crate::error::Result;
use crate::message::Batch;
use crate::state::{PAGE_BYTES, StateKeys, StateRows, StateWriter};

/// The directories of one table, for the keys in memory.
pub(super) struct TimePages {
    table: usize,
    /// The column of the table that has each row's time.
    column: usize,
    directories: BTreeMap<u32, Directory>,
}

#[derive(Default)]
struct Directory {
    /// The pages of a key, ordered by [`TimePage::start`].
    pages: Vec<TimePage>,
    last_time: Option<i64>,
}

impl Directory {
    fn new(mut pages: Vec<TimePage>) -> Self {
        pages.sort_by_key(TimePage::start);
        Self { last_time: pages.iter().map(|page| page.last).max(), pages }
    }
}

#[derive(Clone, Copy)]
pub(super) struct TimePage {
    pub first: i64,
    pub last: i64,
    pub number: u64,
    /// A wall-clock time after which none of its rows was stamped.
    written: i64,
}

/// A page that has been read.
pub(super) struct OpenPage {
    pub page: TimePage,
    pub state: StateRows,
    pub times: Vec<i64>,
    /// The rows that it still has, by their places in `state`.
    pub rows: Vec<usize>,
}

/// Removes the rows of a key up to some time from its pages, in order. It holds only the pages that overlap.
pub(super) struct PageDrain {
    id: u32,
    through: i64,
    /// The pages that are yet to be read, from the last to the first.
    unread: Vec<TimePage>,
    open: Vec<OpenPage>,
}

impl TimePage {
    /// Where its first row stands among the rows of all pages.
    pub fn start(&self) -> (i64, u64) {
        (self.first, self.number)
    }
}

/// How many pages an operator should read before it handles their rows.
pub(super) fn pages_per_step(keys: &StateKeys) -> usize {
    (keys.page_budget() / PAGE_BYTES).clamp(1, 32)
}

impl TimePages {
    pub fn new(table: usize, column: usize) -> Self {
        Self { table, column, directories: BTreeMap::new() }
    }

    pub fn of(&self, id: u32) -> &[TimePage] {
        self.directories.get(&id).map_or(&[], |directory| &directory.pages[..])
    }

    pub fn first_time(&self, id: u32) -> Option<i64> {
        self.of(id).first().map(|page| page.first)
    }

    pub fn last_time(&self, id: u32) -> Option<i64> {
        self.directories.get(&id)?.last_time
    }

    /// How many pages of a key have a row up to the time `through`.
    pub fn count_through(&self, id: u32, through: i64) -> usize {
        self.of(id).partition_point(|page| page.first <= through)
    }

    /// The keys that have a row in their pages whose time `is_due`.
    pub fn due_keys(&self, is_due: impl Fn(i64) -> bool) -> Vec<u32> {
        self.directories.keys().copied().filter(|&id| self.first_time(id).is_some_and(&is_due)).collect()
    }

    pub fn size(&self) -> usize {
        self.directories.values().map(|directory| size_of_val(&directory.pages[..])).sum()
    }

    /// Writes rows to new pages. They are given in order of arrival, each as its time and its id. `export` is
    /// that of [`StateKeys::write_pages`].
    pub fn write(
        &mut self,
        id: u32,
        (mut rows, row_bytes): (Vec<(i64, u32)>, usize),
        keys: &mut StateKeys,
        export: impl FnMut(&[u32], &[u32], &mut StateWriter) -> Result<()>,
    ) -> Result<()> {
        rows.sort_by_key(|&(time, _)| time);
        let (mut pages, mut numbered) = (Vec::new(), Vec::with_capacity(rows.len()));
        for rows in rows.chunks(PAGE_BYTES.min(keys.page_budget()).div_ceil(row_bytes).max(2)) {
            let (first, last, number) = (rows[0].0, rows[rows.len() - 1].0, keys.next_page(id));
            pages.push(TimePage { first, last, number, written: keys.now });
            numbered.extend(rows.iter().map(|&(_, row)| (number, row)));
        }
        keys.write_pages((id, self.table), (numbered, row_bytes), None, export)?;
        self.change(id, keys, |directory| directory.extend(pages));
        Ok(())
    }

    fn change(&mut self, id: u32, keys: &mut StateKeys, change: impl FnOnce(&mut Vec<TimePage>)) {
        let mut pages = self.directories.remove(&id).unwrap_or_default().pages;
        change(&mut pages);
        keys.touch(id);
        if pages.is_empty() {
            keys.forget_pages(id, self.table);
        } else {
            self.directories.insert(id, Directory::new(pages));
        }
    }

    /// Reads a page, which stays where it is.
    pub fn open(&self, id: u32, page: TimePage, keys: &mut StateKeys) -> Result<OpenPage> {
        let state = keys.read_page((id, self.table), page.number)?;
        let times = millis(&state.rows.columns[self.column])?.values().to_vec();
        Ok(OpenPage { page, rows: Vec::from_iter(0..times.len()), state, times })
    }

    /// Writes pages again, each with only the rows that it still has.
    pub fn put_back(&mut self, id: u32, mut open: Vec<OpenPage>, keys: &mut StateKeys) -> Result<()> {
        let (mut pages, mut rows, mut row_bytes) = (Vec::new(), Vec::new(), 1);
        for (source, OpenPage { page, state, times, rows: kept }) in open.iter().enumerate() {
            match kept.first().zip(kept.last()) {
                Some((&first, &last)) => {
                    pages.push(TimePage { first: times[first], last: times[last], ..*page })
                }
                None => keys.delete_page((id, self.table), page.number),
            }
            rows.extend(kept.iter().map(|&row| (page.number, (source, row))));
            row_bytes = row_bytes.max(state.rows.size() / times.len());
        }
        let sources = Vec::from_iter(open.iter().map(|open| &open.state));
        keys.write_pages((id, self.table), (rows, row_bytes), None, |rows, pages, state| {
            let StateRows { rows, stamps, .. } = StateRows::interleave(&sources, rows)?;
            let stamps = Vec::from_iter(stamps.into_iter().flatten());
            state.write_stamped(self.table, pages, &stamps, &rows.columns)
        })?;
        open.sort_unstable_by_key(|open| open.page.number);
        self.change(id, keys, |directory| {
            directory
                .retain(|page| open.binary_search_by_key(&page.number, |open| open.page.number).is_err());
            directory.extend(pages);
        });
        Ok(())
    }

    /// Starts to remove the rows of a key up to the time `through`. [`Self::next_rows`] must then be called
    /// until it returns `None`.
    pub fn drain(&mut self, id: u32, through: i64) -> PageDrain {
        let due = self.count_through(id, through);
        let directory = &mut self.directories.entry(id).or_default().pages;
        PageDrain { id, through, unread: directory.drain(..due).rev().collect(), open: Vec::new() }
    }

    /// Removes and returns the next rows, which are ordered by their times and then by their arrival.
    pub fn next_rows(&mut self, drain: &mut PageDrain, keys: &mut StateKeys) -> Result<Option<StateRows>> {
        let PageDrain { id, through, unread, open } = drain;
        if unread.is_empty() {
            return self.put_back(*id, std::mem::take(open), keys).map(|()| None);
        }
        for page in unread.split_off(unread.len().saturating_sub(pages_per_step(keys))) {
            open.push(self.open(*id, page, keys)?);
        }
        let (end, mut rows) = (unread.last().map_or((*through, u64::MAX), TimePage::start), Vec::new());
        for (source, OpenPage { page, times, rows: kept, .. }) in open.iter_mut().enumerate() {
            let due = kept.partition_point(|&row| (times[row], page.number) < end);
            rows.extend(kept.drain(..due).map(|row| ((times[row], page.number), (source, row))));
        }
        rows.sort_by_key(|&(place, _)| place);
        let sources = Vec::from_iter(open.iter().map(|open| &open.state));
        let rows = StateRows::interleave(&sources, &Vec::from_iter(rows.into_iter().map(|(_, row)| row)))?;
        for OpenPage { page, .. } in open.extract_if(.., |open| open.rows.is_empty()) {
            keys.delete_page((*id, self.table), page.number);
        }
        Ok(Some(rows))
    }

    /// Removes the rows of a key up to the time `through`, and passes them to `visit` in order.
    pub fn take_through(
        &mut self,
        id: u32,
        through: i64,
        keys: &mut StateKeys,
        visit: &mut dyn FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        if self.first_time(id).is_some_and(|first| first <= through) {
            let mut drain = self.drain(id, through);
            while let Some(state) = self.next_rows(&mut drain, keys)? {
                visit(state.rows)?;
            }
        }
        Ok(())
    }

    /// Deletes all pages of a key.
    pub fn clear(&mut self, id: u32, keys: &mut StateKeys) {
        if !self.of(id).is_empty() {
            self.of(id).iter().for_each(|page| keys.delete_page((id, self.table), page.number));
            self.change(id, keys, Vec::clear);
        }
    }

    /// Deletes the pages all of whose rows have outlived the TTL.
    pub fn expire(&mut self, keys: &mut StateKeys) {
        let cutoff = keys.expiry_cutoff();
        let has_expired = |page: &TimePage| Some(page.written) <= cutoff;
        for id in self.due_keys(|_| true) {
            let expired = Vec::from_iter(self.of(id).iter().copied().filter(has_expired));
            if !expired.is_empty() {
                expired.iter().for_each(|page| keys.delete_page((id, self.table), page.number));
                self.change(id, keys, |directory| directory.retain(|page| !has_expired(page)));
            }
        }
    }

    /// Returns a key's directory, as one binary value.
    pub fn summary(&self, id: u32) -> ArrayRef {
        let words =
            self.of(id).iter().flat_map(|page| [page.first, page.last, page.number as i64, page.written]);
        Arc::new(BinaryArray::from_iter_values([Vec::from_iter(words.flat_map(i64::to_le_bytes))]))
    }

    pub fn set_summary(&mut self, id: u32, summary: &ArrayRef) {
        let page = |words: &[[u8; 8]; 4]| {
            let [first, last, number, written] = words.map(i64::from_le_bytes);
            TimePage { first, last, number: number as u64, written }
        };
        let words = summary.as_binary::<i32>().value(0).as_chunks::<8>().0;
        if !words.is_empty() {
            self.directories.insert(id, Directory::new(words.as_chunks::<4>().0.iter().map(page).collect()));
        }
    }
}
