//! Lowers projections, filters, unions, `UNNEST` and `VALUES`. None of them keeps rows, so all but `VALUES`
//! run in the stage that has their input.

use std::sync::Arc;

use super::Planner;
use crate::error::Result;
use crate::function::Expr;
use crate::operator::{Calc, NameFailingKey, Unnest, Values};
use crate::plan::flow::{ColumnRole, Flow, OperatorSpec};
use crate::plan::identity::{StateDescriptor, digest};
use crate::plan::lineage::Lineage;
use crate::plan::{Rel, RelOp, StageKind};
use crate::types::{Field, Kind};

/// Whether an expression computes with an instant, or reads one from a local time.
fn may_use_zone(expr: &Expr) -> bool {
    let Some((name, args)) = expr.as_call() else { return false };
    let is_instant = |expr: &Expr| matches!(expr.ty.kind, Kind::TimestampLtz(_));
    matches!(name, "FROM_UNIXTIME" | "UNIX_TIMESTAMP")
        || args.iter().any(|arg| {
            is_instant(arg) || (is_instant(expr) && !arg.ty.kind.is_numeric()) || may_use_zone(arg)
        })
}

impl Planner<'_> {
    /// Lowers a projection, a filter, or a projection over a filter, to one operator. A filter on a rank may
    /// turn the `OVER` below it into a Top-N.
    pub(super) fn select(&mut self, rel: &Rel) -> Result<Flow> {
        let (projections, input) = match &rel.op {
            RelOp::Project(exprs) => (vec![exprs.clone()], &rel.inputs[0]),
            RelOp::Expand(projections) => (projections.clone(), &rel.inputs[0]),
            _ => (vec![rel.columns()], rel),
        };
        let (mut terms, input) = match &input.op {
            RelOp::Filter(condition) => (condition.conjuncts(), &input.inputs[0]),
            _ => (Vec::new(), input),
        };
        let used: Vec<usize> = projections.iter().flatten().flat_map(Expr::columns).collect();
        let ranked = match input.op {
            RelOp::Over { .. } => {
                self.top_n(input, &mut terms, &used).map_err(|error| error.at(input.span))?
            }
            _ => None,
        };
        let mut flow = ranked.map_or_else(|| self.lower(input), Ok)?;
        flow.updates_in_zone |= flow.updating && projections.iter().flatten().chain(&terms).any(may_use_zone);
        if flow.updating && !terms.is_empty() {
            let lineage = Lineage::of(input);
            flow.update_filters.insert(digest([&lineage.rows, &lineage.terms(&terms)]));
        }
        Ok(self.calc(flow, terms, projections, rel.fields.clone()))
    }

    /// Adds a projection. A column that is only copied keeps its name and its role.
    pub(super) fn project(&mut self, flow: Flow, exprs: Vec<Expr>) -> Flow {
        let name = |expr: &Expr| expr.display(&flow.fields).to_string();
        let fields = exprs.iter().map(|expr| Field::new(name(expr), expr.ty.clone())).collect();
        self.calc(flow, Vec::new(), vec![exprs], fields)
    }

    pub(super) fn pick(&mut self, flow: Flow, columns: impl IntoIterator<Item = usize>) -> Flow {
        let all = flow.columns();
        self.project(flow, columns.into_iter().map(|column| all[column].clone()).collect())
    }

    /// Keeps the rows for which all `terms` hold, once for each projection.
    pub(super) fn calc(
        &mut self,
        flow: Flow,
        terms: Vec<Expr>,
        projections: Vec<Vec<Expr>>,
        fields: Vec<Field>,
    ) -> Flow {
        let copied = |column: usize| {
            let same = projections.iter().all(|exprs| exprs[column] == projections[0][column]);
            projections[0][column].as_column().filter(|_| same)
        };
        let sources: Vec<Option<usize>> = (0..fields.len()).map(copied).collect();
        let single = projections.len() == 1;
        if single && terms.is_empty() && sources.iter().copied().eq((0..flow.fields.len()).map(Some)) {
            return Flow { fields, ..flow };
        }

        let filter = (!terms.is_empty()).then(|| Expr::conjunction(terms));
        let list = |exprs: &Vec<Expr>| {
            exprs.iter().map(|expr| expr.display(&flow.fields).to_string()).collect::<Vec<_>>().join(", ")
        };
        let mut detail = projections.iter().map(list).collect::<Vec<_>>().join(" | ");
        detail.extend(filter.iter().map(|filter| format!(" WHERE {}", filter.display(&flow.fields))));

        let keyed_table = self.keyed_table(&flow);
        let mut flow = flow.rearrange(fields, &sources);
        flow.key.take_if(|_| !single);
        let numbers =
            |column: usize| (0..).zip(&projections).all(|(n, exprs)| exprs[column].as_i64() == Some(n));
        for (column, role) in flow.roles.iter_mut().enumerate() {
            if let Some(("PROCTIME", _)) = projections[0][column].as_call() {
                *role = ColumnRole::ProcessingTime;
            } else if !single && numbers(column) && flow.fields[column].ty.kind == Kind::BigInt {
                *role = ColumnRole::GroupingSet;
            }
        }
        let mut step = OperatorSpec::new("Calc", detail.trim_start(), Calc { filter, projections });
        if let Some((table, key)) = keyed_table {
            step.factory = Arc::new(NameFailingKey { inner: step.factory, table, key });
        }
        self.chain(flow, step)
    }

    /// If the rows come straight from the operator that keeps a table's rows by key, returns the table's
    /// name, and the name and the position of each column of its key that the rows have.
    fn keyed_table(&self, flow: &Flow) -> Option<(String, Vec<(String, usize)>)> {
        let ([point], [scan]) = (&flow.output_points[..], &flow.scans[..]) else { return None };
        let is_keyed =
            matches!(self.graph.stages[point.stage].nodes.first()?.name, "ApplyByKey" | "Normalize");
        let scan = is_keyed.then(|| &self.graph.scans[*scan])?;
        let placed = |key: Field| {
            let column = flow.fields.iter().position(|field| field.name == key.name)?;
            Some((key.name, column))
        };
        Some((scan.table.clone(), scan.source.primary_key().into_iter().filter_map(placed).collect()))
    }

    pub(super) fn values(&mut self, rel: &Rel, rows: &[Vec<Expr>]) -> Flow {
        // The operator's only state is whether it has emitted its rows.
        let Lineage { rows: meaning, columns, .. } = Lineage::of(rel);
        let identity = self.identify("Values", &[], StateDescriptor::new([meaning], [columns]));
        let flow = Flow::new(self.graph.add_stage(StageKind::Compute, 1, identity), rel.fields.clone());
        self.chain(flow, OperatorSpec::new("Values", format!("{} rows", rows.len()), Values(rows.to_vec())))
    }

    pub(super) fn union(&mut self, rel: &Rel) -> Result<Flow> {
        let mut union = Flow { key: None, order: Vec::new(), ..self.lower(&rel.inputs[0])? };
        for input in &rel.inputs[1..] {
            let flow = self.lower(input)?;
            union.merge_origins(&flow);
            union.output_points.extend(flow.output_points);
            let differing = union.roles.iter_mut().zip(flow.roles).filter(|(ours, theirs)| *ours != theirs);
            differing.for_each(|(role, _)| *role = ColumnRole::Plain);
        }
        Ok(union)
    }

    pub(super) fn unnest(
        &mut self,
        rel: &Rel,
        column: usize,
        outer: bool,
        ordinality: bool,
        consumes: bool,
    ) -> Result<Flow> {
        let mut flow = Flow { key: None, ..self.lower(&rel.inputs[0])? };
        flow.roles.resize(rel.fields.len(), ColumnRole::Plain);
        let multiset = matches!(flow.fields[column].ty.kind, Kind::Multiset(_));
        let unnest = Unnest { column, multiset, outer, ordinality, consumes };
        let step = OperatorSpec::new("Unnest", flow.describe_columns(&[column]), unnest);
        Ok(self.chain(flow, step))
    }
}
