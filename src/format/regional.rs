//! Numbers and dates as spreadsheets spell them, which differs from country to country.
//!
//! A cell is put in the usual spelling only if it has one reading, or its file has shown which.

use std::ops::RangeInclusive;

use crate::text::parse_date;

/// What a table's options and a file's first rows say.
#[derive(Clone, Copy, Default)]
pub(super) struct RegionalFormat {
    /// `csv.decimal-separator`.
    pub point: Option<char>,
    pub shown_point: Option<char>,
    pub points_are_unclear: bool,
    pub day_first: Option<bool>,
}

impl RegionalFormat {
    /// Whether a number that is spelt the usual way could mean something else.
    pub fn is_point_ambiguous(self) -> bool {
        self.point.or(self.shown_point).map_or(self.points_are_unclear, |point| point == ',')
    }

    /// The usual spelling, or else what would settle its reading, if anything.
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
            // In a file of decimal points that option would turn each 1.234 into 1234.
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

/// Reads a number whose fraction follows `point`, and whose thousands may be set apart.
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

/// `12.0` is how data frames write the integers of a column that has gaps.
pub(super) fn without_zero_fraction(mut number: String) -> String {
    if let Some((whole, fraction)) = number.split_once('.')
        && fraction.bytes().all(|digit| digit == b'0')
    {
        number.truncate(whole.len());
    }
    number
}

/// Reads a date of three numbers, the last of which is a year of four digits. A time may follow it.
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
