//! `evenkeel infer`, which prints a `CREATE TABLE` statement for existing files.
//!
//! Parquet and Avro files declare their schema. CSV and JSON files are read in full, in the same way as a job
//! would read them, because a type that fits a sample could still fail on the last line.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::AsArray;
use bytes::Bytes;
use futures::executor::block_on_stream;

use super::warn;
use crate::config::{ConfigValue, OptionValue, S3Access, StorageAddress, TableConfig};
use crate::error::{Error, Result};
use crate::format::{CsvLayout, InferredType, declared};
use crate::message::{DecodedBatch, RawBatch, RawContent};
use crate::storage::FileLocation;
use crate::table::{ColumnDefinition, ColumnOrigin, TableDefinition, TableSource};
use crate::types::{Field, Kind, Type};

#[derive(clap::Args)]
pub(super) struct InferArgs {
    /// A file, a folder or a glob of CSV, JSON, Parquet or Avro. For s3://, set the AWS_* variables
    path: PathBuf,
    /// The encoding of text that is neither UTF-8 nor UTF-16, such as windows-1252
    #[arg(long, value_name = "NAME")]
    charset: Option<String>,
}

/// The table definition that is being inferred.
#[derive(Clone)]
struct InferredTable {
    name: String,
    fields: Vec<Field>,
    options: Vec<(String, String)>,
}

/// Returns the `CREATE TABLE` statement for the files that `args` names.
pub(super) fn infer(args: &InferArgs) -> Result<String> {
    let address = StorageAddress::parse(&args.path.to_string_lossy())?;
    let mut place = FileLocation::new(&address, Path::new(""), S3Access::default());
    place.path = std::path::absolute(&place.path).map_err(|error| Error::invalid(error.to_string()))?;
    let (path, text) = (&place.path, &place.name());
    if args.path.to_str().and(path.to_str()).is_none() {
        return Err(Error::invalid("a path that is not UTF-8 cannot stand in SQL"));
    }
    let base = InferredTable { name: table_name(path), fields: vec![string("line")], options: Vec::new() };
    let mut base = base.with("connector", "filesystem").with("path", text);
    if let Some(charset) = &args.charset {
        base = base.with("source.charset", charset);
    }

    let splits = base.with("format", "json").source()?.splits(&Default::default())?.initial;
    if splits.iter().any(|split| split.size.is_none()) {
        return Err(Error::invalid("a pipe can be read only once").hint("save it to a file"));
    }
    let files: Vec<&str> =
        splits.iter().filter(|split| split.size > Some(0)).map(|split| &*split.id).collect();
    let declared = files.first().and_then(|id| {
        // A split's id is either the file's name, or its path below the folder that the table's path or glob
        // starts from.
        let mut candidates = path
            .ancestors()
            .map(|folder| place.join(format!("{}/{id}", folder.to_string_lossy().trim_end_matches('/'))));
        let (file, first) = candidates.find_map(|first| Some((first.open().ok()?, first)))?;
        Some(declared(file).map_err(|error| error.context(first.name())))
    });
    let mut draft = match declared.transpose()?.flatten() {
        Some((format, mut fields)) => {
            for unsupported in fields.extract_if(.., |field| field.ty.kind == Kind::Null) {
                warn(&format!("column '{}' is left out, since SQL has no type for it", unsupported.name));
            }
            let mut draft = InferredTable { fields, ..base.with("format", format) };
            if format == "parquet" {
                widen_timestamp_range(&mut draft);
            }
            draft
        }
        None => text_table(&base)?,
    };
    if draft.fields.is_empty() {
        return Err(Error::failed(format!("found no record in '{text}'")));
    }
    let mut keys = partition_keys(&files);
    if keys.iter().any(|key| draft.fields.iter().any(|field| field.name == *key)) {
        keys.clear();
    }
    draft.fields.extend(keys.iter().map(|key| string(key)));
    Ok(draft.sql(&keys))
}

/// Declares a timestamp column in microseconds if its values do not fit in nanoseconds. Parquet's INT96 can
/// hold such years, like the 9999 that often stands for "never".
fn widen_timestamp_range(draft: &mut InferredTable) {
    let mut fields = std::mem::take(&mut draft.fields);
    for field in &mut fields {
        let coarse = in_microseconds(&field.ty);
        if coarse == field.ty {
            continue;
        }
        let mut has_bad = false;
        // An unreadable file is ignored here, and left for the job to report.
        _ = InferredTable { fields: vec![field.clone()], ..draft.clone() }.decode(|_, decoded| {
            has_bad |= !decoded.bad_records.is_empty();
            Ok(())
        });
        if has_bad {
            warn(&format!(
                "column '{}' has years that nanoseconds do not reach, so it keeps microseconds",
                field.name
            ));
            field.ty = coarse;
        }
    }
    draft.fields = fields;
}

