//! [`KeyedRows`], the table of an operator that keeps whole input rows, such as one side of a join.

use std::time::Duration;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use super::{
    EncodedRows, IdLists, RetractionIndex, RowStore, StateKeys, StateRows, StateWriter, get_or_grow,
    occupied_bytes, ttl_millis,
};
use crate::error::Result;
use crate::message::Batch;

/// The rows of each key, in order of arrival. A retraction finds its row, and with a TTL each row expires by
/// itself. Neither scans the other rows of the key.
///
/// An operator stages each batch, inserts or retracts its rows, and then sweeps the `store`.
pub(crate) struct KeyedRows {
    pub store: RowStore,
    by_key: IdLists,
    retraction_index: Option<RetractionIndex>,
    /// The retraction keys of the staged batch.
    staged: Option<EncodedRows>,
    ttl: Option<i64>,
    stamps: Vec<i64>,
}

impl KeyedRows {
    /// `retraction_key` has the columns by which a retraction finds its row, unless the input only inserts.
    pub fn new(types: &[DataType], retraction_key: Option<&[usize]>, ttl: Option<Duration>) -> Result<Self> {
        Ok(Self {
            store: RowStore::new(types),
            by_key: IdLists::default(),
            retraction_index: RetractionIndex::new(types, retraction_key)?,
            staged: None,
            ttl: ttl_millis(ttl),
            stamps: Vec::new(),
        })
    }

    pub fn stage(&mut self, batch: &Batch) -> Result<()> {
        self.store.stage_batch(batch.columns.clone(), batch.len);
        self.staged = self.retraction_index.as_ref().map(|index| index.encode(&batch.columns)).transpose()?;
        Ok(())
    }

    /// Sets the staged batch aside, so that other rows can be imported in the middle of it.
    pub fn unstage(&mut self) -> Option<EncodedRows> {
        self.staged.take()
    }

    /// Goes on with a batch, given what [`Self::unstage`] returned for it.
    pub fn stage_again(&mut self, batch: &Batch, staged: Option<EncodedRows>) {
        self.store.stage_batch(batch.columns.clone(), batch.len);
        self.staged = staged;
    }

    /// Keeps a row of the staged batch under `key`, and returns its id.
    #[inline]
    pub fn insert(&mut self, key: u32, row: usize) -> u32 {
        let id = self.store.keep(row);
        self.by_key.insert(key, id);
        if let (Some(index), Some(staged)) = (&mut self.retraction_index, &self.staged) {
            index.groups.insert(staged.row(row), id);
        }
        id
    }

    /// Starts a row's TTL afresh. An operator whose rows expire calls this for each row that it inserts.
    #[inline]
    pub fn stamp(&mut self, id: u32, keys: &mut StateKeys) {
        self.stamp_at(id, keys.now, keys);
    }

    /// The key lasts as long as its last row.
    #[inline]
    fn stamp_at(&mut self, id: u32, time: i64, keys: &mut StateKeys) {
        if self.ttl.is_some() {
            *get_or_grow(&mut self.stamps, id, 0) = time;
            self.key_stamp(id, keys).inspect(|&stamp| keys.stamp_at(self.key_of(id), stamp));
        }
    }

    /// The stamp with which a key expires when this row does. The key's TTL may be shorter than the row's, if
    /// another input has that one.
    #[inline]
    pub fn key_stamp(&self, id: u32, keys: &StateKeys) -> Option<i64> {
        let difference = self.ttl? - keys.ttl()?;
        Some(self.stamps[id as usize].saturating_add(difference))
    }

    /// Returns the latest kept row that a row of the staged batch would retract.
    pub fn find(&self, row: usize) -> Option<u32> {
        self.retraction_index.as_ref()?.groups.latest(self.staged.as_ref()?.row(row))
    }

    /// Removes and returns the row that [`Self::find`] returns.
    pub fn retract(&mut self, row: usize, keys: &mut StateKeys) -> Option<u32> {
        self.find(row).inspect(|&id| self.remove(id, keys))
    }

    /// Removes a row. The `store` can read it until the next sweep.
    #[inline]
    pub fn remove(&mut self, id: u32, keys: &mut StateKeys) {
        keys.touch(self.key_of(id));
        self.by_key.remove(id);
        self.retraction_index.iter_mut().for_each(|index| _ = index.groups.remove(id));
        self.store.remove(id);
    }

    #[inline]
    pub fn key_of(&self, id: u32) -> u32 {
        self.by_key.group(id)
    }

