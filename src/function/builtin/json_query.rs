//! The functions that read JSON text: `IS JSON`, `JSON_EXISTS`, `JSON_VALUE`, `JSON_QUERY` and
//! `JSON_UNQUOTE`. The parser has already turned their optional clauses, such as `ON ERROR`, into positional
//! arguments.

use std::borrow::Cow;

use super::compiled::CompiledPattern;
use super::json::{JsonSlice, write_array};
use super::json_path::JsonPath;
use crate::error::{Error, Result};
use crate::function::argument::Param::{Any, Text};
use crate::function::call::{Builtin, CallBuilder};
use crate::function::cast::cast;
use crate::function::expr::Expr;
use crate::function::kernel::Kernel;
use crate::function::output::AppendText;
use crate::types::Kind;

pub(super) const ALL: &[Builtin] = &[
    ("IS JSON", |c| {
        c.nullable(false).returns(
            Kind::Boolean,
            rows!(|text: Option<&str>, what: &str| {
                text.and_then(JsonSlice::parse).is_some_and(|json| match what {
                    "OBJECT" => json.is_object(),
                    "ARRAY" => json.is_array(),
                    "SCALAR" => json.is_scalar(),
                    _ => true,
                })
            }),
        )
    }),
    ("JSON_EXISTS", exists),
    ("JSON_VALUE", value),
    ("JSON_QUERY", query),
    ("JSON_UNQUOTE", |c| {
        c.returns(
            Kind::STRING,
            rows!(|text: &str| match JsonSlice::parse(text) {
                Some(json) if text.starts_with('"') && json.0 == text => json.text(),
                _ => Cow::Borrowed(text),
            }),
        )
    }),
];

/// The outcome of evaluating a path on one document.
#[derive(Clone, Copy)]
enum PathResult<'a> {
    One(JsonSlice<'a>),
    /// The path can select several values, and they are in the caller's `found` list.
    Many,
    Empty,
    Error,
}

/// Evaluates a path on a document. Returns the outcome, and what a value of the wrong kind counts as: `Empty`
/// in lax mode and `Error` in strict mode.
fn follow<'a>(
    paths: &CompiledPattern<JsonPath>,
    path: &str,
    text: &'a str,
    found: &mut Vec<JsonSlice<'a>>,
) -> Result<[PathResult<'a>; 2]> {
    paths.with(path, |path| {
        let missing = if path.lax { PathResult::Empty } else { PathResult::Error };
        let root = JsonSlice::parse(text);
        if root.is_some_and(|root| root.0 == "null") {
            return [PathResult::Error; 2];
        }
        let outcome = match root.map(|root| path.follow(root, found)) {
            Some(None) if path.lax && !path.is_definite() => PathResult::Many,
            Some(Some(())) if !path.is_definite() => PathResult::Many,
            Some(Some(())) if found[0].0 != "null" => PathResult::One(found[0]),
            _ => missing,
        };
        [outcome, missing]
    })
}

fn nothing_at(path: &str, text: &str) -> Error {
    Error::failed(format!("'{path}' finds no fitting value in '{text:.100}'"))
}

fn bind(
    c: CallBuilder,
    kind: Kind,
    kernel: impl FnOnce(CompiledPattern<JsonPath>) -> Kernel,
) -> Result<Expr> {
    let paths = CompiledPattern::new(&c, 1, JsonPath::new)?;
    let fallible = !paths.is_literal() || c.args.iter().any(|arg| arg.as_str() == Some("ERROR"));
    c.or_null().returns_unchecked(kind, kernel(paths).fallible(fallible).costly())
}

fn exists(c: CallBuilder) -> Result<Expr> {
    bind(c.check_args(&[Text; 3])?, Kind::Boolean, |paths| {
        Kernel::new(move |args| {
            let mut found = Vec::new();
            each_row!(args => values, |text: &str, path: &str, on_error: &str| {
                match (follow(&paths, path, text, &mut found)?[0], on_error) {
                    (PathResult::Error, "ERROR") => Err(nothing_at(path, text)),
                    (PathResult::Error, _) => Ok((on_error != "UNKNOWN").then_some(on_error == "TRUE")),
                    (outcome, _) => Ok(Some(!matches!(outcome, PathResult::Empty))),
                }
            })
        })
    })
}

