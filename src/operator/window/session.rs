//! `SESSION` windows, which grow and merge as rows arrive.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, ListArray, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::Int64Type;

use crate::error::Result;
use crate::message::{Batch, MAX_WATERMARK, MIN_WATERMARK};
use crate::operator::accumulator::{Accumulators, GroupUpdate};
use crate::operator::time::{Timers, lateness, millis};
use crate::operator::{Aggregation, BATCH_ROWS, Calendar, Operator, OperatorFactory, OperatorOutput};
use crate::state::{KeyInterner, RowCodec, get_or_grow, occupied_bytes};

/// Takes rows, and emits inserts: the keys, the calls' results, and the window's three columns.
///
/// A row is late if the session that it would make or join is complete. A retraction leaves the
/// bounds as they are. Both are Flink's rules.
#[derive(Clone, Debug)]
pub(crate) struct SessionAggregate {
    pub aggregation: Aggregation,
    pub time: usize,
    pub gap: i64,
    pub calendar: Calendar,
    /// Whether the only call gathers the session's rows, to be emitted in place of keys and results.
    pub unnests: bool,
}

/// A row at a session's end still joins it, and a watermark without delay is followed by its ties.
/// So a session is emitted this many milliseconds after a window with the same end would be.
const GRACE: i64 = 2;

struct SessionAggregateOperator {
    plan: SessionAggregate,
    codec: RowCodec,
    keys: KeyInterner,
    /// For each key, its sessions in order of time.
    open: Vec<VecDeque<SessionWindow>>,
    /// By the sessions' ids.
    accumulators: Accumulators,
    ids: u32,
    free: Vec<u32>,
    /// When to look at a key again, which is no later than the end of its first session.
    timers: Timers,
    /// For each key, the one timer that counts.
    due: Vec<i64>,
    watermark: i64,
}

#[derive(Clone, Copy)]
struct SessionWindow {
    start: i64,
    end: i64,
    id: u32,
}

impl OperatorFactory for SessionAggregate {
    fn build(&self) -> Result<Box<dyn Operator>> {
        Ok(Box::new(SessionAggregateOperator {
            plan: self.clone(),
            codec: RowCodec::new(self.aggregation.keys.clone())?,
            keys: KeyInterner::default(),
            open: Vec::new(),
            accumulators: self.aggregation.accumulators()?,
            ids: 0,
            free: Vec::new(),
            timers: Timers::default(),
            due: Vec::new(),
            watermark: MIN_WATERMARK,
        }))
    }
}

impl SessionAggregateOperator {
    /// Where a key's sessions are that overlap or touch a stretch of time.
    fn touching(&self, key: u32, start: i64, end: i64) -> Range<usize> {
        let open = &self.open[key as usize];
        open.partition_point(|session| session.end < start)
            ..open.partition_point(|session| session.start <= end)
    }

    /// Makes a stretch of time part of one session. Returns its id, and those of the later sessions
    /// that must be merged into it.
    fn cover(&mut self, key: &[u8], start: i64, end: i64) -> (u32, Vec<u32>) {
        let (key, _) = self.keys.insert(key);
        get_or_grow(&mut self.open, key, VecDeque::new());
        let touching = self.touching(key, start, end);
        let open = &mut self.open[key as usize];
        if touching.is_empty() {
            let id = self.free.pop().unwrap_or(self.ids);
            self.ids = self.ids.max(id + 1);
            open.insert(touching.start, SessionWindow { start, end, id });
            self.wake(key, end);
            return (id, Vec::new());
        }
        let end = end.max(open[touching.end - 1].end);
        let absorbed = open.drain(touching.start + 1..touching.end).map(|session| session.id).collect();
        let session = &mut open[touching.start];
        (session.start, session.end) = (session.start.min(start), end);
        (session.id, absorbed)
    }

    fn wake(&mut self, key: u32, at: i64) {
        let due = get_or_grow(&mut self.due, key, MAX_WATERMARK);
        if at < *due {
            *due = at;
            self.timers.set(at, key);
        }
    }

    /// The end of the session that a stretch of time would be in.
    fn end_with(&self, key: &[u8], start: i64, end: i64) -> i64 {
        let last =
            |key: u32| self.touching(key, start, end).last().map(|last| self.open[key as usize][last].end);
        self.keys.find(key).and_then(last).map_or(end, |last| last.max(end))
    }

    /// Takes the steps, which are for ascending rows, and reads no other part of the batch.
    fn apply(&mut self, batch: &Batch, steps: &mut Vec<GroupUpdate>) -> Result<()> {
        self.accumulators.resize(self.ids as usize);
        let (Some(&first), Some(&last)) = (steps.first(), steps.last()) else { return Ok(()) };
        let slice = |column: &ArrayRef| column.slice(first.row as usize, (last.row - first.row) as usize + 1);
        steps.iter_mut().for_each(|step| step.row -= first.row);
        self.accumulators.run(&batch.columns.iter().map(slice).collect::<Vec<_>>(), steps)?;
        steps.clear();
        Ok(())
    }

    fn release(&mut self, ids: &[u32]) {
        self.accumulators.clear(ids);
        self.free.extend(ids);
    }

    fn key_columns(&self, sessions: &[(u32, SessionWindow)]) -> Result<Vec<ArrayRef>> {
        self.codec.decode(sessions.iter().map(|&(key, _)| self.keys.key(key)))
    }
}

