//! `VALUES`: the source of rows that are written in the query itself.

use async_trait::async_trait;

use super::{Operator, OperatorFactory, OperatorOutput};
use crate::error::Result;
use crate::function::{Evaluator, Expr};
use crate::message::{BATCH_ROWS, Batch};

/// The expressions of each row. The operator has no input, so the only watermark that it gets is the end of
/// input, and it emits all rows then.
#[derive(Clone, Debug)]
pub(crate) struct Values(pub Vec<Vec<Expr>>);

impl OperatorFactory for Values {
    fn build(&self) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Operator for Values {
    async fn process(&mut self, _port: usize, _batch: Batch, _out: &mut OperatorOutput<'_>) -> Result<()> {
        Ok(())
    }

    async fn advance_watermark(&mut self, watermark: i64, out: &mut OperatorOutput<'_>) -> Result<i64> {
        let one_row = Batch::new(Vec::new(), 1);
        for rows in self.0.chunks(BATCH_ROWS) {
            let evaluate = |row: &Vec<Expr>| Ok(Batch::new(Evaluator::new(row)?.evaluate(&one_row)?, 1));
            out.push(Batch::concat(&rows.iter().map(evaluate).collect::<Result<Vec<_>>>()?)?).await?;
        }
        Ok(watermark)
    }
}
