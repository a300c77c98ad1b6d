//! Matches a table's columns with the fields of a message type by name, and rejects a column whose type does
//! not suit its field. The reader and the writer are both built from the resulting [`MessageBinding`].
//!
//! Binding follows the table's types, so a recursive message is bound only as deep as the table declares it.

use std::ops::RangeInclusive;

use arrow::datatypes::TimeUnit;
use prost_reflect::{EnumDescriptor, FieldDescriptor, Kind as Proto, MessageDescriptor, Syntax, Value};

use super::wire::WireType;
use crate::error::{Error, Result};
use crate::types::{Field, Kind, time_unit};

const TIMESTAMP: &str = "google.protobuf.Timestamp";

/// The seconds that a `google.protobuf.Timestamp` may have, which are those of the years 1 to 9999.
pub(super) const TIMESTAMP_SECONDS: RangeInclusive<i64> = -62_135_596_800..=253_402_300_799;

/// Whether a binding is for reading or for writing. Reading allows a few more conversions, and writing needs
/// a column for every required field.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Read,
    Write,
}

/// A message type, matched with the columns of a table or the fields of a `ROW`.
pub(super) struct MessageBinding {
    pub descriptor: MessageDescriptor,
    /// One for each column, in the table's order.
    pub bindings: Vec<FieldBinding>,
}

/// A column, or a field of a `ROW`, and the message's field that it stands for.
pub(super) struct FieldBinding {
    /// How an error names the column, such as `address.city`.
    pub column: String,
    pub field: FieldDescriptor,
    /// The conversion of the field's value or, if it is repeated, of each of its elements.
    pub conversion: Conversion,
}

/// How a value is converted between its protobuf type and its column's type.
pub(super) enum Conversion {
    Boolean,
    /// The range is what both the field and the column can hold. An enum's number is an integer too.
    Integer(IntegerEncoding, RangeInclusive<i128>),
    /// A float or a double, in a column of the same width.
    Float,
    FloatToDouble,
    String,
    Bytes,
    EnumName(EnumDescriptor),
    Timestamp(TimeUnit),
    /// A `ROW`, or the key and the value of a map's entry.
    Message(MessageBinding),
}

/// How the bits on the wire stand for an integer.
#[derive(Clone, Copy)]
pub(super) enum IntegerEncoding {
    Signed,
    /// A `sfixed32`, whose sign is not extended to 64 bits.
    Signed32,
    Unsigned,
    ZigZag,
}

impl IntegerEncoding {
    /// Returns the encoding of an integer type, with its least and its greatest value.
    pub fn of(kind: &Proto) -> Option<(Self, i128, i128)> {
        Some(match kind {
            Proto::Int32 | Proto::Enum(_) => (Self::Signed, i32::MIN.into(), i32::MAX.into()),
            Proto::Sfixed32 => (Self::Signed32, i32::MIN.into(), i32::MAX.into()),
            Proto::Sint32 => (Self::ZigZag, i32::MIN.into(), i32::MAX.into()),
            Proto::Uint32 | Proto::Fixed32 => (Self::Unsigned, 0, u32::MAX.into()),
            Proto::Int64 | Proto::Sfixed64 => (Self::Signed, i64::MIN.into(), i64::MAX.into()),
            Proto::Sint64 => (Self::ZigZag, i64::MIN.into(), i64::MAX.into()),
            Proto::Uint64 | Proto::Fixed64 => (Self::Unsigned, 0, u64::MAX.into()),
            _ => return None,
        })
    }

    #[inline(always)]
    pub fn decode(self, word: u64) -> i128 {
        match self {
            Self::Signed => (word as i64).into(),
            Self::Signed32 => (word as i32).into(),
            Self::Unsigned => word.into(),
            Self::ZigZag => ((word >> 1) as i64 ^ -((word & 1) as i64)).into(),
        }
    }

    #[inline(always)]
    pub fn encode(self, value: i128) -> u64 {
        match self {
            Self::ZigZag => (value << 1 ^ value >> 127) as u64,
            _ => value as u64,
        }
    }
}

