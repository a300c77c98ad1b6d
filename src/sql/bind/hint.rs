//! Reads the query hints that affect joins, `BROADCAST` and `LOOKUP`. Hints that only choose among Flink's
//! join algorithms are accepted and have no effect. Any other hint is an error.

use std::time::Duration;

use sqlparser::ast::{Select, TableFactor};

use crate::config::{ConfigValue, OptionReader, Options, choose};
use crate::error::{Error, Result, Span};
use crate::sql::parse::{TableName, query_hints, span};
use crate::table::LookupRetry;

/// Hints that choose among Flink's algorithms, and cannot change an answer.
const TUNING_HINTS: &[&str] = &["SHUFFLE_HASH", "SHUFFLE_MERGE", "NEST_LOOP", "MULTI_JOIN"];

/// A hint for one side of a join, which it identifies by a table's name or alias.
pub(super) struct JoinHint {
    table: String,
    span: Span,
    pub strategy: JoinStrategy,
}

/// What a hint asks for: to broadcast its side, or to look it up with the given retries.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum JoinStrategy {
    Broadcast,
    Lookup(Option<LookupRetry>),
}

impl JoinHint {
    /// Returns the join hints that follow the `SELECT` keyword, one for each table that they name.
    pub fn all_of(select: &Select) -> Result<Vec<Self>> {
        let mut hints = Vec::new();
        for hint in query_hints(select)? {
            match hint.name.as_str() {
                "BROADCAST" if !hint.names.is_empty() => hints.extend(hint.names.into_iter().map(|name| {
                    Self { table: name.value, span: span(name.span), strategy: JoinStrategy::Broadcast }
                })),
                "BROADCAST" => {
                    return Err(Error::invalid("BROADCAST takes the names of tables").at(hint.span));
                }
                "LOOKUP" => {
                    let lookup = Self::lookup(&hint.options, hint.span);
                    hints.push(lookup.map_err(|error| error.context("LOOKUP").at(hint.span))?);
                }
                name if TUNING_HINTS.contains(&name) => {}
                "STATE_TTL" => {
                    let error = Error::unsupported("the hint STATE_TTL");
                    return Err(error.hint("set 'table.exec.state.ttl' for the job").at(hint.span));
                }
                name => {
                    let known = TUNING_HINTS.iter().chain(&["BROADCAST", "LOOKUP"]);
                    return Err(Error::unknown("query hint", name, known).at(hint.span));
                }
            }
        }
        Ok(hints)
    }

    fn lookup(written: &Options, span: Span) -> Result<Self> {
        let mut options = OptionReader::new(written);
        let table = options.require_with("table", String::parse)?;
        let word = |words: &'static [(&str, ())]| move |text: &str| choose("choice", text, words);
        // Lookups are always concurrent and in order, so these options are checked but have no effect.
        options.get::<bool>("async")?;
        options.get::<bool>("shuffle")?;
        options.get::<u64>("capacity")?;
        options.get::<Duration>("timeout")?;
        options.get_with("output-mode", word(&[("ordered", ()), ("allow_unordered", ())]))?;
        let retry = match (
            options.get_with("retry-predicate", word(&[("lookup_miss", ())]))?,
            options.get_with("retry-strategy", word(&[("fixed_delay", ())]))?,
            options.get("fixed-delay")?,
            options.get("max-attempts")?,
        ) {
            (Some(()), Some(()), Some(delay), Some(attempts)) => Ok(Some(LookupRetry { attempts, delay })),
            (None, None, None, None) => Ok(None),
            _ => Err(Error::invalid(
                "'retry-predicate', 'retry-strategy', 'fixed-delay' and 'max-attempts' need each other",
            )),
        };
        options.finish()?;
        Ok(Self { table, span, strategy: JoinStrategy::Lookup(retry?) })
    }

    /// Returns whether the hint refers to this side of a join, by its alias or by its table's name.
    pub fn names(&self, factor: &TableFactor) -> bool {
        let (alias, table) = match factor {
            TableFactor::Table { name, alias, .. } => (alias, TableName::of(name).ok()),
            TableFactor::Derived { alias, .. } | TableFactor::TableFunction { alias, .. } => (alias, None),
            _ => return false,
        };
        let aliases = alias.iter().map(|alias| &alias.name.value);
        aliases.chain(table.iter().map(|table| &table.name)).any(|name| *name == self.table)
    }

    /// Returns the error for a hint that matched no side of any join.
    pub fn unused(&self) -> Error {
        let hint = if self.strategy == JoinStrategy::Broadcast { "BROADCAST" } else { "LOOKUP" };
        Error::invalid(format!("{hint} names '{}', which is no side of a join", self.table)).at(self.span)
    }
}
