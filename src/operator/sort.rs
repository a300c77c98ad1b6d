//! Sorts the rows that come between two watermarks. If they outgrow the memory, sorted runs of them go to the
//! disk, and are merged at the end.
//!
//! The operator follows a [`Materialize`](super::Materialize) or a [`TimeSort`](super::TimeSort), which
//! releases rows only just before a watermark. It therefore holds nothing at a checkpoint.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use arrow::array::Array;
use arrow::compute::interleave;
use arrow::datatypes::DataType;
use async_trait::async_trait;

use super::{Operator, OperatorFactory, OperatorOutput};
use crate::algebra::SortKey;
use crate::error::Result;
use crate::function::bytes_of_rows;
use crate::message::{BATCH_ROWS, Batch, rows_per_batch, widest_row};
use crate::state::{EncodedRows, MemoryReservation, RowCodec, RowStore, Spool, StateKeys};

/// How many runs are merged at once.
const FAN_IN: usize = 32;
/// About how many bytes it takes to sort a row, besides the row itself.
const SORT_BYTES: usize = 64;

impl SortKey {
    /// Makes a codec for the columns of `order`, given the types of all columns. Its bytes compare in that
    /// order.
    pub fn codec(order: &[Self], types: &[DataType]) -> Result<RowCodec> {
        RowCodec::sorted(order.iter().map(|key| (types[key.column].clone(), key.options)))
    }
}

/// Rows that `order` does not tell apart keep their order of arrival.
#[derive(Clone, Debug)]
pub(crate) struct Sort {
    pub types: Vec<DataType>,
    pub order: Vec<SortKey>,
    /// Whether each input row is followed by the number of the batch that it first came in. That number then
    /// breaks ties, and is dropped.
    pub has_batch_numbers: bool,
}

/// Other operators use it too, for the rows of a key that do not fit in memory.
pub(super) struct SortOperator {
    width: usize,
    keys: SortKeys,
    rows: RowStore,
    /// The size of their sort keys, which sorting copies.
    key_bytes: usize,
    /// The sorted runs from the oldest on, each with the number of merges that its rows have been through.
    runs: Vec<(usize, Spool)>,
    /// What is left to pop, once that has begun.
    output: Option<SortedRows>,
    memory: MemoryReservation,
}

enum SortedRows {
    /// The ids of the rows, batch by batch.
    InMemory(std::vec::IntoIter<Vec<u32>>),
    OnDisk(RunMerge),
}

struct SortKeys {
    columns: Vec<usize>,
    codec: RowCodec,
}

impl OperatorFactory for Sort {
    fn build(&self) -> Result<Box<dyn Operator>> {
        let Self { mut types, mut order, has_batch_numbers } = self.clone();
        if has_batch_numbers {
            order.push(SortKey { column: types.len(), options: Default::default() });
            types.push(DataType::Int64);
        }
        let sorter = SortOperator::new(&types, &order, MemoryReservation::default())?;
        Ok(Box::new(SortOperator { width: self.types.len(), ..sorter }))
    }
}

impl SortOperator {
    fn new(types: &[DataType], order: &[SortKey], memory: MemoryReservation) -> Result<Self> {
        let columns = order.iter().map(|key| key.column).collect();
        let keys = SortKeys { columns, codec: SortKey::codec(order, types)? };
        Ok(Self {
            width: types.len(),
            keys,
            rows: RowStore::new(types),
            key_bytes: 0,
            runs: Vec::new(),
            output: None,
            memory,
        })
    }

    /// Makes a sorter that shares the memory limit with a keyed operator.
    pub fn beside(keys: &StateKeys, types: &[DataType], order: &[SortKey]) -> Result<Self> {
        Self::new(types, order, keys.store.pool().reservation(String::new()))
    }

    pub fn push(&mut self, batch: Batch) -> Result<()> {
        self.key_bytes += bytes_of_rows(&batch.select(&self.keys.columns), 0..batch.len);
        self.rows.stage_batch(batch.columns, batch.len);
        (0..batch.len).for_each(|row| _ = self.rows.keep(row));
        let bytes = self.rows.size() + self.key_bytes + SORT_BYTES * self.rows.kept();
        self.memory.resize(bytes);
        if self.memory.should_spill(bytes) { self.spill() } else { Ok(()) }
    }

    /// Returns the next rows in order. No more may be pushed until it has returned `None`.
    pub fn pop(&mut self) -> Result<Option<Batch>> {
        let mut output = match self.output.take() {
            Some(output) => output,
            None if self.runs.is_empty() => {
                let sorted = self.take_sorted()?;
                let batches = self.rows.batches(&sorted).into_iter().map(<[u32]>::to_vec);
                SortedRows::InMemory(Vec::from_iter(batches).into_iter())
            }
            None => {
                self.spill()?;
                SortedRows::OnDisk(RunMerge::new(std::mem::take(&mut self.runs), &self.keys)?)
            }
        };
        let rows = match &mut output {
            SortedRows::InMemory(batches) => match batches.next() {
                Some(ids) => Some(Batch::new(self.rows.gather(&ids, 0..self.width)?, ids.len())),
                None => None,
            },
            SortedRows::OnDisk(merge) => merge.next_batch(&self.keys)?,
        };
        let Some(mut rows) = rows else { return self.release().map(|()| None) };
        rows.columns.truncate(self.width);
        self.output = Some(output);
        Ok(Some(rows))
    }

