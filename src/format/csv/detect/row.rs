//! The tests that layout detection applies to a row at the head of a file, to tell data from a header or a
//! title, and to choose among delimiters.

use super::FileHead;
use crate::error::Error;
use crate::format::csv::Csv;
use crate::format::csv::cell::Lexer;
use crate::format::csv::header::{HeaderMatcher, HeaderMode, width};
use crate::format::regional::{date, number};
use crate::format::times::time_of_day;
use crate::text::parse_boolean;
use crate::types::{Field, Kind};

/// How many rows are examined in case the first one is misleading.
const LOOKAHEAD_ROWS: usize = 6;

/// One line, as it is read with one delimiter.
pub(super) struct SampleRow {
    pub delimiter: String,
    pub cells: Vec<String>,
    /// The cells without the space around them. In this reading, an opening quote may follow space.
    pub trimmed: Vec<String>,
}

impl FileHead<'_> {
    pub(super) fn row(&self, at: usize, delimiter: &str) -> Option<SampleRow> {
        let cells = |trim_spaces| {
            let csv = Csv { delimiter: delimiter.to_owned(), trim_spaces, ..self.csv.clone() };
            Some(Lexer::new(csv).cells(self.text, at)?.0)
        };
        Some(SampleRow {
            delimiter: delimiter.to_owned(),
            trimmed: cells(true)?,
            cells: cells(false).unwrap_or_default(),
        })
    }

    /// Whether there is a cell for each column, and nothing more.
    pub(super) fn fits(&self, cells: &[String]) -> bool {
        let surplus = cells.get(self.fields.len()..);
        surplus.is_some_and(|surplus| {
            self.csv.ignore_surplus || surplus.iter().all(|cell| cell.trim().is_empty())
        })
    }

    /// Whether the cells look like values of their columns, in any regional format.
    pub(super) fn holds_values(&self, row: &SampleRow) -> bool {
        let is_value = |(cell, field): (&String, &Field)| match &field.ty.kind {
            _ if cell.is_empty() || self.csv.null_literal.as_ref() == Some(cell) => true,
            kind if kind.is_numeric() => number(cell, '.').or_else(|| number(cell, ',')).is_some(),
            Kind::Boolean => parse_boolean(cell.as_bytes()).is_some(),
            Kind::Time(_) => time_of_day(cell.as_bytes()).is_some(),
            kind if is_typed(kind) => {
                let spelling =
                    if *kind == Kind::Date { &self.csv.times.date } else { &self.csv.times.timestamp };
                spelling.read(cell.as_bytes()).is_some() || date(cell, true).is_some()
            }
            _ => true,
        };
        [&row.cells, &row.trimmed].into_iter().any(|cells| {
            let trimmed: Vec<String> = cells.iter().map(|cell| cell.trim().to_owned()).collect();
            self.fits(cells) && trimmed.iter().zip(self.fields).all(is_value)
        })
    }

    /// Whether every column's cell is a word, even where a number or a time belongs.
    pub(super) fn holds_words(&self, row: &SampleRow) -> bool {
        self.fits(&row.trimmed)
            && !self.holds_values(row)
            && row.trimmed.iter().take(self.fields.len()).all(|cell| cell.starts_with(char::is_alphabetic))
    }

    /// Whether the row looks like data. One text among empty cells does not, since spreadsheets save a title
    /// so.
    pub(super) fn is_data(&self, row: &SampleRow) -> bool {
        let filled = row.trimmed.iter().zip(self.fields).filter(|(cell, _)| !cell.is_empty());
        let weight: usize = filled.map(|(_, field)| 1 + usize::from(is_typed(&field.ty.kind))).sum();
        weight >= self.fields.len().min(2) && self.holds_values(row)
    }

    /// Returns the starts of the next few records from `at` on.
    fn ahead(&self, at: usize) -> impl Iterator<Item = usize> {
        let starts = std::iter::successors(Some(at), |&at| self.record(at));
        starts.take(LOOKAHEAD_ROWS).take_while(|&at| at < self.text.len())
    }

    /// Whether the row's delimiter suits the rows from `at` on at least as well as any other. This keeps one
    /// odd row from deciding.
    pub(super) fn is_confirmed(&self, row: &SampleRow, at: usize, delimiters: &[&str]) -> bool {
        let mismatches = |delimiter: &str| {
            let lexer =
                Lexer::new(Csv { delimiter: delimiter.to_owned(), trim_spaces: true, ..self.csv.clone() });
            self.ahead(at)
                .filter(|&at| lexer.cells(self.text, at).is_none_or(|(cells, _)| !self.fits(&cells)))
                .count()
        };
        let own = mismatches(&row.delimiter);
        own == 0 || delimiters.iter().all(|other| mismatches(other) >= own)
    }

    /// Returns the start of a header among the next few rows, if there is one.
    pub(super) fn late_header(&self, data: &SampleRow, next: usize) -> Option<usize> {
        let is_header =
            |row: SampleRow| matches!(HeaderMatcher::new(&row.trimmed, self.fields, true).all(), Ok(Some(_)));
        let mut rows = self.ahead(next).take_while(|_| self.csv.header == HeaderMode::Auto);
        rows.find(|&at| self.row(at, &data.delimiter).is_some_and(is_header))
    }

    /// Whether a header of `count` cells, which lacks some columns, suits the table and the row at `next`.
    pub(super) fn may_lack_columns(&self, count: usize, header: &SampleRow, next: usize) -> bool {
        !self.csv.fail_on_missing
            && self.row(next, &header.delimiter).is_none_or(|below| width(&below.trimmed) <= count)
    }

    /// Whether a row that could be data is really a title. `Year,2024,` is one if a header follows it.
    pub(super) fn is_caption(&self, row: &SampleRow, next: usize) -> bool {
        let is_empty = |row: SampleRow| row.trimmed.iter().all(String::is_empty);
        let stands_apart = row.trimmed[..self.fields.len().min(row.trimmed.len())]
            .ends_with(&[String::new()])
            || self.row(next, &row.delimiter).is_some_and(is_empty);
        stands_apart && self.late_header(row, next).is_some()
    }

    /// Whether a row has space around a number or a time. Space around a text may be intended, so it does not
    /// count.
    pub(super) fn is_padded(&self, row: &SampleRow, named: &[Option<usize>]) -> bool {
        let is_value = |field: usize| is_typed(&self.fields[field].ty.kind);
        let mut cells = row.trimmed.iter().zip(named).enumerate();
        cells.any(|(index, (cell, field))| row.cells.get(index) != Some(cell) && field.is_some_and(is_value))
    }

    /// Whether a row of data has padding that Flink would fail on.
    pub(super) fn needs_trimming(&self, row: &SampleRow) -> bool {
        let is_strict =
            |field: &Field| matches!(field.ty.kind, Kind::Decimal(..) | Kind::Date | Kind::Time(_));
        let mut cells = row.cells.iter().zip(self.fields);
        !self.fits(&row.cells) || cells.any(|(cell, field)| is_strict(field) && cell.trim() != cell)
    }

    /// Returns a warning if a row that was split at commas is also data under another delimiter. For example,
    /// `a;1,5` is a text and a number both as `a;1` and `5`, and as `a` and `1,5`.
    pub(super) fn rival_delimiter(&self, row: &SampleRow, rows: &[SampleRow]) -> Option<Error> {
        let has_decimal_comma = |other: &SampleRow| {
            other
                .trimmed
                .iter()
                .zip(self.fields)
                .any(|(cell, field)| field.ty.kind.is_numeric() && cell.contains(','))
        };
        let rival = rows.iter().skip(1).find(|other| self.is_data(other) && has_decimal_comma(other));
        let rival = &rival.filter(|_| row.delimiter == ",")?.delimiter;
        let message = format!("the cells are taken to be between commas, but could be between {rival:?}");
        Some(Error::failed(message).hint("set 'csv.field-delimiter'"))
    }
}

/// Whether `kind` is a number, a date or a time, so that a cell can show that it does not belong to the
/// column.
pub(super) fn is_typed(kind: &Kind) -> bool {
    kind.is_numeric() || kind.is_timestamp() || matches!(kind, Kind::Date | Kind::Time(_))
}
