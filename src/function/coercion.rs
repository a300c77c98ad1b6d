//! The rules for implicit conversion: which types can be mixed without a `CAST` and what type results, and
//! which types can be stored in which.

use super::decimal::{MAX_PRECISION, precision_and_scale};
use crate::error::{Error, Result};
use crate::types::{Field, Kind, Type};

/// Returns the type to which all of `types` convert, as the branches of a `CASE` or a `UNION` must. It is
/// nullable if any of them is.
pub(crate) fn common_type(types: &[Type]) -> Result<Type> {
    let first = types.first().cloned().unwrap_or(Kind::Null.nullable());
    types.iter().try_fold(first, |all, next| {
        common(&all, next).ok_or_else(|| {
            Error::invalid(format!("{} and {} have no common type", all.kind, next.kind))
                .hint("CAST one to the type of the other")
        })
    })
}

fn common(a: &Type, b: &Type) -> Option<Type> {
    Some(Type { kind: common_kind(&a.kind, &b.kind)?, nullable: a.nullable || b.nullable })
}

/// Returns the type to which both `a` and `b` convert implicitly, if there is one.
pub(super) fn common_kind(a: &Kind, b: &Kind) -> Option<Kind> {
    use Kind::*;
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (Char(m) | VarChar(m), Char(n) | VarChar(n)) => VarChar(*m.max(n)),
        (Binary(m) | VarBinary(m), Binary(n) | VarBinary(n)) => VarBinary(*m.max(n)),
        (Time(m), Time(n)) => Time(*m.max(n)),
        (Timestamp(m), Timestamp(n)) => Timestamp(*m.max(n)),
        (Timestamp(m) | TimestampLtz(m), Timestamp(n) | TimestampLtz(n)) => TimestampLtz(*m.max(n)),
        (Array(a), Array(b)) => Array(common(a, b)?.into()),
        (Multiset(a), Multiset(b)) => Multiset(common(a, b)?.into()),
        (Map(k1, v1), Map(k2, v2)) => Map(common(k1, k2)?.into(), common(v1, v2)?.into()),
        (Row(a), Row(b)) if a.len() == b.len() => {
            let fields = a.iter().zip(b).map(|(a, b)| Some(Field::new(&a.name, common(&a.ty, &b.ty)?)));
            Row(fields.collect::<Option<_>>()?)
        }
        (Float, other) | (other, Float) if other.is_integer() => Float,
        (Float | Double, other) | (other, Float | Double) if other.is_numeric() => Double,
        _ => {
            let ((p1, s1), (p2, s2)) = (precision_and_scale(a)?, precision_and_scale(b)?);
            if a.is_integer() && b.is_integer() {
                return Some(if p1 > p2 { a } else { b }.clone());
            }
            // If both do not fit into the largest precision, the whole digits are kept and the fraction is
            // cut.
            let whole = (p1 - s1).max(p2 - s2);
            let scale = s1.max(s2).min(MAX_PRECISION - whole);
            Decimal(whole + scale, scale)
        }
    })
}

/// Returns whether `from` converts to `to` without a `CAST`, in an `INSERT` or as an argument of a user's
/// function.
pub(super) fn is_assignable(from: &Kind, to: &Kind) -> bool {
    use Kind::*;
    match (from, to) {
        (Array(a), Array(b)) | (Multiset(a), Multiset(b)) => is_assignable(&a.kind, &b.kind),
        (Map(k1, v1), Map(k2, v2)) => is_assignable(&k1.kind, &k2.kind) && is_assignable(&v1.kind, &v2.kind),
        (Row(a), Row(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_assignable(&a.ty.kind, &b.ty.kind))
        }
        (_, Decimal(..)) if from.is_numeric() => true,
        (Decimal(..), Float) | (Timestamp(_), Date | Time(_)) => true,
        _ if from.is_numeric() => common_kind(from, to).as_ref() == Some(to),
        _ => *from == Null || (*to != Null && common_kind(from, to).is_some()),
    }
}
