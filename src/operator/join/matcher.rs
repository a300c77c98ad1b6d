//! The part that the regular, interval and temporal joins share. It stores the rows of both sides, tests
//! candidate pairs against the residual condition, and emits the result.
//!
//! For each input batch, a join calls `stage_batch`, then `keep` and `add_candidates` for each row, and last
//! `finish`. Candidates are buffered, so that the condition is evaluated over many pairs at once.
//!
//! A row *stands alone* when it is in the result without a partner. That is an unmatched row of an outer or
//! anti join, or a matched left row of a semi join.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int32Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::Int32Type;

use super::JoinSpec;
use crate::algebra::JoinKind;
use crate::error::Result;
use crate::function::{Evaluator, Expr};
use crate::message::{Batch, Change};
use crate::operator::{BATCH_ROWS, OperatorOutput};
use crate::state::{EncodedRows, NO_ROW, RowCodec, RowStore, get_or_grow, occupied_bytes};

pub(super) struct JoinMatcher {
    matching: JoinSpec,
    pub rows: [RowStore; 2],
    /// The number of matches of each row. It is maintained only for a side whose rows can stand alone.
    matches: [Vec<i32>; 2],
    /// For each side, `Some(true)` if its rows stand alone while they have a match, `Some(false)` if they do
    /// while they have none, and `None` if they never do.
    alone: [Option<bool>; 2],
    eager: bool,
    codec: RowCodec,
    residual: Option<ResidualFilter>,
    candidates: Vec<CandidatePair>,
    emitted: [Vec<u32>; 2],
    changes: Vec<Change>,
}

/// The join keys of a batch.
pub(super) struct JoinKeys {
    encoded: EncodedRows,
    nulls: Option<NullBuffer>,
}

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

impl JoinKeys {
    /// Returns a row's key, or `None` if a NULL in it prevents any match.
    pub fn get(&self, row: usize) -> Option<&[u8]> {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| self.encoded.row(row))
    }
}

impl ResidualFilter {
    fn new(condition: &Expr, left_width: usize) -> Result<Self> {
        let read = Expr::columns_read_by([condition]);
        let (left, right) = read.split_at(read.partition_point(|&column| column < left_width));
        let columns = [left.to_vec(), right.iter().map(|column| column - left_width).collect()];
        Ok(Self { condition: Evaluator::new(&[condition.remap_to_kept(&read)])?, columns })
    }

    fn test(&self, rows: &[RowStore; 2], candidates: &[CandidatePair]) -> Result<BooleanArray> {
        let pairs = || candidates.iter().filter(|pair| pair.other != NO_ROW);
        let mut columns = Vec::new();
        for (port, rows) in rows.iter().enumerate() {
            let ids: Vec<u32> =
                pairs().map(|pair| if pair.port == port { pair.own } else { pair.other }).collect();
            columns.extend(rows.gather(&ids, self.columns[port].iter().copied())?);
        }
        Ok(self.condition.evaluate(&Batch::new(columns, pairs().count()))?[0].as_boolean().clone())
    }
}

