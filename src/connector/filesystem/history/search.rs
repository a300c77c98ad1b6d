//! Matches the entries of a table's history with the files of a new listing.
//!
//! Each listing goes through three steps. The first finds the files that are still at their paths. The second
//! searches for the others under new names. The third checks whether files that were gone have come back or
//! grown.

use std::collections::HashSet;
use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::listing::{FileListing, ListedFile, UnclaimedFiles, log_of, stems};
use super::{FileHistory, FileUpdate, ends_within_record, has_read};
use crate::connector::filesystem::handle::{FileHandle, nanoseconds};
use crate::connector::filesystem::walk::display_path;
use crate::error::{Error, Result};
use crate::message::{FileState, Remainder, TableMembership};

/// Once this many files have not been found, the search stops comparing each missing file with all others.
const MAX_FULL_SEARCHES: usize = 64;

impl FileHistory {
    /// Claims the files that are where they were, and returns the entries of the others.
    pub(super) fn find_in_place(
        &self,
        listing: &mut FileListing,
        busy: &[bool],
        updates: &mut Vec<FileUpdate>,
    ) -> Result<Vec<(usize, FileState)>> {
        let mut missing = Vec::new();
        for (index, entry) in self.entries.iter().enumerate() {
            let state = entry.state.lock();
            if state.table_membership == TableMembership::BesideTable {
                listing.add_beside(state.path.clone());
            } else if state.table_membership == TableMembership::Gone && state.remainder != Remainder::Unread
            {
                updates.extend(entry.is_open.then(|| FileUpdate(index, state.clone(), None, None)));
                continue;
            }
            let found = listing.at(&state.path).filter(|&at| listing.files[at].stat.file_id == state.file_id);
            let has_waited =
                found.is_some_and(|at| self.is_due_as_final(entry, &state, listing.files[at].stat));
            let must_verify = state.is_unverified && !listing.recently_verified.contains(&state.file_id);
            let is_due = entry.is_open
                || has_waited
                || must_verify
                || state.remainder == Remainder::Unread
                || entry.needs_warning(&state);
            match found.map(|at| &mut listing.files[at]) {
                Some(file) if busy[index] || file.stat.version == state.version && !is_due => {
                    file.is_claimed = true;
                }
                None if busy[index] => {}
                _ => {
                    // Without a version, the file is compared even if it has not changed.
                    let old =
                        FileState { version: if must_verify { 0 } else { state.version }, ..state.clone() };
                    drop(state);
                    match claim(listing, &old, found.into_iter())? {
                        Some((at, mut state)) => {
                            state.remainder = if has_waited { Remainder::Unread } else { state.remainder };
                            updates.push(FileUpdate(index, state, Some(at), None));
                        }
                        None => missing.push((index, old)),
                    }
                }
            }
        }
        Ok(missing)
    }

