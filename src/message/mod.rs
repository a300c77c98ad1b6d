//! The data that flows through a job, and the traits through which connectors, formats and the runtime use
//! each other.
//!
//! Connectors and formats do not import each other. Each is written against the types here:
//!
//! - A source lists its [`Split`]s, each of which is a stream of [`RawBatch`]es: whole records, not yet
//!   decoded. A [`Framer`] finds where the records of a text file end, and a [`Container`] cuts a file of
//!   blocks.
//! - A [`Decoder`] turns a raw batch into a [`Batch`] of rows, and lists each [`BadRecord`]. Operators turn
//!   batches into other batches.
//! - A [`SinkWriter`] takes batches out of the job, and a [`Committer`] makes them visible after a
//!   checkpoint.
//! - A [`Lookup`] finds a table's rows by key, for a lookup join.
//!
//! A raw batch carries all that is needed to decode it, so any task in any process can decode any batch. The
//! scan shuffle depends on that.

mod bad_record;
mod batch;
mod cast;
pub(crate) mod change_event;
mod container;
mod detected;
mod file;
mod framer;
pub(crate) mod log_event;
mod lookup;
mod names;
pub(crate) mod portable;
mod raw;
mod schema_adapter;
mod writer;

pub(crate) use bad_record::{BadRecord, ColumnPresence, DecodeWarning, RecordPart};
pub use batch::Change;
pub(crate) use batch::{
    BATCH_ROWS, Batch, MAX_BATCH_BYTES, batch_bytes, rows_per_batch, widest_row, with_batch_bytes,
};
pub(crate) use cast::{convert, counts, millis_of_day, per_second, timestamp_out_of_range};
pub(crate) use container::{Container, ContainerReader, ContainerWriter, SeekableFile};
pub(crate) use detected::DetectedLayout;
pub(crate) use file::{FileState, FileStates, Remainder, SplitFile, TableMembership};
pub(crate) use framer::Framer;
pub(crate) use lookup::{Lookup, LookupFactory};
pub(crate) use names::matching_field;
pub(crate) use raw::{
    DecodedBatch, Decoder, DiscoveredSplits, MessageColumns, RawBatch, RawContent, Split, SplitInfo,
    SplitOffset, SplitOffsets, SplitPosition, SplitPositions, Unpacker,
};
pub(crate) use schema_adapter::{SchemaAdapter, as_json, reshape};
pub(crate) use writer::{Committer, SinkWriter};

/// The watermark of a stream before its first row. Like every watermark, it is in epoch milliseconds.
pub(crate) const MIN_WATERMARK: i64 = i64::MIN;
/// The watermark of a stream that has ended. No row follows it.
pub(crate) const MAX_WATERMARK: i64 = i64::MAX;
