//! The part that the regular, interval and temporal joins share. It stores the rows of both sides, tests
//! candidate pairs against the residual condition, and emits the result.
//!
//! For each input batch, a join calls `stage_batch`, then `keep` and `add_candidates` for each row, and last
//! `finish`. Candidates are buffered, so that the condition is evaluated over many pairs at once.
//!
//! A row *stands alone* when it is in the result without a partner. That is an unmatched row of an outer or
//! anti join, or a matched left row of a semi join.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Int32Type};

use super::JoinSpec;
use super::equal_rows::PageStacks;
use crate::algebra::JoinKind;
use crate::error::Result;
use crate::function::{Evaluator, Expr};
use crate::message::{BATCH_ROWS, Batch, Change};
use crate::operator::OperatorOutput;
use crate::state::{
    KeyedRows, NO_ROW, StateKeys, StateRows, StateSchema, StateWriter, TableKey, get_or_grow, occupied_bytes,
};

pub(super) struct JoinMatcher {
    pub matching: JoinSpec,
    pub rows: [KeyedRows; 2],
    pub stacks: PageStacks,
    /// The number of matches of each row. It is maintained only for a side whose rows can stand alone.
    /// Where one right row decides, a right row instead has the number of further copies that it stands for.
    matches: [Vec<i32>; 2],
    /// For each side, `Some(true)` if its rows stand alone while they have a match, `Some(false)` if they do
    /// while they have none, and `None` if they never do.
    alone: [Option<bool>; 2],
    eager: bool,
    residual: Option<ResidualFilter>,
    candidates: Vec<CandidatePair>,
    emitted: [Vec<u32>; 2],
    changes: Vec<Change>,
}

/// Which rows of a batch can match. One cannot if its key has a NULL, unless that NULL equals NULL.
pub(super) struct Matchable(Option<NullBuffer>);

struct ResidualFilter {
    condition: Evaluator,
    /// The columns of each side that the condition reads.
    columns: [Vec<usize>; 2],
}

/// A row that is added or retracted on `port`, and a row of the other side that has the same key.
#[derive(Clone, Copy)]
struct CandidatePair {
    change: Change,
    port: usize,
    own: u32,
    /// The other side's row, or [`NO_ROW`] to mark that `own` has no more candidates.
    other: u32,
}

impl Matchable {
    pub fn row(&self, row: usize) -> bool {
        self.0.as_ref().is_none_or(|nulls| nulls.is_valid(row))
    }
}

impl JoinSpec {
    /// There is a table for each side. A row has all its columns, its number of matches, and then `extra`.
    pub(super) fn schema(&self, ttl: Option<Duration>, extra: &[DataType]) -> StateSchema {
        let [left, right] = &self.sides;
        let mut schema = StateSchema::new(&left.types, &left.keys, ttl);
        schema.input_keys.push(right.keys.clone());
        self.sides.iter().fold(schema, |schema, side| {
            schema.table(TableKey::Prefix, &[&side.types, &[DataType::Int32], extra])
        })
    }
}

/// Copies some columns of each side for as many of the leading pairs of rows as make a batch on each side, and
/// removes those pairs.
fn gather_pairs(rows: &[KeyedRows; 2], pairs: &mut [&[u32]; 2], columns: &[Vec<usize>; 2]) -> Result<Batch> {
    let fitting = |port: usize| rows[port].store.fitting(pairs[port].iter().copied());
    let (len, mut gathered) = (fitting(0).min(fitting(1)), Vec::new());
    for ((rows, ids), columns) in rows.iter().zip(pairs).zip(columns) {
        gathered
            .extend(rows.store.gather(ids.split_off(..len).unwrap_or_default(), columns.iter().copied())?);
    }
    Ok(Batch::new(gathered, len))
}

impl ResidualFilter {
    fn new(condition: &Expr, left_width: usize) -> Result<Self> {
        let read = Expr::columns_read_by([condition]);
        let (left, right) = read.split_at(read.partition_point(|&column| column < left_width));
        let columns = [left.to_vec(), right.iter().map(|column| column - left_width).collect()];
        Ok(Self { condition: Evaluator::new(&[condition.remap_to_kept(&read)])?, columns })
    }

