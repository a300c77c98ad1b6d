//! The changes that a batch's envelopes hold, and the batch of rows that they make.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, BooleanArray, Int64Array};
use arrow::compute::interleave;

use crate::error::{Error, Result};
use crate::format::column::ColumnBuilder;
use crate::format::decoder::excerpt;
use crate::message::{Batch, Change, ColumnPresence};
use crate::text::parse_integer;

/// The fields that both envelopes start with.
pub(super) const NEW: usize = 0;
pub(super) const OLD: usize = 1;
pub(super) const OPERATION: usize = 2;
/// When the connector handled the change.
pub(super) const TIME: usize = 3;

/// One row of the changelog.
#[derive(Clone)]
pub(super) struct ChangeRow {
    pub change: Change,
    /// Its row in each image.
    pub rows: [usize; 2],
    /// The image that its values come from, and the columns that come from the other one.
    pub image: usize,
    pub others: Vec<usize>,
    /// These four are described by [`crate::message::change_event`].
    pub time: Option<i64>,
    pub is_snapshot: bool,
    pub is_sparse: bool,
    pub unchanged: Vec<usize>,
}

impl ChangeRow {
    pub fn new(change: Change, image: usize, rows: [usize; 2], time: Option<i64>) -> Self {
        let (others, unchanged) = Default::default();
        Self { change, rows, image, others, time, is_snapshot: false, is_sparse: false, unchanged }
    }
}

pub(super) struct ChangeBuilder {
    /// The columns of the primary key, if the changes are to be applied by key.
    pub key: Option<Vec<usize>>,
    pub change_rows: Vec<ChangeRow>,
}

impl ChangeBuilder {
    pub fn new(key: Option<&[usize]>) -> Self {
        Self { key: key.map(<[_]>::to_vec), change_rows: Vec::new() }
    }

    /// Whether a row has a value in each column of the key.
    pub fn has_key(&self, columns: &[ColumnBuilder], row: usize) -> bool {
        self.key.iter().flatten().all(|&column| !columns[column].is_null(row))
    }

    pub fn check_key(&self, columns: &[ColumnBuilder], row: usize) -> Result<()> {
        match self.key.iter().flatten().find(|&&column| columns[column].is_null(row)) {
            Some(&column) => {
                Err(Error::failed(format!("the primary key '{}' is NULL", columns[column].name)))
            }
            None => Ok(()),
        }
    }

    /// `images` are the columns of the new rows and of the old ones.
    pub fn finish(&mut self, images: [&[ColumnBuilder]; 2]) -> Result<Batch> {
        let (picks, mut columns) = (std::mem::take(&mut self.change_rows), Vec::<ArrayRef>::new());
        for (index, (new, old)) in images[NEW].iter().zip(images[OLD]).enumerate() {
            let source = |pick: &ChangeRow| {
                let image = pick.image ^ usize::from(pick.others.binary_search(&index).is_ok());
                (image, pick.rows[image])
            };
            columns.push(interleave(
                &[&new.to_array()?, &old.to_array()?],
                &picks.iter().map(source).collect::<Vec<_>>(),
            )?);
        }
        if self.key.is_some() {
            let unchanged = |pick: &ChangeRow| {
                Vec::from_iter(pick.unchanged.iter().flat_map(|&column| (column as u32).to_le_bytes()))
            };
            let flags =
                |flag: fn(&ChangeRow) -> bool| BooleanArray::from(Vec::from_iter(picks.iter().map(flag)));
            columns.push(Arc::new(picks.iter().map(|pick| pick.time).collect::<Int64Array>()));
            columns.push(Arc::new(flags(|pick| pick.is_snapshot)));
            columns.push(Arc::new(flags(|pick| pick.is_sparse)));
            columns.push(Arc::new(BinaryArray::from_iter_values(picks.iter().map(unchanged))));
        }
        Ok(Batch::with_changes(columns, picks.iter().map(|pick| pick.change).collect()))
    }
}

/// The value of a column of strings. NULL is empty.
pub(super) fn text(column: &ColumnBuilder, row: usize) -> &[u8] {
    &column.bytes[column.range(row)]
}

pub(super) fn time(envelope: &ColumnBuilder, row: usize) -> Option<i64> {
    parse_integer(text(&envelope.children[TIME], row))
}

pub(super) fn lacks(operation: &[u8], image: &ColumnBuilder) -> Error {
    Error::failed(format!("operation {} lacks its '{}'", excerpt(operation), image.name))
}

/// Keeps what was seen of the table's own columns, whose names start with that of the new image.
pub(super) fn of_new_rows(column_presences: Vec<ColumnPresence>, prefix: &str) -> Vec<ColumnPresence> {
    let strip = |column_presence: ColumnPresence| {
        let column = column_presence.column.strip_prefix(prefix)?.to_owned();
        Some(ColumnPresence { column, ..column_presence })
    };
    column_presences.into_iter().filter_map(strip).collect()
}
