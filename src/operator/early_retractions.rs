//! Buffers a retraction that arrives before its row, until the row arrives and the two cancel.
//!
//! The splits of a change stream are read in parallel, so an update in one split can overtake the snapshot
//! row in another. An aggregate simply counts such a retraction negatively. An operator that keeps whole rows
//! cannot do that, so the planner wraps it in this one.
//!
//! ```text
//! -D (1, a)    the inner operator has no such row, so the retraction is buffered
//! +I (1, a)    cancels the buffered retraction, and never reaches the inner operator
//! ```

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{AsArray, BooleanArray};
use arrow::datatypes::{DataType, Int32Type};
use hashbrown::HashMap;

use super::{Operator, OperatorFactory, OperatorOutput};
use crate::error::Result;
use crate::message::{Batch, MAX_WATERMARK};
use crate::state::RowCodec;

type WaitingRow = Box<[u8]>;

/// Wraps an operator so that it tolerates early retractions. The snapshot consists of the tables of `inner`,
/// followed by one table of buffered retractions for each input.
pub(crate) struct EarlyRetractions {
    /// The wrapped operator. It must report each retraction whose row it lacks with
    /// [`OperatorOutput::stray`].
    pub inner: Arc<dyn OperatorFactory>,
    pub inputs: Vec<RetractingInput>,
    pub ttl: Option<Duration>,
}

/// Describes one input of the wrapped operator.
#[derive(Clone)]
pub(crate) struct RetractingInput {
    pub types: Vec<DataType>,
    /// The columns that the input is hashed by.
    pub key: Vec<usize>,
    /// The columns by which a retraction finds its row.
    pub retraction_key: Vec<usize>,
    /// If one retraction can take back several consecutive rows, the column that holds their number.
    pub run_length: Option<usize>,
}

struct WaitingRetractions {
    input: RetractingInput,
    retraction_key_codec: RowCodec,
    row_codec: RowCodec,
    /// For each retraction key, the encoded retraction and how many times it has arrived.
    rows: HashMap<WaitingRow, (WaitingRow, usize)>,
    bytes: usize,
}

struct EarlyRetractionsOperator {
    inner: Box<dyn Operator>,
    ports: Vec<WaitingRetractions>,
    ttl: Option<i64>,
    started: Option<i64>,
    /// Whether retractions are still buffered. That stops once rows can have expired, because a missing row
    /// then need not be one that is yet to arrive.
    is_waiting: bool,
}

impl OperatorFactory for EarlyRetractions {
    fn build(&self) -> Result<Box<dyn Operator>> {
        let port = |input: &RetractingInput| {
            Ok(WaitingRetractions {
                input: input.clone(),
                retraction_key_codec: RowCodec::of(&input.types, &input.retraction_key)?,
                row_codec: RowCodec::new(input.types.clone())?,
                rows: HashMap::new(),
                bytes: 0,
            })
        };
        Ok(Box::new(EarlyRetractionsOperator {
            inner: self.inner.build()?,
            ports: self.inputs.iter().map(port).collect::<Result<_>>()?,
            ttl: self.ttl.map(|ttl| ttl.as_millis() as i64),
            started: None,
            is_waiting: true,
        }))
    }
}

impl WaitingRetractions {
    fn keep(&mut self, retractions: &Batch) -> Result<()> {
        let retraction_keys =
            self.retraction_key_codec.encode(&retractions.select(&self.input.retraction_key))?;
        let rows = self.row_codec.encode(&retractions.columns)?;
        for (retraction_key, row) in (0..retractions.len).map(|row| (retraction_keys.row(row), rows.row(row)))
        {
            let (_, count) = self.rows.entry(retraction_key.into()).or_insert_with(|| {
                self.bytes += retraction_key.len() + row.len();
                (row.into(), 0)
            });
            *count += 1;
        }
        Ok(())
    }

    /// Removes one buffered retraction with this key, and returns whether there was one.
    fn take(&mut self, retraction_key: &[u8]) -> bool {
        let Some((row, count)) = self.rows.get_mut(retraction_key) else { return false };
        *count -= 1;
        if *count == 0 {
            self.bytes -= retraction_key.len() + row.len();
            self.rows.remove(retraction_key);
        }
        true
    }

    /// Drops the rows whose retractions have already arrived.
    fn cancel(&mut self, batch: Batch) -> Result<Batch> {
        if self.rows.is_empty() {
            return Ok(batch);
        }
        let retraction_keys = self.retraction_key_codec.encode(&batch.select(&self.input.retraction_key))?;
        let lengths = self.input.run_length.map(|column| batch.columns[column].as_primitive::<Int32Type>());
        let mut keep = Vec::with_capacity(batch.len);
        while keep.len() < batch.len {
            let row = keep.len();
            let end = row + lengths.map_or(1, |lengths| lengths.value(row).max(1) as usize);
            let is_cancelled = batch.change(row).adds() && self.take(retraction_keys.row(row));
            keep.resize(end.min(batch.len), !is_cancelled);
        }
        batch.filter(&BooleanArray::from(keep))
    }
}

impl EarlyRetractionsOperator {
    /// Passes a batch to the inner operator, and returns the retractions whose rows it did not find.
    fn process_inner(&mut self, port: usize, batch: Batch, out: &mut OperatorOutput) -> Result<Batch> {
        let earlier = std::mem::take(&mut out.strays);
        if batch.len > 0 {
            self.inner.process(port, batch.clone(), out)?;
        }
        batch.take(&std::mem::replace(&mut out.strays, earlier))
    }

