//! Filters rows and computes expressions over them, as `WHERE` and `SELECT` do. The operator has no state,
//! and a row keeps its kind of change. Wide results are computed and emitted in pieces.

use std::ops::Range;

use arrow::array::{ArrayRef, AsArray};
use async_trait::async_trait;

use super::{Operator, OperatorFactory, OperatorOutput};
use crate::error::Result;
use crate::function::{Evaluator, Expr, bytes_of_rows, copy_rows, hold_clock_during, piece_end};
use crate::message::{Batch, batch_bytes};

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

#[async_trait]
impl Operator for CalcOperator {
    async fn process(&mut self, _port: usize, batch: Batch, out: &mut OperatorOutput<'_>) -> Result<()> {
        hold_clock_during(self.emit(batch, out)).await
    }
}

impl CalcOperator {
    async fn emit(&mut self, mut batch: Batch, out: &mut OperatorOutput<'_>) -> Result<()> {
        let keep = self.filter.as_ref().map(|filter| filter.evaluate(&batch)).transpose()?;
        batch.columns = batch.select(&self.read);
        if let Some(keep) = keep {
            batch = batch.filter(keep[0].as_boolean())?;
        }
        for projection in &self.projections {
            let mut start = 0;
            while start < batch.len {
                let (first, (columns, last)) = (start, projection.evaluate_piece(&batch, start)?);
                while start < last {
                    let end = piece_end(&batch, start, fitting_rows(&columns, start - first..last - first));
                    out.push(Batch {
                        columns: copy_rows(&columns, start - first..end - first)?,
                        len: end - start,
                        changes: batch.changes.as_ref().map(|all| all[start..end].to_vec()),
                        watermarks: batch.watermarks.as_ref().map(|all| all[start..end].to_vec()),
                        watermark_floor: batch.watermark_floor,
                    })
                    .await?;
                    start = end;
                }
            }
        }
        Ok(())
    }
}

/// Returns how many of `rows` to put into the next output batch, which is at least one.
fn fitting_rows(columns: &[ArrayRef], rows: Range<usize>) -> usize {
    let mut len = rows.len();
    while len > 1 && bytes_of_rows(columns, rows.start..rows.start + len) > batch_bytes() {
        len = len.div_ceil(2);
    }
    len
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Int32Array;
    use arrow::datatypes::Int32Type;
    use rand::RngExt;

    use super::*;
    use crate::config::Zone;
    use crate::function::FunctionRegistry;
    use crate::message::Change;
    use crate::operator::aggregate::tests::through;
    use crate::operator::harness::for_seeds;
    use crate::types::Kind;

    fn call<const N: usize>(name: &str, args: [Expr; N]) -> Expr {
        FunctionRegistry::new(Zone::UTC).call(name, args.into()).unwrap()
    }

    fn count() -> Expr {
        Expr::column(0, Kind::Int.nullable())
    }

    fn counts(counts: &[i32]) -> Vec<ArrayRef> {
        vec![Arc::new(Int32Array::from(counts.to_vec()))]
    }

    #[test]
    fn rows_of_any_width_leave_in_small_batches_that_keep_updates_whole() {
        const UNIT: usize = 100_000;
        for_seeds(6, |rng| {
            let (mut input, mut changes) = (Vec::new(), Vec::new());
            while input.len() < 300 {
                let update: &[Change] = &[Change::UpdateBefore, Change::UpdateAfter];
                changes.extend(if rng.random() { update } else { &[Change::Insert] });
                let wide = input.len() > 100 && rng.random_ratio(1, 8);
                input.resize_with(changes.len(), || if wide { rng.random_range(0..50) } else { 0 });
            }
            let text = call("REPEAT", [Expr::string(&"x".repeat(UNIT)), count()]);
            let calc = Calc { filter: None, projections: vec![vec![count(), text]] };
            let watermarks = Some((0..input.len() as i64).collect());
            let mut row = 0;
            for batch in
                through(&calc, Batch { watermarks, ..Batch::with_changes(counts(&input), changes.clone()) })
            {
                let spare = usize::from(batch.change(batch.len - 1) == Change::UpdateAfter);
                let rows = 0..batch.len - spare;
                assert!(rows.len() == 1 || bytes_of_rows(&batch.columns, rows) <= batch_bytes());
                assert_ne!(batch.change(0), Change::UpdateAfter);
                for at in 0..batch.len {
                    assert_eq!((batch.change(at), batch.watermark(at)), (changes[row], row as i64));
                    assert_eq!(batch.columns[0].as_primitive::<Int32Type>().value(at), input[row]);
                    assert_eq!(
                        batch.columns[1].as_string::<i32>().value(at).len(),
                        input[row] as usize * UNIT
                    );
                    row += 1;
                }
            }
            assert_eq!(row, input.len());
        });
    }

    #[test]
    fn narrow_rows_stay_in_one_batch() {
        let calc =
            Calc { filter: None, projections: vec![vec![count(), call("REPEAT", ["ab".into(), count()])]] };
        assert_eq!(through(&calc, Batch::new(counts(&[3; 50_000]), 50_000)).len(), 1);
    }
}
