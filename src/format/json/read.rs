//! JSON values to columns, directed by the columns' types.

use super::frame::{past_punctuation, piece_end};
use super::keys::{Next, Shape};
use crate::error::{Error, Result};
use crate::format::column::Column;
use crate::format::convert::Dialect;
use crate::format::decoder::{Flaws, Input, Parser};
use crate::format::lines::{byte_order_mark, next_line};
use crate::format::quick::Quick;
use crate::format::units::push_in_unit;
use crate::message::{Detected, Sighting};
use crate::text::parse_rounded;
use crate::types::{Field, Kind};

pub(in crate::format) struct JsonParser {
    format: &'static str,
    shape: Shape,
    fail_on_missing: bool,
    /// In a file whose records are not lines, what ends a line.
    multi_line: Option<u8>,
    scratch: Vec<u8>,
}

impl JsonParser {
    pub(super) fn new(format: &'static str, fields: &[Field], fail_on_missing: bool) -> Self {
        let shape = Shape::row(fields);
        Self { format, shape, fail_on_missing, multi_line: None, scratch: Vec::new() }
    }

    fn reader<'a>(&'a mut self, input: Input<'a>, flaws: &'a mut Flaws) -> (Reader<'a>, &'a mut Shape) {
        let Self { shape, fail_on_missing, scratch, .. } = self;
        (Reader { input, fail_on_missing: *fail_on_missing, scratch, flaws }, shape)
    }

    /// A record is an object, or what stands between two.
    #[inline(never)]
    fn among_braces(
        &mut self,
        text: &[u8],
        start: usize,
        rows: &mut Column,
        flaws: &mut Flaws,
    ) -> Result<usize> {
        let end = self.skip(text, start);
        let input = Input { text: &text[..end], is_message: true };
        match text[start] {
            b'{' => {
                let (mut reader, shape) = self.reader(input, flaws);
                let rest = input.space(reader.object(start, rows, shape)?);
                if rest < end { Err(input.expected("the end of the record", rest)) } else { Ok(end) }
            }
            _ if past_punctuation(text, start) == start => Err(input.expected("an object", start)),
            b'[' if start + 1 == text.len() => {
                Err(Error::failed("malformed JSON: the file ends within an array"))
            }
            _ => Ok(end),
        }
    }

    /// Names the option for a line that is the start of a record, or more than one.
    #[cold]
    fn advise(&self, fault: Error, input: Input, start: usize) -> Error {
        let line = input.text[start..next_line(input.text, start)].trim_ascii();
        let spans = matches!(line, b"{" | b"[") || memchr::memmem::find(line, b"}{").is_some();
        let hint = (spans && !input.is_message).then(|| format!("set '{}.multi-line' = 'true'", self.format));
        hint.into_iter().fold(fault, Error::hint)
    }

    /// A record is an object, an array of objects, or blank.
    #[inline]
    fn line(&mut self, input: Input, start: usize, rows: &mut Column, flaws: &mut Flaws) -> Result<usize> {
        let (mut reader, shape) = self.reader(input, flaws);
        let at = input.space(start);
        let end = match input.text.get(at) {
            Some(b'{') => reader.object(at, rows, shape)?,
            Some(b'[') => input.items(at, |at| match input.byte(at) {
                b'{' => reader.object(at, rows, shape),
                _ => reader.flaws.tolerate(|| input.expected("an object", at)).and_then(|()| input.skip(at)),
            })?,
            Some(b'\n') | None => at,
            // Files that were joined keep their marks.
            _ if !input.is_message && byte_order_mark(&input.text[at..]) > 0 => return Ok(at + 3),
            _ => return Err(input.expected("an object", at)),
        };
        let end = input.space(end);
        match input.text.get(end) {
            Some(b'\n') => Ok(end + 1),
            None => Ok(end),
            // Lines that were an array's keep their commas.
            Some(b',') if matches!(input.text.get(input.space(end + 1)), None | Some(b'\n')) => {
                Ok(next_line(input.text, end))
            }
            _ => flaws
                .tolerate(|| input.expected("the end of the record", end))
                .map(|()| next_line(input.text, end)),
        }
    }
}

impl Parser for JsonParser {
    #[inline]
    fn record(&mut self, input: Input, start: usize, rows: &mut Column, flaws: &mut Flaws) -> Result<usize> {
        match self.multi_line {
            None => self.line(input, start, rows, flaws).map_err(|fault| self.advise(fault, input, start)),
            Some(_) => self.among_braces(input.text, start, rows, flaws),
        }
    }

    fn skip(&self, text: &[u8], start: usize) -> usize {
        match self.multi_line {
            None => next_line(text, start),
            Some(line_end) => piece_end(text, start, line_end),
        }
    }

    fn begin(&mut self, detected: &Detected) {
        self.multi_line = detected.multi_line.then(|| detected.line_end());
    }

    fn sightings(&mut self, rows: &Column) -> Vec<Sighting> {
        let mut sightings = Vec::new();
        self.shape.sightings(rows, &mut sightings);
        sightings
    }
}

struct Reader<'a> {
    input: Input<'a>,
    fail_on_missing: bool,
    scratch: &'a mut Vec<u8>,
    flaws: &'a mut Flaws,
}

