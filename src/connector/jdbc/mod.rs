//! The `jdbc` connector, which scans, looks up and writes a PostgreSQL table. It takes the options and URLs
//! of Flink's JDBC connector, but speaks PostgreSQL's protocol itself.
//!
//! `source`, `lookup` and `sink` are the three sides. They run their transactions on connections from a
//! `pool`, and build their SQL from the `relation` that the server's catalog describes.
//!
//! Row values are never part of a statement's text. Each column of values is sent as one parameter, an array
//! of text, which the server casts (`parameters`). Rows come back in binary form (`rows`).
//!
//! No session state outlives a transaction, because a pooler such as PgBouncer may run the next one in
//! another session. Settings are local to the transaction, and statements are unnamed. Results have only
//! built-in types, since the client library would prepare a named statement to ask about any other.

mod catalog;
mod commit;
mod dead_letter;
mod failure;
mod lookup;
mod parameters;
mod pool;
mod position;
mod rejection;
mod relation;
mod rows;
mod sink;
mod source;
mod target;
#[cfg(test)]
mod tests;
mod tls;
mod url;

use std::sync::Arc;

use pool::ConnectionPool;

use super::{Connector, TableDeclaration};
use crate::config::OptionReader;
use crate::error::{Error, Result};

pub(super) fn configure(table: &TableDeclaration, options: &mut OptionReader) -> Result<Connector> {
    let pool = Arc::new(ConnectionPool::new(table, options)?);
    if let Some(field) = table.fields.iter().find(|field| parameters::natural_type(&field.ty.kind).is_none())
    {
        return Err(Error::unsupported(format!("the type {} of the column '{}'", field.ty.kind, field.name))
            .hint("a STRING can stand for any type of PostgreSQL"));
    }
    Ok(Connector {
        source: Some(Box::new(source::JdbcSource::new(&pool, table, options)?)),
        lookup_source: Some(Box::new(lookup::JdbcLookup::new(&pool, options)?)),
        sink: Some(Box::new(sink::JdbcSink::new(&pool, table, options)?)),
        ..Connector::default()
    })
}

/// Runs `work` on the job's runtime and waits for it. The calling thread must be one that may block.
fn wait<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    futures::executor::block_on(tokio::spawn(work))
        .map_err(|_| Error::failed("the job has been cancelled"))?
}
