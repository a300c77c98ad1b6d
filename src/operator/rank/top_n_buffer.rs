//! Keeps the rows of each partition in order for the rank operator, and computes the changes to the result.
//!
//! `add` and `retract` only record a row. The ranks are brought up to date by `update_ranks`, once for each
//! changed partition, so a row that enters and leaves the top N between two flushes is never emitted.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::{Bound, RangeInclusive};
use std::sync::Arc;

use arrow::array::BinaryArray;
use arrow::datatypes::DataType;
use smallvec::SmallVec;

use super::{Rank, RankFunction};
use crate::error::Result;
use crate::message::{Batch, Change};
use crate::operator::OperatorOutput;
use crate::state::{EncodedRows, RetractionIndex, RowStore, get_or_grow, occupied_bytes, tree_size};

/// The rows of all partitions. If the input only inserts, it keeps just the top N of each. If the input
/// retracts, it keeps all rows, since any of them may move into the top N.
pub(super) struct TopNBuffer {
    /// The stored rows. Each has the input's columns, followed by its encoded sort key.
    pub rows: RowStore,
    rules: RankRules,
    partitions: Vec<TopNPartition>,
    /// For each row, the rank that it was emitted with and the rank that it has now. 0 means not in the
    /// result.
    ranks: Vec<(u32, u32)>,
    retractable: Option<RetractableRows>,
    /// This and `gone` are scratch buffers that `update_ranks` reuses.
    before: Vec<u32>,
    gone: Vec<RankChange>,
}

struct RankRules {
    key_column: usize,
    newest_first: bool,
    numbering: RankFunction,
    ranks: RangeInclusive<u64>,
    numbered: bool,
}

#[derive(Clone, Default)]
struct TopNPartition {
    /// The `ranked` rows that were in the top N at the last `update_ranks`, in order, followed by newer
    /// inserts.
    rows: SmallVec<[u32; 4]>,
    ranked: u32,
    /// Whether the top N is full, so that a row which sorts after the ranked ones cannot be in the result.
    full: bool,
}

/// All the rows of an input that retracts.
struct RetractableRows {
    /// The row ids, ordered by partition, sort key and arrival.
    sorted: BTreeMap<Box<[u8]>, u32>,
    /// The total length of the keys in `sorted`.
    bytes: usize,
    retraction_index: RetractionIndex,
}

/// The encoded sort keys and retraction keys of a batch, which `add` and `retract` need.
pub(super) struct StagedBatch {
    keys: BinaryArray,
    retraction_keys: Option<EncodedRows>,
}

/// One row of the changelog.
#[derive(Clone, Copy)]
pub(super) struct RankChange {
    pub change: Change,
    pub id: u32,
    pub rank: u32,
}

impl RankRules {
    fn key<'a>(&self, rows: &'a RowStore, id: u32) -> &'a [u8] {
        rows.bytes(id, self.key_column)
    }

    fn tiebreak(&self, rows: &RowStore, id: u32) -> u64 {
        if self.newest_first { !rows.arrival_order(id) } else { rows.arrival_order(id) }
    }

    /// Returns a row's key in `RetractableRows::sorted`.
    fn place(&self, rows: &RowStore, partition: u32, id: u32) -> Box<[u8]> {
        [&partition.to_be_bytes(), self.key(rows, id), &self.tiebreak(rows, id).to_be_bytes()].concat().into()
    }

    /// Returns a function that gives each row its rank. It must be called on the rows in sorted order.
    fn number<'a>(&'a self, rows: &'a RowStore) -> impl FnMut(u32) -> u64 + 'a {
        let (mut count, mut rank, mut previous) = (0, 0, None);
        move |id| {
            count += 1;
            let mut ties = || previous.replace(self.key(rows, id)) == Some(self.key(rows, id));
            rank = match self.numbering {
                RankFunction::RowNumber => count,
                _ if ties() => rank,
                RankFunction::Rank => count,
                RankFunction::DenseRank => rank + 1,
            };
            rank
        }
    }
}

impl RetractableRows {
    fn insert(&mut self, place: Box<[u8]>, id: u32) {
        self.bytes += place.len();
        self.sorted.insert(place, id);
    }

    fn remove(&mut self, place: &[u8]) {
        self.bytes -= place.len();
        self.sorted.remove(place);
    }

