//! Parses Avro schemas into a graph of types.
//!
//! A record may refer to itself by name, so types point at each other by index and may form cycles. The graph
//! also serves to skip a value that no column reads, and to encode a field's default.

use std::collections::HashMap;
use std::ops::Index;

use serde_json::Value;
use smallvec::{SmallVec, smallvec};

use super::logical_type::LogicalType;
use super::scalar::{AvroScalar, Encoding};
use super::wire::{block, choice, sized};
use crate::error::{Error, Result};
use crate::format::binary::{library_error, write_length, write_long};

/// How deep a value may be nested before it is taken for damage.
const MAX_DEPTH: usize = 1 << 22;

/// The index of a type in its [`AvroTypes`].
pub(super) type AvroTypeId = usize;

pub(super) enum AvroType {
    Null,
    Scalar(AvroScalar),
    Enum {
        symbols: Vec<String>,
        default: Option<String>,
    },
    Array(AvroTypeId),
    Map(AvroTypeId),
    Union(Vec<AvroTypeId>),
    /// A record, whose name is given without its namespace.
    Record {
        name: String,
        fields: Vec<RecordField>,
    },
}

pub(super) struct RecordField {
    pub name: String,
    pub ty: AvroTypeId,
    pub aliases: Vec<String>,
    pub default: Option<Value>,
}

/// All the types that one or more schemas define.
#[derive(Default)]
pub(super) struct AvroTypes {
    nodes: Vec<AvroType>,
    /// For each node, whether its values take no bytes.
    empty: Vec<bool>,
    /// The named types, by their full names. A later definition replaces an earlier one.
    named: HashMap<String, AvroTypeId>,
}

impl Index<AvroTypeId> for AvroTypes {
    type Output = AvroType;

    fn index(&self, id: AvroTypeId) -> &AvroType {
        &self.nodes[id]
    }
}

fn strings(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect()
}

fn qualify(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.to_owned() } else { format!("{namespace}.{name}") }
}

impl AvroTypes {
    /// Adds a schema, which may use the names that earlier ones define.
    pub fn add(&mut self, schema: &Value) -> Result<AvroTypeId> {
        let root = self.parse(schema, "").and_then(|root| self.find_empty().map(|()| root));
        root.map_err(|error| error.context("cannot use the schema"))
    }

    fn parse(&mut self, schema: &Value, namespace: &str) -> Result<AvroTypeId> {
        let scalar = |encoding| AvroType::Scalar(AvroScalar::new(encoding, schema));
        let lacks = |what: &str| Error::failed(format!("a type lacks its '{what}'"));
        let node = match schema.as_str().or(schema["type"].as_str()) {
            Some("null") => AvroType::Null,
            Some("boolean") => scalar(Encoding::Boolean),
            Some("int") => scalar(Encoding::Int),
            Some("long") => scalar(Encoding::Long),
            Some("float") => scalar(Encoding::Float),
            Some("double") => scalar(Encoding::Double),
            Some("bytes") => scalar(Encoding::Bytes),
            Some("string") => scalar(Encoding::String),
            Some("array") if schema.is_object() => AvroType::Array(self.parse(&schema["items"], namespace)?),
            Some("map") if schema.is_object() => AvroType::Map(self.parse(&schema["values"], namespace)?),
            Some(kind @ ("fixed" | "enum" | "record" | "error")) if schema.is_object() => {
                let name = schema["name"].as_str().ok_or_else(|| lacks("name"))?;
                let name = qualify(name, schema["namespace"].as_str().unwrap_or(namespace));
                // The name is defined first, since a record's fields may use it.
                let id = self.nodes.len();
                self.nodes.push(AvroType::Null);
                self.named.insert(name.clone(), id);
                self.nodes[id] = match kind {
                    "fixed" => scalar(Encoding::Fixed(
                        schema["size"].as_u64().ok_or_else(|| lacks("size"))? as usize
                    )),
                    "enum" => AvroType::Enum {
                        symbols: strings(&schema["symbols"]),
                        default: schema["default"].as_str().map(str::to_owned),
                    },
                    _ => self.record(&name, schema["fields"].as_array().ok_or_else(|| lacks("fields"))?)?,
                };
                return Ok(id);
            }
            Some(name) => {
                let id = self.named.get(&qualify(name, namespace)).or(self.named.get(name));
                return id
                    .copied()
                    .ok_or_else(|| library_error(format!("it does not define the type '{name}'")));
            }
            None if schema.is_object() => return self.parse(&schema["type"], namespace),
            None => {
                let branches = schema.as_array().ok_or_else(|| lacks("type"))?.iter();
                AvroType::Union(branches.map(|branch| self.parse(branch, namespace)).collect::<Result<_>>()?)
            }
        };
        self.nodes.push(node);
        Ok(self.nodes.len() - 1)
    }

