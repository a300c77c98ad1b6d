//! The buffered rows of one partition, and the partial matches that start at them.
//!
//! Only the partial match at the first row decides what happens next. The later ones run speculatively, so
//! that conditions are evaluated over many rows at once, and they can be discarded at any time.
//!
//! When a long partial match ends, the next ones would test the same rows all over again, which takes
//! quadratic time. So it leaves a [`Trail`], and a later one that gets into the same state at the same row
//! jumps to the trail's end.

use std::cmp::Reverse;
use std::collections::VecDeque;

use super::automaton::Automaton;
use crate::algebra::{AfterMatchSkip, MatchPattern};
use crate::error::{Error, Result};
use crate::message::MIN_WATERMARK;

/// After a skip of more rows than this, speculation wastes more work than it saves.
const LONG_SKIP: usize = 64;

/// Up to this many rows are cheaper to test speculatively than to jump over. Tests jump over fewer, so that
/// short inputs have trails too.
const LONG_TRAIL: usize = if cfg!(test) { 1 } else { 64 };

/// The most trails of ended matches that a partition keeps. It needs several if its partial matches stay in
/// different variables.
const MOST_TRAILS: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct BufferedRow {
    pub id: u32,
    pub time: i64,
}

/// The progress of matching from one starting row. `ended` is the time at which it succeeded or failed.
#[derive(Clone, Default)]
pub(super) struct PartialMatch {
    pub taken: usize,
    /// The branches over the rows taken, end to end. After the end, this is the match, or empty if it failed.
    pub branches: Vec<u32>,
    pub ended: Option<i64>,
}

/// The states that a partial match went through while it was the first.
#[derive(Clone, Default)]
struct Trail {
    /// The [digest](Automaton::digest) of the branches after each of the last rows before `end`.
    digests: VecDeque<u128>,
    /// The index of the first row that the match has not survived, and its branches before that row.
    end: usize,
    branches: Vec<u32>,
    /// Whether the match is still running.
    open: bool,
}

#[derive(Clone)]
pub(super) struct MatchPartition {
    /// The rows from the first at which a match can still start.
    pub rows: VecDeque<BufferedRow>,
    /// The partial matches. Each starts at the row with the same index.
    pub attempts: VecDeque<PartialMatch>,
    /// How many partial matches are worth running at once.
    width: usize,
    /// The time by which all earlier partial matches had ended.
    earlier_ended_at: i64,
    trails: Vec<Trail>,
}

/// The rows of a partition from `start` on, as `branch` divides them among the variables.
#[derive(Clone, Copy)]
pub(super) struct MatchView<'a> {
    pub rows: &'a VecDeque<BufferedRow>,
    pub start: usize,
    pub branch: &'a [u32],
    pub time: i64,
}

impl PartialMatch {
    /// Fails the match if its next row would exceed `within`. No row at or before `passed` can still arrive.
    pub fn expire(&mut self, rows: &VecDeque<BufferedRow>, start: usize, within: Option<i64>, passed: i64) {
        let Some(deadline) = within.map(|within| rows[start].time.saturating_add(within)) else { return };
        if self.ended.is_none() && deadline <= rows.get(start + self.taken).map_or(passed, |next| next.time) {
            self.branches.clear();
            self.ended = Some(deadline);
        }
    }

    /// Returns the row to test next, unless the match has ended or that row has not arrived.
    pub fn next(&self, rows: &VecDeque<BufferedRow>, start: usize) -> Option<BufferedRow> {
        rows.get(start + self.taken).copied().filter(|_| self.ended.is_none())
    }
}

impl MatchPartition {
    /// The least memory that a partition takes, given that its queues start with room for four entries.
    pub const BYTES: usize = size_of::<Self>() + 4 * (size_of::<BufferedRow>() + size_of::<PartialMatch>());

    pub const EMPTY: Self = Self {
        rows: VecDeque::new(),
        attempts: VecDeque::new(),
        width: 1,
        earlier_ended_at: MIN_WATERMARK,
        trails: Vec::new(),
    };

