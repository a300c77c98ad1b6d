//! Finds the unit of each of Debezium's columns, in a message's schema or else in the table's options.

use std::collections::BTreeMap;

use arrow::datatypes::TimeUnit::{Microsecond, Millisecond, Nanosecond, Second};
use serde_json::Value;

use super::changes::{NEW, OLD};
use crate::config::{OptionReader, choose};
use crate::error::{Error, Result};
use crate::format::column::Column;
use crate::format::decoder::Input;
use crate::format::units::{Unit, is_fractional, is_temporal};
use crate::types::{Field, Kind};

const PREFIX: &str = "debezium-json.fields.";
/// A topic has few schemas at a time, such as one for its table and one for heartbeats.
const CACHED_SCHEMAS: usize = 16;

/// The unit of a column, and those of the columns within it.
#[derive(Default)]
struct Units {
    unit: Option<Unit>,
    children: Vec<Units>,
}

fn assign(units: &[Units], columns: &mut [Column]) {
    for (units, column) in units.iter().zip(columns) {
        column.unit = units.unit;
        assign(&units.children, &mut column.children);
    }
}

/// The units that the options give, by the name of their column, such as `address.since`.
#[derive(Clone)]
pub(super) struct UnitOptions(BTreeMap<String, Unit>);

impl UnitOptions {
    pub fn new(options: &mut OptionReader) -> Result<Self> {
        let counts = [
            ("days", Unit::Days),
            ("seconds", Unit::Epoch(Second)),
            ("millis", Unit::Epoch(Millisecond)),
            ("micros", Unit::Epoch(Microsecond)),
            ("nanos", Unit::Epoch(Nanosecond)),
        ];
        let scale = |text: &str| {
            let scale =
                text.trim().parse().map_err(|_| Error::invalid(format!("'{text}' is not a scale")))?;
            Ok(Unit::Scale(scale))
        };
        let mut units = BTreeMap::new();
        for ending in options.endings(PREFIX) {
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

    fn key(column: &str, unit: Unit) -> String {
        format!("{PREFIX}{column}.{}", if matches!(unit, Unit::Scale(_)) { "scale" } else { "unit" })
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
            let blame = |error: Error| error.within(format!("option '{}'", Self::key(column, unit)));
            let kind =
                scalars.get(column).ok_or_else(|| blame(Error::unknown("column", column, scalars.keys())))?;
            let fits = match unit {
                Unit::Scale(_) => is_fractional(kind),
                Unit::Days => is_temporal(kind) && !matches!(kind, Kind::Time(_)),
                _ => is_temporal(kind),
            };
            if !fits {
                return Err(blame(Error::invalid(format!("it does not apply to a column of type {kind}"))));
            }
        }
        Ok(())
    }

    /// The units of a row's fields. `schema` describes the row, or is null.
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
            (Unit::Epoch(unit), Kind::Time(_)) => Unit::TimeOfDay(unit),
            _ => unit,
        });
        let unit = named_unit(schema).or(given).unwrap_or(Unit::Unnamed);
        Units { unit: (is_temporal(kind) || is_fractional(kind)).then_some(unit), children }
    }
}

/// The schema of one field of a struct, or null.
fn member<'a>(schema: &'a Value, name: &str) -> &'a Value {
    schema["fields"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|field| field["field"] == name)
        .unwrap_or(&Value::Null)
}

fn named_unit(schema: &Value) -> Option<Unit> {
    let name = schema["name"].as_str()?;
    let name =
        name.strip_prefix("io.debezium.time.").or(name.strip_prefix("org.apache.kafka.connect.data."))?;
    Some(match name {
        "Date" => Unit::Days,
        "Time" => Unit::TimeOfDay(Millisecond),
        "MicroTime" => Unit::TimeOfDay(Microsecond),
        "NanoTime" => Unit::TimeOfDay(Nanosecond),
        "Timestamp" => Unit::Epoch(Millisecond),
        "MicroTimestamp" => Unit::Epoch(Microsecond),
        "NanoTimestamp" => Unit::Epoch(Nanosecond),
        "Decimal" => Unit::Scale(match &schema["parameters"]["scale"] {
            Value::String(scale) => scale.parse().ok()?,
            scale => scale.as_i64()?.try_into().ok()?,
        }),
        _ => return None,
    })
}

/// Every message repeats its schema, so each is parsed once and then known by its text.
pub(super) struct Schemas {
    options: UnitOptions,
    row: Vec<Field>,
    /// The first is for the messages that have no schema.
    known: Vec<(Vec<u8>, Vec<Units>)>,
    current: usize,
    /// The one whose units the columns have.
    assigned: Option<usize>,
}

impl Schemas {
    pub fn new(options: &UnitOptions, row: &[Field]) -> Self {
        let known = vec![(b"null".to_vec(), options.of_fields("", row, &Value::Null))];
        Self { options: options.clone(), row: row.to_vec(), known, current: 0, assigned: None }
    }

    /// Gives the columns of an envelope's two images their units, under the schema that was selected last.
    #[inline]
    pub fn assign(&mut self, envelope: &mut Column) {
        if self.assigned.replace(self.current) != Some(self.current) {
            for image in [NEW, OLD] {
                assign(&self.known[self.current].1, &mut envelope.children[image].children);
            }
        }
    }

    pub fn select_none(&mut self) {
        self.current = 0;
    }

    /// Selects the schema that starts at `at`, and says where it ends.
    pub fn select(&mut self, input: Input, at: usize) -> Result<usize> {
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
