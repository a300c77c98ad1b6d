//! The functions that encode, decode and hash strings and numbers: hexadecimal, Base64, character sets, MD5,
//! SHA and `HASH_CODE`.

use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::{Engine, alphabet};
use md5::Md5;
use sha1::Sha1;
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};

use super::compiled::CompiledPattern;
use crate::config::choose;
use crate::error::{Error, Result};
use crate::function::call::{Builtin, CallBuilder};
use crate::function::expr::Expr;
use crate::function::output::AppendText;
use crate::types::Kind;

/// A Base64 codec that, like Java's, accepts missing padding and stray trailing bits.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

pub(super) const ALL: &[Builtin] = &[
    // Flink returns the first byte of the UTF-8 text, as a signed number.
    ("ASCII", |c| {
        c.returns(Kind::Int, rows!(|text: &str| text.bytes().next().map_or(0, |byte| i64::from(byte as i8))))
    }),
    ("CHR", |c| {
        c.or_null().returns(
            Kind::STRING,
            rows!(|code: i64; out| if code >= 0 { out.put_char(char::from(code as u8)) }),
        )
    }),
    ("BIN", |c| c.returns(Kind::STRING, rows!(|value: i64; out| write!(out, "{value:b}")))),
    ("HEX", |c| match c.kind(0)?.is_integer() {
        true => c.returns(Kind::STRING, rows!(|value: i64; out| write!(out, "{value:X}"))),
        false => c.returns(Kind::STRING, rows!(|bytes: &[u8]; out| hex(out, bytes, b"0123456789ABCDEF"))),
    }),
    ("UNHEX", |c| c.or_null().returns(Kind::BYTES, rows!(|text: &str; out| unhex(out, text.as_bytes())))),
    ("TO_BASE64", |c| c.returns(Kind::STRING, rows!(|bytes: &[u8]| BASE64.encode(bytes)))),
    ("FROM_BASE64", |c| {
        c.returns(
            Kind::STRING,
            rows!(try |text: &str; out| match BASE64.decode(text) {
                Ok(bytes) => Ok(out.put(&String::from_utf8_lossy(&bytes))),
                Err(error) => Err(Error::failed(format!("'{text:.100}' is not Base64: {error}"))),
            }),
        )
    }),
    ("ENCODE", |c| {
        let charset = CompiledPattern::new(&c, 1, JavaCharset::named)?;
        c.returns(
            Kind::BYTES,
            rows!(try |text: &str, name: &str; out| charset.with(name, |charset| charset.encode(out, text))),
        )
    }),
    ("DECODE", |c| {
        let charset = CompiledPattern::new(&c, 1, JavaCharset::named)?;
        c.returns(
            Kind::STRING,
            rows!(try |bytes: &[u8], name: &str; out| {
                charset.with(name, |charset| charset.decode(out, bytes))
            }),
        )
    }),
    ("MD5", hash::<Md5>),
    ("SHA1", hash::<Sha1>),
    ("SHA224", hash::<Sha224>),
    ("SHA256", hash::<Sha256>),
    ("SHA384", hash::<Sha384>),
    ("SHA512", hash::<Sha512>),
    ("SHA2", |c| {
        c.returns(
            Kind::VarChar(128),
            rows!(try |bytes: &[u8], bits: i64; out| match bits {
                224 => Ok(digest::<Sha224>(out, bytes)),
                256 => Ok(digest::<Sha256>(out, bytes)),
                384 => Ok(digest::<Sha384>(out, bytes)),
                512 => Ok(digest::<Sha512>(out, bytes)),
                _ => Err(Error::failed(format!("the length is {bits}, and not 224, 256, 384 or 512"))),
            }),
        )
    }),
    ("HASH_CODE", hash_code),
];

fn hex(out: &mut Vec<u8>, bytes: &[u8], digits: &[u8; 16]) {
    out.extend(bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]).map(|digit| digits[usize::from(digit)]));
}

/// Decodes hexadecimal digits. If their number is odd, Flink turns the first digit into a zero byte.
fn unhex(out: &mut Vec<u8>, digits: &[u8]) -> Option<()> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16).map(|digit| digit as u8);
    for pair in digits.rchunks(2).rev() {
        out.push(if let [high, low] = pair {
            digit(high)? << 4 | digit(low)?
        } else {
            digit(&pair[0]).map(|_| 0)?
        });
    }
    Some(())
}

