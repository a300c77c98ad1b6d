//! Collects a kernel's results, row by row, into an Arrow array of the call's result type. The `rows!` and
//! `each_row!` macros call the methods of [`KernelOutput`] with the code for one row.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};

use super::budget::{available, spend};
use crate::error::{Error, Result};

/// The most bytes or elements that a function may produce for one row.
const LARGEST_VALUE: usize = 64 << 20;

/// Returns an error if a value of `size` bytes or elements would be too large. Kernels call it before they
/// allocate, so that a call such as `REPEAT` cannot exhaust the memory.
pub(super) fn check_size(size: usize) -> Result<()> {
    if size > LARGEST_VALUE { Err(Error::failed("the result would be larger than 64 MB")) } else { Ok(()) }
}

/// The length and the Arrow type of the column that a kernel must return.
#[derive(Clone, Copy)]
pub(super) struct KernelOutput<'a> {
    pub rows: usize,
    pub ty: &'a DataType,
}

/// A column of strings, arrays or maps in parts: the items of all rows end to end, the offset at which each
/// row starts, and which rows are NULL.
pub(super) struct Segments<T> {
    pub offsets: OffsetBuffer<i32>,
    pub items: T,
    pub nulls: Option<NullBuffer>,
}

impl KernelOutput<'_> {
    /// Builds the column from the value that `row` returns for each row number. `None` is NULL.
    pub fn values<V: KernelValue>(self, row: impl FnMut(usize) -> Result<Option<V>>) -> Result<ArrayRef> {
        V::collect(self, row)
    }

    /// Calls `row` for each row number to append that row's items. If it returns `None`, the row is NULL and
    /// whatever it appended is dropped. It stops with an error as soon as the items exceed the budget.
    pub fn segments<T>(
        self,
        mut row: impl FnMut(usize, &mut Vec<T>) -> Result<Option<()>>,
    ) -> Result<Segments<Vec<T>>> {
        let (mut items, mut nulls) = (Vec::new(), NullBufferBuilder::new(self.rows));
        let (mut offsets, most) = (vec![0; self.rows + 1], available() / size_of::<T>());
        for index in 0..self.rows {
            let valid = row(index, &mut items)?.is_some();
            if !valid {
                items.truncate(offsets[index] as usize);
            }
            nulls.append(valid);
            if items.len() > most {
                break;
            }
            offsets[index + 1] = items.len() as i32;
        }
        spend(size_of_val(&items[..]))?;
        Ok(Segments { offsets: OffsetBuffer::new(offsets.into()), items, nulls: nulls.finish() })
    }

    /// Builds a string or binary column from the bytes that `row` appends for each row.
    pub fn text(self, row: impl FnMut(usize, &mut Vec<u8>) -> Result<Option<()>>) -> Result<ArrayRef> {
        let Segments { offsets, items, nulls } = self.segments(row)?;
        Ok(match self.ty {
            DataType::Binary => Arc::new(BinaryArray::try_new(offsets, items.into(), nulls)?),
            _ => Arc::new(StringArray::try_new(offsets, items.into(), nulls)?),
        })
    }

    /// Builds a column of string arrays from the strings that `row` appends for each row.
    pub fn strings<S: AsRef<str>>(
        self,
        row: impl FnMut(usize, &mut Vec<Option<S>>) -> Result<Option<()>>,
    ) -> Result<ArrayRef> {
        let Segments { offsets, items, nulls } = self.segments(row)?;
        spend(items.iter().flatten().map(|item| item.as_ref().len()).sum())?;
        self.nest(Segments { offsets, items: Arc::new(StringArray::from_iter(items)), nulls })
    }

    /// Builds a column of arrays from their elements, or a column of maps from their entries.
    pub fn nest(self, Segments { offsets, items, nulls }: Segments<ArrayRef>) -> Result<ArrayRef> {
        match self.ty {
            DataType::List(field) => Ok(Arc::new(ListArray::try_new(field.clone(), offsets, items, nulls)?)),
            DataType::Map(field, _) => {
                let entries = items.as_struct().clone();
                Ok(Arc::new(MapArray::try_new(field.clone(), offsets, entries, nulls, false)?))
            }
            other => Err(Error::internal(format!("{other} has no elements"))),
        }
    }

    fn gather<T: Default + Clone>(
        self,
        mut row: impl FnMut(usize) -> Result<Option<T>>,
    ) -> Result<(Vec<T>, Option<NullBuffer>)> {
        let (mut values, mut nulls) = (vec![T::default(); self.rows], NullBufferBuilder::new(self.rows));
        for (index, slot) in values.iter_mut().enumerate() {
            nulls.append(row(index)?.map(|value| *slot = value).is_some());
        }
        Ok((values, nulls.finish()))
    }

    fn primitive(self, values: Buffer, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let data = ArrayData::builder(self.ty.clone()).len(self.rows).add_buffer(values).nulls(nulls);
        Ok(make_array(data.build()?))
    }
}

