//! Limits the bytes that one evaluation may produce, its intermediate results included.
//!
//! The width of a result such as `REPEAT(s, n)` is not known until it is computed. So kernels [`spend`] from
//! a budget as they go, and stop when it runs out. The evaluator then tries again with fewer rows. The budget
//! belongs to the thread, because DataFusion's expressions pass no context on to a kernel.

use std::cell::Cell;
use std::ops::Range;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use super::argument::offsets;
use super::nested::children;
use crate::error::Result;

/// The most bytes that Arrow's 32-bit offsets can address.
pub(super) const LARGEST_COLUMN: usize = i32::MAX as usize;

thread_local! {
    /// The bytes that are left, which are negative once the budget is exceeded.
    static LEFT: Cell<i64> = const { Cell::new(i64::MAX) };
}

/// Runs `evaluate` with a budget, and also returns what it spent. If that is more than the budget, the result
/// means nothing, even if it is not an error: `TRY_CAST` turns errors into NULL.
pub(super) fn with_budget<T>(budget: i64, evaluate: impl FnOnce() -> T) -> (T, i64) {
    let outer = LEFT.replace(budget);
    (evaluate(), budget - LEFT.replace(outer))
}

/// The most bytes that the next call of [`spend`] accepts.
pub(super) fn available() -> usize {
    LEFT.get().clamp(0, LARGEST_COLUMN as i64) as usize
}

/// Takes bytes from the budget. Returns an error if they exceed it, or are too many for one column.
pub(super) fn spend(bytes: usize) -> Result<()> {
    let fits = bytes <= available();
    LEFT.set(LEFT.get() - bytes as i64);
    if fits { Ok(()) } else { Err(ArrowError::OffsetOverflowError(bytes).into()) }
}

/// Returns about how many bytes some rows of `columns` take. It does not visit the rows.
pub(crate) fn bytes_of_rows(columns: &[ArrayRef], rows: Range<usize>) -> usize {
    let items = |offsets: &[i32]| offsets[rows.start] as usize..offsets[rows.end] as usize;
    let contents = |column: &ArrayRef| match column.data_type() {
        DataType::Utf8 => items(column.as_string::<i32>().offsets()).len(),
        DataType::Binary => items(column.as_binary::<i32>().offsets()).len(),
        DataType::List(_) | DataType::Map(..) => bytes_of_rows(&[children(column)], items(offsets(column))),
        DataType::Struct(_) => bytes_of_rows(column.as_struct().columns(), rows.clone()),
        _ => 0,
    };
    let slots = |column: &ArrayRef| rows.len() * column.data_type().primitive_width().unwrap_or(4);
    columns.iter().map(|column| slots(column) + contents(column)).sum()
}
