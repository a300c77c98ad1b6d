//! Holds all rows until the input ends, for `ORDER BY` without a limit and for results without updates.

use arrow::datatypes::DataType;

use super::sort::SortBuffer;
use super::{Operator, OperatorFactory, OperatorOutput};
use crate::algebra::SortKey;
use crate::error::Result;
use crate::message::{Batch, MAX_WATERMARK, MIN_WATERMARK};
use crate::state::RetractionIndex;

/// Applies a changelog, and when it ends emits the rows that are left, as inserts.
///
/// Rows that `order` does not tell apart stay in order of arrival.
#[derive(Clone, Debug)]
pub(crate) struct Materialize {
    pub types: Vec<DataType>,
    /// The columns by which a retraction finds its row. It is `None` if the input has only inserts.
    pub retraction_key: Option<Vec<usize>>,
    /// The columns that its input is hashed by.
    pub key: Vec<usize>,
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

#[cfg(test)]
mod tests {
    use arrow::compute::SortOptions;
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
}
