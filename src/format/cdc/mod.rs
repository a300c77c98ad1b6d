//! `debezium-json` and `canal-json`: a database's changes, each in an envelope of JSON.
//!
//! An envelope is decoded like any other row. The changes are then picked from its two images, the
//! new row and the old one.

mod canal;
mod changes;
mod debezium;
mod placeholder;
mod schema;
mod write;

use self::canal::Canal;
use self::debezium::Debezium;
use super::encoder::RecordEncoder;
use super::json::Json;
use super::{Format, project};
use crate::config::{OptionReader, Zone};
use crate::error::{Error, Result};
use crate::message::{Decoder, Framer};
use crate::types::Field;

pub(super) struct Cdc {
    json: Json,
    envelope: Envelope,
}

enum Envelope {
    Debezium(Debezium),
    Canal(Canal),
}

impl Cdc {
    pub fn debezium(options: &mut OptionReader, zone: Zone) -> Result<Self> {
        let envelope = Envelope::Debezium(Debezium::new(options)?);
        Ok(Self { json: Json::named("debezium-json", options, zone)?, envelope })
    }

    pub fn canal(options: &mut OptionReader, zone: Zone) -> Result<Self> {
        let envelope = Envelope::Canal(Canal::new(options)?);
        Ok(Self { json: Json::named("canal-json", options, zone)?, envelope })
    }

    fn read(&self, fields: &[Field], columns: &[usize], key: Option<&[usize]>) -> Result<Box<dyn Decoder>> {
        let row = project(fields, columns);
        self.json.check(&row)?;
        match &self.envelope {
            Envelope::Debezium(debezium) => {
                debezium.check(fields)?;
                Ok(debezium.decoder(&self.json, &row, key))
            }
            Envelope::Canal(canal) => Ok(canal.decoder(&self.json, &row, key)),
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

    fn encoder(&self, fields: &[Field]) -> Result<RecordEncoder> {
        self.json.check(fields)?;
        self.json.times.check_writable()?;
        write::encoder(&self.json, &self.envelope, fields)
    }
}

/// A change stream cannot say which rows a `TRUNCATE` has removed, so it is a bad record.
fn truncated() -> Error {
    Error::failed("the table was truncated, and the event does not say which rows that removed")
        .hint("start the job afresh, from a snapshot that was taken after the TRUNCATE")
}
