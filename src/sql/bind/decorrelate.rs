//! Frees a subquery of its references to the enclosing query, by moving them into the condition
//! of a join between the two.

use std::collections::BTreeSet;

use super::scope::{LEVEL, OUTER};
use super::{QueryBlock, algebra};
use crate::error::{Error, Result};
use crate::function::{AggregateCall, AggregateFunction, Expr};
use crate::plan::{Frame, JoinKind, Rel, RelOp};
use crate::types::{Field, Type};

/// For an outer row, the subquery's rows are those of `rel` that meet the `conditions`. Columns
/// that only the conditions need follow the subquery's own.
pub(super) struct Decorrelated {
    pub rel: Rel,
    pub conditions: Vec<Expr>,
}

pub(super) fn is_correlated(rel: &Rel) -> bool {
    rel.op.exprs().into_iter().any(reads_outer) || rel.inputs.iter().any(is_correlated)
}

fn reads_outer(expr: &Expr) -> bool {
    expr.columns().iter().any(|&column| column >= OUTER)
}

fn is_outer_only(expr: &Expr) -> bool {
    expr.columns().iter().all(|&column| column >= OUTER)
}

fn far_columns(expr: &Expr) -> Vec<(usize, Type)> {
    match expr.as_column() {
        Some(column) if column >= OUTER + LEVEL => vec![(column, expr.ty.clone())],
        _ => expr.as_call().into_iter().flat_map(|(_, args)| args).flat_map(far_columns).collect(),
    }
}

/// Turns an expression inside a subquery into one over a join of `width` outer columns with it.
pub(super) fn joined(expr: &Expr, width: usize) -> Expr {
    expr.remap(|column| column.checked_sub(OUTER).unwrap_or_else(|| width + column))
}

/// Moves the subquery's own columns, and leaves the outer ones.
fn moved(exprs: &[Expr], to: impl Fn(usize) -> usize) -> Vec<Expr> {
    exprs.iter().map(|expr| expr.remap(|column| if column < OUTER { to(column) } else { column })).collect()
}

/// The operator, the inner side and the outer side of an equality between the two.
fn equality(condition: &Expr) -> Option<(&str, &Expr, &Expr)> {
    let (op @ ("=" | "IS NOT DISTINCT FROM"), [a, b]) = condition.as_call()? else { return None };
    [(op, a, b), (op, b, a)].into_iter().find(|(_, inner, outer)| !reads_outer(inner) && is_outer_only(outer))
}

impl Decorrelated {
    /// Whether an outer row picks its rows by their values of some keys.
    pub fn is_keyed(&self) -> bool {
        self.conditions.iter().all(|condition| equality(condition).is_some() || is_outer_only(condition))
    }

    /// Applies an operator whose `added` columns must follow the subquery's own `width`.
    fn extend(self, op: RelOp, width: usize, added: &[Field]) -> Self {
        let (end, fields) = (self.rel.fields.len(), [&self.rel.fields[..], added].concat());
        let order = (0..width).chain(end..fields.len()).chain(width..end);
        Self {
            rel: algebra::pick(self.rel.then(op, fields), order),
            conditions: moved(
                &self.conditions,
                |column| if column < width { column } else { column + added.len() },
            ),
        }
    }
}

