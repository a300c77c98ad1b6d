//! Advances the partial matches of many partitions in rounds. A round gives each partial match one row, and
//! evaluates each condition once for all of them.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;

use super::automaton::Automaton;
use super::evaluator::MatchEvaluator;
use super::partition::{BufferedRow, MatchPartition, MatchView};
use crate::algebra::MatchPattern;
use crate::error::Result;
use crate::message::Batch;
use crate::state::RowStore;

/// The number of partial matches that a round aims for. With fewer partitions, speculative ones fill it up.
const ROUND_SIZE: usize = 1024;

pub(super) struct MatchSearch {
    pattern: MatchPattern,
    automaton: Automaton,
    conditions: Vec<Option<MatchEvaluator>>,
    measures: MatchEvaluator,
}

impl MatchSearch {
    pub fn new(pattern: &MatchPattern, types: &[DataType]) -> Result<Self> {
        let gatherer = |formula| MatchEvaluator::new(formula, pattern, types);
        let conditions =
            pattern.variables.iter().map(|variable| variable.condition.as_ref().map(gatherer).transpose());
        Ok(Self {
            pattern: pattern.clone(),
            automaton: Automaton::new(&pattern.variables),
            conditions: conditions.collect::<Result<_>>()?,
            measures: gatherer(&pattern.measures)?,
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
                if partitions[key as usize].take_matches(&self.pattern, passed, most, matched, done)? {
                    busy.push(key);
                }
                if self.measures.is_full() {
                    self.emit(store, out)?;
                }
            }
            busy.iter().for_each(|&key| self.queue_conditions(&partitions[key as usize]));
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

    fn emit(&mut self, store: &RowStore, out: &mut Vec<Batch>) -> Result<()> {
        self.measures.evaluate(store).map(|matches| out.push(matches))
    }

    /// Queues the conditions that a partition's partial matches must test on their next rows.
    fn queue_conditions(&mut self, MatchPartition { rows, attempts, .. }: &MatchPartition) {
        let mut extended = Vec::new();
        for (start, attempt) in attempts.iter().enumerate() {
            let Some(BufferedRow { time, .. }) = attempt.next(rows, start) else { continue };
            for branch in self.automaton.each(&attempt.branches) {
                for variable in self.automaton.tested(branch) {
                    let Some(condition) = &mut self.conditions[variable] else { continue };
                    branch.clone_into(&mut extended);
                    extended[variable] += 1;
                    condition.push(MatchView { rows, start, branch: &extended, time });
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
                        fits[variable] = outcomes[variable]
                            .as_ref()
                            .is_none_or(|all| all.is_valid(at) && all.as_boolean().value(at));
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
            partitions[key as usize].follow_trails(&self.automaton);
        }
    }
}
