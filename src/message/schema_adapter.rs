//! Adapts Arrow data that was made elsewhere, as by a Parquet file or the user's Rust code, to a table's
//! columns. Fields are matched by name, and a value that does not fit makes its row a bad record.

use std::sync::Arc;

use arrow::array::UInt32Array;
use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, StructArray, new_null_array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{DataType, Field as ArrowField, Fields};
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;

use super::{BadRecord, Batch, ColumnPresence, DecodedBatch, matching_field};
use crate::error::{Error, Result};
use crate::types::{Field, Kind};

/// Converts an array that has no children to the type of a field.
type LeafConverter<'a> = &'a dyn Fn(&ArrayRef, &ArrowField) -> Result<ArrayRef, ArrowError>;

/// The rules by which foreign Arrow data is converted to a table's columns.
pub(crate) struct SchemaAdapter<'a> {
    /// Whether the data may be older or newer than the table, as a file's may. Then a missing field
    /// is NULL, a further one is dropped, a name may differ in letter case, and a bare number or bytes
    /// can stand for a time or a string.
    pub stored: bool,
    pub leaf: LeafConverter<'a>,
}

/// A batch that has a bad record is searched in runs of this many rows, and only a bad run row by row.
const RUN: usize = 64;

fn names(fields: &Fields) -> Vec<&str> {
    fields.iter().map(|field| field.name().as_str()).collect()
}

impl SchemaAdapter<'_> {
    /// Checks the types of `rows` and converts them. A row whose value does not fit becomes a bad record. A
    /// mismatch of types is an error, which names `place`.
    pub fn rows(&self, rows: &RecordBatch, fields: &[Field], place: &str) -> Result<DecodedBatch> {
        self.check(rows.schema_ref().fields(), fields, fields).map_err(|error| error.context(place))?;
        self.values(rows, fields, &|row| Ok(as_json(row))).map_err(|error| error.context(place))
    }

    /// Checks that data with the fields `found` can fill the columns `read`, which are among those
    /// `declared`, and says which of them it has.
    pub fn check(&self, found: &Fields, declared: &[Field], read: &[Field]) -> Result<Vec<ColumnPresence>> {
        let (mut column_presences, names) = (Vec::new(), names(found));
        for Field { name, ty } in read {
            let field = self.find(name, declared, &names).map(|at| found[at].data_type());
            column_presences.push(ColumnPresence::among(name.clone(), name, field.is_some(), &names));
            let fault = match field {
                Some(from) if self.keeps_meaning(from, &ty.kind, name, &mut column_presences) => continue,
                Some(from) => format!("the data has {from} where the table has {ty}"),
                None if !self.stored => format!("a batch has no such column, only: {}", names.join(", ")),
                None if ty.nullable => continue,
                None => "the data has no such column, and it is NOT NULL".to_owned(),
            };
            return Err(Error::failed(fault).context(format!("column '{name}'")));
        }
        Ok(column_presences)
    }

    /// Converts rows whose types have passed the [check](Self::check). `show` formats a bad row for its dead
    /// letter.
    pub fn values(
        &self,
        rows: &RecordBatch,
        fields: &[Field],
        show: &dyn Fn(&RecordBatch) -> Result<String>,
    ) -> Result<DecodedBatch> {
        if let Ok(batch) = self.all(rows, fields) {
            return Ok(batch.into());
        }
        // A slice would still hold the items of every row's arrays.
        let take = |some: &[u32]| take_record_batch(rows, &UInt32Array::from(some.to_vec()));
        let (mut origins, mut bad) = (Vec::new(), Vec::new());
        for run in Vec::from_iter(0..rows.num_rows() as u32).chunks(RUN) {
            if self.all(&take(run)?, fields).is_ok() {
                origins.extend(run);
                continue;
            }
            for &index in run {
                let row = take(&[index])?;
                match self.all(&row, fields) {
                    Ok(_) => origins.push(index),
                    Err(fault) => bad.push(BadRecord {
                        values: Some(show(&row)?),
                        ..BadRecord::nth(index as usize, fault)
                    }),
                }
            }
        }
        let batch = self.all(&take(&origins)?, fields)?;
        Ok(DecodedBatch { origins, bad_records: bad, ..batch.into() })
    }

    fn find(&self, name: &str, columns: &[Field], found: &[&str]) -> Option<usize> {
        matching_field(name, columns, found).filter(|&at| self.stored || found[at] == name)
    }

    fn all(&self, rows: &RecordBatch, fields: &[Field]) -> Result<Batch> {
        let names = names(rows.schema_ref().fields());
        let column = |Field { name, ty }: &Field| {
            let values = match self.find(name, fields, &names).map(|at| rows.column(at)) {
                None => Ok(new_null_array(&ty.arrow(), rows.num_rows())),
                Some(column) if !ty.nullable && column.logical_null_count() > 0 => {
                    Err("the data has a NULL, and the column is NOT NULL".to_owned())
                }
                Some(column) => reshape(column, &ArrowField::new(name, ty.arrow(), true), self.leaf)
                    .map_err(|error| format!("a value does not fit {ty}: {error}")),
            };
            values.map_err(|fault| Error::failed(format!("column '{name}': {fault}")))
        };
        Ok(Batch::new(fields.iter().map(column).collect::<Result<_>>()?, rows.num_rows()))
    }

    /// Whether Arrow's cast from one type to the other keeps the meaning of the values. Arrow would just as
    /// readily read a count as a time, or drop a fraction. The fields of rows that are nested in the column
    /// at `path` are added to `column_presences`.
    fn keeps_meaning(
        &self,
        from: &DataType,
        to: &Kind,
        path: &str,
        column_presences: &mut Vec<ColumnPresence>,
    ) -> bool {
        use DataType as D;
        let mut inner = |from: &DataType, to: &Kind| self.keeps_meaning(from, to, path, column_presences);
        let mut entries = |pair: &DataType, key: &Kind, value: &Kind| match pair {
            D::Struct(pair) => inner(pair[0].data_type(), key) && inner(pair[1].data_type(), value),
            _ => false,
        };
        match (from, to) {
            (D::Null, _)
            | (D::Boolean, Kind::Boolean)
            | (D::Date32 | D::Date64, Kind::Date)
            | (D::Time32(_) | D::Time64(_), Kind::Time(_))
            | (D::Duration(_), Kind::Millis)
            | (D::Interval(_), Kind::Months) => true,
            (D::Int32, Kind::Date | Kind::Time(_))
            | (D::Date32 | D::Time32(_), Kind::Int)
            | (D::Int64, Kind::Timestamp(_) | Kind::TimestampLtz(_))
            | (D::Timestamp(..) | D::Time64(_), Kind::BigInt)
            | (D::Binary, Kind::Char(_) | Kind::VarChar(_))
            | (D::Utf8, Kind::Binary(_) | Kind::VarBinary(_)) => self.stored,
            (D::Dictionary(_, values), _) => inner(values, to),
            (D::Timestamp(..), _) => to.is_timestamp(),
            (D::Utf8 | D::LargeUtf8 | D::Utf8View, _) => to.is_string(),
            (D::Binary | D::LargeBinary | D::BinaryView | D::FixedSizeBinary(_), _) => to.is_binary(),
            (D::List(item) | D::LargeList(item) | D::FixedSizeList(item, _), Kind::Array(element)) => {
                inner(item.data_type(), &element.kind)
            }
            (D::Map(pair, _), Kind::Map(key, value)) => entries(pair.data_type(), &key.kind, &value.kind),
            (D::Map(pair, _), Kind::Multiset(element)) => {
                entries(pair.data_type(), &element.kind, &Kind::Int)
            }
            (D::Struct(given), Kind::Row(fields)) => {
                let names = names(given);
                let same = |Field { name, ty }: &Field| {
                    let (path, found) = (format!("{path}.{name}"), self.find(name, fields, &names));
                    column_presences.push(ColumnPresence::among(path.clone(), name, found.is_some(), &names));
                    match found {
                        Some(at) => {
                            self.keeps_meaning(given[at].data_type(), &ty.kind, &path, column_presences)
                        }
                        None => self.stored && ty.nullable,
                    }
                };
                (self.stored || given.len() == fields.len()) && fields.iter().all(same)
            }
            (D::Decimal128(_, 0) | D::Decimal256(_, 0), _) => to.is_numeric(),
            _ => from.is_numeric() && to.is_numeric() && (from.is_integer() || !to.is_integer()),
        }
    }
}

