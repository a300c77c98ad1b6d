//! Code that the binary formats share: the variable-length integers of Avro and of Parquet's metadata, and
//! the handling of errors and panics in the libraries that read those formats.

use std::fmt::Display;
use std::io::{self, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::error::{Error, Result};

/// Reads a variable-length integer, which has seven bits in each byte, the lowest first.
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

/// Reads a variable-length integer in zigzag encoding, which keeps the sign in the lowest bit.
pub(super) fn read_long(input: &mut impl Read) -> io::Result<i64> {
    read_unsigned(input).map(|bits| (bits >> 1) as i64 ^ -((bits & 1) as i64))
}

pub(super) fn write_length(out: &mut Vec<u8>, length: usize) {
    write_long(out, length as i64);
}

/// Writes the encoding that [`read_long`] reads.
pub(super) fn write_long(out: &mut Vec<u8>, value: i64) {
    let mut bits = ((value << 1) ^ (value >> 63)) as u64;
    while bits >= 0x80 {
        out.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    out.push(bits as u8);
}

/// Turns a library's error into ours. The message may quote the data, so it is shortened and its control
/// characters are replaced.
pub(super) fn library_error(cause: impl Display) -> Error {
    let printable = |c: char| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c };
    Error::failed(cause.to_string().chars().take(400).map(printable).collect::<String>())
}

/// Runs `work`, which calls a library on untrusted bytes, and turns a panic into an error about `place`. The
/// libraries assert some things that are true only of undamaged data.
pub(super) fn catch_library_panic<T>(place: impl Display, work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(library_error("the data is damaged").context(place)))
}
