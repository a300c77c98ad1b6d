//! Parses and evaluates JSON paths, such as `lax $.items[*].name`, for the `json_query` module. A path with a
//! filter or a function is rejected as unsupported.

use super::json::JsonSlice;
use crate::error::{Error, Result};

enum PathStep {
    Key(String),
    /// A negative index counts from the end, here and in a slice.
    Indexes(Vec<i64>),
    Slice(i64, i64),
    Children,
    /// The value and everything within it.
    Descendants,
}

/// A parsed path. It is strict unless its text starts with `lax`.
pub(super) struct JsonPath {
    /// Whether a missing value counts as an empty result rather than an error.
    pub lax: bool,
    steps: Vec<PathStep>,
}

impl JsonPath {
    pub fn new(text: &str) -> Result<Self> {
        let (lax, path) = match text.trim().split_once(' ') {
            Some((mode, path)) if mode.eq_ignore_ascii_case("lax") => (true, path),
            Some((mode, path)) if mode.eq_ignore_ascii_case("strict") => (false, path),
            _ => (false, text),
        };
        let path = path.trim();
        let steps =
            path.strip_prefix('$').map_or_else(|| steps(&format!(".{path}")), steps).ok_or_else(|| {
                Error::unsupported(format!("the JSON path '{text}'"))
                    .hint("a path is $ and then any of .key, ['key'], [1], [1,2], [1:3], [*], .* and ..key")
            })?;
        Ok(Self { lax, steps })
    }

    /// Returns whether the path selects at most one value. Any other path gives an array of the values that
    /// it selects.
    pub fn is_definite(&self) -> bool {
        self.steps.iter().all(PathStep::is_definite)
    }

    /// Replaces the contents of `found` with the values that the path selects. Returns `None` if a step fails
    /// before the path has branched, as `.a` does in `$.a[*]` when there is no such key.
    pub fn follow<'a>(&self, root: JsonSlice<'a>, found: &mut Vec<JsonSlice<'a>>) -> Option<()> {
        found.clear();
        found.push(root);
        let mut definite = true;
        for step in &self.steps {
            let count = found.len();
            let subscripts = matches!(step, PathStep::Indexes(_) | PathStep::Slice(..));
            (!definite || !subscripts || found[0].is_array()).then_some(())?;
            (0..count).for_each(|index| step.take(found[index], found));
            found.drain(..count);
            definite &= step.is_definite();
            (!definite || !found.is_empty()).then_some(())?;
        }
        Some(())
    }
}

impl PathStep {
    fn is_definite(&self) -> bool {
        matches!(self, Self::Key(_)) || matches!(self, Self::Indexes(indexes) if indexes.len() == 1)
    }

    fn take<'a>(&self, from: JsonSlice<'a>, found: &mut Vec<JsonSlice<'a>>) {
        let place = |index: i64| if index < 0 { index + from.items().count() as i64 } else { index };
        match self {
            Self::Key(name) => {
                found.extend(from.members().filter(|(key, _)| key == name).last().map(|(_, value)| value))
            }
            Self::Indexes(_) | Self::Slice(..) if !from.is_array() => (),
            Self::Indexes(indexes) => found
                .extend(indexes.iter().filter_map(|&index| from.items().nth(place(index).try_into().ok()?))),
            &Self::Slice(start, end) => {
                found.extend(from.items().take(place(end).max(0) as usize).skip(place(start).max(0) as usize))
            }
            Self::Children => found.extend(from.children()),
            Self::Descendants => {
                found.push(from);
                from.children().for_each(|child| self.take(child, found));
            }
        }
    }
}

fn steps(mut path: &str) -> Option<Vec<PathStep>> {
    let mut steps = Vec::new();
    while !path.is_empty() {
        // Only one `..` is allowed, because a second would multiply the number of results.
        if path.starts_with("..") {
            steps
                .iter()
                .all(|step| !matches!(step, PathStep::Descendants))
                .then(|| steps.push(PathStep::Descendants))?;
            path = &path[1..];
        }
        let (step, inside);
        if let Some(rest) = path.strip_prefix('[').or(path.strip_prefix(".[")).map(str::trim_start) {
            if let Some(quote) = rest.chars().next().filter(|c| matches!(c, '\'' | '"')) {
                let (key, rest) = rest[1..].split_once(quote)?;
                (step, path) = (PathStep::Key(key.to_owned()), rest.trim_start().strip_prefix(']')?);
            } else {
                (inside, path) = rest.split_once(']')?;
                step = subscript(inside.trim())?;
            }
        } else {
            let rest = path.strip_prefix('.')?;
            (inside, path) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
            step = match inside {
                "*" => PathStep::Children,
                _ if inside.is_empty() || inside.contains(['(', ' ']) => return None,
                key => PathStep::Key(key.to_owned()),
            };
        }
        steps.push(step);
    }
    Some(steps)
}

fn subscript(text: &str) -> Option<PathStep> {
    let bound =
        |text: &str, missing| if text.trim().is_empty() { Some(missing) } else { text.trim().parse().ok() };
    Some(match text.split_once(':') {
        _ if text == "*" => PathStep::Children,
        Some((start, end)) => PathStep::Slice(bound(start, 0)?, bound(end, i64::MAX)?),
        None => {
            PathStep::Indexes(text.split(',').map(|index| index.trim().parse().ok()).collect::<Option<_>>()?)
        }
    })
}
