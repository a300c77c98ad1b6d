//! A job as stages, and the exchanges between them.

use std::sync::Arc;

use super::StateIdentity;
use super::flow::Flow;
use crate::metrics::WatermarkedTable;
use crate::operator::OperatorFactory;
use crate::table::{TableSink, TableSource};
use crate::types::Field;

/// Stages come after the stages that feed them.
#[derive(Default)]
pub(crate) struct JobGraph {
    pub scans: Vec<TableScan>,
    pub stages: Vec<Stage>,
    pub edges: Vec<Edge>,
    /// What a `SELECT` hands to its caller.
    pub result: Option<ResultShape>,
    /// The rows of a `SELECT` before they are delivered, from which `set_delivery` goes on.
    pub(super) result_flow: Option<Flow>,
}

impl JobGraph {
    /// The stage that reads a scan. Under `forward` that is the one that decodes it.
    pub fn read_stage(&self, scan: usize) -> &Stage {
        let reads = |stage: &&Stage| matches!(stage.kind, StageKind::Read(its) | StageKind::Decode(its) if its == scan);
        self.stages.iter().find(reads).expect("every scan has a stage")
    }

    /// The scan whose decoders fill an edge, if they do.
    pub fn scan_behind(&self, edge: &Edge) -> Option<usize> {
        if let StageKind::Decode(scan) = self.stages[edge.from.stage].kind { Some(scan) } else { None }
    }
}

#[derive(Clone, Default)]
pub(crate) struct ResultShape {
    pub fields: Vec<Field>,
    pub updating: bool,
    pub bounded: bool,
    /// If it updates, the columns in which a retraction equals its row.
    pub retraction_key: Option<Vec<usize>>,
    pub order: Vec<super::SortKey>,
}

/// A table, read and decoded once however many queries of the job use it.
pub(crate) struct TableScan {
    pub table: String,
    pub fields: Vec<Field>,
    pub source: TableSource,
    /// Whether state waits for its watermark, so that its splits should keep pace in event time.
    pub aligned: bool,
    /// Shared by the scans whose rows meet in an operator. Only they keep pace with each other.
    pub group: usize,
}

pub(crate) struct Stage {
    pub kind: StageKind,
    pub parallelism: usize,
    /// Of the scan that it decodes, of its one operator with state, or of its sink.
    pub identity: StateIdentity,
    /// A tree, parents first. Its roots take the decoder's rows, or else the stage's inputs.
    pub nodes: Vec<OperatorNode>,
}

pub(crate) enum StageKind {
    /// Reads a scan's splits, and shuffles their raw batches to the next stage.
    Read(usize),
    /// Decodes a scan. Under `forward` there is no stage before it, and it reads as well.
    Decode(usize),
    Compute,
    /// Writes to the named table.
    Write(String, TableSink),
    /// Hands rows to the caller.
    Return,
}

impl StageKind {
    /// Whether its rows go to whoever started the job, who cannot be made to take them back.
    pub fn outputs_to_client(&self) -> bool {
        matches!(self, Self::Return) || matches!(self, Self::Write(_, sink) if sink.outputs_to_client())
    }
}

pub(crate) struct OperatorNode {
    pub name: &'static str,
    pub detail: String,
    pub factory: Arc<dyn OperatorFactory>,
    pub parent: Option<usize>,
    /// Whether it takes the decoder's dead letters, in place of its rows.
    pub takes_dead_letters: bool,
    /// The tables whose watermarks decide what is late here.
    pub timing: Vec<WatermarkedTable>,
}

/// A place where rows can be taken: after a node or, with `None`, after the stage's decoder.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct OutputPoint {
    pub stage: usize,
    pub node: Option<usize>,
}

/// An exchange of rows. Several edges to one port are a union.
pub(crate) struct Edge {
    pub from: OutputPoint,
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