    /// Looks for files that were renamed, copied, compressed or deleted. Returns `Some` error if one cannot
    /// be accounted for, which the caller may tolerate for a moment.
    pub(super) fn find_elsewhere(
        &self,
        listing: &mut FileListing,
        missing: Vec<(usize, FileState)>,
        updates: &mut Vec<FileUpdate>,
    ) -> Result<Option<Error>> {
        if missing.is_empty() {
            return Ok(None);
        }
        listing.add_neighbors(&Vec::from_iter(missing.iter().map(|(_, state)| state)));
        let reading = self.entries.iter().filter(|entry| entry.is_reading.load(Ordering::Acquire));
        let reading: HashSet<u64> = reading.map(|entry| entry.state.lock().file_id).collect();
        if listing.folder.bucket.is_none() {
            listing.files.iter_mut().for_each(|file| file.is_claimed |= reading.contains(&file.stat.file_id));
        }
        let UnclaimedFiles { all, by_file_id, by_time, by_stem } = listing.unclaimed();

        let wanted: HashSet<u64> = missing.iter().map(|(_, state)| state.file_id).collect();
        let mut lost = Vec::new();
        for (index, state) in missing {
            let renamed = by_file_id.get(&state.file_id).copied();
            // An editor renames the old file and writes a longer one in its place, and the new one must be
            // followed. But a log that has grown under its new name is still the log, so it is tried first.
            let has_grown = |&at: &usize| listing.files[at].stat.size > Some(state.size) || !has_read(&state);
            let is_enough = |&at: &usize| {
                has_read(&state) || self.is_first_look || listing.files[at].stat.size >= Some(state.size)
            };
            let others = |&at: &usize| !wanted.contains(&listing.files[at].stat.file_id);
            let in_place = listing.at(&state.path).filter(is_enough).filter(others);
            let candidates = [renamed.filter(has_grown), in_place, renamed.filter(|at| !has_grown(at))];
            match claim(listing, &state, candidates.into_iter().flatten())? {
                Some((at, state)) => updates.push(FileUpdate(index, state, Some(at), None)),
                None => lost.push((index, state)),
            }
        }

        let mut unfound = Vec::new();
        for (index, state) in lost {
            // A file that merely starts like a deleted one is a new file. So a copy needs further evidence:
            // the same modification time, a related name, or an original that has been emptied.
            let related = [by_time.get(&state.modified), by_stem.get(&state.path)];
            let mut candidates: Vec<usize> = related.into_iter().flatten().flatten().copied().collect();
            let is_younger = |at: usize| nanoseconds(listing.files[at].stat) >= state.modified;
            if !has_read(&state) {
                // Nothing was read of this file, so any content would match. Only the name of a rotated file
                // counts.
                candidates.retain(|&at| {
                    let path = &listing.files[at].path;
                    is_younger(at)
                        && stems(path).any(|stem| stem == state.path)
                        && log_of(path) == log_of(&state.path)
                });
                candidates.sort_by_key(|&at| listing.files[at].stat.modified);
            } else if listing.at(&state.path).is_some() && unfound.len() < MAX_FULL_SEARCHES {
                candidates.extend(all.iter().filter(|&&at| is_younger(at)));
            }
            match claim(listing, &state, candidates.into_iter())? {
                Some((at, state)) => updates.push(FileUpdate(index, state, Some(at), None)),
                None => unfound.push((index, state)),
            }
        }

        Ok(self.account_for(listing, unfound, updates))
    }

    /// Marks the files that were not found as gone. Returns an error instead if that could lose or repeat
    /// rows.
    fn account_for(
        &self,
        listing: &FileListing,
        unfound: Vec<(usize, FileState)>,
        updates: &mut Vec<FileUpdate>,
    ) -> Option<Error> {
        for (index, state) in unfound {
            let name = display_path(&listing.locate(&state.path)).name();
            let (state, file) = self
                .follow_open(listing, index, &state)
                .map_or((state, None), |(state, file)| (state, Some(file)));
            let is_in_table = |file: &ListedFile| file.table_membership == TableMembership::InTable;
            let successor = listing.at(&state.path).map(|at| &listing.files[at]);
            if successor.is_some_and(|file| is_in_table(file) && !file.is_claimed)
                && !file.as_deref().is_some_and(has_name)
            {
                let message = format!(
                    "'{name}' was replaced, rewritten or truncated, and what was read of it is in no other file"
                );
                let hint = match state.remainder {
                    Remainder::Unread => {
                        "put the old file back, or use another 'execution.checkpointing.dir' to start afresh"
                    }
                    _ => "put the old file back, or give the new one another name to have all of it read",
                };
                return Some(Error::failed(message).hint(hint));
            }
            if state.remainder == Remainder::Unread && file.is_none() {
                let error = Error::failed(format!("'{name}' is gone, and was not read to its end"));
                return Some(
                    error.hint("put it back, or use another 'execution.checkpointing.dir' to start afresh"),
                );
            }
            // A last line without a line end may well be a row. A job that resumes only warns of it, or it
            // could never go on.
            if ends_within_record(&state) && !self.is_first_look && !file.as_deref().is_some_and(has_name) {
                let message =
                    format!("'{name}' is gone, and its last record was not read, since it had no end");
                return Some(Error::failed(message).hint(
                    "put the file back with that record ended, or run the job again to go on without the record",
                ));
            }
            updates.push(FileUpdate(
                index,
                FileState { table_membership: TableMembership::Gone, ..state },
                None,
                file,
            ));
        }
        None
    }

