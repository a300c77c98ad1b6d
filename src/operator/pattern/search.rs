//! Advances the partial matches of many partitions in rounds. A round gives each partial match one row, and
//! evaluates each condition once for all of them.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;

use super::automaton::Automaton;
use super::evaluator::MatchEvaluator;
use super::long::LongPartition;
use super::partition::{BufferedRow, MatchPartition, MatchView, PartialMatch, rows_to_skip};
use crate::algebra::MatchPattern;
use crate::error::Result;
use crate::message::{Batch, rows_per_batch, widest_row};
use crate::state::{RowStore, StateKeys};

/// The number of partial matches that a round aims for. With fewer partitions, speculative ones fill it up.
const ROUND_SIZE: usize = 1024;

/// How many matches of a long partition are emitted together. Each may keep a page in memory until then.
const LONG_MATCHES: usize = 256;

pub(super) struct MatchSearch {
    pattern: MatchPattern,
    automaton: Automaton,
    conditions: Vec<Option<MatchEvaluator>>,
    measures: MatchEvaluator,
}

fn holds(outcomes: &ArrayRef, row: usize) -> bool {
    outcomes.is_valid(row) && outcomes.as_boolean().value(row)
}

impl MatchSearch {
    pub fn new(pattern: &MatchPattern, types: &[DataType]) -> Result<Self> {
        let condition = |formula| MatchEvaluator::new(formula, true, pattern, types);
        let conditions =
            pattern.variables.iter().map(|variable| variable.condition.as_ref().map(condition).transpose());
        Ok(Self {
            pattern: pattern.clone(),
            automaton: Automaton::new(&pattern.variables),
            conditions: conditions.collect::<Result<_>>()?,
            measures: MatchEvaluator::new(&pattern.measures, false, pattern, types)?,
        })
    }

    /// Advances the partitions in `keys` as far as their rows allow, emits their matches, and removes the
    /// rows that are no longer needed from `store`.
    pub fn run(
        &mut self,
        partitions: &mut [MatchPartition],
        keys: &[u32],
        store: &mut RowStore,
        passed: i64,
        out: &mut Vec<Batch>,
    ) -> Result<()> {
        let (mut busy, mut round) = (keys.to_vec(), ROUND_SIZE);
        while !busy.is_empty() {
            let most = (round / busy.len()).max(1);
            for key in std::mem::take(&mut busy) {
                let (matched, done) =
                    (|view: MatchView| self.measures.push(view), |row: BufferedRow| store.remove(row.id));
                if partitions[key as usize].take_matches(key, &self.pattern, passed, most, matched, done)? {
                    busy.push(key);
                }
                self.forget(key, partitions[key as usize].dropped);
                if self.measures.is_full(store) {
                    self.emit(store, out)?;
                }
            }
            busy.iter().for_each(|&key| self.queue_conditions(key, &partitions[key as usize]));
            let evaluate = |condition: &mut Option<MatchEvaluator>| {
                condition.as_mut().map_or(Ok(None), |condition| Ok(condition.evaluate(store)?.columns.pop()))
            };
            let outcomes: Vec<Result<_>> = self.conditions.iter_mut().map(evaluate).collect();
            match outcomes.into_iter().collect::<Result<Vec<_>>>() {
                Ok(outcomes) => self.step(partitions, &busy, &outcomes, passed),
                // The error may come from a speculative match that would have been skipped, and then it must
                // not fail the job. The search goes on without speculation to find out.
                Err(_) if most > 1 => round = 0,
                Err(error) => return Err(error),
            }
        }
        self.emit(store, out)
    }

