//! Escapes text before it is printed, so that data cannot send commands to the user's terminal.

use std::borrow::Cow;

/// Escapes the control characters, and the characters that change the direction of the text after them.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    escape_controls(text, "", |c| c.escape_default().to_string())
}

/// Works like [`printable`], but escapes with `escape`, and leaves the characters in `kept` as they are.
pub(crate) fn escape_controls<'a>(text: &'a str, kept: &str, escape: fn(char) -> String) -> Cow<'a, str> {
    let needs_escape = |c: char| {
        (c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'))
            && !kept.contains(c)
    };
    // This test has no branch, so the compiler can apply it to many bytes at once.
    let suspect =
        |byte: u8| (byte < b' ') & (byte != b'\n') | (byte == 0x7f) | (byte == 0xc2) | (byte == 0xe2);
    let plain = kept.contains('\n') && !text.bytes().fold(false, |any, byte| any | suspect(byte));
    if plain || !text.contains(needs_escape) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    text.chars().for_each(|c| if needs_escape(c) { shown += &escape(c) } else { shown.push(c) });
    shown.into()
}
