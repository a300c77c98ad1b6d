//! Detects a CSV file's layout from its first rows: the delimiter, the header, any title lines above it,
//! padding, and how numbers and dates are written.
//!
//! The framer runs this before the first batch, and the resulting [`DetectedLayout`] travels with every
//! batch. Rows are examined until one names the columns or could be data. Flink's way of reading is tried
//! first on each, so a file that starts with a row which Flink can read is read as Flink reads it.
//!
//! ```text
//! Sales report        a title, which is skipped
//! name;price          the header, which also shows the delimiter
//! tea;1,50            the first record, which shows a decimal comma
//! ```

mod region;
mod row;

use row::{SampleRow, is_typed};

use super::Csv;
use super::header::{HeaderMatcher, HeaderMode, width};
use super::scan::{next_record, whole_record};
use crate::error::{Error, Result};
use crate::format::lines::{byte_order_mark, line_break, past_line_break};
use crate::message::DetectedLayout;
use crate::types::Field;

/// The delimiters that can be detected, in the order in which they are tried.
pub(super) const DELIMITERS: [&str; 4] = [",", ";", "\t", "|"];

/// How many rows may stand above a header.
const MAX_TITLE_ROWS: usize = 32;

/// The first bytes of a file, and what has been detected from them so far.
pub(super) struct FileHead<'a> {
    csv: &'a Csv,
    fields: &'a [Field],
    name: &'a str,
    /// The head of the file, without any incomplete last line.
    text: &'a [u8],
    /// Whether no longer head will be offered, so that detection must decide now.
    last: bool,
    detected: DetectedLayout,
}

impl<'a> FileHead<'a> {
    pub fn new(csv: &'a Csv, fields: &'a [Field], name: &'a str, head: &'a [u8], last: bool) -> Self {
        let sure = head.strip_suffix(b"\r").unwrap_or(head);
        let text =
            if last { head } else { &head[..memchr::memrchr2(b'\n', b'\r', sure).map_or(0, |at| at + 1)] };
        Self { csv, fields, name, text, last, detected: DetectedLayout::default() }
    }

    /// Returns where the first record starts, and the layout. Returns `None` if it needs more of the file.
    pub fn detect(mut self) -> Result<Option<(usize, DetectedLayout)>> {
        let mut start = byte_order_mark(self.text);
        let Some(end) = self.record(start).filter(|&end| end > start || self.last) else { return Ok(None) };
        // A program that writes CRLF in text mode on Windows produces CR CR LF.
        self.detected.carriage_returns =
            self.text[..end].ends_with(b"\r") && !self.text[end..].starts_with(b"\r\n");
        let announced = announced(&self.text[start..line_break(self.text, start)]);
        if announced.is_some() {
            start = past_line_break(self.text, line_break(self.text, start));
        }
        let delimiters = match announced {
            _ if self.csv.delimiter_is_given => vec![self.csv.delimiter.as_str()],
            Some(delimiter) => vec![delimiter],
            None => DELIMITERS.to_vec(),
        };
        let is_free =
            |delimiter: &&str| ![self.csv.quote, self.csv.escape].contains(&delimiter.bytes().next());
        let delimiters: Vec<&str> = delimiters.into_iter().filter(is_free).collect();
        let Some(start) = self.find_records(start, &delimiters)? else { return Ok(None) };
        self.detected.delimiter.take_if(|delimiter| *delimiter == self.csv.delimiter);
        self.find_region(start);
        if !self.csv.delimiter.starts_with('\0') && self.text.iter().take(256).any(|&byte| byte == 0) {
            let error = Error::failed("the text has NUL bytes, as UTF-16 has").context(self.name);
            let error = error.hint("if it is that, set 'source.charset' to 'UTF-16LE' or to 'UTF-16BE'");
            self.detected.warning.get_or_insert(error.to_string());
        }
        Ok(Some((start, self.detected)))
    }

    /// Returns where the record at `at` ends, if the head is long enough to tell.
    fn record(&self, at: usize) -> Option<usize> {
        whole_record(self.csv, self.text, at)
            .or_else(|| self.last.then(|| next_record(self.csv, self.text, at)))
    }

    fn place(&self, at: usize) -> String {
        format!(
            "{}, line {}",
            self.name,
            1 + memchr::memchr_iter(self.detected.line_end(), &self.text[..at]).count()
        )
    }

