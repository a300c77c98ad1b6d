//! `OVER`, where it is no Top-N.

use super::aggregate::Inputs;
use super::{Planner, Time};
use crate::error::{Error, Result};
use crate::function::AggregateCall;
use crate::operator::{Frame, Over, SortKey, UpdatingOver};
use crate::plan::flow::{Flow, Role, Step};
use crate::plan::identity::State;
use crate::plan::{Rel, Trace};

/// When a row's results are known.
#[derive(Clone, Copy, PartialEq)]
enum Pace {
    /// When its time has passed.
    Timed(Time),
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
        let mut inputs = Inputs::new(input, partition, calls);
        let (keys, arguments, calls) = (inputs.keys, inputs.exprs.len(), inputs.calls.clone());
        let passed: Vec<usize> =
            (0..input.fields.len()).map(|index| inputs.add(input.column(index))).collect();
        let order: Vec<SortKey> =
            order.iter().map(|key| SortKey { column: passed[key.column], ..*key }).collect();

        let flow = self.lower(&inputs.of(input))?;
        let pace = self.pace(&flow, &order, frame, &calls)?;
        // Rows that arrive in one millisecond are no peers.
        frame.rows |= pace == Pace::Timed(Time::Processing) && frame.preceding.is_none();
        let flow =
            if pace == Pace::Revised { flow } else { self.append_only(flow, "OVER in order of time")? };

        let fields = [flow.fields.clone(), inputs.results(&flow)].concat();
        let time = order.first().map(|key| key.column);
        let mut detail = format!(
            "{}{} {} of {}",
            inputs.describe(&flow),
            flow.arrangement(&[], &order),
            spell(frame),
            flow.row()
        );
        detail.extend((pace == Pace::AtEnd).then_some(", final"));
        let expires = pace != Pace::AtEnd && (frame.rows || frame.preceding.is_none());
        let (streams, ttl) = (matches!(pace, Pace::Timed(_)), self.config.state_ttl.filter(|_| expires));
        let over = Over { types: flow.types(), keys, arguments, order, frame, calls, streams, ttl };
        let state = state(&over, pace, &inputs, &flow);
        let step = match pace {
            Pace::Revised => {
                Step::new("UpdatingOver", detail, UpdatingOver { over, identity: flow.identity() })
            }
            Pace::Timed(Time::Processing) => Self::clocked(Step::new("Over", detail, over), vec![time]),
            _ => Step::new("Over", detail, over),
        };

        let columns: Vec<usize> = passed.into_iter().chain(flow.fields.len()..fields.len()).collect();
        let flow = self.exchange(vec![(flow, inputs.distribution())], step, state);
        let mut flow = Flow { fields, order: Vec::new(), updating: pace == Pace::Revised, ..flow };
        if pace != Pace::Timed(Time::Event) {
            // The rows no longer keep step with their watermark.
            flow.leave_event_time();
        }
        flow.roles.resize(flow.fields.len(), Role::Plain);
        Ok(self.pick(flow, columns))
    }

    fn pace(
        &mut self,
        flow: &Flow,
        order: &[SortKey],
        frame: Frame,
        calls: &[AggregateCall],
    ) -> Result<Pace> {
        if self.config.batch_mode {
            return Ok(Pace::AtEnd);
        }
        let refuse = |what: &str| {
            Err(Error::unsupported(format!("on a stream, {what}"))
                .hint("on bounded input, SET 'execution.runtime-mode' = 'batch'"))
        };
        let names = || calls.iter().map(|call| call.name.as_str());
        if let Some(name) =
            names().find(|name| matches!(*name, "LEAD" | "NTILE" | "CUME_DIST" | "PERCENT_RANK"))
        {
            return refuse(name);
        }
        let Some(first) = order.first() else { return refuse("OVER without ORDER BY") };
        if first.options.descending {
            refuse("OVER in descending order, other than a rank with an upper limit in WHERE,")
        } else if frame.following != Some(0) || frame.preceding.is_some_and(|preceding| preceding < 0) {
            refuse("a frame that does not end at CURRENT ROW")
        } else if let Some(call) = calls.iter().find(|call| call.is_positional() && frame.preceding.is_some())
        {
            refuse(&format!("{} with a bounded frame", call.name))
        } else if frame.preceding.is_none() && !flow.roles[first.column].is_time() {
            Ok(Pace::Revised)
        } else {
            self.time(flow, first.column, "OVER with a bounded frame").map(Pace::Timed)
        }
    }
}

fn state(over: &Over, pace: Pace, inputs: &Inputs, flow: &Flow) -> State {
    let (rows, calls) = (flow.lineage.columns.clone(), inputs.traces(flow));
    let frames = flow.lineage.frames(&inputs.key_columns(), &over.order, over.frame);
    if pace == Pace::Revised {
        return State { row_starts: vec![0], ..State::new([frames], [[rows, calls].concat()]) };
    }
    let partials = calls.into_iter().zip(&over.calls).filter(|(_, call)| over.accumulates(call));
    let mut partitions = [&rows[..over.keys], &Trace::own(&["count", "peers", "emitted", "rows"])].concat();
    partitions.extend(partials.map(|(trace, _)| trace));
    State::new([frames], [partitions, [rows.clone(), Trace::own(&["position"])].concat(), rows])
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
