//! Decides how one more row extends a partial match, by Flink's rules.
//!
//! The rows of a variable are adjacent, so one way to match the rows since some start is just the number of
//! rows that each variable took. That list of counts is called a *branch*. An ambiguous pattern has several
//! branches at once:
//!
//! ```text
//! PATTERN (A+? B+? C), after three rows that satisfy both A and B but not C, and before
//! equivalent branches are merged:
//! [3, 0, 0]   [2, 1, 0]   [1, 2, 0]
//! ```

use crate::algebra::{MatchTerm, PatternVariable, RowOffset};

pub(super) struct Automaton {
    variables: Vec<PatternVariable>,
    /// The branch that has taken no rows.
    empty_branch: Vec<u32>,
    /// Whether no condition depends on which variable took an earlier row. Branches that are in the same
    /// state can then be merged.
    ignores_history: bool,
}

/// Returns the variable that took the last row of a branch.
pub(super) fn current(branch: &[u32]) -> usize {
    branch.iter().rposition(|&count| count > 0).unwrap_or(0)
}

impl Automaton {
    pub fn new(variables: &[PatternVariable]) -> Self {
        let is_history_free = |index: usize, term: &MatchTerm| match *term {
            MatchTerm::Value { of, row, .. } => {
                of.is_none() || (of, row) == (Some(index), RowOffset::Last(0))
            }
            MatchTerm::Aggregate { of, .. } => of.is_none(),
            MatchTerm::Classifier | MatchTerm::Time => true,
        };
        let ignores_history = variables.iter().enumerate().all(|(index, variable)| {
            variable
                .condition
                .iter()
                .flat_map(|formula| &formula.terms)
                .all(|term| is_history_free(index, term))
        });
        Self { variables: variables.to_vec(), empty_branch: vec![0; variables.len()], ignores_history }
    }

    /// Iterates over branches that are stored end to end. If there are none, the partial match has just
    /// started, and this yields the empty branch.
    pub fn each<'a>(&'a self, branches: &'a [u32]) -> impl Iterator<Item = &'a [u32]> {
        if branches.is_empty() { &self.empty_branch } else { branches }.chunks(self.variables.len())
    }

    /// The variables whose conditions [`Self::step`] needs for the next row.
    pub fn tested<'a>(&'a self, branch: &'a [u32]) -> impl Iterator<Item = usize> + 'a {
        let (all, from) = (&self.variables, current(branch));
        let lacking = |from: usize| (from..all.len()).find(|&index| branch[index] < all[index].min);
        let reach = lacking(from).unwrap_or(all.len() - 1);
        let end = if lacking(reach + 1).is_some() { reach + 1 } else { all.len() };
        (from..end)
            .filter(move |&index| all[index].greedy || (index <= reach && branch[index] < all[index].max))
    }

    /// Appends to `next` each way in which a row extends `branch`. `fits` says which variables' conditions
    /// the row satisfies. If one way completes the match, only that is left in `next`, and the result is
    /// true.
    pub fn step(&self, branch: &[u32], fits: &[bool], next: &mut Vec<u32>) -> bool {
        let (all, from) = (&self.variables, current(branch));
        let barred = |index: usize| all[index - 1].greedy && fits[index - 1];
        for (index, variable) in all.iter().enumerate().skip(from) {
            if index > from && barred(index) {
                break;
            }
            if branch[index] < variable.max && fits[index] {
                let count = branch[index] + 1;
                let whole = count >= variable.min
                    && (index + 1..all.len()).all(|rest| all[rest].min == 0 && !barred(rest));
                if whole {
                    next.clear();
                }
                if !self.is_covered(index, count, next) {
                    next.extend(
                        branch
                            .iter()
                            .enumerate()
                            .map(|(other, &had)| if other == index { count } else { had }),
                    );
                }
                if whole {
                    return true;
                }
            }
            if branch[index] < variable.min {
                break;
            }
        }
        false
    }

    /// Whether one of the earlier `branches` would behave the same from here on, and so would always win.
    fn is_covered(&self, index: usize, count: u32, branches: &[u32]) -> bool {
        let PatternVariable { min, max, .. } = self.variables[index];
        let state = |count: u32| if max == u32::MAX { count.min(min) } else { count };
        let same = |other: &[u32]| current(other) == index && state(other[index]) == state(count);
        self.ignores_history && branches.chunks(self.variables.len()).any(same)
    }
}
