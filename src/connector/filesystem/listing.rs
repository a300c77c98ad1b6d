//! Finds a table's files. Each is a split.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use datafusion_common::ScalarValue;
use fancy_regex::Regex;
use futures::{StreamExt, stream};

use super::reader::Reading;
use super::walk::{self, normalize};
use super::{Partitioning, STDIN, is_stdin};
use crate::config::{OptionReader, Value};
use crate::connector::{Constant, Declaration, Input, Scan};
use crate::error::{Error, Result};
use crate::message::{Bookmark, Bookmarks, Split, SplitInfo, Splits};
use crate::storage::{Location, Stat};
use crate::types::Kind;

const METADATA: &[(&str, Kind)] = &[
    ("file.path", Kind::STRING),
    ("file.name", Kind::STRING),
    ("file.size", Kind::BigInt),
    ("file.modification-time", Kind::TimestampLtz(3)),
];

/// A second scan of the standard input would get only what the first has left.
static STDIN_IS_TAKEN: AtomicBool = AtomicBool::new(false);

#[derive(Clone)]
pub(super) struct Files {
    path: Location,
    reading: Reading,
    partitioning: Partitioning,
    /// What the whole of a file's absolute path must match.
    pattern: Option<Regex>,
    /// How long to wait before looking for new files, if the table is watched.
    interval: Option<Duration>,
    /// The setting that needs it to be read again.
    state_key: Option<&'static str>,
}

impl Files {
    pub fn new(
        path: Location,
        partitioning: Partitioning,
        table: &Declaration,
        options: &mut OptionReader,
    ) -> Result<Self> {
        let pattern = options.get_with("source.path.regex-pattern", |text| {
            let whole = Regex::new(text).and_then(|_| Regex::new(&format!("^(?:{text})$")));
            whole.map_err(|error| Error::invalid(format!("'{text}' is not a regular expression: {error}")))
        })?;
        let interval = options.get_with("source.monitor-interval", |text| match Duration::parse(text)? {
            Duration::ZERO => Err(Error::invalid("the interval must be above 0")),
            interval => Ok(interval),
        })?;
        let (reading, state_key) = (Reading::new(options)?, table.config.state_key());
        Ok(Self { path, reading, partitioning, pattern, interval, state_key })
    }

    fn stdin(&self, scan: &Scan) -> Result<Split> {
        if STDIN_IS_TAKEN.swap(true, Ordering::Relaxed) {
            return Err(Error::invalid("the standard input can be read only once").hint("save it to a file"));
        }
        let info = self.info("stdin".to_owned(), scan, &self.path.path, Stat::default())?;
        self.reading.split(info.name.clone(), Bookmark::default(), self.path.clone(), None, info, scan)
    }

    /// The files that `known` does not have as finished. It has them so from then on.
    fn list(&self, scan: &Scan, known: &mut Bookmarks) -> Result<Vec<Split>> {
        let (root, globs) = walk::part(&self.path)?;
        let (files, mut splits) = (walk::files(&root, &globs, !self.bounded())?, Vec::new());
        if files.is_empty() && !globs.is_empty() && self.bounded() {
            return Err(Error::failed(format!("no file matches '{}'", shown(&self.path).name())));
        }
        for (path, stat) in files {
            let id = Self::id(&root.path, &path);
            if let Some(start) = known.insert(id.clone(), None).unwrap_or(Some(Bookmark::default())) {
                splits.extend(self.split(scan, id, start, Location { path, ..root.clone() }, stat)?);
            }
        }
        Ok(splits)
    }

    /// The path below the table's folder, or the name of its one file, so that the table can move.
    fn id(root: &Path, path: &Path) -> String {
        // In a bucket, `in//a` is another file than `in/a`, though a `Path` does not tell them apart.
        let rest = path.to_str().and_then(|path| path.strip_prefix(root.to_str()?)?.strip_prefix('/'));
        if let Some(id) = rest.filter(|rest| rest.starts_with('/')) {
            return id.to_owned();
        }
        let below = path.strip_prefix(root).ok().filter(|below| !below.as_os_str().is_empty());
        let id = below.map(Path::as_os_str).or(path.file_name()).unwrap_or_default();
        // Names that are not UTF-8 must stay apart.
        id.to_str().map_or_else(|| id.as_encoded_bytes().escape_ascii().to_string(), str::to_owned)
    }

