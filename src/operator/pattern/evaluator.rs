//! Evaluates the conditions or the measures of a pattern over many matches at once, so that they can use the
//! ordinary vectorised expressions.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};

use super::aggregate::AggregateTerm;
use super::automaton::current;
use super::long::RowSource;
use super::partition::MatchView;
use crate::algebra::{MatchExprs, MatchPattern, MatchTerm, RowOffset};
use crate::error::Result;
use crate::function::Evaluator;
use crate::message::{Batch, rows_per_batch};
use crate::state::{NO_ROW, RowStore};

/// Evaluates a [`MatchExprs`]. `push` records which rows a match needs, and `evaluate` builds a column for
/// each term and runs the expressions over those columns.
pub(super) struct MatchEvaluator {
    terms: Vec<TermBuilder>,
    evaluator: Evaluator,
    len: usize,
    /// The greatest number of rows that any aggregate term has collected.
    span: usize,
}

enum TermBuilder {
    Value { of: Option<usize>, row: RowOffset, column: usize, ty: DataType, ids: Vec<u32> },
    Aggregate { of: Option<usize>, aggregate: Box<AggregateTerm> },
    Classifier { names: Vec<String>, variables: Vec<usize> },
    Time { ty: DataType, times: Vec<i64> },
}

impl MatchEvaluator {
    pub fn new(
        formula: &MatchExprs,
        is_condition: bool,
        pattern: &MatchPattern,
        types: &[DataType],
    ) -> Result<Self> {
        let gathered = |term: &MatchTerm| {
            Ok(match *term {
                MatchTerm::Value { of, row, column } => {
                    TermBuilder::Value { of, row, column, ty: types[column].clone(), ids: vec![] }
                }
                MatchTerm::Aggregate { of, ref call } => TermBuilder::Aggregate {
                    of,
                    aggregate: Box::new(AggregateTerm::new(call, is_condition)?),
                },
                MatchTerm::Classifier => {
                    let names = pattern.variables.iter().map(|variable| variable.name.clone()).collect();
                    TermBuilder::Classifier { names, variables: vec![] }
                }
                MatchTerm::Time => {
                    TermBuilder::Time { ty: types[pattern.order[0].column].clone(), times: vec![] }
                }
            })
        };
        let terms = formula.terms.iter().map(gathered).collect::<Result<_>>()?;
        Ok(Self { terms, evaluator: Evaluator::new(&formula.exprs)?, len: 0, span: 0 })
    }

    pub fn push(&mut self, MatchView { key, dropped, rows: all, start, branch, time }: MatchView) {
        let (id, start) = (|index: usize| all[index - dropped].id, dropped + start);
        for term in &mut self.terms {
            match term {
                TermBuilder::Value { of, row, ids, .. } => {
                    ids.push(pick(rows(start, branch, *of), *row).map_or(NO_ROW, id));
                }
                TermBuilder::Aggregate { of, aggregate } => {
                    self.span = self.span.max(aggregate.push(key, rows(start, branch, *of), &id));
                }
                TermBuilder::Classifier { variables, .. } => variables.push(current(branch)),
                TermBuilder::Time { times, .. } => times.push(time),
            }
        }
        self.len += 1;
    }

    /// Evaluates one match of a long partition, which starts at the row `start` of `source`. No other matches may
    /// have been pushed.
    pub fn evaluate_one(
        &mut self,
        key: u32,
        (start, branch, time): (usize, &[u32], i64),
        source: RowSource,
    ) -> Result<Batch> {
        let mut columns = Vec::with_capacity(self.terms.len());
        for term in &mut self.terms {
            columns.push(match term {
                TermBuilder::Value { of, row, column, ty, .. } => {
                    match pick(rows(start, branch, *of), *row) {
                        Some(index) => source(index..index + 1)?.columns.swap_remove(*column),
                        None => new_null_array(ty, 1),
                    }
                }
                TermBuilder::Aggregate { of, aggregate } => {
                    aggregate.compute(key, rows(start, branch, *of), &mut *source)?
                }
                TermBuilder::Classifier { names, .. } => classifiers(names, &[current(branch)]),
                TermBuilder::Time { ty, .. } => timestamps(vec![time], ty)?,
            });
        }
        Ok(Batch::new(self.evaluator.evaluate(&Batch::new(columns, 1))?, 1))
    }

    /// Drops what the aggregates keep of a partition's ranges that start before a row.
    pub fn forget(&mut self, key: u32, before: usize) {
        for term in &mut self.terms {
            if let TermBuilder::Aggregate { aggregate, .. } = term {
                aggregate.forget(key, before);
            }
        }
    }

    pub fn size(&self) -> usize {
        let size = |term: &TermBuilder| match term {
            TermBuilder::Aggregate { aggregate, .. } => aggregate.size(),
            _ => 0,
        };
        self.terms.iter().map(size).sum()
    }

    /// Whether the rows that it will copy from `store` make a batch.
    pub fn is_full(&self, store: &RowStore) -> bool {
        self.len.max(self.span) >= rows_per_batch(store.row_bytes())
    }

    /// Returns a row for each match pushed since the last call. The matches are discarded even on an error.
    pub fn evaluate(&mut self, store: &RowStore) -> Result<Batch> {
        let len = std::mem::take(&mut self.len);
        self.span = 0;
        if len == 0 {
            return Ok(Batch::new(Vec::new(), 0));
        }
        let columns: Vec<Result<ArrayRef>> = self.terms.iter_mut().map(|term| term.take(store)).collect();
        let terms = Batch::new(columns.into_iter().collect::<Result<_>>()?, len);
        Ok(Batch::new(self.evaluator.evaluate(&terms)?, len))
    }
}

/// Returns the indexes in the partition of the rows of one variable, or of the whole match.
fn rows(start: usize, branch: &[u32], of: Option<usize>) -> Range<usize> {
    let before =
        |variable: usize| start + branch[..variable].iter().map(|&count| count as usize).sum::<usize>();
    of.map_or_else(|| start..before(branch.len()), |variable| before(variable)..before(variable + 1))
}

fn pick(mut rows: Range<usize>, row: RowOffset) -> Option<usize> {
    match row {
        RowOffset::First(offset) => rows.nth(offset),
        RowOffset::Last(offset) => rows.nth_back(offset),
    }
}

fn classifiers(names: &[String], variables: &[usize]) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(variables.iter().map(|&variable| &names[variable])))
}

fn timestamps(millis: Vec<i64>, ty: &DataType) -> Result<ArrayRef> {
    let zone = if let DataType::Timestamp(_, zone) = ty { zone.clone() } else { None };
    Ok(cast(&cast(&Int64Array::from(millis), &DataType::Timestamp(TimeUnit::Millisecond, zone))?, ty)?)
}

impl TermBuilder {
    fn take(&mut self, store: &RowStore) -> Result<ArrayRef> {
        use std::mem::take;
        match self {
            Self::Value { column, ids, .. } => Ok(store.gather(&take(ids), [*column])?.remove(0)),
            Self::Aggregate { aggregate, .. } => aggregate.take(store),
            Self::Classifier { names, variables } => Ok(classifiers(names, &take(variables))),
            Self::Time { ty, times } => timestamps(take(times), ty),
        }
    }
}
