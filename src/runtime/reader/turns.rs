//! Reads more files than can be open, in the order of their event time.
//!
//! The watermark waits for every file, and a file has no watermark until one of its records has been decoded.
//! So each file first gets a *turn* in which only its first record is read, and is closed again. From then on
//! the reader takes up the file with the least watermark, when the slowest split is about to reach it.
//!
//! Files that follow each other in time then stay open to their end. If too many overlap for that, the rest
//! go on in turns of one batch. The more they are, the smaller those batches get, since one batch of each
//! file waits in the operators' state.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::sync::atomic::Ordering;
use std::task::Context;

use super::{SplitCursor, SplitQueue};
use crate::message::MIN_WATERMARK;

/// How many files a reader may take up before the slowest split has reached them, to keep the decoders busy.
const EARLY_FILES: usize = 4;
/// The largest factor by which a turn is shorter than a batch, and the bytes below which it is not shortened.
/// Each turn has to open its file.
const MAX_SHORTENING: usize = 64;
const SHORTEST_TURN: usize = 1 << 10;

/// One reader's files that are not open.
#[derive(Default)]
pub(super) struct ClosedFiles {
    /// The files that can be taken up, by watermark and number.
    ready: BTreeMap<(i64, usize), SplitCursor>,
    /// The number of each file whose last pages have yet to be released, and the file unless it has ended.
    unsettled: VecDeque<(usize, Option<SplitCursor>)>,
    /// The watermarks beyond the slowest split's at which files were taken up.
    early: Vec<i64>,
    /// The watermarks beyond the slowest split's at which files were closed, after more than a first record.
    ahead: BinaryHeap<Reverse<i64>>,
}

impl ClosedFiles {
    pub fn add(&mut self, cursor: SplitCursor) {
        self.ready.insert((MIN_WATERMARK, cursor.number), cursor);
    }

    pub fn end_turn(&mut self, number: usize, cursor: Option<SplitCursor>) {
        self.unsettled.push_back((number, cursor));
    }

    /// The files that have not ended.
    pub fn iter(&self) -> impl Iterator<Item = &SplitCursor> {
        self.ready.values().chain(self.unsettled.iter().filter_map(|(_, cursor)| cursor.as_ref()))
    }
}

impl SplitQueue {
    /// Moves the files that are to be read next among the open splits. The slowest file can always go on.
    pub(super) fn open_files(&mut self, context: &Context<'_>) {
        let Self { reader_context, open, closed, max_open, .. } = self;
        let Some(group) = self.group.filter(|_| closed.ready.len() + closed.unsettled.len() > 0) else {
            return;
        };
        let flow_control = &reader_context.flow_control;
        let slowest = flow_control.watch_slowest(self.number, group, context);
        while let Some((number, _)) = closed.unsettled.front()
            && let Some(watermark) = flow_control.settled_watermark((reader_context.scan, *number))
            && let Some((number, cursor)) = closed.unsettled.pop_front()
        {
            if cursor.as_ref().is_none_or(|cursor| cursor.sequence > 1) {
                closed.ahead.push(Reverse(watermark));
            }
            closed.ready.extend(cursor.map(|cursor| ((watermark, number), cursor)));
        }
        closed.early.retain(|&watermark| watermark > slowest);
        while closed.ahead.peek().is_some_and(|&Reverse(watermark)| watermark <= slowest) {
            closed.ahead.pop();
        }

        let files = open.iter().filter(|cursor| cursor.split.file.is_some()).count();
        let batch = reader_context.window.page.max(1);
        // A turn of 1 byte reads the first record, and without a turn the file stays open to its end.
        let first_turn = match files + closed.ready.len() + closed.unsettled.len() {
            all if all <= *max_open => 0,
            // So few files would all be taken up at once, whatever their first records say.
            ..=EARLY_FILES => batch,
            _ => 1,
        };
        // Until the first records are back, it is not known which file is the earliest.
        let is_sorted = !matches!(closed.unsettled.front(), Some((_, Some(cursor))) if cursor.sequence == 1);
        while !open.iter().any(|cursor| cursor.has_turn)
            && let Some(next) = closed.ready.first_entry()
        {
            let (watermark, is_new) =
                (next.key().0, next.get().sequence == 0 || next.get().resumed.is_some());
            let (overlapping, share) =
                (open.len() + closed.unsettled.len() + closed.ahead.len(), (*max_open).max(4 * EARLY_FILES));
            let turn = if is_new {
                first_turn
            } else if !is_sorted || watermark > slowest && closed.early.len() == EARLY_FILES {
                break;
            } else if open.len() < *max_open && overlapping < share {
                0
            } else {
                (batch / overlapping.div_ceil(share).clamp(1, MAX_SHORTENING)).max(batch.min(SHORTEST_TURN))
            };
            closed.early.extend((watermark > slowest).then_some(watermark));
            let mut cursor = next.remove();
            cursor.split.file.iter().for_each(|file| file.turn.store(turn, Ordering::Relaxed));
            (cursor.has_turn, cursor.takes_turns) = (turn > 0, cursor.takes_turns || turn > 0);
            open.push_back(cursor);
        }
    }
}
