//! Rows to records, whatever the format.

use std::sync::Arc;

use arrow::array::BinaryArray;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::error::ArrowError;

use crate::error::Result;
use crate::message::Batch;

/// Appends one row's record.
pub(super) type RowWriter<'a> = Box<dyn FnMut(&mut Vec<u8>, usize) -> Result<()> + 'a>;

/// A format's part in encoding.
pub(super) trait RowEncoder: Send + Sync {
    fn writer<'a>(&'a self, batch: &'a Batch) -> RowWriter<'a>;

    /// The rows whose message has no value at all.
    fn nulls(&self, _batch: &Batch) -> Option<NullBuffer> {
        None
    }
}

/// Turns each row into one record.
#[derive(Clone)]
pub(crate) struct RecordEncoder(Arc<dyn RowEncoder>);

impl RecordEncoder {
    pub(super) fn new(layout: impl RowEncoder + 'static) -> Self {
        Self(Arc::new(layout))
    }

    /// Records to be sent one by one.
    pub fn messages(&self, batch: &Batch) -> Result<BinaryArray> {
        let (offsets, bytes, _) = self.encode(batch, None)?.into_parts();
        Ok(BinaryArray::try_new(offsets, bytes, self.0.nulls(batch))?)
    }

    /// Records that end in a newline, so that the array's values are a stretch of a file.
    pub fn lines(&self, batch: &Batch) -> Result<BinaryArray> {
        self.encode(batch, Some(b'\n'))
    }

    fn encode(&self, batch: &Batch, end: Option<u8>) -> Result<BinaryArray> {
        const SAMPLE: usize = 32;
        let mut write = self.0.writer(batch);
        let (mut out, mut offsets) = (Vec::new(), Vec::with_capacity(batch.len + 1));
        offsets.push(0);
        for row in 0..batch.len {
            if row == SAMPLE {
                out.reserve_exact((out.len() / SAMPLE * (batch.len - row) / 8 * 9).min(64 << 20));
            }
            write(&mut out, row)?;
            out.extend(end);
            offsets.push(i32::try_from(out.len()).map_err(|_| ArrowError::OffsetOverflowError(out.len()))?);
        }
        out.shrink_to_fit();
        Ok(BinaryArray::try_new(OffsetBuffer::new(offsets.into()), out.into(), None)?)
    }
}
