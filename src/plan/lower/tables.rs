//! The tables that a job reads. Each is decoded once, into all the columns that any query needs.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::plan::flow::Flow;
use crate::plan::{Op, Rel};
use crate::table::Table;

#[derive(Default)]
pub(super) struct Tables {
    shared: Vec<Shared>,
    /// Whether any query has a window or a temporal join.
    pub meet_event_time: bool,
}

pub(super) struct Shared {
    table: Arc<Table>,
    pub columns: BTreeSet<usize>,
    pub flow: Option<Flow>,
}

impl Tables {
    pub fn of(rels: &[Rel]) -> Self {
        let mut tables = Self::default();
        let mut rels: Vec<&Rel> = rels.iter().collect();
        while let Some(rel) = rels.pop() {
            rels.extend(&rel.inputs);
            tables.meet_event_time |= matches!(rel.op, Op::Window { .. } | Op::TemporalJoin { .. });
            if let Op::Scan { table, columns } = &rel.op {
                tables.entry(table).columns.extend(columns);
            }
        }
        tables
    }

    pub fn entry(&mut self, table: &Arc<Table>) -> &mut Shared {
        let index = self.shared.iter().position(|shared| shared.table == *table).unwrap_or_else(|| {
            self.shared.push(Shared { table: table.clone(), columns: BTreeSet::new(), flow: None });
            self.shared.len() - 1
        });
        &mut self.shared[index]
    }
}
