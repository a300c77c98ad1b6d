//! The formats `debezium-json` and `canal-json`, which carry a database's changes (change data capture).
//!
//! Each record is a JSON envelope with an operation and up to two images of a row, the new one and the old
//! one. The envelope is first decoded like any other JSON row. `debezium` or `canal` then decides which
//! changelog rows it stands for, and `changes` builds the batch from the images. A record that fails gives no
//! change at all, so an update is never applied by half.
//!
//! `schema` finds the units of Debezium's times and decimals, `placeholder` recognises the values that
//! Debezium left out, and `write` is the encoder.

mod canal;
mod changes;
mod debezium;
mod placeholder;
mod schema;
mod write;

use std::sync::Arc;

use self::canal::Canal;
use self::changes::ChangeBuilder;
use self::debezium::Debezium;
use super::encoder::RecordEncoder;
use super::json::Json;
use super::{Format, project};
use crate::config::{OptionReader, Zone};
use crate::error::{Error, Result};
use crate::message::{Decoder, Framer};
use crate::types::Field;

/// A change format: the options of JSON, and those of one kind of envelope.
pub(super) struct Cdc {
    json: Json,
    envelope: Envelope,
    /// See [`Format::after_upgrade`].
    upgraded_table: Option<String>,
}

#[derive(Clone)]
enum Envelope {
    Debezium(Debezium),
    Canal(Canal),
}

impl Cdc {
    pub fn debezium(options: &mut OptionReader, zone: Zone) -> Result<Self> {
        let envelope = Envelope::Debezium(Debezium::new(options)?);
        Ok(Self { json: Json::named("debezium-json", options, zone)?, envelope, upgraded_table: None })
    }

    pub fn canal(options: &mut OptionReader, zone: Zone) -> Result<Self> {
        let envelope = Envelope::Canal(Canal::new(options)?);
        Ok(Self { json: Json::named("canal-json", options, zone)?, envelope, upgraded_table: None })
    }

    fn read(&self, fields: &[Field], columns: &[usize], key: Option<&[usize]>) -> Result<Box<dyn Decoder>> {
        let row = project(fields, columns);
        self.json.check(&row)?;
        let changes = ChangeBuilder::new(key, self.upgraded_table.clone());
        match &self.envelope {
            Envelope::Debezium(debezium) => {
                debezium.check(fields)?;
                Ok(debezium.decoder(&self.json, &row, changes))
            }
            Envelope::Canal(canal) => Ok(canal.decoder(&self.json, &row, changes)),
        }
    }
}

impl Format for Cdc {
    fn name(&self) -> &'static str {
        self.json.name
    }

    fn updating(&self) -> bool {
        true
    }

    fn framer(&self, fields: &[Field]) -> Box<dyn Framer> {
        self.json.framer(fields)
    }

    fn decoder(&self, fields: &[Field], columns: &[usize]) -> Result<Box<dyn Decoder>> {
        self.read(fields, columns, None)
    }

    fn keyed_decoder(&self, fields: &[Field], columns: &[usize], key: &[usize]) -> Result<Box<dyn Decoder>> {
        self.read(fields, columns, Some(key))
    }

    fn after_upgrade(&self, table: &str) -> Option<Arc<dyn Format>> {
        let (json, envelope) = (self.json.clone(), self.envelope.clone());
        Some(Arc::new(Self { json, envelope, upgraded_table: Some(table.to_owned()) }))
    }

    fn placeholder(&self) -> Option<&[u8]> {
        match &self.envelope {
            Envelope::Debezium(debezium) => Some(&debezium.placeholder.bytes),
            Envelope::Canal(_) => None,
        }
    }

    fn encoder(&self, fields: &[Field]) -> Result<RecordEncoder> {
        self.json.check(fields)?;
        self.json.times.check_writable()?;
        write::encoder(&self.json, &self.envelope, fields)
    }
}

/// Returns the error for a `TRUNCATE`. The event does not say which rows it removed, so it is a bad record.
fn truncated() -> Error {
    Error::failed("the table was truncated, and the event does not say which rows that removed")
        .hint("start the job afresh, from a snapshot that was taken after the TRUNCATE")
}
