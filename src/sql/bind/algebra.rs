//! Constructors for relational operators. Each one also derives the operator's output fields, so that the
//! rest of the binder does not have to.

use crate::error::Span;
use crate::function::{AggregateCall, Expr};
use crate::plan::{JoinHints, JoinKind, Rel, RelOp, TtlHint, call_field};
use crate::types::{Field, Kind};

/// Returns the relation that a `SELECT` without `FROM` reads: one row with one dummy column.
pub(super) fn one_row() -> Rel {
    let fields = vec![Field::new("TRUE", Kind::Boolean.not_null())];
    Rel { op: RelOp::Values(vec![vec![true.into()]]), inputs: Vec::new(), fields, span: Span::default() }
}

/// Names a column that has no alias by its SQL text, for plans and messages. A long text is cut short, since
/// names that contain other names could otherwise double in length at each step.
pub(super) fn name(expr: &Expr, input: &[Field]) -> String {
    let text = expr.display(input).to_string();
    match text.char_indices().nth(100) {
        Some((end, _)) if expr.as_column().is_none() => format!("{} ...", &text[..end]),
        _ => text,
    }
}

/// Projects `exprs`. A plain column keeps its name.
pub(super) fn project(rel: Rel, exprs: impl IntoIterator<Item = Expr>) -> Rel {
    let named = Vec::from_iter(exprs.into_iter().map(|expr| (name(&expr, &rel.fields), expr)));
    rel.project(named)
}

/// Keeps the columns at `indexes`, in that order. Adds no operator if that would change nothing.
pub(super) fn pick(rel: Rel, indexes: impl IntoIterator<Item = usize>) -> Rel {
    let exprs: Vec<Expr> = indexes.into_iter().map(|index| rel.column(index)).collect();
    if exprs == rel.columns() { rel } else { project(rel, exprs) }
}

/// Keeps every column of `rel`, and adds `exprs` after them.
pub(super) fn append(rel: Rel, exprs: impl IntoIterator<Item = Expr>) -> Rel {
    let kept = rel.columns();
    project(rel, kept.into_iter().chain(exprs))
}

/// Keeps the rows that meet all of `conjuncts`. Adds no operator if there are none.
pub(super) fn filter(rel: Rel, conjuncts: Vec<Expr>) -> Rel {
    if conjuncts.is_empty() { rel } else { rel.filter(Expr::conjunction(conjuncts)) }
}

/// Groups by the columns `keys`. The output has the keys first, and then one column for each call.
pub(super) fn aggregate(rel: Rel, keys: Vec<usize>, calls: Vec<AggregateCall>) -> Rel {
    let results = calls.iter().map(|call| call_field(call, &rel.fields));
    let fields = keys.iter().map(|&key| rel.fields[key].clone()).chain(results).collect();
    rel.then(RelOp::Aggregate { keys, calls, ttl: None }, fields)
}

/// Gives an aggregate its `STATE_TTL` hint.
pub(super) fn set_ttl(aggregate: &mut Rel, hint: TtlHint) {
    if let RelOp::Aggregate { ttl, .. } = &mut aggregate.op {
        *ttl = hint;
    }
}

pub(super) fn distinct(rel: Rel) -> Rel {
    let keys = (0..rel.fields.len()).collect();
    aggregate(rel, keys, Vec::new())
}

/// Builds a `UNION ALL`. The inputs must already have the same types, apart from nullability.
pub(super) fn union(inputs: Vec<Rel>) -> Rel {
    let mut fields = inputs[0].fields.clone();
    for (index, field) in fields.iter_mut().enumerate() {
        field.ty.nullable = inputs.iter().any(|input| input.fields[index].ty.nullable);
    }
    Rel { op: RelOp::Union, fields, span: inputs[0].span, inputs }
}

/// Returns whether a join of this kind pads its left side with NULLs, and whether it pads its right side.
pub(super) fn pads(kind: JoinKind) -> [bool; 2] {
    [matches!(kind, JoinKind::Right | JoinKind::Full), matches!(kind, JoinKind::Left | JoinKind::Full)]
}

/// Builds a join whose padded columns are nullable. A semi or anti join outputs only the left columns.
pub(super) fn join(kind: JoinKind, left: Rel, right: Rel, condition: Expr) -> Rel {
    let sides = if kind.has_pairs() { 2 } else { 1 };
    let mut fields = Vec::new();
    for (side, padded) in [&left, &right].into_iter().zip(pads(kind)).take(sides) {
        let field =
            |field: &Field| Field::new(&field.name, field.ty.with_nullable(field.ty.nullable || padded));
        fields.extend(side.fields.iter().map(field));
    }
    Rel {
        op: RelOp::Join { kind, condition, hints: JoinHints::default() },
        fields,
        span: right.span,
        inputs: vec![left, right],
    }
}
