//! A lookup's answer: rows, whose last column says which of the keys each has.

use arrow::array::{AsArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::UInt32Type;

use crate::error::Result;
use crate::message::{Batch, Lookup};

/// Asks for `some` of the keys. The answer numbers them as `keys` does.
pub(super) async fn find_some(lookup: &mut dyn Lookup, keys: &Batch, some: &[u32]) -> Result<Batch> {
    let mut found = lookup.find(keys.take(some)?).await?;
    if let Some(owners) = found.columns.last_mut() {
        *owners = take(&UInt32Array::from(some.to_vec()), owners, None)?;
    }
    Ok(found)
}

/// For each row of an answer, which key it has.
pub(super) fn key_indices(found: &Batch) -> &[u32] {
    found.columns[found.columns.len() - 1].as_primitive::<UInt32Type>().values()
}
