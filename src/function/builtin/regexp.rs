//! The functions that take a regular expression: the `REGEXP` family and `STR_TO_MAP`. The patterns are in
//! Java's syntax, and the `java_regex` module compiles them.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};

use super::compiled::CompiledPattern;
use super::java_regex::{Match, Regex};
use super::slicing::{between, join, size};
use crate::error::Result;
use crate::function::argument::Param::{self, Integer, Text};
use crate::function::call::{Builtin, CallBuilder};
use crate::function::expr::Expr;
use crate::function::kernel::Kernel;
use crate::function::nested::map_of;
use crate::function::output::Segments;
use crate::types::Kind;

pub(super) const ALL: &[Builtin] = &[
    ("REGEXP", |c| {
        bind(c, &[Text; 2], Kind::Boolean, |regex| {
            rows!(try |text: &str, pattern: &str| {
                let found = regex.run(pattern, |regex| regex.is_match(text).map(Some))?;
                Ok(found == Some(true) && !pattern.is_empty())
            })
        })
    }),
    ("REGEXP_EXTRACT", |c| bind(c.default(2, 0).or_null(), &[Text, Text, Integer], Kind::STRING, extract)),
    ("REGEXP_SUBSTR", |c| {
        bind(c.check_args(&[Text; 2])?.default(2, 0).or_null(), &[Text, Text, Integer], Kind::STRING, extract)
    }),
    ("REGEXP_INSTR", |c| {
        bind(c.or_null(), &[Text; 2], Kind::Int, |regex| {
            rows!(try |text: &str, pattern: &str| regex.run(pattern, |regex| {
                Ok(Some(regex.find(text, 0, 0)?.map_or(0, |found| size(&text[..found.whole.start]) + 1)))
            }))
        })
    }),
    ("REGEXP_COUNT", |c| {
        bind(c.or_null(), &[Text; 2], Kind::Int, |regex| {
            Kernel::new(move |args| {
                let mut all = Vec::new();
                each_row!(args => values, |text: &str, pattern: &str| {
                    Ok(regex.find_all(pattern, text, 0, &mut all)?.map(|()| all.len() as i64))
                })
            })
        })
    }),
    ("REGEXP_REPLACE", |c| {
        bind(c, &[Text; 3], Kind::STRING, |regex| {
            Kernel::new(move |args| {
                let mut all = Vec::new();
                each_row!(args => text, |text: &str, pattern: &str, new: &str; out| {
                    let found = regex.find_all(pattern, text, 0, &mut all)?;
                    let kept = between(text, all.drain(..).map(|found| found.whole));
                    found.map(|()| join(out, kept, new)).transpose()
                })
            })
        })
    }),
    ("REGEXP_EXTRACT_ALL", |c| {
        let kind = Kind::Array(Kind::STRING.nullable().into());
        bind(c.default(2, 1).or_null(), &[Text, Text, Integer], kind, |regex| {
            Kernel::new(move |args| {
                let mut all = Vec::new();
                each_row!(args => strings, |text: &str, pattern: &str, group: i64; out| {
                    let found = regex.find_all(pattern, text, group, &mut all)?;
                    out.extend(all.drain(..).map(|found| found.group.map(|group| &text[group])));
                    Ok(found)
                })
            })
        })
    }),
    ("STR_TO_MAP", string_to_map),
];

/// An argument that holds a regular expression. An invalid pattern compiles to `None`.
struct RegexArgument(CompiledPattern<Option<Regex>>);

impl RegexArgument {
    /// Calls `run` with the compiled pattern, or returns `None` if the pattern is not valid.
    #[inline]
    fn run<R>(&self, pattern: &str, run: impl FnOnce(&Regex) -> Result<Option<R>>) -> Result<Option<R>> {
        self.0.with(pattern, |regex| regex.as_ref().map_or(Ok(None), run))?
    }

    /// Puts every match into `all`. Returns `None` if the pattern is not valid or has no such group.
    fn find_all(&self, pattern: &str, text: &str, group: i64, all: &mut Vec<Match>) -> Result<Option<()>> {
        self.run(pattern, |regex| {
            existing(regex, group).map(|group| regex.find_all(text, group, all)).transpose()
        })
    }
}

fn existing(regex: &Regex, group: i64) -> Option<usize> {
    usize::try_from(group).ok().filter(|&group| group < regex.groups())
}

/// Binds a function whose second argument is the pattern. The call is marked as one that can fail, unless the
/// pattern is a valid literal that needs no backtracking.
fn bind(
    c: CallBuilder,
    params: &[Param],
    kind: Kind,
    kernel: impl FnOnce(RegexArgument) -> Kernel,
) -> Result<Expr> {
    let c = c.check_args(params)?;
    let regex = CompiledPattern::new(&c, 1, Regex::new)?;
    let safe = matches!(&regex, CompiledPattern::Literal(Some(regex)) if regex.is_linear());
    c.returns_unchecked(kind, kernel(RegexArgument(regex)).fallible(!safe).costly())
}

fn extract(regex: RegexArgument) -> Kernel {
    rows!(try |text: &str, pattern: &str, group: i64| regex.run(pattern, |regex| {
        let found = existing(regex, group).map_or(Ok(None), |group| regex.find(text, 0, group))?;
        Ok(found.and_then(|found| found.group).map(|group| &text[group]))
    }))
}

fn string_to_map(c: CallBuilder) -> Result<Expr> {
    let c = c.default(1, ",").default(2, "=").or_null();
    let equals = RegexArgument(CompiledPattern::new(&c, 2, Regex::new)?);
    let kind = Kind::Map(Kind::STRING.nullable().into(), Kind::STRING.nullable().into());
    bind(c, &[Text; 3], kind, |comma| {
        Kernel::new(move |args| {
            let mut all = Vec::new();
            let pairs = each_row!(args => segments, |text: &str, outer: &str, inner: &str; out| {
                if comma.find_all(outer, text, 0, &mut all)?.is_none() {
                    return Ok(None);
                }
                let start = out.len();
                for pair in between(text, all.drain(..).map(|found| found.whole)) {
                    let found = equals.run(inner, |regex| regex.find(pair, 0, 0))?.map(|found| found.whole);
                    out.push(found.map_or((pair, None), |at| (&pair[..at.start], Some(&pair[at.end..]))));
                }
                // Java's `split` drops the empty pieces at the end.
                while out.len() > start && out.pop_if(|pair| *pair == ("", None)).is_some() {}
                Ok(Some(()))
            })?;
            let Segments { offsets, items, nulls } = pairs;
            let keys: ArrayRef = Arc::new(StringArray::from_iter_values(items.iter().map(|pair| pair.0)));
            let values = Arc::new(StringArray::from_iter(items.iter().map(|pair| pair.1)));
            map_of(args.output, Segments { offsets, items: keys, nulls }, values)
        })
    })
}
