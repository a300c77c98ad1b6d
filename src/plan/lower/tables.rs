//! The tables that a job reads. Each is read and decoded once, into all the columns that any of the job's
//! queries needs.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::plan::flow::Flow;
use crate::plan::{Rel, RelOp};
use crate::table::TableDefinition;

#[derive(Default)]
pub(super) struct SharedScans {
    shared: Vec<SharedScan>,
    /// Whether any query has a window or a temporal join.
    pub meet_event_time: bool,
    pub has_temporal_join: bool,
}

pub(super) struct SharedScan {
    table: Arc<TableDefinition>,
    pub columns: BTreeSet<usize>,
    /// The decoded rows, once the scan has been lowered.
    pub flow: Option<Flow>,
}

impl SharedScans {
    pub fn of(rels: &[Rel]) -> Self {
        let mut tables = Self::default();
        let mut rels: Vec<&Rel> = rels.iter().collect();
        while let Some(rel) = rels.pop() {
            rels.extend(&rel.inputs);
            tables.meet_event_time |= matches!(rel.op, RelOp::Window { .. } | RelOp::TemporalJoin { .. });
            tables.has_temporal_join |= matches!(rel.op, RelOp::TemporalJoin { .. });
            if let RelOp::Scan { table, columns } = &rel.op {
                tables.entry(table).columns.extend(columns);
            }
        }
        tables
    }

    pub fn entry(&mut self, table: &Arc<TableDefinition>) -> &mut SharedScan {
        let index = self.shared.iter().position(|shared| shared.table == *table).unwrap_or_else(|| {
            self.shared.push(SharedScan { table: table.clone(), columns: BTreeSet::new(), flow: None });
            self.shared.len() - 1
        });
        &mut self.shared[index]
    }
}
