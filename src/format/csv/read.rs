//! Parses CSV records into column builders.
//!
//! Each cell goes to the column that the file's header names, or else to the column at its position. A number
//! or a timestamp first tries the column's fast path, then the standard text form, and last the file's
//! regional format.

use super::Csv;
use super::cell::Lexer;
use super::repeated::{HeaderRepeat, RepeatedHeader};
use super::scan::next_record;
use crate::error::{Error, Result};
use crate::format::column::ColumnBuilder;
use crate::format::convert::TextDialect;
use crate::format::decoder::{FieldErrors, ParserInput, RecordParser, excerpt};
use crate::format::fast_path::FastPath;
use crate::format::lines::{byte_order_mark, ends_line, past_line_break};
use crate::format::regional::{date, without_zero_fraction};
use crate::format::times::TimeFormat;
use crate::message::{ColumnPresence, DetectedLayout};
use crate::text::{parse_float, trim};
use crate::types::{Field, Kind};

/// The parser of the `csv` format. It is set up for one file layout, and rebuilt when a batch has another.
pub(super) struct CsvParser {
    /// The table's options, its fields and the indices of those that are read, from which the parser is
    /// rebuilt.
    table: (Csv, Vec<Field>, Vec<usize>),
    detected: DetectedLayout,
    lexer: Lexer,
    /// How an error names each cell of a record.
    names: Vec<String>,
    /// The column that each cell of a record goes to.
    targets: Vec<Option<usize>>,
    /// The columns that the file's header lacks.
    unfilled: Vec<usize>,
    /// The columns that no record has had a cell for yet.
    unseen: Vec<usize>,
    header: Option<RepeatedHeader>,
    /// The bytes that a line may hold and still count as blank.
    blank_bytes: [bool; 256],
    skips_blank_lines: bool,
    /// Whether the fast paths are safe. They are not if a point is ambiguous, or if the delimiter, the quote,
    /// the escape or the start of the null literal could be taken for part of a number or a timestamp.
    values_are_plain: bool,
    scratch: Vec<u8>,
}

impl CsvParser {
    pub fn new(table: &Csv, fields: &[Field], columns: &[usize], detected: &DetectedLayout) -> Self {
        let csv = table.with(detected);
        let null = csv.null_literal.as_ref().and_then(|literal| literal.bytes().next());
        let marks = [null, csv.quote, csv.escape, csv.delimiter.bytes().next()];
        let named = detected.header.clone().unwrap_or_else(|| (0..fields.len()).map(Some).collect());
        let name = |(field, number): (&Option<usize>, usize)| match field {
            Some(field) => format!("column '{}'", fields[*field].name),
            None => format!("cell {number}"),
        };
        let mut targets = vec![None; fields.len()];
        columns.iter().enumerate().for_each(|(column, &field)| targets[field] = Some(column));
        // A sink writes a row of NULLs as empty cells or as an empty line, so those must be read as a row.
        // But a sink never writes a header or a delimiter other than the table's, so in such a file they are
        // blank lines.
        let is_foreign = detected.header.is_some() || detected.delimiter.is_some();
        let is_blank_byte =
            |byte: u8| csv.is_blank(byte) || (is_foreign && csv.delimiter.as_bytes() == [byte]);
        let targets: Vec<_> = named.iter().map(|field| targets[(*field)?]).collect();
        let mut unfilled: Vec<_> = (0..columns.len()).map(Some).collect();
        targets.iter().flatten().for_each(|&column| unfilled[column] = None);
        let mut parser = Self {
            table: (table.clone(), fields.to_vec(), columns.to_vec()),
            detected: detected.clone(),
            names: named.iter().zip(1..).map(name).collect(),
            targets,
            unfilled: unfilled.into_iter().flatten().collect(),
            unseen: (0..columns.len()).collect(),
            header: None,
            blank_bytes: std::array::from_fn(|byte| is_blank_byte(byte as u8)),
            skips_blank_lines: csv.comments || is_foreign || fields.len() != 1,
            values_are_plain: !csv.region.is_point_ambiguous()
                && !marks.iter().flatten().any(|mark| b"-.: 0123456789".contains(mark)),
            lexer: Lexer::new(csv),
            scratch: Vec::new(),
        };
        parser.header = RepeatedHeader::new(&detected.header_cells, &parser.lexer);
        parser
    }

