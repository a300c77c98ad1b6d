//! Runs the operators of one task. They form a tree, and each passes its batches to the next by a direct
//! call. The leaves are the task's result partitions, so an operator waits while an output buffer is full.

use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::checkpoint_channel::Barrier;
use super::disorder::PageOrigin;
use super::key_sampler::KeySampler;
use super::result_partition::ResultPartition;
use crate::error::{Activity, Result};
use crate::message::{Batch, MIN_WATERMARK};
use crate::metrics::{Disorder, JobMetrics, Lateness, TaskMetrics, WatermarkedTable};
use crate::operator::{Collector, KeyedState, Operator, OperatorOutput, RowTimes};
use crate::plan::OperatorNode;
use crate::state::MemoryPool;

/// One task's operators, ordered so that each comes after the one that feeds it.
pub(super) struct OperatorChain {
    nodes: Vec<ChainNode>,
    /// The consumers of the chain's input.
    roots: Vec<Downstream>,
    /// The operator that takes a decoder's dead letters.
    dead_letter_operator: Option<usize>,
    pub outputs: ChainOutputs,
}

struct ChainNode {
    index: usize,
    operator: Box<dyn Operator>,
    timing: Vec<WatermarkedTable>,
    consumers: Vec<Downstream>,
}

/// Where the work of all operators goes. The default is nowhere.
#[derive(Default)]
pub(super) struct ChainOutputs {
    pub result_partitions: Vec<ResultPartition>,
    pub metrics: Option<(Arc<JobMetrics>, Arc<TaskMetrics>)>,
    /// Whether a lookup has failed. Such an error is not caused by any one row.
    pub lookup_failed: bool,
    pub key_samplers: Vec<KeySampler>,
    /// In a decoder, what its table's watermark has found in the present raw batch.
    pub row_times: Option<RowTimes>,
    /// In a later task, what explains the late rows of the present page.
    pub disorder: Option<Arc<Disorder>>,
}

impl ChainOutputs {
    /// Says where the rows that follow are from.
    pub fn set_origin(&mut self, origin: Option<PageOrigin>) {
        let origin = origin.map(Arc::new);
        self.result_partitions.iter_mut().for_each(|partition| partition.origin.clone_from(&origin));
    }

    pub fn set_disorder(&mut self, disorder: Option<Arc<Disorder>>) {
        self.set_origin(disorder.clone().map(PageOrigin::Derived));
        self.disorder = disorder;
    }

    /// Passes a barrier on. Nothing may follow it until [`Self::wait_for_barrier`] has returned.
    pub fn reach_barrier(&mut self, barrier: Barrier) {
        self.result_partitions.iter_mut().for_each(|partition| partition.output.reach_barrier(barrier));
    }

    /// Waits until the stage's other tasks in this process have reached the barrier too.
    pub async fn wait_for_barrier(&self) {
        for partition in &self.result_partitions {
            partition.output.wait_for_barrier().await;
        }
    }

    pub fn finish(&self) {
        self.result_partitions.iter().for_each(|partition| partition.output.finish());
    }
}

#[derive(Clone, Copy)]
enum Downstream {
    Operator(usize),
    ResultPartition(usize),
}

#[derive(Clone)]
enum Call {
    /// A batch, and the port that it is for.
    Process(usize, Batch),
    Watermark(i64),
    Flush,
    Tick(i64),
}

/// The consumers of one operator. `nodes` are those after that operator.
struct Consumers<'a> {
    /// The operator's index, or `None` for the chain's input.
    producer: Option<usize>,
    consumers: &'a [Downstream],
    nodes: &'a mut [ChainNode],
    outputs: &'a mut ChainOutputs,
}

impl OperatorChain {
    /// `output_points` has, for each result partition, the node that fills it. `None` stands for the chain's
    /// input.
    pub fn new(
        nodes: &[OperatorNode],
        output_points: &[Option<usize>],
        outputs: ChainOutputs,
        memory_pool: &Arc<MemoryPool>,
    ) -> Result<Self> {
        let consumers = |producer: Option<usize>| {
            let is_fed =
                |&(_, node): &(usize, &OperatorNode)| node.parent == producer && !node.takes_dead_letters;
            let operators =
                nodes.iter().enumerate().filter(is_fed).map(|(index, _)| Downstream::Operator(index));
            let edges = (0..output_points.len()).filter(|&index| output_points[index] == producer);
            operators.chain(edges.map(Downstream::ResultPartition)).collect()
        };
        let build = |(index, node): (usize, &OperatorNode)| {
            let mut operator = node.factory.build()?;
            operator.set_memory(memory_pool.reservation(format!("{}({})", node.name, node.detail)));
            Ok(ChainNode { index, operator, timing: node.timing.clone(), consumers: consumers(Some(index)) })
        };
        Ok(Self {
            nodes: nodes.iter().enumerate().map(build).collect::<Result<_>>()?,
            roots: consumers(None),
            dead_letter_operator: nodes.iter().position(|node| node.takes_dead_letters),
            outputs,
        })
    }

    /// Runs a batch through the operators. `port` tells the inputs of a join apart.
    pub async fn process(&mut self, port: usize, batch: Batch) -> Result<()> {
        if batch.len == 0 { Ok(()) } else { self.pass(Call::Process(port, batch)).await }
    }

