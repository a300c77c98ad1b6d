//! `ORDER BY` on a stream's time: holds each row until the watermark has passed it.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::DataType;

use super::sort::SortBuffer;
use super::time::{Timers, complete_through, lateness, millis};
use super::{Operator, OperatorFactory, OperatorOutput};
use crate::algebra::SortKey;
use crate::error::Result;
use crate::message::{Batch, MIN_WATERMARK};

/// Sorts a stream of inserts whose first sort key is its event time, ascending.
///
/// A row is late if a row of its time, or of a later one, has been emitted.
#[derive(Clone, Debug)]
pub(crate) struct TimeSort {
    pub types: Vec<DataType>,
    pub order: Vec<SortKey>,
}

impl OperatorFactory for TimeSort {
    fn build(&self) -> Result<Box<dyn Operator>> {
        let sorter = SortBuffer::new(&self.types, &self.order)?;
        Ok(Box::new(TimeSortOperator { sorter, waiting: Timers::default(), emitted: MIN_WATERMARK }))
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
    use arrow::compute::SortOptions;
    use arrow::datatypes::DataType::{Int64, Utf8};

    use super::*;
    use crate::message::MAX_WATERMARK;
    use crate::operator::harness::{OperatorHarness, table};

    fn by(column: usize, descending: bool) -> SortKey {
        SortKey { column, options: SortOptions { descending, nulls_first: !descending } }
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