fn narrow<T: Copy, U: ArrowNativeType>(values: &[T], convert: fn(T) -> U) -> Buffer {
    values.iter().map(|&value| convert(value)).collect::<Vec<U>>().into()
}

/// A Rust type that the code for one row can return. [`KernelOutput::values`] uses it to build the column.
/// One Rust type serves several SQL types, so the call's declared result type must be one that the
/// implementation can build.
pub(super) trait KernelValue: Sized {
    /// Calls `row` for each row number, and collects the results into an array.
    fn collect(output: KernelOutput, row: impl FnMut(usize) -> Result<Option<Self>>) -> Result<ArrayRef>;
}

/// An `i64` is stored in any integer, temporal or interval type, and wraps around if that type is narrower.
impl KernelValue for i64 {
    fn collect(output: KernelOutput, row: impl FnMut(usize) -> Result<Option<Self>>) -> Result<ArrayRef> {
        let (values, nulls) = output.gather(row)?;
        let values = match output.ty.primitive_width() {
            Some(1) => narrow(&values, |value| value as i8),
            Some(2) => narrow(&values, |value| value as i16),
            Some(4) => narrow(&values, |value| value as i32),
            _ => values.into(),
        };
        output.primitive(values, nulls)
    }
}

/// An `i128` is the unscaled value of a decimal, or an integer. On overflow, a decimal becomes NULL and an
/// integer wraps around.
impl KernelValue for i128 {
    fn collect(output: KernelOutput, mut row: impl FnMut(usize) -> Result<Option<Self>>) -> Result<ArrayRef> {
        let &DataType::Decimal128(precision, _) = output.ty else {
            return output.values(|index| Ok(row(index)?.map(|value| value as i64)));
        };
        let limit = 10u128.pow(precision.into());
        let (values, nulls) = output.gather(|index| Ok(row(index)?.filter(|n| n.unsigned_abs() < limit)))?;
        output.primitive(values.into(), nulls)
    }
}

impl KernelValue for f64 {
    fn collect(output: KernelOutput, row: impl FnMut(usize) -> Result<Option<Self>>) -> Result<ArrayRef> {
        let (values, nulls) = output.gather(row)?;
        let float = *output.ty == DataType::Float32;
        output.primitive(if float { narrow(&values, |value| value as f32) } else { values.into() }, nulls)
    }
}

impl KernelValue for bool {
    fn collect(output: KernelOutput, row: impl FnMut(usize) -> Result<Option<Self>>) -> Result<ArrayRef> {
        let (values, nulls) = output.gather(row)?;
        Ok(Arc::new(BooleanArray::new(values.into(), nulls)))
    }
}

/// A `usize` is an index into another array. The result is a `UInt32Array` to pass to Arrow's `take`.
impl KernelValue for usize {
    fn collect(output: KernelOutput, mut row: impl FnMut(usize) -> Result<Option<Self>>) -> Result<ArrayRef> {
        let (values, nulls) = output.gather(|index| Ok(row(index)?.map(|position| position as u32)))?;
        Ok(Arc::new(UInt32Array::new(values.into(), nulls)))
    }
}

macro_rules! text_values {
    ($($ty:ty),*) => {$(
        impl KernelValue for $ty {
            fn collect(to: KernelOutput, mut row: impl FnMut(usize) -> Result<Option<Self>>) -> Result<ArrayRef> {
                to.text(|index, out| Ok(row(index)?.map(|text| out.put(&text))))
            }
        }
    )*};
}

text_values!(&str, String, Cow<'_, str>);

/// Converts what the code for one row returns into an `Option`, in which `None` is NULL. `rows!` applies it,
/// so that code that never returns NULL need not wrap its value in `Some`.
pub(super) trait Nullable: Sized {
    type Value;

    fn or_null(self) -> Option<Self::Value>;
}

impl<T> Nullable for Option<T> {
    type Value = T;

    fn or_null(self) -> Self {
        self
    }
}

macro_rules! never_null {
    ($($ty:ty),*) => {$(
        impl Nullable for $ty {
            type Value = Self;

            fn or_null(self) -> Option<Self> {
                Some(self)
            }
        }
    )*};
}

never_null!((), bool, i64, i128, f64, &str, String, Cow<'_, str>);

/// Appends text to the bytes of a string column. Kernels call it on their `out` buffer. Appending cannot
/// fail, so no method returns a `Result`.
pub(super) trait AppendText {
    fn put(&mut self, text: &str);

    fn put_char(&mut self, character: char) {
        self.put(character.encode_utf8(&mut [0; 4]));
    }

    /// Lets `write!` append to the buffer without a `Result` to handle.
    fn write_fmt(&mut self, text: std::fmt::Arguments);
}

impl AppendText for Vec<u8> {
    #[inline]
    fn put(&mut self, text: &str) {
        self.extend_from_slice(text.as_bytes());
    }

    fn write_fmt(&mut self, text: std::fmt::Arguments) {
        let _ = std::io::Write::write_fmt(self, text);
    }
}
