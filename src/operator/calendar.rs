//! Converts between instants and wall-clock times. Rows and watermarks carry instants, but windows are
//! bounded by wall-clock times, so that a window of one day starts at local midnight.

use std::sync::Arc;

use arrow::array::{ArrayRef, TimestampMillisecondArray};

use crate::config::Zone;
use crate::message::{MAX_WATERMARK, MIN_WATERMARK};

/// Times are clamped to this many milliseconds around 1970, so that adding a window's length cannot overflow.
const MAX_MILLIS: i64 = 1 << 61;
const DAY: i64 = 86_400_000;

/// The time zone of a window's bounds: the local zone for a `TIMESTAMP_LTZ`, and `None` for a `TIMESTAMP`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Calendar(pub Option<Zone>);

impl Calendar {
    /// Returns the wall-clock time of an instant, in milliseconds.
    pub(super) fn wall(self, instant: i64) -> i64 {
        self.0.map_or(instant, |zone| zone.to_wall(instant)).clamp(-MAX_MILLIS, MAX_MILLIS)
    }

    /// Returns the earliest wall-clock time that a row after `watermark` can have. A window that ends at or
    /// before that time is complete.
    pub fn open_from(self, watermark: i64) -> i64 {
        if watermark == MIN_WATERMARK || watermark == MAX_WATERMARK {
            return watermark;
        }
        let next = (watermark + 1).clamp(-MAX_MILLIS, MAX_MILLIS);
        let Some(zone) = self.0.filter(|zone| zone.offset_at(next + DAY) < zone.offset_at(next)) else {
            return self.wall(next);
        };
        // The clocks go back within a day, and may then show an earlier time again. A binary search finds the
        // instant of the change.
        let (mut before, mut after) = (next, next + DAY);
        while after - before > 1 {
            let middle = before.midpoint(after);
            *(if zone.offset_at(middle) == zone.offset_at(next) { &mut before } else { &mut after }) = middle;
        }
        self.wall(next).min(self.wall(after))
    }

    /// Builds the columns `window_start`, `window_end` and `window_time` from wall-clock bounds.
    pub(super) fn columns(self, starts: Vec<i64>, ends: Vec<i64>) -> [ArrayRef; 3] {
        let ends = TimestampMillisecondArray::from(ends);
        let times: TimestampMillisecondArray =
            ends.unary(|end| self.0.map_or(end - 1, |zone| zone.to_instant(end - 1)));
        let times = times.with_timezone_opt(self.0.map(|_| "+00:00"));
        [Arc::new(TimestampMillisecondArray::from(starts)), Arc::new(ends), Arc::new(times)]
    }
}
