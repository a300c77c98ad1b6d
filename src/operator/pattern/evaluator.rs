//! Evaluates the conditions or the measures of a pattern over many matches at once, so that they can use the
//! ordinary vectorised expressions.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};

use super::automaton::current;
use super::partition::MatchView;
use crate::algebra::{MatchExprs, MatchPattern, MatchTerm, RowOffset};
use crate::error::Result;
use crate::function::{AggregateCall, Evaluator, Expr};
use crate::message::{BATCH_ROWS, Batch};
use crate::operator::accumulator::{Accumulators, GroupUpdate, RetractionMode};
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
    Value { of: Option<usize>, row: RowOffset, column: usize, ids: Vec<u32> },
    Aggregate { of: Option<usize>, aggregate: Box<AggregateTerm>, ids: Vec<u32>, groups: Vec<u32> },
    Classifier { names: Vec<String>, variables: Vec<usize> },
    Time { ty: DataType, times: Vec<i64> },
}

struct AggregateTerm {
    columns: Vec<usize>,
    /// Computes the arguments from `columns`. `call` then reads those arguments by position.
    args: Evaluator,
    call: AggregateCall,
}

impl MatchEvaluator {
    pub fn new(formula: &MatchExprs, pattern: &MatchPattern, types: &[DataType]) -> Result<Self> {
        let gathered = |term: &MatchTerm| {
            Ok(match *term {
                MatchTerm::Value { of, row, column } => TermBuilder::Value { of, row, column, ids: vec![] },
                MatchTerm::Aggregate { of, ref call } => TermBuilder::Aggregate {
                    of,
                    aggregate: Box::new(AggregateTerm::new(call)?),
                    ids: vec![],
                    groups: vec![],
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

    pub fn push(&mut self, view: MatchView) {
        let id = |index: usize| view.rows[index].id;
        for term in &mut self.terms {
            match term {
                TermBuilder::Value { of, row, ids, .. } => {
                    let index = match *row {
                        RowOffset::First(offset) => rows(view, *of).nth(offset),
                        RowOffset::Last(offset) => rows(view, *of).nth_back(offset),
                    };
                    ids.push(index.map_or(NO_ROW, id));
                }
                TermBuilder::Aggregate { of, ids, groups, .. } => {
                    ids.extend(rows(view, *of).map(id));
                    groups.resize(ids.len(), self.len as u32);
                    self.span = self.span.max(ids.len());
                }
                TermBuilder::Classifier { variables, .. } => variables.push(current(view.branch)),
                TermBuilder::Time { times, .. } => times.push(view.time),
            }
        }
        self.len += 1;
    }

    pub fn is_full(&self) -> bool {
        self.len.max(self.span) >= BATCH_ROWS
    }

    /// Returns a row for each match pushed since the last call. The matches are discarded even on an error.
    pub fn evaluate(&mut self, store: &RowStore) -> Result<Batch> {
        let len = std::mem::take(&mut self.len);
        self.span = 0;
        if len == 0 {
            return Ok(Batch::new(Vec::new(), 0));
        }
        let columns: Vec<Result<ArrayRef>> =
            self.terms.iter_mut().map(|term| term.take(store, len)).collect();
        let terms = Batch::new(columns.into_iter().collect::<Result<_>>()?, len);
        Ok(Batch::new(self.evaluator.evaluate(&terms)?, len))
    }
}

/// Returns the indexes in the partition of the rows of one variable, or of the whole match.
fn rows(MatchView { start, branch, .. }: MatchView, of: Option<usize>) -> Range<usize> {
    let before =
        |variable: usize| start + branch[..variable].iter().map(|&count| count as usize).sum::<usize>();
    of.map_or_else(|| start..before(branch.len()), |variable| before(variable)..before(variable + 1))
}

impl TermBuilder {
    fn take(&mut self, store: &RowStore, len: usize) -> Result<ArrayRef> {
        use std::mem::take;
        Ok(match self {
            Self::Value { column, ids, .. } => store.gather(&take(ids), [*column])?.remove(0),
            Self::Aggregate { aggregate, ids, groups, .. } => {
                aggregate.compute(store, &take(ids), take(groups), len)?
            }
            Self::Classifier { names, variables } => {
                Arc::new(StringArray::from_iter_values(variables.drain(..).map(|variable| &names[variable])))
            }
            Self::Time { ty, times } => {
                let zone = if let DataType::Timestamp(_, zone) = ty { zone.clone() } else { None };
                cast(
                    &cast(&Int64Array::from(take(times)), &DataType::Timestamp(TimeUnit::Millisecond, zone))?,
                    ty,
                )?
            }
        })
    }
}

impl AggregateTerm {
    fn new(call: &AggregateCall) -> Result<Self> {
        let columns = Expr::columns_read_by(&call.args);
        let args: Vec<Expr> = call.args.iter().map(|arg| arg.remap_to_kept(&columns)).collect();
        let mut call = call.clone();
        // The second argument stays as it is, because accumulators need a separator or a percentage as a
        // literal.
        for (index, arg) in call.args.iter_mut().enumerate().filter(|(index, _)| *index != 1) {
            *arg = Expr::column(index, arg.ty.clone());
        }
        Ok(Self { args: Evaluator::new(&args)?, columns, call })
    }

    fn compute(&self, store: &RowStore, ids: &[u32], groups: Vec<u32>, len: usize) -> Result<ArrayRef> {
        let rows = Batch::new(store.gather(ids, self.columns.iter().copied())?, ids.len());
        let mut accumulators = Accumulators::new(std::slice::from_ref(&self.call), RetractionMode::Inserts)?;
        accumulators.resize(len);
        let mut steps = GroupUpdate::each(groups, 1);
        steps.extend((0..len as u32).map(GroupUpdate::read));
        Ok(accumulators.run(&self.args.evaluate(&rows)?, &steps)?.remove(0))
    }
}
