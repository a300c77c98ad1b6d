//! A store for the rows that an operator keeps, such as the two sides of a join.
//!
//! Rows stay in the Arrow columns that they arrived in, so keeping one copies nothing. When too much of those
//! columns is no longer needed, the store compacts them. An operator handles a batch like this:
//!
//! ```text
//! store.stage_batch(columns, len);
//! let id = store.keep(row);    // for each row that it needs later
//! store.remove(old_id);        // for each row that it no longer needs
//! store.gather_all(&ids)?;     // to build its output; removed rows can still be read
//! store.sweep()?;              // frees the removed rows
//! ```

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::compute::interleave;
use arrow::datatypes::DataType;
use hashbrown::HashMap;

use super::{get_or_grow, occupied_bytes};
use crate::error::Result;
use crate::message::{BATCH_ROWS, batch_bytes, widest_row};

/// An id that stands for no row. Gathering it gives a row of NULLs, as an outer join needs.
pub(crate) const NO_ROW: u32 = u32::MAX;

/// The fixed overhead of a chunk, counted in rows.
const CHUNK_COST: usize = 32;
/// The fixed overhead of a column, in bytes.
const COLUMN_BYTES: usize = 200;
/// A chunk of this many bytes is worth its overhead, however few its rows are.
const FULL_CHUNK: usize = 64 << 10;
/// How many wasted rows are not worth a compaction.
const SLACK: usize = 1024;

/// A bag of rows, each with a small id. A removed row's id goes to a later row.
pub(crate) struct RowStore {
    /// One row of NULLs.
    nulls: Vec<ArrayRef>,
    chunks: Vec<RowChunk>,
    /// Where each row is, by its id.
    slots: Vec<RowSlot>,
    /// The ids that can be used again.
    free: Vec<u32>,
    /// The ids that the next sweep frees.
    removed: Vec<u32>,
    /// No row has arrived later than this.
    pub arrivals: u64,
    /// The rows in the chunks' columns, kept or not.
    held: usize,
    /// The bytes in those columns.
    bytes: usize,
    /// The greatest `widest` of any chunk since the last compaction.
    widest: usize,
}

/// The columns of one staged batch, or a part of the result of a compaction.
struct RowChunk {
    columns: Vec<ArrayRef>,
    len: usize,
    kept: usize,
    bytes: usize,
    /// No row has more bytes than this.
    widest: usize,
}

impl RowChunk {
    /// A slice is counted at its own size and not its parent's, since the parent's other slices are likely to
    /// be kept as well.
    fn new(columns: Vec<ArrayRef>, len: usize, kept: usize) -> Self {
        let size = |column: &ArrayRef| column.to_data().get_slice_memory_size().unwrap_or(0) + COLUMN_BYTES;
        Self { bytes: columns.iter().map(size).sum(), widest: widest_row(&columns), columns, len, kept }
    }
}

#[derive(Clone, Copy)]
struct RowSlot {
    chunk: u32,
    row: u32,
    arrival: u64,
}

const VACANT: RowSlot = RowSlot { chunk: u32::MAX, row: 0, arrival: 0 };

impl RowStore {
    pub fn new(types: &[DataType]) -> Self {
        Self {
            nulls: types.iter().map(|ty| new_null_array(ty, 1)).collect(),
            chunks: Vec::new(),
            slots: Vec::new(),
            free: Vec::new(),
            removed: Vec::new(),
            arrivals: 0,
            held: 0,
            bytes: 0,
            widest: 0,
        }
    }

    /// Stages the batch whose rows [`Self::keep`] chooses from, until the next batch or sweep.
    pub fn stage_batch(&mut self, columns: Vec<ArrayRef>, len: usize) {
        let chunk = RowChunk::new(columns, len, 0);
        self.held += len;
        self.bytes += chunk.bytes;
        self.widest = self.widest.max(chunk.widest);
        self.chunks.push(chunk);
    }

    /// Keeps a row of the staged batch, and returns its id.
    pub fn keep(&mut self, row: usize) -> u32 {
        self.keep_as(row, self.arrivals + 1)
    }

