//! The one report that flows back: how far each split's pages have been released, and its
//! watermark there. It keeps readers from running ahead, in bytes and in event time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Weak;
use std::task::{Context, Waker};

use parking_lot::Mutex;

use super::page::SplitId;
use super::placement::{ControlMessage, Placement};
use crate::message::{MAX_WATERMARK, MIN_WATERMARK};
use crate::metrics::SplitMetrics;

/// How many pages a split may go on for once its watermark has passed the slowest split's.
const LEAD: usize = 4;

/// The progress of the splits that one process reads. What concerns others is sent on to them.
pub(super) struct FlowControl {
    state: Mutex<FlowControlState>,
    placement: Placement,
    /// By scan: the process that reads each split, and last the one that reads those found later.
    homes: Vec<Vec<usize>>,
}

#[derive(Default)]
struct FlowControlState {
    readers: Vec<ReaderState>,
    /// By scan.
    splits: Vec<Vec<SplitState>>,
    /// The watermarks that set the pace, each between its group and its split. A split that has
    /// nothing to read is not among them, so the slowest one of a group can always go on.
    pace: BTreeSet<(usize, i64, SplitId)>,
    /// The slowest of them on each other worker, by group and worker.
    elsewhere: BTreeMap<(usize, usize), Option<i64>>,
}

/// How many bytes of a scan may be on their way.
#[derive(Clone, Copy)]
pub(super) struct ReadAheadWindow {
    /// For all of its readers here, so that a batch is still in the cache when its turn comes.
    pub shared: usize,
    /// For each of them, whatever the others have.
    pub own: usize,
    /// The most that one page counts for. Otherwise a large one, as of Parquet, would travel alone.
    pub page: usize,
}

struct ReaderState {
    scan: usize,
    window: ReadAheadWindow,
    unreleased: usize,
    waker: Option<Waker>,
}

#[derive(Default)]
struct SplitState {
    reader: usize,
    consumers: usize,
    /// The group that it keeps pace with, if any.
    group: Option<usize>,
    /// The sequence number of the first of `sent`.
    released: u64,
    /// For each page on its way: its size, and how many consumers have yet to release it.
    sent: VecDeque<(usize, usize)>,
    /// Its watermarks after the last `LEAD` released pages, oldest first.
    watermarks: [i64; LEAD],
    starved: bool,
    metrics: Weak<SplitMetrics>,
}

impl FlowControl {
    pub fn new(placement: Placement, homes: Vec<Vec<usize>>) -> Self {
        let splits = homes.iter().map(|_| Vec::new()).collect();
        Self {
            state: Mutex::new(FlowControlState { splits, ..FlowControlState::default() }),
            placement,
            homes,
        }
    }

    /// Adds a reader of a scan, and returns its number.
    pub fn add_reader(&self, scan: usize, window: ReadAheadWindow) -> usize {
        let readers = &mut self.state.lock().readers;
        readers.push(ReaderState { scan, window, unreleased: 0, waker: None });
        readers.len() - 1
    }

    /// Adds a split, each of whose pages `consumers` tasks will release.
    pub fn add_split(
        &self,
        id: SplitId,
        reader: usize,
        consumers: usize,
        group: Option<usize>,
        metrics: Weak<SplitMetrics>,
    ) {
        let watermarks = [MIN_WATERMARK; LEAD];
        let split = SplitState { reader, consumers, group, watermarks, metrics, ..SplitState::default() };
        let splits = &mut self.state.lock().splits[id.0];
        // They come in order, and those between are other processes'.
        splits.resize_with(id.1, SplitState::default);
        splits.push(split);
    }

    /// A split that had ended goes on.
    pub fn reopen(&self, id: SplitId, metrics: Weak<SplitMetrics>) {
        self.state.lock().splits[id.0][id.1].metrics = metrics;
    }

    /// Whether the reader's window has room. If not, it is woken when that may have changed.
    pub fn has_room(&self, reader: usize, context: &Context<'_>) -> bool {
        let readers = &mut self.state.lock().readers;
        let ReaderState { scan, window, unreleased, .. } = readers[reader];
        let all = readers.iter().filter(|other| other.scan == scan).map(|other| other.unreleased);
        let room = unreleased < window.own || all.sum::<usize>() < window.shared;
        readers[reader].waker = (!room).then(|| context.waker().clone());
        room
    }

    /// Whether the split is far ahead in event time. If so, its reader is woken when that may
    /// have changed.
    pub fn is_ahead(&self, id: SplitId, context: &Context<'_>) -> bool {
        let state = &mut *self.state.lock();
        let split = &state.splits[id.0][id.1];
        let Some(group) = split.group else { return false };
        let elsewhere = state.elsewhere.range((group, 0)..(group + 1, 0)).filter_map(|(_, slowest)| *slowest);
        let ahead = elsewhere.chain(state.slowest(split.group)).any(|slowest| split.watermarks[0] > slowest);
        if ahead {
            state.readers[split.reader].waker = Some(context.waker().clone());
        }
        ahead
    }

