//! Infers the column types of a file that no table declares, for the `infer` command.
//!
//! For CSV and JSON, [`InferredType`] widens a type as it sees values. Avro and Parquet files carry a schema,
//! which [`declared`] translates.

use std::io::{BufReader, Read, Seek};

use arrow::datatypes::{DataType, Fields, TimeUnit};
use indexmap::IndexMap;

use super::binary::catch_library_panic;
use super::regional::number;
use super::times::{TimeFormat, time_of_day};
use crate::error::Result;
use crate::message::SeekableFile;
use crate::text::{parse_float, parse_integer};
use crate::types::{Field, Kind};

/// The narrowest type that holds every value seen so far.
#[derive(Clone, Default, PartialEq)]
pub(crate) enum InferredType {
    #[default]
    Unknown,
    Scalar(Kind),
    /// Numbers that can be read with a decimal comma. The flag says that at least one of them cannot be read
    /// with a decimal point.
    Commas(bool),
    Array(Box<InferredType>),
    Row(IndexMap<String, InferredType>),
}

const WIDEST_INTEGER: Kind = Kind::Decimal(38, 0);

impl InferredType {
    pub(super) const TEXT: Self = Self::Scalar(Kind::STRING);

    /// Widens the type to hold a CSV cell.
    pub fn add_cell(&mut self, cell: &str) {
        if *self != Self::TEXT {
            self.add(Self::cell(cell));
        }
    }

    /// Returns the type of one CSV cell.
    pub(super) fn cell(cell: &str) -> Self {
        let cell = cell.trim();
        // Leading zeros, as in a postal code, would be lost in a number, and so would a leading plus sign.
        let is_code = matches!(cell.as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..]);
        match number(cell, ',').filter(|_| cell.contains(',')) {
            _ if cell.is_empty() => Self::Unknown,
            Some(_) => Self::Commas(number(cell, '.').is_none()),
            None if !is_code && let Some(word) = Self::word(cell.as_bytes()) => word,
            None => Self::string(cell.as_bytes()),
        }
    }

    /// Returns the type of `text` if it is a boolean or a number.
    pub(super) fn word(text: &[u8]) -> Option<Self> {
        let digits = text.strip_prefix(b"-").unwrap_or(text);
        Some(Self::Scalar(match text {
            _ if text.eq_ignore_ascii_case(b"true") || text.eq_ignore_ascii_case(b"false") => Kind::Boolean,
            _ if parse_integer(text).is_some() => Kind::BigInt,
            _ if digits.iter().all(u8::is_ascii_digit) => {
                (1..=38).contains(&digits.len()).then_some(WIDEST_INTEGER)?
            }
            [.., b'd' | b'D' | b'f' | b'F'] => return None,
            _ => parse_float::<f64>(text).map(|_| Kind::Double)?,
        }))
    }

    /// Returns the type of a string: a date, a time or a timestamp if it reads as one, and otherwise
    /// `STRING`.
    pub(super) fn string(text: &[u8]) -> Self {
        let has_time = text.contains(&b':');
        let digits = |nanos: u32| {
            [3, 6]
                .into_iter()
                .find(|&digits| nanos.is_multiple_of(10u32.pow(9 - u32::from(digits))))
                .unwrap_or(9)
        };
        Self::Scalar(
            match TimeFormat::Standard
                .read(text)
                .filter(|_| has_time || text.contains(&b'-') || text.contains(&b'/'))
            {
                Some((time, Some(_))) => Kind::TimestampLtz(digits(time.nanos)),
                Some((time, None)) if has_time => Kind::Timestamp(digits(time.nanos)),
                Some(_) => Kind::Date,
                None => match time_of_day(text).filter(|time| text.len() >= 8 && digits(time.nanos) == 3) {
                    Some(time) => Kind::Time(if time.nanos == 0 { 0 } else { 3 }),
                    None => Kind::STRING,
                },
            },
        )
    }

    /// Widens the type to hold a scalar of the type `value`. Types that have nothing in common become
    /// `STRING`.
    pub(super) fn add(&mut self, value: Self) {
        use InferredType::{Commas, Scalar, Unknown};
        use Kind::{BigInt, Date, Decimal, Double, Time, Timestamp, TimestampLtz};
        *self = match (std::mem::take(self), value) {
            (Unknown, known) | (known, Unknown) => known,
            (Commas(one), Commas(other)) => Commas(one || other),
            (Commas(sure), Scalar(BigInt)) | (Scalar(BigInt), Commas(sure)) => Commas(sure),
            (Scalar(one), Scalar(other)) => Scalar(match (one, other) {
                (one, other) if one == other => one,
                (BigInt | Decimal(..), BigInt | Decimal(..)) => WIDEST_INTEGER,
                (one, other) if one.is_numeric() && other.is_numeric() => Double,
                (Time(one), Time(other)) => Time(one.max(other)),
                (Timestamp(one), Timestamp(other)) => Timestamp(one.max(other)),
                (TimestampLtz(one), TimestampLtz(other)) => TimestampLtz(one.max(other)),
                (Date, Timestamp(digits)) | (Timestamp(digits), Date) => Timestamp(digits),
                _ => Kind::STRING,
            }),
            _ => Self::TEXT,
        };
    }

    /// Returns the SQL type. Numbers with a comma are `DOUBLE` if `decimal_comma` is set, and otherwise
    /// `STRING`.
    pub fn kind(&self, decimal_comma: bool) -> Kind {
        match self {
            Self::Scalar(kind) => kind.clone(),
            Self::Commas(_) if decimal_comma => Kind::Double,
            Self::Array(element) => Kind::Array(Box::new(element.kind(decimal_comma).nullable())),
            Self::Row(fields) if !fields.is_empty() => Kind::Row(
                fields
                    .iter()
                    .map(|(name, field)| Field::new(name, field.kind(decimal_comma).nullable()))
                    .collect(),
            ),
            _ => Kind::STRING,
        }
    }
}

