//! Finds the unit of each column of a Debezium record.
//!
//! Debezium writes a time as a bare count and a decimal as bytes, so the value alone does not say what it
//! means. The record's schema gives the unit or the scale. Where it does not, the `debezium-json.fields.*`
//! options do.

use std::collections::BTreeMap;

use arrow::datatypes::TimeUnit::{Microsecond, Millisecond, Nanosecond, Second};
use serde_json::Value;

use super::changes::{NEW, OLD};
use crate::config::{OptionReader, choose};
use crate::error::{Error, Result};
use crate::format::column::ColumnBuilder;
use crate::format::decoder::ParserInput;
use crate::format::fast_path::FastPath;
use crate::format::units::{DebeziumUnit, is_fractional, is_temporal};
use crate::types::{Field, Kind};

const PREFIX: &str = "debezium-json.fields.";
/// A topic has few schemas at a time, such as one for its table and one for heartbeats.
const CACHED_SCHEMAS: usize = 16;

/// The unit of a column, and those of the columns within it.
#[derive(Default)]
struct Units {
    unit: Option<DebeziumUnit>,
    children: Vec<Units>,
}

fn assign(units: &[Units], columns: &mut [ColumnBuilder]) {
    for (units, column) in units.iter().zip(columns) {
        column.unit = units.unit;
        if column.kind.is_string() {
            // The fast path would take a decimal's Base64 for the text.
            column.fast_path = if units.unit.is_some() { FastPath::None } else { FastPath::String };
        }
        assign(&units.children, &mut column.children);
    }
}

/// The units that the options give, by the name of their column, such as `address.since`.
#[derive(Clone)]
pub(super) struct UnitOptions(BTreeMap<String, DebeziumUnit>);

impl UnitOptions {
    pub fn new(options: &mut OptionReader) -> Result<Self> {
        let counts = [
            ("days", DebeziumUnit::Days),
            ("seconds", DebeziumUnit::Epoch(Second)),
            ("millis", DebeziumUnit::Epoch(Millisecond)),
            ("micros", DebeziumUnit::Epoch(Microsecond)),
            ("nanos", DebeziumUnit::Epoch(Nanosecond)),
        ];
        let scale = |text: &str| {
            let scale =
                text.trim().parse().map_err(|_| Error::invalid(format!("'{text}' is not a scale")))?;
            Ok(DebeziumUnit::Scale(scale))
        };
        let mut units = BTreeMap::new();
        for ending in options.key_suffixes(PREFIX) {
            let key = format!("{PREFIX}{ending}");
            let (column, unit) = match ending.rsplit_once('.') {
                Some((column, "unit")) => {
                    (column, options.require_with(&key, |text| choose("unit", text, &counts))?)
                }
                Some((column, "scale")) => (column, options.require_with(&key, scale)?),
                _ => continue,
            };
            if units.insert(column.to_owned(), unit).is_some() {
                return Err(Error::invalid(format!("the column '{column}' has both a unit and a scale")));
            }
        }
        Ok(Self(units))
    }

    fn key(column: &str, unit: DebeziumUnit) -> String {
        format!("{PREFIX}{column}.{}", if matches!(unit, DebeziumUnit::Scale(_)) { "scale" } else { "unit" })
    }

    pub fn first_key(&self) -> Option<String> {
        self.0.first_key_value().map(|(column, &unit)| Self::key(column, unit))
    }

    /// Refuses an option whose column is not among `fields`, or cannot have such a unit.
    pub fn check(&self, fields: &[Field]) -> Result<()> {
        fn list<'a>(name: String, kind: &'a Kind, scalars: &mut BTreeMap<String, &'a Kind>) {
            match kind {
                Kind::Array(inner) | Kind::Map(_, inner) => list(name, &inner.kind, scalars),
                Kind::Row(fields) => fields
                    .iter()
                    .for_each(|field| list(format!("{name}.{}", field.name), &field.ty.kind, scalars)),
                _ => _ = scalars.insert(name, kind),
            }
        }
        let mut scalars = BTreeMap::new();
        fields.iter().for_each(|field| list(field.name.clone(), &field.ty.kind, &mut scalars));
        for (column, &unit) in &self.0 {
            let add_context = |error: Error| error.context(format!("option '{}'", Self::key(column, unit)));
            let kind = scalars
                .get(column)
                .ok_or_else(|| add_context(Error::unknown("column", column, scalars.keys())))?;
            let fits = match unit {
                DebeziumUnit::Scale(_) => is_fractional(kind),
                DebeziumUnit::Days => is_temporal(kind) && !matches!(kind, Kind::Time(_)),
                _ => is_temporal(kind),
            };
            if !fits {
                return Err(add_context(Error::invalid(format!(
                    "it does not apply to a column of type {kind}"
                ))));
            }
        }
        Ok(())
    }

    /// Returns the units of a row's fields. `schema` is the row's schema, or JSON's `null` if there is none.
    fn of_fields(&self, prefix: &str, fields: &[Field], schema: &Value) -> Vec<Units> {
        let units =
            |Field { name, ty }: &Field| self.of(&format!("{prefix}{name}"), &ty.kind, member(schema, name));
        fields.iter().map(units).collect()
    }

    fn of(&self, name: &str, kind: &Kind, schema: &Value) -> Units {
        let children = match kind {
            Kind::Array(element) => vec![self.of(name, &element.kind, &schema["items"])],
            Kind::Map(_, value) => vec![Units::default(), self.of(name, &value.kind, &schema["values"])],
            Kind::Row(fields) => self.of_fields(&format!("{name}."), fields, schema),
            _ => Vec::new(),
        };
        let given = self.0.get(name).map(|&unit| match (unit, kind) {
            (DebeziumUnit::Epoch(unit), Kind::Time(_)) => DebeziumUnit::TimeOfDay(unit),
            _ => unit,
        });
        let unit = named_unit(schema).or(given).unwrap_or(DebeziumUnit::Unnamed);
        let is_decimal = matches!(unit, DebeziumUnit::Scale(_))
            || schema["name"] == "io.debezium.data.VariableScaleDecimal";
        let applies = is_temporal(kind)
            || is_fractional(kind)
            || (is_decimal && (kind.is_integer() || kind.is_string()));
        Units { unit: applies.then_some(unit), children }
    }
}

