//! Implements `'sink.dead-letter.path'`, which writes the rows that the server rejects to files of JSON
//! lines, so that they do not fail the job.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::json;

use super::rejection::RejectedChange;
use crate::config::{ConfigValue, OptionReader, S3Access, StorageAddress};
use crate::connector::TableDeclaration;
use crate::error::Result;
use crate::metrics::JobMetrics;
use crate::storage::FileLocation;

/// Encodes rejected rows as dead letters, and writes them to their folder.
#[derive(Clone)]
pub(super) struct DeadLetterWriter {
    table: String,
    folder: FileLocation,
    metrics: Option<Arc<JobMetrics>>,
}

impl DeadLetterWriter {
    /// Returns `None` if the table names no folder for dead letters.
    pub fn new(table: &TableDeclaration, options: &mut OptionReader) -> Result<Option<Self>> {
        let Some(address) = options.get_with("sink.dead-letter.path", StorageAddress::parse)? else {
            return Ok(None);
        };
        let folder = FileLocation::new(&address, table.folder, S3Access::of_table(table.config, options)?);
        Ok(Some(Self { table: table.name.to_owned(), folder, metrics: None }))
    }

    /// Sets the metrics in which rejected rows are counted.
    pub fn report_to(&mut self, metrics: &Arc<JobMetrics>) {
        self.metrics = Some(metrics.clone());
    }

    /// Counts the rows as bad records, and returns a line for each.
    pub fn encode(&self, refused: &[RejectedChange]) -> Vec<u8> {
        if let Some((metrics, first)) = self.metrics.as_ref().zip(refused.first()) {
            let example = first.error().parts().0.to_owned();
            metrics.losses.refused(&self.table, refused.len() as u64, example);
        }
        let line = |RejectedChange { row, key, is_delete, reason }: &RejectedChange| {
            let change = if *is_delete { "delete" } else { "write" };
            let mut letter = json!({"table": self.table, "change": change, "reason": reason, "record": row});
            if let Some(key) = key {
                letter["key"] = json!(key);
            }
            format!("{letter}\n").into_bytes()
        };
        refused.iter().flat_map(line).collect()
    }

    /// Creates the folder for the dead letters. This call blocks.
    pub fn make_folder(&self) -> Result<()> {
        self.folder.make_folder().map_err(self.folder.io_error("write to"))
    }

    /// Writes a file atomically, replacing any that has the same `id`. This call blocks.
    pub fn publish(&self, id: &str, lines: Vec<Bytes>) -> Result<()> {
        self.make_folder()?;
        let file = self.folder.join(format!("part-{id}"));
        file.write(lines).map_err(file.io_error("write"))
    }
}
