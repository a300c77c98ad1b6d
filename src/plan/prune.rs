//! Column pruning: drops the columns that nothing reads, so that they are not decoded, exchanged or kept in
//! state. It runs after `push_down`, and leaves the columns of the query's result as they are.

use std::collections::BTreeSet;

use super::push_down::merge_projections;
use super::{Rel, RelOp};

pub(super) fn prune(rel: Rel) -> Rel {
    let all: Vec<usize> = (0..rel.fields.len()).collect();
    exactly(rel, &all)
}

/// Returns `rel` with just the `needed` columns, which must be in ascending order.
fn exactly(rel: Rel, needed: &[usize]) -> Rel {
    let (rel, kept) = at_least(rel, needed);
    if kept == needed {
        return rel;
    }
    let columns = needed.iter().map(|&column| position(&kept, column));
    let columns: Vec<_> =
        columns.map(|column| (rel.fields[column].name.clone(), rel.column(column))).collect();
    rel.project(columns)
}

fn position(kept: &[usize], column: usize) -> usize {
    kept.partition_point(|&other| other < column)
}

fn has_watermark(rel: &Rel) -> bool {
    matches!(rel.op, RelOp::Watermark { .. }) || rel.inputs.iter().any(has_watermark)
}

fn retain<T>(items: &mut Vec<T>, kept: impl Fn(usize) -> bool) {
    let mut indices = 0..;
    items.retain(|_| indices.next().is_some_and(&kept));
}

/// Returns `rel` with the `needed` columns and perhaps more, and the old indices of the columns that it has.
fn at_least(mut rel: Rel, needed: &[usize]) -> (Rel, Vec<usize>) {
    let is_needed = |column: usize| needed.binary_search(&column).is_ok();
    if let RelOp::Unnest { column, consumes, .. } = &mut rel.op {
        *consumes = !is_needed(*column);
    }
    let inputs_width: usize = rel.inputs.iter().map(|input| input.fields.len()).sum();
    // `passed` counts the leading output columns that are copies of the inputs' columns. `own` lists the
    // operator's other columns that stay.
    let (passed, own): (usize, Vec<usize>) = match &mut rel.op {
        RelOp::Scan { columns, .. } => {
            retain(columns, is_needed);
            (0, needed.to_vec())
        }
        RelOp::Project(exprs) => {
            retain(exprs, is_needed);
            (0, needed.to_vec())
        }
        RelOp::Values(rows) | RelOp::Expand(rows) => {
            rows.iter_mut().for_each(|row| retain(row, is_needed));
            (0, needed.to_vec())
        }
        RelOp::Union => {
            retain(&mut rel.fields, is_needed);
            rel.inputs = rel.inputs.into_iter().map(|input| exactly(input, needed)).collect();
            return (rel, needed.to_vec());
        }
        RelOp::Aggregate { keys, calls, .. } => {
            retain(calls, |call| is_needed(keys.len() + call));
            (0, (0..rel.fields.len()).filter(|&column| column < keys.len() || is_needed(column)).collect())
        }
        RelOp::Match(_) => (0, (0..rel.fields.len()).collect()),
        _ => {
            let passed = inputs_width.min(rel.fields.len());
            (passed, (passed..rel.fields.len()).collect())
        }
    };

    let mut read: BTreeSet<usize> = needed.iter().copied().filter(|&column| column < passed).collect();
    let (columns, exprs) = rel.op.references();
    read.extend(
        columns.into_iter().map(|column| *column).chain(exprs.iter().flat_map(|expr| expr.columns())),
    );
    if let (RelOp::TemporalJoin { .. }, [left, right]) = (&rel.op, &rel.inputs[..])
        && has_watermark(right)
    {
        // The join needs the right side's event time, which the query does not name. It is one of the
        // timestamps, so all of them are kept.
        let times =
            (left.fields.len()..).zip(&right.fields).filter(|(_, field)| field.ty.kind.is_timestamp());
        read.extend(times.map(|(column, _)| column));
    }

    let mut kept = Vec::new();
    let mut start = 0;
    for input in std::mem::take(&mut rel.inputs) {
        let end = start + input.fields.len();
        let needed: Vec<usize> = read.range(start..end).map(|column| column - start).collect();
        // Projections and filters keep no rows, so extra input columns cost them nothing.
        let (input, has) = match rel.op {
            RelOp::Project(_) | RelOp::Filter(_) => at_least(input, &needed),
            _ => (exactly(input, &needed), needed),
        };
        kept.extend(has.iter().map(|column| column + start));
        rel.inputs.push(input);
        start = end;
    }

    let (columns, exprs) = rel.op.references();
    columns.into_iter().for_each(|column| *column = position(&kept, *column));
    exprs.into_iter().for_each(|expr| *expr = expr.remap_to_kept(&kept));
    kept.retain(|&column| column < passed);
    kept.extend(own);
    retain(&mut rel.fields, |column| kept.binary_search(&column).is_ok());
    (merge_projections(rel), kept)
}
