//! Matches the cells of a row with the names of a table's columns. Layout detection uses the result to decide
//! whether the row is a header, and which column each cell of the file belongs to.

use crate::error::{Error, Result};
use crate::types::Field;

/// The value of the option `csv.header`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum HeaderMode {
    /// A row is a header if it names the columns.
    Auto,
    /// The file has no header.
    None,
    /// The first row is a header, whatever it holds.
    Skip,
}

/// The result of comparing one row's cells with the column names.
pub(super) struct HeaderMatcher<'a> {
    cells: &'a [String],
    fields: &'a [Field],
    /// For each cell, the field that it names.
    named: Vec<Option<usize>>,
}

impl<'a> HeaderMatcher<'a> {
    /// Matches exact names first, and then ignores letter case and spacing. Punctuation is ignored too,
    /// unless the row could be data.
    pub fn new(cells: &'a [String], fields: &'a [Field], could_be_data: bool) -> Self {
        let counts =
            |c: &char| c.is_alphanumeric() || (could_be_data && !c.is_whitespace() && !"_-".contains(*c));
        let folds: [&dyn Fn(&str) -> String; 3] =
            [&|name| name.trim().to_owned(), &|name| name.trim().to_lowercase(), &|name| {
                name.to_lowercase().chars().filter(counts).collect()
            }];
        let (mut named, mut taken) = (vec![None; cells.len()], vec![false; fields.len()]);
        for fold in folds {
            let free = fields.iter().enumerate().rev().filter(|(index, _)| !taken[*index]);
            let mut free: hashbrown::HashMap<_, _> =
                free.map(|(index, field)| (fold(&field.name), index)).collect();
            free.remove("");
            for (cell, named) in cells.iter().zip(&mut named).filter(|(_, named)| named.is_none()) {
                *named = free.remove(&fold(cell)).inspect(|&field| taken[field] = true);
            }
        }
        Self { cells, fields, named }
    }

    fn count(&self) -> usize {
        self.named.iter().flatten().count()
    }

    /// Returns the field of each cell, if every field is named. A header that names a column twice is an
    /// error.
    pub fn all(&self) -> Result<Option<Vec<Option<usize>>>> {
        if self.count() < self.fields.len() {
            return Ok(None);
        }
        let cells = self.cells.iter().map(|cell| cell.trim()).zip(&self.named);
        let used: hashbrown::HashSet<_> =
            cells.clone().filter_map(|(cell, named)| named.and(Some(cell))).collect();
        if let Some((twice, _)) = cells.clone().find(|(cell, named)| named.is_none() && used.contains(cell)) {
            return Err(Error::failed(format!("the header has {twice:?} twice"))
                .hint(format!("rename one, or {}", self.by_position())));
        }
        Ok(Some(self.named[..width(self.cells)].to_vec()))
    }

    /// Returns the field of each cell, if there are several cells and each names a field. The file then lacks
    /// the other fields, since no cell is left that could be one of them under another name.
    pub fn only(&self) -> Option<Vec<Option<usize>>> {
        let named = &self.named[..width(self.cells)];
        (named.len() > 1 && named.iter().all(Option::is_some)).then(|| named.to_vec())
    }

    /// Whether each cell that names a column stands in that column's place.
    pub fn are_in_place(&self) -> bool {
        self.named.iter().enumerate().all(|(cell, field)| field.is_none_or(|field| field == cell))
    }

    /// Whether the row names at least half of the columns.
    pub fn are_half(&self) -> bool {
        2 * self.count() >= self.fields.len()
    }

    /// Whether the row names too many columns to be anything but a header.
    pub fn are_most(&self) -> bool {
        self.are_half() && self.count() >= self.cells.len().min(2)
    }

    /// Returns the error for a header that does not name [`all`](Self::all) the columns.
    pub fn mismatch(&self) -> Error {
        let missing = (0..self.fields.len()).find(|&field| !self.named.contains(&Some(field)));
        let missing = missing.map_or("", |field| &self.fields[field].name);
        Error::failed(format!("it looks like a header, but does not name column '{missing}'"))
            .hint(format!("declare the columns that it names, or {}", self.by_position()))
    }

    /// Returns advice on how to have cells matched by position. It does not suggest skipping a header that
    /// shows that the cells would go to the wrong columns.
    fn by_position(&self) -> &'static str {
        match self.are_in_place() {
            true => {
                "set 'csv.header' to 'skip' if the cells are in the order of the columns, or to 'none' if the row is data"
            }
            false => "set 'csv.header' to 'none' if the row is data",
        }
    }
}

/// How many cells a row has, without the empty ones at its end.
pub(super) fn width(cells: &[String]) -> usize {
    cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1)
}
