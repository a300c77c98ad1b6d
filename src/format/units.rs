//! Reads the values of change formats that mean nothing without a unit or a scale: times given as counts, and
//! decimals given as bytes.
//!
//! A change format sets a column's unit before each record. The JSON parser calls [`push_in_unit`] only for a
//! value that its fast paths cannot read.

use arrow::datatypes::{TimeUnit, i256};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

use super::column::ColumnBuilder;
use super::convert::TextDialect;
use super::decoder::{FieldErrors, excerpt};
use super::times::{DAY, TimeFormat};
use crate::error::{Error, Result};
use crate::text::{Timestamp, days_from_civil, parse_decimal, parse_integer};
use crate::types::{Kind, time_unit};

/// How a change format encodes the values of one column.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum DebeziumUnit {
    /// A time or a decimal of Debezium's, for which neither a schema nor an option gives a unit.
    Unnamed,
    /// A count of days since 1970.
    Days,
    /// A count of this unit since 1970.
    Epoch(TimeUnit),
    /// A count of this unit since midnight.
    TimeOfDay(TimeUnit),
    /// A decimal of this scale, whose unscaled value is in Base64, as a big-endian two's complement.
    Scale(i32),
    /// Bytes written as a string with one character for each byte, as Canal writes them.
    Latin1,
}

pub(super) fn is_temporal(kind: &Kind) -> bool {
    matches!(kind, Kind::Date | Kind::Time(_)) || kind.is_timestamp()
}

pub(super) fn is_fractional(kind: &Kind) -> bool {
    matches!(kind, Kind::Decimal(..) | Kind::Float | Kind::Double)
}

/// Pushes a JSON value that is encoded in `unit`. If `is_string`, `text` is the content of a string.
/// Otherwise it is the text of any other value except `null`.
pub(super) fn push_in_unit(
    column: &mut ColumnBuilder,
    unit: DebeziumUnit,
    text: &[u8],
    is_string: bool,
    field_errors: &mut FieldErrors,
) -> Result<()> {
    let pushed = if is_temporal(&column.kind) {
        push_time(column, unit, text)
    } else {
        push_other(column, unit, text, is_string)
    };
    pushed.map_or_else(|| report_bad_value(column, text, unit, field_errors), Ok)
}

fn push_time(column: &mut ColumnBuilder, unit: DebeziumUnit, text: &[u8]) -> Option<()> {
    // Debezium's dates are days in all of its modes, so they need no schema.
    let is_days = |count: i64| {
        let is_patterned = matches!(column.times.date, TimeFormat::Pattern(_));
        column.kind == Kind::Date && !is_patterned && is_in_calendar(count)
    };
    match parse_integer(text) {
        Some(count) if unit != DebeziumUnit::Unnamed => push_count(column, text, count, unit),
        Some(count) if is_days(count) => push_count(column, text, count, DebeziumUnit::Days),
        // Under 'time.precision.mode' = 'isostring', a date ends in Z.
        _ if let [date @ .., b'Z'] = text
            && date.len() == 10 =>
        {
            column.push_text(date, TextDialect::Json)
        }
        _ => column.push_text(text, TextDialect::Json),
    }
}

fn push_other(column: &mut ColumnBuilder, unit: DebeziumUnit, text: &[u8], is_string: bool) -> Option<()> {
    #[derive(Deserialize)]
    struct VariableScaleDecimal {
        scale: i32,
        value: String,
    }
    match unit {
        DebeziumUnit::Latin1 => {
            let bytes =
                str::from_utf8(text).ok().filter(|_| is_string)?.chars().map(|c| u8::try_from(c).ok());
            column.bytes.extend(bytes.collect::<Option<Vec<u8>>>()?);
            if !text.is_empty() {
                column.mark_reinterpreted();
            }
            column.close_bytes();
            Some(())
        }
        // Kafka Connect can also write a decimal as a number, under the same schema.
        DebeziumUnit::Scale(scale) if is_string => push_unscaled(column, text, scale),
        _ if text.starts_with(b"{") => {
            let VariableScaleDecimal { scale, value } = serde_json::from_slice(text).ok()?;
            push_unscaled(column, value.as_bytes(), scale)
        }
        _ => column.push_text(text, TextDialect::Json),
    }
}

fn is_in_calendar(days: i64) -> bool {
    (days_from_civil(0, 1, 1)..days_from_civil(10_000, 1, 1)).contains(&days)
}

