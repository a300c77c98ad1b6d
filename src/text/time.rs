//! Parses and formats dates, times and timestamps in the fixed layout `yyyy-MM-dd HH:mm:ss.fffffffff`. Other
//! layouts in input files are the job of `format::times`.

use std::io::Write;

use arrow::datatypes::TimeUnit;

use super::{civil_from_days, days_from_civil, days_in_month};

const DAY: i64 = 86_400;

/// A timestamp of any precision, as seconds since 1970 and the nanoseconds past them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Timestamp {
    pub seconds: i64,
    pub nanos: u32,
}

impl Timestamp {
    #[inline]
    pub fn from_unit(value: i64, unit: TimeUnit) -> Self {
        let split = |per_second: i64| Self {
            seconds: value.div_euclid(per_second),
            nanos: (value.rem_euclid(per_second) * (1_000_000_000 / per_second)) as u32,
        };
        match unit {
            TimeUnit::Second => split(1),
            TimeUnit::Millisecond => split(1_000),
            TimeUnit::Microsecond => split(1_000_000),
            TimeUnit::Nanosecond => split(1_000_000_000),
        }
    }

    /// Returns the count of `unit` since 1970, dropping any finer part. Returns `None` if the count
    /// overflows.
    #[inline]
    pub fn to_unit(self, unit: TimeUnit) -> Option<i64> {
        let join = |per_second: u32| {
            let part = self.nanos / (1_000_000_000 / per_second);
            self.seconds.checked_mul(per_second.into())?.checked_add(part.into())
        };
        match unit {
            TimeUnit::Second => join(1),
            TimeUnit::Millisecond => join(1_000),
            TimeUnit::Microsecond => join(1_000_000),
            TimeUnit::Nanosecond => join(1_000_000_000),
        }
    }

    /// Whether [`Self::to_unit`] would cut something off.
    #[inline]
    pub fn is_finer_than(self, unit: TimeUnit) -> bool {
        match unit {
            TimeUnit::Second => self.nanos > 0,
            TimeUnit::Millisecond => !self.nanos.is_multiple_of(1_000_000),
            TimeUnit::Microsecond => !self.nanos.is_multiple_of(1_000),
            TimeUnit::Nanosecond => false,
        }
    }

    /// Reads a date, a space or a `T`, and a time.
    #[inline]
    pub fn parse_either(text: &[u8]) -> Option<Self> {
        Self::parse(text, if text.get(10) == Some(&b'T') { b'T' } else { b' ' })
    }

    /// Reads a date, `separator` and a time.
    #[inline]
    pub fn parse(text: &[u8], separator: u8) -> Option<Self> {
        let (date, rest) = text.split_at_checked(10)?;
        let time = parse_time(rest.strip_prefix(&[separator])?)?;
        Some(Self { seconds: i64::from(parse_date(date)?) * DAY + time.seconds, ..time })
    }

    /// Writes the date, `separator`, and the time as [`write_time`] does.
    pub fn write(self, out: &mut Vec<u8>, separator: u8, min_digits: u8) {
        write_date(out, self.seconds.div_euclid(DAY));
        out.push(separator);
        write_time(out, self, min_digits);
    }
}

#[inline]
fn number<const N: usize>(digits: [u8; N]) -> Option<u32> {
    let value = digits.iter().fold(0, |value, digit| value * 10 + u32::from(digit & 15));
    digits.iter().fold(true, |all, digit| all & digit.is_ascii_digit()).then_some(value)
}

/// Reads `yyyy-MM-dd` as days since 1970.
#[inline]
pub(crate) fn parse_date(text: &[u8]) -> Option<i32> {
    let &[y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1] = text else { return None };
    let (year, month, day) = (number([y0, y1, y2, y3])? as i32, number([m0, m1])?, number([d0, d1])?);
    let exists = (1..=12).contains(&month) && day > 0 && (day <= 28 || day <= days_in_month(year, month));
    exists.then(|| days_from_civil(year, month, day) as i32)
}

