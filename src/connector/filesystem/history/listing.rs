//! One listing of a table's files, and the checks that tell whether a listed file is one that was read
//! before.
//!
//! A listed file is *claimed* once it has been matched with an entry of the history. No other entry can then
//! match it, and the table's files that stay unclaimed are the new ones.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use crate::connector::ScanContext;
use crate::connector::filesystem::content::{self, ContentReader};
use crate::connector::filesystem::digest;
use crate::connector::filesystem::handle::{self, FileHandle, nanoseconds};
use crate::connector::filesystem::reader::{KNOWN_HEAD, TextReadOptions};
use crate::error::Result;
use crate::message::{FileState, Remainder, SplitOffset, TableMembership};
use crate::storage::{FileLocation, FileStat, none_if_missing};

/// A file that a listing found, in the table or beside it.
pub(in crate::connector::filesystem) struct ListedFile {
    /// The path relative to the table's folder.
    pub path: String,
    pub location: FileLocation,
    pub stat: FileStat,
    pub table_membership: TableMembership,
    /// Whether the file has been matched with an entry of the table's history.
    pub is_claimed: bool,
    /// The start of its content, read on first use, and whether that stops within a compressed stream.
    head: OnceCell<(Vec<u8>, bool)>,
}

impl ListedFile {
    pub fn new(
        path: String,
        location: FileLocation,
        stat: FileStat,
        table_membership: TableMembership,
    ) -> Self {
        Self { path, location, stat, table_membership, is_claimed: false, head: OnceCell::new() }
    }
}

/// The files that one listing found. Other code refers to them by their index in `files`.
pub(super) struct FileListing<'a> {
    pub files: Vec<ListedFile>,
    by_path: HashMap<String, usize>,
    /// The folder that the paths are relative to.
    pub folder: FileLocation,
    reading: TextReadOptions,
    scan: &'a ScanContext,
    /// Whether this run of the job saw the files before, as opposed to knowing them only from a checkpoint.
    is_running: bool,
    /// The ids of the large files that were compared in full a short while ago. If one of them has grown, a
    /// sample of it must do for now.
    pub recently_verified: HashSet<u64>,
}

/// The unclaimed files of a listing, indexed by what a file keeps when it is renamed, moved or compressed.
#[derive(Default)]
pub(super) struct UnclaimedFiles {
    pub all: Vec<usize>,
    pub by_file_id: HashMap<u64, usize>,
    pub by_time: HashMap<u64, Vec<usize>>,
    pub by_stem: HashMap<String, Vec<usize>>,
}

/// The prefixes of a path that end before punctuation in its file name: `a` and `a.log` for `a.log.1`.
pub(super) fn stems(path: &str) -> impl Iterator<Item = &str> {
    let name = path.rfind('/').map_or(0, |slash| slash + 1);
    path[name..].match_indices(['.', '-', '_', '~']).map(move |(at, _)| &path[..name + at])
}

/// The path without a `.gz` or `.zst` extension.
pub(super) fn uncompressed(path: &str) -> &str {
    [".gz", ".zst"].into_iter().find_map(|extension| path.strip_suffix(extension)).unwrap_or(path)
}

/// The path without what a rotation adds: `a.log` for `a.log.2.gz` and for `a.log-20260131`.
pub(super) fn log_of(path: &str) -> &str {
    uncompressed(path).trim_end_matches(|c: char| c.is_ascii_digit() || ".-_".contains(c))
}

impl<'a> FileListing<'a> {
    pub fn new(
        files: Vec<ListedFile>,
        folder: FileLocation,
        reading: TextReadOptions,
        scan: &'a ScanContext,
        is_running: bool,
    ) -> Self {
        let by_path = HashMap::with_capacity(files.len());
        let mut listing = Self {
            files: Vec::new(),
            by_path,
            folder,
            reading,
            scan,
            is_running,
            recently_verified: HashSet::new(),
        };
        files.into_iter().for_each(|file| listing.add(file));
        listing
    }

