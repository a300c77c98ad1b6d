//! Windows of time.
//!
//! Bounds are wall-clock times in epoch milliseconds, and watermarks are instants. For a
//! `TIMESTAMP` the two are the same, since its zone is taken to be UTC.

mod assign;
mod grid;
mod session;
mod slices;
#[cfg(test)]
mod tests;

pub(crate) use assign::{AssignSlices, AssignWindows, WindowSource};
pub(crate) use grid::WindowGrid;
pub(crate) use session::SessionAggregate;
pub(crate) use slices::WindowAggregate;
