//! The harness for operator tests. It drives operators as tasks would, including spills, snapshots and
//! rescaling, and it generates random changelogs for property tests.
//!
//! Tests write batches as table literals. Rows are separated by newlines or semicolons, and cells by spaces:
//! `"+I 1 a; -D 2 NULL"`. A row without a kind of change is an insert. Times are milliseconds.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, StringArray};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::DataType;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use futures::FutureExt;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::{Keyed, KeyedFactory, KeyedState, Operator, OperatorFactory, OperatorOutput, StateSnapshot};
use crate::error::Result;
use crate::message::{Batch, Change, MAX_BATCH_BYTES, MAX_WATERMARK, with_batch_bytes};
use crate::state::{
    EncodedKeys, ListedRows, MemoryPool, RunSlice, hash_key, hashes_of, list_tables, overlap, task_of,
};

thread_local! {
    /// The memory limit of the harnesses that this thread creates, and the time on their clock.
    static LIMIT: Cell<usize> = const { Cell::new(usize::MAX) };
    static NOW: Cell<i64> = const { Cell::new(0) };
}

/// A row of the reference model that a property test compares with. Every column is a nullable integer.
pub(super) type ModelRow = Vec<Option<i64>>;

const CHANGES: [Change; 4] = [Change::Insert, Change::UpdateBefore, Change::UpdateAfter, Change::Delete];

fn parse(literal: &str) -> Vec<(Change, Vec<String>)> {
    let row = |line: &str| {
        let mut cells: Vec<String> = line.split_whitespace().map(String::from).collect();
        let change = CHANGES.into_iter().find(|change| change.to_string() == cells[0]);
        cells.drain(..usize::from(change.is_some()));
        (change.unwrap_or(Change::Insert), cells)
    };
    literal.split(['\n', ';']).filter(|line| !line.trim().is_empty()).map(row).collect()
}

/// Parses a table literal into a batch.
pub(crate) fn table(types: &[DataType], literal: &str) -> Batch {
    let rows = parse(literal);
    assert!(rows.iter().all(|(_, cells)| cells.len() == types.len()), "a row has a cell for each type");
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let column = |(index, ty): (usize, &DataType)| {
        let cells = rows.iter().map(|(_, cells)| Some(&cells[index]).filter(|cell| *cell != "NULL"));
        let mut column: ArrayRef = Arc::new(cells.collect::<StringArray>());
        if matches!(ty, DataType::Timestamp(..)) {
            column = cast_with_options(&column, &DataType::Int64, &strict).unwrap();
        }
        cast_with_options(&column, ty, &strict).unwrap()
    };
    Batch::with_changes(
        types.iter().enumerate().map(column).collect(),
        rows.iter().map(|row| row.0).collect(),
    )
}

/// Builds a batch from a changelog of model rows.
pub(super) fn batch(types: &[DataType], rows: &[(Change, ModelRow)]) -> Batch {
    let column =
        |(index, ty)| cast(&rows.iter().map(|(_, row)| row[index]).collect::<Int64Array>(), ty).unwrap();
    Batch::with_changes(
        types.iter().enumerate().map(column).collect(),
        rows.iter().map(|row| row.0).collect(),
    )
}

/// Formats each row's cells as a table literal would write them.
pub(crate) fn cells(batch: &Batch) -> Vec<Vec<String>> {
    let mut rows = vec![Vec::new(); batch.len];
    let options = FormatOptions::new().with_null("NULL");
    for column in &batch.columns {
        assert_eq!(column.len(), batch.len);
        let time = matches!(column.data_type(), DataType::Timestamp(..));
        let column = if time { cast(column, &DataType::Int64).unwrap() } else { column.clone() };
        let formatter = ArrayFormatter::try_new(&column, &options).unwrap();
        rows.iter_mut().enumerate().for_each(|(row, cells)| cells.push(formatter.value(row).to_string()));
    }
    rows
}

/// Returns what an operator emits for one batch.
pub(crate) fn output_of(operator: &mut dyn Operator, batch: Batch) -> Vec<Batch> {
    let mut batches = Vec::new();
    operator.process(0, batch, &mut OperatorOutput::new(&mut batches)).now_or_never().unwrap().unwrap();
    batches
}