    /// Nothing, if the pattern leaves the file out.
    fn split(
        &self,
        scan: &Scan,
        id: String,
        start: Bookmark,
        file: Location,
        stat: Stat,
    ) -> Result<Option<Split>> {
        let shown = shown(&file);
        let (name, path) = (shown.name(), shown.path.to_string_lossy());
        let matches = self.pattern.as_ref().map_or(Ok(true), |pattern| pattern.is_match(&*path));
        if !matches.map_err(|error| Error::failed(format!("'source.path.regex-pattern': {error}")))? {
            return Ok(None);
        }
        if let Some(key) = self.state_key.filter(|_| stat.size.is_none()) {
            let message = format!("'{name}' is a pipe or a device, which cannot be read again after a crash");
            return Err(Error::invalid(message).hint(format!("read a file, or RESET '{key}'")));
        }
        let info = self.info(name, scan, &shown.path, stat)?;
        self.reading.split(id, start, file, stat.size, info, scan).map(Some)
    }

    fn info(&self, name: String, scan: &Scan, path: &Path, stat: Stat) -> Result<SplitInfo> {
        let value = |(index, constant): &(usize, _)| Ok((*index, self.constant(constant, path, stat)?));
        Ok(SplitInfo::new(name, scan.constants.iter().map(value).collect::<Result<_>>()?))
    }

    fn constant(&self, constant: &Constant, path: &Path, stat: Stat) -> Result<ScalarValue> {
        Ok(match constant {
            Constant::Partition(column) => ScalarValue::Utf8(self.partitioning.value(path, column)?),
            Constant::Metadata("file.path") => (*path.to_string_lossy()).into(),
            Constant::Metadata("file.name") => {
                (*path.file_name().unwrap_or_default().to_string_lossy()).into()
            }
            Constant::Metadata("file.size") => (stat.size.unwrap_or(0) as i64).into(),
            Constant::Metadata(_) => {
                let age = stat.modified.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
                ScalarValue::TimestampMillisecond(
                    age.map(|age| age.as_millis() as i64),
                    Some("+00:00".into()),
                )
            }
        })
    }
}

fn shown(file: &Location) -> Location {
    Location { path: normalize(&file.path), ..file.clone() }
}

impl Input for Files {
    fn bounded(&self) -> bool {
        self.interval.is_none()
    }

    /// Such paths as `/dev/stdin` lead somewhere else in each process.
    fn can_leave(&self) -> bool {
        let Location { bucket, path } = &self.path;
        bucket.is_some() || ![STDIN, "/dev/fd", "/proc/self"].iter().any(|own| path.starts_with(own))
    }

    fn metadata(&self) -> Vec<(&'static str, Kind)> {
        METADATA.to_vec()
    }

    fn can_resume(&self) -> bool {
        !is_stdin(&self.path)
    }

    fn splits(&self, scan: &Scan, saved: &Bookmarks) -> Result<Splits> {
        if is_stdin(&self.path) {
            return Ok(Splits { now: vec![self.stdin(scan)?], later: None });
        }
        let mut known = saved.clone();
        let now = self.list(scan, &mut known)?;
        let watch = |interval| {
            let state = (self.clone(), scan.clone(), known);
            stream::try_unfold(state, move |(files, scan, mut known)| async move {
                tokio::time::sleep(interval).await;
                let look = move || Ok(Some((files.list(&scan, &mut known)?, (files, scan, known))));
                tokio::task::spawn_blocking(look).await.map_err(Error::internal)?
            })
            .boxed()
        };
        Ok(Splits { now, later: self.interval.map(watch) })
    }
}
