//! Reads protobuf messages straight into column builders.
//!
//! A message is read in two steps, since its fields may come in any order and more than once. First, a scan
//! notes the last value of each singular field, and appends the elements of repeated fields to their columns.
//! Then each column gets its one value. A field that no column reads is skipped by its length.

use std::ops::RangeInclusive;

use arrow::datatypes::TimeUnit;
use hashbrown::HashMap;
use prost_reflect::{FieldDescriptor, MessageDescriptor};

use super::binding::{Conversion, FieldBinding, IntegerEncoding, MessageBinding, TIMESTAMP_SECONDS};
use super::binding::{closed_enum, type_names, wire_type};
use super::wire::{WireField, WireType, is_number, read_number};
use crate::error::{Error, Result};
use crate::format::column::ColumnBuilder;
use crate::format::decoder::{FieldErrors, ParserInput, RecordParser, excerpt};
use crate::text::Timestamp;
use crate::types::Kind;

/// Fields with numbers below this are found by indexing, and the others by a search.
const INDEXED_NUMBERS: u32 = 2048;

/// Which of the fields that a message lacks are read as their default, and not as NULL.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Defaults {
    None,
    Scalars,
    All,
}

/// Reads the messages of one type into a row. A nested message has a reader of its own.
pub(super) struct MessageReader {
    descriptor: MessageDescriptor,
    /// One slot for each column. After them come the unread fields that are required, or that share a oneof
    /// with a column.
    slots: Vec<FieldSlot>,
    columns: Vec<ColumnReader>,
    /// The index in `slots` of each field number.
    index: Vec<Option<u32>>,
    /// The slots of the required fields.
    required: Vec<usize>,
    /// For each oneof, the slot that was set last.
    chosen: Vec<usize>,
    /// Whether the last scan passed over a number that a closed enum does not have.
    met_unknown_enum: bool,
}

/// What the scan needs to know of a field, and what it has found.
struct FieldSlot {
    field: FieldDescriptor,
    number: u32,
    wire_type: WireType,
    is_repeated: bool,
    is_message: bool,
    oneof: Option<usize>,
    closed_enum: Option<Vec<i64>>,
    is_set: bool,
    last: WireField,
    /// A message that occurs several times is merged, which is the same as joining its bytes.
    merged: Vec<u8>,
}

struct ColumnReader {
    value: ProtobufValueReader,
    /// The value for a field that is not set, as a number's bits or as bytes. Without one the column is NULL.
    default: Option<(u64, Vec<u8>)>,
}

enum ProtobufValueReader {
    Boolean,
    Integer(IntegerEncoding, RangeInclusive<i128>),
    Float,
    FloatToDouble,
    String,
    Bytes,
    EnumName(HashMap<i64, String>),
    Timestamp(TimeUnit),
    Message(Box<MessageReader>),
}

impl RecordParser for MessageReader {
    const UTF8: bool = false;

    fn record(
        &mut self,
        input: ParserInput,
        _: usize,
        rows: &mut ColumnBuilder,
        _: &mut FieldErrors,
    ) -> Result<usize> {
        // No field has the number 0, so no valid message starts with a zero byte.
        if let Some((&[0, id @ ..], [_, ..])) = input.text.split_first_chunk::<5>() {
            return Err(Error::failed(format!(
                "the message starts with a zero byte, as in Confluent's framing (with the schema id {}), \
                 but the protobuf format reads only bare messages",
                u32::from_be_bytes(id)
            )));
        }
        self.scan(input.text, &mut rows.children)?;
        self.close(input.text, &mut rows.children)?;
        rows.close_children();
        Ok(input.text.len())
    }
}

