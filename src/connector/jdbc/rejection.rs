//! Finds which rows of a flush the server rejects, and which columns are the cause.
//!
//! The server's error names no row. So a rejected flush is written again in halves, each behind an SQL
//! savepoint, until the parts that fail are single rows.

use std::collections::HashSet;
use std::slice::from_ref;

use tokio_postgres::Client;
use tokio_postgres::error::{DbError, SqlState};

use super::catalog::constrained_columns;
use super::failure::JdbcError;
use super::parameters::{as_json, parameters};
use super::relation::{Relation, parameter_rows};
use super::target::JdbcTarget;
use crate::error::{Error, Result};
use crate::message::Batch;
use crate::types::Field;

/// A job without dead letters stops searching once more than this many rows wait to be tried again.
const MAX_WAITING_ROWS: usize = 100;
/// The most characters of a row or a key that an error shows.
const MAX_SHOWN_CHARS: usize = 300;

/// A change that the server has rejected. The row and its key are JSON objects.
pub(super) struct RejectedChange {
    pub row: String,
    pub key: Option<String>,
    pub is_delete: bool,
    pub reason: String,
}

impl RejectedChange {
    /// The error with which this change fails a job that has no dead letters.
    pub fn error(&self) -> Error {
        let change = if self.is_delete { "the delete of the row" } else { "the row" };
        let (by, json) = self.key.as_ref().map_or(("", &self.row), |key| (" with the key", key));
        let shown = json
            .char_indices()
            .nth(MAX_SHOWN_CHARS)
            .map_or(json.clone(), |(end, _)| format!("{}...", &json[..end]));
        Error::failed(format!("{change}{by} {shown} is refused: {}", self.reason))
            .hint("set 'sink.dead-letter.path' to keep such rows aside")
    }
}

/// The server's rejection of a statement, as our error and as the server's own report.
struct Rejection(Error, Box<DbError>);

/// Runs `work` behind a savepoint, and rolls back to that if the server rejects its values, so that the
/// transaction can continue.
async fn attempt<T>(
    client: &Client,
    work: impl Future<Output = Result<T, JdbcError>>,
) -> Result<Result<T, Rejection>, JdbcError> {
    client.batch_execute("SAVEPOINT attempt").await?;
    let (outcome, end) = match work.await {
        Ok(value) => (Ok(value), "RELEASE attempt"),
        Err(JdbcError { error, rejection: Some(report), .. }) => {
            (Err(Rejection(error, report)), "ROLLBACK TO attempt; RELEASE attempt")
        }
        Err(failure) => return Err(failure),
    };
    client.batch_execute(end).await?;
    Ok(outcome)
}

impl JdbcTarget {
    /// Writes the changes that the server accepts, and returns the others. If the table has no dead letters,
    /// the first rejected change is an error instead.
    pub async fn write_accepted(
        &self,
        changes: &Batch,
        client: &Client,
        table: &Relation,
    ) -> Result<Vec<RejectedChange>, JdbcError> {
        let last: HashSet<u32> = self.last_changes(changes)?.into_iter().collect();
        // If an insert is rejected, an earlier insert with its key must stay, as it would if a flush lay
        // between them. So only an updating job drops the earlier changes of a key.
        let mut rows: Vec<u32> =
            (0..changes.len as u32).filter(|row| !self.updating || last.contains(row)).collect();
        rows.sort_by_key(|&row| changes.change(row as usize).adds());
        client.batch_execute("SET CONSTRAINTS ALL IMMEDIATE").await?;
        let (mut refused, keeps_going) = (Vec::new(), self.dead_letters.is_some());
        loop {
            // These rows may succeed once a later row has added their parent, or has freed a unique value.
            let mut waiting = Vec::new();
            let mut pieces = vec![&rows[..]];
            while let Some(piece) = pieces.pop() {
                let Err(rejection) =
                    attempt(client, self.write(&changes.take(piece)?, client, table)).await?
                else {
                    continue;
                };
                let on_others = [SqlState::FOREIGN_KEY_VIOLATION, SqlState::UNIQUE_VIOLATION];
                match *piece {
                    [row] if on_others.contains(rejection.1.code()) && last.contains(&row) => {
                        waiting.push((row, rejection))
                    }
                    [row] => refused.push((row, rejection)),
                    _ => pieces.extend([&piece[piece.len() / 2..], &piece[..piece.len() / 2]]),
                }
                if !keeps_going && (!refused.is_empty() || waiting.len() > MAX_WAITING_ROWS) {
                    break;
                }
            }
            let has_given_up = !pieces.is_empty() || !keeps_going && !refused.is_empty();
            if has_given_up || waiting.is_empty() || waiting.len() == rows.len() {
                refused.extend(waiting);
                break;
            }
            rows = waiting.into_iter().map(|(row, _)| row).collect();
        }
        let mut described = Vec::new();
        for (row, Rejection(error, report)) in refused {
            let columns = self.offending_columns(&changes.take(&[row])?, &report, client, table).await?;
            let reason = match &columns[..] {
                [] => error.to_string(),
                [column] => format!("column '{column}': {error}"),
                _ => format!("columns '{}': {error}", columns.join("', '")),
            };
            let refused = self.refused(changes, row as usize, reason)?;
            if !keeps_going {
                return Err(refused.error().into());
            }
            described.push(refused);
        }
        Ok(described)
    }

