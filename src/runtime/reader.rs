//! Reads a task's splits in turn, and numbers their pages.

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::{BoxStream, FuturesUnordered};
use futures::{FutureExt, StreamExt};

use super::idle::Idleness;
use super::link::{Barrier, Link, Report};
use super::page::{Event, Page, Position};
use super::progress::{Progress, Window};
use super::start::Dealt;
use crate::error::Result;
use crate::exchange::Page as _;
use crate::message::{Bookmark, DAWN, END, FileState, Split, Splits};
use crate::metrics::{JobMetrics, SplitMetrics, Timer};
use crate::plan::Scan;

/// How many files a scan reads side by side when its watermark waits for all of them. The usual
/// limit on open files is 1,024.
const OPEN_FILES: usize = 128;

/// What the readers of one scan have in common.
#[derive(Clone)]
pub(super) struct Reading {
    pub scan: usize,
    /// How many tasks release each of its pages.
    pub consumers: usize,
    pub window: Window,
    pub progress: Arc<Progress>,
    pub link: Link,
    pub metrics: Arc<JobMetrics>,
}

pub(super) struct Reader {
    link: Link,
    splits: Rota,
    /// Whether the last barrier has been sent.
    stopped: bool,
}

/// One reader's splits.
struct Rota {
    reading: Reading,
    /// The reader's number in the job's progress.
    number: usize,
    group: Option<usize>,
    idle_timeout: Option<Duration>,
    side_by_side: usize,
    /// How many splits the scan has.
    known: usize,
    /// The splits being read, the next to get a turn first.
    open: VecDeque<Cursor>,
    /// Splits that wait for another to end.
    unopened: VecDeque<Cursor>,
    /// Those that have ended since the last barrier, by id.
    finished: BTreeMap<String, Option<FileState>>,
    /// The watched files that have ended. When one changes, it goes on under its number, and its
    /// pages under their next sequence number, so its rows stay in order. They cost nothing until then.
    resting: FuturesUnordered<BoxFuture<'static, Option<(Split, usize, u64)>>>,
    later: Option<BoxStream<'static, Result<Vec<Split>>>>,
}

struct Cursor {
    split: Split,
    number: usize,
    sequence: u64,
    bookmark: Bookmark,
    /// The watermark that it had at the checkpoint, which is its first page.
    resumed: Option<i64>,
    idleness: Idleness,
    metrics: Arc<SplitMetrics>,
}

impl Reader {
    /// The readers of a scan that have the indices `own`, each with the splits that were `dealt` to it.
    pub fn some(
        scan: &Scan,
        own: &[usize],
        Splits { now, mut later }: Splits,
        dealt: &[Dealt],
        reading: &Reading,
    ) -> impl Iterator<Item = (usize, Self)> {
        let source = &scan.source;
        let rota = |index: usize| Rota {
            reading: reading.clone(),
            number: reading.progress.add_reader(reading.scan, reading.window),
            group: scan.aligned.then_some(scan.group),
            idle_timeout: source.idle_timeout,
            side_by_side: if scan.aligned {
                source.max_open_splits().unwrap_or(OPEN_FILES.div_ceil(source.readers))
            } else {
                1
            },
            known: now.len(),
            open: VecDeque::new(),
            unopened: VecDeque::new(),
            finished: BTreeMap::new(),
            resting: FuturesUnordered::new(),
            later: later.take_if(|_| index == 0),
        };
        let mut rotas: BTreeMap<usize, Rota> =
            own.iter().copied().zip(own.iter().copied().map(rota)).collect();
        for (number, (split, dealt)) in now.into_iter().zip(dealt).enumerate() {
            if let Some(rota) = rotas.get_mut(&dealt.reader) {
                rota.admit(split, number, Some(dealt.watermark).filter(|&watermark| watermark > DAWN));
            }
        }
        rotas
            .into_iter()
            .map(|(index, splits)| (index, Self { link: reading.link.clone(), splits, stopped: false }))
    }

    /// The next page of any split, or a barrier, which is never held back. Each split's last page
    /// is its end, or its error.
    pub async fn next(&mut self, blocked: &Timer) -> Result<Option<Page>> {
        if self.stopped {
            return Ok(None);
        }
        let Rota { open, resting, later, .. } = &self.splits;
        let more = !open.is_empty() || !resting.is_empty() || later.is_some();
        tokio::select! {
            biased;
            Some(barrier) = self.link.trigger() => Ok(Some(self.checkpoint(barrier))),
            page = self.splits.next(blocked), if more => page.map(Some),
            else => Ok(None),
        }
    }

    fn checkpoint(&mut self, barrier: Barrier) -> Page {
        let Rota { reading, open, unopened, finished, .. } = &mut self.splits;
        let open = open
            .iter()
            .chain(&*unopened)
            .map(|cursor| (cursor.number, cursor.split.id.clone(), cursor.bookmark, cursor.file()));
        self.link.report(Report::Read {
            scan: reading.scan,
            open: open.collect(),
            finished: std::mem::take(finished),
        });
        self.stopped = barrier.last;
        Page::marker(Event::Barrier(barrier))
    }
}

