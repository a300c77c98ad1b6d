//! Casts between Arrow types that fail on a value that does not fit, where Arrow's own would change it. They
//! are used on data that arrives already typed, such as Parquet.

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{
    DataType, Decimal128Type, Field, Float32Type, Float64Type, Int64Type, Time32MillisecondType, TimeUnit,
};
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;

/// Converts an array that has no children. Digits beyond a scale or a precision are dropped.
pub(crate) fn convert(from: &ArrayRef, to: &Field) -> Result<ArrayRef, ArrowError> {
    let strict =
        || cast_with_options(from, to.data_type(), &CastOptions { safe: false, ..CastOptions::default() });
    match (from.data_type(), to.data_type()) {
        (DataType::Dictionary(_, values), _) => convert(&cast(from, values)?, to),
        // Arrow would round a time before 1970 up, and would move one between zones.
        (&DataType::Timestamp(unit, _), &DataType::Timestamp(wanted, _)) => {
            let (counts, own, wanted) = (counts(from)?, per_second(unit), per_second(wanted));
            let (multiplier, divisor) = (wanted / own, own / wanted);
            let counts: Int64Array = match (multiplier, divisor) {
                (1, _) => counts,
                (0, _) => counts.unary(|count| count.div_euclid(divisor)),
                _ => counts.try_unary(|count| {
                    count.checked_mul(multiplier).ok_or_else(|| timestamp_out_of_range(count, unit))
                })?,
            };
            cast(&counts, to.data_type())
        }
        (
            DataType::Int32 | DataType::Time32(_) | DataType::Time64(_),
            DataType::Time32(TimeUnit::Millisecond),
        ) => {
            let unit = match *from.data_type() {
                DataType::Time32(unit) | DataType::Time64(unit) => unit,
                _ => TimeUnit::Millisecond,
            };
            let outside = |count| ArrowError::CastError(format!("{count} is not a time of day in {unit:?}s"));
            let times = counts(from)?.try_unary::<_, Time32MillisecondType, _>(|count| {
                millis_of_day(count, unit).ok_or_else(|| outside(count))
            });
            Ok(std::sync::Arc::new(times?))
        }
        // Arrow would make a number that is too large infinite.
        (DataType::Float64 | DataType::Decimal256(..), DataType::Float32) => {
            let (narrow, wide) = (strict()?, cast(from, &DataType::Float64)?);
            let pairs = narrow
                .as_primitive::<Float32Type>()
                .values()
                .iter()
                .zip(wide.as_primitive::<Float64Type>().values());
            let overflow = pairs.enumerate().position(|(row, (narrow, wide))| {
                narrow.is_finite() != wide.is_finite() && from.is_valid(row)
            });
            match overflow {
                Some(row) => {
                    Err(ArrowError::CastError(format!("{} is too large", array_value_to_string(from, row)?)))
                }
                None => Ok(narrow),
            }
        }
        // Arrow does not check that the values keep to their own declared precision.
        (DataType::Decimal128(..), &DataType::Decimal128(precision, _)) => {
            let decimals = strict()?;
            decimals.as_primitive::<Decimal128Type>().validate_decimal_precision(precision).map(|()| decimals)
        }
        _ => strict(),
    }
}

/// The integers that an array of times or timestamps stores, in the array's own unit.
pub(crate) fn counts(times: &dyn Array) -> Result<Int64Array, ArrowError> {
    let counts = match times.data_type() {
        DataType::Time32(_) => cast(&cast(times, &DataType::Int32)?, &DataType::Int64),
        _ => cast(times, &DataType::Int64),
    };
    Ok(counts?.as_primitive::<Int64Type>().clone())
}

/// The error for a timestamp that is outside the range of its column or its file.
pub(crate) fn timestamp_out_of_range(count: i64, unit: TimeUnit) -> ArrowError {
    let time = chrono::DateTime::from_timestamp(count.div_euclid(per_second(unit)), 0);
    let time = time.map_or_else(|| format!("{count} in {unit:?}s"), |time| time.naive_utc().to_string());
    ArrowError::CastError(format!("{time} is out of range"))
}

/// Converts a time of day to milliseconds, or returns `None` if it lies outside a day. As in text, 24:00 is
/// midnight.
pub(crate) fn millis_of_day(count: i64, unit: TimeUnit) -> Option<i32> {
    let day = 86_400 * per_second(unit);
    (0..=day).contains(&count).then(|| (count % day * 1000 / per_second(unit)) as i32)
}

pub(crate) fn per_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}
