//! Cuts one file into raw batches.
//!
//! A regular file is read on the task's own thread, since a copy from the page cache is CPU work
//! like any other. Another thread takes what may be slow: a pipe or a device, and the way to a
//! bookmark.
//!
//! A bookmark holds the number of bytes of [`content`] before it, and the number of lines. What is
//! detected is in no bookmark: each run settles it from the same head of the file. A format with a
//! container cuts its files itself, and has bookmarks of its own.

use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use encoding_rs::Encoding;
use futures::{StreamExt, TryStreamExt, stream};

use super::content::{self, Stream};
use super::tracked::Tracked;
use super::{cannot, is_stdin};
use crate::config::{MemorySize, OptionReader, Value};
use crate::connector::{RECORD_LIMIT, Scan};
use crate::error::{Error, Result};
use crate::message::{Bookmark, Content, Framer, Raw, Split, SplitInfo};
use crate::metrics::{Counter, Extent};
use crate::storage::Location;

/// What a pipe holds, and so the most that one read of it gives.
const PIPE_SIZE: usize = 64 << 10;

/// How much of a file its framer is shown at first, and at most.
const HEAD: usize = 64 << 10;
const LONGEST_HEAD: usize = 1 << 20;

/// How a table's files of text are read.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    charset: Option<&'static Encoding>,
    record_limit: usize,
}

impl Reading {
    pub fn new(options: &mut OptionReader) -> Result<Self> {
        let limit = options.get_with("source.max-record-size", |text| match MemorySize::parse(text)?.0 {
            bytes if bytes > 1 << 30 => Err(Error::invalid("the most is '1gb'")),
            bytes => Ok(bytes),
        })?;
        let charset = options.get_with("source.charset", content::charset)?;
        Ok(Self { charset, record_limit: limit.unwrap_or(RECORD_LIMIT) })
    }

    /// `size` is that of a regular file.
    pub fn split(
        self,
        id: String,
        start: Bookmark,
        path: Location,
        size: Option<u64>,
        info: SplitInfo,
        scan: &Scan,
    ) -> Result<Split> {
        let extent = Extent { range: size.map(|size| 0..size), ..Extent::default() };
        let position = extent.position.clone();
        if let Some(container) = scan.container.clone().filter(|_| size != Some(0)) {
            if size.is_none() {
                return Err(Error::unsupported("this format in a pipe")
                    .hint("save it to a file")
                    .within(&info.name));
            }
            if self.charset.is_some() {
                return Err(Error::invalid("this format is not text").hint("remove 'source.charset'"));
            }
            let (info, batch_size) = (Arc::new(info), scan.batch_size);
            let pieces = stream::once(async move {
                let file = path.open().map_err(cannot("read", Path::new(&info.name)))?;
                let mut next = container.open(Box::new(Tracked(file, position)), info, start, batch_size)?;
                Ok::<_, Error>(stream::iter(std::iter::from_fn(move || next().transpose())))
            });
            return Ok(Split { id, start, file: None, size, extent, batches: pieces.try_flatten().boxed() });
        }
        let framer = scan.framer.clone().ok_or_else(|| Error::internal("files without a format"))?;
        // No batch is longer than a record may be, or a record that is too long could hide in it.
        let batch_size = scan.batch_size.min(self.record_limit + 1);
        let open = move || self.open((&path, size, &position), info, framer(), start, batch_size);
        let batches = stream::once(run(size.is_some() && start.offset == 0, open)).map_ok(move |reader| {
            stream::try_unfold(reader, move |mut reader| {
                run(size.is_some(), move || Ok(reader.next()?.map(|raw| (raw, reader))))
            })
        });
        let size = size.map(|size| size.saturating_sub(start.offset));
        Ok(Split { id, start, file: None, size, extent, batches: batches.try_flatten().boxed() })
    }

    /// Has the framer settle how the file is written, and goes to its first record from `start` on.
    fn open(
        self,
        (path, size, position): (&Location, Option<u64>, &Arc<Counter>),
        mut info: SplitInfo,
        mut framer: Box<dyn Framer>,
        start: Bookmark,
        batch_size: usize,
    ) -> Result<Reader> {
        let name = PathBuf::from(&info.name);
        let failed = &cannot("read", &name);
        let file: Stream =
            if is_stdin(path) { Box::new(io::stdin()) } else { path.open().map_err(failed)? };
        let (stream, plain) =
            content::open(file, &path.path, framer.is_text(), self.charset, position).map_err(failed)?;
        let expected = size.filter(|_| plain);
        let mut source = Source { stream, regular: size.is_some(), expected, ended: false };

        let mut head = Vec::new();
        let first = loop {
            let target = (2 * head.len()).clamp(HEAD, LONGEST_HEAD);
            source.fill(&mut head, target).map_err(failed)?;
            if let Some(first) =
                framer.settle(&head, source.ended || head.len() >= LONGEST_HEAD, &mut info)?
            {
                break first;
            }
        };
        let lines = memchr::memchr_iter(info.detected.line_end(), &head[..first]).count() as u64;
        let at = if start.offset > first as u64 { start } else { Bookmark::new(first as u64, lines) };
        source.go_to(at.offset, head, expected.map(|size| (path, size))).map_err(failed)?;
        let (info, record_limit) = (Arc::new(info), self.record_limit);
        Ok(Reader { source, info, framer, batch_size, record_limit, tail: Vec::new(), at })
    }
}

