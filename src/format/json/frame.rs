//! Finds where JSON records end, for the framer and for skipping bad records.
//!
//! A record ends at a line break or, in a multi-line file, at its closing brace. Between the records of a
//! multi-line file, white space, commas and square brackets may appear in any order. A batch is therefore
//! read in the same way whether or not it starts inside an array.

use memchr::memchr;

use super::syntax::MAX_DEPTH;
use crate::error::Result;
use crate::format::decoder::ParserInput;
use crate::format::lines::{LineFramer, byte_order_mark, line_break};
use crate::format::simd::{Needles, byte};
use crate::message::{Framer, SplitInfo};

fn is_punctuation(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n' | b'[' | b',' | b']')
}

/// Skips the white space, commas and square brackets from `at` on.
pub(super) fn past_punctuation(text: &[u8], at: usize) -> usize {
    at + text[at..].iter().take_while(|&&byte| is_punctuation(byte)).count()
}

/// Returns the end of the punctuation or the record that starts at `start`, even if the record is malformed.
pub(super) fn piece_end(text: &[u8], start: usize, line_end: u8) -> usize {
    if is_punctuation(text[start]) {
        // A final `[` marks an array that the file never closes. It is a piece of its own, so that the
        // position of the error does not depend on where the file was cut.
        let end = past_punctuation(text, start);
        return end - usize::from(end == text.len() && end > start + 1 && text[end - 1] == b'[');
    }
    let mut scan = JsonScanner::new(start, line_end);
    scan.run(text).or(scan.restart).unwrap_or(text.len())
}

/// A search for the end of one record, which can be resumed when more text has arrived.
#[derive(Default)]
struct JsonScanner {
    at: usize,
    line_end: u8,
    /// The brackets that are open.
    open: Vec<u8>,
    in_string: bool,
    /// The last byte that was not white space.
    last: u8,
    /// Where the current line starts, as long as it has held only white space.
    line: Option<usize>,
    /// The indentation of the record's second line.
    indent: Option<usize>,
    /// The offset of a brace that is indented like the start of a new record. If the current record never
    /// closes, the next one is taken to start there.
    restart: Option<usize>,
}

impl JsonScanner {
    fn new(at: usize, line_end: u8) -> Self {
        Self { at, line_end, ..Self::default() }
    }

    /// Returns where the record ends, or `None` if the text ends first.
    fn run(&mut self, text: &[u8]) -> Option<usize> {
        let string_stops = Needles::new([b'"', b'\\', self.line_end]);
        loop {
            if self.in_string {
                self.at = string_stops.next(text, self.at);
                match text[self.at..] {
                    [] | [b'\\'] => return None,
                    [b'\\', next, ..] => self.at += 1 + usize::from(next != self.line_end),
                    [stop, ..] => (self.in_string, self.at) = (false, self.at + usize::from(stop == b'"')),
                }
                continue;
            }
            let (at, byte) = (self.at, *text.get(self.at)?);
            self.at += 1;
            match byte {
                // A record that is not an object ends at the first place where it could.
                b'\n' | b'\r' | b',' | b']' if self.open.is_empty() => return Some(at),
                _ if byte == self.line_end => self.line = Some(at + 1),
                b' ' | b'\t' | b'\r' | b'\n' => {}
                _ if let Some(end) = self.token(at, byte) => return Some(end),
                _ => self.last = byte.max(1),
            }
        }
    }

    /// Handles a byte outside strings that is not white space. Returns the record's end if this byte reveals
    /// it.
    fn token(&mut self, at: usize, byte: u8) -> Option<usize> {
        if let Some(line) = self.line.take() {
            if byte == b'{' && self.indent.is_none_or(|indent| at - line < indent) {
                self.restart.get_or_insert(at);
            }
            self.indent.get_or_insert(at - line);
        }
        match (byte, self.open.last()) {
            (b'"', _) => self.in_string = true,
            (b'{', None) if self.last == 0 => self.open.push(byte),
            (b'{', Some(within)) if !matches!((self.last, within), (b':', _) | (b'[' | b',', b'[')) => {
                return self.restart.or(Some(at));
            }
            // Without this bound, many records that never close would each be scanned to the end.
            (b'{', _) if self.open.len() > 2 * MAX_DEPTH && self.restart.is_some() => return self.restart,
            (b'{' | b'[', Some(_)) => self.open.push(byte),
            (b']', Some(b'[')) => drop(self.open.pop()),
            (b'}', Some(_)) => {
                while self.open.pop() == Some(b'[') {}
                return self.open.is_empty().then_some(at + 1);
            }
            _ => {}
        }
        None
    }
}

