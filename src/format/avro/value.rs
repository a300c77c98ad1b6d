//! Reads Avro values into column builders, following a plan that `resolve` has made.
//!
//! An [`AvroValueReader`] has a [`ReadPlan`], which handles every case, and may have a fast path for the
//! common ones. When the fast path meets anything unusual, the plan reads the same value again.

use serde_json::Value;

use super::logical_type::LogicalType;
use super::scalar::{AvroScalar, Encoding};
use super::types::{AvroType, AvroTypeId, AvroTypes};
use super::wire::{block, choice, long, sized};
use crate::error::Error;
use crate::format::column::ColumnBuilder;
use crate::format::decoder::excerpt;
use crate::format::simd::{byte, bytes};
use crate::types::Kind;

/// The most array items that take no bytes in one record. Without a limit, five bytes could claim two
/// billion.
const EMPTY_ITEMS: u64 = 1000;

/// How one value of the writer's schema is read.
pub(super) enum ReadPlan {
    Null,
    Scalar(AvroScalar),
    /// One symbol of an enum, which is pushed as this text.
    Symbol(String),
    /// A union or an enum. The data holds an index into these readers, and then the value.
    Choice(Vec<AvroValueReader>),
    Array {
        item: Box<AvroValueReader>,
        takes_no_bytes: bool,
    },
    /// A map, with the readers of its keys and of its values.
    Map(Box<[AvroValueReader; 2]>),
    /// A record, with one step for each of the writer's fields.
    Record {
        steps: Vec<FieldPlan>,
        missing: Vec<MissingField>,
    },
    /// A value that no column reads.
    Skip(AvroTypeId),
    /// The column cannot hold a value of this type, or this symbol, so the record is bad.
    Refused(Option<AvroTypeId>, Error),
}

/// How one of the writer's fields is read.
pub(super) struct FieldPlan {
    /// The index of the row's field that it fills, or `None` if it is skipped.
    pub column: Option<usize>,
    pub reader: AvroValueReader,
}

/// A column that the writer's record lacks, and the encoded value that it gets instead.
pub(super) struct MissingField {
    pub column: usize,
    pub value: Vec<u8>,
    pub reader: AvroValueReader,
}

pub(super) enum ValueError {
    /// The bytes are not a valid value.
    Damaged,
    /// The value does not fit its column. The record can be skipped.
    Mismatch(Error),
}

/// The state that the readers share while one record is read.
pub(super) struct RecordContext<'a> {
    pub types: &'a AvroTypes,
    /// Whether fast paths may be used. They do not check that strings are UTF-8, since checking a whole
    /// column is faster.
    pub shortcuts: bool,
    /// How many array items that take no bytes the record has had so far.
    pub empty_items: u64,
}

/// Reads the values of one type of the writer's schema into one column.
pub(super) struct AvroValueReader {
    plan: ReadPlan,
    fast_path: AvroFastPath,
    /// If the value is a union of `null` and one other type, the byte that chooses the other type.
    branch: Option<u8>,
    /// Whether the value goes to a column, so that a NULL must be pushed. It is false for a skipped field.
    fills: bool,
}

/// The fast path for one of the most common types. It leaves anything unusual to the plan.
#[derive(Clone, Copy)]
enum AvroFastPath {
    None,
    Boolean,
    Integer { min: i64, max: i64, factor: i64 },
    Float,
    Double,
    Bytes,
    SkipInteger,
    SkipBytes,
    SkipFixed(u8),
}

/// For a union of `null` and one other type, returns the byte that chooses the other branch, and that branch.
/// The byte is the branch's index in zigzag encoding, so it is 0 or 2.
fn nullable<T>(branches: &[T], is_null: impl Fn(&T) -> bool) -> Option<(u8, &T)> {
    match branches {
        [null, other] if is_null(null) => Some((2, other)),
        [other, null] if is_null(null) => Some((0, other)),
        _ => None,
    }
}

impl AvroValueReader {
    pub fn new(plan: ReadPlan, kind: &Kind) -> Self {
        let (branch, value) = match &plan {
            ReadPlan::Choice(branches)
                if let Some((byte, other)) =
                    nullable(branches, |branch| matches!(branch.plan, ReadPlan::Null)) =>
            {
                (Some(byte), &other.plan)
            }
            other => (None, other),
        };
        let fast_path = match value {
            ReadPlan::Scalar(scalar) => match (scalar.encoding, kind) {
                _ if let Some((min, max, factor)) = scalar.integer_range(kind) => {
                    AvroFastPath::Integer { min, max, factor }
                }
                (Encoding::Boolean, _) => AvroFastPath::Boolean,
                (Encoding::Float, Kind::Float) => AvroFastPath::Float,
                (Encoding::Double, Kind::Double) => AvroFastPath::Double,
                (Encoding::String | Encoding::Bytes, _) if kind.is_binary() => AvroFastPath::Bytes,
                (Encoding::String, _) if kind.is_string() => AvroFastPath::Bytes,
                (Encoding::Bytes, _) if scalar.logical_type == LogicalType::Plain => AvroFastPath::Bytes,
                _ => AvroFastPath::None,
            },
            _ => AvroFastPath::None,
        };
        Self { plan, fast_path, branch, fills: true }
    }

