//! An [`Entry`] is all the state of one key, as it is stored: the key's rows of every table, end to end.
//! [`StateWriter`] builds entries from an operator's columns, and [`StateReader`] turns them into columns
//! again.

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use hashbrown::HashMap;
use smallvec::SmallVec;

use super::encoding::{RowReader, RowWriter, read_i64, read_varint, write_varint};
use super::pages::page_hash;
use super::{RowStore, StateRows, hash_key};
use crate::error::{Error, Result};
use crate::message::{Batch, batch_bytes};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Entry<'a> {
    pub key: &'a [u8],
    /// Whether it is one of the [`pages`](super::pages) of a large key.
    pub is_page: bool,
    /// The event time at which the operator has work to do for the key.
    pub due: Option<i64>,
    /// The wall-clock time at which the key's TTL started.
    pub stamp: Option<i64>,
    /// What must be known of the key's pages. It is empty if there are none.
    pub pages: &'a [u8],
    /// The rows.
    pub value: &'a [u8],
}

impl<'a> Entry<'a> {
    /// Whether it only hides the key's older entries.
    pub fn is_tombstone(&self) -> bool {
        self.value.is_empty() && self.pages.is_empty()
    }

    #[inline]
    pub(super) fn hash(&self) -> u64 {
        if self.is_page { page_hash(self.key) } else { hash_key(self.key) }
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        let flags = [self.due.is_some(), self.stamp.is_some(), self.is_page, !self.pages.is_empty()];
        out.push(flags.iter().rfold(0, |bits, &flag| bits << 1 | u8::from(flag)));
        [self.due, self.stamp].iter().flatten().for_each(|time| out.extend(time.to_le_bytes()));
        for part in &[self.key, self.value, self.pages][..2 + usize::from(flags[3])] {
            write_varint(part.len(), out);
            out.extend_from_slice(part);
        }
    }

    /// Reads an entry from the front of `bytes`, if they hold one.
    #[inline]
    pub(super) fn read(bytes: &mut &'a [u8]) -> Option<Self> {
        let &flags = bytes.split_off_first()?;
        let [due, stamp] = [1, 2].map(|flag| if flags & flag == 0 { None } else { read_i64(bytes) });
        let mut part = || read_varint(bytes).and_then(|len| bytes.split_off(..len));
        let (key, value, pages) = (part()?, part()?, if flags & 8 == 0 { &[] } else { part()? });
        Some(Self { key, is_page: flags & 4 != 0, due, stamp, pages, value })
    }
}

/// The columns of some rows, and the stamp of each row if they expire one by one.
type StampedColumns = (Vec<ArrayRef>, Vec<i64>);

/// Takes the rows that an operator exports, and groups them by key.
#[derive(Default)]
pub(crate) struct StateWriter {
    bytes: Vec<u8>,
    /// Where the rows of each key are, by its id.
    rows: HashMap<u32, SmallVec<[Range<usize>; 1]>>,
    /// A bit for each table that was given a row.
    pub tables: u64,
}

impl StateWriter {
    pub fn with_capacity(keys: usize) -> Self {
        Self { rows: HashMap::with_capacity(keys), ..Self::default() }
    }

    /// Adds rows to a table. `keys` has the id of each row's key. An import gets the rows of one key and
    /// table in the order in which they were written, and tables must be written in their order.
    pub fn write(&mut self, table: usize, keys: &[u32], columns: &[ArrayRef]) -> Result<()> {
        self.write_stamped(table, keys, &[], columns)
    }

    /// Like [`Self::write`], for the first `width` columns of stored rows. Each comes as its key and its id.
    pub fn write_rows(
        &mut self,
        table: usize,
        store: &RowStore,
        rows: impl Iterator<Item = (u32, u32)>,
        width: usize,
    ) -> Result<()> {
        let (keys, ids): (Vec<u32>, Vec<u32>) = rows.unzip();
        self.write_stored(table, store, (&ids, &keys), &mut |ids| {
            Ok((store.gather(ids, 0..width)?, Vec::new()))
        })
    }

    /// Writes the stored rows `ids` under `keys`, a batch at a time. `gather` returns the columns and the
    /// stamps of some of them.
    pub fn write_stored(
        &mut self,
        table: usize,
        store: &RowStore,
        (ids, mut keys): (&[u32], &[u32]),
        gather: &mut dyn FnMut(&[u32]) -> Result<StampedColumns>,
    ) -> Result<()> {
        store.batches(ids).into_iter().try_for_each(|ids| {
            let (columns, stamps) = gather(ids)?;
            self.write_stamped(table, keys.split_off(..ids.len()).unwrap_or_default(), &stamps, &columns)
        })
    }

