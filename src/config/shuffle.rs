//! The strategies of the scan shuffle, which is the exchange of raw batches between a table's readers and its
//! decoders. The setting `table.exec.scan.shuffle` and the table option `scan.shuffle` choose one.

use std::fmt;
use std::str::FromStr;

use super::{ConfigValue, choose};
use crate::error::{Error, Result};

/// Where a table scan sends each batch of undecoded records. It never changes the answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ScanShuffle {
    /// To whichever decoder asks first, which also evens out slow machines and costly records.
    #[default]
    Adaptive,
    /// To every decoder in turn.
    Rebalance,
    /// To the reader's own subset of the decoders in turn. It balances only with more decoders
    /// than readers.
    Rescale,
    /// To a random decoder.
    Shuffle,
    /// To the first decoder.
    Global,
    /// Nowhere: the reader decodes its own batches.
    Forward,
}

impl ScanShuffle {
    pub(crate) const ALL: [(&str, Self); 6] = [
        ("adaptive", Self::Adaptive),
        ("rebalance", Self::Rebalance),
        ("rescale", Self::Rescale),
        ("shuffle", Self::Shuffle),
        ("global", Self::Global),
        ("forward", Self::Forward),
    ];
}

impl ConfigValue for ScanShuffle {
    fn parse(text: &str) -> Result<Self> {
        let reason = match text.trim().to_lowercase().as_str() {
            "broadcast" => "it would send each record to every decoder, and so multiply the rows",
            "hash" => "undecoded records have no columns to hash",
            _ => return choose("scan shuffle", text, &Self::ALL),
        };
        Err(Error::invalid(format!("'{text}' cannot be a scan shuffle: {reason}"))
            .hint("use 'adaptive' or 'rebalance'"))
    }
}

impl FromStr for ScanShuffle {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text)
    }
}

impl fmt::Display for ScanShuffle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
