//! Names a row by its table and its key in an error. A row that was applied by key may be made of several
//! records, so it has no place in a file or a topic.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::util::display::array_value_to_string;
use async_trait::async_trait;

use crate::error::Result;
use crate::message::Batch;
use crate::operator::{Operator, OperatorFactory, OperatorOutput};

/// Describes a key, as in `table 'orders', key id = 7`. Each of its columns comes as an array of one value.
pub(super) fn describe_key<'a>(table: &str, key: impl Iterator<Item = (&'a str, &'a ArrayRef)>) -> String {
    let pair = |(name, value): (&str, &ArrayRef)| {
        format!("{name} = {}", array_value_to_string(value, 0).unwrap_or_default())
    };
    match &key.map(pair).collect::<Vec<_>>()[..] {
        [] => format!("table '{table}'"),
        pairs => format!("table '{table}', key {}", pairs.join(", ")),
    }
}

/// Wraps an operator that keeps no state, and adds the key of the first row on which it fails to its error.
#[derive(Clone)]
pub(crate) struct NameFailingKey {
    pub inner: Arc<dyn OperatorFactory>,
    pub table: String,
    /// The name and the position of each column of the key that the input still has.
    pub key: Vec<(String, usize)>,
}

struct NameFailingKeyOperator {
    plan: NameFailingKey,
    inner: Box<dyn Operator>,
}

impl OperatorFactory for NameFailingKey {
    fn build(&self) -> Result<Box<dyn Operator>> {
        Ok(Box::new(NameFailingKeyOperator { plan: self.clone(), inner: self.inner.build()? }))
    }
}

#[async_trait]
impl Operator for NameFailingKeyOperator {
    async fn process(&mut self, port: usize, batch: Batch, out: &mut OperatorOutput<'_>) -> Result<()> {
        let Err(error) = self.inner.process(port, batch.clone(), out).await else { return Ok(()) };
        for row in 0..batch.len as u32 {
            let row = batch.take(&[row])?;
            let outcome =
                self.inner.process(port, row.clone(), &mut OperatorOutput::new(&mut Vec::new())).await;
            if let Err(error) = outcome {
                let key = self.plan.key.iter().map(|(name, column)| (&**name, &row.columns[*column]));
                return Err(error.context(describe_key(&self.plan.table, key)));
            }
        }
        Err(error)
    }
}