fn in_microseconds(ty: &Type) -> Type {
    let inner = |ty: &Type| Box::new(in_microseconds(ty));
    let kind = match &ty.kind {
        Kind::Timestamp(9) => Kind::Timestamp(6),
        Kind::TimestampLtz(9) => Kind::TimestampLtz(6),
        Kind::Array(element) => Kind::Array(inner(element)),
        Kind::Map(key, value) => Kind::Map(inner(key), inner(value)),
        Kind::Row(fields) => Kind::Row(
            fields.iter().map(|field| Field::new(&field.name, in_microseconds(&field.ty))).collect(),
        ),
        other => other.clone(),
    };
    Type { kind, nullable: ty.nullable }
}

fn string(name: &str) -> Field {
    Field::new(name, Kind::STRING.nullable())
}

/// Derives a table name from the last component of the path that is not a glob.
fn table_name(path: &Path) -> String {
    let name = path.iter().rev().filter_map(|name| name.to_str()).find(|name| !name.contains(['*', '?']));
    let words =
        name.unwrap_or_default().split('.').next().unwrap_or_default().split(|c: char| !c.is_alphanumeric());
    let name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_");
    if name.is_empty() { "t".to_owned() } else { name }
}

/// Returns the keys of the `key=value` folders, if all files have the same ones.
fn partition_keys<'a>(files: &[&'a str]) -> Vec<&'a str> {
    let keys = |file: &&'a str| -> Vec<&str> {
        let folders = file.rsplit_once('/').map_or("", |(folders, _)| folders).split('/');
        folders.filter_map(|folder| Some(folder.split_once('=')?.0)).filter(|key| !key.is_empty()).collect()
    };
    files.first().map(keys).filter(|first| files.iter().all(|file| keys(file) == *first)).unwrap_or_default()
}

fn text_table(base: &InferredTable) -> Result<InferredTable> {
    let json = base.with("format", "json");
    let start = json.first_text()?.map(|(text, _)| text).unwrap_or_default();
    let is_json = match start.trim_ascii_start() {
        [b'[', rest @ ..] => matches!(rest.trim_ascii_start(), [] | [b'{' | b']', ..]),
        other => other.starts_with(b"{"),
    };
    let (draft, format) = if is_json { (json_table(json)?, "json") } else { (csv_table(base)?, "csv") };
    if draft.fields.is_empty() {
        return Ok(draft);
    }
    let mut first_bad = None;
    draft.decode(|raw, decoded| {
        if let RawContent::Text(text) = &raw.content
            && let Err(fault) = str::from_utf8(text)
        {
            let error =
                Error::failed("the text is not UTF-8").context(raw.describe_record(fault.valid_up_to()));
            return Err(error.hint("name its encoding, as in --charset windows-1252"));
        }
        first_bad = first_bad.take().or_else(|| {
            decoded
                .bad_records
                .first()
                .map(|bad| format!("{}: {}", raw.describe_record(bad.at.start), bad.error.parts().0))
        });
        Ok(())
    })?;
    let Some(first_bad) = first_bad else { return Ok(draft) };
    warn(&format!("the table skips bad records, such as {first_bad}"));
    Ok(draft.with(&format!("{format}.ignore-parse-errors"), "true"))
}

fn json_table(draft: InferredTable) -> Result<InferredTable> {
    let mut row = InferredType::Unknown;
    for raw in draft.source().and_then(|source| raw_batches(&source))? {
        if let RawBatch { content: RawContent::Text(text), split, .. } = raw? {
            row.add_json(&text, &split.detected);
        }
    }
    let fields = if let Kind::Row(fields) = row.kind(false) { fields } else { Vec::new() };
    Ok(InferredTable { fields, ..draft })
}

