//! Translates an Avro schema into table columns, for the `infer` command.

use super::logical_type::LogicalType;
use super::scalar::{AvroScalar, Encoding};
use super::types::{AvroType, AvroTypeId, AvroTypes};
use crate::error::{Error, Result};
use crate::format::infer::{decimal, digits};
use crate::types::{Field, Kind};

/// A type that is nested deeper than this, as a recursive one is, gets no column type.
const MAX_DEPTH: u8 = 32;
/// A type that is made of more types than this gets no column type either.
const MAX_PARTS: u32 = 10_000;

/// Returns a column for each field of the record `root`, or of the first record if `root` is a union. A field
/// that no SQL type can hold gets the type `NULL`.
pub(super) fn columns(types: &AvroTypes, root: AvroTypeId) -> Result<Vec<Field>> {
    let fields = types.branches(root).into_iter().find_map(|id| match &types[id] {
        AvroType::Record { fields, .. } => Some(fields),
        _ => None,
    });
    let fields = fields.ok_or_else(|| Error::failed("the schema is not that of a record"))?.iter();
    let column = |id| kind(types, id, MAX_DEPTH, &mut { MAX_PARTS }).unwrap_or(Kind::Null).nullable();
    Ok(fields.map(|field| Field::new(&field.name, column(field.ty))).collect())
}

fn kind(types: &AvroTypes, id: AvroTypeId, depth: u8, parts: &mut u32) -> Option<Kind> {
    *parts = parts.checked_sub(1)?;
    let mut inner = |id| kind(types, id, depth.checked_sub(1)?, parts);
    Some(match &types[id] {
        _ if let Some(scalar) = types.scalar(id) => scalar_kind(scalar)?,
        AvroType::Array(item) => Kind::Array(Box::new(inner(*item)?.nullable())),
        AvroType::Map(item) => {
            Kind::Map(Box::new(Kind::STRING.nullable()), Box::new(inner(*item)?.nullable()))
        }
        AvroType::Record { fields, .. } => {
            let fields =
                fields.iter().map(|field| Some(Field::new(&field.name, inner(field.ty)?.nullable())));
            Kind::Row(fields.collect::<Option<Vec<_>>>().filter(|fields| !fields.is_empty())?)
        }
        AvroType::Union(branches) => {
            let mut kinds =
                branches.iter().filter(|&&id| !matches!(types[id], AvroType::Null)).map(|&id| inner(id));
            let first = kinds.next().unwrap_or(Some(Kind::STRING))?;
            kinds.try_fold(first, |one, other| common(one, other?))?
        }
        AvroType::Null | AvroType::Enum { .. } | AvroType::Scalar(_) => Kind::STRING,
    })
}

/// Returns the type that Avro's specification lets both types be promoted to.
fn common(one: Kind, other: Kind) -> Option<Kind> {
    use Kind::{BigInt, Double, Float, Int};
    match (one, other) {
        (one, other) if one == other => Some(one),
        (Int | BigInt, Int | BigInt) => Some(BigInt),
        (Int | BigInt | Float | Double, Int | BigInt | Float | Double) => Some(Double),
        (one, other) => {
            [one, other].iter().all(|kind| kind.is_string() || kind.is_binary()).then_some(Kind::BYTES)
        }
    }
}

fn scalar_kind(AvroScalar { encoding, logical_type }: AvroScalar) -> Option<Kind> {
    Some(match (logical_type, encoding) {
        (LogicalType::Date, _) => Kind::Date,
        (LogicalType::Time(_), _) => Kind::Time(3),
        (LogicalType::Timestamp { unit, is_instant: true }, _) => Kind::TimestampLtz(digits(unit)),
        (LogicalType::Timestamp { unit, .. }, _) => Kind::Timestamp(digits(unit)),
        (LogicalType::Decimal { precision, scale }, _) => decimal(precision, scale.into())?,
        (LogicalType::VariableDecimal, _) | (_, Encoding::ScaleAndBytes) => Kind::Decimal(38, 18),
        (LogicalType::Uuid, _) | (_, Encoding::String) => Kind::STRING,
        (_, Encoding::Boolean) => Kind::Boolean,
        (_, Encoding::Int) => Kind::Int,
        (_, Encoding::Long) => Kind::BigInt,
        (_, Encoding::Float) => Kind::Float,
        (_, Encoding::Double) => Kind::Double,
        (_, Encoding::Bytes | Encoding::Fixed(_)) => Kind::BYTES,
    })
}
