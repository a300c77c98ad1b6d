//! Writes rows as protobuf messages.
//!
//! Fields are written in the order of their numbers, and a field without presence is left out if it has its
//! default. Google's libraries do the same, so a message key has the same bytes as theirs, and goes to the
//! same partition.

use std::ops::RangeInclusive;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType, TimeUnit};
use hashbrown::HashMap;

use super::binding::{
    Conversion, FieldBinding, IntegerEncoding, MessageBinding, TIMESTAMP_SECONDS, closed_enum, wire_type,
};
use super::wire::{WireType, write_delimited, write_key, write_number};
use crate::error::{Error, Result};
use crate::format::decoder::excerpt;
use crate::format::encoder::{RowEncoder, RowWriter};
use crate::message::Batch;
use crate::text::Timestamp;

pub(super) struct ProtobufEncoder {
    pub message: MessageBinding,
    /// The text that is written for a NULL string in an array or a map.
    pub null_string: String,
}

impl RowEncoder for ProtobufEncoder {
    fn writer<'a>(&'a self, batch: &'a Batch) -> RowWriter<'a> {
        let writer = MessageWriter::new(&self.message, &batch.columns, &self.null_string);
        Box::new(move |out, row| writer.write(out, row))
    }
}

struct MessageWriter<'a> {
    /// The fields, in the order of their numbers.
    fields: Vec<FieldWriter<'a>>,
    /// For each oneof that has several columns, their indices in `fields`, in the table's order.
    oneofs: Vec<Vec<usize>>,
}

struct FieldWriter<'a> {
    binding: &'a FieldBinding,
    number: u32,
    wire_type: WireType,
    cardinality: FieldCardinality<'a>,
    nulls: Option<&'a NullBuffer>,
    /// The index in the message's `oneofs`.
    oneof: Option<usize>,
    /// The column's own values, or the elements of its arrays or maps.
    values: FieldValues<'a>,
    value_nulls: Option<&'a NullBuffer>,
    /// The value that is written for a NULL element: the bits for a number, and the bytes for a string or
    /// bytes.
    null_element: (u64, Vec<u8>),
}

