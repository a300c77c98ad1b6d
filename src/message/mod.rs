//! What flows through a job, and the small traits that the modules above meet through.
//!
//! A reader makes [`Raw`] batches, a [`Decoder`] turns each into a [`Batch`] of rows, operators
//! turn batches into batches, and a [`Writer`] takes the last of them out of the job.

mod bad;
mod batch;
mod cast;
pub(crate) mod change_event;
mod container;
mod detected;
mod file;
mod fit;
mod framer;
mod lookup;
mod names;
pub(crate) mod portable;
mod raw;
mod writer;

pub(crate) use bad::{BadRecord, Part, Remark, Sighting};
pub(crate) use batch::Batch;
pub use batch::Change;
pub(crate) use cast::{convert, counts, millis_of_day, per_second, timestamp_out_of_range};
pub(crate) use container::{Container, Packer, Pieces, Seekable};
pub(crate) use detected::Detected;
pub(crate) use file::{FileState, FileStates, Remainder, SplitFile, Whereabouts};
pub(crate) use fit::{Fit, as_json, reshape};
pub(crate) use framer::Framer;
pub(crate) use lookup::{Lookup, Lookups};
pub(crate) use names::namesake;
pub(crate) use raw::{
    Bookmark, Bookmarks, Content, Decoded, Decoder, Messages, Raw, Split, SplitInfo, Splits, Unpacker,
};
pub(crate) use writer::{Committer, Writer};

/// The watermark before any row, in epoch milliseconds like every watermark.
pub(crate) const DAWN: i64 = i64::MIN;
/// The watermark of a stream that has ended. No row follows it.
pub(crate) const END: i64 = i64::MAX;