/// Reads `HH:mm:ss` and a fraction of up to nine digits, as that time on 1970-01-01.
#[inline]
pub(crate) fn parse_time(text: &[u8]) -> Option<Timestamp> {
    const SCALE: [u32; 9] = [100_000_000, 10_000_000, 1_000_000, 100_000, 10_000, 1_000, 100, 10, 1];
    let &[h0, h1, b':', m0, m1, b':', s0, s1, ref fraction @ ..] = text else { return None };
    let (hour, minute, second) = (number([h0, h1])?, number([m0, m1])?, number([s0, s1])?);
    let nanos = match fraction {
        [] => 0,
        &[b'.', a, b, c] => number([a, b, c])? * 1_000_000,
        [b'.', digits @ ..] if (1..=9).contains(&digits.len()) => digits
            .iter()
            .zip(SCALE)
            .map(|(&digit, scale)| Some(number([digit])? * scale))
            .sum::<Option<_>>()?,
        _ => return None,
    };
    let seconds = i64::from(hour * 3600 + minute * 60 + second);
    (hour < 24 && minute < 60 && second < 60).then_some(Timestamp { seconds, nanos })
}

/// Returns the last two decimal digits of `value` as ASCII.
#[inline]
fn two_digits(value: u32) -> [u8; 2] {
    [b'0' + (value / 10 % 10) as u8, b'0' + (value % 10) as u8]
}

/// Writes `yyyy-MM-dd`. A year that four digits cannot hold gets a sign, as in ISO 8601.
pub(super) fn write_date(out: &mut Vec<u8>, days: i64) {
    let (year, month, day) = civil_from_days(days);
    if (0..10_000).contains(&year) {
        out.extend_from_slice([two_digits(year as u32 / 100), two_digits(year as u32)].as_flattened());
    } else {
        let _ = write!(out, "{year:+05}");
    }
    let ([m0, m1], [d0, d1]) = (two_digits(month), two_digits(day));
    out.extend_from_slice(&[b'-', m0, m1, b'-', d0, d1]);
}

/// Writes the time of day, `HH:mm:ss`. The fraction loses its trailing zeros, down to `min_digits`.
pub(crate) fn write_time(out: &mut Vec<u8>, time: Timestamp, min_digits: u8) {
    let second = time.seconds.rem_euclid(DAY) as u32;
    let [[h0, h1], [m0, m1], [s0, s1]] = [second / 3600, second / 60 % 60, second % 60].map(two_digits);
    out.extend_from_slice(&[h0, h1, b':', m0, m1, b':', s0, s1]);
    if time.nanos > 0 || min_digits > 0 {
        out.push(b'.');
    }
    let (mut rest, mut written) = (time.nanos, 0);
    while rest > 0 || written < min_digits.min(9) {
        out.push(b'0' + (rest / 100_000_000) as u8);
        (rest, written) = (rest % 100_000_000 * 10, written + 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timestamps_round_trip_through_their_unit() {
        for (text, unit, min_digits) in [
            ("1969-12-31 23:59:59.5", TimeUnit::Millisecond, 0),
            ("0001-01-01 00:00:00.000", TimeUnit::Millisecond, 3),
            ("9999-12-31 23:59:59.999999", TimeUnit::Microsecond, 0),
            ("2024-02-29 10:15:30.000000001", TimeUnit::Nanosecond, 3),
            ("2024-02-29 10:15:30", TimeUnit::Nanosecond, 0),
        ] {
            let value = Timestamp::parse(text.as_bytes(), b' ').unwrap().to_unit(unit).unwrap();
            let mut out = Vec::new();
            Timestamp::from_unit(value, unit).write(&mut out, b' ', min_digits);
            assert_eq!(str::from_utf8(&out), Ok(text));
        }
    }

    #[test]
    fn impossible_timestamps_are_refused() {
        for text in
            ["2023-02-29 00:00:00", "2024-13-01 00:00:00", "2024-01-01 00:60:00", "2024-01-01T00:00:00"]
        {
            assert_eq!(Timestamp::parse(text.as_bytes(), b' '), None, "{text}");
        }
        assert_eq!(
            Timestamp::parse(b"2300-01-01 00:00:00", b' ').unwrap().to_unit(TimeUnit::Nanosecond),
            None
        );
    }
}