    /// Describes the change at index `row` as rejected for `reason`.
    pub fn refused(&self, changes: &Batch, row: usize, reason: String) -> Result<RejectedChange> {
        let key = as_json(&changes.select(&self.key), &self.key_fields(), row)?;
        Ok(RejectedChange {
            row: as_json(&changes.columns, &self.fields, row)?,
            key: Some(key).filter(|_| !self.key.is_empty()),
            is_delete: !changes.change(row).adds(),
            reason,
        })
    }

    /// Finds the columns for which the server rejected a single `change`. There may be none, as with an error
    /// from a trigger.
    async fn offending_columns(
        &self,
        change: &Batch,
        report: &DbError,
        client: &Client,
        table: &Relation,
    ) -> Result<Vec<String>, JdbcError> {
        let adds = change.change(0).adds();
        if let Some(column) = report.column() {
            return Ok(vec![column.to_owned()]);
        }
        if let (Some(schema), Some(name), Some(constraint)) =
            (report.schema(), report.table(), report.constraint())
        {
            // A delete is blocked by a constraint on another table, whose columns are not ours to name.
            return if adds {
                constrained_columns(client, schema, name, constraint).await
            } else {
                Ok(Vec::new())
            };
        }
        // A value that is not of its column's type is found by casting each value alone.
        let is_about_length = [SqlState::STRING_DATA_RIGHT_TRUNCATION, SqlState::STRING_DATA_LENGTH_MISMATCH]
            .contains(report.code());
        for (index, field) in
            self.fields.iter().enumerate().filter(|(index, _)| adds || self.key.contains(index))
        {
            let (value, column) = (Batch::new(change.select(&[index]), 1), table.column(&field.name)?);
            let has_length = matches!(column.scalar_type(), "varchar" | "bpchar" | "bit" | "varbit");
            let is_offending = match attempt(client, is_changed_by_cast(&value, field, client, table)).await?
            {
                Ok(is_changed) => is_changed && has_length && is_about_length,
                Err(Rejection(_, own)) => own.code() == report.code(),
            };
            if is_offending {
                return Ok(vec![column.name.clone()]);
            }
        }
        Ok(Vec::new())
    }
}

/// Casts a value to its column's type, and returns whether that changed its text. The cast fails as storing
/// the value would, except that it truncates a string that is too long.
async fn is_changed_by_cast(
    value: &Batch,
    field: &Field,
    client: &Client,
    table: &Relation,
) -> Result<bool, JdbcError> {
    let (given_value, ty) = (table.value(0, field)?, &table.column(&field.name)?.declared_type);
    let query = format!(
        "SELECT FROM {} WHERE rtrim({given_value}::{ty}::text) <> rtrim({given_value}::text)",
        parameter_rows(1)
    );
    let parameters = parameters(value, from_ref(field));
    Ok(client.execute_typed(&query, &[(&parameters[0].0, parameters[0].1.clone())]).await? > 0)
}
