//! What becomes of a table's bad records: the first fails the job, or each is counted and perhaps
//! set aside.
//!
//! Whether a record is bad depends on that record alone, and a batch's are judged in their order. So
//! where the batches were cut changes neither which are bad nor which is named.

use std::collections::BTreeSet;
use std::ops::Range;

use arrow::array::{Array, BooleanArray};

use super::dead_letter::dead_letter_rows;
use crate::error::{Error, Result};
use crate::format::json_for_results;
use crate::function::{Evaluator, Expr};
use crate::message::{BadRecord, Batch, DecodedBatch, Decoder, RawBatch, RawContent, RecordPart};
use crate::types::Field;

/// The `ignore-parse-errors` of a format.
#[derive(Clone)]
pub(super) struct ParseErrorOption {
    /// What stands before the format's options.
    pub prefix: &'static str,
    pub format: &'static str,
    pub ignores: bool,
}

#[derive(Clone)]
pub(crate) struct BadRecordHandler {
    pub(super) table: String,
    pub(super) fields: Vec<Field>,
    pub(super) value: Option<ParseErrorOption>,
    pub(super) key: Option<ParseErrorOption>,
    pub(super) writes_dead_letters: bool,
    /// The name of the event time that every row needs, and its value.
    pub(super) time: Option<(String, Expr)>,
    pub(super) updating: bool,
    /// Whether a delete holds only its key, and so may have no time.
    pub(super) upsert: bool,
}

/// A batch that had bad records, none of which fails the job.
pub(crate) struct HandledBatch {
    pub rows: Batch,
    pub count: usize,
    /// The first of them: its line or offset, and what is wrong there.
    pub first: (u64, String),
    pub dead_letters: Option<Batch>,
}