impl MessageReader {
    pub fn new(message: &MessageBinding, defaults: Defaults) -> Self {
        let MessageBinding { descriptor, bindings } = message;
        let mut slots: Vec<_> =
            bindings.iter().map(|binding| FieldSlot::new(binding.field.clone())).collect();
        for slot in descriptor.fields().map(FieldSlot::new) {
            let shares_oneof = slot.oneof.is_some() && slots.iter().any(|other| other.oneof == slot.oneof);
            let is_unread = slots.iter().all(|other| other.number != slot.number);
            if is_unread && !slot.is_repeated && (shares_oneof || slot.field.is_required()) {
                slots.push(slot);
            }
        }
        let end = slots.iter().map(|slot| slot.number.saturating_add(1)).max().unwrap_or(0);
        let find = |number| slots.iter().position(|slot| slot.number == number).map(|slot| slot as u32);
        Self {
            descriptor: descriptor.clone(),
            columns: bindings.iter().map(|binding| ColumnReader::new(binding, defaults)).collect(),
            index: (0..end.min(INDEXED_NUMBERS)).map(find).collect(),
            required: (0..slots.len()).filter(|&slot| slots[slot].field.is_required()).collect(),
            chosen: vec![usize::MAX; descriptor.oneofs().len()],
            met_unknown_enum: false,
            slots,
        }
    }

    #[inline(always)]
    fn find(&self, number: u32) -> Option<usize> {
        match self.index.get(number as usize) {
            Some(slot) => slot.map(|slot| slot as usize),
            None if number < INDEXED_NUMBERS => None,
            None => self.slots.iter().position(|slot| slot.number == number),
        }
    }

    #[inline(always)]
    fn reset(&mut self) {
        self.slots.iter_mut().for_each(|slot| slot.is_set = false);
        self.met_unknown_enum = false;
    }

    /// The first step: notes the singular fields in their slots, and appends the elements of the repeated
    /// ones.
    #[inline]
    fn scan(&mut self, message: &[u8], columns: &mut [ColumnBuilder]) -> Result<()> {
        self.reset();
        let mut rest = message;
        while !rest.is_empty() {
            let Some(item) = WireField::read(&mut rest) else {
                return Err(damaged(self.descriptor.full_name()));
            };
            let Some(index) = self.find(item.number) else { continue };
            let slot = &mut self.slots[index];
            if slot.is_repeated {
                self.columns[index].value.append(slot, item, message, &mut columns[index])?;
            } else if item.wire_type != slot.wire_type {
                if let Some(column) = columns.get(index) {
                    return Err(slot.mismatch(column));
                }
            } else if slot.is_unknown_enum(item.word) {
                self.met_unknown_enum = true;
            } else {
                slot.set(item, message);
                if let Some(oneof) = slot.oneof {
                    let before = std::mem::replace(&mut self.chosen[oneof], index);
                    if let Some(previous) = self.slots.get_mut(before).filter(|_| before != index) {
                        previous.is_set = false;
                    }
                }
            }
        }
        match self.required.iter().map(|&slot| &self.slots[slot]).find(|slot| !slot.is_set) {
            Some(slot) => {
                Err(Error::failed(format!("the required field {} is missing", slot.field.full_name())))
            }
            None => Ok(()),
        }
    }

    /// The second step: gives each column its value, after a scan of the same message.
    #[inline]
    fn close(&mut self, message: &[u8], columns: &mut [ColumnBuilder]) -> Result<()> {
        for ((slot, reader), column) in self.slots.iter().zip(&mut self.columns).zip(columns) {
            let (word, bytes) = match (&reader.default, &mut reader.value) {
                (None, _) if !slot.is_set => {
                    column.push_null();
                    continue;
                }
                _ if slot.is_repeated => {
                    column.close_children();
                    continue;
                }
                // A default message is not scanned, since it lacks its required fields.
                (_, ProtobufValueReader::Message(inner)) if !slot.is_set => {
                    inner.push_default(column)?;
                    continue;
                }
                (Some((word, bytes)), _) if !slot.is_set => (*word, &bytes[..]),
                _ if slot.merged.is_empty() => (slot.last.word, slot.last.bytes(message)),
                _ => (0, &slot.merged[..]),
            };
            reader.value.push(&slot.field, word, bytes, column)?;
        }
        Ok(())
    }

    #[inline(never)]
    fn push(&mut self, message: &[u8], row: &mut ColumnBuilder) -> Result<()> {
        self.scan(message, &mut row.children)?;
        self.close(message, &mut row.children)?;
        row.close_children();
        Ok(())
    }

    #[inline(never)]
    fn push_default(&mut self, row: &mut ColumnBuilder) -> Result<()> {
        self.reset();
        self.close(&[], &mut row.children)?;
        row.close_children();
        Ok(())
    }
}

