//! Cuts one text file or pipe into raw batches of whole records, with the help of the format's framer.
//!
//! A split offset holds the number of bytes of [`content`] before it, the number of lines in them, and their
//! [`digest`]. It does not hold the file's layout, such as its header. Each run detects that again from the
//! start of the file.

use std::io::{self, Cursor, ErrorKind, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use encoding_rs::Encoding;

use super::content::{self, ContentReader};
use super::handle::FileHandle;
use super::{digest, path_error};
use crate::config::{ConfigValue, MemorySize, OptionReader};
use crate::connector::{RECORD_LIMIT, ScanContext};
use crate::error::{Error, Result};
use crate::message::{Framer, RawBatch, RawContent, SplitInfo, SplitOffset};
use crate::metrics::Counter;

/// The capacity of a pipe, which is the most that one read of it returns.
const PIPE_SIZE: usize = 64 << 10;

/// How many bytes from the start of a file the framer first gets to detect the layout from.
const HEAD: usize = 64 << 10;
/// The most bytes that the framer gets to detect the layout from.
const LONGEST_HEAD: usize = 1 << 20;

/// How many bytes from the start of a file are kept, so that the file can be recognized later.
pub(super) const KNOWN_HEAD: usize = 4 << 10;

/// The options for reading a table's text files.
#[derive(Clone, Copy)]
pub(super) struct TextReadOptions {
    pub charset: Option<&'static Encoding>,
    record_limit: usize,
    /// Whether split offsets get a digest. A job that neither resumes nor watches its files needs none.
    pub digests: bool,
}

/// How a reader treats the end of a file, which may still be being written.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct EndOfFilePolicy {
    /// Whether a last line that has no line end is a record.
    pub takes_last_line: bool,
    /// Whether the file is finished, so that stopping too early means damage. If not, the rest may yet come.
    pub is_final: bool,
}

impl EndOfFilePolicy {
    /// The policy for a file that is known to be complete.
    pub const WHOLE: Self = Self { takes_last_line: true, is_final: true };
}

