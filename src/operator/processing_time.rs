//! Runs an event-time operator on processing time. The wrapper writes the wall clock into the time column and
//! uses the same clock as the watermark, so windows and joins need no separate implementation.

use std::sync::Arc;

use arrow::array::{Array, Int64Array};
use arrow::compute::cast;

use super::{Operator, OperatorFactory, OperatorOutput};
use crate::error::Result;
use crate::message::{Batch, MAX_WATERMARK, MIN_WATERMARK};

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

impl Operator for ProcessingTimeOperator {
    fn process(&mut self, port: usize, mut batch: Batch, out: &mut OperatorOutput) -> Result<()> {
        self.now = self.now.max(chrono::Utc::now().timestamp_millis());
        if let Some(column) = self.columns[port] {
            let stamps = Int64Array::from_value(self.now, batch.len);
            batch.columns[column] = cast(&stamps, batch.columns[column].data_type())?;
        }
        self.inner.process(port, Batch { watermarks: None, watermark_floor: MIN_WATERMARK, ..batch }, out)
    }

    fn flush(&mut self, out: &mut OperatorOutput) -> Result<()> {
        self.inner.flush(out)
    }

    fn advance_watermark(&mut self, watermark: i64, out: &mut OperatorOutput) -> Result<i64> {
        if watermark == MAX_WATERMARK {
            self.inner.advance_watermark(MAX_WATERMARK, out)
        } else {
            Ok(MIN_WATERMARK)
        }
    }

    fn needs_ticks(&self) -> bool {
        true
    }

    fn tick(&mut self, now: i64, out: &mut OperatorOutput) -> Result<()> {
        self.now = self.now.max(now);
        self.inner.tick(now, out)?;
        self.inner.flush(out)?;
        out.watermark = Some(self.inner.advance_watermark(self.now - 1, out)?);
        Ok(())
    }

    fn state_bytes(&self) -> usize {
        self.inner.state_bytes()
    }

    fn snapshot(&mut self) -> Result<Vec<Batch>> {
        self.inner.snapshot()
    }

    fn restore(&mut self, tables: Vec<Batch>) -> Result<()> {
        self.inner.restore(tables)
    }
}
