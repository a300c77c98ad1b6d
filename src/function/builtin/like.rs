//! `LIKE` and `SIMILAR TO`. A `LIKE` pattern that only tests for a prefix, a suffix or a substring uses a
//! plain string search. Any other pattern is translated to a regular expression.

use memchr::memmem::Finder;
use regex::Regex;

use super::compiled::CompiledPattern;
use crate::error::{Error, Result};
use crate::function::argument::Param;
use crate::function::call::{Builtin, CallBuilder};
use crate::function::expr::Expr;
use crate::types::Kind;

pub(super) const ALL: &[Builtin] = &[("LIKE", |c| bind(c, false)), ("SIMILAR TO", |c| bind(c, true))];

fn bind(c: CallBuilder, similar: bool) -> Result<Expr> {
    let escape = if c.args.len() == 3 { Some(c.literal_arg(2)?.parse::<char>()) } else { None };
    let escape = escape.transpose().map_err(|_| Error::invalid("ESCAPE takes one character"))?;
    let pattern = CompiledPattern::new(&c, 1, move |text| LikeMatcher::new(text, escape, similar))?;
    let fallible = !pattern.is_literal() && (similar || escape.is_some());
    let kernel = rows!(try |text: &str, like: &str| pattern.with(like, |like| like.matches(text)));
    c.check_args(&[Param::Text; 3][..2 + usize::from(escape.is_some())])?
        .returns_unchecked(Kind::Boolean, kernel.fallible(fallible))
}

enum LikeMatcher {
    Prefix(String),
    Suffix(String),
    Contains(Box<Finder<'static>>),
    Regex(Regex),
}

impl LikeMatcher {
    fn new(pattern: &str, escape: Option<char>, similar: bool) -> Result<Self> {
        let plain = |text: &&str| !similar && !text.contains(|c| c == '%' || c == '_' || Some(c) == escape);
        let plain = |text| Option::filter(text, plain).filter(|_| escape != Some('%'));
        let (start, end) = (pattern.strip_suffix('%'), pattern.strip_prefix('%'));
        Ok(match (plain(start), plain(end), plain(start.and_then(|start| start.strip_prefix('%')))) {
            (Some(start), ..) => Self::Prefix(start.to_owned()),
            (_, Some(end), _) => Self::Suffix(end.to_owned()),
            (.., Some(middle)) => Self::Contains(Finder::new(middle).into_owned().into()),
            _ => {
                let regex = translate(pattern, escape, similar).and_then(|regex| Regex::new(&regex).ok());
                Self::Regex(
                    regex.ok_or_else(|| Error::invalid(format!("'{pattern}' is not a valid pattern")))?,
                )
            }
        })
    }

    fn matches(&self, text: &str) -> bool {
        match self {
            Self::Prefix(start) => text.starts_with(start),
            Self::Suffix(end) => text.ends_with(end),
            Self::Contains(middle) => middle.find(text.as_bytes()).is_some(),
            Self::Regex(regex) => regex.is_match(text),
        }
    }
}

/// Translates a pattern to an anchored regular expression. Returns `None` if it has an invalid escape.
fn translate(pattern: &str, escape: Option<char>, similar: bool) -> Option<String> {
    let (mut regex, mut chars, mut classes) = (String::new(), pattern.chars(), 0);
    let literal = |c: char| regex::escape(c.encode_utf8(&mut [0; 4]));
    while let Some(c) = chars.next() {
        classes += i32::from(similar && c == '[' && Some(c) != escape) - i32::from(classes > 0 && c == ']');
        match c {
            _ if Some(c) == escape => {
                let special = |next: &char| {
                    *next == c || "%_".contains(*next) || (similar && "[]()|^-+*?{}".contains(*next))
                };
                regex += &literal(chars.next().filter(special)?);
            }
            '%' if classes == 0 => regex += ".*",
            '_' if classes == 0 => regex += ".",
            '\\' | '$' => regex += &literal(c),
            // The regex crate has the same class names as `[[:DIGIT:]]`, but in lower case.
            _ if classes > 1 => regex.push(c.to_ascii_lowercase()),
            _ if similar => regex.push(c),
            _ => regex += &literal(c),
        }
    }
    Some(format!("^(?s:{})$", regex.replace("[:whitespace:]", "[:space:]")))
}
