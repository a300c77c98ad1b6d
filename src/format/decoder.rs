//! The loop over a raw batch's records, which goes on past the bad ones.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::Array;
use simdutf8::compat::from_utf8;

use super::column::ColumnBuilder;
use super::lines::{byte_order_mark, next_line};
use super::times::TimeFormats;
use crate::error::{Error, Result};
use crate::message::{
    BadRecord, Batch, ColumnPresence, DecodedBatch, Decoder, DetectedLayout, RawBatch, RawContent,
};
use crate::types::{Field, Kind};

/// A stretch of a file, or one message.
#[derive(Clone, Copy)]
pub(super) struct ParserInput<'a> {
    pub text: &'a [u8],
    /// A message is one record, whatever newlines it holds.
    pub is_message: bool,
}

/// A format's part in decoding. `rows` is a column of the kind `ROW`.
pub(super) trait RecordParser: Send + 'static {
    /// Whether records must be UTF-8, which the parser can then rely on.
    const UTF8: bool = true;

    /// Reads the record at `start`, and says where the next one starts. It need not tidy `rows`
    /// when it fails.
    fn record(
        &mut self,
        input: ParserInput,
        start: usize,
        rows: &mut ColumnBuilder,
        field_errors: &mut FieldErrors,
    ) -> Result<usize>;

    /// Where the record after the one at `start` starts, however bad that one is.
    fn skip(&self, text: &[u8], start: usize) -> usize {
        next_line(text, start)
    }

    /// Gets ready for a stretch of a file.
    fn begin(&mut self, _detected: &DetectedLayout) {}

    /// Tells, before `finish`, of the columns that no earlier batch had named.
    fn column_presences(&mut self, _rows: &ColumnBuilder) -> Vec<ColumnPresence> {
        Vec::new()
    }

    /// Reads a message that has no value.
    fn tombstone(&self, _rows: &mut ColumnBuilder) {}

    /// How many rows `finish` would give.
    fn count(&self, rows: &ColumnBuilder) -> usize {
        rows.len()
    }

    fn finish(&mut self, rows: &ColumnBuilder) -> Result<Batch> {
        Ok(Batch::new(rows.children.iter().map(ColumnBuilder::to_array).collect::<Result<_>>()?, rows.len()))
    }
}

/// Decides on the faults that a record can survive.
pub(super) struct FieldErrors {
    tolerated: bool,
    /// The first that was tolerated in the current record.
    first: Option<Error>,
}

impl FieldErrors {
    #[cold]
    pub fn tolerate(&mut self, flaw: impl FnOnce() -> Error) -> Result<()> {
        if !self.tolerated {
            return Err(flaw());
        }
        self.first.get_or_insert_with(flaw);
        Ok(())
    }

    /// Puts a NULL in place of `text`, which is no value of the column's type.
    #[cold]
    pub fn bad_value(&mut self, column: &mut ColumnBuilder, text: &[u8]) -> Result<()> {
        let ColumnBuilder { name, kind, .. } = &*column;
        self.tolerate(|| {
            let fault = Error::failed(format!("column '{name}': cannot read {} as {kind}", excerpt(text)));
            column.hint(text).into_iter().fold(fault, Error::hint)
        })?;
        column.push_null();
        Ok(())
    }
}

/// The start of some data, in quotes, and safe to print.
pub(super) fn excerpt(text: &[u8]) -> String {
    const LONGEST: usize = 60;
    let mut shown = String::new();
    for chunk in text[..text.len().min(LONGEST)].utf8_chunks() {
        for c in chunk.valid().chars() {
            if c.is_control() || c == '\u{feff}' { shown.extend(c.escape_default()) } else { shown.push(c) }
        }
        shown += &chunk.invalid().escape_ascii().to_string();
    }
    format!("'{shown}{}'", if text.len() > LONGEST { "..." } else { "" })
}

pub(super) struct RecordDecoder<P> {
    parser: P,
    rows: ColumnBuilder,
    field_errors: FieldErrors,
    origins: Vec<u32>,
    bad: Vec<BadRecord>,
}

