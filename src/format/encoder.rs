//! The encoding loop that turns each row of a batch into one record. A format implements [`RowEncoder`], and
//! sinks and printed results call the [`RecordEncoder`] that wraps it.

use std::sync::Arc;

use arrow::array::BinaryArray;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::error::ArrowError;

use crate::error::Result;
use crate::message::Batch;

/// Appends the record for the row with the given index.
pub(super) type RowWriter<'a> = Box<dyn FnMut(&mut Vec<u8>, usize) -> Result<()> + 'a>;

/// The part of encoding that differs from format to format: writing one row.
///
/// [`RecordEncoder`] asks for a new writer for each batch, and calls it once for each row, in order. Tasks
/// share one encoder, so anything that belongs to a batch lives in the writer.
pub(super) trait RowEncoder: Send + Sync {
    /// Returns the writer for the rows of `batch`. It writes no line break after a record.
    fn writer<'a>(&'a self, batch: &'a Batch) -> RowWriter<'a>;

    /// Marks the rows whose message has no value at all, which differs from an empty value.
    fn nulls(&self, _batch: &Batch) -> Option<NullBuffer> {
        None
    }
}

/// Turns each row into one record.
#[derive(Clone)]
pub(crate) struct RecordEncoder(Arc<dyn RowEncoder>);

impl RecordEncoder {
    pub(super) fn new(encoder: impl RowEncoder + 'static) -> Self {
        Self(Arc::new(encoder))
    }

    /// Encodes each row as a message of its own.
    pub fn messages(&self, batch: &Batch) -> Result<BinaryArray> {
        let (offsets, bytes, _) = self.encode(batch, None)?.into_parts();
        Ok(BinaryArray::try_new(offsets, bytes, self.0.nulls(batch))?)
    }

    /// Encodes each row as a record that ends in a newline, so that the array's bytes can be appended to a
    /// file.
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
