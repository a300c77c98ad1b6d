//! What a reader has found out about a text file, which travels with each of its batches.

use serde::{Deserialize, Serialize};

/// How a file is written, as far as its table's options leave that open. The default is Flink's way.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct DetectedLayout {
    /// Lines end in a CR alone.
    pub carriage_returns: bool,
    /// JSON records are told apart by their braces, and not by lines.
    pub multi_line: bool,
    pub delimiter: Option<String>,
    /// For each cell of a CSV header, the field that it names.
    pub header: Option<Vec<Option<usize>>>,
    /// The cells of that header, by which it is known if it comes again. Without a `header`, they are
    /// those of a first row that has words where values belong.
    pub header_cells: Vec<String>,
    /// The space around cells is there for the eye.
    pub padded: bool,
    /// What stands before a fraction, if some numbers show it.
    pub point: Option<char>,
    /// `1.234` could have a fraction, or thousands.
    pub points_are_unclear: bool,
    /// The order in dates such as `01/02/2024`, if other dates show it.
    pub day_first: Option<bool>,
    /// What the user should know of how the file was taken.
    pub warning: Option<String>,
}

impl DetectedLayout {
    /// The byte that lines are counted by.
    pub fn line_end(&self) -> u8 {
        if self.carriage_returns { b'\r' } else { b'\n' }
    }
}
