//! An ordered index of rows by key and time. The interval and temporal joins use it to find a key's rows in a
//! range of times, without scanning the key's other rows.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::state::{get_or_grow, occupied_bytes, tree_size};

/// A key's id, a time, and a number that orders the rows of one time by arrival.
type TimeIndexKey = (u32, i64, u64);

#[derive(Default)]
pub(super) struct TimeIndex {
    rows: BTreeMap<TimeIndexKey, u32>,
    places: Vec<Option<TimeIndexKey>>,
    arrivals: u64,
}

impl TimeIndex {
    pub fn insert(&mut self, key: u32, time: i64, id: u32) {
        self.arrivals += 1;
        self.rows.insert((key, time, self.arrivals), id);
        *get_or_grow(&mut self.places, id, None) = Some((key, time, self.arrivals));
    }

    /// Removes a row, and returns whether it was present.
    pub fn remove(&mut self, id: u32) -> bool {
        let place = self.places.get_mut(id as usize).and_then(Option::take);
        place.and_then(|place| self.rows.remove(&place)).is_some()
    }

    pub fn size(&self) -> usize {
        tree_size::<(TimeIndexKey, u32)>(self.rows.len()) + occupied_bytes(&self.places)
    }

    /// Returns a row's key and time, or `None` if it has been removed.
    pub fn key_and_time(&self, id: u32) -> Option<(u32, i64)> {
        self.places[id as usize].map(|(key, time, _)| (key, time))
    }

    /// Returns the rows of `key` within `times`, ordered by time and then by arrival.
    pub fn range(
        &self,
        key: u32,
        times: RangeInclusive<i64>,
    ) -> impl DoubleEndedIterator<Item = u32> + use<'_> {
        let (first, last) = ((key, *times.start(), 0), (key, *times.end(), u64::MAX));
        (first <= last).then(|| self.rows.range(first..=last)).into_iter().flatten().map(|(_, &id)| id)
    }

    /// The earliest time of a row of `key`, from `start` on.
    pub fn first_time(&self, key: u32, start: i64) -> Option<i64> {
        self.rows.range((key, start, 0)..=(key, i64::MAX, u64::MAX)).next().map(|((_, time, _), _)| *time)
    }
}
