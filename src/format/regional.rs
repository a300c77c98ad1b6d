//! Numbers and dates as spreadsheets write them, which differs from country to country.
//!
//! The CSV parser calls this module to rewrite such a cell in the standard form. It does so only if the cell
//! has one possible meaning, or if an option or the file's first rows show which one is meant.
//!
//! ```text
//! 1,234.5   is 1234.5, since the comma can only separate thousands
//! 1,234     is 1234 or 1.234, and is rejected unless the decimal separator is known
//! ```

use std::ops::RangeInclusive;

use crate::text::parse_date;

/// What a table's options and a file's first rows say about how numbers and dates are written.
#[derive(Clone, Copy, Default)]
pub(super) struct RegionalFormat {
    /// The decimal separator that `csv.decimal-separator` sets.
    pub point: Option<char>,
    /// The decimal separator that the file's first rows show.
    pub shown_point: Option<char>,
    /// Whether the first rows leave it open if the point in `1.234` starts a fraction or separates thousands.
    pub points_are_unclear: bool,
    /// Whether the day comes before the month in dates, if the first rows show that.
    pub day_first: Option<bool>,
}

impl RegionalFormat {
    /// Whether a number in the standard form, such as `1.234`, could mean something else in this file.
    pub fn is_point_ambiguous(self) -> bool {
        self.point.or(self.shown_point).map_or(self.points_are_unclear, |point| point == ',')
    }

    /// Rewrites a number in the standard form. On failure it returns a hint for the user, if an option would
    /// help.
    pub fn number(self, cell: &str) -> Result<String, Option<String>> {
        if let Some(point) = self.point {
            return number(cell, point).ok_or(None);
        }
        let advice = "set 'csv.decimal-separator' to '.' for the first, or to ',' for the second";
        let commas = self.shown_point == Some(',');
        match (number(cell, '.'), number(cell, ',')) {
            (_, Some(comma)) if commas && (cell.contains(',') || !self.points_are_unclear) => Ok(comma),
            (Some(point), Some(comma)) if point != comma && self.shown_point != Some('.') => {
                Err(Some(format!("it could be {point} or {comma}: {advice}")))
            }
            (Some(point), _) => Ok(point),
            (None, Some(comma)) if commas => Ok(comma),
            // The option is not suggested for a file with decimal points, where it would turn 1.234 into
            // 1234.
            (None, Some(_)) if self.shown_point.is_none() => Err(Some(
                "if every number has a decimal comma, so that 1.234 means 1234, set 'csv.decimal-separator' = ','"
                    .to_owned(),
            )),
            (None, _) => Err(None),
        }
    }
}

fn are_digits(text: &str, count: RangeInclusive<usize>) -> bool {
    count.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Rewrites a number in the standard form, if it is valid with `point` as its decimal separator. Its
/// thousands may be separated.
pub(super) fn number(cell: &str, point: char) -> Option<String> {
    let unsigned = cell.strip_prefix(['-', '\u{2212}']);
    let (sign, unsigned) =
        unsigned.map_or(("", cell.strip_prefix('+').unwrap_or(cell)), |unsigned| ("-", unsigned));
    if matches!(unsigned, "NaN" | "Infinity") {
        return Some(cell.to_owned());
    }
    let (digits, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (whole, fraction) = digits.split_once(point).unwrap_or((digits, ""));
    let plain = match whole.chars().find(|c| !c.is_ascii_digit()) {
        None => whole.to_owned(),
        Some(mark @ (',' | '.' | '\'' | ' ' | '\u{a0}' | '\u{202f}')) => {
            let (first, rest) = whole.split_once(mark)?;
            let grouped = are_digits(first, 1..=3) && rest.split(mark).all(|group| are_digits(group, 3..=3));
            (grouped && !first.starts_with('0')).then(|| whole.replace(mark, ""))?
        }
        Some(_) => return None,
    };
    let spelt = format!("{sign}{plain}{}{fraction}{exponent}", if fraction.is_empty() { "" } else { "." });
    (are_digits(fraction, 0..=usize::MAX) && spelt.parse::<f64>().is_ok()).then_some(spelt)
}

/// Turns `12.0` into `12`. Data frame libraries write integers that way in a column that has missing values.
pub(super) fn without_zero_fraction(mut number: String) -> String {
    if let Some((whole, fraction)) = number.split_once('.')
        && fraction.bytes().all(|digit| digit == b'0')
    {
        number.truncate(whole.len());
    }
    number
}

/// Rewrites a date such as `31.12.2024` as `2024-12-31`. The year must come last and have four digits. Any
/// time that follows is kept as it is.
pub(super) fn date(cell: &str, day_first: bool) -> Option<String> {
    let (date, time) = cell.split_at(cell.find([' ', 'T']).unwrap_or(cell.len()));
    let mark = date.chars().find(|c| matches!(c, '/' | '.' | '-'))?;
    let [year, month, day] = match date.split(mark).collect::<Vec<_>>()[..] {
        [_, _, year] if year.len() != 4 => return None,
        [day, month, year] if day_first => [year, month, day],
        [month, day, year] => [year, month, day],
        _ => return None,
    };
    let date = format!("{year}-{month:0>2}-{day:0>2}");
    parse_date(date.as_bytes()).map(|_| date + time)
}
