//! The parts of a call as it is written: its name, its arguments and their modifiers.

use sqlparser::ast::{
    self, DuplicateTreatment, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArguments, NullTreatment, Value,
};

use super::{refuse, unsupported};
use crate::error::Result;

pub(super) struct Modifiers {
    pub distinct: bool,
    pub nulls: Option<NullTreatment>,
}

pub(super) fn modifiers(function: &Function) -> Result<Modifiers> {
    refuse(&[("WITHIN GROUP", !function.within_group.is_empty()), ("{fn ...}", function.uses_odbc_syntax)])?;
    let mut modifiers = Modifiers { distinct: false, nulls: function.null_treatment };
    if let FunctionArguments::List(list) = &function.args {
        modifiers.distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
        for clause in &list.clauses {
            let FunctionArgumentClause::IgnoreOrRespectNulls(nulls) = clause else {
                return Err(unsupported(clause));
            };
            modifiers.nulls = Some(*nulls);
        }
    }
    Ok(modifiers)
}

/// In upper case.
pub(super) fn name_of(function: &Function) -> String {
    function.name.to_string().replace('`', "").to_uppercase()
}

pub(super) fn written_arguments(function: &Function) -> &[FunctionArg] {
    if let FunctionArguments::List(list) = &function.args { &list.args } else { &[] }
}

/// Whether a call has nothing but its arguments.
pub(super) fn is_plain(function: &Function) -> bool {
    let bare = matches!(modifiers(function), Ok(Modifiers { distinct: false, nulls: None }));
    bare && function.filter.is_none() && function.over.is_none()
}

pub(super) fn is_star(function: &Function) -> bool {
    matches!(written_arguments(function), [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)])
}

pub(super) fn arguments(function: &Function) -> Result<Vec<&ast::Expr>> {
    written_arguments(function).iter().map(positional).collect()
}

pub(super) fn positional(argument: &FunctionArg) -> Result<&ast::Expr> {
    match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Ok(expr),
        other => Err(unsupported(other).context("in this function's arguments")),
    }
}

pub(super) fn text(expr: &ast::Expr) -> Option<&str> {
    match expr {
        ast::Expr::Value(ast::ValueWithSpan { value: Value::SingleQuotedString(text), .. }) => Some(text),
        _ => None,
    }
}

/// The arguments of `name(...)`, if `expr` is that and no more.
pub(super) fn inside<'e>(expr: &'e ast::Expr, name: &str) -> Option<Vec<&'e ast::Expr>> {
    let ast::Expr::Function(function) = expr else { return None };
    if name_of(function) == name && is_plain(function) { arguments(function).ok() } else { None }
}
