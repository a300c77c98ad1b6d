//! The routing of the scan shuffle: which decoders each reader feeds under each [`ScanShuffle`], and which of
//! them gets its next raw batch.

use std::ops::Range;

use crate::config::ScanShuffle;
use crate::exchange::PageRoute;

/// The decoders that a reader feeds.
pub(super) fn targets(shuffle: ScanShuffle, reader: usize, readers: usize, decoders: usize) -> Range<usize> {
    match shuffle {
        ScanShuffle::Rescale if readers < decoders => {
            (reader * decoders).div_ceil(readers)..((reader + 1) * decoders).div_ceil(readers)
        }
        ScanShuffle::Rescale => {
            // The one `j` whose readers, from `j * readers / decoders` on, include this one.
            let decoder = ((reader + 1) * decoders - 1) / readers;
            decoder..decoder + 1
        }
        ScanShuffle::Global => 0..1,
        _ => 0..decoders,
    }
}

/// An endless sequence of routes, for one reader.
pub(super) fn routes(
    shuffle: ScanShuffle,
    reader: usize,
    targets: Range<usize>,
) -> impl Iterator<Item = PageRoute> {
    // Readers start at different decoders, so that many small splits spread out too.
    (reader..).map(move |turn| match shuffle {
        ScanShuffle::Adaptive => PageRoute::Arbitrary,
        ScanShuffle::Shuffle => PageRoute::Partition(rand::random_range(targets.clone())),
        _ => PageRoute::Partition(targets.start + turn % targets.len()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rescale_wires_readers_to_decoders_as_flink_does() {
        let task_builder = |readers, decoders| -> Vec<_> {
            (0..readers).map(|reader| targets(ScanShuffle::Rescale, reader, readers, decoders)).collect()
        };
        assert_eq!(task_builder(2, 5), [0..3, 3..5]);
        assert_eq!(task_builder(3, 3), [0..1, 1..2, 2..3]);
        assert_eq!(task_builder(5, 2), [0..1, 0..1, 1..2, 1..2, 1..2]);
        assert_eq!(task_builder(7, 3), [0..1, 0..1, 1..2, 1..2, 2..3, 2..3, 2..3]);
    }
}
