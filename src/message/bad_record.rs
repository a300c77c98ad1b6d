//! What a decoder has to say of the records that it could not read as they are.

use std::ops::Range;

use crate::error::Error;

/// A decoder goes on past it. Whether the job does is for the table's options to say.
pub(crate) struct BadRecord {
    /// Its bytes in a stretch of text. In any other content it is the one record of this range.
    pub at: Range<usize>,
    /// The cause, without the place.
    pub error: Error,
    pub part: RecordPart,
    /// Whether it gave a row all the same, with NULLs for what could not be read.
    pub kept: bool,
    /// A record that has no bytes of its own, such as a row of Parquet, as JSON.
    pub values: Option<String>,
}

/// Where in a record its fault is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RecordPart {
    Value,
    Key,
    /// Flink passes over a message that lacks its key, whatever the options.
    MissingKey,
}

impl BadRecord {
    /// One that gave no row.
    pub fn new(at: Range<usize>, fault: Error) -> Self {
        Self { at, error: fault, part: RecordPart::Value, kept: false, values: None }
    }

    pub fn nth(index: usize, fault: Error) -> Self {
        Self::new(index..index + 1, fault)
    }
}

/// Something that the user should hear once, however often it happens.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct DecodeWarning {
    /// Of a table's remarks about the same thing, one is told.
    pub about: String,
    pub text: String,
}

/// Whether the records of a batch, which name their columns, named this one.
pub(crate) struct ColumnPresence {
    pub column: String,
    pub seen: bool,
    /// A key that differs from the column's name only in letter case.
    pub near: Option<String>,
}