/// Formats a batch's only row as a JSON object. Each value is a string, since the row's types are not the
/// table's.
pub(crate) fn as_json(rows: &RecordBatch) -> String {
    let value = |column: &ArrayRef| {
        column.is_valid(0).then(|| array_value_to_string(column, 0).unwrap_or_else(|error| error.to_string()))
    };
    let names = rows.schema_ref().fields().iter().map(|field| field.name().clone());
    serde_json::Value::from_iter(names.zip(rows.columns().iter().map(value))).to_string()
}

/// Rebuilds arrays, maps and rows in the shape of `to`. A row's missing field is NULL.
pub(crate) fn reshape(from: &ArrayRef, to: &ArrowField, leaf: LeafConverter) -> Result<ArrayRef, ArrowError> {
    let nulls = from.nulls().cloned();
    Ok(match (from.data_type(), to.data_type()) {
        (DataType::Struct(given), DataType::Struct(fields)) => {
            let (wanted, given) = (names(fields), names(given));
            let children = fields.iter().map(|field| match matching_field(field.name(), &wanted, &given) {
                Some(at) => reshape(from.as_struct().column(at), field, leaf),
                None => Ok(new_null_array(field.data_type(), from.len())),
            });
            let children = children.collect::<Result<_, _>>()?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), children, nulls, from.len())?)
        }
        (DataType::List(_), DataType::List(item)) => {
            let list = from.as_list::<i32>();
            let values = reshape(list.values(), item, leaf)?;
            Arc::new(ListArray::try_new(item.clone(), list.offsets().clone(), values, nulls)?)
        }
        (DataType::Map(..), DataType::Map(entry, _)) if let DataType::Struct(pair) = entry.data_type() => {
            let map = from.as_map();
            let both = vec![reshape(map.keys(), &pair[0], leaf)?, reshape(map.values(), &pair[1], leaf)?];
            let entries = StructArray::try_new(pair.clone(), both, None)?;
            Arc::new(MapArray::try_new(entry.clone(), map.offsets().clone(), entries, nulls, false)?)
        }
        _ => leaf(from, to)?,
    })
}
