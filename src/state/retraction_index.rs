//! Finds the stored row that a retraction takes back. Operators that keep whole rows, such as the regular
//! join and Top-N, have one such index for each input that can retract.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use super::{EncodedRows, RowCodec, RowsByKey};
use crate::error::Result;

/// Row ids, grouped by their retraction key: the columns in which a retraction equals its row.
pub(crate) struct RetractionIndex {
    columns: Vec<usize>,
    codec: RowCodec,
    pub groups: RowsByKey,
}

impl RetractionIndex {
    /// Returns `None` if there is no `retraction_key`, which means that the input only inserts.
    pub fn new(types: &[DataType], retraction_key: Option<&[usize]>) -> Result<Option<Self>> {
        let Some(columns) = retraction_key else { return Ok(None) };
        let codec = RowCodec::new(columns.iter().map(|&column| types[column].clone()))?;
        Ok(Some(Self { columns: columns.to_vec(), codec, groups: RowsByKey::default() }))
    }

    pub fn size(&self) -> usize {
        self.groups.size()
    }

    /// Takes all columns of a batch, and returns each row's key in `groups`.
    pub fn encode(&self, columns: &[ArrayRef]) -> Result<EncodedRows> {
        self.codec.encode(&self.columns.iter().map(|&column| columns[column].clone()).collect::<Vec<_>>())
    }
}
