//! `UNNEST`, which emits a row once for each element of an array, a map or a multiset in it. The operator has
//! no state.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::Int32Type;

use super::{BATCH_ROWS, Operator, OperatorFactory, OperatorOutput};
use crate::error::Result;
use crate::message::Batch;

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

impl Operator for Unnest {
    fn process(&mut self, _port: usize, mut batch: Batch, out: &mut OperatorOutput) -> Result<()> {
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
        // For each output row: the index of its input row, and the index and ordinal position of its element.
        let mut picks: Vec<(u32, Option<(u32, i32)>)> = Vec::new();
        for row in 0..batch.len {
            let range = if collections.is_valid(row) { offsets[row]..offsets[row + 1] } else { 0..0 };
            let copies =
                |element: i32| counts.map_or(1, |counts| counts.value(element as usize).max(0) as usize);
            let all = range.flat_map(|element| std::iter::repeat_n(element as u32, copies(element)));
            let before = picks.len();
            picks.extend(all.zip(1..).map(|pick| (row as u32, Some(pick))));
            if self.outer && picks.len() == before {
                picks.push((row as u32, None));
            }
        }
        for picks in picks.chunks(BATCH_ROWS) {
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
            out.push(rows);
        }
        Ok(())
    }
}
