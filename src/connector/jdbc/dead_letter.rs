//! `'sink.dead-letter.path'`: the rows that the server refuses, as files of JSON lines.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::json;

use super::refusal::Refused;
use crate::config::{Access, Address, OptionReader, Value};
use crate::connector::Declaration;
use crate::error::Result;
use crate::metrics::JobMetrics;
use crate::storage::Location;

#[derive(Clone)]
pub(super) struct DeadLetters {
    table: String,
    folder: Location,
    metrics: Option<Arc<JobMetrics>>,
}

impl DeadLetters {
    /// `None` if the table names no folder for them.
    pub fn new(table: &Declaration, options: &mut OptionReader) -> Result<Option<Self>> {
        let Some(address) = options.get_with("sink.dead-letter.path", Address::parse)? else {
            return Ok(None);
        };
        let folder = Location::new(&address, table.folder, Access::of_table(table.config, options)?);
        Ok(Some(Self { table: table.name.to_owned(), folder, metrics: None }))
    }

    pub fn report_to(&mut self, metrics: &Arc<JobMetrics>) {
        self.metrics = Some(metrics.clone());
    }

    /// Counts the rows as bad records, and returns a line for each.
    pub fn encode(&self, refused: &[Refused]) -> Vec<u8> {
        if let Some((metrics, first)) = self.metrics.as_ref().zip(refused.first()) {
            let example = first.error().parts().0.to_owned();
            metrics.losses.refused(&self.table, refused.len() as u64, example);
        }
        let line = |Refused { row, key, is_delete, reason }: &Refused| {
            let change = if *is_delete { "delete" } else { "write" };
            let mut letter = json!({"table": self.table, "change": change, "reason": reason, "record": row});
            if let Some(key) = key {
                letter["key"] = json!(key);
            }
            format!("{letter}\n").into_bytes()
        };
        refused.iter().flat_map(line).collect()
    }

    /// It blocks.
    pub fn make_folder(&self) -> Result<()> {
        self.folder.make_folder().map_err(self.folder.cannot("write to"))
    }

    /// Makes a file appear whole, in place of any that has the same `id`. It blocks.
    pub fn publish(&self, id: &str, lines: Vec<Bytes>) -> Result<()> {
        self.make_folder()?;
        let file = self.folder.join(format!("part-{id}"));
        file.write(lines).map_err(file.cannot("write"))
    }
}
