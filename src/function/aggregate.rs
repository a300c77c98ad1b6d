//! The aggregate functions, and a bound call of one.
//!
//! To add a function, add it to the list in this file. The compiler then asks for its argument and result
//! types in `function/signature.rs`, and for its accumulator in `operator/accumulator/mod.rs`. It does not
//! ask about some defaults, such as [`AggregateCall::takes_any_row`], which `CONTRIBUTING.md` lists.

use std::fmt;

use arrow::array::AsArray;
use arrow::datatypes::Float64Type;
use datafusion_common::ScalarValue;

use super::{Abilities, Expr, ExprNode, UserAggregate};
use crate::error::{Error, Result};
use crate::types::Type;

/// A call whose arguments have been checked, as `FunctionRegistry::aggregate` makes it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct AggregateCall {
    pub function: AggregateFunction,
    /// The function itself, if that is [`AggregateFunction::User`].
    pub user: Option<Box<UserAggregate>>,
    /// Expressions over the aggregate's input. The first is the value to aggregate, which `COUNT(*)` lacks.
    pub args: Vec<Expr>,
    pub distinct: bool,
    /// Whether the planner has given the `DISTINCT` to an earlier stage, which spreads the values over its tasks.
    pub spread: bool,
    pub filter: Option<Expr>,
    pub ty: Type,
}

/// Declares the enum together with its SQL names, so that no function can lack one.
macro_rules! aggregate_functions {
    ($($variant:ident = $name:literal,)*) => {
        /// An aggregate function, or a function that needs `OVER`.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(crate) enum AggregateFunction {
            $($variant,)*
            /// Any that the user has registered.
            User,
        }

        impl AggregateFunction {
            const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The name in SQL. Checkpoints hold digests of it, so it must never change.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                    Self::User => "$USER",
                }
            }
        }
    };
}

aggregate_functions! {
    ApproxCountDistinct = "APPROX_COUNT_DISTINCT",
    ArrayAgg = "ARRAY_AGG",
    Avg = "AVG",
    Collect = "COLLECT",
    Count = "COUNT",
    CumeDist = "CUME_DIST",
    DenseRank = "DENSE_RANK",
    FirstValue = "FIRST_VALUE",
    JsonArrayAgg = "JSON_ARRAYAGG",
    JsonObjectAgg = "JSON_OBJECTAGG",
    Lag = "LAG",
    LastValue = "LAST_VALUE",
    Lead = "LEAD",
    ListAgg = "LISTAGG",
    Max = "MAX",
    Min = "MIN",
    Ntile = "NTILE",
    Percentile = "PERCENTILE",
    PercentRank = "PERCENT_RANK",
    Rank = "RANK",
    RowNumber = "ROW_NUMBER",
    SingleValue = "SINGLE_VALUE",
    StddevPop = "STDDEV_POP",
    StddevSamp = "STDDEV_SAMP",
    Sum = "SUM",
    Sum0 = "SUM0",
    VarPop = "VAR_POP",
    VarSamp = "VAR_SAMP",
}

impl AggregateFunction {
    /// Finds a function by its name or an alias, in any letter case.
    pub fn from_name(name: &str) -> Option<Self> {
        match name.to_uppercase().as_str() {
            "$SUM0" => Some(Self::Sum0),
            "STDDEV" => Some(Self::StddevSamp),
            "VARIANCE" => Some(Self::VarSamp),
            name => Self::ALL.iter().copied().find(|function| function.name() == name),
        }
    }
}

impl fmt::Display for AggregateFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

pub(super) fn names<'n>() -> impl Iterator<Item = &'n str> {
    AggregateFunction::ALL.iter().map(|function| function.name())
}

impl AggregateCall {
    /// The function's name in SQL.
    pub fn name(&self) -> &str {
        self.user.as_ref().map_or(self.function.name(), |user| &user.name)
    }

    /// Has a user's function keep its entries, unless its abilities are `enough` for the operator.
    pub fn keep_entries_unless(&mut self, enough: impl Fn(Abilities) -> bool) {
        self.user.iter_mut().for_each(|user| user.keeps_entries |= !enough(user.abilities));
    }

    /// The expressions that the call evaluates on each row: its arguments and its filter.
    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.args.iter().chain(&self.filter)
    }

    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.args.iter_mut().chain(&mut self.filter)
    }

    /// Whether the function depends on a row's position in an order, and so needs `OVER`.
    pub fn is_positional(&self) -> bool {
        use AggregateFunction::*;
        matches!(self.function, CumeDist | DenseRank | Lag | Lead | Ntile | PercentRank | Rank | RowNumber)
    }

    /// Whether it is a count, a sum, an average or a variance with `DISTINCT`. Such a call can be computed from
    /// its results for disjoint parts of the values.
    pub fn is_distinct_total(&self) -> bool {
        self.distinct && self.is_total()
    }

    /// Whether its function needs only running totals, and none of the values.
    pub fn is_total(&self) -> bool {
        use AggregateFunction::*;
        matches!(self.function, Count | Sum | Sum0 | Avg | VarPop | VarSamp | StddevPop | StddevSamp)
    }

    /// Whether the result depends on the order in which the rows arrive.
    pub fn depends_on_order(&self) -> bool {
        use AggregateFunction::*;
        matches!(self.function, ArrayAgg | FirstValue | JsonArrayAgg | LastValue | ListAgg | User)
    }

    /// Groups the indexes of the `chosen` calls by the value that they aggregate.
    pub fn by_value(calls: &[Self], chosen: impl Fn(&Self) -> bool) -> Vec<Vec<usize>> {
        let mut groups: Vec<Vec<usize>> = Vec::new();
        for (index, call) in calls.iter().enumerate().filter(|(_, call)| chosen(call)) {
            match groups.iter_mut().find(|group| calls[group[0]].args.first() == call.args.first()) {
                Some(group) => group.push(index),
                None => groups.push(vec![index]),
            }
        }
        groups
    }

    /// Whether any single row is enough to give the call a result that is not NULL.
    pub fn takes_any_row(&self) -> bool {
        use AggregateFunction::*;
        let needs_more = matches!(self.function, VarSamp | StddevSamp | Percentile | User);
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
