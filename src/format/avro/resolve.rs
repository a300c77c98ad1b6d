//! Works out, once for each writer's schema, how its records fill a table's columns.
//!
//! This is the schema resolution of Avro's specification, with the table in the place of the reader's schema.
//! It follows the table's types, so it terminates even if the schema is recursive, and it never looks into a
//! field that the table does not declare.

use std::mem::discriminant;

use serde_json::Value;

use super::logical_type::LogicalType;
use super::scalar::AvroScalar;
use super::types::{AvroType, AvroTypeId, AvroTypes, RecordField};
use super::value::{AvroValueReader, FieldPlan, MissingField, ReadPlan};
use crate::error::{Error, Result};
use crate::format::decoder::excerpt;
use crate::message::{ColumnPresence, matching_field};
use crate::types::{Field, Kind, Type};

/// A writer's schema, resolved against a table.
pub(super) struct ResolvedSchema {
    pub types: AvroTypes,
    /// The writer's type of a whole record.
    pub root: AvroTypeId,
    pub reader: AvroValueReader,
    /// Which of the columns the schema has.
    pub column_presences: Vec<ColumnPresence>,
}

/// The columns that records are read into.
pub(super) struct ReaderSchema {
    /// All the columns that the table declares. Names are matched among these, so that the query cannot
    /// change which field a column is read from.
    pub declared: Vec<Field>,
    /// The columns that the query reads.
    pub read: Vec<Field>,
    /// The reader's schema, if the table gives one. Its aliases and defaults apply.
    pub schema: Option<Value>,
}

impl ReaderSchema {
    /// Resolves the writer's schema, which is `root` among `types`. It returns an error only for a mismatch
    /// that every record would have.
    pub fn resolve(&self, mut types: AvroTypes, root: AvroTypeId) -> Result<ResolvedSchema> {
        let reader = self.schema.as_ref().map(|schema| types.add(schema)).transpose()?;
        let mut resolver =
            SchemaResolver { types: &types, declared: &self.declared, column_presences: Vec::new() };
        let reader = resolver.value(root, reader, &Kind::Row(self.read.clone()).not_null(), "")?;
        let column_presences = resolver.column_presences;
        Ok(ResolvedSchema { types, root, reader, column_presences })
    }

    /// Resolves a writer's schema that refers to no other schema.
    pub fn resolve_schema(&self, writer: &Value) -> Result<ResolvedSchema> {
        let mut types = AvroTypes::default();
        let root = types.add(writer)?;
        self.resolve(types, root)
    }
}

struct SchemaResolver<'a> {
    types: &'a AvroTypes,
    declared: &'a [Field],
    column_presences: Vec<ColumnPresence>,
}

/// An error about the column at `path`, which is empty for the whole record.
fn column_error(path: &str, message: impl Into<String>) -> Error {
    if path.is_empty() {
        Error::failed(message)
    } else {
        Error::failed(message).context(format!("column '{path}'"))
    }
}

impl<'a> SchemaResolver<'a> {
    /// Plans how a value of the type `writer` is read into a column of the type `ty`. `reader` is the
    /// column's type in the reader's schema, and `path` is its name, such as `address.city`.
    fn value(
        &mut self,
        writer: AvroTypeId,
        reader: Option<AvroTypeId>,
        ty: &Type,
        path: &str,
    ) -> Result<AvroValueReader> {
        let types = self.types;
        let own = reader.and_then(|reader| self.counterpart(writer, reader));
        let inner = match own {
            Some(&(AvroType::Array(item) | AvroType::Map(item))) => Some(item),
            _ => None,
        };
        let plan = match (&types[writer], &ty.kind) {
            (AvroType::Null, _) if ty.nullable => ReadPlan::Null,
            (AvroType::Null, _) if path.is_empty() => {
                ReadPlan::Refused(Some(writer), Error::failed("it is not a record"))
            }
            (AvroType::Null, _) => ReadPlan::Refused(
                Some(writer),
                column_error(path, "the data has a NULL, and the column is NOT NULL"),
            ),
            (AvroType::Union(branches), _) => self.union(branches, reader, ty, path)?,
            (AvroType::Enum { symbols, .. }, kind) if kind.is_string() || kind.is_binary() => {
                let symbol = |symbol: &String| match own {
                    Some(AvroType::Enum { symbols, default }) if !symbols.contains(symbol) => match default {
                        Some(default) => ReadPlan::Symbol(default.clone()),
                        None => {
                            let message =
                                format!("the table's schema has no symbol {}", excerpt(symbol.as_bytes()));
                            ReadPlan::Refused(None, column_error(path, message))
                        }
                    },
                    _ => ReadPlan::Symbol(symbol.clone()),
                };
                ReadPlan::Choice(
                    symbols.iter().map(|name| AvroValueReader::new(symbol(name), kind)).collect(),
                )
            }
            (&AvroType::Array(item), Kind::Array(element)) => ReadPlan::Array {
                item: Box::new(self.value(item, inner, element, path)?),
                takes_no_bytes: types.is_empty(item),
            },
            (&AvroType::Map(item), Kind::Map(_, value)) => self.map(item, inner, value, path)?,
            (&AvroType::Map(item), Kind::Multiset(_)) => {
                self.map(item, inner, &Kind::Int.nullable(), path)?
            }
            (AvroType::Record { fields, .. }, Kind::Row(columns)) => {
                let own = if let Some(AvroType::Record { fields, .. }) = own { &fields[..] } else { &[] };
                self.record(fields, own, columns, path)?
            }
            (_, kind) => {
                // Where the writer does not say what a value means, the reader's schema may.
                let scalar = types.scalar(writer).map(|scalar| match own {
                    Some(AvroType::Scalar(own)) if scalar.logical_type == LogicalType::Plain => *own,
                    _ => scalar,
                });
                ReadPlan::Scalar(scalar.filter(|scalar| scalar.is_compatible(kind)).ok_or_else(|| {
                    let wanted = if path.is_empty() { "a record".to_owned() } else { ty.to_string() };
                    column_error(
                        path,
                        format!("the data has {} where the table has {wanted}", types.name(writer)),
                    )
                })?)
            }
        };
        Ok(AvroValueReader::new(plan, &ty.kind))
    }