/// Returns the format and the columns of a Parquet or Avro file, or `None` for any other file. A column that
/// no SQL type can hold gets the type `NULL`.
pub(crate) fn declared(mut file: Box<dyn SeekableFile>) -> Result<Option<(&'static str, Vec<Field>)>> {
    let mut magic = [0; 4];
    Ok(match file.read_exact(&mut magic).and_then(|()| file.rewind()).map(|()| &magic) {
        Ok(b"PAR1" | b"PARE") => Some((
            "parquet",
            fields(catch_library_panic("footer", || super::parquet::declared(&*file))?.fields()),
        )),
        Ok(b"Obj\x01") => {
            Some(("avro", catch_library_panic("header", || super::avro::declared(BufReader::new(file)))?))
        }
        _ => None,
    })
}

/// Returns the precision of a timestamp that is counted in `unit`.
pub(super) fn digits(unit: TimeUnit) -> u8 {
    match unit {
        TimeUnit::Second | TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    }
}

/// Returns the SQL type for a file's decimal. A precision above SQL's 38 is mostly a writer's way to set no
/// limit, so it is lowered to 38 if that leaves at least 20 digits before the point.
pub(super) fn decimal(precision: u64, scale: i64) -> Option<Kind> {
    match (precision, scale) {
        (_, ..0) => Some(WIDEST_INTEGER),
        (1..=38, ..=38) => Some(Kind::Decimal(precision.max(scale as u64) as u8, scale as u8)),
        (_, ..=18) => Some(Kind::Decimal(38, scale as u8)),
        _ => None,
    }
}

fn fields(fields: &Fields) -> Vec<Field> {
    let field = |field: &arrow::datatypes::FieldRef| {
        Field::new(field.name(), kind(field.data_type()).unwrap_or(Kind::Null).nullable())
    };
    fields.iter().map(field).collect()
}

fn kind(of: &DataType) -> Option<Kind> {
    use DataType::*;
    let inner = |field: &arrow::datatypes::Field| Some(Box::new(kind(field.data_type())?.nullable()));
    Some(match of {
        Boolean => Kind::Boolean,
        Int8 | Int16 | Int32 | UInt8 | UInt16 => Kind::Int,
        Int64 | UInt32 | Duration(_) => Kind::BigInt,
        UInt64 => WIDEST_INTEGER,
        Float16 | Float32 => Kind::Float,
        Float64 => Kind::Double,
        &(Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale)) => decimal(precision.into(), scale.into())?,
        Utf8 | LargeUtf8 | Utf8View | Null => Kind::STRING,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Kind::BYTES,
        Date32 | Date64 => Kind::Date,
        Time32(_) | Time64(_) => Kind::Time(3),
        Timestamp(unit, Some(_)) => Kind::TimestampLtz(digits(*unit)),
        Timestamp(unit, None) => Kind::Timestamp(digits(*unit)),
        Dictionary(_, values) => kind(values)?,
        List(element)
        | LargeList(element)
        | FixedSizeList(element, _)
        | ListView(element)
        | LargeListView(element) => Kind::Array(inner(element)?),
        Map(entry, _) if let Struct(pair) = entry.data_type() => {
            Kind::Map(inner(pair.first()?)?, inner(pair.last()?)?)
        }
        Struct(of) => Some(fields(of))
            .filter(|all| all.iter().all(|field| field.ty.kind != Kind::Null))
            .map(Kind::Row)?,
        _ => return None,
    })
}
