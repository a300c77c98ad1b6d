//! Bounds the depth and the size of a statement. Views on views, or `BETWEEN` inside `BETWEEN`,
//! let a short text stand for an exponentially large plan.

use std::cell::Cell;

use crate::error::{Error, Result};
use crate::function::Expr;
use crate::plan::Rel;
use crate::types::{Kind, Type};

/// Of expressions, queries and views inside each other, and of operators on top of each other.
const MAX_DEPTH: usize = 1_000;
/// In columns, and in the nodes of expressions and of their types.
const MAX_SIZE: usize = 3_000_000;

#[derive(Default)]
pub(in crate::sql) struct ComplexityBudget {
    depth: Cell<usize>,
    spent: Cell<usize>,
}

impl ComplexityBudget {
    pub(super) fn spend(&self, size: usize) -> Result<()> {
        self.spent.set(self.spent.get().saturating_add(size));
        if self.spent.get() > MAX_SIZE {
            let error =
                Error::invalid("the statement is too large once its views and expressions are written out");
            return Err(error.hint("split it into several jobs"));
        }
        Ok(())
    }

    pub(super) fn expr(&self, bind: impl FnOnce() -> Result<Expr>) -> Result<Expr> {
        self.descend(bind, |expr| Ok(expr_size(expr)))
    }

    pub(super) fn rel(&self, bind: impl FnOnce() -> Result<Rel>) -> Result<Rel> {
        self.descend(bind, |rel| rel_size(rel, 0))
    }

    /// Binds one level further down, and pays for as much of the result as its parts have not.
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
    let refusal = || Error::invalid(format!("the statement is nested more than {MAX_DEPTH} levels deep"));
    Some(depth + 1).filter(|depth| *depth <= MAX_DEPTH).ok_or_else(refusal)
}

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
    Ok(inputs? + 1 + rel.fields.len() + rel.op.exprs().into_iter().map(expr_size).sum::<usize>())
}
