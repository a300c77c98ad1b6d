//! The lookup source of the `jdbc` connector. One statement finds the rows of many keys, and several
//! statements run at once.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, UInt32Array};
use arrow::compute::nullif;
use futures::future::{BoxFuture, try_join_all};
use futures::{FutureExt, TryStreamExt};
use tokio::sync::Semaphore;
use tokio_postgres::Client;

use super::failure::JdbcError;
use super::parameters::{as_json, parameters};
use super::pool::{ConnectionPool, TransactionMode};
use super::relation::{Relation, parameter_rows};
use super::rows::{PackedRows, decode};
use crate::config::OptionReader;
use crate::connector::LookupSource;
use crate::error::{Error, Result};
use crate::message::{Batch, DecodedBatch, Lookup, LookupFactory};
use crate::types::Field;

const KEYS_PER_STATEMENT: usize = 1024;
/// The most connections that all tasks of one join use together in one process.
const CONNECTIONS: usize = 8;

#[derive(Clone)]
pub(super) struct JdbcLookup {
    pool: Arc<ConnectionPool>,
    retries: u64,
    permits: Arc<Semaphore>,
    keys: Vec<Field>,
    fields: Vec<Field>,
}

impl JdbcLookup {
    pub fn new(pool: &Arc<ConnectionPool>, options: &mut OptionReader) -> Result<Self> {
        let (retries, permits) =
            (options.get("lookup.max-retries")?.unwrap_or(3), Semaphore::new(CONNECTIONS));
        Ok(Self {
            pool: pool.clone(),
            retries,
            permits: permits.into(),
            keys: Vec::new(),
            fields: Vec::new(),
        })
    }

    /// Fetches the rows of `keys`. `first` is the index of the first of them in the whole request.
    async fn query(
        &self,
        keys: &Batch,
        first: usize,
        client: &Client,
        table: &Relation,
    ) -> Result<Batch, JdbcError> {
        let columns = self.fields.iter().map(|field| table.read(field)).chain([Ok("v.n".to_owned())]);
        let (columns, condition) =
            (columns.collect::<Result<Vec<_>>>()?.join(", "), table.matches(&self.keys)?);
        let statement = format!(
            "SELECT {columns} FROM {} JOIN {} AS t ON {condition}",
            parameter_rows(self.keys.len()),
            table.name
        );
        let mut rows =
            std::pin::pin!(client.query_typed_raw(&statement, parameters(keys, &self.keys)).await?);
        let (mut packed, mut key_indices) = (PackedRows::default(), Vec::new());
        while let Some(row) = rows.try_next().await? {
            packed.push(&row, self.fields.len())?;
            key_indices.push((first as i64 + row.try_get::<_, i64>(self.fields.len())? - 1) as u32);
        }
        let DecodedBatch { batch: mut found, bad_records: bad, .. } = decode(&packed.finish(), &self.fields)?;
        if let Some(record) = bad.into_iter().next() {
            let key = as_json(&keys.columns, &self.keys, key_indices[record.at.start] as usize - first)?;
            return Err(record.error.context(format!("a row with the key {key}")).into());
        }
        found.columns.push(Arc::new(UInt32Array::from(key_indices)));
        Ok(found)
    }

    async fn find_from(&self, keys: &Batch, first: usize) -> Result<Batch> {
        let len = KEYS_PER_STATEMENT.min(keys.len - first);
        let keys = Batch::new(keys.columns.iter().map(|column| column.slice(first, len)).collect(), len);
        let _permit = self.permits.acquire().await.map_err(Error::internal)?;
        let context = (self, keys);
        self.pool
            .run(TransactionMode::Read, self.retries, &context, |(lookup, keys), client, table| {
                lookup.query(keys, first, client, table).boxed()
            })
            .await
            .map_err(|failure| failure.error)
    }
}

impl LookupSource for JdbcLookup {
    fn lookup_factory(&self, keys: &[Field], fields: &[Field]) -> LookupFactory {
        let lookup = Self { keys: keys.to_vec(), fields: fields.to_vec(), ..self.clone() };
        Arc::new(move || Ok(Box::new(lookup.clone())))
    }
}

impl Lookup for JdbcLookup {
    fn find(&mut self, mut keys: Batch) -> BoxFuture<'_, Result<Batch>> {
        Box::pin(async move {
            // The server rejects a string that contains NUL, so no row has such a key. NULL stands in for it,
            // and matches nothing.
            for column in &mut keys.columns {
                if let Some(strings) = column.as_string_opt::<i32>() {
                    *column = nullif(strings, &BooleanArray::from_unary(strings, |key| key.contains('\0')))?;
                }
            }
            let firsts = (0..keys.len.max(1)).step_by(KEYS_PER_STATEMENT);
            Batch::concat(&try_join_all(firsts.map(|first| self.find_from(&keys, first))).await?)
        })
    }
}
