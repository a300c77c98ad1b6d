//! `SESSION` windows, which grow and merge as rows arrive. Each row covers the time from its own to `gap`
//! later, and the rows of a key whose ranges overlap or touch form one session.
//!
//! ```text
//! gap 10, rows at 0 and 15:   [0, 10) and [15, 25)
//! then a row at 8:            [0, 25)
//! ```

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, ListArray, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::{DataType, Int64Type};
use async_trait::async_trait;

use super::paging::{SUMMARY, Span, WindowPages};
use crate::error::Result;
use crate::message::{BATCH_ROWS, Batch, MAX_WATERMARK, MIN_WATERMARK};
use crate::operator::accumulator::{Accumulators, GroupUpdate};
use crate::operator::keyed::{KeyedFactory, KeyedOperator};
use crate::operator::time::{Timers, lateness, millis};
use crate::operator::{Aggregation, Calendar, OperatorOutput};
use crate::state::{StateKeys, StateRows, StateSchema, StateWriter, TableKey, get_or_grow, occupied_bytes};

/// Aggregates rows by session, and emits inserts: the keys, the calls' results, and the window's three
/// columns.
///
/// A row is late if the session that it would create or join is already complete. A retraction does not
/// shrink its session. Both rules are Flink's.
#[derive(Clone, Debug)]
pub(crate) struct SessionAggregate {
    pub aggregation: Aggregation,
    pub time: usize,
    pub gap: i64,
    pub calendar: Calendar,
    /// Whether the only call collects the session's rows, which are then emitted instead of keys and results.
    pub unnests: bool,
}

/// A session is emitted this many milliseconds later than a window with the same end would be. One is because
/// a row exactly at the end still joins the session. The other is because a watermark without delay can be
/// followed by rows of the same time.
const GRACE: i64 = 2;

struct SessionAggregateOperator {
    plan: SessionAggregate,
    /// For each key, its sessions in order of time.
    open: Vec<VecDeque<SessionWindow>>,
    /// The accumulators, whose groups are session ids.
    accumulators: Accumulators,
    pages: WindowPages,
    ids: u32,
    free: Vec<u32>,
    /// When to check each key again, which is no later than the end of its first session.
    timers: Timers,
    /// For each key, the time of its one valid timer. Its other timers are out of date.
    due: Vec<i64>,
    watermark: i64,
}

#[derive(Clone, Copy)]
struct SessionWindow {
    start: i64,
    end: i64,
    id: u32,
}

impl SessionWindow {
    fn span(&self) -> Span {
        Span { group: self.id, from: self.start, to: self.end }
    }
}

impl KeyedFactory for SessionAggregate {
    /// There is a row for each session: its start, its end and its partial results.
    fn schema(&self) -> Result<StateSchema> {
        let (bounds, partials) = ([DataType::Int64, DataType::Int64], self.aggregation.partial_types()?);
        let schema = StateSchema {
            summary: vec![SUMMARY],
            ..StateSchema::with_leading_key(&self.aggregation.keys, None)
        }
        .table(TableKey::Prefix, &[&bounds, &partials]);
        Ok(if self.unnests { schema } else { schema.blanks(3, &self.aggregation.blanks()?[0]) })
    }

    fn awaits_watermark(&self) -> bool {
        true
    }

    fn build(&self) -> Result<Box<dyn KeyedOperator>> {
        Ok(Box::new(SessionAggregateOperator {
            plan: self.clone(),
            open: Vec::new(),
            accumulators: self.aggregation.keeping_entries_unless(|can| can.merges).accumulators()?,
            pages: WindowPages::new(&self.aggregation),
            ids: 0,
            free: Vec::new(),
            timers: Timers::default(),
            due: Vec::new(),
            watermark: MIN_WATERMARK,
        }))
    }
}

impl SessionAggregateOperator {
    /// Returns the indexes of a key's sessions that overlap or touch the range from `start` to `end`.
    fn touching(&self, key: u32, start: i64, end: i64) -> Range<usize> {
        let open = &self.open[key as usize];
        open.partition_point(|session| session.end < start)
            ..open.partition_point(|session| session.start <= end)
    }

