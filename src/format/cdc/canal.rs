//! Reads Canal's envelope, which holds all the rows that one statement changed.
//!
//! `data` lists the rows. For an update, `old` lists the previous values of only the columns that changed, so
//! the old row is put together from both.
//!
//! ```text
//! {"type": "UPDATE", "data": [{"id": 1, "n": 6}], "old": [{"n": 5}]}   gives -U(1, 5) and +U(1, 6)
//! ```

use fancy_regex::Regex;

use super::changes::{ChangeBuilder, ChangeRow, NEW, OLD, OPERATION, TIME, lacks, of_new_rows, text, time};
use super::truncated;
use crate::config::OptionReader;
use crate::error::{Error, Result};
use crate::format::column::ColumnBuilder;
use crate::format::decoder::{FieldErrors, ParserInput, RecordDecoder, RecordParser, excerpt};
use crate::format::json::{Json, JsonParser};
use crate::format::units::DebeziumUnit;
use crate::message::{Batch, Change, ColumnPresence, Decoder, DetectedLayout};
use crate::types::{Field, Kind};

/// The types of the events that change no row.
const WITHOUT_ROWS: [&[u8]; 11] = [
    b"CREATE",
    b"ALTER",
    b"ERASE",
    b"RENAME",
    b"CINDEX",
    b"DINDEX",
    b"QUERY",
    b"GTID",
    b"XACOMMIT",
    b"XAROLLBACK",
    b"MHEARTBEAT",
];

/// The options that only `canal-json` has.
#[derive(Clone)]
pub(super) struct Canal {
    /// The `include` options: a field of the envelope, and the pattern that it must match.
    filters: Vec<(&'static str, Regex)>,
}

impl Canal {
    pub fn new(options: &mut OptionReader) -> Result<Self> {
        let whole = |text: &str| {
            Regex::new(&format!("^(?:{text})$"))
                .map_err(|error| Error::invalid(format!("'{text}' is not a regular expression: {error}")))
        };
        let mut filters = Vec::new();
        for name in ["database", "table"] {
            let regex = options.get_with(&format!("canal-json.{name}.include"), whole)?;
            filters.extend(regex.map(|regex| (name, regex)));
        }
        Ok(Self { filters })
    }

    /// Returns a decoder for the columns `row`.
    pub fn decoder(&self, json: &Json, row: &[Field], changes: ChangeBuilder) -> Box<dyn Decoder> {
        let rows = Kind::Array(Box::new(Kind::Row(row.to_vec()).nullable()));
        let fields = [("data", rows.clone()), ("old", rows), ("type", Kind::STRING), ("ts", Kind::STRING)];
        let fields = fields.into_iter().chain(self.filters.iter().map(|(name, _)| (*name, Kind::STRING)));
        let fields: Vec<Field> = fields.map(|(name, kind)| Field::new(name, kind.nullable())).collect();
        let binaries = (0..row.len()).filter(|&column| row[column].ty.kind.is_binary()).collect();
        let parser = CanalParser { canal: self.clone(), json: json.parser(&fields), changes, binaries };
        RecordDecoder::boxed(parser, fields, json.ignore_errors, &json.times)
    }
}

struct CanalParser {
    canal: Canal,
    json: JsonParser,
    changes: ChangeBuilder,
    /// The indices of the binary columns.
    binaries: Vec<usize>,
}

impl CanalParser {
    /// Tells the binary columns how this record encodes them. Canal writes a character for each byte, and
    /// lists the columns' types in `mysqlType`. Flink and evenkeel, which also write this format, use Base64
    /// and list no types.
    fn assign_units(&self, record: &[u8], envelope: &mut ColumnBuilder) {
        let unit = memchr::memmem::find(record, b"\"mysqlType\"").map(|_| DebeziumUnit::Latin1);
        for image in [NEW, OLD] {
            let columns = &mut envelope.children[image].children[0].children;
            self.binaries.iter().for_each(|&column| columns[column].unit = unit);
        }
    }

    /// Adds the changes of the envelope that was decoded into `row`.
    fn event(&mut self, envelope: &ColumnBuilder, row: usize) -> Result<()> {
        for ((_, regex), column) in self.canal.filters.iter().zip(&envelope.children[TIME + 1..]) {
            let name = String::from_utf8_lossy(text(column, row));
            if !regex.is_match(&*name).map_err(|error| Error::failed(error.to_string()))? {
                return Ok(());
            }
        }
        let operation = text(&envelope.children[OPERATION], row);
        let change = match operation {
            b"INSERT" => Change::Insert,
            b"UPDATE" => Change::UpdateAfter,
            b"DELETE" => Change::Delete,
            b"TRUNCATE" => return Err(truncated()),
            _ if WITHOUT_ROWS.contains(&operation) => return Ok(()),
            _ => return Err(Error::failed(format!("unknown 'type' {}", excerpt(operation)))),
        };
        let (data, old, time) = (&envelope.children[NEW], &envelope.children[OLD], time(envelope, row));
        if data.is_null(row) {
            return Err(lacks(operation, data));
        }
        for (new, before) in data.range(row).zip(old.range(row).start..) {
            if data.children[0].is_null(new) {
                return Err(lacks(operation, data));
            }
            self.changes.check_key(&data.children[0].children, new)?;
            let has_old = old.range(row).contains(&before) && !old.children[0].is_null(before);
            if change == Change::UpdateAfter && has_old {
                // The old image holds only the columns that changed.
                let columns = old.children[0].children.iter().enumerate();
                let others = columns.filter(|(_, old)| !old.is_absent(before)).map(|(index, _)| index);
                let change_row = ChangeRow::new(Change::UpdateBefore, NEW, [new, before], time);
                self.changes.change_rows.push(ChangeRow { others: others.collect(), ..change_row });
            } else if change == Change::UpdateAfter && self.changes.key.is_none() {
                return Err(lacks(operation, old).hint("declare the table's PRIMARY KEY"));
            }
            self.changes.change_rows.push(ChangeRow::new(change, NEW, [new, before], time));
        }
        Ok(())
    }
}

impl RecordParser for CanalParser {
    fn record(
        &mut self,
        input: ParserInput,
        start: usize,
        rows: &mut ColumnBuilder,
        field_errors: &mut FieldErrors,
    ) -> Result<usize> {
        let (first, changes_before) = (rows.len(), self.changes.change_rows.len());
        if !self.binaries.is_empty() {
            let end = if input.is_message { input.text.len() } else { self.json.skip(input.text, start) };
            self.assign_units(&input.text[start..end], rows);
        }
        let end = self.json.record(input, start, rows, field_errors)?;
        let events = (first..rows.len()).try_for_each(|row| self.event(rows, row));
        events.inspect_err(|_| self.changes.change_rows.truncate(changes_before)).map(|()| end)
    }

    fn skip(&self, text: &[u8], start: usize) -> usize {
        self.json.skip(text, start)
    }

    fn begin(&mut self, detected: &DetectedLayout) {
        self.json.begin(detected);
    }

    fn column_presences(&mut self, rows: &ColumnBuilder) -> Vec<ColumnPresence> {
        of_new_rows(self.json.column_presences(rows), "data.")
    }

    fn count(&self, _: &ColumnBuilder) -> usize {
        self.changes.change_rows.len()
    }

    fn finish(&mut self, rows: &ColumnBuilder) -> Result<Batch> {
        self.changes.finish([NEW, OLD].map(|image| &rows.children[image].children[0].children[..]))
    }
}
