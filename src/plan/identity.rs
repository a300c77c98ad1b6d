//! What a checkpoint knows a part of a job by: its meaning, and not the words that it was asked for in.
//!
//! Meanings are stored as digests, so all that goes into one is part of the checkpoint format.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::table::TableDefinition;

/// The starts of the options that say where a sink's rows are published, and of the others that
/// can tell two scans of one table apart. None of them holds a secret.
const DESTINATION: &[&str] = &["connector", "path", "topic", "table-name", "sink.transactional-id-prefix"];
const READING: &[&str] = &["format", "scan.", "source.", "fields.", "number-of-rows", "rows-per-second"];
/// The options among those that change how a table is read, and not which of its records are.
const TUNING: &[&str] = &[
    "rows-per-second",
    "scan.auto-commit",
    "scan.batch-size",
    "scan.dead-letter.",
    "scan.decode-parallelism",
    "scan.fetch-size",
    "scan.parallelism",
    "scan.shuffle",
    "scan.topic-partition-discovery.",
    "scan.watermark.",
    "source.max-record-size",
    "source.report-statistics",
];
/// The options that choose which of a change stream's events are read.
const EVENT_FILTERS: &[&str] = &[
    "canal-json.database.include",
    "canal-json.table.include",
    "value.canal-json.database.include",
    "value.canal-json.table.include",
];

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StateIdentity {
    /// State passes only between parts that agree in this.
    pub meaning: String,
    /// These three may change. They tell apart the parts of one meaning.
    pub filters: String,
    pub options: String,
    pub sinks: BTreeSet<String>,
    /// The columns of each table of its state.
    pub tables: Vec<Vec<ColumnLineage>>,
    /// Whether it takes retractions.
    pub retracts: bool,
    /// A digest of those filters before it that retractions pass through. Format 2 does not have it.
    #[serde(default)]
    pub update_filters: Option<String>,
    /// The time zone, if it decides what its retractions hold or which of them reach it.
    #[serde(default)]
    pub update_zone: Option<String>,
    /// Whether its state is of no use without its sink.
    pub of_sink: bool,
}

/// A column, traced back to those of the sources. Its name is only for messages.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ColumnLineage {
    pub name: String,
    pub meaning: String,
}

/// What the operator of a stage keeps.
#[derive(Default)]
pub(super) struct StateDescriptor {
    /// All that gives it a meaning, apart from the operator's name and its inputs' rows.
    pub terms: Vec<String>,
    /// The columns of each table of its snapshot.
    pub tables: Vec<Vec<ColumnLineage>>,
    /// A condition that decides what it emits, and not what it keeps.
    pub filter: String,
    pub of_sink: bool,
    /// If it keeps the whole rows of its inputs, the column at which they start in each one's table.
    pub row_starts: Vec<usize>,
    /// The column of its input that says how many rows in a run one retraction takes back.
    pub run_length: Option<usize>,
}

pub(crate) fn digest(parts: impl IntoIterator<Item: AsRef<str>>) -> String {
    let framed = parts.into_iter().map(|part| format!("{}:{}", part.as_ref().len(), part.as_ref()));
    format!("{:016x}", xxh3_64(framed.collect::<String>().as_bytes()))
}

/// A digest of parts whose order means nothing.
pub(super) fn digest_set(parts: impl IntoIterator<Item = String>) -> String {
    digest(BTreeSet::from_iter(parts))
}

fn options(table: &TableDefinition, starts: &[&str], except: &[&str]) -> String {
    let is_among = |key: &str, starts: &[&str]| starts.iter().any(|start| key.starts_with(start));
    let options = table.options.iter().filter(|(key, _)| is_among(key, starts) && !is_among(key, except));
    digest(options.flat_map(|(key, setting)| [key, &setting.text]))
}

/// A digest of the options that decide which records a scan of the table reads.
pub(super) fn records_of(table: &TableDefinition) -> String {
    options(table, &[DESTINATION, READING].concat(), TUNING)
}

pub(super) fn event_filters(table: &TableDefinition) -> String {
    options(table, EVENT_FILTERS, &[])
}

impl StateIdentity {
    /// The one column of a last table, if the operator can be added to a running job without harm to the
    /// operators after it. It must then be given a row in that table.
    pub(super) const STARTED_MIDWAY: &str = "started midway";

    pub fn can_start_midway(&self) -> bool {
        self.tables.last() == Some(&ColumnLineage::internal(&[Self::STARTED_MIDWAY]))
    }

    pub(super) fn of_source(table: &TableDefinition) -> Self {
        let options = options(table, &[DESTINATION, READING].concat(), &[]);
        Self { meaning: digest([&table.name]), options, ..Self::default() }
    }

    pub(super) fn of_destination(table: &TableDefinition) -> Self {
        Self { meaning: options(table, DESTINATION, &[]), ..Self::default() }
    }
}

impl ColumnLineage {
    /// Columns that an operator keeps for its own purposes.
    pub(super) fn internal(names: &[&str]) -> Vec<Self> {
        names.iter().map(|&name| Self { name: name.to_owned(), meaning: name.to_owned() }).collect()
    }
}

impl StateDescriptor {
    pub fn new(terms: impl Into<Vec<String>>, tables: impl Into<Vec<Vec<ColumnLineage>>>) -> Self {
        Self { terms: terms.into(), tables: tables.into(), ..Self::default() }
    }
}
