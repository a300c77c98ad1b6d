//! Parses integers, dates and times from strings as `CAST` does, which accepts more forms than the formats
//! do. Each function returns `None` for a text that it cannot parse.

use super::temporal::DAY;
use crate::text::{self, Timestamp, days_from_civil, days_in_month};

/// Parses an integer that must fit into `bits` bits. A fraction is cut off.
pub(super) fn integer(text: &str, bits: u32) -> Option<i64> {
    let text = text.trim_matches(' ');
    let value = match text.split_once('.') {
        None => text::parse_integer(text.as_bytes())?,
        Some((_, fraction)) if !fraction.bytes().all(|byte| byte.is_ascii_digit()) => return None,
        Some(("" | "+" | "-", _)) => 0,
        Some((whole, _)) => text::parse_integer(whole.as_bytes())?,
    };
    matches!(value >> (bits - 1), 0 | -1).then_some(value)
}

/// Parses up to three separated numbers, and returns them with their count. Absent ones are set to `missing`.
fn parts(text: &str, separator: char, missing: u32) -> Option<([u32; 3], usize)> {
    let (mut numbers, mut count) = ([missing; 3], 0);
    for part in text.split(separator) {
        *numbers.get_mut(count)? = part.parse().ok()?;
        count += 1;
    }
    Some((numbers, count))
}

fn midnight([year, month, day]: [u32; 3]) -> Option<Timestamp> {
    let exists =
        year <= 9999 && (1..=12).contains(&month) && (1..=days_in_month(year as i32, month)).contains(&day);
    exists.then(|| Timestamp { seconds: days_from_civil(year as i32, month, day) * DAY, nanos: 0 })
}

/// Parses `y`, `y-M` or `y-M-d`, and ignores anything after a space.
pub(super) fn date(text: &str) -> Option<Timestamp> {
    midnight(parts(text.trim_matches(' ').split(' ').next()?, '-', 1)?.0)
}

/// Parses `H`, `H:m` or `H:m:s`, with a fraction of up to nine digits.
pub(super) fn time(text: &str) -> Option<Timestamp> {
    let (clock, fraction) = text.trim_matches(' ').split_once('.').unwrap_or((text.trim_matches(' '), ""));
    let ([hour, minute, second], _) = parts(clock, ':', 0)?;
    let mut digits = fraction.chars().chain(std::iter::repeat('0')).take(9);
    let nanos = digits.try_fold(0, |nanos, digit| Some(nanos * 10 + digit.to_digit(10)?))?;
    (hour < 24 && minute < 60 && second < 60 && fraction.len() <= 9)
        .then(|| Timestamp { seconds: (hour * 3600 + minute * 60 + second).into(), nanos })
}

/// Parses `yyyy-M-d`, optionally followed by `H:m:s` and a fraction.
pub(crate) fn timestamp(text: &str) -> Option<Timestamp> {
    Timestamp::parse(text.as_bytes(), b' ').or_else(|| {
        let (date, clock) = text.split_once(' ').unwrap_or((text, "0:0:0"));
        let (date, 3) = parts(date, '-', 1)? else { return None };
        let date = midnight(date)?;
        let end_of_day = (clock == "24:00:00").then_some(Timestamp { seconds: DAY, nanos: 0 });
        let time = time(clock)
            .or(end_of_day)
            .filter(|_| clock.matches(':').count() == 2 && text.find('-') == Some(4))?;
        Some(Timestamp { seconds: date.seconds + time.seconds, ..time })
    })
}