    /// Returns a reader that skips values of the type `id`.
    pub fn skip(types: &AvroTypes, id: AvroTypeId) -> Self {
        let branches = types.branches(id);
        let (branch, value) = nullable(&branches, |&branch| matches!(types[branch], AvroType::Null))
            .map_or((None, id), |(byte, &other)| (Some(byte), other));
        let fast_path = match types.scalar(value).map(|scalar| scalar.encoding) {
            Some(Encoding::Boolean) => AvroFastPath::SkipFixed(1),
            Some(Encoding::Float) => AvroFastPath::SkipFixed(4),
            Some(Encoding::Double) => AvroFastPath::SkipFixed(8),
            Some(Encoding::Int | Encoding::Long) => AvroFastPath::SkipInteger,
            Some(Encoding::String | Encoding::Bytes) => AvroFastPath::SkipBytes,
            _ => AvroFastPath::None,
        };
        Self { plan: ReadPlan::Skip(id), fast_path, branch, fills: false }
    }

    /// Reads the value at `at`, and returns where it ends, which may be past the end of `data`. After an
    /// error, `column` may hold a part of the value.
    #[inline(always)]
    fn read(
        &self,
        data: &[u8],
        at: usize,
        column: &mut ColumnBuilder,
        context: &mut RecordContext,
    ) -> Result<usize, ValueError> {
        match context.shortcuts.then(|| self.try_fast_path(data, at, column)).flatten() {
            Some(end) => Ok(end),
            None => self.follow_plan(data, at, column, context),
        }
    }

    /// Reads a whole row as `read` would, but saves a function call if the row is a plain record.
    #[inline(always)]
    pub fn read_row(
        &self,
        data: &[u8],
        at: usize,
        rows: &mut ColumnBuilder,
        context: &mut RecordContext,
    ) -> Result<usize, ValueError> {
        match &self.plan {
            ReadPlan::Record { steps, missing } => read_record(steps, missing, data, at, rows, context),
            _ => self.follow_plan(data, at, rows, context),
        }
    }

    #[inline(always)]
    fn try_fast_path(&self, data: &[u8], mut at: usize, column: &mut ColumnBuilder) -> Option<usize> {
        if let Some(value) = self.branch {
            let branch = byte(data, at);
            at += 1;
            if branch != value {
                (branch == value ^ 2).then_some(())?;
                if self.fills {
                    column.push_null();
                }
                return Some(at);
            }
        }
        let (word, end) = match self.fast_path {
            AvroFastPath::None => return None,
            AvroFastPath::Boolean => (Some(byte(data, at)).filter(|&byte| byte < 2)?.into(), at + 1),
            AvroFastPath::Integer { min, max, factor } => {
                let (value, end) = long(data, at).filter(|(value, _)| (min..=max).contains(value))?;
                (value * factor, end)
            }
            AvroFastPath::Float => (u32::from_le_bytes(bytes(data, at)).into(), at + 4),
            AvroFastPath::Double => (i64::from_le_bytes(bytes(data, at)), at + 8),
            AvroFastPath::Bytes => {
                let (value, end) = sized(data, at)?;
                column.bytes.extend_from_slice(value);
                (column.bytes.len() as i64, end)
            }
            AvroFastPath::SkipInteger => return Some(long(data, at)?.1),
            AvroFastPath::SkipBytes => return Some(sized(data, at)?.1),
            AvroFastPath::SkipFixed(size) => return Some(at + usize::from(size)),
        };
        column.push(word);
        Some(end)
    }

    #[inline(never)]
    fn follow_plan(
        &self,
        data: &[u8],
        mut at: usize,
        column: &mut ColumnBuilder,
        context: &mut RecordContext,
    ) -> Result<usize, ValueError> {
        match &self.plan {
            ReadPlan::Record { steps, missing } => {
                at = read_record(steps, missing, data, at, column, context)?
            }
            ReadPlan::Null => column.push_null(),
            ReadPlan::Scalar(scalar) => {
                let (datum, end) = scalar.read(data, at).ok_or(ValueError::Damaged)?;
                if scalar.push(datum, column).is_none() {
                    let value = excerpt(scalar.show(datum).as_bytes());
                    return Err(mismatch(column, format!("a value does not fit {}: {value}", column.kind)));
                }
                at = end;
            }
            ReadPlan::Symbol(symbol) => {
                column.bytes.extend_from_slice(symbol.as_bytes());
                column.close_bytes();
            }
            ReadPlan::Choice(branches) => {
                let (branch, start) = choice(data, at, branches).ok_or(ValueError::Damaged)?;
                at = branch.follow_plan(data, start, column, context)?;
            }
            ReadPlan::Array { item, takes_no_bytes } => {
                at = each_item(data, at, |at| {
                    context.empty_items += u64::from(*takes_no_bytes);
                    if context.empty_items > EMPTY_ITEMS {
                        return Err(mismatch(
                            column,
                            format!("it claims more than {EMPTY_ITEMS} items that take no bytes"),
                        ));
                    }
                    item.read(data, at, &mut column.children[0], context)
                })?;
                column.close_children();
            }
            ReadPlan::Map(pair) => {
                at = each_item(data, at, |at| {
                    let at = pair[0].read(data, at, &mut column.children[0], context)?;
                    pair[1].read(data, at, &mut column.children[1], context)
                })?;
                column.close_children();
            }
            ReadPlan::Skip(id) => at = context.types.skip(*id, data, at).ok_or(ValueError::Damaged)?,
            ReadPlan::Refused(_, error) => return Err(ValueError::Mismatch(error.clone())),
        }
        Ok(at)
    }

