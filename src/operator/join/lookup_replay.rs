//! Makes a lookup join safe for retractions. The operator stores the rows that each input row produced, so a
//! retraction takes back exactly those, even if the external table has changed since.

use std::time::Duration;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int32Type};

use crate::error::Result;
use crate::message::Batch;
use crate::operator::{Operator, OperatorFactory, OperatorOutput};
use crate::state::{RowCodec, RowStore, RowsByKey, TtlTracker, get_or_grow, occupied_bytes};

/// Follows a [`LookupJoin`](super::LookupJoin) whose input is updating, and removes its last column.
///
/// That column holds the number of consecutive rows that came from the same left row. It is 0 for a row that
/// matched nothing in an inner join. Such a row is stored but not emitted, so that its retraction is not
/// mistaken for an early one.
#[derive(Clone, Debug)]
pub(crate) struct LookupReplay {
    pub types: Vec<DataType>,
    /// The columns by which a retraction finds its left row.
    pub retraction_key: Vec<usize>,
    pub ttl: Option<Duration>,
}

struct LookupReplayOperator {
    plan: LookupReplay,
    codec: RowCodec,
    rows: RowStore,
    counts: Vec<i32>,
    by_retraction_key: RowsByKey,
    expiry: TtlTracker,
}

impl OperatorFactory for LookupReplay {
    fn build(&self) -> Result<Box<dyn Operator>> {
        Ok(Box::new(LookupReplayOperator {
            plan: self.clone(),
            codec: RowCodec::of(&self.types, &self.retraction_key)?,
            rows: RowStore::new(&self.types),
            counts: Vec::new(),
            by_retraction_key: RowsByKey::default(),
            expiry: TtlTracker::new(self.ttl),
        }))
    }
}

impl Operator for LookupReplayOperator {
    fn process(&mut self, _: usize, batch: Batch, out: &mut OperatorOutput) -> Result<()> {
        let retraction_keys = self.codec.encode(&batch.select(&self.plan.retraction_key))?;
        let last = batch.columns.len() - 1;
        let counts = batch.columns[last].as_primitive::<Int32Type>();
        self.rows.stage_batch(batch.columns.clone(), batch.len);
        let (mut ids, mut changes) = (Vec::new(), Vec::new());
        for row in 0..batch.len {
            let retraction_key = retraction_keys.row(row);
            if batch.change(row).adds() {
                let id = self.rows.keep(row);
                *get_or_grow(&mut self.counts, id, 0) = counts.value(row);
                self.by_retraction_key.insert(retraction_key, id);
                self.expiry.touch(id);
                ids.extend((counts.value(row) > 0).then_some(id));
            } else if let Some(count) =
                self.by_retraction_key.latest(retraction_key).map(|id| self.counts[id as usize])
            {
                for id in (0..count.max(1)).map_while(|_| self.by_retraction_key.pop(retraction_key)) {
                    self.rows.remove(id);
                    ids.extend((count > 0).then_some(id));
                }
            } else {
                out.stray(row);
            }
            changes.resize(ids.len(), batch.change(row));
        }
        out.push(Batch::with_changes(self.rows.gather(&ids, 0..last)?, changes));
        self.rows.sweep()
    }

    fn needs_ticks(&self) -> bool {
        self.expiry.is_enabled()
    }

    fn tick(&mut self, now: i64, _: &mut OperatorOutput) -> Result<()> {
        for id in self.expiry.tick(now) {
            if self.by_retraction_key.contains(id) {
                self.by_retraction_key.remove(id);
                self.rows.remove(id);
            }
        }
        self.rows.sweep()
    }

    fn state_bytes(&self) -> usize {
        self.rows.size() + occupied_bytes(&self.counts) + self.by_retraction_key.size() + self.expiry.size()
    }

    fn snapshot(&mut self) -> Result<Vec<Batch>> {
        let ids = self.rows.ids();
        let columns = self.plan.retraction_key.iter().copied().chain(0..self.plan.types.len());
        Ok(vec![Batch::new(self.rows.gather(&ids, columns)?, ids.len())])
    }

    fn restore(&mut self, mut tables: Vec<Batch>) -> Result<()> {
        tables[0].columns.drain(..self.plan.retraction_key.len());
        self.process(0, tables.remove(0), &mut OperatorOutput::default())
    }
}
