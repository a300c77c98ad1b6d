//! Runs Java's regular expressions for the `regexp` module, by translating them to Rust's syntax. A pattern
//! runs on a linear-time engine unless it needs backtracking.

use std::ops::Range;

use fancy_regex::ParseError;
use regex_automata::util::syntax;
use regex_automata::{Input, meta};

use crate::error::{Error, Result};

/// A compiled Java regular expression.
pub(super) enum Regex {
    Linear(meta::Regex),
    /// A pattern with lookaround, backreferences or possessive quantifiers. Matching it can fail.
    Backtracking(fancy_regex::Regex),
}

impl Regex {
    /// Compiles a pattern. Returns `None` if Java would reject it too, in which case Flink's functions return
    /// NULL. Returns an error if the pattern is not supported here.
    pub fn new(java: &str) -> Result<Option<Self>> {
        let (pattern, possessive) = translate(java);
        // In CRLF mode a dot stops at a carriage return, as Java's does.
        let linear = meta::Builder::new().syntax(syntax::Config::new().crlf(true)).build(&pattern);
        if let (Ok(regex), false) = (linear, possessive) {
            return Ok(Some(Self::Linear(regex)));
        }
        match fancy_regex::RegexBuilder::new(&pattern).crlf(true).build() {
            Ok(regex) => Ok(Some(Self::Backtracking(regex))),
            Err(fancy_regex::Error::ParseError(
                _,
                ParseError::GeneralParseError(_)
                | ParseError::UnclosedOpenParen
                | ParseError::InvalidClass
                | ParseError::TargetNotRepeatable
                | ParseError::TrailingBackslash,
            )) => Ok(None),
            Err(error) => {
                Err(Error::invalid(format!("the regular expression '{java}' is not supported: {error}")))
            }
        }
    }

    pub fn is_linear(&self) -> bool {
        matches!(self, Self::Linear(_))
    }

    /// Returns the number of groups, including group 0, which is the whole match.
    pub fn groups(&self) -> usize {
        match self {
            Self::Linear(regex) => regex.captures_len(),
            Self::Backtracking(regex) => regex.captures_len(),
        }
    }

    pub fn is_match(&self, text: &str) -> Result<bool> {
        match self {
            Self::Linear(regex) => Ok(regex.is_match(text)),
            Self::Backtracking(regex) => regex.is_match(text).map_err(backtracking_error),
        }
    }

    /// Finds the first match that starts at byte `from` or later, and the range of `group` in it.
    #[inline]
    pub fn find(&self, text: &str, from: usize, group: usize) -> Result<Option<Match>> {
        match self {
            Self::Linear(regex) => {
                let (mut few, mut many) = ([None; 16], Vec::new());
                let slots = few.get_mut(..2 * group + 2).unwrap_or_else(|| {
                    many.resize(2 * group + 2, None);
                    &mut many
                });
                let found = regex.search_slots(&Input::new(text).range(from..), slots);
                let range = |group: usize| Some(slots[2 * group]?.get()..slots[2 * group + 1]?.get());
                Ok(found.and(range(0)).map(|whole| Match { whole, group: range(group) }))
            }
            Self::Backtracking(regex) => {
                Ok(regex.captures_from_pos(text, from).map_err(backtracking_error)?.and_then(|found| {
                    Some(Match {
                        whole: found.get(0)?.range(),
                        group: found.get(group).map(|group| group.range()),
                    })
                }))
            }
        }
    }

    /// Replaces the contents of `all` with every match. As in Java, an empty match may directly follow
    /// another match.
    pub fn find_all(&self, text: &str, group: usize, all: &mut Vec<Match>) -> Result<()> {
        all.clear();
        let mut from = 0;
        while from <= text.len()
            && let Some(found) = self.find(text, from, group)?
        {
            let next = text[found.whole.end..].chars().next().map_or(1, char::len_utf8);
            from = found.whole.end + if found.whole.is_empty() { next } else { 0 };
            all.push(found);
        }
        Ok(())
    }
}

/// The byte ranges of one match.
pub(super) struct Match {
    pub whole: Range<usize>,
    /// The group that was asked for, if it took part in the match.
    pub group: Option<Range<usize>>,
}

fn backtracking_error(error: fancy_regex::Error) -> Error {
    Error::failed(format!("the regular expression backtracks too much: {error}"))
}

const POSIX: [&str; 13] = [
    "Lower", "Upper", "ASCII", "Alpha", "Digit", "Alnum", "Punct", "Graph", "Print", "Blank", "Cntrl",
    "XDigit", "Space",
];

/// Returns the pattern in Rust's syntax, and whether it has a possessive quantifier. Classes such as `\d` and
/// `\w` are written out, because in Java they match only ASCII.
fn translate(java: &str) -> (String, bool) {
    let (mut pattern, mut chars) = (String::new(), java.chars());
    let (mut classes, mut repeated, mut possessive) = (0, false, false);
    while let Some(c) = chars.next() {
        possessive |= repeated && c == '+';
        repeated = classes == 0 && matches!(c, '*' | '+' | '?' | '}');
        classes += i32::from(c == '[') - i32::from(c == ']' && classes > 0);
        let rest = chars.as_str();
        match (c, rest.chars().next()) {
            ('\\', Some('Q')) => {
                let (quoted, rest) = rest[1..].split_once(r"\E").unwrap_or((&rest[1..], ""));
                pattern += &regex::escape(quoted);
                chars = rest.chars();
            }
            ('\\', Some(p @ ('p' | 'P')))
                if let Some((name, rest)) =
                    rest[1..].strip_prefix('{').and_then(|rest| rest.split_once('}')) =>
            {
                pattern += &match POSIX.contains(&name) {
                    true => format!("[{}[:{}:]]", if p == 'P' { "^" } else { "" }, name.to_lowercase()),
                    false => format!(r"\{p}{{{}}}", name.strip_prefix("Is").unwrap_or(name)),
                };
                chars = rest.chars();
            }
            ('\\', Some(escaped)) => {
                chars.next();
                let class = match escaped.to_ascii_lowercase() {
                    'd' => "0-9",
                    'w' => "0-9A-Za-z_",
                    's' => r"\x20\t-\r",
                    'h' => r"\t\p{Zs}",
                    'v' => r"\n-\r\u{85}\u{2028}\u{2029}",
                    _ => "",
                };
                pattern += &match escaped {
                    _ if !class.is_empty() => {
                        format!("[{}{class}]", if escaped.is_uppercase() { "^" } else { "" })
                    }
                    _ if escaped.is_ascii_alphanumeric() => format!(r"\{escaped}"),
                    _ => format!(r"\x{{{:x}}}", u32::from(escaped)),
                };
            }
            // In Rust's classes, these would begin a set operation.
            ('~', _) | ('-', Some('-')) if classes > 0 => pattern.extend(['\\', c]),
            _ => pattern.push(c),
        }
    }
    (pattern, possessive)
}
