//! Between the instants of rows and watermarks, and the wall-clock bounds of windows.

use std::sync::Arc;

use arrow::array::{ArrayRef, TimestampMillisecondArray};

use crate::config::Zone;
use crate::message::{MAX_WATERMARK, MIN_WATERMARK};

/// Times are held within this many milliseconds of 1970, so that sums with lengths cannot overflow.
const HORIZON: i64 = 1 << 61;
const DAY: i64 = 86_400_000;

/// The local zone for a `TIMESTAMP_LTZ`, and `None` for a `TIMESTAMP`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Calendar(pub Option<Zone>);

impl Calendar {
    pub(super) fn wall(self, instant: i64) -> i64 {
        self.0.map_or(instant, |zone| zone.to_wall(instant)).clamp(-HORIZON, HORIZON)
    }

    /// The earliest wall-clock time after a watermark. A window that ends at it or before is complete.
    pub fn open_from(self, watermark: i64) -> i64 {
        if watermark == MIN_WATERMARK || watermark == MAX_WATERMARK {
            return watermark;
        }
        let next = (watermark + 1).clamp(-HORIZON, HORIZON);
        let Some(zone) = self.0.filter(|zone| zone.offset_at(next + DAY) < zone.offset_at(next)) else {
            return self.wall(next);
        };
        // The clocks are about to go back, and may show an earlier time again.
        let (mut before, mut after) = (next, next + DAY);
        while after - before > 1 {
            let middle = before.midpoint(after);
            *(if zone.offset_at(middle) == zone.offset_at(next) { &mut before } else { &mut after }) = middle;
        }
        self.wall(next).min(self.wall(after))
    }

    /// `window_start`, `window_end` and `window_time`.
    pub(super) fn columns(self, starts: Vec<i64>, ends: Vec<i64>) -> [ArrayRef; 3] {
        let ends = TimestampMillisecondArray::from(ends);
        let times: TimestampMillisecondArray =
            ends.unary(|end| self.0.map_or(end - 1, |zone| zone.to_instant(end - 1)));
        let times = times.with_timezone_opt(self.0.map(|_| "+00:00"));
        [Arc::new(TimestampMillisecondArray::from(starts)), Arc::new(ends), Arc::new(times)]
    }
}
