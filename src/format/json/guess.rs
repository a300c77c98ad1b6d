//! The types that JSON records suggest.

use super::frame::piece_end;
use crate::error::Result;
use crate::format::InferredType;
use crate::format::decoder::ParserInput;
use crate::message::DetectedLayout;

/// What is nested deeper is left as text.
const LEVELS: usize = 8;

/// An inner object with more keys than this has data for keys, and is left as text.
const INNER_KEYS: usize = 200;
const COLUMNS: usize = 10_000;

impl InferredType {
    /// Takes in the records of a raw batch, but for those that are malformed.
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
            (Self::Unknown, b'{') if level < LEVELS => *self = Self::Row(Default::default()),
            (Self::Unknown, b'[') if level < LEVELS => *self = Self::Array(Default::default()),
            (Self::Row(fields), _) if level > 0 && fields.len() > INNER_KEYS => *self = Self::TEXT,
            _ => {}
        }
        match (self, first) {
            (Self::Array(element), b'[') => input.items(at, |at| element.add_value(input, at, level + 1)),
            (Self::Row(fields), b'{') => input.items(at, |at| {
                let mut key = Vec::new();
                let at = input.key(at, Some(&mut key))?;
                match String::from_utf8(key) {
                    Ok(key) if !key.is_empty() && (fields.len() < COLUMNS || fields.contains_key(&key)) => {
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
