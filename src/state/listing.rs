//! Reads stored state back as whole tables, so that it can be reshaped for an edited job.

use arrow::datatypes::DataType;

use super::encoding::RowReader;
use super::{RunSlice, StateReader, StateRows, merge};
use crate::error::Result;
use crate::message::{BATCH_BYTES, Batch};

/// Rows with all the columns that a schema lists for their table, and the stamps of those rows if they are
/// known.
pub(crate) type ListedRows = (Batch, Vec<Option<i64>>);

/// Calls `visit` with pieces of the state in `slices`. Each piece has rows of every table. `tables` has the
/// listed types of each, and how many of those are its prefix.
pub(crate) fn list_tables(
    slices: &[RunSlice],
    tables: &[(Vec<DataType>, usize)],
    mut visit: impl FnMut(Vec<ListedRows>) -> Result<()>,
) -> Result<()> {
    let mut reader =
        StateReader::new(tables.iter().map(|(types, prefix)| types[*prefix..].to_vec()).collect());
    let mut keys: Vec<Box<[u8]>> = Vec::new();
    let mut send = |reader: &mut StateReader, keys: Vec<Box<[u8]>>| {
        let list = |(state, (types, prefix)): (StateRows, &(Vec<DataType>, usize))| {
            let mut key = RowReader::new(&types[..*prefix]);
            state.keys.iter().try_for_each(|&id| key.read(&mut &*keys[id as usize]))?;
            Ok((Batch::new([key.finish()?, state.rows.columns].concat(), state.rows.len), state.stamps))
        };
        let mut pieces = reader.take_pieces()?.into_iter();
        pieces.try_for_each(|piece| visit(piece.into_iter().zip(tables).map(list).collect::<Result<_>>()?))
    };
    merge(slices, |_, entry| {
        reader.read(keys.len() as u32, entry)?;
        keys.push(entry.key.into());
        if reader.bytes < BATCH_BYTES / 4 { Ok(()) } else { send(&mut reader, std::mem::take(&mut keys)) }
    })?;
    send(&mut reader, keys)
}
