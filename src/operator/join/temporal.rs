//! The event-time temporal join, `FOR SYSTEM_TIME AS OF`. Each left row is joined with the version of the
//! right row that was valid at the left row's time.
//!
//! A left row waits until the watermark has passed its time, since its version may arrive after it.
//!
//! ```text
//! versions of key 1:   a at time 10,  b at time 20,  deleted at time 30
//! left row at 15 joins a;  at 20 joins b;  at 5 or at 35 joins nothing
//! ```
//!
//! A delete holds the time of the row that it removes, which does not say when it happened. It takes effect
//! at the watermark that it came with, if that is later.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{AsArray, BooleanArray, Int64Array};

use super::JoinSpec;
use super::matcher::JoinMatcher;
use super::time_index::TimeIndex;
use crate::error::Result;
use crate::message::{Batch, Change, MAX_WATERMARK, MIN_WATERMARK};
use crate::operator::time::{Timers, complete_through, lateness, millis};
use crate::operator::{BATCH_ROWS, Operator, OperatorFactory, OperatorOutput};
use crate::state::{TtlTracker, get_or_grow, occupied_bytes};

/// An inner or left join, whose keys are the right side's primary key.
#[derive(Clone, Debug)]
pub(crate) struct TemporalJoin {
    pub matching: JoinSpec,
    pub times: [usize; 2],
    /// Whether a right row counts as a version only if none with a later time arrived before it. A view that
    /// keeps the last row of each key behaves this way.
    pub ascending: bool,
    pub ttl: Option<Duration>,
}

struct TemporalJoinOperator {
    join: TemporalJoin,
    pairs: JoinMatcher,
    /// For each stored row of each side, whether it is a retraction, and the time at which it takes effect.
    effects: [Vec<(bool, i64)>; 2],
    /// Left rows wait for their time, and versions for the time at which they replace the one before.
    timers: [Timers; 2],
    versions: TimeIndex,
    expiry: TtlTracker,
    /// The time up to which the left rows have been joined.
    passed: i64,
}

impl OperatorFactory for TemporalJoin {
    fn build(&self) -> Result<Box<dyn Operator>> {
        Ok(Box::new(TemporalJoinOperator {
            join: self.clone(),
            pairs: JoinMatcher::new(&self.matching, true)?,
            effects: Default::default(),
            timers: Default::default(),
            versions: TimeIndex::default(),
            expiry: TtlTracker::new(self.ttl),
            passed: MIN_WATERMARK,
        }))
    }
}

impl TemporalJoinOperator {
    /// Whether the left side retracts. A retraction must join the same version as its row did, so old
    /// versions are then kept, and a late version may not change the past.
    fn keeps_history(&self) -> bool {
        self.join.matching.sides[0].retraction_key.is_some()
    }

    fn insert(&mut self, port: usize, id: u32, key: Option<&[u8]>, effect: (bool, i64)) {
        *get_or_grow(&mut self.effects[port], id, effect) = effect;
        self.timers[port].set(effect.1, id);
        if let (1, Some(key)) = (port, key) {
            self.versions.insert(key, effect.1, id);
            self.expiry.touch(id);
        }
    }

    fn join_left(&mut self, ids: &[u32], out: &mut OperatorOutput) -> Result<()> {
        let keys = self.pairs.rows[0].gather(ids, self.join.matching.sides[0].keys.iter().copied())?;
        let keys = self.pairs.encode(&keys)?;
        for (row, &id) in ids.iter().enumerate() {
            let (retracts, time) = self.effects[0][id as usize];
            let version =
                keys.get(row).and_then(|key| self.versions.range(key, MIN_WATERMARK..=time).next_back());
            let version = version.filter(|&version| !self.effects[1][version as usize].0);
            version.inspect(|&version| self.expiry.touch(version));
            self.pairs.add_candidates(
                (if retracts { Change::Delete } else { Change::Insert }, 0, id),
                version,
                out,
            )?;
            self.pairs.rows[0].remove(id);
        }
        Ok(())
    }

    /// Drops the versions of the key of row `id` that only a late left row could still join.
    fn prune(&mut self, id: u32, past: &mut Vec<u32>) {
        let Some((key, _)) = self.versions.key_and_time(id) else { return };
        past.extend(self.versions.range(key, MIN_WATERMARK..=self.passed));
        past.pop_if(|current| !self.effects[1][*current as usize].0);
        past.drain(..).for_each(|version| self.remove_version(version));
    }

