//! Where a relation's rows and columns come from, whatever they are called, wherever they stand,
//! and however projections and filters have been merged, moved or pruned.

use datafusion_common::ScalarValue;

use super::identity::{State, Trace, digest, digest_set};
use super::{Formula, Frame, Op, Pattern, Position, Rel, Skip, SortKey, Term, Variable, WindowShape};
use crate::function::{AggregateCall, Expr, Node};
use crate::table::Origin;

#[derive(Clone, Default)]
pub(super) struct Lineage {
    /// What a row stands for: a table's record, a group, a pair and so on.
    pub rows: String,
    /// The conditions that the rows have met.
    pub filters: String,
    pub columns: Vec<Trace>,
}

impl Lineage {
    pub fn of(rel: &Rel) -> Self {
        let inputs: Vec<Self> = rel.inputs.iter().map(Self::of).collect();
        let input = if let [only] = &inputs[..] { only.clone() } else { Self::beside(&inputs) };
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
            Op::Scan { table, columns } => {
                let column = |&index: &usize| match &table.columns[index].origin {
                    Origin::Metadata { key, .. } => digest(["METADATA", key]),
                    _ => digest(["COLUMN", &table.columns[index].name]),
                };
                (columns.iter().map(column).collect(), rows(&["TABLE", &table.name]))
            }
            Op::Values(values) => (alternatives(values), rows(&["VALUES", &values.len().to_string()])),
            Op::Watermark { column, .. } => {
                (passed().chain([digest(["WATERMARK", input.column(*column)])]).collect(), input.rows.clone())
            }
            Op::Keyed(_) | Op::Filter(_) | Op::Sort { .. } => (passed().collect(), input.rows.clone()),
            Op::Project(exprs) => (exprs.iter().map(|expr| input.expr(expr)).collect(), input.rows.clone()),
            Op::Expand(copies) => (alternatives(copies), rows(&["EXPAND", &copies.len().to_string()])),
            Op::Union => {
                let column = |column| digest(inputs.iter().map(|input| input.column(column)));
                ((0..rel.fields.len()).map(column).collect(), rows(&["UNION"]))
            }
            Op::Unnest { column, outer, .. } => {
                let rows = rows(&["UNNEST", input.column(*column), &outer.to_string()]);
                adding(rows, passed().collect(), numbered().collect())
            }
            Op::Window { time, shape } => {
                let rows = rows(&["WINDOW", input.column(*time), &input.shape(shape)]);
                adding(rows, passed().collect(), numbered().collect())
            }
            Op::Aggregate { keys, calls: own } => {
                let kept = keys.iter().map(|&key| input.column(key).to_owned()).collect();
                adding(rows(&["GROUP", &input.set(keys)]), kept, calls(own))
            }
            Op::Over { partition, order, frame, calls: own } => {
                let rows = rows(&["OVER", &input.frames(partition, order, *frame)]);
                adding(rows, passed().collect(), calls(own))
            }
            Op::Join { kind, .. } => (passed().collect(), rows(&["JOIN", &format!("{kind:?}")])),
            Op::TemporalJoin { kind, .. } => (passed().collect(), rows(&["AS OF", &format!("{kind:?}")])),
            Op::Match(pattern) => {
                adding(rows(&["MATCH", &input.pattern(pattern)]), vec![], input.formula(&pattern.measures))
            }
        };
        let filters = match &rel.op {
            Op::Filter(condition) | Op::Join { condition, .. } | Op::TemporalJoin { condition, .. } => {
                digest([&input.filters, &input.terms(&condition.conjuncts())])
            }
            Op::Sort { order, offset, limit: Some(limit) } => {
                digest([&input.filters, &input.order(order), &format!("{offset} {limit}")])
            }
            _ => input.filters.clone(),
        };
        let columns = rel.fields.iter().zip(columns);
        let columns = columns.map(|(field, meaning)| Trace { name: field.name.clone(), meaning }).collect();
        Self { rows, filters, columns }
    }

    /// The columns of several relations in a row, as a join's condition sees them.
    pub fn beside<'a>(inputs: impl IntoIterator<Item = &'a Self>) -> Self {
        let (mut all, mut rows, mut filters) = (Self::default(), Vec::new(), Vec::new());
        for (port, input) in inputs.into_iter().enumerate() {
            rows.push(&input.rows);
            filters.push(&input.filters);
            let column = |Trace { name, meaning }: &Trace| Trace {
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

    pub fn pick(&self, columns: &[usize]) -> Vec<Trace> {
        columns.iter().map(|&column| self.columns[column].clone()).collect()
    }

    /// Some columns, and then all.
    pub fn behind(&self, key: &[usize]) -> Vec<Trace> {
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
            Node::Column(index) => self.column(*index).to_owned(),
            // Its text would have one sign for all bytes that are no UTF-8.
            Node::Literal(ScalarValue::Binary(Some(bytes))) if str::from_utf8(bytes).is_err() => {
                digest(["BYTES", &hex::encode(bytes)])
            }
            Node::Literal(_) => digest(["LITERAL", &expr.display(&[]).to_string()]),
            Node::Call(function, args) => {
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
            format!("{} {}", call.name, call.distinct),
            digest(call.args.iter().map(|arg| self.expr(arg))),
            digest(numbers.map(ToString::to_string)),
            self.terms(call.filter.as_slice()),
        ])
    }

    /// All that decides which rows are kept, which the measures do not.
    pub fn pattern(&self, pattern: &Pattern) -> String {
        let variable = |Variable { min, max, greedy, condition, .. }: &Variable| {
            let condition = condition.iter().flat_map(|formula| self.formula(formula));
            format!("{min} {max} {greedy} {}", digest(condition))
        };
        let skip = match pattern.skip {
            Skip::ToNextRow => "NEXT".to_owned(),
            Skip::PastLastRow => "PAST".to_owned(),
            Skip::ToFirst(variable) => format!("FIRST {variable}"),
            Skip::ToLast(variable) => format!("LAST {variable}"),
        };
        let variables = digest(pattern.variables.iter().map(variable));
        let within = format!("{:?}", pattern.within);
        digest([self.set(&pattern.partition), self.order(&pattern.order), variables, within, skip])
    }

    fn formula(&self, formula: &Formula) -> Vec<String> {
        let term = |term: &Term| match term {
            Term::Value { of, row: Position::First(n), column } => {
                format!("FIRST {of:?} {n} {}", self.column(*column))
            }
            Term::Value { of, row: Position::Last(n), column } => {
                format!("LAST {of:?} {n} {}", self.column(*column))
            }
            Term::Aggregate { of, call } => format!("{of:?} {}", self.call(call)),
            Term::Classifier => "CLASSIFIER".to_owned(),
            Term::Time => "TIME".to_owned(),
        };
        let columns = formula.terms.iter().map(|of| Trace { name: String::new(), meaning: term(of) });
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

impl State {
    /// One table of whole rows, behind the `key` that they are found by.
    pub fn keyed(input: &Lineage, key: &[usize]) -> Self {
        Self { row_starts: vec![key.len()], ..Self::new([input.set(key)], [input.behind(key)]) }
    }
}

/// A column that has each of these meanings in turn.
fn one_of(meanings: Vec<String>) -> String {
    match &meanings[..] {
        [first, rest @ ..] if rest.iter().all(|other| other == first) => first.clone(),
        _ => digest(meanings),
    }
}