    fn of(&self, partition: u32) -> impl Iterator<Item = u32> + use<'_> {
        let (start, end) = (partition.to_be_bytes(), (partition + 1).to_be_bytes());
        self.sorted
            .range::<[u8], _>((Bound::Included(&start[..]), Bound::Excluded(&end[..])))
            .map(|(_, &id)| id)
    }
}

impl TopNBuffer {
    pub fn new(rank: &Rank) -> Result<Self> {
        let Rank { newest_first, numbering, numbered, .. } = *rank;
        let retraction_index = RetractionIndex::new(&rank.types, rank.retraction_key.as_deref())?;
        Ok(Self {
            rows: RowStore::new(&[&rank.types[..], &[DataType::Binary]].concat()),
            rules: RankRules {
                key_column: rank.types.len(),
                newest_first,
                numbering,
                ranks: rank.ranks.clone(),
                numbered,
            },
            partitions: Vec::new(),
            ranks: Vec::new(),
            retractable: retraction_index.map(|retraction_index| RetractableRows {
                sorted: BTreeMap::new(),
                bytes: 0,
                retraction_index,
            }),
            before: Vec::new(),
            gone: Vec::new(),
        })
    }

    /// Prepares a batch for `add` and `retract`. `keys` holds the encoded sort key of each row.
    pub fn stage_batch(&mut self, batch: &Batch, keys: BinaryArray) -> Result<StagedBatch> {
        self.rows.stage_batch([&batch.columns[..], &[Arc::new(keys.clone())]].concat(), batch.len);
        let retraction_keys = self
            .retractable
            .as_ref()
            .map(|retractable| retractable.retraction_index.encode(&batch.columns))
            .transpose()?;
        Ok(StagedBatch { keys, retraction_keys })
    }

    pub fn size(&self) -> usize {
        let retractable = self.retractable.as_ref().map_or(0, |retractable| {
            retractable.retraction_index.size()
                + tree_size::<(Box<[u8]>, u32)>(retractable.sorted.len())
                + retractable.bytes
        });
        self.rows.size() + occupied_bytes(&self.partitions) + occupied_bytes(&self.ranks) + retractable
    }

    /// Adds a row of the staged batch, unless it can never reach the top N. Returns whether it was kept.
    pub fn add(&mut self, partition: u32, staged: &StagedBatch, row: usize) -> bool {
        let Self { rows, rules, .. } = self;
        let top = get_or_grow(&mut self.partitions, partition, TopNPartition::default());
        if top.full && self.retractable.is_none() {
            let loses_ties = rules.numbering == RankFunction::RowNumber && !rules.newest_first;
            match staged.keys.value(row).cmp(rules.key(rows, top.rows[top.ranked as usize - 1])) {
                Ordering::Greater => return false,
                Ordering::Equal if loses_ties => return false,
                _ => {}
            }
        }
        let id = rows.keep(row);
        *get_or_grow(&mut self.ranks, id, (0, 0)) = (0, 0);
        if let (Some(retractable), Some(retraction_keys)) = (&mut self.retractable, &staged.retraction_keys) {
            retractable.insert(rules.place(rows, partition, id), id);
            retractable.retraction_index.groups.insert(retraction_keys.row(row), id);
        } else {
            top.rows.push(id);
        }
        true
    }

    /// Removes the row that a retraction refers to. If there is none, counts a stray retraction and returns
    /// false.
    pub fn retract(
        &mut self,
        partition: u32,
        staged: &StagedBatch,
        row: usize,
        out: &mut OperatorOutput,
    ) -> bool {
        if let (Some(retractable), Some(retraction_keys)) = (&mut self.retractable, &staged.retraction_keys)
            && let Some(id) = retractable.retraction_index.groups.pop(retraction_keys.row(row))
        {
            retractable.remove(&self.rules.place(&self.rows, partition, id));
            self.rows.remove(id);
            return true;
        }
        out.stray(row);
        false
    }

