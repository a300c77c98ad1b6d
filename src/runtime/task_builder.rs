//! Builds the tasks that one process runs of a job's graph.
//!
//! The job master and each worker build their tasks this way, once for each attempt.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::FutureExt;
use tokio::sync::mpsc;

use super::buffer_sizes::BufferSizes;
use super::chain::{ChainOutputs, OperatorChain};
use super::checkpoint::StateFiles;
use super::checkpoint_channel::CheckpointChannel;
use super::deferred_writer::DeferredWriter;
use super::driver::ComputeTask;
use super::flow_control::{FlowControl, ReadAheadWindow};
use super::group_gate::Delivery;
use super::input_gate::InputGate;
use super::job::PlannedJob;
use super::key_sampler::KeySampler;
use super::local_exchange::TaskInput;
use super::page::Page;
use super::placement::Placement;
use super::reader::{ReaderContext, SourceReader};
use super::replay::FailureReplay;
use super::result_partition::ResultPartition;
use super::result_sink::ResultSink;
use super::scan::{self, DecodeTask, RawInput};
use super::shared_output::{SharedOutput, TaskOutput};
use super::shuffle;
use super::start::InitialState;
use super::task_set::{TaskFuture, TaskSet};
use super::wiring::{TaskInputs, Wiring};
use crate::config::{HotKeys, ScanShuffle, TableConfig};
use crate::error::{Error, Result};
use crate::exchange::MemoryManager;
use crate::message::{Batch, DiscoveredSplits, MAX_WATERMARK, MIN_WATERMARK, SinkWriter};
use crate::metrics::{JobMetrics, TaskMetrics};
use crate::plan::{JobGraph, Stage, StageKind};
use crate::state::MemoryPool;

/// Builds one process's tasks for one attempt.
pub(super) struct TaskBuilder<'a> {
    graph: &'a JobGraph,
    config: &'a TableConfig,
    metrics: &'a Arc<JobMetrics>,
    may_restart: bool,
    placement: &'a Placement,
    start: InitialState,
    checkpoint_channel: CheckpointChannel,
    /// The channel for the rows of a `SELECT`. Only the coordinator has it.
    results: Option<mpsc::Sender<Batch>>,
    pub flow_control: Arc<FlowControl>,
    files: Arc<StateFiles>,
    /// The readers that have no task yet, by scan and index.
    readers: BTreeMap<(usize, usize), SourceReader>,
    wiring: Wiring<'a>,
    /// The inputs of the stage that is being built, for its decoders or for its other tasks.
    raw_inputs: TaskInputs<Page>,
    row_inputs: TaskInputs<Delivery>,
}

impl<'a> TaskBuilder<'a> {
    pub fn new(
        PlannedJob { graph, config, metrics, may_restart }: &'a PlannedJob,
        placement: &'a Placement,
        start: InitialState,
        checkpoint_channel: CheckpointChannel,
        results: Option<mpsc::Sender<Batch>>,
    ) -> Self {
        let reader_processes = start.split_assignments.iter().enumerate().map(|(scan, assignment)| {
            let (stage, readers) =
                (graph.read_stage(scan), assignment.splits.iter().map(|split| split.reader));
            readers.chain([0]).map(|reader| placement.process_of(stage, reader)).collect()
        });
        let flow_control = Arc::new(FlowControl::new(placement.clone(), reader_processes.collect()));
        let pool = MemoryPool::of(config);
        let (files, readers) =
            (Arc::new(StateFiles::new(config, start.state_folder.as_ref(), pool)), BTreeMap::new());
        Self {
            wiring: Wiring::new(graph, config, metrics, placement, checkpoint_channel.clone()),
            raw_inputs: TaskInputs::new(),
            row_inputs: TaskInputs::new(),
            graph,
            config,
            metrics,
            may_restart: *may_restart,
            placement,
            start,
            checkpoint_channel,
            results,
            flow_control,
            files,
            readers,
        }
    }

    /// The indices of a stage's tasks that run in this process.
    fn own(&self, stage: &Stage) -> Vec<usize> {
        (0..stage.parallelism)
            .filter(|&index| self.placement.process_of(stage, index) == self.placement.process)
            .collect()
    }

    /// On a worker, finds the splits that the coordinator has assigned, and gives them to this process's
    /// readers.
    pub fn find_splits(&mut self) -> Result<()> {
        for (index, scan) in self.graph.scans.iter().enumerate() {
            if !self.own(self.graph.read_stage(index)).is_empty() {
                self.read(index, self.start.split_assignments[index].find(scan, self.start.job.is_some())?);
            }
        }
        Ok(())
    }

