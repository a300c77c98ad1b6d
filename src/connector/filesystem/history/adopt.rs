//! Adds new files to a table's history.
//!
//! In a watched table, a file that looks new may be a known file that is being renamed, copied or compressed.
//! Reading it would repeat rows, so such a file waits for a later listing.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::listing::{FileListing, ListedFile, log_of, stems, uncompressed};
use super::{FileEntry, FileHistory, FileUpdate, age, has_read};
use crate::connector::Source;
use crate::connector::filesystem::handle::{self, FileHandle, nanoseconds};
use crate::message::{FileState, Remainder, TableMembership};

/// How long a new file that starts like a known one is left unread. A rotation that copies or compresses a
/// file is expected to remove the original within this time.
const COPY_DELAY: Duration = Duration::from_secs(3);
/// The same, if the names are unrelated and the known file has never grown. The new file then most likely has
/// equal rows by chance.
const UNLIKELY_COPY_DELAY: Duration = Duration::from_millis(400);

impl FileHistory {
    /// Creates an entry and an update for each new file that need not wait. `busy` says which entries were
    /// being read when the listing began.
    pub(super) fn adopt(&mut self, listing: &FileListing, busy: &[bool], updates: &mut Vec<FileUpdate>) {
        let is_new =
            |file: &ListedFile| !file.is_claimed && file.table_membership == TableMembership::InTable;
        let mut new = missed_generations(listing, updates, &self.ids);
        new.extend((0..listing.files.len()).filter(|&at| is_new(&listing.files[at])));
        let is_watched = !self.table.bounded();
        let waiting = match is_watched && !new.is_empty() {
            true => self.must_wait(listing, busy, updates, &new),
            false => HashSet::new(),
        };
        let was_empty = std::mem::take(&mut self.empty);
        for at in new {
            let ListedFile { path, location, stat, table_membership, .. } = &listing.files[at];
            let saved = self.named.get(path);
            if saved.is_none() && is_watched && stat.size == Some(0) {
                // An empty file must wait, since only its content will tell whether it is a copy.
                self.empty.extend((age(stat.modified) > Duration::from_secs(1)).then(|| path.clone()));
                continue;
            } else if saved.is_none() && waiting.contains(&at) {
                continue;
            }
            let (end, has_grown) = (Some(Default::default()), was_empty.contains(path));
            let mut state = FileState {
                path: path.clone(),
                table_membership: *table_membership,
                end,
                has_grown,
                ..FileState::default()
            };
            handle::describe(&mut state, *stat);
            if let Some(&split_offset) = saved {
                state.end = split_offset;
                if split_offset.is_none() {
                    state.remainder = Remainder::Nothing;
                }
                if location.bucket.is_none() && stat.size.is_some() {
                    let sample =
                        FileHandle::open(location, *stat).and_then(|handle| handle.sample(state.size));
                    state.sample = sample.unwrap_or(0);
                }
            }
            let mut id = path.clone();
            while !self.ids.insert(id.clone()) {
                id += &format!(" #{}", self.entries.len() + 1);
            }
            updates.push(FileUpdate(self.entries.len(), state, Some(at), None));
            self.entries.push(FileEntry { id, ..FileEntry::default() });
        }
    }

