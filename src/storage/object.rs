//! Reads an S3 object as a seekable file, with range requests. Each request names the object's ETag, so a
//! read fails rather than mix two versions. During a sequential read, the next range is fetched ahead.

use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use object_store::{GetOptions, ObjectMeta, ObjectStore};
use tokio::task::JoinHandle;

use super::bucket::{Bucket, block_on, io_runtime};
use crate::message::SeekableFile;

/// The size of the first range. It doubles up to [`LARGEST_RANGE`], so reading little of a file costs little.
const FIRST_RANGE: u64 = 256 << 10;
const LARGEST_RANGE: u64 = 4 << 20;

pub(super) struct ObjectReader {
    bucket: Arc<Bucket>,
    pub meta: ObjectMeta,
    position: u64,
    /// The bytes that have been fetched from `position` on.
    buffered: Bytes,
    /// The request for the range after `buffered`, if it has been sent.
    ahead: Option<JoinHandle<io::Result<Bytes>>>,
    /// The size of the next range to request.
    range: u64,
}

impl ObjectReader {
    pub fn open(bucket: &Arc<Bucket>, path: &Path) -> io::Result<Self> {
        let (bucket, meta) = (bucket.clone(), bucket.head(path)?);
        Ok(Self { bucket, meta, position: 0, buffered: Bytes::new(), ahead: None, range: FIRST_RANGE })
    }

    fn fetch(&self, range: Range<u64>) -> impl Future<Output = io::Result<Bytes>> + Send + use<> {
        let (bucket, key, length) =
            (self.bucket.clone(), self.meta.location.clone(), range.end - range.start);
        let options =
            GetOptions { range: Some(range.into()), if_match: self.meta.e_tag.clone(), ..Default::default() };
        async move {
            let (key, options) = (&key, &options);
            match bucket
                .retry(|s3| async move { s3.get_opts(key, options.clone()).await?.bytes().await })
                .await
            {
                Ok(bytes) if bytes.len() as u64 != length => Err(ErrorKind::UnexpectedEof.into()),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    Err(io::Error::other("it was replaced while it was being read"))
                }
                outcome => outcome,
            }
        }
    }

    fn request(&mut self, start: u64) -> io::Result<JoinHandle<io::Result<Bytes>>> {
        let end = self.meta.size.min(start + self.range);
        self.range = LARGEST_RANGE.min(2 * self.range);
        Ok(io_runtime()?.spawn(self.fetch(start..end)))
    }
}

impl Read for ObjectReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.buffered.is_empty() && self.position < self.meta.size {
            let is_first = self.range == FIRST_RANGE;
            let next = self.ahead.take().map_or_else(|| self.request(self.position), Ok)?;
            self.buffered = block_on(next)???;
            let end = self.position + self.buffered.len() as u64;
            self.ahead = (!is_first && end < self.meta.size).then(|| self.request(end)).transpose()?;
        }
        let count = (&self.buffered[..]).read(buffer)?;
        self.buffered.advance(count);
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for ObjectReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(by) => self.meta.size.checked_add_signed(by),
            SeekFrom::Current(by) => self.position.checked_add_signed(by),
        };
        self.position = position.ok_or(ErrorKind::InvalidInput)?;
        (self.buffered, self.ahead, self.range) = (Bytes::new(), None, FIRST_RANGE);
        Ok(self.position)
    }
}

impl SeekableFile for ObjectReader {
    fn size(&self) -> io::Result<u64> {
        Ok(self.meta.size)
    }

    fn append(&self, range: Range<u64>, out: &mut Vec<u8>) -> io::Result<()> {
        if !range.is_empty() {
            out.extend_from_slice(&block_on(self.fetch(range))??);
        }
        Ok(())
    }
}
