//! Rows to CSV records, quoted where Flink quotes them.

use arrow::array::{Array, AsArray};
use arrow::buffer::NullBuffer;

use super::Csv;
use crate::format::encoder::{RecordEncoder, RowEncoder, RowWriter};
use crate::format::json::results_style;
use crate::message::Batch;
use crate::text::{JsonWriter, parse_decimal, scalar_writer, trim};
use crate::types::{Field, Kind};

/// Text of more characters than this is quoted unseen.
const LONGEST_BARE: usize = 24;

/// CSV as results are printed. It holds every type: a nested value is a cell of JSON. No text becomes
/// a formula, but for that of the first `labels` columns, which is not data.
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

    /// Writes a value before any quoting.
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

/// Puts an apostrophe before what a spreadsheet would compute. A number stays one.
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
    /// Any character up to the delimiter or the quote calls for quotes, not only those two.
    fn needs_quotes(&self, text: &[u8], quote: u8) -> bool {
        let highest = self.delimiter.as_bytes()[0].max(quote).max(b'\r');
        let escape = self.escape.unwrap_or(b'\\');
        let utf16_units = |byte: &u8| usize::from(!(0x80..0xc0).contains(byte)) + usize::from(*byte >= 0xf0);
        (text.len() > LONGEST_BARE
            && (text.is_ascii() || text.iter().map(utf16_units).sum::<usize>() > LONGEST_BARE))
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
