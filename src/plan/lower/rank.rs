//! Lowers Top-N and deduplication. SQL writes both as a ranking function in `OVER` with a filter on the rank:
//!
//! ```text
//! SELECT * FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY v) AS r FROM t) WHERE r <= 3
//! ```

use std::ops::RangeInclusive;

use super::condition::{mirrored, range};
use super::{Planner, TimeDomain};
use crate::algebra::SortKey;
use crate::error::Result;
use crate::function::{AggregateFunction, Expr};
use crate::operator::{EmitMode, Rank, RankFunction, RowTime};
use crate::plan::flow::{ColumnRole, Flow, OperatorSpec};
use crate::plan::identity::StateDescriptor;
use crate::plan::{ColumnLineage, Distribution, Rel, RelOp};
use crate::types::{Field, Kind};

/// A request for the rows that have certain ranks in each partition.
pub(super) struct Ranking {
    pub partition: Vec<usize>,
    pub order: Vec<SortKey>,
    pub numbering: RankFunction,
    pub ranks: RangeInclusive<u64>,
    /// An expression of a row that its rank must not exceed. The term that says so still filters the rows.
    pub bound: Option<Expr>,
}

impl Ranking {
    /// Recognizes an `Over` that only ranks, if `terms` put an upper limit on the rank. The terms that
    /// `ranks` expresses exactly are removed from `terms`.
    pub fn of(over: &Rel, terms: &mut Vec<Expr>) -> Option<Self> {
        let RelOp::Over { partition, order, calls, .. } = &over.op else { return None };
        let [call] = &calls[..] else { return None };
        let numbering = match call.function {
            AggregateFunction::RowNumber => RankFunction::RowNumber,
            AggregateFunction::Rank => RankFunction::Rank,
            AggregateFunction::DenseRank => RankFunction::DenseRank,
            _ => return None,
        };
        let is_rank = |expr: &Expr| expr.as_column() == Some(over.fields.len() - 1);
        let (mut first, mut ends, mut rest) = (1, Vec::new(), Vec::new());
        let mut bound = None;
        for term in terms.iter() {
            let comparison = match term.as_call() {
                Some(("IN", [rank, items @ ..])) if is_rank(rank) => {
                    ends.extend(items.iter().map(|item| item.as_i64().unwrap_or(i64::MAX)).max());
                    None
                }
                Some((name, [rank, value])) if is_rank(rank) => Some((name, value)),
                Some((name, [value, rank])) if is_rank(rank) => Some((mirrored(name), value)),
                _ => None,
            };
            if let Some((least, greatest)) = comparison.and_then(|(name, value)| range(name, value.as_i64()?))
            {
                first = first.max(least.unwrap_or(1));
                ends.extend(greatest);
                continue;
            }
            // If the limit is not a constant, every row is kept, and the term filters them afterwards.
            if let Some(("<" | "<=" | "=", limit)) = comparison {
                ends.push(i64::MAX);
                let is_of_row = !limit.columns().contains(&(over.fields.len() - 1)) && !limit.is_volatile();
                if is_of_row && !limit.can_fail() && limit.ty.kind == Kind::BigInt {
                    bound = Some(limit.clone());
                }
            }
            rest.push(term.clone());
        }
        let ranks = first as u64..=ends.into_iter().min()?.max(0) as u64;
        // A constant limit is better, since the rows beyond it need not be kept.
        let bound = bound.filter(|_| *ranks.end() >= i64::MAX as u64);
        *terms = rest;
        Some(Self { partition: partition.clone(), order: order.clone(), numbering, ranks, bound })
    }

    /// The only rank in the result, if there is just one and no two rows of a partition can share it.
    fn only_rank(&self) -> Option<u64> {
        Some(*self.ranks.start())
            .filter(|rank| rank == self.ranks.end() && self.numbering == RankFunction::RowNumber)
    }

    /// The only sort key, if there is just one and only the first row of each partition is kept.
    fn only_key(&self) -> Option<SortKey> {
        self.order.first().copied().filter(|_| self.order.len() == 1 && self.only_rank() == Some(1))
    }

    /// If this is a deduplication, returns the time attribute by which it keeps the first or the last insert
    /// of each partition.
    pub fn deduplicates(&self, flow: &Flow) -> Option<SortKey> {
        self.only_key().filter(|key| flow.roles[key.column].is_time() && !flow.updating)
    }
}

