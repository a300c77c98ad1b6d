//! Finds where CSV records end, without reading their cells. The framer uses it to cut a file, and the parser
//! to skip a bad record.
//!
//! The scanner looks only at line breaks, quotes, escapes and comment signs. A quote opens a cell only at the
//! cell's start, which the scanner checks by looking back. If the cell then spans a line break and text
//! follows its closing quote, the opening quote was a stray one, and the lines after it are records of their
//! own.
//!
//! ```text
//! 1,"two          one record, since the quoted cell ends properly
//! lines",x
//!
//! 1,"stray        two records, since text follows what would be the closing quote
//! 2,"ok",x
//! ```

use std::ops::ControlFlow;

use super::Csv;
use crate::format::lines::{byte_order_mark, ends_line, line_break, past_line_break};
use crate::format::simd::{ByteWindow, Needles, WIDTH};

#[derive(Clone, Copy, Default, PartialEq)]
enum ScannerState {
    #[default]
    Cells,
    Quotes,
    Comment,
}

/// A search for record ends, which can be resumed when more text has arrived.
#[derive(Default)]
pub(super) struct CsvScanner {
    within: ScannerState,
    /// The offset up to which the text has been scanned.
    pub at: usize,
    record_start: usize,
    /// The end of the last escape or quote. The bytes before it are data, so the scanner never looks back
    /// past it.
    floor: usize,
    /// The offset at which a quote would be the second of a doubled quote.
    doubled: Option<usize>,
    /// Where the last quoted cell starts.
    opened: usize,
    /// Whether that cell holds a line break, and is not yet known to end properly.
    spans_lines: bool,
}

impl CsvScanner {
    fn new(record_start: usize) -> Self {
        Self::within(record_start, record_start)
    }

    /// Starts a scan in the middle of a record. `at` must be outside quotes.
    pub fn within(record_start: usize, at: usize) -> Self {
        Self { at, record_start, floor: at, ..Self::default() }
    }

    /// Scans on, and calls `found` with the offset of each line break that ends a record.
    #[inline]
    pub fn run(&mut self, csv: &Csv, text: &[u8], mut found: impl FnMut(usize) -> ControlFlow<()>) {
        let [quote, escape, comment] = marks(csv).map(|mark| mark.unwrap_or(b'\n'));
        let needles = Needles::new([b'\n', b'\r', quote, escape, comment]);
        let mut base = self.at;
        'windows: while base < text.len() {
            let mut mask = ByteWindow::new(text, base).find(&needles);
            while mask != 0 {
                let at = base + mask.trailing_zeros() as usize;
                mask &= mask - 1;
                if !(self.floor..text.len()).contains(&at) {
                    continue;
                }
                if self.spans_lines && self.was_stray(csv, text) {
                    base = line_break(text, self.opened);
                    *self = Self::new(base);
                    continue 'windows;
                }
                if self.ends_record(csv, text, at) && found(at).is_break() {
                    return;
                }
            }
            base += WIDTH;
        }
        self.at = text.len();
    }

    /// Whether the quote that opened a cell of several lines was a stray one. This is decided at the first
    /// special byte after the closing quote, when all the text that matters has arrived.
    fn was_stray(&mut self, csv: &Csv, text: &[u8]) -> bool {
        if self.within == ScannerState::Quotes || text.get(self.floor) == csv.quote.as_ref() {
            return false;
        }
        self.spans_lines = false;
        let end = csv.blanks(text, self.floor);
        !ends_line(text, end) && !text[end..].starts_with(csv.delimiter.as_bytes())
    }

    #[inline]
    fn ends_record(&mut self, csv: &Csv, text: &[u8], at: usize) -> bool {
        match (self.within, text[at]) {
            (ScannerState::Cells | ScannerState::Comment, b'\n' | b'\r') => {
                (self.within, self.record_start, self.floor) = (ScannerState::Cells, at + 1, at + 1);
                return true;
            }
            (ScannerState::Quotes, b'\n' | b'\r') => self.spans_lines = true,
            (ScannerState::Comment, _) => {}
            (ScannerState::Cells, b'#')
                if csv.comments && self.before(csv, text, at, true) == self.first_cell(text) =>
            {
                self.within = ScannerState::Comment;
            }
            (_, mark) if Some(mark) == csv.escape => self.floor = at + 2,
            (ScannerState::Quotes, mark) if Some(mark) == csv.quote => {
                (self.within, self.floor, self.doubled) = (ScannerState::Cells, at + 1, Some(at + 1));
            }
            (ScannerState::Cells, mark) if Some(mark) == csv.quote && self.doubled == Some(at) => {
                self.within = ScannerState::Quotes
            }
            (ScannerState::Cells, mark) if Some(mark) == csv.quote => {
                let before = self.before(csv, text, at, csv.trim_spaces);
                if csv.delimiter.bytes().rev().eq(text[self.floor..before]
                    .iter()
                    .rev()
                    .take(csv.delimiter.len())
                    .copied())
                    || self.before(csv, text, before, csv.comments) == self.first_cell(text)
                {
                    (self.within, self.opened) = (ScannerState::Quotes, at);
                }
            }
            _ => {}
        }
        false
    }

    /// Returns where the record's first cell starts, which in a concatenated file may be after a byte-order
    /// mark.
    #[inline]
    fn first_cell(&self, text: &[u8]) -> usize {
        self.record_start + byte_order_mark(&text[self.record_start..])
    }

    /// Returns `at` or, if `blanks` is set, the start of the white space before it.
    #[inline]
    fn before(&self, csv: &Csv, text: &[u8], at: usize, blanks: bool) -> usize {
        at - text[self.floor..at].iter().rev().take_while(|&&byte| blanks && csv.is_blank(byte)).count()
    }
}

/// Returns the quote, the escape and the comment sign, where they are in use.
pub(super) fn marks(csv: &Csv) -> [Option<u8>; 3] {
    [csv.quote, csv.escape, csv.comments.then_some(b'#')]
}

/// Returns where the record after the one at `start` starts. A quote that is never closed spoils only its own
/// line. The framer has then kept the rest of the file in one batch, so `text` is all there is.
pub(super) fn next_record(csv: &Csv, text: &[u8], start: usize) -> usize {
    scan_record(csv, text, start).unwrap_or_else(|quote| past_line_break(text, line_break(text, quote)))
}

/// Works like [`next_record`], but returns `None` if `text` ends inside a quoted cell.
pub(super) fn whole_record(csv: &Csv, text: &[u8], start: usize) -> Option<usize> {
    scan_record(csv, text, start).ok()
}

/// Returns the end of the record, or as the error the offset of a quote that is not closed.
fn scan_record(csv: &Csv, text: &[u8], start: usize) -> Result<usize, usize> {
    let (mut scan, mut end) = (CsvScanner::new(start), text.len());
    scan.run(csv, text, |at| {
        end = past_line_break(text, at);
        ControlFlow::Break(())
    });
    let is_open = scan.within == ScannerState::Quotes || (scan.spans_lines && scan.was_stray(csv, text));
    if is_open { Err(scan.opened) } else { Ok(end) }
}
