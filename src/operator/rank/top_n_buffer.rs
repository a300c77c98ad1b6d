//! The order within each partition, and how the result must change to follow it.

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

/// Of inserts it keeps only the rows that lead. Of updates it keeps all, since any may come to lead.
pub(super) struct TopNBuffer {
    /// The input's columns, then the encoded sort key.
    pub rows: RowStore,
    rules: RankRules,
    boards: Vec<TopNPartition>,
    /// For each row, the rank that it was emitted with, and the one that is due. 0 is none.
    ranks: Vec<(u32, u32)>,
    field: Option<RetractableRows>,
    /// Buffers of `update_ranks`.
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
    /// The `settled` rows that led at the last settling, in order, then the inserts since.
    rows: SmallVec<[u32; 4]>,
    settled: u32,
    /// Whether a row behind the settled ones has no rank in the result.
    full: bool,
}

/// All the rows of an input that retracts.
struct RetractableRows {
    /// By partition, sort key and arrival.
    sorted: BTreeMap<Box<[u8]>, u32>,
    /// The length of all its keys.
    bytes: usize,
    retraction_index: RetractionIndex,
}

/// A batch, as `add` and `retract` need it.
pub(super) struct StagedBatch {
    keys: BinaryArray,
    whole: Option<EncodedRows>,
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

    fn place(&self, rows: &RowStore, partition: u32, id: u32) -> Box<[u8]> {
        [&partition.to_be_bytes(), self.key(rows, id), &self.tiebreak(rows, id).to_be_bytes()].concat().into()
    }

    /// The ranks of rows that come in order.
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
            boards: Vec::new(),
            ranks: Vec::new(),
            field: retraction_index.map(|retraction_index| RetractableRows {
                sorted: BTreeMap::new(),
                bytes: 0,
                retraction_index,
            }),
            before: Vec::new(),
            gone: Vec::new(),
        })
    }

    pub fn stage_batch(&mut self, batch: &Batch, keys: BinaryArray) -> Result<StagedBatch> {
        self.rows.stage_batch([&batch.columns[..], &[Arc::new(keys.clone())]].concat(), batch.len);
        let whole =
            self.field.as_ref().map(|field| field.retraction_index.encode(&batch.columns)).transpose()?;
        Ok(StagedBatch { keys, whole })
    }

    pub fn size(&self) -> usize {
        let field = self.field.as_ref().map_or(0, |field| {
            field.retraction_index.size() + tree_size::<(Box<[u8]>, u32)>(field.sorted.len()) + field.bytes
        });
        self.rows.size() + occupied_bytes(&self.boards) + occupied_bytes(&self.ranks) + field
    }

    /// Returns whether the row is kept.
    pub fn add(&mut self, partition: u32, offer: &StagedBatch, row: usize) -> bool {
        let Self { rows, rules, .. } = self;
        let board = get_or_grow(&mut self.boards, partition, TopNPartition::default());
        if board.full && self.field.is_none() {
            let loses_ties = rules.numbering == RankFunction::RowNumber && !rules.newest_first;
            match offer.keys.value(row).cmp(rules.key(rows, board.rows[board.settled as usize - 1])) {
                Ordering::Greater => return false,
                Ordering::Equal if loses_ties => return false,
                _ => {}
            }
        }
        let id = rows.keep(row);
        *get_or_grow(&mut self.ranks, id, (0, 0)) = (0, 0);
        if let (Some(field), Some(whole)) = (&mut self.field, &offer.whole) {
            field.insert(rules.place(rows, partition, id), id);
            field.retraction_index.groups.insert(whole.row(row), id);
        } else {
            board.rows.push(id);
        }
        true
    }

    /// Returns whether the row was there, and otherwise counts it as dropped.
    pub fn retract(
        &mut self,
        partition: u32,
        offer: &StagedBatch,
        row: usize,
        out: &mut OperatorOutput,
    ) -> bool {
        if let (Some(field), Some(whole)) = (&mut self.field, &offer.whole)
            && let Some(id) = field.retraction_index.groups.pop(whole.row(row))
        {
            field.remove(&self.rules.place(&self.rows, partition, id));
            self.rows.remove(id);
            return true;
        }
        out.stray(row);
        false
    }

    /// Finds the rows that lead now, and returns whether there are any. `moves` gets what differs
    /// from the last time that it was given.
    pub fn update_ranks(&mut self, partition: u32, moves: Option<&mut Vec<RankChange>>) -> bool {
        let Self { rows, rules, ranks, before, .. } = self;
        let board = &mut self.boards[partition as usize];
        before.clear();
        before.extend(&board.rows[..board.settled as usize]);
        before.iter().for_each(|&id| ranks[id as usize].1 = 0);

        let (mut number, mut last) = (rules.number(rows), 0);
        let mut leads = |&id: &u32| {
            let rank = number(id);
            if rules.ranks.contains(&rank) {
                ranks[id as usize].1 = if rules.numbered { rank as u32 } else { 1 };
            }
            last = rank;
            rank <= *rules.ranks.end()
        };
        let leaders = if let Some(field) = &self.field {
            board.rows = field.of(partition).take_while(&mut leads).collect();
            board.rows.len()
        } else {
            let place = |id| (rules.key(rows, id), rules.tiebreak(rows, id));
            let order = |a: &u32, b: &u32| place(*a).cmp(&place(*b));
            // Of a crowd of newcomers only the leaders need their order, and the first that is none.
            let mut sorted = board.rows.len();
            if rules.numbering == RankFunction::RowNumber && sorted as u64 / 4 > *rules.ranks.end() {
                sorted = *rules.ranks.end() as usize;
                board.rows.select_nth_unstable_by(sorted, order);
            }
            board.rows[..sorted].sort_by(order);
            board.rows.iter().take_while(|id| leads(id)).count()
        };
        drop(number);
        board.rows.drain(leaders..).for_each(|id| rows.remove(id));
        (board.settled, board.full) = (leaders as u32, last >= *rules.ranks.end());
        if let Some(moves) = moves {
            self.compare(partition, moves);
        }
        leaders > 0
    }

    /// Where a rank names one row, a row that takes another's rank is an update of it.
    fn compare(&mut self, partition: u32, moves: &mut Vec<RankChange>) {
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
            moves.append(gone);
        }
        for &id in &self.boards[partition as usize].rows {
            let (shown, rank) = ranks[id as usize];
            ranks[id as usize].0 = rank;
            if rank != 0 && rank != shown {
                let replaced = gone.pop().map(|old| RankChange { change: Change::UpdateBefore, ..old });
                let change = if replaced.is_some() { Change::UpdateAfter } else { Change::Insert };
                moves.extend(replaced.into_iter().chain([RankChange { change, id, rank }]));
            }
        }
        moves.append(gone);
        // A row that has left the board may come back.
        self.before.iter().for_each(|&id| ranks[id as usize].0 = ranks[id as usize].1);
    }

    pub fn clear(&mut self, partition: u32) {
        let board = std::mem::take(get_or_grow(&mut self.boards, partition, TopNPartition::default()));
        let Some(field) = &mut self.field else {
            return board.rows.into_iter().for_each(|id| self.rows.remove(id));
        };
        for id in field.of(partition).collect::<Vec<_>>() {
            field.remove(&self.rules.place(&self.rows, partition, id));
            field.retraction_index.groups.remove(id);
            self.rows.remove(id);
        }
    }
}
