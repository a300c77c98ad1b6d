//! Finds the row that a retraction means.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use super::{EncodedRows, RowCodec, RowsByKey};
use crate::error::Result;

/// Row ids, grouped by the columns that tell rows apart.
pub(crate) struct RetractionIndex {
    columns: Vec<usize>,
    codec: RowCodec,
    pub groups: RowsByKey,
}

impl RetractionIndex {
    /// An input that only inserts has no `retraction_key`, and needs none of this.
    pub fn new(types: &[DataType], retraction_key: Option<&[usize]>) -> Result<Option<Self>> {
        let Some(columns) = retraction_key else { return Ok(None) };
        let codec = RowCodec::new(columns.iter().map(|&column| types[column].clone()))?;
        Ok(Some(Self { columns: columns.to_vec(), codec, groups: RowsByKey::default() }))
    }

    pub fn size(&self) -> usize {
        self.groups.size()
    }

    /// The keys in `groups` of the rows that have these columns.
    pub fn encode(&self, columns: &[ArrayRef]) -> Result<EncodedRows> {
        self.codec.encode(&self.columns.iter().map(|&column| columns[column].clone()).collect::<Vec<_>>())
    }
}
