//! Encodes the rows of Arrow columns as byte strings, and decodes them again. Operators use the bytes to
//! hash, compare and sort keys of any type. The encoding is Arrow's row format.

use arrow::array::{ArrayRef, BinaryArray};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, Rows, SortField};

use crate::error::Result;

/// Encodes rows so that equal rows have equal bytes, and bytes sort as the rows do.
///
/// NULL equals NULL. A row of no columns is the empty string.
pub(crate) struct RowCodec(RowConverter);

/// The rows of one batch, encoded.
pub(crate) struct EncodedRows(Option<Rows>);

impl RowCodec {
    pub fn new(types: impl IntoIterator<Item = DataType>) -> Result<Self> {
        Self::sorted(types.into_iter().map(|ty| (ty, SortOptions::default())))
    }

    /// Creates a codec whose bytes sort by each column's own direction and placement of NULLs.
    pub fn sorted(types: impl IntoIterator<Item = (DataType, SortOptions)>) -> Result<Self> {
        let fields = types.into_iter().map(|(ty, options)| SortField::new_with_options(ty, options));
        Ok(Self(RowConverter::new(fields.collect())?))
    }

    pub fn encode(&self, columns: &[ArrayRef]) -> Result<EncodedRows> {
        Ok(EncodedRows(if columns.is_empty() { None } else { Some(self.0.convert_columns(columns)?) }))
    }

    /// Encodes one row: `row` with the given `columns` taken from `donor`.
    pub fn splice(&self, row: &[u8], donor: &[u8], columns: &[usize]) -> Result<EncodedRows> {
        let both = self.decode([row, donor])?;
        let picked =
            both.iter().enumerate().map(|(index, both)| both.slice(columns.contains(&index).into(), 1));
        self.encode(&picked.collect::<Vec<_>>())
    }

    /// Decodes rows that this codec encoded.
    pub fn decode<'a>(&self, rows: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<ArrayRef>> {
        let parser = self.0.parser();
        let rows: Vec<&[u8]> = rows.into_iter().collect();
        Ok(self.0.convert_rows(rows.iter().map(|bytes| parser.parse(bytes)))?)
    }
}

impl EncodedRows {
    /// Returns the encoded rows as a binary column. `len` is needed for rows that have no columns.
    pub fn into_column(self, len: usize) -> Result<BinaryArray> {
        Ok(self.0.map_or_else(|| Ok(BinaryArray::from(vec![&[][..]; len])), Rows::try_into_binary)?)
    }

    pub fn size(&self) -> usize {
        self.0.as_ref().map_or(0, Rows::size)
    }

    pub fn row(&self, row: usize) -> &[u8] {
        self.0.as_ref().map_or(&[], |rows| rows.row(row).data())
    }
}
