//! Reads and writes one job's folder of checkpoints, on the disk or in a bucket.
//!
//! Each checkpoint is one file, so it is there whole or not at all, and only the latest is kept. A lock or a
//! [`Fence`] keeps two jobs from writing to the same folder.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, UNIX_EPOCH};

use bytes::Bytes;

use super::fence::Fence;
use super::file::Checkpoint;
use crate::error::{Error, Result};
use crate::storage::{FileLocation, none_if_missing};

const PREFIX: &str = "checkpoint-";
const LOCK: &str = "lock";
/// The file that holds the number of a checkpoint that all sinks have committed.
const PUBLISHED: &str = "published";
/// A job that has just been killed or dropped may hold its lock a moment longer.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// An open folder of checkpoints.
pub(super) struct CheckpointStore {
    folder: FileLocation,
    guard: FolderGuard,
    /// The name of the latest checkpoint, as the job found it.
    latest: Option<String>,
}

enum FolderGuard {
    /// A file lock, which the operating system releases when the process dies, however it dies.
    Lock {
        _file: File,
    },
    Fence(Fence),
    /// The folder is only read, and is not locked.
    None,
}

/// The number of a checkpoint, or of a draft of one.
fn number(name: &str) -> Option<u64> {
    let rest = name.trim_start_matches('.').strip_prefix(PREFIX)?;
    rest.split(['-', '.', '#']).next()?.parse().ok()
}

/// The name of the latest checkpoint in a folder on the disk.
fn newest(folder: &FileLocation) -> io::Result<Option<String>> {
    let is_whole = |name: &String| {
        name.strip_prefix(PREFIX).is_some_and(|rest| rest.parse::<u64>().is_ok())
            && !folder.path.join(name).is_dir()
    };
    Ok(folder.names()?.into_iter().filter(is_whole).max_by_key(|name| number(name)))
}

pub(super) fn unusable(folder: &FileLocation) -> impl Fn(io::Error) -> Error + Copy {
    move |error| Error::failed(format!("cannot use '{}' for checkpoints: {error}", folder.name()))
}

/// Decodes the `bytes` of `file`. Format 2 does not say when it was written, so the file's time stands in.
fn decode(bytes: Bytes, file: &FileLocation) -> Result<Checkpoint> {
    let mut checkpoint = Checkpoint::decode(bytes)?;
    if checkpoint.script.is_empty() {
        let age = file.stat().ok().and_then(|stat| stat.modified?.duration_since(UNIX_EPOCH).ok());
        checkpoint.format_2_time = age.map(|age| age.as_nanos() as u64);
    }
    Ok(checkpoint)
}

/// Locks the file at `path`. Returns `None` if another job holds the lock.
fn lock(path: &Path) -> io::Result<Option<File>> {
    let (file, deadline) =
        (File::options().create(true).append(true).open(path)?, Instant::now() + LOCK_TIMEOUT);
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(Some(file)),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if Instant::now() > deadline => return Ok(None),
            Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_TIMEOUT / 50),
        }
    }
}

impl CheckpointStore {
    /// Creates the folder if necessary, and takes it for this job.
    pub fn open(folder: &FileLocation) -> Result<Self> {
        let failed = unusable(folder);
        folder.make_folder().map_err(failed)?;
        let path = folder.path.join(LOCK);
        let (guard, latest) = if let Some(bucket) = &folder.bucket {
            let (fence, latest) = Fence::take(bucket.clone(), path).map_err(failed)?;
            // Only a large checkpoint is uploaded in parts. An abandoned upload only takes up room, so a
            // failure to remove it is ignored.
            _ = bucket.abort_all(&folder.path, PREFIX);
            (FolderGuard::Fence(fence), latest)
        } else {
            let _file = lock(&path).map_err(failed)?.ok_or_else(|| {
                failed(io::Error::other("another job is using it"))
                    .hint("stop that job, or give this one its own 'execution.checkpointing.dir'")
            })?;
            (FolderGuard::Lock { _file }, newest(folder).map_err(failed)?)
        };
        Ok(Self { folder: folder.clone(), guard, latest })
    }

    /// Reads a folder's latest checkpoint without taking the folder from a job that may be using it.
    pub fn peek(folder: &FileLocation) -> Result<Option<Checkpoint>> {
        let find = || match &folder.bucket {
            Some(bucket) => Fence::peek(bucket, &folder.path.join(LOCK)),
            None => newest(folder),
        };
        let mut latest = find().map_err(unusable(folder))?;
        loop {
            let store = Self { folder: folder.clone(), guard: FolderGuard::None, latest };
            let error = match store.latest() {
                Err(error) => error,
                checkpoint => return checkpoint,
            };
            // A running job removes each checkpoint once it has stored the next.
            latest = find().map_err(unusable(folder))?;
            if latest == store.latest {
                return Err(error);
            }
        }
    }

