//! Bytes to rows, and back.
//!
//! Every text format is decoded by one loop, in `decoder`, which lists the bad records. A
//! format brings a parser, which reads one record straight into `column`s. Avro is read into the
//! same columns by a loop of its own. Parquet is decoded by its library, and then fitted to the table.

mod avro;
mod binary;
mod cdc;
mod column;
mod convert;
mod csv;
mod decoder;
mod encoder;
mod fast_path;
mod guess;
mod json;
mod lines;
mod parquet;
mod protobuf;
mod raw;
mod regional;
mod simd;
#[cfg(test)]
mod tests;
mod times;
mod units;

use std::path::Path;
use std::sync::Arc;

pub(crate) use csv::{CsvLayout, csv_for_results};
pub(crate) use encoder::RecordEncoder;
pub(crate) use guess::{InferredType, declared};
pub(crate) use json::json_for_results;

use crate::config::{OptionReader, Zone};
use crate::error::{Error, Result};
use crate::message::{Container, Decoder, Framer};
use crate::types::Field;

/// A format with its options settled. `fields` are always those that the records hold, in order.
pub(crate) trait Format: Send + Sync {
    fn name(&self) -> &'static str;

    /// Whether its records can stand for retractions, when read and when written.
    fn updating(&self) -> bool {
        false
    }

    /// Makes the framer of one file.
    fn framer(&self, _fields: &[Field]) -> Box<dyn Framer> {
        Box::new(lines::LineFramer::default())
    }

    fn holds_messages(&self) -> bool {
        true
    }

    /// How its files are laid out, unless they are records end to end. `columns` will be read.
    fn container(&self, _fields: &[Field], _columns: &[usize]) -> Result<Option<Arc<dyn Container>>> {
        Ok(None)
    }

    /// Makes a decoder of text and of messages, whose batches hold `columns`: distinct indices into
    /// `fields`, in any order. Fields that the format cannot hold are refused.
    fn decoder(&self, fields: &[Field], columns: &[usize]) -> Result<Box<dyn Decoder>>;

    /// A decoder of changes that are applied by a primary key, of which it decodes the `key` among its
    /// `columns`. It adds the columns of [`crate::message::change_event`].
    fn keyed_decoder(
        &self,
        _fields: &[Field],
        _columns: &[usize],
        _key: &[usize],
    ) -> Result<Box<dyn Decoder>> {
        Err(Error::internal(format!("the {} format holds no changes", self.name())))
    }

    /// Fields that the format cannot hold are refused.
    fn encoder(&self, fields: &[Field]) -> Result<RecordEncoder>;
}

/// Finds a format, and takes all of its options: those for reading and those for writing.
/// `subject` is what a schema is registered under, unless an option says so. `zone` is the session's.
/// `folder` is what a path in an option is relative to.
pub(crate) fn by_name(
    name: &str,
    options: &mut OptionReader,
    subject: Option<String>,
    zone: Zone,
    folder: &Path,
) -> Result<Arc<dyn Format>> {
    Ok(match name {
        "json" => Arc::new(json::Json::new(options, zone)?),
        "csv" => Arc::new(csv::Csv::new(options, zone)?),
        "raw" => Arc::new(raw::RawFormat::new(options)?),
        "debezium-json" => Arc::new(cdc::Cdc::debezium(options, zone)?),
        "canal-json" => Arc::new(cdc::Cdc::canal(options, zone)?),
        "avro" => Arc::new(avro::Avro::new(options)?),
        "avro-confluent" => Arc::new(avro::ConfluentAvro::new(options, subject)?),
        "parquet" => Arc::new(parquet::Parquet::new(options)?),
        "protobuf" => Arc::new(protobuf::Protobuf::new(options, folder)?),
        _ => {
            return Err(Error::unknown(
                "format",
                name,
                [
                    "json",
                    "csv",
                    "raw",
                    "debezium-json",
                    "canal-json",
                    "avro",
                    "avro-confluent",
                    "parquet",
                    "protobuf",
                ],
            ));
        }
    })
}

fn project(fields: &[Field], columns: &[usize]) -> Vec<Field> {
    columns.iter().map(|&column| fields[column].clone()).collect()
}

fn cannot_hold(format: &str, field: &Field) -> Error {
    Error::invalid(format!(
        "the {format} format cannot hold column '{}' of type {}",
        field.name, field.ty.kind
    ))
}
