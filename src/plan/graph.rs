//! A job as stages, and the exchanges between them.

use std::sync::Arc;

use super::Identity;
use crate::metrics::Timing;
use crate::operator::Blueprint;
use crate::table::{Sink, Source};
use crate::types::Field;

/// Stages come after the stages that feed them.
#[derive(Default)]
pub(crate) struct Graph {
    pub scans: Vec<Scan>,
    pub stages: Vec<Stage>,
    pub edges: Vec<Edge>,
    /// What a `SELECT` hands to its caller.
    pub result: Option<Shape>,
}

impl Graph {
    /// The stage that reads a scan. Under `forward` that is the one that decodes it.
    pub fn reading(&self, scan: usize) -> &Stage {
        let reads = |stage: &&Stage| matches!(stage.work, Work::Read(its) | Work::Decode(its) if its == scan);
        self.stages.iter().find(reads).expect("every scan has a stage")
    }

    /// The scan whose decoders fill an edge, if they do.
    pub fn scan_behind(&self, edge: &Edge) -> Option<usize> {
        if let Work::Decode(scan) = self.stages[edge.from.stage].work { Some(scan) } else { None }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Shape {
    pub fields: Vec<Field>,
    pub updating: bool,
    pub bounded: bool,
    /// If it updates, the columns in which a retraction equals its row.
    pub identity: Option<Vec<usize>>,
    pub order: Vec<super::SortKey>,
}

/// A table, read and decoded once however many queries of the job use it.
pub(crate) struct Scan {
    pub table: String,
    pub fields: Vec<Field>,
    pub source: Source,
    /// Whether state waits for its watermark, so that its splits should keep pace in event time.
    pub aligned: bool,
    /// Shared by the scans whose rows meet in an operator. Only they keep pace with each other.
    pub group: usize,
}

pub(crate) struct Stage {
    pub work: Work,
    pub parallelism: usize,
    /// Of the scan that it decodes, of its one operator with state, or of its sink.
    pub identity: Identity,
    /// A tree, parents first. Its roots take the decoder's rows, or else the stage's inputs.
    pub nodes: Vec<Node>,
}

pub(crate) enum Work {
    /// Reads a scan's splits, and shuffles their raw batches to the next stage.
    Read(usize),
    /// Decodes a scan. Under `forward` there is no stage before it, and it reads as well.
    Decode(usize),
    Compute,
    /// Writes to the named table.
    Write(String, Sink),
    /// Hands rows to the caller.
    Return,
}

impl Work {
    /// Whether its rows go to whoever started the job, who cannot be made to take them back.
    pub fn shows_rows(&self) -> bool {
        matches!(self, Self::Return) || matches!(self, Self::Write(_, sink) if sink.connector == "print")
    }
}

pub(crate) struct Node {
    pub name: &'static str,
    pub detail: String,
    pub blueprint: Arc<dyn Blueprint>,
    pub parent: Option<usize>,
    /// Whether it takes the decoder's dead letters, in place of its rows.
    pub aside: bool,
    /// The tables whose watermarks decide what is late here.
    pub timing: Vec<Timing>,
}

/// A place where rows can be taken: after a node or, with `None`, after the stage's decoder.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Tap {
    pub stage: usize,
    pub node: Option<usize>,
}

/// An exchange of rows. Several edges to one port are a union.
pub(crate) struct Edge {
    pub from: Tap,
    pub to: usize,
    pub port: usize,
    pub distribution: Distribution,
    pub fields: Vec<Field>,
    /// Whether its rows can be retractions.
    pub updating: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Distribution {
    /// Rows that agree in these columns meet in one task. With no columns, all rows do.
    Hash(Vec<usize>),
    /// Every task gets every row.
    Broadcast,
    /// Any one task gets all the rows of a split, or of an upstream task, which keeps their order.
    Spread,
}

impl Distribution {
    pub const SINGLE: Self = Self::Hash(Vec::new());
}
