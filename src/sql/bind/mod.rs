//! Resolves a statement's names and types, and gives its relational algebra.
//!
//! A [`Binder`] is what is in sight at one place in a statement. A [`QueryBlock`] is one relation while
//! expressions are bound over it: whatever they need beyond its columns is appended to it, so a
//! column's index stays valid.

mod algebra;
mod alias;
mod arguments;
mod budget;
mod call;
mod decorrelate;
mod expr;
mod from;
mod group;
mod grouped;
mod hint;
mod insert;
mod join;
mod lateral;
mod literal;
mod name;
mod over;
mod pattern;
mod query;
mod scope;
mod select;
mod set;
mod subquery;
mod table;
mod variance;
mod watermark;
mod window;

pub(super) use budget::ComplexityBudget;

use std::rc::Rc;

use sqlparser::ast;

use super::catalog::Catalog;
use crate::error::{Error, Result};
use crate::function::{Expr, FunctionRegistry};
use crate::plan::Rel;
use crate::types::Kind;
use scope::{MatchScopeTerms, Scope};

#[derive(Clone)]
pub(super) struct Binder<'a> {
    catalog: &'a Catalog,
    functions: &'a FunctionRegistry,
    budget: &'a ComplexityBudget,
    /// The database of the tables that are named without one.
    database: &'a str,
    /// The queries of the enclosing `WITH` clauses, innermost last.
    ctes: Vec<Rc<(String, Rel)>>,
    /// The scopes that a subquery lies in, innermost last.
    outer: Vec<Rc<Scope>>,
}

impl<'a> Binder<'a> {
    pub fn new(catalog: &'a Catalog, functions: &'a FunctionRegistry, budget: &'a ComplexityBudget) -> Self {
        Self { catalog, functions, budget, database: &catalog.current, ctes: Vec::new(), outer: Vec::new() }
    }

    /// One that sees no enclosing query and no `WITH`.
    fn apart(&self) -> Self {
        Self::new(self.catalog, self.functions, self.budget)
    }

    /// An expression that reads no column.
    fn constant(&self, expr: &ast::Expr, clause: &'static str) -> Result<Expr> {
        let binder = self.apart();
        QueryBlock::over(&binder, algebra::one_row(), None).scalar(expr, clause)
    }
}

struct QueryBlock<'a> {
    binder: &'a Binder<'a>,
    rel: Rel,
    scope: Scope,
    /// Where the expression being bound stands.
    clause: Clause,
    windows: &'a [ast::NamedWindowDefinition],
    /// The expressions that were appended as columns.
    appended: Vec<(Expr, usize)>,
    /// Inside `MATCH_RECOGNIZE`, what stands in for the relation's columns.
    terms: Option<MatchScopeTerms>,
}

#[derive(Clone, Copy)]
struct Clause {
    name: &'static str,
    takes_subqueries: bool,
    takes_over: bool,
}

impl<'a> QueryBlock<'a> {
    fn new(binder: &'a Binder<'a>, rel: Rel, scope: Scope) -> Self {
        let clause = Clause { name: "SELECT", takes_subqueries: true, takes_over: true };
        Self { binder, rel, scope, clause, windows: &[], appended: Vec::new(), terms: None }
    }

    /// Has the columns of `rel` in scope, under their own names.
    fn over(binder: &'a Binder<'a>, rel: Rel, table: Option<&str>) -> Self {
        let scope = Scope::of(&rel.fields, table);
        Self::new(binder, rel, scope)
    }

    /// For a query that may read this one's columns.
    fn inner_binder(&self) -> Binder<'a> {
        let mut binder = self.binder.clone();
        binder.outer.push(Rc::new(self.scope.clone()));
        binder
    }

    fn call(&self, name: &str, args: Vec<Expr>) -> Result<Expr> {
        self.binder.functions.call(name, args)
    }

    fn within<T>(&mut self, clause: Clause, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let enclosing = std::mem::replace(&mut self.clause, clause);
        let result = bind(self);
        self.clause = enclosing;
        result
    }

    /// An expression that needs nothing but its own row.
    fn scalar(&mut self, expr: &ast::Expr, name: &'static str) -> Result<Expr> {
        self.within(Clause { name, takes_subqueries: false, takes_over: false }, |block| block.expr(expr))
    }

    /// An expression that may hold subqueries.
    fn value(&mut self, expr: &ast::Expr, name: &'static str) -> Result<Expr> {
        self.within(Clause { name, takes_subqueries: true, takes_over: false }, |block| block.expr(expr))
    }

    fn boolean(&self, expr: Expr, clause: &str) -> Result<Expr> {
        match &expr.ty.kind {
            Kind::Boolean | Kind::Null => self.binder.functions.cast(expr, &Kind::Boolean.nullable()),
            other => Err(Error::invalid(format!("{clause} needs a BOOLEAN condition, not {other}"))),
        }
    }

    /// Puts operators on top of the relation.
    fn wrap(&mut self, wrap: impl FnOnce(Rel) -> Rel) -> Result<()> {
        self.rel = wrap(std::mem::replace(&mut self.rel, algebra::one_row()));
        self.binder.budget.spend(self.rel.fields.len())
    }

    /// The index of a column with the value of `expr`.
    fn materialize(&mut self, expr: Expr) -> Result<usize> {
        let appended = self.appended.iter().find(|(other, _)| *other == expr).map(|(_, index)| *index);
        if let Some(index) = expr.as_column().filter(|index| *index < scope::OUTER).or(appended) {
            return Ok(index);
        }
        let index = self.rel.fields.len();
        self.appended.push((expr.clone(), index));
        self.wrap(|rel| algebra::append(rel, [expr]))?;
        Ok(index)
    }
}

/// Refuses the first of some constructs that is present.
fn refuse(constructs: &[(&str, bool)]) -> Result<()> {
    constructs.iter().find(|(_, present)| *present).map_or(Ok(()), |(name, _)| Err(Error::unsupported(name)))
}

/// Refuses a construct by its text.
fn unsupported(construct: &impl ToString) -> Error {
    let text = construct.to_string();
    match text.char_indices().nth(60) {
        Some((end, _)) => Error::unsupported(format!("'{} ...'", &text[..end])),
        None => Error::unsupported(format!("'{text}'")),
    }
}
