//! Where a relation's rows and columns come from, whatever they are called, wherever they stand,
//! and however projections and filters have been merged, moved or pruned.

use datafusion_common::ScalarValue;

use super::identity::{ColumnLineage, StateDescriptor, digest, digest_set};
use super::{
    AfterMatchSkip, Frame, MatchExprs, MatchPattern, MatchTerm, PatternVariable, Rel, RelOp, RowOffset,
    SortKey, WindowShape,
};
use crate::function::{AggregateCall, Expr, ExprNode};
use crate::table::ColumnOrigin;

#[derive(Clone, Default)]
pub(super) struct Lineage {
    /// What a row stands for: a table's record, a group, a pair and so on.
    pub rows: String,
    /// The conditions that the rows have met.
    pub filters: String,
    pub columns: Vec<ColumnLineage>,
}

impl Lineage {
    pub fn of(rel: &Rel) -> Self {
        let inputs: Vec<Self> = rel.inputs.iter().map(Self::of).collect();
        let input = if let [only] = &inputs[..] { only.clone() } else { Self::concat(&inputs) };
        let passed = || input.columns.iter().map(|column| column.meaning.clone());
        let rows = |terms: &[&str]| digest([&*input.rows].iter().chain(terms));
        // The columns that an operator adds mean nothing without it.
        let adding = |rows: String, kept: Vec<String>, own: Vec<String>| {
            let own = own.iter().map(|column| digest([&rows, column]));
            (kept.into_iter().chain(own).collect(), rows)
        };
        let numbered = || (input.columns.len()..rel.fields.len()).zip(0..).map(|(_, n)| format!("{n}"));
        let calls = |calls: &[AggregateCall]| calls.iter().map(|call| input.call(call)).collect();
        let alternatives = |rows: &[Vec<Expr>]| {
            let column = |column| one_of(rows.iter().map(|row| input.expr(&row[column])).collect());
            (0..rel.fields.len()).map(column).collect()
        };
        let (columns, rows): (Vec<String>, _) = match &rel.op {
            RelOp::Scan { table, columns } => {
                let column = |&index: &usize| match &table.columns[index].origin {
                    ColumnOrigin::Metadata { key, .. } => digest(["METADATA", key]),
                    _ => digest(["COLUMN", &table.columns[index].name]),
                };
                (columns.iter().map(column).collect(), rows(&["TABLE", &table.name]))
            }
            RelOp::Values(values) => (alternatives(values), rows(&["VALUES", &values.len().to_string()])),
            RelOp::Watermark { column, .. } => {
                (passed().chain([digest(["WATERMARK", input.column(*column)])]).collect(), input.rows.clone())
            }
            RelOp::Keyed(_) | RelOp::Filter(_) | RelOp::Sort { .. } => {
                (passed().collect(), input.rows.clone())
            }
            RelOp::Project(exprs) => {
                (exprs.iter().map(|expr| input.expr(expr)).collect(), input.rows.clone())
            }
            RelOp::Expand(copies) => (alternatives(copies), rows(&["EXPAND", &copies.len().to_string()])),
            RelOp::Union => {
                let column = |column| digest(inputs.iter().map(|input| input.column(column)));
                ((0..rel.fields.len()).map(column).collect(), rows(&["UNION"]))
            }
            RelOp::Unnest { column, outer, .. } => {
                let rows = rows(&["UNNEST", input.column(*column), &outer.to_string()]);
                adding(rows, passed().collect(), numbered().collect())
            }
            RelOp::Window { time, shape } => {
                let rows = rows(&["WINDOW", input.column(*time), &input.shape(shape)]);
                adding(rows, passed().collect(), numbered().collect())
            }
            RelOp::Aggregate { keys, calls: own } => {
                let kept = keys.iter().map(|&key| input.column(key).to_owned()).collect();
                adding(rows(&["GROUP", &input.set(keys)]), kept, calls(own))
            }
            RelOp::Over { partition, order, frame, calls: own } => {
                let rows = rows(&["OVER", &input.frames(partition, order, *frame)]);
                adding(rows, passed().collect(), calls(own))
            }
            RelOp::Join { kind, .. } => (passed().collect(), rows(&["JOIN", &format!("{kind:?}")])),
            RelOp::TemporalJoin { kind, .. } => (passed().collect(), rows(&["AS OF", &format!("{kind:?}")])),
            RelOp::Match(pattern) => {
                adding(rows(&["MATCH", &input.pattern(pattern)]), vec![], input.formula(&pattern.measures))
            }
        };
        let filters = match &rel.op {
            RelOp::Filter(condition)
            | RelOp::Join { condition, .. }
            | RelOp::TemporalJoin { condition, .. } => {
                digest([&input.filters, &input.terms(&condition.conjuncts())])
            }
            RelOp::Sort { order, offset, limit: Some(limit) } => {
                digest([&input.filters, &input.order(order), &format!("{offset} {limit}")])
            }
            _ => input.filters.clone(),
        };
        let columns = rel.fields.iter().zip(columns);
        let columns =
            columns.map(|(field, meaning)| ColumnLineage { name: field.name.clone(), meaning }).collect();
        Self { rows, filters, columns }
    }