    fn record(&mut self, full_name: &str, fields: &[Value]) -> Result<AvroType> {
        let (namespace, name) = full_name.rsplit_once('.').unwrap_or(("", full_name));
        let field = |field: &Value| {
            Ok(RecordField {
                name: field["name"].as_str().ok_or_else(|| Error::failed("a field has no name"))?.to_owned(),
                ty: self.parse(&field["type"], namespace)?,
                aliases: strings(&field["aliases"]),
                default: field.get("default").cloned(),
            })
        };
        Ok(AvroType::Record {
            name: name.to_owned(),
            fields: fields.iter().map(field).collect::<Result<_>>()?,
        })
    }

    /// Works out which of the new types take no bytes. A record is decided once all of its fields are, so one
    /// that stays undecided must contain itself, which is an error.
    fn find_empty(&mut self) -> Result<()> {
        let mut empty: Vec<Option<bool>> = self.empty.iter().copied().map(Some).collect();
        empty.resize(self.nodes.len(), None);
        let mut open: Vec<AvroTypeId> = (self.empty.len()..self.nodes.len()).rev().collect();
        while !open.is_empty() {
            let before = open.len();
            open.retain(|&id| {
                empty[id] = match &self.nodes[id] {
                    AvroType::Null | AvroType::Scalar(AvroScalar { encoding: Encoding::Fixed(0), .. }) => {
                        Some(true)
                    }
                    AvroType::Record { fields, .. } => {
                        fields.iter().try_fold(true, |all, field| Some(all & empty[field.ty]?))
                    }
                    _ => Some(false),
                };
                empty[id].is_none()
            });
            if open.len() == before {
                return Err(Error::failed("a record always holds itself, so its values have no end"));
            }
            open.reverse();
        }
        self.empty = empty.into_iter().flatten().collect();
        Ok(())
    }

    /// Whether the type's values take no bytes, as those of `null` do.
    pub fn is_empty(&self, id: AvroTypeId) -> bool {
        self.empty[id]
    }

    /// The branches of a union, or else the type alone.
    pub fn branches(&self, id: AvroTypeId) -> Vec<AvroTypeId> {
        if let AvroType::Union(branches) = &self[id] { branches.clone() } else { vec![id] }
    }

    /// Returns the type if it is a scalar. That includes the record that Debezium writes for a `NUMERIC`
    /// without a declared scale.
    pub fn scalar(&self, id: AvroTypeId) -> Option<AvroScalar> {
        let is = |field: &RecordField, wanted| matches!(self[field.ty], AvroType::Scalar(own) if own.encoding == wanted);
        match &self[id] {
            AvroType::Scalar(scalar) => Some(*scalar),
            AvroType::Record { name, fields } if name == "VariableScaleDecimal" => {
                matches!(&fields[..], [scale, value] if is(scale, Encoding::Int) && is(value, Encoding::Bytes))
                    .then_some(AvroScalar { encoding: Encoding::ScaleAndBytes, logical_type: LogicalType::VariableDecimal })
            }
            _ => None,
        }
    }

    /// Returns the type's name for an error message.
    pub fn name(&self, id: AvroTypeId) -> String {
        match &self[id] {
            AvroType::Null => "null".to_owned(),
            AvroType::Scalar(scalar) => scalar.to_string(),
            AvroType::Enum { .. } => "an enum".to_owned(),
            AvroType::Array(_) => "an array".to_owned(),
            AvroType::Map(_) => "a map".to_owned(),
            AvroType::Union(_) => "a union".to_owned(),
            AvroType::Record { name, .. } => format!("the record '{}'", name.escape_debug()),
        }
    }

