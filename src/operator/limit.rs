//! `LIMIT` and `OFFSET` without an order, over a stream of inserts. The operator runs as a single task, and
//! its only state is a count of rows. A limit that has an order or takes updates is a `Rank` instead.

use std::sync::Arc;

use arrow::array::{AsArray, UInt64Array};
use arrow::datatypes::{DataType, UInt64Type};
use async_trait::async_trait;

use super::OperatorOutput;
use super::keyed::{KeyedFactory, KeyedOperator};
use crate::error::Result;
use crate::message::{Batch, MAX_WATERMARK};
use crate::state::{StateKeys, StateRows, StateSchema, StateWriter, TableKey};

/// Skips `offset` rows, passes `limit` rows, and then ends its stream, even an endless one.
#[derive(Clone, Debug)]
pub(crate) struct Limit {
    pub offset: u64,
    pub limit: Option<u64>,
}

impl KeyedFactory for Limit {
    fn schema(&self) -> Result<StateSchema> {
        Ok(StateSchema::with_leading_key(&[], None).table(TableKey::Unkeyed, &[&[DataType::UInt64]]))
    }

    fn build(&self) -> Result<Box<dyn KeyedOperator>> {
        let end = self.limit.map_or(u64::MAX, |limit| limit.saturating_add(self.offset));
        Ok(Box::new(LimitOperator { start: self.offset, end, seen: 0 }))
    }
}

struct LimitOperator {
    start: u64,
    end: u64,
    seen: u64,
}

#[async_trait]
impl KeyedOperator for LimitOperator {
    async fn process(
        &mut self,
        _: usize,
        batch: Batch,
        _: &[u32],
        _: &mut StateKeys,
        out: &mut OperatorOutput<'_>,
    ) -> Result<()> {
        let row = |count: u64| count.saturating_sub(self.seen).min(batch.len as u64) as u32;
        let rows: Vec<u32> = (row(self.start)..row(self.end)).collect();
        self.seen += batch.len as u64;
        out.push(if rows.len() == batch.len { batch } else { batch.take(&rows)? }).await?;
        if self.seen >= self.end {
            out.watermark = Some(MAX_WATERMARK);
        }
        Ok(())
    }

    /// Ends the stream if the limit has been reached, which may have happened before a restore.
    async fn advance_watermark(
        &mut self,
        watermark: i64,
        _: &mut StateKeys,
        _: &mut OperatorOutput<'_>,
    ) -> Result<i64> {
        Ok(if self.seen >= self.end { MAX_WATERMARK } else { watermark })
    }

    fn is_empty(&self, _: u32) -> bool {
        true
    }

    fn state_bytes(&self) -> usize {
        0
    }

    fn export(&mut self, _: &[u32], _: &mut StateWriter) -> Result<()> {
        Ok(())
    }

    fn export_unkeyed(&self) -> Vec<Batch> {
        vec![Batch::new(vec![Arc::new(UInt64Array::from(vec![self.seen]))], 1)]
    }

    fn import(&mut self, _: usize, state: StateRows, _: &mut StateKeys) -> Result<()> {
        self.seen += state.rows.columns[0].as_primitive::<UInt64Type>().values().iter().sum::<u64>();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::DataType::Utf8;

    use super::*;
    use crate::operator::harness::{OperatorHarness, table};

    #[test]
    fn the_stream_ends_with_the_last_row_of_the_limit() {
        let mut limit = OperatorHarness::new(Limit { offset: 3, limit: Some(3) });
        limit.process(0, table(&[Utf8], "a; b")).expect("");
        limit.process(0, table(&[Utf8], "c; d")).expect("d").restart(1);
        assert_eq!(limit.watermark, None);
        limit.process(0, table(&[Utf8], "e; f; g")).expect("e; f");
        assert_eq!(limit.watermark, Some(MAX_WATERMARK));
        limit.process(0, table(&[Utf8], "h")).expect("");
    }
}
