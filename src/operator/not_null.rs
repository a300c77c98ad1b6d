//! Enforces the `NOT NULL` columns of a sink or a result. Depending on `table.exec.sink.not-null-enforcer`, a
//! NULL in such a column either fails the job or drops its row.

use arrow::array::Array;
use arrow::compute::is_not_null;
use async_trait::async_trait;

use super::{Operator, OperatorFactory, OperatorOutput};
use crate::error::{Error, Result};
use crate::message::Batch;

#[derive(Clone, Debug)]
pub(crate) struct NotNull {
    /// The index of each column to check, and its name for the error message.
    pub columns: Vec<(usize, String)>,
    /// Whether a row with a NULL is dropped. Otherwise it fails the job.
    pub drop: bool,
}

impl OperatorFactory for NotNull {
    fn build(&self) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Operator for NotNull {
    async fn process(&mut self, _port: usize, mut batch: Batch, out: &mut OperatorOutput<'_>) -> Result<()> {
        for (column, name) in &self.columns {
            let nulls = batch.columns[*column].logical_null_count();
            if nulls > 0 && !self.drop {
                return Err(Error::failed(format!("a NULL was written to {name}, which is NOT NULL"))
                    .hint("SET 'table.exec.sink.not-null-enforcer' = 'DROP' to drop such rows"));
            } else if nulls > 0 {
                out.dropped(nulls, "with a NULL for a NOT NULL column");
                let keep = is_not_null(&batch.columns[*column])?;
                batch = batch.filter(&keep)?;
            }
        }
        out.push(batch).await
    }
}
