//! Numbers keys, so that their state can live in plain vectors.

use std::hash::BuildHasher;

use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};

use super::occupied_bytes;

/// The longest key that stands in its place. Two numbers or a short string do.
const SHORT: usize = 22;

/// A set of byte strings, each with a small id. A removed key's id goes to a later key.
#[derive(Default)]
pub(crate) struct KeyInterner {
    /// Ids, each with its key's hash, so that neither a probe nor growing visits other keys.
    table: HashTable<(u32, u32)>,
    hasher: DefaultHashBuilder,
    /// By id.
    places: Vec<KeySlot>,
    /// The long keys.
    bytes: Vec<u8>,
    free: Vec<u32>,
    /// How much of `bytes` belongs to removed keys.
    garbage: usize,
}

#[derive(Clone, Copy)]
enum KeySlot {
    Vacant,
    Short(u8, [u8; SHORT]),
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

/// Spares most keys a call to `memcmp`, by comparing their two ends.
#[inline]
fn equal(a: &[u8], b: &[u8]) -> bool {
    match a.len() {
        len if len != b.len() => false,
        8..=16 => a.first_chunk::<8>() == b.first_chunk() && a.last_chunk::<8>() == b.last_chunk(),
        17..=32 => a.first_chunk::<16>() == b.first_chunk() && a.last_chunk::<16>() == b.last_chunk(),
        _ => a == b,
    }
}

/// The table looks at both ends of a hash.
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl KeyInterner {
    #[inline]
    fn hash(&self, key: &[u8]) -> u32 {
        self.hasher.hash_one(key) as u32
    }

    /// The key's id, and whether the key is new.
    pub fn insert(&mut self, key: &[u8]) -> (u32, bool) {
        let hash = self.hash(key);
        let Self { table, bytes, places, free, .. } = self;
        let same = |&(id, its): &(u32, u32)| its == hash && equal(places[id as usize].key(bytes), key);
        match table.entry(spread(hash), same, |&(_, hash)| spread(hash)) {
            Entry::Occupied(entry) => (entry.get().0, false),
            Entry::Vacant(entry) => {
                let id = free.pop().unwrap_or_else(|| {
                    places.push(KeySlot::Vacant);
                    places.len() as u32 - 1
                });
                let place = &mut places[id as usize];
                if key.len() > SHORT {
                    *place = KeySlot::Long { start: bytes.len(), len: key.len() };
                    bytes.extend_from_slice(key);
                } else {
                    // Filled in place: to read a fresh copy back would wait for every store before it.
                    *place = KeySlot::Short(key.len() as u8, [0; SHORT]);
                    if let KeySlot::Short(_, short) = place {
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
            .find(spread(hash), |&(id, its)| its == hash && equal(self.key(id), key))
            .map(|found| found.0)
    }

    #[inline]
    pub fn key(&self, id: u32) -> &[u8] {
        self.places[id as usize].key(&self.bytes)
    }

    pub fn remove(&mut self, id: u32) {
        let place = std::mem::replace(&mut self.places[id as usize], KeySlot::Vacant);
        match place {
            KeySlot::Vacant => return,
            KeySlot::Short(..) => {}
            KeySlot::Long { len, .. } => self.garbage += len,
        }
        let hash = spread(self.hash(place.key(&self.bytes)));
        if let Ok(entry) = self.table.find_entry(hash, |&(other, _)| other == id) {
            entry.remove();
        }
        self.free.push(id);
        if self.garbage > self.bytes.len() / 2 + self.places.len() {
            self.compact();
        }
    }

    /// Removes all keys, and keeps their room.
    pub fn clear(&mut self) {
        self.table.clear();
        self.places.clear();
        self.bytes.clear();
        (self.free, self.garbage) = (Vec::new(), 0);
    }

    fn compact(&mut self) {
        let mut bytes = Vec::with_capacity(self.bytes.len() - self.garbage);
        for place in &mut self.places {
            if let KeySlot::Long { start, len } = place {
                let before = std::mem::replace(start, bytes.len());
                bytes.extend_from_slice(&self.bytes[before..][..*len]);
            }
        }
        (self.bytes, self.garbage) = (bytes, 0);
    }

    /// One more than the greatest id ever given: the length of a vector that ids index.
    pub fn id_bound(&self) -> usize {
        self.places.len()
    }

    pub fn size(&self) -> usize {
        self.table.allocation_size()
            + self.bytes.len()
            + occupied_bytes(&self.places)
            + occupied_bytes(&self.free)
    }

    /// The ids in use, ascending.
    pub fn ids(&self) -> impl Iterator<Item = u32> + '_ {
        (0..self.places.len() as u32).filter(|&id| !matches!(self.places[id as usize], KeySlot::Vacant))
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
    fn keys_differ_by_any_one_byte() {
        for len in 0..40 {
            let key = vec![0; len];
            assert!(equal(&key, &key) && !equal(&key, &vec![0; len + 1]));
            assert!((0..len).all(|at| !equal(&key, &Vec::from_iter((0..len).map(|i| u8::from(i == at))))));
        }
    }
}
