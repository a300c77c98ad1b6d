//! The result of a script, as the library's users read it: a stream of changes, or the final rows.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use futures::{Stream, StreamExt, TryStreamExt};

use super::PreparedJob;
use crate::error::{Error, Result};
use crate::message::Change;
use crate::metrics::JobMetrics;
use crate::plan::ResultDelivery;
use crate::runtime::Execution;
use crate::types::arrow_schema;

/// The result of a script's query: a [`Stream`] of its changes, or its [`rows`](Self::rows) at the
/// end. A script without a query has neither columns nor rows.
///
/// The job goes no faster than its result is read, and dropping the result cancels it.
pub struct TableResult {
    schema: SchemaRef,
    waiting: Option<PreparedJob>,
    running: Option<Execution>,
    /// The metrics of each job of the script that has started.
    metrics: Vec<Arc<JobMetrics>>,
}

/// Some rows of a changelog.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Changes {
    /// The rows, in the order in which they must be applied.
    pub rows: RecordBatch,
    /// What each row does to the result.
    pub kinds: Vec<Change>,
}

impl TableResult {
    pub(super) fn new(query: Option<PreparedJob>, metrics: Vec<Arc<JobMetrics>>) -> Self {
        let fields = query.as_ref().and_then(|job| job.shape.as_ref()).map_or(&[][..], |shape| &shape.fields);
        Self { schema: arrow_schema(fields), waiting: query, running: None, metrics }
    }

    /// The names and the Arrow types of the columns.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// Runs the query to its end, and returns the rows that remain once all changes are applied.
    /// It is an error to have read changes before.
    pub async fn rows(&mut self) -> Result<RecordBatch> {
        if self.waiting.is_none() && !self.schema.fields().is_empty() {
            return Err(Error::invalid("the result has been read before"));
        }
        self.start(&ResultDelivery { final_rows: true, lines: None })?;
        let batches: Vec<RecordBatch> = self.map_ok(|changes| changes.rows).try_collect().await?;
        Ok(concat_batches(&self.schema, &batches)?)
    }

    /// A sentence for each way in which the script has lost rows so far: behind a watermark, say,
    /// or as bad records under `ignore-parse-errors`.
    pub fn warnings(&self) -> Vec<String> {
        self.metrics.iter().flat_map(|metrics| metrics.warnings()).collect()
    }

    fn start(&mut self, delivery: &ResultDelivery) -> Result<()> {
        if let Some(job) = self.waiting.take() {
            self.metrics.push(self.running.insert(job.start(delivery)?).metrics.clone());
        }
        Ok(())
    }
}

impl Stream for TableResult {
    type Item = Result<Changes>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.start(&ResultDelivery::default())?;
        let Some(execution) = &mut self.running else { return Poll::Ready(None) };
        let mut batches = execution.try_filter(|batch| std::future::ready(batch.len > 0));
        let Some(batch) = std::task::ready!(batches.poll_next_unpin(context)).transpose()? else {
            return Poll::Ready(None);
        };
        let kinds = (0..batch.len).map(|row| batch.change(row)).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(batch.len));
        let rows = RecordBatch::try_new_with_options(self.schema(), batch.columns, &options);
        Poll::Ready(Some(rows.map(|rows| Changes { rows, kinds }).map_err(Error::from)))
    }
}

impl std::fmt::Debug for TableResult {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TableResult").field("schema", &self.schema).finish_non_exhaustive()
    }
}