/// The input of a text reader.
pub(super) enum TextOrigin<'a> {
    /// A regular file, and how many of its bytes may be read.
    File(&'a FileHandle, u64),
    Pipe(ContentReader, &'a Path),
}

impl TextReadOptions {
    pub fn new(options: &mut OptionReader, digests: bool) -> Result<Self> {
        let limit = options.get_with("source.max-record-size", |text| match MemorySize::parse(text)?.0 {
            bytes if bytes > 1 << 30 => Err(Error::invalid("the most is '1gb'")),
            bytes => Ok(bytes),
        })?;
        let charset = options.get_with("source.charset", content::charset)?;
        Ok(Self { charset, record_limit: limit.unwrap_or(RECORD_LIMIT), digests })
    }

    /// Has the framer detect the file's layout, and returns a reader at the first record at or after `start`.
    /// Returns `None` if too little of the file has been written to detect the layout.
    pub fn open(
        self,
        origin: TextOrigin,
        (start, ending): (SplitOffset, EndOfFilePolicy),
        mut info: SplitInfo,
        (scan, batch_size): (&ScanContext, usize),
        position: &Arc<Counter>,
    ) -> Result<Option<TextFileReader>> {
        let mut framer = scan.framer.as_ref().ok_or_else(|| Error::internal("files without a format"))?();
        let name = PathBuf::from(&info.name);
        let failed = &path_error("read", &name);
        let (stream, path, file): (ContentReader, _, _) = match origin {
            TextOrigin::File(file, limit) => (
                Box::new(file.reader().map_err(failed)?.take(limit)),
                &*file.location.path,
                Some((file, limit)),
            ),
            TextOrigin::Pipe(stream, path) => (stream, path, None),
        };
        let (stream, is_plain) = match content::open(stream, path, framer.is_text(), self.charset, position) {
            Err(error) if is_premature(&error, ending) => return Ok(None),
            content => content.map_err(failed)?,
        };
        let plain = file.filter(|_| is_plain);
        let expected = plain.map(|(file, _)| file.size());
        let mut source = ContentBuffer {
            stream,
            regular: file.is_some(),
            ending,
            expected,
            ended: false,
            is_cut_short: false,
        };

        let mut head = Vec::new();
        let first = loop {
            let target = (2 * head.len()).clamp(HEAD, LONGEST_HEAD);
            source.fill(&mut head, target).map_err(failed)?;
            let (shown, last) = match source.ended && !ending.takes_last_line {
                true => written_part(&*framer, &head),
                false => (&head[..], source.ended || head.len() >= LONGEST_HEAD),
            };
            match framer.detect_layout(shown, last, &mut info)? {
                Some(first) => break first,
                None if source.ended => return Ok(None),
                None => {}
            }
        };
        let known_head = head[..if self.digests { head.len().min(KNOWN_HEAD) } else { 0 }].to_vec();
        let (line_end, mut at) = (info.detected.line_end(), start);
        if start.offset <= first as u64 {
            at = SplitOffset {
                digest: if self.digests { digest::EMPTY } else { 0 },
                ..SplitOffset::default()
            };
            digest::advance(&mut at, &head[..first], line_end);
        }
        let must_measure = self.digests && digest::crc(at).is_none();
        source.skip_to(&mut at, head, plain, must_measure.then_some(line_end)).map_err(failed)?;
        // A batch is no longer than the record limit allows, or an oversized record could pass unnoticed in
        // it.
        let (record_limit, batch_size) = (self.record_limit, batch_size.min(self.record_limit + 1));
        let info = Arc::new(info);
        let mut reader = TextFileReader {
            source,
            info,
            framer,
            batch_size,
            record_limit,
            tail: Vec::new(),
            at,
            known_head,
            is_plain,
        };
        if digest::is_unterminated(at) {
            reader.skip_line_end().map_err(failed)?;
        }
        Ok(Some(reader))
    }
}

/// For a file that is still being written, returns the part of `head` from which the framer may detect the
/// layout, and whether the framer must decide without seeing more.
fn written_part<'a>(framer: &dyn Framer, head: &'a [u8]) -> (&'a [u8], bool) {
    let lines = &head[..memchr::memrchr2(b'\n', b'\r', head).map_or(0, |at| at + 1)];
    match framer.is_whole(head) {
        true => (head, true),
        // Blank lines and an opening bracket do not show how a file is written.
        false if lines.iter().all(|byte| b"{[ \t\r\n\xef\xbb\xbf".contains(byte)) => (head, false),
        false => (lines, true),
    }
}

/// Whether a compressed stream has stopped where more of it may yet be written.
fn is_premature(error: &io::Error, ending: EndOfFilePolicy) -> bool {
    !ending.is_final && error.kind() == ErrorKind::UnexpectedEof
}

/// Reads a file's decompressed and transcoded content into buffers, and tracks whether it has ended.
struct ContentBuffer {
    stream: ContentReader,
    regular: bool,
    ending: EndOfFilePolicy,
    /// How many bytes are expected to remain, so that a small file gets a small buffer.
    expected: Option<u64>,
    ended: bool,
    /// Whether it ended in the middle of a compressed stream.
    is_cut_short: bool,
}

impl ContentBuffer {
    /// Reads until `buffer` has `target` bytes or the file ends. From a pipe, it reads only once.
    fn fill(&mut self, buffer: &mut Vec<u8>, target: usize) -> io::Result<()> {
        let held = buffer.len();
        // Asking for one byte more than expected detects the end of the file in the same call.
        let room = target.saturating_sub(held).max(1) as u64;
        let wanted = self.expected.take().map_or(room, |bytes| room.min(bytes + 1)) as usize;
        if self.regular {
            buffer.reserve_exact(wanted);
            match (&mut self.stream).take(wanted as u64).read_to_end(buffer) {
                Err(error) if is_premature(&error, self.ending) => {
                    (self.stream, self.ended, self.is_cut_short) = (Box::new(io::empty()), true, true);
                }
                read => self.ended = read? < wanted,
            }
        } else {
            buffer.resize(held + wanted.min(PIPE_SIZE), 0);
            let read = self.stream.read(&mut buffer[held..])?;
            buffer.truncate(held + read);
            self.ended = read == 0;
        }
        Ok(())
    }

