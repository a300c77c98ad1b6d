//! The keys whose state is in memory, and what has happened to each of them.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use super::encoding::RowReader;
use super::pages::Pages;
use super::{
    KeyInterner, PROBE_BATCH, Pause, RunWriter, StateSchema, StateStore, get_or_grow, occupied_bytes,
    prefetch,
};
use crate::error::Result;
use crate::message::{BATCH_ROWS, batch_bytes};

/// The key has had input, or was changed otherwise, since the operator last flushed.
const TOUCHED: u8 = 1;
/// The key's state differs from what the store has.
const CHANGED: u8 = 2;
/// The store has state for the key, which a tombstone must hide if the key goes.
const STORED: u8 = 4;

const UNSTAMPED: i64 = i64::MIN;

/// Gives each key in memory a small id, under which the operator keeps that key's state in plain vectors.
///
/// The keys of input rows are touched before the operator sees them. An operator must [`Self::touch`] any
/// other key whose state it changes, as when a timer fires. An id is reused once its state is empty.
pub(crate) struct StateKeys {
    types: Vec<DataType>,
    interner: KeyInterner,
    flags: Vec<u8>,
    touched: Vec<u32>,
    ttl: Option<i64>,
    stamps: Vec<i64>,
    /// The wall-clock time of the current call, in epoch milliseconds.
    pub now: i64,
    pub history: StateHistory,
    pub pause: Pause,
    /// The state that has been written. Operators reach it only through [`pages`](super::pages).
    pub store: StateStore,
    pub(super) pages: Pages,
    /// The operator's own columns of each table.
    pub table_types: Vec<Vec<DataType>>,
}

/// What a checkpoint keeps of a task's keys as a whole.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct StateHistory {
    /// When the job's first run began to keep this state, in epoch milliseconds. Nothing in it is older.
    pub created: i64,
    /// How many batches have been numbered.
    pub batches: i64,
}

pub(crate) fn ttl_millis(ttl: Option<Duration>) -> Option<i64> {
    ttl.map(|ttl| i64::try_from(ttl.as_millis()).unwrap_or(i64::MAX))
}

impl StateKeys {
    pub fn new(schema: &StateSchema, now: i64) -> Self {
        let (interner, flags, touched, stamps) = Default::default();
        let (types, ttl) = (schema.key_types.clone(), ttl_millis(schema.ttl));
        Self {
            types,
            interner,
            flags,
            touched,
            ttl,
            stamps,
            now,
            history: StateHistory { created: now, batches: 0 },
            pause: Pause::Forbidden,
            store: StateStore::default(),
            pages: Pages::default(),
            table_types: schema.tables.iter().map(|table| table.types.clone()).collect(),
        }
    }

    /// Returns the key column for the next rows of a [`TableKey::Sequence`](super::TableKey::Sequence).
    pub fn number_rows(&mut self, len: usize) -> Vec<ArrayRef> {
        let first = self.history.batches + 1;
        self.history.batches += len.div_ceil(BATCH_ROWS) as i64;
        vec![Arc::new(Int64Array::from_iter_values((0..len).map(|row| first + (row / BATCH_ROWS) as i64)))]
    }

    /// Returns the id of an encoded key, and whether it is new.
    pub fn insert(&mut self, key: &[u8]) -> (u32, bool) {
        self.insert_hashed(self.interner.hash(key), key)
    }

