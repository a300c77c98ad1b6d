//! The interval join, which pairs rows that are close in time. It keeps each row only until the watermark
//! shows that no further match can arrive.
//!
//! A window join is the special case in which a row's time is the end of its window, and the interval is a
//! single instant. It emits a pair as soon as it has both rows.

use async_trait::async_trait;

use super::JoinSpec;
use super::matcher::JoinMatcher;
use super::time_index::TimeIndex;
use crate::error::Result;
use crate::message::{Batch, Change, MAX_WATERMARK, MIN_WATERMARK};
use crate::operator::OperatorOutput;
use crate::operator::keyed::{KeyedFactory, KeyedOperator};
use crate::operator::time::{RowTime, Timers, complete_through};
use crate::state::{KeyedRows, StateKeys, StateRows, StateSchema, StateWriter};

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

impl KeyedFactory for IntervalJoin {
    fn schema(&self) -> Result<StateSchema> {
        Ok(self.matching.schema(None, &[]))
    }

    fn build(&self) -> Result<Box<dyn KeyedOperator>> {
        let rows = |port: usize| KeyedRows::new(&self.matching.sides[port].types, None, None);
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
            pairs: JoinMatcher::new(&self.matching, false, [rows(0)?, rows(1)?])?,
            sides,
            watermark: MIN_WATERMARK,
        }))
    }
}

impl IntervalSideState {
    fn insert(&mut self, key: u32, time: i64, id: u32) {
        self.rows.insert(key, time, id);
        self.expiry_timers.set(time.saturating_add(self.match_range.1), id);
    }
}

#[async_trait]
impl KeyedOperator for IntervalJoinOperator {
    /// A row of a closed window is dropped. Any other row behind the watermark is joined with the rows that
    /// are still kept, as in Flink. It is counted as late, because it may have missed some matches.
    async fn process(
        &mut self,
        port: usize,
        batch: Batch,
        ids: &[u32],
        keys: &mut StateKeys,
        out: &mut OperatorOutput<'_>,
    ) -> Result<()> {
        let Self { pairs, sides: [left, right], watermark } = self;
        let (own, other) = if port == 0 { (left, &*right) } else { (right, &*left) };
        let (matchable, times) = (pairs.stage_batch(port, &batch)?, own.time.read(&batch)?);
        for (row, (time, &key)) in times.iter().zip(ids).enumerate() {
            if time.is_some_and(|time| own.time.is_late(time, &batch, row, *watermark, out))
                && own.time.is_window()
            {
                continue;
            }
            let id = pairs.keep(port, key, row);
            let Some(time) = time.filter(|_| matchable.row(row)) else {
                pairs.expire_row(port, id, keys);
                continue;
            };
            if port == 0 || !pairs.first_match_decides() || own.rows.range(key, time..=time).next().is_none()
            {
                let match_range =
                    time.saturating_add(own.match_range.0)..=time.saturating_add(own.match_range.1);
                let mut others = other.rows.range(key, match_range);
                pairs.add_candidates((Change::Insert, port, id), |_| others.next(), out).await?;
            }
            own.insert(key, time, id);
        }
        pairs.evaluate_candidates()?;
        self.advance_watermark(self.watermark, keys, out).await.map(drop)
    }

    /// Expires the rows that can no longer match. The output watermark stays below the time of any kept row.
    async fn advance_watermark(
        &mut self,
        watermark: i64,
        keys: &mut StateKeys,
        out: &mut OperatorOutput<'_>,
    ) -> Result<i64> {
        self.watermark = watermark;
        for (port, side) in self.sides.iter_mut().enumerate() {
            let passed = side.time.complete_through(watermark);
            while let Some((_, id)) = side.expiry_timers.pop(passed) {
                side.rows.remove(id);
                self.pairs.expire_row(port, id, keys);
            }
        }
        self.pairs.finish(out).await?;
        if watermark == MAX_WATERMARK || self.sides[0].time.is_window() {
            return Ok(watermark);
        }
        Ok(complete_through(watermark)
            .saturating_sub(self.sides.iter().map(|side| side.match_range.1).fold(0, i64::max)))
    }

    fn due(&self, id: u32) -> Option<i64> {
        let expiry = |side: &IntervalSideState| {
            Some(side.rows.first_time(id, i64::MIN)?.saturating_add(side.match_range.1))
        };
        self.sides.iter().filter_map(expiry).min()
    }

    fn horizon(&self, watermark: i64) -> i64 {
        self.sides.iter().map(|side| side.time.complete_through(watermark)).fold(MIN_WATERMARK, i64::max)
    }

    fn is_empty(&self, id: u32) -> bool {
        self.pairs.is_empty(id)
    }

    fn state_bytes(&self) -> usize {
        self.pairs.size()
            + self.sides.iter().map(|side| side.rows.size() + side.expiry_timers.size()).sum::<usize>()
    }

    fn export(&mut self, ids: &[u32], state: &mut StateWriter) -> Result<()> {
        self.pairs.export(ids, state, |_, _| Vec::new())
    }

    fn import(&mut self, port: usize, state: StateRows, keys: &mut StateKeys) -> Result<()> {
        let (side, (ids, _)) = (&mut self.sides[port], self.pairs.import(port, &state, keys)?);
        for ((&time, id), key) in side.time.read(&state.rows)?.values().iter().zip(ids).zip(state.keys) {
            side.insert(key, time, id);
        }
        Ok(())
    }
}