    /// Returns those of the `new` files that must wait for a later listing. Such a file may be a known file
    /// under a new name, a copy that a rotation is making, or the successor of a file that is still being
    /// read.
    fn must_wait(
        &self,
        listing: &FileListing,
        busy: &[bool],
        updates: &[FileUpdate],
        new: &[usize],
    ) -> HashSet<usize> {
        let (mut names, mut file_ids) = (HashSet::new(), HashMap::new());
        let mut by_path = HashMap::new();
        for (index, entry) in self.entries.iter().enumerate() {
            let state = entry.state.lock();
            if busy[index] {
                names.extend(entry.former_path.iter().chain([&state.path]).cloned());
            }
            if state.table_membership != TableMembership::Gone || busy[index] {
                file_ids.insert(state.file_id, index);
                by_path.insert(state.path.clone(), index);
            } else if listing.folder.bucket.is_none() {
                // A file that is renamed during a listing can be missed by it, and so only seem to be gone.
                file_ids.entry(state.file_id).or_insert(index);
            }
        }
        for FileUpdate(index, state, ..) in updates {
            // If a file was found as a copy, its old inode may be reused by an unrelated file.
            file_ids.remove(&self.entries[*index].state.lock().file_id);
            file_ids.insert(state.file_id, *index);
            // The listing may still show the original of a file that has just been compressed.
            names.insert(uncompressed(&state.path).to_owned());
            by_path.insert(state.path.clone(), *index);
            if state.remainder == Remainder::Unread && !self.is_first_look {
                names.insert(self.entries[*index].state.lock().path.clone());
            }
        }
        let recent = Vec::from_iter(self.recent.0.lock().iter().map(|kept| kept.entry));
        // It can also be listed under both of its names.
        let first_names: HashMap<u64, usize> =
            new.iter().rev().map(|&at| (listing.files[at].stat.file_id, at)).collect();
        let waits = |&at: &usize| {
            let ListedFile { path, location, stat, .. } = &listing.files[at];
            let age = age(stat.changed.max(stat.modified));
            let is_fresh = age < COPY_DELAY;
            let is_copied = |&index: &usize| {
                let state = self.entries[index].state.lock().clone();
                let is_likely = state.has_grown || log_name(path) == log_name(&state.path);
                let is_fresh = is_fresh && is_likely || age < UNLIKELY_COPY_DELAY;
                let is_there = state.table_membership != TableMembership::Gone;
                let is_known = has_read(&state) && (state.head.0 > 0 || self.scan.container.is_some());
                (is_fresh || busy[index])
                    && is_there
                    && is_known
                    && listing.starts_like(at, &state) != Some(false)
            };
            let mut originals = stems(path).filter_map(|stem| by_path.get(stem)).chain(&recent);
            names.contains(path)
                || location.bucket.is_none() && is_fresh && first_names[&stat.file_id] != at
                || file_ids.get(&stat.file_id).is_some_and(|&index| is_fresh || busy[index])
                || location.bucket.is_none() && stat.size.is_some() && originals.any(is_copied)
        };
        new.iter().copied().filter(waits).collect()
    }
}

/// The letters with which a file's name starts, which its rotated copies mostly share.
fn log_name(path: &str) -> Option<&str> {
    path.rsplit('/').next()?.split(|letter: char| !letter.is_alphabetic()).next()
}

/// Returns the files that entered and left the table between two listings, oldest first. For example, if the
/// table is `*.log` and a known file has become `a.log.2`, then a younger `a.log.1` must have been `a.log` in
/// between.
fn missed_generations(listing: &FileListing, updates: &[FileUpdate], ids: &HashSet<String>) -> Vec<usize> {
    let mut oldest: HashMap<&str, u64> = HashMap::new();
    for FileUpdate(_, state, ..) in
        updates.iter().filter(|update| update.1.table_membership == TableMembership::BesideTable)
    {
        let time = oldest.entry(log_of(&state.path)).or_insert(u64::MAX);
        *time = state.modified.min(*time);
    }
    oldest.retain(|&log, _| ids.contains(log));
    let is_missed = |file: &ListedFile| {
        let plain = uncompressed(&file.path);
        let is_being_compressed = plain != file.path && listing.at(plain).is_some();
        file.table_membership == TableMembership::BesideTable
            && !file.is_claimed
            && !is_being_compressed
            && plain != log_of(plain)
            && oldest.get(log_of(plain)).is_some_and(|&time| nanoseconds(file.stat) >= time)
    };
    let mut missed = Vec::from_iter((0..listing.files.len()).filter(|&at| is_missed(&listing.files[at])));
    missed.sort_by_key(|&at| listing.files[at].stat.modified);
    missed
}