impl FieldSlot {
    fn new(field: FieldDescriptor) -> Self {
        let oneof = field.containing_oneof().filter(|oneof| !oneof.is_synthetic());
        Self {
            number: field.number(),
            wire_type: wire_type(&field),
            is_repeated: field.is_list() || field.is_map(),
            is_message: field.kind().as_message().is_some(),
            oneof: oneof.and_then(|own| field.parent_message().oneofs().position(|other| other == own)),
            closed_enum: closed_enum(&field),
            is_set: false,
            last: WireField::EMPTY,
            merged: Vec::new(),
            field,
        }
    }

    /// Whether `word` is a number that the field's closed enum lacks. Protobuf tells a reader to treat such a
    /// value as an unknown field.
    #[inline(always)]
    fn is_unknown_enum(&self, word: u64) -> bool {
        self.closed_enum.as_ref().is_some_and(|numbers| numbers.binary_search(&(word as i64)).is_err())
    }

    #[inline(always)]
    fn set(&mut self, item: WireField, message: &[u8]) {
        if self.is_message {
            if !self.is_set {
                self.merged = Vec::new();
            } else {
                if self.merged.is_empty() {
                    self.merged.extend_from_slice(self.last.bytes(message));
                }
                self.merged.extend_from_slice(item.bytes(message));
            }
        }
        (self.last, self.is_set) = (item, true);
    }

    #[cold]
    fn mismatch(&self, column: &ColumnBuilder) -> Error {
        let (name, number, (own, _)) = (&column.name, self.number, type_names(&self.field));
        Error::failed(format!("column '{name}': field {number} of the message is not of type {own}"))
            .hint("check that the message was written with this schema")
    }
}

impl ColumnReader {
    fn new(binding: &FieldBinding, defaults: Defaults) -> Self {
        let field = &binding.field;
        let value = match &binding.conversion {
            Conversion::Boolean => ProtobufValueReader::Boolean,
            Conversion::Integer(integer, range) => ProtobufValueReader::Integer(*integer, range.clone()),
            Conversion::Float => ProtobufValueReader::Float,
            Conversion::FloatToDouble => ProtobufValueReader::FloatToDouble,
            Conversion::String => ProtobufValueReader::String,
            Conversion::Bytes => ProtobufValueReader::Bytes,
            Conversion::EnumName(values) => {
                // Of several names for one number, the first that is declared counts.
                let declared = values.enum_descriptor_proto().value.iter().rev();
                ProtobufValueReader::EnumName(
                    declared.map(|value| (value.number().into(), value.name().to_owned())).collect(),
                )
            }
            Conversion::Timestamp(unit) => ProtobufValueReader::Timestamp(*unit),
            Conversion::Message(inner) => {
                ProtobufValueReader::Message(Box::new(MessageReader::new(inner, defaults)))
            }
        };
        let is_scalar = !field.is_list() && field.kind().as_message().is_none();
        // A field without presence is left out exactly when it has its default, so it is never NULL.
        let has_default = defaults == Defaults::All
            || field.parent_message().is_map_entry()
            || is_scalar && (defaults == Defaults::Scalars || !field.supports_presence());
        Self { value, default: has_default.then(|| binding.default_value()) }
    }
}

impl ProtobufValueReader {
    /// Adds one occurrence of a repeated field to the array or the map that is open in `column`.
    fn append(
        &mut self,
        slot: &mut FieldSlot,
        item: WireField,
        message: &[u8],
        column: &mut ColumnBuilder,
    ) -> Result<()> {
        let mut bytes = item.bytes(message);
        if item.wire_type == WireType::LengthDelimited && is_number(slot.wire_type) {
            while !bytes.is_empty() {
                let word = read_number(&mut bytes, slot.wire_type).ok_or_else(|| slot.mismatch(column))?;
                if !slot.is_unknown_enum(word) {
                    self.push(&slot.field, word, &[], &mut column.children[0])?;
                    slot.is_set = true;
                }
            }
        } else if item.wire_type != slot.wire_type {
            return Err(slot.mismatch(column));
        } else if let (Self::Message(entry), Kind::Map(..)) = (&mut *self, &column.kind) {
            entry.scan(bytes, &mut column.children)?;
            if !entry.met_unknown_enum {
                entry.close(bytes, &mut column.children)?;
                slot.is_set = true;
            }
        } else if !slot.is_unknown_enum(item.word) {
            self.push(&slot.field, item.word, bytes, &mut column.children[0])?;
            slot.is_set = true;
        }
        Ok(())
    }

