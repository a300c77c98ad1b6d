//! Keeps the rows of a very large key in *pages*, so that the key need not fit in memory.
//!
//! A page is an entry of its own, with some rows of one key and one table. The operator chooses each row's
//! page, usually by a hash of the values by which a later input finds that row. Before it handles such an
//! input, it *takes* the page: the rows return to memory, and the page is deleted. It can also read through
//! all pages of a key, a few at a time.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;

use arrow::array::ArrayRef;

use super::{
    EncodedKeys, Entry, RowStore, RunWriter, StateKeys, StateReader, StateRows, StateWriter, hash_key,
};
use crate::error::{Error, Result};
use crate::message::{Batch, rows_per_batch};

/// A page's table and number follow the bytes of its key.
const SUFFIX: usize = 9;
/// How many leading bits of a page's number are part of its hash. They follow four bits for its table.
const NUMBER_BITS: u32 = 28;
/// The size of a page whose rows are never searched for.
pub(crate) const PAGE_BYTES: usize = 32 << 10;

/// The most that an operator takes from pages ahead of need.
const MAX_BUDGET: usize = 64 << 20;
/// If the limit allows it, a refill keeps at least one part in this many of its key's stored bytes.
const REFILL_PARTS: usize = 64;

/// What is known in memory about the pages of an operator.
#[derive(Default)]
pub(super) struct Pages {
    keys: HashMap<u32, PagedKey>,
    /// The pages that are yet to be deleted, each by its hash and its bytes.
    taken: BTreeSet<(u64, Box<[u8]>)>,
    /// The keys all of whose pages in some tables are yet to be deleted.
    dropped: Vec<(Box<[u8]>, RangeInclusive<usize>)>,
    pub refills: Refills,
}

/// The keys that were refilled since the last flush.
#[derive(Default)]
pub(super) struct Refills {
    budgets: HashMap<u32, usize>,
    /// About how much of their budgets they have used.
    used: usize,
}

#[derive(Clone, Copy, Default)]
struct PagedKey {
    /// A bit for each table that may have pages.
    tables: u8,
    /// How many numbers [`StateKeys::next_page`] has given out.
    numbered: u64,
}

/// Some rows that a scan has read, and the number of each row's page.
pub(crate) type PageRows = (StateRows, Vec<u64>);

/// Numbers the pages of `len` rows by the hashes of these columns.
pub(crate) fn page_numbers(columns: &[ArrayRef], len: usize) -> Result<impl Iterator<Item = u64> + use<>> {
    let encoded = EncodedKeys::new(columns, len)?;
    Ok((0..len).map(move |row| hash_key(encoded.key(row))))
}

/// Returns the page of each of some stored rows, by the hash of its `columns`, together with the row's id.
pub(crate) fn pages_of_rows(store: &RowStore, ids: &[u32], columns: &[usize]) -> Result<Vec<(u64, u32)>> {
    let mut pages = Vec::with_capacity(ids.len());
    for ids in store.batches(ids) {
        let key = store.gather(ids, columns.iter().copied())?;
        pages.extend(page_numbers(&key, ids.len())?.zip(ids.iter().copied()));
    }
    Ok(pages)
}

fn page_key(key: &[u8], table: usize, number: u64) -> (u64, Box<[u8]>) {
    let bytes: Box<[u8]> = [key, &[table as u8], &number.to_be_bytes()].concat().into();
    (page_hash(&bytes), bytes)
}

/// Returns the key, the table and the number of a page.
fn split(page: &[u8]) -> (&[u8], usize, u64) {
    let (key, &[table, number @ ..]) = page.split_last_chunk::<SUFFIX>().unwrap_or((page, &[0; SUFFIX]));
    (key, table.into(), u64::from_be_bytes(number))
}

/// The pages of a key share the half of its hash that chooses its task, and are in the order of their
/// numbers.
pub(super) fn page_hash(page: &[u8]) -> u64 {
    let (key, table, number) = split(page);
    hash_key(key) >> 32 << 32 | (table as u64) << NUMBER_BITS | number >> (64 - NUMBER_BITS)
}

impl Pages {
    pub fn size(&self) -> usize {
        self.taken.len() * self.taken.first().map_or(0, |(_, page)| 64 + page.len())
    }
}

impl StateKeys {
    /// Whether any key in memory has pages.
    pub fn uses_pages(&self) -> bool {
        !self.pages.keys.is_empty()
    }

