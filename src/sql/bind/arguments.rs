//! Takes apart a function call in sqlparser's syntax tree, into its name, its arguments and their modifiers.
//! Nothing here resolves a name or a type.

use sqlparser::ast::{
    self, DuplicateTreatment, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArguments, NullTreatment, Value,
};

use super::{refuse, unsupported};
use crate::error::Result;

/// The `DISTINCT` and the `IGNORE NULLS` or `RESPECT NULLS` of a call.
pub(super) struct Modifiers {
    pub distinct: bool,
    pub nulls: Option<NullTreatment>,
}

/// Returns the modifiers of a call, or an error if it has a clause that is not supported.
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

/// Returns the function's name in upper case, without backticks.
pub(super) fn name_of(function: &Function) -> String {
    function.name.to_string().replace('`', "").to_uppercase()
}

/// Returns the arguments as they were written, including named arguments and `*`.
pub(super) fn written_arguments(function: &Function) -> &[FunctionArg] {
    if let FunctionArguments::List(list) = &function.args { &list.args } else { &[] }
}

/// Returns whether a call has only arguments, and no modifier, `FILTER` or `OVER`.
pub(super) fn is_plain(function: &Function) -> bool {
    let bare = matches!(modifiers(function), Ok(Modifiers { distinct: false, nulls: None }));
    bare && function.filter.is_none() && function.over.is_none()
}

/// Returns whether the only argument is `*`, as in `COUNT(*)`.
pub(super) fn is_star(function: &Function) -> bool {
    matches!(written_arguments(function), [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)])
}

/// Returns the arguments of a call, or an error if one is named or is `*`.
pub(super) fn arguments(function: &Function) -> Result<Vec<&ast::Expr>> {
    written_arguments(function).iter().map(positional).collect()
}

/// Returns the expression of an argument, or an error if it is named or is `*`.
pub(super) fn positional(argument: &FunctionArg) -> Result<&ast::Expr> {
    match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Ok(expr),
        other => Err(unsupported(other).context("in this function's arguments")),
    }
}

/// Returns the contents of `expr` if it is a string in single quotes.
pub(super) fn text(expr: &ast::Expr) -> Option<&str> {
    match expr {
        ast::Expr::Value(ast::ValueWithSpan { value: Value::SingleQuotedString(text), .. }) => Some(text),
        _ => None,
    }
}

/// Returns the arguments of `expr` if it is a plain call of the function `name`.
pub(super) fn inside<'e>(expr: &'e ast::Expr, name: &str) -> Option<Vec<&'e ast::Expr>> {
    let ast::Expr::Function(function) = expr else { return None };
    if name_of(function) == name && is_plain(function) { arguments(function).ok() } else { None }
}