    /// The state of a file that has left the table, if it is still open and holds what was read.
    fn follow_open(
        &self,
        listing: &FileListing,
        index: usize,
        state: &FileState,
    ) -> Option<(FileState, Arc<File>)> {
        let file = self.recent.0.lock().iter().find(|kept| kept.entry == index)?.file.clone();
        let handle = FileHandle::of(&listing.locate(&state.path), file.clone()).ok()?;
        Some((listing.verify(&handle, state).ok()??, file))
    }

    /// Follows the files that were gone: those that are back, and those that grow where they went.
    pub(super) fn find_returned(
        &self,
        listing: &mut FileListing,
        busy: &[bool],
        updates: &mut Vec<FileUpdate>,
    ) -> Result<()> {
        let updated: HashSet<usize> = updates.iter().map(|update| update.0).collect();
        let gone = |index: usize| {
            let state = self.entries[index].state.lock();
            (state.table_membership == TableMembership::Gone && !busy[index] && !updated.contains(&index))
                .then_some(state)
        };
        let mut returned = HashSet::new();
        let UnclaimedFiles { all, by_file_id, .. } = listing.unclaimed();
        for index in (0..if all.is_empty() { 0 } else { self.entries.len() }).rev() {
            let Some(state) = gone(index) else { continue };
            // In a bucket, any later object with the same content has the same file id, so the id proves no
            // rename.
            let renamed = by_file_id.get(&state.file_id).copied().filter(|_| listing.folder.bucket.is_none());
            let candidates = renamed.into_iter().chain(listing.at(&state.path).filter(|_| has_read(&state)));
            if let Some((at, state)) = claim(listing, &state, candidates)? {
                returned.insert(index);
                updates.push(FileUpdate(index, state, Some(at), None));
            }
        }
        let recent = self.recent.0.lock().clone();
        for kept in
            recent.into_iter().filter(|kept| kept.entry < busy.len() && !returned.contains(&kept.entry))
        {
            let Some(old) = gone(kept.entry).map(|state| state.clone()) else { continue };
            match self.follow_open(listing, kept.entry, &old) {
                Some((state, file)) if state.remainder == Remainder::Unread => {
                    updates.push(FileUpdate(kept.entry, state, None, Some(file)));
                }
                _ if self.entries[kept.entry].needs_warning(&old) => {
                    updates.push(FileUpdate(kept.entry, old, None, None));
                }
                Some((state, file)) if has_name(&file) => {
                    let entry = &self.entries[kept.entry];
                    if file.metadata().is_ok_and(|now| self.is_due_as_final(entry, &state, now.into())) {
                        let state = FileState { remainder: Remainder::Unread, ..state };
                        updates.push(FileUpdate(kept.entry, state, None, Some(file)));
                    }
                }
                // A deleted file takes room on the disk for as long as it is open.
                _ => self.recent.0.lock().retain(|other| other.entry != kept.entry),
            }
        }
        Ok(())
    }
}

/// Claims the first of the `candidates` that is the file of `state`.
fn claim(
    listing: &mut FileListing,
    state: &FileState,
    candidates: impl Iterator<Item = usize>,
) -> Result<Option<(usize, FileState)>> {
    for at in candidates {
        if let Some(state) = listing.compare(at, state)? {
            listing.files[at].is_claimed = true;
            return Ok(Some((at, state)));
        }
    }
    Ok(None)
}

/// Whether an open file was moved, rather than deleted or replaced.
fn has_name(file: &File) -> bool {
    #[cfg(unix)]
    return file.metadata().is_ok_and(|file| std::os::unix::fs::MetadataExt::nlink(&file) > 0);
    #[cfg(not(unix))]
    false
}
