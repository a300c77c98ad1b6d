//! What the operators that sort have in common.

use arrow::datatypes::DataType;

use super::{BATCH_ROWS, OperatorOutput};
use crate::algebra::SortKey;
use crate::error::Result;
use crate::message::Batch;
use crate::state::{RowCodec, RowStore};

impl SortKey {
    /// Encodes the columns of `order`, given the types of all columns.
    pub fn codec(order: &[Self], types: &[DataType]) -> Result<RowCodec> {
        RowCodec::sorted(order.iter().map(|key| (types[key.column].clone(), key.options)))
    }
}

pub(super) struct SortBuffer {
    pub rows: RowStore,
    pub columns: Vec<usize>,
    codec: RowCodec,
}

impl SortBuffer {
    pub fn new(types: &[DataType], order: &[SortKey]) -> Result<Self> {
        let columns = order.iter().map(|key| key.column).collect();
        Ok(Self { rows: RowStore::new(types), columns, codec: SortKey::codec(order, types)? })
    }

    /// Emits the given rows in order, and forgets them.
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

    pub fn snapshot(&self) -> Result<Batch> {
        let ids = self.rows.ids();
        Ok(Batch::new(self.rows.gather_all(&ids)?, ids.len()))
    }
}
