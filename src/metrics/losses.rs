//! The rows that a job has lost, and why.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::counter::Counter;
use super::units::count;

#[derive(Default)]
pub(crate) struct LossMetrics {
    reasons: Mutex<Vec<LossCount>>,
    /// Retractions of rows that an operator had never been given, or had let expire.
    pub stray_retractions: Counter,
    /// By table and column.
    presences: Mutex<BTreeMap<(String, String), ColumnSeen>>,
}

/// What one worker has lost so far.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct LossReport {
    reasons: Vec<LossCount>,
    stray_retractions: u64,
    presences: Vec<((String, String), ColumnSeen)>,
}

/// Whether records have named a column. Of two findings, the greater holds.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct ColumnSeen {
    seen: bool,
    near: Option<String>,
}

/// The rows that were lost for one reason.
#[derive(Clone, Serialize, Deserialize)]
struct LossCount {
    reason: LossReason,
    rows: u64,
    /// For late rows, how much longer a watermark delay would have kept them all, in milliseconds.
    lateness: i64,
    /// For bad records, the first: its split, its place there, and what is wrong.
    example: (String, u64, String),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
enum LossReason {
    /// Behind the watermark of these tables.
    Late(Vec<WatermarkedTable>),
    /// Malformed records of this table.
    Bad(String),
    /// Rows that this table's database has refused.
    Refused(String),
    /// What was read of this table, in this respect, is not quite what was there.
    DecodeWarning(String, String),
    /// Completes "dropped 3 rows".
    Dropped(String),
}

/// A table that has a watermark.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct WatermarkedTable {
    pub table: String,
    /// How far the watermark trails the time, in milliseconds, if that is a constant.
    pub delay: Option<i64>,
}

impl LossMetrics {
    fn lose(&self, loss: LossCount) {
        let mut losses = self.reasons.lock();
        match losses.iter_mut().find(|other| other.reason == loss.reason) {
            Some(other) => {
                (other.rows, other.lateness) = (other.rows + loss.rows, other.lateness.max(loss.lateness));
                // A remark stays as it is, or it would be told again.
                if loss.rows > 0 && loss.example < other.example {
                    other.example = loss.example;
                }
            }
            None => {
                tracing::warn!("{}", crate::secret::redacted(&loss.describe(true)));
                losses.push(loss);
            }
        }
    }

    pub fn late(&self, timing: &[WatermarkedTable], rows: u64, lateness: i64) {
        self.lose(LossCount {
            reason: LossReason::Late(timing.to_vec()),
            rows,
            lateness,
            example: Default::default(),
        });
    }

    pub fn bad(&self, table: &str, rows: u64, example: (String, u64, String)) {
        self.lose(LossCount { reason: LossReason::Bad(table.to_owned()), rows, lateness: 0, example });
    }

    pub fn refused(&self, table: &str, rows: u64, example: String) {
        let (reason, example) = (LossReason::Refused(table.to_owned()), (String::new(), 0, example));
        self.lose(LossCount { reason, rows, lateness: 0, example });
    }

    pub fn decode_warning(&self, table: &str, about: String, text: String) {
        let (reason, example) =
            (LossReason::DecodeWarning(table.to_owned(), about), (String::new(), 0, text));
        self.lose(LossCount { reason, rows: 0, lateness: 0, example });
    }

    /// `near` is a key that differs from `column` only in letter case.
    pub fn column_presence(&self, table: &str, column: String, seen: bool, near: Option<String>) {
        let mut presences = self.presences.lock();
        let known = presences.entry((table.to_owned(), column)).or_default();
        *known = ColumnSeen { seen, near }.max(std::mem::take(known));
    }

    pub fn dropped(&self, rows: u64, why: &'static str) {
        self.lose(LossCount {
            reason: LossReason::Dropped(why.to_owned()),
            rows,
            lateness: 0,
            example: Default::default(),
        });
    }

