//! Decides what happens to a table's bad records. By default the first one fails the job. Otherwise each is
//! counted, and written as a dead letter if the table asks for that.
//!
//! Whether a record is bad depends on that record alone, and those of a batch are handled in order. So batch
//! boundaries change neither which records are bad nor which one an error names.

use std::collections::BTreeSet;
use std::ops::Range;

use arrow::array::{Array, BooleanArray};

use super::dead_letter::dead_letter_rows;
use crate::error::{Error, Result};
use crate::format::json_for_results;
use crate::function::{Evaluator, Expr};
use crate::message::{BadRecord, Batch, DecodedBatch, Decoder, RawBatch, RawContent, RecordPart};
use crate::types::Field;

/// The `ignore-parse-errors` option of a format.
#[derive(Clone)]
pub(super) struct ParseErrorOption {
    /// The prefix of the format's options: `key.`, `value.` or nothing.
    pub prefix: &'static str,
    pub format: &'static str,
    pub ignores: bool,
}

/// Applies a table's policy for bad records to decoded batches. It also treats a row whose event time is NULL
/// as a bad record.
#[derive(Clone)]
pub(crate) struct BadRecordHandler {
    pub(super) table: String,
    pub(super) fields: Vec<Field>,
    pub(super) value: Option<ParseErrorOption>,
    pub(super) key: Option<ParseErrorOption>,
    pub(super) writes_dead_letters: bool,
    /// The name of the event-time column and the expression for its value, if every row must have one.
    pub(super) time: Option<(String, Expr)>,
    pub(super) updating: bool,
    /// Whether a delete holds only its key, and so may have no time.
    pub(super) upsert: bool,
}

/// The result of handling a batch whose bad records were all tolerated.
pub(crate) struct HandledBatch {
    pub rows: Batch,
    /// The number of bad records.
    pub count: usize,
    /// The line or offset of the first bad record, and a description of what is wrong with it.
    pub first: (u64, String),
    pub dead_letters: Option<Batch>,
}

impl BadRecordHandler {
    /// Handles the bad records in `decoded`, which `decoder` produced from `raw`. Returns an error for the
    /// first one that is not tolerated, and `None` if there are none. Callers skip this for a batch that they
    /// know to be clean.
    pub fn handle(
        &self,
        decoder: &mut dyn Decoder,
        raw: &RawBatch,
        mut decoded: DecodedBatch,
    ) -> Result<Option<HandledBatch>> {
        let without_time = self.rows_without_time(&decoded.batch)?;
        if !without_time.is_empty() {
            let mut records = records(decoder, raw, &decoded)?;
            self.drop_rows_without_time(raw, &without_time, &mut decoded, &mut records)?;
        }
        let DecodedBatch { batch: rows, bad_records: mut bad, .. } = decoded;
        bad.sort_by_key(|record| record.at.start);
        if let Some(record) = bad.iter().find(|record| !self.is_tolerated(record)) {
            return Err(self.fatal_error(raw, record));
        }
        // A record can have several errors. It is reported once, and counts as kept only if all of them kept
        // it.
        bad.dedup_by(|later, first| {
            let same = later.at == first.at;
            first.kept &= !same || later.kept;
            same
        });
        let Some(first) = bad.first() else { return Ok(None) };
        let example = format!("{}: {}", raw.describe_record(first.at.start), first.error.parts().0);
        Ok(Some(HandledBatch {
            rows,
            count: bad.len(),
            first: (raw.record_number(first.at.start), example),
            dead_letters: self.writes_dead_letters.then(|| dead_letter_rows(&self.table, raw, &bad)),
        }))
    }

    /// Whether rows need an event time, and one that has none is dropped instead of failing the job.
    pub fn tolerates_missing_time(&self) -> bool {
        let ignores = self.value.as_ref().is_some_and(|parse_option| parse_option.ignores);
        self.time.is_some() && (self.writes_dead_letters || ignores)
    }

    /// Returns the rows of `raw` that precede any bad record that fails the job, and where each row's record
    /// starts. This decodes `raw` again, so it is used only to find the record behind an error.
    pub fn rows_with_records(
        &self,
        decoder: &mut dyn Decoder,
        raw: &RawBatch,
    ) -> Result<(Batch, Vec<usize>)> {
        let mut decoded = decoder.decode(raw)?;
        let mut records = records(decoder, raw, &decoded)?;
        self.drop_rows_without_time(
            raw,
            &self.rows_without_time(&decoded.batch)?,
            &mut decoded,
            &mut records,
        )?;
        let fatal = decoded.bad_records.iter().filter(|record| !self.is_tolerated(record));
        let end = fatal.map(|record| record.at.start).min().unwrap_or(usize::MAX);
        let starts: Vec<usize> =
            records.iter().map(|record| record.start).take_while(|&start| start < end).collect();
        Ok((decoded.batch.take(&Vec::from_iter(0..starts.len() as u32))?, starts))
    }