    /// Gets ready to insert up to [`PROBE_BATCH`] keys, and returns the hash of each.
    pub fn prepare<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) -> Vec<u32> {
        self.interner.prepare(keys)
    }

    /// Whether no key in memory has this hash of [`Self::prepare`]. It may miss that now and then.
    pub fn lacks(&self, hash: u32) -> bool {
        self.interner.likely_id(hash).is_none()
    }

    /// Brings these keys into the processor's cache.
    pub fn prefetch(&self, ids: &[u32]) {
        self.interner.prefetch(ids);
    }

    #[inline]
    pub fn insert_hashed(&mut self, hash: u32, key: &[u8]) -> (u32, bool) {
        let (id, is_new) = self.interner.insert_hashed(hash, key);
        if is_new {
            *get_or_grow(&mut self.flags, id, 0) = 0;
            self.unstamp(id);
        }
        (id, is_new)
    }

    #[inline]
    pub fn bytes(&self, id: u32) -> &[u8] {
        self.interner.key(id)
    }

    /// Returns the values of some keys, as a column for each part of the key.
    pub fn columns(&self, ids: impl IntoIterator<Item = u32>) -> Result<Vec<ArrayRef>> {
        let mut reader = RowReader::new(&self.types);
        for ids in Vec::from_iter(ids).chunks(PROBE_BATCH) {
            self.interner.prefetch(ids);
            ids.iter().try_for_each(|&id| reader.read(&mut self.bytes(id)))?;
        }
        reader.finish()
    }

    /// Cuts some keys into pieces that each make about one batch, if a row has the key and that key's share
    /// of `state_bytes`.
    pub fn batches<'a>(&self, mut ids: &'a [u32], state_bytes: usize) -> Vec<&'a [u32]> {
        let (share, mut pieces) = (state_bytes / self.count().max(1), Vec::new());
        while !ids.is_empty() {
            let (mut bytes, most) = (0, batch_bytes());
            let has_room = |&&id: &&u32| {
                let has_room = bytes < most;
                bytes += share + self.bytes(id).len();
                has_room
            };
            let len = ids.iter().take(BATCH_ROWS).take_while(has_room).count();
            pieces.extend(ids.split_off(..len));
        }
        pieces
    }

    pub fn ids(&self) -> impl Iterator<Item = u32> + '_ {
        self.interner.ids()
    }

    pub fn count(&self) -> usize {
        self.interner.count()
    }

    /// The length that a vector indexed by id needs.
    pub fn id_bound(&self) -> usize {
        self.interner.id_bound()
    }

    pub fn size(&self) -> usize {
        let vectors = self.flags.len() + occupied_bytes(&self.touched) + occupied_bytes(&self.stamps);
        self.interner.size() + vectors + self.pages.size()
    }

    /// Records that the state of a key may change.
    #[inline]
    pub fn touch(&mut self, id: u32) {
        let flags = &mut self.flags[id as usize];
        if *flags & TOUCHED == 0 {
            self.touched.push(id);
        }
        *flags |= TOUCHED | CHANGED;
    }

    pub fn touch_all(&mut self, ids: &[u32]) {
        prefetch(ids.iter().map(|&id| self.flags[id as usize]));
        ids.iter().for_each(|&id| self.touch(id));
    }

    /// The keys that were touched since the last flush, in the order in which that first happened.
    pub fn touched(&self) -> &[u32] {
        &self.touched
    }

    /// Ends a flush, and frees the touched keys that have no state left. A key that the store has is kept
    /// until its tombstone is written.
    pub fn settle(&mut self, is_empty: impl Fn(u32) -> bool) {
        self.pages.refills = Default::default();
        while let Some(id) = self.touched.pop() {
            self.flags[id as usize] &= !TOUCHED;
            if is_empty(id) && !self.is_paged(id) {
                self.unstamp(id);
                if !self.is_stored(id) {
                    self.record_write(id, false);
                }
            }
        }
    }

    /// The keys whose state the store lacks.
    pub fn changed(&self) -> impl Iterator<Item = u32> + '_ {
        (0..).zip(&self.flags).filter(|(_, flags)| **flags & CHANGED != 0).map(|(id, _)| id)
    }

    pub fn mark_changed(&mut self, id: u32) {
        self.flags[id as usize] |= CHANGED;
    }

    /// Records that the store has been emptied.
    pub fn forget_store(&mut self) {
        self.interner.ids().for_each(|id| self.flags[id as usize] = CHANGED);
    }

    /// Removes all keys, and frees their memory.
    pub fn clear(&mut self) {
        (self.interner, self.flags, self.touched, self.stamps, self.pages) = Default::default();
    }

    /// Adds a run to the store, unless it is empty. `tables` has a bit for each table that it has rows of.
    pub fn add_run(&mut self, run: RunWriter, tables: u64) -> Result<()> {
        run.finish(tables)?.into_iter().for_each(|run| self.store.push(run));
        self.store.compact(self.expiry_cutoff())
    }

    pub fn is_stored(&self, id: u32) -> bool {
        self.flags[id as usize] & STORED != 0
    }

    /// Records that the store agrees with the memory about a key, which is freed unless it `has_state`.
    pub fn record_write(&mut self, id: u32, has_state: bool) {
        self.flags[id as usize] = if has_state { STORED } else { 0 };
        if !has_state {
            self.interner.remove(id);
        }
    }

    /// Starts the key's TTL afresh. A key that was never stamped does not expire.
    #[inline]
    pub fn stamp(&mut self, id: u32) {
        self.stamp_at(id, self.now);
    }

    /// Starts the key's TTL at `time`, unless it has started later.
    #[inline]
    pub fn stamp_at(&mut self, id: u32, time: i64) {
        if self.ttl.is_some() {
            let stamp = get_or_grow(&mut self.stamps, id, UNSTAMPED);
            *stamp = time.max(*stamp);
        }
    }

    /// Starts the TTL of an imported key, unless it came with a stamp.
    pub fn stamp_if_unstamped(&mut self, id: u32) {
        self.stamp_at(id, self.stamp_of(id).unwrap_or(self.now));
    }

    #[inline]
    pub fn unstamp(&mut self, id: u32) {
        self.stamps.get_mut(id as usize).into_iter().for_each(|stamp| *stamp = UNSTAMPED);
    }

    pub fn stamp_of(&self, id: u32) -> Option<i64> {
        self.stamps.get(id as usize).copied().filter(|&stamp| stamp != UNSTAMPED)
    }

    pub fn ttl(&self) -> Option<i64> {
        self.ttl
    }

    /// The latest stamp that has expired, if there is a TTL.
    pub fn expiry_cutoff(&self) -> Option<i64> {
        Some(self.now.saturating_sub(self.ttl?))
    }

    /// Returns those of `ids` that have expired, whose state the caller must drop.
    pub fn take_expired(&mut self, ids: &[u32]) -> Vec<u32> {
        let has_expired =
            |&id: &u32| self.stamp_of(id).is_some_and(|stamp| Some(stamp) <= self.expiry_cutoff());
        let expired: Vec<u32> = ids.iter().copied().filter(has_expired).collect();
        for &id in &expired {
            self.unstamp(id);
            self.touch(id);
            self.drop_pages(id);
        }
        expired
    }
}