    /// Advances a long partition, one row of one partial match at a time. Returns its next matches, or `None` once
    /// it waits for more rows.
    pub fn run_long(
        &mut self,
        key: u32,
        LongPartition { rows, attempt, earlier_ended_at, shortcuts, .. }: &mut LongPartition,
        passed: i64,
        keys: &mut StateKeys,
    ) -> Result<Option<Batch>> {
        let (mut matches, mut fits) = (Vec::new(), vec![false; self.conditions.len()]);
        let mut most = LONG_MATCHES;
        while matches.len() < most
            && let Some(began) = rows.time(key, rows.indexes.start, keys)?
        {
            let start = rows.indexes.start;
            let time = rows.time(key, start + attempt.taken, keys)?;
            if let Some(within) = self.pattern.within {
                attempt.expire_at(began.saturating_add(within), time.unwrap_or(passed));
            }
            let source = &mut |indexes| rows.read(key, indexes, keys);
            if let Some(ended) = attempt.ended {
                let (PartialMatch { branches, .. }, mut skip) = (std::mem::take(attempt), 1);
                *earlier_ended_at = ended.max(*earlier_ended_at);
                if !branches.is_empty() {
                    skip = rows_to_skip(&self.pattern, &branches)?;
                    let found =
                        self.measures.evaluate_one(key, (start, &branches, *earlier_ended_at), source)?;
                    most = most.min(rows_per_batch(widest_row(&found.columns)));
                    matches.push(found);
                }
                rows.indexes.start += skip;
                shortcuts.trim(start + skip);
                self.forget(key, start + skip);
                continue;
            }
            let Some(time) = time else { break };
            let (mut next, mut whole) = (Vec::new(), false);
            for branch in self.automaton.each(&attempt.branches) {
                for variable in self.automaton.tested(branch) {
                    let mut extended = branch.to_vec();
                    extended[variable] += 1;
                    fits[variable] = match &mut self.conditions[variable] {
                        Some(condition) => holds(
                            &condition.evaluate_one(key, (start, &extended, time), &mut *source)?.columns[0],
                            0,
                        ),
                        None => true,
                    };
                }
                whole = whole || self.automaton.step(branch, &fits, &mut next);
            }
            let ended = (whole || next.is_empty()).then_some(time);
            *attempt = PartialMatch { taken: attempt.taken + 1, branches: next, ended };
            shortcuts.follow(attempt, start, &self.automaton);
        }
        (!matches.is_empty()).then(|| Batch::concat(&matches)).transpose()
    }

    /// Drops what the conditions keep of a partition's rows before the one with this index.
    pub fn forget(&mut self, key: u32, before: usize) {
        self.conditions.iter_mut().flatten().for_each(|condition| condition.forget(key, before));
    }

    pub fn size(&self) -> usize {
        self.conditions.iter().flatten().map(MatchEvaluator::size).sum()
    }

    fn emit(&mut self, store: &RowStore, out: &mut Vec<Batch>) -> Result<()> {
        self.measures.evaluate(store).map(|matches| out.push(matches))
    }

    /// Queues the conditions that a partition's partial matches must test on their next rows.
    fn queue_conditions(
        &mut self,
        key: u32,
        MatchPartition { rows, attempts, dropped, .. }: &MatchPartition,
    ) {
        let mut extended = Vec::new();
        for (start, attempt) in attempts.iter().enumerate() {
            let Some(BufferedRow { time, .. }) = attempt.next(rows, start) else { continue };
            for branch in self.automaton.each(&attempt.branches) {
                for variable in self.automaton.tested(branch) {
                    let Some(condition) = &mut self.conditions[variable] else { continue };
                    branch.clone_into(&mut extended);
                    extended[variable] += 1;
                    condition.push(MatchView {
                        key,
                        dropped: *dropped,
                        rows,
                        start,
                        branch: &extended,
                        time,
                    });
                }
            }
        }
    }

    /// Extends the partial matches by one row. It visits them in the same order as
    /// [`Self::queue_conditions`], and so reads the results of the conditions in sequence.
    fn step(
        &self,
        partitions: &mut [MatchPartition],
        busy: &[u32],
        outcomes: &[Option<ArrayRef>],
        passed: i64,
    ) {
        let (mut read, mut fits) = (vec![0; outcomes.len()], vec![false; outcomes.len()]);
        let mut next = Vec::new();
        for &key in busy {
            let MatchPartition { rows, attempts, .. } = &mut partitions[key as usize];
            for (start, attempt) in attempts.iter_mut().enumerate() {
                let Some(row) = attempt.next(rows, start) else { continue };
                let mut whole = false;
                next.clear();
                for branch in self.automaton.each(&attempt.branches) {
                    for variable in self.automaton.tested(branch) {
                        let at = read[variable];
                        read[variable] += 1;
                        fits[variable] = outcomes[variable].as_ref().is_none_or(|all| holds(all, at));
                    }
                    whole = whole || self.automaton.step(branch, &fits, &mut next);
                }
                attempt.branches.clone_from(&next);
                attempt.taken += 1;
                attempt.ended = (whole || next.is_empty()).then_some(row.time);
                // The first match expires in `take_matches`, after its trail has been extended.
                if start > 0 {
                    attempt.expire(rows, start, self.pattern.within, passed);
                }
            }
            partitions[key as usize].follow_shortcuts(&self.automaton);
        }
    }
}
