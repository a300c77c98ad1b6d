//! Lists the stateful parts of a job's graph: its scans, operators and sinks. It also reshapes a stored
//! operator's tables for the columns and the parallelism that the operator has now.

use std::collections::{BTreeSet, HashMap};

use arrow::array::{ArrayRef, new_empty_array, new_null_array};
use arrow::datatypes::DataType;
use xxhash_rust::xxh3::xxh3_128;

use super::file::{Checkpoint, SavedOperator, SavedScan, SavedSink};
use crate::error::{Error, Result};
use crate::message::{Batch, MIN_WATERMARK};
use crate::plan::{ColumnLineage, Distribution, JobGraph, RESULT, StageKind, StateIdentity, digest};
use crate::runtime::result_partition::partition;

/// The parts of a job for which a checkpoint holds something.
#[derive(Default)]
pub(super) struct StateLayout {
    pub scans: Vec<StatefulPart>,
    /// One for each stage behind an exchange.
    pub operators: Vec<StatefulPart>,
    pub sinks: Vec<StatefulPart>,
}

/// A scan, an operator or a sink, with the identity by which its stored state is found.
pub(super) struct StatefulPart {
    /// A table's name, or an operator's line in `EXPLAIN`.
    pub name: String,
    pub identity: StateIdentity,
    pub stage: usize,
    /// The node that has the stage's state, and the columns of each table of its snapshot.
    pub node: usize,
    types: Vec<Vec<DataType>>,
}

/// Adds a part, and numbers the second and later uses of its name.
fn add(parts: &mut Vec<StatefulPart>, mut part: StatefulPart) {
    let name = part.name.clone();
    for nth in 2.. {
        if parts.iter().all(|other| other.name != part.name) {
            break;
        }
        part.name = format!("{name} #{nth}");
    }
    parts.push(part);
}

/// A part's name without that number.
pub(super) fn unnumbered(name: &str) -> &str {
    name.rsplit_once(" #").filter(|(_, nth)| nth.parse::<usize>().is_ok()).map_or(name, |(name, _)| name)
}

/// For each stage, the names of the sinks that its rows reach.
fn reach(graph: &JobGraph) -> Vec<BTreeSet<String>> {
    let mut sinks = vec![BTreeSet::new(); graph.stages.len()];
    for (stage, plan) in graph.stages.iter().enumerate().rev() {
        let edges = graph.edges.iter().filter(|edge| edge.from.stage == stage);
        sinks[stage] = match &plan.kind {
            StageKind::Write(table, _) => [table.clone()].into(),
            StageKind::Return => [RESULT.to_owned()].into(),
            _ => edges.flat_map(|edge| sinks[edge.to].clone()).collect(),
        };
    }
    sinks
}

impl StateLayout {
    pub fn of(graph: &JobGraph) -> Result<Self> {
        let mut layout = Self::default();
        for (stage, (plan, sinks)) in graph.stages.iter().zip(reach(graph)).enumerate() {
            let name = sinks.first().cloned().unwrap_or_default();
            let identity = StateIdentity { sinks, ..plan.identity.clone() };
            let mut part = StatefulPart { name, identity, stage, node: 0, types: Vec::new() };
            match &plan.kind {
                StageKind::Read(_) => {}
                &StageKind::Decode(scan) => {
                    add(&mut layout.scans, StatefulPart { name: graph.scans[scan].table.clone(), ..part })
                }
                StageKind::Write(..) | StageKind::Return => add(&mut layout.sinks, part),
                StageKind::Compute => {
                    for (node, plan) in plan.nodes.iter().enumerate() {
                        let tables = plan.factory.build()?.snapshot()?;
                        if node > 0 && tables.is_empty() {
                            continue;
                        }
                        let mut traced = part.identity.tables.iter().map(Vec::len);
                        if !tables.iter().all(|table| traced.next() == Some(table.columns.len())) {
                            return Err(Error::internal(format!("{} keeps untraced columns", plan.name)));
                        }
                        let types = |table: &Batch| {
                            table.columns.iter().map(|column| column.data_type().clone()).collect()
                        };
                        (part.name, part.node) = (format!("{}({})", plan.name, plan.detail), node);
                        part.types = tables.iter().map(types).collect();
                    }
                    add(&mut layout.operators, part);
                }
            }
        }
        Ok(layout)
    }

