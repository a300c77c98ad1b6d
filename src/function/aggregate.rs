//! The names of the aggregate functions, and a bound call of one.

use arrow::array::AsArray;
use arrow::datatypes::Float64Type;
use datafusion_common::ScalarValue;

use super::{Expr, ExprNode};
use crate::error::{Error, Result};
use crate::types::Type;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct AggregateCall {
    /// In upper case.
    pub name: String,
    /// Over the aggregate's input. The first is the value, which `COUNT(*)` lacks.
    pub args: Vec<Expr>,
    pub distinct: bool,
    pub filter: Option<Expr>,
    pub ty: Type,
}

const AGGREGATES: &[&str] = &[
    "ARRAY_AGG",
    "AVG",
    "COLLECT",
    "COUNT",
    "FIRST_VALUE",
    "JSON_ARRAYAGG",
    "JSON_OBJECTAGG",
    "LAST_VALUE",
    "LISTAGG",
    "MAX",
    "MIN",
    "PERCENTILE",
    "SINGLE_VALUE",
    "STDDEV_POP",
    "STDDEV_SAMP",
    "SUM",
    "SUM0",
    "VAR_POP",
    "VAR_SAMP",
];

/// The functions of a row's place in an order.
const POSITIONAL: &[&str] =
    &["CUME_DIST", "DENSE_RANK", "LAG", "LEAD", "NTILE", "PERCENT_RANK", "RANK", "ROW_NUMBER"];

pub(super) fn names<'n>() -> impl Iterator<Item = &'n str> {
    AGGREGATES.iter().chain(POSITIONAL).copied()
}

impl AggregateCall {
    /// All that it reads of a row: its arguments, and its filter.
    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.args.iter().chain(&self.filter)
    }

    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.args.iter_mut().chain(&mut self.filter)
    }

    /// Whether it is a function of a row's place in an order, which only `OVER` gives.
    pub fn is_positional(&self) -> bool {
        POSITIONAL.contains(&self.name.as_str())
    }

    /// Whether one row is enough to give it a value.
    pub fn takes_any_row(&self) -> bool {
        let needs_more = matches!(self.name.as_str(), "VAR_SAMP" | "STDDEV_SAMP" | "PERCENTILE");
        !needs_more && self.filter.is_none() && self.args.iter().all(|arg| !arg.ty.nullable)
    }
}

/// The values of the second argument of `PERCENTILE`.
pub(crate) fn percentages(expr: &Expr) -> Result<Vec<f64>> {
    let values: Vec<Option<f64>> = match &expr.node {
        ExprNode::Literal(ScalarValue::Float64(value)) => vec![*value],
        ExprNode::Literal(list @ ScalarValue::List(array)) if !list.is_null() => {
            array.value(0).as_primitive::<Float64Type>().iter().collect()
        }
        _ => vec![None],
    };
    let valid = values.into_iter().map(|value| value.filter(|value| (0.0..=1.0).contains(value)));
    valid
        .collect::<Option<_>>()
        .ok_or_else(|| Error::invalid("the percentage of PERCENTILE must be a constant between 0 and 1"))
}
