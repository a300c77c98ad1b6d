//! Writes rows as CSV records, for sinks and for printed results. A cell is quoted where Flink quotes
//! it, which is more often than CSV requires.

use arrow::array::{Array, AsArray};
use arrow::buffer::NullBuffer;

use super::Csv;
use crate::format::encoder::{RecordEncoder, RowEncoder, RowWriter};
use crate::format::json::results_style;
use crate::message::Batch;
use crate::text::{JsonWriter, parse_decimal, scalar_writer, trim};
use crate::types::{Field, Kind};

/// A text with more characters than this is quoted whatever it holds.
const MAX_UNQUOTED_LENGTH: usize = 24;

/// Returns the encoder for results that are printed as CSV. It accepts every type, and writes a nested value
/// as JSON. Text that a spreadsheet would run as a formula is escaped, except in the first `labels` columns,
/// which do not hold data.
pub(crate) fn csv_for_results(fields: &[Field], labels: usize) -> RecordEncoder {
    let csv = Csv { style: results_style(), escape_formulas: true, ..Csv::default() };
    RecordEncoder::new(CsvEncoder { csv, fields: fields.to_vec(), nested_as_json: true, labels })
}

pub(super) struct CsvEncoder {
    csv: Csv,
    fields: Vec<Field>,
    nested_as_json: bool,
    labels: usize,
}

impl RowEncoder for CsvEncoder {
    fn writer<'a>(&'a self, batch: &'a Batch) -> RowWriter<'a> {
        let cells = self.fields.iter().zip(&batch.columns).enumerate().map(|(index, (field, column))| {
            let (kind, nulls) = (&field.ty.kind, column.logical_nulls());
            let (mut write, mut text) = (self.text(column, kind), Vec::new());
            if kind.is_numeric() || *kind == Kind::Boolean {
                return write;
            }
            if self.csv.escape_formulas && index >= self.labels {
                write = without_formulas(write, nulls.clone());
            }
            Box::new(move |out: &mut Vec<u8>, row| {
                let start = out.len();
                write(out, row)?;
                if let Some(quote) = self.csv.quote
                    && nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
                    && self.csv.needs_quotes(&out[start..], quote)
                {
                    text.clear();
                    text.extend_from_slice(&out[start..]);
                    out.truncate(start);
                    self.csv.write_quoted(out, &text, quote);
                }
                Ok(())
            })
        });
        join(cells.collect(), &self.csv.delimiter)
    }
}

impl CsvEncoder {
    pub fn new(csv: &Csv, fields: &[Field]) -> Self {
        Self { csv: csv.clone(), fields: fields.to_vec(), nested_as_json: false, labels: 0 }
    }

    /// Returns a writer for the values of `array`, before any quoting.
    fn text<'a>(&'a self, array: &'a dyn Array, kind: &Kind) -> RowWriter<'a> {
        let Csv { separator, style, null_literal, .. } = &self.csv;
        let mut write: RowWriter = match (kind, scalar_writer(array, kind, style)) {
            (_, Some(write)) => Box::new(move |out, row| {
                write(out, row);
                Ok(())
            }),
            (Kind::Array(element), _) if !self.nested_as_json => {
                let list = array.as_list::<i32>();
                let (offsets, mut write) = (list.value_offsets(), self.text(list.values(), &element.kind));
                Box::new(move |out, row| {
                    (offsets[row]..offsets[row + 1]).try_for_each(|element| {
                        if element > offsets[row] {
                            out.extend_from_slice(separator.as_bytes());
                        }
                        write(out, element as usize)
                    })
                })
            }
            (Kind::Row(fields), _) if !self.nested_as_json => {
                let columns = fields.iter().zip(array.as_struct().columns());
                join(columns.map(|(field, column)| self.text(column, &field.ty.kind)).collect(), separator)
            }
            _ => {
                let json = JsonWriter::new(array, kind, style);
                Box::new(move |out, row| json.write(out, row))
            }
        };
        let Some(nulls) = array.logical_nulls() else { return write };
        Box::new(move |out, row| {
            if nulls.is_valid(row) {
                return write(out, row);
            }
            out.extend_from_slice(null_literal.as_deref().unwrap_or_default().as_bytes());
            Ok(())
        })
    }
}

/// Puts an apostrophe before a text that a spreadsheet would run as a formula. A number such as `-1` is left
/// alone.
fn without_formulas(mut write: RowWriter<'_>, nulls: Option<NullBuffer>) -> RowWriter<'_> {
    Box::new(move |out, row| {
        let start = out.len();
        write(out, row)?;
        let text = trim(&out[start..]);
        if matches!(text, [b'=' | b'+' | b'-' | b'@', _, ..])
            && parse_decimal(text, 38, 0).is_err()
            && nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
        {
            out.insert(start, b'\'');
        }
        Ok(())
    })
}

fn join<'a>(mut parts: Vec<RowWriter<'a>>, separator: &'a str) -> RowWriter<'a> {
    Box::new(move |out, row| {
        parts.iter_mut().enumerate().try_for_each(|(index, write)| {
            if index > 0 {
                out.extend(separator.bytes());
            }
            write(out, row)
        })
    })
}

impl Csv {
    /// Whether a cell must be quoted. Any byte that sorts at or below the delimiter or the quote calls for
    /// quotes, not only those two.
    fn needs_quotes(&self, text: &[u8], quote: u8) -> bool {
        let highest = self.delimiter.as_bytes()[0].max(quote).max(b'\r');
        let escape = self.escape.unwrap_or(b'\\');
        let utf16_units = |byte: &u8| usize::from(!(0x80..0xc0).contains(byte)) + usize::from(*byte >= 0xf0);
        (text.len() > MAX_UNQUOTED_LENGTH
            && (text.is_ascii() || text.iter().map(utf16_units).sum::<usize>() > MAX_UNQUOTED_LENGTH))
            || text.iter().fold(false, |any, &byte| any | (byte <= highest) | (byte == escape))
            || (self.comments && text.starts_with(b"#"))
    }

    fn write_quoted(&self, out: &mut Vec<u8>, text: &[u8], quote: u8) {
        let mut start = 0;
        out.push(quote);
        // A quote or an escape ends one piece and starts the next, which doubles it.
        for mark in memchr::memchr2_iter(quote, self.escape.unwrap_or(quote), text) {
            out.extend_from_slice(&text[start..=mark]);
            start = mark;
        }
        out.extend_from_slice(&text[start..]);
        out.push(quote);
    }
}