fn csv_table(base: &InferredTable) -> Result<InferredTable> {
    let mut draft = base.with("format", "csv");
    let Some((text, raw)) = draft.with("csv.header", "none").first_text()? else {
        return Ok(InferredTable { fields: Vec::new(), ..draft });
    };
    let CsvLayout { names, delimiter, header } = CsvLayout::guess(&text, &raw.split.detected);
    draft.fields = names.iter().map(|name| string(name)).collect();
    if names.is_empty() {
        return Ok(draft);
    }
    // If a header names the columns, each file may have its own delimiter, so none is declared.
    if header != "auto" {
        draft = draft.with("csv.header", header).with("csv.field-delimiter", &delimiter.replace('\t', "\\t"));
    }
    let mut guesses = vec![InferredType::Unknown; names.len()];
    draft.decode(|_, decoded| {
        for (guess, cells) in guesses.iter_mut().zip(&decoded.batch.columns) {
            cells.as_string::<i32>().iter().flatten().for_each(|cell| guess.add_cell(cell));
        }
        Ok(())
    })?;
    let points = guesses.contains(&InferredType::Scalar(Kind::Double));
    let commas = guesses.contains(&InferredType::Commas(true)) && !points;
    draft.fields.iter_mut().zip(&guesses).for_each(|(field, guess)| field.ty.kind = guess.kind(commas));
    if header != "none" && draft.fields.iter().all(|field| field.ty.kind.is_string()) {
        warn("the first row is taken for a header; if it is data, set 'csv.header' = 'none'");
    }
    // Flink would read an empty cell in a boolean column as FALSE.
    if guesses.contains(&InferredType::Scalar(Kind::Boolean)) {
        draft = draft.with("csv.empty-string-as-null", "true");
    }
    // In a file delimited by semicolons, `1.234` is read only if the decimal separator is declared.
    let point = commas.then_some(",").or((points && delimiter == ";").then_some("."));
    Ok(point.into_iter().fold(draft, |draft, point| draft.with("csv.decimal-separator", point)))
}

fn raw_batches(source: &TableSource) -> Result<impl Iterator<Item = Result<RawBatch>> + use<>> {
    Ok(source
        .splits(&Default::default())?
        .initial
        .into_iter()
        .flat_map(|split| block_on_stream(split.batches)))
}

impl InferredTable {
    fn with(&self, key: &str, value: &str) -> Self {
        let mut draft = self.clone();
        draft.options.push((key.to_owned(), value.to_owned()));
        draft
    }

    fn source(&self) -> Result<TableSource> {
        let column = |Field { name, ty }| ColumnDefinition { name, ty, origin: ColumnOrigin::Physical };
        let option = |(key, text)| (key, OptionValue { text, ..OptionValue::default() });
        let table = TableDefinition {
            name: self.name.clone(),
            span: Default::default(),
            columns: self.fields.iter().cloned().map(column).collect(),
            watermark: None,
            primary_key: Vec::new(),
            partition_keys: Vec::new(),
            options: self.options.iter().cloned().map(option).collect(),
            folder: PathBuf::new(),
            streams: None,
        };
        TableSource::new(&Arc::new(table), &Vec::from_iter(0..self.fields.len()), &TableConfig::default())
    }

    /// Returns the first raw batch that is not blank, together with its text.
    fn first_text(&self) -> Result<Option<(Bytes, RawBatch)>> {
        let text = |raw: RawBatch| match &raw.content {
            RawContent::Text(text) if !text.trim_ascii().is_empty() => Some((text.clone(), raw)),
            _ => None,
        };
        raw_batches(&self.source()?)?.find_map(|raw| raw.map(text).transpose()).transpose()
    }

    fn decode(&self, mut take: impl FnMut(&RawBatch, DecodedBatch) -> Result<()>) -> Result<()> {
        let source = self.source()?;
        let mut decoder = source.decoder()?;
        raw_batches(&source)?.try_for_each(|raw| raw.and_then(|raw| take(&raw, decoder.decode(&raw)?)))
    }

    fn sql(&self, partition_keys: &[&str]) -> String {
        let name = |name: &str| format!("`{}`", name.replace('`', "``"));
        let columns = self.fields.iter().map(|field| format!("  {} {}", name(&field.name), field.ty));
        let options =
            self.options.iter().map(|(key, value)| format!("  '{key}' = '{}'", value.replace('\'', "''")));
        let keys = Vec::from_iter(partition_keys.iter().map(|key| name(key))).join(", ");
        format!(
            "CREATE TABLE {} (\n{}\n){} WITH (\n{}\n);\n",
            name(&self.name),
            Vec::from_iter(columns).join(",\n"),
            if keys.is_empty() { keys } else { format!(" PARTITIONED BY ({keys})") },
            Vec::from_iter(options).join(",\n")
        )
    }
}
