//! Converts between the values of `PARTITIONED BY` columns and folder names such as
//! `day=2024-05-01/region=eu`. Both the source and the sink use it.

use std::borrow::Cow;
use std::fmt::Write;
use std::path::Path;

use arrow::array::{Array, ArrayRef, StringArray, StringBuilder};
use percent_encoding::percent_decode_str;

use crate::config::{OptionReader, Zone};
use crate::connector::{TableDeclaration, cast_to_string};
use crate::error::{Error, Result};
use crate::function::{Evaluator, Expr};
use crate::message::Batch;
use crate::types::Field;

/// A table's partition columns, and how their values are written in folder names.
#[derive(Clone)]
pub(super) struct Partitioning {
    keys: Vec<(usize, Field)>,
    /// The text that stands for NULL and for the empty string.
    default_name: String,
    zone: Zone,
}

impl Partitioning {
    pub fn new(table: &TableDeclaration, options: &mut OptionReader) -> Result<Self> {
        Ok(Self {
            keys: table.partition_keys.iter().map(|&key| (key, table.fields[key].clone())).collect(),
            default_name: options
                .get("partition.default-name")?
                .unwrap_or("__DEFAULT_PARTITION__".to_owned()),
            zone: table.config.zone,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// How many folders lie between the table's and a file.
    pub fn depth(&self) -> usize {
        self.keys.len()
    }

    /// Reads a column's value from the names of the folders above `file`. `None` is NULL.
    pub fn value(&self, file: &Path, column: &str) -> Result<Option<String>> {
        let mut pairs = file.iter().rev().skip(1).filter_map(|name| name.to_str()?.split_once('='));
        let (_, value) = pairs.find(|(key, _)| unescape(key) == column).ok_or_else(|| {
            Error::failed(format!("'{}' is in no folder named '{column}=...'", file.display()))
                .hint("each file of a partitioned table needs a folder for each partition column")
        })?;
        Ok(Some(unescape(value).into_owned()).filter(|value| *value != self.default_name))
    }

    /// The keys and values in the names of a partition's folders, from the outermost on.
    pub fn values(folder: &Path) -> Vec<(String, String)> {
        let pairs = folder.iter().filter_map(|name| name.to_str()?.split_once('='));
        pairs.map(|(key, value)| (unescape(key).into_owned(), unescape(value).into_owned())).collect()
    }

    /// The folder of each row, relative to the table's.
    pub fn folders(&self, rows: &Batch) -> Result<StringArray> {
        self.format_folders(self.keys.iter().map(|(key, _)| &rows.columns[*key]), rows.len)
    }

    /// The folder of the partition whose keys have these constant values.
    pub fn folder(&self, values: &[Expr]) -> Result<String> {
        let columns = Evaluator::new(values)?.evaluate(&Batch::new(Vec::new(), 1))?;
        Ok(self.format_folders(columns.iter(), 1)?.value(0).to_owned())
    }

    fn format_folders<'a>(
        &self,
        keys: impl Iterator<Item = &'a ArrayRef>,
        len: usize,
    ) -> Result<StringArray> {
        let to_text =
            |(column, (_, field)): (_, &(usize, Field))| cast_to_string(column, &field.ty, self.zone);
        let columns = keys.zip(&self.keys).map(to_text).collect::<Result<Vec<_>>>()?;
        let mut out = StringBuilder::new();
        for row in 0..len {
            for ((_, field), column) in self.keys.iter().zip(&columns) {
                let given = column.is_valid(row) && !column.value(row).is_empty();
                escape(&field.name, '=', &mut out);
                escape(if given { column.value(row) } else { &self.default_name }, '/', &mut out);
            }
            out.append_value("");
        }
        Ok(out.finish())
    }
}

fn unescape(text: &str) -> Cow<'_, str> {
    percent_decode_str(text).decode_utf8_lossy()
}

/// Appends `text`, escaped as in Hive and Flink, and then `end`. Separators are escaped and every folder name
/// holds a `=`, so no value can lead out of the table's folder.
fn escape(text: &str, end: char, out: &mut StringBuilder) {
    // Writing to a builder cannot fail.
    for c in text.chars() {
        let special = c.is_ascii_control() || "\"#%'*/:=?\\{}[]^".contains(c);
        let _ = if special { write!(out, "%{:02X}", c as u32) } else { out.write_char(c) };
    }
    let _ = out.write_char(end);
}
