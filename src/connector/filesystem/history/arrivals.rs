//! Detects files that are renamed into a watched table. Such files are taken to be complete.
//!
//! A file's timestamps also show a rename, but not one that follows the last write within a tick of the
//! kernel's clock. This file uses inotify to catch those, so it works only on Linux and on local disks. A
//! missed rename merely delays a last line that has no line end.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub(super) struct RenameWatcher {
    /// The paths reported at the last two refreshes. Two sets are kept because a file can arrive between a
    /// listing and the refresh that follows it.
    paths: [HashSet<PathBuf>; 2],
    #[cfg(target_os = "linux")]
    events: Option<(std::os::fd::OwnedFd, std::collections::HashMap<i32, PathBuf>)>,
}

impl RenameWatcher {
    /// Whether a file was recently renamed to `path`.
    pub fn contains(&self, path: &Path) -> bool {
        self.paths.iter().any(|paths| paths.contains(path))
    }

    #[cfg(not(target_os = "linux"))]
    pub fn refresh<'a>(&mut self, _: impl Iterator<Item = &'a Path>) {}

    /// Collects the renames since the last call, and from now on watches the first 128 of `folders`.
    #[cfg(target_os = "linux")]
    pub fn refresh<'a>(&mut self, folders: impl Iterator<Item = &'a Path>) {
        use std::collections::HashMap;
        use std::ffi::OsStr;
        use std::mem::MaybeUninit;
        use std::os::unix::ffi::OsStrExt;

        use rustix::fs::inotify::{self, CreateFlags, Reader, WatchFlags};

        /// The most folders to watch. All programs of a user share a few thousand watches.
        const FOLDERS: usize = 128;

        let open =
            || Some((inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?, HashMap::new()));
        self.events = self.events.take().or_else(open);
        let Some((queue, watched)) = &mut self.events else { return };
        self.paths = [std::mem::take(&mut self.paths[1]), HashSet::new()];
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = Reader::new(&*queue, &mut buffer);
        while let Ok(event) = events.next() {
            if let Some((folder, name)) = watched.get(&event.wd()).zip(event.file_name()) {
                self.paths[1].insert(folder.join(OsStr::from_bytes(name.to_bytes())));
            }
        }
        let mut seen = HashSet::new();
        let folders = folders.filter(|folder| seen.insert(*folder)).take(FOLDERS).filter_map(|folder| {
            Some((inotify::add_watch(&*queue, folder, WatchFlags::MOVED_TO).ok()?, folder.to_owned()))
        });
        let before = std::mem::replace(watched, folders.collect());
        for watch in before.into_keys().filter(|watch| !watched.contains_key(watch)) {
            _ = inotify::remove_watch(&*queue, watch);
        }
    }
}