impl<P: RecordParser> RecordDecoder<P> {
    pub fn boxed(
        parser: P,
        fields: Vec<Field>,
        ignore_errors: bool,
        times: &Arc<TimeFormats>,
    ) -> Box<dyn Decoder> {
        let rows = ColumnBuilder::new(String::new(), &Kind::Row(fields), times);
        let field_errors = FieldErrors { tolerated: ignore_errors, first: None };
        Box::new(Self { parser, rows, field_errors, origins: Vec::new(), bad: Vec::new() })
    }

    /// `passed` hears of each record of a text.
    fn read(&mut self, raw: &RawBatch, mut passed: impl FnMut(&Self, Range<usize>)) -> Result<()> {
        match &raw.content {
            RawContent::Text(text) => {
                self.parser.begin(&raw.split.detected);
                let (mut at, mut valid) = (0, Self::valid_until(text, 0));
                while at < text.len() {
                    let start = at;
                    at = self.record(ParserInput { text, is_message: false }, at, valid, |end| start..end);
                    passed(self, start..at);
                    if at > valid {
                        valid = Self::valid_until(text, at);
                    }
                }
            }
            _ => {
                let messages = raw.records().ok_or_else(|| Error::internal("a format was given rows"))?;
                self.origins.reserve(messages.len());
                for (index, message) in messages.iter().enumerate() {
                    if let Some(text) = message {
                        let start = if P::UTF8 { byte_order_mark(text) } else { 0 };
                        let valid = Self::valid_until(text, 0);
                        self.record(ParserInput { text, is_message: true }, start, valid, |_| {
                            index..index + 1
                        });
                    } else {
                        self.parser.tombstone(&mut self.rows);
                    }
                    self.origins.resize(self.parser.count(&self.rows), index as u32);
                }
            }
        }
        Ok(())
    }

    fn valid_until(text: &[u8], start: usize) -> usize {
        let fault = P::UTF8.then(|| from_utf8(&text[start..]).err()).flatten();
        fault.map_or(text.len(), |fault| start + fault.valid_up_to())
    }

    #[inline(always)]
    fn record(
        &mut self,
        input: ParserInput,
        start: usize,
        valid: usize,
        at: impl Fn(usize) -> Range<usize>,
    ) -> usize {
        let (text, rows) = (input.text, self.rows.len());
        let end = |parser: &P| if input.is_message { text.len() } else { parser.skip(text, start) };
        let parsed = if valid < text.len() && valid < end(&self.parser) {
            let fault = format!("the text is not UTF-8 at {}", excerpt(&text[valid..end(&self.parser)]));
            let hint = (!input.is_message)
                .then_some("if the whole file is in another encoding, set 'source.charset' to its name");
            Err(hint.into_iter().fold(Error::failed(fault), Error::hint))
        } else {
            self.parser.record(input, start, &mut self.rows, &mut self.field_errors)
        };
        let (next, fault) = match (parsed, self.field_errors.first.take()) {
            (Ok(next), None) => return next,
            (Ok(next), Some(flaw)) => (next, flaw),
            (Err(fault), _) => {
                self.rows.truncate(rows);
                (end(&self.parser), fault)
            }
        };
        self.bad.push(BadRecord { kept: self.rows.len() > rows, ..BadRecord::new(at(next), fault) });
        next
    }

    /// Hands over all that `read` has gathered, if it succeeded.
    fn finish(&mut self, read: Result<()>) -> Result<DecodedBatch> {
        let column_presences = self.parser.column_presences(&self.rows);
        let (batch, mut decode_warnings) = (self.parser.finish(&self.rows), Vec::new());
        self.rows.losses(&mut decode_warnings);
        self.rows.truncate(0);
        let (origins, bad) = (std::mem::take(&mut self.origins), std::mem::take(&mut self.bad));
        Ok(DecodedBatch {
            batch: read.and(batch)?,
            origins,
            bad_records: bad,
            decode_warnings,
            column_presences,
        })
    }
}

impl<P: RecordParser> Decoder for RecordDecoder<P> {
    fn decode(&mut self, raw: &RawBatch) -> Result<DecodedBatch> {
        let read = self.read(raw, |_, _| {});
        self.finish(read)
    }

    fn record_ranges(&mut self, raw: &RawBatch) -> Result<Vec<Range<usize>>> {
        let mut extents = Vec::new();
        let read = self.read(raw, |decoder, at| extents.resize(decoder.parser.count(&decoder.rows), at));
        self.finish(read).map(|_| extents)
    }
}