    /// A copy of `stored` that has this layout's parts in place of its own, all of them empty.
    pub fn blank(&self, stored: &Checkpoint) -> Checkpoint {
        let scan = |StatefulPart { name, identity, .. }: &StatefulPart| {
            (
                name.clone(),
                SavedScan {
                    identity: identity.clone(),
                    splits: Default::default(),
                    decoding: None,
                    upgraded: false,
                },
            )
        };
        let operator = |StatefulPart { name, identity, .. }: &StatefulPart| {
            let identity = identity.clone();
            (
                name.clone(),
                SavedOperator { identity, watermark: MIN_WATERMARK, tasks: Vec::new(), rows: Vec::new() },
            )
        };
        let sink = |StatefulPart { name, identity, .. }: &StatefulPart| {
            // Every attempt must find the same id, to clean up after the one before.
            let seed = digest([&stored.job, &stored.number.to_string(), name, &identity.meaning]);
            let id = uuid::Uuid::from_u128(xxh3_128(seed.as_bytes())).to_string();
            let identity = identity.clone();
            (name.clone(), SavedSink { identity, id, watermark: MIN_WATERMARK, prepared: Vec::new() })
        };
        Checkpoint {
            scans: self.scans.iter().map(scan).collect(),
            operators: self.operators.iter().map(operator).collect(),
            sinks: self.sinks.iter().map(sink).collect(),
            ..stored.clone()
        }
    }
}

impl StatefulPart {
    /// Returns a column that this part needs, and that the rows in `saved` lack, if there is one.
    pub fn missing_column(&self, saved: &SavedOperator) -> Option<&ColumnLineage> {
        // A table that an earlier release did not have is empty.
        let tables = self.identity.tables.iter().take(saved.identity.tables.len()).enumerate();
        tables.filter(|(table, _)| saved.rows.get(*table) != Some(&0)).find_map(|(table, columns)| {
            let stored = || saved.identity.tables.get(table).into_iter().flatten();
            columns.iter().find(|column| stored().all(|old| old.meaning != column.meaning))
        })
    }

    /// Rearranges one old task's tables into the columns that this part has now. The error is a column that
    /// is missing or has another type.
    pub fn rearrange(&self, saved: &SavedOperator, tables: &[Batch]) -> Result<Vec<Batch>, &ColumnLineage> {
        let table = |(index, types): (usize, &Vec<DataType>)| {
            let Some(table) = tables.get(index).filter(|table| table.len > 0) else {
                return Ok(Batch::new(types.iter().map(new_empty_array).collect(), 0));
            };
            let mut stored: HashMap<&str, Vec<&ArrayRef>> = HashMap::new();
            let old = saved.identity.tables.get(index).into_iter().flatten().zip(&table.columns);
            old.for_each(|(trace, column)| stored.entry(&trace.meaning).or_default().push(column));
            let mut columns = Vec::new();
            for (trace, ty) in self.identity.tables[index].iter().zip(types) {
                // Columns with the same meaning can hold different values, such as random numbers, so they
                // keep their order.
                let alike = stored.get_mut(&*trace.meaning).ok_or(trace)?;
                let column = if alike.len() > 1 { alike.remove(0) } else { alike[0] };
                columns.push(Some(column.clone()).filter(|column| column.data_type() == ty).ok_or(trace)?);
            }
            Ok(Batch { columns, ..table.clone() })
        };
        self.types.iter().enumerate().map(table).collect()
    }

    /// The initial tables for an operator that [can start midway](StateIdentity::can_start_midway) through
    /// its input.
    pub fn tables_midway(&self) -> Vec<Batch> {
        let table = |(index, types): (usize, &Vec<DataType>)| {
            let len = usize::from(index + 1 == self.types.len());
            Batch::new(types.iter().map(|ty| new_null_array(ty, len)).collect(), len)
        };
        self.types.iter().enumerate().map(table).collect()
    }

    /// Divides the tables of the old tasks among the stage's present tasks, in the way that their input is
    /// divided. The result is indexed by new task, old task and table.
    pub fn redistribute(&self, graph: &JobGraph, old_tasks: Vec<Vec<Batch>>) -> Result<Vec<Vec<Vec<Batch>>>> {
        let tasks = graph.stages[self.stage].parallelism;
        let inputs = || graph.edges.iter().filter(|edge| edge.to == self.stage);
        let ports = inputs().map(|edge| edge.port + 1).max().unwrap_or(1);
        let mut shares = vec![Vec::new(); tasks];
        for (old, tables) in old_tasks.into_iter().enumerate() {
            let mut assigned = vec![Vec::new(); tasks];
            for (index, table) in tables.iter().enumerate() {
                // The tables belong to the ports in turn.
                let input = inputs().find(|edge| edge.port == index % ports);
                let whole = |gets: &dyn Fn(usize) -> bool| -> Vec<Vec<u32>> {
                    (0..tasks)
                        .map(|task| if gets(task) { (0..table.len as u32).collect() } else { Vec::new() })
                        .collect()
                };
                let rows = match input.map(|edge| &edge.distribution) {
                    Some(Distribution::Broadcast) => whole(&|_| old == 0),
                    Some(Distribution::Hash(keys)) if tasks > 1 => {
                        partition(table, &Vec::from_iter(0..keys.len()), tasks)?
                    }
                    _ => whole(&|task| task == old % tasks),
                };
                for (share, rows) in assigned.iter_mut().zip(rows) {
                    share.push(table.take(&rows)?);
                }
            }
            shares.iter_mut().zip(assigned).for_each(|(share, tables)| share.push(tables));
        }
        Ok(shares)
    }
}
