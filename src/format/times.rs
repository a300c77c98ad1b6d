//! Parses dates and times in the many layouts that input files use, for the JSON and CSV formats.
//!
//! By default it accepts the common layouts that have only one possible meaning. Any other needs the option
//! `<format>.timestamp-format.pattern` or `<format>.date-format.pattern`, which [`TimeFormats::hint`]
//! suggests.
//!
//! ```text
//! 2024-03-04, 4 Mar 2024, 13/03/2024   are read by default
//! 04/03/2024                           needs a pattern, since the day or the month could be first
//! 1709510400                           needs a unit, such as 'epoch-seconds'
//! ```

use std::ops::Range;
use std::sync::Arc;

use chrono::Month;

use crate::config::{OptionReader, Zone};
use crate::error::{Error, Result};
use crate::function::TimePattern;
use crate::text::{Timestamp, days_from_civil, days_in_month, parse_decimal, trim};
use crate::types::Kind;

/// The number of seconds in a day.
pub(super) const DAY: i64 = 86_400;

/// A wall-clock time, and its offset from UTC in seconds if the text gives one.
pub(super) type ParsedTime = (Timestamp, Option<i64>);

/// How one table writes its dates and timestamps.
pub(super) struct TimeFormats {
    /// The format's name, which is the prefix of its options.
    format: &'static str,
    pub timestamp: TimeFormat,
    pub date: TimeFormat,
    /// The time zone of a `TIMESTAMP_LTZ` whose text has no offset.
    pub zone: Zone,
}

/// The value of one `*-format.pattern` option.
#[derive(Default)]
pub(super) enum TimeFormat {
    /// No option is set, so any unambiguous common layout is accepted.
    #[default]
    Standard,
    Pattern(TimePattern),
    /// A count of this unit since 1970. A text that is not a number is read as under `Standard`.
    Epoch(EpochUnit),
}

/// A length of time: `factor` times ten to the power of `digits` nanoseconds.
#[derive(Clone, Copy)]
pub(super) struct EpochUnit {
    factor: i64,
    digits: u8,
}

impl EpochUnit {
    pub fn nanoseconds(self) -> i64 {
        self.factor * 10_i64.pow(self.digits.into())
    }
}

const UNITS: [(&str, EpochUnit); 5] = [
    ("epoch-days", EpochUnit { factor: DAY, digits: 9 }),
    ("epoch-seconds", EpochUnit { factor: 1, digits: 9 }),
    ("epoch-millis", EpochUnit { factor: 1, digits: 6 }),
    ("epoch-micros", EpochUnit { factor: 1, digits: 3 }),
    ("epoch-nanos", EpochUnit { factor: 1, digits: 0 }),
];

/// Whether `time` is in one of these years.
fn is_within(time: Timestamp, years: Range<i32>) -> bool {
    let [start, end] = [years.start, years.end].map(|year| days_from_civil(year, 1, 1) * DAY);
    (start..end).contains(&time.seconds)
}

impl Default for TimeFormats {
    fn default() -> Self {
        Self { format: "", timestamp: TimeFormat::Standard, date: TimeFormat::Standard, zone: Zone::UTC }
    }
}

impl TimeFormats {
    pub fn new(format: &'static str, options: &mut OptionReader, zone: Zone) -> Result<Arc<Self>> {
        let mut spelling = |of: &str| {
            let key = format!("{format}.{of}-format.pattern");
            options.get_with(&key, TimeFormat::new).map(Option::unwrap_or_default)
        };
        Ok(Arc::new(Self { format, timestamp: spelling("timestamp")?, date: spelling("date")?, zone }))
    }

    /// Returns an error if a pattern is set, since patterns apply only to reading.
    pub fn check_writable(&self) -> Result<()> {
        let of = match (&self.timestamp, &self.date) {
            (TimeFormat::Standard, TimeFormat::Standard) => return Ok(()),
            (TimeFormat::Standard, _) => "date",
            _ => "timestamp",
        };
        Err(Error::unsupported(format!("writing with '{}.{of}-format.pattern'", self.format))
            .hint("write a STRING, made with DATE_FORMAT"))
    }