    /// Returns where the value at `at` ends, or `None` if it is damaged. It keeps a stack of its own, since
    /// the values of a recursive type can be nested deeper than a thread's stack allows.
    pub fn skip(&self, id: AvroTypeId, data: &[u8], mut at: usize) -> Option<usize> {
        // The number is a record's next field, or the items that are left in a collection's block.
        let mut stack: SmallVec<[(AvroTypeId, u64); 16]> = smallvec![(id, 0)];
        while let Some((id, progress)) = stack.pop() {
            match &self[id] {
                AvroType::Scalar(scalar) => at = scalar.read(data, at)?.1,
                AvroType::Enum { symbols, .. } => at = choice(data, at, symbols)?.1,
                AvroType::Union(branches) => {
                    let (&branch, start) = choice(data, at, branches)?;
                    stack.push((branch, 0));
                    at = start;
                }
                AvroType::Record { fields, .. } if !self.empty[id] => {
                    stack.extend((progress + 1 < fields.len() as u64).then_some((id, progress + 1)));
                    stack.push((fields[progress as usize].ty, 0));
                }
                AvroType::Null | AvroType::Record { .. } => {}
                node @ &(AvroType::Array(item) | AvroType::Map(item)) => {
                    let is_map = matches!(node, AvroType::Map(_));
                    if progress > 0 {
                        at = if is_map { sized(data, at)?.1 } else { at };
                        stack.extend([(id, progress - 1), (item, 0)]);
                    } else {
                        let (count, start) = block(data, at)?;
                        stack.extend(
                            (count > 0).then_some((id, if is_map || !self.empty[item] { count } else { 0 })),
                        );
                        at = start;
                    }
                }
            }
            (at <= data.len() && stack.len() <= MAX_DEPTH).then_some(())?;
        }
        Some(at)
    }

    /// Encodes a field's default, so that it can be read like any other value. Returns `None` if the default
    /// is not of the type, or is nested more than `depth` deep, as one that leads back to itself is.
    pub fn encode(&self, id: AvroTypeId, value: &Value, depth: u8) -> Option<Vec<u8>> {
        fn write_sized(out: &mut Vec<u8>, bytes: &[u8]) {
            write_length(out, bytes.len());
            out.extend(bytes);
        }
        // A default for bytes is a string in which each code point from 0 to 255 stands for one byte.
        let bytes = || value.as_str()?.chars().map(|c| u8::try_from(c).ok()).collect::<Option<Vec<_>>>();
        let (mut out, depth) = (Vec::new(), depth.checked_sub(1)?);
        match &self[id] {
            AvroType::Null => value.as_null()?,
            AvroType::Scalar(scalar) => match scalar.encoding {
                Encoding::Boolean => out.push(value.as_bool()?.into()),
                Encoding::Int | Encoding::Long => write_long(&mut out, value.as_i64()?),
                Encoding::Float => out.extend((value.as_f64()? as f32).to_le_bytes()),
                Encoding::Double => out.extend(value.as_f64()?.to_le_bytes()),
                Encoding::String => write_sized(&mut out, value.as_str()?.as_bytes()),
                Encoding::Fixed(size) => out = bytes().filter(|bytes| bytes.len() == size)?,
                Encoding::Bytes | Encoding::ScaleAndBytes => write_sized(&mut out, &bytes()?),
            },
            AvroType::Enum { symbols, .. } => {
                write_length(&mut out, symbols.iter().position(|symbol| value == symbol)?)
            }
            AvroType::Union(branches) => {
                let encoded = |(index, &branch)| Some((index, self.encode(branch, value, depth)?));
                let (index, bytes) = branches.iter().enumerate().find_map(encoded)?;
                write_length(&mut out, index);
                out.extend(bytes);
            }
            AvroType::Array(item) => {
                for value in value.as_array()? {
                    write_length(&mut out, 1);
                    out.extend(self.encode(*item, value, depth)?);
                }
                write_length(&mut out, 0);
            }
            AvroType::Map(item) => {
                for (key, value) in value.as_object()? {
                    write_length(&mut out, 1);
                    write_sized(&mut out, key.as_bytes());
                    out.extend(self.encode(*item, value, depth)?);
                }
                write_length(&mut out, 0);
            }
            AvroType::Record { fields, .. } => {
                for field in fields {
                    let own = value.as_object()?.get(&field.name).or(field.default.as_ref());
                    out.extend(self.encode(field.ty, own?, depth)?);
                }
            }
        }
        Some(out)
    }
}
