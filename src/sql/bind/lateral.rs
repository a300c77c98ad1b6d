//! The subqueries of a join: a right side that reads the left, and those in an outer join's `ON`.

use std::ops::ControlFlow;

use sqlparser::ast::{self, Ident, TableFactor, VisitMut, VisitorMut};

use super::decorrelate::{Decorrelated, is_correlated};
use super::from::UnnestClause;
use super::scope::Scope;
use super::subquery::is_subquery;
use super::{Binder, QueryBlock, algebra};
use crate::error::{Error, Result};
use crate::function::Expr;
use crate::plan::{JoinKind, Rel};
use crate::sql::parse::with_span_of;

/// A condition in which names stand for the subqueries.
pub(super) struct Hoisted {
    condition: ast::Expr,
    /// For each subquery, the side of the join that has computed it, and its value there.
    values: Vec<(usize, Expr)>,
}

impl QueryBlock<'_> {
    /// A join's right side and its names. A lateral one comes with the conditions that tie it to the left.
    pub(super) fn right_side(
        &mut self,
        factor: &TableFactor,
        kind: JoinKind,
    ) -> Result<(Decorrelated, Scope)> {
        if !matches!(factor, TableFactor::Derived { lateral: true, .. }) && UnnestClause::of(factor).is_none()
        {
            let QueryBlock { rel, scope, .. } = self.binder.factor(factor)?;
            return Ok((Decorrelated { rel, conditions: Vec::new() }, scope));
        }
        let binder = self.inner_binder();
        let QueryBlock { mut rel, scope, .. } = binder.factor(factor)?;
        if algebra::pads(kind)[0] && is_correlated(&rel) {
            return Err(Error::invalid("the right side of a RIGHT or FULL join cannot read the left side"));
        }
        self.pass_outer_references(&mut rel)?;
        Ok((self.decorrelate(rel)?, scope))
    }

    /// Computes each subquery of an outer join's condition on the side that it reads, before the join.
    pub(super) fn hoist(&mut self, on: &ast::Expr, right: &mut Rel, names: &Scope) -> Result<Hoisted> {
        let (mut condition, mut found) = (on.clone(), Subqueries(Vec::new()));
        let _ = condition.visit(&mut found);
        // One side alone cannot tell that a name is wrong or ambiguous.
        let (left_names, width) = (self.scope.clone(), self.rel.fields.len());
        let pair = algebra::join(JoinKind::Inner, self.rel.clone(), right.clone(), true.into());
        let mut both = QueryBlock::new(self.binder, pair, left_names.clone());
        both.scope.columns.extend(names.clone().after(width).columns);
        both.value(on, "ON")?;

        let (binder, mut values) = (Binder { outer: Vec::new(), ..self.binder.clone() }, Vec::new());
        for subquery in &found.0 {
            let mut sides = [(&mut self.rel, &left_names), (&mut *right, names)].into_iter().enumerate();
            let value = sides.find_map(|(side, (rel, scope))| {
                let mut block = QueryBlock::new(&binder, rel.clone(), scope.clone());
                let value = block.value(subquery, "ON").ok()?;
                *rel = block.rel;
                Some((side, value))
            });
            values.push(value.ok_or_else(|| {
                let error =
                    Error::unsupported("in an outer join's ON, a subquery that reads more than one side");
                with_span_of(subquery)(error.hint("move it into the WHERE of a LATERAL subquery"))
            })?);
        }
        Ok(Hoisted { condition, values })
    }

    /// Binds the condition over the join, whose left side has `width` columns.
    pub(super) fn hoisted_condition(&mut self, hoisted: Hoisted, width: usize) -> Result<Expr> {
        let alias = |(index, (side, value)): (usize, &(usize, Expr))| {
            (stand_in(index), value.remap(|column| side * width + column))
        };
        self.scope.aliases = hoisted.values.iter().enumerate().map(alias).collect();
        let condition = self.scalar(&hoisted.condition, "ON");
        self.scope.aliases.clear();
        condition
    }
}

fn stand_in(index: usize) -> String {
    format!("$subquery{index}")
}

/// Takes the outermost subqueries out of an expression.
struct Subqueries(Vec<ast::Expr>);

impl VisitorMut for Subqueries {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<()> {
        if is_subquery(expr) {
            let name = ast::Expr::Identifier(Ident::new(stand_in(self.0.len())));
            self.0.push(std::mem::replace(expr, name));
        }
        ControlFlow::Continue(())
    }
}
