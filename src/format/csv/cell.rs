//! Splits CSV records into cells, and removes each cell's quotes and escapes.
//!
//! A cell that needs no unescaping is borrowed from the input. The parser and layout detection both use this.

use super::Csv;
use crate::error::{Error, Result};
use crate::format::decoder::excerpt;
use crate::format::lines::{ends_line, line_break, past_line_break};
use crate::format::simd::{Needles, byte};
use crate::text::trim;

const NEVER_CLOSED: &str = "a quote is never closed";

/// Reads cells with one file's delimiter, quote and escape character.
pub(super) struct Lexer {
    pub csv: Csv,
    /// The delimiter's first byte.
    pub lead: u8,
    /// The bytes at which a search stops in an unquoted cell, and below, in a quoted one.
    bare_stops: Needles<4>,
    quoted_stops: Needles<2>,
}

impl Lexer {
    pub fn new(csv: Csv) -> Self {
        let (lead, quote) = (csv.delimiter.as_bytes()[0], csv.quote.unwrap_or_default());
        let bare_stops = Needles::new([lead, b'\n', b'\r', csv.escape.unwrap_or(lead)]);
        let quoted_stops = Needles::new([quote, csv.escape.unwrap_or(quote)]);
        Self { csv, lead, bare_stops, quoted_stops }
    }

    #[inline(always)]
    pub fn is_delimiter(&self, text: &[u8], at: usize) -> bool {
        text.get(at) == Some(&self.lead)
            && (self.lead.is_ascii() || text[at..].starts_with(self.csv.delimiter.as_bytes()))
    }

    #[inline(always)]
    pub fn ends_cell(&self, text: &[u8], at: usize) -> bool {
        self.is_delimiter(text, at) || ends_line(text, at)
    }

    /// Returns the content of the cell at `at`, and the offset of the delimiter or line break after it.
    #[inline(always)]
    pub fn cell<'a>(&self, text: &'a [u8], at: usize, scratch: &'a mut Vec<u8>) -> Result<(&'a [u8], usize)> {
        if text.get(at) == self.csv.quote.as_ref() {
            let stop = self.quoted_stops.next(text, at + 1);
            if stop < text.len() && text[stop] == text[at] && self.ends_cell(text, stop + 1) {
                return Ok((&text[at + 1..stop], stop + 1));
            }
        } else if !self.csv.trim_spaces {
            let stop = self.bare_stops.next(text, at);
            if self.ends_cell(text, stop) {
                return Ok((&text[at..stop], stop));
            }
        }
        self.any_cell(text, at, scratch)
    }

    /// Returns the cells of the record at `at` and the start of the next record, or `None` if it is
    /// malformed.
    pub fn cells(&self, text: &[u8], mut at: usize) -> Option<(Vec<String>, usize)> {
        let (mut cells, mut scratch) = (Vec::new(), Vec::new());
        loop {
            let (cell, end) = self.cell(text, at, &mut scratch).ok()?;
            let cell = if self.csv.is_escaped_null(&text[at..end]) { &[] } else { cell };
            cells.push(String::from_utf8_lossy(cell).into_owned());
            if ends_line(text, end) {
                return Some((cells, past_line_break(text, end)));
            }
            at = end + self.csv.delimiter.len();
        }
    }

    /// The slow path of `cell`, which handles padding, escapes and doubled quotes by copying into `out`.
    #[inline(never)]
    fn any_cell<'a>(&self, text: &[u8], start: usize, out: &'a mut Vec<u8>) -> Result<(&'a [u8], usize)> {
        let malformed = |what: &str| {
            Error::failed(format!(
                "{what}: {}",
                excerpt(text[start..line_break(text, start)].trim_ascii_end())
            ))
        };
        let mut at = if self.csv.trim_spaces { self.csv.blanks(text, start) } else { start };
        let quote = self.csv.quote.filter(|quote| text.get(at) == Some(quote));
        at += usize::from(quote.is_some());
        out.clear();
        loop {
            let stop = if quote.is_some() {
                self.quoted_stops.next(text, at)
            } else {
                self.bare_stops.next(text, at)
            };
            out.extend_from_slice(&text[at..stop]);
            match text[stop..] {
                _ if quote.is_none() && self.ends_cell(text, stop) => {
                    return Ok((if self.csv.trim_spaces { trim(out) } else { out }, stop));
                }
                [] => return Err(malformed(NEVER_CLOSED)),
                [mark] if Some(mark) == self.csv.escape => {
                    return Err(malformed("an escape has nothing after it"));
                }
                [mark, escaped, ..] if Some(mark) == self.csv.escape => {
                    out.push(
                        b"0nrt"
                            .iter()
                            .position(|&name| name == escaped)
                            .map_or(escaped, |index| b"\0\n\r\t"[index]),
                    );
                    at = stop + 2;
                }
                [mark, ..]
                    if Some(mark) == quote && (stop + 1 == text.len() || byte(text, stop + 1) != mark) =>
                {
                    return match self.csv.blanks(text, stop + 1) {
                        end if self.ends_cell(text, end) => Ok((out, end)),
                        _ if line_break(text, start) < stop => Err(malformed(NEVER_CLOSED)),
                        _ => Err(malformed("text follows a closing quote")),
                    };
                }
                // This is a doubled quote, or a character that only shares its first byte with the delimiter.
                [mark, ..] => {
                    out.push(mark);
                    at = stop + 1 + usize::from(quote.is_some());
                }
            }
        }
    }
}
