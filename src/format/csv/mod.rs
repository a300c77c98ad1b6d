//! The `csv` format, and its options.
//!
//! It reads files as Flink does, and also as people save them, with a header, another delimiter or decimal
//! commas. `detect` works that out for each file, and [`Csv::with`] combines the result with the table's
//! options.
//!
//! In the reader, `frame` cuts the file after whole records, whose ends `scan` finds. In a decoder, `read`
//! takes each record's cells from `cell` and converts them. The scanner and the lexer must agree on where
//! every record ends, or the rows would depend on where the file was cut. `write` is the encoder.

mod cell;
mod detect;
mod frame;
mod header;
mod infer;
mod null;
mod read;
mod repeated;
mod scan;
mod write;

use std::sync::Arc;

use header::HeaderMode;
pub(crate) use infer::CsvLayout;
pub(crate) use write::csv_for_results;

use super::decoder::RecordDecoder;
use super::regional::RegionalFormat;
use super::times::TimeFormats;
use super::{Format, RecordEncoder, cannot_hold, project};
use crate::config::{OptionReader, Zone, choose};
use crate::error::{Error, Result};
use crate::message::{Decoder, DetectedLayout, Framer};
use crate::text::TextStyle;
use crate::types::{Field, Kind};

/// The options of the `csv` format, either as the table sets them or as they apply to one file.
#[derive(Clone)]
pub(super) struct Csv {
    /// The delimiter, which is one character but may be several bytes.
    delimiter: String,
    /// Whether the table sets the delimiter, in which case no other is detected.
    delimiter_is_given: bool,
    header: HeaderMode,
    region: RegionalFormat,
    quote: Option<u8>,
    escape: Option<u8>,
    /// What separates the elements of an array, and the fields of a row, within a cell.
    separator: String,
    null_literal: Option<String>,
    comments: bool,
    trim_spaces: bool,
    /// Whether the table sets `csv.trim-spaces`, in which case detected padding does not override it.
    trimming_is_given: bool,
    empty_is_null: bool,
    trailing_comma: bool,
    ignore_surplus: bool,
    fail_on_missing: bool,
    ignore_errors: bool,
    style: TextStyle,
    times: Arc<TimeFormats>,
    escape_formulas: bool,
}

impl Default for Csv {
    fn default() -> Self {
        Self {
            delimiter: ",".to_owned(),
            delimiter_is_given: false,
            header: HeaderMode::Auto,
            region: RegionalFormat::default(),
            quote: Some(b'"'),
            escape: None,
            separator: ";".to_owned(),
            null_literal: None,
            comments: false,
            trim_spaces: false,
            trimming_is_given: false,
            empty_is_null: false,
            trailing_comma: true,
            ignore_surplus: false,
            fail_on_missing: false,
            ignore_errors: false,
            style: TextStyle::default(),
            times: Arc::default(),
            escape_formulas: false,
        }
    }
}

impl Csv {
    pub fn new(options: &mut OptionReader, zone: Zone) -> Result<Self> {
        let mut csv = Self { times: TimeFormats::new("csv", options, zone)?, ..Self::default() };
        let (mut unquoted, mut scientific) = (false, true);
        for (key, flag) in [
            ("csv.allow-comments", &mut csv.comments),
            ("csv.empty-string-as-null", &mut csv.empty_is_null),
            ("csv.allow-trailing-comma", &mut csv.trailing_comma),
            ("csv.ignore-trailing-unmappable", &mut csv.ignore_surplus),
            ("csv.fail-on-missing-columns", &mut csv.fail_on_missing),
            ("csv.ignore-parse-errors", &mut csv.ignore_errors),
            ("csv.escape-formulas", &mut csv.escape_formulas),
            ("csv.disable-quote-character", &mut unquoted),
            ("csv.write-bigdecimal-in-scientific-notation", &mut scientific),
        ] {
            *flag = options.get(key)?.unwrap_or(*flag);
        }
        csv.style.plain_decimals = !scientific;
        csv.null_literal = options.get("csv.null-literal")?;
        if let Some(delimiter) = options.get_with("csv.field-delimiter", delimiter)? {
            (csv.delimiter, csv.delimiter_is_given) = (delimiter, true);
        }
        if let Some(trim_spaces) = options.get("csv.trim-spaces")? {
            (csv.trim_spaces, csv.trimming_is_given) = (trim_spaces, true);
        }
        let headers = [("auto", HeaderMode::Auto), ("none", HeaderMode::None), ("skip", HeaderMode::Skip)];
        csv.header =
            options.get_with("csv.header", |text| choose("mode", text, &headers))?.unwrap_or(csv.header);
        let point = |text: &str| choose("separator", text, &[(".", '.'), (",", ',')]);
        csv.region.point = options.get_with("csv.decimal-separator", point)?;
        csv.separator = options.get_with("csv.array-element-delimiter", character)?.unwrap_or(csv.separator);
        csv.quote = match (options.get_with("csv.quote-character", ascii)?, unquoted) {
            (Some(_), true) => {
                return Err(Error::invalid(
                    "'csv.quote-character' cannot be set with 'csv.disable-quote-character'",
                ));
            }
            (None, true) => None,
            (quote, false) => quote.or(csv.quote),
        };
        // CSV already escapes a quote by doubling it, so the quote as the escape character is the same as
        // none.
        csv.escape =
            options.get_with("csv.escape-character", ascii)?.filter(|&escape| Some(escape) != csv.quote);
        if [csv.quote, csv.escape].contains(&Some(csv.delimiter.as_bytes()[0])) {
            return Err(Error::invalid(
                "'csv.field-delimiter' must differ from the quote and the escape character",
            ));
        }
        Ok(csv)
    }

