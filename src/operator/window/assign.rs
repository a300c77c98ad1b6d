//! Gives rows their windows, without state. A row without a time is in none, and is counted.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, Int64Array};
use arrow::datatypes::DataType;

use super::WindowGrid;
use super::grid::WindowRange;
use crate::error::Result;
use crate::function::AggregateCall;
use crate::message::Batch;
use crate::operator::time::millis;
use crate::operator::{Aggregation, BATCH_ROWS, Calendar, Operator, OperatorFactory, OperatorOutput};

/// Emits each row once for each of its windows, followed by that window's three columns.
///
/// Lateness is left to the operator that waits for the windows.
#[derive(Clone, Debug)]
pub(crate) struct AssignWindows {
    pub time: usize,
    pub grid: WindowGrid,
    pub calendar: Calendar,
}

/// The column that tells a row's windows.
#[derive(Clone, Copy, Debug)]
pub(crate) enum WindowSource {
    Time(usize),
    /// The row is already in a window, and this is its end. The grid is [`WindowGrid::FINEST`].
    End(usize),
}

/// Inserts two columns after the keys: the ends of the first and the last window that a row counts in.
///
/// A row that is late for them all gets the earliest end that was still open, which is after its
/// last. It is counted after the exchange, where the watermark of the earlier batches is known too.
#[derive(Clone, Debug)]
pub(crate) struct AssignSlices {
    pub keys: usize,
    pub source: WindowSource,
    pub grid: WindowGrid,
    pub calendar: Calendar,
}

impl OperatorFactory for AssignWindows {
    fn build(&self) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.clone()))
    }
}

impl OperatorFactory for AssignSlices {
    fn build(&self) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.clone()))
    }
}

impl Operator for AssignWindows {
    fn process(&mut self, _: usize, batch: Batch, out: &mut OperatorOutput) -> Result<()> {
        let times = millis(&batch.columns[self.time])?;
        out.dropped(times.null_count(), "with a NULL time");
        let runs = (0..)
            .zip(&times)
            .filter_map(|(row, time)| Some((row, self.grid.windows_of(self.calendar.wall(time?))?)));
        let mut copies = runs.flat_map(|(row, run)| {
            (run.first..=run.last).step_by(self.grid.step as usize).map(move |end| (row, end))
        });
        loop {
            let (rows, ends): (Vec<u32>, Vec<i64>) = copies.by_ref().take(BATCH_ROWS).unzip();
            if rows.is_empty() {
                return Ok(());
            }
            let unchanged = rows.iter().copied().eq(0..batch.len as u32);
            let mut windowed = if unchanged { batch.clone() } else { batch.take(&rows)? };
            let starts = ends.iter().map(|&end| self.grid.start(end)).collect();
            windowed.columns.extend(self.calendar.columns(starts, ends));
            out.push(windowed);
        }
    }
}

impl AssignSlices {
    /// An aggregation of the input as one of the output, with the two ends as further keys.
    pub fn by_slice(aggregation: &Aggregation) -> Aggregation {
        let (keys, mut moved) = (aggregation.keys.len(), aggregation.clone());
        moved.keys.extend([DataType::Int64, DataType::Int64]);
        for expr in moved.calls.iter_mut().flat_map(AggregateCall::exprs_mut) {
            *expr = expr.remap(|column| if column < keys { column } else { column + 2 });
        }
        moved
    }

    fn run(&self, time: i64) -> Option<WindowRange> {
        self.grid.windows_of(match self.source {
            WindowSource::Time(_) => self.calendar.wall(time),
            WindowSource::End(_) => time - 1,
        })
    }
}

impl Operator for AssignSlices {
    fn process(&mut self, _: usize, mut batch: Batch, out: &mut OperatorOutput) -> Result<()> {
        let (WindowSource::Time(column) | WindowSource::End(column)) = self.source;
        let times = millis(&batch.columns[column])?;
        out.dropped(times.null_count(), "with a NULL time");
        let mut runs: Vec<Option<WindowRange>> = times.iter().map(|time| self.run(time?)).collect();
        for (run, &watermark) in runs.iter_mut().zip(batch.watermarks.iter().flatten()) {
            let (Some(run), open_from) = (run, self.calendar.open_from(watermark)) else { continue };
            *run = self
                .grid
                .ending_after(*run, open_from)
                .unwrap_or(WindowRange { first: open_from + 1, ..*run });
        }
        if runs.contains(&None) {
            batch = batch.filter(&BooleanArray::from_iter(runs.iter().map(Option::is_some)))?;
        }
        let (firsts, lasts): (Vec<i64>, Vec<i64>) =
            runs.iter().flatten().map(|run| (run.first, run.last)).unzip();
        let ends = [firsts, lasts].map(|ends| Arc::new(Int64Array::from(ends)) as ArrayRef);
        batch.columns.splice(self.keys..self.keys, ends);
        out.push(batch);
        Ok(())
    }
}
