//! The lookup join, which queries an external table for the distinct keys of each batch.

use std::sync::Arc;

use arrow::array::{AsArray, Int32Array, UInt32Array, new_empty_array};
use arrow::compute::take;
use arrow::datatypes::UInt32Type;
use async_trait::async_trait;

use crate::error::{Error, Result};
use crate::function::{Evaluator, Expr};
use crate::message::{Batch, Lookup, LookupFactory, rows_per_batch, widest_row};
use crate::operator::{Operator, OperatorFactory, OperatorOutput};
use crate::state::{KeyInterner, MemoryReservation, RowCodec};

/// Emits its input rows in order, once for each match, with the `added` columns appended.
///
/// It keeps no state, so it cannot know what the row of a retraction once matched. If the input is
/// `updating`, it pads the rows that have no match, and appends the count column that
/// [`LookupReplay`](super::LookupReplay) needs to complete the retractions.
#[derive(Clone)]
pub(crate) struct LookupJoin {
    pub table: LookupFactory,
    pub keys: Vec<Expr>,
    /// The rest of the join condition. Like `added`, it reads an input row's columns followed by those of a
    /// row that the lookup found.
    pub residual: Option<Expr>,
    pub added: Vec<Expr>,
    /// Whether a row without a match is kept, padded with NULLs.
    pub outer: bool,
    pub updating: bool,
}

struct LookupJoinOperator {
    join: LookupJoin,
    table: Box<dyn Lookup>,
    keys: Evaluator,
    codec: RowCodec,
    residual: Option<Evaluator>,
    added: Evaluator,
    has_asked: bool,
    /// Counts the table's cache.
    memory: MemoryReservation,
}

struct PendingLookup {
    rows: Batch,
    keys: Batch,
    /// For each row, the index of its key in `keys`. It is `None` for a retraction or a key with a NULL.
    key_of: Vec<Option<u32>>,
}

impl OperatorFactory for LookupJoin {
    fn build(&self) -> Result<Box<dyn Operator>> {
        Ok(Box::new(LookupJoinOperator {
            join: self.clone(),
            table: (self.table)()?,
            keys: Evaluator::new(&self.keys)?,
            codec: RowCodec::new(self.keys.iter().map(|key| key.ty.arrow()))?,
            residual: self.residual.clone().map(|residual| Evaluator::new(&[residual])).transpose()?,
            added: Evaluator::new(&self.added)?,
            has_asked: false,
            memory: MemoryReservation::default(),
        }))
    }
}

impl LookupJoinOperator {
    fn prepare_lookup(&self, rows: Batch) -> Result<PendingLookup> {
        let keys = Batch::new(self.keys.evaluate(&rows)?, rows.len);
        let (encoded, mut known, mut firsts) =
            (self.codec.encode(&keys.columns)?, KeyInterner::default(), Vec::new());
        let key_of = (0..rows.len).map(|row| {
            (rows.change(row).adds() && keys.columns.iter().all(|column| column.is_valid(row))).then(|| {
                let (id, is_new) = known.insert(encoded.row(row));
                firsts.extend(is_new.then_some(row as u32));
                id
            })
        });
        let key_of = key_of.collect();
        Ok(PendingLookup { keys: keys.take(&firsts)?, rows, key_of })
    }

    /// Builds the result for a `range` of the input rows, given all of their candidate pairs.
    fn pair(
        &self,
        [rows, found]: [&Batch; 2],
        range: std::ops::Range<u32>,
        [mut ours, theirs]: [Vec<u32>; 2],
    ) -> Result<Batch> {
        let mut pairs =
            Batch::new([rows.take(&ours)?.columns, found.take(&theirs)?.columns].concat(), ours.len());
        if let Some(residual) = &self.residual {
            let verdicts = residual.evaluate(&pairs)?.remove(0);
            let mut each = verdicts.as_boolean().iter();
            ours.retain(|_| each.next() == Some(Some(true)));
            pairs = pairs.filter(verdicts.as_boolean())?;
        }
        let (mut picks, mut matches, mut counts, mut next) = (Vec::new(), Vec::new(), Vec::new(), 0);
        for row in range {
            let count = ours[next..].iter().take_while(|&&other| other == row).count();
            matches.extend((next..next + count).map(|pair| Some(pair as u32)));
            if count == 0 && (self.join.outer || self.join.updating) {
                matches.push(None);
            }
            counts.resize(matches.len(), count.max(self.join.outer.into()) as i32);
            picks.resize(matches.len(), row);
            next += count;
        }
        let (mut joined, matches) = (rows.take(&picks)?, UInt32Array::from(matches));
        for column in self.added.evaluate(&pairs)? {
            joined.columns.push(take(&column, &matches, None)?);
        }
        if self.join.updating {
            joined.columns.push(Arc::new(Int32Array::from(counts)));
        }
        Ok(joined)
    }
}

