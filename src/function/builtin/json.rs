//! Reads and writes JSON text for the JSON functions. No tree is built: a value is a slice of the original
//! text, and its children are found by scanning that slice.

use std::borrow::Cow;

use jiter::Jiter;

use crate::function::output::AppendText;
use crate::text::{write_big_decimal, write_json_string};

/// A slice that is known to be one valid JSON value.
#[derive(Clone, Copy)]
pub(super) struct JsonSlice<'a>(pub &'a str);

impl<'a> JsonSlice<'a> {
    /// Returns the value that `text` starts with, if it is valid. Like Flink, it ignores whatever follows.
    pub fn parse(text: &'a str) -> Option<Self> {
        let text = text.trim_ascii_start();
        let mut parser = Jiter::new(text.as_bytes());
        parser.next_skip().ok().map(|()| Self(&text[..parser.current_index()]))
    }

    pub fn is_array(self) -> bool {
        self.0.starts_with('[')
    }

    pub fn is_object(self) -> bool {
        self.0.starts_with('{')
    }

    pub fn is_scalar(self) -> bool {
        !self.is_array() && !self.is_object()
    }

    /// Returns a string's unescaped contents, or the JSON text of any other value.
    pub fn text(self) -> Cow<'a, str> {
        match self.0.strip_prefix('"').and_then(|text| text.strip_suffix('"')) {
            Some(text) if text.contains('\\') => serde_json::from_str(self.0).map_or(text.into(), Cow::Owned),
            Some(text) => text.into(),
            None => big_decimal(self.0).map_or(self.0.into(), Cow::Owned),
        }
    }

    /// Returns an array's elements, or an object's keys and values in turn.
    pub fn items(self) -> impl Iterator<Item = Self> {
        let mut rest = if self.is_scalar() { "" } else { self.0 };
        std::iter::from_fn(move || {
            // Skip one character, which is the opening bracket, a comma or a colon.
            let start = rest.trim_ascii_start().get(1..)?.trim_ascii_start();
            Self::parse(start).inspect(|item| rest = &start[item.0.len()..])
        })
    }

    /// Returns an object's keys with their values. Any other value has no members.
    pub fn members(self) -> impl Iterator<Item = (Cow<'a, str>, Self)> {
        let mut items = self.items().take_while(move |_| self.is_object());
        std::iter::from_fn(move || Some((items.next()?.text(), items.next()?)))
    }

    /// Returns an array's elements, or an object's values.
    pub fn children(self) -> impl Iterator<Item = Self> {
        let keys = usize::from(self.is_object());
        self.items().skip(keys).step_by(keys + 1)
    }

    /// Writes the value without whitespace, and with the keys of each object sorted.
    pub fn write(self, out: &mut Vec<u8>) {
        if self.is_array() {
            write_array(out, self.items(), |out, item| item.write(out));
        } else if self.is_object() {
            write_object(out, &mut self.members().collect::<Vec<_>>(), |out, value| value.write(out));
        } else if self.0.starts_with('"') {
            write_json_string(out, &self.text());
        } else {
            out.put(&self.text());
        }
    }
}

/// Formats a number that has an exponent as Java's `BigDecimal` does. Returns `None` for any other text.
fn big_decimal(number: &str) -> Option<String> {
    let (mantissa, exponent) = number.split_once(['e', 'E'])?;
    let exponent = i64::from(exponent.parse::<i32>().ok()?);
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits: i128 = [whole, fraction].concat().parse().ok()?;
    let mut out = Vec::new();
    write_big_decimal(&mut out, digits, fraction.len() as i64 - exponent);
    String::from_utf8(out).ok()
}

/// Writes a JSON array, and calls `write` for each element.
pub(super) fn write_array<T>(
    out: &mut Vec<u8>,
    items: impl Iterator<Item = T>,
    write: impl Fn(&mut Vec<u8>, T),
) {
    out.push(b'[');
    for (index, item) in items.enumerate() {
        out.put(if index > 0 { "," } else { "" });
        write(out, item);
    }
    out.push(b']');
}

/// Writes a JSON object with its keys sorted. A repeated key takes its last value.
pub(super) fn write_object<K: AsRef<str>, V>(
    out: &mut Vec<u8>,
    members: &mut [(K, V)],
    write: impl Fn(&mut Vec<u8>, &V),
) {
    members.sort_by(|a, b| a.0.as_ref().cmp(b.0.as_ref()));
    out.push(b'{');
    for (index, same) in members.chunk_by(|a, b| a.0.as_ref() == b.0.as_ref()).enumerate() {
        let (key, value) = &same[same.len() - 1];
        out.put(if index > 0 { "," } else { "" });
        write_json_string(out, key.as_ref());
        out.push(b':');
        write(out, value);
    }
    out.push(b'}');
}