    fn parse_option(&self, record: &BadRecord) -> Option<&ParseErrorOption> {
        if record.part == RecordPart::Key { self.key.as_ref() } else { self.value.as_ref() }
    }

    fn is_tolerated(&self, record: &BadRecord) -> bool {
        self.writes_dead_letters
            || record.part == RecordPart::MissingKey
            || self.parse_option(record).is_some_and(|parse_option| parse_option.ignores)
    }

    /// The error with which a bad record fails the job. Its hint names the options that would tolerate it.
    fn fatal_error(&self, raw: &RawBatch, record: &BadRecord) -> Error {
        let (own, aside) = (record.error.parts().2, "'scan.dead-letter.path' to keep such records aside");
        let prefix = self.parse_option(record).map_or("", |parse_option| parse_option.prefix);
        let own = own.map(|hint| hint.replace("set '", &format!("set '{prefix}")) + "; or ");
        let skip = self.parse_option(record).map(|ParseErrorOption { format, .. }| {
            format!("'{prefix}{format}.ignore-parse-errors' = 'true' to skip what cannot be read or make it NULL, or ")
        });
        let hint = format!("{}set {}{aside}", own.unwrap_or_default(), skip.unwrap_or_default());
        record.error.clone().context(raw.describe_record(record.at.start)).hint(hint)
    }

    /// Returns the indices of the rows that need an event time and have none.
    fn rows_without_time(&self, batch: &Batch) -> Result<Vec<usize>> {
        let Some((_, time)) = &self.time else { return Ok(Vec::new()) };
        let time = Evaluator::new(std::slice::from_ref(time))?;
        let nulls: Vec<bool> = match time.evaluate(batch) {
            Ok(times) => (0..batch.len).map(|row| times[0].is_null(row)).collect(),
            // A failing expression does not make a record bad. It fails again when the query evaluates it, so
            // only the rows before the first such failure matter.
            Err(_) => (0..batch.len as u32)
                .map_while(|row| Some(time.evaluate(&batch.take(&[row]).ok()?).ok()?[0].is_null(0)))
                .collect(),
        };
        Ok((0..nulls.len()).filter(|&row| nulls[row] && (!self.upsert || batch.change(row).adds())).collect())
    }

    /// Turns the rows in `without_time` into bad records, and removes them from the batch and from `records`.
    fn drop_rows_without_time(
        &self,
        raw: &RawBatch,
        without_time: &[usize],
        decoded: &mut DecodedBatch,
        records: &mut Vec<Range<usize>>,
    ) -> Result<()> {
        let (Some((name, _)), batch) = (&self.time, &decoded.batch) else { return Ok(()) };
        let is_text = matches!(raw.content, RawContent::Text(_));
        let fault = Error::failed(format!("column '{name}': the event time is NULL"))
            .hint("give it a value in a computed column, with COALESCE");
        for &row in without_time {
            let mut bad = BadRecord::new(records[row].clone(), fault.clone());
            if !is_text && raw.records().is_none() {
                let json = json_for_results(&self.fields).messages(&batch.take(&[row as u32])?)?;
                bad.values = Some(String::from_utf8_lossy(json.value(0)).into_owned());
            }
            decoded.bad_records.push(bad);
        }
        // Half of an update would corrupt the result, so all rows of the same record are dropped together.
        let affected: BTreeSet<usize> = without_time.iter().map(|&row| records[row].start).collect();
        let is_dropped = |row: usize| match self.updating {
            true => affected.contains(&records[row].start),
            false => without_time.binary_search(&row).is_ok(),
        };
        let keep: BooleanArray = (0..batch.len).map(|row| Some(!is_dropped(row))).collect();
        decoded.batch = batch.clone().filter(&keep)?;
        *records = keep.values().set_indices().map(|row| records[row].clone()).collect();
        Ok(())
    }
}

/// Locates the record of each row. In text that is a range of bytes. In any other content it is a range that
/// holds just the record's index.
fn records(decoder: &mut dyn Decoder, raw: &RawBatch, decoded: &DecodedBatch) -> Result<Vec<Range<usize>>> {
    if matches!(raw.content, RawContent::Text(_)) {
        return decoder.record_ranges(raw);
    }
    let index = |row: usize| decoded.origins.get(row).map_or(row, |&origin| origin as usize);
    Ok((0..decoded.batch.len).map(|row| index(row)..index(row) + 1).collect())
}