    /// Returns the value at `at` as JSON for a dead letter, and where it ends. Each scalar becomes a string.
    pub fn show(
        &self,
        data: &[u8],
        mut at: usize,
        column: &ColumnBuilder,
        types: &AvroTypes,
    ) -> Option<(Value, usize)> {
        let scalar = |scalar: AvroScalar, at| {
            scalar.read(data, at).map(|(datum, end)| (scalar.show(datum).into(), end))
        };
        let mut members = serde_json::Map::new();
        match &self.plan {
            ReadPlan::Null | ReadPlan::Refused(None, _) => return Some((Value::Null, at)),
            ReadPlan::Scalar(own) => return scalar(*own, at),
            ReadPlan::Symbol(symbol) => return Some((symbol.as_str().into(), at)),
            ReadPlan::Choice(branches) => {
                let (branch, start) = choice(data, at, branches)?;
                return branch.show(data, start, column, types);
            }
            &(ReadPlan::Skip(id) | ReadPlan::Refused(Some(id), _)) => {
                let other = || Some((Value::Null, types.skip(id, data, at)?));
                return types.scalar(id).map_or_else(other, |own| scalar(own, at));
            }
            ReadPlan::Array { takes_no_bytes: true, .. } => {
                while let (1.., start) = block(data, at)? {
                    at = start;
                }
                return Some((Value::Null, block(data, at)?.1));
            }
            ReadPlan::Array { item, .. } => {
                let mut items = Vec::new();
                let end = each_item(data, at, |at| {
                    let (value, end) =
                        item.show(data, at, &column.children[0], types).ok_or(ValueError::Damaged)?;
                    items.push(value);
                    Ok(end)
                });
                return Some((items.into(), end.ok()?));
            }
            ReadPlan::Map(pair) => {
                let entry = |at| {
                    let (key, at) = sized(data, at).ok_or(ValueError::Damaged)?;
                    let (value, end) =
                        pair[1].show(data, at, &column.children[1], types).ok_or(ValueError::Damaged)?;
                    members.insert(String::from_utf8_lossy(key).into_owned(), value);
                    Ok(end)
                };
                at = each_item(data, at, entry).ok()?;
            }
            ReadPlan::Record { steps, .. } => {
                let Kind::Row(fields) = &column.kind else { return None };
                for FieldPlan { column: index, reader } in steps {
                    let (value, end) = reader.show(
                        data,
                        at,
                        index.map_or(column, |index| &column.children[index]),
                        types,
                    )?;
                    members.extend(index.map(|index| (fields[index].name.clone(), value)));
                    at = end;
                }
            }
        }
        Some((members.into(), at))
    }
}

#[inline(always)]
fn read_record(
    steps: &[FieldPlan],
    missing: &[MissingField],
    data: &[u8],
    mut at: usize,
    row: &mut ColumnBuilder,
    context: &mut RecordContext,
) -> Result<usize, ValueError> {
    for step in steps {
        // The reader of a skipped field never touches its column, so it can be given the row itself.
        let column = match step.column {
            Some(index) => &mut row.children[index],
            None => &mut *row,
        };
        at = step.reader.read(data, at, column, context)?;
    }
    for MissingField { column, value, reader } in missing {
        reader.follow_plan(value, 0, &mut row.children[*column], context)?;
    }
    row.close_children();
    Ok(at)
}

#[cold]
fn mismatch(column: &ColumnBuilder, message: String) -> ValueError {
    ValueError::Mismatch(Error::failed(format!("column '{}': {message}", column.name)))
}

/// Calls `item` with the start of each item of the array or map at `at`, and returns where the collection
/// ends.
#[inline]
fn each_item(
    data: &[u8],
    mut at: usize,
    mut item: impl FnMut(usize) -> Result<usize, ValueError>,
) -> Result<usize, ValueError> {
    loop {
        let count;
        (count, at) = block(data, at).ok_or(ValueError::Damaged)?;
        if count == 0 {
            return Ok(at);
        }
        for _ in 0..count {
            at = item(at)?;
            if at > data.len() {
                return Err(ValueError::Damaged);
            }
        }
    }
}