impl Planner<'_> {
    /// Lowers an `Over` and the filter on top of it, if they are a Top-N, and removes from `terms` those that
    /// the operator applies. The flow has the columns of `over`. `used` lists the columns that are read
    /// outside the terms, because the rank is computed only if something reads it.
    pub(super) fn top_n(
        &mut self,
        over: &Rel,
        terms: &mut Vec<Expr>,
        used: &[usize],
    ) -> Result<Option<Flow>> {
        let Some(ranking) = Ranking::of(over, terms) else { return Ok(None) };
        let column = over.fields.len() - 1;
        let is_read = used.contains(&column) || terms.iter().any(|term| term.columns().contains(&column));
        let numbered = is_read && ranking.only_rank().is_none();
        let flow = self.lower(&over.inputs[0])?;
        let flow = self.rank(flow, &ranking, numbered)?;
        let flow = if numbered { flow } else { self.with_constant_rank(flow, *ranking.ranks.start()) };
        Ok(Some(Flow { fields: over.fields.clone(), ..flow }))
    }

    pub(super) fn with_constant_rank(&mut self, flow: Flow, rank: u64) -> Flow {
        let exprs = [flow.columns(), vec![Expr::bigint(rank as i64)]].concat();
        self.project(flow, exprs)
    }

    /// Adds the operator for a ranking. If `numbered` is set, each row is followed by its rank.
    pub(super) fn rank(&mut self, flow: Flow, ranking: &Ranking, numbered: bool) -> Result<Flow> {
        let Ranking { partition, numbering, ranks, .. } = ranking;
        let deduplicates = ranking.deduplicates(&flow);
        let (name, emit_mode) = match (self.window_end(&flow, partition, "a window Top-N")?, deduplicates) {
            _ if self.config.batch_mode => ("Rank", EmitMode::Final(None)),
            (Some(end), _) => ("WindowRank", EmitMode::Final(Some(end))),
            (None, Some(SortKey { column, options })) if !options.descending => {
                let on_event_time = self.time(&flow, column, "deduplication")? == TimeDomain::Event;
                ("Deduplicate", EmitMode::First(on_event_time.then_some(RowTime::Column(column))))
            }
            (None, Some(_)) => ("Deduplicate", EmitMode::Changes),
            (None, None) => ("Rank", EmitMode::Changes),
        };
        // Processing time is the order of arrival, which leaves no ties for a later key.
        let mut order = ranking.order.clone();
        let arrival = order.iter().position(|key| flow.roles[key.column] == ColumnRole::ProcessingTime);
        // A window has made its input's event time a plain column. A deduplication by it must still keep the
        // last of the rows with equal times.
        let by_time = |key: &SortKey| name == "WindowRank" && flow.fields[key.column].ty.kind.is_timestamp();
        let in_window = ranking.only_key().filter(by_time);
        let tiebreak = arrival.map(|index| order.split_off(index)[0]).or(deduplicates).or(in_window);
        let rank = Rank {
            types: flow.types(),
            retraction_key: flow.retraction_key(),
            partition: partition.clone(),
            order,
            newest_first: tiebreak.is_some_and(|key| key.options.descending),
            numbering: if arrival.is_some() { RankFunction::RowNumber } else { *numbering },
            ranks: ranks.clone(),
            bound: ranking.bound.clone(),
            numbered,
            emit_mode,
            ttl: self.config.state_ttl.filter(|_| !matches!(emit_mode, EmitMode::Final(_))),
        };
        let function = match numbering {
            RankFunction::RowNumber => "ROW_NUMBER",
            RankFunction::Rank => "RANK",
            RankFunction::DenseRank => "DENSE_RANK",
        };
        let (row, arrangement) =
            (flow.describe_row(), flow.describe_partition_and_order(partition, &ranking.order));
        let mut detail = format!("{function} {} to {} of {row}{arrangement}", ranks.start(), ranks.end());
        detail.extend(numbered.then_some(", numbered"));
        detail.extend(self.config.batch_mode.then_some(", final"));
        detail += &self.windows_among(&flow, partition);
        let mut state = StateDescriptor::keyed(&flow.lineage, partition);
        state.terms.push(format!("{function} {} {}", ranks.start(), ranks.end()));
        state.terms.extend([flow.lineage.order(&ranking.order), self.windows_among(&flow, partition)]);
        state.tables.push(flow.lineage.pick(partition));
        state
            .tables
            .push([flow.lineage.with_key_prefix(partition), ColumnLineage::internal(&["arrival"])].concat());

        let mut flow = self.exchange(
            vec![(flow, Distribution::Hash(partition.clone()))],
            OperatorSpec::keyed(name, detail, rank),
            state,
        );
        (flow.updating, flow.order) = (matches!(emit_mode, EmitMode::Changes), Vec::new());
        if name == "Rank" && flow.updating {
            // A row may enter the result long after its time.
            flow.clear_event_time();
        }
        if ranking.only_rank().is_some() || numbered && *numbering == RankFunction::RowNumber {
            flow.key = Some(partition.iter().copied().chain(numbered.then_some(flow.fields.len())).collect());
        }
        if numbered {
            flow.fields.push(Field::new("rank", Kind::BigInt.not_null()));
            flow.roles.push(ColumnRole::Plain);
        }
        Ok(flow)
    }
}
