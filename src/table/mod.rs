//! Tables: a definition, and the connector and the format that its options name, put together.
//!
//! Options are checked when a table is used, as in Flink, and always before the job starts.

mod bad_records;
mod cache;
mod dead_letter;
mod decoder;
mod definition;
mod key;
mod key_value;
mod lookup;
mod lookup_response;
mod messages;
mod printout;
mod resolved;
mod sink;
mod source;
mod split_order;
#[cfg(test)]
mod tests;

pub(crate) use bad_records::BadRecordHandler;
pub(crate) use dead_letter::DEAD_LETTERS;
pub(crate) use definition::{ColumnDefinition, ColumnOrigin, TableDefinition};
pub(crate) use lookup::{LookupRetry, lookup_factory};
pub(crate) use printout::Printout;
pub(crate) use sink::TableSink;
pub(crate) use source::TableSource;
