//! Measures, cuts, searches and joins strings without allocating. The string and regular expression functions
//! share these helpers.

use std::ops::Range;

use crate::error::Result;
use crate::function::output::{AppendText, check_size};

/// Returns the number of code points in `text`.
#[inline]
pub(super) fn size(text: &str) -> i64 {
    (if text.is_ascii() { text.len() } else { text.chars().count() }) as i64
}

/// Splits `text` after its first `count` code points. `count` is clamped to the text's length.
#[inline]
pub(super) fn split(text: &str, count: i64) -> (&str, &str) {
    let count = count.clamp(0, text.len() as i64) as usize;
    let ascii = text.as_bytes()[..count].is_ascii();
    text.split_at(if ascii { count } else { text.char_indices().nth(count).map_or(text.len(), |(at, _)| at) })
}

/// Returns the byte ranges at which `part` occurs, without overlaps. Unlike `str`'s search, it has no setup
/// cost.
#[inline]
pub(super) fn find_all(text: &str, part: &str) -> impl Iterator<Item = Range<usize>> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let rest = text.get(next..)?;
        let start = next
            + match part.as_bytes() {
                [byte] => memchr::memchr(*byte, rest.as_bytes()),
                part => memchr::memmem::find(rest.as_bytes(), part),
            }?;
        next =
            start + if part.is_empty() { rest.chars().next().map_or(1, char::len_utf8) } else { part.len() };
        Some(start..start + part.len())
    })
}

/// Returns the pieces of `text` before, between and after the matches.
#[inline]
pub(super) fn between(text: &str, matches: impl Iterator<Item = Range<usize>>) -> impl Iterator<Item = &str> {
    let matches = matches.chain(std::iter::once(text.len()..text.len()));
    matches.scan(0, |start, found| Some(&text[std::mem::replace(start, found.end)..found.start]))
}

/// Writes `parts` with `separator` between them. Returns an error if the separators would exceed the size
/// limit.
pub(super) fn join<'a>(
    out: &mut Vec<u8>,
    parts: impl Iterator<Item = &'a str>,
    separator: &str,
) -> Result<()> {
    for (count, part) in parts.enumerate() {
        check_size(count * separator.len())?;
        out.put(if count > 0 { separator } else { "" });
        out.put(part);
    }
    Ok(())
}