    /// Discards the buffered retractions, counts them as stray, and buffers no more.
    fn stop_waiting(&mut self, out: &mut OperatorOutput) {
        self.is_waiting = false;
        for port in &mut self.ports {
            let rows = std::mem::take(&mut port.rows);
            out.stray_retractions += rows.into_values().map(|(_, count)| count as u64).sum::<u64>();
            port.bytes = 0;
        }
    }
}

impl Operator for EarlyRetractionsOperator {
    fn process(&mut self, port: usize, batch: Batch, out: &mut OperatorOutput) -> Result<()> {
        if !self.is_waiting {
            return self.inner.process(port, batch, out);
        }
        let (batch, counted) = (self.ports[port].cancel(batch)?, out.stray_retractions);
        let strays = self.process_inner(port, batch, out)?;
        if strays.len > 0 {
            // Their rows may have come later in the same batch, so the retractions get a second try.
            let strays = self.process_inner(port, strays, out)?;
            self.ports[port].keep(&strays)?;
        }
        out.stray_retractions = counted;
        Ok(())
    }

    fn flush(&mut self, out: &mut OperatorOutput) -> Result<()> {
        self.inner.flush(out)
    }

    fn advance_watermark(&mut self, watermark: i64, out: &mut OperatorOutput) -> Result<i64> {
        if watermark == MAX_WATERMARK {
            self.stop_waiting(out);
        }
        self.inner.advance_watermark(watermark, out)
    }

    fn needs_ticks(&self) -> bool {
        self.inner.needs_ticks()
    }

    fn tick(&mut self, now: i64, out: &mut OperatorOutput) -> Result<()> {
        let age = now - *self.started.get_or_insert(now);
        if self.inner.needs_ticks() && self.ttl.is_some_and(|ttl| age >= ttl) {
            self.stop_waiting(out);
        }
        self.inner.tick(now, out)
    }

    fn state_bytes(&self) -> usize {
        let port = |port: &WaitingRetractions| port.rows.allocation_size() + port.bytes;
        self.inner.state_bytes() + self.ports.iter().map(port).sum::<usize>()
    }

    fn snapshot(&mut self) -> Result<Vec<Batch>> {
        let mut tables = self.inner.snapshot()?;
        for WaitingRetractions { input, row_codec, rows, .. } in &self.ports {
            let rows = || rows.values().flat_map(|(row, count)| std::iter::repeat_n(&**row, *count));
            let rows = Batch::new(row_codec.decode(rows())?, rows().count());
            tables.push(Batch::new([rows.select(&input.key), rows.columns].concat(), rows.len));
        }
        Ok(tables)
    }

    fn restore(&mut self, mut tables: Vec<Batch>) -> Result<()> {
        let own = tables.split_off(tables.len() - self.ports.len());
        for (port, mut table) in self.ports.iter_mut().zip(own) {
            table.columns.drain(..port.input.key.len());
            port.keep(&table)?;
        }
        self.inner.restore(tables)
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::DataType::{Int32, Int64};
    use rand::seq::SliceRandom;

    use super::*;
    use crate::operator::harness::{ModelRow, OperatorHarness, batch, changelog, cut, for_seeds, table};
    use crate::operator::{LookupReplay, Materialize};

    #[test]
    fn changes_in_any_order_leave_the_same_rows() {
        for_seeds(50, |rng| {
            let (types, retraction_key) = (vec![Int64, Int64], vec![0, 1]);
            let inner = Materialize {
                types: types.clone(),
                retraction_key: Some(retraction_key.clone()),
                key: vec![0],
                order: Vec::new(),
            };
            let inputs = vec![RetractingInput {
                types: types.clone(),
                key: vec![0],
                retraction_key,
                run_length: None,
            }];
            let mut rows =
                OperatorHarness::new(EarlyRetractions { inner: Arc::new(inner), inputs, ttl: None })
                    .keyed_by(&[0]);
            let (mut log, mut expected) = (changelog(rng, &[4, 3], 100, true), Vec::<ModelRow>::new());
            for (change, row) in &log {
                match expected.iter().position(|other| other == row) {
                    Some(index) if !change.adds() => drop(expected.remove(index)),
                    _ => expected.push(row.clone()),
                }
            }
            log.shuffle(rng);
            for piece in cut(rng, &log) {
                rows.process(0, batch(&types, piece)).disturb(rng);
            }
            rows.advance(MAX_WATERMARK);
            assert_eq!(rows.expect_result(expected).stray_retractions, 0);
        });
    }

    #[test]
    fn an_early_retraction_cancels_all_that_its_row_finds_in_a_lookup() {
        let types = vec![Int64, Int64, Int32];
        let inner = Arc::new(LookupReplay { types: types.clone(), retraction_key: vec![0], ttl: None });
        let inputs = vec![RetractingInput {
            types: types.clone(),
            key: vec![0],
            retraction_key: vec![0],
            run_length: Some(2),
        }];
        let mut rows = OperatorHarness::new(EarlyRetractions { inner, inputs, ttl: None });
        rows.process(0, table(&types, "-D 1 NULL 0; 2 NULL 0; -D 2 NULL 0"));
        rows.process(0, table(&types, "1 10 2; 1 11 2; 1 12 1; 2 20 1")).expect("+I 1 12; +I 2 20");
    }
}