    /// Gives this process's readers of a scan their part of its splits.
    pub fn read(&mut self, index: usize, splits: DiscoveredSplits) {
        let (graph, scan) = (self.graph, &self.graph.scans[index]);
        let edges = graph.edges.iter().filter(|edge| graph.scan_behind(edge) == Some(index));
        // The window must let one hot reader keep every decoder busy. On workers it is larger, because pages
        // take longer and a slow worker also holds the next page.
        let page = scan.source.batch_size;
        let own = 2 * page * if self.placement.workers > 0 { 4 } else { 1 };
        let reading = ReaderContext {
            scan: index,
            consumers: edges.map(|edge| self.wiring.groups[edge.to].groups.len()).sum(),
            window: ReadAheadWindow { own, shared: own * (scan.source.decoders + 1), page },
            flow_control: self.flow_control.clone(),
            checkpoint_channel: self.checkpoint_channel.clone(),
            metrics: self.metrics.clone(),
        };
        let own = self.own(graph.read_stage(index));
        let readers = SourceReader::for_indices(
            scan,
            &own,
            splits,
            &self.start.split_assignments[index].splits,
            &reading,
        );
        self.readers.extend(readers.map(|(number, reader)| ((index, number), reader)));
    }

    /// Builds and starts all tasks of this process. No task starts unless all can be built.
    pub fn spawn(mut self) -> Result<TaskSet> {
        self.files.check_folder()?;
        let mut tasks = Vec::new();
        for (number, stage) in self.graph.stages.iter().enumerate() {
            let own = self.own(stage);
            if own.is_empty() {
                continue;
            }
            self.connect_inputs(number);
            let outputs = self.wiring.outputs(number, own.len());
            for index in own {
                let span = tracing::debug_span!("task", stage = self.graph.stage_name(number), index);
                let task = (number, self.task(number, index, &outputs)?);
                tasks.push((task, self.metrics.task(number, index), span));
            }
        }
        self.files.check_in_background()?;
        let (mut task_set, batch_bytes) = (TaskSet::default(), self.wiring.row_buffers.batch());
        tasks.into_iter().for_each(|(task, metrics, span)| {
            task_set.spawn(task, batch_bytes, metrics, span, self.placement.lease.clone())
        });
        self.wiring.dispatchers.into_iter().for_each(|dispatcher| task_set.spawn_dispatcher(dispatcher));
        Ok(task_set)
    }

    fn connect_inputs(&mut self, stage: usize) {
        match self.graph.stages[stage].kind {
            StageKind::Read(_) => {}
            StageKind::Decode(scan) if self.graph.scans[scan].source.shuffle == ScanShuffle::Forward => {}
            StageKind::Decode(scan) => self.raw_inputs = self.wiring.raw_inputs(stage, scan),
            _ => {
                let from = (stage, self.watermark(stage));
                self.row_inputs =
                    self.wiring.row_inputs(from, &self.start, &self.flow_control, &self.files.pool);
            }
        }
    }

    fn task(&mut self, stage: usize, index: usize, outputs: &[Arc<SharedOutput>]) -> Result<TaskFuture> {
        let metrics = self.metrics.task(stage, index);
        let kind = &self.graph.stages[stage].kind;
        let memory = MemoryManager::new(match kind {
            StageKind::Read(_) => BufferSizes::for_raw_batches(self.config).output,
            _ => self.wiring.row_buffers.output,
        });
        let mut outputs =
            Vec::from_iter(outputs.iter().map(|output| output.join(memory.clone(), metrics.clone())));
        if !matches!(kind, StageKind::Write(..) | StageKind::Return) {
            metrics.watch_buffer(move || (memory.used(), memory.limit()));
        }
        Ok(match kind {
            StageKind::Read(scan) => {
                let source = &self.graph.scans[*scan].source;
                let output = outputs.pop().ok_or_else(|| Error::internal("a scan has no decoders"))?;
                let targets = shuffle::targets(source.shuffle, index, source.readers, source.decoders);
                let routes = shuffle::routes(source.shuffle, index, targets);
                TaskFuture::Inner(scan::read(self.reader(*scan, index)?, routes, output).boxed())
            }
            StageKind::Decode(scan) => {
                let chain = self.chain(stage, index, outputs, &metrics)?;
                let input = self.raw_input(*scan, index)?;
                let scan = &self.graph.scans[*scan];
                let decoder = match self.start.upgraded.contains(&stage) {
                    true => scan.source.decoder_after_upgrade()?,
                    false => scan.source.decoder()?,
                };
                let (table, job) = (scan.table.clone(), self.metrics.clone());
                let (bad_record_handler, replay) = (
                    scan.source.bad_record_handler.clone(),
                    FailureReplay(self.graph.stages[stage].nodes.clone()),
                );
                let unpacker = scan.source.unpacker();
                TaskFuture::Inner(
                    DecodeTask {
                        input,
                        table,
                        unpacker,
                        decoder,
                        bad_record_handler,
                        chain,
                        replay,
                        metrics,
                        job,
                        stage,
                        worst_disorder: 0,
                    }
                    .run()
                    .boxed(),
                )
            }
            StageKind::Compute => {
                let mut chain = self.chain(stage, index, outputs, &metrics)?;
                if let Some(state) = chain.state() {
                    let restored = self.start.state.remove(&(stage, index)).unwrap_or_default();
                    restored.load(state, self.graph, (stage, index), &self.files)?;
                }
                let (input_gate, had_ended) =
                    (self.input_gate(stage, index, metrics)?, self.watermark(stage) == MAX_WATERMARK);
                TaskFuture::Inner(
                    ComputeTask::new(
                        input_gate,
                        chain,
                        self.files.clone(),
                        self.config.batch_mode,
                        had_ended,
                    )
                    .run()
                    .boxed(),
                )
            }
            StageKind::Write(_, sink) => {
                let mut writer = sink.writer(self.start.sinks.get(&stage).map(String::as_str))?;
                writer.set_metrics(self.metrics);
                self.sink(stage, index, metrics, writer)?
            }
            StageKind::Return => {
                let results =
                    self.results.clone().ok_or_else(|| Error::internal("a worker has the result"))?;
                self.sink(stage, index, metrics, Box::new(ResultSink { results, unconfirmed: false }))?
            }
        })
    }

