//! How one more row extends a partial match, by Flink's rules.
//!
//! A variable's rows are adjacent, so a *reading* of the rows since some start is just the number
//! of rows that each variable took. An ambiguous pattern has several readings at once.

use crate::algebra::{MatchTerm, PatternVariable, RowOffset};

pub(super) struct Automaton {
    variables: Vec<PatternVariable>,
    /// The reading of no rows.
    blank: Vec<u32>,
    /// Whether no condition can tell which variable took an earlier row.
    forgetful: bool,
}

/// The variable that took the last row.
pub(super) fn current(branch: &[u32]) -> usize {
    branch.iter().rposition(|&count| count > 0).unwrap_or(0)
}

impl Automaton {
    pub fn new(variables: &[PatternVariable]) -> Self {
        let forgets = |index: usize, term: &MatchTerm| match *term {
            MatchTerm::Value { of, row, .. } => {
                of.is_none() || (of, row) == (Some(index), RowOffset::Last(0))
            }
            MatchTerm::Aggregate { of, .. } => of.is_none(),
            MatchTerm::Classifier | MatchTerm::Time => true,
        };
        let forgetful = variables.iter().enumerate().all(|(index, variable)| {
            variable.condition.iter().flat_map(|formula| &formula.terms).all(|term| forgets(index, term))
        });
        Self { variables: variables.to_vec(), blank: vec![0; variables.len()], forgetful }
    }

    /// Each of some readings that lie end to end. An attempt that has none yet is at its start.
    pub fn each<'a>(&'a self, branches: &'a [u32]) -> impl Iterator<Item = &'a [u32]> {
        if branches.is_empty() { &self.blank } else { branches }.chunks(self.variables.len())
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

    /// Adds to `next` each way in which the row extends `branch`, given which variables it `fits`.
    /// If one of them is a whole match, it alone is left in `next`, and the answer is true.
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

    /// Whether an earlier reading has the same future, and so would always win.
    fn is_covered(&self, index: usize, count: u32, branches: &[u32]) -> bool {
        let PatternVariable { min, max, .. } = self.variables[index];
        let state = |count: u32| if max == u32::MAX { count.min(min) } else { count };
        let same = |other: &[u32]| current(other) == index && state(other[index]) == state(count);
        self.forgetful && branches.chunks(self.variables.len()).any(same)
    }
}
