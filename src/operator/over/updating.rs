//! `OVER` on a stream that is not ordered by time, where any new row can change the results of other rows.
//!
//! The operator keeps all rows. At each flush it recomputes every partition that has had input, and emits the
//! difference from what it emitted before.

use super::OverAggregate;
use crate::error::Result;
use crate::message::{Batch, Change, MAX_WATERMARK};
use crate::operator::{BATCH_ROWS, Operator, OperatorFactory, OperatorOutput};
use crate::state::{
    EmittedRows, KeyInterner, RetractionIndex, RowCodec, RowStore, TtlTracker, get_or_grow, occupied_bytes,
};

#[derive(Debug)]
pub(crate) struct UpdatingOver {
    /// The aggregate that recomputes a partition. Its `streams` must be false.
    pub over: OverAggregate,
    /// If rows can be retracted, the columns in which a retraction equals its row.
    pub retraction_key: Option<Vec<usize>>,
}

struct UpdatingOverOperator {
    over: OverAggregate,
    key_codec: RowCodec,
    result_codec: RowCodec,
    rows: RowStore,
    retraction_index: Option<RetractionIndex>,
    /// For each row id, whether the row has been retracted since the last flush.
    retracted: Vec<bool>,
    emitted: EmittedRows,
    keys: KeyInterner,
    /// For each key, its rows in order of arrival.
    partitions: Vec<Vec<u32>>,
    touched: Vec<u32>,
    expiry: TtlTracker,
}

impl OperatorFactory for UpdatingOver {
    fn build(&self) -> Result<Box<dyn Operator>> {
        let over = &self.over;
        Ok(Box::new(UpdatingOverOperator {
            over: OverAggregate { ttl: None, ..over.clone() },
            key_codec: RowCodec::new(over.types[..over.keys].to_vec())?,
            result_codec: RowCodec::new(over.calls.iter().map(|call| call.ty.arrow()))?,
            rows: RowStore::new(&over.types),
            retraction_index: RetractionIndex::new(&over.types, self.retraction_key.as_deref())?,
            retracted: Vec::new(),
            emitted: EmittedRows::default(),
            keys: KeyInterner::default(),
            partitions: Vec::new(),
            touched: Vec::new(),
            expiry: TtlTracker::new(over.ttl),
        }))
    }
}

impl UpdatingOverOperator {
    /// Applies a batch to the stored rows, and returns the ids of the rows that it added.
    fn apply(&mut self, batch: &Batch, out: &mut OperatorOutput) -> Result<Vec<u32>> {
        let keys = self.key_codec.encode(&batch.columns[..self.over.keys])?;
        let retraction_keys = self
            .retraction_index
            .as_ref()
            .map(|retraction_index| retraction_index.encode(&batch.columns))
            .transpose()?;
        let mut retraction_index = self.retraction_index.as_mut().zip(retraction_keys);
        self.rows.stage_batch(batch.columns.clone(), batch.len);
        let mut added = Vec::new();
        for row in 0..batch.len {
            let (key, _) = self.keys.insert(keys.row(row));
            let partition = get_or_grow(&mut self.partitions, key, Vec::new());
            self.touched.push(key);
            self.expiry.touch(key);
            if batch.change(row).adds() {
                let id = self.rows.keep(row);
                *get_or_grow(&mut self.retracted, id, false) = false;
                retraction_index.iter_mut().for_each(|(retraction_index, rows)| {
                    _ = retraction_index.groups.insert(rows.row(row), id)
                });
                partition.push(id);
                added.push(id);
            } else if let Some(id) = retraction_index
                .as_mut()
                .and_then(|(retraction_index, rows)| retraction_index.groups.pop(rows.row(row)))
            {
                self.retracted[id as usize] = true;
            } else {
                out.stray(row);
            }
        }
        self.rows.sweep()?;
        Ok(added)
    }