    /// Creates the folder for savepoints, so that a bad location is found before the job has any state to
    /// lose.
    pub fn reserve(folder: &FileLocation) -> Result<()> {
        let failed = |error| Error::failed(format!("cannot use '{}' for savepoints: {error}", folder.name()));
        folder.make_folder().map_err(failed)
    }

    /// Writes a savepoint, and returns its path.
    pub fn export(folder: &FileLocation, savepoint: &Checkpoint) -> Result<PathBuf> {
        let mut file = folder.join(savepoint.name());
        Self::reserve(folder)?;
        file.write(savepoint.encode()?).map_err(file.io_error("write savepoint"))?;
        file.path = std::path::absolute(&file.path).unwrap_or(file.path);
        Ok(file.name().into())
    }

    /// Reads a savepoint. It takes no lock, since any number of jobs may start from one.
    pub fn import(file: &FileLocation) -> Result<Checkpoint> {
        let bytes = file.read().map_err(|error| {
            Error::failed(format!("cannot read it: {error}"))
                .hint("name the file that the stopped job printed")
        })?;
        decode(bytes, file)
    }

    /// How an error names a checkpoint.
    pub fn describe(&self, number: u64) -> String {
        format!("checkpoint '{}'", self.folder.join(format!("{PREFIX}{number:010}")).name())
    }

    /// Reads the newest checkpoint. If it is damaged, an older one cannot take its place, because the sinks
    /// may have committed since.
    pub fn latest(&self) -> Result<Option<Checkpoint>> {
        let newest = self.latest.as_deref().and_then(number);
        if let Some(lost) = self.published()?.filter(|&published| Some(published) > newest) {
            return Err(Error::failed(format!(
                "{} is gone, and its rows were published",
                self.describe(lost)
            ))
            .hint(format!("put it back, or remove '{}' to start afresh", self.folder.name())));
        }
        let Some((name, number)) = self.latest.as_ref().zip(newest) else { return Ok(None) };
        let file = self.folder.join(name);
        let bytes = file.read().map_err(|error| Error::failed(error.to_string()));
        bytes
            .and_then(|bytes| decode(bytes, &file))
            .map(Some)
            .map_err(|error| error.context(self.describe(number)))
    }

    /// Whether all sinks are known to have committed this checkpoint. In doubt it returns false, since a
    /// commit can safely be repeated.
    pub fn is_published(&self, number: u64) -> bool {
        self.published().is_ok_and(|published| published == Some(number))
    }

    fn published(&self) -> Result<Option<u64>> {
        let file = self.folder.join(PUBLISHED);
        let bytes = none_if_missing(file.read()).map_err(file.io_error("read"))?;
        Ok(bytes.and_then(|bytes| str::from_utf8(&bytes).ok()?.parse().ok()))
    }

    /// Records that all sinks have committed this checkpoint. A resumed job then does not look for their
    /// output, which may have been consumed since.
    pub fn set_published(&self, number: u64) -> Result<()> {
        let file = self.folder.join(PUBLISHED);
        file.write([number.to_string().into()]).map_err(file.io_error("write"))
    }

    /// Stores a checkpoint, and then removes those before it.
    pub fn save(&self, checkpoint: &Checkpoint) -> Result<()> {
        let failed =
            |error| Error::failed(format!("cannot write {}: {error}", self.describe(checkpoint.number)));
        let fence = if let FolderGuard::Fence(fence) = &self.guard { Some(fence) } else { None };
        // A job that has been displaced must not write over its successor's checkpoint.
        let owner = fence.map(|fence| format!("-{}", fence.owner)).unwrap_or_default();
        let name = format!("{PREFIX}{:010}{owner}", checkpoint.number);
        self.folder.join(&name).write(checkpoint.encode()?).map_err(failed)?;
        fence.map_or(Ok(()), |fence| fence.advance(&name)).map_err(failed)?;
        let names = self.folder.names().map_err(self.folder.io_error("list"))?;
        for old in names.iter().filter(|name| number(name).is_some_and(|old| old < checkpoint.number)) {
            let old = self.folder.join(old);
            old.remove().map_err(old.io_error("remove"))?;
        }
        Ok(())
    }
}
