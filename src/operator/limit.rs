//! `LIMIT` and `OFFSET` without an order, over a stream of inserts. The operator runs as a single task, and
//! its only state is a count of rows. A limit that has an order or takes updates is a `Rank` instead.

use std::sync::Arc;

use arrow::array::{AsArray, UInt64Array};
use arrow::datatypes::UInt64Type;

use super::{Operator, OperatorFactory, OperatorOutput};
use crate::error::Result;
use crate::message::{Batch, MAX_WATERMARK};

/// Skips `offset` rows, passes `limit` rows, and then ends its stream, even an endless one.
#[derive(Clone, Debug)]
pub(crate) struct Limit {
    pub offset: u64,
    pub limit: Option<u64>,
}

impl OperatorFactory for Limit {
    fn build(&self) -> Result<Box<dyn Operator>> {
        let end = self.limit.map_or(u64::MAX, |limit| limit.saturating_add(self.offset));
        Ok(Box::new(LimitOperator { start: self.offset, end, seen: 0 }))
    }
}

struct LimitOperator {
    start: u64,
    end: u64,
    seen: u64,
}

impl Operator for LimitOperator {
    fn process(&mut self, _: usize, batch: Batch, out: &mut OperatorOutput) -> Result<()> {
        let row = |count: u64| count.saturating_sub(self.seen).min(batch.len as u64) as u32;
        let rows: Vec<u32> = (row(self.start)..row(self.end)).collect();
        self.seen += batch.len as u64;
        out.push(if rows.len() == batch.len { batch } else { batch.take(&rows)? });
        if self.seen >= self.end {
            out.watermark = Some(MAX_WATERMARK);
        }
        Ok(())
    }

    /// Ends the stream if the limit has been reached, which may have happened before a restore.
    fn advance_watermark(&mut self, watermark: i64, _: &mut OperatorOutput) -> Result<i64> {
        Ok(if self.seen >= self.end { MAX_WATERMARK } else { watermark })
    }

    fn snapshot(&mut self) -> Result<Vec<Batch>> {
        Ok(vec![Batch::new(vec![Arc::new(UInt64Array::from(vec![self.seen]))], 1)])
    }

    fn restore(&mut self, tables: Vec<Batch>) -> Result<()> {
        self.seen += tables[0].columns[0].as_primitive::<UInt64Type>().values().iter().sum::<u64>();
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