    /// Returns whether each pair among the candidates passes.
    fn test(&self, rows: &[KeyedRows; 2], candidates: &[CandidatePair]) -> Result<Vec<bool>> {
        let pairs = || candidates.iter().filter(|pair| pair.other != NO_ROW);
        let [left, right]: [Vec<u32>; 2] = [0, 1]
            .map(|port| pairs().map(|pair| if pair.port == port { pair.own } else { pair.other }).collect());
        let (mut pairs, mut verdicts) = ([&left[..], &right], Vec::with_capacity(left.len()));
        while !pairs[0].is_empty() {
            let passed = self.condition.evaluate(&gather_pairs(rows, &mut pairs, &self.columns)?)?;
            verdicts.extend(passed[0].as_boolean().iter().map(|verdict| verdict == Some(true)));
        }
        Ok(verdicts)
    }
}

impl JoinMatcher {
    /// If `eager` is set, a row without a match is emitted at once, and retracted when it finds one.
    /// Otherwise such a row is emitted only by [`Self::expire_row`].
    pub fn new(matching: &JoinSpec, eager: bool, rows: [KeyedRows; 2]) -> Result<Self> {
        let left = &matching.sides[0];
        let alone = |port: usize| match matching.kind {
            JoinKind::Semi if port == 0 => Some(true),
            kind => kind.keeps_unmatched(port).then_some(false),
        };
        Ok(Self {
            matching: matching.clone(),
            rows,
            stacks: PageStacks::default(),
            matches: Default::default(),
            alone: [0, 1].map(alone),
            eager,
            residual: matching
                .residual
                .as_ref()
                .map(|expr| ResidualFilter::new(expr, left.types.len()))
                .transpose()?,
            candidates: Vec::new(),
            emitted: Default::default(),
            changes: Vec::new(),
        })
    }

    /// Whether a single right row with the same key decides a left row's result, so that others can be
    /// skipped. That holds for a semi or anti join without a residual condition.
    pub fn first_match_decides(&self) -> bool {
        !self.matching.kind.has_pairs() && self.residual.is_none()
    }

    /// Stages a batch, whose rows [`Self::keep`] can store until [`Self::finish`].
    pub fn stage_batch(&mut self, port: usize, batch: &Batch) -> Result<Matchable> {
        self.rows[port].stage(batch)?;
        let keys = batch.select(&self.matching.sides[port].keys);
        let strict = keys.iter().zip(&self.matching.null_safe).filter(|(_, null_safe)| !**null_safe);
        let union = |all: Option<NullBuffer>, (column, _): (&ArrayRef, _)| {
            NullBuffer::union(all.as_ref(), column.logical_nulls().as_ref())
        };
        Ok(Matchable(strict.fold(None, union)))
    }

    /// Stores a row of the staged batch under `key`, and returns its id.
    pub fn keep(&mut self, port: usize, key: u32, row: usize) -> u32 {
        let id = self.rows[port].insert(key, row);
        if self.has_counts(port) {
            *get_or_grow(&mut self.matches[port], id, 0) = 0;
        }
        id
    }

    fn has_counts(&self, port: usize) -> bool {
        self.counts_matches(port) || (port == 1 && self.first_match_decides())
    }

    /// Where one right row decides, adds or retracts a row of the staged right batch as a mere copy of an equal
    /// one. Returns whether that was possible, in which case the result stays as it is.
    pub fn count_copy(&mut self, row: usize, change: Change, keys: &mut StateKeys) -> bool {
        let Some(id) = self.rows[1].find(row) else { return false };
        let copies = &mut self.matches[1][id as usize];
        let Some(changed) = copies.checked_add(change.weight() as i32).filter(|&copies| copies >= 0) else {
            return false;
        };
        *copies = changed;
        if change.adds() {
            self.rows[1].stamp(id, keys);
        }
        true
    }

