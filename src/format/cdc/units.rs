//! Values that only a unit or a scale gives a meaning: counts of time, and decimals as bytes.

use arrow::datatypes::{TimeUnit, i256};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

use super::changes::text;
use crate::error::{Error, Result};
use crate::format::column::Column;
use crate::format::convert::Dialect;
use crate::format::decoder::{Flaws, excerpt};
use crate::format::quick::Quick;
use crate::format::times::{DAY, Spelling};
use crate::text::{Timestamp, days_from_civil, parse_decimal, parse_integer};
use crate::types::{Field, Kind, time_unit};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unit {
    /// Counts since 1970.
    Days,
    Epoch(TimeUnit),
    /// A count since midnight.
    TimeOfDay(TimeUnit),
    /// A decimal of this scale, whose unscaled value is in Base64, as a big-endian two's complement.
    Scale(i32),
    /// Bytes, with one character for each.
    Latin1,
}

/// The unit of a column, and those of the columns within it.
#[derive(Default)]
pub(super) struct Units {
    pub unit: Option<Unit>,
    pub children: Vec<Units>,
}

/// Whether Debezium may write a value of this kind in a way that only its schema explains.
pub(super) fn has_unit(kind: &Kind) -> bool {
    is_temporal(kind) || is_fractional(kind)
}

pub(super) fn is_temporal(kind: &Kind) -> bool {
    matches!(kind, Kind::Date | Kind::Time(_)) || kind.is_timestamp()
}

pub(super) fn is_fractional(kind: &Kind) -> bool {
    matches!(kind, Kind::Decimal(..) | Kind::Float | Kind::Double)
}

/// Whether `holds` for a kind, or for any that is nested in it.
pub(super) fn contains_kind(kind: &Kind, holds: fn(&Kind) -> bool) -> bool {
    holds(kind)
        || match kind {
            Kind::Array(inner) | Kind::Map(_, inner) => contains_kind(&inner.kind, holds),
            Kind::Row(fields) => fields.iter().any(|field| contains_kind(&field.ty.kind, holds)),
            _ => false,
        }
}

/// The same shape, with `STRING` for each scalar.
pub(super) fn with_text_leaves(kind: &Kind) -> Kind {
    let inner = |kind: &Kind| with_text_leaves(kind).nullable();
    match kind {
        Kind::Array(element) => Kind::Array(Box::new(inner(&element.kind))),
        Kind::Map(key, value) => Kind::Map(key.clone(), Box::new(inner(&value.kind))),
        Kind::Multiset(element) => Kind::Map(element.clone(), Box::new(Kind::STRING.nullable())),
        Kind::Row(fields) => {
            Kind::Row(fields.iter().map(|field| Field::new(&field.name, inner(&field.ty.kind))).collect())
        }
        _ => Kind::STRING,
    }
}

/// Pushes to `typed` what one row of `texts` means. The two columns have the same shape.
/// `record` is the envelope that the row was read from.
pub(super) fn convert(
    texts: &mut Column,
    row: usize,
    typed: &mut Column,
    units: &Units,
    record: &[u8],
    flaws: &mut Flaws,
) -> Result<()> {
    if texts.null_count() > 0 && texts.is_null(row) {
        typed.push_null();
    } else if texts.kind.is_string() {
        let value = text(texts, row);
        if push(typed, value, units.unit, record).is_none() {
            refuse(typed, value, units.unit, flaws)?;
        }
        // The decoder looks for losses among the columns that it has read itself.
        if typed.loss.is_some() && texts.loss.is_none() {
            texts.loss.clone_from(&typed.loss);
        }
    } else {
        let (rows, unknown) = (texts.range(row), Units::default());
        for (index, (texts, typed)) in texts.children.iter_mut().zip(&mut typed.children).enumerate() {
            let units = units.children.get(index).unwrap_or(&unknown);
            rows.clone().try_for_each(|row| convert(texts, row, typed, units, record, flaws))?;
        }
        typed.close_children();
    }
    Ok(())
}

fn push(column: &mut Column, text: &[u8], unit: Option<Unit>, record: &[u8]) -> Option<()> {
    if let Quick::Timestamp(clock) = &mut column.quick
        && let Some((word, end)) = clock.read(text, 0)
        && end == text.len()
    {
        column.push(word);
        return Some(());
    }
    if is_temporal(&column.kind) {
        // Debezium's dates are days in all of its modes, so they need no schema.
        let is_days = |&count: &i64| {
            let is_patterned = matches!(column.times.date, Spelling::Pattern(_));
            column.kind == Kind::Date && !is_patterned && is_in_calendar(count)
        };
        return match (parse_integer(text), unit) {
            (Some(count), Some(unit)) => push_count(column, text, count, unit),
            (Some(count), None) if is_days(&count) => push_count(column, text, count, Unit::Days),
            // Under 'time.precision.mode' = 'isostring', a date ends in Z.
            _ if let [date @ .., b'Z'] = text
                && date.len() == 10 =>
            {
                column.push_text(date, Dialect::Json)
            }
            _ => column.push_text(text, Dialect::Json),
        };
    }
    match unit {
        _ if is_fractional(&column.kind) && text.starts_with(b"{") => {
            #[derive(Deserialize)]
            struct VariableScaleDecimal {
                scale: i32,
                value: String,
            }
            let VariableScaleDecimal { scale, value } = serde_json::from_slice(text).ok()?;
            push_unscaled(column, value.as_bytes(), scale)
        }
        Some(Unit::Scale(scale)) if is_fractional(&column.kind) && is_string(text, column, record) => {
            push_unscaled(column, text, scale)
        }
        Some(Unit::Latin1) if column.kind.is_binary() => {
            let bytes = str::from_utf8(text).ok()?.chars().map(|c| u8::try_from(c).ok());
            column.bytes.extend(bytes.collect::<Option<Vec<u8>>>()?);
            column.close_bytes();
            Some(())
        }
        _ if column.push_number(text, 0, |end| end == text.len()).is_some() => Some(()),
        _ => column.push_text(text, Dialect::Json),
    }
}

