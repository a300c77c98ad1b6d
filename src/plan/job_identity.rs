//! How a job is told from the other jobs of its script: by what it reads, computes and writes.
//!
//! `runtime::checkpoint` uses this to find each statement's checkpoints after the script has been edited.
//! Checkpoints store it, so everything that goes into its digests is part of the checkpoint format.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::identity::{digest_set, records_of};
use super::lineage::Lineage;
use super::{JobGraph, Query, RelOp, StageKind, StateIdentity, digest};

/// The name of the sink of a `SELECT`.
pub(crate) const RESULT: &str = "the result";

/// Tables, each with its name and a digest of the options that say where its rows are.
type TableDigests = BTreeSet<(String, String)>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct JobIdentity {
    /// A digest of what its queries compute. It is empty for a checkpoint from before format 3.
    pub query: String,
    /// A digest of which rows its queries select, whatever columns they compute from them. It is empty
    /// where a checkpoint does not have it.
    #[serde(default)]
    pub selection: String,
    pub sources: TableDigests,
    /// Dead letters are left out, since all jobs that read one table share them.
    pub sinks: TableDigests,
    /// The meaning and the filters of each stateful operator. They are compared when `query` is missing.
    #[serde(skip)]
    pub operators: BTreeSet<(String, String)>,
}

impl JobIdentity {
    /// `graph` is the plan of `queries`.
    pub fn new(queries: &[Query], graph: &JobGraph) -> Self {
        let mut job = Self::default();
        let mut rels = Vec::from_iter(queries.iter().map(|query| &query.rel));
        while let Some(rel) = rels.pop() {
            rels.extend(&rel.inputs);
            // A table that is only used for lookups has no scan, and no position to resume from.
            if let RelOp::Scan { table, .. } = &rel.op
                && graph.scans.iter().any(|scan| scan.table == table.name)
            {
                job.sources.insert((table.name.clone(), records_of(table)));
            }
        }
        let (mut meanings, mut selections) = (Vec::new(), Vec::new());
        for Query { rel, target } in queries {
            let sink = match target.as_ref().map(|target| &target.table) {
                Some(table) => (table.name.clone(), StateIdentity::of_destination(table).meaning),
                None => (RESULT.to_owned(), String::new()),
            };
            let Lineage { rows, filters, columns } = Lineage::of(rel);
            let columns = digest(columns.iter().map(|column| &column.meaning));
            meanings.push(digest([&sink.0, &rows, &filters, &columns]));
            selections.push(digest([&rows, &filters]));
            job.sinks.insert(sink);
        }
        let operators = graph.stages.iter().filter(|stage| matches!(stage.kind, StageKind::Compute));
        job.add_operators(operators.map(|stage| &stage.identity));
        Self { query: digest_set(meanings), selection: digest_set(selections), ..job }
    }

    pub fn add_operators<'a>(&mut self, operators: impl Iterator<Item = &'a StateIdentity>) {
        let stateful = operators.filter(|operator| !operator.tables.is_empty());
        self.operators.extend(stateful.map(|operator| (operator.meaning.clone(), operator.filters.clone())));
    }

    pub fn tables(&self) -> impl Iterator<Item = &(String, String)> {
        self.sources.iter().chain(&self.sinks)
    }

    /// Two jobs have the same fingerprint if they make the same rows and write them to the same place.
    pub fn fingerprint(&self) -> String {
        digest(self.tables().flat_map(|(name, options)| [name, options]).chain([&self.query]))
    }

    /// Whether the job returns its rows to the client.
    pub fn is_select(&self) -> bool {
        self.sinks.iter().any(|(name, _)| name == RESULT)
    }

    pub fn shares_source(&self, other: &Self) -> bool {
        overlap(&self.sources, &other.sources)
    }

    pub fn shares_sink(&self, other: &Self) -> bool {
        overlap(&self.sinks, &other.sinks)
    }

    pub fn has_table_names_of(&self, other: &Self) -> bool {
        names(&self.sources) == names(&other.sources) && names(&self.sinks) == names(&other.sinks)
    }
}

/// Whether two sets have a table in common. A table that was moved keeps its name, and one that was renamed
/// keeps its options, so a match of either counts.
fn overlap(ours: &TableDigests, theirs: &TableDigests) -> bool {
    ours.iter().any(|(name, options)| {
        theirs.iter().any(|other| other.0 == *name || !options.is_empty() && other.1 == *options)
    })
}

fn names(tables: &TableDigests) -> BTreeSet<&str> {
    tables.iter().map(|(name, _)| name.as_str()).collect()
}

/// How messages name the job, as in `INSERT into 'totals' from 'orders'`.
impl fmt::Display for JobIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |tables| Vec::from_iter(names(tables)).join("', '");
        match self.is_select() {
            true => f.write_str("SELECT")?,
            false => write!(f, "INSERT into '{}'", list(&self.sinks))?,
        }
        if self.sources.is_empty() { Ok(()) } else { write!(f, " from '{}'", list(&self.sources)) }
    }
}
