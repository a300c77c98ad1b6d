//! Where an operator puts what it produces.

use async_trait::async_trait;
use futures::future::BoxFuture;

use super::RowTimes;
use crate::error::Result;
use crate::message::{Batch, Change};
use crate::state::RowStore;

/// Takes an operator's batches. In a task, that is the operators after it and the outgoing exchanges.
#[async_trait]
pub(crate) trait Collector: Send {
    /// Returns once the batch has been processed, or has found room in an output buffer.
    async fn collect(&mut self, batch: Batch) -> Result<()>;

    /// Awaits a lookup in an external table for the operator, so that its task knows what it waits for.
    async fn wait_for_lookup(&mut self, lookup: BoxFuture<'_, Result<Batch>>) -> Result<Batch> {
        lookup.await
    }
}

#[async_trait]
impl Collector for Vec<Batch> {
    async fn collect(&mut self, batch: Batch) -> Result<()> {
        self.push(batch);
        Ok(())
    }
}

/// The output of one call of an operator. Batches go on at once, and the rest is read when the call returns.
pub(crate) struct OperatorOutput<'a> {
    pub collector: &'a mut dyn Collector,
    /// A watermark that the operator generated itself, which follows the batches.
    /// [`MAX_WATERMARK`](crate::message::MAX_WATERMARK) means that the operator will never emit again.
    pub watermark: Option<i64>,
    /// What the operator that computes a table's watermark has found in its raw batch so far.
    pub row_times: Option<RowTimes>,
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

impl<'a> OperatorOutput<'a> {
    pub fn new(collector: &'a mut dyn Collector) -> Self {
        Self {
            collector,
            watermark: None,
            row_times: None,
            late_rows: 0,
            lateness: 0,
            dropped_rows: 0,
            drop_reason: "",
            stray_retractions: 0,
            strays: Vec::new(),
        }
    }

    /// Emits a batch, unless it is empty.
    pub async fn push(&mut self, batch: Batch) -> Result<()> {
        if batch.len == 0 { Ok(()) } else { self.collector.collect(batch).await }
    }

    /// Emits the first `width` columns of some stored rows, each with its kind of change.
    pub async fn push_rows(
        &mut self,
        store: &RowStore,
        ids: &[u32],
        mut changes: &[Change],
        width: usize,
    ) -> Result<()> {
        for ids in store.batches(ids) {
            let changes = changes.split_off(..ids.len()).unwrap_or_default();
            self.push(Batch::with_changes(store.gather(ids, 0..width)?, changes.to_vec())).await?;
        }
        Ok(())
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
