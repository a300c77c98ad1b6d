//! Tests of the formats. This file holds the harness that they share, which frames, decodes and encodes
//! bytes without running a job.

use std::sync::Arc;

use arrow::array::BinaryArray;

use super::*;
use crate::config::{OptionValue, Options};
use crate::message::{Batch, DecodedBatch, RawBatch, RawContent, SplitInfo};
use crate::types::Kind;

mod avro;
mod changes;
mod containers;
mod detection;
mod examples;
mod framing;
mod parquet;
mod properties;
mod protobuf;
mod registry;
mod values;

/// A format and the fields of its records.
struct Table {
    format: Arc<dyn Format>,
    fields: Vec<Field>,
    columns: Vec<usize>,
    /// Whether it goes on after a bad record.
    ignores: bool,
}

/// What a file gave: each row as JSON after its change, and the bad records.
#[derive(Debug, Default, PartialEq)]
struct Outcome {
    rows: Vec<String>,
    bad: u64,
    first_bad: Option<String>,
}

/// The first bad record, with its place.
fn first_bad(raw: &RawBatch, decoded: &DecodedBatch) -> Option<Error> {
    decoded.bad_records.first().map(|bad| bad.error.clone().context(raw.describe_record(bad.at.start)))
}

/// `options` are `key=value`, without the format's name, and separated by spaces.
fn format(name: &str, options: &str) -> Result<Arc<dyn Format>> {
    let options: Options = (options.split(' ').filter_map(|option| option.split_once('=')))
        .map(|(key, text)| {
            (format!("{name}.{key}"), OptionValue { text: text.to_owned(), ..OptionValue::default() })
        })
        .collect();
    let mut reader = OptionReader::new(&options);
    let format = by_name(name, &mut reader, None, Zone::UTC, Path::new("src/format/tests"))?;
    reader.finish().map(|()| format)
}

/// Fields named `a`, `b`, and so on.
fn fields(kinds: &[Kind]) -> Vec<Field> {
    kinds.iter().zip('a'..).map(|(kind, name)| Field::new(name, kind.clone().nullable())).collect()
}

fn array(element: Kind) -> Kind {
    Kind::Array(Box::new(element.nullable()))
}

fn map(value: Kind) -> Kind {
    Kind::Map(Box::new(Kind::STRING.nullable()), Box::new(value.nullable()))
}

fn raw(first: u64, content: RawContent) -> RawBatch {
    RawBatch {
        next: Default::default(),
        split: Arc::new(SplitInfo::new("in".to_owned(), Vec::new())),
        first,
        content,
        size: 0,
    }
}

impl Table {
    fn new(name: &str, options: &str, kinds: &[Kind]) -> Self {
        Self {
            format: format(name, options).unwrap(),
            fields: fields(kinds),
            columns: (0..kinds.len()).collect(),
            ignores: options.contains("ignore-parse-errors=true"),
        }
    }

    fn decode(&self, content: RawContent) -> Result<Batch> {
        Ok(self.judge(self.format.decoder(&self.fields, &self.columns)?.as_mut(), &raw(1, content))?.batch)
    }

    fn judge(&self, decoder: &mut dyn Decoder, raw: &RawBatch) -> Result<DecodedBatch> {
        let decoded = decoder.decode(raw)?;
        first_bad(raw, &decoded).filter(|_| !self.ignores).map_or(Ok(decoded), Err)
    }

    fn spell(&self, batch: &Batch) -> Vec<String> {
        let rows = json_for_results(&project(&self.fields, &self.columns)).messages(batch).unwrap();
        let change = |row| if self.format.updating() { batch.change(row).to_string() } else { String::new() };
        (0..batch.len).map(|row| change(row) + str::from_utf8(rows.value(row)).unwrap()).collect()
    }

    /// Reads a file as a reader would that gets `step` more bytes at a time.
    fn read_by(&self, mut file: &[u8], step: usize) -> Result<Outcome, String> {
        let (mut framer, mut split) =
            (self.format.framer(&self.fields), SplitInfo::new("in".to_owned(), Vec::new()));
        let start = framer.detect_layout(file, true, &mut split).map_err(|e| e.to_string())?.unwrap();
        let split = Arc::new(split);
        let lines =
            |text: &[u8]| text.iter().filter(|&&byte| byte == split.detected.line_end()).count() as u64;
        let mut decoder = self.format.decoder(&self.fields, &self.columns).unwrap();
        let (mut outcome, mut line, mut held) = (Outcome::default(), 1 + lines(&file[..start]), 0usize);
        file = &file[start..];
        while !file.is_empty() {
            held = held.saturating_add(step);
            let cut = if held < file.len() { framer.cut(&file[..held]) } else { file.len() };
            let mut text = file[..cut].to_vec();
            if held >= file.len() {
                framer.finish(&mut text);
            }
            let raw = RawBatch { split: split.clone(), ..raw(line, RawContent::Text(text.into())) };
            let decoded = self.judge(decoder.as_mut(), &raw).map_err(|e| e.to_string())?;
            outcome.rows.extend(self.spell(&decoded.batch));
            outcome.bad += decoded.bad_records.len() as u64;
            outcome.first_bad =
                outcome.first_bad.or(first_bad(&raw, &decoded).map(|error| error.to_string()));
            line += lines(&file[..cut]);
            (file, held) = (&file[cut..], held - cut);
        }
        Ok(outcome)
    }

    fn read(&self, file: impl AsRef<[u8]>) -> Result<Outcome, String> {
        self.read_by(file.as_ref(), usize::MAX)
    }

    fn rows(&self, file: impl AsRef<[u8]>) -> String {
        self.read(file).unwrap().rows.join(" ")
    }

    fn receive(&self, messages: &[Option<&[u8]>]) -> Result<String, String> {
        let batch = self.decode(RawContent::Records(BinaryArray::from(messages.to_vec())));
        batch.map(|batch| self.spell(&batch).join(" ")).map_err(|error| error.to_string())
    }

    fn write(&self, batch: &Batch) -> Vec<u8> {
        self.format.encoder(&self.fields).unwrap().lines(batch).unwrap().value_data().to_vec()
    }

    /// Writes rows that are given as JSON.
    fn write_json(&self, rows: &str) -> String {
        let json = Self {
            format: format("json", "").unwrap(),
            fields: self.fields.clone(),
            columns: self.columns.clone(),
            ignores: false,
        };
        String::from_utf8(self.write(&json.decode(RawContent::Text(rows.to_owned().into())).unwrap()))
            .unwrap()
    }
}