impl BadRecordHandler {
    /// `None` if nothing is wrong with what `decoder` made of `raw`. Clean input is not meant to come here.
    pub fn handle(
        &self,
        decoder: &mut dyn Decoder,
        raw: &RawBatch,
        mut decoded: DecodedBatch,
    ) -> Result<Option<HandledBatch>> {
        let timeless = self.timeless_rows(&decoded.batch)?;
        if !timeless.is_empty() {
            let mut records = records(decoder, raw, &decoded)?;
            self.drop_timeless(raw, &timeless, &mut decoded, &mut records)?;
        }
        let DecodedBatch { batch: rows, bad_records: mut bad, .. } = decoded;
        bad.sort_by_key(|record| record.at.start);
        if let Some(record) = bad.iter().find(|record| !self.goes_on_after(record)) {
            return Err(self.refusal(raw, record));
        }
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

    /// The rows of `raw` that the query gets before a bad record fails the job, and where the record of
    /// each starts. It decodes `raw` again, so it is only for a batch that has failed.
    pub fn rows_with_records(
        &self,
        decoder: &mut dyn Decoder,
        raw: &RawBatch,
    ) -> Result<(Batch, Vec<usize>)> {
        let mut decoded = decoder.decode(raw)?;
        let mut records = records(decoder, raw, &decoded)?;
        self.drop_timeless(raw, &self.timeless_rows(&decoded.batch)?, &mut decoded, &mut records)?;
        let fatal = decoded.bad_records.iter().filter(|record| !self.goes_on_after(record));
        let end = fatal.map(|record| record.at.start).min().unwrap_or(usize::MAX);
        let starts: Vec<usize> =
            records.iter().map(|record| record.start).take_while(|&start| start < end).collect();
        Ok((decoded.batch.take(&Vec::from_iter(0..starts.len() as u32))?, starts))
    }

    fn tolerance(&self, record: &BadRecord) -> Option<&ParseErrorOption> {
        if record.part == RecordPart::Key { self.key.as_ref() } else { self.value.as_ref() }
    }

    fn goes_on_after(&self, record: &BadRecord) -> bool {
        self.writes_dead_letters
            || record.part == RecordPart::MissingKey
            || self.tolerance(record).is_some_and(|tolerance| tolerance.ignores)
    }

    fn refusal(&self, raw: &RawBatch, record: &BadRecord) -> Error {
        let (own, aside) = (record.error.parts().2, "'scan.dead-letter.path' to keep such records aside");
        let prefix = self.tolerance(record).map_or("", |tolerance| tolerance.prefix);
        let own = own.map(|hint| hint.replace("set '", &format!("set '{prefix}")) + "; or ");
        let skip = self.tolerance(record).map(|ParseErrorOption { format, .. }| {
            format!("'{prefix}{format}.ignore-parse-errors' = 'true' to skip what cannot be read or make it NULL, or ")
        });
        let hint = format!("{}set {}{aside}", own.unwrap_or_default(), skip.unwrap_or_default());
        record.error.clone().context(raw.describe_record(record.at.start)).hint(hint)
    }

    /// The rows that need an event time and have none.
    fn timeless_rows(&self, batch: &Batch) -> Result<Vec<usize>> {
        let Some((_, time)) = &self.time else { return Ok(Vec::new()) };
        let time = Evaluator::new(std::slice::from_ref(time))?;
        let nulls: Vec<bool> = match time.evaluate(batch) {
            Ok(times) => (0..batch.len).map(|row| times[0].is_null(row)).collect(),
            // An expression that fails is not a bad record, and fails again where the query has it.
            // Only the rows before the first such failure matter.
            Err(_) => (0..batch.len as u32)
                .map_while(|row| Some(time.evaluate(&batch.take(&[row]).ok()?).ok()?[0].is_null(0)))
                .collect(),
        };
        Ok((0..nulls.len()).filter(|&row| nulls[row] && (!self.upsert || batch.change(row).adds())).collect())
    }

    /// Makes bad records of the `timeless` rows, and takes them out of the batch and of its `records`.
    fn drop_timeless(
        &self,
        raw: &RawBatch,
        timeless: &[usize],
        decoded: &mut DecodedBatch,
        records: &mut Vec<Range<usize>>,
    ) -> Result<()> {
        let (Some((name, _)), batch) = (&self.time, &decoded.batch) else { return Ok(()) };
        let is_text = matches!(raw.content, RawContent::Text(_));
        let fault = Error::failed(format!("column '{name}': the event time is NULL"))
            .hint("give it a value in a computed column, with COALESCE");
        for &row in timeless {
            let mut bad = BadRecord::new(records[row].clone(), fault.clone());
            if !is_text && raw.records().is_none() {
                let json = json_for_results(&self.fields).messages(&batch.take(&[row as u32])?)?;
                bad.values = Some(String::from_utf8_lossy(json.value(0)).into_owned());
            }
            decoded.bad_records.push(bad);
        }
        // Half of an update would corrupt the result, so it goes with its other half.
        let spoilt: BTreeSet<usize> = timeless.iter().map(|&row| records[row].start).collect();
        let goes = |row: usize| match self.updating {
            true => spoilt.contains(&records[row].start),
            false => timeless.binary_search(&row).is_ok(),
        };
        let keep: BooleanArray = (0..batch.len).map(|row| Some(!goes(row))).collect();
        decoded.batch = batch.clone().filter(&keep)?;
        *records = keep.values().set_indices().map(|row| records[row].clone()).collect();
        Ok(())
    }
}

/// For each row, its record: a range of bytes in a text, and of one index in any other content.
fn records(decoder: &mut dyn Decoder, raw: &RawBatch, decoded: &DecodedBatch) -> Result<Vec<Range<usize>>> {
    if matches!(raw.content, RawContent::Text(_)) {
        return decoder.record_ranges(raw);
    }
    let index = |row: usize| decoded.origins.get(row).map_or(row, |&origin| origin as usize);
    Ok((0..decoded.batch.len).map(|row| index(row)..index(row) + 1).collect())
}
