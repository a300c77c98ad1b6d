//! Restores each split's order, and combines the watermarks of a task's inputs.

use std::collections::{BTreeMap, BTreeSet};

use super::page::Event;
use crate::error::{Error, Result};
use crate::message::{Batch, DAWN, END};

/// An input, and one of its splits or, if it is not behind a decoder, one of its producers.
pub(super) type LaneId = (usize, usize);

/// Releases each lane's pages in sequence, whatever order they arrive in.
///
/// Never refuses a page: the one that fills the gap may be queued behind it.
pub(super) struct Reorderer {
    inputs: Vec<Lanes>,
    /// The watermarks of the lanes that have not ended.
    active: BTreeSet<(i64, LaneId)>,
    idle: BTreeSet<(i64, LaneId)>,
    watermark: i64,
}

struct Lanes {
    lanes: Vec<Lane>,
    unfinished: usize,
    /// If more lanes may come: the greatest watermark so far, at which it rests between them.
    rest: Option<i64>,
}

struct Lane {
    next: u64,
    early: BTreeMap<u64, Event>,
    /// Its last watermark before any end. A watched file goes on from there when it has grown.
    watermark: i64,
    has_ended: bool,
}

/// A page whose turn has come.
pub(super) struct Released {
    pub sequence: u64,
    pub batches: Result<Vec<Batch>>,
    /// The lane's watermark after it.
    pub watermark: i64,
}

impl Reorderer {
    /// Takes each input's number of lanes and whether more may come, and a watermark to start from.
    pub fn new(inputs: &[(usize, bool)], watermark: i64) -> Self {
        let empty = |&(_, grows): &(usize, bool)| Lanes {
            lanes: Vec::new(),
            unfinished: 0,
            rest: grows.then_some(DAWN),
        };
        let (active, idle) = Default::default();
        let mut reorderer = Self { inputs: inputs.iter().map(empty).collect(), active, idle, watermark };
        inputs.iter().enumerate().for_each(|(input, &(lanes, _))| reorderer.widen(input, lanes));
        reorderer.combine();
        reorderer
    }

    /// Gives an input at least this many lanes.
    pub fn widen(&mut self, input: usize, lanes: usize) {
        let Lanes { lanes: known, unfinished, .. } = &mut self.inputs[input];
        for lane in known.len()..lanes {
            known.push(Lane { next: 0, early: BTreeMap::new(), watermark: DAWN, has_ended: false });
            self.active.insert((DAWN, (input, lane)));
            *unfinished += 1;
        }
    }

    /// Takes a page. One without a sequence number is in order already.
    pub fn push(&mut self, (input, lane): LaneId, sequence: Option<u64>, event: Event) {
        let lane = &mut self.inputs[input].lanes[lane];
        lane.early.insert(sequence.unwrap_or(lane.next), event);
    }

    pub fn pop(&mut self, id: LaneId) -> Option<Released> {
        let input = &mut self.inputs[id.0];
        let lane = &mut input.lanes[id.1];
        let (sequence, before) = (lane.next, lane.watermark);
        let event = lane.early.remove(&sequence)?;
        lane.next += 1;
        self.active.remove(&(before, id));
        self.idle.remove(&(before, id));
        let mut ends = lane.has_ended && input.rest.is_none();
        let among = if matches!(event, Event::Idle) { &mut self.idle } else { &mut self.active };
        let batches = match event {
            Event::Rows { mut batches, watermark } => {
                batches.iter_mut().for_each(|batch| batch.floor = before.max(self.watermark));
                ends |= watermark == END;
                lane.watermark = if ends { before } else { before.max(watermark) };
                Ok(batches)
            }
            Event::Idle => Ok(Vec::new()),
            Event::Failed(error) => Err(error),
            Event::Raw(_) | Event::Barrier(_) => Err(Error::internal("a page without rows was put in order")),
        };
        let watermark = if ends { END } else { lane.watermark };
        input.unfinished = input.unfinished + usize::from(lane.has_ended) - usize::from(ends);
        lane.has_ended = ends;
        if !ends {
            among.insert((watermark, id));
            input.rest = input.rest.map(|rest| rest.max(watermark));
        } else if lane.early.is_empty() {
            // An emptied map keeps its last node.
            lane.early = BTreeMap::new();
        }
        self.combine();
        Some(Released { sequence, batches, watermark })
    }

    /// The least watermark that is waited for, if any is.
    fn awaited(&self) -> Option<i64> {
        let resting = self.inputs.iter().filter(|input| input.unfinished == 0).filter_map(|input| input.rest);
        resting.chain(self.active.first().map(|(watermark, _)| *watermark)).min()
    }

