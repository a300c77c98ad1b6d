//! The partitions that a program hands in: a stream of records or of Arrow batches for each.

use std::fmt;
use std::sync::Arc;
use std::task::Poll;

use arrow::array::{Array, ArrayBuilder, BinaryBuilder, RecordBatch};
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::{Connector, Input, RECORD_LIMIT, Scan};
use crate::error::{Error, Result};
use crate::message::{
    Bookmark, Bookmarks, Content, Decoded, Decoder, Fit, Raw, Split, SplitInfo, Splits, convert,
};
use crate::types::Field;

/// One job can read them, since a stream cannot be rewound.
#[derive(Clone)]
pub(crate) struct Streams {
    unread: Arc<Mutex<Option<Vec<Partition>>>>,
    formatted: bool,
}

enum Partition {
    Records(BoxStream<'static, Result<Bytes>>),
    Batches(BoxStream<'static, Result<RecordBatch>>),
}

/// A raw batch's content, its number of records, and its size.
type Piece = (Content, usize, usize);

impl Streams {
    /// Each item is one record, in the format that the table names.
    pub fn records(partitions: Vec<BoxStream<'static, Result<Bytes>>>) -> Self {
        Self::new(partitions.into_iter().map(Partition::Records).collect(), true)
    }

    pub fn batches(partitions: Vec<BoxStream<'static, Result<RecordBatch>>>) -> Self {
        Self::new(partitions.into_iter().map(Partition::Batches).collect(), false)
    }

    fn new(partitions: Vec<Partition>, formatted: bool) -> Self {
        Self { unread: Arc::new(Mutex::new(Some(partitions))), formatted }
    }

    pub fn connector(&self) -> Connector {
        Connector { input: Some(Box::new(self.clone())), formatted: self.formatted, ..Connector::default() }
    }
}

impl Input for Streams {
    fn bounded(&self) -> bool {
        false
    }

    fn splits(&self, scan: &Scan, _: &Bookmarks) -> Result<Splits> {
        let partitions = self.unread.lock().take().ok_or_else(|| {
            Error::invalid("its streams have been read already")
                .hint("hand in new streams, or run the queries as one statement set")
        })?;
        let batch_size = scan.batch_size;
        let split = |(index, partition)| {
            let pieces = match partition {
                Partition::Records(records) => gather(records, batch_size),
                Partition::Batches(batches) => batches
                    .map_ok(move |batch| stream::iter(slice(batch, batch_size).map(Ok)))
                    .try_flatten()
                    .boxed(),
            };
            let info = Arc::new(SplitInfo::new(format!("partition {index}"), Vec::new()));
            let mut next = 1;
            let raw = move |piece: Result<Piece>| {
                let (content, len, size) = piece.map_err(|error| error.within(&info.name))?;
                next += len as u64;
                Ok(Raw {
                    split: info.clone(),
                    first: next - len as u64,
                    content,
                    size,
                    next: Bookmark::default(),
                })
            };
            Split {
                id: format!("{index}"),
                file: None,
                start: Bookmark::default(),
                size: None,
                extent: Default::default(),
                batches: pieces.map(raw).boxed(),
            }
        };
        Ok(Splits { now: partitions.into_iter().enumerate().map(split).collect(), later: None })
    }

    fn can_resume(&self) -> bool {
        false
    }

    fn decoder(&self, fields: &[Field]) -> Option<Box<dyn Decoder>> {
        (!self.formatted).then(|| Box::new(Fitter(fields.to_vec())) as _)
    }
}

struct Fitter(Vec<Field>);

impl Decoder for Fitter {
    fn decode(&mut self, raw: &Raw) -> Result<Decoded> {
        let Content::Rows(rows) = &raw.content else { return Err(Error::internal("bytes without a format")) };
        Fit { stored: false, leaf: &convert }.rows(rows, &self.0, &raw.split.name)
    }
}

/// Gathers the records that are ready, and never waits for more.
fn gather(
    records: BoxStream<'static, Result<Bytes>>,
    batch_size: usize,
) -> BoxStream<'static, Result<Piece>> {
    let (mut records, mut failure) = (records.fuse(), None);
    let next = stream::poll_fn(move |context| {
        let mut builder = BinaryBuilder::with_capacity(0, 0);
        while failure.is_none() && builder.values_slice().len() + 4 * builder.len() < batch_size {
            match records.poll_next_unpin(context) {
                Poll::Ready(Some(Ok(record))) if record.len() <= RECORD_LIMIT => builder.append_value(record),
                Poll::Ready(Some(Ok(_))) => {
                    failure =
                        Some(Error::failed(format!("a record is longer than {} MB", RECORD_LIMIT >> 20)));
                }
                Poll::Ready(Some(Err(error))) => failure = Some(error),
                Poll::Pending if builder.is_empty() => return Poll::Pending,
                Poll::Pending | Poll::Ready(None) => break,
            }
        }
        if builder.is_empty() {
            return Poll::Ready(failure.take().map(Err));
        }
        let array = builder.finish();
        let (len, size) = (array.len(), array.get_array_memory_size());
        Poll::Ready(Some(Ok((Content::Records(array), len, size))))
    });
    next.boxed()
}

/// Cuts a large batch, so that several decoders can share it. Each slice counts for its own part.
fn slice(batch: RecordBatch, batch_size: usize) -> impl Iterator<Item = Piece> {
    let size = |column: &dyn Array| {
        column.to_data().get_slice_memory_size().unwrap_or(column.get_array_memory_size())
    };
    let rows = batch.num_rows();
    let width = batch.columns().iter().map(|column| size(column)).sum::<usize>().div_ceil(rows.max(1)).max(1);
    let step = (batch_size / width).max(1);
    (0..rows).step_by(step).map(move |start| {
        let len = step.min(rows - start);
        (Content::Rows(batch.slice(start, len)), len, len * width)
    })
}

impl PartialEq for Streams {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.unread, &other.unread)
    }
}

impl fmt::Debug for Streams {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Streams").finish_non_exhaustive()
    }
}
