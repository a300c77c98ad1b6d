//! Writes changelog rows as Debezium or Canal envelopes. Each row becomes one envelope, which is either an
//! insert or a delete.

use super::Envelope;
use crate::error::{Error, Result};
use crate::format::encoder::{RecordEncoder, RowEncoder, RowWriter};
use crate::format::json::Json;
use crate::message::Batch;
use crate::text::JsonWriter;
use crate::types::Field;

pub(super) fn encoder(json: &Json, envelope: &Envelope, fields: &[Field]) -> Result<RecordEncoder> {
    let wrappers = match envelope {
        Envelope::Debezium(debezium) if let Some(option) = debezium.reading_option() => {
            return Err(Error::unsupported(format!("writing with '{option}'")));
        }
        Envelope::Debezium(_) if json.style.omit_nulls => {
            [(r#"{"before":"#, r#","op":"d"}"#), (r#"{"after":"#, r#","op":"c"}"#)]
        }
        Envelope::Debezium(_) => {
            [(r#"{"before":"#, r#","after":null,"op":"d"}"#), (r#"{"before":null,"after":"#, r#","op":"c"}"#)]
        }
        Envelope::Canal(_) => {
            [(r#"{"data":["#, r#"],"type":"DELETE"}"#), (r#"{"data":["#, r#"],"type":"INSERT"}"#)]
        }
    };
    Ok(RecordEncoder::new(EnvelopeEncoder { json: json.clone(), fields: fields.to_vec(), wrappers }))
}

/// Writes an update as Flink does: as a delete, and then an insert.
struct EnvelopeEncoder {
    json: Json,
    fields: Vec<Field>,
    /// The text before and after the row, first for a retraction and then for an addition.
    wrappers: [(&'static str, &'static str); 2],
}

impl RowEncoder for EnvelopeEncoder {
    fn writer<'a>(&'a self, batch: &'a Batch) -> RowWriter<'a> {
        let object = JsonWriter::object(&batch.columns, &self.fields, &self.json.style);
        Box::new(move |out, row| {
            let (before, after) = self.wrappers[usize::from(batch.change(row).adds())];
            out.extend_from_slice(before.as_bytes());
            object.write(out, row)?;
            out.extend_from_slice(after.as_bytes());
            Ok(())
        })
    }
}
