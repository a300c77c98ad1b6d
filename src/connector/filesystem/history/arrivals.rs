//! Detects files that are renamed into a watched table. Such files are taken to be complete.
//!
//! On Linux, inotify reports the renames on local disks. Where it was not watching, the latest rename into a
//! folder still shows in the timestamps. A missed rename only makes a last line wait for its line end.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::storage::FileStat;

#[derive(Default)]
pub(super) struct RenameWatcher {
    /// The paths that something was renamed to, and that have not been written to or removed since.
    paths: HashSet<PathBuf>,
    /// Since when each folder has been watched.
    since: HashMap<PathBuf, SystemTime>,
    #[cfg(target_os = "linux")]
    events: Option<(std::os::fd::OwnedFd, HashMap<i32, PathBuf>)>,
}

impl RenameWatcher {
    /// Whether the file at `path`, or a folder between it and `root`, was renamed into place after the file
    /// was last written to.
    pub fn has_arrived(&self, root: &Path, path: &Path, stat: FileStat) -> bool {
        let brought_it = |folder: &Path| {
            folder.metadata().map(FileStat::from).is_ok_and(|own| {
                own.changed > own.modified && own.changed >= stat.changed && self.was_renamed(folder, own)
            })
        };
        let mut folders =
            path.ancestors().skip(1).take_while(|folder| folder.starts_with(root) && *folder != root);
        self.was_renamed(path, stat) || folders.any(brought_it)
    }

    fn was_renamed(&self, path: &Path, stat: FileStat) -> bool {
        let Some(folder) = path.parent() else { return false };
        let was_unwatched = self.since.get(folder).is_none_or(|&since| stat.changed <= Some(since));
        // A rename gives the file's change time and the folder's modification time the same value. A `chmod`
        // or a `touch` leaves the folder alone.
        self.paths.contains(path)
            || was_unwatched
                && stat.changed > stat.modified.max(stat.created)
                && folder.metadata().is_ok_and(|folder| folder.modified().ok() == stat.changed)
    }

    #[cfg(not(target_os = "linux"))]
    pub fn refresh<'a>(&mut self, _: impl Iterator<Item = &'a Path>) {}

    /// Collects the renames since the last call, and from now on watches the first 128 of `folders`.
    #[cfg(target_os = "linux")]
    pub fn refresh<'a>(&mut self, folders: impl Iterator<Item = &'a Path>) {
        use std::ffi::OsStr;
        use std::mem::MaybeUninit;
        use std::os::unix::ffi::OsStrExt;

        use rustix::fs::inotify::{self, CreateFlags, ReadFlags, Reader, WatchFlags};

        /// The most folders to watch. All programs of a user share a few thousand watches.
        const FOLDERS: usize = 128;

        let open =
            || Some((inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?, HashMap::new()));
        self.events = self.events.take().or_else(open);
        let Some((queue, watched)) = &mut self.events else { return };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = Reader::new(&*queue, &mut buffer);
        while let Ok(event) = events.next() {
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                self.paths.clear();
                self.since.clear();
            } else if let Some((folder, name)) = watched.get(&event.wd()).zip(event.file_name()) {
                let path = folder.join(OsStr::from_bytes(name.to_bytes()));
                if event.events().contains(ReadFlags::MOVED_TO) {
                    self.paths.insert(path);
                } else {
                    self.paths.remove(&path);
                }
            }
        }
        let mut seen = HashSet::new();
        let flags = WatchFlags::MOVED_TO | WatchFlags::MOVED_FROM | WatchFlags::MODIFY | WatchFlags::DELETE;
        let folders = folders
            .filter(|folder| seen.insert(*folder))
            .take(FOLDERS)
            .filter_map(|folder| Some((inotify::add_watch(&*queue, folder, flags).ok()?, folder.to_owned())));
        let before = std::mem::replace(watched, folders.collect());
        for (watch, folder) in before.into_iter().filter(|(watch, _)| !watched.contains_key(watch)) {
            _ = inotify::remove_watch(&*queue, watch);
            self.paths.retain(|path| path.parent() != Some(&*folder));
            self.since.remove(&folder);
        }
        for folder in watched.values() {
            self.since.entry(folder.clone()).or_insert_with(SystemTime::now);
        }
    }
}
