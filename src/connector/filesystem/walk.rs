//! Lists the files that a table's path stands for: one file, all files below a folder, or all that a glob
//! matches. Names that start with `.` or `_` are skipped, unless a part of the glob starts that way too.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use glob::Pattern;

use super::{is_hidden, path_error};
use crate::error::{Error, Result};
use crate::storage::{FileLocation, FileStat, none_if_missing};

/// Splits a path into the folder before its first wildcard, and a pattern for each name from there on. A path
/// that exists is taken literally, whatever characters it holds.
pub(super) fn split_glob(place: &FileLocation) -> Result<(FileLocation, Vec<Pattern>)> {
    let exists = |path: PathBuf| {
        let place = FileLocation { path, ..place.clone() };
        place.stat().is_ok() || place.names().is_ok_and(|names| !names.is_empty())
    };
    let is_wild = |name: &OsStr| name.to_str().is_some_and(|name| name.contains(['*', '?', '[']));
    let (mut root, mut globs) = (PathBuf::new(), Vec::new());
    for name in &place.path {
        if globs.is_empty() && (!is_wild(name) || exists(root.join(name))) {
            root.push(name);
        } else {
            let name = name.to_string_lossy();
            let invalid = |error| Error::invalid(format!("'{name}' in the path is no glob: {error}"));
            globs.push(Pattern::new(&name).map_err(invalid)?);
        }
    }
    let path = if root.as_os_str().is_empty() { ".".into() } else { root };
    Ok((FileLocation { path, ..place.clone() }, globs))
}

/// Lists the files below `root` that match `globs`, sorted by name. A file that matches in several ways is
/// listed once for each. A missing `root` is an error, unless it `may_be_absent`.
pub(super) fn files(
    root: &FileLocation,
    globs: &[Pattern],
    may_be_absent: bool,
) -> Result<Vec<(PathBuf, FileStat)>> {
    let Some(bucket) = &root.bucket else {
        let mut walk = Walk::default();
        return match walk.visit(&root.path, globs) {
            Err(_) if may_be_absent && matches!(none_if_missing(root.stat()), Ok(None)) => Ok(Vec::new()),
            // The root may have been missing for a moment, as a file is while it is rotated.
            Err(_) if may_be_absent => files(root, globs, false),
            outcome => outcome.map(|()| walk.files),
        };
    };
    let mut objects = bucket.list(&root.path).map_err(root.io_error("read"))?;
    if objects.is_empty() && globs.is_empty() && root.path.parent().is_some() {
        let file = none_if_missing(root.stat()).map_err(root.io_error("read"))?;
        if file.is_none() && !may_be_absent {
            return Err(root.io_error("read")(io::Error::other("the bucket has no such file or folder")));
        }
        objects.extend(file.map(|file| (root.path.clone(), file)));
    }
    // An empty object holds no rows, and may stand for a folder.
    objects.retain(|(path, file)| {
        file.size != Some(0) && path.strip_prefix(&root.path).is_ok_and(|path| matches(path, globs))
    });
    Ok(objects)
}

/// Whether a listing with these `globs` would include the file at this relative path.
pub(super) fn matches(path: &Path, globs: &[Pattern]) -> bool {
    let mut names = path.iter();
    let Some(name) = names.next() else { return globs.is_empty() };
    below(name, globs).into_iter().any(|globs| matches(names.as_path(), globs))
}

#[derive(Default)]
struct Walk {
    /// The canonical paths of the folders being visited, so that a link back to one of them is skipped.
    above: Vec<PathBuf>,
    files: Vec<(PathBuf, FileStat)>,
}

impl Walk {
    fn visit(&mut self, path: &Path, globs: &[Pattern]) -> Result<()> {
        let failed = |error| path_error("read", &normalize(path))(error);
        let metadata = fs::metadata(path).map_err(failed)?;
        if !metadata.is_dir() {
            self.files.extend(globs.is_empty().then(|| (path.to_owned(), metadata.into())));
            return Ok(());
        }
        let real = fs::canonicalize(path).map_err(failed)?;
        if self.above.contains(&real) {
            return Ok(());
        }
        let names =
            fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
        let mut names: Vec<OsString> = names.map_err(failed)?;
        names.sort_unstable();
        self.above.push(real);
        for name in &names {
            for globs in below(name, globs) {
                let (entry, depth) = (path.join(name), self.above.len());
                if let Err(error) = self.visit(&entry, globs) {
                    // An entry that was removed during the walk is not part of the table.
                    if !fs::symlink_metadata(entry).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
                        return Err(error);
                    }
                    self.above.truncate(depth);
                }
            }
        }
        self.above.pop();
        Ok(())
    }
}

/// Matches `name` against the start of `globs`, and returns the remaining patterns for each way it matches.
fn below<'a>(name: &OsStr, globs: &'a [Pattern]) -> Vec<&'a [Pattern]> {
    let visible = !is_hidden(name);
    match globs {
        [] => Vec::from_iter(visible.then_some(globs)),
        [any, rest @ ..] if any.as_str() == "**" => {
            below(name, rest).into_iter().chain((visible && !rest.is_empty()).then_some(globs)).collect()
        }
        [glob, rest @ ..] => {
            let asked_for = visible || is_hidden(glob.as_str().as_ref());
            Vec::from_iter((asked_for && glob.matches(&name.to_string_lossy())).then_some(rest))
        }
    }
}

/// A file's location as errors and metadata columns show it.
pub(super) fn display_path(file: &FileLocation) -> FileLocation {
    FileLocation { path: normalize(&file.path), ..file.clone() }
}

/// Returns the path as Flink shows it: absolute and without `..`. Because of symbolic links, the result may
/// name another file, so it must not be opened.
pub(super) fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in std::path::absolute(path).as_deref().unwrap_or(path).components() {
        if component == Component::ParentDir {
            normal.pop();
        } else {
            normal.push(component);
        }
    }
    normal
}
