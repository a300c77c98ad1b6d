//! Holds all rows until the input ends, for `ORDER BY` without a limit and for results without updates.

use arrow::datatypes::DataType;
use async_trait::async_trait;

use super::OperatorOutput;
use super::keyed::{AT_END, KeyedFactory, KeyedOperator};
use crate::error::Result;
use crate::message::{Batch, MAX_WATERMARK, MIN_WATERMARK};
use crate::state::{KeyedRows, StateKeys, StateRows, StateSchema, StateWriter, TableKey, no_extra};

/// Applies a changelog, and when it ends emits the rows that are left, as inserts.
///
/// If the input has only inserts, each row is followed by the number of its batch, so that the
/// [`Sort`](super::Sort) after it can keep equal rows in order of arrival.
#[derive(Clone, Debug)]
pub(crate) struct Materialize {
    pub types: Vec<DataType>,
    /// The columns by which a retraction finds its row. It is `None` if the input has only inserts.
    pub retraction_key: Option<Vec<usize>>,
    /// The columns that its input is hashed by.
    pub key: Vec<usize>,
}

struct MaterializeOperator {
    rows: KeyedRows,
    numbers_batches: bool,
}

impl KeyedFactory for Materialize {
    fn schema(&self) -> Result<StateSchema> {
        let Some(retraction_key) = &self.retraction_key else {
            return Ok(StateSchema::of_batches(&self.types));
        };
        let (key, place) = match self.key.is_empty() {
            true => (retraction_key, TableKey::Columns(retraction_key.clone())),
            false => (&self.key, TableKey::Prefix),
        };
        Ok(StateSchema::new(&self.types, key, None).table(place, &[&self.types]))
    }

    fn build(&self) -> Result<Box<dyn KeyedOperator>> {
        let rows = KeyedRows::new(&self.types, self.retraction_key.as_deref(), None)?;
        Ok(Box::new(MaterializeOperator { rows, numbers_batches: self.retraction_key.is_none() }))
    }
}

#[async_trait]
impl KeyedOperator for MaterializeOperator {
    async fn process(
        &mut self,
        _: usize,
        batch: Batch,
        ids: &[u32],
        keys: &mut StateKeys,
        out: &mut OperatorOutput<'_>,
    ) -> Result<()> {
        self.rows.stage(&batch)?;
        for (row, &key) in ids.iter().enumerate() {
            if batch.change(row).adds() {
                self.rows.insert(key, row);
            } else if self.rows.retract(row, keys).is_none() {
                out.stray(row);
            }
        }
        self.rows.store.sweep()
    }

    async fn advance_watermark(
        &mut self,
        watermark: i64,
        keys: &mut StateKeys,
        out: &mut OperatorOutput<'_>,
    ) -> Result<i64> {
        if watermark < MAX_WATERMARK {
            return Ok(MIN_WATERMARK);
        }
        let ids = self.rows.store.ids();
        for ids in self.rows.store.batches(&ids) {
            let rows = self.rows.take(ids, self.numbers_batches, keys)?;
            out.push(rows).await?;
        }
        Ok(MAX_WATERMARK)
    }

    fn due(&self, _: u32) -> Option<i64> {
        Some(AT_END)
    }

    fn is_empty(&self, id: u32) -> bool {
        self.rows.is_empty(id)
    }

    fn state_bytes(&self) -> usize {
        self.rows.size()
    }

    fn export(&mut self, ids: &[u32], state: &mut StateWriter) -> Result<()> {
        self.rows.export(&self.rows.of_all(ids), (state, 0), no_extra)
    }

    fn import(&mut self, _: usize, state: StateRows, keys: &mut StateKeys) -> Result<()> {
        self.rows.import(&state, keys).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use arrow::compute::SortOptions;
    use arrow::datatypes::DataType::{Int64, Utf8};

    use super::*;
    use crate::algebra::SortKey;
    use crate::operator::Sort;
    use crate::operator::harness::{OperatorHarness, batch, cells, changelog, cut, fold, for_seeds, table};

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
        })
        .followed_by(Sort {
            types: types.to_vec(),
            order: vec![by(1, true)],
            has_batch_numbers: false,
        });
        rows.process(0, table(&types, "a 1; b NULL; c 3"));
        rows.process(0, table(&types, "-U a 1; +U a 3; d 9; -D z 0")).advance(100);
        rows.expect("").advance(MAX_WATERMARK);
        rows.expect("d 9; c 3; a 3; b NULL");
        assert_eq!(rows.stray_retractions, 1);
    }

    #[test]
    fn equal_rows_keep_their_order_however_much_is_spilled() {
        for_seeds(12, |rng| {
            let (types, log) = ([Int64, Int64], changelog(rng, &[9, 1000], 300, false));
            let sort = Sort { types: types.to_vec(), order: vec![by(0, false)], has_batch_numbers: true };
            let mut rows = OperatorHarness::new(Materialize {
                types: types.to_vec(),
                retraction_key: None,
                key: Vec::new(),
            })
            .followed_by(sort);
            for piece in cut(rng, &log) {
                rows.process(0, batch(&types, piece)).disturb(rng);
            }
            let mut sorted = log.clone();
            sorted.sort_by_key(|(_, row)| row[0]);
            let lines = cells(&batch(&types, &sorted)).into_iter().map(|cells| cells.join(" "));
            rows.advance(MAX_WATERMARK);
            rows.expect(&lines.collect::<Vec<_>>().join("; "));
        });
    }

    #[test]
    fn any_changelog_is_materialized() {
        for_seeds(50, |rng| {
            let (types, log) = ([Int64, Int64], changelog(rng, &[3, 4], 100, true));
            let mut rows = OperatorHarness::new(Materialize {
                types: types.to_vec(),
                retraction_key: Some(vec![0, 1]),
                key: vec![1],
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