    /// The rows of a key, oldest first.
    pub fn of(&self, key: u32) -> impl Iterator<Item = u32> + use<'_> {
        self.by_key.ids(key)
    }

    /// The row of the same key that came after `id`.
    #[inline]
    pub fn next(&self, id: u32) -> Option<u32> {
        self.by_key.next(id)
    }

    pub fn latest(&self, key: u32) -> Option<u32> {
        self.by_key.latest(key)
    }

    pub fn is_empty(&self, key: u32) -> bool {
        self.latest(key).is_none()
    }

    /// The rows of all of the given keys.
    pub fn of_all(&self, keys: &[u32]) -> Vec<u32> {
        keys.iter().flat_map(|&key| self.of(key)).collect()
    }

    /// Removes and returns the rows of these keys that have outlived the TTL.
    pub fn expire(&mut self, ids: &[u32], keys: &mut StateKeys) -> Vec<u32> {
        if self.ttl.is_none() {
            return Vec::new();
        }
        let rows = ids.iter().flat_map(|&key| self.of(key)).filter(|&id| self.has_expired(id, keys));
        self.expire_rows(rows.collect(), keys)
    }

    /// Removes and returns those of `rows` that have outlived the TTL.
    pub fn expire_rows(&mut self, mut rows: Vec<u32>, keys: &mut StateKeys) -> Vec<u32> {
        rows.retain(|&id| self.has_expired(id, keys));
        rows.iter().for_each(|&id| self.remove(id, keys));
        rows
    }

    pub fn has_expired(&self, id: u32, keys: &StateKeys) -> bool {
        self.ttl.is_some_and(|ttl| self.stamps[id as usize] <= keys.now.saturating_sub(ttl))
    }

    /// The mean size of a row.
    pub fn row_bytes(&self) -> usize {
        self.store.share_of(self.size())
    }

    /// The changed keys whose rows take at least `least` bytes.
    pub fn large_keys(&self, least: usize, keys: &StateKeys) -> Vec<u32> {
        let rows = least / self.row_bytes();
        keys.changed().filter(|&key| self.of(key).nth(rows).is_some()).collect()
    }

    pub fn size(&self) -> usize {
        let index = self.retraction_index.as_ref().map_or(0, RetractionIndex::size);
        let staged = self.staged.as_ref().map_or(0, EncodedRows::size);
        self.store.size() + self.by_key.size() + index + staged + occupied_bytes(&self.stamps)
    }

    /// Removes some rows, and returns them as inserts. With `with_keys`, each is followed by its key.
    pub fn take(&mut self, ids: &[u32], with_keys: bool, keys: &mut StateKeys) -> Result<Batch> {
        let mut columns = self.store.gather_all(ids)?;
        if with_keys {
            columns.extend(keys.columns(ids.iter().map(|&id| self.key_of(id)))?);
        }
        ids.iter().for_each(|&id| self.remove(id, keys));
        self.store.sweep().map(|()| Batch::new(columns, ids.len()))
    }

    /// Writes some rows to `table`, each followed by the columns that `extra` returns for it.
    pub fn export(
        &self,
        ids: &[u32],
        to: (&mut StateWriter, usize),
        extra: impl FnMut(&[u32]) -> Result<Vec<ArrayRef>>,
    ) -> Result<()> {
        self.export_under(ids, &self.keys_of(ids), to, extra)
    }

    pub fn keys_of(&self, ids: &[u32]) -> Vec<u32> {
        ids.iter().map(|&id| self.key_of(id)).collect()
    }

    /// Like [`Self::export`], with the key to write each row under.
    pub fn export_under(
        &self,
        ids: &[u32],
        keys: &[u32],
        (state, table): (&mut StateWriter, usize),
        mut extra: impl FnMut(&[u32]) -> Result<Vec<ArrayRef>>,
    ) -> Result<()> {
        state.write_stored(table, &self.store, (ids, keys), &mut |ids| {
            let stamps = ids.iter().filter(|_| self.ttl.is_some()).map(|&id| self.stamps[id as usize]);
            Ok(([self.store.gather_all(ids)?, extra(ids)?].concat(), stamps.collect()))
        })
    }

    /// Keeps all rows that [`Self::export`] wrote. Returns their ids, and their extra columns.
    pub fn import(&mut self, state: &StateRows, keys: &mut StateKeys) -> Result<(Vec<u32>, Vec<ArrayRef>)> {
        let (columns, extra) = state.rows.columns.split_at(self.store.columns());
        self.stage(&Batch::new(columns.to_vec(), state.rows.len))?;
        let ids: Vec<u32> = state.keys.iter().enumerate().map(|(row, &key)| self.insert(key, row)).collect();
        for (&id, stamp) in ids.iter().zip(&state.stamps) {
            self.stamp_at(id, stamp.unwrap_or(keys.now).min(keys.now), keys);
        }
        Ok((ids, extra.to_vec()))
    }
}

/// For [`KeyedRows::export`], if the table has only the rows' own columns.
pub(crate) fn no_extra(_: &[u32]) -> Result<Vec<ArrayRef>> {
    Ok(Vec::new())
}
