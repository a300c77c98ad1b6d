//! [`Batch`], the unit of data that operators take and produce: rows in Arrow columns, each with its kind of
//! [`Change`].

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ListArray, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{FilterBuilder, concat, take};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};

use super::{MIN_WATERMARK, portable};
use crate::error::Result;

/// An operator whose output can outgrow its input starts a new batch at this many rows, or at about
/// [`batch_bytes`].
pub(crate) const BATCH_ROWS: usize = 8192;
pub(crate) const MAX_BATCH_BYTES: usize = 4 << 20;

tokio::task_local! {
    static TASK_BATCH_BYTES: usize;
}

/// About how many bytes a batch of the present task should have at most. It is less where many tasks share little
/// memory.
#[inline]
pub(crate) fn batch_bytes() -> usize {
    TASK_BATCH_BYTES.try_get().unwrap_or(MAX_BATCH_BYTES)
}

/// Sets [`batch_bytes`] for all that a task does.
pub(crate) fn with_batch_bytes<F: Future>(bytes: usize, task: F) -> impl Future<Output = F::Output> {
    TASK_BATCH_BYTES.scope(bytes, task)
}

/// How many rows of this many bytes make a batch.
pub(crate) fn rows_per_batch(width: usize) -> usize {
    (batch_bytes() / width.max(1)).clamp(1, BATCH_ROWS)
}

/// Returns a number of bytes that no row of these columns exceeds.
pub(crate) fn widest_row(columns: &[ArrayRef]) -> usize {
    let longest =
        |offsets: &[i32]| offsets.windows(2).map(|pair| pair[1] - pair[0]).fold(0, i32::max) as usize;
    let list = |offsets: &[i32], items: ArrayRef| {
        let all = items.get_buffer_memory_size();
        longest(offsets).saturating_mul(widest_row(&[items])).min(all)
    };
    let widest = |column: &ArrayRef| match column.data_type() {
        DataType::Utf8 => 4 + longest(column.as_string::<i32>().value_offsets()),
        DataType::Binary => 4 + longest(column.as_binary::<i32>().value_offsets()),
        DataType::List(_) => {
            4 + list(column.as_list::<i32>().offsets(), column.as_list::<i32>().values().clone())
        }
        DataType::Map(..) => 4 + list(column.as_map().offsets(), Arc::new(column.as_map().entries().clone())),
        DataType::Struct(_) => widest_row(column.as_struct().columns()),
        other => other.primitive_width().unwrap_or(1),
    };
    columns.iter().map(widest).sum()
}

/// What a row does to the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Change {
    /// `+I`: a new row.
    Insert,
    /// `-U`: the row as it was before an update.
    UpdateBefore,
    /// `+U`: the row as it is after an update.
    UpdateAfter,
    /// `-D`: a row that is gone.
    Delete,
}

impl Change {
    /// Whether the row enters the result, rather than leaves it.
    pub fn adds(self) -> bool {
        matches!(self, Self::Insert | Self::UpdateAfter)
    }

    /// What the row adds to a count of rows: 1 or -1.
    pub(crate) fn weight(self) -> i64 {
        if self.adds() { 1 } else { -1 }
    }

    pub(crate) fn symbol(self) -> &'static str {
        match self {
            Self::Insert => "+I",
            Self::UpdateBefore => "-U",
            Self::UpdateAfter => "+U",
            Self::Delete => "-D",
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.symbol())
    }
}

/// A sequence of rows in Arrow columns. Columns are known by position; their names and SQL types stay in the
/// plan.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Batch {
    #[serde(with = "portable")]
    pub columns: Vec<ArrayRef>,
    pub len: usize,
    /// `None` when every row is an insert.
    pub changes: Option<Vec<Change>>,
    /// For each row, the watermark that follows from the earlier rows of its raw batch. It is `None` if no
    /// row's time is at or behind that watermark.
    pub watermarks: Option<Vec<i64>>,
    /// The watermark before this batch: that of its split, or else that of the task that sent it. A decoder
    /// cannot know its split's, so the task that receives the batch from an exchange raises it.
    pub watermark_floor: i64,
}

impl Batch {
    /// A batch of inserts.
    pub fn new(columns: Vec<ArrayRef>, len: usize) -> Self {
        debug_assert!(columns.iter().all(|column| column.len() == len));
        Self { columns, len, changes: None, watermarks: None, watermark_floor: MIN_WATERMARK }
    }

    /// A batch in which each row has the given kind of change.
    pub fn with_changes(columns: Vec<ArrayRef>, changes: Vec<Change>) -> Self {
        let batch = Self::new(columns, changes.len());
        let updates = changes.iter().any(|change| *change != Change::Insert);
        Self { changes: updates.then_some(changes), ..batch }
    }

    pub fn change(&self, row: usize) -> Change {
        self.changes.as_ref().map_or(Change::Insert, |changes| changes[row])
    }

    /// The watermark against which the row is tested for being late.
    pub fn watermark(&self, row: usize) -> i64 {
        self.watermarks
            .as_ref()
            .map_or(self.watermark_floor, |watermarks| watermarks[row].max(self.watermark_floor))
    }