/// The ids, the starts and the ends.
fn unzip(sessions: &[(u32, SessionWindow)]) -> (Vec<u32>, Vec<i64>, Vec<i64>) {
    sessions.iter().map(|(_, session)| (session.id, session.start, session.end)).collect()
}

/// Each session's rows, followed by its bounds.
fn unnest(rows: &ListArray, bounds: &[ArrayRef]) -> Result<Batch> {
    let sessions =
        rows.offsets().lengths().zip(0..).flat_map(|(len, session)| std::iter::repeat_n(session, len));
    let bounds = take_arrays(bounds, &UInt32Array::from(sessions.collect::<Vec<u32>>()), None)?;
    Ok(Batch::new([rows.values().as_struct().columns(), &bounds].concat(), rows.values().len()))
}

impl Operator for SessionAggregateOperator {
    fn process(&mut self, _: usize, batch: Batch, out: &mut OperatorOutput) -> Result<()> {
        let SessionAggregate { gap, calendar, time, .. } = self.plan;
        let keys = self.codec.encode(&batch.columns[..self.plan.aggregation.keys.len()])?;
        let times = millis(&batch.columns[time])?;
        out.dropped(times.null_count(), "with a NULL time");
        let mut steps = Vec::with_capacity(batch.len);
        for (row, time) in times.iter().enumerate().filter_map(|(row, time)| Some((row, time?))) {
            let (start, watermark) = (calendar.wall(time), batch.watermark(row).max(self.watermark));
            if time <= watermark {
                let (end, open_from) =
                    (self.end_with(keys.row(row), start, start + gap), calendar.open_from(watermark));
                if end <= open_from {
                    out.late(1, lateness(open_from, end));
                    continue;
                }
            }
            let (id, absorbed) = self.cover(keys.row(row), start, start + gap);
            if !absorbed.is_empty() {
                self.apply(&batch, &mut steps)?;
                let partials = self.accumulators.partial(&absorbed)?;
                self.accumulators.merge(&partials, &GroupUpdate::each(absorbed.iter().map(|_| id), 1))?;
                self.release(&absorbed);
            }
            steps.push(GroupUpdate::change(id, &batch, row));
        }
        self.apply(&batch, &mut steps)
    }

    fn advance_watermark(&mut self, watermark: i64, out: &mut OperatorOutput) -> Result<i64> {
        self.watermark = watermark;
        let passed = if watermark == MAX_WATERMARK { MAX_WATERMARK } else { watermark.saturating_sub(GRACE) };
        let open_from = self.plan.calendar.open_from(passed);
        let mut complete = Vec::new();
        while let Some((at, key)) = self.timers.pop(open_from) {
            if self.due[key as usize] != at {
                continue;
            }
            self.due[key as usize] = MAX_WATERMARK;
            let open = &mut self.open[key as usize];
            complete.extend(open.pop_front_if(|session| session.end <= at).map(|session| (key, session)));
            if let Some(end) = open.front().map(|session| session.end) {
                self.wake(key, end);
            }
        }
        let filled: Vec<_> =
            complete.iter().copied().filter(|(_, session)| self.accumulators.rows(session.id) > 0).collect();
        for sessions in filled.chunks(BATCH_ROWS) {
            let (ids, starts, ends) = unzip(sessions);
            let results = self.accumulators.evaluate(&ids)?;
            let bounds = self.plan.calendar.columns(starts, ends).to_vec();
            out.push(if self.plan.unnests {
                unnest(results[0].as_list(), &bounds)?
            } else {
                Batch::new([self.key_columns(sessions)?, results, bounds].concat(), ids.len())
            });
        }
        self.release(&unzip(&complete).0);
        for (key, _) in complete.into_iter().filter(|(key, _)| self.open[*key as usize].is_empty()) {
            self.keys.remove(key);
        }
        Ok(passed)
    }

    fn state_bytes(&self) -> usize {
        // A key's queue starts with room for four sessions.
        let sessions = (4 * self.open.len()).max(self.ids as usize) * size_of::<SessionWindow>();
        let keys =
            self.keys.size() + occupied_bytes(&self.open) + occupied_bytes(&self.due) + self.timers.size();
        keys + sessions + self.accumulators.size()
    }

    /// For each session its key, its start, its end and its partials.
    fn snapshot(&mut self) -> Result<Vec<Batch>> {
        let of_key = |key: u32| self.open[key as usize].iter().map(move |&session| (key, session));
        let sessions: Vec<_> = self.keys.ids().flat_map(of_key).collect();
        let (ids, starts, ends) = unzip(&sessions);
        let mut columns = self.key_columns(&sessions)?;
        columns.extend([starts, ends].map(|times| Arc::new(Int64Array::from(times)) as ArrayRef));
        columns.extend(self.accumulators.partial(&ids)?);
        Ok(vec![Batch::new(columns, ids.len())])
    }

    fn restore(&mut self, tables: Vec<Batch>) -> Result<()> {
        let (keys, rest) = tables[0].columns.split_at(self.plan.aggregation.keys.len());
        let keys = self.codec.encode(keys)?;
        let [starts, ends] = [0, 1].map(|column| rest[column].as_primitive::<Int64Type>().values());
        let steps = GroupUpdate::each(
            (0..tables[0].len).map(|row| self.cover(keys.row(row), starts[row], ends[row]).0),
            1,
        );
        self.accumulators.resize(self.ids as usize);
        self.accumulators.merge(&rest[2..], &steps)
    }
}
