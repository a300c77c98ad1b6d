//! From relational algebra to a graph of stages, which is plain data.
//!
//! Filters are pushed down, columns pruned, and each relation lowered to operators: chained where
//! rows can stay, behind an exchange where they must meet. Whatever cannot run is refused here.

mod build;
mod explain;
mod flow;
mod graph;
mod identity;
mod job_identity;
mod lineage;
mod lower;
mod prune;
mod push_down;
mod rel;

pub(crate) use graph::*;
pub(crate) use identity::{ColumnLineage, StateIdentity, digest};
pub(crate) use job_identity::{JobIdentity, RESULT};
pub(crate) use lower::{ResultDelivery, plan, set_delivery};
pub(crate) use rel::*;
