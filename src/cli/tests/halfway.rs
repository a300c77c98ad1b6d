//! A source that stops halfway through each split, so that a test can stop a job at a known place.

use futures::{StreamExt, future, stream};
use tokio::sync::watch;

use crate::connector::{ScanContext, Source};
use crate::error::Result;
use crate::message::{Decoder, DiscoveredSplits, FileStates, Remainder, Split, SplitOffsets, Unpacker};
use crate::plan::{JobGraph, TableScan};
use crate::types::{Field, Kind};

/// Makes each split of a job fall silent after half of its batches, unless it has only one. `reading`
/// counts the splits that have yet to get there.
pub fn stall_sources(graph: &mut JobGraph, reading: &watch::Sender<usize>) {
    let wrap = |mut scan: TableScan| {
        scan.source.input = Box::new(HalfwaySource { inner: scan.source.input, reading: reading.clone() });
        scan
    };
    graph.scans = graph.scans.drain(..).map(wrap).collect();
}

struct HalfwaySource {
    inner: Box<dyn Source>,
    reading: watch::Sender<usize>,
}

impl Source for HalfwaySource {
    fn bounded(&self) -> bool {
        self.inner.bounded()
    }

    fn metadata(&self) -> Vec<(&'static str, Kind)> {
        self.inner.metadata()
    }

    fn splits(&self, scan: &ScanContext, saved: &SplitOffsets) -> Result<DiscoveredSplits> {
        self.resume(scan, saved, &FileStates::new())
    }

    fn resume(
        &self,
        scan: &ScanContext,
        saved: &SplitOffsets,
        files: &FileStates,
    ) -> Result<DiscoveredSplits> {
        let splits = self.inner.resume(scan, saved, files)?;
        // The job never polls a finished split, unless it is a file that has changed.
        let is_read = |split: &Split| saved.get(&split.id) != Some(&None) || split.file.is_some();
        let wrap = |split| if is_read(&split) { stall(split, &self.reading) } else { split };
        Ok(DiscoveredSplits { initial: splits.initial.into_iter().map(wrap).collect(), ..splits })
    }

    fn max_open_splits(&self) -> Option<usize> {
        self.inner.max_open_splits()
    }

    fn notify_checkpoint_complete(&self, split_offsets: &SplitOffsets) {
        self.inner.notify_checkpoint_complete(split_offsets);
    }

    fn unpacker(&self, scan: &ScanContext) -> Option<Box<dyn Unpacker>> {
        self.inner.unpacker(scan)
    }

    fn decoder(&self, fields: &[Field]) -> Option<Box<dyn Decoder>> {
        self.inner.decoder(fields)
    }
}

fn stall(split: Split, reading: &watch::Sender<usize>) -> Split {
    reading.send_modify(|splits| *splits += 1);
    let (reading, state) = (reading.clone(), split.file.as_ref().map(|file| file.state.clone()));
    let batches = stream::once(async move {
        let mut batches: Vec<_> = split.batches.collect().await;
        let stalls = batches.len() > 1;
        batches.truncate(batches.len().div_ceil(2));
        if let Some(state) = state.filter(|_| stalls) {
            state.lock().remainder = Remainder::Unread;
        }
        let end = stream::once(async move {
            reading.send_modify(|splits| *splits -= 1);
            if stalls { future::pending().await } else { None }
        });
        stream::iter(batches).chain(end.filter_map(future::ready))
    });
    // Without a size it does not wait for other splits to end.
    Split { size: None, batches: batches.flatten().boxed(), ..split }
}
