//! Evaluates `AND`, `OR` and `COALESCE` over a batch with short-circuiting. An argument that can fail or is
//! costly runs only on the rows that the earlier arguments have left undecided.
//!
//! ```text
//! b <> 0 AND a / b > 1    does not divide in the rows where b is 0
//! ```

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{and_kleene, is_null, or_kleene};
use arrow::datatypes::{DataType, Schema};
use datafusion_common::Result;
use datafusion_expr::ColumnarValue;
use datafusion_physical_expr::{PhysicalExpr, PhysicalExprRef};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum ShortCircuitOp {
    And,
    Or,
    Coalesce,
}

impl ShortCircuitOp {
    /// Returns the undecided rows: those whose `result` a later argument can still change.
    fn open(self, result: &ArrayRef) -> Result<BooleanArray> {
        let open = match self {
            Self::And => result.as_boolean().values().clone(),
            Self::Or => !result.as_boolean().values(),
            Self::Coalesce => return Ok(is_null(result)?),
        };
        Ok(result.nulls().map_or(open.clone(), |nulls| &open | &!nulls.inner()).into())
    }
}

/// The physical expression to which the evaluator lowers `AND`, `OR` and `COALESCE`.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct ShortCircuitExpr {
    pub guard: ShortCircuitOp,
    pub args: Vec<PhysicalExprRef>,
    /// For each argument, whether it runs only on the undecided rows, because it can fail or is costly. Any
    /// other argument runs on all rows, which is cheaper than selecting some.
    pub picks_rows: Vec<bool>,
}

impl PhysicalExpr for ShortCircuitExpr {
    fn data_type(&self, schema: &Schema) -> Result<DataType> {
        self.args[0].data_type(schema)
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(true)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let mut result = self.args[0].evaluate(batch)?.into_array(batch.num_rows())?;
        for (arg, &picks_rows) in self.args.iter().zip(&self.picks_rows).skip(1) {
            let open = self.guard.open(&result)?;
            if !open.has_true() {
                break;
            }
            let next = if picks_rows { arg.evaluate_selection(batch, &open) } else { arg.evaluate(batch) };
            let next = next?.into_array(batch.num_rows())?;
            result = match self.guard {
                ShortCircuitOp::And => Arc::new(and_kleene(result.as_boolean(), next.as_boolean())?),
                ShortCircuitOp::Or => Arc::new(or_kleene(result.as_boolean(), next.as_boolean())?),
                ShortCircuitOp::Coalesce => zip(&open, &next, &result)?,
            };
        }
        Ok(ColumnarValue::Array(result))
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        self.args.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, args: Vec<PhysicalExprRef>) -> Result<PhysicalExprRef> {
        Ok(Arc::new(Self { guard: self.guard, args, picks_rows: self.picks_rows.clone() }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }
}

impl fmt::Display for ShortCircuitExpr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.guard)
    }
}
