//! A *run* is an immutable file of entries, sorted by the hashes of their keys. It consists of small blocks,
//! each with a checksum, and then their index.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::index::{NEVER_DUE, RunIndex};
use super::verified;
use crate::error::{Error, Result};
use crate::message::SeekableFile;
use crate::state::{Entry, MemoryPool};
use crate::storage::FileLocation;

/// The size at which a block ends. A lookup reads a whole block.
pub(super) const BLOCK_BYTES: usize = 2048;
/// How much is read or written at once where a run is not looked up but read through. A run that is smaller
/// than this stays in memory, and is stored inside the checkpoint's own file.
pub(super) const CHUNK_BYTES: usize = 128 << 10;

pub(crate) struct Run {
    bytes: Mutex<RunBytes>,
    /// How errors name the place of the bytes.
    name: String,
    pub summary: RunSummary,
    pub(super) index: RunIndex,
    /// The name of its file in the job's folder of checkpoints, once it has one.
    pub file_name: Mutex<Option<String>>,
}

/// What a checkpoint records of a run.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct RunSummary {
    pub size: u64,
    /// XXH3-64 of all its bytes.
    pub checksum: u64,
    /// A bit for each table of which it may have rows.
    pub tables: u64,
}

/// Where the bytes of a run are. In a file, they start at the given offset.
pub(crate) enum RunBytes {
    Memory(Bytes),
    File(Box<dyn SeekableFile>, u64),
}

impl RunBytes {
    fn append(&self, range: Range<u64>, out: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::File(file, start) => file.append(start + range.start..start + range.end, out),
            Self::Memory(bytes) => {
                let part = bytes.get(range.start as usize..range.end as usize);
                out.write_all(part.ok_or(io::ErrorKind::UnexpectedEof)?)
            }
        }
    }
}

fn unreadable(name: &str, why: io::Error) -> Error {
    let error = Error::io(why).context(format!("cannot read the state in {name}"));
    let hint = "restore it from a backup, or use another 'execution.checkpointing.dir' to start afresh";
    if error.is_transient() { error } else { error.hint(hint) }
}

fn damaged(name: &str) -> Error {
    unreadable(name, io::Error::other("it is damaged, as a checksum is wrong"))
}

impl Run {
    /// Opens the run that starts at `offset` of a file.
    pub fn open_file(file: &FileLocation, offset: u64, summary: RunSummary) -> Result<Self> {
        let name = format!("'{}'", file.name());
        let opened = file.open().map_err(|error| unreadable(&name, error))?;
        Self::open(RunBytes::File(opened, offset), name, summary)
    }

    /// Opens a run that a checkpoint lists. It reads only the index.
    pub fn open(bytes: RunBytes, name: String, summary: RunSummary) -> Result<Self> {
        let size = summary.size;
        let tail = |len: u64| {
            let (start, mut tail) = (size.checked_sub(len).ok_or_else(|| damaged(&name))?, Vec::new());
            bytes.append(start..size, &mut tail).map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => {
                    unreadable(&name, io::Error::other("it is damaged, as it is cut short"))
                }
                _ => unreadable(&name, error),
            })?;
            Ok::<_, Error>(tail)
        };
        let len = RunIndex::encoded_len(&tail(RunIndex::TRAILER)?).ok_or_else(|| damaged(&name))?;
        let index = RunIndex::decode(&tail(len)?).ok_or_else(|| damaged(&name))?;
        Ok(Self { bytes: Mutex::new(bytes), name, summary, index, file_name: Mutex::default() })
    }

    /// Returns all of the bytes, if they are in memory.
    pub fn in_memory(&self) -> Option<Bytes> {
        if let RunBytes::Memory(bytes) = &*self.bytes.lock() { Some(bytes.clone()) } else { None }
    }

    pub(super) fn append(&self, range: Range<u64>, out: &mut Vec<u8>) -> Result<()> {
        self.bytes.lock().append(range, out).map_err(|error| unreadable(&self.name, error))
    }

    /// Returns the entries of one of its blocks, if the checksum is right.
    pub(super) fn check<'a>(&self, block: &'a [u8]) -> Result<&'a [u8]> {
        verified(block).ok_or_else(|| damaged(&self.name))
    }

    /// Passes all of the bytes to `write`, and fails at the end if they are not those that were written.
    pub fn copy(&self, mut write: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        const STEP: usize = 4 << 20;
        let (mut chunk, mut checksum) = (Vec::new(), Xxh3::new());
        for start in (0..self.summary.size).step_by(STEP) {
            chunk.clear();
            self.append(start..self.summary.size.min(start + STEP as u64), &mut chunk)?;
            checksum.update(&chunk);
            write(&chunk)?;
        }
        if checksum.digest() == self.summary.checksum { Ok(()) } else { Err(damaged(&self.name)) }
    }

    /// Copies the bytes to a temporary file, and reads them from there in future.
    pub fn move_to_disk(&self, pool: &MemoryPool, check_cancelled: impl Fn() -> Result<()>) -> Result<()> {
        let mut file = pool.temporary_file().map_err(|error| pool.disk_error(error))?;
        self.copy(|bytes| {
            check_cancelled().and_then(|()| file.write_all(bytes).map_err(|error| pool.disk_error(error)))
        })?;
        *self.bytes.lock() = RunBytes::File(Box::new(file), 0);
        Ok(())
    }
}

