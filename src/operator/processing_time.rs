//! Runs an event-time operator on processing time. The wrapper writes the wall clock into the time column and
//! uses the same clock as the watermark, so windows and joins need no separate implementation.

use std::sync::Arc;

use arrow::array::{Array, Int64Array};
use arrow::compute::cast;
use async_trait::async_trait;

use super::{KeyedState, Operator, OperatorFactory, OperatorOutput};
use crate::error::Result;
use crate::message::{Batch, MAX_WATERMARK, MIN_WATERMARK};
use crate::state::MemoryReservation;

/// Stamps each row with the time of its arrival, and gives `inner` the clock as its watermark.
pub(crate) struct WithProcessingTime {
    pub inner: Arc<dyn OperatorFactory>,
    /// For each port, the column that receives the time of arrival.
    pub columns: Vec<Option<usize>>,
}

struct ProcessingTimeOperator {
    inner: Box<dyn Operator>,
    columns: Vec<Option<usize>>,
    /// The latest time seen. It never goes back, even if the system clock does, so no row is ever late.
    now: i64,
}

impl OperatorFactory for WithProcessingTime {
    fn build(&self) -> Result<Box<dyn Operator>> {
        Ok(Box::new(ProcessingTimeOperator {
            inner: self.inner.build()?,
            columns: self.columns.clone(),
            now: MIN_WATERMARK,
        }))
    }
}

#[async_trait]
impl Operator for ProcessingTimeOperator {
    async fn process(&mut self, port: usize, mut batch: Batch, out: &mut OperatorOutput<'_>) -> Result<()> {
        self.now = self.now.max(chrono::Utc::now().timestamp_millis());
        if let Some(column) = self.columns[port] {
            let stamps = Int64Array::from_value(self.now, batch.len);
            batch.columns[column] = cast(&stamps, batch.columns[column].data_type())?;
        }
        self.inner
            .process(port, Batch { watermarks: None, watermark_floor: MIN_WATERMARK, ..batch }, out)
            .await
    }

    async fn flush(&mut self, out: &mut OperatorOutput<'_>) -> Result<()> {
        self.inner.flush(out).await
    }

    async fn advance_watermark(&mut self, watermark: i64, out: &mut OperatorOutput<'_>) -> Result<i64> {
        if watermark == MAX_WATERMARK {
            self.inner.advance_watermark(MAX_WATERMARK, out).await
        } else {
            Ok(MIN_WATERMARK)
        }
    }

    fn needs_ticks(&self) -> bool {
        true
    }

    async fn tick(&mut self, now: i64, out: &mut OperatorOutput<'_>) -> Result<()> {
        self.now = self.now.max(now);
        self.inner.tick(now, out).await?;
        self.inner.flush(out).await?;
        out.watermark = Some(self.inner.advance_watermark(self.now - 1, out).await?);
        Ok(())
    }

    fn set_memory(&mut self, memory: MemoryReservation) {
        self.inner.set_memory(memory);
    }

    fn state(&mut self) -> Option<&mut KeyedState> {
        self.inner.state()
    }
}
