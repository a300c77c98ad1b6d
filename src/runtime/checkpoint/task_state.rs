//! One task's share of a restored checkpoint. The coordinator works it out, and the task's process loads it.

use std::iter::repeat_n;

use arrow::array::{ArrayRef, UInt32Array, new_empty_array};
use arrow::compute::take;
use serde::{Deserialize, Serialize};

use super::state_files::{RunPart, RunSource, StateFiles};
use crate::error::Result;
use crate::message::{Batch, portable};
use crate::operator::KeyedState;
use crate::plan::{Distribution, JobGraph};
use crate::runtime::result_partition::partition;
use crate::state::{ListedRows, StateHistory, hashes_of, list_tables};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct TaskState {
    /// Rows to import, as lists of tables. They are the unkeyed tables, or all of a checkpoint that has no
    /// runs.
    pub tables: Vec<Vec<Batch>>,
    /// The runs that the task takes over as they are, from the oldest on.
    pub runs: Vec<RunPart<RunSource>>,
    /// Runs that the task must read through and rewrite, in place of those.
    pub migration: Option<Migration>,
    pub history: Option<StateHistory>,
}

/// Stored state whose columns, keys or timers do not fit the operator as it is now.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Migration {
    /// The runs of each old task.
    pub runs: Vec<Vec<RunPart<RunSource>>>,
    /// For each old table, a batch that has its types, and the length of its prefix.
    pub tables: Vec<(Batch, usize)>,
    pub columns: ColumnSources,
}

/// For each table of an operator, where each of its columns comes from.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ColumnSources(pub Vec<Vec<ColumnSource>>);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum ColumnSource {
    /// A column of the stored table with the same index.
    Stored(usize),
    /// A value for every row. It is empty if the stored table has no rows.
    Constant(#[serde(with = "portable")] ArrayRef),
}

impl ColumnSources {
    /// Whether each table starts with the same `width` columns as before, or is empty.
    pub fn keep_leading(&self, width: usize) -> bool {
        let is_kept = |(index, source): (usize, &ColumnSource)| match source {
            ColumnSource::Stored(old) => *old == index,
            ColumnSource::Constant(value) => value.is_empty(),
        };
        self.0.iter().all(|sources| sources.iter().take(width).enumerate().all(is_kept))
    }

    /// Rearranges stored tables. One that is missing counts as empty.
    pub fn apply(&self, tables: &[Batch]) -> Result<Vec<Batch>> {
        let table = |(index, sources): (usize, &Vec<ColumnSource>)| {
            let len = tables.get(index).map_or(0, |table| table.len);
            let column = |source: &ColumnSource| match source {
                ColumnSource::Stored(column) => Ok(tables[index].columns[*column].clone()),
                ColumnSource::Constant(value) if len == 0 => Ok(new_empty_array(value.data_type())),
                ColumnSource::Constant(value) => {
                    take(value, &UInt32Array::from_iter_values(repeat_n(0, len)), None)
                }
            };
            let columns = sources.iter().map(column).collect::<Result<_, _>>()?;
            let changes = tables.get(index).and_then(|table| table.changes.clone());
            Ok(Batch { changes, ..Batch::new(columns, len) })
        };
        self.0.iter().enumerate().map(table).collect()
    }
}

/// Divides the rows of the table with this `index` among the tasks of a stage, in the way that their input is
/// divided. `old` is the task that stored them.
pub(super) fn redistribute(
    graph: &JobGraph,
    stage: usize,
    old: usize,
    index: usize,
    table: &Batch,
) -> Result<Vec<Vec<u32>>> {
    let (tasks, inputs) =
        (graph.stages[stage].parallelism, || graph.edges.iter().filter(|edge| edge.to == stage));
    // The tables belong to the ports in turn.
    let port = index % inputs().map(|edge| edge.port + 1).max().unwrap_or(1);
    let whole = |gets: &dyn Fn(usize) -> bool| {
        (0..tasks).map(|task| if gets(task) { (0..table.len as u32).collect() } else { Vec::new() }).collect()
    };
    match inputs().find(|edge| edge.port == port).map(|edge| &edge.distribution) {
        Some(Distribution::Broadcast) => Ok(whole(&|_| old == 0)),
        Some(Distribution::Hash(keys)) if tasks > 1 => {
            partition(table, &Vec::from_iter(0..keys.len()), tasks)
        }
        _ => Ok(whole(&|task| task == old % tasks)),
    }
}

/// Whether each key's state is in the task that owns the key's hash.
pub(super) fn is_hashed(graph: &JobGraph, stage: usize) -> bool {
    let mut inputs = graph.edges.iter().filter(|edge| edge.to == stage);
    inputs.all(|edge| matches!(edge.distribution, Distribution::Hash(_)))
}

impl TaskState {
    /// Loads the share into the operator of a stage's `task`. This call blocks.
    pub fn load(
        self,
        state: &mut KeyedState,
        graph: &JobGraph,
        (stage, task): (usize, usize),
        files: &StateFiles,
    ) -> Result<()> {
        let open = |runs: &[RunPart<RunSource>], keeps| {
            runs.iter().map(|run| files.open(run, keeps)).collect::<Result<Vec<_>>>()
        };
        let hashes = if is_hashed(graph, stage) {
            hashes_of(task, graph.stages[stage].parallelism)
        } else {
            hashes_of(0, 1)
        };
        state.adopt(open(&self.runs, true)?, hashes, self.history);
        for tables in self.tables {
            state.restore(tables.into_iter().map(ListedRows::new).collect())?;
        }
        let Some(Migration { runs, tables, columns }) = self.migration else { return Ok(()) };
        let types = |table: &Batch| table.columns.iter().map(|column| column.data_type().clone()).collect();
        let tables = Vec::from_iter(tables.iter().map(|(table, prefix)| (types(table), *prefix)));
        for (old, runs) in runs.iter().enumerate() {
            list_tables(&open(runs, false)?, &tables, |piece| {
                let (tables, mut origins): (Vec<_>, Vec<_>) =
                    piece.into_iter().map(|table| (table.rows, table.origins)).unzip();
                let share = |(index, rows): (usize, Batch)| {
                    let own = redistribute(graph, stage, old, index, &rows)?.swap_remove(task);
                    let origins = origins.get_mut(index).map(std::mem::take).unwrap_or_default();
                    ListedRows { rows, origins }.take(&own)
                };
                state.restore(
                    columns.apply(&tables)?.into_iter().enumerate().map(share).collect::<Result<_>>()?,
                )
            })?;
        }
        Ok(())
    }
}