    /// Returns the ids of the rows in memory, in order, and marks those rows as removed.
    fn take_sorted(&mut self) -> Result<Vec<u32>> {
        let (ids, SortKeys { columns, codec }) = (self.rows.ids(), &self.keys);
        let pieces = self.rows.batches(&ids);
        let encode = |ids: &&[u32]| codec.encode(&self.rows.gather(ids, columns.iter().copied())?);
        let keys = pieces.iter().map(encode).collect::<Result<Vec<_>>>()?;
        let rows = pieces.iter().zip(&keys).flat_map(|(ids, keys)| (0..ids.len()).map(|row| keys.row(row)));
        let mut sorted: Vec<(&[u8], u32)> = rows.zip(0..).collect();
        sorted.sort_unstable();
        ids.iter().for_each(|&id| self.rows.remove(id));
        Ok(sorted.into_iter().map(|(_, index)| ids[index as usize]).collect())
    }

    /// Frees the memory of the rows that were removed.
    fn release(&mut self) -> Result<()> {
        self.key_bytes = 0;
        self.memory.resize(0);
        self.rows.sweep()
    }

    fn spill(&mut self) -> Result<()> {
        let (sorted, mut run) = (self.take_sorted()?, Spool::new(self.memory.pool.clone(), 0));
        // A merge holds a batch of each run, so those batches are small.
        for ids in self.rows.batches(&sorted).into_iter().flat_map(|ids| ids.chunks(ids.len().div_ceil(4))) {
            run.push(Batch::new(self.rows.gather_all(ids)?, ids.len()))?;
        }
        self.release()?;
        self.runs.push((0, run));
        while let Some(start) = self.runs.len().checked_sub(FAN_IN)
            && let level = self.runs[start].0
            && level == self.runs[self.runs.len() - 1].0
        {
            let mut merge = RunMerge::new(self.runs.split_off(start), &self.keys)?;
            let mut run = Spool::new(self.memory.pool.clone(), 0);
            while let Some(rows) = merge.next_batch(&self.keys)? {
                run.push(rows)?;
            }
            self.runs.push((level + 1, run));
        }
        Ok(())
    }
}

#[async_trait]
impl Operator for SortOperator {
    async fn process(&mut self, _: usize, batch: Batch, _: &mut OperatorOutput<'_>) -> Result<()> {
        self.push(batch)
    }

    async fn advance_watermark(&mut self, watermark: i64, out: &mut OperatorOutput<'_>) -> Result<i64> {
        while let Some(rows) = self.pop()? {
            out.push(rows).await?;
        }
        Ok(watermark)
    }

    fn set_memory(&mut self, memory: MemoryReservation) {
        self.memory = memory;
    }
}

/// Merges sorted runs.
struct RunMerge {
    /// Each run, and the batch that was last read from it.
    runs: Vec<(Spool, Option<Batch>)>,
    heads: BinaryHeap<RunHead>,
}

/// The next row of a run. The greatest is the one that comes first.
struct RunHead {
    keys: EncodedRows,
    row: usize,
    len: usize,
    run: usize,
}

impl Ord for RunHead {
    fn cmp(&self, other: &Self) -> Ordering {
        (other.keys.row(other.row), other.run).cmp(&(self.keys.row(self.row), self.run))
    }
}

impl PartialOrd for RunHead {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for RunHead {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for RunHead {}

impl RunMerge {
    fn new(runs: Vec<(usize, Spool)>, keys: &SortKeys) -> Result<Self> {
        let mut merge =
            Self { runs: runs.into_iter().map(|(_, run)| (run, None)).collect(), heads: BinaryHeap::new() };
        (0..merge.runs.len()).try_for_each(|run| merge.read(run, keys)).map(|()| merge)
    }

    fn read(&mut self, run: usize, keys: &SortKeys) -> Result<()> {
        let (spool, current) = &mut self.runs[run];
        if let Some(batch) = spool.pop()? {
            self.heads.push(RunHead {
                keys: keys.codec.encode(&batch.select(&keys.columns))?,
                row: 0,
                len: batch.len,
                run,
            });
            *current = Some(batch);
        }
        Ok(())
    }

    /// Returns the next rows. They end at the latest where the current batch of a run does.
    fn next_batch(&mut self, keys: &SortKeys) -> Result<Option<Batch>> {
        let Some(any) = self.heads.peek().and_then(|head| self.runs[head.run].1.as_ref()) else {
            return Ok(None);
        };
        let sources: Vec<&Batch> = self.runs.iter().map(|(_, batch)| batch.as_ref().unwrap_or(any)).collect();
        let widest = sources.iter().map(|batch| widest_row(&batch.columns)).max();
        let (most, mut picks, mut drained) = (widest.map_or(BATCH_ROWS, rows_per_batch), Vec::new(), None);
        while drained.is_none()
            && picks.len() < most
            && let Some(mut head) = self.heads.peek_mut()
        {
            picks.push((head.run, head.row));
            if head.row + 1 < head.len {
                head.row += 1;
            } else {
                drained = Some(PeekMut::pop(head).run);
            }
        }
        let column = |index: usize| {
            interleave(
                &Vec::from_iter(sources.iter().map(|batch| &*batch.columns[index] as &dyn Array)),
                &picks,
            )
        };
        let rows = Batch::new((0..any.columns.len()).map(column).collect::<Result<_, _>>()?, picks.len());
        drained.map_or(Ok(()), |run| self.read(run, keys)).map(|()| Some(rows))
    }
}