    /// Handles a record that repeats the names in its file's first row, and returns where the next record
    /// starts. `follows_mark` says that a byte-order mark precedes it, which shows that it was the first row
    /// of a file.
    #[cold]
    fn repeated_header(
        &mut self,
        (repeat, follows_mark): (HeaderRepeat, bool),
        text: &[u8],
        at: usize,
        rows: &mut ColumnBuilder,
        field_errors: &mut FieldErrors,
    ) -> Result<usize> {
        // In a file with one text column, a value may well equal the header.
        let is_word = self.detected.header_cells.len() == 1 && self.table.1[0].ty.kind.is_string();
        match (self.detected.header.is_some(), repeat) {
            (true, HeaderRepeat::Reordered) => {
                Err(Error::failed("this is a header with the columns in another order")
                    .hint("keep the files that were joined here apart"))
            }
            (true, HeaderRepeat::Same) if follows_mark || !is_word => {
                rows.loss.get_or_insert_with(|| "lines that repeat the header were skipped".to_owned());
                Ok(self.skip(text, at))
            }
            // The row is bad even if the query reads none of the columns that would show it.
            (false, HeaderRepeat::Same) => {
                let end = self.row(text, at, rows, field_errors)?;
                let hint = "if it is a header, and in the order of the columns, set 'csv.header' to 'skip'";
                field_errors
                    .tolerate(|| Error::failed("the row has words where values belong").hint(hint))?;
                Ok(end)
            }
            _ => self.row(text, at, rows, field_errors),
        }
    }

    /// Reads the record at `at` as a row, and returns where the next record starts.
    #[inline(always)]
    fn row(
        &mut self,
        text: &[u8],
        at: usize,
        rows: &mut ColumnBuilder,
        field_errors: &mut FieldErrors,
    ) -> Result<usize> {
        let end = self.cells(text, at, rows, field_errors)?;
        self.unfilled.iter().for_each(|&column| rows.children[column].push_absent());
        rows.close_children();
        Ok(past_line_break(text, end))
    }

    /// Skips the cells after the last column's, or returns an error if the options do not allow them.
    #[cold]
    fn skip_extra_cells(&mut self, text: &[u8], mut at: usize) -> Result<usize> {
        let (lexer, csv) = (&self.lexer, &self.lexer.csv);
        while lexer.is_delimiter(text, at) {
            let cell;
            (cell, at) = lexer.cell(text, at + csv.delimiter.len(), &mut self.scratch)?;
            if !(csv.ignore_surplus || (csv.trailing_comma && trim(cell).is_empty())) {
                let (count, cell) = (self.targets.len(), excerpt(cell));
                return Err(Error::failed(format!("expected {count} cells, found another: {cell}")));
            }
        }
        Ok(at)
    }

    /// Handles a record that ends after only `found` cells.
    #[cold]
    fn missing_cells(
        &self,
        found: usize,
        rows: &mut ColumnBuilder,
        field_errors: &mut FieldErrors,
    ) -> Result<()> {
        let (count, name) = (self.targets.len(), &self.names[found]);
        let error = || Error::failed(format!("expected {count} cells, found {found}: {name} is missing"));
        if self.lexer.csv.fail_on_missing {
            return Err(error());
        }
        self.targets[found..].iter().flatten().for_each(|&column| rows.children[column].push_absent());
        field_errors.tolerate(error)
    }

