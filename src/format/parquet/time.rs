//! Converts timestamps between a table and a Parquet file, which may differ in their unit, layout and time
//! zone.
//!
//! The library sees the legacy INT96 layout only as twelve plain bytes, so this file decodes and encodes it.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeBinaryArray, Int64Array, RecordBatch, StringArray, StructArray,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, TimeUnit};
use arrow::error::ArrowError;

use crate::config::Zone;
use crate::error::Result;
use crate::format::binary::library_error;
use crate::message::{convert, counts, per_second, reshape, timestamp_out_of_range};
use crate::text::Timestamp;

/// An INT96 as the library sees it: eight bytes for the nanosecond of the day, and four for the Julian day.
const INT96: DataType = DataType::FixedSizeBinary(12);
/// The Julian day of 1970-01-01.
const JULIAN_EPOCH: i64 = 2_440_588;

/// Replaces the type of each of a field's leaves, in order. `leaf` also gets the type of the matching field
/// in `other`, if there is one.
fn retype(
    field: &Field,
    other: Option<&DataType>,
    leaf: &mut dyn FnMut(&DataType, Option<&DataType>) -> DataType,
) -> FieldRef {
    let mut child = |child: &FieldRef| {
        let matching = match other {
            Some(DataType::Struct(fields)) => fields.find(child.name()).map(|(_, field)| field),
            Some(DataType::List(only) | DataType::Map(only, _)) => Some(only),
            _ => None,
        };
        retype(child, matching.map(|field| field.data_type()), leaf)
    };
    let data_type = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(child).collect()),
        DataType::List(item) => DataType::List(child(item)),
        DataType::Map(entry, sorted) => DataType::Map(child(entry), *sorted),
        plain => leaf(plain, other),
    };
    Arc::new(field.clone().with_data_type(data_type))
}

/// Returns the type in which values are handed to the library for writing, with timestamps in `unit` or as
/// INT96.
pub(super) fn stored(data_type: &DataType, unit: Option<TimeUnit>) -> FieldRef {
    retype(&Field::new("", data_type.clone(), false), None, &mut |leaf, _| match (leaf, unit) {
        (DataType::Timestamp(_, zone), Some(unit)) => DataType::Timestamp(unit, zone.clone()),
        (DataType::Timestamp(..), None) => INT96,
        _ => leaf.clone(),
    })
}

/// Shifts timestamps between zones. `by` maps epoch milliseconds, and any finer part is kept.
fn shift(times: &ArrayRef, unit: TimeUnit, by: impl Fn(i64) -> i64) -> Result<ArrayRef, ArrowError> {
    let per_milli = per_second(unit) / 1000;
    let moved: Int64Array = counts(times)?.try_unary(|count| {
        let millis = count.div_euclid(per_milli);
        count
            .checked_add((by(millis) - millis) * per_milli)
            .ok_or_else(|| timestamp_out_of_range(count, unit))
    })?;
    cast(&moved, times.data_type())
}

/// Decodes an INT96 into the days since 1970 and the nanoseconds since the start of that day.
fn split_int96(bytes: &[u8; 12]) -> (i64, i64) {
    let [nanos @ .., a, b, c, d] = *bytes;
    let (day, nanos) = (i64::from(i32::from_le_bytes([a, b, c, d])), i64::from_le_bytes(nanos));
    // Spark counts microseconds from Julian day 0. That count overflows for the last years that Spark can
    // hold, and the overflow is undone here.
    const DAY: i64 = 86_400_000_000;
    if nanos < 0
        && let Some(julian) = day.checked_mul(DAY).and_then(|micros| micros.checked_add(nanos / 1000))
        && let (micros, true) = julian.overflowing_sub(JULIAN_EPOCH * DAY)
    {
        return (micros / DAY, micros % DAY * 1000);
    }
    (day - JULIAN_EPOCH, nanos)
}

fn format_int96(bytes: &[u8; 12]) -> String {
    let ((days, nanos), mut text) = (split_int96(bytes), Vec::new());
    let time = Timestamp::from_unit(nanos, TimeUnit::Nanosecond);
    Timestamp { seconds: days * 86_400 + time.seconds, ..time }.write(&mut text, b' ', 0);
    String::from_utf8_lossy(&text).into_owned()
}

/// Converts INT96 values to counts since 1970, with `PER_SECOND` counts in a second. That is a constant so
/// that the division is cheap.
fn count_int96<const PER_SECOND: i64>(times: &FixedSizeBinaryArray) -> Result<Int64Array, ArrowError> {
    let mut counts = Vec::with_capacity(times.len());
    for (row, bytes) in times.value_data().as_chunks().0.iter().take(times.len()).enumerate() {
        let (days, nanos) = split_int96(bytes);
        let within_day = nanos.div_euclid(1_000_000_000 / PER_SECOND);
        counts.push(
            match i64::try_from(i128::from(days) * i128::from(86_400 * PER_SECOND) + i128::from(within_day)) {
                Ok(count) => count,
                Err(_) if times.is_null(row) => 0,
                Err(_) => {
                    return Err(ArrowError::CastError(format!("{} is out of range", format_int96(bytes))));
                }
            },
        );
    }
    Int64Array::try_new(counts.into(), times.nulls().cloned())
}

