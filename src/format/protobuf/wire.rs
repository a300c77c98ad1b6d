//! The primitives of protobuf's binary encoding. A function that reads one consumes it from the front of a
//! slice, and returns `None` if it is damaged.

pub(super) use prost_reflect::prost::encoding::WireType;
use prost_reflect::prost::encoding::{decode_varint, encode_varint};

/// How many groups may be inside each other. Google's libraries have the same limit.
const MAX_GROUP_DEPTH: u32 = 100;

/// One occurrence of a field in a message.
#[derive(Clone, Copy)]
pub(super) struct WireField {
    pub number: u32,
    pub wire_type: WireType,
    /// The bits of a number, or the length of any other value.
    pub word: u64,
    /// How far the start of the value is from the end of the message.
    from_end: usize,
}

impl WireField {
    pub const EMPTY: Self = Self { number: 0, wire_type: WireType::Varint, word: 0, from_end: 0 };

    /// Consumes the next field from the rest of a message.
    #[inline(always)]
    pub fn read(rest: &mut &[u8]) -> Option<Self> {
        let (number, wire_type) = read_key(rest)?;
        Self::read_value(rest, number, wire_type, 0)
    }

    #[inline(always)]
    fn read_value(rest: &mut &[u8], number: u32, wire_type: WireType, depth: u32) -> Option<Self> {
        let mut from_end = rest.len();
        let word = match wire_type {
            WireType::LengthDelimited => {
                let length = read_varint(rest)?;
                from_end = rest.len();
                *rest = rest.get(usize::try_from(length).ok()?..)?;
                length
            }
            WireType::StartGroup => {
                let length;
                (length, *rest) = read_group(rest, number, depth + 1)?;
                length
            }
            _ => read_number(rest, wire_type)?,
        };
        Some(Self { number, wire_type, word, from_end })
    }

    /// The value's bytes within the message that it was read from. A number has none.
    #[inline(always)]
    pub fn bytes(self, message: &[u8]) -> &[u8] {
        if is_number(self.wire_type) {
            return &[];
        }
        &message[message.len() - self.from_end..][..self.word as usize]
    }
}

#[inline(always)]
pub(super) fn is_number(wire_type: WireType) -> bool {
    matches!(wire_type, WireType::Varint | WireType::ThirtyTwoBit | WireType::SixtyFourBit)
}

#[inline(always)]
fn read_varint(rest: &mut &[u8]) -> Option<u64> {
    match **rest {
        [byte @ ..0x80, ref after @ ..] => {
            *rest = after;
            Some(byte.into())
        }
        _ => decode_varint(rest).ok(),
    }
}

#[inline(always)]
fn read_key(rest: &mut &[u8]) -> Option<(u32, WireType)> {
    let key = u32::try_from(read_varint(rest)?).ok().filter(|key| key >> 3 != 0)?;
    Some((key >> 3, WireType::try_from(u64::from(key & 7)).ok()?))
}

#[inline(always)]
pub(super) fn read_number(rest: &mut &[u8], wire_type: WireType) -> Option<u64> {
    match wire_type {
        WireType::Varint => read_varint(rest),
        WireType::ThirtyTwoBit => Some(u32::from_le_bytes(*rest.split_off(..4)?.first_chunk()?).into()),
        WireType::SixtyFourBit => Some(u64::from_le_bytes(*rest.split_off(..8)?.first_chunk()?)),
        _ => None,
    }
}

/// Returns the length of a group's fields, and the bytes after the key that ends the group.
#[inline(never)]
fn read_group(start: &[u8], group: u32, depth: u32) -> Option<(u64, &[u8])> {
    if depth > MAX_GROUP_DEPTH {
        return None;
    }
    let mut rest = start;
    loop {
        let length = (start.len() - rest.len()) as u64;
        match read_key(&mut rest)? {
            (number, WireType::EndGroup) => return (number == group).then_some((length, rest)),
            (number, wire_type) => WireField::read_value(&mut rest, number, wire_type, depth)?,
        };
    }
}

#[inline]
pub(super) fn write_key(out: &mut Vec<u8>, number: u32, wire_type: WireType) {
    write_number(out, u64::from(number) << 3 | wire_type as u64, WireType::Varint);
}

#[inline]
pub(super) fn write_number(out: &mut Vec<u8>, word: u64, wire_type: WireType) {
    match wire_type {
        WireType::ThirtyTwoBit => out.extend_from_slice(&(word as u32).to_le_bytes()),
        WireType::SixtyFourBit => out.extend_from_slice(&word.to_le_bytes()),
        _ if word < 0x80 => out.push(word as u8),
        _ => encode_varint(word, out),
    }
}

/// Calls `write`, and puts the length of what it appended in front of that.
#[inline]
pub(super) fn write_delimited<T>(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    // One byte is set aside, which is enough for most lengths.
    let start = out.len();
    out.push(0);
    let outcome = write(out);
    let length = out.len() - start - 1;
    if length < 0x80 {
        out[start] = length as u8;
    } else {
        let mut prefix = [0; 10];
        let mut free = &mut prefix[..];
        encode_varint(length as u64, &mut free);
        let used = 10 - free.len();
        out.splice(start..=start, prefix[..used].iter().copied());
    }
    outcome
}
