//! The changes that a batch's envelopes hold, and the batch of rows that they make.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, BooleanArray, Int64Array};
use arrow::compute::interleave;

use super::units::{Units, contains_kind, convert, with_text_leaves};
use crate::error::{Error, Result};
use crate::format::column::Column;
use crate::format::decoder::{Flaws, excerpt};
use crate::format::times::Times;
use crate::message::{Batch, Change, Sighting};
use crate::text::parse_integer;
use crate::types::{Field, Kind};

/// The fields that both envelopes start with.
pub(super) const NEW: usize = 0;
pub(super) const OLD: usize = 1;
pub(super) const OPERATION: usize = 2;
/// When the connector handled the change.
pub(super) const TIME: usize = 3;

/// One row of the changelog.
#[derive(Clone)]
pub(super) struct Pick {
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

impl Pick {
    pub fn new(change: Change, image: usize, rows: [usize; 2], time: Option<i64>) -> Self {
        let (others, unchanged) = Default::default();
        Self { change, rows, image, others, time, is_snapshot: false, is_sparse: false, unchanged }
    }
}

pub(super) struct Changes {
    /// The columns of the primary key, if the changes are to be applied by key.
    pub key: Option<Vec<usize>>,
    pub picks: Vec<Pick>,
    /// The columns whose meaning depends on the rest of their record. The envelope reads them as text,
    /// and their values are here, in step with each image.
    typed: Vec<Option<[Column; 2]>>,
}

/// How many picks there were at some point, and how many rows in each image.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    picks: usize,
    rows: [usize; 2],
}

impl Changes {
    /// `waits` says which kinds of value must be read as text first.
    pub fn new(row: &[Field], key: Option<&[usize]>, times: &Arc<Times>, waits: fn(&Kind) -> bool) -> Self {
        let typed = |Field { name, ty }: &Field| {
            contains_kind(&ty.kind, waits)
                .then(|| [NEW, OLD].map(|_| Column::new(name.clone(), &ty.kind, times)))
        };
        Self { key: key.map(<[_]>::to_vec), picks: Vec::new(), typed: row.iter().map(typed).collect() }
    }

    /// The type that an envelope reads an image as.
    pub fn image(&self, row: &[Field]) -> Kind {
        let field = |(field, typed): (&Field, &Option<_>)| match typed {
            Some(_) => Field::new(&field.name, with_text_leaves(&field.ty.kind).nullable()),
            None => field.clone(),
        };
        Kind::Row(row.iter().zip(&self.typed).map(field).collect())
    }

    /// Converts the texts in one row of an image. A column for which `is_missing` holds becomes NULL.
    pub fn convert(
        &mut self,
        (image, columns, row): (usize, &mut [Column], usize),
        units: &[Units],
        is_missing: impl Fn(&Column) -> bool,
        record: &[u8],
        flaws: &mut Flaws,
    ) -> Result<()> {
        for ((typed, text), units) in self.typed.iter_mut().zip(columns).zip(units) {
            let Some(typed) = typed.as_mut().map(|typed| &mut typed[image]) else { continue };
            if is_missing(text) {
                typed.push_null();
            } else {
                convert(text, row, typed, units, record, flaws)?;
            }
        }
        Ok(())
    }

    /// Stands in for [`Self::convert`] where the whole image is NULL.
    pub fn push_null(&mut self, image: usize) {
        self.typed.iter_mut().flatten().for_each(|typed| typed[image].push_null());
    }

    pub fn mark(&self) -> Mark {
        let typed = self.typed.iter().flatten().next();
        Mark {
            picks: self.picks.len(),
            rows: [NEW, OLD].map(|image| typed.map_or(0, |typed| typed[image].len())),
        }
    }

    /// Forgets what a bad record has added since `mark`.
    pub fn roll_back(&mut self, mark: Mark) {
        self.picks.truncate(mark.picks);
        for typed in self.typed.iter_mut().flatten() {
            typed.iter_mut().zip(mark.rows).for_each(|(column, len)| column.truncate(len));
        }
    }

    /// Whether a row has a value in each column of the key.
    pub fn has_key(&self, columns: &[Column], row: usize) -> bool {
        self.key.iter().flatten().all(|&column| !columns[column].is_null(row))
    }

    pub fn check_key(&self, columns: &[Column], row: usize) -> Result<()> {
        match self.key.iter().flatten().find(|&&column| columns[column].is_null(row)) {
            Some(&column) => {
                Err(Error::failed(format!("the primary key '{}' is NULL", columns[column].name)))
            }
            None => Ok(()),
        }
    }

    /// `images` are the columns of the new rows and of the old ones.
    pub fn finish(&mut self, images: [&[Column]; 2]) -> Result<Batch> {
        let (picks, mut columns) = (std::mem::take(&mut self.picks), Vec::<ArrayRef>::new());
        for (index, typed) in self.typed.iter_mut().enumerate() {
            let [new, old] = [NEW, OLD].map(|image| match typed {
                Some(typed) => {
                    let array = typed[image].to_array();
                    typed[image].truncate(0);
                    array
                }
                None => images[image][index].to_array(),
            });
            let source = |pick: &Pick| {
                let image = pick.image ^ usize::from(pick.others.binary_search(&index).is_ok());
                (image, pick.rows[image])
            };
            columns.push(interleave(&[&new?, &old?], &picks.iter().map(source).collect::<Vec<_>>())?);
        }
        if self.key.is_some() {
            let unchanged = |pick: &Pick| {
                Vec::from_iter(pick.unchanged.iter().flat_map(|&column| (column as u32).to_le_bytes()))
            };
            let flags = |flag: fn(&Pick) -> bool| BooleanArray::from(Vec::from_iter(picks.iter().map(flag)));
            columns.push(Arc::new(picks.iter().map(|pick| pick.time).collect::<Int64Array>()));
            columns.push(Arc::new(flags(|pick| pick.is_snapshot)));
            columns.push(Arc::new(flags(|pick| pick.is_sparse)));
            columns.push(Arc::new(BinaryArray::from_iter_values(picks.iter().map(unchanged))));
        }
        Ok(Batch::with_changes(columns, picks.iter().map(|pick| pick.change).collect()))
    }
}

/// The value of a column of strings. NULL is empty.
pub(super) fn text(column: &Column, row: usize) -> &[u8] {
    &column.bytes[column.range(row)]
}

pub(super) fn time(envelope: &Column, row: usize) -> Option<i64> {
    parse_integer(text(&envelope.children[TIME], row))
}

pub(super) fn lacks(operation: &[u8], image: &Column) -> Error {
    Error::failed(format!("operation {} lacks its '{}'", excerpt(operation), image.name))
}

/// Keeps what was seen of the table's own columns, whose names start with that of the new image.
pub(super) fn of_new_rows(sightings: Vec<Sighting>, prefix: &str) -> Vec<Sighting> {
    let strip = |sighting: Sighting| {
        let column = sighting.column.strip_prefix(prefix)?.to_owned();
        Some(Sighting { column, ..sighting })
    };
    sightings.into_iter().filter_map(strip).collect()
}
