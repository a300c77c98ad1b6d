//! Every file that a scan has met, and what has become of it.
//!
//! Each look at the table pairs the files that are there with those that were read. A file whose
//! size and times are as before costs nothing more, and one that has ended is neither open nor waited
//! for. Any other must be shown to hold what was read, under its old name or a new one, and is then
//! read on from there. If its name has other content and the old content is nowhere to be found,
//! nobody can tell which rows would be lost or repeated, so the job fails.

mod adopt;
mod arrivals;
mod search;
mod survey;

use std::collections::HashSet;
use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use arrivals::Arrivals;
use futures::channel::oneshot;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
pub(super) use survey::Found;
use survey::Survey;

use super::listing::Files;
use super::pass::{Pass, Recent, Watch};
use super::reader::Ending;
use crate::connector::{Input, Scan};
use crate::error::Result;
use crate::message::{Bookmarks, FileState, FileStates, Remainder, Split, SplitFile};
use crate::metrics::Extent;
use crate::storage::{Location, Stat};

/// How long a watched file must be left alone before it counts as finished.
const STILLNESS: Duration = Duration::from_secs(60);
/// How long a file may be missing before the job fails, since a look can fall within a rotation.
const DOUBT: Duration = Duration::from_millis(250);

pub(super) struct History {
    table: Files,
    scan: Arc<Scan>,
    entries: Vec<Entry>,
    ids: HashSet<String>,
    /// The splits that a checkpoint of format 1 or 2 knows by name only, until the first look.
    named: Bookmarks,
    is_first_look: bool,
    /// Whether the table's folder or file may be missing, because something was read from it before.
    may_be_gone: bool,
    recent: Arc<Recent>,
    arrivals: Arrivals,
    /// The paths that were empty at the last look, and had been for a while.
    empty: HashSet<String>,
    /// Since when some file cannot be accounted for.
    in_doubt: Option<Instant>,
}

#[derive(Default)]
struct Entry {
    id: String,
    state: Arc<Mutex<FileState>>,
    is_reading: Arc<AtomicBool>,
    /// Hands the next pass to the reader of the last one, which keeps the file's rows in order.
    sequel: Option<oneshot::Sender<Split>>,
    /// The checkpoint has it as open, so it needs a split even if nothing is left to read.
    is_open: bool,
    /// Whether the last pass took the file for finished.
    was_final: bool,
    /// The path that it had before its current pass. A new file of that name comes after it.
    former_path: Option<String>,
}

impl Entry {
    /// Whether the file ends with an incomplete record, and has now been still for long enough to judge that.
    fn has_waited(&self, state: &FileState, stat: Stat) -> bool {
        state.remainder == Remainder::Incomplete && !self.was_final && age(stat.modified) > STILLNESS
    }
}

/// A file that needs a split: its entry, its state, and its place in the survey or else the file itself.
struct Update(usize, FileState, Option<usize>, Option<Arc<File>>);

fn age(time: Option<SystemTime>) -> Duration {
    time.and_then(|time| time.elapsed().ok()).unwrap_or_default()
}

fn has_read(state: &FileState) -> bool {
    state.end.is_none_or(|end| end.offset > 0)
}

impl History {
    pub fn new(table: Files, scan: &Scan, saved: &Bookmarks, states: &FileStates) -> Self {
        let (mut entries, mut named) = (Vec::new(), Bookmarks::new());
        for (id, &bookmark) in saved {
            if let Some(state) = states.get(id) {
                let state = Arc::new(Mutex::new(FileState { end: bookmark.or(state.end), ..state.clone() }));
                entries.push(Entry {
                    id: id.clone(),
                    state,
                    is_open: bookmark.is_some(),
                    ..Entry::default()
                });
            } else {
                named.insert(id.clone(), bookmark);
            }
        }
        Self {
            table,
            scan: Arc::new(scan.clone()),
            ids: entries.iter().map(|entry| entry.id.clone()).collect(),
            entries,
            named,
            is_first_look: true,
            may_be_gone: !saved.is_empty(),
            recent: Arc::default(),
            arrivals: Arrivals::default(),
            empty: HashSet::new(),
            in_doubt: None,
        }
    }

