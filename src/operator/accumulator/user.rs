//! The two accumulators of a user's aggregate. Both take [entries](UserAggregate), each of which is a row's
//! arguments or a whole state, and both have a list of entries as their partial result.
//!
//! [`FoldedEntries`] has the function fold each group into one state. [`KeptEntries`] serves where the function
//! lacks an ability that the operator needs: it keeps the entries, and has each result computed from them. It
//! also serves before the exchange, where nothing is read. So the function gets a group's rows in their order
//! of arrival, however they were cut into batches.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, StructArray, UInt32Array, new_null_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{concat, take};
use arrow::datatypes::{DataType, Fields};
use hashbrown::HashMap;

use super::collection::{ValueCollection, ValueLog, ValueSequence};
use super::finalizer::Finalizer;
use super::values::{ValuesAccumulator, check_size, pack_decoded};
use super::{Accumulator, GroupUpdate, RetractionMode};
use crate::error::{Error, Result};
use crate::function::{Action, Step, UserAggregate};
use crate::message::batch_bytes;
use crate::state::{occupied_bytes, page_numbers};

/// Chooses the accumulator for a call whose entries have the type `ty`.
pub(super) fn accumulator(
    function: &UserAggregate,
    ty: &DataType,
    mode: RetractionMode,
) -> Result<Box<dyn Accumulator>> {
    let (function, retracts) = (function.clone(), mode != RetractionMode::Inserts);
    let can_fold = function.abilities.accumulates && (function.abilities.retracts || !retracts);
    match (mode, ty) {
        (_, DataType::Struct(fields)) if can_fold && !function.keeps_entries => {
            let fields = fields.clone();
            Ok(Box::new(FoldedEntries { function, fields, retracts, groups: Vec::new(), bytes: 0 }))
        }
        (RetractionMode::Retractions, _) => KeptEntries::boxed(function, ValueSequence::default(), ty),
        (RetractionMode::Undo, _) => KeptEntries::boxed(function, ValueSequence::undoing(), ty),
        _ => KeptEntries::boxed(function, ValueLog::of_last(usize::MAX), ty),
    }
}

/// A column of entries, taken apart.
struct Entries<'a> {
    arguments: &'a [ArrayRef],
    states: &'a BinaryArray,
}

impl<'a> Entries<'a> {
    fn new(column: &'a ArrayRef) -> Self {
        let fields = column.as_struct().columns();
        let (arguments, states) = fields.split_at(fields.len() - 1);
        Self { arguments, states: states[0].as_binary() }
    }

    /// Returns the checksum and the state that an entry stands for, unless it is a row.
    fn state(&self, row: usize) -> Option<(u64, &'a [u8])> {
        let (checksum, state) =
            self.states.is_valid(row).then(|| self.states.value(row))?.split_first_chunk()?;
        Some((u64::from_le_bytes(*checksum), state))
    }
}

/// The work for one call of the function.
#[derive(Default)]
struct Work {
    states: Vec<Vec<u8>>,
    steps: Vec<Step>,
}

impl Work {
    fn add_state(&mut self, state: Vec<u8>) -> u32 {
        self.states.push(state);
        self.states.len() as u32 - 1
    }

    fn merge(&mut self, state: u32, other: &[u8]) {
        let row = self.add_state(other.to_vec());
        self.steps.push(Step { action: Action::Merge, state, row });
    }
}

struct FoldedEntries {
    function: UserAggregate,
    /// The fields of an entry.
    fields: Fields,
    retracts: bool,
    groups: Vec<FoldedGroup>,
    /// The bytes of all states.
    bytes: usize,
}

#[derive(Clone, Default)]
struct FoldedGroup {
    /// If rows can be retracted, the sum of the hashes of those that have not been. The state itself does not
    /// show whether it is empty.
    checksum: u64,
    state: Vec<u8>,
}

impl Accumulator for FoldedEntries {
    fn resize(&mut self, groups: usize) {
        self.bytes -= self.groups.iter().skip(groups).map(|group| group.state.capacity()).sum::<usize>();
        self.groups.resize(groups, FoldedGroup::default());
    }

    fn run(&mut self, values: &ArrayRef, updates: &[GroupUpdate]) -> Result<ArrayRef> {
        let entries = Entries::new(values);
        let hashed = if self.retracts { values.clone() } else { values.slice(0, 0) };
        let hashes = Vec::from_iter(page_numbers(std::slice::from_ref(&hashed), hashed.len())?);
        // For each group that has steps, the index of its state.
        let (mut work, mut lent) = (Work::default(), HashMap::new());
        for &GroupUpdate { group: id, row, weight } in updates {
            let group = &mut self.groups[id as usize];
            let other = (weight != 0).then(|| entries.state(row as usize)).flatten();
            let hash = other.map(|other| other.0).or(hashes.get(row as usize).copied()).unwrap_or(0);
            group.checksum = group.checksum.wrapping_add(hash.wrapping_mul(weight as u64));
            if let Some((_, other)) = other.filter(|_| group.state.is_empty() && !lent.contains_key(&id)) {
                self.bytes -= std::mem::replace(&mut group.state, other.to_vec()).capacity();
                self.bytes += group.state.capacity();
                continue;
            }
            let state = *lent.entry(id).or_insert_with(|| {
                self.bytes -= group.state.capacity();
                work.add_state(std::mem::take(&mut group.state))
            });
            let action = match (other, weight) {
                (Some((_, other)), _) => {
                    work.merge(state, other);
                    continue;
                }
                (None, 0) => Action::Read,
                (None, 1..) => Action::Accumulate,
                (None, _) => Action::Retract,
            };
            let times = weight.unsigned_abs().max(1) as usize;
            work.steps.extend(std::iter::repeat_n(Step { action, state, row }, times));
        }
        let results = self.function.run(&mut work.states, entries.arguments, &work.steps);
        for (id, state) in lent {
            self.bytes += work.states[state as usize].capacity();
            self.groups[id as usize].state = std::mem::take(&mut work.states[state as usize]);
        }
        results
    }

