//! Hears of the files that are renamed into a watched table, and are therefore whole.
//!
//! A file's times show a rename too, but not one that follows the last write within a tick of the
//! kernel's clock. Only Linux tells of these, and only for its own disks. A rename that is missed
//! merely delays a last line that has no line end.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub(super) struct RenameWatcher {
    /// Those heard of at the last look and at the one before, since a file can arrive between a
    /// listing and the look that follows it.
    paths: [HashSet<PathBuf>; 2],
    #[cfg(target_os = "linux")]
    events: Option<(std::os::fd::OwnedFd, std::collections::HashMap<i32, PathBuf>)>,
}

impl RenameWatcher {
    pub fn contains(&self, path: &Path) -> bool {
        self.paths.iter().any(|paths| paths.contains(path))
    }

    #[cfg(not(target_os = "linux"))]
    pub fn refresh<'a>(&mut self, _: impl Iterator<Item = &'a Path>) {}

    /// Takes in what has arrived, and from now on listens to the first of `folders`.
    #[cfg(target_os = "linux")]
    pub fn refresh<'a>(&mut self, folders: impl Iterator<Item = &'a Path>) {
        use std::collections::HashMap;
        use std::ffi::OsStr;
        use std::mem::MaybeUninit;
        use std::os::unix::ffi::OsStrExt;

        use rustix::fs::inotify::{self, CreateFlags, Reader, WatchFlags};

        /// All programs of a user share a few thousand watches.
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