/// Returns the schema of one field of a struct, or JSON's `null` if it has no such field.
fn member<'a>(schema: &'a Value, name: &str) -> &'a Value {
    schema["fields"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|field| field["field"] == name)
        .unwrap_or(&Value::Null)
}

/// Returns the unit that the name of a Debezium or Kafka Connect type implies.
fn named_unit(schema: &Value) -> Option<DebeziumUnit> {
    let name = schema["name"].as_str()?;
    let name =
        name.strip_prefix("io.debezium.time.").or(name.strip_prefix("org.apache.kafka.connect.data."))?;
    Some(match name {
        "Date" => DebeziumUnit::Days,
        "Time" => DebeziumUnit::TimeOfDay(Millisecond),
        "MicroTime" => DebeziumUnit::TimeOfDay(Microsecond),
        "NanoTime" => DebeziumUnit::TimeOfDay(Nanosecond),
        "Timestamp" => DebeziumUnit::Epoch(Millisecond),
        "MicroTimestamp" => DebeziumUnit::Epoch(Microsecond),
        "NanoTimestamp" => DebeziumUnit::Epoch(Nanosecond),
        "Decimal" => DebeziumUnit::Scale(match &schema["parameters"]["scale"] {
            Value::String(scale) => scale.parse().ok()?,
            scale => scale.as_i64()?.try_into().ok()?,
        }),
        _ => return None,
    })
}

/// The units for each recent schema. Every message repeats its schema, so each is parsed once and afterwards
/// recognised by its text.
pub(super) struct SchemaCache {
    options: UnitOptions,
    row: Vec<Field>,
    /// The text and the units of each schema. The first entry is for messages that have no schema.
    known: Vec<(Vec<u8>, Vec<Units>)>,
    current: usize,
    /// The index of the schema whose units the column builders have now.
    assigned: Option<usize>,
}

impl SchemaCache {
    pub fn new(options: &UnitOptions, row: &[Field]) -> Self {
        let known = vec![(b"null".to_vec(), options.of_fields("", row, &Value::Null))];
        Self { options: options.clone(), row: row.to_vec(), known, current: 0, assigned: None }
    }

    /// Gives the columns of an envelope's two images their units, under the schema that was selected last.
    #[inline]
    pub fn assign(&mut self, envelope: &mut ColumnBuilder) {
        if self.assigned.replace(self.current) != Some(self.current) {
            for image in [NEW, OLD] {
                assign(&self.known[self.current].1, &mut envelope.children[image].children);
            }
        }
    }

    /// Selects the units for a message that has no schema.
    pub fn select_none(&mut self) {
        self.current = 0;
    }

    /// Selects the schema that starts at `at`, and returns where it ends.
    pub fn select(&mut self, input: ParserInput, at: usize) -> Result<usize> {
        if let Some(index) = self.known.iter().position(|(text, _)| input.text[at..].starts_with(text)) {
            self.current = index;
            return Ok(at + self.known[index].0.len());
        }
        let text = &input.text[at..input.skip(at)?];
        if text.starts_with(b"{") {
            let schema: Value = serde_json::from_slice(text)
                .map_err(|error| Error::failed(format!("the 'schema' cannot be read: {error}")))?;
            let image = Some(member(&schema, "after")).filter(|after| !after.is_null());
            let units = self.options.of_fields("", &self.row, image.unwrap_or(member(&schema, "before")));
            if self.known.len() > CACHED_SCHEMAS {
                self.known.remove(1);
            }
            (self.current, self.assigned) = (self.known.len(), None);
            self.known.push((text.to_vec(), units));
        }
        Ok(at + text.len())
    }
}
