//! Applies changes to the table of a `jdbc` sink, with `INSERT ... ON CONFLICT` and `DELETE` statements. It
//! also serializes deferred changes for a checkpoint.

use std::future::ready;
use std::io::Cursor;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use futures::{FutureExt, TryStreamExt};
use tokio_postgres::Client;

use super::dead_letter::DeadLetterWriter;
use super::failure::JdbcError;
use super::parameters::parameters;
use super::pool::{ConnectionPool, TransactionMode};
use super::relation::{Relation, parameter_rows};
use crate::error::{Error, Result};
use crate::message::{Batch, Change};
use crate::state::RowCodec;
use crate::types::{Field, Kind, arrow_schema};

const ROWS_PER_STATEMENT: usize = 8192;

/// The table that a sink writes. Both the writers and the committer apply their changes through it.
#[derive(Clone)]
pub(super) struct JdbcTarget {
    pub pool: Arc<ConnectionPool>,
    pub fields: Arc<[Field]>,
    /// The primary key, as indices into `fields`. Without one, rows are only appended.
    pub key: Vec<usize>,
    pub retries: u64,
    /// Whether the query produces updates, so that rows may be deleted.
    pub updating: bool,
    pub dead_letters: Option<DeadLetterWriter>,
}

impl JdbcTarget {
    pub fn key_fields(&self) -> Vec<Field> {
        self.key.iter().map(|&column| self.fields[column].clone()).collect()
    }

    fn insert(&self, table: &Relation) -> Result<String> {
        let columns =
            self.fields.iter().map(|field| table.column(&field.name)).collect::<Result<Vec<_>>>()?;
        let names: Vec<String> = columns.iter().map(|column| column.quoted()).collect();
        let values = self.fields.iter().enumerate().map(|(index, field)| table.value(index, field));
        let (values, rows) = (values.collect::<Result<Vec<_>>>()?.join(", "), parameter_rows(names.len()));
        let insert = format!("INSERT INTO {} ({}) SELECT {values} FROM {rows}", table.name, names.join(", "));
        let key: Vec<&str> = self.key.iter().map(|&column| names[column].as_str()).collect();
        // A key column in which different strings can be equal is updated too. It then holds the text of its
        // last row, whether or not an earlier flush has stored another.
        let updated = (0..names.len()).filter(|n| !self.key.contains(n) || columns[*n].ignores_spelling());
        let updates: Vec<String> = updated.map(|n| format!("{0} = EXCLUDED.{0}", names[n])).collect();
        Ok(match (key.join(", "), updates.join(", ")) {
            (key, _) if key.is_empty() => insert,
            (key, updates) if updates.is_empty() => format!("{insert} ON CONFLICT ({key}) DO NOTHING"),
            (key, updates) => format!("{insert} ON CONFLICT ({key}) DO UPDATE SET {updates}"),
        })
    }

    fn delete(&self, table: &Relation) -> Result<String> {
        let (rows, condition) = (parameter_rows(self.key.len()), table.stores(&self.key_fields())?);
        Ok(format!("DELETE FROM {} AS t USING {rows} WHERE {condition}", table.name))
    }

    /// Has the server plan the statements, which reports a wrong column, type or key, or a missing privilege,
    /// before any row is written.
    pub async fn probe(&self) -> Result<()> {
        let probe = self.pool.run(TransactionMode::Read, 0, self, |target, client, table| {
            target.explain(client, table).boxed()
        });
        probe.await.map_err(|failure| failure.error)
    }

    async fn explain(&self, client: &Client, table: &Relation) -> Result<(), JdbcError> {
        let none = Batch::new(RecordBatch::new_empty(arrow_schema(&self.fields)).columns().to_vec(), 0);
        let delete = self.updating.then(|| self.delete(table));
        for statement in [self.insert(table)].into_iter().chain(delete) {
            execute(client, &format!("EXPLAIN {}", statement?), &none, &self.fields).await?;
        }
        Ok(())
    }

    /// Returns the index of the last change of each key, since a statement may touch a row only once. The
    /// indices are sorted by key, so that writers which share keys cannot deadlock.
    pub fn last_changes(&self, changes: &Batch) -> Result<Vec<u32>> {
        if self.key.is_empty() {
            return Ok((0..changes.len as u32).collect());
        }
        let codec = RowCodec::new(self.key.iter().map(|&column| self.fields[column].ty.arrow()))?;
        let keys = codec.encode(&changes.select(&self.key))?;
        let mut last = Vec::from_iter((0..changes.len as u32).rev());
        last.sort_by_key(|&row| keys.row(row as usize));
        last.dedup_by_key(|&mut row| keys.row(row as usize));
        Ok(last)
    }

    /// Returns the last change of each key, in the order of arrival. That order decides between keys that
    /// only the server finds equal.
    pub fn net_changes(&self, batches: &[Batch]) -> Result<Batch> {
        let all = Batch::concat(batches)?;
        let mut last = self.last_changes(&all)?;
        last.sort_unstable();
        all.take(&last)
    }

