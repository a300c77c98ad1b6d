//! Rewrites variances and standard deviations in `OVER` and `MATCH_RECOGNIZE` in terms of `SUM` and `COUNT`.
//! Flink computes them that way there, and rounds each step to the result's type. The rounding changes the
//! result for integers and decimals, so only those are rewritten.

use crate::error::Result;
use crate::function::{AggregateCall, AggregateFunction, Expr, FunctionRegistry};
use crate::types::Kind;

/// Returns the value of `call`, rewritten if it is such a variance or standard deviation. `column` adds one
/// aggregate call to the caller's operator, and returns an expression for its result.
pub(super) fn from_sums(
    functions: &FunctionRegistry,
    call: AggregateCall,
    mut column: impl FnMut(AggregateCall) -> Result<Expr>,
) -> Result<Expr> {
    use AggregateFunction::{StddevPop, StddevSamp, VarPop, VarSamp};
    let is_spread = !call.distinct && matches!(call.function, VarPop | VarSamp | StddevPop | StddevSamp);
    let ty = match &call.ty.kind {
        kind if is_spread && kind.is_integer() => Kind::BigInt.nullable(),
        Kind::Decimal(..) if is_spread => call.ty.clone(),
        _ => return column(call),
    };
    let apply =
        |name, a: &Expr, b: &Expr| functions.cast(functions.call(name, vec![a.clone(), b.clone()])?, &ty);
    let divide = |a: &Expr, b: &Expr| apply("/", a, &apply("NULLIF", b, &Expr::bigint(0))?);
    let mut total =
        |name, x: &Expr| column(functions.aggregate(name, vec![x.clone()], false, call.filter.clone())?);

    let x = functions.cast(call.args[0].clone(), &ty)?;
    let (count, sum, squares) = (total("COUNT", &x)?, total("SUM", &x)?, total("SUM", &apply("*", &x, &x)?)?);
    let deviations = apply("-", &squares, &divide(&apply("*", &sum, &sum)?, &count)?)?;
    let freedom = apply("-", &count, &Expr::bigint(matches!(call.function, VarSamp | StddevSamp).into()))?;
    let mut spread = divide(&deviations, &freedom)?;
    if matches!(call.function, StddevPop | StddevSamp) {
        spread = functions.call("SQRT", vec![spread])?;
    }
    functions.cast(spread, &call.ty)
}
