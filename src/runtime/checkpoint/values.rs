//! Checks that a resumed job reads a change stream's retractions as it read their rows. If it did not, a
//! retraction would take back another row than the one that an operator holds.

use super::file::{Checkpoint, SavedOperator, SavedScan};
use super::restore::mismatch;
use crate::config::{CHANGED_VALUES_HINT, TableConfig};
use crate::error::Result;
use crate::plan::digest;
use crate::table::TableSource;

/// Refuses to resume `source` from `old` if it is known that stored rows would now be read differently.
///
/// Returns whether operators hold rows that were read before format 3. Which values those rows had is not
/// known, so the decoders must then check each retraction.
pub(super) fn check_values(
    table: &str,
    source: &TableSource,
    config: &TableConfig,
    stored: &Checkpoint,
    old: &SavedScan,
) -> Result<bool> {
    let Some(decoding) = &source.decoding else { return Ok(false) };
    let holds_rows = |SavedOperator { identity, rows, .. }: &&SavedOperator| {
        identity.retracts
            && !identity.sinks.is_disjoint(&old.identity.sinks)
            && rows.iter().any(|&rows| rows > 0)
    };
    let holders: Vec<&SavedOperator> = stored.operators.values().filter(holds_rows).collect();
    if config.ignores_changed_values
        || stored.finished
        || holders.is_empty()
        || retracts_stored_rows(source, config, &holders, old)
    {
        return Ok(false);
    }
    let refuse = |why: String| Err(mismatch(&format!("table '{table}': {why}")).hint(CHANGED_VALUES_HINT));
    if let Some(change) = old.decoding.as_ref().and_then(|old| decoding.change_since(old)) {
        return refuse(format!("{change}, so a retraction may not match the row that was read before"));
    }
    let is_format_2 = holders.iter().any(|operator| operator.identity.update_filters.is_none());
    if let Some(placeholder) = source.placeholder().filter(|_| is_format_2) {
        for blobs in holders.iter().flat_map(|operator| &operator.tasks) {
            if stored.blobs(blobs)?.iter().any(|blob| memchr::memmem::find(blob, placeholder).is_some()) {
                return refuse(
                    "an earlier release stored Debezium's placeholder as if it were a value".to_owned(),
                );
            }
        }
    }
    Ok(is_format_2 || old.upgraded)
}

/// Whether an operator has every row of the table under its key, and retracts the row as it was stored. Only
/// the key must then be read as before, and no option changes how an integer or a string is read.
fn retracts_stored_rows(
    source: &TableSource,
    config: &TableConfig,
    holders: &[&SavedOperator],
    old: &SavedScan,
) -> bool {
    let options = digest([&old.identity.options]);
    let has_all_rows = |SavedOperator { identity, rows, .. }: &&SavedOperator| {
        identity.options == options && identity.midway_table().is_some_and(|at| rows.get(at) == Some(&0))
    };
    source.by_key
        && source.primary_key().iter().all(|field| field.ty.kind.is_integer() || field.ty.kind.is_string())
        && (config.cdc_duplicates || holders.iter().any(has_all_rows))
}
