//! Java's date and time patterns, such as `yyyy-MM-dd HH:mm`, in English.

mod read;
mod write;

use crate::error::{Error, Result};

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

/// Flink's functions are split between Java's two pattern languages.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum PatternDialect {
    /// `DateTimeFormatter`.
    Strict,
    /// `SimpleDateFormat`, which reads any number of digits and ignores what is left.
    Lenient,
}

enum PatternPiece {
    Literal(char),
    /// A letter, and how often it is repeated.
    Field(char, usize),
    Optional(Vec<PatternPiece>),
}

pub(crate) struct TimePattern {
    pieces: Vec<PatternPiece>,
    dialect: PatternDialect,
}

impl TimePattern {
    /// A pattern for reading data, which must leave no part of a date or of an hour to be guessed.
    pub fn exact(text: &str) -> Result<Self> {
        fn has(pieces: &[PatternPiece], letters: &str) -> bool {
            pieces.iter().any(|piece| match piece {
                PatternPiece::Field(letter, _) => letters.contains(*letter),
                PatternPiece::Optional(section) => has(section, letters),
                PatternPiece::Literal(_) => false,
            })
        }
        let pattern = Self::new(text, PatternDialect::Strict)?;
        let has = |letters| has(&pattern.pieces, letters);
        let lack = match () {
            _ if !has("yuY") => "year (y)",
            _ if !has("MLD") || (has("d") && !has("ML")) => "month (M; m is the minute)",
            _ if has("Qqwe") && !has("dD") => "day (d)",
            _ if has("hK") && !has("a") => "AM or PM (a; H counts to 23)",
            _ => return Ok(pattern),
        };
        Err(Error::invalid(format!("the pattern '{text}' has no {lack}")))
    }

    pub(super) fn new(pattern: &str, dialect: PatternDialect) -> Result<Self> {
        let (mut pieces, mut chars) = (Vec::new(), pattern.chars().peekable());
        let (mut quoted, mut optional) = (false, None);
        while let Some(c) = chars.next() {
            match (c, optional) {
                ('\'', _) if chars.next_if_eq(&'\'').is_some() => pieces.push(PatternPiece::Literal(c)),
                ('\'', _) => quoted = !quoted,
                _ if quoted
                    || !(c.is_ascii_alphabetic()
                        || (dialect != PatternDialect::Lenient && "[]".contains(c))) =>
                {
                    pieces.push(PatternPiece::Literal(c));
                }
                ('[', None) => optional = Some(pieces.len()),
                (']', Some(start)) => {
                    let section = pieces.split_off(start);
                    pieces.push(PatternPiece::Optional(section));
                    optional = None;
                }
                _ if "GyuYQqMLwdDEeaHhkKmsSnZXx".contains(c) => {
                    let count = 1 + std::iter::from_fn(|| chars.next_if_eq(&c)).count();
                    pieces.push(PatternPiece::Field(c, count.min(19)));
                }
                _ => {
                    return Err(Error::unsupported(format!("'{c}' in the pattern '{pattern}'"))
                        .hint("put text in single quotes"));
                }
            }
        }
        if quoted || optional.is_some() {
            return Err(Error::invalid(format!("the pattern '{pattern}' leaves a quote or a bracket open")));
        }
        Ok(Self { pieces, dialect })
    }
}
