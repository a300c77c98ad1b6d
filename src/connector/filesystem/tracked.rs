//! Reports how far a file has been read, for the job's progress. It is needed where split offsets do not
//! count the file's own bytes, as in a compressed file.

use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use crate::message::SeekableFile;
use crate::metrics::Counter;

/// Keeps a counter at the position of the reader that it wraps. Plain text files are not wrapped, because the
/// standard library zeroes a buffer before it lets any reader but its own fill it.
pub(super) struct PositionTrackingReader<F>(pub F, pub Arc<Counter>);

impl<F: Read> Read for PositionTrackingReader<F> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read(out).inspect(|&read| self.1.add(read as u64))
    }
}

impl<F: Seek> Seek for PositionTrackingReader<F> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.0.seek(to).inspect(|&position| self.1.set(position))
    }
}

impl SeekableFile for PositionTrackingReader<Box<dyn SeekableFile>> {
    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn append(&self, range: Range<u64>, out: &mut Vec<u8>) -> io::Result<()> {
        self.1.set(range.end);
        self.0.append(range, out)
    }
}
