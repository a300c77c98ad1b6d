//! The description of a `MATCH_RECOGNIZE` clause, which the SQL binder produces and the operator runs.

use super::SortKey;
use crate::function::{AggregateCall, Expr};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct MatchPattern {
    pub partition: Vec<usize>,
    /// The `ORDER BY` keys. The first is the time, in ascending order.
    pub order: Vec<SortKey>,
    /// The variables in the order of the pattern, in which each appears once. At least one is not optional,
    /// and the last is not greedy.
    pub variables: Vec<PatternVariable>,
    /// A match must span less than this many milliseconds.
    pub within: Option<i64>,
    pub skip: AfterMatchSkip,
    /// The expressions of all output columns.
    pub measures: MatchExprs,
}

/// A variable of the pattern, with its quantifier and its `DEFINE` condition.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PatternVariable {
    pub name: String,
    pub min: u32,
    /// The most rows that the variable can take, or `u32::MAX` if there is no limit.
    pub max: u32,
    /// Whether the variable is greedy: the next variable cannot start at a row that satisfies this one.
    pub greedy: bool,
    /// The condition sees the rows matched so far, with the row under test counted as one of this variable's.
    pub condition: Option<MatchExprs>,
}

/// `AFTER MATCH SKIP`: where the search resumes after a match.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum AfterMatchSkip {
    ToNextRow,
    PastLastRow,
    ToFirst(usize),
    ToLast(usize),
}

/// Expressions over a match. Column `i` in an expression refers to `terms[i]`.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct MatchExprs {
    pub terms: Vec<MatchTerm>,
    pub exprs: Vec<Expr>,
}

/// A value that is read from a match. `of` names the variable whose rows are read, and `None` means all rows.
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
    /// The time at which the match became certain.
    Time,
}

/// Selects a row by its distance from the first or the last row, as `FIRST` and `LAST` do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RowOffset {
    First(usize),
    Last(usize),
}

impl MatchPattern {
    /// Returns every column index and expression that refers to the input, so that the planner can renumber
    /// them.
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
