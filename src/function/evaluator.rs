//! Evaluates bound expressions over batches, by lowering them to DataFusion's physical expressions. Operators
//! build an [`Evaluator`] once and run it on each batch. Constant folding uses the same code, so a folded
//! call has the value that it would have had at run time.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_empty_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion_common::config::ConfigOptions;
use datafusion_common::{DataFusionError, ScalarValue};
use datafusion_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility};
use datafusion_physical_expr::expressions::{BinaryExpr, CaseExpr, Column, Literal, in_list};
use datafusion_physical_expr::{PhysicalExprRef, ScalarFunctionExpr};

use super::expr::{Expr, ExprNode, FunctionBody};
use super::kernel::{Kernel, KernelArgs};
use super::output::KernelOutput;
use super::short_circuit::ShortCircuitExpr;
use crate::error::{Result, from_datafusion};
use crate::message::Batch;

/// A list of expressions that has been compiled for evaluation over batches.
pub(crate) struct Evaluator {
    exprs: Vec<(PhysicalExprRef, DataType)>,
    /// The indexes of the batch's columns that the expressions read, in the order of `schema`.
    inputs: Vec<usize>,
    schema: SchemaRef,
}

impl Evaluator {
    pub fn new(exprs: &[Expr]) -> Result<Self> {
        let mut lowering = PhysicalExprBuilder::default();
        let lower = |expr: &Expr| Ok((lowering.lower(expr).map_err(from_datafusion)?, expr.ty.arrow()));
        let exprs = exprs.iter().map(lower).collect::<Result<_>>()?;
        Ok(Self { exprs, schema: Arc::new(Schema::new(lowering.fields)), inputs: lowering.inputs })
    }

    /// Returns one column for each expression, whose Arrow type is exactly the expression's `ty.arrow()`.
    pub fn evaluate(&self, batch: &Batch) -> Result<Vec<ArrayRef>> {
        // A constant expression that fails must not fail the job unless there is a row.
        if batch.len == 0 {
            return Ok(self.exprs.iter().map(|(_, ty)| new_empty_array(ty)).collect());
        }
        let options = RecordBatchOptions::new().with_row_count(Some(batch.len));
        let input =
            RecordBatch::try_new_with_options(self.schema.clone(), batch.select(&self.inputs), &options)?;
        let columns = self.exprs.iter().map(|(expr, _)| expr.evaluate(&input)?.into_array(batch.len));
        columns.collect::<Result<_, _>>().map_err(from_datafusion)
    }
}

/// Replaces a call whose arguments are all literals with its value, unless it is volatile. A call that fails
/// is left as it is, so that it fails only when it is evaluated for a row.
pub(super) fn fold(expr: Expr) -> Expr {
    if !expr.as_call().is_some_and(|(_, args)| args.iter().all(Expr::is_literal)) || expr.is_volatile() {
        return expr;
    }
    let evaluator = Evaluator::new(std::slice::from_ref(&expr));
    let columns = evaluator.and_then(|evaluator| evaluator.evaluate(&Batch::new(Vec::new(), 1)));
    match columns.ok().and_then(|columns| ScalarValue::try_from_array(&columns[0], 0).ok()) {
        Some(value) => Expr { ty: expr.ty, node: ExprNode::Literal(value) },
        None => expr,
    }
}

#[derive(Default)]
struct PhysicalExprBuilder {
    inputs: Vec<usize>,
    fields: Vec<Field>,
}

impl PhysicalExprBuilder {
    fn lower(&mut self, expr: &Expr) -> Result<PhysicalExprRef, DataFusionError> {
        static OPTIONS: LazyLock<Arc<ConfigOptions>> = LazyLock::new(Arc::default);
        let field = || Field::new("", expr.ty.arrow(), true);
        let (function, args) = match &expr.node {
            ExprNode::Column(index) => {
                let position = self.inputs.iter().position(|input| input == index).unwrap_or_else(|| {
                    self.inputs.push(*index);
                    self.fields.push(field());
                    self.inputs.len() - 1
                });
                return Ok(Arc::new(Column::new("", position)));
            }
            ExprNode::Literal(value) => return Ok(Arc::new(Literal::new(value.clone()))),
            ExprNode::Call(function, args) => (function, args),
        };
        let mut lowered = args.iter().map(|arg| self.lower(arg)).collect::<Result<Vec<_>, _>>()?;
        Ok(match &function.body {
            FunctionBody::Kernel(kernel) => {
                let udf = Udf { name: function.name.clone(), kernel: kernel.clone(), ty: expr.ty.arrow() };
                Arc::new(ScalarFunctionExpr::new(
                    "",
                    Arc::new(udf.into()),
                    lowered,
                    field().into(),
                    OPTIONS.clone(),
                ))
            }
            FunctionBody::Operator(operator) => {
                Arc::new(BinaryExpr::new(lowered.remove(0), *operator, lowered.remove(0)))
            }
            FunctionBody::Case => {
                let branches =
                    lowered.chunks_exact(2).map(|pair| (pair[0].clone(), pair[1].clone())).collect();
                Arc::new(CaseExpr::try_new(None, branches, lowered.pop())?)
            }
            FunctionBody::InList => {
                in_list(lowered.remove(0), lowered, &false, &Schema::new(self.fields.clone()))?
            }
            &FunctionBody::Guarded(guard) => Arc::new(ShortCircuitExpr {
                guard,
                args: lowered,
                picks_rows: args.iter().map(|arg| arg.can_fail() || arg.is_costly()).collect(),
            }),
        })
    }
}

/// Adapts a kernel to DataFusion's interface for scalar functions. The binder has already checked its
/// arguments.
#[derive(Debug)]
struct Udf {
    name: String,
    kernel: Kernel,
    ty: DataType,
}

impl ScalarUDFImpl for Udf {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        static ANY: LazyLock<Signature> = LazyLock::new(|| Signature::variadic_any(Volatility::Volatile));
        &ANY
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType, DataFusionError> {
        Ok(self.ty.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue, DataFusionError> {
        let columns = call.args.into_iter().map(|arg| arg.into_array(1)).collect::<Result<Vec<_>, _>>()?;
        let args =
            KernelArgs { columns: &columns, output: KernelOutput { rows: call.number_rows, ty: &self.ty } };
        (self.kernel.run)(&args).map(ColumnarValue::Array).map_err(|error| {
            let named = self.name.starts_with(char::is_alphabetic) && self.name != "CAST";
            DataFusionError::External(Box::new(if named { error.context(&self.name) } else { error }))
        })
    }
}

impl PartialEq for Udf {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.kernel.run, &other.kernel.run)
    }
}

impl Eq for Udf {}

impl Hash for Udf {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