/// Whether a value stood in quotes. Kafka Connect can write a decimal as a number under the same
/// schema, and a text such as `1234` is also Base64. Only then is the record searched.
fn is_string(text: &[u8], column: &Column, record: &[u8]) -> bool {
    if parse_decimal(text, 38, 0).is_err() {
        return true;
    }
    let member = format!("\"{}\"", column.name.rsplit('.').next().unwrap_or_default());
    let is_its_value = |at: usize| match record[..at].trim_ascii_end() {
        [name @ .., b':'] => name.trim_ascii_end().ends_with(member.as_bytes()),
        before => matches!(before.last(), Some(b'[' | b',')),
    };
    text.len().is_multiple_of(4)
        && memchr::memmem::find_iter(record, &[b"\"", text, b"\""].concat()).any(is_its_value)
}

fn is_in_calendar(days: i64) -> bool {
    (days_from_civil(0, 1, 1)..days_from_civil(10_000, 1, 1)).contains(&days)
}

fn push_count(column: &mut Column, text: &[u8], count: i64, unit: Unit) -> Option<()> {
    let time = match unit {
        Unit::Days => Timestamp { seconds: count.checked_mul(DAY)?, nanos: 0 },
        Unit::Epoch(unit) | Unit::TimeOfDay(unit) => Timestamp::from_unit(count, unit),
        Unit::Scale(_) | Unit::Latin1 => return None,
    };
    let in_unit = |time: Timestamp, unit| Some((time.to_unit(unit)?, time.is_finer_than(unit)));
    let (word, is_cut) = match (&column.kind, unit) {
        (Kind::Time(_), Unit::TimeOfDay(_)) if (0..=DAY).contains(&time.seconds) => {
            in_unit(Timestamp { seconds: time.seconds % DAY, ..time }, TimeUnit::Millisecond)?
        }
        (_, Unit::TimeOfDay(_)) => return None,
        _ if !is_in_calendar(time.seconds.div_euclid(DAY)) => return None,
        (Kind::Date, _) => (time.seconds.div_euclid(DAY), time.seconds % DAY != 0 || time.nanos > 0),
        (&(Kind::Timestamp(precision) | Kind::TimestampLtz(precision)), _) => {
            in_unit(time, time_unit(precision))?
        }
        _ => return None,
    };
    if is_cut {
        column.lose(
            text,
            if column.kind == Kind::Date { "without its time" } else { "without its last digits" },
        );
    }
    column.push(word);
    Some(())
}

fn push_unscaled(column: &mut Column, base64: &[u8], scale: i32) -> Option<()> {
    let bytes = BASE64_STANDARD.decode(base64).ok()?;
    let mut extended = [if *bytes.first()? < 0x80 { 0 } else { 0xff }; 32];
    extended[32_usize.checked_sub(bytes.len())?..].copy_from_slice(&bytes);
    let text = format!("{}E{}", i256::from_be_bytes(extended), -i64::from(scale));
    column.push_text(text.as_bytes(), Dialect::Json)
}

/// Reports a value that cannot be read, and names the option if it only lacks its unit.
#[cold]
fn refuse(column: &mut Column, text: &[u8], unit: Option<Unit>, flaws: &mut Flaws) -> Result<()> {
    let Column { name, kind, .. } = &*column;
    let option = format!("set 'debezium-json.fields.{name}");
    let (why, hint) = match unit {
        None if is_temporal(kind) && parse_integer(text).is_some() => (
            "no schema gives its unit",
            format!(
                "{option}.unit' to what the number counts: 'days', 'seconds', 'millis', 'micros' or 'nanos'"
            ),
        ),
        None if is_fractional(kind)
            && parse_decimal(text, 38, 0).is_err()
            && BASE64_STANDARD.decode(text).is_ok_and(|bytes| !bytes.is_empty()) =>
        {
            let hint = format!(
                "{option}.scale' to the column's scale in the database, or give Debezium 'decimal.handling.mode' = 'string'"
            );
            ("no schema gives its scale", hint)
        }
        _ => return flaws.bad_value(column, text),
    };
    flaws.tolerate(|| {
        Error::failed(format!("column '{name}': cannot read {} as {kind}, since {why}", excerpt(text)))
            .hint(hint)
    })?;
    column.push_null();
    Ok(())
}
