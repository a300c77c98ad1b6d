//! Tables: a definition, and the connector and the format that its options name, put together.
//!
//! Options are checked when a table is used, as in Flink, and always before the job starts.

mod answer;
mod assembly;
mod cache;
mod dead_letter;
mod decoder;
mod definition;
mod key;
mod lookup;
mod messages;
mod pairing;
mod printout;
mod screen;
mod sink;
mod source;
mod split_order;
#[cfg(test)]
mod tests;

pub(crate) use dead_letter::DEAD_LETTERS;
pub(crate) use definition::{Column, Origin, Table};
pub(crate) use lookup::{Retry, lookups};
pub(crate) use printout::Printout;
pub(crate) use screen::Screen;
pub(crate) use sink::Sink;
pub(crate) use source::Source;
