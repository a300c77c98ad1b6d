//! Flink's operators and built-in functions: their types when a query is bound, and their values
//! when it runs.
//!
//! A built-in is one entry in a table under `builtin`. The entry checks the arguments of a `CallBuilder`,
//! derives the result type and supplies a `Kernel`, most often written for one row with `rows!`.
//! The result is an [`Expr`], which an [`Evaluator`] lowers to DataFusion's physical expressions.

#[macro_use]
mod kernel;

mod aggregate;
mod argument;
mod builtin;
mod call;
mod cast;
mod cast_to_string;
mod coercion;
mod decimal;
mod display;
mod evaluator;
mod expr;
mod nested;
mod output;
mod parse;
mod short_circuit;
mod signature;
mod temporal;
#[cfg(test)]
mod tests;
mod user;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use aggregate::{AggregateCall, AggregateFunction, percentages};
pub(crate) use builtin::TimePattern;
use call::CallBuilder;
pub(crate) use cast_to_string::cast_to_string;
pub(crate) use coercion::common_type;
pub(crate) use evaluator::Evaluator;
pub(crate) use expr::{Expr, ExprNode};
pub(crate) use parse::timestamp as parse_timestamp;
pub(crate) use temporal::to_instant;
use user::{UserBody, UserFunction};

use crate::config::Zone;
use crate::error::{Error, Result};
use crate::types::Type;

/// The functions that `sql` binds by itself, since they need more than their arguments' values.
const OF_THE_BINDER: &str = "CAST CUMULATE CURRENT_DATABASE CURRENT_WATERMARK GROUPING GROUPING_ID GROUP_ID HOP \
    HOP_END HOP_START SESSION SESSION_END SESSION_START TRY_CAST TUMBLE TUMBLE_END TUMBLE_START";

/// Makes typed, constant-folded calls. It knows the built-ins, the user's functions and the zone.
#[derive(Clone)]
pub(crate) struct FunctionRegistry {
    pub zone: Zone,
    /// By upper-case name.
    user: BTreeMap<String, UserFunction>,
}

impl FunctionRegistry {
    pub fn new(zone: Zone) -> Self {
        Self { zone, user: BTreeMap::new() }
    }

    /// Adds a function, which hides any other of its name.
    pub fn register(&mut self, name: &str, args: Vec<Type>, result: Type, body: UserBody) {
        self.user.insert(name.to_uppercase(), UserFunction { params: args, result, body });
    }

    /// Calls an operator or a scalar function by its name in any letter case, casting its arguments
    /// as Flink does implicitly.
    pub fn call(&self, name: &str, args: Vec<Expr>) -> Result<Expr> {
        let call = CallBuilder::new(&name.to_uppercase(), args, self.zone);
        if let Some(function) = self.user.get(&call.name) {
            return function.bind(call);
        }
        match builtin::all().find(|(name, _)| *name == call.name) {
            Some((_, bind)) => bind(call),
            None => Err(self.unknown(name)),
        }
    }

    /// Refuses a name, in upper case, that no scalar function has.
    pub fn check_name(&self, name: &str) -> Result<()> {
        if self.names().any(|known| known == name) { Ok(()) } else { Err(self.unknown(name)) }
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        builtin::all().map(|(name, _)| *name).chain(self.user.keys().map(String::as_str))
    }

    /// The functions that are called by a name, in order: all, or only the user's.
    pub fn listed(&self, only_own: bool) -> BTreeSet<&str> {
        let is_word = |name: &str| name.starts_with(char::is_alphabetic) && !name.contains(' ');
        let all = self.names().chain(aggregate::names()).chain(OF_THE_BINDER.split(' '));
        all.filter(|name| self.user.contains_key(*name) || (!only_own && is_word(name))).collect()
    }

    fn unknown(&self, name: &str) -> Error {
        Error::unknown("function", name, self.listed(false).into_iter().filter(|&known| known != name))
    }

    /// `CAST`. The result is nullable if `expr` is, whatever `to` says.
    pub fn cast(&self, expr: Expr, to: &Type) -> Result<Expr> {
        cast::cast(expr, &to.kind, self.zone, false)
    }

    /// `TRY_CAST`.
    pub fn try_cast(&self, expr: Expr, to: &Type) -> Result<Expr> {
        cast::cast(expr, &to.kind, self.zone, true)
    }

    /// The cast of an `INSERT`, which refuses what Flink does not convert implicitly.
    pub fn assign(&self, expr: Expr, to: &Type) -> Result<Expr> {
        let from = &expr.ty.kind;
        if !coercion::is_assignable(from, &to.kind) {
            return Err(Error::invalid(format!("{from} cannot be stored as {}", to.kind))
                .hint(format!("write CAST(... AS {})", to.kind)));
        }
        // A sink neither trims nor pads a string to its declared length.
        let keeps_length = (to.kind.is_string() || to.kind.is_binary()) && expr.ty.arrow() == to.arrow();
        if keeps_length { Ok(expr) } else { self.cast(expr, to) }
    }
}