    fn combine(&mut self) {
        // When all are idle none is waited for, so time moves on to the foremost.
        let foremost = self.idle.last().map(|(watermark, _)| *watermark);
        self.watermark = self.watermark.max(self.awaited().or(foremost).unwrap_or(END));
    }

    /// The watermark of all inputs together. It never goes back.
    pub fn watermark(&self) -> i64 {
        self.watermark
    }

    pub fn is_idle(&self) -> bool {
        !self.idle.is_empty() && self.awaited().is_none()
    }

    pub fn unfinished(&self) -> impl Iterator<Item = (i64, LaneId)> {
        self.active.iter().chain(&self.idle).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(len: usize, watermark: i64) -> Event {
        Event::Rows { batches: vec![Batch::new(Vec::new(), len)], watermark }
    }

    /// The length and the floor of each batch that the page lets through.
    fn feed(reorderer: &mut Reorderer, lane: usize, sequence: u64, event: Event) -> Vec<(usize, i64)> {
        reorderer.push((0, lane), Some(sequence), event);
        let released = std::iter::from_fn(|| reorderer.pop((0, lane))).flat_map(|page| page.batches.unwrap());
        released.map(|batch| (batch.len, batch.floor)).collect()
    }

    #[test]
    fn a_gap_holds_back_rows_and_watermarks() {
        let mut reorderer = Reorderer::new(&[(2, false)], DAWN);
        assert_eq!(feed(&mut reorderer, 0, 1, rows(2, 50)), []);
        assert_eq!(feed(&mut reorderer, 1, 0, rows(9, 70)), [(9, DAWN)]);
        assert_eq!(reorderer.watermark(), DAWN);
        assert_eq!(feed(&mut reorderer, 0, 0, rows(1, 60)), [(1, DAWN), (2, 60)]);
        assert_eq!(reorderer.watermark(), 60);
        feed(&mut reorderer, 0, 2, Event::watermark(END));
        assert_eq!(reorderer.watermark(), 70);
        feed(&mut reorderer, 1, 1, Event::watermark(END));
        assert_eq!(reorderer.watermark(), END);
    }

    #[test]
    fn an_idle_lane_is_not_waited_for_and_does_not_turn_time_back() {
        let mut reorderer = Reorderer::new(&[(2, false)], DAWN);
        feed(&mut reorderer, 0, 0, rows(1, 100));
        feed(&mut reorderer, 1, 0, Event::Idle);
        assert_eq!((reorderer.watermark(), reorderer.is_idle()), (100, false));
        feed(&mut reorderer, 0, 1, Event::Idle);
        assert_eq!((reorderer.watermark(), reorderer.is_idle()), (100, true));
        assert_eq!(feed(&mut reorderer, 1, 1, rows(1, 30)), [(1, 100)]);
        assert_eq!((reorderer.watermark(), reorderer.is_idle()), (100, false));
    }

    #[test]
    fn a_watched_table_rests_between_its_splits_and_never_ends() {
        let mut reorderer = Reorderer::new(&[(0, true)], DAWN);
        assert_eq!(reorderer.watermark(), DAWN);
        reorderer.widen(0, 2);
        feed(&mut reorderer, 0, 0, rows(1, 100));
        feed(&mut reorderer, 0, 1, Event::watermark(END));
        assert_eq!(feed(&mut reorderer, 1, 0, rows(1, 30)), [(1, DAWN)]);
        assert_eq!(reorderer.watermark(), 30);
        feed(&mut reorderer, 1, 1, Event::watermark(END));
        assert_eq!(reorderer.watermark(), 100);
    }

    #[test]
    fn a_watched_file_that_grows_goes_on_in_order_and_is_waited_for_again() {
        let mut reorderer = Reorderer::new(&[(2, true)], DAWN);
        feed(&mut reorderer, 0, 0, rows(1, 50));
        feed(&mut reorderer, 1, 0, rows(1, 10));
        assert_eq!(feed(&mut reorderer, 0, 2, rows(2, 60)), []);
        assert_eq!(feed(&mut reorderer, 0, 1, Event::watermark(END)), [(2, 50)]);
        feed(&mut reorderer, 1, 1, rows(1, 90));
        assert_eq!(reorderer.watermark(), 60);
        feed(&mut reorderer, 0, 3, Event::watermark(END));
        assert_eq!(reorderer.watermark(), 90);
    }
}
