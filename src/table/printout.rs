//! Encodes a query's rows as the CSV or JSON lines that the command line prints. The encoding is an operator
//! inside the job, so it runs on every core.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, StringArray};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::format::{self, RecordEncoder};
use crate::message::Batch;
use crate::operator::{Operator, OperatorFactory, OperatorOutput};
use crate::text::escape_controls;
use crate::types::{Field, Kind};

/// How a query's result is printed.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Printout {
    /// Whether the lines are CSV rather than JSON.
    pub csv: bool,
    /// Whether each row's kind of change comes first.
    pub with_op: bool,
}

impl Printout {
    /// The printed columns: the query's `fields`, after an `op` column if there is one. That column's name
    /// gets leading underscores until it is unique.
    pub fn fields(self, fields: &[Field]) -> Vec<Field> {
        let mut name = "op".to_owned();
        while fields.iter().any(|field| field.name == name) {
            name.insert(0, '_');
        }
        let op = self.with_op.then(|| Field::new(name, Kind::STRING.not_null()));
        op.into_iter().chain(fields.iter().cloned()).collect()
    }

    /// Converts changes to plain inserts with the columns of [`Printout::fields`].
    pub fn rows(self, batch: Batch) -> Batch {
        let op = || StringArray::from_iter_values((0..batch.len).map(|row| batch.change(row).symbol()));
        let op = self.with_op.then(|| Arc::new(op()) as ArrayRef);
        Batch::new(op.into_iter().chain(batch.columns).collect(), batch.len)
    }

    /// The operator that turns rows into a single column of lines.
    pub fn encoder(self, fields: &[Field]) -> Arc<dyn OperatorFactory> {
        Arc::new(self.encode(fields))
    }

    /// The header line with the column names. Only CSV has one.
    pub fn header(self, fields: &[Field]) -> Result<Option<BinaryArray>> {
        let names = Vec::from_iter(self.fields(fields).into_iter().map(|field| field.name));
        let fields = Vec::from_iter(names.iter().map(|name| Field::new(name, Kind::STRING.not_null())));
        let cells = names.into_iter().map(|name| Arc::new(StringArray::from(vec![name])) as ArrayRef);
        let line = || Self { with_op: false, ..self }.encode(&fields).lines(Batch::new(cells.collect(), 1));
        self.csv.then(line).transpose()
    }

    fn encode(self, fields: &[Field]) -> EncodePrintout {
        let fields = self.fields(fields);
        let encoder = if self.csv {
            format::csv_for_results(&fields, self.with_op.into())
        } else {
            format::json_for_results(&fields)
        };
        EncodePrintout { printout: self, encoder }
    }
}

#[derive(Clone)]
struct EncodePrintout {
    printout: Printout,
    encoder: RecordEncoder,
}

impl EncodePrintout {
    /// Encodes the rows, and escapes the control characters that a terminal would act on.
    fn lines(&self, batch: Batch) -> Result<BinaryArray> {
        let lines = self.encoder.lines(&self.printout.rows(batch))?;
        let escape = if self.printout.csv { escape_csv } else { escape_json };
        let all = simdutf8::basic::from_utf8(lines.value_data()).map(escape);
        if let Ok(Cow::Borrowed(_)) = all {
            return Ok(lines);
        }
        let each = lines.iter().flatten().map(|line| escape(&String::from_utf8_lossy(line)).into_owned());
        Ok(BinaryArray::from_iter_values(each))
    }
}

/// A cell may hold tabs and line breaks, but no lone carriage return, which would overwrite its line.
fn escape_csv(lines: &str) -> Cow<'_, str> {
    let escape = |text| escape_controls(text, "\t\n", |c| c.escape_default().to_string());
    match escape(lines) {
        Cow::Owned(_) => lines.split("\r\n").map(escape).collect::<Vec<_>>().join("\r\n").into(),
        plain => plain,
    }
}

/// JSON itself escapes only the control characters below U+0020, so this escapes the others.
fn escape_json(lines: &str) -> Cow<'_, str> {
    escape_controls(lines, "\n", |c| format!("\\u{:04X}", u32::from(c)))
}

impl OperatorFactory for EncodePrintout {
    fn build(&self) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Operator for EncodePrintout {
    async fn process(&mut self, _port: usize, batch: Batch, out: &mut OperatorOutput<'_>) -> Result<()> {
        let len = batch.len;
        out.push(Batch::new(vec![Arc::new(self.lines(batch)?)], len)).await
    }
}