    /// Reads the cells of the record at `at` into their columns, and returns the offset of its line break.
    fn cells(
        &mut self,
        text: &[u8],
        mut at: usize,
        rows: &mut ColumnBuilder,
        field_errors: &mut FieldErrors,
    ) -> Result<usize> {
        let lexer = &self.lexer;
        for (index, target) in self.targets.iter().enumerate() {
            if index > 0 {
                if !lexer.is_delimiter(text, at) {
                    return self.missing_cells(index, rows, field_errors).map(|()| at);
                }
                at += lexer.csv.delimiter.len();
            }
            let mut column = target.map(|column| &mut rows.children[column]);
            if let Some(column) = &mut column
                && self.values_are_plain
                && let Some(end) = push_fast(lexer, text, at, column)
            {
                at = end;
                continue;
            }
            let name = |error: Error| error.context(&self.names[index]);
            let (cell, end) = lexer.cell(text, at, &mut self.scratch).map_err(name)?;
            let written = &text[at..end];
            at = end;
            match column {
                // As in Flink, the null literal in an array's cell is its one element.
                Some(column)
                    if lexer.csv.is_null_literal(cell, written) && !matches!(column.kind, Kind::Array(_)) =>
                {
                    column.push_null()
                }
                Some(column) if column.children.is_empty() => lexer.csv.scalar(cell, column, field_errors)?,
                Some(column) => lexer.csv.nested(cell, written, column, field_errors)?,
                None => {}
            }
        }
        if ends_line(text, at) { Ok(at) } else { self.skip_extra_cells(text, at) }
    }
}

/// Tries the column's fast path on the cell at `at`, and returns the cell's end if that worked.
#[inline(always)]
fn push_fast(lexer: &Lexer, text: &[u8], at: usize, column: &mut ColumnBuilder) -> Option<usize> {
    let ends = |end| lexer.ends_cell(text, end);
    let FastPath::Timestamp(parser) = &mut column.fast_path else {
        return column.push_number(text, at, ends);
    };
    let (word, end) = parser.read(text, at).filter(|&(_, end)| ends(end))?;
    column.push(word);
    Some(end)
}

impl RecordParser for CsvParser {
    #[inline]
    fn record(
        &mut self,
        input: ParserInput,
        start: usize,
        rows: &mut ColumnBuilder,
        field_errors: &mut FieldErrors,
    ) -> Result<usize> {
        let (text, comments) = (input.text, self.lexer.csv.comments);
        // A file that was concatenated from several may have a byte-order mark at the start of each part.
        let mark = byte_order_mark(&text[start..]);
        let start = start + mark;
        if mark > 0 && start == text.len() {
            return Ok(start);
        }
        let filled =
            start + text[start..].iter().take_while(|&&byte| self.blank_bytes[usize::from(byte)]).count();
        let first = if comments { self.lexer.csv.blanks(text, start) } else { start };
        let end = if (ends_line(text, filled) && self.skips_blank_lines) || (comments && text[first] == b'#')
        {
            self.skip(text, start)
        } else if let Some(header) = &self.header
            && let Some(repeat) = header.find(&self.lexer, text, first)
        {
            self.repeated_header((repeat, mark > 0), text, first, rows, field_errors)?
        } else {
            self.row(text, first, rows, field_errors)?
        };
        if input.is_message && !trim(&text[end..]).is_empty() {
            field_errors.tolerate(|| {
                Error::failed(format!("the message has a second line: {}", excerpt(&text[end..])))
            })?;
        }
        Ok(end)
    }

    fn skip(&self, text: &[u8], start: usize) -> usize {
        next_record(&self.lexer.csv, text, start)
    }

    fn begin(&mut self, detected: &DetectedLayout) {
        if *detected != self.detected {
            let (csv, fields, columns) = &self.table;
            *self = Self::new(csv, fields, columns, detected);
        }
    }

    fn column_presences(&mut self, rows: &ColumnBuilder) -> Vec<ColumnPresence> {
        let mut column_presences = Vec::new();
        if rows.len() > 0 {
            self.unseen.retain(|&column| {
                let column = &rows.children[column];
                let seen = column.absent_count() < rows.len();
                column_presences.push(ColumnPresence { column: column.name.clone(), seen, near: None });
                !seen
            });
        }
        column_presences
    }
}

