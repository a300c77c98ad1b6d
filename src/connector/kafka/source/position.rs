//! Where a scan starts and stops in each partition.

use std::collections::BTreeMap;

use crate::config::{ConfigValue, OptionReader, choose};
use crate::connector::kafka::client::{EARLIEST, KafkaClient, LATEST, PartitionId};
use crate::error::{Error, Result};

#[derive(Clone, PartialEq)]
pub(super) enum OffsetSpec {
    Earliest,
    /// For `read_committed`, before the first transaction that is still open.
    Latest,
    Group,
    /// The first message at or after these epoch milliseconds.
    Timestamp(i64),
    /// By partition.
    Specific(BTreeMap<i32, i64>),
}

impl OffsetSpec {
    /// Reads `{prefix}.mode` and what goes with it. `extra` is the mode that only this end has.
    pub fn read(
        prefix: &str,
        extra: (&str, Option<Self>),
        options: &mut OptionReader,
    ) -> Result<Option<Self>> {
        let key = |name| format!("{prefix}.{name}");
        let millis = options.get_with(&key("timestamp-millis"), natural)?;
        let offsets =
            options.get_with(&key("specific-offsets"), |text| text.split(';').map(specific).collect())?;
        let needs = |name| Error::invalid(format!("the option '{}' is missing", key(name)));
        let mode = options.get_with(&key("mode"), |text| {
            let names = ["latest-offset", "group-offsets", "timestamp", "specific-offsets", extra.0];
            Ok(match choose("mode", text, &names.map(|name| (name, name)))? {
                "latest-offset" => Some(Self::Latest),
                "group-offsets" => Some(Self::Group),
                "timestamp" => Some(Self::Timestamp(millis.ok_or_else(|| needs("timestamp-millis"))?)),
                "specific-offsets" => Some(Self::Specific(offsets.ok_or_else(|| needs("specific-offsets"))?)),
                _ => extra.1,
            })
        })?;
        Ok(mode.flatten())
    }

    /// Its offset in each of the sorted `partitions` in which it names one.
    pub fn resolve(
        &self,
        client: &KafkaClient,
        partitions: &[PartitionId],
        group: Option<&str>,
        read_committed: bool,
    ) -> Result<BTreeMap<PartitionId, i64>> {
        let at = |time| client.list_offsets(partitions, time, read_committed);
        match (self, group.filter(|_| !partitions.is_empty())) {
            (Self::Earliest, _) => at(EARLIEST),
            (Self::Latest, _) => at(LATEST),
            // The ends come first, so that a message which arrives meanwhile is not passed over.
            (Self::Timestamp(millis), _) => Ok(at(LATEST)?.into_iter().chain(at(*millis)?).collect()),
            (Self::Group, Some(group)) => {
                let offsets = client.group_offsets(group, partitions)?;
                Ok(offsets.into_iter().map(|(id, (offset, _))| (id, offset)).collect())
            }
            (Self::Group, None) => Ok(BTreeMap::new()),
            (Self::Specific(offsets), _) => {
                Ok(partitions.iter().filter_map(|id| Some((id.clone(), *offsets.get(&id.index)?))).collect())
            }
        }
    }
}

fn natural(text: &str) -> Result<i64> {
    u64::parse(text).and_then(|_| i64::parse(text))
}

fn specific(text: &str) -> Result<(i32, i64)> {
    let parse = || {
        let (partition, offset) = text.split_once(',')?;
        let partition = partition.trim().strip_prefix("partition:")?.trim().parse().ok()?;
        Some((partition, natural(offset.trim().strip_prefix("offset:")?).ok()?))
    };
    parse().ok_or_else(|| Error::invalid(format!("'{text}' is not like 'partition:0,offset:42'")))
}
