//! An open file or object that can detect whether it has changed. Readers use it to make sure that a file has
//! at most grown while they read it.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use crate::message::{FileState, SeekableFile};
use crate::storage::{FileLocation, FileStat};

/// The number of bytes that a sample takes from each end of a file.
const SAMPLE: u64 = 16 << 10;

/// One version of a regular file or an object, described by `stat`.
#[derive(Clone)]
pub(super) struct FileHandle {
    pub location: FileLocation,
    /// The open file, which stays the same file if it is renamed or deleted. An object has none.
    pub file: Option<Arc<File>>,
    pub stat: FileStat,
}

impl FileHandle {
    /// Opens a regular file. An object is assumed to be as it was `listed`, and [`Self::reader`] checks that.
    pub fn open(location: &FileLocation, listed: FileStat) -> io::Result<Self> {
        match location.bucket {
            Some(_) => Ok(Self { location: location.clone(), file: None, stat: listed }),
            None => Self::of(location, Arc::new(File::open(&location.path)?)),
        }
    }

    /// Wraps a file that is already open, and was last seen at `location`.
    pub fn of(location: &FileLocation, file: Arc<File>) -> io::Result<Self> {
        Ok(Self { location: location.clone(), stat: file.metadata()?.into(), file: Some(file) })
    }

    pub fn size(&self) -> u64 {
        self.stat.size.unwrap_or(0)
    }

    /// Returns a reader at the start of the file. On the disk all readers share one position, so an earlier
    /// reader must not be used again.
    pub fn reader(&self) -> io::Result<Box<dyn SeekableFile>> {
        if let Some(mut file) = self.file.clone() {
            return file.rewind().map(|()| Box::new(file) as _);
        }
        match self.location.open_version()? {
            (object, stat) if stat.version == self.stat.version => Ok(object),
            _ => Err(changed()),
        }
    }

    /// Returns a digest of the start and the end of the first `size` bytes. Appending to the file does not
    /// change it, but an edit that shifts bytes does. It is never 0, which stands for no sample.
    pub fn sample(&self, size: u64) -> io::Result<u64> {
        let ranges = [0..size.min(SAMPLE), size.saturating_sub(SAMPLE).max(SAMPLE)..size];
        let (mut ranges, mut bytes) = (ranges.into_iter().filter(|range| !range.is_empty()), Vec::new());
        if let Some(mut file) = self.file.as_deref() {
            let position = file.stream_position()?;
            bytes.reserve(size.min(2 * SAMPLE) as usize);
            for range in ranges {
                file.seek(SeekFrom::Start(range.start))?;
                file.take(range.end - range.start).read_to_end(&mut bytes)?;
            }
            file.seek(SeekFrom::Start(position))?;
        } else {
            let object = self.reader()?;
            ranges.try_for_each(|range| object.append(range, &mut bytes))?;
        }
        Ok(xxh3_64(&bytes).max(1))
    }

    /// Whether the file starts with the bytes that `state` has a sample of.
    pub fn has_sample(&self, state: &FileState) -> io::Result<bool> {
        Ok(state.sample != 0 && self.size() >= state.size && self.sample(state.size)? == state.sample)
    }

    /// Fails if a file on the disk no longer matches `sample`. If the file has only grown or been touched,
    /// this updates the handle and the sample. An object needs no check, since each request names its
    /// version.
    pub fn check(&mut self, sample: &mut u64) -> io::Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        let (now, size) = (FileStat::from(file.metadata()?), self.size());
        if now.version != self.stat.version {
            let renewed = self.sample(now.size.unwrap_or(0))?;
            if now.size < self.stat.size || self.sample(size)? != *sample {
                return Err(changed());
            }
            (self.stat, *sample) = (now, renewed);
        }
        Ok(())
    }
}

/// The error for a file that changed while it was being read.
pub(super) fn changed() -> io::Error {
    io::Error::other("it was truncated, rewritten or replaced while the job was reading it")
}

/// Copies the file's size, modification time, id and version into `state`.
pub(super) fn describe(state: &mut FileState, stat: FileStat) {
    (state.size, state.modified) = (stat.size.unwrap_or(0), nanoseconds(stat));
    (state.file_id, state.version) = (stat.file_id, stat.version);
}

/// The modification time in nanoseconds since the epoch, or 0 if it is unknown.
pub(super) fn nanoseconds(stat: FileStat) -> u64 {
    epoch_nanoseconds(stat.modified)
}

/// A time in nanoseconds since the epoch, or 0 if it is unknown.
pub(super) fn epoch_nanoseconds(time: Option<std::time::SystemTime>) -> u64 {
    let age = time.and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
    age.map_or(0, |age| age.as_nanos() as u64)
}