#[async_trait]
impl Operator for LookupJoinOperator {
    async fn process(&mut self, _: usize, rows: Batch, out: &mut OperatorOutput<'_>) -> Result<()> {
        let PendingLookup { rows, keys, key_of } = self.prepare_lookup(rows)?;
        let mut by_key = vec![Vec::new(); keys.len];
        self.has_asked = true;
        let mut found = out.collector.wait_for_lookup(self.table.find(keys)).await?;
        self.memory.resize(self.table.size());
        self.memory.check_fits(self.table.size(), "the cache")?;

        // The last column of the response has the index of each row's key.
        let owners = found.columns.pop().ok_or_else(|| Error::internal("an answer names no keys"))?;
        for (row, &key) in (0..).zip(owners.as_primitive::<UInt32Type>().values()) {
            by_key[key as usize].push(row);
        }
        let most = rows_per_batch(widest_row(&rows.columns) + widest_row(&found.columns));
        let (mut start, mut pairs) = (0, [Vec::new(), Vec::new()]);
        for (row, key) in (0..).zip(key_of) {
            let candidates = key.map_or(&[][..], |key| &by_key[key as usize]);
            pairs[0].extend(candidates.iter().map(|_| row));
            pairs[1].extend(candidates);
            if pairs[0].len() >= most || row as usize + 1 == rows.len {
                let joined = self.pair([&rows, &found], start..row + 1, std::mem::take(&mut pairs))?;
                out.push(joined).await?;
                start = row + 1;
            }
        }
        Ok(())
    }

    /// A first lookup without keys reveals a broken table even if no row ever arrives.
    async fn flush(&mut self, out: &mut OperatorOutput<'_>) -> Result<()> {
        if !std::mem::replace(&mut self.has_asked, true) {
            let keys = self.join.keys.iter().map(|key| new_empty_array(&key.ty.arrow())).collect();
            out.collector.wait_for_lookup(self.table.find(Batch::new(keys, 0))).await?;
        }
        Ok(())
    }

    fn set_memory(&mut self, memory: MemoryReservation) {
        self.memory = memory;
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::DataType::{Int32, Int64, UInt32};
    use arrow::datatypes::Int64Type;
    use futures::future::BoxFuture;
    use rand::RngExt;

    use super::*;
    use crate::message::Change;
    use crate::operator::LookupReplay;
    use crate::operator::harness::{ModelRow, OperatorHarness, batch, changelog, cut, for_seeds, output_of};
    use crate::types::Kind;

    /// A table that has other rows each time that it is asked.
    struct Restless(i64);

    fn values(key: i64, version: i64) -> impl Iterator<Item = i64> {
        (0..(key + version) % 3).map(move |row| 10 * version + row)
    }

    impl Lookup for Restless {
        fn find(&mut self, keys: Batch) -> BoxFuture<'_, Result<Batch>> {
            let (keys, version) = (keys.columns[0].as_primitive::<Int64Type>().values(), self.0);
            let rows = |(index, &key)| values(key, version).map(move |value| vec![Some(value), Some(index)]);
            let rows: Vec<_> = (0..).zip(keys).flat_map(rows).map(|row| (Change::Insert, row)).collect();
            self.0 += 1;
            Box::pin(async move { Ok(batch(&[Int64, UInt32], &rows)) })
        }
    }

    #[test]
    fn each_row_that_remains_has_the_matches_of_the_time_when_it_came() {
        for_seeds(50, |rng| {
            let (column, outer) = (|index| Expr::column(index, Kind::BigInt.nullable()), rng.random());
            let (table, keys, added) =
                (Arc::new(|| Ok(Box::new(Restless(0)) as _)), vec![column(0)], vec![column(2)]);
            let mut join =
                LookupJoin { table, keys, residual: None, added, outer, updating: true }.build().unwrap();
            let recall = LookupReplay {
                types: vec![Int64, Int64, Int64, Int32],
                retraction_key: vec![0, 1],
                ttl: None,
            };
            let (mut recall, mut expected) =
                (OperatorHarness::new(recall).keyed_by(&[0, 1]), Vec::<(ModelRow, Vec<ModelRow>)>::new());
            let log = changelog(rng, &[4, 3], 100, true);
            for (version, piece) in (0..).zip(cut(rng, &log)) {
                for rows in output_of(join.as_mut(), batch(&[Int64, Int64], piece)) {
                    recall.process(0, rows).disturb(rng);
                }
                for (change, row) in piece {
                    let mut met: Vec<_> =
                        row[0].into_iter().flat_map(|key| values(key, version)).map(Some).collect();
                    met.extend((outer && met.is_empty()).then_some(None));
                    if !change.adds() {
                        _ = expected
                            .iter()
                            .rposition(|(left, _)| left == row)
                            .map(|last| expected.remove(last));
                    } else {
                        let joined = met.into_iter().map(|value| [&row[..], &[value]].concat());
                        expected.push((row.clone(), joined.collect()));
                    }
                }
            }
            recall.expect_result(expected.into_iter().flat_map(|(_, joined)| joined).collect());
        });
    }
}