    /// Positions the stream at the offset `at`.
    ///
    /// `head` is all that has been read so far. `plain` is the file and its read limit, if the file allows a
    /// seek. If `measure_by` is set, it is the byte that ends lines, and the skipped content is read to
    /// compute the digest of `at`.
    fn skip_to(
        &mut self,
        at: &mut SplitOffset,
        head: Vec<u8>,
        plain: Option<(&FileHandle, u64)>,
        measure_by: Option<u8>,
    ) -> io::Result<()> {
        let (offset, rest) = (at.offset, std::mem::replace(&mut self.stream, Box::new(io::empty())));
        let length = match plain {
            Some((file, limit)) if offset > head.len() as u64 && measure_by.is_none() => {
                let mut reader = file.reader()?;
                reader.seek(SeekFrom::Start(offset))?;
                self.stream = Box::new(reader.take(limit.saturating_sub(offset)));
                file.size()
            }
            _ => {
                // Reading again from a terminal that has reported its end would wait for more input.
                let head = Cursor::new(head);
                self.stream = if self.ended { Box::new(head) } else { Box::new(head.chain(rest)) };
                let mut before = (&mut self.stream).take(offset);
                match measure_by {
                    None => io::copy(&mut before, &mut io::sink())?,
                    Some(line_end) => {
                        let found = digest::measure(before, line_end)?;
                        if found.offset == offset && found.mark != at.mark {
                            return Err(io::Error::other("it is not the file that the checkpoint has read"));
                        }
                        at.digest = digest::crc(found).map_or(0, |crc| digest::EMPTY | u64::from(crc));
                        found.offset
                    }
                }
            }
        };
        if length < offset {
            let cause = format!("it has {length} bytes, and the checkpoint has read {offset} bytes of it");
            return Err(io::Error::other(cause));
        }
        (self.expected, self.ended) = (plain.map(|(file, _)| file.size().saturating_sub(offset)), false);
        Ok(())
    }
}

/// Produces the raw batches of one text file.
pub(super) struct TextFileReader {
    source: ContentBuffer,
    info: Arc<SplitInfo>,
    framer: Box<dyn Framer>,
    batch_size: usize,
    record_limit: usize,
    /// The bytes that have been read but not emitted. They start with the record after the last batch.
    tail: Vec<u8>,
    /// Where the next batch starts.
    at: SplitOffset,
    /// The first bytes of the content. It is empty unless split offsets get digests.
    pub known_head: Vec<u8>,
    /// Whether the content is the file's own bytes, so that it can be reopened with a seek.
    pub is_plain: bool,
}

impl TextFileReader {
    /// Returns the next batch, or `None` at the current end of the file.
    pub fn next(&mut self) -> Result<Option<RawBatch>> {
        while !self.source.ended {
            // A record that outgrows the batch doubles the buffer, so that it is copied in linear time.
            let target = self.batch_size.max((2 * self.tail.len()).min(self.record_limit + 1));
            self.source
                .fill(&mut self.tail, target)
                .map_err(path_error("read", Path::new(&self.info.name)))?;
            let raw = if self.source.ended {
                self.last()
            } else {
                let cut = self.framer.cut(&self.tail);
                self.emit(cut, false)
            };
            if raw.is_some() {
                return Ok(raw);
            }
            if self.tail.len() > self.record_limit {
                return Err(self.too_long());
            }
        }
        Ok(None)
    }

    /// Lets go of a plain file, and keeps its layout and the bytes that have been read of its next record.
    pub fn close(&mut self) {
        self.source.stream = Box::new(io::empty());
    }

