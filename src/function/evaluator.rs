//! Evaluates bound expressions over batches, by lowering them to DataFusion's physical expressions. Operators
//! build an [`Evaluator`] once and run it on each batch. Constant folding uses the same code, so a folded
//! call has the value that it would have had at run time.
//!
//! A batch whose results are wide is evaluated in pieces, each of which stays within a
//! [budget](super::budget).

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array, new_empty_array};
use arrow::compute::{concat, take_arrays};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::error::ArrowError;
use datafusion_common::config::ConfigOptions;
use datafusion_common::{DataFusionError, ScalarValue};
use datafusion_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility};
use datafusion_physical_expr::expressions::{BinaryExpr, CaseExpr, Column, Literal, in_list};
use datafusion_physical_expr::{PhysicalExprRef, ScalarFunctionExpr};

use super::budget::{LARGEST_COLUMN, bytes_of_rows, spend, with_budget};
use super::clock_reading::hold_clock;
use super::expr::{Expr, ExprNode, FunctionBody};
use super::kernel::{Kernel, KernelArgs};
use super::memo::Memos;
use super::output::KernelOutput;
use super::short_circuit::ShortCircuitExpr;
use crate::error::{Result, from_datafusion};
use crate::message::{Batch, Change, batch_bytes};

/// Evaluating one piece may produce the bytes of this many batches. Pieces are sized to need half of that.
const BATCHES_PER_PIECE: usize = 4;

/// A list of expressions that has been compiled for evaluation over batches.
pub(crate) struct Evaluator {
    exprs: Vec<(PhysicalExprRef, DataType)>,
    /// The indexes of the batch's columns that the expressions read, in the order of `schema`.
    inputs: Vec<usize>,
    schema: SchemaRef,
    /// The bytes for each row that no kernel counts: copies of constants, and results of a fixed width.
    row_bytes: usize,
    /// The number of rows to try in the next piece, which follows from the widths seen so far.
    piece_rows: AtomicUsize,
    memos: Memos,
}

impl Evaluator {
    pub fn new(exprs: &[Expr]) -> Result<Self> {
        let computed = || exprs.iter().filter(|expr| expr.as_column().is_none());
        let fixed_bytes: usize = computed().filter_map(|expr| expr.ty.arrow().primitive_width()).sum();
        let constant_bytes = exprs.iter().map(literal_bytes).sum();
        let mut lowering = PhysicalExprBuilder { constant_bytes, ..PhysicalExprBuilder::default() };
        let lower = |expr: &Expr| Ok((lowering.lower(expr).map_err(from_datafusion)?, expr.ty.arrow()));
        let exprs = exprs.iter().map(lower).collect::<Result<_>>()?;
        let PhysicalExprBuilder { inputs, fields, constant_bytes, memos } = lowering;
        Ok(Self {
            exprs,
            inputs,
            schema: Arc::new(Schema::new(fields)),
            row_bytes: constant_bytes + fixed_bytes,
            piece_rows: usize::MAX.into(),
            memos,
        })
    }

    /// Returns one column for each expression, whose Arrow type is exactly the expression's `ty.arrow()`.
    pub fn evaluate(&self, batch: &Batch) -> Result<Vec<ArrayRef>> {
        // A constant expression that fails must not fail the job unless there is a row.
        if batch.len == 0 {
            return Ok(self.exprs.iter().map(|(_, ty)| new_empty_array(ty)).collect());
        }
        let (columns, mut end) = self.evaluate_piece(batch, 0)?;
        if end == batch.len {
            return Ok(columns);
        }
        let (mut bytes, mut pieces) = (bytes_of_rows(&columns, 0..end), vec![columns]);
        while end < batch.len {
            let (columns, next) = self.evaluate_piece(batch, end)?;
            bytes += bytes_of_rows(&columns, 0..next - end);
            if bytes > LARGEST_COLUMN {
                return Err(ArrowError::OffsetOverflowError(bytes).into());
            }
            pieces.push(columns);
            end = next;
        }
        let column = |index: usize| concat(&Vec::from_iter(pieces.iter().map(|piece| piece[index].as_ref())));
        Ok((0..self.exprs.len()).map(column).collect::<Result<_, _>>()?)
    }

