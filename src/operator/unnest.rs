//! `UNNEST`, which emits a row once for each element of an array, a map or a multiset in it. The operator has
//! no state.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::Int32Type;
use async_trait::async_trait;

use super::{Operator, OperatorFactory, OperatorOutput};
use crate::error::Result;
use crate::message::{Batch, rows_per_batch, widest_row};

/// Appends an element of the collection in `column` to each copy of a row. An element that is a row or a map
/// entry is appended field by field.
#[derive(Clone, Debug)]
pub(crate) struct Unnest {
    pub column: usize,
    /// Whether the column is a multiset: a map from each element to the number of times it is repeated.
    pub multiset: bool,
    /// Whether a row without elements is kept, padded with NULLs.
    pub outer: bool,
    pub ordinality: bool,
    /// Whether to replace the collection with NULL, which saves copying it once for each of its elements.
    pub consumes: bool,
}

impl OperatorFactory for Unnest {
    fn build(&self) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Operator for Unnest {
    async fn process(&mut self, _port: usize, mut batch: Batch, out: &mut OperatorOutput<'_>) -> Result<()> {
        let collections = batch.columns[self.column].clone();
        if self.consumes {
            batch.columns[self.column] = new_null_array(collections.data_type(), batch.len);
        }
        let (offsets, elements, counts): (_, ArrayRef, _) = match collections.as_map_opt() {
            Some(map) if self.multiset => {
                (map.value_offsets(), map.keys().clone(), Some(map.values().as_primitive::<Int32Type>()))
            }
            Some(map) => (map.value_offsets(), Arc::new(map.entries().clone()), None),
            None => {
                let list = collections.as_list::<i32>();
                (list.value_offsets(), list.values().clone(), None)
            }
        };
        let most = rows_per_batch(widest_row(&batch.columns) + widest_row(std::slice::from_ref(&elements)));
        let copies =
            move |element: i32| counts.map_or(1, |counts| counts.value(element as usize).max(0) as usize);
        let (nulls, outer) = (collections.nulls(), self.outer);
        // For each output row: the index of its input row, and the index and ordinal position of its element.
        let mut all = (0..batch.len).flat_map(move |row| {
            let is_null = nulls.is_some_and(|nulls| nulls.is_null(row));
            let range = if is_null { 0..0 } else { offsets[row]..offsets[row + 1] };
            let padding = (outer && range.clone().all(|element| copies(element) == 0)).then_some(None);
            let elements =
                range.flat_map(move |element| std::iter::repeat_n(element as u32, copies(element)));
            elements.zip(1..).map(Some).chain(padding).map(move |pick| (row as u32, pick))
        });
        loop {
            let picks: Vec<(u32, Option<(u32, i32)>)> = all.by_ref().take(most).collect();
            if picks.is_empty() {
                return Ok(());
            }
            let mut rows = batch.take(&picks.iter().map(|(row, _)| *row).collect::<Vec<_>>())?;
            let indices: UInt32Array =
                picks.iter().map(|(_, pick)| pick.map(|(element, _)| element)).collect();
            let elements = take(&elements, &indices, None)?;
            match elements.as_struct_opt() {
                Some(fields) => rows.columns.extend(fields.flatten().1),
                None => rows.columns.push(elements),
            }
            if self.ordinality {
                let positions: Int32Array =
                    picks.iter().map(|(_, pick)| pick.map(|(_, position)| position)).collect();
                rows.columns.push(Arc::new(positions));
            }
            out.push(rows).await?;
        }
    }
}
