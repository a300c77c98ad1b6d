//! Rows to rows: one file for each operator.
//!
//! An operator is a synchronous state machine that knows nothing of tasks, exchanges or waiting.
//! It never retracts a row that it did not emit, and its final result does not depend on how its
//! input was cut into batches.

mod accumulator;
mod aggregate;
mod by_key;
mod calc;
mod calendar;
mod early_retractions;
#[cfg(test)]
pub(crate) mod harness;
mod join;
mod limit;
mod materialize;
mod normalize;
mod not_null;
mod over;
mod pattern;
mod processing_time;
mod rank;
mod sort;
mod time;
mod time_sort;
mod unnest;
mod upsert;
mod values;
mod watermark;
mod window;

pub(crate) use aggregate::{Aggregation, GroupAggregate, PreAggregate};
pub(crate) use by_key::ApplyByKey;
pub(crate) use calc::Calc;
pub(crate) use calendar::Calendar;
pub(crate) use early_retractions::{EarlyRetractions, RetractingInput};
pub(crate) use join::{
    IntervalJoin, JoinSide, JoinSpec, LookupJoin, LookupReplay, RegularJoin, TemporalJoin,
};
pub(crate) use limit::Limit;
pub(crate) use materialize::Materialize;
pub(crate) use normalize::Normalize;
pub(crate) use not_null::NotNull;
pub(crate) use over::{OverAggregate, UpdatingOver};
pub(crate) use pattern::MatchRecognize;
pub(crate) use processing_time::WithProcessingTime;
pub(crate) use rank::{EmitMode, Rank, RankFunction};
pub(crate) use time::RowTime;
pub(crate) use time_sort::TimeSort;
pub(crate) use unnest::Unnest;
pub(crate) use upsert::Upsert;
pub(crate) use values::Values;
pub(crate) use watermark::{AssignWatermarks, RowWatermark};
pub(crate) use window::{
    AssignSlices, AssignWindows, SessionAggregate, WindowAggregate, WindowGrid, WindowSource,
};

use futures::future::BoxFuture;

use crate::error::Result;
use crate::message::Batch;

/// The most rows that an operator puts in one batch when it has more to say than it was told.
const BATCH_ROWS: usize = 8192;

/// An operator as a plan describes it. Each task builds its own from this.
pub(crate) trait OperatorFactory: Send + Sync {
    fn build(&self) -> Result<Box<dyn Operator>>;
}

pub(crate) trait Operator: Send {
    /// Takes a batch, never an empty one. A join's left side is port 0 and its right side port 1.
    fn process(&mut self, port: usize, batch: Batch, out: &mut OperatorOutput) -> Result<()>;

    /// Emits the net change since the last flush. It is called when the task has no more input
    /// at hand or has taken a good deal, and always before `advance_watermark` and `snapshot`.
    fn flush(&mut self, _out: &mut OperatorOutput) -> Result<()> {
        Ok(())
    }

    /// Takes the least watermark of all inputs, and returns the watermark to send after its rows.
    /// The last call has [`MAX_WATERMARK`](crate::message::MAX_WATERMARK).
    fn advance_watermark(&mut self, watermark: i64, _out: &mut OperatorOutput) -> Result<i64> {
        Ok(watermark)
    }

    /// What it must learn from outside the job before it can go on. The task waits for each answer
    /// and has it `on_lookup_response` that, before it sends anything on or takes a snapshot.
    fn lookup_request(&mut self) -> Option<BoxFuture<'_, Result<Batch>>> {
        None
    }

    fn on_lookup_response(&mut self, _answer: Batch, _out: &mut OperatorOutput) -> Result<()> {
        Ok(())
    }

    /// Whether it must be told the time.
    fn needs_ticks(&self) -> bool {
        false
    }

    /// Takes the wall clock in epoch milliseconds, many times a second.
    fn tick(&mut self, _now: i64, _out: &mut OperatorOutput) -> Result<()> {
        Ok(())
    }

    /// About how much memory its state takes. It is asked after every call, so it visits no rows.
    fn state_bytes(&self) -> usize {
        0
    }

    /// All of its state, as a fixed number of tables. Each starts with the columns that its input
    /// is hashed by, so that the rows can be dealt to another number of tasks.
    fn snapshot(&mut self) -> Result<Vec<Batch>> {
        Ok(Vec::new())
    }

    /// Adds some of the keys of a snapshot to a new operator. It is called once for each old task.
    fn restore(&mut self, _tables: Vec<Batch>) -> Result<()> {
        Ok(())
    }
}

/// What one call of an operator produced.
#[derive(Default)]
pub(crate) struct OperatorOutput {
    pub batches: Vec<Batch>,
    /// A watermark of the operator's own making, which follows the batches.
    /// [`MAX_WATERMARK`](crate::message::MAX_WATERMARK) says that it will never emit again.
    pub watermark: Option<i64>,
    pub late_rows: u64,
    /// By how many milliseconds the watermark should have been lower to keep all of them.
    pub lateness: i64,
    /// Rows dropped for another reason than lateness.
    pub dropped_rows: u64,
    pub drop_reason: &'static str,
    /// Retractions that were dropped because their row had never come, or had expired.
    pub stray_retractions: u64,
    /// Which rows of its input those were.
    pub strays: Vec<u32>,
}

impl OperatorOutput {
    pub fn push(&mut self, batch: Batch) {
        if batch.len > 0 {
            self.batches.push(batch);
        }
    }

    /// Counts a row of the input that retracts a row which the operator does not have.
    pub fn stray(&mut self, row: usize) {
        self.stray_retractions += 1;
        self.strays.push(row as u32);
    }

    /// Counts rows that were dropped, with the words that complete "dropped 3 rows".
    pub fn dropped(&mut self, rows: usize, because: &'static str) {
        self.dropped_rows += rows as u64;
        self.drop_reason = because;
    }

    /// Counts rows that were dropped as late, and that a watermark lower by `lateness` would have kept.
    pub fn late(&mut self, rows: u64, lateness: i64) {
        self.late_rows += rows;
        self.lateness = self.lateness.max(lateness);
    }
}
