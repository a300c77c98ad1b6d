//! When rows are due, in the unit that watermarks have.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, TimeUnit};

use super::{Calendar, OperatorOutput};
use crate::error::Result;
use crate::message::{Batch, MAX_WATERMARK};
use crate::state::occupied_bytes;

/// A column of timestamps as epoch milliseconds.
pub(super) fn millis(times: &ArrayRef) -> Result<Int64Array> {
    let per_milli = match times.data_type() {
        DataType::Timestamp(TimeUnit::Microsecond, _) => 1_000,
        DataType::Timestamp(TimeUnit::Nanosecond, _) => 1_000_000,
        _ => 1,
    };
    let units = cast(times, &DataType::Int64)?.as_primitive::<Int64Type>().clone();
    Ok(if per_milli == 1 { units } else { units.unary(|units| units.div_euclid(per_milli)) })
}

/// The latest time of which all rows have come. A watermark without delay is followed by its ties.
pub(super) fn complete_through(watermark: i64) -> i64 {
    if watermark == MAX_WATERMARK { MAX_WATERMARK } else { watermark.saturating_sub(1) }
}

/// By how much the watermark should have been lower for `time` not to have `passed`.
pub(super) fn lateness(passed: i64, time: i64) -> i64 {
    passed.saturating_sub(time).saturating_add(1)
}

/// Where a row's event time is.
#[derive(Clone, Copy, Debug)]
pub(crate) enum RowTime {
    Column(usize),
    /// It is the end of its window, which is in this column.
    WindowEnd(usize, Calendar),
}

impl RowTime {
    pub fn is_window(self) -> bool {
        matches!(self, Self::WindowEnd(..))
    }

    pub(super) fn read(self, batch: &Batch) -> Result<Int64Array> {
        let (Self::Column(column) | Self::WindowEnd(column, _)) = self;
        millis(&batch.columns[column])
    }

    /// The latest such time of which all rows have come.
    pub(super) fn complete_through(self, watermark: i64) -> i64 {
        match self {
            Self::Column(_) => complete_through(watermark),
            Self::WindowEnd(_, calendar) => calendar.open_from(watermark),
        }
    }

    /// Whether a row is late, which it then counts. Only a window is judged in its split's order.
    pub(super) fn is_late(
        self,
        time: i64,
        batch: &Batch,
        row: usize,
        watermark: i64,
        out: &mut OperatorOutput,
    ) -> bool {
        let passed = self.complete_through(if self.is_window() {
            watermark.max(batch.watermark(row))
        } else {
            watermark
        });
        if time <= passed {
            out.late(1, lateness(passed, time));
        }
        time <= passed
    }
}

/// Ids that wait for a time.
#[derive(Default)]
pub(super) struct Timers(BinaryHeap<Reverse<(i64, u32)>>);

impl Timers {
    pub fn set(&mut self, time: i64, id: u32) {
        self.0.push(Reverse((time, id)));
    }

    pub fn size(&self) -> usize {
        occupied_bytes(self.0.as_slice())
    }

    /// Takes the earliest, unless it is after `now`.
    pub fn pop(&mut self, now: i64) -> Option<(i64, u32)> {
        self.0.peek().filter(|Reverse((time, _))| *time <= now)?;
        self.0.pop().map(|Reverse(timer)| timer)
    }
}
