//! The operators, which turn batches of rows into other batches: filters, aggregates, joins, windows and so
//! on. Each has a file or a folder of its own.
//!
//! An operator comes as two parts. The planner creates an [`OperatorFactory`], such as [`Calc`] or
//! [`GroupAggregate`], which describes what to compute. Each task in `runtime` builds its own [`Operator`]
//! from that factory, and calls it with batches, watermarks and requests for snapshots.
//!
//! An operator is a synchronous state machine that knows nothing of tasks, exchanges or waiting. It never
//! retracts a row that it did not emit, and its final result does not depend on how its input was cut into
//! batches. An updating operator may leave out intermediate results. For example, a count that gets three
//! rows of one key between two flushes emits a single update:
//!
//! ```text
//! in                          out
//! +I a, flush                 +I (a, 1)
//! +I a, +I a, +I a, flush     -U (a, 1), +U (a, 4)
//! ```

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
pub(crate) use by_key::{ApplyByKey, NameFailingKey};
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

/// The number of rows at which an operator starts a new batch, when its output can outgrow its input.
const BATCH_ROWS: usize = 8192;

/// The description of an operator in a plan. The planner creates it, and all tasks of a stage share it.
pub(crate) trait OperatorFactory: Send + Sync {
    /// Builds an operator with empty state. Each task calls this to get an instance of its own.
    fn build(&self) -> Result<Box<dyn Operator>>;
}

/// One task's instance of an operator: a state machine that takes batches and emits batches.
///
/// The task that owns it makes all calls, one at a time. If the job resumes from a checkpoint, `restore`
/// comes first. After that the task calls `process` for each batch, `flush` after some batches,
/// `advance_watermark` as event time moves on, and `snapshot` for each checkpoint. The methods do not wait
/// for anything, and they put what they emit into an [`OperatorOutput`].
///
/// A stateless operator needs to implement only `process`.
pub(crate) trait Operator: Send {
    /// Processes one batch, which is never empty. `port` tells the inputs apart: a join's left side is port 0
    /// and its right side is port 1.
    fn process(&mut self, port: usize, batch: Batch, out: &mut OperatorOutput) -> Result<()>;

    /// Emits the net change since the last flush. The task calls this when no more input is ready or it has
    /// processed a lot, and always before `advance_watermark` and `snapshot`.
    fn flush(&mut self, _out: &mut OperatorOutput) -> Result<()> {
        Ok(())
    }

    /// Called with the least watermark of all inputs. The operator emits the results that are now complete,
    /// and returns the watermark to send after them, which is lower if it still holds earlier rows back. The
    /// last call passes [`MAX_WATERMARK`](crate::message::MAX_WATERMARK).
    fn advance_watermark(&mut self, watermark: i64, _out: &mut OperatorOutput) -> Result<i64> {
        Ok(watermark)
    }

    /// Returns the next lookup in an external table that the operator needs, if there is one. The task awaits
    /// it and passes the result to `on_lookup_response`, before it sends anything on or takes a snapshot.
    fn lookup_request(&mut self) -> Option<BoxFuture<'_, Result<Batch>>> {
        None
    }

    /// Called with the result of the future that `lookup_request` returned.
    fn on_lookup_response(&mut self, _response: Batch, _out: &mut OperatorOutput) -> Result<()> {
        Ok(())
    }

    /// Whether the task must call `tick`, as a state TTL and processing time require.
    fn needs_ticks(&self) -> bool {
        false
    }

    /// Called many times a second with the wall-clock time, in epoch milliseconds.
    fn tick(&mut self, _now: i64, _out: &mut OperatorOutput) -> Result<()> {
        Ok(())
    }

    /// Estimates the memory that the state takes. The task asks after every call, so this must not visit
    /// rows.
    fn state_bytes(&self) -> usize {
        0
    }

    /// Returns all of the state, as a fixed number of tables. Each table starts with the columns that the
    /// input is hashed by, so that its rows can be redistributed to another number of tasks.
    fn snapshot(&mut self) -> Result<Vec<Batch>> {
        Ok(Vec::new())
    }

    /// Loads this task's share of a snapshot into a new operator. It is called once for each task that wrote
    /// the checkpoint, so it must add to the state rather than replace it.
    fn restore(&mut self, _tables: Vec<Batch>) -> Result<()> {
        Ok(())
    }
}

/// What one call of an operator produced.
#[derive(Default)]
pub(crate) struct OperatorOutput {
    pub batches: Vec<Batch>,
    /// A watermark that the operator generated itself, which follows the batches.
    /// [`MAX_WATERMARK`](crate::message::MAX_WATERMARK) means that the operator will never emit again.
    pub watermark: Option<i64>,
    pub late_rows: u64,
    /// How many milliseconds lower the watermark would have had to be for none of those rows to be late.
    pub lateness: i64,
    /// The number of rows that were dropped for a reason other than lateness.
    pub dropped_rows: u64,
    pub drop_reason: &'static str,
    /// The number of retractions that were dropped because their row had never arrived, or had expired.
    pub stray_retractions: u64,
    /// The indexes of those retractions in the input batch.
    pub strays: Vec<u32>,
}

impl OperatorOutput {
    /// Emits a batch, unless it is empty.
    pub fn push(&mut self, batch: Batch) {
        if batch.len > 0 {
            self.batches.push(batch);
        }
    }

    /// Records that input row `row` retracts a row which the operator does not have.
    pub fn stray(&mut self, row: usize) {
        self.stray_retractions += 1;
        self.strays.push(row as u32);
    }

    /// Counts dropped rows. `because` completes a message such as "dropped 3 rows".
    pub fn dropped(&mut self, rows: usize, because: &'static str) {
        self.dropped_rows += rows as u64;
        self.drop_reason = because;
    }

    /// Counts late rows, which would have been on time had the watermark been lower by `lateness`.
    pub fn late(&mut self, rows: u64, lateness: i64) {
        self.late_rows += rows;
        self.lateness = self.lateness.max(lateness);
    }
}
