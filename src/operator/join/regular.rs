//! A join that keeps both sides for good, and follows every change of either.

use std::time::Duration;

use super::Matching;
use super::pairs::Pairs;
use crate::error::Result;
use crate::message::Batch;
use crate::operator::{Blueprint, Operator, Output};
use crate::state::{Equals, Expiry, Groups};

#[derive(Debug)]
pub(crate) struct RegularJoin {
    pub matching: Matching,
    pub ttl: Option<Duration>,
}

struct Joiner {
    pairs: Pairs,
    sides: [Side; 2],
    expires: bool,
}

struct Side {
    /// The rows that can match.
    by_key: Groups,
    equals: Option<Equals>,
    expiry: Expiry,
}

impl Blueprint for RegularJoin {
    fn build(&self) -> Result<Box<dyn Operator>> {
        let side = |port: usize| -> Result<Side> {
            let side = &self.matching.sides[port];
            let equals = Equals::new(&side.types, side.identity.as_deref())?;
            Ok(Side { by_key: Groups::default(), equals, expiry: Expiry::new(self.ttl) })
        };
        let (pairs, sides) = (Pairs::new(&self.matching, true)?, [side(0)?, side(1)?]);
        Ok(Box::new(Joiner { pairs, sides, expires: self.ttl.is_some() }))
    }
}

impl Side {
    /// Returns whether no other row has its key.
    fn insert(&mut self, id: u32, key: Option<&[u8]>, row: Option<&[u8]>) -> bool {
        if let (Some(equals), Some(row)) = (&mut self.equals, row) {
            equals.groups.insert(row, id);
        }
        self.expiry.touch(id);
        key.is_some_and(|key| self.by_key.insert(key, id))
    }

    /// Returns whether the row was there.
    fn forget(&mut self, id: u32) -> bool {
        let indexes = self.equals.iter_mut().map(|equals| &mut equals.groups).chain([&mut self.by_key]);
        indexes.filter(|index| index.contains(id)).map(|index| index.remove(id)).count() > 0
    }
}

impl Operator for Joiner {
    fn process(&mut self, port: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let Self { pairs, sides: [left, right], .. } = self;
        let (own, other) = if port == 0 { (left, &*right) } else { (right, &*left) };
        let keys = pairs.offer(port, &batch)?;
        let encoded = own.equals.as_ref().map(|equals| equals.encode(&batch.columns)).transpose()?;
        for row in 0..batch.len {
            let (change, key) = (batch.change(row), keys.get(row));
            let whole = encoded.as_ref().map(|encoded| encoded.row(row));
            let (id, only) = if change.adds() {
                let id = pairs.keep(port, row);
                if key.is_none() && whole.is_none() {
                    pairs.rows[port].remove(id);
                }
                (id, own.insert(id, key, whole))
            } else if let Some(id) =
                own.equals.as_mut().zip(whole).and_then(|(equals, row)| equals.groups.pop(row))
            {
                pairs.rows[port].remove(id);
                (id, key.is_some() && own.by_key.remove(id))
            } else {
                out.stray(row);
                continue;
            };
            let key = key.filter(|_| port == 0 || only || !pairs.one_decides());
            pairs.meet((change, port, id), key.into_iter().flat_map(|key| other.by_key.rows(key)), out)?;
        }
        pairs.finish(out)
    }

    fn needs_ticks(&self) -> bool {
        self.expires
    }

    /// What an expired row has added to the result stays there, as in Flink.
    fn tick(&mut self, now: i64, out: &mut Output) -> Result<()> {
        for (side, rows) in self.sides.iter_mut().zip(&mut self.pairs.rows) {
            side.expiry.tick(now).into_iter().filter(|&id| side.forget(id)).for_each(|id| rows.remove(id));
        }
        self.pairs.finish(out)
    }

    fn state_bytes(&self) -> usize {
        let side = |side: &Side| {
            side.by_key.size() + side.equals.as_ref().map_or(0, Equals::size) + side.expiry.size()
        };
        self.pairs.size() + self.sides.iter().map(side).sum::<usize>()
    }

    fn snapshot(&mut self) -> Result<Vec<Batch>> {
        (0..2).map(|port| self.pairs.snapshot(port)).collect()
    }

    fn restore(&mut self, tables: Vec<Batch>) -> Result<()> {
        for (port, (side, table)) in self.sides.iter_mut().zip(&tables).enumerate() {
            let (batch, keys, ids) = self.pairs.restore(port, table)?;
            let encoded = side.equals.as_ref().map(|equals| equals.encode(&batch.columns)).transpose()?;
            for (row, id) in ids.into_iter().enumerate() {
                side.insert(id, keys.get(row), encoded.as_ref().map(|encoded| encoded.row(row)));
            }
        }
        Ok(())
    }
}
