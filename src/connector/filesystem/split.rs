//! Reads one file from a split offset to the file's current end. If a watched file grows later, another split
//! continues from there.
//!
//! A regular file is read on the task's own thread, since a copy from the page cache is CPU work like any
//! other. Work that may block for long runs on another thread: reading a pipe or a device, and skipping to a
//! saved offset. After each read, the split checks that the file has at most grown, so no batch mixes two
//! versions of it.
//!
//! The reader may ask for only a short *turn*. The split then closes the file again, and opens it at the same
//! offset when it is next polled.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::content::ContentReader;
use super::handle::{self, FileHandle, changed};
use super::reader::{EndOfFilePolicy, TextFileReader, TextOrigin, TextReadOptions};
use super::tracked::PositionTrackingReader;
use super::{digest, is_stdin, path_error};
use crate::connector::ScanContext;
use crate::error::{Error, Result};
use crate::message::{
    Container, ContainerReader, FileState, RawBatch, RawContent, Remainder, SplitInfo, SplitOffset,
};
use crate::metrics::Counter;
use crate::storage::{FileLocation, FileStat, none_if_missing};

/// How many files a watched table keeps open after reading them.
const KEPT_OPEN: usize = 16;

/// The files that were read last. They stay open, so that one can be read to its end wherever it is moved.
#[derive(Default)]
pub(super) struct RecentFiles(pub Mutex<VecDeque<RecentFile>>);

#[derive(Clone)]
pub(super) struct RecentFile {
    /// The index of the file's entry in the table's history.
    pub entry: usize,
    pub file: Arc<File>,
    has_grown: bool,
}

impl RecentFiles {
    /// Files that grow, as logs do, are the last to be closed.
    fn keep(&self, kept: RecentFile) {
        let mut files = self.0.lock();
        files.retain(|other| other.entry != kept.entry);
        if files.len() == KEPT_OPEN {
            let oldest = files.iter().position(|other| !other.has_grown).unwrap_or(0);
            files.remove(oldest);
        }
        files.push_back(kept);
    }
}

/// Connects a split to the history of a watched table.
pub(super) struct WatchHandle {
    pub entry: usize,
    pub recent: Arc<RecentFiles>,
    /// The split clears this flag when it has ended.
    pub is_reading: Arc<AtomicBool>,
}

/// All that is needed to read one file. The file is not opened until its batches are polled.
pub(super) struct FileSplit {
    pub read_options: TextReadOptions,
    pub scan: Arc<ScanContext>,
    pub location: FileLocation,
    /// The file's metadata when it was listed.
    pub stat: FileStat,
    /// The open file, if it no longer has a path by which it could be opened.
    pub file: Option<Arc<File>>,
    pub ending: EndOfFilePolicy,
    /// The file's state, which the split updates as it reads and shares with the table's history.
    pub state: Arc<Mutex<FileState>>,
    pub position: Arc<Counter>,
    /// See [`crate::message::SplitFile::turn`].
    pub turn: Arc<AtomicUsize>,
    pub watch: Option<WatchHandle>,
}

struct OpenFile {
    handle: FileHandle,
    sample: u64,
    /// The offset at which it was opened.
    start: u64,
    /// `None` if nothing can be read yet.
    batches: Option<FileBatches>,
}

enum FileBatches {
    Text(Box<TextFileReader>),
    Container(ContainerReader),
}

impl OpenFile {
    /// Returns the reader of a plain text file, which can go on without detecting the layout again.
    fn close(self) -> Option<Box<TextFileReader>> {
        let Some(FileBatches::Text(mut reader)) = self.batches else { return None };
        reader.close();
        reader.is_plain.then_some(reader)
    }
}