    /// Suggests how `text` could be made readable, if `kind` is a date or a timestamp.
    ///
    /// An option applies to all of a table's columns, and the wrong one gives wrong times without an error. A
    /// hint therefore says under which condition its advice is right, and what value would result.
    pub fn hint(&self, kind: &Kind, text: &[u8]) -> Option<String> {
        let (of, time) = match kind {
            Kind::Date => ("date", ""),
            _ => kind.is_timestamp().then_some(("timestamp", " HH:mm[:ss]"))?,
        };
        let (text, set) = (trim(text), format!("set '{}.{of}-format.pattern' to", self.format));
        if let Some((1..=12, 1..=12, _)) = TextCursor(text).year_last() {
            let mark = char::from(*text.iter().find(|byte| !byte.is_ascii_digit())?);
            let [day, month] =
                [["d", "M"], ["M", "d"]].map(|[a, b]| format!("'{a}{mark}{b}{mark}yyyy{time}'"));
            return Some(format!(
                "{set} a pattern such as {day} if the day is first, or {month} if the month is"
            ));
        }
        if parse_decimal(text, 38, 0).is_err() {
            // No pattern helps with a date that does not exist, such as 30 February.
            let is_impossible = TextCursor(text).date().is_some_and(|date| midnight(date).is_none());
            return (!is_impossible).then(|| format!("{set} its spelling, such as 'dd.MM.yyyy{time}'"));
        }
        // At most one unit puts a count within these years. A spreadsheet's count of days, which starts in
        // 1900, falls outside them. No unit is suggested for Debezium, where each column has its own.
        let likely = UNITS.iter().filter(|_| self.format != "debezium-json").find_map(|&(name, unit)| {
            let (time, _) = TimeFormat::Epoch(unit).read(text)?;
            is_within(time, 1980..2070).then_some((name, time))
        });
        let Some((name, time)) = likely else {
            return Some("declare the column as a number, and convert it in a computed column".to_owned());
        };
        let mut value = Vec::new();
        time.write(&mut value, b' ', 0);
        let value = String::from_utf8_lossy(&value);
        Some(format!(
            "if this means {value} UTC, and every {of} of the table has the same unit, {set} '{name}'"
        ))
    }
}

impl TimeFormat {
    fn new(text: &str) -> Result<Self> {
        match text.starts_with("epoch") {
            true => crate::config::choose("unit", text, &UNITS).map(Self::Epoch),
            false => TimePattern::exact(text).map(Self::Pattern),
        }
    }

    /// Parses a date or a timestamp. A date alone is read as its midnight.
    pub fn read(&self, text: &[u8]) -> Option<ParsedTime> {
        let text = trim(text);
        let date_time = match self {
            Self::Pattern(pattern) => {
                let (wall, offset) = pattern.parse(str::from_utf8(text).ok()?)?;
                // A final Z means UTC, even where the pattern has it in quotes.
                (wall, offset.or(matches!(text, [.., b'0'..=b'9', b'Z']).then_some(0)))
            }
            Self::Epoch(unit) if let Ok(count) = parse_decimal(text, 38, unit.digits) => {
                let nanos = count?.checked_mul(unit.factor.into())?;
                let seconds = i64::try_from(nanos.div_euclid(1_000_000_000)).ok()?;
                (Timestamp { seconds, nanos: nanos.rem_euclid(1_000_000_000) as u32 }, Some(0))
            }
            _ => return TextCursor(text).date_time(),
        };
        // A year outside this range is a mistake, or comes from a count in a finer unit.
        is_within(date_time.0, 0..10_000).then_some(date_time)
    }
}

/// Parses a time of day, as that time on 1970-01-01. `24:00` is the end of the day.
pub(super) fn time_of_day(text: &[u8]) -> Option<Timestamp> {
    let mut cursor = TextCursor(trim(text));
    cursor.time(false).filter(|_| matches!(cursor.0, b"" | b"Z"))
}

/// The seconds since 1970 at which a day starts, if the calendar has that day.
fn midnight((year, month, day): (i32, u32, u32)) -> Option<i64> {
    let exists = (1..=12).contains(&month) && (1..=days_in_month(year, month)).contains(&day);
    exists.then(|| days_from_civil(year, month, day) * DAY)
}

/// The part of a text that has not been parsed yet. Each method consumes what it reads.
#[derive(Clone, Copy)]
struct TextCursor<'a>(&'a [u8]);

impl<'a> TextCursor<'a> {
    fn date_time(mut self) -> Option<ParsedTime> {
        let midnight = midnight(self.date()?)?;
        if self.0.is_empty() {
            return Some((Timestamp { seconds: midnight, nanos: 0 }, None));
        }
        let basic = self.any(b"Tt ,")?.eq_ignore_ascii_case(&b'T');
        self.run(|byte| *byte == b' ');
        let time = self.time(basic)?;
        self.run(|byte| *byte == b' ');
        let offset = if self.0.is_empty() { None } else { Some(self.offset()?) };
        self.0.is_empty().then_some((Timestamp { seconds: midnight + time.seconds, ..time }, offset))
    }

