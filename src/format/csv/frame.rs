//! The CSV framer, which cuts a file after a whole record.
//!
//! A quoted cell may hold line breaks, so not every newline ends a record. The framer runs before the scan
//! shuffle, so it avoids scanning the whole buffer: it starts near the end if it can find a place there that
//! is certainly outside quotes.

use std::ops::ControlFlow;

use memchr::{memchr3, memrchr, memrchr_iter};

use super::Csv;
use super::detect::FileHead;
use super::scan::{CsvScanner, marks};
use crate::error::Result;
use crate::message::{Framer, SplitInfo};
use crate::types::Field;

pub(super) struct CsvFramer {
    csv: Csv,
    fields: Vec<Field>,
    scan: CsvScanner,
}

impl CsvFramer {
    pub fn new(csv: Csv, fields: &[Field]) -> Self {
        Self { csv, fields: fields.to_vec(), scan: CsvScanner::default() }
    }

    /// Finds a place near the end that is outside quotes, whatever came before. The place after a single
    /// quote character that follows an ordinary character is one: that quote either closes a cell, or is data
    /// in an unquoted cell.
    fn unquoted_offset(&self, bytes: &[u8]) -> Option<usize> {
        let quote = self.csv.quote.filter(|_| !self.csv.comments)?;
        // A cell may also start after a byte-order mark.
        let special =
            [Some(quote), self.csv.escape, self.csv.delimiter.bytes().last(), "\u{feff}".bytes().last()];
        let closes = |at: usize| match bytes.get(at.wrapping_sub(1)..at + 2) {
            Some(&[before, _, after]) => before > b' ' && !special.contains(&Some(before)) && after != quote,
            _ => false,
        };
        memrchr_iter(quote, &bytes[..bytes.len() - bytes.len() / 32]).find(|&at| closes(at)).map(|at| at + 1)
    }

    /// Scans from a place outside quotes, and returns the end of the last whole record. Up to the first
    /// quote, escape or comment sign, every newline ends a record, so that part needs no scan.
    fn cut_from(&mut self, bytes: &[u8], from: usize) -> Option<usize> {
        let (marks, rest) = (marks(&self.csv), &bytes[from..]);
        let plain = marks.into_iter().flatten().next().and_then(|any| {
            let [quote, escape, comment] = marks.map(|mark| mark.unwrap_or(any));
            memchr3(quote, escape, comment, rest)
        });
        let cut = memrchr(b'\n', &rest[..plain.unwrap_or(rest.len())]).map(|last| from + last + 1);
        self.scan = CsvScanner::within(cut.unwrap_or(0), cut.unwrap_or(from));
        self.resume(bytes).or(cut)
    }

    fn resume(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut cut = None;
        self.scan.run(&self.csv, bytes, |at| {
            // A cut never separates a CR from the LF after it.
            if bytes[at] == b'\n' || bytes.get(at + 1).is_some_and(|&next| next != b'\n') {
                cut = Some(at + 1);
            }
            ControlFlow::Continue(())
        });
        cut
    }
}

impl Framer for CsvFramer {
    fn detect_layout(&mut self, head: &[u8], last: bool, split: &mut SplitInfo) -> Result<Option<usize>> {
        let layout = FileHead::new(&self.csv, &self.fields, &split.name, head, last).detect()?;
        Ok(layout.map(|(start, detected)| {
            (self.csv, split.detected) = (self.csv.with(&detected), detected);
            start
        }))
    }

    fn cut(&mut self, bytes: &[u8]) -> usize {
        let cut = match self.scan.at {
            0 => self
                .unquoted_offset(bytes)
                .and_then(|from| self.cut_from(bytes, from))
                .or_else(|| self.cut_from(bytes, 0)),
            _ => self.resume(bytes),
        };
        cut.inspect(|_| self.scan = CsvScanner::default()).unwrap_or(0)
    }
}
