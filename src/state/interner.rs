//! Gives each distinct key a small integer id, so that operators can keep the state of their keys in plain
//! vectors and need only one hash lookup for each row.

use std::hash::BuildHasher;

use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};

use super::{occupied_bytes, prefetch};

/// The longest key that is stored inline in its slot. Two numbers or a short string fit.
const MAX_INLINE_KEY: usize = 22;

/// How many keys are looked up together. What they need of a large set then fits in the processor's cache.
pub(crate) const PROBE_BATCH: usize = 256;
/// A set with fewer keys stays in that cache anyway.
const CACHED_KEYS: usize = 8192;
/// A brief copy of this size fits above the memory limit.
const SMALL_COPY: usize = 64 << 20;

/// A set of byte strings, each with a small id.
///
/// The id of a removed key is reused for a later key, so the caller must reset what it keeps under that id.
#[derive(Default)]
pub(crate) struct KeyInterner {
    /// Each id with its key's hash, so that neither probing nor growing the table has to read other keys.
    table: HashTable<(u32, u32)>,
    hasher: DefaultHashBuilder,
    /// The slot of each key, indexed by id.
    slots: Vec<KeySlot>,
    /// The bytes of the keys that are too long to be stored inline.
    bytes: Vec<u8>,
    free: Vec<u32>,
    /// How much of `bytes` belongs to removed keys.
    garbage: usize,
}

#[derive(Clone, Copy)]
enum KeySlot {
    Vacant,
    Short(u8, [u8; MAX_INLINE_KEY]),
    Long { start: usize, len: usize },
}

impl KeySlot {
    #[inline]
    fn key<'a>(&'a self, bytes: &'a [u8]) -> &'a [u8] {
        match self {
            Self::Short(len, key) => &key[..usize::from(*len)],
            Self::Long { start, len } => &bytes[*start..][..*len],
            Self::Vacant => unreachable!("the id belongs to a key in the set"),
        }
    }
}

/// Compares two keys. Most keys are compared as two overlapping chunks, which avoids a call to `memcmp`.
#[inline]
pub(super) fn equal(a: &[u8], b: &[u8]) -> bool {
    match a.len() {
        len if len != b.len() => false,
        8..=16 => a.first_chunk::<8>() == b.first_chunk() && a.last_chunk::<8>() == b.last_chunk(),
        17..=32 => a.first_chunk::<16>() == b.first_chunk() && a.last_chunk::<16>() == b.last_chunk(),
        33..=64 => a.first_chunk::<32>() == b.first_chunk() && a.last_chunk::<32>() == b.last_chunk(),
        _ => a == b,
    }
}

