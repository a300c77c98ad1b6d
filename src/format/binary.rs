//! What Avro and Parquet share: their integers, and their libraries' failures.

use std::fmt::Display;
use std::io::{self, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::error::{Error, Result};

/// Seven bits to a byte, the lowest first.
pub(super) fn read_unsigned(input: &mut impl Read) -> io::Result<u64> {
    let (mut value, mut byte) = (0, [0]);
    for shift in (0..64).step_by(7) {
        input.read_exact(&mut byte)?;
        value |= u64::from(byte[0] & 0x7f) << shift;
        if byte[0] < 0x80 {
            return Ok(value);
        }
    }
    Err(io::Error::other("a number has no end"))
}

/// The sign is in the lowest bit.
pub(super) fn read_long(input: &mut impl Read) -> io::Result<i64> {
    read_unsigned(input).map(|bits| (bits >> 1) as i64 ^ -((bits & 1) as i64))
}

pub(super) fn write_length(out: &mut Vec<u8>, length: usize) {
    write_long(out, length as i64);
}

pub(super) fn write_long(out: &mut Vec<u8>, value: i64) {
    let mut bits = ((value << 1) ^ (value >> 63)) as u64;
    while bits >= 0x80 {
        out.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    out.push(bits as u8);
}

/// A library's complaint about the data, which it may quote, made safe to print.
pub(super) fn library_error(cause: impl Display) -> Error {
    let printable = |c: char| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c };
    Error::failed(cause.to_string().chars().take(400).map(printable).collect::<String>())
}

/// Runs a library on bytes from outside. They assert some things that only sound data holds to.
pub(super) fn catch_library_panic<T>(place: impl Display, work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(library_error("the data is damaged").context(place)))
}
