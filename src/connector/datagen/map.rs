//! Builds generated maps and multisets. Their keys are drawn at random, so repeated keys must be merged.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, MapArray, StructArray, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, FieldRef};
use hashbrown::HashMap;

use crate::error::{Error, Result};
use crate::state::RowCodec;

/// Builds `count` maps, each from the next `length` of the `keys`. A repeated key keeps its first value.
/// Without `values`, the result is a multiset, and a key's value is the number of times it occurs.
pub(super) fn maps(
    field: &FieldRef,
    keys: &ArrayRef,
    values: Option<&ArrayRef>,
    length: usize,
    count: usize,
) -> Result<ArrayRef> {
    let DataType::Struct(pair) = field.data_type() else { return Err(Error::internal("a map's type")) };
    let encoded = RowCodec::new([keys.data_type().clone()])?.encode(std::slice::from_ref(keys))?;
    let (mut kept, mut repeats, mut seen) = (Vec::new(), Vec::new(), HashMap::new());
    let offsets = OffsetBuffer::from_lengths((0..count).map(|map| {
        seen.clear();
        for at in map * length..(map + 1) * length {
            let entry = *seen.entry(encoded.row(at)).or_insert_with(|| {
                kept.push(at as u32);
                repeats.push(0);
                kept.len() - 1
            });
            repeats[entry] += 1;
        }
        seen.len()
    }));
    let kept = UInt32Array::from(kept);
    let values = match values {
        Some(values) => take(values, &kept, None)?,
        None => Arc::new(Int32Array::from(repeats)),
    };
    let entries = StructArray::try_new(pair.clone(), vec![take(keys, &kept, None)?, values], None)?;
    Ok(Arc::new(MapArray::try_new(field.clone(), offsets, entries, None, false)?))
}
