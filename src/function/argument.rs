//! Reads a kernel's argument row by row, as a plain Rust value.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StringArray};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};

/// What an argument may be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Param {
    Any,
    Boolean,
    Integer,
    /// Any number, which is cast to DOUBLE.
    Double,
    Text,
    /// Binary, or a string's UTF-8.
    Bytes,
}

/// One argument's values. A literal is a single value that stands for every row.
pub(super) struct ArgumentColumn<'a, V> {
    values: V,
    nulls: Option<&'a NullBuffer>,
    mask: usize,
}

/// A type that a kernel can ask for. A NULL makes the result NULL, unless it asks for an `Option`.
pub(super) trait Argument<'a>: Sized {
    const PARAM: Param;
    type Values;

    fn values(array: &'a ArrayRef) -> Self::Values;

    fn value(values: &Self::Values, index: usize) -> Self;

    fn null() -> Option<Self> {
        None
    }

    fn column(array: &'a ArrayRef) -> ArgumentColumn<'a, Self::Values> {
        let mask = if array.len() == 1 { 0 } else { usize::MAX };
        ArgumentColumn { values: Self::values(array), nulls: array.nulls(), mask }
    }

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
// Also the number that a date, a time, a timestamp or an interval is held as.
argument!(i64, Integer, ScalarBuffer<i64>, |array| integers(array), |values, i| values[i]);
// The digits of a decimal or an integer.
argument!(i128, Any, ScalarBuffer<i128>, |array| digits(array), |values, i| values[i]);
// Where the value stands in its array.
argument!(usize, Any, (), |_| (), |_, i| i);
// Where the elements of an array, or the entries of a map, stand among its children.
argument!(Range<usize>, Any, &'a [i32], |array| offsets(array), |at, i| at[i] as usize..at[i + 1] as usize);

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
