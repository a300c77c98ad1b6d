//! The regular join, which has no time bounds. It keeps all rows of both sides until they are retracted or
//! their TTL expires, and updates its result on every change to either side.

use std::time::Duration;

use super::JoinSpec;
use super::matcher::JoinMatcher;
use crate::error::Result;
use crate::message::Batch;
use crate::operator::{Operator, OperatorFactory, OperatorOutput};
use crate::state::{RetractionIndex, RowsByKey, TtlTracker};

#[derive(Debug)]
pub(crate) struct RegularJoin {
    pub matching: JoinSpec,
    pub ttl: Option<Duration>,
}

struct RegularJoinOperator {
    pairs: JoinMatcher,
    sides: [RegularSideState; 2],
    expires: bool,
}

struct RegularSideState {
    /// The rows by join key. Those that cannot match because of a NULL key are left out.
    by_key: RowsByKey,
    retraction_index: Option<RetractionIndex>,
    expiry: TtlTracker,
}

impl OperatorFactory for RegularJoin {
    fn build(&self) -> Result<Box<dyn Operator>> {
        let side = |port: usize| -> Result<RegularSideState> {
            let side = &self.matching.sides[port];
            let retraction_index = RetractionIndex::new(&side.types, side.retraction_key.as_deref())?;
            Ok(RegularSideState {
                by_key: RowsByKey::default(),
                retraction_index,
                expiry: TtlTracker::new(self.ttl),
            })
        };
        let (pairs, sides) = (JoinMatcher::new(&self.matching, true)?, [side(0)?, side(1)?]);
        Ok(Box::new(RegularJoinOperator { pairs, sides, expires: self.ttl.is_some() }))
    }
}

impl RegularSideState {
    /// Indexes a row by its join `key` and its retraction key `row`. Returns whether it is the first with
    /// `key`.
    fn insert(&mut self, id: u32, key: Option<&[u8]>, row: Option<&[u8]>) -> bool {
        if let (Some(retraction_index), Some(row)) = (&mut self.retraction_index, row) {
            retraction_index.groups.insert(row, id);
        }
        self.expiry.touch(id);
        key.is_some_and(|key| self.by_key.insert(key, id))
    }

    /// Removes a row from the indexes, and returns whether it was in any.
    fn unindex(&mut self, id: u32) -> bool {
        let indexes = self
            .retraction_index
            .iter_mut()
            .map(|retraction_index| &mut retraction_index.groups)
            .chain([&mut self.by_key]);
        indexes.filter(|index| index.contains(id)).map(|index| index.remove(id)).count() > 0
    }
}

impl Operator for RegularJoinOperator {
    fn process(&mut self, port: usize, batch: Batch, out: &mut OperatorOutput) -> Result<()> {
        let Self { pairs, sides: [left, right], .. } = self;
        let (own, other) = if port == 0 { (left, &*right) } else { (right, &*left) };
        let keys = pairs.stage_batch(port, &batch)?;
        let encoded = own
            .retraction_index
            .as_ref()
            .map(|retraction_index| retraction_index.encode(&batch.columns))
            .transpose()?;
        for row in 0..batch.len {
            let (change, key) = (batch.change(row), keys.get(row));
            let retraction_key_bytes = encoded.as_ref().map(|encoded| encoded.row(row));
            let (id, only) = if change.adds() {
                let id = pairs.keep(port, row);
                if key.is_none() && retraction_key_bytes.is_none() {
                    pairs.rows[port].remove(id);
                }
                (id, own.insert(id, key, retraction_key_bytes))
            } else if let Some(id) = own
                .retraction_index
                .as_mut()
                .zip(retraction_key_bytes)
                .and_then(|(retraction_index, row)| retraction_index.groups.pop(row))
            {
                pairs.rows[port].remove(id);
                (id, key.is_some() && own.by_key.remove(id))
            } else {
                out.stray(row);
                continue;
            };
            let key = key.filter(|_| port == 0 || only || !pairs.first_match_decides());
            pairs.add_candidates(
                (change, port, id),
                key.into_iter().flat_map(|key| other.by_key.rows(key)),
                out,
            )?;
        }
        pairs.finish(out)
    }

    fn needs_ticks(&self) -> bool {
        self.expires
    }

    /// Drops the expired rows. What they contributed to the result stays there, as it does in Flink.
    fn tick(&mut self, now: i64, out: &mut OperatorOutput) -> Result<()> {
        for (side, rows) in self.sides.iter_mut().zip(&mut self.pairs.rows) {
            side.expiry.tick(now).into_iter().filter(|&id| side.unindex(id)).for_each(|id| rows.remove(id));
        }
        self.pairs.finish(out)
    }

    fn state_bytes(&self) -> usize {
        let side = |side: &RegularSideState| {
            side.by_key.size()
                + side.retraction_index.as_ref().map_or(0, RetractionIndex::size)
                + side.expiry.size()
        };
        self.pairs.size() + self.sides.iter().map(side).sum::<usize>()
    }

    fn snapshot(&mut self) -> Result<Vec<Batch>> {
        (0..2).map(|port| self.pairs.snapshot(port)).collect()
    }

    fn restore(&mut self, tables: Vec<Batch>) -> Result<()> {
        for (port, (side, table)) in self.sides.iter_mut().zip(&tables).enumerate() {
            let (batch, keys, ids) = self.pairs.restore(port, table)?;
            let encoded = side
                .retraction_index
                .as_ref()
                .map(|retraction_index| retraction_index.encode(&batch.columns))
                .transpose()?;
            for (row, id) in ids.into_iter().enumerate() {
                side.insert(id, keys.get(row), encoded.as_ref().map(|encoded| encoded.row(row)));
            }
        }
        Ok(())
    }
}
