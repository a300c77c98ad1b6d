//! Limits the depth and the size of a bound statement. Views on views, or `BETWEEN` inside `BETWEEN`, let a
//! short text expand to an exponentially large plan. Such a statement gets an error before it can exhaust the
//! stack or the memory.

use std::cell::Cell;

use crate::error::{Error, Result};
use crate::function::Expr;
use crate::plan::Rel;
use crate::types::{Kind, Type};

/// How deeply expressions, queries and views may nest, and how many operators may stand on top of each other.
const MAX_DEPTH: usize = 1_000;
/// The largest size of a statement, counted in operators, columns, and the nodes of expressions and types.
const MAX_SIZE: usize = 3_000_000;
/// What an operator counts for. It takes far longer to plan and to start than a node of an expression.
const OPERATOR_SIZE: usize = 100;

/// Tracks the current depth and the total size of one statement while it is bound.
#[derive(Default)]
pub(in crate::sql) struct ComplexityBudget {
    depth: Cell<usize>,
    spent: Cell<usize>,
}

impl ComplexityBudget {
    /// Adds `size` to the statement's total, and returns an error if that exceeds the limit.
    pub(super) fn spend(&self, size: usize) -> Result<()> {
        self.spent.set(self.spent.get().saturating_add(size));
        if self.spent.get() > MAX_SIZE {
            let error = Error::invalid(format!(
                "the statement is too large once its views and expressions are written out: the limit is \
                 {} operators, or {MAX_SIZE} columns and expression nodes",
                MAX_SIZE / OPERATOR_SIZE
            ));
            return Err(error.hint("split it into several jobs"));
        }
        Ok(())
    }

    /// Runs `bind` one level deeper, and counts the size of the expression that it returns.
    pub(super) fn expr(&self, bind: impl FnOnce() -> Result<Expr>) -> Result<Expr> {
        self.descend(bind, |expr| Ok(expr_size(expr)))
    }

    /// Runs `bind` one level deeper, and counts the size of the relation that it returns.
    pub(super) fn rel(&self, bind: impl FnOnce() -> Result<Rel>) -> Result<Rel> {
        self.descend(bind, |rel| rel_size(rel, 0))
    }

    /// Runs `bind` one level deeper, and charges whatever part of the result's size was not already charged
    /// while it ran. A subtree that was cloned is therefore paid for again.
    fn descend<T>(&self, bind: impl FnOnce() -> Result<T>, size: impl Fn(&T) -> Result<usize>) -> Result<T> {
        let (depth, before) = (self.depth.get(), self.spent.get());
        self.depth.set(deeper(depth)?);
        let result = bind();
        self.depth.set(depth);
        let bound = result?;
        self.spend(size(&bound)?.saturating_sub(self.spent.get() - before).max(1))?;
        Ok(bound)
    }
}

fn deeper(depth: usize) -> Result<usize> {
    let too_deep = || Error::invalid(format!("the statement is nested more than {MAX_DEPTH} levels deep"));
    Some(depth + 1).filter(|depth| *depth <= MAX_DEPTH).ok_or_else(too_deep)
}

/// Counts the nodes in the types of `expr` and of all its subexpressions.
pub(super) fn expr_size(expr: &Expr) -> usize {
    type_size(&expr.ty) + expr.as_call().map_or(0, |(_, args)| args.iter().map(expr_size).sum())
}

fn type_size(ty: &Type) -> usize {
    1 + match &ty.kind {
        Kind::Array(element) | Kind::Multiset(element) => type_size(element),
        Kind::Map(key, value) => type_size(key) + type_size(value),
        Kind::Row(fields) => fields.iter().map(|field| type_size(&field.ty)).sum(),
        _ => 0,
    }
}

fn rel_size(rel: &Rel, depth: usize) -> Result<usize> {
    let inputs: Result<usize> = rel.inputs.iter().map(|input| rel_size(input, deeper(depth)?)).sum();
    Ok(inputs? + OPERATOR_SIZE + rel.fields.len() + rel.op.exprs().into_iter().map(expr_size).sum::<usize>())
}