    /// Evaluates as many rows from `start` on as fit a few batches, and at least one. Returns
    /// the results, and the index of the row after them.
    pub fn evaluate_piece(&self, batch: &Batch, start: usize) -> Result<(Vec<ArrayRef>, usize)> {
        let most = (BATCHES_PER_PIECE * batch_bytes()) as i64;
        let (inputs, mut rows) = (batch.select(&self.inputs), self.piece_rows.load(Relaxed));
        loop {
            let end = piece_end(batch, start, rows);
            let budget = if end == piece_end(batch, start, 1) { i64::MAX } else { most };
            let (columns, spent) =
                with_budget(budget, || hold_clock(|| self.evaluate_rows(&inputs, start..end)));
            let fitting = ((end - start) as f64 * (most / 2) as f64 / spent as f64) as usize;
            if spent <= budget {
                // Pieces grow gradually, because the wide rows may not be over yet.
                self.piece_rows.store(fitting.clamp(1, rows.saturating_mul(2)), Relaxed);
                return Ok((columns?, end));
            }
            rows = fitting.max(1);
        }
    }

    fn evaluate_rows(&self, inputs: &[ArrayRef], rows: Range<usize>) -> Result<Vec<ArrayRef>> {
        let len = rows.len();
        spend(len * self.row_bytes)?;
        let options = RecordBatchOptions::new().with_row_count(Some(len));
        let input =
            RecordBatch::try_new_with_options(self.schema.clone(), copy_rows(inputs, rows)?, &options)?;
        let columns = self.exprs.iter().map(|(expr, _)| expr.evaluate(&input)?.into_array(len));
        let columns = columns.collect::<Result<_, _>>();
        self.memos.clear();
        columns.map_err(from_datafusion)
    }
}

/// Returns the end of a piece of about `rows` rows, which never parts the two rows of an update.
pub(crate) fn piece_end(batch: &Batch, start: usize, rows: usize) -> usize {
    let end = start + rows.min(batch.len - start);
    let parts_update = end < batch.len
        && (batch.change(end - 1), batch.change(end)) == (Change::UpdateBefore, Change::UpdateAfter);
    end + usize::from(parts_update)
}

/// Copies some rows, unless they are all. A slice would keep the other rows alive, and count as their size.
pub(crate) fn copy_rows(columns: &[ArrayRef], rows: Range<usize>) -> Result<Vec<ArrayRef>> {
    if columns.iter().all(|column| column.len() == rows.len()) {
        return Ok(columns.to_vec());
    }
    Ok(take_arrays(columns, &UInt32Array::from_iter_values(rows.start as u32..rows.end as u32), None)?)
}

/// The bytes that a literal has allocated, such as the text of a string. Any other expression has none.
fn literal_bytes(expr: &Expr) -> usize {
    if let ExprNode::Literal(value) = &expr.node { value.size() - size_of_val(value) } else { 0 }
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
    /// The bytes of the literals that may be copied for each row.
    constant_bytes: usize,
    memos: Memos,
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
        // Only a user's function, which counts as fallible, copies a literal that its result cannot hold.
        let (ty, is_fallible) =
            (expr.ty.arrow(), matches!(&function.body, FunctionBody::Kernel(k) if k.fallible));
        if is_fallible || !(ty.is_primitive() || ty == DataType::Boolean) {
            self.constant_bytes += args.iter().map(literal_bytes).sum::<usize>();
        }
        let mut lowered = args.iter().map(|arg| self.lower(arg)).collect::<Result<Vec<_>, _>>()?;
        Ok(match &function.body {
            FunctionBody::Kernel(kernel) => {
                let udf = Udf { name: function.name.clone(), kernel: self.memos.kernel(expr, kernel), ty };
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
        // Arrow copies the elements of arrays, maps and rows from the arguments, so those are paid for first.
        let copied = columns.iter().filter(|_| self.ty.is_nested());
        let bytes = copied.map(|column| bytes_of_rows(std::slice::from_ref(column), 0..column.len())).sum();
        spend(bytes).and_then(|()| (self.kernel.run)(&args)).map(ColumnarValue::Array).map_err(|error| {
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