impl MessageBinding {
    /// Matches `columns` with the message's fields. `parent` is the name of the `ROW` that holds them, or
    /// empty for the table itself.
    pub fn bind(
        descriptor: MessageDescriptor,
        columns: &[Field],
        parent: &str,
        direction: Direction,
    ) -> Result<Self> {
        let path = |name: &str| if parent.is_empty() { name.to_owned() } else { format!("{parent}.{name}") };
        let bind = |column: &Field| {
            let Some(field) = descriptor.get_field_by_name(&column.name) else {
                let names = descriptor.fields().map(|field| field.name().to_owned());
                let place = format!("column '{}' is not in {}", path(&column.name), descriptor.full_name());
                return Err(Error::unknown("field", &column.name, names).context(place));
            };
            FieldBinding::new(path(&column.name), field, &column.ty.kind, direction)
        };
        let bindings = columns.iter().map(bind).collect::<Result<Vec<_>>>()?;
        let is_lacking = |field: &FieldDescriptor| {
            field.is_required() && bindings.iter().all(|binding| binding.field != *field)
        };
        if let Some(field) = descriptor.fields().find(is_lacking).filter(|_| direction == Direction::Write) {
            return Err(Error::invalid(format!(
                "the field {} is required, and the table has no column '{}'",
                field.full_name(),
                path(field.name())
            )));
        }
        Ok(Self { descriptor, bindings })
    }
}

impl FieldBinding {
    fn new(column: String, field: FieldDescriptor, kind: &Kind, direction: Direction) -> Result<Self> {
        let conversion = match (kind, map_entry(&field)) {
            (Kind::Map(key, value), Some((descriptor, [key_field, value_field]))) => {
                let bindings = vec![
                    Self::new(column.clone(), key_field, &key.kind, direction)?,
                    Self::new(column.clone(), value_field, &value.kind, direction)?,
                ];
                Some(Conversion::Message(MessageBinding { descriptor, bindings }))
            }
            (Kind::Array(element), _) if field.is_list() => {
                Conversion::new(&column, field.kind(), &element.kind, direction)?
            }
            _ if field.is_list() || field.is_map() => None,
            _ => Conversion::new(&column, field.kind(), kind, direction)?,
        };
        let Some(conversion) = conversion else {
            let (name, (own, suited)) = (field.full_name(), type_names(&field));
            return Err(Error::invalid(format!(
                "column '{column}': {kind} does not suit the field {name} of type {own}"
            ))
            .hint(format!("declare it as {suited}")));
        };
        Ok(Self { column, field, conversion })
    }

    /// Returns the field's default: the wire bits if it is a number, and the bytes if it is a string or
    /// bytes. For a repeated field it is the default of an element.
    pub fn default_value(&self) -> (u64, Vec<u8>) {
        let kind = self.field.kind();
        let integer =
            |value: i128| IntegerEncoding::of(&kind).map_or(0, |(integer, ..)| integer.encode(value));
        let word = match if self.field.is_list() { kind.default_value() } else { self.field.default_value() }
        {
            Value::Bool(value) => value.into(),
            Value::I32(value) | Value::EnumNumber(value) => integer(value.into()),
            Value::I64(value) => integer(value.into()),
            Value::U32(value) => value.into(),
            Value::U64(value) => value,
            Value::F32(value) => value.to_bits().into(),
            Value::F64(value) => value.to_bits(),
            Value::String(text) => return (0, text.into_bytes()),
            Value::Bytes(bytes) => return (0, bytes.to_vec()),
            Value::Message(_) | Value::List(_) | Value::Map(_) => 0,
        };
        (word, Vec::new())
    }
}

