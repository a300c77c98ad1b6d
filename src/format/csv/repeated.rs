//! Finds the headers in the middle of a file that was concatenated from several files. The parser checks
//! every record, so the common case is one look-up in a table.

use super::cell::Lexer;
use crate::format::lines::ends_line;
use crate::format::simd::byte;
use crate::text::trim;

/// How a record that holds only the names of its file's header compares with that header.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum HeaderRepeat {
    Same,
    Reordered,
}

/// A file's header, prepared for comparison with each later record.
pub(super) struct RepeatedHeader {
    names: Vec<String>,
    /// A filter on a record's first two bytes. For each byte that a name starts with, it has a bit for the
    /// low five bits of the byte after it. This rules out nearly every record.
    openings: [u32; 256],
}

impl RepeatedHeader {
    /// Returns `None` for a file without a header.
    pub fn new(names: &[String], lexer: &Lexer) -> Option<Self> {
        let mut openings = [0; 256];
        for name in names {
            let first = name.bytes().next().unwrap_or(lexer.lead);
            let seconds = name.as_bytes().get(1).map_or(u32::MAX, |second| 1 << (second & 31));
            openings[usize::from(first.to_ascii_lowercase())] |= seconds;
            openings[usize::from(first.to_ascii_uppercase())] |= seconds;
        }
        // A header with an empty name may start with `""`, and a padded header may start with a space.
        if let Some(quote) = lexer.csv.quote.filter(|_| names.iter().any(String::is_empty)) {
            openings[usize::from(quote)] = u32::MAX;
        }
        if lexer.csv.trim_spaces {
            openings[usize::from(b' ')] = u32::MAX;
        }
        (!names.is_empty()).then(|| Self { names: names.to_vec(), openings })
    }

    /// Compares the record at `at` with the header. Letter case, quotes and padding do not count.
    #[inline(always)]
    pub fn find(&self, lexer: &Lexer, text: &[u8], at: usize) -> Option<HeaderRepeat> {
        let name = at + usize::from(Some(byte(text, at)) == lexer.csv.quote);
        let seconds = self.openings[usize::from(byte(text, name))];
        if (seconds >> (byte(text, name + 1) & 31)) & 1 == 0 { None } else { self.compare(lexer, text, at) }
    }

    #[inline(never)]
    fn compare(&self, lexer: &Lexer, text: &[u8], mut at: usize) -> Option<HeaderRepeat> {
        let (mut found, mut scratch) = (Vec::new(), Vec::new());
        loop {
            let (cell, end) = lexer.cell(text, at, &mut scratch).ok()?;
            let is_cell = |index: &usize| {
                self.names[*index].as_bytes().eq_ignore_ascii_case(trim(cell)) && !found.contains(index)
            };
            match (0..self.names.len()).find(is_cell) {
                Some(index) => found.push(index),
                None if found.len() == self.names.len() && trim(cell).is_empty() => {}
                None => return None,
            }
            if ends_line(text, end) {
                let repeat = if found.is_sorted() { HeaderRepeat::Same } else { HeaderRepeat::Reordered };
                return (found.len() == self.names.len()).then_some(repeat);
            }
            at = end + lexer.csv.delimiter.len();
        }
    }
}