    #[inline]
    pub fn is_paged(&self, id: u32) -> bool {
        self.uses_pages() && self.pages.keys.contains_key(&id)
    }

    #[inline]
    pub fn has_pages(&self, id: u32, table: usize) -> bool {
        self.uses_pages()
            && self.pages.keys.get(&id).is_some_and(|key| key.tables.unbounded_shr(table as u32) & 1 == 1)
    }

    /// The keys in memory that have pages.
    pub fn paged(&self) -> impl Iterator<Item = u32> + '_ {
        self.pages.keys.keys().copied()
    }

    /// About how many bytes one of a key's pages has.
    pub fn page_bytes(&self, id: u32) -> usize {
        self.page_blocks(id).map(|(bytes, blocks)| bytes / blocks).fold(0, usize::max)
    }

    /// For each run, the bytes and the number of the blocks in which a key's pages would be.
    fn page_blocks(&self, id: u32) -> impl Iterator<Item = (usize, usize)> + '_ {
        let first = hash_key(self.bytes(id)) >> 32 << 32;
        self.store.blocks_of(first..=first | u64::from(u32::MAX))
    }

    /// How many bytes an operator may take from a key's pages ahead of need.
    pub fn page_budget(&self) -> usize {
        self.store.pool().allowance().min(MAX_BUDGET)
    }

    /// The greatest that the [`Self::page_budget`] can be.
    pub fn full_page_budget(&self) -> usize {
        self.store.pool().full_allowance().min(MAX_BUDGET)
    }

    /// How many bytes an operator may keep of a pass over all of a key's pages. The keys of one flush share the
    /// [`Self::page_budget`]. Yet one that comes late gets a part of its size, so that its passes stay few.
    pub fn refill_budget(&mut self, id: u32) -> usize {
        let stored: usize = self.page_blocks(id).map(|(bytes, _)| bytes).sum();
        let (shared, least) = (self.page_budget(), (stored / REFILL_PARTS).min(self.full_page_budget()));
        let Refills { budgets, used } = &mut self.pages.refills;
        *budgets.entry(id).or_insert_with(|| {
            let budget = shared.saturating_sub(*used).max(least);
            *used += budget.min(4 * stored);
            budget
        })
    }

    /// Returns a number that no page of this key has had, for rows that no input searches for.
    pub fn next_page(&mut self, id: u32) -> u64 {
        let key = self.pages.keys.entry(id).or_default();
        key.numbered += 1;
        key.numbered.rotate_right(NUMBER_BITS)
    }

    /// Returns the rows of some pages, each given by the id of its key and its number. The operator must keep
    /// those rows in memory from now on.
    pub fn take_pages(
        &mut self,
        table: usize,
        pages: impl IntoIterator<Item = (u32, u64)>,
    ) -> Result<Vec<StateRows>> {
        let mut reader = StateReader::new(self.table_types.clone());
        for (id, number) in pages {
            let page = page_key(self.bytes(id), table, number);
            if !self.pages.taken.contains(&page)
                && let Some(entry) = self.store.get(page.0, &page.1)?
            {
                reader.read(id, entry)?;
                self.pages.taken.insert(page);
            }
        }
        self.store.trim();
        Ok(reader.take_pieces()?.into_iter().map(|mut tables| tables.swap_remove(table)).collect())
    }

    /// Takes the pages that the rows of a batch belong in, by the hashes of their `columns`. `ids` has each
    /// row's key.
    pub fn take_pages_of(
        &mut self,
        table: usize,
        columns: Vec<ArrayRef>,
        ids: &[u32],
    ) -> Result<Vec<StateRows>> {
        let rows =
            Vec::from_iter((0..ids.len() as u32).filter(|&row| self.has_pages(ids[row as usize], table)));
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let numbers = page_numbers(&Batch::new(columns, ids.len()).take(&rows)?.columns, rows.len())?;
        let mut pages = Vec::from_iter(rows.iter().map(|&row| ids[row as usize]).zip(numbers));
        // In this order, pages that share a block are read together.
        pages.sort_unstable();
        pages.dedup();
        self.take_pages(table, pages)
    }

    /// Reads a page that is known to exist, and which stays where it is.
    pub fn read_page(&mut self, (id, table): (u32, usize), number: u64) -> Result<StateRows> {
        let (hash, page) = page_key(self.bytes(id), table, number);
        let mut reader = StateReader::new(self.table_types.clone());
        reader.read(id, self.store.get(hash, &page)?.ok_or_else(|| Error::internal("a page is missing"))?)?;
        let mut pieces =
            Vec::from_iter(reader.take_pieces()?.into_iter().map(|mut all| all.swap_remove(table)));
        if pieces.len() == 1 {
            return Ok(pieces.remove(0));
        }
        let rows =
            pieces.iter().enumerate().flat_map(|(at, piece)| (0..piece.rows.len).map(move |row| (at, row)));
        StateRows::interleave(&Vec::from_iter(&pieces), &Vec::from_iter(rows))
    }

    pub fn delete_page(&mut self, (id, table): (u32, usize), number: u64) {
        let page = page_key(self.bytes(id), table, number);
        self.pages.taken.insert(page);
    }

    /// Returns the number of any page of a key's table. If it has none left, it no longer counts as having
    /// pages.
    pub fn any_page(&mut self, id: u32, table: usize) -> Result<Option<u64>> {
        if !self.has_pages(id, table) {
            return Ok(None);
        }
        let (mut cursor, mut found) = (Some(0), None);
        while let Some(from) = cursor.filter(|_| found.is_none()) {
            cursor = self.visit_pages((id, table), from, |number, _| {
                found.get_or_insert(number);
                Ok(())
            })?;
        }
        if found.is_none() {
            self.forget_pages(id, table);
        }
        Ok(found)
    }

    /// Records that all pages of a key's table have been taken or deleted.
    pub fn forget_pages(&mut self, id: u32, table: usize) {
        let Some(key) = self.pages.keys.get_mut(&id) else { return };
        key.tables &= !(1 << table);
        if key.tables == 0 {
            self.pages.keys.remove(&id);
        }
    }

    /// Visits the next few pages of a key's table from the hash `cursor` on, each with its number. Returns
    /// the hash to go on from, if there are more.
    fn visit_pages(
        &self,
        (id, table): (u32, usize),
        cursor: u64,
        mut visit: impl FnMut(u64, Entry) -> Result<()>,
    ) -> Result<Option<u64>> {
        let [first, last] = [0, u64::MAX].map(|number| page_key(self.bytes(id), table, number).0);
        self.store.scan(first.max(cursor)..=last, |hash, entry| {
            let (key, _, number) = split(entry.key);
            let is_own = entry.is_page && key == self.bytes(id);
            if is_own && !self.pages.taken.contains(&(hash, entry.key.into())) {
                visit(number, entry)
            } else {
                Ok(())
            }
        })
    }

    /// Reads the next few pages of a key's table, which stay where they are. A scan starts at the `cursor` 0.
    /// Also returns the cursor to go on from, if there are more.
    pub fn scan_pages(&self, id: u32, table: usize, cursor: u64) -> Result<(Vec<PageRows>, Option<u64>)> {
        let (mut reader, mut numbers) = (StateReader::new(self.table_types.clone()), Vec::new());
        let next = self.visit_pages((id, table), cursor, |number, entry| {
            numbers.push(number);
            reader.read(numbers.len() as u32 - 1, entry)
        })?;
        let rows = |mut tables: Vec<StateRows>| {
            let mut state = tables.swap_remove(table);
            let number = |page: &mut u32| numbers[std::mem::replace(page, id) as usize];
            let numbers = state.keys.iter_mut().map(number).collect();
            (state, numbers)
        };
        Ok((reader.take_pieces()?.into_iter().map(rows).collect(), next))
    }

    /// Reads all pages of a key's table.
    pub fn all_pages(&self, id: u32, table: usize) -> impl Iterator<Item = Result<PageRows>> + '_ {
        let mut cursor = Some(0);
        let steps = std::iter::from_fn(move || {
            Some(match self.scan_pages(id, table, cursor.take()?) {
                Ok((pages, next)) => {
                    cursor = next;
                    pages.into_iter().map(Ok).collect()
                }
                Err(error) => vec![Err(error)],
            })
        });
        steps.flatten()
    }

    /// Writes pages of a key's table, in place of any with the same numbers. `rows` has the number of each
    /// row's page, and whatever stands for that row. `export` gets some of those, with the key to write each
    /// under.
    /// With a `stamp` the pages expire by themselves, and otherwise with their key.
    pub fn write_pages<T: Copy>(
        &mut self,
        (id, table): (u32, usize),
        (mut rows, row_bytes): (Vec<(u64, T)>, usize),
        stamp: Option<i64>,
        mut export: impl FnMut(&[T], &[u32], &mut StateWriter) -> Result<()>,
    ) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        self.delete_dropped_pages()?;
        rows.sort_by_key(|&(number, _)| number);
        let pages = || rows.chunk_by(|a, b| a.0 == b.0);
        let (mut run, mut scratch) = (RunWriter::new(self.store.pool(), pages().count()), Vec::new());
        let mut pages = pages().peekable();
        while pages.peek().is_some() {
            let (mut numbers, mut items, mut groups) = (Vec::new(), Vec::new(), Vec::new());
            while let Some(page) = pages.next_if(|_| items.len() < rows_per_batch(row_bytes)) {
                items.extend(page.iter().map(|&(_, item)| item));
                groups.resize(items.len(), numbers.len() as u32);
                numbers.push(page[0].0);
            }
            let mut state = StateWriter::default();
            export(&items, &groups, &mut state)?;
            for (group, number) in (0..).zip(numbers) {
                let (page, value) =
                    (page_key(self.bytes(id), table, number), state.value(group, &mut scratch));
                run.push(page.0, Entry { key: &page.1, is_page: true, stamp, value, ..Entry::default() })?;
                self.pages.taken.remove(&page);
            }
        }
        self.pages.keys.entry(id).or_default().tables |= 1 << table;
        self.mark_changed(id);
        self.add_run(run, 1 << table)
    }

    /// Drops all pages of a key.
    pub fn drop_pages(&mut self, id: u32) {
        if self.uses_pages() && self.pages.keys.remove(&id).is_some() {
            self.pages.dropped.push((self.bytes(id).into(), 0..=self.table_types.len() - 1));
        }
    }

    /// Drops the pages of one of a key's tables.
    pub fn drop_table_pages(&mut self, id: u32, table: usize) {
        if self.has_pages(id, table) {
            self.forget_pages(id, table);
            self.pages.dropped.push((self.bytes(id).into(), table..=table));
        }
    }

    /// Finds out which of the keys that are empty in memory have lost their last page too.
    pub fn forget_emptied(&mut self, is_empty: impl Fn(u32) -> bool) -> Result<()> {
        for id in Vec::from_iter(self.changed().filter(|&id| self.is_paged(id) && is_empty(id))) {
            (0..self.table_types.len()).try_for_each(|table| self.any_page(id, table).map(drop))?;
        }
        Ok(())
    }

    /// Hides the pages that were taken or dropped.
    pub fn delete_pages(&mut self) -> Result<()> {
        self.delete_dropped_pages()?;
        let taken = std::mem::take(&mut self.pages.taken);
        self.write_tombstones(taken)
    }

    fn delete_dropped_pages(&mut self) -> Result<()> {
        while let Some((key, tables)) = self.pages.dropped.pop() {
            let mut cursor = Some(page_key(&key, *tables.start(), 0).0);
            let last = page_key(&key, *tables.end(), u64::MAX).0;
            while let Some(from) = cursor {
                let mut pages = BTreeSet::new();
                cursor = self.store.scan(from..=last, |hash, entry| {
                    pages.extend(
                        (entry.is_page && *split(entry.key).0 == *key).then(|| (hash, entry.key.into())),
                    );
                    Ok(())
                })?;
                self.write_tombstones(pages)?;
            }
        }
        Ok(())
    }

    fn write_tombstones(&mut self, pages: BTreeSet<(u64, Box<[u8]>)>) -> Result<()> {
        let mut run = RunWriter::new(self.store.pool(), pages.len());
        for (hash, key) in &pages {
            run.push(*hash, Entry { key, is_page: true, ..Entry::default() })?;
        }
        self.add_run(run, 0)
    }

    /// The start of [`Entry::pages`] for a key. It is empty if the key has none.
    pub fn describe_pages(&self, id: u32) -> Vec<u8> {
        let Some(key) = self.pages.keys.get(&id) else { return Vec::new() };
        [&[key.tables][..], &key.numbered.to_le_bytes()].concat()
    }

    /// Takes over what [`Self::describe_pages`] returned, and returns the bytes after it.
    pub fn recall_pages<'a>(&mut self, id: u32, bytes: &'a [u8]) -> &'a [u8] {
        let Some((&[tables, numbered @ ..], rest)) = bytes.split_first_chunk::<9>() else { return &[] };
        self.pages.keys.insert(id, PagedKey { tables, numbered: u64::from_le_bytes(numbered) });
        rest
    }
}