    /// Creates or extends a session so that it covers a range of time. Returns its id, and the ids of the
    /// later sessions whose accumulators the caller must merge into it.
    fn cover(&mut self, key: u32, start: i64, end: i64) -> (u32, Vec<u32>) {
        get_or_grow(&mut self.open, key, VecDeque::new());
        let touching = self.touching(key, start, end);
        let open = &mut self.open[key as usize];
        if touching.is_empty() {
            let id = self.free.pop().unwrap_or(self.ids);
            self.ids = self.ids.max(id + 1);
            open.insert(touching.start, SessionWindow { start, end, id });
            self.set_timer(key, end);
            return (id, Vec::new());
        }
        let end = end.max(open[touching.end - 1].end);
        let absorbed = open.drain(touching.start + 1..touching.end).map(|session| session.id).collect();
        let session = &mut open[touching.start];
        (session.start, session.end) = (session.start.min(start), end);
        (session.id, absorbed)
    }

    fn set_timer(&mut self, key: u32, at: i64) {
        let due = get_or_grow(&mut self.due, key, MAX_WATERMARK);
        if at < *due {
            *due = at;
            self.timers.set(at, key);
        }
    }

    /// Returns the end that the session covering this range would have, without changing anything.
    fn end_with(&self, key: u32, start: i64, end: i64) -> i64 {
        let Some(open) = self.open.get(key as usize) else { return end };
        self.touching(key, start, end).last().map_or(end, |last| open[last].end.max(end))
    }

    /// Runs the pending updates, whose rows must ascend. It reads only the part of the batch that they span.
    fn apply(&mut self, batch: &Batch, updates: &mut Vec<GroupUpdate>) -> Result<()> {
        self.accumulators.resize(self.ids as usize);
        let (Some(&first), Some(&last)) = (updates.first(), updates.last()) else { return Ok(()) };
        let slice = |column: &ArrayRef| column.slice(first.row as usize, (last.row - first.row) as usize + 1);
        updates.iter_mut().for_each(|update| update.row -= first.row);
        self.accumulators.run(&batch.columns.iter().map(slice).collect::<Vec<_>>(), updates)?;
        updates.clear();
        Ok(())
    }

    fn absorb(&mut self, id: u32, absorbed: &[u32]) -> Result<()> {
        let partials = self.accumulators.partial(absorbed)?;
        self.accumulators.merge(&partials, &GroupUpdate::each(absorbed.iter().map(|_| id), 1))?;
        self.free_sessions(absorbed);
        Ok(())
    }

    /// Brings back the sessions that a key has in pages, if they reach into `times`.
    fn page_in(&mut self, key: u32, times: RangeInclusive<i64>, keys: &mut StateKeys) -> Result<()> {
        self.pages.take_spans(key, times, keys)?.into_iter().try_for_each(|rows| self.import(0, rows, keys))
    }

    /// Emits and drops the sessions that end at `through` or earlier.
    async fn fire(&mut self, through: i64, keys: &mut StateKeys, out: &mut OperatorOutput<'_>) -> Result<()> {
        while let complete = self.take_complete(through, keys)
            && !complete.is_empty()
        {
            self.emit(&complete, keys, out).await?;
        }
        Ok(())
    }

    /// Takes the first batch of those sessions, each with its key.
    fn take_complete(&mut self, through: i64, keys: &mut StateKeys) -> Vec<(u32, SessionWindow)> {
        let mut complete = Vec::new();
        while complete.len() < BATCH_ROWS
            && let Some((at, key)) = self.timers.pop(through)
        {
            if self.due[key as usize] != at {
                continue;
            }
            self.due[key as usize] = MAX_WATERMARK;
            keys.touch(key);
            let open = &mut self.open[key as usize];
            complete.extend(open.pop_front_if(|session| session.end <= at).map(|session| (key, session)));
            if let Some(end) = open.front().map(|session| session.end) {
                self.set_timer(key, end);
            }
        }
        complete
    }

