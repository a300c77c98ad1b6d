//! Adds stages, operators and exchanges to a graph. The lowering pass builds every graph from these steps.

use super::flow::{Flow, OperatorSpec};
use super::{Distribution, Edge, JobGraph, OperatorNode, OutputPoint, Stage, StageKind, StateIdentity};

impl JobGraph {
    pub(super) fn add_stage(
        &mut self,
        work: StageKind,
        parallelism: usize,
        identity: StateIdentity,
    ) -> OutputPoint {
        self.stages.push(Stage { kind: work, parallelism, identity, nodes: Vec::new() });
        OutputPoint { stage: self.stages.len() - 1, node: None }
    }

    /// Appends an operator at each of the flow's output points, with no exchange in between. The returned
    /// flow has the same description, so the caller must update whatever the operator changes.
    pub(super) fn chain(&mut self, mut flow: Flow, step: OperatorSpec) -> Flow {
        for point in &mut flow.output_points {
            let nodes = &mut self.stages[point.stage].nodes;
            let (detail, factory) = (step.detail.clone(), step.factory.clone());
            nodes.push(OperatorNode {
                name: step.name,
                detail,
                factory,
                parent: point.node,
                takes_dead_letters: false,
                timing: flow.timing.clone(),
            });
            point.node = Some(nodes.len() - 1);
        }
        flow
    }

    /// Starts a stage that takes each of `inputs` on the port of its position.
    ///
    /// The returned flow is the first input's, merged with the origins of the others.
    pub(super) fn add_exchange_stage(
        &mut self,
        inputs: Vec<(Flow, Distribution)>,
        work: StageKind,
        parallelism: usize,
        identity: StateIdentity,
    ) -> Flow {
        let single = inputs.iter().any(|(_, distribution)| *distribution == Distribution::SINGLE);
        let point = self.add_stage(work, if single { 1 } else { parallelism }, identity);
        let mut gathered = Flow { output_points: vec![point], ..inputs[0].0.clone() };
        for (port, (flow, distribution)) in inputs.into_iter().enumerate() {
            gathered.merge_origins(&flow);
            for &from in &flow.output_points {
                let (distribution, fields) = (distribution.clone(), flow.fields.clone());
                self.edges.push(Edge {
                    from,
                    to: point.stage,
                    port,
                    distribution,
                    fields,
                    updating: flow.updating,
                });
            }
        }
        // Scans whose rows meet in this stage join one group for watermark alignment.
        if matches!(self.stages[point.stage].kind, StageKind::Compute) {
            let groups: Vec<usize> = gathered.scans.iter().map(|&scan| self.scans[scan].group).collect();
            let met = self.scans.iter_mut().filter(|scan| groups.contains(&scan.group));
            met.for_each(|scan| scan.group = groups[0]);
        }
        gathered
    }
}