    /// Recomputes a partition's top N, and returns whether it has any rows. If `rank_changes` is given, it
    /// receives the changes since the last call that was given one.
    pub fn update_ranks(&mut self, partition: u32, rank_changes: Option<&mut Vec<RankChange>>) -> bool {
        let Self { rows, rules, ranks, before, .. } = self;
        let top = &mut self.partitions[partition as usize];
        before.clear();
        before.extend(&top.rows[..top.ranked as usize]);
        before.iter().for_each(|&id| ranks[id as usize].1 = 0);

        let (mut number, mut last) = (rules.number(rows), 0);
        let mut is_in_top = |&id: &u32| {
            let rank = number(id);
            if rules.ranks.contains(&rank) {
                ranks[id as usize].1 = if rules.numbered { rank as u32 } else { 1 };
            }
            last = rank;
            rank <= *rules.ranks.end()
        };
        let top_len = if let Some(retractable) = &self.retractable {
            top.rows = retractable.of(partition).take_while(&mut is_in_top).collect();
            top.rows.len()
        } else {
            let place = |id| (rules.key(rows, id), rules.tiebreak(rows, id));
            let order = |a: &u32, b: &u32| place(*a).cmp(&place(*b));
            // If there are many new rows, only the top N are sorted. The selection also finds the row after
            // them, at which the ranking stops.
            let mut sorted = top.rows.len();
            if rules.numbering == RankFunction::RowNumber && sorted as u64 / 4 > *rules.ranks.end() {
                sorted = *rules.ranks.end() as usize;
                top.rows.select_nth_unstable_by(sorted, order);
            }
            top.rows[..sorted].sort_by(order);
            top.rows.iter().take_while(|id| is_in_top(id)).count()
        };
        drop(number);
        top.rows.drain(top_len..).for_each(|id| rows.remove(id));
        (top.ranked, top.full) = (top_len as u32, last >= *rules.ranks.end());
        if let Some(rank_changes) = rank_changes {
            self.diff_ranks(partition, rank_changes);
        }
        top_len > 0
    }

    /// Appends the changes from the emitted ranks to the current ones. Where a rank identifies a single row,
    /// a row that takes over another's rank is emitted as an update of that row.
    fn diff_ranks(&mut self, partition: u32, rank_changes: &mut Vec<RankChange>) {
        let Self { rules, ranks, gone, .. } = self;
        for &id in self.before.iter().rev() {
            let (rank, due) = ranks[id as usize];
            gone.extend((rank != 0 && rank != due).then_some(RankChange {
                change: Change::Delete,
                id,
                rank,
            }));
        }
        let single = rules.numbered || rules.ranks.start() == rules.ranks.end();
        if !(single && rules.numbering == RankFunction::RowNumber) {
            rank_changes.append(gone);
        }
        for &id in &self.partitions[partition as usize].rows {
            let (shown, rank) = ranks[id as usize];
            ranks[id as usize].0 = rank;
            if rank != 0 && rank != shown {
                let replaced = gone.pop().map(|old| RankChange { change: Change::UpdateBefore, ..old });
                let change = if replaced.is_some() { Change::UpdateAfter } else { Change::Insert };
                rank_changes.extend(replaced.into_iter().chain([RankChange { change, id, rank }]));
            }
        }
        rank_changes.append(gone);
        // A row that has left the top N may return, so it must be recorded as no longer emitted.
        self.before.iter().for_each(|&id| ranks[id as usize].0 = ranks[id as usize].1);
    }

    pub fn is_empty(&self, partition: u32) -> bool {
        self.partitions.get(partition as usize).is_none_or(|top| top.rows.is_empty())
    }

    /// Returns all rows of a partition in order of arrival, so that ties are broken in the same way when they
    /// are added again.
    pub fn rows_of(&self, partition: u32) -> Vec<u32> {
        let mut ids: Vec<u32> = match (&self.retractable, self.partitions.get(partition as usize)) {
            (Some(retractable), _) => retractable.of(partition).collect(),
            (None, top) => top.map(|top| top.rows.to_vec()).unwrap_or_default(),
        };
        ids.sort_unstable_by_key(|&id| self.rows.arrival_order(id));
        ids
    }

    /// Removes all rows of a partition, without emitting anything.
    pub fn clear(&mut self, partition: u32) {
        let top = std::mem::take(get_or_grow(&mut self.partitions, partition, TopNPartition::default()));
        let Some(retractable) = &mut self.retractable else {
            return top.rows.into_iter().for_each(|id| self.rows.remove(id));
        };
        for id in retractable.of(partition).collect::<Vec<_>>() {
            retractable.remove(&self.rules.place(&self.rows, partition, id));
            retractable.retraction_index.groups.remove(id);
            self.rows.remove(id);
        }
    }
}
