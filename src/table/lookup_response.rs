//! Functions on lookup responses, which the cache and the retries share. A response is a batch of rows whose
//! last column holds the index of the key that each row matches.

use arrow::array::{AsArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::UInt32Type;

use crate::error::Result;
use crate::message::{Batch, Lookup};

/// Looks up only the keys at the indices `some`. The response refers to them by their index in `keys`.
pub(super) async fn find_some(lookup: &mut dyn Lookup, keys: &Batch, some: &[u32]) -> Result<Batch> {
    let mut found = lookup.find(keys.take(some)?).await?;
    if let Some(owners) = found.columns.last_mut() {
        *owners = take(&UInt32Array::from(some.to_vec()), owners, None)?;
    }
    Ok(found)
}

/// For each row of a response, the index of the key that it matches.
pub(super) fn key_indices(found: &Batch) -> &[u32] {
    found.columns[found.columns.len() - 1].as_primitive::<UInt32Type>().values()
}