    /// Adds a file unless it is listed already, which happens when a glob matches it in several ways.
    fn add(&mut self, file: ListedFile) {
        self.by_path.entry(file.path.clone()).or_insert_with(|| {
            self.files.push(file);
            self.files.len() - 1
        });
    }

    /// Resolves a relative path. The parts are joined as text, since in a bucket the path may start with a
    /// slash.
    pub fn locate(&self, path: &str) -> FileLocation {
        let mut whole = self.folder.path.join("").into_os_string();
        whole.push(path);
        FileLocation { path: whole.into(), bucket: self.folder.bucket.clone() }
    }

    /// The index of the file at `path`.
    pub fn at(&self, path: &str) -> Option<usize> {
        self.by_path.get(path).copied()
    }

    /// Adds the regular file at `path`, if there is one, as a file that is beside the table and not part of
    /// it.
    pub fn add_beside(&mut self, path: String) {
        if self.at(&path).is_none() {
            let location = self.locate(&path);
            if let Some(stat) = location.stat().ok().filter(|stat| stat.size.is_some()) {
                self.add(ListedFile::new(path, location, stat, TableMembership::BesideTable));
            }
        }
    }

    /// Adds the other files in the folders of the `missing` files, since one may have been renamed out of the
    /// table. For example, `a.log.1` is beside the table `*.log`.
    pub fn add_neighbors(&mut self, missing: &[&FileState]) {
        // A file that is where it was, but no longer listed, has been left out on purpose.
        let in_table = missing.iter().filter(|state| state.table_membership == TableMembership::InTable);
        let left_out: HashSet<&str> = in_table.map(|state| &*state.path).collect();
        let parents = missing.iter().map(|state| &state.path[..state.path.rfind('/').map_or(0, |at| at + 1)]);
        for parent in parents.filter(|_| self.folder.bucket.is_none()).collect::<HashSet<_>>() {
            let names = self.folder.join(parent).names().unwrap_or_default();
            let paths = names.into_iter().map(|name| format!("{parent}{name}"));
            paths.filter(|path| !left_out.contains(&**path)).for_each(|path| self.add_beside(path));
        }
    }

    pub fn unclaimed(&self) -> UnclaimedFiles {
        let mut unclaimed = UnclaimedFiles::default();
        for (index, file) in self.files.iter().enumerate().filter(|(_, file)| !file.is_claimed) {
            unclaimed.all.push(index);
            unclaimed.by_file_id.entry(file.stat.file_id).or_insert(index);
            unclaimed.by_time.entry(nanoseconds(file.stat)).or_default().push(index);
            stems(&file.path)
                .for_each(|stem| unclaimed.by_stem.entry(stem.to_owned()).or_default().push(index));
        }
        unclaimed
    }

    /// Whether the file at `index` starts as the file of `state` does. Returns `None` if too little of it has
    /// been written to tell.
    pub fn starts_like(&self, index: usize, state: &FileState) -> Option<bool> {
        let file = &self.files[index];
        let open = || FileHandle::open(&file.location, file.stat);
        if self.scan.container.is_some() {
            return Some(open().and_then(|handle| handle.has_sample(state)).unwrap_or(false));
        }
        let (head, is_cut_short) = file.head.get_or_init(|| {
            let mut head = Vec::new();
            let content = open().and_then(|handle| self.content(&handle, u64::MAX));
            let read = content.and_then(|content| content.take(KNOWN_HEAD as u64).read_to_end(&mut head));
            (head, read.is_err_and(|error| error.kind() == ErrorKind::UnexpectedEof))
        });
        let is_like = head.get(..state.head.0).map(|head| crc32fast::hash(head) == state.head.1);
        is_like.or((!is_cut_short).then_some(false))
    }

