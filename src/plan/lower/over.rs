//! `OVER`, where it is no Top-N.

use super::aggregate::AggregateInputs;
use super::{Planner, TimeDomain};
use crate::algebra::{Frame, SortKey};
use crate::error::{Error, Result};
use crate::function::{AggregateCall, AggregateFunction};
use crate::operator::{OverAggregate, UpdatingOver};
use crate::plan::flow::{ColumnRole, Flow, OperatorSpec};
use crate::plan::identity::StateDescriptor;
use crate::plan::{ColumnLineage, Rel};

/// When a row's results are known.
#[derive(Clone, Copy, PartialEq)]
enum OverMode {
    /// When its time has passed.
    Timed(TimeDomain),
    /// Never for certain, so they are updated.
    Revised,
    AtEnd,
}

impl Planner<'_> {
    pub(super) fn over(
        &mut self,
        rel: &Rel,
        partition: &[usize],
        order: &[SortKey],
        mut frame: Frame,
        calls: &[AggregateCall],
    ) -> Result<Flow> {
        let input = &rel.inputs[0];
        let mut inputs = AggregateInputs::new(input, partition, calls);
        let (keys, arguments, calls) = (inputs.keys, inputs.exprs.len(), inputs.calls.clone());
        let passed: Vec<usize> =
            (0..input.fields.len()).map(|index| inputs.add(input.column(index))).collect();
        let order: Vec<SortKey> =
            order.iter().map(|key| SortKey { column: passed[key.column], ..*key }).collect();

        let flow = self.lower(&inputs.of(input))?;
        let pace = self.pace(&flow, &order, frame, &calls)?;
        // Rows that arrive in one millisecond are no peers.
        frame.rows |= pace == OverMode::Timed(TimeDomain::Processing) && frame.preceding.is_none();
        let flow =
            if pace == OverMode::Revised { flow } else { self.append_only(flow, "OVER in order of time")? };

        let fields = [flow.fields.clone(), inputs.results(&flow)].concat();
        let time = order.first().map(|key| key.column);
        let mut detail = format!(
            "{}{} {} of {}",
            inputs.describe(&flow),
            flow.describe_partition_and_order(&[], &order),
            spell(frame),
            flow.describe_row()
        );
        detail.extend((pace == OverMode::AtEnd).then_some(", final"));
        let expires = pace != OverMode::AtEnd && (frame.rows || frame.preceding.is_none());
        let (streams, ttl) = (matches!(pace, OverMode::Timed(_)), self.config.state_ttl.filter(|_| expires));
        let over = OverAggregate { types: flow.types(), keys, arguments, order, frame, calls, streams, ttl };
        let state = state(&over, pace, &inputs, &flow);
        let step = match pace {
            OverMode::Revised => OperatorSpec::new(
                "UpdatingOver",
                detail,
                UpdatingOver { over, retraction_key: flow.retraction_key() },
            ),
            OverMode::Timed(TimeDomain::Processing) => {
                Self::clocked(OperatorSpec::new("Over", detail, over), vec![time])
            }
            _ => OperatorSpec::new("Over", detail, over),
        };

        let columns: Vec<usize> = passed.into_iter().chain(flow.fields.len()..fields.len()).collect();
        let flow = self.exchange(vec![(flow, inputs.distribution())], step, state);
        let mut flow = Flow { fields, order: Vec::new(), updating: pace == OverMode::Revised, ..flow };
        if pace != OverMode::Timed(TimeDomain::Event) {
            // The rows no longer keep step with their watermark.
            flow.clear_event_time();
        }
        flow.roles.resize(flow.fields.len(), ColumnRole::Plain);
        Ok(self.pick(flow, columns))
    }

    fn pace(
        &mut self,
        flow: &Flow,
        order: &[SortKey],
        frame: Frame,
        calls: &[AggregateCall],
    ) -> Result<OverMode> {
        if self.config.batch_mode {
            return Ok(OverMode::AtEnd);
        }
        let refuse = |what: &str| {
            Err(Error::unsupported(format!("on a stream, {what}"))
                .hint("on bounded input, SET 'execution.runtime-mode' = 'batch'"))
        };
        use AggregateFunction::{CumeDist, Lead, Ntile, PercentRank};
        if let Some(call) =
            calls.iter().find(|call| matches!(call.function, Lead | Ntile | CumeDist | PercentRank))
        {
            return refuse(call.function.name());
        }
        let Some(first) = order.first() else { return refuse("OVER without ORDER BY") };
        if first.options.descending {
            refuse("OVER in descending order, other than a rank with an upper limit in WHERE,")
        } else if frame.following != Some(0) || frame.preceding.is_some_and(|preceding| preceding < 0) {
            refuse("a frame that does not end at CURRENT ROW")
        } else if let Some(call) = calls.iter().find(|call| call.is_positional() && frame.preceding.is_some())
        {
            refuse(&format!("{} with a bounded frame", call.function))
        } else if frame.preceding.is_none() && !flow.roles[first.column].is_time() {
            Ok(OverMode::Revised)
        } else {
            self.time(flow, first.column, "OVER with a bounded frame").map(OverMode::Timed)
        }
    }
}

fn state(over: &OverAggregate, pace: OverMode, inputs: &AggregateInputs, flow: &Flow) -> StateDescriptor {
    let (rows, calls) = (flow.lineage.columns.clone(), inputs.call_lineages(flow));
    let frames = flow.lineage.frames(&inputs.key_columns(), &over.order, over.frame);
    if pace == OverMode::Revised {
        return StateDescriptor {
            row_starts: vec![0],
            ..StateDescriptor::new([frames], [[rows, calls].concat()])
        };
    }
    let partials = calls.into_iter().zip(&over.calls).filter(|(_, call)| over.accumulates(call));
    let mut partitions =
        [&rows[..over.keys], &ColumnLineage::internal(&["count", "peers", "emitted", "rows"])].concat();
    partitions.extend(partials.map(|(trace, _)| trace));
    StateDescriptor::new(
        [frames],
        [partitions, [rows.clone(), ColumnLineage::internal(&["position"])].concat(), rows],
    )
}

fn spell(Frame { rows, preceding, following }: Frame) -> String {
    let bound = |bound: Option<i64>| bound.map_or("UNBOUNDED".to_owned(), |bound| bound.to_string());
    format!(
        "{} {} PRECEDING TO {} FOLLOWING",
        if rows { "ROWS" } else { "RANGE" },
        bound(preceding),
        bound(following)
    )
}
