//! One partition's rows, and the attempts to match from each of them.
//!
//! Only the attempt from the first row decides what happens next. Later ones run beside it just so
//! that conditions are evaluated over many rows at once, and can be thrown away at any time.

use std::collections::VecDeque;

use crate::algebra::{AfterMatchSkip, MatchPattern};
use crate::error::{Error, Result};
use crate::message::MIN_WATERMARK;

/// After a skip of more rows, running ahead wastes more than it saves.
const LONG_SKIP: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct BufferedRow {
    pub id: u32,
    pub time: i64,
}

#[derive(Clone, Default)]
pub(super) struct PartialMatch {
    pub taken: usize,
    /// The readings of the rows taken, end to end. Once it has ended: the match, or none.
    pub branches: Vec<u32>,
    pub ended: Option<i64>,
}

#[derive(Clone)]
pub(super) struct MatchPartition {
    /// From the first row that a match can still start at.
    pub rows: VecDeque<BufferedRow>,
    /// Each starts at the row of its index.
    pub attempts: VecDeque<PartialMatch>,
    /// How many attempts it is worth running.
    width: usize,
    /// When all earlier attempts had ended.
    settled: i64,
}

/// Some rows of a lane, as a reading divides them among the variables.
#[derive(Clone, Copy)]
pub(super) struct MatchView<'a> {
    pub rows: &'a VecDeque<BufferedRow>,
    pub start: usize,
    pub branch: &'a [u32],
    pub time: i64,
}

impl PartialMatch {
    /// Ends it if the next row is too late for it. No row at or before `passed` is still to come.
    pub fn expire(&mut self, rows: &VecDeque<BufferedRow>, start: usize, within: Option<i64>, passed: i64) {
        let Some(deadline) = within.map(|within| rows[start].time.saturating_add(within)) else { return };
        if self.ended.is_none() && deadline <= rows.get(start + self.taken).map_or(passed, |next| next.time) {
            self.branches.clear();
            self.ended = Some(deadline);
        }
    }

    /// The row that it is to be given next.
    pub fn next(&self, rows: &VecDeque<BufferedRow>, start: usize) -> Option<BufferedRow> {
        rows.get(start + self.taken).copied().filter(|_| self.ended.is_none())
    }
}

impl MatchPartition {
    /// What one takes at least, as its queues start with room for four.
    pub const BYTES: usize = size_of::<Self>() + 4 * (size_of::<BufferedRow>() + size_of::<PartialMatch>());

    pub const EMPTY: Self =
        Self { rows: VecDeque::new(), attempts: VecDeque::new(), width: 1, settled: MIN_WATERMARK };

    /// Hands over the matches that no earlier attempt can overrule and the rows that are done with,
    /// and starts up to `most` attempts. Returns whether the first of them has a row to go on with.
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
            self.settled = self.settled.max(ended);
            let mut skip = 1;
            if !first.branches.is_empty() {
                skip = rows_to_skip(pattern, &first.branches)?;
                matched(MatchView {
                    rows: &self.rows,
                    start: 0,
                    branch: &first.branches,
                    time: self.settled,
                });
            }
            self.rows.drain(..skip).for_each(&mut done);
            self.attempts.drain(..skip.min(self.attempts.len()));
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
}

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