/// Repeats a 32-bit hash in both halves of a word, because the table uses both the high and the low bits.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl KeyInterner {
    #[inline]
    pub fn hash(&self, key: &[u8]) -> u32 {
        self.hasher.hash_one(key) as u32
    }

    /// Inserts the key if it is absent. Returns its id, and whether it is new.
    pub fn insert(&mut self, key: &[u8]) -> (u32, bool) {
        self.insert_hashed(self.hash(key), key)
    }

    /// Hashes some keys, and brings all that their lookups will read into the cache, one step for all keys at a time.
    pub fn prepare<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) -> Vec<u32> {
        let hashes: Vec<u32> = keys.map(|key| self.hash(key)).collect();
        if self.count() >= CACHED_KEYS {
            let mask = self.table.num_buckets() - 1;
            prefetch(hashes.iter().map(|&hash| self.table.get_bucket(hash as usize & mask).is_some()));
            self.prefetch(&Vec::from_iter(hashes.iter().filter_map(|&hash| self.likely_id(hash))));
        }
        hashes
    }

    /// The id of the first key that a lookup of this hash would compare.
    #[inline]
    pub fn likely_id(&self, hash: u32) -> Option<u32> {
        Some(self.table.iter_hash(widen(hash)).next()?.0)
    }

    /// Brings the keys with these ids into the cache.
    pub fn prefetch(&self, ids: &[u32]) {
        if self.count() >= CACHED_KEYS {
            prefetch(ids.iter().map(|&id| matches!(self.slots[id as usize], KeySlot::Vacant)));
            prefetch(
                ids.iter().map(|&id| self.key(id)).map(|key| (key.first().copied(), key.last().copied())),
            );
        }
    }

    /// Like [`Self::insert`], with the hash that [`Self::prepare`] has given.
    #[inline]
    pub fn insert_hashed(&mut self, hash: u32, key: &[u8]) -> (u32, bool) {
        let Self { table, bytes, slots, free, .. } = self;
        let same = |&(id, stored_hash): &(u32, u32)| {
            stored_hash == hash && equal(slots[id as usize].key(bytes), key)
        };
        match table.entry(widen(hash), same, |&(_, hash)| widen(hash)) {
            Entry::Occupied(entry) => (entry.get().0, false),
            Entry::Vacant(entry) => {
                let id = free.pop().unwrap_or_else(|| {
                    slots.push(KeySlot::Vacant);
                    slots.len() as u32 - 1
                });
                let slot = &mut slots[id as usize];
                if key.len() > MAX_INLINE_KEY {
                    *slot = KeySlot::Long { start: bytes.len(), len: key.len() };
                    bytes.extend_from_slice(key);
                } else {
                    // The key is copied straight into its slot. Building it elsewhere and reading that copy
                    // back would make the CPU wait for all earlier stores.
                    *slot = KeySlot::Short(key.len() as u8, [0; MAX_INLINE_KEY]);
                    if let KeySlot::Short(_, short) = slot {
                        short[..key.len()].copy_from_slice(key);
                    }
                }
                entry.insert((id, hash));
                (id, true)
            }
        }
    }

    pub fn find(&self, key: &[u8]) -> Option<u32> {
        let hash = self.hash(key);
        self.table
            .find(widen(hash), |&(id, stored_hash)| stored_hash == hash && equal(self.key(id), key))
            .map(|found| found.0)
    }

    #[inline]
    pub fn key(&self, id: u32) -> &[u8] {
        self.slots[id as usize].key(&self.bytes)
    }

    pub fn remove(&mut self, id: u32) {
        let slot = std::mem::replace(&mut self.slots[id as usize], KeySlot::Vacant);
        match slot {
            KeySlot::Vacant => return,
            KeySlot::Short(..) => {}
            KeySlot::Long { len, .. } => self.garbage += len,
        }
        let hash = widen(self.hash(slot.key(&self.bytes)));
        if let Ok(entry) = self.table.find_entry(hash, |&(other, _)| other == id) {
            entry.remove();
        }
        self.free.push(id);
        if self.garbage > self.bytes.len() / 2 + self.slots.len() {
            self.compact();
        }
    }

    /// Removes all keys, but keeps the allocated memory.
    pub fn clear(&mut self) {
        self.table.clear();
        self.slots.clear();
        self.bytes.clear();
        (self.free, self.garbage) = (Vec::new(), 0);
    }

    fn compact(&mut self) {
        let mut bytes = Vec::with_capacity(self.bytes.len() - self.garbage);
        for slot in &mut self.slots {
            if let KeySlot::Long { start, len } = slot {
                let before = std::mem::replace(start, bytes.len());
                bytes.extend_from_slice(&self.bytes[before..][..*len]);
            }
        }
        (self.bytes, self.garbage) = (bytes, 0);
    }

    /// Returns one more than the greatest id given out, which is the length that a vector indexed by id
    /// needs.
    pub fn id_bound(&self) -> usize {
        self.slots.len()
    }

    pub fn count(&self) -> usize {
        self.table.len()
    }

    /// A buffer that is about to grow counts twice, since it is then copied.
    pub fn size(&self) -> usize {
        let is_nearly_full = self.bytes.len() > self.bytes.capacity() / 16 * 15;
        let copy = if is_nearly_full { self.bytes.len().saturating_sub(SMALL_COPY) } else { 0 };
        self.table.allocation_size()
            + copy
            + self.bytes.len()
            + occupied_bytes(&self.slots)
            + occupied_bytes(&self.free)
    }

    /// Returns the ids that are in use, in ascending order.
    pub fn ids(&self) -> impl Iterator<Item = u32> + '_ {
        (0..self.slots.len() as u32).filter(|&id| !matches!(self.slots[id as usize], KeySlot::Vacant))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn churn_reuses_ids_and_bytes() {
        let mut keys = KeyInterner::default();
        let long = [7; 40];
        let (kept, _) = keys.insert(&long);
        for n in 0..10_000_u32 {
            let key = n.to_be_bytes().repeat(n as usize % 9);
            let (id, new) = keys.insert(&key);
            assert!(new && keys.insert(&key) == (id, false) && keys.key(id) == key);
            keys.remove(id);
            assert_eq!(keys.find(&key), None);
        }
        assert_eq!((keys.find(&long), keys.key(kept)), (Some(kept), &long[..]));
        assert!(keys.id_bound() == 2 && keys.bytes.len() < 128);
    }

    #[test]
    fn prepared_keys_get_the_ids_that_others_would() {
        let (mut plain, mut prepared) = (KeyInterner::default(), KeyInterner::default());
        let keys = Vec::from_iter(
            (0..40_000_u32).map(|n| (n * 7 % 15_013).to_le_bytes().repeat(n as usize % 2 * 8 + 1)),
        );
        for keys in keys.chunks(PROBE_BATCH) {
            for (key, hash) in keys.iter().zip(prepared.prepare(keys.iter().map(Vec::as_slice))) {
                assert_eq!(prepared.insert_hashed(hash, key), plain.insert(key));
            }
        }
        assert!(prepared.count() > CACHED_KEYS);
    }

    #[test]
    fn keys_differ_by_any_one_byte() {
        for len in 0..70 {
            let key = vec![0; len];
            assert!(equal(&key, &key) && !equal(&key, &vec![0; len + 1]));
            assert!((0..len).all(|at| !equal(&key, &Vec::from_iter((0..len).map(|i| u8::from(i == at))))));
        }
    }
}
