//! Parses and formats integers and floating-point numbers as Java does.

use std::fmt::UpperExp;
use std::io::Write;
use std::str::FromStr;

/// Trims both ends as Java's `String.trim` does, which removes ASCII control characters as well as spaces.
#[inline]
pub(crate) fn trim(mut text: &[u8]) -> &[u8] {
    while let [..=b' ', rest @ ..] | [rest @ .., ..=b' '] = text {
        text = rest;
    }
    text
}

/// Parses an optional sign and digits, with no space around them, as Java's `Long.parseLong` does.
#[inline]
pub(crate) fn parse_integer(text: &[u8]) -> Option<i64> {
    lexical_core::parse(text).ok()
}

#[inline]
pub(super) fn write_integer(out: &mut Vec<u8>, value: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// Parses a float as Java's `Double.parseDouble` and `Float.parseFloat` do, except that it rejects
/// hexadecimal.
pub(crate) fn parse_float<F: FromStr>(text: &[u8]) -> Option<F> {
    let text = trim(text);
    let number = match text.strip_prefix(b"-").or(text.strip_prefix(b"+")).unwrap_or(text) {
        b"NaN" | b"Infinity" | [.., b'0'..=b'9' | b'.'] => text,
        [.., b'0'..=b'9' | b'.', b'd' | b'D' | b'f' | b'F'] => &text[..text.len() - 1],
        _ => return None,
    };
    str::from_utf8(number).ok()?.parse().ok()
}

/// Returns the digits before a number's exponent, without its point and without the zeros at either end.
pub(crate) fn significant_digits(text: &[u8]) -> impl Iterator<Item = &u8> {
    let mantissa = text.split(|byte| matches!(byte, b'e' | b'E')).next().unwrap_or(text);
    let counts = |byte: &u8| matches!(byte, b'1'..=b'9');
    let start = mantissa.iter().position(counts).unwrap_or(0);
    let end = mantissa.iter().rposition(counts).map_or(0, |last| last + 1);
    mantissa[start..end].iter().filter(|byte| byte.is_ascii_digit())
}

/// Writes a float as Java's `Double.toString` or `Float.toString` does.
pub(crate) fn write_float<F: Copy + Into<f64> + UpperExp + zmij::Float>(out: &mut Vec<u8>, value: F) {
    let wide: f64 = value.into();
    let size = wide.abs();
    if size == 0.0 || (1e-3..1e7).contains(&size) {
        out.extend_from_slice(zmij::Buffer::new().format_finite(value).as_bytes());
    } else if wide.is_nan() {
        out.extend_from_slice(b"NaN");
    } else if wide.is_infinite() {
        out.extend_from_slice(if wide < 0.0 { b"-Infinity" } else { b"Infinity" });
    } else if size.fract() == 0.0 && size < i64::MAX as f64 {
        write_whole(
            out,
            wide as i64,
            if size_of::<F>() == 4 { f32::MANTISSA_DIGITS } else { f64::MANTISSA_DIGITS },
        );
    } else {
        let start = out.len();
        let _ = write!(out, "{value:E}");
        if !out[start..].contains(&b'.') {
            out.truncate(start);
            let _ = write!(out, "{value:.1E}");
        }
    }
}

/// Writes a large whole number with an exponent. Java 17 does not look for the shortest text of such a
/// number. It rounds off only the digits that lie within a quarter of the float's last bit.
fn write_whole(out: &mut Vec<u8>, value: i64, mantissa_bits: u32) {
    let size = value.unsigned_abs();
    let unit = 10u64.pow((1u64 << size.ilog2().saturating_sub(mantissa_bits + 1)).ilog10());
    let mut buffer = itoa::Buffer::new();
    let (first, rest) = buffer.format((size + unit / 2) / unit * unit).split_at(1);
    let fraction = &rest[..rest.trim_end_matches('0').len().max(1)];
    let _ = write!(out, "{}{first}.{fraction}E{}", if value < 0 { "-" } else { "" }, rest.len());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spelt(write: impl FnOnce(&mut Vec<u8>)) -> String {
        let mut out = Vec::new();
        write(&mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn floats_are_spelt_as_in_java() {
        let doubles =
            "0.0 -0.0 100.0 0.001 9.9E-4 9999999.5 1.0E7 -1.2E7 1.23456785E7 1.0E20 4.9E-324 NaN -Infinity";
        for text in doubles.split(' ') {
            assert_eq!(spelt(|out| write_float(out, parse_float::<f64>(text.as_bytes()).unwrap())), text);
        }
        for text in "0.1 0.001 1.6777216E7 1.23456792E8 1.0E10 3.4028235E38 1.4E-45".split(' ') {
            assert_eq!(spelt(|out| write_float(out, parse_float::<f32>(text.as_bytes()).unwrap())), text);
        }
    }

    #[test]
    fn only_javas_numbers_are_read() {
        for (text, value) in [(" 1.5\t", 1.5), ("+.5", 0.5), ("2.", 2.0), ("1e2d", 100.0), ("3F", 3.0)] {
            assert_eq!(parse_float(text.as_bytes()), Some(value), "{text}");
        }
        for text in ["", ".", "inf", "nan", "infinity", "1e", "1 2", "--1", "f"] {
            assert_eq!(parse_float::<f64>(text.as_bytes()), None, "{text}");
        }
        assert_eq!(parse_integer(b"+007"), Some(7));
        for text in ["", "-", "+", " 1", "1.0", "9223372036854775808"] {
            assert_eq!(parse_integer(text.as_bytes()), None, "{text}");
        }
    }
}
