//! Opens a file's content for the reader: decompresses its bytes, and converts them to UTF-8.
//!
//! The compression is told by a text file's first bytes, or else by the extension. A text file's charset is
//! told by its byte order mark, or else by the table's option, or else by the zero bytes of UTF-16.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;
use std::sync::Arc;

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};
use flate2::read::{MultiGzDecoder, ZlibDecoder};

use super::tracked::PositionTrackingReader;
use crate::error::{Error, Result};
use crate::metrics::Counter;

pub(super) type ContentReader = Box<dyn Read + Send>;

/// Replaces bytes that are not valid in the file's charset. This byte never occurs in UTF-8, so the format's
/// decoder reports the record as bad.
const NOT_TEXT: u8 = 0xff;

/// Finds a charset by the name that a table's option gives.
pub(super) fn charset(name: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(name.as_bytes()).ok_or_else(|| {
        Error::invalid(format!("unknown charset '{name}'"))
            .hint("use a name such as 'windows-1252', 'ISO-8859-15', 'Shift_JIS', 'GBK' or 'UTF-16LE'")
    })
}

/// Returns the content, and whether it is the file's own bytes, unchanged. If it is not, `position` counts
/// the bytes that have been read from the file.
///
/// The first bytes are used to detect compression and charset only if the format is `text`, since other data
/// may start in any way.
pub(super) fn open(
    file: ContentReader,
    path: &Path,
    text: bool,
    charset: Option<&'static Encoding>,
    position: &Arc<Counter>,
) -> io::Result<(ContentReader, bool)> {
    let (first, file) = peek(file)?;
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let compression = match (&first[..], &*extension) {
        ([], _) => "",
        ([0x1f, 0x8b, ..], _) if text => "gz",
        ([0x28, 0xb5, 0x2f, 0xfd] | [0x50, 0x2a, 0x4d, 0x18], _) if text => "zst",
        ([0xfd, b'7', b'z', b'X'], _) if text => "xz",
        ([b'P', b'K', 3, 4] | [0xd0, 0xcf, 0x11, 0xe0], _) if text => {
            return Err(io::Error::other("it is a zip archive or a workbook; unpack it, or save it as CSV"));
        }
        (_, extension) => extension,
    };
    let tracked = |file: ContentReader| PositionTrackingReader(file, position.clone());
    let (compressed, (first, content)) = match compression {
        "gz" | "gzip" => (true, peek(Box::new(MultiGzDecoder::new(tracked(file))))?),
        "deflate" => (true, peek(Box::new(ZlibDecoder::new(tracked(file))))?),
        "zst" | "zstd" => (true, peek(Box::new(zstd::Decoder::new(tracked(file))?))?),
        "bz2" | "xz" => {
            let cause = format!("'{compression}' compression is not supported; use gzip or zstd");
            return Err(io::Error::other(cause));
        }
        _ => (false, (first, file)),
    };
    let encoding = match first[..] {
        _ if !text => charset,
        [0xff, 0xfe, 0, 0] | [0, 0, 0xfe, 0xff] => {
            return Err(io::Error::other("UTF-32 is not supported; save it as UTF-8"));
        }
        _ if let Some((marked, _)) = Encoding::for_bom(&first) => Some(marked),
        [1..0x80, 0, 1..0x80, 0] => charset.or(Some(UTF_16LE)),
        [0, 1..0x80, 0, 1..0x80] => charset.or(Some(UTF_16BE)),
        _ => charset,
    };
    Ok(match encoding.filter(|&encoding| encoding != UTF_8) {
        Some(encoding) => {
            let content: ContentReader = if compressed { content } else { Box::new(tracked(content)) };
            let (source, decoder) = (BufReader::new(content), Some(encoding.new_decoder()));
            (Box::new(Transcoder { source, decoder, text: Cursor::default() }), false)
        }
        None => (content, !compressed),
    })
}

/// Returns up to four first bytes, and a reader of all of `stream`. It stops at a line end, so that a short
/// first line from a pipe is not held back.
fn peek(mut stream: ContentReader) -> io::Result<(Vec<u8>, ContentReader)> {
    let (mut first, mut held) = ([0; 4], 0);
    while held < first.len() && !first.contains(&b'\n') {
        match stream.read(&mut first[held..])? {
            0 => {
                stream = Box::new(io::empty());
                break;
            }
            read => held += read,
        }
    }
    Ok((first[..held].to_vec(), Box::new(Cursor::new(first).take(held as u64).chain(stream))))
}

/// Converts text to UTF-8 as it is read, and writes [`NOT_TEXT`] for each malformed sequence.
///
/// `encoding_rs_io` cannot do this job. It always writes U+FFFD for such a sequence, which is valid text,
/// so a damaged record would be taken for a good one.
struct Transcoder {
    source: BufReader<ContentReader>,
    /// `None` once the source has ended.
    decoder: Option<Decoder>,
    /// Converted text that has yet to be read.
    text: Cursor<Vec<u8>>,
}

impl Read for Transcoder {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.text.fill_buf()?.is_empty()
            && let Some(decoder) = &mut self.decoder
        {
            let (mut bytes, mut text) = (self.source.fill_buf()?, Vec::new());
            let (length, mut piece) = (bytes.len(), [0; 4096]);
            loop {
                let (result, read, written) =
                    decoder.decode_to_utf8_without_replacement(bytes, &mut piece, length == 0);
                text.extend_from_slice(&piece[..written]);
                bytes = &bytes[read..];
                match result {
                    DecoderResult::InputEmpty => break,
                    DecoderResult::OutputFull => {}
                    DecoderResult::Malformed(..) => text.push(NOT_TEXT),
                }
            }
            self.source.consume(length);
            self.decoder.take_if(|_| length == 0);
            self.text = Cursor::new(text);
        }
        self.text.read(out)
    }
}
