//! What an expression can read: the columns in sight, and what stands in for them in a group or a match.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use sqlparser::ast::{Function, Ident};

use crate::error::{Error, Result, Span};
use crate::function::Expr;
use crate::plan::{MatchTerm, WindowShape};
use crate::sql::parse::span;
use crate::types::{Field, Type};

/// Inside a subquery, column `OUTER + i` is column `i` of the enclosing query. None is left once
/// the subquery has become a join.
pub(super) const OUTER: usize = usize::MAX / 2;
/// Added to that for each query further out. The budget allows fewer levels than fit.
pub(super) const LEVEL: usize = OUTER / 1024;

#[derive(Clone, Default)]
pub(super) struct Scope {
    pub columns: Vec<ScopeColumn>,
    /// Set once the rows are grouped. `columns` still describes the rows before that.
    pub groups: Option<Rc<GroupScope>>,
    /// The names of the select list, where a clause may use them. They hide columns.
    pub aliases: Vec<(String, Expr)>,
    /// The value of `CURRENT_WATERMARK` before any grouping, by its argument as written.
    pub watermarks: Vec<(String, Expr)>,
}

#[derive(Clone)]
pub(super) struct ScopeColumn {
    pub table: Option<String>,
    pub name: String,
    pub expr: Expr,
    /// One side's copy of a `USING` column, which is only reached through its table.
    pub is_hidden: bool,
}

/// Positions in the list of keys.
pub(super) type GroupingSet = BTreeSet<usize>;

/// The columns of an aggregate: the keys, the number of the grouping set if there are several,
/// and the calls' results.
pub(super) struct GroupScope {
    /// Over the rows before grouping.
    pub keys: Vec<Expr>,
    pub sets: Vec<GroupingSet>,
    pub columns: Vec<Expr>,
    /// The column of each call, by its place in the syntax tree.
    pub results: HashMap<*const Function, usize>,
    pub window: Option<GroupWindow>,
}

/// `TUMBLE(time, size)` or its like in `GROUP BY`.
pub(super) struct GroupWindow {
    pub function: &'static str,
    /// The time, then the lengths.
    pub args: Vec<Expr>,
    pub shape: WindowShape,
    pub span: Span,
    /// Where the window's start, end and time are among the keys.
    pub first_key: usize,
}

/// What an expression in `MATCH_RECOGNIZE` can read, by its column indices.
pub(super) struct MatchScopeTerms {
    /// It starts with the last row's columns, of the match and then of each variable.
    pub all: Vec<MatchTerm>,
    pub plain: usize,
    pub time: Type,
}

impl GroupScope {
    pub fn key(&self, expr: &Expr) -> Option<Expr> {
        self.keys.iter().position(|key| key == expr).map(|index| self.columns[index].clone())
    }

    pub fn result(&self, call: &Function) -> Option<Expr> {
        self.results.get(&std::ptr::from_ref(call)).map(|&index| self.columns[index].clone())
    }
}

impl Scope {
    pub fn of(fields: &[Field], table: Option<&str>) -> Self {
        let named = |(index, field): (usize, &Field)| ScopeColumn {
            table: table.map(str::to_owned),
            name: field.name.clone(),
            expr: Expr::column(index, field.ty.clone()),
            is_hidden: false,
        };
        Self { columns: fields.iter().enumerate().map(named).collect(), ..Self::default() }
    }

    /// The same names, for a relation whose columns follow `width` others.
    pub fn after(mut self, width: usize) -> Self {
        self.columns.iter_mut().for_each(|column| column.expr = column.expr.remap(|index| width + index));
        self
    }

    pub fn has_table(&self, name: &str) -> bool {
        self.visible(Some(name)).next().is_some()
    }

    /// The columns of one table, or those that need no qualifier.
    pub fn visible(&self, table: Option<&str>) -> impl Iterator<Item = &ScopeColumn> {
        let is_visible = move |column: &&ScopeColumn| match table {
            Some(_) => column.table.as_deref() == table,
            None => !column.is_hidden,
        };
        self.columns.iter().filter(is_visible)
    }

    pub fn find(&self, table: Option<&str>, name: &Ident) -> Result<Option<&ScopeColumn>> {
        let mut found = self.visible(table).filter(|column| column.name == name.value);
        match (found.next(), found.next()) {
            (Some(_), Some(_)) => {
                let error = Error::invalid(format!("the column '{}' is ambiguous", name.value));
                Err(error.hint("put its table's name or alias in front").at(span(name.span)))
            }
            (column, _) => Ok(column),
        }
    }

    pub fn unknown(&self, table: Option<&str>, name: &Ident) -> Error {
        Error::unknown("column", &name.value, self.visible(table).map(|column| &column.name))
            .at(span(name.span))
    }
}