/// Writes a new run. Entries must come in order of their hashes, and then of their keys.
pub(crate) struct RunWriter {
    pool: Arc<MemoryPool>,
    /// The bytes that have not gone to `file`, of which the current block starts at `block_start`.
    buffer: Vec<u8>,
    block_start: usize,
    block_bytes: usize,
    /// The hashes of the entries in `buffer`.
    hashes: Vec<u64>,
    file: Option<File>,
    written: u64,
    checksum: Xxh3,
    index: RunIndex,
}

impl RunWriter {
    /// Starts a run of at most this many entries.
    pub fn new(pool: &Arc<MemoryPool>, entries: usize) -> Self {
        Self {
            pool: pool.clone(),
            buffer: Vec::new(),
            block_start: 0,
            block_bytes: BLOCK_BYTES.min(pool.limit / 64),
            hashes: Vec::new(),
            file: None,
            written: 0,
            checksum: Xxh3::new(),
            index: RunIndex::new(entries),
        }
    }

    /// Starts a run of about this many entries and bytes, whose index is `coarseness` times smaller than usual.
    pub(super) fn coarse(pool: &Arc<MemoryPool>, entries: usize, bytes: u64, coarseness: usize) -> Self {
        let mut writer = Self::new(pool, entries / coarseness);
        if coarseness > 1 {
            writer.block_bytes = coarseness * BLOCK_BYTES.max(bytes as usize / entries.max(1));
        }
        writer
    }

    pub fn push(&mut self, hash: u64, entry: Entry) -> Result<()> {
        // Keys with the same hash share a block, so that a lookup reads only one.
        if self.buffer.len() - self.block_start > self.block_bytes && self.hashes.last() != Some(&hash) {
            self.end_block();
            if self.buffer.len() >= CHUNK_BYTES {
                self.index.add(&self.hashes);
                self.hashes.clear();
                self.write_buffer()?;
            }
        }
        let RunIndex { first_hashes, dues, .. } = &mut self.index;
        if self.buffer.len() == self.block_start {
            first_hashes.push(hash);
            dues.push(NEVER_DUE);
        }
        dues.last_mut().zip(entry.due).into_iter().for_each(|(earliest, due)| *earliest = due.min(*earliest));
        entry.write(&mut self.buffer);
        self.hashes.push(hash);
        Ok(())
    }

    fn end_block(&mut self) {
        self.buffer.extend(xxh3_64(&self.buffer[self.block_start..]).to_le_bytes());
        self.block_start = self.buffer.len();
        self.index.ends.push(self.written + self.buffer.len() as u64);
    }

    fn write_buffer(&mut self) -> Result<()> {
        let file = self.file.take().map_or_else(|| self.pool.temporary_file(), Ok);
        let outcome = file.and_then(|file| self.file.insert(file).write_all(&self.buffer));
        outcome.map_err(|error| self.pool.disk_error(error))?;
        self.checksum.update(&self.buffer);
        self.written += self.buffer.len() as u64;
        self.buffer.clear();
        self.block_start = 0;
        Ok(())
    }

    /// Returns `None` if no entry was pushed. `tables` has a bit for each table that the entries have rows
    /// of.
    pub fn finish(mut self, tables: u64) -> Result<Option<Run>> {
        self.index.add(&self.hashes);
        if self.index.entries == 0 {
            return Ok(None);
        }
        self.end_block();
        let index = std::mem::take(&mut self.index);
        index.encode(|bytes| {
            self.buffer.extend_from_slice(bytes);
            if self.buffer.len() >= CHUNK_BYTES { self.write_buffer() } else { Ok(()) }
        })?;
        if self.file.is_some() {
            self.write_buffer()?;
        }
        self.checksum.update(&self.buffer);
        let size = self.written + self.buffer.len() as u64;
        let bytes = match self.file {
            Some(file) => RunBytes::File(Box::new(file), 0),
            None => RunBytes::Memory(self.buffer.into_boxed_slice().into()),
        };
        Ok(Some(Run {
            bytes: Mutex::new(bytes),
            name: "a temporary file".to_owned(),
            summary: RunSummary { size, checksum: self.checksum.digest(), tables },
            index,
            file_name: Mutex::default(),
        }))
    }
}
