//! A table's `WITH` options, read so that none can be ignored.

use std::collections::{BTreeMap, BTreeSet};

use super::ConfigValue;
use crate::error::{Error, Result, Span, closest_match};

pub(crate) type Options = BTreeMap<String, OptionValue>;

/// An option's value, and where its key and its value were written.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct OptionValue {
    pub text: String,
    pub key_span: Span,
    pub span: Span,
}

/// Hands out options, and at the end refuses those that nobody asked for.
pub(crate) struct OptionReader<'a> {
    options: &'a Options,
    asked: BTreeSet<String>,
    /// What stands before the keys that are asked for.
    prefix: &'static str,
}

impl<'a> OptionReader<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self { options, asked: BTreeSet::new(), prefix: "" }
    }

    /// Lets `read` ask for keys without the `prefix` that they are written with.
    pub fn with_prefix<T>(&mut self, prefix: &'static str, read: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.prefix, prefix);
        let value = read(self);
        self.prefix = outer;
        value
    }

    /// The rest of each key that starts with `start`.
    pub fn key_suffixes(&self, start: &str) -> Vec<&'a str> {
        self.options.keys().filter_map(|key| key.strip_prefix(self.prefix)?.strip_prefix(start)).collect()
    }

    pub fn get<T: ConfigValue>(&mut self, key: &str) -> Result<Option<T>> {
        self.get_with(key, T::parse)
    }

    /// Reads an option with `parse`, whose error gets the option's name and place.
    pub fn get_with<T>(&mut self, key: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        let key = &format!("{}{key}", self.prefix);
        self.asked.insert(key.clone());
        let read = |setting: &OptionValue| {
            parse(&setting.text).map_err(|error| error.context(format!("option '{key}'")).at(setting.span))
        };
        self.options.get(key).map(read).transpose()
    }

    pub fn require_with<T>(&mut self, key: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        let value = self.get_with(key, parse)?;
        value.ok_or_else(|| Error::invalid(format!("the option '{}{key}' is missing", self.prefix)))
    }

    /// Points at the key of the option that was `written`.
    pub fn misspelt(&self, written: &str, meant: &str) -> Error {
        let place = self.options.get(written).map(|setting| setting.key_span).unwrap_or_default();
        Error::invalid(format!("unknown option '{written}'"))
            .hint(format!("did you mean '{meant}'?"))
            .at(place)
    }

    /// If `error` is about the lack of an option that is only misspelt, one that says so.
    pub fn explain(&self, error: Error) -> Error {
        let (message, None, _) = error.parts() else { return error };
        let lacks = |key: &&String| !self.options.contains_key(*key) && message.contains(&format!("'{key}'"));
        let misspelt = self.asked.iter().filter(lacks).find_map(|key| {
            // The same option for another column, as in `fields.b.expression`, is no misspelling.
            let ending = key.rfind('.').map(|dot| &key[dot..]).filter(|_| key.starts_with("fields."));
            let strays = self.options.keys().filter(|other| !self.asked.contains(*other));
            let written =
                closest_match(key, strays.filter(|other| ending.is_none_or(|end| !other.ends_with(end))))?;
            Some(self.misspelt(written, key))
        });
        misspelt.unwrap_or(error)
    }

    pub fn finish(self) -> Result<()> {
        match self.options.iter().find(|(key, _)| !self.asked.contains(*key)) {
            Some((key, setting)) => Err(Error::unknown("option", key, &self.asked).at(setting.key_span)),
            None => Ok(()),
        }
    }
}
