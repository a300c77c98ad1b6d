//! Reads stored state back as whole tables, so that it can be reshaped for an edited job.

use std::sync::Arc;

use arrow::datatypes::DataType;

use super::encoding::RowReader;
use super::{Entry, RunSlice, StateReader, StateRows, merge};
use crate::error::Result;
use crate::message::{Batch, batch_bytes};

/// Rows with all the columns that a schema lists for their table.
pub(crate) struct ListedRows {
    pub rows: Batch,
    /// The stored key and the stamp of each row. It is empty if the rows do not come from a run.
    pub origins: Vec<(Arc<[u8]>, Option<i64>)>,
}

impl ListedRows {
    pub fn new(rows: Batch) -> Self {
        Self { rows, origins: Vec::new() }
    }

    pub fn take(&self, rows: &[u32]) -> Result<Self> {
        let origins = rows.iter().filter_map(|&row| self.origins.get(row as usize).cloned()).collect();
        Ok(Self { rows: self.rows.take(rows)?, origins })
    }
}

/// Calls `visit` with pieces of the state in `slices`. Each piece has rows of every table. `tables` has the
/// listed types of each, and how many of those are its prefix.
pub(crate) fn list_tables(
    slices: &[RunSlice],
    tables: &[(Vec<DataType>, usize)],
    mut visit: impl FnMut(Vec<ListedRows>) -> Result<()>,
) -> Result<()> {
    let mut reader =
        StateReader::new(tables.iter().map(|(types, prefix)| types[*prefix..].to_vec()).collect());
    let mut keys: Vec<Arc<[u8]>> = Vec::new();
    let mut send = |reader: &mut StateReader, keys: Vec<Arc<[u8]>>| {
        let list = |(state, (types, prefix)): (StateRows, &(Vec<DataType>, usize))| {
            let mut key = RowReader::new(&types[..*prefix]);
            state.keys.iter().try_for_each(|&id| key.read(&mut &*keys[id as usize]))?;
            let origins = state.keys.iter().map(|&id| keys[id as usize].clone()).zip(state.stamps).collect();
            let rows = Batch::new([key.finish()?, state.rows.columns].concat(), state.rows.len);
            Ok(ListedRows { rows, origins })
        };
        let mut pieces = reader.take_pieces()?.into_iter();
        pieces.try_for_each(|piece| visit(piece.into_iter().zip(tables).map(list).collect::<Result<_>>()?))
    };
    let mut read = |entry: Entry| -> Result<()> {
        reader.read(keys.len() as u32, entry)?;
        keys.push(entry.key.into());
        if reader.bytes < batch_bytes() / 4 { Ok(()) } else { send(&mut reader, std::mem::take(&mut keys)) }
    };
    // The rows in a key's own entry arrived after those in its pages, so that entry waits for them. They all
    // have the same high half of their hashes.
    let (mut waiting, mut half) = (Vec::new(), 0);
    let release = |waiting: Vec<u8>, read: &mut dyn FnMut(Entry) -> Result<()>| {
        let mut entries = &waiting[..];
        std::iter::from_fn(|| Entry::read(&mut entries)).try_for_each(read)
    };
    merge(slices, |hash, entry| {
        if std::mem::replace(&mut half, hash >> 32) != hash >> 32 {
            release(std::mem::take(&mut waiting), &mut read)?;
        }
        if entry.pages.is_empty() {
            return read(entry);
        }
        entry.write(&mut waiting);
        Ok(())
    })?;
    release(waiting, &mut read)?;
    send(&mut reader, keys)
}