    /// Adds a value, which is `word` if it is a number and `bytes` otherwise.
    #[inline(always)]
    fn push(
        &mut self,
        field: &FieldDescriptor,
        word: u64,
        bytes: &[u8],
        column: &mut ColumnBuilder,
    ) -> Result<()> {
        match self {
            Self::Boolean => column.push((word != 0).into()),
            Self::Integer(integer, range) => match integer.decode(word) {
                value if !range.contains(&value) => return Err(out_of_range(field, value, column)),
                value if matches!(column.kind, Kind::Decimal(..)) => column.push_decimal(value),
                value => column.push(value as i64),
            },
            Self::Float => column.push(word as i64),
            Self::FloatToDouble => column.push(f64::from(f32::from_bits(word as u32)).to_bits() as i64),
            Self::String if !bytes.is_ascii() && simdutf8::basic::from_utf8(bytes).is_err() => {
                let error = format!("column '{}': {} is not UTF-8", column.name, excerpt(bytes));
                return Err(Error::failed(error).hint("declare the column as BYTES"));
            }
            Self::String | Self::Bytes => {
                column.bytes.extend_from_slice(bytes);
                column.close_bytes();
            }
            Self::EnumName(names) => {
                let name = names.get(&(word as i64)).map_or("UNRECOGNIZED", String::as_str);
                column.bytes.extend_from_slice(name.as_bytes());
                column.close_bytes();
            }
            Self::Timestamp(unit) => push_timestamp(bytes, *unit, column)?,
            Self::Message(inner) => inner.push(bytes, column)?,
        }
        Ok(())
    }
}

fn push_timestamp(mut rest: &[u8], unit: TimeUnit, column: &mut ColumnBuilder) -> Result<()> {
    let (mut seconds, mut nanos) = (0, 0);
    while !rest.is_empty() {
        match WireField::read(&mut rest) {
            Some(WireField { number: 1, wire_type: WireType::Varint, word, .. }) => seconds = word as i64,
            Some(WireField { number: 2, wire_type: WireType::Varint, word, .. }) => nanos = word as i64,
            Some(WireField { number: 3.., .. }) => {}
            _ => return Err(damaged("google.protobuf.Timestamp")),
        }
    }
    let time = Timestamp { seconds, nanos: nanos as u32 };
    let is_valid = TIMESTAMP_SECONDS.contains(&seconds) && (0..1_000_000_000).contains(&nanos);
    let Some(count) = time.to_unit(unit).filter(|_| is_valid) else {
        let ColumnBuilder { name, kind, .. } = column;
        return Err(Error::failed(format!(
            "column '{name}': cannot read {seconds} seconds and {nanos} nanoseconds as {kind}"
        )));
    };
    if time.is_finer_than(unit) && column.loss.is_none() {
        let mut text = Vec::new();
        time.write(&mut text, b' ', 0);
        column.note_lossy_value(&text, "without its last digits");
    }
    column.push(count);
    Ok(())
}

#[cold]
fn damaged(message_type: &str) -> Error {
    Error::failed(format!("the bytes are damaged, cut short, or not a message of type {message_type}"))
}

#[cold]
fn out_of_range(field: &FieldDescriptor, value: i128, column: &ColumnBuilder) -> Error {
    let (ColumnBuilder { name, kind, .. }, (own, suited)) = (column, type_names(field));
    match IntegerEncoding::of(&field.kind()) {
        Some((_, min, max)) if value < min || value > max => {
            Error::failed(format!("column '{name}': {value} is out of range for a field of type {own}"))
                .hint("check that the message was written with this schema")
        }
        _ => Error::failed(format!("column '{name}': cannot read {value} as {kind}"))
            .hint(format!("declare it as {suited}")),
    }
}