/// Binds `JSON_VALUE`, which extracts a scalar as a string and then casts it to the `RETURNING` type.
fn value(c: CallBuilder) -> Result<Expr> {
    let mut c = c.check_args(&[Text, Text, Any, Text, Any, Text, Any])?;
    let (kind, zone) = (c.args.remove(2).ty.kind, c.zone);
    [3, 5].into_iter().try_for_each(|default| c.widen(default, &Kind::STRING))?;
    let text = bind(c, Kind::STRING, |paths| {
        Kernel::new(move |args| {
            let mut found = Vec::new();
            each_row!(args => values, |text: &str, path: &str, on_empty: &str, empty: Option<&str>,
                                       on_error: &str, error: Option<&str>| {
                let (behavior, default) = match follow(&paths, path, text, &mut found)? {
                    [PathResult::One(json), _] if json.is_scalar() => return Ok(Some(json.text())),
                    [_, PathResult::Empty] => (on_empty, empty),
                    _ => (on_error, error),
                };
                if behavior == "ERROR" { Err(nothing_at(path, text)) } else { Ok(default.map(Cow::Borrowed)) }
            })
        })
    })?;
    if kind.is_string() { Ok(text) } else { cast(text, &kind, zone, false) }
}

fn query(c: CallBuilder) -> Result<Expr> {
    let mut c = c.check_args(&[Text, Text, Any, Text, Text, Text])?;
    let (kind, zone) = (c.args.remove(2).ty.kind, c.zone);
    let text = bind(c, Kind::STRING, |paths| {
        Kernel::new(move |args| {
            let mut found = Vec::new();
            each_row!(args => text, |text: &str, path: &str, wrapper: &str,
                                     on_empty: &str, on_error: &str; out| {
                let [outcome, missing] = follow(&paths, path, text, &mut found)?;
                let is_array = !matches!(outcome, PathResult::One(json) if !json.is_array());
                let wraps = wrapper == "UNCONDITIONAL" || (wrapper == "CONDITIONAL" && !is_array);
                let write = |out: &mut Vec<u8>, outcome| match outcome {
                    PathResult::One(json) => json.write(out),
                    _ => write_array(out, found.iter(), |out, json| json.write(out)),
                };
                let behavior = match outcome {
                    PathResult::One(_) | PathResult::Many if wraps => {
                        return Ok(Some(write_array(out, [outcome].into_iter(), write)));
                    }
                    PathResult::One(json) if !json.is_scalar() => return Ok(Some(write(out, outcome))),
                    PathResult::Many => return Ok(Some(write(out, outcome))),
                    _ if matches!(missing, PathResult::Empty) => on_empty,
                    _ => on_error,
                };
                match behavior {
                    "ERROR" => Err(nothing_at(path, text)),
                    "NULL" => Ok(None),
                    _ => Ok(Some(out.put(if behavior == "EMPTY ARRAY" { "[]" } else { "{}" }))),
                }
            })
        })
    })?;
    match kind {
        Kind::Array(element) if element.kind.is_string() => {
            elements(CallBuilder::new("$JSON_ELEMENTS", vec![text], zone))
        }
        _ if kind.is_string() => Ok(text),
        _ => {
            Err(Error::unsupported(format!("JSON_QUERY RETURNING {kind}"))
                .hint("return STRING or ARRAY<STRING>"))
        }
    }
}

fn elements(c: CallBuilder) -> Result<Expr> {
    c.returns_unchecked(Kind::Array(Kind::STRING.nullable().into()), Kernel::new(|args| {
        each_row!(args => strings, |text: &str; out| {
            let array = JsonSlice::parse(text).filter(|json| json.is_array());
            let items = array.map(|array| array.items().map(|item| (item.0 != "null").then(|| item.text())));
            Ok(items.map(|items| out.extend(items)))
        })
    }))
}
