//! What flows through a job, and the small traits that the modules above meet through.
//!
//! A reader makes [`RawBatch`] batches, a [`Decoder`] turns each into a [`Batch`] of rows, operators
//! turn batches into batches, and a [`SinkWriter`] takes the last of them out of the job.

mod bad_record;
mod batch;
mod cast;
pub(crate) mod change_event;
mod container;
mod detected;
mod file;
mod framer;
mod lookup;
mod names;
pub(crate) mod portable;
mod raw;
mod schema_adapter;
mod writer;

pub(crate) use bad_record::{BadRecord, ColumnPresence, DecodeWarning, RecordPart};
pub(crate) use batch::Batch;
pub use batch::Change;
pub(crate) use cast::{convert, counts, millis_of_day, per_second, timestamp_out_of_range};
pub(crate) use container::{Container, ContainerReader, ContainerWriter, SeekableFile};
pub(crate) use detected::DetectedLayout;
pub(crate) use file::{FileState, FileStates, Remainder, SplitFile, TableMembership};
pub(crate) use framer::Framer;
pub(crate) use lookup::{Lookup, LookupFactory};
pub(crate) use names::matching_field;
pub(crate) use raw::{
    DecodedBatch, Decoder, DiscoveredSplits, MessageColumns, RawBatch, RawContent, Split, SplitInfo,
    SplitOffset, SplitOffsets, Unpacker,
};
pub(crate) use schema_adapter::{SchemaAdapter, as_json, reshape};
pub(crate) use writer::{Committer, SinkWriter};

/// The watermark before any row, in epoch milliseconds like every watermark.
pub(crate) const MIN_WATERMARK: i64 = i64::MIN;
/// The watermark of a stream that has ended. No row follows it.
pub(crate) const MAX_WATERMARK: i64 = i64::MAX;