impl JoinMatcher {
    /// If `eager` is set, a row without a match is emitted at once, and retracted when it finds one.
    /// Otherwise such a row is emitted only by [`Self::expire_row`].
    pub fn new(matching: &JoinSpec, eager: bool) -> Result<Self> {
        let [left, right] = &matching.sides;
        let alone = |port: usize| match matching.kind {
            JoinKind::Semi if port == 0 => Some(true),
            kind => kind.keeps_unmatched(port).then_some(false),
        };
        Ok(Self {
            matching: matching.clone(),
            rows: [left, right].map(|side| RowStore::new(&side.types)),
            matches: Default::default(),
            alone: [0, 1].map(alone),
            eager,
            codec: RowCodec::of(&left.types, &left.keys)?,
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

    /// Encodes the key columns of either side.
    pub fn encode(&self, columns: &[ArrayRef]) -> Result<JoinKeys> {
        let strict = columns.iter().zip(&self.matching.null_safe).filter(|(_, null_safe)| !**null_safe);
        let union = |all: Option<NullBuffer>, (column, _): (&ArrayRef, _)| {
            NullBuffer::union(all.as_ref(), column.logical_nulls().as_ref())
        };
        Ok(JoinKeys { encoded: self.codec.encode(columns)?, nulls: strict.fold(None, union) })
    }

    /// Stages a batch, whose rows [`Self::keep`] can store until [`Self::finish`]. Returns its join keys.
    pub fn stage_batch(&mut self, port: usize, batch: &Batch) -> Result<JoinKeys> {
        self.rows[port].stage_batch(batch.columns.clone(), batch.len);
        self.encode(&batch.select(&self.matching.sides[port].keys))
    }

    /// Stores a row of the staged batch, and returns its id.
    pub fn keep(&mut self, port: usize, row: usize) -> u32 {
        let id = self.rows[port].keep(row);
        if self.alone[port].is_some() {
            *get_or_grow(&mut self.matches[port], id, 0) = 0;
        }
        id
    }

    /// Queues the addition or retraction of row `own`, paired with each of `others` that it turns out to
    /// match.
    pub fn add_candidates(
        &mut self,
        (change, port, own): (Change, usize, u32),
        others: impl IntoIterator<Item = u32>,
        out: &mut OperatorOutput,
    ) -> Result<()> {
        let most = if port == 0 && self.first_match_decides() { 1 } else { usize::MAX };
        for other in others.into_iter().take(most).chain(self.alone[port].map(|_| NO_ROW)) {
            self.candidates.push(CandidatePair { change, port, own, other });
            if self.candidates.len() == BATCH_ROWS {
                self.evaluate_candidates(out)?;
            }
        }
        Ok(())
    }

    /// Tests all queued candidates at once, and then emits their changes in order.
    pub fn evaluate_candidates(&mut self, out: &mut OperatorOutput) -> Result<()> {
        let mut candidates = std::mem::take(&mut self.candidates);
        let residual = self.residual.as_ref().filter(|_| candidates.iter().any(|pair| pair.other != NO_ROW));
        let verdicts = residual.map(|residual| residual.test(&self.rows, &candidates)).transpose()?;
        let mut verdicts = verdicts.iter().flatten();
        for CandidatePair { change, port, own, other } in candidates.drain(..) {
            let plain = if change.adds() { Change::Insert } else { Change::Delete };
            if other == NO_ROW {
                if self.stands_alone(port, own) {
                    self.emit(plain, port, own, NO_ROW, out)?;
                }
            } else if verdicts.next().is_none_or(|verdict| verdict == Some(true)) {
                self.count(port, own, 1);
                let was_alone = self.stands_alone(1 - port, other);
                self.count(1 - port, other, change.weight() as i32);
                let is_alone = self.stands_alone(1 - port, other);
                if was_alone && !is_alone {
                    self.emit(Change::Delete, port, NO_ROW, other, out)?;
                }
                if self.matching.kind.has_pairs() {
                    // In an outer join, either half of an update may become a padded row. Only an inner join
                    // can therefore pass it on as an update.
                    let change = if self.matching.kind == JoinKind::Inner { change } else { plain };
                    self.emit(change, port, own, other, out)?;
                }
                if is_alone && !was_alone {
                    self.emit(Change::Insert, port, NO_ROW, other, out)?;
                }
            }
        }
        self.candidates = candidates;
        Ok(())
    }

    fn count(&mut self, port: usize, id: u32, change: i32) {
        if let Some(matches) = self.matches[port].get_mut(id as usize) {
            *matches = matches.saturating_add(change).max(0);
        }
    }

    fn stands_alone(&self, port: usize, id: u32) -> bool {
        self.alone[port].is_some_and(|matched| {
            (matched || self.eager) && matched == (self.matches[port][id as usize] > 0)
        })
    }

    /// Removes a row that can no longer match, and emits it if it never matched and the join keeps such rows.
    /// Its candidates must already have been evaluated.
    pub fn expire_row(&mut self, port: usize, id: u32, out: &mut OperatorOutput) -> Result<()> {
        self.rows[port].remove(id);
        if self.alone[port] == Some(false) && self.matches[port][id as usize] == 0 {
            self.emit(Change::Insert, port, id, NO_ROW, out)?;
        }
        Ok(())
    }

    fn emit(
        &mut self,
        change: Change,
        port: usize,
        own: u32,
        other: u32,
        out: &mut OperatorOutput,
    ) -> Result<()> {
        self.emitted[port].push(own);
        self.emitted[1 - port].push(other);
        self.changes.push(change);
        if self.changes.len() == BATCH_ROWS { self.send(out) } else { Ok(()) }
    }

    fn send(&mut self, out: &mut OperatorOutput) -> Result<()> {
        let mut columns = Vec::new();
        for ((rows, ids), side) in self.rows.iter().zip(&mut self.emitted).zip(&self.matching.sides) {
            columns.extend(rows.gather(ids, 0..side.width)?);
            ids.clear();
        }
        out.push(Batch::with_changes(columns, std::mem::take(&mut self.changes)));
        Ok(())
    }

    /// Emits all that is pending, and frees the rows that were removed.
    pub fn finish(&mut self, out: &mut OperatorOutput) -> Result<()> {
        self.evaluate_candidates(out)?;
        if !self.changes.is_empty() {
            self.send(out)?;
        }
        self.rows.iter_mut().try_for_each(RowStore::sweep)
    }

    pub fn size(&self) -> usize {
        (0..2).map(|port| self.rows[port].size() + occupied_bytes(&self.matches[port])).sum()
    }

    /// Returns a side's rows in order of arrival. Each has its keys, all its columns, and its number of
    /// matches.
    pub fn snapshot(&self, port: usize) -> Result<Batch> {
        let (side, ids) = (&self.matching.sides[port], self.rows[port].ids());
        let mut columns =
            self.rows[port].gather(&ids, side.keys.iter().copied().chain(0..side.types.len()))?;
        let matches = ids.iter().map(|&id| self.matches[port].get(id as usize).copied().unwrap_or(0));
        columns.push(Arc::new(Int32Array::from_iter_values(matches)));
        Ok(Batch::new(columns, ids.len()))
    }

    /// Stores all rows of a [`Self::snapshot`], and returns them with their keys and their ids.
    pub fn restore(&mut self, port: usize, table: &Batch) -> Result<(Batch, JoinKeys, Vec<u32>)> {
        let (side, last) = (&self.matching.sides[port], table.columns.len() - 1);
        let batch = Batch::new(table.columns[side.keys.len()..last].to_vec(), table.len);
        let keys = self.stage_batch(port, &batch)?;
        let ids: Vec<u32> = (0..batch.len).map(|row| self.keep(port, row)).collect();
        for (&id, &matches) in ids.iter().zip(table.columns[last].as_primitive::<Int32Type>().values()) {
            self.count(port, id, matches);
        }
        self.rows[port].sweep()?;
        Ok((batch, keys, ids))
    }
}
