//! Checks the files that a checkpoint of format 2 has as finished.
//!
//! Such a checkpoint knows a file by name only, and does not say how much of it was read. The file's times
//! are the only evidence that it has not changed since.

use super::FileHistory;
use super::listing::{FileListing, ListedFile, log_of};
use crate::connector::filesystem::handle::{epoch_nanoseconds, nanoseconds};
use crate::connector::filesystem::walk::display_path;
use crate::error::{Error, Result};
use crate::message::TableMembership;

/// How much older than a checkpoint a folder may be, in nanoseconds, if both were made by one copy.
const COPY_DURATION: u64 = 500_000_000;

impl FileHistory {
    /// Fails if a finished file has been modified or rotated since the checkpoint was written.
    pub(super) fn check_named(&self, listing: &FileListing) -> Result<()> {
        let Some(written) = self.named_at.filter(|_| self.is_first_look) else { return Ok(()) };
        let is_finished = |path: &str| self.named.get(path) == Some(&None);
        let is_newer = |file: &ListedFile| nanoseconds(file.stat) > written;
        let name = |file: &ListedFile| display_path(&file.location).name();
        let files = || listing.files.iter().filter(|file| !file.is_claimed);
        let finished = || files().filter(|file| is_finished(&file.path));

        // A copy of the table has new times too. Its files and their folders were all created anew. Where
        // creation times are unknown, only the fact that every file is newer speaks for a copy.
        let are_all_newer = finished().all(is_newer);
        let is_copy = |file: &ListedFile| {
            let folder = || file.location.path.parent()?.metadata().ok()?.created().ok();
            match file.stat.created {
                None => are_all_newer,
                created => {
                    epoch_nanoseconds(created) >= written
                        && epoch_nanoseconds(folder()) + COPY_DURATION >= written
                }
            }
        };
        if let Some(file) = finished().find(|file| is_newer(file) && !is_copy(file)) {
            let message = format!(
                "'{}' was modified after an earlier release wrote the checkpoint, which does not say how much \
                 of it was read",
                name(file)
            );
            return Err(Error::failed(message).hint(
                "put the records that were not read in a file with a new name, and move this one out of the \
                 table; or, to count all of it as read, give it an older time with `touch -t 200001010000`",
            ));
        }

        let is_rotated = |file: &&ListedFile| {
            let log = log_of(&file.path);
            let is_replaced = || {
                listing.at(log).is_none_or(|at| epoch_nanoseconds(listing.files[at].stat.created) > written)
            };
            let is_in_table = file.table_membership == TableMembership::InTable;
            is_in_table
                && !self.named.contains_key(&file.path)
                && is_finished(log)
                && !is_newer(file)
                && is_replaced()
        };
        let Some(file) = files().find(is_rotated) else { return Ok(()) };
        let message = format!(
            "'{}' seems to be '{}', which an earlier release has read",
            name(file),
            log_of(&file.path)
        );
        Err(Error::failed(message).hint("move it out of the table, or `touch` it to have all of it read"))
    }
}