    fn date(&mut self) -> Option<(i32, u32, u32)> {
        let forms: [fn(&mut Self) -> _; 5] = [
            Self::year_first,
            |c| Some((c.number(4, 4)? as i32, c.number(2, 2)?, c.number(2, 2)?)),
            // A date with the year last is read only if swapping day and month gives no date, or the same
            // one.
            |c| match c.year_last()? {
                (day @ 13.., month, year) | (month, day @ 13.., year) => Some((year, month, day)),
                (day, month, year) => (day == month).then_some((year, month, day)),
            },
            |c| {
                let (day, _, month, _) = (c.number(1, 2)?, c.any(b" -")?, c.month()?, c.any(b" -")?);
                Some((c.number(4, 4)? as i32, month, day))
            },
            |c| {
                let (month, _, day, _, _) =
                    (c.month()?, c.any(b" ")?, c.number(1, 2)?, c.any(b","), c.any(b" ")?);
                Some((c.number(4, 4)? as i32, month, day))
            },
        ];
        forms.into_iter().find_map(|form| self.attempt(form))
    }

    fn year_first(&mut self) -> Option<(i32, u32, u32)> {
        let (year, mark, month) = (self.number(4, 4)?, self.any(b"-/.")?, self.number(1, 2)?);
        self.any(&[mark])?;
        Some((year as i32, month, self.number(1, 2)?))
    }

    /// Reads a date such as `04/03/2024`, and returns its three numbers in the order of the text.
    fn year_last(&mut self) -> Option<(u32, u32, i32)> {
        let (first, mark, second) = (self.number(1, 2)?, self.any(b"-/.")?, self.number(1, 2)?);
        self.any(&[mark])?;
        Some((first, second, self.number(4, 4)? as i32))
    }

    fn month(&mut self) -> Option<u32> {
        let month: Month = str::from_utf8(self.run(u8::is_ascii_alphabetic)).ok()?.parse().ok()?;
        Some(month.number_from_month())
    }

    /// Reads a time of day. With `basic`, it may lack its colons, as in the basic format of ISO 8601.
    fn time(&mut self, basic: bool) -> Option<Timestamp> {
        let mut hour = self.number(1, 2)?;
        let colons = !basic || self.0.starts_with(b":");
        let part = |c: &mut Self| (!colons || c.any(b":").is_some()).then(|| c.number(2, 2))?;
        let (minute, second) = (part(self)?, self.attempt(part));
        let fraction = match second.and_then(|_| self.any(b".,")) {
            Some(_) => self.run(u8::is_ascii_digit),
            None => &[],
        };
        let digits = fraction.iter().chain(&[b'0'; 9]).take(9);
        let nanos = digits.fold(0, |nanos, digit| nanos * 10 + u32::from(digit - b'0'));
        if let Some((_, half, _)) = self.attempt(|c| Some((c.any(b" "), c.any(b"AaPp")?, c.any(b"Mm")?))) {
            (1..=12).contains(&hour).then_some(())?;
            hour = hour % 12 + if half.eq_ignore_ascii_case(&b'P') { 12 } else { 0 };
        }
        let second = second.unwrap_or(0);
        let seconds = i64::from(hour * 3600 + minute * 60 + second);
        (minute < 60 && second < 60 && (seconds, nanos) <= (DAY, 0)).then_some(Timestamp { seconds, nanos })
    }

    fn offset(&mut self) -> Option<i64> {
        match self.run(u8::is_ascii_alphabetic) {
            b"Z" | b"z" | b"UTC" | b"GMT" if self.0.is_empty() => return Some(0),
            b"" | b"UTC" | b"GMT" => {}
            _ => return None,
        }
        let (sign, hours) = (self.any(b"+-")?, self.number(2, 2)?);
        let minutes = self.attempt(|c| (c.any(b":"), c.number(2, 2)).1).unwrap_or(0);
        let seconds = i64::from(hours * 3600 + minutes * 60);
        (hours <= 18 && minutes < 60).then_some(if sign == b'-' { -seconds } else { seconds })
    }

    /// Runs `read`, and consumes nothing if it fails.
    fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut ahead = *self;
        read(&mut ahead).inspect(|_| *self = ahead)
    }

    fn any(&mut self, bytes: &[u8]) -> Option<u8> {
        let (&first, rest) = self.0.split_first().filter(|(first, _)| bytes.contains(first))?;
        self.0 = rest;
        Some(first)
    }

    fn run(&mut self, fits: impl Fn(&u8) -> bool) -> &'a [u8] {
        let run;
        (run, self.0) = self.0.split_at(self.0.iter().take_while(|byte| fits(byte)).count());
        run
    }

    fn number(&mut self, least: usize, most: usize) -> Option<u32> {
        let digits = TextCursor(&self.0[..most.min(self.0.len())]).run(u8::is_ascii_digit);
        self.0 = &self.0[digits.len()..];
        (digits.len() >= least)
            .then(|| digits.iter().fold(0, |value, digit| value * 10 + u32::from(digit - b'0')))
    }
}