    /// Goes on after [`Self::close`], with at most `limit` bytes of the file.
    pub fn reopen(
        &mut self,
        file: &FileHandle,
        limit: u64,
        ending: EndOfFilePolicy,
        batch_size: usize,
    ) -> io::Result<()> {
        (self.source.ending, self.batch_size) = (ending, batch_size.min(self.record_limit + 1));
        let mut read = SplitOffset::new(self.at.offset + self.tail.len() as u64, 0);
        self.source.skip_to(&mut read, Vec::new(), Some((file, limit)), None)
    }

    /// Whether the reader has reached the current end of the file.
    pub fn has_ended(&self) -> bool {
        self.source.ended
    }

    /// Whether the reader stopped before an incomplete record, or within a compressed stream.
    pub fn has_incomplete_tail(&self) -> bool {
        !self.tail.trim_ascii().is_empty() || self.source.is_cut_short
    }

    /// Skips the line end after a record that an earlier split read without one. Fails if the line has been
    /// continued instead, since that record was then read incomplete.
    fn skip_line_end(&mut self) -> io::Result<()> {
        while self.tail.len() < 2 && !self.source.ended {
            self.source.fill(&mut self.tail, 2)?;
        }
        let line_end = self.info.detected.line_end();
        let length = match self.tail[..] {
            [b'\r', b'\n', ..] => 2,
            [first, ..] if first == line_end => 1,
            [] | [b'\r'] => return Ok(()),
            _ => {
                let line = self.at.mark + 1;
                let cause = format!("its line {line} was read as its last, and has been continued since");
                return Err(io::Error::other(cause));
            }
        };
        digest::advance(&mut self.at, &self.tail[..length], line_end);
        self.tail.drain(..length);
        self.source.ended = false;
        Ok(())
    }

    /// The batch at the end of the file.
    fn last(&mut self) -> Option<RawBatch> {
        let (line_end, length) = (self.info.detected.line_end(), self.tail.len());
        let takes_all = self.source.ending.takes_last_line;
        if *self.tail.last()? == line_end && takes_all {
            return self.emit(length, true);
        }
        // Where lines end in a lone CR, the framer accepts the last line only if it sees that no LF follows.
        // A space is appended for the moment to show it that.
        self.tail.extend((line_end == b'\r' && self.tail.ends_with(b"\r")).then_some(b' '));
        let cut = self.framer.cut(&self.tail).min(length);
        self.tail.truncate(length);
        let is_whole = cut == length || self.framer.is_whole(&self.tail[cut..]);
        let mut raw = self.emit(if is_whole || takes_all { length } else { cut }, takes_all)?;
        if takes_all && !is_whole {
            digest::mark_unterminated(&mut raw.next);
        }
        Some(raw)
    }

    fn too_long(&self) -> Error {
        let limit = match self.record_limit {
            bytes if bytes.is_multiple_of(1 << 20) => format!("{} MB", bytes >> 20),
            bytes => format!("{bytes} bytes"),
        };
        Error::failed(format!("a record is longer than {limit}"))
            .context(format!("{}, line {}", self.info.name, self.at.mark + 1))
            .hint("check the file's format and that each quote in it is closed, or raise 'source.max-record-size'")
    }

    /// Makes a batch of the first `cut` bytes of the tail. Returns `None` if `cut` is 0.
    fn emit(&mut self, cut: usize, ends_file: bool) -> Option<RawBatch> {
        if cut == 0 {
            return None;
        }
        let rest = self.tail[cut..].to_vec();
        let mut buffer = std::mem::replace(&mut self.tail, rest);
        buffer.truncate(cut);
        let first = self.at.mark + 1;
        digest::advance(&mut self.at, &buffer, self.info.detected.line_end());
        if ends_file {
            self.framer.finish(&mut buffer);
        }
        if cut < buffer.capacity() / 2 {
            buffer.shrink_to_fit();
        }
        Some(RawBatch {
            split: self.info.clone(),
            first,
            next: self.at,
            size: buffer.capacity(),
            content: RawContent::Text(Bytes::from(buffer)),
        })
    }
}