impl FileSplit {
    /// Returns the stream of the file's raw batches, from the offset in its state.
    pub fn batches(self, info: SplitInfo) -> BoxStream<'static, Result<RawBatch>> {
        type Progress = (Box<FileSplit>, Arc<SplitInfo>, Option<Box<OpenFile>>, Option<Box<TextFileReader>>);
        let step = |(mut split, info, mut file, closed): Progress| async move {
            if file.is_none() {
                let start = split.state.lock().end.unwrap_or_default();
                let is_inline = start.offset == 0 || closed.is_some() && split.location.bucket.is_none();
                let info = SplitInfo::new(info.name.clone(), info.constants.clone());
                let open = move || {
                    let file = split
                        .open(info, start, closed)
                        .or_else(|error| split.abandon(error).map(|()| None))?;
                    Ok((split, file.map(Box::new)))
                };
                (split, file) = run(is_inline, open).await?;
            }
            let Some(mut file) = file else { return Ok(None) };
            let Some(raw) = split.next(&mut file, Path::new(&info.name))? else { return Ok(None) };
            let (file, closed) = match split.ends_turn(&file, &raw) {
                true => (None, file.close()),
                false => (Some(file), None),
            };
            Ok(Some((raw, (split, info, file, closed))))
        };
        stream::try_unfold((Box::new(self), Arc::new(info), None, None), step).boxed()
    }

    /// Ends the turn, if there is one and the file can be closed after `raw` without wasting much work.
    fn ends_turn(&self, file: &OpenFile, raw: &RawBatch) -> bool {
        let turn = self.turn.load(Ordering::Relaxed);
        let ends = match (&file.batches, &raw.content) {
            _ if turn == 0 => false,
            (Some(FileBatches::Text(reader)), _) if reader.has_ended() => false,
            // The first record of every file is read before the rest of any, so none may stay open.
            _ if turn == 1 => true,
            // The format has kept the blocks, since more batches will come from them.
            (_, RawContent::Blocks { blocks, .. }) if !blocks.is_unique() => false,
            // An object takes several requests to open, and a compressed file is read from its start again.
            // Doubling the offset in each turn keeps those costs in proportion to the file.
            (Some(FileBatches::Text(reader)), _) if !reader.is_plain || file.handle.file.is_none() => {
                raw.next.offset / 2 >= file.start
            }
            _ => true,
        };
        if ends {
            self.turn.store(0, Ordering::Relaxed);
        }
        ends
    }

    fn batch_size(&self) -> usize {
        Some(self.turn.load(Ordering::Relaxed)).filter(|&turn| turn > 0).unwrap_or(self.scan.batch_size)
    }

    /// Opens the file at `start`. `closed` is the reader of its last turn, if that can go on. Returns `None`
    /// if the split has already ended.
    fn open(
        &mut self,
        info: SplitInfo,
        start: SplitOffset,
        closed: Option<Box<TextFileReader>>,
    ) -> Result<Option<OpenFile>> {
        let name = PathBuf::from(&info.name);
        let failed = &path_error("read", &name);
        let handle = match self.file.clone() {
            Some(file) => FileHandle::of(&self.location, file),
            None => FileHandle::open(&self.location, self.stat),
        };
        let (handle, mut state) = (handle.map_err(failed)?, self.state.lock().clone());
        let container = self.scan.container.clone().filter(|_| handle.size() > 0);
        // A text object in a bucket is recognized by its digest alone, which saves the requests for a sample.
        let needs_sample = handle.file.is_some() || container.is_some() && self.read_options.digests;
        let sample = if needs_sample { handle.sample(handle.size()).map_err(failed)? } else { 0 };
        if handle.stat.version != state.version {
            let has_its_start = match state.sample {
                0 => handle.size() >= state.size,
                _ => handle.has_sample(&state).map_err(failed)?,
            };
            if handle.stat.file_id != state.file_id || !has_its_start {
                return Err(failed(changed()));
            }
            if self.watch.is_some() && handle.size() > state.size {
                state.is_unverified |= start.offset > 0;
                (state.has_grown, self.ending) =
                    (true, EndOfFilePolicy { takes_last_line: false, is_final: false });
            }
        }
        handle::describe(&mut state, handle.stat);
        *self.state.lock() = FileState { sample, ..state };

        self.position.set(0);
        // A watched file that keeps growing must not keep the others waiting.
        let limit = if self.watch.is_some() { handle.size() } else { u64::MAX };
        let batches = match container {
            Some(container) => {
                self.container_reader(container, &handle, info, start).map(FileBatches::Container).map(Some)
            }
            None if let Some(mut reader) = closed => {
                let reopened = reader.reopen(&handle, limit, self.ending, self.batch_size());
                reopened.map(|()| Some(FileBatches::Text(reader))).map_err(failed)
            }
            None => {
                let (origin, scan) = (TextOrigin::File(&handle, limit), (&*self.scan, self.batch_size()));
                let reader = self.read_options.open(origin, (start, self.ending), info, scan, &self.position);
                reader.map(|reader| reader.map(Box::new).map(FileBatches::Text))
            }
        };
        let mut file = OpenFile { handle, sample, start: start.offset, batches: None };
        let Some(batches) = self.check_unchanged(&mut file, batches, &name)? else { return Ok(None) };
        Ok(Some(OpenFile { batches, ..file }))
    }

    fn container_reader(
        &self,
        container: Arc<dyn Container>,
        handle: &FileHandle,
        info: SplitInfo,
        mut at: SplitOffset,
    ) -> Result<ContainerReader> {
        let (handle, position, info) = (handle.clone(), self.position.clone(), Arc::new(info));
        let open = move |start, batch_size| {
            let file = handle.reader().map_err(path_error("read", Path::new(&info.name)))?;
            container.open(
                Box::new(PositionTrackingReader(file, position.clone())),
                info.clone(),
                start,
                batch_size,
            )
        };
        let (mut next, mut may_retry) = (open(at, self.batch_size())?, !self.ending.is_final);
        Ok(Box::new(move || {
            let mut raw = next();
            // A half-written block fails its whole batch. The complete blocks before it are then read again,
            // one at a time.
            if raw.is_err() && std::mem::take(&mut may_retry) {
                next = open(at, 1)?;
                raw = next();
            }
            raw.inspect(|raw| at = raw.as_ref().map_or(at, |raw| raw.next))
        }))
    }

    fn next(&self, file: &mut OpenFile, name: &Path) -> Result<Option<RawBatch>> {
        let raw = match &mut file.batches {
            Some(FileBatches::Text(reader)) => reader.next(),
            Some(FileBatches::Container(next)) => next(),
            None => Ok(None),
        };
        let Some(raw) = self.check_unchanged(file, raw, name)? else { return Ok(None) };
        let mut state = self.state.lock();
        // The state is updated before the last batch is returned, so that a checkpoint which includes that
        // batch knows that the file may be deleted.
        state.remainder = match &file.batches {
            Some(FileBatches::Text(reader)) if !reader.has_ended() => Remainder::Unread,
            Some(FileBatches::Text(reader)) if reader.has_incomplete_tail() => Remainder::Incomplete,
            Some(FileBatches::Container(_)) if raw.is_some() => Remainder::Unread,
            Some(_) => Remainder::Nothing,
            None => Remainder::Incomplete,
        };
        let Some(raw) = raw else {
            drop(state);
            self.end(Some(&file.handle));
            return Ok(None);
        };
        if let Some(FileBatches::Text(reader)) = &file.batches {
            if self.watch.is_none() && digest::is_unterminated(raw.next) && file.handle.size() > state.size {
                let error = io::Error::other("it is being written to, and its last line is not whole");
                return Err(
                    path_error("read", name)(error).hint("set 'source.monitor-interval' to follow it")
                );
            }
            let head = &reader.known_head[..reader.known_head.len().min(raw.next.offset as usize)];
            if head.len() > state.head.0 {
                state.head = (head.len(), crc32fast::hash(head));
            }
        }
        state.end = Some(raw.next);
        Ok(Some(raw))
    }

    /// Returns the result of a read, provided that the file has at most grown. `None` ends the split.
    fn check_unchanged<T>(&self, file: &mut OpenFile, read: Result<T>, name: &Path) -> Result<Option<T>> {
        if let Err(error) = file.handle.check(&mut file.sample) {
            return self.abandon(path_error("read", name)(error)).map(|()| None);
        }
        match read {
            Ok(read) => Ok(Some(read)),
            // A container that is half written cannot be told from one that is damaged.
            Err(_) if !self.ending.is_final && self.scan.container.is_some() => {
                self.state.lock().remainder = Remainder::Incomplete;
                self.end(Some(&file.handle));
                Ok(None)
            }
            Err(error) if file.handle.file.is_none() => self.abandon(error).map(|()| None),
            Err(error) => Err(error),
        }
    }

    /// Returns `error`, unless the file is watched and has changed. In that case the split just ends. The
    /// table's history then finds out what became of the file, and either continues it or fails the job.
    fn abandon(&self, error: Error) -> Result<()> {
        let is_new = |now: Option<FileStat>| now.is_none_or(|now| now.version != self.stat.version);
        let now = || {
            self.file
                .as_ref()
                .map_or_else(|| self.location.stat(), |file| file.metadata().map(FileStat::from))
        };
        if self.watch.is_none() || !none_if_missing(now()).is_ok_and(is_new) {
            return Err(error);
        }
        self.end(None);
        Ok(())
    }

    /// Tells the history of a watched table that the split has ended, and keeps the file open for it.
    fn end(&self, handle: Option<&FileHandle>) {
        let Some(WatchHandle { entry, recent, is_reading }) = &self.watch else { return };
        if let Some(file) = handle.and_then(|handle| handle.file.clone()) {
            let has_grown = self.state.lock().has_grown;
            recent.keep(RecentFile { entry: *entry, file, has_grown });
        }
        is_reading.store(false, Ordering::Release);
    }
}