    /// Removes the deletes that a new version of `key` at `time` undoes. A key can be inserted again with a
    /// time that is before the watermark of its delete, though not before the row that was deleted.
    fn revive(&mut self, key: &[u8], time: i64) -> Result<()> {
        let later = self.versions.range(key, time.saturating_add(1)..=MAX_WATERMARK);
        let deletes: Vec<u32> = later.take_while(|&id| self.effects[1][id as usize].0).collect();
        for id in deletes {
            let deleted = millis(&self.pairs.rows[1].gather(&[id], [self.join.times[1]])?[0])?;
            if deleted.iter().flatten().all(|deleted| deleted <= time) {
                self.remove_version(id);
            }
        }
        Ok(())
    }

    fn remove_version(&mut self, version: u32) {
        if self.versions.remove(version) {
            self.pairs.rows[1].remove(version);
        }
    }
}

impl Operator for TemporalJoinOperator {
    /// A row behind the watermark is still used, as in Flink, but it is counted as late. A late left row may
    /// have missed its version, and a late version may have missed its left rows.
    fn process(&mut self, port: usize, batch: Batch, out: &mut OperatorOutput) -> Result<()> {
        let keys = self.pairs.stage_batch(port, &batch)?;
        for (row, time) in millis(&batch.columns[self.join.times[port]])?.iter().enumerate() {
            let (change, key, mut time) = (batch.change(row), keys.get(row), time.unwrap_or(MIN_WATERMARK));
            let outdated =
                |key| self.versions.range(key, time.saturating_add(1)..=MAX_WATERMARK).next().is_some();
            // An update-before is skipped, because its update-after replaces the version anyway.
            let no_version = |key| change == Change::UpdateBefore || self.join.ascending && outdated(key);
            if port == 1 && key.is_none_or(no_version) {
                continue;
            }
            match key.filter(|_| port == 1) {
                Some(key) if change.adds() => self.revive(key, time)?,
                Some(_) => time = time.max(batch.watermark(row)),
                None => {}
            }
            if time <= self.passed && self.passed > MIN_WATERMARK {
                if change.adds() {
                    out.late(1, lateness(self.passed, time));
                }
                if port == 1 && self.keeps_history() {
                    time = self.passed + 1;
                }
            }
            let id = self.pairs.keep(port, row);
            self.insert(port, id, key, (!change.adds(), time));
        }
        self.pairs.finish(out)
    }

    fn advance_watermark(&mut self, watermark: i64, out: &mut OperatorOutput) -> Result<i64> {
        self.passed = complete_through(watermark);
        let mut due: Vec<u32> = std::iter::from_fn(|| Some(self.timers[0].pop(self.passed)?.1)).collect();
        due.sort_by_key(|&id| (self.effects[0][id as usize].1, self.pairs.rows[0].arrival_order(id)));
        due.chunks(BATCH_ROWS).try_for_each(|ids| self.join_left(ids, out))?;
        let mut past = Vec::new();
        while let Some((_, id)) = self.timers[1].pop(self.passed) {
            if !self.keeps_history() {
                self.prune(id, &mut past);
            }
        }
        self.pairs.finish(out)?;
        Ok(self.passed)
    }

    fn needs_ticks(&self) -> bool {
        self.join.ttl.is_some()
    }

    fn tick(&mut self, now: i64, out: &mut OperatorOutput) -> Result<()> {
        self.expiry.tick(now).into_iter().for_each(|version| self.remove_version(version));
        self.pairs.finish(out)
    }

    fn state_bytes(&self) -> usize {
        let side = |port: usize| occupied_bytes(&self.effects[port]) + self.timers[port].size();
        self.pairs.size() + side(0) + side(1) + self.versions.size() + self.expiry.size()
    }

    fn snapshot(&mut self) -> Result<Vec<Batch>> {
        let table = |port: usize| {
            let effects = self.pairs.rows[port].ids().into_iter().map(|id| self.effects[port][id as usize]);
            let (retracts, times): (Vec<bool>, Vec<i64>) = effects.unzip();
            let mut table = self.pairs.snapshot(port)?;
            table.columns.push(Arc::new(BooleanArray::from(retracts)));
            table.columns.push(Arc::new(Int64Array::from(times)));
            Ok(table)
        };
        (0..2).map(table).collect()
    }

    fn restore(&mut self, tables: Vec<Batch>) -> Result<()> {
        for (port, mut table) in tables.into_iter().enumerate() {
            let effects = table.columns.split_off(table.columns.len() - 2);
            let (retracts, times) = (effects[0].as_boolean(), millis(&effects[1])?);
            let (_, keys, ids) = self.pairs.restore(port, &table)?;
            for (row, id) in ids.into_iter().enumerate() {
                self.insert(port, id, keys.get(row), (retracts.value(row), times.value(row)));
            }
        }
        Ok(())
    }
}
