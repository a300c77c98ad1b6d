//! Filters rows and computes expressions over them, as `WHERE` and `SELECT` do. The operator has no state,
//! and a row keeps its kind of change.

use arrow::array::AsArray;

use super::{Operator, OperatorFactory, OperatorOutput};
use crate::error::Result;
use crate::function::{Evaluator, Expr};
use crate::message::Batch;

/// Emits each row that passes `filter` once for each projection.
#[derive(Debug)]
pub(crate) struct Calc {
    pub filter: Option<Expr>,
    pub projections: Vec<Vec<Expr>>,
}

struct CalcOperator {
    filter: Option<Evaluator>,
    /// The columns that the projections read. The others are dropped first, so that filtering does not copy
    /// them.
    read: Vec<usize>,
    projections: Vec<Evaluator>,
}

impl OperatorFactory for Calc {
    fn build(&self) -> Result<Box<dyn Operator>> {
        let read = Expr::columns_read_by(self.projections.iter().flatten());
        let compile = |exprs: &Vec<Expr>| {
            Evaluator::new(&Vec::from_iter(exprs.iter().map(|expr| expr.remap_to_kept(&read))))
        };
        let projections = self.projections.iter().map(compile).collect::<Result<_>>()?;
        let filter = self.filter.clone().map(|filter| Evaluator::new(&[filter])).transpose()?;
        Ok(Box::new(CalcOperator { filter, read, projections }))
    }
}

impl Operator for CalcOperator {
    fn process(&mut self, _port: usize, mut batch: Batch, out: &mut OperatorOutput) -> Result<()> {
        let keep = self.filter.as_ref().map(|filter| filter.evaluate(&batch)).transpose()?;
        batch.columns = batch.select(&self.read);
        if let Some(keep) = keep {
            batch = batch.filter(keep[0].as_boolean())?;
        }
        for projection in self.projections.iter().filter(|_| batch.len > 0) {
            out.push(Batch { columns: projection.evaluate(&batch)?, ..batch.clone() });
        }
        Ok(())
    }
}
