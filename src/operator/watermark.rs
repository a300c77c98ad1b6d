//! Computes a table's `WATERMARK` expression over one raw batch, before any filter, and
//! shows a query what that makes of each row's watermark.

use arrow::array::{Array, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::DataType;

use super::time::millis;
use super::{Operator, OperatorFactory, OperatorOutput};
use crate::error::{Error, Result};
use crate::function::{Evaluator, Expr};
use crate::message::{Batch, MAX_WATERMARK, MIN_WATERMARK};

#[derive(Debug)]
pub(crate) struct AssignWatermarks {
    pub column: usize,
    /// The table and the column, for an error.
    pub name: String,
    pub expr: Expr,
    /// Whether a delete holds only its key, and so may have no time.
    pub tombstones: bool,
    /// Whether the rows need their watermarks even if none is late.
    pub exact: bool,
}

struct AssignWatermarksOperator {
    column: usize,
    name: String,
    expr: Evaluator,
    tombstones: bool,
    exact: bool,
}

impl OperatorFactory for AssignWatermarks {
    fn build(&self) -> Result<Box<dyn Operator>> {
        let expr = Evaluator::new(std::slice::from_ref(&self.expr))?;
        Ok(Box::new(AssignWatermarksOperator {
            column: self.column,
            name: self.name.clone(),
            expr,
            tombstones: self.tombstones,
            exact: self.exact,
        }))
    }
}

impl Operator for AssignWatermarksOperator {
    fn process(&mut self, _port: usize, mut batch: Batch, out: &mut OperatorOutput) -> Result<()> {
        let times = millis(&batch.columns[self.column])?;
        let lacks_time = |row| times.is_null(row) && (!self.tombstones || batch.change(row).adds());
        if times.null_count() > 0 && (0..batch.len).any(lacks_time) {
            return Err(Error::failed(format!("the event time {} is NULL", self.name))
                .hint("give it a value in a computed column, with COALESCE"));
        }
        let (mut watermark, mut behind) = (MIN_WATERMARK, false);
        let mut watermarks = Vec::with_capacity(batch.len);
        for (&time, mark) in times.values().iter().zip(&millis(&self.expr.evaluate(&batch)?[0])?) {
            watermarks.push(watermark);
            behind |= time <= watermark;
            watermark = watermark.max(mark.unwrap_or(MIN_WATERMARK).min(MAX_WATERMARK - 1));
        }
        batch.watermarks = (behind || self.exact).then_some(watermarks);
        out.push(batch);
        out.watermark = Some(watermark);
        Ok(())
    }
}

/// Appends each row's watermark as a column of this type, with NULL before the first. It must be
/// the first operator behind the decoders, where a batch learns its split's watermark.
#[derive(Clone)]
pub(crate) struct RowWatermark(pub DataType);

impl OperatorFactory for RowWatermark {
    fn build(&self) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.clone()))
    }
}

impl Operator for RowWatermark {
    fn process(&mut self, _port: usize, mut batch: Batch, out: &mut OperatorOutput) -> Result<()> {
        let watermarks: Vec<i64> = (0..batch.len).map(|row| batch.watermark(row)).collect();
        let column: Int64Array =
            watermarks.iter().map(|&mark| (mark > MIN_WATERMARK).then_some(mark)).collect();
        batch.columns.push(cast(&column, &self.0)?);
        // The next exchange no longer knows the split, and windows behind it still judge by it.
        batch.watermarks = Some(watermarks);
        out.push(batch);
        Ok(())
    }
}