    /// Like [`Self::write`], for rows that expire one by one. `stamps` is empty if they do not.
    pub fn write_stamped(
        &mut self,
        table: usize,
        keys: &[u32],
        stamps: &[i64],
        columns: &[ArrayRef],
    ) -> Result<()> {
        let writer = RowWriter::new(columns)?;
        for (row, &key) in keys.iter().enumerate() {
            let (start, stamp) = (self.bytes.len(), stamps.get(row));
            write_varint(2 * table + usize::from(stamp.is_some()), &mut self.bytes);
            self.bytes.extend(stamp.into_iter().flat_map(|stamp| stamp.to_le_bytes()));
            writer.write(row, &mut self.bytes);
            let places = self.rows.entry(key).or_default();
            match places.last_mut() {
                Some(last) if last.end == start => last.end = self.bytes.len(),
                _ => places.push(start..self.bytes.len()),
            }
        }
        self.tables |= u64::from(!keys.is_empty()) << table;
        Ok(())
    }

    /// Returns the value of a key's entry. `scratch` holds it if its rows must be put together.
    pub fn value<'a>(&'a self, key: u32, scratch: &'a mut Vec<u8>) -> &'a [u8] {
        match self.rows.get(&key).map_or(&[][..], SmallVec::as_slice) {
            [only] => &self.bytes[only.clone()],
            several => {
                scratch.clear();
                several.iter().for_each(|place| scratch.extend_from_slice(&self.bytes[place.clone()]));
                scratch
            }
        }
    }
}

/// Reads the rows of entries, and collects them by table in pieces of about a batch.
pub(crate) struct StateReader {
    types: Vec<Vec<DataType>>,
    tables: Vec<TableReader>,
    /// The pieces that are complete. Each has the rows of every table.
    pieces: Vec<Vec<StateRows>>,
    piece_bytes: usize,
    /// The size of all entries that were read.
    pub bytes: usize,
}

struct TableReader {
    columns: RowReader,
    keys: Vec<u32>,
    stamps: Vec<Option<i64>>,
}

impl TableReader {
    fn new(types: &Vec<DataType>) -> Self {
        Self { columns: RowReader::new(types), keys: Vec::new(), stamps: Vec::new() }
    }
}

impl StateReader {
    /// `types` has the operator's own columns of each table.
    pub fn new(types: Vec<Vec<DataType>>) -> Self {
        let tables = types.iter().map(TableReader::new).collect();
        Self { types, tables, pieces: Vec::new(), piece_bytes: 0, bytes: 0 }
    }

    /// Reads the rows of an entry, whose key has the id `key`.
    pub fn read(&mut self, key: u32, entry: Entry) -> Result<()> {
        let mut value = entry.value;
        self.bytes += entry.key.len() + value.len();
        while !value.is_empty() {
            let (before, tag) = (value.len(), read_varint(&mut value).unwrap_or(usize::MAX));
            let table = self.tables.get_mut(tag / 2).ok_or_else(|| Error::internal("a row has no table"))?;
            table.keys.push(key);
            table.stamps.push(if tag % 2 == 0 { entry.stamp } else { read_i64(&mut value) });
            table.columns.read(&mut value)?;
            self.piece_bytes += before - value.len();
            if self.piece_bytes >= batch_bytes() {
                self.end_piece()?;
            }
        }
        Ok(())
    }

    fn end_piece(&mut self) -> Result<()> {
        let tables = std::mem::replace(&mut self.tables, self.types.iter().map(TableReader::new).collect());
        let finish = |TableReader { columns, keys, stamps }| {
            Ok(StateRows { rows: Batch::new(columns.finish()?, keys.len()), keys, stamps })
        };
        self.pieces.push(tables.into_iter().map(finish).collect::<Result<_>>()?);
        self.piece_bytes = 0;
        Ok(())
    }

    /// Returns the pieces that were read since the last call.
    pub fn take_pieces(&mut self) -> Result<Vec<Vec<StateRows>>> {
        if self.piece_bytes > 0 {
            self.end_piece()?;
        }
        self.bytes = 0;
        Ok(std::mem::take(&mut self.pieces))
    }
}