    /// Computes the encoded result of each row in `ids`, which must consist of whole partitions.
    fn compute(&self, ids: &[u32]) -> Result<Vec<Vec<u8>>> {
        let (mut over, mut out) = (self.over.build()?, OperatorOutput::default());
        over.process(0, Batch::new(self.rows.gather_all(ids)?, ids.len()), &mut out)?;
        over.advance_watermark(MAX_WATERMARK, &mut out)?;
        let mut results = Vec::with_capacity(ids.len());
        for batch in out.batches {
            let encoded = self.result_codec.encode(&batch.columns[self.over.types.len()..])?;
            results.extend((0..batch.len).map(|row| encoded.row(row).to_vec()));
        }
        Ok(results)
    }

    fn table<'a>(
        &self,
        ids: &[u32],
        results: impl Iterator<Item = &'a [u8]>,
        changes: Vec<Change>,
    ) -> Result<Batch> {
        Ok(Batch::with_changes(
            [self.rows.gather_all(ids)?, self.result_codec.decode(results)?].concat(),
            changes,
        ))
    }
}

impl Operator for UpdatingOverOperator {
    fn process(&mut self, _: usize, batch: Batch, out: &mut OperatorOutput) -> Result<()> {
        self.apply(&batch, out).map(drop)
    }

    fn flush(&mut self, out: &mut OperatorOutput) -> Result<()> {
        let (mut present, mut changes) = (Vec::new(), Vec::new());
        self.touched.sort_unstable();
        self.touched.dedup();
        for key in self.touched.drain(..) {
            let partition = &mut self.partitions[key as usize];
            for id in partition.extract_if(.., |id| self.retracted[*id as usize]).collect::<Vec<_>>() {
                changes.extend(self.emitted.take(id).map(|old| (Change::Delete, id, old)));
                self.rows.remove(id);
            }
            if partition.is_empty() {
                self.keys.remove(key);
            }
            present.extend_from_slice(partition);
        }
        let results = if present.is_empty() { Vec::new() } else { self.compute(&present)? };
        for (id, new) in present.into_iter().zip(results) {
            if self.emitted.get(id) != Some(&new[..]) {
                let old = self.emitted.take(id);
                self.emitted.set(id, &new);
                match old {
                    Some(old) => {
                        changes.extend([(Change::UpdateBefore, id, old), (Change::UpdateAfter, id, new)])
                    }
                    None => changes.push((Change::Insert, id, new)),
                }
            }
        }
        for changes in changes.chunks(BATCH_ROWS) {
            let (kinds, ids): (Vec<Change>, Vec<u32>) =
                changes.iter().map(|change| (change.0, change.1)).unzip();
            out.push(self.table(&ids, changes.iter().map(|change| &change.2[..]), kinds)?);
        }
        self.rows.sweep()
    }

    fn needs_ticks(&self) -> bool {
        self.expiry.is_enabled()
    }

    /// Drops the state of expired partitions. Their rows stay in the result.
    fn tick(&mut self, now: i64, out: &mut OperatorOutput) -> Result<()> {
        self.flush(out)?;
        for key in self.expiry.tick(now) {
            for id in std::mem::take(&mut self.partitions[key as usize]) {
                self.retraction_index
                    .iter_mut()
                    .for_each(|retraction_index| _ = retraction_index.groups.remove(id));
                self.emitted.take(id);
                self.rows.remove(id);
            }
            self.keys.remove(key);
        }
        self.rows.sweep()
    }

    fn state_bytes(&self) -> usize {
        let partitions = self.keys.size() + occupied_bytes(&self.partitions) + self.expiry.size();
        self.rows.size()
            + self.retraction_index.as_ref().map_or(0, RetractionIndex::size)
            + self.emitted.size()
            + partitions
    }

    /// Returns the rows with their results, as they were last emitted.
    fn snapshot(&mut self) -> Result<Vec<Batch>> {
        let ids = self.rows.ids();
        let emitted = ids.iter().filter_map(|&id| self.emitted.get(id));
        Ok(vec![self.table(&ids, emitted, vec![Change::Insert; ids.len()])?])
    }

    fn restore(&mut self, mut tables: Vec<Batch>) -> Result<()> {
        let emitted = self.result_codec.encode(&tables[0].columns.split_off(self.over.types.len()))?;
        for (row, id) in self.apply(&tables[0], &mut OperatorOutput::default())?.into_iter().enumerate() {
            self.emitted.set(id, emitted.row(row));
        }
        Ok(())
    }
}
