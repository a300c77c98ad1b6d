//! The template for a random text, to which every `faker` expression is compiled. A template can also be
//! built from a regular expression.

use std::ops::RangeInclusive;

use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, Hir, HirKind};

use crate::error::{Error, Result};

/// How many repetitions beyond its minimum an unbounded operator such as `+` may generate.
const MAX_EXTRA_REPEATS: u32 = 8;

/// Generates a text of about [`TextTemplate::GENERATED_WIDTH`] bytes. The second argument is the current time
/// in epoch milliseconds.
type TextGenerator = dyn Fn(&mut SmallRng, i64) -> String + Send + Sync;

/// Describes a set of texts, from which [`TextTemplate::write`] draws one.
pub(super) enum TextTemplate {
    Text(String),
    /// One character of one of the ranges.
    Chars(Vec<RangeInclusive<char>>),
    /// All of the parts, one after another.
    All(Vec<TextTemplate>),
    /// One of the choices.
    Any(Vec<TextTemplate>),
    Repeat(RangeInclusive<u32>, Box<TextTemplate>),
    Generated(Box<TextGenerator>),
}

impl TextTemplate {
    const GENERATED_WIDTH: usize = 32;

    pub fn generated(make: impl Fn(&mut SmallRng, i64) -> String + Send + Sync + 'static) -> Self {
        Self::Generated(Box::new(make))
    }

    /// Builds a template for the texts that match a regular expression.
    pub fn matching(regex: &str) -> Result<Self> {
        // `\d` and `\w` are ASCII, as in Java, unless the expression's own classes go beyond that.
        let parse = |unicode| ParserBuilder::new().unicode(unicode).utf8(unicode).build().parse(regex).ok();
        let hir = parse(false).or_else(|| parse(true));
        Ok(Self::of(
            &hir.ok_or_else(|| Error::invalid(format!("cannot read the regular expression '{regex}'")))?,
        ))
    }

    fn of(hir: &Hir) -> Self {
        match hir.kind() {
            HirKind::Empty | HirKind::Look(_) => Self::Text(String::new()),
            HirKind::Literal(literal) => Self::Text(String::from_utf8_lossy(&literal.0).into_owned()),
            HirKind::Class(Class::Unicode(class)) => {
                Self::Chars(class.iter().map(|range| range.start()..=range.end()).collect())
            }
            HirKind::Class(Class::Bytes(class)) => {
                // A class that has printable characters, such as `.`, generates only those.
                let within = |least: u8, most: u8| -> Vec<_> {
                    let ranges = class
                        .iter()
                        .map(|range| range.start().max(least).into()..=range.end().min(most).into());
                    ranges.filter(|range: &RangeInclusive<char>| !range.is_empty()).collect()
                };
                Self::Chars(
                    Some(within(b' ', b'~')).filter(|ranges| !ranges.is_empty()).unwrap_or(within(0, 255)),
                )
            }
            HirKind::Repetition(repetition) => {
                let most = repetition.max.unwrap_or(repetition.min.saturating_add(MAX_EXTRA_REPEATS));
                Self::Repeat(repetition.min..=most, Self::of(&repetition.sub).into())
            }
            HirKind::Capture(group) => Self::of(&group.sub),
            HirKind::Concat(parts) => Self::All(parts.iter().map(Self::of).collect()),
            HirKind::Alternation(choices) => Self::Any(choices.iter().map(Self::of).collect()),
        }
    }

    /// About how many bytes the longest text takes. It is never 0, so it also bounds the work.
    pub fn width(&self) -> usize {
        let width = match self {
            Self::Text(text) => text.len(),
            Self::Chars(_) => 1,
            Self::All(parts) => parts.iter().map(Self::width).fold(0, usize::saturating_add),
            Self::Any(choices) => choices.iter().map(Self::width).max().unwrap_or(0),
            Self::Repeat(times, part) => part.width().saturating_mul(*times.end() as usize),
            Self::Generated(_) => Self::GENERATED_WIDTH,
        };
        width.max(1)
    }

    /// Appends a random text to `out`. `now` is in epoch milliseconds.
    pub fn write(&self, rng: &mut SmallRng, now: i64, out: &mut String) {
        match self {
            Self::Text(text) => out.push_str(text),
            Self::Chars(ranges) => {
                let range = ranges.choose_weighted(rng, |range| range.size_hint().0 as u32).ok();
                out.extend(range.map(|range| rng.random_range(range.clone())));
            }
            Self::All(parts) => parts.iter().for_each(|part| part.write(rng, now, out)),
            Self::Any(choices) => {
                choices.choose(rng).into_iter().for_each(|choice| choice.write(rng, now, out))
            }
            Self::Repeat(times, part) => {
                (0..rng.random_range(times.clone())).for_each(|_| part.write(rng, now, out))
            }
            Self::Generated(make) => out.push_str(&make(rng, now)),
        }
    }
}
