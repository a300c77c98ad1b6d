//! Reads the options that say which columns a table's message keys hold, and in what format. It also checks
//! that the primary key suits the connector and the value format.

use std::sync::Arc;

use super::TableDefinition;
use crate::config::{OptionReader, Zone, choose};
use crate::connector::KeyRequirement;
use crate::error::{Error, Result};
use crate::format::Format;
use crate::types::Field;

/// The columns and the format of a table's message keys.
pub(super) struct MessageKey {
    pub format: Arc<dyn Format>,
    /// The key's columns, as indices into the table, in the key's order.
    pub columns: Vec<usize>,
    /// The same columns as the format sees them, without `key.fields-prefix`.
    pub fields: Vec<Field>,
    /// Whether the key is the primary key of an `upsert-kafka` table.
    pub upsert: bool,
}

impl MessageKey {
    /// Returns `None` if the messages have no key. Removes the columns that only the key holds from
    /// `recorded`, the columns of the value.
    pub fn new(
        table: &TableDefinition,
        keying: KeyRequirement,
        value: &dyn Format,
        recorded: &mut Vec<usize>,
        options: &mut OptionReader,
        zone: Zone,
    ) -> Result<Option<Self>> {
        let upsert = keying == KeyRequirement::Upsert;
        match (upsert, table.primary_key.is_empty(), value.updating()) {
            (true, true, _) => return Err(Error::invalid("'upsert-kafka' needs a PRIMARY KEY")),
            (true, _, true) => {
                return Err(Error::unsupported(format!("'upsert-kafka' with '{}' values", value.name())));
            }
            (false, false, false) => {
                return Err(Error::invalid(format!("the {} format cannot keep a PRIMARY KEY", value.name()))
                    .hint("use 'upsert-kafka', or remove the key"));
            }
            _ => {}
        }
        let column = |name: &str| {
            let names = || recorded.iter().map(|&column| &table.columns[column].name);
            let position = names().position(|other| other == name.trim());
            Ok(recorded[position.ok_or_else(|| Error::unknown("physical column", name, names()))?])
        };
        let columns: Option<Vec<usize>> = match upsert {
            true => Some(table.primary_key.clone()),
            false => options.get_with("key.fields", |names| names.split(';').map(column).collect())?,
        };
        let prefix: String = options.get("key.fields-prefix")?.unwrap_or_default();
        let include = |text: &str| choose("choice", text, &[("ALL", true), ("EXCEPT_KEY", false)]);
        let in_value = options.get_with("value.fields-include", include)?.unwrap_or(true);
        if in_value && !prefix.is_empty() {
            return Err(Error::invalid("'key.fields-prefix' needs 'value.fields-include' = 'EXCEPT_KEY'"));
        }
        let columns = match columns {
            Some(columns) => columns,
            None if table.options.contains_key("key.format") => {
                return Err(Error::invalid("the option 'key.fields' is missing"));
            }
            None => return Ok(None),
        };
        if (1..columns.len()).any(|end| columns[..end].contains(&columns[end])) {
            return Err(Error::invalid("'key.fields' names a column twice"));
        }
        let format = table.format("key.", false, options, zone)?;
        if format.updating() {
            return Err(Error::unsupported(format!("the change format '{}' for a key", format.name())));
        }
        let bare = |Field { name, ty }| match name.strip_prefix(&prefix) {
            Some(name) => Ok(Field::new(name, ty)),
            None => Err(Error::invalid(format!("the key column '{name}' lacks the prefix '{prefix}'"))),
        };
        let fields = table.fields(&columns).into_iter().map(bare).collect::<Result<_>>()?;
        recorded.retain(|column| in_value || !columns.contains(column));
        Ok(Some(Self { format, columns, fields, upsert }))
    }
}
