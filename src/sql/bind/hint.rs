//! Reads the query hints `BROADCAST`, `LOOKUP` and `STATE_TTL`. Hints that only choose among Flink's join
//! algorithms are accepted and have no effect. Any other hint is an error.

use std::time::Duration;

use sqlparser::ast::{Select, TableFactor};

use crate::config::{ConfigValue, OptionReader, Options, choose};
use crate::error::{Error, Result, Span};
use crate::plan::TtlHint;
use crate::sql::parse::{TableName, query_hints, span};
use crate::table::LookupRetry;

/// Hints that choose among Flink's algorithms, and cannot change an answer.
const TUNING_HINTS: &[&str] = &["SHUFFLE_HASH", "SHUFFLE_MERGE", "NEST_LOOP", "MULTI_JOIN"];

/// A hint for one input of a join or an aggregate, which it identifies by a table's name or alias.
pub(super) struct InputHint {
    table: String,
    span: Span,
    pub effect: HintEffect,
}

/// What a hint asks for: to broadcast its input, to look it up with the given retries, or to keep it for a
/// time.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum HintEffect {
    Broadcast,
    Lookup(Option<LookupRetry>),
    StateTtl(Duration),
}

impl InputHint {
    /// Returns the hints that follow the `SELECT` keyword, one for each table that they name.
    pub fn all_of(select: &Select) -> Result<Vec<Self>> {
        let mut hints = Vec::new();
        for hint in query_hints(select)? {
            match hint.name.as_str() {
                "BROADCAST" if !hint.names.is_empty() => hints.extend(hint.names.into_iter().map(|name| {
                    Self { table: name.value, span: span(name.span), effect: HintEffect::Broadcast }
                })),
                "BROADCAST" => {
                    return Err(Error::invalid("BROADCAST takes the names of tables").at(hint.span));
                }
                "LOOKUP" => {
                    let lookup = Self::lookup(&hint.options, hint.span);
                    hints.push(lookup.map_err(|error| error.context("LOOKUP").at(hint.span))?);
                }
                name if TUNING_HINTS.contains(&name) => {}
                "STATE_TTL" if hint.options.is_empty() => {
                    return Err(
                        Error::invalid("STATE_TTL takes pairs such as 'orders' = '1 d'").at(hint.span)
                    );
                }
                "STATE_TTL" => {
                    for (table, value) in hint.options {
                        let ttl = Duration::parse(&value.text);
                        let ttl = ttl.map_err(|error| error.context("STATE_TTL").at(value.span))?;
                        hints.push(Self { table, span: value.key_span, effect: HintEffect::StateTtl(ttl) });
                    }
                }
                name => {
                    let known = TUNING_HINTS.iter().chain(&["BROADCAST", "LOOKUP", "STATE_TTL"]);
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
        Ok(Self { table, span, effect: HintEffect::Lookup(retry?) })
    }

    /// Returns whether the hint refers to this input, by its alias or by its table's name. As in Flink, an
    /// alias hides that name from `STATE_TTL`.
    pub fn names(&self, factor: &TableFactor) -> bool {
        let (alias, table) = match factor {
            TableFactor::Table { name, alias, .. } => (alias, TableName::of(name).ok()),
            TableFactor::Derived { alias, .. } | TableFactor::TableFunction { alias, .. } => (alias, None),
            _ => return false,
        };
        let table = table.filter(|_| alias.is_none() || self.ttl().is_none());
        let aliases = alias.iter().map(|alias| &alias.name.value);
        aliases.chain(table.iter().map(|table| &table.name)).any(|name| *name == self.table)
    }

    pub fn ttl(&self) -> TtlHint {
        if let HintEffect::StateTtl(ttl) = self.effect { Some(ttl) } else { None }
    }

    /// Removes the `STATE_TTL` hints that name an input from `hints`, and returns the first.
    pub fn take_ttl(hints: &mut Vec<Self>, input: Option<&TableFactor>) -> TtlHint {
        let input = input?;
        let named = hints.extract_if(.., |hint| hint.ttl().is_some() && hint.names(input));
        Vec::from_iter(named).first()?.ttl()
    }

    /// Returns the error for a hint that matched no input.
    pub fn unused(&self) -> Error {
        let (hint, wanted) = match self.effect {
            HintEffect::Broadcast => ("BROADCAST", "side of a join"),
            HintEffect::Lookup(_) => ("LOOKUP", "side of a join"),
            HintEffect::StateTtl(_) => {
                ("STATE_TTL", "alias or unaliased input of a regular join or a GROUP BY")
            }
        };
        Error::invalid(format!("{hint} names '{}', which is no {wanted}", self.table)).at(self.span)
    }
}