impl QueryBlock<'_> {
    /// Hands a subquery what it reads of queries further out, as columns of this one.
    pub(super) fn pass_outer_references(&mut self, rel: &mut Rel) -> Result<()> {
        for expr in rel.op.references().1 {
            for (far, ty) in far_columns(expr) {
                let near = OUTER + self.materialize(Expr::column(far - LEVEL, ty))?;
                *expr = expr.remap(|column| if column == far { near } else { column });
            }
        }
        rel.inputs.iter_mut().try_for_each(|input| self.pass_outer_references(input))
    }

    pub(super) fn decorrelate(&self, rel: Rel) -> Result<Decorrelated> {
        if !is_correlated(&rel) {
            return Ok(Decorrelated { rel, conditions: Vec::new() });
        }
        let Rel { op, inputs, fields, span } = rel;
        let widths: Vec<usize> = inputs.iter().map(|input| input.fields.len()).collect();
        let mut inputs = inputs.into_iter().map(|input| self.decorrelate(input));
        let mut input =
            || inputs.next().unwrap_or_else(|| Err(Error::internal("an operator lacks an input")));
        match op {
            RelOp::Filter(condition) => {
                let Decorrelated { rel, mut conditions } = input()?;
                let (outer, own): (Vec<_>, _) = condition.conjuncts().into_iter().partition(reads_outer);
                conditions.extend(outer);
                Ok(Decorrelated { rel: algebra::filter(rel, own), conditions })
            }
            RelOp::Project(mut exprs) => {
                let Decorrelated { rel, conditions } =
                    self.localize(input()?, exprs.iter_mut().collect(), false)?;
                let width = exprs.len();
                exprs.extend(rel.columns());
                Ok(Decorrelated {
                    rel: algebra::project(rel, exprs),
                    conditions: moved(&conditions, |column| width + column),
                })
            }
            RelOp::Aggregate { keys, calls } if keys.is_empty() => self.free_total(input()?, calls),
            RelOp::Aggregate { keys, calls } => self.free_aggregate(input()?, keys, calls),
            RelOp::Unnest { .. } => Ok(input()?.extend(op, widths[0], &fields[widths[0]..])),
            RelOp::Over { .. } => self.free_over(input()?, op, widths[0], &fields[widths[0]..]),
            RelOp::Sort { order, offset, limit } => {
                let number = self.binder.functions.aggregate("ROW_NUMBER", Vec::new(), false, None)?;
                let (added, frame) = (
                    [algebra::call_field(&number)],
                    Frame { rows: true, preceding: None, following: Some(0) },
                );
                let op = RelOp::Over { partition: Vec::new(), order, frame, calls: vec![number] };
                let Decorrelated { rel, conditions } = self.free_over(input()?, op, widths[0], &added)?;
                let bound = |name, rows: u64| {
                    self.call(
                        name,
                        vec![rel.column(widths[0]), Expr::bigint(rows.try_into().unwrap_or(i64::MAX))],
                    )
                };
                let kept =
                    vec![bound(">", offset)?, bound("<=", offset.saturating_add(limit.unwrap_or(u64::MAX)))?];
                Ok(Decorrelated { rel: algebra::filter(rel, kept), conditions })
            }
            RelOp::Join { kind, condition, broadcast } => {
                let (left, right) = (input()?, input()?);
                let (outer, mut own): (Vec<_>, Vec<_>) =
                    condition.conjuncts().into_iter().partition(reads_outer);
                let is_inner = kind == JoinKind::Inner;
                if algebra::pads(kind)[0] || !(is_inner || outer.is_empty() && right.conditions.is_empty()) {
                    return Err(refusal().at(span));
                }
                // The columns that freeing added to the left side move behind the right side's own.
                let (width, total) = (left.rel.fields.len(), fields.len());
                let added = widths[0]..width;
                own = moved(&own, |column| if column < widths[0] { column } else { column + added.len() });
                let mut rel = algebra::join(kind, left.rel, right.rel, Expr::conjunction(own));
                if let RelOp::Join { broadcast: side, .. } = &mut rel.op {
                    *side = broadcast;
                }
                let rest = total + added.len()..rel.fields.len();
                let order: Vec<usize> =
                    (0..widths[0]).chain(width..rest.start).chain(added).chain(rest).collect();
                let position = |column| order.iter().position(|&other| other == column).unwrap_or(column);
                let conditions = [
                    moved(&left.conditions, position),
                    moved(&right.conditions, |c| position(width + c)),
                    outer,
                ]
                .concat();
                Ok(Decorrelated { rel: algebra::pick(rel, order), conditions })
            }
            _ => Err(refusal().at(span)),
        }
    }

    /// For a caller that pads the outer rows which pick nothing, and so needs no total for them.
    pub(super) fn decorrelate_unpadded(&self, mut rel: Rel) -> Result<Decorrelated> {
        match rel.op.clone() {
            RelOp::Aggregate { keys, calls } if is_correlated(&rel) => {
                self.free_aggregate(self.decorrelate(rel.inputs.remove(0))?, keys, calls)
            }
            _ => self.decorrelate(rel),
        }
    }

    /// An aggregate without keys has a row even for an outer row that picks nothing.
    fn free_total(&self, input: Decorrelated, calls: Vec<AggregateCall>) -> Result<Decorrelated> {
        let totals = self.free_aggregate(input, Vec::new(), calls.clone())?;
        let Decorrelated { rel, conditions } = self.join_domain(JoinKind::Right, totals, Vec::new())?;
        let mut columns = rel.columns();
        for (column, call) in columns.iter_mut().zip(&calls) {
            *column = self.padded(call, column.clone())?;
        }
        Ok(Decorrelated { rel: algebra::project(rel, columns), conditions })
    }

    /// The result of `call`, from a column in which a join has put NULL for no rows.
    pub(super) fn padded(&self, call: &AggregateCall, column: Expr) -> Result<Expr> {
        if call.function == AggregateFunction::Count {
            self.call("COALESCE", vec![column, Expr::bigint(0)])
        } else {
            Ok(column)
        }
    }

    /// Gives each outer row its own partitions, by adding the keys that pick its rows.
    fn free_over(
        &self,
        input: Decorrelated,
        mut op: RelOp,
        width: usize,
        added: &[Field],
    ) -> Result<Decorrelated> {
        let input = self.localize(input, op.references().1, true)?;
        let first = input.rel.fields.len();
        let (keys, conditions) = self.keys(&input.conditions, first)?;
        if let RelOp::Over { partition, .. } = &mut op {
            partition.extend(first..first + keys.len());
        }
        Ok(Decorrelated { rel: algebra::append(input.rel, keys), conditions }.extend(op, width, added))
    }

    /// Aggregates the rows of each outer row apart, by adding the keys that pick them.
    fn free_aggregate(
        &self,
        input: Decorrelated,
        keys: Vec<usize>,
        mut calls: Vec<AggregateCall>,
    ) -> Result<Decorrelated> {
        let arguments = calls.iter_mut().flat_map(AggregateCall::exprs_mut).collect();
        let input = self.localize(input, arguments, true)?;
        let own = keys.len() + calls.len();
        let (added, conditions) = self.keys(&input.conditions, own)?;
        let (width, count) = (input.rel.fields.len(), added.len());
        let rel = algebra::aggregate(
            algebra::append(input.rel, added),
            (width..width + count).chain(keys).collect(),
            calls,
        );
        Ok(Decorrelated { rel: algebra::pick(rel, (count..count + own).chain(0..count)), conditions })
    }

    /// The inner sides of keyed conditions, and the conditions once those are columns from `first` on.
    pub(super) fn keys(&self, conditions: &[Expr], first: usize) -> Result<(Vec<Expr>, Vec<Expr>)> {
        let (mut keys, mut rewritten) = (Vec::new(), Vec::new());
        for condition in conditions {
            rewritten.push(match equality(condition) {
                Some((op, inner, outer)) => {
                    keys.push(inner.clone());
                    self.call(
                        op,
                        vec![outer.clone(), Expr::column(first + keys.len() - 1, inner.ty.clone())],
                    )?
                }
                None => condition.clone(),
            });
        }
        Ok((keys, rewritten))
    }

    /// Joins the domain if `exprs` read outer columns, or the conditions are not keyed but must be.
    fn localize(
        &self,
        input: Decorrelated,
        exprs: Vec<&mut Expr>,
        must_be_keyed: bool,
    ) -> Result<Decorrelated> {
        if !exprs.iter().any(|expr| reads_outer(expr)) && (!must_be_keyed || input.is_keyed()) {
            return Ok(input);
        }
        self.join_domain(JoinKind::Inner, input, exprs)
    }

    /// Joins the input with every combination of the values of the outer columns that it and
    /// `exprs` read. From then on they are its own.
    fn join_domain(
        &self,
        kind: JoinKind,
        input: Decorrelated,
        exprs: Vec<&mut Expr>,
    ) -> Result<Decorrelated> {
        let read = input.conditions.iter().chain(exprs.iter().map(|expr| &**expr)).flat_map(Expr::columns);
        let used: BTreeSet<usize> = read.filter_map(|column| column.checked_sub(OUTER)).collect();
        let domain = algebra::distinct(algebra::pick(self.copy()?, used.iter().copied()));
        let width = input.rel.fields.len();
        let local =
            |expr: &Expr| expr.remap(|c| c.checked_sub(OUTER).map_or(c, |c| width + used.range(..c).count()));
        exprs.into_iter().for_each(|expr| *expr = local(expr));
        let rel = algebra::join(
            kind,
            input.rel,
            domain,
            Expr::conjunction(input.conditions.iter().map(local).collect()),
        );
        let same = |&column: &usize| {
            let outer = self.rel.column(column).remap(|column| OUTER + column);
            self.call("IS NOT DISTINCT FROM", vec![local(&outer), outer])
        };
        Ok(Decorrelated { conditions: used.iter().map(same).collect::<Result<_>>()?, rel })
    }

    /// The enclosing query's rows, once more.
    pub(super) fn copy(&self) -> Result<Rel> {
        if is_correlated(&self.rel) {
            return Err(refusal());
        }
        self.binder.budget.rel(|| Ok(self.rel.clone()))
    }
}

fn refusal() -> Error {
    Error::unsupported("a reference to the enclosing query from this part of a subquery")
        .hint("refer to it in the subquery's WHERE, with no window or set operation above that")
}
