//! Decimal arithmetic, with Flink's result types and the rounding of Java's `BigDecimal`.
//!
//! A decimal is held as its unscaled value, called `digits` here, and a scale: 1.50 has the digits 150 and
//! the scale 2. Intermediate results use 256 bits where 128 could overflow.

use std::io::Write;

use arrow::datatypes::{ArrowNativeTypeOp, i256};

use super::kernel::Kernel;
use crate::error::{Error, Result};
use crate::types::Kind;

pub(super) const MAX_PRECISION: u8 = 38;

/// Returns the precision and the scale of an integer or decimal type, and `None` for any other type.
pub(super) fn precision_and_scale(kind: &Kind) -> Option<(u8, u8)> {
    match *kind {
        Kind::TinyInt => Some((3, 0)),
        Kind::SmallInt => Some((5, 0)),
        Kind::Int => Some((10, 0)),
        Kind::BigInt => Some((19, 0)),
        Kind::Decimal(precision, scale) => Some((precision, scale)),
        _ => None,
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rounding {
    /// Rounds to the nearest value, and a half away from zero.
    Nearest,
    TowardZero,
    Floor,
    Ceiling,
}

fn divide<T: ArrowNativeTypeOp>(dividend: T, divisor: T, rounding: Rounding) -> T {
    let size = |value: T| if value < T::ZERO { value.neg_wrapping() } else { value };
    let (quotient, rest) = (dividend.div_wrapping(divisor), size(dividend.mod_wrapping(divisor)));
    let negative = (dividend < T::ZERO) != (divisor < T::ZERO);
    let away = match rounding {
        Rounding::Nearest => rest >= size(divisor).sub_wrapping(rest),
        Rounding::TowardZero => false,
        Rounding::Floor => negative && !rest.is_zero(),
        Rounding::Ceiling => !negative && !rest.is_zero(),
    };
    match (away, negative) {
        (false, _) => quotient,
        (true, true) => quotient.sub_wrapping(T::ONE),
        (true, false) => quotient.add_wrapping(T::ONE),
    }
}

/// Converts an unscaled value from the scale `from` to the scale `to`. Returns `None` if it overflows.
#[inline]
pub(super) fn rescale(digits: i128, from: i64, to: i64, rounding: Rounding) -> Option<i128> {
    let power = u32::try_from(to.abs_diff(from)).ok().and_then(|exponent| 10i128.checked_pow(exponent));
    match power {
        _ if digits == 0 || to == from => Some(digits),
        _ if to > from => digits.checked_mul(power?),
        Some(power) => Some(divide(digits, power, rounding)),
        None => Some(divide(digits.signum(), 10, rounding)),
    }
}

fn format_into<'a>(buffer: &'a mut [u8; 64], text: std::fmt::Arguments) -> Option<&'a str> {
    let mut rest = &mut buffer[..];
    rest.write_fmt(text).ok()?;
    let unused = rest.len();
    str::from_utf8(&buffer[..64 - unused]).ok()
}

/// Returns the digits and the scale of a double's shortest decimal form, which is what Flink rounds. Returns
/// `None` for NaN and the infinities.
pub(super) fn from_double(value: f64) -> Option<(i128, i64)> {
    let mut buffer = [0; 64];
    let (mantissa, exponent) = format_into(&mut buffer, format_args!("{value:e}"))?.split_once('e')?;
    let digits = mantissa.bytes().filter(u8::is_ascii_digit);
    let scale = digits.clone().count() as i64 - 1 - exponent.parse::<i64>().ok()?;
    let size = digits.fold(0, |size, digit| size * 10 + i128::from(digit - b'0'));
    Some((if value < 0.0 { -size } else { size }, scale))
}

/// Converts a decimal to the nearest double.
pub(super) fn to_double(digits: i128, scale: i64) -> Option<f64> {
    // Here both operands are exact, so the quotient is correctly rounded.
    if digits.unsigned_abs() < 1 << 53 && (0..=18).contains(&scale) {
        return Some(digits as i64 as f64 / 10i64.pow(scale as u32) as f64);
    }
    format_into(&mut [0; 64], format_args!("{digits}e{}", -scale))?.parse().ok()
}

fn wide(digits: i128) -> i256 {
    i256::from_i128(digits)
}

fn wide_power(exponent: u8) -> i256 {
    wide(10).wrapping_pow(exponent.into())
}

/// Returns a kernel that gives -1, 0 or 1 for two exact numbers, even if no decimal type can hold both.
pub(super) fn compare(left_scale: u8, right_scale: u8) -> Kernel {
    let (left, right) = (wide_power(right_scale), wide_power(left_scale));
    rows!(|a: i128, b: i128| (wide(a) * left).cmp(&(wide(b) * right)) as i64)
}

/// Returns `divisor`, or the error for a division by zero.
pub(super) fn nonzero<T: ArrowNativeTypeOp>(divisor: T) -> Result<T> {
    if divisor.is_zero() { Err(Error::failed("division by zero")) } else { Ok(divisor) }
}

/// Returns the result type and the kernel of `+ - * / %` on numbers of the given precisions and scales.
pub(super) fn arithmetic(operator: &str, (p1, s1): (u8, u8), (p2, s2): (u8, u8)) -> (Kind, Kernel) {
    let common = s1.max(s2);
    let (whole, exact) = match operator {
        "*" => (p1 - s1 + p2 - s2 + 1, s1 + s2),
        "/" => (p1 - s1 + s2, (s1 + p2 + 1).max(6)),
        "%" => ((p1 - s1).min(p2 - s2), common),
        _ => ((p1 - s1).max(p2 - s2) + 1, common),
    };
    // If the result needs more than 38 digits, the fraction is shortened, but not to fewer than six digits.
    let fits = whole + exact <= MAX_PRECISION;
    let scale = if fits { exact } else { MAX_PRECISION.saturating_sub(whole).max(exact.min(6)) };
    let (left, right) = (10i128.pow((common - s1).into()), 10i128.pow((common - s2).into()));
    let right = if operator == "-" { -right } else { right };
    let excess = wide_power(exact - scale);
    let round = move |digits| {
        if exact == scale { digits } else { divide(digits, excess, Rounding::Nearest) }.to_i128()
    };
    let kernel = match operator {
        "*" if fits => rows!(|a: i128, b: i128| a.wrapping_mul(b)),
        "*" => rows!(|a: i128, b: i128| round(wide(a) * wide(b))),
        "/" => {
            let shift = wide_power(scale + s2 - s1);
            rows!(try |a: i128, b: i128| {
                let b = wide(nonzero(b)?);
                Ok(wide(a).checked_mul(shift).and_then(|a| divide(a, b, Rounding::Nearest).to_i128()))
            })
        }
        "%" => {
            rows!(try |a: i128, b: i128| {
                Ok(round((wide(a) * wide(left)) % (wide(nonzero(b)?) * wide(right))))
            })
        }
        _ if fits => rows!(|a: i128, b: i128| a.wrapping_mul(left).wrapping_add(b.wrapping_mul(right))),
        _ => rows!(|a: i128, b: i128| round(wide(a) * wide(left) + wide(b) * wide(right))),
    };
    (Kind::Decimal((whole + exact).clamp(1, MAX_PRECISION), scale), kernel)
}