impl Reader<'_> {
    fn object(&mut self, mut at: usize, row: &mut Column, shape: &mut Shape) -> Result<usize> {
        let (input, index) = (self.input, row.len());
        let (mut members, mut filled) = (0, 0);
        loop {
            let next;
            (next, at) = shape.keys.next(input, at, members)?;
            members += 1;
            at = match next {
                Next::Field(field) => {
                    let column = &mut row.children[field as usize];
                    // Of two members with one key, the last counts.
                    if column.len() > index {
                        column.truncate(index)
                    } else {
                        filled += 1
                    }
                    self.value(input, at, column, || &mut shape.children[field as usize])?
                }
                Next::Other => input.skip(at)?,
                Next::End => break,
            };
        }
        if filled < row.children.len() {
            for column in row.children.iter_mut().filter(|column| column.len() == index) {
                if self.fail_on_missing {
                    return Err(Error::failed(format!("column '{}' is missing", column.name))
                        .hint("remove 'json.fail-on-missing-field'"));
                }
                column.push_absent();
            }
        }
        row.close_children();
        Ok(at)
    }

    /// The common cases, in which a value is spelt as its column's type would have it.
    #[inline(always)]
    fn value<'s>(
        &mut self,
        input: Input,
        at: usize,
        column: &mut Column,
        shape: impl FnOnce() -> &'s mut Shape,
    ) -> Result<usize> {
        match &mut column.quick {
            Quick::String if input.byte(at) == b'"' => {
                let end = input.string(at, &mut column.bytes)?;
                column.close_bytes();
                return Ok(end);
            }
            Quick::Timestamp(clock) if input.byte(at) == b'"' => {
                if let Some((word, end)) = clock.read(input.text, at + 1)
                    && input.byte(end) == b'"'
                {
                    column.push(word);
                    return Ok(end + 1);
                }
            }
            _ => {
                let ends = |end| matches!(input.byte(end), b',' | b'}' | b']');
                if let Some(end) = column.push_number(input.text, at, ends) {
                    return Ok(end);
                }
            }
        }
        self.any_value(input.space(at), column, shape())
    }

    #[inline(never)]
    fn any_value(&mut self, at: usize, column: &mut Column, shape: &mut Shape) -> Result<usize> {
        let input = self.input;
        let end = match (input.byte(at), &column.kind) {
            (b'{', Kind::Row(_)) => return self.object(at, column, shape),
            (b'[', Kind::Array(_)) => input
                .items(at, |at| self.value(input, at, &mut column.children[0], || &mut shape.children[0]))?,
            (b'{', Kind::Map(..) | Kind::Multiset(_)) => input.items(at, |at| {
                let at = input.key(at, Some(&mut column.children[0].bytes))?;
                column.children[0].close_bytes();
                self.value(input, at, &mut column.children[1], || &mut shape.children[0])
            })?,
            _ => return self.coerce(at, column),
        };
        column.close_children();
        Ok(end)
    }

    /// Makes a scalar of any value, if its text can be read as one.
    fn coerce(&mut self, at: usize, column: &mut Column) -> Result<usize> {
        let input = self.input;
        if let Some(unit) = column.unit.filter(|_| input.byte(at) != b'n') {
            let is_string = input.byte(at) == b'"';
            self.scratch.clear();
            let end = if is_string { input.string(at, self.scratch)? } else { input.skip(at)? };
            let text = if is_string { &self.scratch[..] } else { &input.text[at..end] };
            return push_in_unit(column, unit, text, is_string, self.flaws).map(|()| end);
        }
        if let Some((text, end)) = input.plain_string(at)
            && column.push_text(text, Dialect::Json).is_some()
        {
            return Ok(end);
        }
        let end = input.skip(at)?;
        let mut text = &input.text[at..end];
        let pushed = match text[0] {
            b'n' => {
                column.push_null();
                Some(())
            }
            b'"' => {
                self.scratch.clear();
                input.string(at, self.scratch)?;
                text = self.scratch;
                column.push_text(text, Dialect::Json)
            }
            b'[' | b'{' if column.kind.is_string() => {
                input.respell(at, &mut column.bytes, self.scratch)?;
                column.close_bytes();
                Some(())
            }
            b'[' | b'{' => None,
            _ if column.kind.is_binary() => None,
            _ => column.push_text(text, Dialect::Json).or_else(|| push_truncated(column, text)),
        };
        if pushed.is_none() {
            self.flaws.bad_value(column, text)?;
        }
        Ok(end)
    }
}

/// Cuts off the fraction of a number in a column of integers. The digits before the point stay exact.
fn push_truncated(column: &mut Column, text: &[u8]) -> Option<()> {
    const SCALE: u8 = 19;
    let (unscaled, rounded) = parse_rounded(text, 38, SCALE).ok()??;
    let one = 10i128.pow(SCALE.into());
    let whole = match column.kind {
        Kind::Int => i32::try_from(unscaled / one).ok()?.into(),
        Kind::BigInt => i64::try_from(unscaled / one).ok()?,
        _ => return None,
    };
    column.push(whole);
    if rounded || unscaled % one != 0 {
        column.lose(text, "without its fraction");
    }
    Some(())
}
