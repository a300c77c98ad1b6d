//! Binds subqueries in expressions: scalar subqueries, `EXISTS`, `IN`, `ANY` and `ALL`. Each is decorrelated
//! and then joined with the block's relation.
//!
//! ```text
//! WHERE EXISTS (...), WHERE x IN (...)   a semi join, or an anti join under NOT
//! SELECT (SELECT ...)                    a left join that appends the value
//! SELECT x IN (...)                      joins that mark the rows that have a match
//! ```

use sqlparser::ast::{self, BinaryOperator, Expr as E, Query, UnaryOperator};

use super::decorrelate::{Decorrelated, is_correlated, joined};
use super::scope::OUTER;
use super::{Clause, QueryBlock, algebra, expr, unsupported};
use crate::error::{Error, Result};
use crate::function::Expr;
use crate::plan::{JoinKind, Rel, RelOp};
use crate::sql::parse::with_span_of;
use crate::types::{Field, Kind};

/// An `EXISTS`, `IN`, `ANY` or `ALL` before it is bound. `IN` is held as `= ANY`, and `ALL` as a negated
/// `ANY`.
#[derive(Clone, Copy)]
struct QuantifiedSubquery<'e> {
    value: Option<&'e ast::Expr>,
    operator: &'static str,
    query: &'e Query,
    negated: bool,
}

/// A bound [`QuantifiedSubquery`] without its negation. It tests whether `rel` has a row for which
/// `values operator row` is true. For `EXISTS`, `values` is empty.
#[derive(Clone)]
struct SubqueryTest {
    rel: Rel,
    operator: &'static str,
    values: Vec<Expr>,
}

/// The result of a subquery that has at most one row, as expressions over the block's relation.
struct SingleRow {
    values: Vec<Expr>,
    exists: Expr,
}

