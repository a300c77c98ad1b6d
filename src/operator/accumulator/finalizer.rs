//! Computes the results of the aggregates that keep their values, such as `LISTAGG` and `COLLECT`.
//! `ValuesAccumulator` decodes each group's values into a list and passes the lists here.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int32Array, ListArray, MapArray, StringArray, StructArray, UInt32Array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use datafusion_common::ScalarValue;

use crate::error::{Error, Result};
use crate::function::{AggregateCall, ExprNode};

/// A list of values for each group, and how often each value occurs.
pub(super) struct ValueLists {
    pub offsets: OffsetBuffer<i32>,
    pub values: ArrayRef,
    pub weights: Vec<i64>,
}

/// The last step of an aggregate, which turns a group's list of values into its result.
pub(super) enum Finalizer {
    First,
    Last,
    Single,
    Array,
    Joined(String),
    /// Builds a multiset. The fields describe the entries of its Arrow map.
    Multiset(FieldRef, Fields),
    /// Concatenates JSON arrays that each have one element.
    JsonArray,
    /// Merges JSON objects. Each value is a pair of a key and an object that has that one member.
    JsonObject,
}

impl Finalizer {
    /// The finalizer of a `LISTAGG` call.
    pub fn joined(call: &AggregateCall) -> Result<Self> {
        match &call.args[1].node {
            ExprNode::Literal(ScalarValue::Utf8(Some(separator))) => Ok(Self::Joined(separator.clone())),
            _ => Err(Error::internal("the separator of LISTAGG is not a constant")),
        }
    }

    /// The finalizer of a `COLLECT` call.
    pub fn multiset(call: &AggregateCall) -> Result<Self> {
        if let DataType::Map(entries, _) = call.ty.arrow()
            && let DataType::Struct(fields) = entries.data_type()
        {
            return Ok(Self::Multiset(entries.clone(), fields.clone()));
        }
        Err(Error::internal("the result of COLLECT is not a multiset"))
    }

    /// Whether a value can make no difference to the result, as a NULL under `ABSENT ON NULL` cannot. Such
    /// values are not kept, so that no read has to pass over them.
    pub fn ignores(&self, values: &ArrayRef, row: usize) -> bool {
        match self {
            Self::JsonArray => values.as_string::<i32>().value(row) == "[]",
            Self::JsonObject => values.as_struct().column(1).as_string::<i32>().value(row) == "{}",
            _ => false,
        }
    }

    /// Returns one result for each list. For `First` and `Last`, the caller has already picked the value.
    pub fn result(&self, lists: ValueLists) -> Result<ArrayRef> {
        let ValueLists { offsets, values, weights } = &lists;
        let ranges = || offsets.windows(2).map(|pair| pair[0] as usize..pair[1] as usize);
        let filled = || ranges().map(|range| Some(range).filter(|range| !range.is_empty()));
        let several = |range: &Range<usize>| range.len() > 1 || weights[range.start] > 1;
        Ok(match self {
            Self::Single if filled().flatten().any(|range| several(&range)) => {
                return Err(Error::failed("a scalar subquery gave more than one row"));
            }
            Self::First | Self::Last | Self::Single => {
                take(values, &filled().map(|range| Some(range?.start as u32)).collect::<UInt32Array>(), None)?
            }
            Self::Array => list(offsets.clone(), values.clone())?,
            Self::Joined(separator) => {
                let texts = values.as_string::<i32>();
                let join = |range: Range<usize>| {
                    range.map(|row| texts.value(row)).collect::<Vec<_>>().join(separator)
                };
                strings(filled().map(|range| range.map(join)).collect())?
            }
            Self::Multiset(entries, fields) => {
                let counts = Int32Array::from_iter_values(weights.iter().map(|&count| count as i32));
                let pairs =
                    StructArray::try_new(fields.clone(), vec![values.clone(), Arc::new(counts)], None)?;
                Arc::new(MapArray::try_new(entries.clone(), offsets.clone(), pairs, None, false)?)
            }
            Self::JsonArray => strings(
                ranges()
                    .map(|range| Some(format!("[{}]", join_contents(values.as_string(), range))))
                    .collect(),
            )?,
            Self::JsonObject => {
                let [keys, members] = [0, 1].map(|field| values.as_struct().column(field).as_string::<i32>());
                let object = |range: Range<usize>| {
                    let mut previous = None;
                    for row in range.clone() {
                        let key = keys.value(row);
                        if previous.replace(key) == Some(key) || weights[row] > 1 {
                            return Err(Error::failed(format!(
                                "JSON_OBJECTAGG was given the key '{key}' twice"
                            )));
                        }
                    }
                    Ok(Some(format!("{{{}}}", join_contents(members, range))))
                };
                strings(ranges().map(object).collect::<Result<_>>()?)?
            }
        })
    }
}

/// Builds a list column in which an empty list is NULL.
pub(super) fn list(offsets: OffsetBuffer<i32>, values: ArrayRef) -> Result<ArrayRef> {
    let nulls: NullBuffer = offsets.lengths().map(|length| length > 0).collect();
    let field = Field::new_list_field(values.data_type().clone(), true);
    Ok(Arc::new(ListArray::try_new(field.into(), offsets, values, Some(nulls))?))
}

fn strings(texts: Vec<Option<String>>) -> Result<ArrayRef> {
    if texts.iter().flatten().map(String::len).sum::<usize>() > i32::MAX as usize {
        return Err(Error::failed("the strings that an aggregate has joined hold more than 2 GB"));
    }
    Ok(Arc::new(StringArray::from(texts)))
}

/// Strips the brackets from some JSON arrays or objects, and joins their contents with commas.
fn join_contents(texts: &StringArray, rows: Range<usize>) -> String {
    rows.map(|row| texts.value(row)).map(|text| &text[1..text.len() - 1]).collect::<Vec<_>>().join(",")
}