    /// Checks whether the file at `index` is unclaimed and holds all that was read of the file of `state`. If
    /// so, returns the state updated to the new location.
    pub fn compare(&self, index: usize, state: &FileState) -> Result<Option<FileState>> {
        let file = &self.files[index];
        let is_other = file.stat.file_id != state.file_id;
        if file.is_claimed
            || file.stat.size.is_none()
            || is_other
                && file.location.bucket.is_none()
                && state.head.0 > 0
                && self.starts_like(index, state) != Some(true)
        {
            return Ok(None);
        }
        let compared =
            FileHandle::open(&file.location, file.stat).and_then(|handle| self.verify(&handle, state));
        let state = match compared {
            // The table's own files must be readable, but a file beside the table need not be.
            Err(_) if file.table_membership == TableMembership::BesideTable => None,
            // The file has changed again, and the next listing will tell how.
            Err(_) if file.location.stat().is_ok_and(|now| now.version != file.stat.version) => None,
            compared => none_if_missing(compared).map_err(file.location.io_error("read"))?.flatten(),
        };
        Ok(state.map(|state| FileState {
            path: file.path.clone(),
            table_membership: file.table_membership,
            ..state
        }))
    }

    /// Checks whether the file of `handle` holds all that was read according to `old`. If so, returns the
    /// updated state.
    pub fn verify(&self, handle: &FileHandle, old: &FileState) -> io::Result<Option<FileState>> {
        let (mut new, size) = (old.clone(), handle.size());
        let is_same = handle.stat.file_id == old.file_id;
        if handle.stat.version == old.version {
            return Ok(Some(new));
        }
        // Content that a running job has seen but not yet read must not vanish.
        if self.is_running && is_same && size < old.size && old.remainder == Remainder::Unread {
            return Ok(None);
        }
        let may_sample = is_same && size > old.size && self.recently_verified.contains(&old.file_id);
        new.is_unverified = false;
        let holds_all = match old.end.map(|end| (end.offset, digest::crc(end))) {
            Some((0, _)) => true,
            // An object's file id is derived from its content, so the same id means the same content.
            _ if is_same && handle.file.is_none() => true,
            Some((_, Some(_))) if may_sample => {
                new.is_unverified = true;
                handle.has_sample(old)?
            }
            Some((offset, crc @ Some(_))) => {
                let read =
                    self.content(handle, u64::MAX).and_then(|text| digest::measure(text.take(offset), b'\n'));
                match read {
                    Err(error) if is_about_content(&error) => false,
                    read => read.map(|read| read.offset == offset && digest::crc(read) == crc)?,
                }
            }
            _ => handle.has_sample(old)?,
        };
        if !holds_all {
            return Ok(None);
        }
        if size != old.size {
            // A longer file that replaces one which ended with a line end is taken for a copy of a growing
            // log.
            let was_terminated =
                old.remainder == Remainder::Nothing && !old.end.is_some_and(digest::is_unterminated);
            new.has_grown |= size > old.size && (is_same || was_terminated);
            (new.remainder, new.has_arrived_whole) = (Remainder::Unread, false);
            new.end = Some(match old.end {
                Some(end) => end,
                None if self.scan.container.is_some() => SplitOffset::new(old.size, 0),
                None => digest::measure(self.content(handle, old.size)?, b'\n')?,
            });
        } else if old.remainder == Remainder::Incomplete && nanoseconds(handle.stat) != old.modified {
            new.remainder = Remainder::Unread;
        }
        handle::describe(&mut new, handle.stat);
        new.sample = if old.sample == 0 && handle.file.is_none() { 0 } else { handle.sample(size)? };
        Ok(Some(new))
    }

    /// The text in the first `limit` bytes of a file.
    fn content(&self, handle: &FileHandle, limit: u64) -> io::Result<ContentReader> {
        let is_text = self.scan.framer.as_ref().is_some_and(|framer| framer().is_text());
        let (file, path): (_, &Path) = (Box::new(handle.reader()?.take(limit)), &handle.location.path);
        Ok(content::open(file, path, is_text, self.reading.charset, &Default::default())?.0)
    }
}

/// Whether the error means that the file cannot be decompressed, rather than that it cannot be reached.
fn is_about_content(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::InvalidInput | ErrorKind::InvalidData)
}
