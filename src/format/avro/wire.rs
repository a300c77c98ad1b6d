//! The primitives of Avro's binary encoding.
//!
//! Each function takes the offset at which a value starts, and returns the value with the offset at which it
//! ends. For speed, bytes of a number past the end of the data read as zero, so the caller must check that a
//! record ended within the data.

use crate::format::binary::read_long;
use crate::format::simd::bytes;

/// Reads an `int` or a `long`. For numbers of up to eight bytes, it does not branch on their length.
#[inline(always)]
pub(super) fn long(data: &[u8], at: usize) -> Option<(i64, usize)> {
    let word = u64::from_le_bytes(bytes(data, at));
    let lasts = !word & 0x8080_8080_8080_8080;
    if lasts == 0 {
        let mut rest = &data[at..];
        return read_long(&mut rest).ok().map(|value| (value, data.len() - rest.len()));
    }
    // The groups of seven bits are joined in twos, fours and eights.
    let word = word & (lasts ^ (lasts - 1));
    let word = word & 0x007f_007f_007f_007f | (word & 0x7f00_7f00_7f00_7f00) >> 1;
    let word = word & 0x0000_3fff_0000_3fff | (word & 0x3fff_0000_3fff_0000) >> 2;
    let word = word & 0x0000_0000_0fff_ffff | (word & 0x0fff_ffff_0000_0000) >> 4;
    Some(((word >> 1) as i64 ^ -((word & 1) as i64), at + lasts.trailing_zeros() as usize / 8 + 1))
}

#[inline(always)]
pub(super) fn fixed(data: &[u8], at: usize, size: usize) -> Option<(&[u8], usize)> {
    Some((data.get(at..)?.get(..size)?, at + size))
}

/// Reads a string or bytes, which are preceded by their length.
#[inline(always)]
pub(super) fn sized(data: &[u8], at: usize) -> Option<(&[u8], usize)> {
    let (size, start) = long(data, at)?;
    fixed(data, start, size.try_into().ok()?)
}

/// Reads an index, and returns the branch of a union or the symbol of an enum that it chooses.
#[inline]
pub(super) fn choice<'a, T>(data: &[u8], at: usize, choices: &'a [T]) -> Option<(&'a T, usize)> {
    let (index, end) = long(data, at)?;
    Some((choices.get(usize::try_from(index).ok()?)?, end))
}

/// Reads the number of items in the next block of an array or a map. An empty block is the last.
#[inline]
pub(super) fn block(data: &[u8], at: usize) -> Option<(u64, usize)> {
    let (count, end) = long(data, at)?;
    // A negative count is followed by the block's size in bytes.
    Some((count.unsigned_abs(), if count < 0 { long(data, end)?.1 } else { end }))
}
