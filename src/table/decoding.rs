//! What decides the values that a change stream's records are read as. A checkpoint stores it, because a
//! retraction takes its row back only if both are read alike.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::TableDefinition;
use crate::config::Zone;
use crate::types::Kind;

/// The endings of the options that change how values are read.
const SPELLINGS: &[&str] = &["-format.pattern", ".unavailable-value-placeholder"];
/// The endings of the options without which a value cannot be read at all.
const UNITS: &[&str] = &[".unit", ".scale"];

/// The options and the time zone with which one scan decodes its values.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Decoding {
    /// A digest of each option's value.
    options: BTreeMap<String, u64>,
    /// The time zone, if a column is read in it.
    zone: Option<String>,
    /// Whether the job goes on after a bad record.
    is_tolerant: bool,
}

fn has_instants(kind: &Kind) -> bool {
    match kind {
        Kind::Array(inner) | Kind::Map(_, inner) => has_instants(&inner.kind),
        Kind::Row(fields) => fields.iter().any(|field| has_instants(&field.ty.kind)),
        _ => matches!(kind, Kind::TimestampLtz(_)),
    }
}

fn is_among(key: &str, endings: &[&str]) -> bool {
    endings.iter().any(|ending| key.ends_with(ending))
}

impl Decoding {
    /// `columns` are the columns that are decoded, as indices into the table.
    pub(super) fn new(table: &TableDefinition, columns: &[usize], zone: Zone) -> Self {
        let (mut options, mut is_tolerant) = (BTreeMap::new(), false);
        for (key, setting) in table.options.iter() {
            is_tolerant |= key.starts_with("scan.dead-letter.")
                || (key.ends_with(".ignore-parse-errors") && setting.text.eq_ignore_ascii_case("true"));
            if is_among(key, SPELLINGS) || is_among(key, UNITS) {
                options.insert(key.clone(), xxh3_64(setting.text.as_bytes()));
            }
        }
        let uses_zone = columns.iter().any(|&column| has_instants(&table.columns[column].ty.kind));
        Self { options, zone: uses_zone.then(|| zone.to_string()), is_tolerant }
    }

    /// Names something that has changed since `old`, and by which a value may now be read differently.
    ///
    /// A unit or a scale may be added if its absence would have failed the job, since the job then holds no
    /// value that needed it.
    pub fn change_since(&self, old: &Self) -> Option<String> {
        let added = self.options.keys().filter(|key| old.is_tolerant || !is_among(key, UNITS));
        let option =
            old.options.keys().chain(added).find(|&key| old.options.get(key) != self.options.get(key));
        let zones = old.zone.as_ref().zip(self.zone.as_ref()).filter(|(old, new)| old != new);
        option
            .map(|key| format!("the option '{key}' has changed"))
            .or(zones.map(|(old, new)| format!("the time zone has changed from {old} to {new}")))
    }
}
