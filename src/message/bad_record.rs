//! What a decoder reports besides its rows: bad records, warnings, and the columns that the records lack.

use std::ops::Range;

use crate::error::Error;

/// A record that could not be decoded. The decoder lists it and continues, and the table's options decide
/// whether the job fails.
pub(crate) struct BadRecord {
    /// In text, the record's range of bytes. In any other content it is `index..index + 1`.
    pub at: Range<usize>,
    /// The cause of the failure, without the record's location.
    pub error: Error,
    pub part: RecordPart,
    /// Whether the record still produced a row, with NULLs for the values that could not be read.
    pub kept: bool,
    /// The record as JSON, if it has no bytes of its own, as a row of Parquet has none.
    pub values: Option<String>,
}

/// The part of a record that could not be decoded.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RecordPart {
    Value,
    Key,
    /// The message has no key. Flink skips such a message, whatever the options say.
    MissingKey,
}

impl BadRecord {
    /// A bad record whose value could not be decoded, and which produced no row.
    pub fn new(at: Range<usize>, error: Error) -> Self {
        Self { at, error, part: RecordPart::Value, kept: false, values: None }
    }

    /// Like [`Self::new`], for the record at `index` in content that is not text.
    pub fn nth(index: usize, error: Error) -> Self {
        Self::new(index..index + 1, error)
    }
}

/// A warning that the user sees once, however often its cause occurs.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct DecodeWarning {
    /// The warning's subject. Of a table's warnings with the same subject, only one is shown.
    pub about: String,
    pub text: String,
}

/// Whether a column appeared in a batch of records that name their fields, as JSON does. The job warns of a
/// column that appears in no record.
pub(crate) struct ColumnPresence {
    pub column: String,
    pub seen: bool,
    /// A key that differs from the column's name only in letter case.
    pub near: Option<String>,
}
