//! Turns a table's definition into something that a job can read or write.
//!
//! A [`TableDefinition`] holds what `CREATE TABLE` declared. This module reads its options, and combines the
//! connector and the format that they name. The planner asks for one of three things:
//!
//! - A [`TableSource`] lists the table's splits, and creates the decoders of their raw batches. Its
//!   [`BadRecordHandler`] decides what happens to the records that cannot be decoded.
//! - A [`TableSink`] supplies the operator that encodes rows, and creates the writers and the committer.
//! - [`lookup_factory`] gives a lookup join its way to find rows by key.
//!
//! As in Flink, options are checked when a table is used rather than when it is declared, but always before
//! the job starts. An option that nothing reads is an error.

mod bad_records;
mod cache;
mod dead_letter;
mod decoder;
mod decoding;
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
pub(crate) use decoding::Decoding;
pub(crate) use definition::{ColumnDefinition, ColumnOrigin, TableDefinition};
pub(crate) use lookup::{LookupRetry, lookup_factory};
pub(crate) use printout::Printout;
pub(crate) use sink::TableSink;
pub(crate) use source::TableSource;
