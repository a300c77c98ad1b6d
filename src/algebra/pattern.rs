//! A bound `MATCH_RECOGNIZE` clause. Pattern variables are referred to by their index in the pattern.

use super::SortKey;
use crate::function::{AggregateCall, Expr};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct MatchPattern {
    pub partition: Vec<usize>,
    /// The first key is the time, ascending.
    pub order: Vec<SortKey>,
    /// The variables in the order of the pattern, in which each occurs once. At least one is not optional,
    /// and the last is not greedy.
    pub variables: Vec<PatternVariable>,
    /// A match must span less than this many milliseconds.
    pub within: Option<i64>,
    pub skip: AfterMatchSkip,
    /// All output columns.
    pub measures: MatchExprs,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PatternVariable {
    pub name: String,
    pub min: u32,
    /// `u32::MAX` is no limit.
    pub max: u32,
    /// Whether the next variable cannot start at a row that fits this one.
    pub greedy: bool,
    /// The `DEFINE` condition. It sees the rows matched so far, and the candidate row as one of this
    /// variable's.
    pub condition: Option<MatchExprs>,
}

/// Where the search goes on after a match.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum AfterMatchSkip {
    ToNextRow,
    PastLastRow,
    ToFirst(usize),
    ToLast(usize),
}

/// Expressions whose columns are `terms`.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct MatchExprs {
    pub terms: Vec<MatchTerm>,
    pub exprs: Vec<Expr>,
}

/// A value that is read from a match: from the rows `of` one variable or, with `None`, from all.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum MatchTerm {
    Value {
        of: Option<usize>,
        row: RowOffset,
        column: usize,
    },
    Aggregate {
        of: Option<usize>,
        call: AggregateCall,
    },
    /// The name of the last row's variable.
    Classifier,
    /// When the match became certain.
    Time,
}

/// A row, by its distance from one end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RowOffset {
    First(usize),
    Last(usize),
}

impl MatchPattern {
    /// Every place that refers to the input's columns.
    pub fn references(&mut self) -> (Vec<&mut usize>, Vec<&mut Expr>) {
        let order = self.order.iter_mut().map(|key| &mut key.column);
        let (mut columns, mut exprs): (Vec<_>, Vec<_>) =
            (self.partition.iter_mut().chain(order).collect(), vec![]);
        let conditions = self.variables.iter_mut().flat_map(|variable| &mut variable.condition);
        for term in conditions.chain([&mut self.measures]).flat_map(|formula| &mut formula.terms) {
            match term {
                MatchTerm::Value { column, .. } => columns.push(column),
                MatchTerm::Aggregate { call, .. } => exprs.extend(&mut call.args),
                MatchTerm::Classifier | MatchTerm::Time => {}
            }
        }
        (columns, exprs)
    }
}
