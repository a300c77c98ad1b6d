//! An ordered index of rows by key and time. The interval and temporal joins use it to find a key's rows in a
//! range of times, without scanning the key's other rows.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::state::{KeyInterner, get_or_grow, occupied_bytes, tree_size};

/// A key's id, a time, and a number that orders the rows of one time by arrival.
type TimeIndexKey = (u32, i64, u64);

#[derive(Default)]
pub(super) struct TimeIndex {
    keys: KeyInterner,
    /// For each key, how many rows have it.
    sizes: Vec<u32>,
    rows: BTreeMap<TimeIndexKey, u32>,
    places: Vec<Option<TimeIndexKey>>,
    arrivals: u64,
}

impl TimeIndex {
    pub fn insert(&mut self, key: &[u8], time: i64, id: u32) {
        let (key, _) = self.keys.insert(key);
        *get_or_grow(&mut self.sizes, key, 0) += 1;
        self.arrivals += 1;
        self.rows.insert((key, time, self.arrivals), id);
        *get_or_grow(&mut self.places, id, None) = Some((key, time, self.arrivals));
    }

    /// Removes a row, and returns whether it was present.
    pub fn remove(&mut self, id: u32) -> bool {
        let Some(place @ (key, ..)) = self.places.get_mut(id as usize).and_then(Option::take) else {
            return false;
        };
        self.rows.remove(&place);
        self.sizes[key as usize] -= 1;
        if self.sizes[key as usize] == 0 {
            self.keys.remove(key);
        }
        true
    }

    pub fn size(&self) -> usize {
        let tree = tree_size::<(TimeIndexKey, u32)>(self.rows.len());
        self.keys.size() + occupied_bytes(&self.sizes) + tree + occupied_bytes(&self.places)
    }

    /// Returns a row's key and time, or `None` if it has been removed.
    pub fn key_and_time(&self, id: u32) -> Option<(&[u8], i64)> {
        self.places[id as usize].map(|(key, time, _)| (self.keys.key(key), time))
    }

    /// Returns the rows of `key` within `times`, ordered by time and then by arrival.
    pub fn range(
        &self,
        key: &[u8],
        times: RangeInclusive<i64>,
    ) -> impl DoubleEndedIterator<Item = u32> + use<'_> {
        let key = self.keys.find(key).filter(|_| !times.is_empty());
        let rows = key.map(|key| self.rows.range((key, *times.start(), 0)..=(key, *times.end(), u64::MAX)));
        rows.into_iter().flatten().map(|(_, &id)| id)
    }
}
