//! Holds a job at a known place, for tests that stop it there.

use futures::{StreamExt, future, stream};
use tokio::sync::watch;

use crate::message::{DiscoveredSplits, Remainder, Split};

/// Makes each split fall silent after half of its batches, unless it has only one. `reading` counts
/// the splits that have yet to get there.
pub(super) fn halfway(splits: DiscoveredSplits, reading: Option<&watch::Sender<usize>>) -> DiscoveredSplits {
    let Some(reading) = reading else { return splits };
    DiscoveredSplits {
        initial: splits.initial.into_iter().map(|split| stall(split, reading)).collect(),
        ..splits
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
