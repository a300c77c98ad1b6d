//! Checks and applies lists of column names, such as the `(a, b)` in `FROM t AS x (a, b)` or
//! `CREATE VIEW v (a, b)`.

use std::collections::HashSet;

use sqlparser::ast::{self, Ident};

use super::unsupported;
use crate::error::{Error, Result};
use crate::plan::Rel;
use crate::sql::parse::span;

/// Returns the column names that a table alias lists, and rejects any that comes with a type.
pub(super) fn column_names(alias: &ast::TableAlias) -> Result<Vec<Ident>> {
    let name = |column: &ast::TableAliasColumnDef| match column.data_type {
        Some(_) => Err(unsupported(column).hint("an alias has no type").at(span(column.name.span))),
        None => Ok(column.name.clone()),
    };
    alias.columns.iter().map(name).collect()
}

/// Renames the columns of `rel`. An empty list leaves them as they are.
pub(super) fn rename(rel: Rel, names: &[Ident]) -> Result<Rel> {
    check_names(names, rel.fields.len())?;
    let columns = rel.columns();
    Ok(if names.is_empty() {
        rel
    } else {
        rel.project(names.iter().map(|name| name.value.clone()).zip(columns))
    })
}

/// Checks that `names` is either empty or has one distinct name for each of the columns.
pub(super) fn check_names(names: &[Ident], columns: usize) -> Result<()> {
    match names.first() {
        Some(first) if names.len() != columns => {
            Err(Error::invalid(format!("{} names are given for {columns} columns", names.len()))
                .at(span(first.span)))
        }
        _ => check_distinct(names),
    }
}

/// Returns an error at the first name that repeats an earlier one.
pub(super) fn check_distinct<'n>(names: impl IntoIterator<Item = &'n Ident>) -> Result<()> {
    let mut seen = HashSet::new();
    match names.into_iter().find(|name| !seen.insert(&name.value)) {
        Some(name) => {
            Err(Error::invalid(format!("the column '{}' is named twice", name.value)).at(span(name.span)))
        }
        None => Ok(()),
    }
}
