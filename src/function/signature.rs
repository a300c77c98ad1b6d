//! Checks the arguments of an aggregate function, and derives its result type.

use super::aggregate::{AggregateCall, names, percentages};
use super::{Expr, ExprNode, FunctionRegistry};
use crate::error::{Error, Result};
use crate::types::{Kind, Type};

impl FunctionRegistry {
    /// Whether a name, in any letter case, is an aggregate or a function that needs `OVER`.
    pub fn is_aggregate(&self, name: &str) -> bool {
        let name = canonical(name);
        names().any(|known| known == name)
    }

    /// Checks and types a call of a function for which [`Self::is_aggregate`] holds.
    pub fn aggregate(
        &self,
        name: &str,
        args: Vec<Expr>,
        distinct: bool,
        filter: Option<Expr>,
    ) -> Result<AggregateCall> {
        let name = canonical(name);
        let (mut args, ty) = self.signature(&name, args)?;
        if let Some(filter) = filter.as_ref().filter(|filter| filter.ty.kind != Kind::Boolean) {
            return Err(Error::invalid(format!("FILTER needs a BOOLEAN, not {}", filter.ty.kind)));
        }
        if distinct && args.is_empty() {
            return Err(Error::invalid(format!("{name}(DISTINCT ...) needs an argument")));
        }
        if distinct && name == "PERCENTILE" && args.len() > 2 {
            return Err(Error::invalid("PERCENTILE cannot take both DISTINCT and a frequency"));
        }
        if name == "COUNT" && !distinct {
            args.retain(|arg| !matches!(&arg.node, ExprNode::Literal(value) if !value.is_null()));
        }
        let distinct = distinct && !matches!(name.as_str(), "MIN" | "MAX");
        let call = AggregateCall { name, args, distinct, filter, ty };
        if call.is_positional() && (call.distinct || call.filter.is_some()) {
            return Err(Error::invalid(format!("{} takes neither DISTINCT nor FILTER", call.name)));
        }
        Ok(call)
    }

    /// The arguments as the accumulators take them, with the optional ones filled in, and the result type.
    fn signature(&self, name: &str, args: Vec<Expr>) -> Result<(Vec<Expr>, Type)> {
        let cast = |expr: &Expr, kind: Kind| self.cast(expr.clone(), &kind.nullable());
        let ty = match (name, &args[..]) {
            ("COUNT", [] | [_]) | ("ROW_NUMBER" | "RANK" | "DENSE_RANK", []) => Kind::BigInt.not_null(),
            ("CUME_DIST" | "PERCENT_RANK", []) => Kind::Double.not_null(),
            ("NTILE", [tiles]) => {
                count(name, "number of tiles", tiles, 1).map(|_| Kind::BigInt.not_null())?
            }
            ("SUM" | "SUM0", [x]) if x.ty.kind.is_numeric() => {
                Type { kind: widened(&x.ty.kind, 0), nullable: name == "SUM" }
            }
            ("AVG" | "VAR_POP" | "VAR_SAMP" | "STDDEV_POP" | "STDDEV_SAMP", [x])
                if x.ty.kind.is_numeric() =>
            {
                widened(&x.ty.kind, 6).nullable()
            }
            ("MIN" | "MAX", [x]) if !matches!(x.ty.kind, Kind::Map(..) | Kind::Multiset(_)) => {
                x.ty.with_nullable(true)
            }
            ("FIRST_VALUE" | "LAST_VALUE" | "SINGLE_VALUE", [x]) => x.ty.with_nullable(true),
            ("ARRAY_AGG", [x]) => Kind::Array(Box::new(x.ty.clone())).nullable(),
            ("COLLECT", [x]) => Kind::Multiset(Box::new(x.ty.clone())).not_null(),
            ("LISTAGG", [x]) => return self.signature(name, vec![x.clone(), Expr::string(",")]),
            ("LISTAGG", [x, separator]) if separator.ty.kind.is_string() => {
                let args = vec![cast(x, Kind::STRING)?, constant(name, "separator", separator.clone())?];
                return Ok((args, Kind::STRING.nullable()));
            }
            // Each row becomes a JSON text of its own, and the accumulator splices them.
            ("JSON_ARRAYAGG", [_, _]) => {
                return Ok((vec![self.call("JSON_ARRAY", args)?], Kind::STRING.not_null()));
            }
            ("JSON_OBJECTAGG", [_, key, _]) if key.ty.kind.is_string() => {
                let member = self.call("ROW", vec![key.clone(), self.call("JSON_OBJECT", args)?])?;
                return Ok((vec![member], Kind::STRING.not_null()));
            }
            ("PERCENTILE", [x, share, frequency @ ..])
                if x.ty.kind.is_numeric()
                    && frequency.len() <= 1
                    && frequency.iter().all(|frequency| frequency.ty.kind.is_integer()) =>
            {
                let kind = match share.ty.kind {
                    Kind::Array(_) => Kind::Array(Box::new(Kind::Double.nullable())),
                    _ => Kind::Double,
                };
                let mut args = vec![cast(x, Kind::Double)?, cast(share, kind.clone())?];
                percentages(&args[1])?;
                args.extend(frequency.first().map(|frequency| cast(frequency, Kind::BigInt)).transpose()?);
                return Ok((args, kind.nullable()));
            }
            ("LAG" | "LEAD", [x, rest @ ..]) if rest.len() <= 2 => {
                let offset = rest.first().map_or(Ok(1), |offset| count(name, "offset", offset, 0))?;
                let default = rest.get(1).cloned().unwrap_or_else(|| Expr::null(x.ty.kind.clone()));
                // A longer default than a CHAR or VARCHAR holds is kept whole.
                let kind = if x.ty.kind.is_string() { Kind::STRING } else { x.ty.kind.clone() };
                let ty = x.ty.with_nullable(x.ty.nullable || default.ty.nullable);
                let offset = Expr::bigint(offset);
                return Ok((vec![x.clone(), offset, cast(&default, kind)?], ty));
            }
            _ => {
                let types: Vec<String> = args.iter().map(|arg| arg.ty.kind.to_string()).collect();
                return Err(Error::invalid(format!("cannot apply {name} to ({})", types.join(", "))));
            }
        };
        Ok((args, ty))
    }
}

/// Totals of decimals have full precision. Other numbers keep their type.
fn widened(kind: &Kind, least_scale: u8) -> Kind {
    match kind {
        Kind::Decimal(_, scale) => Kind::Decimal(38, least_scale.max(*scale)),
        other => other.clone(),
    }
}

fn constant(name: &str, what: &str, expr: Expr) -> Result<Expr> {
    match &expr.node {
        ExprNode::Literal(value) if !value.is_null() => Ok(expr),
        _ => Err(Error::invalid(format!("the {what} of {name} must be a constant, and not NULL"))),
    }
}

fn count(name: &str, what: &str, expr: &Expr, least: i64) -> Result<i64> {
    let count = expr.as_i64().filter(|&count| expr.ty.kind.is_integer() && count >= least);
    count.ok_or_else(|| {
        Error::invalid(format!("the {what} of {name} must be a constant integer from {least} up"))
    })
}

fn canonical(name: &str) -> String {
    match name.to_uppercase().as_str() {
        "$SUM0" => "SUM0",
        "STDDEV" => "STDDEV_SAMP",
        "VARIANCE" => "VAR_SAMP",
        other => other,
    }
    .to_owned()
}
