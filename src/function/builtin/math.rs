//! The mathematical functions. Most compute in `DOUBLE`. `ABS`, `SIGN` and the rounding functions are exact
//! for integers and decimals.

use std::f64::consts::{E, PI};

use crate::error::Result;
use crate::function::argument::Param;
use crate::function::call::{Builtin, CallBuilder};
use crate::function::decimal::{
    MAX_PRECISION, Rounding, from_double, precision_and_scale, rescale, to_double,
};
use crate::function::expr::Expr;
use crate::function::kernel::Kernel;
use crate::types::Kind;

pub(super) const ALL: &[Builtin] = &[
    ("PI", |c| c.returns(Kind::Double, rows!(|| PI))),
    ("E", |c| c.returns(Kind::Double, rows!(|| E))),
    ("SQRT", |c| real(c, f64::sqrt)),
    ("EXP", |c| real(c, f64::exp)),
    ("LN", |c| real(c, f64::ln)),
    ("LOG10", |c| real(c, f64::log10)),
    ("LOG2", |c| real(c, |x| x.ln() / 2f64.ln())),
    ("LOG", |c| match c.args.len() {
        1 => real(c, f64::ln),
        _ => c.returns(Kind::Double, rows!(|base: f64, x: f64| x.ln() / base.ln())),
    }),
    ("POWER", |c| c.returns(Kind::Double, rows!(|base: f64, exponent: f64| base.powf(exponent)))),
    ("SIN", |c| real(c, f64::sin)),
    ("COS", |c| real(c, f64::cos)),
    ("TAN", |c| real(c, f64::tan)),
    ("COT", |c| real(c, |x| 1.0 / x.tan())),
    ("ASIN", |c| real(c, f64::asin)),
    ("ACOS", |c| real(c, f64::acos)),
    ("ATAN", |c| real(c, f64::atan)),
    ("ATAN2", |c| c.returns(Kind::Double, rows!(|y: f64, x: f64| y.atan2(x)))),
    ("SINH", |c| real(c, f64::sinh)),
    ("COSH", |c| real(c, f64::cosh)),
    ("TANH", |c| real(c, f64::tanh)),
    ("DEGREES", |c| real(c, f64::to_degrees)),
    ("RADIANS", |c| real(c, f64::to_radians)),
    ("ABS", |c| match c.kinds()? {
        [kind @ (Kind::Months | Kind::Millis)] => {
            c.returns_unchecked(kind, rows!(|span: i64| span.wrapping_abs()))
        }
        [kind] => by_type(c, kind, rows!(|x: f64| x.abs()), |_| rows!(|digits: i128| digits.abs())),
    }),
    ("SIGN", |c| {
        let [kind] = c.kinds()?;
        let exact = |scale| rows!(|digits: i128| rescale(digits.signum(), 0, scale, Rounding::Nearest));
        by_type(c, kind, rows!(|x: f64| if x == 0.0 { x } else { x.signum() }), exact)
    }),
    ("FLOOR", |c| whole(c, Rounding::Floor, f64::floor)),
    ("CEIL", |c| whole(c, Rounding::Ceiling, f64::ceil)),
    ("CEILING", |c| whole(c, Rounding::Ceiling, f64::ceil)),
    ("ROUND", |c| round(c, Rounding::Nearest)),
    ("TRUNCATE", |c| round(c, Rounding::TowardZero)),
];

fn real(c: CallBuilder, function: fn(f64) -> f64) -> Result<Expr> {
    c.returns(Kind::Double, rows!(|x: f64| function(x)))
}

/// Finishes a call with the `float` or the `exact` kernel, depending on the first argument's type. `exact` is
/// used for integers and decimals, and is given their scale.
fn by_type(c: CallBuilder, result: Kind, float: Kernel, exact: impl FnOnce(i64) -> Kernel) -> Result<Expr> {
    let kind = c.kind(0)?;
    c.require(kind.is_numeric())?;
    c.returns_unchecked(result, precision_and_scale(&kind).map_or(float, |(_, scale)| exact(scale.into())))
}

fn whole(c: CallBuilder, rounding: Rounding, function: fn(f64) -> f64) -> Result<Expr> {
    let kind = match c.kinds()? {
        [Kind::Decimal(precision, _)] => Kind::Decimal(precision, 0),
        [kind] => kind,
    };
    by_type(c, kind, rows!(|x: f64| function(x)), |scale| {
        rows!(|digits: i128| rescale(digits, scale, 0, rounding))
    })
}

fn round(c: CallBuilder, rounding: Rounding) -> Result<Expr> {
    let c = c.default(1, 0).check_args(&[Param::Any, Param::Integer])?;
    let kind = match (c.kind(0)?, c.args[1].as_i64()) {
        (Kind::Decimal(precision, scale), Some(places)) if places < scale.into() => {
            let places = places.max(0) as u8;
            Kind::Decimal((precision - scale + 1 + places).min(MAX_PRECISION), places)
        }
        (kind, _) => kind,
    };
    let result_scale = precision_and_scale(&kind).map_or(0, |(_, scale)| scale.into());
    let float = rows!(|x: f64, places: i64| match from_double(x) {
        Some((digits, scale)) if places < scale =>
            to_double(rescale(digits, scale, places, rounding)?, places.max(-400)),
        // Flink rounds by way of a decimal, which has no negative zero. Adding 0.0 removes that sign.
        _ => Some(x + 0.0),
    });
    by_type(c, kind, float, |scale| {
        rows!(|digits: i128, places: i64| {
            let places = places.min(scale);
            rescale(rescale(digits, scale, places, rounding)?, places, result_scale, rounding)
        })
    })
}
