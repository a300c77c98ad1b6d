//! Makes a retraction take back what its row met in a lookup, however the table has changed since.

use std::time::Duration;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int32Type};

use crate::error::Result;
use crate::message::Batch;
use crate::operator::{Blueprint, Operator, Output};
use crate::state::{Expiry, Groups, RowCodec, RowStore, grown, occupied};

/// Follows a [`LookupJoin`](super::LookupJoin) of updates, and takes off its last column, which
/// says how many rows the same left row gave. Those come one after another. A row that met
/// nothing in an inner join says 0. It is kept, so that its retraction is not taken for an early one.
#[derive(Clone, Debug)]
pub(crate) struct Recall {
    pub types: Vec<DataType>,
    /// The columns by which a retraction names its left row.
    pub identity: Vec<usize>,
    pub ttl: Option<Duration>,
}

struct Recaller {
    recall: Recall,
    codec: RowCodec,
    rows: RowStore,
    counts: Vec<i32>,
    by_identity: Groups,
    expiry: Expiry,
}

impl Blueprint for Recall {
    fn build(&self) -> Result<Box<dyn Operator>> {
        Ok(Box::new(Recaller {
            recall: self.clone(),
            codec: RowCodec::of(&self.types, &self.identity)?,
            rows: RowStore::new(&self.types),
            counts: Vec::new(),
            by_identity: Groups::default(),
            expiry: Expiry::new(self.ttl),
        }))
    }
}

impl Operator for Recaller {
    fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let identities = self.codec.encode(&batch.select(&self.recall.identity))?;
        let last = batch.columns.len() - 1;
        let counts = batch.columns[last].as_primitive::<Int32Type>();
        self.rows.offer(batch.columns.clone(), batch.len);
        let (mut ids, mut changes) = (Vec::new(), Vec::new());
        for row in 0..batch.len {
            let identity = identities.row(row);
            if batch.change(row).adds() {
                let id = self.rows.keep(row);
                *grown(&mut self.counts, id, 0) = counts.value(row);
                self.by_identity.insert(identity, id);
                self.expiry.touch(id);
                ids.extend((counts.value(row) > 0).then_some(id));
            } else if let Some(count) = self.by_identity.latest(identity).map(|id| self.counts[id as usize]) {
                for id in (0..count.max(1)).map_while(|_| self.by_identity.pop(identity)) {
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
        self.expiry.is_on()
    }

    fn tick(&mut self, now: i64, _: &mut Output) -> Result<()> {
        for id in self.expiry.tick(now) {
            if self.by_identity.contains(id) {
                self.by_identity.remove(id);
                self.rows.remove(id);
            }
        }
        self.rows.sweep()
    }

    fn state_bytes(&self) -> usize {
        self.rows.size() + occupied(&self.counts) + self.by_identity.size() + self.expiry.size()
    }

    fn snapshot(&mut self) -> Result<Vec<Batch>> {
        let ids = self.rows.ids();
        let columns = self.recall.identity.iter().copied().chain(0..self.recall.types.len());
        Ok(vec![Batch::new(self.rows.gather(&ids, columns)?, ids.len())])
    }

    fn restore(&mut self, mut tables: Vec<Batch>) -> Result<()> {
        tables[0].columns.drain(..self.recall.identity.len());
        self.process(0, tables.remove(0), &mut Output::default())
    }
}