    /// Keeps the last of each group of `rows` whose `keys` the table would store as the same key. Examples
    /// are 'a' and 'A' in a `citext`, and 1.01 and 1.02 in a `numeric(2, 1)`.
    async fn last_for_server(
        &self,
        keys: &Batch,
        mut rows: Vec<u32>,
        client: &Client,
        table: &Relation,
    ) -> Result<Vec<u32>, JdbcError> {
        let fields = self.key_fields();
        let keeps_apart = |key: &Field| {
            table.column(&key.name).is_ok_and(|column| column.preserves_distinctness(&key.ty.kind))
        };
        if rows.len() < 2 || fields.iter().all(keeps_apart) {
            return Ok(rows);
        }
        rows.sort_unstable();
        let stored = fields.iter().enumerate().map(|(index, key)| table.stored(index, key));
        let (stored, given) = (stored.collect::<Result<Vec<_>>>()?.join(", "), parameter_rows(fields.len()));
        let query = format!("SELECT max(v.n) FROM {given} GROUP BY {stored} ORDER BY {stored}");
        let last = client.query_typed_raw(&query, parameters(&keys.take(&rows)?, &fields)).await?;
        Ok(last
            .and_then(|row| ready(row.try_get(0)))
            .map_ok(|n: i64| rows[n as usize - 1])
            .try_collect()
            .await?)
    }

    /// Writes the last change of each key. The deletes go first, so a row that the query still has is
    /// not lost to the delete of a key that only the server finds equal to its own.
    pub async fn write(&self, changes: &Batch, client: &Client, table: &Relation) -> Result<(), JdbcError> {
        let (added, gone): (Vec<u32>, Vec<u32>) =
            self.last_changes(changes)?.into_iter().partition(|&row| changes.change(row as usize).adds());
        let keys = Batch::new(changes.select(&self.key), changes.len);
        for rows in gone.chunks(ROWS_PER_STATEMENT) {
            execute(client, &self.delete(table)?, &keys.take(rows)?, &self.key_fields()).await?;
        }
        for rows in self.last_for_server(&keys, added, client, table).await?.chunks(ROWS_PER_STATEMENT) {
            execute(client, &self.insert(table)?, &changes.take(rows)?, &self.fields).await?;
        }
        Ok(())
    }

    /// Writes the changes in one transaction. Returns the dead letters of those that the server rejected.
    pub async fn apply(&self, batches: &[Batch]) -> Result<Vec<u8>> {
        if batches.is_empty() {
            return Ok(Vec::new());
        }
        let context = (self, Batch::concat(batches)?);
        let whole = self.pool.run(
            TransactionMode::Write,
            self.retries,
            &context,
            |(target, changes), client, table| target.write(changes, client, table).boxed(),
        );
        match whole.await {
            Err(JdbcError { rejection: Some(_), .. }) => {}
            outcome => return outcome.map(|()| Vec::new()).map_err(|failure| failure.error),
        }
        let rest = self.pool.run(
            TransactionMode::Write,
            self.retries,
            &context,
            |(target, changes), client, table| target.write_accepted(changes, client, table).boxed(),
        );
        let refused = rest.await.map_err(|failure| failure.error)?;
        Ok(self.dead_letters.as_ref().map(|letters| letters.encode(&refused)).unwrap_or_default())
    }

    /// Serializes changes for a checkpoint, as an Arrow stream. A last column says whether each row is added
    /// or deleted.
    pub fn store(&self, changes: &Batch) -> Result<Vec<u8>> {
        let schema =
            arrow_schema(&[&self.fields[..], &[Field::new("$adds", Kind::Boolean.not_null())]].concat());
        let adds: BooleanArray = (0..changes.len).map(|row| Some(changes.change(row).adds())).collect();
        let mut stream = StreamWriter::try_new(Vec::new(), &schema)?;
        stream.write(&RecordBatch::try_new(schema, [&changes.columns[..], &[Arc::new(adds)]].concat())?)?;
        Ok(stream.into_inner()?)
    }

    /// Reads changes that [`Self::store`] serialized. Fails if the table's columns have changed since.
    pub fn load(&self, stored: &Bytes) -> Result<Batch> {
        let rows = StreamReader::try_new(Cursor::new(stored), None)?.next();
        let mut rows = rows.ok_or_else(|| Error::internal("a checkpoint lacks its changes"))??;
        let adds = rows.remove_column(rows.num_columns() - 1);
        if rows.schema() != arrow_schema(&self.fields) {
            return Err(Error::invalid(format!(
                "the checkpoint has rows for {} in other columns",
                self.pool.name()
            ))
            .hint("run the script that wrote it once more, and stop it cleanly"));
        }
        let changes =
            adds.as_boolean().values().iter().map(|adds| if adds { Change::Insert } else { Change::Delete });
        Ok(Batch::with_changes(rows.columns().to_vec(), changes.collect()))
    }
}

async fn execute(client: &Client, statement: &str, rows: &Batch, fields: &[Field]) -> Result<(), JdbcError> {
    let parameters = parameters(rows, fields);
    let parameters: Vec<_> = parameters.iter().map(|(texts, ty)| (texts as _, ty.clone())).collect();
    Ok(client.execute_typed(statement, &parameters).await.map(drop)?)
}
