//! One pass over a file, from a bookmark to where the file ends now. Each pass is a split.
//!
//! A regular file is read on the task's own thread, since a copy from the page cache is CPU work
//! like any other. Another thread takes what may be slow: a pipe or a device, and the way to a
//! bookmark. After each read, a pass checks that the file has at most grown, so no batch mixes two
//! versions of it.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::content::ContentReader;
use super::handle::{self, FileHandle, changed};
use super::reader::{EndOfFilePolicy, TextFileReader, TextOrigin, TextReadOptions};
use super::tracked::PositionTrackingReader;
use super::{cannot, digest, is_stdin};
use crate::connector::ScanContext;
use crate::error::{Error, Result};
use crate::message::{Container, ContainerReader, FileState, RawBatch, Remainder, SplitInfo, SplitOffset};
use crate::metrics::Counter;
use crate::storage::{FileLocation, FileStat, none_if_missing};

/// How many files a watched table keeps open after reading them.
const KEPT_OPEN: usize = 16;

/// The files that were read last, so that one which is moved anywhere can be read to its end.
#[derive(Default)]
pub(super) struct RecentFiles(pub Mutex<VecDeque<RecentFile>>);

#[derive(Clone)]
pub(super) struct RecentFile {
    /// The file's number in the table's history.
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

/// How a pass answers to the history of a watched table.
pub(super) struct WatchHandle {
    pub entry: usize,
    pub recent: Arc<RecentFiles>,
    /// The pass clears it when it has ended.
    pub is_reading: Arc<AtomicBool>,
}

pub(super) struct FileSplit {
    pub read_options: TextReadOptions,
    pub scan: Arc<ScanContext>,
    pub location: FileLocation,
    /// How the file looked when it was listed, and the file itself if it has no name to open it by.
    pub stat: FileStat,
    pub file: Option<Arc<File>>,
    pub ending: EndOfFilePolicy,
    pub state: Arc<Mutex<FileState>>,
    pub position: Arc<Counter>,
    pub watch: Option<WatchHandle>,
}

struct OpenFile {
    handle: FileHandle,
    sample: u64,
    /// `None` if nothing can be read yet.
    batches: Option<FileBatches>,
}

enum FileBatches {
    Text(Box<TextFileReader>),
    Container(ContainerReader),
}

impl FileSplit {
    pub fn batches(mut self, info: SplitInfo) -> BoxStream<'static, Result<RawBatch>> {
        let (name, start) = (PathBuf::from(&info.name), self.state.lock().end.unwrap_or_default());
        let open = move || {
            let file = self.open(info, start).or_else(|error| self.abandon(error).map(|()| None))?;
            let mut file = file.map(Box::new);
            let next = move || {
                let raw = self.next(file.as_mut()?, &name).transpose();
                if !matches!(raw, Some(Ok(_))) {
                    file = None;
                }
                raw
            };
            Ok(stream::iter(std::iter::from_fn(next)))
        };
        stream::once(run(start.offset == 0, open)).try_flatten().boxed()
    }

    /// `None` if the pass has ended already.
    fn open(&mut self, info: SplitInfo, start: SplitOffset) -> Result<Option<OpenFile>> {
        let name = PathBuf::from(&info.name);
        let failed = &cannot("read", &name);
        let handle = match self.file.clone() {
            Some(file) => FileHandle::of(&self.location, file),
            None => FileHandle::open(&self.location, self.stat),
        };
        let (handle, mut state) = (handle.map_err(failed)?, self.state.lock().clone());
        let container = self.scan.container.clone().filter(|_| handle.size() > 0);
        // Text in a bucket is known by its digest alone, which costs no request.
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
                (state.has_grown, self.ending) =
                    (true, EndOfFilePolicy { takes_last_line: false, is_final: false });
            }
        }
        handle::describe(&mut state, handle.stat);
        *self.state.lock() = FileState { sample, ..state };

        let batches = match container {
            Some(container) => {
                self.pieces(container, &handle, info, start).map(FileBatches::Container).map(Some)
            }
            None => {
                // A watched file that keeps growing must not keep the others waiting.
                let origin =
                    TextOrigin::File(&handle, if self.watch.is_some() { handle.size() } else { u64::MAX });
                let reader =
                    self.read_options.open(origin, (start, self.ending), info, &self.scan, &self.position);
                reader.map(|reader| reader.map(Box::new).map(FileBatches::Text))
            }
        };
        let mut file = OpenFile { handle, sample, batches: None };
        let Some(batches) = self.judge(&mut file, batches, &name)? else { return Ok(None) };
        Ok(Some(OpenFile { batches, ..file }))
    }

    fn pieces(
        &self,
        container: Arc<dyn Container>,
        handle: &FileHandle,
        info: SplitInfo,
        mut at: SplitOffset,
    ) -> Result<ContainerReader> {
        let (handle, position, info) = (handle.clone(), self.position.clone(), Arc::new(info));
        let open = move |start, batch_size| {
            let file = handle.reader().map_err(cannot("read", Path::new(&info.name)))?;
            container.open(
                Box::new(PositionTrackingReader(file, position.clone())),
                info.clone(),
                start,
                batch_size,
            )
        };
        let (mut next, mut may_retry) = (open(at, self.scan.batch_size)?, !self.ending.is_final);
        Ok(Box::new(move || {
            let mut raw = next();
            // The whole blocks before one that is half written were lost with it, so they are read singly.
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
        let Some(raw) = self.judge(file, raw, name)? else { return Ok(None) };
        let mut state = self.state.lock();
        // A checkpoint that holds the last batch must know that the file may be deleted.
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
                return Err(cannot("read", name)(error).hint("set 'source.monitor-interval' to follow it"));
            }
            let head = &reader.known_head[..reader.known_head.len().min(raw.next.offset as usize)];
            if head.len() > state.head.0 {
                state.head = (head.len(), crc32fast::hash(head));
            }
        }
        state.end = Some(raw.next);
        Ok(Some(raw))
    }

    /// Lets through what was read from the file, if that has not changed. `None` ends the pass.
    fn judge<T>(&self, file: &mut OpenFile, read: Result<T>, name: &Path) -> Result<Option<T>> {
        if let Err(error) = file.handle.check(&mut file.sample) {
            return self.abandon(cannot("read", name)(error)).map(|()| None);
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

    /// Fails, unless the file is watched and has changed. The table's history then finds out what
    /// became of it, and either reads on or fails the job.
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
            false => location.open().map_err(cannot("read", Path::new(&info.name)))?,
        };
        let origin = TextOrigin::Pipe(stream, &location.path);
        reading.open(origin, (SplitOffset::default(), EndOfFilePolicy::WHOLE), info, &scan, &Arc::default())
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

async fn run<T: Send + 'static>(quick: bool, step: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    if quick { step() } else { tokio::task::spawn_blocking(step).await.map_err(Error::internal)? }
}
