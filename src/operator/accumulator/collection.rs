//! The collections in which one group of an aggregate keeps its values. Values are encoded as bytes that sort
//! as the values do, so the same code serves every type.
//!
//! Each value has a weight, which is positive for an addition and negative for a retraction. A retraction
//! that arrives before its value is kept with its negative weight, and cancels the value later. Such
//! retractions are kept apart from the values, so that reading a result never has to pass over them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use smallvec::SmallVec;

/// Values of up to this many bytes, such as numbers and short strings, need no allocation.
pub(super) const INLINE: usize = 22;

type EncodedValue = SmallVec<[u8; INLINE]>;

/// The values that an aggregate keeps for one group.
///
/// `ValuesAccumulator` holds one collection for each group, and computes the result from its entries. Each
/// implementation keeps only as much as its aggregates need: a `MIN` of inserts needs one value, while a
/// `MIN` with retractions needs them all.
pub(super) trait ValueCollection: Clone + Send + 'static {
    /// The estimated bytes that a non-empty collection allocates, and the further bytes for each entry. The
    /// bytes of values longer than [`INLINE`] are counted separately.
    const COST: (usize, usize);

    fn len(&self) -> usize;

    /// Adds a value, or retracts it if `weight` is negative.
    fn add(&mut self, value: &[u8], weight: i64);

    /// Returns all values with their weights, for a partial result.
    fn entries(&self) -> impl DoubleEndedIterator<Item = (&[u8], i64)>;

    /// Returns the entries that have a positive weight, in the collection's own order. The default is for a
    /// collection that is read only if its input never retracts.
    fn present(&self) -> impl DoubleEndedIterator<Item = (&[u8], i64)> {
        self.entries()
    }
}

/// Keeps only the best value so far, which is enough if no value is ever retracted.
#[derive(Clone)]
pub(super) struct BestValue {
    best: Option<EncodedValue>,
    wins: fn(new: &[u8], old: &[u8]) -> bool,
}

impl BestValue {
    pub fn new(wins: fn(&[u8], &[u8]) -> bool) -> Self {
        Self { best: None, wins }
    }
}

impl ValueCollection for BestValue {
    const COST: (usize, usize) = (0, 0);

    fn len(&self) -> usize {
        usize::from(self.best.is_some())
    }

    fn add(&mut self, value: &[u8], _: i64) {
        if self.best.as_ref().is_none_or(|best| (self.wins)(value, best)) {
            self.best = Some(EncodedValue::from_slice(value));
        }
    }

    fn entries(&self) -> impl DoubleEndedIterator<Item = (&[u8], i64)> {
        self.best.iter().map(|best| (&best[..], 1))
    }
}

/// Keeps each distinct value with its count, in ascending order.
#[derive(Clone, Default)]
pub(super) struct SortedValues {
    positive: BTreeMap<EncodedValue, i64>,
    negative: BTreeMap<EncodedValue, i64>,
}

impl ValueCollection for SortedValues {
    const COST: (usize, usize) = (380, 70);

    fn len(&self) -> usize {
        self.positive.len() + self.negative.len()
    }

    fn add(&mut self, value: &[u8], weight: i64) {
        let before = match self.positive.get_mut(value) {
            Some(count) if count.wrapping_add(weight) > 0 => return *count = count.wrapping_add(weight),
            Some(_) => self.positive.remove(value),
            None => self.negative.remove(value),
        };
        match before.unwrap_or(0).wrapping_add(weight) {
            0 => {}
            count @ 1.. => drop(self.positive.insert(EncodedValue::from_slice(value), count)),
            count => drop(self.negative.insert(EncodedValue::from_slice(value), count)),
        }
    }

    fn entries(&self) -> impl DoubleEndedIterator<Item = (&[u8], i64)> {
        self.present().chain(self.negative.iter().map(|(value, &count)| (&value[..], count)))
    }

    fn present(&self) -> impl DoubleEndedIterator<Item = (&[u8], i64)> {
        self.positive.iter().map(|(value, &count)| (&value[..], count))
    }
}

/// Keeps the last `limit` additions and retractions in order of arrival. They do not cancel each other.
#[derive(Clone)]
pub(super) struct ValueLog {
    entries: VecDeque<(EncodedValue, i64)>,
    limit: usize,
}

impl ValueLog {
    pub fn of_last(limit: usize) -> Self {
        Self { entries: VecDeque::new(), limit }
    }
}

