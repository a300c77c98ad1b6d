//! Finds line ends. This file has the framer for files with one record on each line, and the small searches
//! that the text parsers share.

use memchr::{memchr, memchr2, memrchr};

use super::simd::byte;
use crate::message::Framer;

/// Cuts a file after its last newline. It is the default framer, and JSON uses it for one record on each
/// line.
#[derive(Default)]
pub(super) struct LineFramer {
    /// How much of the unfinished record is known to hold no newline.
    searched: usize,
}

impl Framer for LineFramer {
    fn is_text(&self) -> bool {
        false
    }

    fn cut(&mut self, bytes: &[u8]) -> usize {
        let cut = memrchr(b'\n', &bytes[self.searched..]).map_or(0, |last| self.searched + last + 1);
        self.searched = if cut == 0 { bytes.len() } else { 0 };
        cut
    }
}

/// Returns the start of the line after the one that holds `at`.
pub(super) fn next_line(text: &[u8], at: usize) -> usize {
    memchr(b'\n', &text[at..]).map_or(text.len(), |length| at + length + 1)
}

/// Returns the end of the line that holds `at`, for formats in which a CR ends a line too.
pub(super) fn line_break(text: &[u8], at: usize) -> usize {
    memchr2(b'\n', b'\r', &text[at..]).map_or(text.len(), |length| at + length)
}

/// Returns the offset after the line break at `at`. A CRLF counts as one line break.
#[inline]
pub(super) fn past_line_break(text: &[u8], at: usize) -> usize {
    text.len().min(at + 1 + usize::from(byte(text, at) == b'\r' && byte(text, at + 1) == b'\n'))
}

/// Whether `at` is at a CR, an LF or the end of the text.
#[inline(always)]
pub(super) fn ends_line(text: &[u8], at: usize) -> bool {
    matches!(text.get(at), None | Some(b'\n' | b'\r'))
}

/// Returns the length of the UTF-8 byte-order mark at the start of `text`, or 0 if it has none.
pub(super) fn byte_order_mark(text: &[u8]) -> usize {
    if text.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 }
}