    /// Like [`Self::keep`], for a row that is known to have this [`Self::arrival_order`].
    #[inline]
    pub fn keep_as(&mut self, row: usize, arrival: u64) -> u32 {
        let chunk = self.chunks.len() - 1;
        self.chunks[chunk].kept += 1;
        self.arrivals = self.arrivals.max(arrival);
        let id = self.free.pop().unwrap_or(self.slots.len() as u32);
        *get_or_grow(&mut self.slots, id, VACANT) = RowSlot { chunk: chunk as u32, row: row as u32, arrival };
        id
    }

    /// Marks a row as removed. It can still be read until the next sweep.
    pub fn remove(&mut self, id: u32) {
        self.removed.push(id);
    }

    /// The number of rows that no sweep has freed.
    pub fn kept(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    pub fn size(&self) -> usize {
        self.bytes + occupied_bytes(&self.chunks) + occupied_bytes(&self.slots) + occupied_bytes(&self.free)
    }

    /// Each row's share of the `bytes` that this store and its indexes take. It is at least 1.
    pub fn share_of(&self, bytes: usize) -> usize {
        (bytes / self.kept().max(1)).max(1)
    }

    /// A number that is greater for a row that was kept later.
    pub fn arrival_order(&self, id: u32) -> u64 {
        self.slots[id as usize].arrival
    }

    /// A row's value in a binary column.
    pub fn bytes(&self, id: u32, column: usize) -> &[u8] {
        let RowSlot { chunk, row, .. } = self.slots[id as usize];
        self.chunks[chunk as usize].columns[column].as_binary::<i32>().value(row as usize)
    }

    /// The ids that no sweep has freed, in order of arrival.
    pub fn ids(&self) -> Vec<u32> {
        let used = (0..).zip(&self.slots).filter(|(_, slot)| slot.chunk != VACANT.chunk);
        let mut ids: Vec<u32> = used.map(|(id, _)| id).collect();
        ids.sort_by_key(|&id| self.arrival_order(id));
        ids
    }

    /// The mean size of a row in the columns, and about what its ids take. Rows that are gone do not count.
    pub fn row_bytes(&self) -> usize {
        self.bytes / self.held.max(1) + 64
    }

    /// The number of columns.
    pub fn columns(&self) -> usize {
        self.nulls.len()
    }

    /// How many of the leading rows fit in a batch. The first always does.
    pub fn fitting(&self, ids: impl ExactSizeIterator<Item = u32>) -> usize {
        let most = batch_bytes();
        if self.widest <= most / BATCH_ROWS {
            return ids.len().min(BATCH_ROWS);
        }
        let mut bytes = 0;
        let has_room = |&id: &u32| {
            let has_room = bytes < most;
            bytes += self.slots.get(id as usize).map_or(0, |slot| self.chunks[slot.chunk as usize].widest);
            has_room
        };
        ids.take(BATCH_ROWS).take_while(has_room).count()
    }

    /// Cuts some rows into pieces that each fit in one batch.
    pub fn batches<'a>(&self, mut ids: &'a [u32]) -> Vec<&'a [u32]> {
        let next = || ids.split_off(..self.fitting(ids.iter().copied())).filter(|piece| !piece.is_empty());
        std::iter::from_fn(next).collect()
    }

    /// Copies some columns of the given rows.
    pub fn gather(&self, ids: &[u32], columns: impl IntoIterator<Item = usize>) -> Result<Vec<ArrayRef>> {
        // Only the chunks that are read are passed to `interleave`, since there may be many more.
        let mut sources: Vec<&[ArrayRef]> = Vec::new();
        let mut numbers = HashMap::new();
        let mut last = None;
        let mut places = Vec::with_capacity(ids.len());
        for &id in ids {
            let RowSlot { chunk, row, .. } = if id == NO_ROW { VACANT } else { self.slots[id as usize] };
            let source = match last {
                Some((same, source)) if same == chunk => source,
                _ => *numbers.entry(chunk).or_insert_with(|| {
                    sources.push(self.chunks.get(chunk as usize).map_or(&self.nulls, |chunk| &chunk.columns));
                    sources.len() - 1
                }),
            };
            last = Some((chunk, source));
            places.push((source, row as usize));
        }
        if sources.is_empty() {
            sources.push(&self.nulls);
        }
        let gather = |column: usize| {
            let arrays: Vec<&dyn Array> = sources.iter().map(|source| source[column].as_ref()).collect();
            Ok(interleave(&arrays, &places)?)
        };
        columns.into_iter().map(gather).collect()
    }

    pub fn gather_all(&self, ids: &[u32]) -> Result<Vec<ArrayRef>> {
        self.gather(ids, 0..self.columns())
    }

    /// Frees the removed rows. Afterwards the store holds at most about twice what it keeps.
    pub fn sweep(&mut self) -> Result<()> {
        for id in self.removed.drain(..) {
            let slot = std::mem::replace(&mut self.slots[id as usize], VACANT);
            let chunk = &mut self.chunks[slot.chunk as usize];
            chunk.kept -= 1;
            if chunk.kept == 0 {
                chunk.columns = Vec::new();
                self.held -= std::mem::take(&mut chunk.len);
                self.bytes -= std::mem::take(&mut chunk.bytes);
            }
            self.free.push(id);
        }
        while let Some(chunk) = self.chunks.pop_if(|chunk| chunk.kept == 0) {
            self.held -= chunk.len;
            self.bytes -= chunk.bytes;
        }
        // A compaction visits every slot, so many free slots make it wait for more waste.
        let overhead = CHUNK_COST * self.chunks.len().saturating_sub(self.bytes / FULL_CHUNK);
        let slack = SLACK.min(16 * batch_bytes() / self.widest.max(1));
        if self.held + overhead > 2 * self.kept() + self.free.len() / 16 + slack {
            self.compact()?;
        }
        Ok(())
    }

    /// Copies the kept rows to new chunks. Each old chunk is freed as soon as its rows are copied.
    fn compact(&mut self) -> Result<()> {
        let (ids, mut chunks) = (self.ids(), Vec::new());
        for piece in self.batches(&ids) {
            let copy = RowChunk::new(self.gather_all(piece)?, piece.len(), piece.len());
            for (row, &id) in (0..).zip(piece) {
                let slot = &mut self.slots[id as usize];
                let old = &mut self.chunks[slot.chunk as usize];
                old.kept -= 1;
                if old.kept == 0 {
                    old.columns = Vec::new();
                }
                (slot.chunk, slot.row) = (chunks.len() as u32, row);
            }
            chunks.push(copy);
        }
        self.held = ids.len();
        self.bytes = chunks.iter().map(|chunk| chunk.bytes).sum();
        self.widest = chunks.iter().map(|chunk| chunk.widest).fold(0, usize::max);
        self.chunks = chunks;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Int64Array, StringArray};
    use futures::FutureExt;

    use super::*;
    use crate::message::with_batch_bytes;

    #[test]
    fn a_few_survivors_do_not_pin_their_batches() {
        let mut store = RowStore::new(&[DataType::Int64]);
        let mut survivors = vec![NO_ROW];
        for start in (0..100_000).step_by(100) {
            store.stage_batch(vec![Arc::new(Int64Array::from_iter_values(start..start + 100))], 100);
            let (brief, survivor) = (store.keep(0), store.keep(7));
            store.remove(brief);
            survivors.push(survivor);
            store.sweep().unwrap();
            assert!(store.held < 2 * survivors.len() + SLACK);
        }
        let expected: Int64Array = [None].into_iter().chain((7..100_000).step_by(100).map(Some)).collect();
        assert_eq!(store.gather_all(&survivors).unwrap()[0].as_primitive(), &expected);
        assert_eq!(store.ids(), survivors[1..]);
    }

    #[test]
    fn batches_have_the_size_that_their_task_has_set() {
        let mut store = RowStore::new(&[DataType::Utf8]);
        store.stage_batch(vec![Arc::new(StringArray::from(vec!["x".repeat(996); 100]))], 100);
        let ids = Vec::from_iter((0..100).map(|row| store.keep(row)));
        let count = || store.batches(&ids).len();
        assert_eq!((count(), with_batch_bytes(10_000, async { count() }).now_or_never()), (1, Some(10)));
    }
}