impl ValueCollection for ValueLog {
    const COST: (usize, usize) = (110, 50);

    fn len(&self) -> usize {
        self.entries.len()
    }

    fn add(&mut self, value: &[u8], weight: i64) {
        if self.entries.len() == self.limit {
            self.entries.pop_front();
        }
        self.entries.push_back((EncodedValue::from_slice(value), weight));
    }

    fn entries(&self) -> impl DoubleEndedIterator<Item = (&[u8], i64)> {
        self.entries.iter().map(|(value, weight)| (&value[..], *weight))
    }
}

/// Keeps values in order of arrival, each with a weight of 1 or -1. A retraction removes the earliest equal
/// value, or the latest if it `undoes`.
#[derive(Clone, Default)]
pub(super) struct ValueSequence {
    undoes: bool,
    /// Additions are numbered upwards from 1, and early retractions downwards from -1.
    by_arrival: BTreeMap<i64, (EncodedValue, i64)>,
    by_value: BTreeSet<(EncodedValue, i64)>,
}

impl ValueSequence {
    pub fn undoing() -> Self {
        Self { undoes: true, ..Self::default() }
    }
}

impl ValueCollection for ValueSequence {
    const COST: (usize, usize) = (850, 150);

    fn len(&self) -> usize {
        self.by_arrival.len()
    }

    fn add(&mut self, value: &[u8], weight: i64) {
        let mut probe = (EncodedValue::from_slice(value), if self.undoes { i64::MAX } else { i64::MIN });
        let nearest = if self.undoes {
            self.by_value.range(..&probe).next_back()
        } else {
            self.by_value.range(&probe..).next()
        };
        let equal = nearest.filter(|(other, _)| *other == probe.0);
        if let Some(&(_, arrival)) = equal.filter(|(_, arrival)| self.by_arrival[arrival].1 != weight) {
            probe.1 = arrival;
            self.by_arrival.remove(&arrival);
            self.by_value.remove(&probe);
        } else {
            probe.1 = match weight {
                1.. => self.by_arrival.last_key_value().map_or(0, |(&last, _)| last.max(0)) + 1,
                _ => self.by_arrival.first_key_value().map_or(0, |(&first, _)| first.min(0)) - 1,
            };
            self.by_arrival.insert(probe.1, (probe.0.clone(), weight));
            self.by_value.insert(probe);
        }
    }

    fn entries(&self) -> impl DoubleEndedIterator<Item = (&[u8], i64)> {
        self.by_arrival.values().map(|(value, weight)| (&value[..], *weight))
    }

    fn present(&self) -> impl DoubleEndedIterator<Item = (&[u8], i64)> {
        self.by_arrival.range(1..).map(|(_, (value, weight))| (&value[..], *weight))
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;
    use crate::operator::harness::for_seeds;

    fn copies<'a>(entries: impl Iterator<Item = (&'a [u8], i64)>) -> Vec<u8> {
        entries.flat_map(|(value, weight)| vec![value[0]; usize::try_from(weight).unwrap()]).collect()
    }

    /// Rebuilds a collection from its entries, as a restore does.
    fn restored<C: ValueCollection + Default>(old: &C) -> C {
        let mut new = C::default();
        old.entries().for_each(|(value, weight)| new.add(value, weight));
        new
    }

    #[test]
    fn early_retractions_cancel_later_values_and_are_not_read() {
        for_seeds(20, |rng| {
            let (mut sorted, mut sequence) = (SortedValues::default(), ValueSequence::default());
            let mut model: Vec<(u8, i64)> = Vec::new();
            for _ in 0..200 {
                let (value, weight) = (rng.random_range(0..8), if rng.random() { 1 } else { -1 });
                match model.iter().position(|&entry| entry == (value, -weight)) {
                    Some(earliest) => drop(model.remove(earliest)),
                    None => model.push((value, weight)),
                }
                sorted.add(&[value], weight);
                sequence.add(&[value], weight);
                if rng.random_ratio(1, 20) {
                    (sorted, sequence) = (restored(&sorted), restored(&sequence));
                }
                let mut present: Vec<u8> = model.iter().filter(|row| row.1 > 0).map(|row| row.0).collect();
                assert_eq!(copies(sequence.present()), present);
                present.sort_unstable();
                assert_eq!(copies(sorted.present()), present);
            }
        });
    }
}
