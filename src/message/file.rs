//! What a job remembers of a file besides its split offset, so that it can tell when the file has grown,
//! moved or been replaced. The filesystem connector updates it, and checkpoints store it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use futures::channel::oneshot;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Split, SplitOffset};

/// What is known of one file. Checkpoints store it, so its fields and their order are part of their format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct FileState {
    /// The file's path below the table's folder. The path follows a rename, while the id of the split does
    /// not.
    pub path: String,
    #[serde(rename = "whereabouts")]
    pub table_membership: TableMembership,
    /// How the file looked when its content was last known to agree with `end`. The time is in
    /// epoch nanoseconds, and the two digests are those of the storage.
    pub size: u64,
    pub modified: u64,
    #[serde(rename = "identity")]
    pub file_id: u64,
    pub version: u64,
    /// A digest of the start and the end of those `size` bytes, or 0 if none was taken.
    pub sample: u64,
    /// The length and the CRC-32 of the first text that was read, which rule out most other files.
    pub head: (usize, u32),
    /// How far it has been read. `None` stands for all of `size`, where a checkpoint of format 2
    /// said only that the file had ended.
    pub end: Option<SplitOffset>,
    pub remainder: Remainder,
    /// Whether it has been seen to grow.
    pub has_grown: bool,
    /// Whether it was renamed into a watched table at its present size, which shows that it is complete.
    pub has_arrived_whole: bool,
    /// Whether it has grown and only the `sample` was compared, so that all before `end` is still to be
    /// compared.
    pub is_unverified: bool,
}

impl FileState {
    /// Stands for a file that a checkpoint of format 2 has as finished. All that is known of it is that it
    /// was read before `time`, in epoch nanoseconds.
    pub fn read_before(time: u64) -> Self {
        Self { modified: time, ..Self::default() }
    }

    /// The time given to [`Self::read_before`], if the state was made by that.
    pub fn only_read_before(&self) -> Option<u64> {
        self.path.is_empty().then_some(self.modified)
    }
}

/// Whether a file still belongs to its table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum TableMembership {
    #[default]
    InTable,
    /// The file has been renamed to a name that the table excludes, and is still followed.
    BesideTable,
    Gone,
}

/// What a file holds after the offset that it has been read to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Remainder {
    #[default]
    Unread,
    /// Only the start of a record, whose end may be written later.
    Incomplete,
    Nothing,
}

/// The state of each file, by the id of its split.
pub(crate) type FileStates = BTreeMap<String, FileState>;

/// The part of a [`Split`] that only a file has.
pub(crate) struct SplitFile {
    /// The source keeps this state in step with the batches that the split has yielded.
    pub state: Arc<Mutex<FileState>>,
    /// In a watched table, the split that takes this one's place once it has ended and the file
    /// has changed. It has the same id.
    pub continuation: Option<oneshot::Receiver<Split>>,
    /// The reader sets this while the file is closed, to have only about that many bytes read. The split then
    /// closes the file again, and resets this to 0 as it yields the last batch of that turn.
    pub turn: Arc<AtomicUsize>,
    /// What the user must be told about the file.
    pub warning: Option<String>,
}
