//! `ORDER BY` and `LIMIT`, and the rows that remain of a changelog.

use super::rank::Ranking;
use super::{Planner, Time};
use crate::error::{Error, Result};
use crate::operator::{Limit, Materialize, Numbering, TimeSort};
use crate::plan::flow::{Flow, Step};
use crate::plan::identity::State;
use crate::plan::{Distribution, Rel, SortKey, Trace};

impl Planner<'_> {
    pub(super) fn sort(
        &mut self,
        rel: &Rel,
        order: &[SortKey],
        offset: u64,
        limit: Option<u64>,
    ) -> Result<Flow> {
        let mut flow = self.lower(&rel.inputs[0])?;
        let cuts = offset > 0 || limit.is_some();
        let is_top_n = if order.is_empty() { flow.updating && cuts } else { limit.is_some() };
        if is_top_n {
            let ranks = offset.saturating_add(1)..=offset.saturating_add(limit.unwrap_or(u64::MAX));
            let order = if order.is_empty() { flow.order.clone() } else { order.to_vec() };
            let ranking = Ranking {
                partition: Vec::new(),
                order: order.clone(),
                numbering: Numbering::RowNumber,
                ranks,
            };
            return Ok(Flow { order, ..self.rank(flow, &ranking, false)? });
        }
        if !order.is_empty() {
            flow.order = order.to_vec();
            flow = if self.config.batch_mode { self.materialize(flow) } else { self.sort_by_time(flow)? };
        }
        if cuts {
            let detail = limit.map_or("ALL".to_owned(), |limit| limit.to_string());
            let step = Step::new("Limit", format!("{detail} OFFSET {offset}"), Limit { offset, limit });
            let state = State::new([detail, offset.to_string()], [Trace::own(&["seen"])]);
            flow = self.exchange(vec![(flow, Distribution::SINGLE)], step, state);
        }
        Ok(flow)
    }

    fn sort_by_time(&mut self, flow: Flow) -> Result<Flow> {
        let SortKey { column, options } = flow.order[0];
        if options.descending || !flow.roles[column].is_time() {
            let what = if options.descending { "a descending" } else { "the non-time-attribute" };
            let name = &flow.fields[column].name;
            return Err(Error::unsupported(format!("a sort of a stream by {what} field '{name}'")).hint(
                "ORDER BY a time attribute first, add a LIMIT, or SET 'execution.runtime-mode' = 'batch'",
            ));
        }
        let flow = self.append_only(flow, "ORDER BY without LIMIT")?;
        let mut step = Step::new(
            "Sort",
            flow.row() + &flow.arrangement(&[], &flow.order),
            TimeSort { types: flow.types(), order: flow.order.clone() },
        );
        if self.time(&flow, column, "ORDER BY")? == Time::Processing {
            step = Self::clocked(step, vec![Some(column)]);
        }
        let tables = [flow.lineage.columns.clone(), Trace::own(&["emitted"])];
        let state = State::new([flow.lineage.order(&flow.order)], tables);
        Ok(self.exchange(vec![(flow, Distribution::SINGLE)], step, state))
    }

    /// The rows that remain at the end, as inserts, and in `flow.order` if it has one.
    pub(super) fn materialize(&mut self, flow: Flow) -> Flow {
        let (identity, order) = (flow.identity(), flow.order.clone());
        let key = flow.key.clone().or(identity.clone()).filter(|_| order.is_empty()).unwrap_or_default();
        let step = Step::new(
            "Materialize",
            flow.row() + &flow.arrangement(&key, &order),
            Materialize { types: flow.types(), identity, key: key.clone(), order },
        );
        // It keeps every row, so its key and its order may change.
        let state = State { row_starts: vec![key.len()], ..State::new([], [flow.lineage.behind(&key)]) };
        Flow { updating: false, ..self.exchange(vec![(flow, Distribution::Hash(key))], step, state) }
    }
}