    /// Passes each match that no earlier one can overrule to `matched`, and each row that is no longer needed
    /// to `done`. Then keeps up to `most` partial matches running, and returns whether the first has a row to
    /// test.
    pub fn take_matches(
        &mut self,
        pattern: &MatchPattern,
        passed: i64,
        most: usize,
        mut matched: impl FnMut(MatchView),
        mut done: impl FnMut(BufferedRow),
    ) -> Result<bool> {
        while let Some(first) = self.attempts.front_mut() {
            first.expire(&self.rows, 0, pattern.within, passed);
            let Some(ended) = first.ended else { break };
            self.earlier_ended_at = self.earlier_ended_at.max(ended);
            let mut skip = 1;
            if !first.branches.is_empty() {
                skip = rows_to_skip(pattern, &first.branches)?;
                matched(MatchView {
                    rows: &self.rows,
                    start: 0,
                    branch: &first.branches,
                    time: self.earlier_ended_at,
                });
            }
            self.rows.drain(..skip).for_each(&mut done);
            self.attempts.drain(..skip.min(self.attempts.len()));
            self.trim_trails(skip);
            self.width = if skip > LONG_SKIP { 1 } else { self.width.saturating_mul(2) };
        }
        self.attempts.resize(self.width.min(most).min(self.rows.len()), PartialMatch::default());
        let busy = self.attempts.front().is_some_and(|first| first.next(&self.rows, 0).is_some());
        if !busy {
            self.width = 1;
            self.attempts.truncate(1);
            self.attempts.shrink_to(4);
        }
        Ok(busy)
    }

    /// Called when the first partial match has taken a row. Extends its trail, and makes it jump to the end
    /// of an earlier trail that it has met. `WITHIN` cannot expire during the jump, because it did not for
    /// the match that started earlier.
    pub fn follow_trails(&mut self, automaton: &Automaton) {
        let first = &mut self.attempts[0];
        if first.ended.is_some() || (self.trails.is_empty() && first.taken <= LONG_TRAIL) {
            return;
        }
        let digest = automaton.digest(&first.branches);
        let mut own = self.trails.pop_if(|trail| trail.open).unwrap_or_default();
        own.digests.push_back(digest);
        let is_met = |trail: &Trail| {
            trail.end > first.taken + LONG_TRAIL
                && trail.digests.iter().nth_back(trail.end - first.taken) == Some(&digest)
        };
        if let Some(met) = self.trails.iter().position(is_met) {
            let Trail { mut digests, end, branches, .. } = self.trails.remove(met);
            let rows = end - std::mem::replace(&mut first.taken, end);
            first.branches = automaton.fast_forward(&first.branches, &branches, rows);
            digests.drain(..digests.len() - rows);
            own.digests.iter().rev().for_each(|&digest| digests.push_front(digest));
            own.digests = digests;
            // The next matches will probably jump too, which they can do only when they are the first.
            self.width = 1;
        }
        own.branches.clone_from(&first.branches);
        self.trails.push(Trail { end: first.taken, open: true, ..own });
    }

    /// Removes the first `rows` rows from the trails, and keeps only the longest of those.
    fn trim_trails(&mut self, rows: usize) {
        self.trails.retain_mut(|trail| {
            (trail.end, trail.open) = (trail.end.saturating_sub(rows), false);
            trail.digests.drain(..trail.digests.len().saturating_sub(trail.end));
            trail.digests.len() > LONG_TRAIL
        });
        self.trails.sort_by_key(|trail| Reverse(trail.digests.len()));
        self.trails.truncate(MOST_TRAILS);
    }
}

/// Returns how many rows `AFTER MATCH SKIP` discards after the match `branch`.
fn rows_to_skip(pattern: &MatchPattern, branch: &[u32]) -> Result<usize> {
    let before = |variable: usize| branch[..variable].iter().map(|&count| count as usize).sum::<usize>();
    let (end, variable, offset) = match pattern.skip {
        AfterMatchSkip::ToNextRow => return Ok(1),
        AfterMatchSkip::PastLastRow => return Ok(before(branch.len())),
        AfterMatchSkip::ToFirst(variable) => ("FIRST", variable, 0),
        AfterMatchSkip::ToLast(variable) => ("LAST", variable, branch[variable].saturating_sub(1)),
    };
    let reason = match before(variable) + offset as usize {
        _ if branch[variable] == 0 => "a match has no such row",
        0 => "that is the first row of a match, which would be found again for ever",
        skip => return Ok(skip),
    };
    let name = &pattern.variables[variable].name;
    Err(Error::failed(format!("could not SKIP TO {end} {name}: {reason}")).hint("use SKIP TO NEXT ROW"))
}
