//! Holds rows back until their order is certain: `ORDER BY` without a limit.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;

use super::time::{Timers, complete_through, lateness, millis};
use super::{BATCH_ROWS, Operator, OperatorFactory, OperatorOutput};
use crate::error::Result;
use crate::message::{Batch, MAX_WATERMARK, MIN_WATERMARK};
use crate::state::{RetractionIndex, RowCodec, RowStore};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SortKey {
    pub column: usize,
    pub options: SortOptions,
}

impl SortKey {
    /// Encodes the columns of `order`, given the types of all columns.
    pub fn codec(order: &[Self], types: &[DataType]) -> Result<RowCodec> {
        RowCodec::sorted(order.iter().map(|key| (types[key.column].clone(), key.options)))
    }
}

/// Applies a changelog, and when it ends emits the rows that are left, as inserts.
///
/// Rows that `order` does not tell apart stay in order of arrival.
#[derive(Clone, Debug)]
pub(crate) struct Materialize {
    pub types: Vec<DataType>,
    /// The columns by which a retraction names its row, unless there are only inserts.
    pub retraction_key: Option<Vec<usize>>,
    /// The columns that its input is hashed by.
    pub key: Vec<usize>,
    pub order: Vec<SortKey>,
}

/// Sorts a stream of inserts whose first sort key is its event time, ascending.
///
/// A row is late if a row of its time, or of a later one, has been emitted.
#[derive(Clone, Debug)]
pub(crate) struct TimeSort {
    pub types: Vec<DataType>,
    pub order: Vec<SortKey>,
}

impl OperatorFactory for Materialize {
    fn build(&self) -> Result<Box<dyn Operator>> {
        let retraction_index = RetractionIndex::new(&self.types, self.retraction_key.as_deref())?;
        Ok(Box::new(MaterializeOperator {
            sorter: SortBuffer::new(&self.types, &self.order)?,
            retraction_index,
            key: self.key.clone(),
        }))
    }
}

impl OperatorFactory for TimeSort {
    fn build(&self) -> Result<Box<dyn Operator>> {
        let sorter = SortBuffer::new(&self.types, &self.order)?;
        Ok(Box::new(TimeSortOperator { sorter, waiting: Timers::default(), emitted: MIN_WATERMARK }))
    }
}

struct SortBuffer {
    rows: RowStore,
    columns: Vec<usize>,
    codec: RowCodec,
}

impl SortBuffer {
    fn new(types: &[DataType], order: &[SortKey]) -> Result<Self> {
        let columns = order.iter().map(|key| key.column).collect();
        Ok(Self { rows: RowStore::new(types), columns, codec: SortKey::codec(order, types)? })
    }

    /// Emits the given rows in order, and forgets them.
    fn release(&mut self, ids: &[u32], out: &mut OperatorOutput) -> Result<()> {
        let encode = |ids| self.codec.encode(&self.rows.gather(ids, self.columns.iter().copied())?);
        let keys = ids.chunks(BATCH_ROWS).map(encode).collect::<Result<Vec<_>>>()?;
        let key = |index: usize| keys[index / BATCH_ROWS].row(index % BATCH_ROWS);
        let mut sorted: Vec<_> = ids
            .iter()
            .enumerate()
            .map(|(index, &id)| (key(index), self.rows.arrival_order(id), id))
            .collect();
        sorted.sort_unstable();
        for piece in sorted.chunks(BATCH_ROWS) {
            let ids: Vec<u32> = piece.iter().map(|&(.., id)| id).collect();
            out.push(Batch::new(self.rows.gather_all(&ids)?, ids.len()));
            ids.iter().for_each(|&id| self.rows.remove(id));
            self.rows.sweep()?;
        }
        Ok(())
    }

    fn snapshot(&self) -> Result<Batch> {
        let ids = self.rows.ids();
        Ok(Batch::new(self.rows.gather_all(&ids)?, ids.len()))
    }
}

struct MaterializeOperator {
    sorter: SortBuffer,
    retraction_index: Option<RetractionIndex>,
    key: Vec<usize>,
}

impl Operator for MaterializeOperator {
    fn process(&mut self, _: usize, batch: Batch, out: &mut OperatorOutput) -> Result<()> {
        let rows = &mut self.sorter.rows;
        rows.stage_batch(batch.columns.clone(), batch.len);
        let Some(retraction_index) = &mut self.retraction_index else {
            (0..batch.len).for_each(|row| _ = rows.keep(row));
            return rows.sweep();
        };
        let encoded = retraction_index.encode(&batch.columns)?;
        for row in 0..batch.len {
            if batch.change(row).adds() {
                retraction_index.groups.insert(encoded.row(row), rows.keep(row));
            } else if let Some(id) = retraction_index.groups.pop(encoded.row(row)) {
                rows.remove(id);
            } else {
                out.stray(row);
            }
        }
        rows.sweep()
    }

