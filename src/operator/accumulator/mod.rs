//! The running state of aggregate calls, in vectors that group ids index.
//!
//! Every accumulator can give its state as a column, a *partial*, and add one to itself. Partials
//! are what crosses the exchange, what sliding windows add and subtract, and what snapshots hold.

mod collection;
mod distinct;
mod finalizer;
mod min_max;
mod sum;
mod total;
mod values;

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, NullArray, new_empty_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Int64Type};

use self::collection::{BestValue, SortedValues, ValueLog, ValueSequence};
use self::distinct::DistinctAccumulator;
use self::finalizer::Finalizer;
use self::total::CountAccumulator;
use self::values::ValuesAccumulator;
use crate::error::{Error, Result};
use crate::function::{AggregateCall, AggregateFunction, Expr};
use crate::message::Batch;

/// Adds a row to a group `weight` times. A weight of 0 asks for the group's result instead.
#[derive(Clone, Copy, Debug)]
pub(super) struct GroupUpdate {
    pub group: u32,
    pub row: u32,
    pub weight: i64,
}

impl GroupUpdate {
    pub fn read(group: u32) -> Self {
        Self { group, row: 0, weight: 0 }
    }

    /// Adds the first row to the first group, the second to the second, and so on.
    pub fn each(groups: impl IntoIterator<Item = u32>, weight: i64) -> Vec<Self> {
        groups.into_iter().zip(0..).map(|(group, row)| Self { group, row, weight }).collect()
    }

    /// Applies a row of a batch, which may be a retraction.
    pub fn change(group: u32, batch: &Batch, row: usize) -> Self {
        Self { group, row: row as u32, weight: batch.change(row).weight() }
    }
}

trait Accumulator: Send {
    /// Makes room for more groups or, with 0, forgets all.
    fn resize(&mut self, groups: usize);

    /// Takes the steps in order, and returns a result for each that reads.
    fn run(&mut self, values: &ArrayRef, steps: &[GroupUpdate]) -> Result<ArrayRef>;

    /// Adds or subtracts partials, which the steps' rows index.
    fn merge(&mut self, partials: &ArrayRef, steps: &[GroupUpdate]) -> Result<()> {
        let (values, steps) = values::unpack(partials, steps);
        self.run(&values, &steps).map(drop)
    }

    fn partial(&self, groups: &[u32]) -> Result<ArrayRef>;

    fn clear(&mut self, groups: &[u32]);

    /// Whether all that was added to a group has been retracted, and nothing else has.
    fn is_empty(&self, group: u32) -> bool;

    fn size(&self) -> usize;
}

/// What the accumulators must be prepared for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum RetractionMode {
    Inserts,
    Retractions,
    /// Retractions of rows that only a later merge will meet.
    Deltas,
}

/// The accumulators of some calls, whose values, frequencies and filters are columns.
pub(super) struct Accumulators {
    rows: CountAccumulator,
    calls: Vec<CallAccumulator>,
}

struct CallAccumulator {
    accumulator: Box<dyn Accumulator>,
    value: Option<usize>,
    filter: Option<usize>,
    frequency: Option<usize>,
    skips_nulls: bool,
    /// An empty column of the value's type.
    nothing: ArrayRef,
}

impl Accumulators {
    pub fn new(calls: &[AggregateCall], retraction_mode: RetractionMode) -> Result<Self> {
        use AggregateFunction::{ArrayAgg, Lag, Percentile, SingleValue};
        let call = |call: &AggregateCall| {
            let ty = call.args.first().map_or(DataType::Null, |value| value.ty.arrow());
            Ok(CallAccumulator {
                accumulator: accumulator(call, &ty, retraction_mode)?,
                value: call.args.first().and_then(Expr::as_column),
                filter: call.filter.as_ref().and_then(Expr::as_column),
                frequency: call.args.get(2).filter(|_| call.function == Percentile).and_then(Expr::as_column),
                skips_nulls: !matches!(call.function, ArrayAgg | SingleValue | Lag),
                nothing: new_empty_array(&ty),
            })
        };
        Ok(Self { rows: CountAccumulator::default(), calls: calls.iter().map(call).collect::<Result<_>>()? })
    }

    fn all(&mut self) -> impl Iterator<Item = &mut dyn Accumulator> {
        let calls = self.calls.iter_mut().map(|call| call.accumulator.as_mut() as &mut dyn Accumulator);
        [&mut self.rows as &mut dyn Accumulator].into_iter().chain(calls)
    }

    pub fn size(&self) -> usize {
        self.rows.size() + self.calls.iter().map(|call| call.accumulator.size()).sum::<usize>()
    }

    /// The number of columns in a partial.
    pub fn width(&self) -> usize {
        1 + self.calls.len()
    }

    /// The rows added to a group, less those retracted.
    pub fn rows(&self, group: u32) -> i64 {
        self.rows.get(group)
    }

    /// Whether a group can be forgotten. One without rows cannot if an update has come before the row
    /// that it changes.
    pub fn is_empty(&self, group: u32) -> bool {
        self.rows.is_empty(group) && self.calls.iter().all(|call| call.accumulator.is_empty(group))
    }

    pub fn resize(&mut self, groups: usize) {
        self.all().for_each(|accumulator| accumulator.resize(groups));
    }

    /// Takes the steps in order. Each call gives a column, with a row for each step that reads.
    pub fn run(&mut self, columns: &[ArrayRef], steps: &[GroupUpdate]) -> Result<Vec<ArrayRef>> {
        self.rows.run(&(Arc::new(NullArray::new(0)) as ArrayRef), steps)?;
        let run = |call: &mut CallAccumulator| {
            let steps = call.select(columns, steps);
            call.accumulator.run(call.value.map_or(&call.nothing, |value| &columns[value]), &steps)
        };
        self.calls.iter_mut().map(run).collect()
    }