    fn partial(&self, groups: &[u32]) -> Result<ArrayRef> {
        let groups = || groups.iter().map(|&group| &self.groups[group as usize]);
        let has_entry = |group: &&FoldedGroup| group.checksum != 0 || !group.state.is_empty();
        check_size(groups().map(|group| size_of::<u64>() + group.state.len()).sum())?;
        let stored = |group: &FoldedGroup| [&group.checksum.to_le_bytes()[..], &group.state].concat();
        let states = BinaryArray::from_iter_values(Vec::from_iter(groups().filter(has_entry).map(stored)));
        let (len, arguments) = (states.len(), &self.fields[..self.fields.len() - 1]);
        let arguments = arguments.iter().map(|field| new_null_array(field.data_type(), len));
        let columns = arguments.chain([Arc::new(states) as ArrayRef]).collect();
        let offsets = OffsetBuffer::from_lengths(groups().map(|group| usize::from(has_entry(&group))));
        pack_decoded(
            offsets,
            Arc::new(StructArray::try_new(self.fields.clone(), columns, None)?),
            vec![1; len],
        )
    }

    fn clear(&mut self, groups: &[u32]) {
        for &group in groups {
            self.bytes -= std::mem::take(&mut self.groups[group as usize]).state.capacity();
        }
    }

    fn is_empty(&self, group: u32) -> bool {
        let FoldedGroup { checksum, state } = &self.groups[group as usize];
        *checksum == 0 && (self.retracts || state.is_empty())
    }

    fn size(&self) -> usize {
        occupied_bytes(&self.groups) + self.bytes
    }
}

struct KeptEntries<C> {
    function: UserAggregate,
    kept: ValuesAccumulator<C>,
}

/// Copies of the encoded entries of some groups whose results have been asked for.
#[derive(Default)]
struct Reads {
    bytes: Vec<u8>,
    sizes: Vec<usize>,
    /// The number of entries of each group.
    lengths: Vec<usize>,
}

impl<C: ValueCollection> KeptEntries<C> {
    fn boxed(function: UserAggregate, empty: C, ty: &DataType) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Self { function, kept: ValuesAccumulator::new(empty, ty, Finalizer::Array)? }))
    }

    fn compute(&self, Reads { bytes, sizes, lengths }: Reads) -> Result<ArrayRef> {
        check_size(bytes.len())?;
        let mut rest = &bytes[..];
        let column =
            self.kept.codec.decode(sizes.iter().filter_map(|&size| rest.split_off(..size)))?.remove(0);
        let (entries, mut work, mut rows) = (Entries::new(&column), Work::default(), 0..);
        for length in lengths {
            let state = work.add_state(Vec::new());
            for (index, row) in rows.by_ref().take(length).enumerate() {
                match entries.state(row as usize) {
                    Some((_, first)) if index == 0 => work.states[state as usize] = first.to_vec(),
                    Some((_, other)) if self.function.abilities.merges => work.merge(state, other),
                    Some(_) => return Err(Error::internal("two states of a function that cannot merge")),
                    None => work.steps.push(Step { action: Action::Accumulate, state, row }),
                }
            }
            work.steps.push(Step { action: Action::Read, state, row: 0 });
        }
        self.function.run(&mut work.states, entries.arguments, &work.steps)
    }
}

impl<C: ValueCollection> Accumulator for KeptEntries<C> {
    fn resize(&mut self, groups: usize) {
        self.kept.resize(groups);
    }

    fn run(&mut self, values: &ArrayRef, updates: &[GroupUpdate]) -> Result<ArrayRef> {
        let encoded = self.kept.codec.encode(std::slice::from_ref(values))?;
        let (mut reads, mut results, mut picks) = (Reads::default(), Vec::new(), Vec::<u32>::new());
        // Peers in an `OVER` read the same frame one after the other, and share one result.
        let mut just_read = None;
        for &GroupUpdate { group, row, weight } in updates {
            if weight != 0 {
                self.kept.add(group, encoded.row(row as usize), weight);
                just_read = None;
                continue;
            }
            let is_new = just_read.replace(group) != Some(group);
            picks.push(picks.last().map_or(0, |last| last + u32::from(is_new)));
            if is_new {
                let before = reads.sizes.len();
                for (entry, _) in self.kept.groups[group as usize].present() {
                    reads.bytes.extend_from_slice(entry);
                    reads.sizes.push(entry.len());
                }
                reads.lengths.push(reads.sizes.len() - before);
            }
            if reads.bytes.len() >= batch_bytes() {
                results.push(self.compute(std::mem::take(&mut reads))?);
            }
        }
        results.push(self.compute(reads)?);
        let results = concat(&Vec::from_iter(results.iter().map(AsRef::as_ref)))?;
        Ok(take(&results, &UInt32Array::from(picks), None)?)
    }

    fn partial(&self, groups: &[u32]) -> Result<ArrayRef> {
        self.kept.partial(groups)
    }

    fn clear(&mut self, groups: &[u32]) {
        self.kept.clear(groups);
    }

    fn is_empty(&self, group: u32) -> bool {
        self.kept.is_empty(group)
    }

    fn size(&self) -> usize {
        self.kept.size()
    }
}