/// Runs a property once for each seed, and names the seed that breaks it. A third of the seeds have no memory
/// limit, a third spill now and then, and a third spill all state after every batch. Of those with a limit, every
/// other has batches of a few rows.
pub(super) fn for_seeds(seeds: u64, property: impl Fn(&mut StdRng)) {
    for seed in 0..seeds {
        LIMIT.set([usize::MAX, 6_000, 1][seed as usize % 3]);
        let batch_bytes = if seed % 6 < 4 { MAX_BATCH_BYTES } else { 300 };
        let run = with_batch_bytes(batch_bytes, async { property(&mut StdRng::seed_from_u64(seed)) });
        let run = std::panic::AssertUnwindSafe(|| run.now_or_never().unwrap());
        assert!(std::panic::catch_unwind(run).is_ok(), "seed {seed} fails");
    }
}

/// Returns a random row in which each value is in `0..domain`, or occasionally NULL.
pub(super) fn random_row(rng: &mut StdRng, domains: &[i64]) -> ModelRow {
    domains
        .iter()
        .map(|&domain| Some(rng.random_range(0..domain)).filter(|_| rng.random_ratio(7, 8)))
        .collect()
}

/// Returns batches of the rows `0 n n`, for each `n` below 4,000. They all have the same key.
pub(super) fn hot_key(change: Change) -> impl Iterator<Item = Batch> {
    let row = move |n| (change, vec![Some(0), Some(n), Some(n)]);
    let types = [DataType::Int64, DataType::Int64, DataType::Int64];
    (0..20).map(move |piece| batch(&types, &Vec::from_iter((200 * piece..200 * piece + 200).map(row))))
}

/// Returns about `len` changes of [`random_row`]s. With `updating`, some delete or update an existing row.
pub(super) fn changelog(
    rng: &mut StdRng,
    domains: &[i64],
    len: usize,
    updating: bool,
) -> Vec<(Change, ModelRow)> {
    let (mut log, mut present) = (Vec::new(), Vec::<ModelRow>::new());
    while log.len() < len {
        let mut change = Change::Insert;
        if updating && !present.is_empty() && rng.random_ratio(2, 5) {
            let old = present.swap_remove(rng.random_range(0..present.len()));
            if rng.random() {
                log.push((Change::Delete, old));
                continue;
            }
            log.push((Change::UpdateBefore, old));
            change = Change::UpdateAfter;
        }
        present.push(random_row(rng, domains));
        log.push((change, present[present.len() - 1].clone()));
    }
    log
}

/// Applies a changelog, and returns the remaining rows in order of arrival. Among equal rows, a retraction
/// removes the last.
pub(crate) fn fold(log: &[(Change, ModelRow)]) -> Vec<ModelRow> {
    let mut rows: Vec<ModelRow> = Vec::new();
    for (change, row) in log {
        if change.adds() {
            rows.push(row.clone());
        } else {
            rows.remove(rows.iter().rposition(|other| other == row).expect("the row was added"));
        }
    }
    rows
}

/// Cuts a sequence into pieces of random lengths, none empty.
pub(super) fn cut<'a, T>(rng: &mut StdRng, mut rest: &'a [T]) -> Vec<&'a [T]> {
    let longest = [1, 4, 16, 64][rng.random_range(0..4)];
    std::iter::from_fn(|| rest.split_off(..rng.random_range(1..=longest).min(rest.len())))
        .take_while(|piece| !piece.is_empty())
        .collect()
}

/// Runs parallel instances of one operator behind a simulated hash exchange, and records what they emit.
///
/// It panics if an instance retracts a row that was not emitted.
pub(super) struct OperatorHarness {
    factory: Box<dyn OperatorFactory>,
    instances: Vec<Box<dyn Operator>>,
    /// A single operator that takes the output of the instances.
    follower: Option<Box<dyn Operator>>,
    pool: Arc<MemoryPool>,
    restarts: usize,
    /// For each port, the columns that it is hashed by.
    keys: Vec<Vec<usize>>,
    /// The changes since the last `expect`.
    unseen: Vec<(Change, Vec<String>)>,
    result: BTreeMap<Vec<String>, usize>,
    pub retractions: u64,
    pub late_rows: u64,
    pub lateness: i64,
    pub dropped_rows: u64,
    pub stray_retractions: u64,
    /// The last watermark that an instance generated itself.
    pub watermark: Option<i64>,
}

