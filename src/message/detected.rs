//! The layout that a reader detects at the start of a text file. It travels with each of the file's raw
//! batches, so a decoder need not have seen that start.

use serde::{Deserialize, Serialize};

/// How a file is written, as far as its table's options leave that open. The default is the layout that Flink
/// expects.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct DetectedLayout {
    /// Lines end in a CR alone.
    pub carriage_returns: bool,
    /// JSON records are told apart by their braces, and not by lines.
    pub multi_line: bool,
    pub delimiter: Option<String>,
    /// For each cell of a CSV header, the field that it names.
    pub header: Option<Vec<Option<usize>>>,
    /// The cells of that header, by which a repeated header is recognised. Without a `header`, they are the
    /// cells of a first row that has words where values belong.
    pub header_cells: Vec<String>,
    /// Whether cells are padded with spaces that are not part of their values.
    pub padded: bool,
    /// The decimal separator, if the file's numbers show which it is.
    pub point: Option<char>,
    /// Whether the point in `1.234` could be either a decimal or a thousands separator.
    pub points_are_unclear: bool,
    /// Whether the day comes first in dates such as `01/02/2024`, if other dates show the order.
    pub day_first: Option<bool>,
    /// A warning for the user about how the file was interpreted.
    pub warning: Option<String>,
}

impl DetectedLayout {
    /// The byte that lines are counted by.
    pub fn line_end(&self) -> u8 {
        if self.carriage_returns { b'\r' } else { b'\n' }
    }
}