    /// A sentence for each way in which rows have been lost so far. Only if it `quotes` does
    /// one show anything of a record.
    pub fn warnings(&self, quotes: bool) -> Vec<String> {
        let mut warnings: Vec<String> =
            self.reasons.lock().iter().map(|loss| loss.describe(quotes)).collect();
        // The order in which they were heard of is chance.
        warnings.sort_unstable();
        for ((table, column), presence) in self.presences.lock().iter().filter(|(_, presence)| !presence.seen)
        {
            let near =
                presence.near.as_ref().map(|key| format!("; keys are case-sensitive, and there is '{key}'"));
            let near = near.unwrap_or_default();
            warnings.push(format!(
                "column '{column}' of table '{table}' appears in no record, and is NULL{near}"
            ));
        }
        if let rows @ 1.. = self.stray_retractions.get() {
            let retractions = count(rows, "retraction");
            warnings.push(format!("ignored {retractions} of rows that had never come, or had expired"));
        }
        warnings
    }

    /// The late rows, the bad records, and the rows that were dropped for any other reason.
    pub(super) fn totals(&self) -> [u64; 3] {
        let mut totals = [0; 3];
        for loss in self.reasons.lock().iter() {
            totals[match loss.reason {
                LossReason::Late(_) => 0,
                LossReason::Bad(_) | LossReason::Refused(_) => 1,
                _ => 2,
            }] += loss.rows;
        }
        totals
    }

    pub(super) fn report(&self) -> LossReport {
        let reasons = self.reasons.lock().clone();
        let presences = self.presences.lock().clone().into_iter().collect();
        LossReport { reasons, stray_retractions: self.stray_retractions.get(), presences }
    }

    pub(super) fn add_delta(&self, before: &LossReport, now: &LossReport) {
        self.stray_retractions.add(now.stray_retractions.saturating_sub(before.stray_retractions));
        for loss in &now.reasons {
            let known = before.reasons.iter().find(|other| other.reason == loss.reason);
            let rows = loss.rows.saturating_sub(known.map_or(0, |known| known.rows));
            self.lose(LossCount { rows, ..loss.clone() });
        }
        for ((table, column), ColumnSeen { seen, near }) in now.presences.iter().cloned() {
            self.column_presence(&table, column, seen, near);
        }
    }
}

impl LossCount {
    fn describe(&self, quotes: bool) -> String {
        match &self.reason {
            LossReason::Dropped(why) => format!("dropped {} {why}", count(self.rows, "row")),
            LossReason::DecodeWarning(table, _) if quotes => format!("table '{table}', {}", self.example.2),
            LossReason::DecodeWarning(table, _) => {
                format!("table '{table}' may not be read as it was meant; stderr says more")
            }
            LossReason::Bad(table) => {
                let records = count(self.rows, "bad record");
                let example = if quotes { format!(", such as {}", self.example.2) } else { String::new() };
                format!("{records} of table '{table}' skipped or filled with NULLs{example}")
            }
            LossReason::Refused(table) => {
                let example = if quotes { format!("; {}", self.example.2) } else { String::new() };
                format!("set aside {} that table '{table}' did not take{example}", count(self.rows, "row"))
            }
            LossReason::Late(timing) => {
                let tables: Vec<String> = timing.iter().map(|timing| format!("'{}'", timing.table)).collect();
                let seconds = |millis: i64| millis as f64 / 1000.0;
                let remedy = match timing[..] {
                    [WatermarkedTable { delay: Some(delay), .. }] => {
                        format!(
                            "of {} s, not {} s,",
                            seconds(delay.saturating_add(self.lateness)),
                            seconds(delay)
                        )
                    }
                    _ => format!("longer by {} s", seconds(self.lateness)),
                };
                let (rows, tables) = (count(self.rows, "late row"), tables.join(" or "));
                format!(
                    "dropped {rows} of table {tables}; a watermark delay {remedy} would have kept every one"
                )
            }
        }
    }
}