    /// Queues the addition or retraction of row `own`, paired with each other row that it turns out to match.
    /// `others` is given the other side's rows, and returns the next candidate among them.
    #[inline]
    pub async fn add_candidates(
        &mut self,
        row: (Change, usize, u32),
        others: impl FnMut(&KeyedRows) -> Option<u32> + Send,
        out: &mut OperatorOutput<'_>,
    ) -> Result<()> {
        self.add_pairs(row, others, out).await.map(|()| self.end_candidates(row))
    }

    /// Like [`Self::add_candidates`], for a row that may have more until [`Self::end_candidates`].
    #[inline]
    pub async fn add_pairs(
        &mut self,
        (change, port, own): (Change, usize, u32),
        mut others: impl FnMut(&KeyedRows) -> Option<u32> + Send,
        out: &mut OperatorOutput<'_>,
    ) -> Result<()> {
        while let Some(other) = others(&self.rows[1 - port]) {
            self.candidates.push(CandidatePair { change, port, own, other });
            if self.candidates.len() >= BATCH_ROWS {
                self.send(out).await?;
            }
            if port == 0 && self.first_match_decides() {
                break;
            }
        }
        Ok(())
    }

    #[inline]
    pub fn end_candidates(&mut self, (change, port, own): (Change, usize, u32)) {
        self.candidates.extend(self.alone[port].map(|_| CandidatePair { change, port, own, other: NO_ROW }));
    }

    pub fn counts_matches(&self, port: usize) -> bool {
        self.alone[port].is_some()
    }

    /// Replaces the rows of a side and their numbers of matches. Nothing may be queued.
    pub fn replace_side(
        &mut self,
        port: usize,
        (rows, matches): (KeyedRows, Vec<i32>),
    ) -> (KeyedRows, Vec<i32>) {
        (std::mem::replace(&mut self.rows[port], rows), std::mem::replace(&mut self.matches[port], matches))
    }

    /// Tests all queued candidates at once, and then queues their changes in order.
    pub fn evaluate_candidates(&mut self) -> Result<()> {
        let mut candidates = std::mem::take(&mut self.candidates);
        let verdicts = self.residual.as_ref().map(|residual| residual.test(&self.rows, &candidates));
        let mut verdicts = verdicts.transpose()?.unwrap_or_default().into_iter();
        for CandidatePair { change, port, own, other } in candidates.drain(..) {
            let plain = if change.adds() { Change::Insert } else { Change::Delete };
            if other == NO_ROW {
                if self.stands_alone(port, own) {
                    self.emit(plain, port, own, NO_ROW);
                }
            } else if verdicts.next().unwrap_or(true) {
                self.count(port, own, 1);
                let was_alone = self.stands_alone(1 - port, other);
                self.count(1 - port, other, change.weight() as i32);
                let is_alone = self.stands_alone(1 - port, other);
                if was_alone && !is_alone {
                    self.emit(Change::Delete, port, NO_ROW, other);
                }
                if self.matching.kind.has_pairs() {
                    // In an outer join, either half of an update may become a padded row. Only an inner join
                    // can therefore pass it on as an update.
                    let change = if self.matching.kind == JoinKind::Inner { change } else { plain };
                    self.emit(change, port, own, other);
                }
                if is_alone && !was_alone {
                    self.emit(Change::Insert, port, NO_ROW, other);
                }
            }
        }
        self.candidates = candidates;
        Ok(())
    }

    fn count(&mut self, port: usize, id: u32, change: i32) {
        if self.counts_matches(port) {
            let matches = &mut self.matches[port][id as usize];
            *matches = matches.saturating_add(change).max(0);
        }
    }

    fn stands_alone(&self, port: usize, id: u32) -> bool {
        self.alone[port].is_some_and(|matched| {
            (matched || self.eager) && matched == (self.matches[port][id as usize] > 0)
        })
    }