    /// Returns the branch of the reader's type that corresponds to the writer's type, preferring one of the
    /// same name.
    fn counterpart(&self, writer: AvroTypeId, reader: AvroTypeId) -> Option<&'a AvroType> {
        let types = self.types;
        let alike = types.branches(reader).into_iter().filter(|&own| match (&types[writer], &types[own]) {
            (AvroType::Scalar(written), AvroType::Scalar(own)) => written.encoding == own.encoding,
            (written, own) => discriminant(written) == discriminant(own),
        });
        alike.min_by_key(|&own| types.name(own) != types.name(writer)).map(|own| &types[own])
    }

    /// Plans a union. A branch that does not suit the column spoils only the records that choose it, unless
    /// no branch other than `null` suits it.
    fn union(
        &mut self,
        branches: &[AvroTypeId],
        reader: Option<AvroTypeId>,
        ty: &Type,
        path: &str,
    ) -> Result<ReadPlan> {
        let (mut readers, mut mismatch, mut suits) = (Vec::new(), None, false);
        for &branch in branches {
            let before = self.column_presences.len();
            readers.push(match self.value(branch, reader, ty, path) {
                Ok(reader) => {
                    suits |= !matches!(self.types[branch], AvroType::Null);
                    reader
                }
                Err(error) => {
                    self.column_presences.truncate(before);
                    mismatch.get_or_insert_with(|| error.clone());
                    AvroValueReader::new(ReadPlan::Refused(Some(branch), error), &ty.kind)
                }
            });
        }
        mismatch.filter(|_| !suits).map_or(Ok(ReadPlan::Choice(readers)), Err)
    }

    fn map(
        &mut self,
        writer: AvroTypeId,
        reader: Option<AvroTypeId>,
        value: &Type,
        path: &str,
    ) -> Result<ReadPlan> {
        let key = AvroValueReader::new(ReadPlan::Scalar(AvroScalar::STRING), &Kind::STRING);
        Ok(ReadPlan::Map(Box::new([key, self.value(writer, reader, value, path)?])))
    }

    /// Plans a record. `written` are the writer's fields, and `own` are those of the reader's schema, if
    /// there is one.
    fn record(
        &mut self,
        written: &[RecordField],
        own: &[RecordField],
        columns: &[Field],
        path: &str,
    ) -> Result<ReadPlan> {
        let types = self.types;
        let declared = if path.is_empty() { self.declared } else { columns };
        let skip =
            |field: &RecordField| FieldPlan { column: None, reader: AvroValueReader::skip(types, field.ty) };
        let (mut steps, mut missing): (Vec<_>, _) = (written.iter().map(skip).collect(), Vec::new());
        let names =
            |fields: &'_ [RecordField]| fields.iter().map(|field| field.name.clone()).collect::<Vec<_>>();
        let (written_names, own_names) = (names(written), names(own));
        for (index, Field { name, ty }) in columns.iter().enumerate() {
            let column = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
            let own = matching_field(name, declared, &own_names).map(|at| &own[at]);
            let exact = |name: &String| written_names.iter().position(|written| written == name);
            let by_alias =
                own.and_then(|own| exact(&own.name).or_else(|| own.aliases.iter().find_map(exact)));
            let found = by_alias.or_else(|| matching_field(name, declared, &written_names));
            let default = own.and_then(|own| Some((own.ty, own.default.as_ref()?)));
            let is_filled = found.is_some() || default.is_some_and(|(_, default)| !default.is_null());
            self.column_presences.push(ColumnPresence::among(
                column.clone(),
                name,
                is_filled,
                &written_names,
            ));
            match (found, default) {
                (Some(at), _) if steps[at].column.is_some() => {
                    return Err(column_error(&column, "its alias names the field of another column"));
                }
                (Some(at), _) => {
                    let reader = self.value(written[at].ty, own.map(|own| own.ty), ty, &column)?;
                    steps[at] = FieldPlan { column: Some(index), reader };
                }
                (None, Some((id, default))) => {
                    let value = types.encode(id, default, 16);
                    let value =
                        value.ok_or_else(|| column_error(&column, "its default is not of its type"))?;
                    missing.push(MissingField {
                        column: index,
                        value,
                        reader: self.value(id, None, ty, &column)?,
                    });
                }
                (None, None) if ty.nullable => {
                    let reader = AvroValueReader::new(ReadPlan::Null, &ty.kind);
                    missing.push(MissingField { column: index, value: Vec::new(), reader });
                }
                (None, None) => {
                    return Err(column_error(&column, "the data has no such column, and it is NOT NULL"));
                }
            }
        }
        Ok(ReadPlan::Record { steps, missing })
    }
}