enum FieldCardinality<'a> {
    /// A field with presence, which is written unless it is NULL.
    Optional,
    /// A field without presence, which is written unless it is NULL or has its default.
    Implicit,
    Required,
    /// The key or the value of a map's entry, which is always written.
    EntryPart,
    /// The offsets of each row's elements, which are written one by one.
    Repeated(&'a [i32]),
    /// The offsets of each row's elements, which are written together under one key.
    Packed(&'a [i32]),
}

enum FieldValues<'a> {
    /// Gives a number's bits on the wire.
    Numbers(Box<dyn Fn(usize) -> Result<u64> + 'a>),
    Bytes(&'a [i32], &'a [u8]),
    Timestamps(ScalarBuffer<i64>, TimeUnit),
    Messages(MessageWriter<'a>),
}

impl<'a> MessageWriter<'a> {
    fn new(message: &'a MessageBinding, columns: &'a [ArrayRef], null_string: &str) -> Self {
        let pairs = message.bindings.iter().zip(columns);
        let mut fields: Vec<_> =
            pairs.map(|(binding, column)| FieldWriter::new(binding, column, null_string)).collect();
        fields.sort_by_key(|field| field.number);
        let mut oneofs = Vec::new();
        for oneof in message.descriptor.oneofs() {
            let members: Vec<_> = (message.bindings.iter())
                .filter(|binding| binding.field.containing_oneof().as_ref() == Some(&oneof))
                .map(|binding| fields.partition_point(|field| field.number < binding.field.number()))
                .collect();
            if members.len() > 1 {
                members.iter().for_each(|&member| fields[member].oneof = Some(oneofs.len()));
                oneofs.push(members);
            }
        }
        Self { fields, oneofs }
    }

    fn write(&self, out: &mut Vec<u8>, row: usize) -> Result<()> {
        for (index, field) in self.fields.iter().enumerate() {
            if field.oneof.is_none_or(|oneof| self.choose(oneof, row) == Some(index)) {
                field.write(out, row)?;
            }
        }
        Ok(())
    }

    /// Chooses the member of a oneof that is written, which is the last that is not NULL. A zero gives way to
    /// any other value, because proto3 reads the members that are not set as zeros, and a copy must not lose
    /// the value.
    fn choose(&self, oneof: usize, row: usize) -> Option<usize> {
        let members = self.oneofs[oneof].iter().copied();
        let present = members.filter(|&member| !is_null(self.fields[member].nulls, row));
        present.max_by_key(|&member| !self.fields[member].values.is_zero(row))
    }
}

impl<'a> FieldWriter<'a> {
    fn new(binding: &'a FieldBinding, column: &'a ArrayRef, null_string: &str) -> Self {
        let field = &binding.field;
        let (cardinality, values): (_, &dyn Array) = if field.is_map() {
            (FieldCardinality::Repeated(column.as_map().value_offsets()), column.as_map().entries())
        } else if field.is_list() {
            let (offsets, values) =
                (column.as_list::<i32>().value_offsets(), column.as_list::<i32>().values());
            (
                if field.is_packed() {
                    FieldCardinality::Packed(offsets)
                } else {
                    FieldCardinality::Repeated(offsets)
                },
                values.as_ref(),
            )
        } else if field.parent_message().is_map_entry() {
            (FieldCardinality::EntryPart, column.as_ref())
        } else if field.is_required() {
            (FieldCardinality::Required, column.as_ref())
        } else {
            (
                if field.supports_presence() {
                    FieldCardinality::Optional
                } else {
                    FieldCardinality::Implicit
                },
                column.as_ref(),
            )
        };
        Self {
            binding,
            number: field.number(),
            wire_type: wire_type(field),
            cardinality,
            nulls: column.nulls(),
            oneof: None,
            values: FieldValues::new(binding, values, null_string),
            value_nulls: values.nulls(),
            null_element: match binding.conversion {
                Conversion::String => (0, null_string.into()),
                _ => binding.default_value(),
            },
        }
    }

    #[inline]
    fn write(&self, out: &mut Vec<u8>, row: usize) -> Result<()> {
        let elements = |offsets: &[i32]| offsets[row] as usize..offsets[row + 1] as usize;
        match (&self.cardinality, &self.values) {
            (FieldCardinality::EntryPart, _) => self.write_value(out, row),
            (FieldCardinality::Required, _) if is_null(self.nulls, row) => Err(self.null_in_required()),
            _ if is_null(self.nulls, row) => Ok(()),
            (FieldCardinality::Implicit, values) if values.is_zero(row) => Ok(()),
            (FieldCardinality::Packed(offsets), FieldValues::Numbers(word))
                if !elements(offsets).is_empty() =>
            {
                write_key(out, self.number, WireType::LengthDelimited);
                write_delimited(out, |out| {
                    for index in elements(offsets) {
                        let word =
                            if is_null(self.value_nulls, index) { self.null_element.0 } else { word(index)? };
                        write_number(out, word, self.wire_type);
                    }
                    Ok(())
                })
            }
            (FieldCardinality::Packed(offsets) | FieldCardinality::Repeated(offsets), _) => {
                elements(offsets).try_for_each(|index| self.write_value(out, index))
            }
            _ => self.write_value(out, row),
        }
    }

    /// Writes one value with its key. A NULL is written as the default of its type.
    fn write_value(&self, out: &mut Vec<u8>, index: usize) -> Result<()> {
        let is_null = is_null(self.value_nulls, index);
        write_key(out, self.number, self.wire_type);
        match &self.values {
            FieldValues::Numbers(word) => {
                write_number(out, if is_null { self.null_element.0 } else { word(index)? }, self.wire_type);
            }
            FieldValues::Bytes(offsets, all) => {
                let bytes = if is_null {
                    &self.null_element.1[..]
                } else {
                    &all[offsets[index] as usize..offsets[index + 1] as usize]
                };
                write_number(out, bytes.len() as u64, WireType::Varint);
                out.extend_from_slice(bytes);
            }
            FieldValues::Timestamps(counts, unit) => {
                let time = Timestamp::from_unit(if is_null { 0 } else { counts[index] }, *unit);
                if !TIMESTAMP_SECONDS.contains(&time.seconds) {
                    return Err(cannot_write(self.binding, "a time outside the years 1 to 9999"));
                }
                write_delimited(out, |out| {
                    for (number, word) in [(1, time.seconds as u64), (2, time.nanos.into())] {
                        if word != 0 {
                            write_key(out, number, WireType::Varint);
                            write_number(out, word, WireType::Varint);
                        }
                    }
                });
            }
            FieldValues::Messages(inner) => {
                let write = |out: &mut Vec<u8>| {
                    if !is_null {
                        return inner.write(out, index);
                    }
                    let required = inner
                        .fields
                        .iter()
                        .find(|field| matches!(field.cardinality, FieldCardinality::Required));
                    required.map_or(Ok(()), |field| Err(field.null_in_required()))
                };
                if self.wire_type == WireType::StartGroup {
                    write(out)?;
                    write_key(out, self.number, WireType::EndGroup);
                } else {
                    write_delimited(out, write)?;
                }
            }
        }
        Ok(())
    }

    #[cold]
    fn null_in_required(&self) -> Error {
        let FieldBinding { column, field, .. } = self.binding;
        Error::failed(format!("column '{column}' is NULL, but the field {} is required", field.full_name()))
    }
}

impl<'a> FieldValues<'a> {
    fn new(binding: &'a FieldBinding, array: &'a dyn Array, null_string: &str) -> Self {
        match &binding.conversion {
            Conversion::Boolean => {
                let values = array.as_boolean();
                Self::Numbers(Box::new(move |index| Ok(values.value(index).into())))
            }
            Conversion::Integer(integer, range) => match array.data_type() {
                DataType::Int8 => Self::integers::<i8>(binding, array, *integer, range),
                DataType::Int16 => Self::integers::<i16>(binding, array, *integer, range),
                DataType::Int32 => Self::integers::<i32>(binding, array, *integer, range),
                DataType::Int64 => Self::integers::<i64>(binding, array, *integer, range),
                _ => Self::integers::<i128>(binding, array, *integer, range),
            },
            Conversion::Float if *array.data_type() == DataType::Float32 => {
                let bits = primitives::<u32>(array);
                Self::Numbers(Box::new(move |index| Ok(bits[index].into())))
            }
            Conversion::Float | Conversion::FloatToDouble => {
                let bits = primitives::<u64>(array);
                Self::Numbers(Box::new(move |index| Ok(bits[index])))
            }
            Conversion::String => {
                Self::Bytes(array.as_string::<i32>().value_offsets(), array.as_string::<i32>().value_data())
            }
            Conversion::Bytes => {
                Self::Bytes(array.as_binary::<i32>().value_offsets(), array.as_binary::<i32>().value_data())
            }
            Conversion::EnumName(values) => {
                let declared = values.enum_descriptor_proto().value.iter();
                let numbers: HashMap<_, _> = declared.map(|value| (value.name(), value.number())).collect();
                let names = array.as_string::<i32>();
                Self::Numbers(Box::new(move |index| match numbers.get(names.value(index)) {
                    Some(&number) => Ok(i64::from(number) as u64),
                    None => Err(cannot_write(binding, &excerpt(names.value(index).as_bytes()))),
                }))
            }
            Conversion::Timestamp(unit) => Self::Timestamps(primitives(array), *unit),
            Conversion::Message(inner) => {
                Self::Messages(MessageWriter::new(inner, array.as_struct().columns(), null_string))
            }
        }
    }

    /// Whether a value is 0, false or empty. A value that cannot be written does not count as zero.
    #[inline]
    fn is_zero(&self, index: usize) -> bool {
        match self {
            Self::Numbers(word) => matches!(word(index), Ok(0)),
            Self::Bytes(offsets, _) => offsets[index] == offsets[index + 1],
            Self::Timestamps(..) | Self::Messages(_) => false,
        }
    }

    fn integers<T: ArrowNativeType + Into<i128>>(
        binding: &'a FieldBinding,
        array: &dyn Array,
        integer: IntegerEncoding,
        range: &'a RangeInclusive<i128>,
    ) -> Self {
        let (values, closed_enum) = (primitives::<T>(array), closed_enum(&binding.field));
        Self::Numbers(Box::new(move |index| {
            let value: i128 = values[index].into();
            let is_known = |numbers: &Vec<i64>| numbers.binary_search(&(value as i64)).is_ok();
            match range.contains(&value) && closed_enum.as_ref().is_none_or(is_known) {
                true => Ok(integer.encode(value)),
                false => Err(cannot_write(binding, &value.to_string())),
            }
        }))
    }
}

/// The values of a primitive array, as any type of their width.
fn primitives<T: ArrowNativeType>(array: &dyn Array) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

#[inline]
fn is_null(nulls: Option<&NullBuffer>, index: usize) -> bool {
    nulls.is_some_and(|nulls| nulls.is_null(index))
}

#[cold]
fn cannot_write(binding: &FieldBinding, value: &str) -> Error {
    Error::failed(format!("column '{}': cannot write {value} as {:?}", binding.column, binding.field.kind()))
}