impl OperatorHarness {
    pub fn new(factory: impl KeyedFactory + 'static) -> Self {
        Self::stateless(Keyed::new(factory))
    }

    pub fn stateless(factory: impl OperatorFactory + 'static) -> Self {
        NOW.set(0);
        let mut harness = Self {
            instances: Vec::new(),
            factory: Box::new(factory),
            follower: None,
            pool: MemoryPool::new(LIMIT.get(), Vec::new()),
            restarts: 0,
            keys: Vec::new(),
            unseen: Vec::new(),
            result: BTreeMap::new(),
            retractions: 0,
            late_rows: 0,
            lateness: 0,
            dropped_rows: 0,
            stray_retractions: 0,
            watermark: None,
        };
        harness.instances = vec![harness.build(harness.factory.as_ref())];
        harness
    }

    fn build(&self, factory: &dyn OperatorFactory) -> Box<dyn Operator> {
        let mut operator = factory.build().unwrap();
        operator.set_memory(self.pool.reservation("the operator".to_owned()));
        operator.state().into_iter().for_each(|state| state.set_clock(|| NOW.get()));
        operator
    }

    /// Lifts the seed's memory limit, for an operator to compare another with.
    pub fn without_limit(self) -> Self {
        self.with_limit(usize::MAX)
    }

    pub fn with_limit(mut self, limit: usize) -> Self {
        self.pool = MemoryPool::new(limit, Vec::new());
        self.instances = vec![self.build(self.factory.as_ref())];
        self
    }

    pub fn followed_by(mut self, factory: impl OperatorFactory) -> Self {
        self.follower = Some(self.build(&factory));
        self
    }

    /// Names the columns that the next port is hashed by. Without any, all rows go to one instance.
    pub fn keyed_by(mut self, columns: &[usize]) -> Self {
        self.keys.push(columns.to_vec());
        self
    }

    pub fn process(&mut self, port: usize, batch: Batch) -> &mut Self {
        let (key, tasks) = (self.keys.get(port).cloned().unwrap_or_default(), self.instances.len());
        let mut parts = (0..tasks).map(|task| batch.take(&rows_of(task, tasks, &batch, &key)).unwrap());
        self.call(|operator, out| {
            let part = parts.next().filter(|part| part.len > 0);
            part.map(|part| operator.process(port, part, out).now_or_never().unwrap().unwrap())
        });
        self
    }

    /// Like [`Self::process`], but returns the output of each instance in place of recording it.
    pub fn output_for(&mut self, batch: &Batch) -> Vec<Batch> {
        let (key, tasks) = (&self.keys[0], self.instances.len());
        let output = |(task, operator): (usize, &mut Box<dyn Operator>)| {
            let part =
                Some(batch.take(&rows_of(task, tasks, batch, key)).unwrap()).filter(|part| part.len > 0);
            let mut batches = part.map_or(Vec::new(), |part| output_of(operator.as_mut(), part));
            if let Some(state) = operator.state().filter(|state| state.has_bundle()) {
                state.close_bundle();
                state.flush(&mut OperatorOutput::new(&mut batches)).now_or_never().unwrap().unwrap();
            }
            batches
        };
        self.instances.iter_mut().enumerate().flat_map(output).collect()
    }

    /// Flushes as before a checkpoint.
    pub fn flush(&mut self) -> &mut Self {
        self.call(|operator, _| operator.state().into_iter().for_each(KeyedState::close_bundle));
        self.pause()
    }

    /// Flushes as when no input is ready, so that a bundle may go on waiting.
    pub fn pause(&mut self) -> &mut Self {
        self.call(|operator, out| operator.flush(out).now_or_never().unwrap().unwrap());
        self
    }

    pub fn has_bundle(&mut self) -> bool {
        self.call(|operator, _| operator.state().unwrap().has_bundle()).contains(&true)
    }