    /// Passes on a raw batch's dead letters, if it has any. It is called after each batch of rows, and gives
    /// the dead letters' edge the watermark of those rows, since any consumer may be the one that reports the
    /// split's watermark.
    pub async fn process_dead_letters(&mut self, dead_letters: Option<Batch>) -> Result<()> {
        let Some(index) = self.dead_letter_operator else { return Ok(()) };
        let watermark = self.outputs.result_partitions.iter().map(ResultPartition::next_watermark).max();
        for next in
            dead_letters.map(|rows| Call::Process(0, rows)).into_iter().chain(watermark.map(Call::Watermark))
        {
            call(&mut self.nodes, index, next, &mut self.outputs).await?;
        }
        Ok(())
    }

    pub async fn advance_watermark(&mut self, watermark: i64) -> Result<()> {
        self.pass(Call::Watermark(watermark)).await
    }

    /// Has each operator emit the changes that it has accumulated.
    pub async fn flush(&mut self) -> Result<()> {
        self.call_each(Call::Flush).await
    }

    /// Whether any operator follows the wall clock.
    pub fn needs_ticks(&self) -> bool {
        self.nodes.iter().any(|node| node.operator.needs_ticks())
    }

    pub async fn tick(&mut self, now: i64) -> Result<()> {
        self.call_each(Call::Tick(now)).await
    }

    /// The state of the chain's one stateful operator, if it has one.
    pub fn state(&mut self) -> Option<&mut KeyedState> {
        self.nodes.iter_mut().find_map(|node| node.operator.state())
    }

    async fn pass(&mut self, next: Call) -> Result<()> {
        Consumers {
            producer: None,
            consumers: &self.roots,
            nodes: &mut self.nodes,
            outputs: &mut self.outputs,
        }
        .pass(next)
        .await
    }

    async fn call_each(&mut self, next: Call) -> Result<()> {
        for index in 0..self.nodes.len() {
            call(&mut self.nodes, index, next.clone(), &mut self.outputs).await?;
        }
        Ok(())
    }
}

/// Calls the operator with this index, which must be among `nodes`, and passes on what it produces.
fn call<'a>(
    nodes: &'a mut [ChainNode],
    index: usize,
    next: Call,
    outputs: &'a mut ChainOutputs,
) -> BoxFuture<'a, Result<()>> {
    let (before, nodes) = nodes.split_at_mut(index + 1 - nodes[0].index);
    let ChainNode { operator, timing, consumers, .. } = &mut before[before.len() - 1];
    let mut consumers = Consumers { producer: Some(index), consumers, nodes, outputs };
    let work = async move {
        let mut out = OperatorOutput::new(&mut consumers);
        match next {
            Call::Process(port, batch) => operator.process(port, batch, &mut out).await?,
            Call::Flush => operator.flush(&mut out).await?,
            Call::Tick(now) => operator.tick(now, &mut out).await?,
            Call::Watermark(watermark) => {
                operator.flush(&mut out).await?;
                let next = operator.advance_watermark(watermark, &mut out).await?;
                out.watermark = out.watermark.max(Some(next));
            }
        }
        let OperatorOutput {
            watermark,
            row_times,
            late_rows,
            lateness,
            dropped_rows,
            drop_reason,
            stray_retractions,
            ..
        } = out;
        if row_times.is_some() {
            consumers.outputs.row_times = row_times;
        }
        if let Some((job, _)) = &consumers.outputs.metrics {
            if late_rows > 0 {
                let cause = consumers.outputs.disorder.clone();
                job.losses.late(timing, late_rows, Lateness { millis: lateness, cause });
            }
            if stray_retractions > 0 {
                job.losses.stray_retractions.add(stray_retractions);
            }
            if dropped_rows > 0 {
                job.losses.dropped(dropped_rows, drop_reason);
            }
        }
        match watermark.filter(|&watermark| watermark > MIN_WATERMARK) {
            Some(watermark) => consumers.pass(Call::Watermark(watermark)).await,
            None => Ok(()),
        }
    };
    work.boxed()
}

impl Consumers<'_> {
    async fn pass(&mut self, next: Call) -> Result<()> {
        if let Call::Process(_, batch) = &next {
            let mut samplers =
                self.outputs.key_samplers.iter().filter(|sampler| sampler.point == self.producer);
            samplers.try_for_each(|sampler| sampler.sample(batch))?;
        }
        for (&consumer, next) in self.consumers.iter().zip(std::iter::repeat_n(next, self.consumers.len())) {
            match (consumer, next) {
                (Downstream::Operator(index), next) => call(self.nodes, index, next, self.outputs).await?,
                (Downstream::ResultPartition(index), Call::Process(_, batch)) => {
                    self.outputs.result_partitions[index].push(batch).await?;
                }
                (Downstream::ResultPartition(index), Call::Watermark(watermark)) => {
                    self.outputs.result_partitions[index].advance_watermark(watermark);
                }
                (Downstream::ResultPartition(_), Call::Flush | Call::Tick(_)) => {}
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Collector for Consumers<'_> {
    async fn collect(&mut self, batch: Batch) -> Result<()> {
        // An operator that emits very many batches must let other tasks run, and let its own be cancelled.
        tokio::task::consume_budget().await;
        self.pass(Call::Process(0, batch)).await
    }

    async fn wait_for_lookup(&mut self, lookup: BoxFuture<'_, Result<Batch>>) -> Result<Batch> {
        let response = match &self.outputs.metrics {
            Some((_, task)) => task.blocked.waiting(lookup).await,
            None => lookup.await,
        };
        self.outputs.lookup_failed |= response.is_err();
        response.map_err(|error| error.during(Activity::LookingUp))
    }
}
