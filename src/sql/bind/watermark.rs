//! Binds `CURRENT_WATERMARK`. A row's watermark is known only while rows are in their split's order. It is
//! therefore made a column right after the scan, and passed up through every operator between there and the
//! call.

use sqlparser::ast;

use super::{QueryBlock, algebra};
use crate::error::{Error, Result};
use crate::function::Expr;
use crate::plan::{Rel, RelOp};
use crate::types::{Field, Kind};

impl QueryBlock<'_> {
    /// Binds a call of `CURRENT_WATERMARK`. Calls with the same argument share one column.
    pub(super) fn current_watermark(&mut self, args: &[&ast::Expr]) -> Result<Expr> {
        let [time] = args else { return Err(Error::invalid("CURRENT_WATERMARK takes one argument")) };
        let written = time.to_string();
        if let Some((_, known)) = self.scope.watermarks.iter().find(|(other, _)| *other == written)
            && let Some(known) =
                self.scope.groups.as_ref().map_or(Some(known.clone()), |groups| groups.key(known))
        {
            return Ok(known);
        }
        if !self.clause.takes_subqueries {
            return Err(Error::unsupported(format!("CURRENT_WATERMARK in {}", self.clause.name))
                .hint("select it in a subquery or a view, and use that column"));
        }
        let column = self.expr(time)?.as_column().filter(|&column| column < self.rel.fields.len());
        let rel = column.and_then(|column| with_watermark(self.rel.clone(), column)).ok_or_else(|| {
            Error::invalid(format!(
                "CURRENT_WATERMARK needs a table's event time attribute, and {time} is not one"
            ))
            .hint("use a column that has a WATERMARK, before any expression or GROUP BY touches it")
        })?;
        self.wrap(|_| rel)?;
        let watermark = self.rel.column(self.rel.fields.len() - 1);
        self.scope.watermarks.push((written, watermark.clone()));
        Ok(watermark)
    }
}

/// Returns `rel` with one more column, which holds the watermark that each row had in the table that the
/// column `time` comes from. Returns `None` if `time` cannot be traced to a table's event time.
fn with_watermark(mut rel: Rel, time: usize) -> Option<Rel> {
    let (width, first) = (rel.fields.len(), rel.inputs.first()?.fields.len());
    let last = |rel: &Rel| rel.fields[rel.fields.len() - 1].clone();
    let time = match &mut rel.op {
        RelOp::Watermark { column, .. } if *column != time => return None,
        RelOp::Watermark { .. } if width > first => {
            let known = rel.column(first);
            return Some(algebra::append(rel, [known]));
        }
        RelOp::Watermark { .. } => {
            let is_local = matches!(rel.fields[time].ty.kind, Kind::TimestampLtz(_));
            let kind = if is_local { Kind::TimestampLtz(3) } else { Kind::Timestamp(3) };
            rel.fields.push(Field::new("CURRENT_WATERMARK", kind.nullable()));
            return Some(rel);
        }
        RelOp::Project(exprs) => {
            let input = with_watermark(rel.inputs.remove(0), exprs[time].as_column()?)?;
            exprs.push(input.column(first));
            rel.fields.push(last(&input));
            return Some(Rel { inputs: vec![input], ..rel });
        }
        RelOp::Union => {
            let inputs = rel.inputs.into_iter().map(|input| with_watermark(input, time));
            rel.inputs = inputs.collect::<Option<_>>()?;
            rel.fields.push(last(&rel.inputs[0]));
            return Some(rel);
        }
        RelOp::Window { time: source, .. } if time == width - 1 => *source,
        RelOp::Aggregate { .. } | RelOp::Expand(_) | RelOp::Match(_) => return None,
        _ => time,
    };
    // The remaining operators pass on their inputs' columns. The new column appears among those, so the
    // references after it are shifted, and a projection then moves it to the end.
    let (side, start) = if time < first { (0, 0) } else { (1, first) };
    let place = start + rel.inputs.get(side)?.fields.len();
    let input = with_watermark(rel.inputs.remove(side), time - start)?;
    rel.fields.insert(place, last(&input));
    rel.inputs.insert(side, input);
    let moved = |column: usize| column + usize::from((place..super::scope::OUTER).contains(&column));
    let (columns, exprs) = rel.op.references();
    columns.into_iter().for_each(|column| *column = moved(*column));
    exprs.into_iter().for_each(|expr| *expr = expr.remap(moved));
    Some(algebra::pick(rel, (0..width).map(moved).chain([place])))
}
