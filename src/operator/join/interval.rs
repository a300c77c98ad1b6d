//! The interval join, which pairs rows that are close in time. It keeps each row only until the watermark
//! shows that no further match can arrive.
//!
//! A window join is the special case in which a row's time is the end of its window, and the interval is a
//! single instant. It emits a pair as soon as it has both rows.

use super::JoinSpec;
use super::matcher::JoinMatcher;
use super::time_index::TimeIndex;
use crate::error::Result;
use crate::message::{Batch, Change, MAX_WATERMARK, MIN_WATERMARK};
use crate::operator::time::{RowTime, Timers, complete_through};
use crate::operator::{Operator, OperatorFactory, OperatorOutput};

/// A join whose inputs and output consist only of inserts.
#[derive(Debug)]
pub(crate) struct IntervalJoin {
    pub matching: JoinSpec,
    pub times: [RowTime; 2],
    /// The inclusive bounds on a right row's time minus its left row's time, in milliseconds.
    pub bounds: (i64, i64),
}

struct IntervalJoinOperator {
    pairs: JoinMatcher,
    sides: [IntervalSideState; 2],
    watermark: i64,
}

struct IntervalSideState {
    time: RowTime,
    /// The range of times that a row's matches can have, relative to the row's own time.
    match_range: (i64, i64),
    rows: TimeIndex,
    expiry_timers: Timers,
}

impl OperatorFactory for IntervalJoin {
    fn build(&self) -> Result<Box<dyn Operator>> {
        let side = |time, match_range| IntervalSideState {
            time,
            match_range,
            rows: TimeIndex::default(),
            expiry_timers: Timers::default(),
        };
        let (least, greatest) = self.bounds;
        let mirrored = (greatest.saturating_neg(), least.saturating_neg());
        let sides = [side(self.times[0], self.bounds), side(self.times[1], mirrored)];
        Ok(Box::new(IntervalJoinOperator {
            pairs: JoinMatcher::new(&self.matching, false)?,
            sides,
            watermark: MIN_WATERMARK,
        }))
    }
}

impl IntervalSideState {
    fn insert(&mut self, key: &[u8], time: i64, id: u32) {
        self.rows.insert(key, time, id);
        self.expiry_timers.set(time.saturating_add(self.match_range.1), id);
    }
}

impl Operator for IntervalJoinOperator {
    /// A row of a closed window is dropped. Any other row behind the watermark is joined with the rows that
    /// are still kept, as in Flink. It is counted as late, because it may have missed some matches.
    fn process(&mut self, port: usize, batch: Batch, out: &mut OperatorOutput) -> Result<()> {
        let Self { pairs, sides: [left, right], watermark } = self;
        let (own, other) = if port == 0 { (left, &*right) } else { (right, &*left) };
        let keys = pairs.stage_batch(port, &batch)?;
        for (row, time) in own.time.read(&batch)?.iter().enumerate() {
            if time.is_some_and(|time| own.time.is_late(time, &batch, row, *watermark, out))
                && own.time.is_window()
            {
                continue;
            }
            let id = pairs.keep(port, row);
            let Some((key, time)) = keys.get(row).zip(time) else {
                pairs.expire_row(port, id, out)?;
                continue;
            };
            if port == 0 || !pairs.first_match_decides() || own.rows.range(key, time..=time).next().is_none()
            {
                let match_range =
                    time.saturating_add(own.match_range.0)..=time.saturating_add(own.match_range.1);
                pairs.add_candidates((Change::Insert, port, id), other.rows.range(key, match_range), out)?;
            }
            own.insert(key, time, id);
        }
        pairs.evaluate_candidates(out)?;
        self.advance_watermark(self.watermark, out).map(drop)
    }

    /// Expires the rows that can no longer match. The output watermark stays below the time of any kept row.
    fn advance_watermark(&mut self, watermark: i64, out: &mut OperatorOutput) -> Result<i64> {
        self.watermark = watermark;
        for (port, side) in self.sides.iter_mut().enumerate() {
            let passed = side.time.complete_through(watermark);
            while let Some((_, id)) = side.expiry_timers.pop(passed) {
                side.rows.remove(id);
                self.pairs.expire_row(port, id, out)?;
            }
        }
        self.pairs.finish(out)?;
        if watermark == MAX_WATERMARK || self.sides[0].time.is_window() {
            return Ok(watermark);
        }
        Ok(complete_through(watermark)
            .saturating_sub(self.sides.iter().map(|side| side.match_range.1).fold(0, i64::max)))
    }

    fn state_bytes(&self) -> usize {
        self.pairs.size()
            + self.sides.iter().map(|side| side.rows.size() + side.expiry_timers.size()).sum::<usize>()
    }

    fn snapshot(&mut self) -> Result<Vec<Batch>> {
        (0..2).map(|port| self.pairs.snapshot(port)).collect()
    }

    fn restore(&mut self, tables: Vec<Batch>) -> Result<()> {
        for (port, (side, table)) in self.sides.iter_mut().zip(&tables).enumerate() {
            let (batch, keys, ids) = self.pairs.restore(port, table)?;
            for (row, (&time, id)) in side.time.read(&batch)?.values().iter().zip(ids).enumerate() {
                keys.get(row).inspect(|key| side.insert(key, time, id));
            }
        }
        Ok(())
    }
}
