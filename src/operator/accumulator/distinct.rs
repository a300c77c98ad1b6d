//! `DISTINCT`, for any accumulator.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use super::{Accumulator, GroupUpdate, values};
use crate::error::Result;
use crate::state::{IdLists, KeyInterner, RowCodec, get_or_grow, occupied_bytes};

/// Tells `inner` only when a value appears in a group, or goes from it. The values are the whole partial.
///
/// All groups share one table, since most have too few values to pay for one of their own.
pub(super) struct DistinctAccumulator {
    codec: RowCodec,
    /// Each is a group's number, and then one of its values.
    pairs: KeyInterner,
    /// By pair. A retraction that comes before its value makes it negative.
    counts: Vec<i64>,
    groups: IdLists,
    inner: Box<dyn Accumulator>,
}

impl DistinctAccumulator {
    pub fn new(ty: &DataType, inner: Box<dyn Accumulator>) -> Result<Self> {
        let (pairs, counts, groups) = Default::default();
        Ok(Self { codec: RowCodec::new([ty.clone()])?, pairs, counts, groups, inner })
    }

    /// Returns 1 if the pair has just appeared, -1 if it has just gone, and else 0.
    fn count(&mut self, pair: &[u8], GroupUpdate { group, weight, .. }: GroupUpdate) -> i64 {
        let (id, new) = self.pairs.insert(pair);
        let count = get_or_grow(&mut self.counts, id, 0);
        let before = if new { 0 } else { *count };
        *count = before + weight;
        if new {
            self.groups.insert(group, id);
        } else if *count == 0 {
            self.remove(id);
        }
        i64::from(before + weight > 0) - i64::from(before > 0)
    }

    fn remove(&mut self, pair: u32) {
        self.groups.remove(pair);
        self.pairs.remove(pair);
    }
}

impl Accumulator for DistinctAccumulator {
    fn resize(&mut self, groups: usize) {
        if groups == 0 {
            self.pairs.clear();
            self.groups.clear();
        }
        self.inner.resize(groups);
    }

    fn run(&mut self, values: &ArrayRef, steps: &[GroupUpdate]) -> Result<ArrayRef> {
        let encoded = self.codec.encode(std::slice::from_ref(values))?;
        // All pairs are made first, so that the cache misses of several probes can overlap.
        let (mut pairs, mut ends) = (Vec::with_capacity(16 * steps.len()), Vec::with_capacity(steps.len()));
        for step in steps {
            if step.weight != 0 {
                pairs.extend_from_slice(&step.group.to_ne_bytes());
                pairs.extend_from_slice(encoded.row(step.row as usize));
            }
            ends.push(pairs.len());
        }
        let (mut news, mut start) = (Vec::with_capacity(steps.len()), 0);
        for (&step, end) in steps.iter().zip(ends) {
            let pair = &pairs[std::mem::replace(&mut start, end)..end];
            let weight = if step.weight == 0 { 0 } else { self.count(pair, step) };
            if weight != 0 || step.weight == 0 {
                news.push(GroupUpdate { weight, ..step });
            }
        }
        self.inner.run(values, &news)
    }

    fn partial(&self, groups: &[u32]) -> Result<ArrayRef> {
        let entry = |pair: u32| (&self.pairs.key(pair)[size_of::<u32>()..], self.counts[pair as usize]);
        values::pack(&self.codec, groups.iter().map(|&group| self.groups.ids(group).map(entry)))
    }

    fn clear(&mut self, groups: &[u32]) {
        for &group in groups {
            while let Some(pair) = self.groups.latest(group) {
                self.remove(pair);
            }
        }
        self.inner.clear(groups);
    }

    fn is_empty(&self, group: u32) -> bool {
        self.groups.latest(group).is_none()
    }

    fn size(&self) -> usize {
        self.pairs.size() + occupied_bytes(&self.counts) + self.groups.size() + self.inner.size()
    }
}