    fn sink(
        &mut self,
        stage: usize,
        index: usize,
        metrics: Arc<TaskMetrics>,
        mut writer: Box<dyn SinkWriter>,
    ) -> Result<TaskFuture> {
        let may_go_back = self.placement.workers > 0 && self.config.checkpoint_dir.is_some();
        let kind = &self.graph.stages[stage].kind;
        if may_go_back && kind.outputs_to_client() || self.may_restart && matches!(kind, StageKind::Return) {
            writer = Box::new(DeferredWriter::new(
                writer,
                self.checkpoint_channel.clone(),
                self.files.pool.clone(),
            ));
        }
        Ok(TaskFuture::Sink(Box::new(self.input_gate(stage, index, metrics)?), writer))
    }

    /// The watermark that a stage starts from.
    fn watermark(&self, stage: usize) -> i64 {
        self.start.watermarks.get(&stage).copied().unwrap_or(MIN_WATERMARK)
    }

    fn reader(&mut self, scan: usize, index: usize) -> Result<SourceReader> {
        self.readers
            .remove(&(scan, index))
            .ok_or_else(|| Error::internal("a scan has more tasks than readers"))
    }

    fn raw_input(&mut self, scan: usize, decoder: usize) -> Result<RawInput> {
        match self.graph.scans[scan].source.shuffle {
            ScanShuffle::Forward => self.reader(scan, decoder).map(Box::new).map(RawInput::Forward),
            _ => take_input(&mut self.raw_inputs, decoder).map(RawInput::Shuffled),
        }
    }

    /// `outputs` has one for each edge that leaves the stage.
    fn chain(
        &self,
        stage: usize,
        index: usize,
        outputs: Vec<TaskOutput>,
        metrics: &Arc<TaskMetrics>,
    ) -> Result<OperatorChain> {
        let edges = self.graph.edges.iter().filter(|edge| edge.from.stage == stage);
        let sampled = edges.clone().filter(|_| self.config.hot_keys != HotKeys::Off);
        let key_samplers =
            sampled.filter_map(|edge| KeySampler::new(self.graph, edge, self.metrics)).collect();
        let (output_points, result_partitions): (Vec<_>, Vec<_>) = edges
            .zip(outputs)
            .map(|(edge, output)| {
                (edge.from.node, ResultPartition::new(output, edge.distribution.clone(), index))
            })
            .unzip();
        let metrics = Some((self.metrics.clone(), metrics.clone()));
        let outputs = ChainOutputs { result_partitions, metrics, key_samplers, ..ChainOutputs::default() };
        OperatorChain::new(&self.graph.stages[stage].nodes, &output_points, outputs, &self.files.pool)
    }

    fn input_gate(&mut self, stage: usize, index: usize, metrics: Arc<TaskMetrics>) -> Result<InputGate> {
        metrics.watermark.set(self.watermark(stage));
        Ok(InputGate {
            task: (stage, index),
            member: self.wiring.groups[stage].places[index].1,
            input: take_input(&mut self.row_inputs, index)?,
            checkpoint_channel: self.checkpoint_channel.clone(),
            metrics,
        })
    }
}

fn take_input<T>(inputs: &mut TaskInputs<T>, index: usize) -> Result<TaskInput<T>> {
    inputs.remove(&index).ok_or_else(|| Error::internal("a task is in no group"))
}
