//! Infers column types from JSON records, for the `infer` command. Objects become rows and arrays become
//! arrays, within limits that keep the inferred table readable.

use super::frame::piece_end;
use crate::error::Result;
use crate::format::InferredType;
use crate::format::decoder::ParserInput;
use crate::message::DetectedLayout;

/// A value that is nested deeper than this is inferred as text.
const MAX_LEVELS: usize = 8;

/// A nested object with more keys than this probably uses data as its keys, and is inferred as text.
const MAX_INNER_KEYS: usize = 200;
const MAX_COLUMNS: usize = 10_000;

impl InferredType {
    /// Widens the type to hold the records of a raw batch. Malformed records are ignored.
    pub fn add_json(&mut self, text: &[u8], detected: &DetectedLayout) {
        let mut start = 0;
        while start < text.len() {
            let end = piece_end(text, start, detected.line_end());
            let record = ParserInput { text: &text[start..end], is_message: true };
            if record.byte(0) == b'{' && record.skip(0).is_ok() {
                let _checked = self.add_value(record, 0, 0);
            }
            start = end;
        }
    }

    fn add_value(&mut self, input: ParserInput, at: usize, level: usize) -> Result<usize> {
        let first = input.byte(at);
        match (&*self, first) {
            (Self::Unknown, b'{') if level < MAX_LEVELS => *self = Self::Row(Default::default()),
            (Self::Unknown, b'[') if level < MAX_LEVELS => *self = Self::Array(Default::default()),
            (Self::Row(fields), _) if level > 0 && fields.len() > MAX_INNER_KEYS => *self = Self::TEXT,
            _ => {}
        }
        match (self, first) {
            (Self::Array(element), b'[') => input.items(at, |at| element.add_value(input, at, level + 1)),
            (Self::Row(fields), b'{') => input.items(at, |at| {
                let mut key = Vec::new();
                let at = input.key(at, Some(&mut key))?;
                match String::from_utf8(key) {
                    Ok(key)
                        if !key.is_empty() && (fields.len() < MAX_COLUMNS || fields.contains_key(&key)) =>
                    {
                        fields.entry(key).or_default().add_value(input, at, level + 1)
                    }
                    _ => input.skip(at),
                }
            }),
            (guess, _) => {
                let end = input.skip(at)?;
                guess.add(match first {
                    b'n' => Self::Unknown,
                    b'"' if *guess != Self::TEXT => Self::string(&input.text[at + 1..end - 1]),
                    _ => Self::word(&input.text[at..end]).unwrap_or(Self::TEXT),
                });
                Ok(end)
            }
        }
    }
}