impl QueryBlock<'_> {
    /// Keeps the rows that meet the condition of the clause `name`. A conjunct that is `EXISTS`, `IN`, `ANY`
    /// or `ALL` usually becomes a semi or anti join.
    pub(super) fn filter(&mut self, condition: &ast::Expr, name: &'static str) -> Result<()> {
        self.within(Clause { name, takes_subqueries: true, takes_over: false }, |block| {
            let (mut conjuncts, mut tests) = (Vec::new(), Vec::new());
            for term in expr::terms(condition, &BinaryOperator::And) {
                match QuantifiedSubquery::of(term) {
                    Some(test) => tests.push((term, test)),
                    None => conjuncts.extend(block.filter_condition(term)?.conjuncts()),
                }
            }
            block.wrap(|rel| algebra::filter(rel, conjuncts))?;
            tests.into_iter().try_for_each(|(term, test)| block.keep(test).map_err(with_span_of(term)))
        })
    }

    /// Binds a condition in which UNKNOWN may be treated as FALSE, which saves `IN` a second join.
    fn filter_condition(&mut self, term: &ast::Expr) -> Result<Expr> {
        match (term, QuantifiedSubquery::of(term)) {
            (_, Some(test)) if !test.negated => {
                self.test(test).and_then(|test| self.test_result(test, false))
            }
            (E::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. }, _)
                if has_subquery(term) =>
            {
                let terms = expr::terms(term, op)
                    .into_iter()
                    .map(|term| self.filter_condition(term))
                    .collect::<Result<_>>()?;
                self.call(&op.to_string(), terms)
            }
            _ => self.expr(term).and_then(|bound| self.boolean(bound, self.clause.name)),
        }
        .map_err(with_span_of(term))
    }

    /// Keeps the rows for which a quantified subquery is true.
    fn keep(&mut self, written: QuantifiedSubquery) -> Result<()> {
        let (test, negated) = (self.test(written)?, written.negated);
        if has_one_row(&test.rel) && is_correlated(&test.rel) {
            let found = self.test_result(test, negated)?;
            let condition = if negated { self.call("NOT", vec![found])? } else { found };
            return self.wrap(|rel| rel.filter(condition));
        }
        // NOT IN holds only if every comparison is false, so an unknown one counts as a match.
        let matches = self.matches(test, negated)?;
        self.join_decorrelated(if negated { JoinKind::Anti } else { JoinKind::Semi }, matches)
    }

    /// Binds `EXISTS`, `IN`, `ANY` or `ALL` as a value, which can be TRUE, FALSE or UNKNOWN.
    pub(super) fn quantified(&mut self, expr: &ast::Expr) -> Result<Expr> {
        let written = QuantifiedSubquery::of(expr).ok_or_else(|| unsupported(expr))?;
        let found = self.test(written).and_then(|test| self.test_result(test, true))?;
        if written.negated { self.call("NOT", vec![found]) } else { Ok(found) }
    }

    /// Binds a subquery that is used as a value. If it may have several rows, it is wrapped in the aggregate
    /// `SINGLE_VALUE`.
    pub(super) fn scalar_subquery(&mut self, query: &Query) -> Result<Expr> {
        let mut rel = self.subquery(query)?;
        if rel.fields.len() != 1 {
            return Err(Error::invalid(format!(
                "a subquery that is a value has one column, not {}",
                rel.fields.len()
            )));
        }
        if has_one_row(&rel) && is_correlated(&rel) {
            let SingleRow { mut values, exists } = self.join_single_row(rel)?;
            let (value, nothing) = (values.remove(0), Expr::null(Kind::Null));
            return if exists == Expr::from(true) {
                Ok(value)
            } else {
                self.call("CASE", vec![exists, value, nothing])
            };
        }
        if !has_one_row(&rel) {
            let only = self.binder.functions.aggregate("SINGLE_VALUE", vec![rel.column(0)], false, None)?;
            rel = algebra::aggregate(rel, Vec::new(), vec![only]);
        }
        let width = self.rel.fields.len();
        self.join_decorrelated(JoinKind::Left, self.decorrelate_unpadded(rel)?)?;
        Ok(self.rel.column(width))
    }

    fn subquery(&mut self, query: &Query) -> Result<Rel> {
        if !self.clause.takes_subqueries {
            return Err(Error::unsupported(format!("a subquery in {}", self.clause.name)));
        }
        let mut rel = self.inner_binder().query(query)?;
        self.pass_outer_references(&mut rel)?;
        Ok(rel)
    }

    fn test(
        &mut self,
        QuantifiedSubquery { value, operator, query, .. }: QuantifiedSubquery,
    ) -> Result<SubqueryTest> {
        let mut values = Vec::new();
        for value in value.into_iter().flat_map(|value| expr::row(value).unwrap_or_else(|| vec![value])) {
            let value = self.expr(value)?;
            let is_own = value.columns().iter().all(|&column| column < OUTER);
            values.push(if is_own {
                value
            } else {
                self.materialize(value).map(|index| self.rel.column(index))?
            });
        }
        let mut rel = self.subquery(query)?;
        if value.is_none() {
            // Only whether there is a row matters.
            while matches!(rel.op, RelOp::Project(_) | RelOp::Sort { offset: 0, limit: Some(1..), .. }) {
                rel = rel.inputs.remove(0);
            }
        } else if values.len() != rel.fields.len() {
            let (given, wanted) = (rel.fields.len(), values.len());
            return Err(Error::invalid(format!(
                "the subquery has {given} columns, but IN compares {wanted}"
            )));
        }
        if values.len() > 1 && operator != "=" {
            return Err(Error::unsupported("ANY or ALL over several columns"));
        }
        Ok(SubqueryTest { rel, operator, values })
    }

    /// Decorrelates the subquery, and adds the comparison with the values to its conditions. With
    /// `or_unknown`, a comparison that is UNKNOWN also counts as a match.
    fn matches(
        &self,
        SubqueryTest { rel, operator, values }: SubqueryTest,
        or_unknown: bool,
    ) -> Result<Decorrelated> {
        let mut decorrelated = self.decorrelate(rel)?;
        for (index, value) in values.iter().enumerate() {
            let equal = self
                .call(operator, vec![value.remap(|column| OUTER + column), decorrelated.rel.column(index)])?;
            let is_lenient = or_unknown && equal.ty.nullable;
            decorrelated.conditions.push(if is_lenient {
                self.call("IS NOT FALSE", vec![equal])?
            } else {
                equal
            });
        }
        Ok(decorrelated)
    }

    fn join_decorrelated(
        &mut self,
        kind: JoinKind,
        Decorrelated { rel, conditions }: Decorrelated,
    ) -> Result<()> {
        let width = self.rel.fields.len();
        let condition =
            Expr::conjunction(conditions.iter().map(|condition| joined(condition, width)).collect());
        self.wrap(|left| algebra::join(kind, left, rel, condition))
    }

    /// Returns the result of the test for each row. Unless `tells_unknown` is set, UNKNOWN may be given as
    /// FALSE.
    fn test_result(&mut self, test: SubqueryTest, tells_unknown: bool) -> Result<Expr> {
        if has_one_row(&test.rel) && is_correlated(&test.rel) {
            let SingleRow { values, exists } = self.join_single_row(test.rel)?;
            let equal = self.compare_rows(test.operator, &test.values, &values[..test.values.len()])?;
            return self.call("AND", vec![self.call("IS TRUE", vec![exists])?, equal]);
        }
        let nullable = |(value, field): (&Expr, &Field)| value.ty.nullable || field.ty.nullable;
        if !tells_unknown || !test.values.iter().zip(&test.rel.fields).any(nullable) {
            return self.matches(test, false).and_then(|matches| self.mark_matches(matches));
        }
        let possible = self.matches(test.clone(), true).and_then(|matches| self.mark_matches(matches))?;
        let certain = self.matches(test, false).and_then(|matches| self.mark_matches(matches))?;
        self.call("CASE", vec![certain, true.into(), possible, Expr::null(Kind::Boolean), false.into()])
    }

    /// Returns an expression that tells whether a row has any match, without duplicating rows. Keyed
    /// conditions need one left join with the distinct keys. Others need the union of a semi join and an anti
    /// join.
    fn mark_matches(&mut self, matches: Decorrelated) -> Result<Expr> {
        let width = self.rel.fields.len();
        if matches.is_keyed() {
            let (keys, conditions) = self.keys(&matches.conditions, 1)?;
            let rel = algebra::distinct(algebra::project(matches.rel, [true.into()].into_iter().chain(keys)));
            self.join_decorrelated(JoinKind::Left, Decorrelated { rel, conditions })?;
            return self.call("IS NOT NULL", vec![self.rel.column(width)]);
        }
        let (copy, condition) =
            (self.copy()?, Expr::conjunction(matches.conditions.iter().map(|c| joined(c, width)).collect()));
        let side = |kind, rel| {
            let rel = algebra::join(kind, rel, matches.rel.clone(), condition.clone());
            algebra::append(rel, [Expr::from(kind == JoinKind::Semi)])
        };
        self.wrap(|rel| algebra::union(vec![side(JoinKind::Semi, rel), side(JoinKind::Anti, copy)]))?;
        Ok(self.rel.column(width))
    }

    /// Joins a subquery for which [`has_one_row`] holds. An outer row that matches nothing still has
    /// aggregate results, such as a count of 0, so the operators above the aggregate are computed after the
    /// join.
    fn join_single_row(&mut self, mut rel: Rel) -> Result<SingleRow> {
        let read = |expr: &Expr, values: &[Expr]| {
            expr.substitute(&|column, ty| match column.checked_sub(OUTER) {
                Some(outer) => Expr::column(outer, ty.clone()),
                None => values[column].clone(),
            })
        };
        match rel.op.clone() {
            RelOp::Project(exprs) => {
                let SingleRow { values, exists } = self.join_single_row(rel.inputs.remove(0))?;
                let budget = self.binder.budget;
                let values = exprs
                    .iter()
                    .map(|expr| budget.expr(|| Ok(read(expr, &values))))
                    .collect::<Result<_>>()?;
                Ok(SingleRow { values, exists })
            }
            RelOp::Filter(condition) => {
                let SingleRow { values, exists } = self.join_single_row(rel.inputs.remove(0))?;
                Ok(SingleRow { exists: self.call("AND", vec![exists, read(&condition, &values)])?, values })
            }
            RelOp::Aggregate { calls, .. } => {
                let width = self.rel.fields.len();
                self.join_decorrelated(JoinKind::Left, self.decorrelate_unpadded(rel)?)?;
                let value = |(index, call)| self.padded(call, self.rel.column(width + index));
                Ok(SingleRow {
                    values: calls.iter().enumerate().map(value).collect::<Result<_>>()?,
                    exists: true.into(),
                })
            }
            RelOp::Values(mut rows) => Ok(SingleRow { values: rows.remove(0), exists: true.into() }),
            _ => Err(Error::internal("a subquery of one row has several")),
        }
    }
}