/// Detects whether a file has one record on each line, and cuts it after whole records.
#[derive(Default)]
pub(super) struct JsonFramer {
    /// Whether records may span lines. It starts as the table's option, and `detect_layout` fills it in.
    multi_line: Option<bool>,
    line_end: u8,
    lines: LineFramer,
    progress: FramerProgress,
}

/// How far a multi-line file has been scanned since the last cut.
#[derive(Default)]
struct FramerProgress {
    at: usize,
    record: Option<JsonScanner>,
    in_array: bool,
    after_record: bool,
}

impl JsonFramer {
    pub fn new(multi_line: Option<bool>) -> Self {
        Self { multi_line, ..Self::default() }
    }

    /// Scans on, and returns the last place where the text can be cut, or 0. An array is cut before a comma,
    /// which tells whoever resumes from there that the array is still open.
    fn advance(&mut self, text: &[u8]) -> usize {
        let (FramerProgress { at, record, in_array, after_record }, mut cut) = (&mut self.progress, 0);
        while let Some(&byte) = text.get(*at) {
            if is_punctuation(byte) {
                cut = if byte == b',' && *after_record { *at } else { cut };
                if !byte.is_ascii_whitespace() {
                    (*in_array, *after_record) = (byte != b']', false);
                }
                *at += 1;
            } else {
                let Some(end) = record.get_or_insert_with(|| JsonScanner::new(*at, self.line_end)).run(text)
                else {
                    break;
                };
                (*at, *record, *after_record) = (end, None, true);
            }
            cut = if *in_array { cut } else { *at };
        }
        cut
    }
}

/// Decides from the first record of `text` whether the file is multi-line. Returns `None` if it needs more
/// text. `last` says that there is no more.
fn is_multi_line(text: &[u8], last: bool) -> Option<bool> {
    let undecided = last.then_some(false);
    let (line, rest) = text.split_at(memchr(b'\n', text).unwrap_or(text.len()));
    let Some((&first, after)) = text.split_first() else { return undecided };
    let Some(&second) = after.trim_ascii_start().first() else { return undecided };
    let line = line.trim_ascii_end();
    match first {
        _ if line_break(line, 0) < line.len() && rest.is_empty() => Some(true),
        b'[' if line.ends_with(b"]") && !rest.trim_ascii().is_empty() => Some(false),
        b'[' => Some(line.len() == 1 || second == b'{'),
        b'{' if line.len() == 1 && second == b'"' => Some(true),
        b'{' => match (ParserInput { text, is_message: true }).skip(0) {
            Ok(end) if end > line.len() => Some(true),
            Ok(end) if end < line.len() => Some(line[end..].trim_ascii_start().starts_with(b"{")),
            _ if rest.is_empty() => undecided,
            Err(_) if JsonScanner::new(0, b'\n').run(text).is_none() => last.then_some(true),
            _ => Some(false),
        },
        _ => Some(false),
    }
}

impl Framer for JsonFramer {
    fn detect_layout(&mut self, head: &[u8], last: bool, split: &mut SplitInfo) -> Result<Option<usize>> {
        let start = byte_order_mark(head);
        let text = head[start..].trim_ascii_start();
        let Some(multi_line) = self.multi_line.or_else(|| is_multi_line(text, last)) else { return Ok(None) };
        let first_break = line_break(head, 0);
        split.detected.multi_line = multi_line;
        split.detected.carriage_returns = multi_line
            && byte(head, first_break) == b'\r'
            && !matches!(byte(head, first_break + 1), b'\n' | 0);
        (self.multi_line, self.line_end) = (Some(multi_line), split.detected.line_end());
        Ok(Some(start))
    }

    fn cut(&mut self, bytes: &[u8]) -> usize {
        if self.multi_line != Some(true) {
            return self.lines.cut(bytes);
        }
        let cut = self.advance(bytes);
        if cut > 0 {
            self.progress = FramerProgress::default();
        }
        cut
    }

    fn is_whole(&self, line: &[u8]) -> bool {
        let line = line.trim_ascii();
        self.multi_line != Some(true)
            && line.starts_with(b"{")
            && JsonScanner::new(0, b'\n').run(line) == Some(line.len())
    }

    /// If the file ends inside an array, this appends a `[`, which the parser reports as an error. No other
    /// batch ends in an opening bracket.
    fn finish(&mut self, bytes: &mut Vec<u8>) {
        if self.multi_line == Some(true) {
            self.advance(bytes);
            bytes.extend((self.progress.in_array && self.progress.record.is_none()).then_some(b'['));
        }
    }
}
