//! Builds the lookup side of a lookup join. It wraps the connector's lookup in retries and a cache, if the
//! query and the table ask for them.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;

use super::cache::CachedLookup;
use super::lookup_response::{find_some, key_indices};
use super::resolved::ResolvedTable;
use super::{ColumnOrigin, TableDefinition};
use crate::config::TableConfig;
use crate::error::{Error, Result};
use crate::message::{Batch, Lookup, LookupFactory};
use crate::types::{Field, Kind};

/// How many more times a key that found no rows is looked up, and the delay before each attempt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LookupRetry {
    pub attempts: u64,
    pub delay: Duration,
}

/// Returns the factory from which each task of a lookup join creates its lookup. It checks every option and
/// opens nothing.
///
/// `keys` are columns of the table, each with the type of the values that it is compared with. `columns` are
/// the columns to fetch.
pub(crate) fn lookup_factory(
    table: &TableDefinition,
    keys: &[(usize, Kind)],
    columns: &[usize],
    retry: Option<LookupRetry>,
    config: &TableConfig,
) -> Result<LookupFactory> {
    let ResolvedTable { name, connector, cache, .. } =
        ResolvedTable::new(table, config).map_err(|error| table.error_context(error))?;
    let Some(index) = connector.lookup_source else {
        return Err(Error::unsupported(format!("a lookup join to the '{name}' table '{}'", table.name))
            .hint(
                "look up a 'jdbc' or 'faker' table, join FOR SYSTEM_TIME AS OF an event time, or use a regular join",
            ));
    };
    if let Some(column) =
        table.columns.iter().find(|column| matches!(column.origin, ColumnOrigin::Metadata { .. }))
    {
        return Err(table
            .error_context(Error::invalid(format!("it has no metadata for the column '{}'", column.name))));
    }
    let key =
        |(column, kind): &(usize, Kind)| Field::new(&table.columns[*column].name, kind.clone().not_null());
    let (keys, fields): (Vec<Field>, _) = (keys.iter().map(key).collect(), table.fields(columns));
    let direct = index.lookup_factory(&keys, &fields);
    Ok(Arc::new(move || {
        let mut lookup = direct()?;
        if let Some(retry) = retry {
            lookup = Box::new(RetryingLookup { inner: lookup, retry });
        }
        if let Some(policy) = cache {
            lookup = Box::new(CachedLookup::new(lookup, policy, &keys, &fields)?);
        }
        Ok(lookup)
    }))
}

/// Looks up missing keys again, in case their rows have yet to reach the table. All keys of a batch share
/// each delay.
struct RetryingLookup {
    inner: Box<dyn Lookup>,
    retry: LookupRetry,
}

impl Lookup for RetryingLookup {
    fn find(&mut self, keys: Batch) -> BoxFuture<'_, Result<Batch>> {
        Box::pin(async move {
            let mut found = self.inner.find(keys.clone()).await?;
            for _ in 0..self.retry.attempts {
                let mut is_missing = vec![true; keys.len];
                key_indices(&found).iter().for_each(|&key| is_missing[key as usize] = false);
                let missing: Vec<u32> =
                    (0..keys.len as u32).filter(|&key| is_missing[key as usize]).collect();
                if missing.is_empty() {
                    break;
                }
                tokio::time::sleep(self.retry.delay).await;
                found = Batch::concat(&[found, find_some(self.inner.as_mut(), &keys, &missing).await?])?;
            }
            Ok(found)
        })
    }
}