    /// Flushes and advances the watermark. Returns the watermark that the next stage would get.
    pub fn advance(&mut self, watermark: i64) -> i64 {
        let advance = |operator: &mut dyn Operator, out: &mut OperatorOutput| {
            operator.advance_watermark(watermark, out).now_or_never().unwrap().unwrap()
        };
        let sent = self.pause().call(advance);
        if let Some(follower) = &mut self.follower {
            let mut batches = Vec::new();
            advance(follower.as_mut(), &mut OperatorOutput::new(&mut batches));
            self.record(batches);
        }
        sent.into_iter().fold(MAX_WATERMARK, i64::min)
    }

    pub fn try_tick(&mut self, now: i64) -> Result<()> {
        NOW.set(now);
        let outcomes = self.call(|operator, out| {
            operator.needs_ticks().then(|| operator.tick(now, out).now_or_never().unwrap())
        });
        outcomes.into_iter().flatten().collect()
    }

    pub fn tick(&mut self, now: i64) -> &mut Self {
        self.try_tick(now).unwrap();
        self
    }

    /// Takes a snapshot of each instance, and also lists its keyed rows.
    fn snapshots(&mut self) -> Vec<(StateSnapshot, Vec<Vec<ListedRows>>)> {
        self.flush().call(|operator, _| {
            let (state, mut pieces) = (operator.state().unwrap(), Vec::new());
            let snapshot = state.snapshot().unwrap();
            let keep = |piece| {
                pieces.push(piece);
                Ok(())
            };
            list_tables(&snapshot.runs, &state.schema.listed_tables(), keep).unwrap();
            (snapshot, pieces)
        })
    }

    /// Takes a snapshot, and redistributes it to `instances` new operators. They mostly take over its runs,
    /// but every third restart copies the rows, as an edit of the job does.
    pub fn restart(&mut self, instances: usize) -> &mut Self {
        let (snapshots, key) = (self.snapshots(), Vec::from_iter(0..self.keys.first().map_or(0, Vec::len)));
        let (instances, copies) =
            if key.is_empty() { (1, false) } else { (instances, self.restarts % 3 == 2) };
        self.restarts += 1;
        self.instances = (0..instances).map(|_| self.build(self.factory.as_ref())).collect();
        for (task, operator) in self.instances.iter_mut().enumerate() {
            let (state, hashes) = (operator.state().unwrap(), hashes_of(task, instances));
            let own = |slice: &RunSlice| {
                Some(RunSlice { hashes: overlap(&slice.hashes, &hashes)?, ..slice.clone() })
            };
            let slices = snapshots.iter().filter(|_| !copies).flat_map(|(snapshot, _)| &snapshot.runs);
            state.adopt(slices.filter_map(own).collect(), hashes.clone(), Some(snapshots[0].0.history));
            let share =
                |table: &ListedRows| table.take(&rows_of(task, instances, &table.rows, &key)).unwrap();
            for (snapshot, pieces) in &snapshots {
                state.restore(snapshot.tables.iter().cloned().map(ListedRows::new).collect()).unwrap();
                for piece in pieces.iter().filter(|_| copies) {
                    state.restore(piece.iter().map(share).collect()).unwrap();
                }
            }
        }
        self
    }

    pub fn restart_with_limit(&mut self, limit: usize) -> &mut Self {
        self.pool = MemoryPool::new(limit, Vec::new());
        self.restart(1)
    }

    /// Sometimes flushes, and more rarely takes a snapshot or restarts with one to three instances.
    pub fn disturb(&mut self, rng: &mut StdRng) -> &mut Self {
        match rng.random_range(0..12) {
            0 => self.restart(rng.random_range(1..=3)),
            1 => {
                self.snapshots();
                self
            }
            2..6 => self.pause(),
            _ => self,
        }
    }

    /// Whether the current seed has a memory limit. A key may then have pages, which are rows of their own.
    pub fn spills() -> bool {
        LIMIT.get() < usize::MAX
    }

    /// Asserts that the operators hold little in memory, if they have a limit.
    #[track_caller]
    pub fn expect_little_memory(&mut self) -> &mut Self {
        self.expect_memory_below(100_000)
    }