    async fn emit(
        &mut self,
        complete: &[(u32, SessionWindow)],
        keys: &mut StateKeys,
        out: &mut OperatorOutput<'_>,
    ) -> Result<()> {
        for &(key, session) in complete {
            if keys.is_paged(key) {
                self.pages.complete(key, session.span(), &mut self.accumulators, keys)?;
            }
        }
        let filled: Vec<_> =
            complete.iter().copied().filter(|(_, session)| self.accumulators.rows(session.id) > 0).collect();
        let (owners, mut filled) = (Vec::from_iter(filled.iter().map(|&(key, _)| key)), &filled[..]);
        for owners in keys.batches(&owners, self.accumulators.size()) {
            let (ids, starts, ends) = unzip(filled.split_off(..owners.len()).unwrap_or_default());
            let results = self.accumulators.evaluate(&ids)?;
            let bounds = self.plan.calendar.columns(starts, ends).to_vec();
            let rows = match self.plan.unnests {
                true => unnest(results[0].as_list(), &bounds)?,
                false => {
                    Batch::new([keys.columns(owners.iter().copied())?, results, bounds].concat(), ids.len())
                }
            };
            out.push(rows).await?;
        }
        self.free_sessions(&unzip(complete).0);
        Ok(())
    }

    fn free_sessions(&mut self, ids: &[u32]) {
        self.accumulators.clear(ids);
        self.free.extend(ids);
    }
}

/// The latest instant that a session may reach and be complete.
fn complete_through(watermark: i64) -> i64 {
    if watermark == MAX_WATERMARK { MAX_WATERMARK } else { watermark.saturating_sub(GRACE) }
}

/// Splits sessions into their ids, their starts and their ends.
fn unzip(sessions: &[(u32, SessionWindow)]) -> (Vec<u32>, Vec<i64>, Vec<i64>) {
    sessions.iter().map(|(_, session)| (session.id, session.start, session.end)).collect()
}

/// Builds a batch of each session's collected rows, with the session's window columns appended.
fn unnest(rows: &ListArray, bounds: &[ArrayRef]) -> Result<Batch> {
    let sessions =
        rows.offsets().lengths().zip(0..).flat_map(|(len, session)| std::iter::repeat_n(session, len));
    let bounds = take_arrays(bounds, &UInt32Array::from(sessions.collect::<Vec<u32>>()), None)?;
    Ok(Batch::new([rows.values().as_struct().columns(), &bounds].concat(), rows.values().len()))
}

#[async_trait]
impl KeyedOperator for SessionAggregateOperator {
    async fn process(
        &mut self,
        _: usize,
        batch: Batch,
        ids: &[u32],
        keys: &mut StateKeys,
        out: &mut OperatorOutput<'_>,
    ) -> Result<()> {
        let SessionAggregate { gap, calendar, time, .. } = self.plan;
        let times = millis(&batch.columns[time])?;
        out.dropped(times.null_count(), "with a NULL time");
        let starts = ids.iter().zip(&times).filter_map(|(&id, time)| Some((id, calendar.wall(time?))));
        let rows = starts.map(|(id, start)| (id, start, start + gap));
        self.pages.take_for_input(rows, keys)?.into_iter().try_for_each(|rows| self.import(0, rows, keys))?;
        let mut updates = Vec::with_capacity(batch.len);
        for (row, time) in times.iter().enumerate().filter_map(|(row, time)| Some((row, time?))) {
            let (start, watermark) = (calendar.wall(time), batch.watermark(row).max(self.watermark));
            if time <= watermark {
                let open_from = calendar.open_from(watermark);
                if start + gap <= open_from && keys.is_paged(ids[row]) {
                    self.apply(&batch, &mut updates)?;
                    self.page_in(ids[row], start..=open_from, keys)?;
                }
                let end = self.end_with(ids[row], start, start + gap);
                if end <= open_from {
                    out.late(1, lateness(open_from, end));
                    continue;
                }
            }
            let (id, absorbed) = self.cover(ids[row], start, start + gap);
            if !absorbed.is_empty() {
                self.apply(&batch, &mut updates)?;
                self.absorb(id, &absorbed)?;
            }
            updates.push(GroupUpdate::change(id, &batch, row));
        }
        self.apply(&batch, &mut updates)
    }