    /// Lists the table, and returns the splits that have no reader yet.
    pub fn look(&mut self) -> Result<Vec<Split>> {
        // A pass that ends after the listing may have seen a later state of its file.
        let is_reading = |entry: &Entry| entry.is_reading.load(Ordering::Acquire);
        let busy: Vec<bool> = self.entries.iter().map(is_reading).collect();
        let (scan, (folder, files)) = (self.scan.clone(), self.table.list(self.may_be_gone, &self.ids)?);
        if !self.table.bounded() && folder.bucket.is_none() {
            let parents = files.iter().rev().filter_map(|file| file.location.path.parent());
            self.arrivals.look([&*folder.path].into_iter().chain(parents));
        }
        let mut survey = Survey::new(files, folder, self.table.reading, &scan, !self.is_first_look);
        let mut updates = Vec::new();
        let missing = self.find_in_place(&mut survey, &busy, &mut updates)?;
        match self.find_elsewhere(&mut survey, missing, &mut updates)? {
            None => {
                self.in_doubt = None;
                self.find_returned(&mut survey, &busy, &mut updates)?;
                updates.sort_by_key(|Update(_, _, found, _)| {
                    found.map(|found| &survey.files[found].location.path)
                });
                self.adopt(&survey, &busy, &mut updates);
            }
            Some(error) if self.in_doubt.get_or_insert_with(Instant::now).elapsed() > DOUBT => {
                return Err(error);
            }
            // A job cannot start before it knows where it stands.
            Some(_) if self.is_first_look => {
                std::thread::sleep(DOUBT / 4);
                return self.look();
            }
            Some(_) => return Ok(Vec::new()),
        }
        (self.is_first_look, self.may_be_gone, self.named) = (false, true, Bookmarks::new());

        updates.into_iter().filter_map(|update| self.split(&survey, update).transpose()).collect()
    }

    /// What to make of the end of a file that is about to be read.
    fn ending(&self, location: &Location, stat: Stat, old: &FileState, state: &FileState) -> Ending {
        if self.table.bounded() {
            return Ending::WHOLE;
        } else if location.bucket.is_some() {
            return Ending { takes_last_line: !state.has_grown, is_final: true };
        }
        // A known file that is renamed is being rotated, and its writer may not have noticed yet.
        let is_new = old.remainder == Remainder::Unread && (old.path.is_empty() || old.path == state.path);
        let has_arrived = stat.changed > stat.modified || self.arrivals.contains(&location.path);
        let is_final = is_new && has_arrived && !state.has_grown || age(stat.modified) > STILLNESS;
        Ending { takes_last_line: is_final && !state.has_grown, is_final }
    }

    /// Makes the split that takes a file to its new state. `None` if it went to the file's reader.
    fn split(&mut self, survey: &Survey, Update(index, state, found, file): Update) -> Result<Option<Split>> {
        let (found, old) = (found.map(|at| &survey.files[at]), self.entries[index].state.lock().clone());

        let location = found.map_or_else(|| survey.locate(&state.path), |found| found.location.clone());
        let stat = match (found, &file) {
            (Some(found), _) => Stat { version: state.version, ..found.stat },
            (None, file) => {
                file.iter().flat_map(|file| file.metadata()).next().map(Stat::from).unwrap_or_default()
            }
        };
        let ending = self.ending(&location, stat, &old, &state);
        let (entry, is_watched) = (&mut self.entries[index], !self.table.bounded());
        let (start, size, has_rows) =
            (state.end.unwrap_or_default(), state.size, state.remainder == Remainder::Unread);
        (entry.state, entry.is_open) = (Arc::new(Mutex::new(state)), false);
        entry.is_reading.store(has_rows, Ordering::Release);
        if found.is_some_and(|found| found.stat.size.is_none()) && has_rows {
            return self.table.pipe(entry.id.clone(), location, stat, &self.scan).map(Some);
        }
        let first_byte = if !has_rows {
            size
        } else if entry.sequel.is_some() {
            old.size.min(size)
        } else {
            0
        };
        let extent = Extent { range: Some(first_byte..size), ..Extent::default() };
        let batches = if has_rows {
            (entry.was_final, entry.former_path) = (ending.is_final, Some(old.path));
            let (recent, is_reading) = (self.recent.clone(), entry.is_reading.clone());
            let info = self.table.info(&location, stat, &self.scan)?;
            let pass = Pass {
                reading: self.table.reading,
                scan: self.scan.clone(),
                location,
                stat,
                file,
                ending,
                state: entry.state.clone(),
                position: extent.position.clone(),
                watch: is_watched.then_some(Watch { entry: index, recent, is_reading }),
            };
            pass.batches(info)
        } else {
            stream::empty().boxed()
        };
        let (sender, sequel) = is_watched.then(oneshot::channel).unzip();
        let read = if has_rows { start.offset * u64::from(self.scan.container.is_none()) } else { size };
        let split = Split {
            id: entry.id.clone(),
            start,
            file: Some(Box::new(SplitFile { state: entry.state.clone(), sequel })),
            size: Some(size.saturating_sub(read)),
            extent,
            batches,
        };
        Ok(match std::mem::replace(&mut entry.sequel, sender) {
            Some(reader) => reader.send(split).err(),
            None => Some(split),
        })
    }
}