    /// Returns the options for reading one file, given the layout that was detected in it.
    fn with(&self, detected: &DetectedLayout) -> Self {
        Self {
            delimiter: detected.delimiter.as_ref().unwrap_or(&self.delimiter).clone(),
            trim_spaces: self.trim_spaces || (detected.padded && !self.trimming_is_given),
            region: RegionalFormat {
                shown_point: detected.point,
                points_are_unclear: detected.points_are_unclear,
                day_first: detected.day_first,
                ..self.region
            },
            ..self.clone()
        }
    }

    /// Whether `byte` is white space that may be skipped, which it is not if it has a meaning in this file.
    fn is_blank(&self, byte: u8) -> bool {
        let meaningful =
            [Some(b'\n'), Some(b'\r'), Some(self.delimiter.as_bytes()[0]), self.quote, self.escape];
        byte <= b' ' && !meaningful.contains(&Some(byte))
    }

    /// Returns the end of the skippable white space at `at`.
    #[inline]
    fn blanks(&self, text: &[u8], at: usize) -> usize {
        at + text[at..].iter().take_while(|&&byte| self.is_blank(byte)).count()
    }
}

fn character(text: &str) -> Result<String> {
    if text.chars().count() != 1 || text.contains(['\n', '\r']) {
        return Err(Error::invalid(format!("{text:?} is not one character, other than a line break")));
    }
    Ok(text.to_owned())
}

fn ascii(text: &str) -> Result<u8> {
    match character(text)?.as_bytes() {
        &[byte] => Ok(byte),
        _ => Err(Error::invalid(format!("'{text}' is not an ASCII character"))),
    }
}

/// Parses a delimiter, which is a character or one of Java's escapes for one, such as `\t`.
fn delimiter(text: &str) -> Result<String> {
    let code = |digits, radix| u32::from_str_radix(digits, radix).ok().and_then(char::from_u32);
    let escaped = text.strip_prefix('\\').and_then(|escape| match escape {
        "t" => Some('\t'),
        "b" => Some('\u{8}'),
        "f" => Some('\u{c}'),
        "\\" | "'" | "\"" => escape.chars().next(),
        _ => escape.strip_prefix('u').map_or_else(|| code(escape, 8), |hex| code(hex, 16)),
    });
    character(&escaped.map_or_else(|| text.to_owned(), String::from))
}

fn check(fields: &[Field]) -> Result<()> {
    let scalar =
        |kind: &Kind| !matches!(kind, Kind::Array(_) | Kind::Map(..) | Kind::Multiset(_) | Kind::Row(_));
    let unfit = fields.iter().find(|field| match &field.ty.kind {
        Kind::Array(element) => !scalar(&element.kind),
        Kind::Row(fields) => !fields.iter().all(|field| scalar(&field.ty.kind)),
        kind => !scalar(kind),
    });
    let hint = "a cell holds a scalar, or an array or a row of scalars; the json format holds more";
    unfit.map_or(Ok(()), |field| Err(cannot_hold("csv", field).hint(hint)))
}

impl Format for Csv {
    fn name(&self) -> &'static str {
        "csv"
    }

    fn framer(&self, fields: &[Field]) -> Box<dyn Framer> {
        Box::new(frame::CsvFramer::new(self.clone(), fields))
    }

    fn decoder(&self, fields: &[Field], columns: &[usize]) -> Result<Box<dyn Decoder>> {
        check(fields)?;
        let parser = read::CsvParser::new(self, fields, columns, &DetectedLayout::default());
        Ok(RecordDecoder::boxed(parser, project(fields, columns), self.ignore_errors, &self.times))
    }

    fn encoder(&self, fields: &[Field]) -> Result<RecordEncoder> {
        check(fields)?;
        self.times.check_writable()?;
        if self.region.point == Some(',') {
            return Err(Error::unsupported("writing decimal commas").hint("remove 'csv.decimal-separator'"));
        }
        Ok(RecordEncoder::new(write::CsvEncoder::new(self, fields)))
    }
}