    /// Whether [`Self::expire_row`] may emit a row of this side.
    pub fn pads(&self, port: usize) -> bool {
        self.alone[port] == Some(false)
    }

    /// Removes a row that can no longer match, and emits it if it never matched and the join keeps such rows.
    /// Its candidates must already have been evaluated.
    pub fn expire_row(&mut self, port: usize, id: u32, keys: &mut StateKeys) {
        self.rows[port].remove(id, keys);
        if self.pads(port) && self.matches[port][id as usize] == 0 {
            self.emit(Change::Insert, port, id, NO_ROW);
        }
    }

    fn emit(&mut self, change: Change, port: usize, own: u32, other: u32) {
        self.emitted[port].push(own);
        self.emitted[1 - port].push(other);
        self.changes.push(change);
    }

    /// Evaluates the queued candidates, and emits the queued changes.
    pub async fn send(&mut self, out: &mut OperatorOutput<'_>) -> Result<()> {
        self.evaluate_candidates()?;
        let columns = self.matching.sides.each_ref().map(|side| (0..side.width).collect());
        let (mut pairs, mut changes) = ([&self.emitted[0][..], &self.emitted[1]], &self.changes[..]);
        while !changes.is_empty() {
            let rows = gather_pairs(&self.rows, &mut pairs, &columns)?;
            let changes = changes.split_off(..rows.len).unwrap_or_default();
            out.push(Batch::with_changes(rows.columns, changes.to_vec())).await?;
        }
        self.emitted.iter_mut().for_each(Vec::clear);
        self.changes.clear();
        Ok(())
    }

    /// Emits all that is pending, and frees the rows that were removed.
    pub async fn finish(&mut self, out: &mut OperatorOutput<'_>) -> Result<()> {
        self.send(out).await?;
        self.sweep()
    }

    pub fn sweep(&mut self) -> Result<()> {
        self.rows.iter_mut().try_for_each(|rows| rows.store.sweep())
    }

    pub fn is_empty(&self, key: u32) -> bool {
        self.rows.iter().all(|rows| rows.is_empty(key))
    }

    pub fn size(&self) -> usize {
        let side = |port: usize| self.rows[port].size() + occupied_bytes(&self.matches[port]);
        side(0) + side(1) + self.stacks.size()
    }

    /// Writes the rows of both sides. `extra` returns the further columns for some rows of a port.
    pub fn export(
        &self,
        keys: &[u32],
        state: &mut StateWriter,
        extra: impl Fn(usize, &[u32]) -> Vec<ArrayRef>,
    ) -> Result<()> {
        self.rows.iter().enumerate().try_for_each(|(port, rows)| {
            let ids = rows.of_all(keys);
            self.export_rows(port, &ids, &rows.keys_of(&ids), state, |ids| extra(port, ids))
        })
    }

    /// Writes some rows of one side, each under the given key.
    pub fn export_rows(
        &self,
        port: usize,
        ids: &[u32],
        keys: &[u32],
        state: &mut StateWriter,
        extra: impl Fn(&[u32]) -> Vec<ArrayRef>,
    ) -> Result<()> {
        self.rows[port].export_under(ids, keys, (state, port), |ids| {
            let matches = ids.iter().map(|&id| self.matches[port].get(id as usize).copied().unwrap_or(0));
            Ok([vec![Arc::new(Int32Array::from_iter_values(matches)) as _], extra(ids)].concat())
        })
    }

    /// Stores exported rows of one side. Returns their ids, and their further columns.
    pub fn import(
        &mut self,
        port: usize,
        state: &StateRows,
        keys: &mut StateKeys,
    ) -> Result<(Vec<u32>, Vec<ArrayRef>)> {
        let (ids, mut extra) = self.rows[port].import(state, keys)?;
        let matches = extra.remove(0);
        if self.has_counts(port) {
            let matches = ids.iter().zip(matches.as_primitive::<Int32Type>().values());
            matches.for_each(|(&id, &count)| *get_or_grow(&mut self.matches[port], id, 0) = count);
        }
        Ok((ids, extra))
    }
}
