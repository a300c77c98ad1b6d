//! Files that are more than records end to end, which only their format can cut or put together.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;

use super::{Batch, RawBatch, SplitInfo, SplitOffset};
use crate::error::Result;

/// A file that is open for reading, wherever it is.
pub(crate) trait SeekableFile: Read + Seek + Send {
    fn size(&self) -> io::Result<u64>;

    /// Adds just these bytes to `out`, and leaves the position anywhere.
    fn append(&self, range: Range<u64>, out: &mut Vec<u8>) -> io::Result<()>;
}

impl SeekableFile for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn append(&self, range: Range<u64>, out: &mut Vec<u8>) -> io::Result<()> {
        let (mut file, length) = (self, range.end - range.start);
        out.reserve(length as usize);
        file.seek(SeekFrom::Start(range.start))?;
        let whole = file.take(length).read_to_end(out)? as u64 == length;
        whole.then_some(()).ok_or(io::ErrorKind::UnexpectedEof.into())
    }
}

impl SeekableFile for Arc<File> {
    fn size(&self) -> io::Result<u64> {
        File::size(self)
    }

    fn append(&self, range: Range<u64>, out: &mut Vec<u8>) -> io::Result<()> {
        File::append(self, range, out)
    }
}

/// Gives a file's next raw batch, until there is none.
pub(crate) type ContainerReader = Box<dyn FnMut() -> Result<Option<RawBatch>> + Send>;

/// The layout of one table's files.
pub(crate) trait Container: Send + Sync {
    /// Reads on from `start`, which is the default or the `next` of one of this file's batches.
    fn open(
        &self,
        file: Box<dyn SeekableFile>,
        split: Arc<SplitInfo>,
        start: SplitOffset,
        batch_size: usize,
    ) -> Result<ContainerReader>;

    /// What a [`ContainerWriter`] takes, a record for each row. It runs in the stage that made the rows.
    fn records(&self, rows: &Batch) -> Result<ArrayRef>;

    fn create(&self) -> Result<Box<dyn ContainerWriter>>;
}

/// Makes one file. Each call gives the file's next bytes, which may be none.
pub(crate) trait ContainerWriter: Send {
    fn add(&mut self, records: &ArrayRef) -> Result<Vec<u8>>;

    /// The file cannot be read without these, and nothing can follow them.
    fn finish(self: Box<Self>) -> Result<Vec<u8>>;
}
