//! Collects a kernel's results, row by row, into an array of the call's type.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};
use arrow::error::ArrowError;

use crate::error::{Error, Result};

/// The most bytes or elements that a function may make for one row.
const LARGEST_VALUE: usize = 64 << 20;

/// Turns a result that would exhaust the memory into an error, before it is made.
pub(super) fn check_size(size: usize) -> Result<()> {
    if size > LARGEST_VALUE { Err(Error::failed("the result would be larger than 64 MB")) } else { Ok(()) }
}

/// The column that a kernel must make.
#[derive(Clone, Copy)]
pub(super) struct KernelOutput<'a> {
    pub rows: usize,
    pub ty: &'a DataType,
}

/// The rows of a string, an array or a map: their items end to end, and where each row starts.
pub(super) struct Segments<T> {
    pub offsets: OffsetBuffer<i32>,
    pub items: T,
    pub nulls: Option<NullBuffer>,
}

impl KernelOutput<'_> {
    /// Each row gives a value.
    pub fn values<V: KernelValue>(self, row: impl FnMut(usize) -> Result<Option<V>>) -> Result<ArrayRef> {
        V::collect(self, row)
    }

    /// Each row appends its items. What a NULL row appended is dropped.
    pub fn segments<T>(
        self,
        mut row: impl FnMut(usize, &mut Vec<T>) -> Result<Option<()>>,
    ) -> Result<Segments<Vec<T>>> {
        let (mut items, mut nulls) = (Vec::new(), NullBufferBuilder::new(self.rows));
        let mut offsets = vec![0; self.rows + 1];
        for index in 0..self.rows {
            let valid = row(index, &mut items)?.is_some();
            if !valid {
                items.truncate(offsets[index] as usize);
            }
            nulls.append(valid);
            offsets[index + 1] =
                i32::try_from(items.len()).map_err(|_| ArrowError::OffsetOverflowError(items.len()))?;
        }
        Ok(Segments { offsets: OffsetBuffer::new(offsets.into()), items, nulls: nulls.finish() })
    }

    /// Each row writes a string or a binary value.
    pub fn text(self, row: impl FnMut(usize, &mut Vec<u8>) -> Result<Option<()>>) -> Result<ArrayRef> {
        let Segments { offsets, items, nulls } = self.segments(row)?;
        Ok(match self.ty {
            DataType::Binary => Arc::new(BinaryArray::try_new(offsets, items.into(), nulls)?),
            _ => Arc::new(StringArray::try_new(offsets, items.into(), nulls)?),
        })
    }

    /// Each row lists the strings of an array.
    pub fn strings<S: AsRef<str>>(
        self,
        row: impl FnMut(usize, &mut Vec<Option<S>>) -> Result<Option<()>>,
    ) -> Result<ArrayRef> {
        let Segments { offsets, items, nulls } = self.segments(row)?;
        self.nest(Segments { offsets, items: Arc::new(StringArray::from_iter(items)), nulls })
    }

    /// An array of elements, or a map of entries.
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

/// What a kernel can give for a row.
pub(super) trait KernelValue: Sized {
    fn collect(output: KernelOutput, row: impl FnMut(usize) -> Result<Option<Self>>) -> Result<ArrayRef>;
}

/// Wraps around into any integer, temporal or interval type.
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

/// The digits of a decimal, which is NULL if they do not fit, or of an integer, which wraps around.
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

/// A position to `take` from another array.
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

/// A value, or an `Option` of one, so that a kernel that is never NULL need not say `Some`.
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

/// Appends text to the bytes of a string column.
pub(super) trait AppendText {
    fn put(&mut self, text: &str);

    fn put_char(&mut self, character: char) {
        self.put(character.encode_utf8(&mut [0; 4]));
    }

    /// For `write!`, which cannot fail here.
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
