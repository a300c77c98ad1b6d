//! The `avro` format: container files, and bare messages whose schema is the table's.
//!
//! A writer's schema is parsed into `types`, and `resolve` matches those with the table's columns once.
//! The plan that results reads each `value` straight into its column. Writing is left to `arrow-avro`.

mod confluent;
mod container;
mod infer;
mod meaning;
mod read;
mod registry;
mod resolve;
mod scalar;
mod schema;
mod types;
mod value;
mod wire;
mod write;

use std::io::BufRead;
use std::sync::Arc;

use bytes::Bytes;
pub(super) use confluent::Confluent;
use container::{Blocks, CODECS, Codec, Header};
use read::RowBuilder;
use resolve::{Resolved, Target};
use types::Types;
use write::Rows;

use super::{Encoder, Format, project};
use crate::config::{OptionReader, choose};
use crate::error::{Error, Result};
use crate::message::{Container, Content, Decoded, Decoder, Raw};
use crate::types::Field;

pub(super) struct Avro {
    codec: Codec,
    /// Whether `TIMESTAMP` is written as an instant.
    legacy: bool,
}

impl Avro {
    pub fn new(options: &mut OptionReader) -> Result<Self> {
        options.get_with("avro.encoding", |text| {
            match choose("encoding", text, &[("binary", true), ("json", false)])? {
                true => Ok(()),
                false => Err(Error::unsupported("Avro's JSON encoding").hint("use 'binary'")),
            }
        })?;
        let codec = options.get_with("avro.codec", |text| choose("codec", text, &CODECS))?;
        let legacy = options.get("avro.timestamp_mapping.legacy")?.unwrap_or(true);
        Ok(Self { codec: codec.unwrap_or(Codec::Snappy), legacy })
    }
}

impl Format for Avro {
    fn name(&self) -> &'static str {
        "avro"
    }

    fn container(&self, fields: &[Field], _: &[usize]) -> Result<Option<Arc<dyn Container>>> {
        let schema = schema::derive(fields, self.legacy)?.to_string();
        Ok(Some(Arc::new(Blocks { schema, codec: self.codec, encoder: self.encoder(fields)? })))
    }

    fn decoder(&self, fields: &[Field], columns: &[usize]) -> Result<Box<dyn Decoder>> {
        let target = Target { declared: fields.to_vec(), read: project(fields, columns), schema: None };
        let messages = target.resolve_schema(&schema::derive(fields, self.legacy)?)?;
        Ok(Box::new(AvroDecoder { rows: RowBuilder::new(&target.read), target, messages, file: None }))
    }

    fn encoder(&self, fields: &[Field]) -> Result<Encoder> {
        Ok(Encoder::new(Rows::new(schema::derive(fields, self.legacy)?, fields, None)?))
    }
}

struct AvroDecoder {
    target: Target,
    rows: RowBuilder,
    /// The table's own schema, which messages have.
    messages: Resolved,
    /// The last header that was met, and what it says.
    file: Option<(Bytes, Codec, Resolved)>,
}

impl AvroDecoder {
    fn blocks(&mut self, raw: &Raw, header: &Bytes, blocks: &[u8]) -> Result<Decoded> {
        let (_, codec, schema) = match self.file.take() {
            Some(file) if file.0 == header => self.file.insert(file),
            _ => {
                let place = |error: Error| error.within(format!("{}, header", raw.split.name));
                let Header { schema, codec, .. } = Header::read(&header[..]).map_err(place)?;
                let schema = schema::parse(&schema).and_then(|schema| self.target.resolve_schema(&schema));
                self.file.insert((header.clone(), codec, schema.map_err(place)?))
            }
        };
        self.rows.meet(schema);
        self.rows.build(|rows| container::unpack(raw, blocks, *codec, schema, rows))
    }
}

impl Decoder for AvroDecoder {
    fn decode(&mut self, raw: &Raw) -> Result<Decoded> {
        if let Content::Blocks { header, blocks } = &raw.content {
            return self.blocks(raw, header, blocks);
        }
        let messages = raw.records().ok_or_else(|| Error::internal("Avro was given no records"))?;
        self.rows.build(|rows| {
            for (index, message) in messages.iter().enumerate() {
                message.into_iter().for_each(|message| rows.add_message(index, &self.messages, message));
            }
            Ok(())
        })
    }
}

/// The columns that a container file declares.
pub(super) fn declared(file: impl BufRead) -> Result<Vec<Field>> {
    let mut types = Types::default();
    let root = types.add(&schema::parse(&Header::read(file)?.schema)?)?;
    infer::columns(&types, root)
}
