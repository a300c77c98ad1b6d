//! What crosses an exchange.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::link::Barrier;
use crate::error::Error;
use crate::exchange;
use crate::message::{Batch, Content, Raw, portable};

/// A scan, and the number of one of its splits.
pub(crate) type SplitId = (usize, usize);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Page {
    /// Set from a reader up to the first stage that restores order.
    pub position: Option<Position>,
    pub event: Event,
}

/// A page's place in its split. Whatever is made from a page takes over its position.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Position {
    /// Among the splits of its scan.
    pub split: usize,
    pub sequence: u64,
    /// How many splits the scan had then, which announces those that were found while it ran.
    pub known: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Event {
    Raw(Raw),
    /// Rows, perhaps none, and then a watermark. `END` closes the split or the producer.
    Rows {
        batches: Vec<Batch>,
        watermark: i64,
    },
    /// Nobody should wait for this split's or this producer's watermark, until it is heard again.
    Idle,
    /// An error keeps its place too, so that the one reported is the split's first.
    Failed(#[serde(with = "portable")] Error),
    Barrier(Barrier),
}

impl Page {
    pub fn marker(event: Event) -> Self {
        Self { position: None, event }
    }
}

impl Event {
    pub fn watermark(watermark: i64) -> Self {
        Self::Rows { batches: Vec::new(), watermark }
    }

    /// The bytes that were read, which can be fewer than those that a raw batch keeps alive.
    pub fn bytes_read(&self) -> u64 {
        (match self {
            Self::Raw(Raw { content: Content::Text(bytes) | Content::RecordBatches(bytes), .. }) => {
                bytes.len()
            }
            Self::Raw(raw) => raw.records().map_or(raw.size, |records| records.value_data().len()),
            other => other.payload(),
        }) as u64
    }

    /// The bytes of its records or rows.
    pub fn payload(&self) -> usize {
        match self {
            Self::Raw(raw) => raw.size,
            Self::Rows { batches, .. } => batches.iter().map(Batch::size).sum(),
            Self::Idle | Self::Failed(_) | Self::Barrier(_) => 0,
        }
    }
}

impl exchange::Page for Page {
    fn size(&self) -> usize {
        size_of::<Self>() + self.event.payload()
    }

    fn bulk(&mut self) -> Option<&mut Bytes> {
        match &mut self.event {
            Event::Raw(Raw {
                content:
                    Content::Text(bytes) | Content::RecordBatches(bytes) | Content::Blocks { blocks: bytes, .. },
                ..
            }) => Some(bytes),
            _ => None,
        }
    }

    fn supersedes(&self, earlier: &Self) -> bool {
        matches!((&self.event, &earlier.event), (Event::Rows { .. }, Event::Rows { .. } | Event::Idle))
    }
}