    pub fn evaluate(&mut self, groups: &[u32]) -> Result<Vec<ArrayRef>> {
        let steps: Vec<GroupUpdate> = groups.iter().map(|&group| GroupUpdate::read(group)).collect();
        self.calls.iter_mut().map(|call| call.accumulator.run(&call.nothing, &steps)).collect()
    }

    /// The first column counts the rows.
    pub fn partial(&mut self, groups: &[u32]) -> Result<Vec<ArrayRef>> {
        self.all().map(|accumulator| accumulator.partial(groups)).collect()
    }

    /// Adds or subtracts the partials that `columns` starts with.
    pub fn merge(&mut self, columns: &[ArrayRef], steps: &[GroupUpdate]) -> Result<()> {
        self.all().zip(columns).try_for_each(|(accumulator, partials)| accumulator.merge(partials, steps))
    }

    pub fn clear(&mut self, groups: &[u32]) {
        self.all().for_each(|accumulator| accumulator.clear(groups));
    }
}

impl CallAccumulator {
    /// The steps that concern this call.
    fn select<'a>(&self, columns: &[ArrayRef], steps: &'a [GroupUpdate]) -> Cow<'a, [GroupUpdate]> {
        let present =
            self.value.filter(|_| self.skips_nulls).and_then(|value| columns[value].logical_nulls());
        let passed = self.filter.map(|filter| columns[filter].as_boolean()).map(|filter| {
            NullBuffer::new(filter.nulls().map_or(filter.values().clone(), |n| filter.values() & n.inner()))
        });
        let mut steps = Cow::Borrowed(steps);
        if let Some(kept) =
            NullBuffer::union(present.as_ref(), passed.as_ref()).filter(|k| k.null_count() > 0)
        {
            // Without a branch, which the data would make unpredictable.
            let (mut selected, mut len) = (steps.to_vec(), 0);
            for step in steps.iter() {
                selected[len] = *step;
                len += usize::from(step.weight == 0 || kept.is_valid(step.row as usize));
            }
            selected.truncate(len);
            steps = Cow::Owned(selected);
        }
        if let Some(frequencies) = self.frequency.map(|column| columns[column].as_primitive::<Int64Type>()) {
            steps.to_mut().retain_mut(|step| {
                let row = step.row as usize;
                let counts = step.weight != 0 && frequencies.is_valid(row) && frequencies.value(row) > 0;
                step.weight *= if counts { frequencies.value(row) } else { 1 };
                counts || step.weight == 0
            });
        }
        steps
    }
}

fn accumulator(
    call: &AggregateCall,
    ty: &DataType,
    retraction_mode: RetractionMode,
) -> Result<Box<dyn Accumulator>> {
    use AggregateFunction::*;
    let only_inserts = retraction_mode == RetractionMode::Inserts;
    let best = |wins| ValuesAccumulator::boxed(BestValue::new(wins), ty, Finalizer::First);
    let sorted = |finalizer| ValuesAccumulator::boxed(SortedValues::default(), ty, finalizer);
    let in_arrival_order = |finalizer| match retraction_mode {
        RetractionMode::Retractions => ValuesAccumulator::boxed(ValueSequence::default(), ty, finalizer),
        RetractionMode::Inserts | RetractionMode::Deltas => {
            ValuesAccumulator::boxed(ValueLog::of_last(usize::MAX), ty, finalizer)
        }
    };
    let plain = match call.function {
        Count => Box::new(CountAccumulator::default()),
        Sum | Sum0 | Avg => total::accumulator(call.function, ty, call.ty.arrow()),
        VarPop | VarSamp | StddevPop | StddevSamp => total::spread(call.function, call.ty.arrow()),
        Min if only_inserts => {
            min_max::accumulator::<false>(ty).map_or_else(|| best(|new, old| new < old), Ok)?
        }
        Max if only_inserts => {
            min_max::accumulator::<true>(ty).map_or_else(|| best(|new, old| new > old), Ok)?
        }
        FirstValue if only_inserts => best(|_, _| false)?,
        LastValue if only_inserts => best(|_, _| true)?,
        Min => sorted(Finalizer::First)?,
        Max => sorted(Finalizer::Last)?,
        SingleValue => sorted(Finalizer::Single)?,
        Collect => sorted(Finalizer::multiset(call)?)?,
        Percentile => sorted(Finalizer::percentile(call)?)?,
        JsonObjectAgg => sorted(Finalizer::JsonObject)?,
        FirstValue => in_arrival_order(Finalizer::First)?,
        LastValue => in_arrival_order(Finalizer::Last)?,
        ArrayAgg => in_arrival_order(Finalizer::Array)?,
        ListAgg => in_arrival_order(Finalizer::joined(call)?)?,
        JsonArrayAgg => in_arrival_order(Finalizer::JsonArray)?,
        Lag if only_inserts => {
            let offset = call.args[1].as_i64().unwrap_or(1) as usize;
            ValuesAccumulator::boxed(ValueLog::of_last(offset + 1), ty, Finalizer::First)?
        }
        // These are computed from a row's position, in `over/position.rs`.
        CumeDist | DenseRank | Lag | Lead | Ntile | PercentRank | Rank | RowNumber => {
            return Err(Error::internal(format!("{} has no accumulator", call.function)));
        }
    };
    Ok(if call.distinct { Box::new(DistinctAccumulator::new(ty, plain)?) } else { plain })
}
