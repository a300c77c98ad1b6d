//! Takes apart and builds Arrow's list, map and struct arrays, which hold SQL's arrays, maps and rows. Casts
//! and the collection functions share these helpers.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StructArray, UInt32Array, make_array};
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, Rows, SortField};
use hashbrown::HashMap;

use super::output::{KernelOutput, Segments};
use crate::error::{Error, Result};
use crate::types::{Field, Kind, Type};

/// Returns the row type of a map's entries.
pub(super) fn entry(key: &Type, value: &Type) -> Kind {
    Kind::Row(vec![Field::new("key", key.clone()), Field::new("value", value.clone())])
}

/// Returns the child array that holds the elements of all the arrays, or the entries of all the maps, in a
/// column.
pub(super) fn children(column: &ArrayRef) -> ArrayRef {
    column
        .as_map_opt()
        .map_or_else(|| column.as_list::<i32>().values().clone(), |map| Arc::new(map.entries().clone()))
}

/// Returns one field of a column of rows. The field is NULL wherever the row is.
pub(super) fn field_of(row: &StructArray, index: usize) -> Result<ArrayRef> {
    let field = row.column(index);
    if row.null_count() == 0 || field.data_type().is_null() {
        return Ok(field.clone());
    }
    let nulls = NullBuffer::union(row.nulls(), field.nulls());
    Ok(make_array(field.to_data().into_builder().nulls(nulls).build()?))
}

/// Builds a column of rows, or of map entries. A NULL map key is an error, because Arrow cannot hold one.
pub(super) fn row_of(
    ty: &DataType,
    columns: Vec<ArrayRef>,
    nulls: Option<NullBuffer>,
    rows: usize,
) -> Result<ArrayRef> {
    let DataType::Struct(fields) = ty else { return Err(Error::internal(format!("{ty} has no fields"))) };
    if fields
        .iter()
        .zip(&columns)
        .any(|(field, column)| !field.is_nullable() && column.logical_null_count() > 0)
    {
        return Err(Error::failed("a map cannot have a NULL key").hint("replace it, with COALESCE"));
    }
    Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls, rows)?))
}

/// Encodes each value as bytes that compare and hash as the value does. NULL sorts first.
pub(super) fn sort_keys(values: &ArrayRef) -> Result<Rows> {
    let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
    Ok(converter.convert_columns(std::slice::from_ref(values))?)
}

/// Builds a column of maps by pairing each row's keys with the values at the same positions. A repeated key
/// takes its last value.
pub(super) fn map_of(output: KernelOutput, keys: Segments<ArrayRef>, values: ArrayRef) -> Result<ArrayRef> {
    let DataType::Map(entry, _) = output.ty else {
        return Err(Error::internal("entries for a type without them"));
    };
    let (bytes, mut places) = (sort_keys(&keys.items)?, HashMap::new());
    let Segments { offsets, items, .. } = output.segments(|row, picks: &mut Vec<u32>| {
        places.clear();
        for index in keys.offsets[row] as u32..keys.offsets[row + 1] as u32 {
            match places.try_insert(bytes.row(index as usize), picks.len()) {
                Ok(_) => picks.push(index),
                Err(taken) => picks[*taken.entry.get()] = index,
            }
        }
        Ok(Some(()))
    })?;
    let picks = UInt32Array::from(items);
    let columns = vec![take(&keys.items, &picks, None)?, take(&values, &picks, None)?];
    output.nest(Segments {
        offsets,
        items: row_of(entry.data_type(), columns, None, picks.len())?,
        nulls: keys.nulls,
    })
}