async fn run<T: Send + 'static>(quick: bool, step: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    if quick { step() } else { tokio::task::spawn_blocking(step).await.map_err(Error::internal)? }
}

/// A file's content, as it is being read.
struct Source {
    stream: Stream,
    regular: bool,
    /// How many bytes the next read can expect, so that a small file gets a small buffer.
    expected: Option<u64>,
    ended: bool,
}

impl Source {
    /// Reads until `buffer` has `target` bytes, or takes what a pipe has.
    fn fill(&mut self, buffer: &mut Vec<u8>, target: usize) -> io::Result<()> {
        let held = buffer.len();
        // One byte more than there should be finds the end in the same go.
        let room = target.saturating_sub(held).max(1) as u64;
        let wanted = self.expected.take().map_or(room, |bytes| room.min(bytes + 1)) as usize;
        if self.regular {
            buffer.reserve_exact(wanted);
            self.ended = (&mut self.stream).take(wanted as u64).read_to_end(buffer)? < wanted;
        } else {
            buffer.resize(held + wanted.min(PIPE_SIZE), 0);
            let read = self.stream.read(&mut buffer[held..])?;
            buffer.truncate(held + read);
            self.ended = read == 0;
        }
        Ok(())
    }

    /// `head` is all that has been read. `plain` is the file and its size, if it allows a seek.
    fn go_to(&mut self, offset: u64, head: Vec<u8>, plain: Option<(&Location, u64)>) -> io::Result<()> {
        let rest = std::mem::replace(&mut self.stream, Box::new(io::empty()));
        let length = match plain {
            Some((path, _)) if offset > head.len() as u64 => {
                let mut file = path.open()?;
                let length = file.size()?;
                file.seek(SeekFrom::Start(offset))?;
                self.stream = file;
                length
            }
            _ => {
                // A terminal that has ended would be waited for anew.
                let head = Cursor::new(head);
                self.stream = if self.ended { Box::new(head) } else { Box::new(head.chain(rest)) };
                io::copy(&mut (&mut self.stream).take(offset), &mut io::sink())?
            }
        };
        if length < offset {
            let cause = format!("it has {length} bytes, and the checkpoint has read {offset} bytes of it");
            return Err(io::Error::other(cause));
        }
        (self.expected, self.ended) = (plain.map(|(_, size)| size.saturating_sub(offset)), false);
        Ok(())
    }
}

struct Reader {
    source: Source,
    info: Arc<SplitInfo>,
    framer: Box<dyn Framer>,
    batch_size: usize,
    record_limit: usize,
    /// The start of the record that the last batch stopped before.
    tail: Vec<u8>,
    /// Where the next batch starts.
    at: Bookmark,
}

impl Reader {
    fn next(&mut self) -> Result<Option<Raw>> {
        let mut buffer = std::mem::take(&mut self.tail);
        while !self.source.ended {
            // A record that outgrows the batch doubles the buffer, so that it is copied in linear time.
            let target = self.batch_size.max((2 * buffer.len()).min(self.record_limit + 1));
            self.source.fill(&mut buffer, target).map_err(cannot("read", Path::new(&self.info.name)))?;
            let cut = if self.source.ended { buffer.len() } else { self.framer.cut(&buffer) };
            if cut > 0 {
                return Ok(Some(self.emit(buffer, cut)));
            }
            if buffer.len() > self.record_limit {
                return Err(self.too_long());
            }
        }
        Ok(None)
    }

    fn too_long(&self) -> Error {
        let limit = match self.record_limit {
            bytes if bytes.is_multiple_of(1 << 20) => format!("{} MB", bytes >> 20),
            bytes => format!("{bytes} bytes"),
        };
        Error::failed(format!("a record is longer than {limit}"))
            .within(format!("{}, line {}", self.info.name, self.at.mark + 1))
            .hint("check the file's format and that each quote in it is closed, or raise 'source.max-record-size'")
    }

    fn emit(&mut self, mut buffer: Vec<u8>, cut: usize) -> Raw {
        self.tail = buffer[cut..].to_vec();
        buffer.truncate(cut);
        let first = self.at.mark + 1;
        self.at.offset += cut as u64;
        self.at.mark += memchr::memchr_iter(self.info.detected.line_end(), &buffer).count() as u64;
        if self.source.ended {
            self.framer.finish(&mut buffer);
        }
        if cut < buffer.capacity() / 2 {
            buffer.shrink_to_fit();
        }
        Raw {
            split: self.info.clone(),
            first,
            next: self.at,
            size: buffer.capacity(),
            content: Content::Text(Bytes::from(buffer)),
        }
    }
}