/// The batches of the standard input, a pipe or a device.
pub(super) fn pipe(
    reading: TextReadOptions,
    location: FileLocation,
    info: SplitInfo,
    scan: Arc<ScanContext>,
) -> BoxStream<'static, Result<RawBatch>> {
    let open = move || {
        let stream: ContentReader = match is_stdin(&location) {
            true => Box::new(io::stdin()),
            false => location.open().map_err(path_error("read", Path::new(&info.name)))?,
        };
        let origin = TextOrigin::Pipe(stream, &location.path);
        let scan = (&*scan, scan.batch_size);
        reading.open(origin, (SplitOffset::default(), EndOfFilePolicy::WHOLE), info, scan, &Arc::default())
    };
    let batches = |reader: Option<TextFileReader>| {
        stream::try_unfold(reader, |reader| {
            run(false, move || {
                let Some(mut reader) = reader else { return Ok(None) };
                Ok(reader.next()?.map(|raw| (raw, Some(reader))))
            })
        })
    };
    stream::once(run(false, open)).map_ok(batches).try_flatten().boxed()
}

/// Runs `step` on this thread if `is_inline`, and otherwise on a thread that may block.
async fn run<T: Send + 'static>(
    is_inline: bool,
    step: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if is_inline { step() } else { tokio::task::spawn_blocking(step).await.map_err(Error::internal)? }
}
