//! Files with one record on each line.

use memchr::{memchr, memchr2, memrchr};

use super::simd::byte;
use crate::message::Framer;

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

/// Where the line after the one that holds `at` starts.
pub(super) fn next_line(text: &[u8], at: usize) -> usize {
    memchr(b'\n', &text[at..]).map_or(text.len(), |length| at + length + 1)
}

/// Where the line that holds `at` ends, in a format for which a CR ends one too.
pub(super) fn line_break(text: &[u8], at: usize) -> usize {
    memchr2(b'\n', b'\r', &text[at..]).map_or(text.len(), |length| at + length)
}

#[inline]
pub(super) fn past_line_break(text: &[u8], at: usize) -> usize {
    text.len().min(at + 1 + usize::from(byte(text, at) == b'\r' && byte(text, at + 1) == b'\n'))
}

#[inline(always)]
pub(super) fn ends_line(text: &[u8], at: usize) -> bool {
    matches!(text.get(at), None | Some(b'\n' | b'\r'))
}

/// Where the text starts.
pub(super) fn byte_order_mark(text: &[u8]) -> usize {
    if text.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 }
}