    fn advance_watermark(&mut self, watermark: i64, out: &mut OperatorOutput) -> Result<i64> {
        if watermark < MAX_WATERMARK {
            return Ok(MIN_WATERMARK);
        }
        self.retraction_index = None;
        self.sorter.release(&self.sorter.rows.ids(), out)?;
        Ok(MAX_WATERMARK)
    }

    fn state_bytes(&self) -> usize {
        self.sorter.rows.size() + self.retraction_index.as_ref().map_or(0, RetractionIndex::size)
    }

    fn snapshot(&mut self) -> Result<Vec<Batch>> {
        let rows = self.sorter.snapshot()?;
        Ok(vec![Batch::new([rows.select(&self.key), rows.columns].concat(), rows.len)])
    }

    fn restore(&mut self, mut tables: Vec<Batch>) -> Result<()> {
        tables[0].columns.drain(..self.key.len());
        self.process(0, tables.remove(0), &mut OperatorOutput::default())
    }
}

struct TimeSortOperator {
    sorter: SortBuffer,
    waiting: Timers,
    /// The time of the last row emitted.
    emitted: i64,
}

impl Operator for TimeSortOperator {
    fn process(&mut self, _: usize, batch: Batch, out: &mut OperatorOutput) -> Result<()> {
        let times = millis(&batch.columns[self.sorter.columns[0]])?;
        self.sorter.rows.stage_batch(batch.columns, batch.len);
        for (row, &time) in times.values().iter().enumerate() {
            if time > self.emitted {
                self.waiting.set(time, self.sorter.rows.keep(row));
            } else {
                out.late(1, lateness(self.emitted, time));
            }
        }
        self.sorter.rows.sweep()
    }

    fn advance_watermark(&mut self, watermark: i64, out: &mut OperatorOutput) -> Result<i64> {
        let passed = complete_through(watermark);
        let mut ids = Vec::new();
        while let Some((time, id)) = self.waiting.pop(passed) {
            self.emitted = time;
            ids.push(id);
        }
        self.sorter.release(&ids, out)?;
        Ok(passed)
    }

    fn state_bytes(&self) -> usize {
        self.sorter.rows.size() + self.waiting.size()
    }

    fn snapshot(&mut self) -> Result<Vec<Batch>> {
        let emitted: ArrayRef = Arc::new(Int64Array::from(vec![self.emitted]));
        Ok(vec![self.sorter.snapshot()?, Batch::new(vec![emitted], 1)])
    }

    fn restore(&mut self, mut tables: Vec<Batch>) -> Result<()> {
        self.emitted = millis(&tables[1].columns[0])?.values().iter().copied().fold(self.emitted, i64::max);
        self.process(0, tables.remove(0), &mut OperatorOutput::default())
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::DataType::{Int64, Utf8};

    use super::*;
    use crate::operator::harness::{OperatorHarness, batch, changelog, cut, fold, for_seeds, table};

    fn by(column: usize, descending: bool) -> SortKey {
        SortKey { column, options: SortOptions { descending, nulls_first: !descending } }
    }

    #[test]
    fn the_rows_that_are_left_come_in_order_at_the_end() {
        let types = [Utf8, Int64];
        let mut rows = OperatorHarness::new(Materialize {
            types: types.to_vec(),
            retraction_key: Some(vec![0, 1]),
            key: Vec::new(),
            order: vec![by(1, true)],
        });
        rows.process(0, table(&types, "a 1; b NULL; c 3"));
        rows.process(0, table(&types, "-U a 1; +U a 3; d 9; -D z 0")).advance(100);
        rows.expect("").advance(MAX_WATERMARK);
        rows.expect("d 9; c 3; a 3; b NULL");
        assert_eq!(rows.stray_retractions, 1);
    }

    #[test]
    fn any_changelog_is_materialized() {
        for_seeds(50, |rng| {
            let (types, log) = ([Int64, Int64], changelog(rng, &[3, 4], 100, true));
            let mut rows = OperatorHarness::new(Materialize {
                types: types.to_vec(),
                retraction_key: Some(vec![0, 1]),
                key: vec![1],
                order: Vec::new(),
            })
            .keyed_by(&[1]);
            for piece in cut(rng, &log) {
                rows.process(0, batch(&types, piece)).disturb(rng);
            }
            rows.advance(MAX_WATERMARK);
            assert_eq!(rows.expect_result(fold(&log)).retractions, 0);
        });
    }

    #[test]
    fn a_stream_is_sorted_as_the_watermark_passes() {
        let types = [Int64, Utf8];
        let mut sort =
            OperatorHarness::new(TimeSort { types: types.to_vec(), order: vec![by(0, false), by(1, true)] });
        assert_eq!(sort.process(0, table(&types, "20 a; 10 a; 30 a; 10 b")).advance(20), 19);
        sort.expect("10 b; 10 a").restart(1);
        sort.process(0, table(&types, "20 b; 7 late; 15 a")).advance(MAX_WATERMARK);
        sort.expect("15 a; 20 b; 20 a; 30 a");
        assert_eq!((sort.late_rows, sort.lateness, sort.state_rows()), (1, 4, 1));
    }
}
