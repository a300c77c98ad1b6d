//! Reads a kernel's arguments row by row as plain Rust values. The `rows!` and `each_row!` macros choose an
//! implementation of [`Argument`] from the type of each closure parameter.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StringArray};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};

/// The SQL types that a function accepts for one argument.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Param {
    Any,
    Boolean,
    Integer,
    /// Any number, which is cast to DOUBLE.
    Double,
    /// A character string.
    Text,
    /// A binary value, or a string as its UTF-8 bytes.
    Bytes,
}

/// The values of one argument for a batch. A literal has a single value that stands for every row.
pub(super) struct ArgumentColumn<'a, V> {
    values: V,
    nulls: Option<&'a NullBuffer>,
    /// The mask that turns a row number into an index: zero for a single value, and all ones otherwise.
    mask: usize,
}

/// A Rust type as which the code for one row can receive an argument, such as `&str` or `i64`.
///
/// The macros call [`Self::column`] once for each batch, and [`Self::get`] for each row. A NULL argument
/// makes the result NULL without running the row's code, unless the type is an `Option`. The array's type
/// must have been checked when the call was bound.
pub(super) trait Argument<'a>: Sized {
    /// The SQL types that `CallBuilder::returns` accepts for such an argument.
    const PARAM: Param;
    /// The typed view of an array from which values are read.
    type Values;

    fn values(array: &'a ArrayRef) -> Self::Values;

    /// Reads the value at `index`, which is not NULL.
    fn value(values: &Self::Values, index: usize) -> Self;

    /// Returns what the row's code receives for a NULL, or `None` if the result should be NULL.
    fn null() -> Option<Self> {
        None
    }

    /// Prepares an array for reading.
    fn column(array: &'a ArrayRef) -> ArgumentColumn<'a, Self::Values> {
        let mask = if array.len() == 1 { 0 } else { usize::MAX };
        ArgumentColumn { values: Self::values(array), nulls: array.nulls(), mask }
    }

    /// Returns the argument for `row`, or `None` if it makes the result NULL.
    #[inline]
    fn get(column: &ArgumentColumn<'a, Self::Values>, row: usize) -> Option<Self> {
        match (column.nulls, row & column.mask) {
            (Some(nulls), index) if nulls.is_null(index) => Self::null(),
            (_, index) => Some(Self::value(&column.values, index)),
        }
    }
}

impl<'a, T: Argument<'a>> Argument<'a> for Option<T> {
    const PARAM: Param = T::PARAM;
    type Values = T::Values;

    fn values(array: &'a ArrayRef) -> Self::Values {
        T::values(array)
    }

    #[inline]
    fn value(values: &Self::Values, index: usize) -> Self {
        Some(T::value(values, index))
    }

    fn null() -> Option<Self> {
        Some(None)
    }
}

macro_rules! argument {
    ($ty:ty, $param:ident, $values:ty,
     |$array:pat_param| $read:expr, |$from:pat_param, $index:ident| $get:expr) => {
        impl<'a> Argument<'a> for $ty {
            const PARAM: Param = Param::$param;
            type Values = $values;

            fn values($array: &'a ArrayRef) -> $values {
                $read
            }

            #[inline]
            fn value($from: &$values, $index: usize) -> Self {
                $get
            }
        }
    };
}

argument!(bool, Boolean, &'a BooleanArray, |array| array.as_boolean(), |values, i| values.value(i));
argument!(&'a str, Text, &'a StringArray, |array| array.as_string(), |values, i| values.value(i));
argument!(&'a [u8], Bytes, (&'a [i32], &'a [u8]), |array| bytes(array), |(at, data), i| &data
    [at[i] as usize..at[i + 1] as usize]);
argument!(f64, Double, ScalarBuffer<f64>, |array| doubles(array), |values, i| values[i]);
// An `i64` also reads the number as which a date, a time, a timestamp or an interval is stored.
argument!(i64, Integer, ScalarBuffer<i64>, |array| integers(array), |values, i| values[i]);
// An `i128` reads an integer, or the unscaled value of a decimal.
argument!(i128, Any, ScalarBuffer<i128>, |array| digits(array), |values, i| values[i]);
// A `usize` is the value's index in its array, and works for any type.
argument!(usize, Any, (), |_| (), |_, i| i);
// A range holds the indexes of an array's elements, or of a map's entries, in the child array.
argument!(Range<usize>, Any, &'a [i32], |array| offsets(array), |at, i| at[i] as usize..at[i + 1] as usize);

/// Returns the offsets of a list array or a map array.
pub(super) fn offsets(array: &ArrayRef) -> &[i32] {
    array.as_map_opt().map_or_else(|| array.as_list::<i32>().value_offsets(), |map| map.value_offsets())
}

fn bytes(array: &ArrayRef) -> (&[i32], &[u8]) {
    match array.as_string_opt::<i32>() {
        Some(text) => (text.value_offsets(), text.value_data()),
        None => (array.as_binary::<i32>().value_offsets(), array.as_binary::<i32>().value_data()),
    }
}

fn native<T: ArrowNativeType>(array: &ArrayRef) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

fn widen<T: ArrowNativeType, U: ArrowNativeType + From<T>>(values: ScalarBuffer<T>) -> ScalarBuffer<U> {
    values.iter().map(|&value| U::from(value)).collect()
}

fn integers(array: &ArrayRef) -> ScalarBuffer<i64> {
    match array.data_type().primitive_width() {
        Some(1) => widen(native::<i8>(array)),
        Some(2) => widen(native::<i16>(array)),
        Some(4) => widen(native::<i32>(array)),
        _ => native(array),
    }
}

fn digits(array: &ArrayRef) -> ScalarBuffer<i128> {
    if matches!(array.data_type(), DataType::Decimal128(..)) { native(array) } else { widen(integers(array)) }
}

fn doubles(array: &ArrayRef) -> ScalarBuffer<f64> {
    if *array.data_type() == DataType::Float32 { widen(native::<f32>(array)) } else { native(array) }
}
