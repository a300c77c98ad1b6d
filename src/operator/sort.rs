//! What the sorting operators have in common: the encoding of sort keys, and the buffer in which
//! `Materialize` and `TimeSort` hold their rows.

use arrow::datatypes::DataType;

use super::{BATCH_ROWS, OperatorOutput};
use crate::algebra::SortKey;
use crate::error::Result;
use crate::message::Batch;
use crate::state::{RowCodec, RowStore};

impl SortKey {
    /// Makes a codec for the columns of `order`, given the types of all columns. Its bytes compare in that
    /// order.
    pub fn codec(order: &[Self], types: &[DataType]) -> Result<RowCodec> {
        RowCodec::sorted(order.iter().map(|key| (types[key.column].clone(), key.options)))
    }
}

/// Rows that wait to be emitted in order. They are sorted only when they are released.
pub(super) struct SortBuffer {
    pub rows: RowStore,
    /// The columns of the sort keys.
    pub columns: Vec<usize>,
    codec: RowCodec,
}

impl SortBuffer {
    pub fn new(types: &[DataType], order: &[SortKey]) -> Result<Self> {
        let columns = order.iter().map(|key| key.column).collect();
        Ok(Self { rows: RowStore::new(types), columns, codec: SortKey::codec(order, types)? })
    }

    /// Emits the given rows in order, and removes them. Rows with equal keys keep their order of arrival.
    pub fn release(&mut self, ids: &[u32], out: &mut OperatorOutput) -> Result<()> {
        let encode = |ids| self.codec.encode(&self.rows.gather(ids, self.columns.iter().copied())?);
        let keys = ids.chunks(BATCH_ROWS).map(encode).collect::<Result<Vec<_>>>()?;
        let key = |index: usize| keys[index / BATCH_ROWS].row(index % BATCH_ROWS);
        let mut sorted: Vec<_> = ids
            .iter()
            .enumerate()
            .map(|(index, &id)| (key(index), self.rows.arrival_order(id), id))
            .collect();
        sorted.sort_unstable();
        for piece in sorted.chunks(BATCH_ROWS) {
            let ids: Vec<u32> = piece.iter().map(|&(.., id)| id).collect();
            out.push(Batch::new(self.rows.gather_all(&ids)?, ids.len()));
            ids.iter().for_each(|&id| self.rows.remove(id));
            self.rows.sweep()?;
        }
        Ok(())
    }

    /// All rows, in order of arrival.
    pub fn snapshot(&self) -> Result<Batch> {
        let ids = self.rows.ids();
        Ok(Batch::new(self.rows.gather_all(&ids)?, ids.len()))
    }
}