fn digest<D: Digest>(out: &mut Vec<u8>, bytes: &[u8]) {
    hex(out, &D::digest(bytes), b"0123456789abcdef");
}

fn hash<D: Digest>(c: CallBuilder) -> Result<Expr> {
    c.returns(
        Kind::Char(2 * <D as Digest>::output_size() as u32),
        rows!(|bytes: &[u8]; out| digest::<D>(out, bytes)),
    )
}

/// Binds `HASH_CODE`, which is Java's `hashCode`. For a string, it is the absolute value of that.
fn hash_code(c: CallBuilder) -> Result<Expr> {
    let halves = |bits: u64| (bits ^ bits >> 32) as i64;
    let kernel = match c.kinds()? {
        [Kind::Boolean] => rows!(|truth: bool| if truth { 1231i64 } else { 1237 }),
        [Kind::TinyInt | Kind::SmallInt | Kind::Int] => rows!(|value: i64| value),
        [Kind::BigInt] => rows!(|value: i64| halves(value as u64)),
        [Kind::Float] => rows!(|value: f64| i64::from((value as f32).to_bits())),
        [Kind::Double] => rows!(|value: f64| halves(value.to_bits())),
        _ => rows!(|text: &str| {
            let hash =
                text.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
            i64::from(hash).abs()
        }),
    };
    c.returns(Kind::Int, kernel)
}

#[derive(Clone, Copy)]
enum JavaCharset {
    Utf8,
    /// One byte for each character, up to and including this code point.
    Single(u8),
    Utf16 {
        big_endian: bool,
        /// Whether the text starts with a byte order mark.
        marked: bool,
    },
}

impl JavaCharset {
    fn named(name: &str) -> Result<Self> {
        let wide = |big_endian, marked| Self::Utf16 { big_endian, marked };
        let known = [
            ("UTF-8", Self::Utf8),
            ("UTF8", Self::Utf8),
            ("US-ASCII", Self::Single(127)),
            ("ISO-8859-1", Self::Single(255)),
            ("UTF-16", wide(true, true)),
            ("UTF-16BE", wide(true, false)),
            ("UTF-16LE", wide(false, false)),
        ];
        choose("character set", name, &known)
    }

    fn encode(self, out: &mut Vec<u8>, text: &str) {
        match self {
            Self::Utf8 => out.put(text),
            Self::Single(last) => {
                out.extend(text.chars().map(|c| if c <= char::from(last) { c as u8 } else { b'?' }))
            }
            Self::Utf16 { big_endian, marked } => {
                let units =
                    (marked && !text.is_empty()).then_some(0xFEFF).into_iter().chain(text.encode_utf16());
                out.extend(units.flat_map(if big_endian { u16::to_be_bytes } else { u16::to_le_bytes }));
            }
        }
    }

    fn decode(self, out: &mut Vec<u8>, bytes: &[u8]) {
        const UNKNOWN: char = char::REPLACEMENT_CHARACTER;
        match (self, bytes) {
            (Self::Utf8, _) => out.put(&String::from_utf8_lossy(bytes)),
            (Self::Single(last), _) => {
                bytes.iter().for_each(|&byte| out.put_char(if byte <= last { byte.into() } else { UNKNOWN }))
            }
            (Self::Utf16 { marked: true, .. }, [0xFE, 0xFF, rest @ ..] | [0xFF, 0xFE, rest @ ..]) => {
                Self::Utf16 { big_endian: bytes[0] == 0xFE, marked: false }.decode(out, rest);
            }
            (Self::Utf16 { big_endian, .. }, _) => {
                let (pairs, odd) = bytes.as_chunks();
                let units = pairs.iter().copied().map(if big_endian {
                    u16::from_be_bytes
                } else {
                    u16::from_le_bytes
                });
                let chars = char::decode_utf16(units).map(|c| c.unwrap_or(UNKNOWN));
                chars.chain(odd.iter().map(|_| UNKNOWN)).for_each(|c| out.put_char(c));
            }
        }
    }
}