    #[track_caller]
    pub fn expect_memory_below(&mut self, most: usize) -> &mut Self {
        let bytes = self.call(|operator, _| operator.state().unwrap().bytes_in_memory());
        assert!(!Self::spills() || bytes.iter().all(|&bytes| bytes < most), "{bytes:?}");
        self
    }

    /// The most that an operator has held, also just before a spill.
    pub fn peak_bytes(&mut self) -> usize {
        self.call(|operator, _| operator.state().unwrap().peak_bytes).into_iter().fold(0, usize::max)
    }

    /// Returns the rows that all changes so far leave, in the order of their texts.
    pub fn result_cells(&self) -> Vec<Vec<String>> {
        self.result.iter().flat_map(|(cells, &count)| vec![cells.clone(); count]).collect()
    }

    /// The number of rows in a snapshot.
    pub fn state_rows(&mut self) -> usize {
        let rows = |(snapshot, pieces): (StateSnapshot, Vec<Vec<ListedRows>>)| {
            snapshot.tables.into_iter().chain(pieces.into_iter().flatten().map(|table| table.rows))
        };
        self.snapshots().into_iter().flat_map(rows).map(|table| table.len).sum()
    }

    /// Flushes, and asserts that exactly these changes, in this order, came since the last call.
    #[track_caller]
    pub fn expect(&mut self, literal: &str) -> &mut Self {
        let format_rows = |rows: Vec<(Change, Vec<String>)>| -> Vec<String> {
            rows.iter().map(|(change, cells)| format!("{change} {}", cells.join(" "))).collect()
        };
        assert_eq!(format_rows(std::mem::take(&mut self.flush().unseen)), format_rows(parse(literal)));
        self
    }

    /// Flushes, and returns the rows that all changes so far leave.
    pub fn result(&mut self) -> Vec<ModelRow> {
        let value = |cell: &String| (cell != "NULL").then(|| cell.parse().expect("an integer"));
        let copies = |(cells, &count): (&Vec<String>, &usize)| vec![cells.iter().map(value).collect(); count];
        self.flush().result.iter().flat_map(copies).collect()
    }

    /// Flushes, and asserts that all changes so far leave exactly these rows, in any order.
    #[track_caller]
    pub fn expect_result(&mut self, mut expected: Vec<ModelRow>) -> &mut Self {
        let mut rows = self.result();
        rows.sort();
        expected.sort();
        assert_eq!(rows, expected, "the operator's rows are on the left");
        self
    }

    fn call<T>(&mut self, mut call: impl FnMut(&mut dyn Operator, &mut OperatorOutput) -> T) -> Vec<T> {
        let mut batches = Vec::new();
        let mut out = OperatorOutput::new(&mut batches);
        let answers = self.instances.iter_mut().map(|operator| call(operator.as_mut(), &mut out)).collect();
        self.late_rows += out.late_rows;
        self.lateness = self.lateness.max(out.lateness);
        self.dropped_rows += out.dropped_rows;
        self.stray_retractions += out.stray_retractions;
        self.watermark = out.watermark.or(self.watermark);
        if let Some(follower) = &mut self.follower {
            batches = batches.into_iter().flat_map(|batch| output_of(follower.as_mut(), batch)).collect();
        }
        self.record(batches);
        answers
    }

    fn record(&mut self, batches: Vec<Batch>) {
        for batch in &batches {
            for (row, cells) in cells(batch).into_iter().enumerate() {
                let change = batch.change(row);
                let count = self.result.entry(cells.clone()).or_default();
                let changed = count.checked_add_signed(change.weight() as isize);
                *count = changed.unwrap_or_else(|| panic!("{change} {cells:?} was never emitted"));
                self.retractions += u64::from(!change.adds());
                self.unseen.push((change, cells));
            }
        }
    }
}

/// The rows that a hash exchange gives to one of `tasks`.
fn rows_of(task: usize, tasks: usize, batch: &Batch, key: &[usize]) -> Vec<u32> {
    let keys = EncodedKeys::new(&batch.select(key), batch.len).unwrap();
    (0..batch.len as u32).filter(|&row| task_of(hash_key(keys.key(row as usize)), tasks) == task).collect()
}