    /// The columns of several relations in a row, as a join's condition sees them.
    pub fn concat<'a>(inputs: impl IntoIterator<Item = &'a Self>) -> Self {
        let (mut all, mut rows, mut filters) = (Self::default(), Vec::new(), Vec::new());
        for (port, input) in inputs.into_iter().enumerate() {
            rows.push(&input.rows);
            filters.push(&input.filters);
            let column = |ColumnLineage { name, meaning }: &ColumnLineage| ColumnLineage {
                name: name.clone(),
                meaning: digest([&port.to_string(), meaning]),
            };
            all.columns.extend(input.columns.iter().map(column));
        }
        Self { rows: digest(rows), filters: digest(filters), ..all }
    }

    pub fn column(&self, index: usize) -> &str {
        &self.columns[index].meaning
    }

    pub fn pick(&self, columns: &[usize]) -> Vec<ColumnLineage> {
        columns.iter().map(|&column| self.columns[column].clone()).collect()
    }

    /// Some columns, and then all.
    pub fn with_key_prefix(&self, key: &[usize]) -> Vec<ColumnLineage> {
        [self.pick(key), self.columns.clone()].concat()
    }

    pub fn set(&self, columns: &[usize]) -> String {
        digest_set(columns.iter().map(|&column| self.column(column).to_owned()))
    }

    pub fn order(&self, order: &[SortKey]) -> String {
        digest(order.iter().map(|&SortKey { column, options }| {
            format!("{} {} {}", self.column(column), options.descending, options.nulls_first)
        }))
    }

    pub fn frames(&self, partition: &[usize], order: &[SortKey], frame: Frame) -> String {
        let Frame { rows, preceding, following } = frame;
        digest([self.set(partition), self.order(order), format!("{rows} {preceding:?} {following:?}")])
    }

    pub fn expr(&self, expr: &Expr) -> String {
        match &expr.node {
            ExprNode::Column(index) => self.column(*index).to_owned(),
            // Its text would have one sign for all bytes that are no UTF-8.
            ExprNode::Literal(ScalarValue::Binary(Some(bytes))) if str::from_utf8(bytes).is_err() => {
                digest(["BYTES", &hex::encode(bytes)])
            }
            ExprNode::Literal(_) => digest(["LITERAL", &expr.display(&[]).to_string()]),
            ExprNode::Call(function, args) => {
                let target = function.name.ends_with("CAST").then(|| expr.ty.kind.to_string());
                let args = args.iter().map(|arg| self.expr(arg));
                digest([function.name.clone()].into_iter().chain(target).chain(args))
            }
        }
    }

    pub fn terms(&self, terms: &[Expr]) -> String {
        digest_set(terms.iter().map(|term| self.expr(term)))
    }

    /// A partial result does not say what scale its numbers have, so their type is included.
    pub fn call(&self, call: &AggregateCall) -> String {
        let numbers = call.args.iter().map(|arg| &arg.ty.kind).filter(|kind| kind.is_numeric());
        digest([
            format!("{} {}", call.function, call.distinct),
            digest(call.args.iter().map(|arg| self.expr(arg))),
            digest(numbers.map(ToString::to_string)),
            self.terms(call.filter.as_slice()),
        ])
    }

    /// All that decides which rows are kept, which the measures do not.
    pub fn pattern(&self, pattern: &MatchPattern) -> String {
        let variable = |PatternVariable { min, max, greedy, condition, .. }: &PatternVariable| {
            let condition = condition.iter().flat_map(|formula| self.formula(formula));
            format!("{min} {max} {greedy} {}", digest(condition))
        };
        let skip = match pattern.skip {
            AfterMatchSkip::ToNextRow => "NEXT".to_owned(),
            AfterMatchSkip::PastLastRow => "PAST".to_owned(),
            AfterMatchSkip::ToFirst(variable) => format!("FIRST {variable}"),
            AfterMatchSkip::ToLast(variable) => format!("LAST {variable}"),
        };
        let variables = digest(pattern.variables.iter().map(variable));
        let within = format!("{:?}", pattern.within);
        digest([self.set(&pattern.partition), self.order(&pattern.order), variables, within, skip])
    }

    fn formula(&self, formula: &MatchExprs) -> Vec<String> {
        let term = |term: &MatchTerm| match term {
            MatchTerm::Value { of, row: RowOffset::First(n), column } => {
                format!("FIRST {of:?} {n} {}", self.column(*column))
            }
            MatchTerm::Value { of, row: RowOffset::Last(n), column } => {
                format!("LAST {of:?} {n} {}", self.column(*column))
            }
            MatchTerm::Aggregate { of, call } => format!("{of:?} {}", self.call(call)),
            MatchTerm::Classifier => "CLASSIFIER".to_owned(),
            MatchTerm::Time => "TIME".to_owned(),
        };
        let columns = formula.terms.iter().map(|of| ColumnLineage { name: String::new(), meaning: term(of) });
        let terms = Self { columns: columns.collect(), ..Self::default() };
        formula.exprs.iter().map(|expr| terms.expr(expr)).collect()
    }

    fn shape(&self, shape: &WindowShape) -> String {
        match shape {
            WindowShape::Tumble { size, offset } => format!("TUMBLE {size} {offset}"),
            WindowShape::Hop { slide, size, offset } => format!("HOP {slide} {size} {offset}"),
            WindowShape::Cumulate { step, size, offset } => format!("CUMULATE {step} {size} {offset}"),
            WindowShape::Session { gap, partition } => format!("SESSION {gap} {}", self.set(partition)),
        }
    }
}

impl StateDescriptor {
    /// One table of whole rows, behind the `key` that they are found by.
    pub fn keyed(input: &Lineage, key: &[usize]) -> Self {
        Self { row_starts: vec![key.len()], ..Self::new([input.set(key)], [input.with_key_prefix(key)]) }
    }
}

/// A column that has each of these meanings in turn.
fn one_of(meanings: Vec<String>) -> String {
    match &meanings[..] {
        [first, rest @ ..] if rest.iter().all(|other| other == first) => first.clone(),
        _ => digest(meanings),
    }
}
