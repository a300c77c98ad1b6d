//! Avro's scalar types: how each is encoded, which columns can hold it, and how a value is converted. This is
//! the general path, and `value` has fast paths for the common cases.

use std::fmt;

use arrow::datatypes::{TimeUnit, i256};
use chrono::DateTime;
use serde_json::Value;
use uuid::Uuid;

use super::logical_type::LogicalType;
use super::wire::{fixed, long, sized};
use crate::format::column::ColumnBuilder;
use crate::message::{millis_of_day, per_second};
use crate::text::{Timestamp, parse_date, parse_decimal};
use crate::types::{Kind, time_unit};

const MILLIS_IN_DAY: i64 = 86_400_000;

/// A scalar type of a schema.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct AvroScalar {
    pub encoding: Encoding,
    pub logical_type: LogicalType,
}

/// How a scalar is laid out in the data.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Encoding {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    /// A record of an `int` and `bytes`, which are a decimal's scale and its digits.
    ScaleAndBytes,
}

/// A scalar value as it was read, before its logical type is applied.
#[derive(Clone, Copy)]
pub(super) enum Datum<'a> {
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Bytes(&'a [u8]),
    /// The digits, in two's complement, and the scale.
    Scaled(&'a [u8], i64),
}

impl AvroScalar {
    pub const STRING: Self = Self { encoding: Encoding::String, logical_type: LogicalType::Plain };

    pub fn new(encoding: Encoding, schema: &Value) -> Self {
        Self { encoding, logical_type: LogicalType::of(schema, encoding) }
    }

    /// Whether a column of this kind keeps the meaning of those values that fit it.
    pub fn is_compatible(self, kind: &Kind) -> bool {
        use Encoding::{Boolean, Bytes, Double, Fixed, Float, Int, Long, String};
        let by_logical_type = match self.logical_type {
            LogicalType::Plain => match self.encoding {
                Int => matches!(kind, Kind::Date | Kind::Time(_)),
                Long => kind.is_timestamp(),
                Bytes => kind.is_string(),
                _ => false,
            },
            LogicalType::Date => *kind == Kind::Date,
            LogicalType::Time(_) => matches!(kind, Kind::Time(_)),
            LogicalType::Timestamp { .. } => kind.is_timestamp(),
            LogicalType::Decimal { scale: ..=0, .. } => kind.is_numeric(),
            LogicalType::Decimal { .. } | LogicalType::VariableDecimal => {
                kind.is_numeric() && !kind.is_integer()
            }
            LogicalType::Uuid => kind.is_string(),
        };
        by_logical_type
            || match self.encoding {
                Boolean => *kind == Kind::Boolean,
                Int | Long => kind.is_numeric(),
                Float | Double => kind.is_numeric() && !kind.is_integer(),
                String => kind.is_string() || kind.is_binary(),
                Bytes | Fixed(_) => kind.is_binary(),
                Encoding::ScaleAndBytes => false,
            }
    }

    /// Reads the value at `at`, and returns it with its end. Returns `None` if the data is damaged.
    #[inline]
    pub fn read(self, data: &[u8], at: usize) -> Option<(Datum<'_>, usize)> {
        let bytes = |(bytes, end)| (Datum::Bytes(bytes), end);
        Some(match self.encoding {
            Encoding::Boolean => (Datum::Boolean(*data.get(at).filter(|&&byte| byte < 2)? == 1), at + 1),
            Encoding::Int | Encoding::Long => {
                let (value, end) = long(data, at)?;
                (self.encoding == Encoding::Long || i32::try_from(value).is_ok()).then_some(())?;
                (Datum::Integer(value), end)
            }
            Encoding::Float => {
                (Datum::Float(f32::from_le_bytes(*data.get(at..)?.first_chunk()?).into()), at + 4)
            }
            Encoding::Double => (Datum::Float(f64::from_le_bytes(*data.get(at..)?.first_chunk()?)), at + 8),
            Encoding::Bytes | Encoding::String => bytes(sized(data, at)?),
            Encoding::Fixed(size) => bytes(fixed(data, at, size)?),
            Encoding::ScaleAndBytes => {
                let (scale, start) = long(data, at)?;
                let (digits, end) = sized(data, start)?;
                (Datum::Scaled(digits, scale), end)
            }
        })
    }

    /// Returns `(min, max, factor)` if this type is an integer that needs only a multiplication to go into
    /// the column. The values from `min` to `max` are multiplied by `factor`.
    pub fn integer_range(self, kind: &Kind) -> Option<(i64, i64, i64)> {
        let (min, max, factor) = match (kind, self.logical_type) {
            (Kind::TinyInt, _) => (i8::MIN.into(), i8::MAX.into(), 1),
            (Kind::SmallInt, _) => (i16::MIN.into(), i16::MAX.into(), 1),
            (Kind::Int | Kind::Date, _) => (i32::MIN.into(), i32::MAX.into(), 1),
            (Kind::BigInt, _) | (Kind::Timestamp(_) | Kind::TimestampLtz(_), LogicalType::Plain) => {
                (i64::MIN, i64::MAX, 1)
            }
            (Kind::Time(_), LogicalType::Plain | LogicalType::Time(TimeUnit::Millisecond)) => {
                (0, MILLIS_IN_DAY - 1, 1)
            }
            (
                &(Kind::Timestamp(digits) | Kind::TimestampLtz(digits)),
                LogicalType::Timestamp { unit, .. },
            ) => {
                let factor = per_second(time_unit(digits)) / per_second(unit);
                (i64::MIN.checked_div(factor)?, i64::MAX / factor, factor)
            }
            _ => return None,
        };
        match self.encoding {
            Encoding::Int => Some((min.max(i32::MIN.into()), max.min(i32::MAX.into()), factor)),
            Encoding::Long => Some((min, max, factor)),
            _ => None,
        }
    }

    /// Adds a value to a column with which the type [is compatible](Self::is_compatible). Returns `None` if
    /// the value does not fit.
    pub fn push(self, datum: Datum, column: &mut ColumnBuilder) -> Option<()> {
        let word = match (&column.kind, datum) {
            (_, Datum::Boolean(value)) => value.into(),
            (kind, Datum::Bytes(bytes)) if kind.is_string() || kind.is_binary() => {
                if kind.is_string() && self.logical_type == LogicalType::Uuid {
                    column.bytes.extend(Uuid::from_slice(bytes).ok()?.to_string().bytes());
                } else if kind.is_binary() || simdutf8::basic::from_utf8(bytes).is_ok() {
                    column.bytes.extend_from_slice(bytes);
                } else {
                    return None;
                }
                column.bytes.len() as i64
            }
            (&Kind::Decimal(precision, scale), _) => {
                column.push_decimal(self.decimal(datum, precision, scale)?);
                return Some(());
            }
            (Kind::Float, Datum::Integer(value)) => (value as f32).to_bits().into(),
            (Kind::Float, _) => {
                let wide = self.double(datum)?;
                Some(wide as f32).filter(|value| value.is_finite() == wide.is_finite())?.to_bits().into()
            }
            (Kind::Double, _) => self.double(datum)?.to_bits() as i64,
            (Kind::Date, Datum::Bytes(text)) => parse_date(text.strip_suffix(b"Z").unwrap_or(text))?.into(),
            (Kind::Time(_), Datum::Bytes(text)) => {
                let time = iso_8601(&[b"1970-01-01T", text].concat())?;
                time.to_unit(TimeUnit::Millisecond)?.rem_euclid(MILLIS_IN_DAY)
            }
            (Kind::Time(_), Datum::Integer(count)) => {
                let unit = if let LogicalType::Time(unit) = self.logical_type {
                    unit
                } else {
                    TimeUnit::Millisecond
                };
                millis_of_day(count, unit)?.into()
            }
            (&(Kind::Timestamp(digits) | Kind::TimestampLtz(digits)), _) => {
                self.timestamp(datum, time_unit(digits))?
            }
            (Kind::TinyInt, _) => i8::try_from(self.integer(datum)?).ok()?.into(),
            (Kind::SmallInt, _) => i16::try_from(self.integer(datum)?).ok()?.into(),
            (Kind::Int | Kind::Date, _) => i32::try_from(self.integer(datum)?).ok()?.into(),
            _ => self.integer(datum)?,
        };
        column.push(word);
        Some(())
    }

    /// Formats the value for an error message or a dead letter.
    pub fn show(self, datum: Datum) -> String {
        let mut text = Vec::new();
        match (datum, self.logical_type) {
            (Datum::Boolean(value), _) => return value.to_string(),
            (Datum::Float(value), _) if self.encoding == Encoding::Float => {
                return format!("{:?}", value as f32);
            }
            (Datum::Float(value), _) => return format!("{value:?}"),
            (Datum::Integer(count), LogicalType::Timestamp { unit, .. }) => {
                Timestamp::from_unit(count, unit).write(&mut text, b' ', 0);
            }
            (Datum::Integer(days), LogicalType::Date) => {
                Timestamp { seconds: days * 86_400, nanos: 0 }.write(&mut text, b' ', 0);
                text.truncate(text.len() - " 00:00:00".len());
            }
            (Datum::Integer(value), _) => return value.to_string(),
            _ if let Some((unscaled, scale)) = self.digits(datum) => return format_decimal(unscaled, scale),
            (Datum::Bytes(bytes), _) if self.encoding == Encoding::String => text.extend(bytes),
            (Datum::Bytes(bytes) | Datum::Scaled(bytes, _), _) => return hex::encode(bytes),
        }
        String::from_utf8_lossy(&text).into_owned()
    }

    /// Returns the unscaled value and the scale of an integer or a decimal.
    fn digits(self, datum: Datum) -> Option<(i256, i64)> {
        let (bytes, scale) = match (datum, self.logical_type) {
            (Datum::Integer(value), _) => return Some((value.into(), 0)),
            (Datum::Scaled(bytes, scale), _) => (bytes, scale),
            (Datum::Bytes(bytes), LogicalType::Decimal { scale, .. }) => (bytes, scale.into()),
            (Datum::Bytes(both), LogicalType::VariableDecimal) => {
                let (bytes, end) = sized(both, 0)?;
                (bytes, long(both, end).filter(|&(_, end)| end == both.len())?.0)
            }
            _ => return None,
        };
        let sign = if bytes.first().is_some_and(|&byte| byte >= 0x80) { 0xff } else { 0 };
        let ((padding, bytes), mut wide) = (bytes.split_at(bytes.len().saturating_sub(32)), [sign; 32]);
        wide[32 - bytes.len()..].copy_from_slice(bytes);
        let fits = padding.iter().all(|&byte| byte == sign) && (wide[0] ^ sign) < 0x80;
        fits.then(|| (i256::from_be_bytes(wide), scale))
    }

    fn decimal(self, datum: Datum, precision: u8, scale: u8) -> Option<i128> {
        let unscaled = match datum {
            Datum::Float(value) if value.is_finite() => (value * 10f64.powi(scale.into())).round() as i128,
            _ => match self.digits(datum)? {
                (unscaled, own) if own == i64::from(scale) => unscaled.to_i128()?,
                (unscaled, own) => {
                    parse_decimal(format_decimal(unscaled, own).as_bytes(), precision, scale).ok()??
                }
            },
        };
        (unscaled.unsigned_abs() < 10u128.pow(precision.into())).then_some(unscaled)
    }

    fn integer(self, datum: Datum) -> Option<i64> {
        match datum {
            Datum::Integer(value) => Some(value),
            _ => self.decimal(datum, 19, 0)?.try_into().ok(),
        }
    }

    fn double(self, datum: Datum) -> Option<f64> {
        match datum {
            Datum::Float(value) => Some(value),
            Datum::Integer(value) => Some(value as f64),
            _ => {
                let (unscaled, scale) = self.digits(datum)?;
                format_decimal(unscaled, scale).parse().ok().filter(|value: &f64| value.is_finite())
            }
        }
    }

    /// Converts a timestamp to the column's unit, `wanted`. A count without a unit is taken to be in that
    /// unit.
    fn timestamp(self, datum: Datum, wanted: TimeUnit) -> Option<i64> {
        match (datum, self.logical_type) {
            (Datum::Integer(count), LogicalType::Timestamp { unit, .. }) if unit != wanted => {
                Timestamp::from_unit(count, unit).to_unit(wanted)
            }
            (Datum::Bytes(text), _) => iso_8601(text)?.to_unit(wanted),
            _ => self.integer(datum),
        }
    }
}

/// Parses a timestamp that has an offset, and returns its time in UTC.
fn iso_8601(text: &[u8]) -> Option<Timestamp> {
    let time = DateTime::parse_from_rfc3339(str::from_utf8(text).ok()?).ok()?;
    Some(Timestamp { seconds: time.timestamp(), nanos: time.timestamp_subsec_nanos() })
}

fn format_decimal(unscaled: i256, scale: i64) -> String {
    let (sign, digits) =
        (if unscaled.is_negative() { "-" } else { "" }, unscaled.to_string().replace('-', ""));
    match usize::try_from(scale) {
        Ok(0) => format!("{sign}{digits}"),
        Ok(scale @ ..=76) => {
            let digits = format!("{digits:0>width$}", width = scale + 1);
            let (whole, fraction) = digits.split_at(digits.len() - scale);
            format!("{sign}{whole}.{fraction}")
        }
        _ => format!("{sign}{digits}E{}", scale.saturating_neg()),
    }
}

impl fmt::Display for AvroScalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.logical_type {
            LogicalType::Plain => f.write_str(&format!("{:?}", self.encoding).to_lowercase()),
            LogicalType::Date => f.write_str("date"),
            LogicalType::Time(_) => f.write_str("time"),
            LogicalType::Timestamp { .. } => f.write_str("timestamp"),
            LogicalType::Decimal { precision, scale } => write!(f, "decimal({precision}, {scale})"),
            LogicalType::VariableDecimal => f.write_str("decimal"),
            LogicalType::Uuid => f.write_str("uuid"),
        }
    }
}