    /// Detects the delimiter and the header, and returns where the records start, or `None` if it needs more
    /// text. A row that resembles a header but does not match the table gives an error, or a warning if it
    /// could be data or parse errors are ignored.
    fn find_records(&mut self, start: usize, delimiters: &[&str]) -> Result<Option<usize>> {
        let (mut next, mut titles, mut doubt, mut guess) = (start, 0, None, None);
        let mut suspicion = None;
        // If the table has one text column, any line is a valid row, so only a header can show another
        // delimiter.
        let is_line = matches!(self.fields, [only] if !is_typed(&only.ty.kind));
        let for_data = if is_line { &delimiters[..delimiters.len().min(1)] } else { delimiters };
        while titles <= MAX_TITLE_ROWS {
            let at = next;
            match self.record(at) {
                Some(end) if end > at => next = end,
                _ if self.last => break,
                _ => return Ok(None),
            }
            let line = self.text[at..next].trim_ascii();
            if line.is_empty() || (self.csv.comments && line.starts_with(b"#")) {
                continue;
            }
            let rows: Vec<SampleRow> =
                delimiters.iter().filter_map(|delimiter| self.row(at, delimiter)).collect();
            let mut readings = rows.iter().filter(|row| for_data.contains(&&*row.delimiter));
            let data = readings.clone().find(|row| self.is_data(row) && self.is_confirmed(row, at, for_data));
            let fitting = data.or_else(|| readings.find(|row| self.fits(&row.trimmed)));
            if self.csv.header == HeaderMode::Skip {
                self.detected.header = Some((0..self.fields.len()).map(Some).collect());
                return Ok(fitting.or(rows.first()).map_or(Some(next), |row| self.take_header(row, at)));
            }
            for row in rows.iter().filter(|_| self.csv.header == HeaderMode::Auto) {
                let names = HeaderMatcher::new(&row.trimmed, self.fields, data.is_some());
                let mismatch = || names.mismatch().context(self.place(at));
                let mut header = names.all().map_err(|error| error.context(self.place(at)))?;
                let mut warning = (titles > 0).then(|| {
                    format!("{}: this is the header, and the lines above it were skipped", self.place(at))
                });
                if header.is_none() && titles == 0 && self.late_header(row, next).is_none() {
                    header = names.only().filter(|named| self.may_lack_columns(named.len(), row, next));
                    // If all columns are text, no value can show that this row is not data, so its names must
                    // show it.
                    if header.is_none() && names.are_most() && names.are_in_place() && self.holds_values(row)
                    {
                        header = Some((0..self.fields.len()).map(Some).collect());
                        warning = Some(format!(
                            "{}: this header does not name every column, so cells are taken by position",
                            self.place(at)
                        ));
                    }
                }
                if header.is_some() {
                    (self.detected.header, self.detected.warning) = (header, warning);
                    self.detected.header_cells = row.trimmed[..width(&row.trimmed)].to_vec();
                    return Ok(self.take_header(row, at));
                }
                if names.are_most() && str::from_utf8(line).is_ok() {
                    // A row that has a cell for each column, and names most of them, is not data.
                    let could_be_data =
                        !self.holds_values(row) && fitting.is_some_and(|row| self.holds_values(row));
                    doubt = doubt.or_else(|| Some((mismatch(), could_be_data)));
                } else if titles == 0 && suspicion.is_none() {
                    let holds_words = data.is_none() && self.holds_words(row);
                    suspicion = (holds_words || names.are_half()).then(|| (mismatch(), true));
                    if holds_words {
                        self.detected.header_cells = row.trimmed[..width(&row.trimmed)].to_vec();
                    }
                }
            }
            if let Some(row) = data.filter(|row| !self.is_caption(row, next)) {
                guess = Some((row.delimiter.clone(), self.needs_trimming(row)));
                let rival = || Some(self.rival_delimiter(row, &rows)?.context(self.place(at)));
                let late = || {
                    let error = Error::failed(
                        "this names the columns, but is read as data, as are the lines above it",
                    );
                    let error = error.context(self.place(self.late_header(row, next)?));
                    Some(error.hint("remove those lines, or set 'csv.header' = 'none'"))
                };
                doubt = doubt.or_else(|| Some((rival().or_else(late)?, true)));
                break;
            }
            guess = guess.or(fitting.map(|row| (row.delimiter.clone(), false)));
            titles += 1;
        }
        match doubt.or(suspicion) {
            Some((error, could_be_data)) if !could_be_data && !self.csv.ignore_errors => return Err(error),
            doubt => self.detected.warning = doubt.map(|(error, _)| error.to_string()),
        }
        let (delimiter, padded) = guess.unzip();
        self.detected.delimiter = delimiter.or(delimiters.first().map(|&first| first.to_owned()));
        self.detected.padded = padded == Some(true);
        Ok(Some(start))
    }

    /// Adopts the delimiter and the padding of a header, and returns where the header ends. Returns `None`
    /// until the row below it is in the head too.
    fn take_header(&mut self, row: &SampleRow, at: usize) -> Option<usize> {
        (self.detected.delimiter, self.detected.padded) =
            (Some(row.delimiter.clone()), row.cells != row.trimmed);
        let end = next_record(&self.csv.with(&self.detected), self.text, at);
        self.record(end).filter(|&next| next > end || self.last)?;
        let named = self.detected.header.as_deref().unwrap_or_default();
        self.detected.padded |=
            self.row(end, &row.delimiter).is_some_and(|first| self.is_padded(&first, named));
        Some(end)
    }
}

/// Returns the delimiter that a first line such as Excel's `sep=;` announces.
fn announced(line: &[u8]) -> Option<&str> {
    let (key, rest) = str::from_utf8(line).ok()?.trim_matches('"').split_once('=')?;
    let delimiter = &rest[..rest.chars().next().filter(|c| !c.is_alphanumeric())?.len_utf8()];
    (key.eq_ignore_ascii_case("sep") && rest.split(delimiter).all(|cell| cell.trim().is_empty()))
        .then_some(delimiter)
}