/// Returns whether `rel` is computed from a single row, as an aggregate without keys or a `SELECT` without
/// `FROM` is. A filter may still remove that row.
fn has_one_row(rel: &Rel) -> bool {
    match &rel.op {
        RelOp::Project(_) | RelOp::Filter(_) => has_one_row(&rel.inputs[0]),
        RelOp::Aggregate { keys, .. } => keys.is_empty(),
        RelOp::Values(rows) => rows.len() == 1,
        _ => false,
    }
}

/// Returns whether `expr` itself is a subquery of any kind.
pub(super) fn is_subquery(expr: &ast::Expr) -> bool {
    matches!(expr, E::Subquery(_)) || QuantifiedSubquery::of(expr).is_some()
}

/// Returns whether `expr` is or contains a subquery.
pub(super) fn has_subquery(expr: &ast::Expr) -> bool {
    use std::ops::ControlFlow::{Break, Continue};
    ast::visit_expressions(expr, |expr| if is_subquery(expr) { Break(()) } else { Continue(()) }).is_break()
}

impl<'e> QuantifiedSubquery<'e> {
    fn of(term: &'e ast::Expr) -> Option<Self> {
        let (value, operator, query, negated) = match term {
            E::Exists { subquery, negated } => (None, "=", subquery, *negated),
            E::InSubquery { expr, subquery, negated } => (Some(&**expr), "=", subquery, *negated),
            E::AnyOp { left, compare_op, right, .. } | E::AllOp { left, compare_op, right } => {
                let E::Subquery(query) = &**right else { return None };
                // `x < ALL (...)` is `NOT x >= ANY (...)`.
                let opposites = ["=", "<>", "<", ">=", ">", "<="];
                let index = opposites.iter().position(|known| *known == compare_op.to_string())?;
                let is_all = matches!(term, E::AllOp { .. });
                (Some(&**left), opposites[index ^ usize::from(is_all)], query, is_all)
            }
            E::Nested(inner) => return Self::of(inner),
            E::UnaryOp { op: UnaryOperator::Not, expr } => {
                return Self::of(expr).map(|inner| Self { negated: !inner.negated, ..inner });
            }
            _ => return None,
        };
        Some(Self { value, operator, query, negated })
    }
}