impl Csv {
    #[inline(always)]
    fn scalar(&self, cell: &[u8], column: &mut ColumnBuilder, field_errors: &mut FieldErrors) -> Result<()> {
        if self.empty_is_null && cell.is_empty() {
            column.push_null();
        } else if matches!(column.fast_path, FastPath::String) {
            column.bytes.extend_from_slice(cell);
            column.close_bytes();
        } else if (self.region.is_point_ambiguous() && column.kind.is_numeric())
            || column.push_text(cell, TextDialect::Csv).is_none()
        {
            self.nonstandard_scalar(cell, column, field_errors)?;
        }
        Ok(())
    }

    /// Reads a cell that is not in Flink's text form, such as an empty one or one in a regional format.
    #[inline(never)]
    fn nonstandard_scalar(
        &self,
        cell: &[u8],
        column: &mut ColumnBuilder,
        field_errors: &mut FieldErrors,
    ) -> Result<()> {
        let text = str::from_utf8(cell).map_err(Error::internal)?.trim();
        // An empty cell is how a NULL is written when there is no literal for it.
        if text.is_empty() || self.spells_null(text.as_bytes()) {
            column.push_null();
            return Ok(());
        }
        let time_format = if column.kind == Kind::Date { &self.times.date } else { &self.times.timestamp };
        let usual = match self.region.day_first {
            _ if column.kind.is_integer() => self.region.number(text).map(without_zero_fraction),
            // A number in the standard form gets here only if it is too large, so no other reading is tried.
            _ if column.kind.is_numeric()
                && !self.region.is_point_ambiguous()
                && parse_float::<f64>(cell).is_some() =>
            {
                Err(None)
            }
            _ if column.kind.is_numeric() => self.region.number(text),
            Some(day_first) if matches!(time_format, TimeFormat::Standard) => {
                date(text, day_first).ok_or(None)
            }
            _ => Err(None),
        };
        match usual {
            Ok(usual) if column.push_text(usual.as_bytes(), TextDialect::Csv).is_some() => Ok(()),
            Err(Some(advice)) => {
                let error =
                    format!("column '{}': cannot read {} as {}", column.name, excerpt(cell), column.kind);
                field_errors.tolerate(|| Error::failed(error).hint(advice)).map(|()| column.push_null())
            }
            _ => field_errors.bad_value(column, cell),
        }
    }

    /// Reads an array or a row. `written` is the cell with its quotes and escapes.
    fn nested(
        &self,
        cell: &[u8],
        written: &[u8],
        column: &mut ColumnBuilder,
        field_errors: &mut FieldErrors,
    ) -> Result<()> {
        let blank = trim(cell).is_empty();
        let split =
            |text| str::from_utf8(text).map(|text| text.split(&self.separator)).map_err(Error::internal);
        let parts = split(cell)?;
        let parts = parts.map(|part| if self.trim_spaces { trim(part.as_bytes()) } else { part.as_bytes() });
        let mut written = split(self.without_quotes(written))?;
        let mut push = |part: &[u8], column: &mut ColumnBuilder, field_errors: &mut FieldErrors| {
            let is_escaped_null = written.next().is_some_and(|part| self.is_escaped_null(part.as_bytes()));
            if is_escaped_null || self.spells_null(part) {
                column.push_null();
                return Ok(());
            }
            self.scalar(part, column, field_errors)
        };
        match column.kind {
            Kind::Array(_) => {
                for part in parts.filter(|_| !blank) {
                    push(part, &mut column.children[0], field_errors)?;
                }
            }
            _ if blank => {
                column.push_null();
                return Ok(());
            }
            _ => {
                let (name, count, mut parts) = (&column.name, column.children.len(), parts);
                if parts.clone().count() != count {
                    let cell = excerpt(cell);
                    field_errors.tolerate(|| {
                        Error::failed(format!("column '{name}': expected {count} fields in {cell}"))
                    })?;
                }
                for field in &mut column.children {
                    match parts.next() {
                        Some(part) => push(part, field, field_errors)?,
                        None => field.push_null(),
                    }
                }
            }
        }
        column.close_children();
        Ok(())
    }
}
