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

use arrow::array::{Array, BinaryBuilder};
use arrow::datatypes::DataType;

use super::time::millis;
use super::{Operator, OperatorFactory, OperatorOutput};
use crate::error::Result;
use crate::message::{Batch, Change, MIN_WATERMARK};
use crate::state::{KeyInterner, RowCodec, TtlTracker, get_or_grow, occupied_bytes};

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
    normalize: Normalize,
    key_codec: RowCodec,
    row_codec: RowCodec,
    keys: KeyInterner,
    rows: KeyInterner,
    /// For each key id, the id of its current row in `rows`.
    current: Vec<Option<u32>>,
    expiry: TtlTracker,
}

impl OperatorFactory for Normalize {
    fn build(&self) -> Result<Box<dyn Operator>> {
        Ok(Box::new(NormalizeOperator {
            normalize: self.clone(),
            key_codec: RowCodec::of(&self.types, &self.key)?,
            row_codec: RowCodec::new(self.types.clone())?,
            keys: KeyInterner::default(),
            rows: KeyInterner::default(),
            current: Vec::new(),
            expiry: TtlTracker::new(self.ttl),
        }))
    }
}

impl Operator for NormalizeOperator {
    fn process(&mut self, _: usize, batch: Batch, out: &mut OperatorOutput) -> Result<()> {
        let keys = self.key_codec.encode(&batch.select(&self.normalize.key))?;
        let rows = self.row_codec.encode(&batch.columns)?;
        let (mut emitted, mut changes) = (BinaryBuilder::new(), Vec::new());
        let times = self.normalize.version_time.map(|time| millis(&batch.columns[time])).transpose()?;
        let mut watermarks = Vec::new();
        for row in (0..batch.len).filter(|&row| batch.change(row) != Change::UpdateBefore) {
            let (key, _) = self.keys.insert(keys.row(row));
            let new = batch.change(row).adds().then(|| self.rows.insert(rows.row(row)).0);
            let old = std::mem::replace(get_or_grow(&mut self.current, key, None), new);
            if new.is_some() {
                self.expiry.touch(key)
            } else {
                self.keys.remove(key)
            }
            if let Some(old) = old.filter(|_| old != new) {
                emitted.append_value(self.rows.key(old));
                changes.push(if new.is_some() { Change::UpdateBefore } else { Change::Delete });
                self.rows.remove(old);
                if let Some(times) = times.as_ref().filter(|_| new.is_none()) {
                    let own = if times.is_valid(row) { times.value(row) } else { MIN_WATERMARK };
                    watermarks.resize(changes.len() - 1, MIN_WATERMARK);
                    watermarks.push(own.max(batch.watermark(row)));
                }
            }
            if new.is_some() && old != new {
                emitted.append_value(rows.row(row));
                changes.push(if old.is_some() { Change::UpdateAfter } else { Change::Insert });
            }
        }
        let watermarks = (!watermarks.is_empty()).then(|| {
            watermarks.resize(changes.len(), MIN_WATERMARK);
            watermarks
        });
        let columns = self.row_codec.decode(emitted.finish().iter().flatten())?;
        out.push(Batch { watermarks, ..Batch::with_changes(columns, changes) });
        Ok(())
    }

    fn needs_ticks(&self) -> bool {
        self.expiry.is_enabled()
    }

    fn tick(&mut self, now: i64, _: &mut OperatorOutput) -> Result<()> {
        for key in self.expiry.tick(now) {
            self.keys.remove(key);
            self.current[key as usize].take().inspect(|&row| self.rows.remove(row));
        }
        Ok(())
    }

    fn state_bytes(&self) -> usize {
        self.keys.size() + self.rows.size() + occupied_bytes(&self.current) + self.expiry.size()
    }

    fn snapshot(&mut self) -> Result<Vec<Batch>> {
        let columns = self.row_codec.decode(self.rows.ids().map(|row| self.rows.key(row)))?;
        let rows = Batch::new(columns, self.rows.ids().count());
        Ok(vec![Batch::new([rows.select(&self.normalize.key), rows.columns].concat(), rows.len)])
    }

    fn restore(&mut self, tables: Vec<Batch>) -> Result<()> {
        let rows = Batch::new(tables[0].columns[self.normalize.key.len()..].to_vec(), tables[0].len);
        self.process(0, rows, &mut OperatorOutput::default())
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
