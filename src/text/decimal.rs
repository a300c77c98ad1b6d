//! Parses and formats decimals as Java's `BigDecimal` does.
//!
//! A decimal is passed around as its unscaled value: `12.30` in a `DECIMAL(5, 2)` is the integer 1230.

use super::number::{parse_integer, write_integer};

/// The error for a text that is not a decimal number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct BadDecimal;

/// Parses a decimal, and returns its unscaled value, rounded half up. Returns `Ok(None)` for a number that
/// does not fit the precision.
pub(crate) fn parse_decimal(text: &[u8], precision: u8, scale: u8) -> Result<Option<i128>, BadDecimal> {
    Ok(parse_rounded(text, precision, scale)?.map(|(unscaled, _)| unscaled))
}

/// Works like [`parse_decimal`], and also returns whether the rounding changed the value.
#[inline]
pub(crate) fn parse_rounded(
    text: &[u8],
    precision: u8,
    scale: u8,
) -> Result<Option<(i128, bool)>, BadDecimal> {
    fn digits(text: &[u8]) -> (&[u8], &[u8]) {
        text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
    }
    let (whole, rest) = digits(text.strip_prefix(b"-").or(text.strip_prefix(b"+")).unwrap_or(text));
    let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), digits);
    let exponent = match rest {
        _ if whole.is_empty() && fraction.is_empty() => None,
        [] => Some(0),
        [b'e' | b'E', exponent @ ..] => parse_integer(exponent).and_then(|n| i32::try_from(n).ok()),
        _ => None,
    };
    // This many of the text's digits stand before the point of the unscaled value.
    let kept = whole.len() as i64 + i64::from(exponent.ok_or(BadDecimal)?) + i64::from(scale);
    let mut digits = whole.iter().chain(fraction).map(|digit| i128::from(digit - b'0'));
    let mut value = 0;
    let limit = 10i128.pow(precision.into());
    let full = 10i128.pow(u32::from(precision).saturating_sub(1));
    for _ in 0..kept {
        match digits.next() {
            None if value == 0 => break,
            _ if value >= full => return Ok(None),
            digit => value = value * 10 + digit.unwrap_or(0),
        }
    }
    let next = digits.next().unwrap_or(0);
    value += i128::from(kept >= 0 && next >= 5);
    let rounded = next > 0 || digits.any(|digit| digit > 0);
    Ok((value < limit).then_some((if text[0] == b'-' { -value } else { value }, rounded)))
}

/// Writes a decimal as Java's `toPlainString` does, with every digit of the scale and no exponent.
pub(super) fn write_decimal(out: &mut Vec<u8>, unscaled: i128, scale: u8) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(unscaled.unsigned_abs()).as_bytes();
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale.into()));
    out.extend((unscaled < 0).then_some(b'-'));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.resize(out.len() + usize::from(scale) - fraction.len(), b'0');
        out.extend_from_slice(fraction);
    }
}

/// Writes a decimal as Java's `stripTrailingZeros().toString()` does, so that a hundred becomes `1E+2`.
pub(super) fn write_decimal_stripped(out: &mut Vec<u8>, mut unscaled: i128, scale: u8) {
    if unscaled == 0 {
        return out.push(b'0');
    }
    let mut scale = i64::from(scale);
    while unscaled % 10 == 0 {
        (unscaled, scale) = (unscaled / 10, scale - 1);
    }
    write_big_decimal(out, unscaled, scale);
}

/// Writes a decimal as Java's `toString` does, which uses an exponent if the scale is negative or the number
/// is less than 0.000001 in size.
pub(crate) fn write_big_decimal(out: &mut Vec<u8>, unscaled: i128, scale: i64) {
    let after_first = unscaled.unsigned_abs().checked_ilog10().unwrap_or(0);
    let exponent = i64::from(after_first) - scale;
    if scale >= 0 && exponent >= -6 {
        return write_decimal(out, unscaled, scale as u8);
    }
    write_decimal(out, unscaled, after_first as u8);
    out.extend_from_slice(if exponent < 0 { b"E" } else { b"E+" });
    write_integer(out, exponent);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_half_up_and_overflows_to_null() {
        for (text, expected) in [
            ("12.345", Some(1235)),
            ("-0.005", Some(-1)),
            ("0.0049", Some(0)),
            ("+.5e1", Some(500)),
            ("00000007.", Some(700)),
            ("9e-4", Some(0)),
            ("0e2000000000", Some(0)),
            ("1e2000000000", None),
            ("99.994", Some(9999)),
            ("99.995", None),
            ("100", None),
        ] {
            assert_eq!(parse_decimal(text.as_bytes(), 4, 2), Ok(expected), "{text}");
        }
        assert_eq!(parse_decimal(&[b'9'; 38], 38, 0), Ok(Some(10i128.pow(38) - 1)));
        assert_eq!(parse_decimal(&[b'9'; 39], 38, 0), Ok(None));
        for text in ["", "-", ".", "1e", "e1", " 1", "1.2.3", "NaN"] {
            assert_eq!(parse_decimal(text.as_bytes(), 4, 2), Err(BadDecimal), "{text}");
        }
    }

    #[test]
    fn both_spellings() {
        for (unscaled, scale, expected) in [
            (0, 2, "0.00 0"),
            (-5, 3, "-0.005 -0.005"),
            (1250, 2, "12.50 12.5"),
            (12000, 2, "120.00 1.2E+2"),
            (10, 8, "0.00000010 1E-7"),
        ] {
            let mut out = Vec::new();
            write_decimal(&mut out, unscaled, scale);
            out.push(b' ');
            write_decimal_stripped(&mut out, unscaled, scale);
            assert_eq!(str::from_utf8(&out), Ok(expected));
        }
    }
}