/// Converts one column of scalars from the file's type to the table's. Twelve bytes that go into a timestamp
/// or a `BIGINT` must be an INT96, since nothing else passes the earlier check of types.
pub(super) fn from_file(from: &ArrayRef, to: &Field, zone: Zone) -> Result<ArrayRef, ArrowError> {
    let values = match (from.data_type(), to.data_type()) {
        (&INT96, wanted @ (DataType::Timestamp(..) | DataType::Int64)) => {
            let count = match wanted {
                DataType::Timestamp(TimeUnit::Millisecond, _) => count_int96::<1_000>,
                DataType::Timestamp(TimeUnit::Nanosecond, _) => count_int96::<1_000_000_000>,
                _ => count_int96::<1_000_000>,
            };
            cast(&count(from.as_fixed_size_binary())?, wanted)?
        }
        _ => convert(from, to)?,
    };
    match (from.data_type(), to.data_type()) {
        (&INT96 | DataType::Timestamp(..), DataType::Timestamp(unit, _)) if zone != Zone::UTC => {
            shift(&values, *unit, |instant| zone.to_wall(instant))
        }
        _ => Ok(values),
    }
}

/// Returns the rows with each INT96 as text, so that a bad record can be shown. `meant` are the file's
/// columns with their true types.
pub(super) fn legible(rows: &RecordBatch, meant: &Fields) -> Result<RecordBatch, ArrowError> {
    let rows: ArrayRef = Arc::new(StructArray::from(rows.clone()));
    let mut text = |read: &DataType, meant: Option<&DataType>| match (read, meant) {
        (&INT96, Some(DataType::Timestamp(..))) => DataType::Utf8,
        _ => read.clone(),
    };
    let read = Field::new("", rows.data_type().clone(), false);
    let legible = retype(&read, Some(&DataType::Struct(meant.clone())), &mut text);
    let to_text = |from: &ArrayRef, to: &Field| {
        if from.data_type() == to.data_type() {
            return Ok(from.clone());
        }
        let times = from.as_fixed_size_binary().iter().map(|bytes| bytes?.first_chunk().map(format_int96));
        Ok(Arc::new(times.collect::<StringArray>()) as ArrayRef)
    };
    Ok(reshape(&rows, &legible, &to_text)?.as_struct().into())
}

/// Converts the timestamps in `rows` to the file's zone and to `unit`, or to INT96 if there is no unit.
pub(super) fn to_file(rows: &ArrayRef, zone: Zone, unit: Option<TimeUnit>) -> Result<ArrayRef> {
    let leaf = |from: &ArrayRef, to: &Field| {
        let DataType::Timestamp(unit, _) = *from.data_type() else { return Ok(from.clone()) };
        let times =
            if zone == Zone::UTC { from.clone() } else { shift(from, unit, |wall| zone.to_instant(wall))? };
        if *to.data_type() != INT96 {
            return convert(&times, to);
        }
        let (per_day, nanos) = (86_400 * per_second(unit), 1_000_000_000 / per_second(unit));
        let mut bytes = Vec::with_capacity(12 * times.len());
        for count in counts(&times)?.iter().map(Option::unwrap_or_default) {
            let day = i32::try_from(count.div_euclid(per_day) + JULIAN_EPOCH);
            bytes.extend((count.rem_euclid(per_day) * nanos).to_le_bytes());
            bytes.extend(day.map_err(|_| timestamp_out_of_range(count, unit))?.to_le_bytes());
        }
        Ok(Arc::new(FixedSizeBinaryArray::try_new(12, bytes.into(), times.nulls().cloned())?) as ArrayRef)
    };
    let layout = if unit.is_some() { "'parquet.timestamp.time.unit'" } else { "INT96" };
    reshape(rows, &stored(rows.data_type(), unit), &leaf)
        .map_err(|error| library_error(error).context(format!("a timestamp does not fit {layout}")))
}

#[cfg(test)]
mod tests {
    use arrow::array::TimestampMicrosecondArray;

    use super::*;

    #[test]
    fn the_last_instant_of_spark_is_read_as_it_was_meant() {
        let (day, julian) = (86_400_000_000, i64::MAX.wrapping_add(JULIAN_EPOCH * 86_400_000_000));
        let bytes =
            [&(julian % day * 1000).to_le_bytes()[..], &((julian / day) as i32).to_le_bytes()].concat();
        let times = FixedSizeBinaryArray::try_from_iter([bytes].into_iter()).unwrap();
        assert_eq!(count_int96::<1_000_000>(&times).unwrap().value(0), i64::MAX);
    }

    #[test]
    fn with_a_zone_a_file_holds_the_instant_of_its_clock_time() {
        let (zone, hour) = (Zone::Named(chrono_tz::Europe::Berlin), 3_600_000_000);
        let times =
            |micros: i64| Arc::new(TimestampMicrosecondArray::from(vec![Some(micros), None])) as ArrayRef;
        let (wall, stored) = (times(hour + 7), times(7));
        assert_eq!(&to_file(&wall, zone, Some(TimeUnit::Microsecond)).unwrap(), &stored);
        assert_eq!(
            &from_file(&stored, &Field::new("", wall.data_type().clone(), true), zone).unwrap(),
            &wall
        );
    }
}
