//! Builds the plain syntax nodes, calls and strings, into which the `special` and `json` modules rewrite
//! Flink's special syntax.

use sqlparser::ast::{Expr, Function, FunctionArg, FunctionArgumentList, FunctionArguments, Ident, Value};

/// Builds a string literal.
pub(super) fn text(text: impl ToString) -> Expr {
    Expr::value(Value::SingleQuotedString(text.to_string()))
}

/// Builds a function call with positional arguments and no modifiers.
pub(super) fn call(name: Ident, args: Vec<Expr>) -> Expr {
    let args = args.into_iter().map(|arg| FunctionArg::Unnamed(arg.into())).collect();
    Expr::Function(Function {
        name: vec![name].into(),
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args,
            clauses: vec![],
        }),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        within_group: vec![],
        filter: None,
        null_treatment: None,
        over: None,
    })
}