    pub fn select(&self, columns: &[usize]) -> Vec<ArrayRef> {
        columns.iter().map(|&column| self.columns[column].clone()).collect()
    }

    /// Keeps the rows for which `keep` is TRUE.
    pub fn filter(self, keep: &BooleanArray) -> Result<Self> {
        let predicate = FilterBuilder::new(keep).optimize().build();
        if predicate.count() == self.len {
            return Ok(self);
        }
        let columns = self.columns.iter().map(|column| predicate.filter(column)).collect::<Result<_, _>>()?;
        let rows = (0..self.len).filter(|&row| keep.is_valid(row) && keep.value(row));
        Ok(self.gather(columns, predicate.count(), rows))
    }

    /// Copies the given rows, in the given order.
    pub fn take(&self, rows: &[u32]) -> Result<Self> {
        let indices = UInt32Array::from(rows.to_vec());
        let columns = self.columns.iter().map(|column| pick(column, &indices)).collect::<Result<_>>()?;
        Ok(self.gather(columns, rows.len(), rows.iter().map(|&row| row as usize)))
    }

    /// Returns some consecutive rows, without copying their values.
    pub fn slice(&self, rows: Range<usize>) -> Self {
        let columns = self.columns.iter().map(|column| column.slice(rows.start, rows.len())).collect();
        self.gather(columns, rows.len(), rows)
    }

    fn gather(&self, columns: Vec<ArrayRef>, len: usize, rows: impl Iterator<Item = usize> + Clone) -> Self {
        Self {
            columns,
            len,
            changes: self.changes.as_ref().map(|all| rows.clone().map(|row| all[row]).collect()),
            watermarks: self.watermarks.as_ref().map(|all| rows.map(|row| all[row]).collect()),
            watermark_floor: self.watermark_floor,
        }
    }

    /// Joins one or more batches end to end. Their watermarks are not kept.
    pub fn concat(batches: &[Self]) -> Result<Self> {
        let column =
            |index: usize| concat(&batches.iter().map(|b| b.columns[index].as_ref()).collect::<Vec<_>>());
        let columns = (0..batches[0].columns.len()).map(column).collect::<Result<_, _>>()?;
        let changes = batches.iter().flat_map(|batch| (0..batch.len).map(|row| batch.change(row)));
        Ok(Self::with_changes(columns, changes.collect()))
    }

    /// The memory that the batch keeps alive. A slice counts as its whole parent.
    pub fn size(&self) -> usize {
        let columns: usize = self.columns.iter().map(|column| column.get_array_memory_size()).sum();
        columns
            + self.changes.as_ref().map_or(0, Vec::capacity)
            + self.watermarks.as_ref().map_or(0, |w| 8 * w.capacity())
    }
}

/// Arrow's `take`, with a fast path for lists of structs. Arrow copies each such list by itself, whereas
/// this takes the items of all lists in one call.
fn pick(column: &ArrayRef, rows: &UInt32Array) -> Result<ArrayRef> {
    let applies = |lists: &&ListArray| lists.null_count() == 0 && lists.values().as_struct_opt().is_some();
    let Some(lists) = column.as_list_opt::<i32>().filter(applies) else {
        return Ok(take(column, rows, None)?);
    };
    let (field, offsets, items, _) = lists.clone().into_parts();
    let ranges =
        rows.values().iter().map(|&row| offsets[row as usize] as u32..offsets[row as usize + 1] as u32);
    let lengths = ranges.clone().map(|range| range.len());
    let offsets = OffsetBuffer::try_from_lengths(lengths.clone())
        .map_err(|_| ArrowError::OffsetOverflowError(lengths.sum()))?;
    let items = take(&items, &UInt32Array::from_iter_values(ranges.flatten()), None)?;
    Ok(Arc::new(ListArray::try_new(field, offsets, items, None)?))
}

#[cfg(test)]
mod tests {
    use arrow::array::{Int64Array, StructArray};
    use arrow::datatypes::Field;

    use super::*;

    #[test]
    fn lists_of_structs_are_taken_as_arrow_takes_them() {
        let numbers: ArrayRef = Arc::new(Int64Array::from(vec![Some(1), Some(2), None, Some(3), Some(4)]));
        let fields = vec![Field::new("n", numbers.data_type().clone(), true)];
        let items =
            StructArray::new(fields.into(), vec![numbers], Some(vec![true, true, true, false, true].into()));
        let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
        let (offsets, valid) =
            (OffsetBuffer::from_lengths([1, 0, 0, 3, 1]), vec![true, false, true, true, true]);
        let lists: ArrayRef = Arc::new(ListArray::new(field, offsets, Arc::new(items), Some(valid.into())));
        // The first slice has a NULL list, and the second takes the fast path.
        for column in [lists.slice(0, 3), lists.slice(2, 3)] {
            for rows in [vec![], vec![2, 1, 1, 0]].map(UInt32Array::from) {
                assert_eq!(&pick(&column, &rows).unwrap(), &take(&column, &rows, None).unwrap());
            }
        }
    }
}