    /// The reader has sent a page of the split.
    pub fn sent(&self, id: SplitId, size: usize) {
        let state = &mut *self.state.lock();
        let split = &mut state.splits[id.0][id.1];
        let reader = &mut state.readers[split.reader];
        let size = size.min(reader.window.page);
        split.sent.push_back((size, split.consumers));
        reader.unreleased += size;
    }

    /// Whether the split's source has nothing to give, for now or for good.
    pub fn set_starved(&self, id: SplitId, starved: bool) {
        let state = &mut *self.state.lock();
        if state.splits[id.0][id.1].starved != starved {
            state.update(id, &self.placement, |split| split.starved = starved);
        }
    }

    /// A consumer has released a page, after which the split's watermark is `watermark`.
    pub fn released(&self, id: SplitId, sequence: u64, watermark: i64) {
        let home = self.homes[id.0][id.1.min(self.homes[id.0].len() - 1)];
        if home != self.placement.process {
            return self
                .placement
                .send_control(home, &ControlMessage::Released { split: id, sequence, watermark });
        }
        let state = &mut *self.state.lock();
        let split = &mut state.splits[id.0][id.1];
        split.sent[(sequence - split.released) as usize].1 -= 1;
        // Each consumer releases in sequence, so only the first page can become complete.
        if let Some((size, _)) = split.sent.pop_front_if(|(_, waiting)| *waiting == 0) {
            state.readers[split.reader].unreleased -= size;
            match split.metrics.upgrade() {
                Some(metrics) => metrics.watermark.set(watermark),
                // Even a weak reference keeps the memory.
                None => split.metrics = Weak::new(),
            }
            state.update(id, &self.placement, |split| {
                split.released += 1;
                if split.watermarks[LEAD - 1] == MAX_WATERMARK {
                    split.watermarks = [MIN_WATERMARK; LEAD];
                }
                split.watermarks.rotate_left(1);
                split.watermarks[LEAD - 1] = watermark;
            });
        }
    }

    /// Hears of the slowest split of a group on another worker.
    pub fn on_remote_watermark(&self, worker: usize, group: usize, slowest: Option<i64>) {
        let state = &mut *self.state.lock();
        state.elsewhere.insert((group, worker), slowest);
        wake(&mut state.readers);
    }
}

fn wake(readers: &mut [ReaderState]) {
    readers.iter_mut().filter_map(|reader| reader.waker.take()).for_each(Waker::wake);
}

impl FlowControlState {
    fn slowest(&self, group: Option<usize>) -> Option<i64> {
        self.pace
            .range((group?, MIN_WATERMARK, (0, 0))..(group?, MAX_WATERMARK, (0, 0)))
            .next()
            .map(|(_, watermark, _)| *watermark)
    }

    /// Changes a split, and wakes the readers that this can let go on.
    fn update(&mut self, id: SplitId, placement: &Placement, change: impl FnOnce(&mut SplitState)) {
        let group = self.splits[id.0][id.1].group;
        let slowest = self.slowest(group);
        let split = &mut self.splits[id.0][id.1];
        if let Some(group) = group {
            self.pace.remove(&(group, split.watermarks[LEAD - 1], id));
        }
        change(split);
        let watermark = split.watermarks[LEAD - 1];
        if let Some(group) = group
            && !split.starved
            && watermark != MIN_WATERMARK
            && watermark != MAX_WATERMARK
        {
            self.pace.insert((group, watermark, id));
        }
        let own = split.reader;
        match group.filter(|_| self.slowest(group) != slowest) {
            Some(group) => {
                placement.send_to_workers(&ControlMessage::SlowestWatermark {
                    worker: placement.process,
                    group,
                    slowest: self.slowest(Some(group)),
                });
                wake(&mut self.readers);
            }
            None => wake(&mut self.readers[own..=own]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readers_of_a_scan_share_a_window_of_pages_however_large_and_none_is_starved() {
        let flow_control = FlowControl::new(Placement::new(0, 0, None), vec![vec![0], vec![0]]);
        let context = Context::from_waker(Waker::noop());
        let splits = [(0, 0), (0, 1), (1, 0)];
        for split in splits {
            let reader = flow_control.add_reader(split.0, ReadAheadWindow { shared: 60, own: 20, page: 10 });
            flow_control.add_split(split, reader, 1, None, Weak::new());
        }
        let fill = |reader: usize| {
            let send =
                || flow_control.has_room(reader, &context).then(|| flow_control.sent(splits[reader], 80));
            std::iter::from_fn(send).count()
        };
        assert_eq!([0, 1, 2].map(fill), [6, 2, 6]);
        (0..3).for_each(|sequence| flow_control.released(splits[0], sequence, MIN_WATERMARK));
        assert_eq!([1, 0].map(fill), [1, 0]);
    }
}
