//! The `protobuf` format, in which each message of a broker is one Protocol Buffers message, with no framing
//! around it. It cannot be used for files.
//!
//! Flink loads a generated Java class, and this format reads the schema from a file instead. `schema` finds
//! the message type in a `.proto` file or a descriptor set. `binding` matches its fields with the table's
//! columns once, so that a column of the wrong type is rejected before the job starts. `read` and `write`
//! then convert between the `wire` format and the columns, without building an object for each message.

mod binding;
mod read;
mod schema;
mod wire;
mod write;

use std::path::Path;
use std::sync::Arc;

use binding::{Direction, MessageBinding};
use prost_reflect::{MessageDescriptor, Syntax};
use read::{Defaults, MessageReader};
use write::ProtobufEncoder;

use super::decoder::RecordDecoder;
use super::{Format, RecordEncoder, project};
use crate::config::{ConfigValue, OptionReader};
use crate::error::{Error, Result};
use crate::message::{Container, Decoder};
use crate::types::Field;

/// The parsed options of the `protobuf` format.
pub(super) struct Protobuf {
    /// The message type, or the error that no schema file was named. That error is deferred, so that a table
    /// of files is first told that it cannot use this format at all.
    message: Result<MessageDescriptor>,
    read_default_values: bool,
    null_string: String,
}

impl Protobuf {
    /// Reads the options and loads the schema, whose path is relative to `folder`.
    pub fn new(options: &mut OptionReader, folder: &Path) -> Result<Self> {
        const CLASS: &str = "protobuf.message-class-name";
        const FILE: &str = "protobuf.schema-file";
        let message = match options.require_with(FILE, |path| Ok(folder.join(path))) {
            Ok(path) => {
                let pool = options.require_with(FILE, |_| schema::load(&path))?;
                Ok(options.require_with(CLASS, |name| schema::find_message(&pool, name))?)
            }
            Err(missing) => {
                let name = options.require_with(CLASS, String::parse)?;
                Err(missing.hint(format!(
                    "Java classes are not loaded, so set it to the .proto file or the descriptor set that defines {name}"
                )))
            }
        };
        Ok(Self {
            message,
            read_default_values: options.get("protobuf.read-default-values")?.unwrap_or(false),
            null_string: options.get("protobuf.write-null-string-literal")?.unwrap_or_default(),
        })
    }

    fn bind(&self, fields: &[Field], direction: Direction) -> Result<MessageBinding> {
        MessageBinding::bind(self.message.clone()?, fields, "", direction)
    }
}

impl Format for Protobuf {
    fn name(&self) -> &'static str {
        "protobuf"
    }

    fn container(&self, _: &[Field], _: &[usize]) -> Result<Option<Arc<dyn Container>>> {
        Err(Error::invalid("the protobuf format holds messages, not files")
            .hint("use it with Kafka, and 'avro' or 'parquet' for files"))
    }

    fn decoder(&self, fields: &[Field], columns: &[usize]) -> Result<Box<dyn Decoder>> {
        // A column that does not suit the message is refused even if this query does not read it.
        self.bind(fields, Direction::Read)?;
        let fields = project(fields, columns);
        let message = self.bind(&fields, Direction::Read)?;
        let defaults = match message.descriptor.parent_file().syntax() {
            _ if self.read_default_values => Defaults::All,
            Syntax::Proto3 => Defaults::Scalars,
            Syntax::Proto2 => Defaults::None,
        };
        Ok(RecordDecoder::boxed(MessageReader::new(&message, defaults), fields, false, &Default::default()))
    }

    fn encoder(&self, fields: &[Field]) -> Result<RecordEncoder> {
        let message = self.bind(fields, Direction::Write)?;
        Ok(RecordEncoder::new(ProtobufEncoder { message, null_string: self.null_string.clone() }))
    }
}