impl Conversion {
    /// Returns `None` if the types do not suit each other.
    fn new(column: &str, proto: Proto, kind: &Kind, direction: Direction) -> Result<Option<Self>> {
        let reads = direction == Direction::Read;
        Ok(Some(match (proto, kind) {
            (Proto::Bool, Kind::Boolean) => Self::Boolean,
            (Proto::Float, Kind::Float) | (Proto::Double, Kind::Double) => Self::Float,
            (Proto::Float, Kind::Double) if reads => Self::FloatToDouble,
            (Proto::String, _) if kind.is_string() => Self::String,
            (Proto::String, _) if kind.is_binary() && reads => Self::Bytes,
            (Proto::Bytes, _) if kind.is_binary() => Self::Bytes,
            (Proto::Enum(values), _) if kind.is_string() => Self::EnumName(values),
            (Proto::Message(message), Kind::Row(fields)) => {
                Self::Message(MessageBinding::bind(message, fields, column, direction)?)
            }
            (Proto::Message(message), &(Kind::Timestamp(digits) | Kind::TimestampLtz(digits)))
                if message.full_name() == TIMESTAMP =>
            {
                Self::Timestamp(time_unit(digits))
            }
            (proto, _) => {
                let Some((integer, min, max)) = IntegerEncoding::of(&proto) else { return Ok(None) };
                let is_enum = proto.as_enum().is_some();
                let greatest: i128 = match kind {
                    Kind::TinyInt if is_enum => i8::MAX.into(),
                    Kind::SmallInt if is_enum => i16::MAX.into(),
                    Kind::Int if max <= u32::MAX.into() => i32::MAX.into(),
                    Kind::BigInt => i64::MAX.into(),
                    Kind::Decimal(20.., 0) => u64::MAX.into(),
                    _ => return Ok(None),
                };
                Self::Integer(integer, min.max(-greatest - 1)..=max.min(greatest))
            }
        }))
    }
}

/// The wire type of a field's value or, if it is repeated, of each element.
pub(super) fn wire_type(field: &FieldDescriptor) -> WireType {
    if field.is_group() { WireType::StartGroup } else { field.kind().wire_type() }
}

/// Returns the sorted numbers of the field's enum if that is closed, which means that it can hold no other
/// number. The enums of proto2 are closed.
pub(super) fn closed_enum(field: &FieldDescriptor) -> Option<Vec<i64>> {
    let kind = field.kind();
    let values = kind.as_enum().filter(|_| field.parent_file().syntax() == Syntax::Proto2)?;
    let mut numbers: Vec<_> = values.values().map(|value| i64::from(value.number())).collect();
    numbers.sort_unstable();
    Some(numbers)
}

/// For a map field, returns the message type of its entries, and the fields for the key and the value.
fn map_entry(field: &FieldDescriptor) -> Option<(MessageDescriptor, [FieldDescriptor; 2])> {
    let entry = field.kind().as_message().filter(|_| field.is_map())?.clone();
    let pair = [entry.get_field(1)?, entry.get_field(2)?];
    pair.iter().all(|part| !part.is_list() && !part.is_map()).then_some((entry, pair))
}

/// Returns the name of a field's type in protobuf, and the SQL type that holds all of its values.
pub(super) fn type_names(field: &FieldDescriptor) -> (String, String) {
    if let Some((_, pair)) = map_entry(field) {
        let [key, value] = pair.each_ref().map(type_names);
        return (format!("map<{}, {}>", key.0, value.0), format!("MAP<{}, {}>", key.1, value.1));
    }
    let kind = field.kind();
    let sql = match &kind {
        Proto::Bool => "BOOLEAN",
        Proto::Int32 | Proto::Sint32 | Proto::Sfixed32 => "INT",
        Proto::Uint32 | Proto::Fixed32 | Proto::Int64 | Proto::Sint64 | Proto::Sfixed64 => "BIGINT",
        Proto::Uint64 | Proto::Fixed64 => "DECIMAL(20, 0)",
        Proto::Float => "FLOAT",
        Proto::Double => "DOUBLE",
        Proto::String | Proto::Enum(_) => "STRING",
        Proto::Bytes => "BYTES",
        Proto::Message(message) if message.full_name() == TIMESTAMP => "TIMESTAMP_LTZ(6)",
        Proto::Message(_) => "ROW<...>",
    };
    match field.is_list() {
        true => (format!("repeated {kind:?}"), format!("ARRAY<{sql}>")),
        false => (format!("{kind:?}"), sql.to_owned()),
    }
}
