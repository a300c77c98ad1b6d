//! Collects the Avro records of one raw batch into rows, and lists the bad ones. The decoders of `avro` and
//! `avro-confluent` both use it.

use super::resolve::ResolvedSchema;
use super::value::{RecordContext, ValueError};
use crate::error::{Error, Result};
use crate::format::column::ColumnBuilder;
use crate::message::{BadRecord, Batch, ColumnPresence, DecodedBatch};
use crate::types::{Field, Kind};

/// The rows and the bad records of the batch that is being decoded.
pub(super) struct RowBuilder {
    /// A column of the kind `ROW`.
    rows: ColumnBuilder,
    shortcuts: bool,
    origins: Vec<u32>,
    bad: Vec<BadRecord>,
    column_presences: Vec<ColumnPresence>,
}

impl RowBuilder {
    pub fn new(fields: &[Field]) -> Self {
        let rows = ColumnBuilder::new(String::new(), &Kind::Row(fields.to_vec()), &Default::default());
        Self { rows, shortcuts: true, origins: Vec::new(), bad: Vec::new(), column_presences: Vec::new() }
    }

    /// Builds one batch, whose records `fill` adds. The fast paths leave the UTF-8 check to the whole column.
    /// If that check fails, `fill` is called again without them, which finds the records that hold the bad
    /// strings.
    pub fn build(&mut self, mut fill: impl FnMut(&mut Self) -> Result<()>) -> Result<DecodedBatch> {
        self.shortcuts = true;
        loop {
            let filled = fill(self);
            let columns: Result<_> = self.rows.children.iter().map(ColumnBuilder::to_array).collect();
            let (len, origins, bad) =
                (self.rows.len(), std::mem::take(&mut self.origins), std::mem::take(&mut self.bad));
            self.rows.truncate(0);
            filled?;
            if columns.is_ok() || !std::mem::take(&mut self.shortcuts) {
                let column_presences = std::mem::take(&mut self.column_presences);
                return Ok(DecodedBatch {
                    origins,
                    bad_records: bad,
                    column_presences,
                    ..Batch::new(columns?, len).into()
                });
            }
        }
    }

    /// Reports with the next batch which columns `schema` has. Later calls for the same schema do nothing.
    pub fn note_schema(&mut self, schema: &mut ResolvedSchema) {
        self.column_presences.append(&mut schema.column_presences);
    }

    /// Adds the record of a file that starts at `at`, and returns where it ends. A value that does not fit
    /// makes a bad record. Damage is an error, since the next record cannot be found.
    #[inline]
    pub fn add_record(
        &mut self,
        index: usize,
        schema: &ResolvedSchema,
        data: &[u8],
        at: usize,
    ) -> Result<usize> {
        match self.read(schema, data, at) {
            // Row and record indices agree until a record is bad, so origins are kept only from then on.
            Ok(end) if self.bad.is_empty() => Ok(end),
            Ok(end) => {
                self.origins.push(index as u32);
                Ok(end)
            }
            Err((error, None)) => Err(error),
            Err((error, Some(end))) => {
                self.origins.extend(self.origins.len() as u32..self.rows.len() as u32);
                let values = schema.reader.show(data, at, &self.rows, &schema.types).unwrap_or_default().0;
                self.bad.push(BadRecord { values: Some(values.to_string()), ..BadRecord::nth(index, error) });
                Ok(end)
            }
        }
    }

    /// Adds the record of a message, or lists it as bad. Any bytes after the record are ignored.
    pub fn add_message(&mut self, index: usize, schema: &ResolvedSchema, data: &[u8]) {
        match self.read(schema, data, 0) {
            Ok(_) => self.origins.push(index as u32),
            Err((error, _)) => self.add_bad_record(index, error),
        }
    }

    pub fn add_bad_record(&mut self, index: usize, error: Error) {
        self.bad.push(BadRecord::nth(index, error));
    }

    /// Reads one record, and returns where it ends. An error comes with that end too, unless the record is
    /// damaged.
    #[inline(always)]
    fn read(
        &mut self,
        schema: &ResolvedSchema,
        data: &[u8],
        at: usize,
    ) -> Result<usize, (Error, Option<usize>)> {
        let mut context = RecordContext { types: &schema.types, shortcuts: self.shortcuts, empty_items: 0 };
        let before = self.rows.len();
        let error = match schema.reader.read_row(data, at, &mut self.rows, &mut context) {
            Ok(end) if end <= data.len() => return Ok(end),
            outcome => outcome.err(),
        };
        self.rows.truncate(before);
        Err(match (error, schema.types.skip(schema.root, data, at)) {
            (Some(ValueError::Mismatch(error)), Some(end)) => (error, Some(end)),
            _ => (Error::failed("it is damaged, or cut short"), None),
        })
    }
}