fn push_count(column: &mut ColumnBuilder, text: &[u8], count: i64, unit: DebeziumUnit) -> Option<()> {
    let time = match unit {
        DebeziumUnit::Days => Timestamp { seconds: count.checked_mul(DAY)?, nanos: 0 },
        DebeziumUnit::Epoch(unit) | DebeziumUnit::TimeOfDay(unit) => Timestamp::from_unit(count, unit),
        DebeziumUnit::Unnamed | DebeziumUnit::Scale(_) | DebeziumUnit::Latin1 => return None,
    };
    let in_unit = |time: Timestamp, unit| Some((time.to_unit(unit)?, time.is_finer_than(unit)));
    let (word, is_cut) = match (&column.kind, unit) {
        (Kind::Time(_), DebeziumUnit::TimeOfDay(_)) if (0..=DAY).contains(&time.seconds) => {
            in_unit(Timestamp { seconds: time.seconds % DAY, ..time }, TimeUnit::Millisecond)?
        }
        (_, DebeziumUnit::TimeOfDay(_)) => return None,
        _ if !is_in_calendar(time.seconds.div_euclid(DAY)) => return None,
        (Kind::Date, _) => (time.seconds.div_euclid(DAY), time.seconds % DAY != 0 || time.nanos > 0),
        (&(Kind::Timestamp(precision) | Kind::TimestampLtz(precision)), _) => {
            in_unit(time, time_unit(precision))?
        }
        _ => return None,
    };
    if is_cut {
        column.note_lossy_value(
            text,
            if column.kind == Kind::Date { "without its time" } else { "without its last digits" },
        );
    }
    // Before checkpoint format 3, only an `epoch-` pattern gave a count its unit.
    let pattern = if column.kind == Kind::Date { &column.times.date } else { &column.times.timestamp };
    let nanoseconds = i128::from(time.seconds) * 1_000_000_000 + i128::from(time.nanos);
    if !matches!(pattern, TimeFormat::Epoch(unit) if i128::from(unit.nanoseconds()) * i128::from(count) == nanoseconds)
    {
        column.mark_reinterpreted();
    }
    column.push(word);
    Some(())
}

fn push_unscaled(column: &mut ColumnBuilder, base64: &[u8], scale: i32) -> Option<()> {
    let bytes = BASE64_STANDARD.decode(base64).ok()?;
    let mut extended = [if *bytes.first()? < 0x80 { 0 } else { 0xff }; 32];
    extended[32_usize.checked_sub(bytes.len())?..].copy_from_slice(&bytes);
    let unscaled = i256::from_be_bytes(extended);
    let text = match is_fractional(&column.kind) {
        true => format!("{unscaled}E{}", -i64::from(scale)),
        false => plain_decimal(unscaled, scale)?,
    };
    // An integer column takes the number only if its fraction is all zeros.
    let whole = text.split_once('.').filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'));
    let text = whole.filter(|_| column.kind.is_integer()).map_or(&*text, |(whole, _)| whole);
    column.mark_reinterpreted();
    column.push_text(text.as_bytes(), TextDialect::Json)
}

/// Writes a decimal without an exponent. Returns `None` for a scale beyond that of any database.
fn plain_decimal(unscaled: i256, scale: i32) -> Option<String> {
    let places = usize::from(i16::try_from(scale).ok()?.unsigned_abs());
    let text = unscaled.to_string();
    if scale <= 0 {
        return Some(text + &"0".repeat(if unscaled == i256::ZERO { 0 } else { places }));
    }
    let (sign, digits) = text.split_at(usize::from(unscaled.is_negative()));
    let digits = format!("{digits:0>width$}", width = places + 1);
    let (whole, fraction) = digits.split_at(digits.len() - places);
    Some(format!("{sign}{whole}.{fraction}"))
}

/// Reports a value that cannot be read. If only its unit or scale is missing, the hint names the option to
/// set.
#[cold]
fn report_bad_value(
    column: &mut ColumnBuilder,
    text: &[u8],
    unit: DebeziumUnit,
    field_errors: &mut FieldErrors,
) -> Result<()> {
    let ColumnBuilder { name, kind, .. } = &*column;
    // The column's name starts with `before.` or `after.`, which the option's name leaves out.
    let option =
        format!("set 'debezium-json.fields.{}", name.split_once('.').map_or(&**name, |(_, rest)| rest));
    let (why, hint) = match unit {
        DebeziumUnit::Unnamed if is_temporal(kind) && parse_integer(text).is_some() => (
            "no schema gives its unit",
            format!(
                "{option}.unit' to what the number counts: 'days', 'seconds', 'millis', 'micros' or 'nanos'"
            ),
        ),
        DebeziumUnit::Unnamed
            if is_fractional(kind)
                && parse_decimal(text, 38, 0).is_err()
                && BASE64_STANDARD.decode(text).is_ok_and(|bytes| !bytes.is_empty()) =>
        {
            let hint = format!(
                "{option}.scale' to the column's scale in the database, or give Debezium 'decimal.handling.mode' = 'string'"
            );
            ("no schema gives its scale", hint)
        }
        _ => return field_errors.bad_value(column, text),
    };
    field_errors.tolerate(|| {
        Error::failed(format!("column '{name}': cannot read {} as {kind}, since {why}", excerpt(text)))
            .hint(hint)
    })?;
    column.push_null();
    Ok(())
}