impl Rota {
    fn admit(&mut self, split: Split, number: usize, resumed: Option<i64>) {
        let Reading { scan, consumers, progress, metrics, .. } = &self.reading;
        let metrics = metrics.scans[*scan].open(number, &split.id, split.extent.clone(), split.start.offset);
        progress.add_split((*scan, number), self.number, *consumers, self.group, Arc::downgrade(&metrics));
        self.enqueue(split, (number, 0), resumed, metrics);
    }

    /// Goes on with a file that had ended.
    fn reopen(&mut self, split: Split, number: usize, sequence: u64) {
        let Reading { scan, progress, metrics, .. } = &self.reading;
        let metrics =
            metrics.scans[*scan].reopen(number, &split.id, split.extent.clone(), split.start.offset);
        progress.reopen((*scan, number), Arc::downgrade(&metrics));
        // An empty first page has the watermark wait for it again, before any other file moves that on.
        self.enqueue(split, (number, sequence), Some(DAWN), metrics);
    }

    fn enqueue(
        &mut self,
        split: Split,
        (number, sequence): (usize, u64),
        resumed: Option<i64>,
        metrics: Arc<SplitMetrics>,
    ) {
        let can_wait = split.size.is_some() && self.open.len() >= self.side_by_side;
        let queue = if can_wait { &mut self.unopened } else { &mut self.open };
        queue.push_back(Cursor {
            bookmark: split.start,
            split,
            number,
            sequence,
            resumed,
            idleness: Idleness::Active,
            metrics,
        });
    }

    async fn next(&mut self, blocked: &Timer) -> Result<Page> {
        let room = |context: &mut Context<'_>| {
            if self.reading.progress.has_room(self.number, context) { Poll::Ready(()) } else { Poll::Pending }
        };
        blocked.waiting(poll_fn(room)).await;
        poll_fn(|context| {
            self.discover(context)?;
            self.poll_splits(context).map(Ok)
        })
        .await
    }

    fn discover(&mut self, context: &mut Context<'_>) -> Result<()> {
        while let Poll::Ready(Some(changed)) = self.resting.poll_next_unpin(context) {
            if let Some((split, number, sequence)) = changed {
                self.reopen(split, number, sequence);
            }
        }
        while let Some(Poll::Ready(Some(found))) =
            self.later.as_mut().map(|later| later.poll_next_unpin(context))
        {
            for split in found? {
                self.admit(split, self.known, None);
                self.known += 1;
            }
        }
        Ok(())
    }

    fn poll_splits(&mut self, context: &mut Context<'_>) -> Poll<Page> {
        let Reading { scan, progress, metrics, .. } = &self.reading;
        for _ in 0..self.open.len() {
            let Some(mut cursor) = self.open.pop_front() else { break };
            let id = (*scan, cursor.number);
            let event = if progress.is_ahead(id, context) {
                // A split that is held back is not idle.
                cursor.idleness = Idleness::Active;
                None
            } else {
                let event = cursor.poll(context, self.idle_timeout);
                progress.set_starved(id, !matches!(event, Some(Event::Raw(_))));
                event
            };
            let Some(event) = event else {
                self.open.push_back(cursor);
                continue;
            };
            let position = Position { split: cursor.number, sequence: cursor.sequence, known: self.known };
            let page = Page { position: Some(position), event };
            progress.sent(id, page.size());
            cursor.sequence += 1;
            // No checkpoint gets past an error, unless a LIMIT has made the split of no account.
            if matches!(page.event, Event::Rows { watermark: END, .. } | Event::Failed(_)) {
                if !matches!(page.event, Event::Failed(_)) {
                    metrics.scans[*scan].close(cursor.number);
                }
                self.finished.insert(cursor.split.id.clone(), cursor.file());
                let Cursor { split, number, sequence, .. } = cursor;
                let sequel = split.file.and_then(|file| file.sequel);
                if let Some(sequel) = sequel.filter(|_| !matches!(page.event, Event::Failed(_))) {
                    self.resting.push(sequel.map(move |split| Some((split.ok()?, number, sequence))).boxed());
                }
                self.open.extend(self.unopened.pop_front());
            } else {
                self.open.push_back(cursor);
            }
            return Poll::Ready(page);
        }
        Poll::Pending
    }
}

impl Cursor {
    fn file(&self) -> Option<FileState> {
        self.split.file.as_ref().map(|file| file.state.lock().clone())
    }

    fn poll(&mut self, context: &mut Context<'_>, idle_timeout: Option<Duration>) -> Option<Event> {
        if let Some(watermark) = self.resumed.take() {
            return Some(Event::watermark(watermark));
        }
        if let Poll::Ready(next) = self.split.batches.poll_next_unpin(context) {
            self.idleness = Idleness::Active;
            let event = next.map_or(Event::watermark(END), |raw| raw.map_or_else(Event::Failed, Event::Raw));
            if let Event::Raw(raw) = &event {
                self.bookmark = raw.next;
                self.metrics.read(event.bytes_read(), raw.next.offset);
            }
            return Some(event);
        }
        self.idleness.becomes_idle(&self.split, idle_timeout, context).then_some(Event::Idle)
    }
}