    async fn advance_watermark(
        &mut self,
        watermark: i64,
        keys: &mut StateKeys,
        out: &mut OperatorOutput<'_>,
    ) -> Result<i64> {
        self.watermark = watermark;
        let open_from = self.horizon(watermark);
        while let Some((start, id)) = self.pages.next_due(open_from) {
            self.fire(start - 1, keys, out).await?;
            self.page_in(id, start..=start, keys)?;
        }
        self.fire(open_from, keys, out).await?;
        Ok(complete_through(watermark))
    }

    fn due(&self, id: u32) -> Option<i64> {
        let first = self.open.get(id as usize).and_then(VecDeque::front);
        first.map(|session| session.end).into_iter().chain(self.pages.due(id)).min()
    }

    fn pages_due(&self, id: u32, horizon: i64) -> usize {
        self.pages.count_due(id, horizon)
    }

    fn horizon(&self, watermark: i64) -> i64 {
        self.plan.calendar.open_from(complete_through(watermark))
    }

    fn is_empty(&self, id: u32) -> bool {
        self.due(id).is_none()
    }

    fn state_bytes(&self) -> usize {
        // A key's queue starts with room for four sessions.
        let sessions = (4 * self.open.len()).max(self.ids as usize) * size_of::<SessionWindow>();
        occupied_bytes(&self.open)
            + occupied_bytes(&self.due)
            + self.timers.size()
            + sessions
            + self.pages.size()
            + self.accumulators.size()
    }

    fn export(&mut self, ids: &[u32], state: &mut StateWriter) -> Result<()> {
        let of_key = |&key: &u32| {
            self.open.get(key as usize).into_iter().flatten().map(move |&session| (key, session))
        };
        let sessions: Vec<_> = ids.iter().flat_map(of_key).collect();
        let (ids, starts, ends) = unzip(&sessions);
        let mut columns = [starts, ends].map(|times| Arc::new(Int64Array::from(times)) as ArrayRef).to_vec();
        columns.extend(self.accumulators.partial(&ids)?);
        state.write(0, &Vec::from_iter(sessions.iter().map(|&(key, _)| key)), &columns)
    }

    fn page_out(&mut self, least: usize, keys: &mut StateKeys) -> Result<()> {
        for id in Vec::from_iter(keys.changed().filter(|&id| (id as usize) < self.open.len())) {
            let mut spans = Vec::from_iter(self.open[id as usize].iter().map(SessionWindow::span));
            self.pages.move_values((id, &spans[..]), least, &mut self.accumulators, keys)?;
            let session_bytes =
                size_of::<SessionWindow>() + self.accumulators.size() / self.ids.max(1) as usize;
            if self.pages.move_spans(
                (id, &mut spans[..]),
                (least, session_bytes),
                &mut self.accumulators,
                keys,
            )? {
                self.open[id as usize].clear();
            }
        }
        Ok(())
    }

    fn export_summary(&mut self, id: u32) -> Result<Vec<ArrayRef>> {
        Ok(self.pages.export_summary(id))
    }

    fn import_summary(&mut self, id: u32, summary: &[ArrayRef], _: &StateKeys) -> Result<()> {
        self.pages.import_summary(id, summary);
        Ok(())
    }

    /// Rows that come from pages may join sessions that are in memory.
    fn import(&mut self, _: usize, state: StateRows, _: &mut StateKeys) -> Result<()> {
        let (columns, mut updates) = (&state.rows.columns, Vec::new());
        let [starts, ends] = [0, 1].map(|column| columns[column].as_primitive::<Int64Type>().values());
        for (row, &key) in state.keys.iter().enumerate() {
            let (id, absorbed) = self.cover(key, starts[row], ends[row]);
            if !absorbed.is_empty() {
                self.accumulators.resize(self.ids as usize);
                self.absorb(id, &absorbed)?;
                let pending =
                    updates.iter_mut().filter(|update: &&mut GroupUpdate| absorbed.contains(&update.group));
                pending.for_each(|update| update.group = id);
            }
            updates.push(GroupUpdate { group: id, row: row as u32, weight: 1 });
        }
        self.accumulators.resize(self.ids as usize);
        self.accumulators.merge(&columns[2..], &updates)
    }
}
