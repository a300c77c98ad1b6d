//! Turns a stream of keyed events, which may be repeated, into a well-formed changelog. The operator keeps
//! the current row of each key, so that every retraction that it emits is a whole row that it emitted before.
//!
//! ```text
//! in           out
//! +U (1, a)    +I (1, a)
//! +U (1, a)    nothing
//! +U (1, b)    -U (1, a), +U (1, b)
//! -D (1, ?)    -D (1, b)
//! ```

use std::time::Duration;

use arrow::array::{Array, LargeBinaryBuilder};
use arrow::datatypes::DataType;
use async_trait::async_trait;

use super::OperatorOutput;
use super::keyed::{KeyedFactory, KeyedOperator};
use super::time::millis;
use crate::error::Result;
use crate::message::{Batch, Change, MIN_WATERMARK, batch_bytes};
use crate::state::{EmittedRows, RowCodec, StateKeys, StateRows, StateSchema, StateWriter, TableKey};

/// An insert or an update-after replaces the row of its key. A delete removes that row, whatever its other
/// columns hold. An update-before is not needed, and is ignored.
#[derive(Clone, Debug)]
pub(crate) struct Normalize {
    pub types: Vec<DataType>,
    pub key: Vec<usize>,
    pub ttl: Option<Duration>,
    /// The event-time column, if a temporal join may follow. That join must know when a delete happened, so
    /// the delete is emitted with the watermark of its split, or with its own time if that is later.
    pub version_time: Option<usize>,
}

struct NormalizeOperator {
    version_time: Option<usize>,
    codec: RowCodec,
    /// The current row of each key.
    rows: EmittedRows,
}

impl KeyedFactory for Normalize {
    fn schema(&self) -> Result<StateSchema> {
        Ok(StateSchema::new(&self.types, &self.key, self.ttl).table(TableKey::Prefix, &[&self.types]))
    }

    fn build(&self) -> Result<Box<dyn KeyedOperator>> {
        let codec = RowCodec::new(self.types.clone())?;
        Ok(Box::new(NormalizeOperator {
            version_time: self.version_time,
            codec,
            rows: EmittedRows::default(),
        }))
    }
}

#[async_trait]
impl KeyedOperator for NormalizeOperator {
    async fn process(
        &mut self,
        _: usize,
        batch: Batch,
        ids: &[u32],
        keys: &mut StateKeys,
        out: &mut OperatorOutput<'_>,
    ) -> Result<()> {
        let rows = self.codec.encode(&batch.columns)?;
        let times = self.version_time.map(|time| millis(&batch.columns[time])).transpose()?;
        let (mut emitted, mut changes, mut watermarks) = (LargeBinaryBuilder::new(), Vec::new(), Vec::new());
        for (row, &id) in ids.iter().enumerate() {
            let change = batch.change(row);
            let (old, new) = (self.rows.get(id), change.adds().then(|| rows.row(row)));
            if change != Change::UpdateBefore && old != new {
                if let Some(old) = old {
                    emitted.append_value(old);
                    changes.push(if new.is_some() { Change::UpdateBefore } else { Change::Delete });
                }
                if let Some(new) = new {
                    emitted.append_value(new);
                    changes.push(if old.is_some() { Change::UpdateAfter } else { Change::Insert });
                    self.rows.set(id, new);
                } else {
                    self.rows.take(id);
                    if let Some(times) = &times {
                        let own = if times.is_valid(row) { times.value(row) } else { MIN_WATERMARK };
                        watermarks.resize(changes.len() - 1, MIN_WATERMARK);
                        watermarks.push(own.max(batch.watermark(row)));
                    }
                }
            }
            new.inspect(|_| keys.stamp(id));
            if emitted.values_slice().len() >= batch_bytes() || row + 1 == batch.len {
                let watermarks = (!watermarks.is_empty()).then(|| {
                    watermarks.resize(changes.len(), MIN_WATERMARK);
                    std::mem::take(&mut watermarks)
                });
                let columns = self.codec.decode(emitted.finish().iter().flatten())?;
                out.push(Batch { watermarks, ..Batch::with_changes(columns, std::mem::take(&mut changes)) })
                    .await?;
            }
        }
        Ok(())
    }

    fn expire(&mut self, ids: &[u32], keys: &mut StateKeys, _: &mut OperatorOutput<'_>) -> Result<()> {
        keys.take_expired(ids).into_iter().for_each(|id| _ = self.rows.take(id));
        Ok(())
    }

    fn is_empty(&self, id: u32) -> bool {
        self.rows.get(id).is_none()
    }

    fn state_bytes(&self) -> usize {
        self.rows.size()
    }

    fn export(&mut self, ids: &[u32], state: &mut StateWriter) -> Result<()> {
        state.write(0, ids, &self.codec.decode(ids.iter().filter_map(|&id| self.rows.get(id)))?)
    }

    fn import(&mut self, _: usize, state: StateRows, keys: &mut StateKeys) -> Result<()> {
        let rows = self.codec.encode(&state.rows.columns)?;
        for (row, &id) in state.keys.iter().enumerate() {
            self.rows.set(id, rows.row(row));
            keys.stamp_if_unstamped(id);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use arrow::datatypes::DataType::Int64;
    use rand::seq::IndexedRandom;

    use super::*;
    use crate::operator::harness::{OperatorHarness, batch, cut, for_seeds, random_row, table};

    const TYPES: [DataType; 2] = [Int64, Int64];

    fn by_first_column(ttl: Option<Duration>) -> OperatorHarness {
        OperatorHarness::new(Normalize { types: TYPES.to_vec(), key: vec![0], ttl, version_time: None })
            .keyed_by(&[0])
    }

    #[test]
    fn repeated_events_change_nothing() {
        let mut rows = by_first_column(Some(Duration::from_millis(100)));
        rows.process(0, table(&TYPES, "1 10; 1 10; -U 1 10; +U 1 11; -U 1 10; +U 1 11; +U 2 20"));
        rows.expect("+I 1 10; -U 1 10; +U 1 11; +I 2 20");
        rows.process(0, table(&TYPES, "-D 1 NULL; -D 1 NULL")).expect("-D 1 11");
        assert_eq!((rows.tick(0).tick(99).state_rows(), rows.tick(200).state_rows()), (1, 0));
    }

    #[test]
    fn each_key_ends_with_its_last_event() {
        for_seeds(50, |rng| {
            let changes = [Change::Insert, Change::UpdateAfter, Change::Delete];
            let log: Vec<_> =
                (0..80).map(|_| (*changes.choose(rng).unwrap(), random_row(rng, &[5, 2]))).collect();
            let mut rows = by_first_column(None);
            for piece in cut(rng, &log) {
                rows.process(0, batch(&TYPES, piece)).disturb(rng);
            }
            let last: BTreeMap<_, _> = log.into_iter().map(|event| (event.1[0], event)).collect();
            rows.expect_result(
                last.into_values().filter(|event| event.0.adds()).map(|event| event.1).collect(),
            );
        });
    }
}
