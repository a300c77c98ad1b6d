//! Makes one process's tasks of a graph, and joins them with buffers and clients.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::FutureExt;
use tokio::sync::mpsc;

use super::align::Aligner;
use super::budget::Budget;
use super::caller::Caller;
use super::chain::Chain;
use super::crew::{Crew, Task};
use super::driver::ComputeTask;
use super::held::Held;
use super::inlet::{Inlet, Input};
use super::job::Job;
use super::link::Link;
use super::outlet::Outlet;
use super::page::Page;
use super::progress::{Progress, Window};
use super::reader::{Reader, Reading};
use super::reorder::Reorderer;
use super::replay::Replay;
use super::scan::{self, DecodeTask, RawInput};
use super::shuffle;
use super::site::Site;
use super::start::Start;
use crate::config::{ScanShuffle, TableConfig};
use crate::error::{Error, Result};
use crate::exchange::{ExchangeClient, Limits, MemoryManager, OutputBuffer, Retry};
use crate::message::{Batch, DAWN, END, Splits, Writer};
use crate::metrics::{JobMetrics, TaskMetrics};
use crate::plan::{Graph, Stage, Work};

const REPLY_BYTES: usize = 1 << 20;

pub(super) struct Wiring<'a> {
    graph: &'a Graph,
    config: &'a TableConfig,
    metrics: &'a Arc<JobMetrics>,
    site: &'a Site,
    start: Start,
    link: Link,
    /// The coordinator has it.
    results: Option<mpsc::Sender<Batch>>,
    pub progress: Arc<Progress>,
    budget: Arc<Budget>,
    /// The readers that have no task yet, by scan and index.
    readers: BTreeMap<(usize, usize), Reader>,
}

impl<'a> Wiring<'a> {
    pub fn new(
        Job { graph, config, metrics }: &'a Job,
        site: &'a Site,
        start: Start,
        link: Link,
        results: Option<mpsc::Sender<Batch>>,
    ) -> Self {
        let homes = start.listings.iter().enumerate().map(|(scan, listing)| {
            let (stage, readers) = (graph.reading(scan), listing.splits.iter().map(|split| split.reader));
            readers.chain([0]).map(|reader| site.host(stage, reader)).collect()
        });
        let progress = Arc::new(Progress::new(site.clone(), homes.collect()));
        let (budget, readers) = (Budget::new(config), BTreeMap::new());
        Self { graph, config, metrics, site, start, link, results, progress, budget, readers }
    }

    /// The indices of a stage's tasks that run in this process.
    fn own(&self, stage: &Stage) -> Vec<usize> {
        (0..stage.parallelism).filter(|&index| self.site.host(stage, index) == self.site.here).collect()
    }

    /// Gives this process's readers their splits, which it looks up by the coordinator's list.
    pub fn find_splits(&mut self) -> Result<()> {
        for (index, scan) in self.graph.scans.iter().enumerate() {
            if !self.own(self.graph.reading(index)).is_empty() {
                self.read(index, self.start.listings[index].find(scan)?);
            }
        }
        Ok(())
    }

    /// Gives this process's readers of a scan their part of its splits.
    pub fn read(&mut self, index: usize, splits: Splits) {
        #[cfg(test)]
        let splits = super::stall::halfway(splits, self.config.stall.as_ref());
        let (graph, scan) = (self.graph, &self.graph.scans[index]);
        let edges = graph.edges.iter().filter(|edge| graph.scan_behind(edge) == Some(index));
        // One hot reader must be able to keep every decoder busy. A network calls for more: pages
        // take longer, and a slow worker holds the next one too.
        let page = scan.source.batch_size;
        let own = 2 * page * if self.site.workers > 0 { 4 } else { 1 };
        let reading = Reading {
            scan: index,
            consumers: edges.map(|edge| graph.stages[edge.to].parallelism).sum(),
            window: Window { own, shared: own * (scan.source.decoders + 1), page },
            progress: self.progress.clone(),
            link: self.link.clone(),
            metrics: self.metrics.clone(),
        };
        let own = self.own(graph.reading(index));
        let readers = Reader::some(scan, &own, splits, &self.start.listings[index].splits, &reading);
        self.readers.extend(readers.map(|(number, reader)| ((index, number), reader)));
    }

    /// No task starts unless all can be made.
    pub fn spawn(mut self) -> Result<Crew> {
        let mut tasks = Vec::new();
        for (number, stage) in self.graph.stages.iter().enumerate() {
            for index in self.own(stage) {
                let span = tracing::debug_span!("task", stage = self.graph.stage_name(number), index);
                tasks.push((self.task(number, index)?, self.metrics.task(number, index), span));
            }
        }
        let mut crew = Crew::default();
        tasks
            .into_iter()
            .for_each(|(task, metrics, span)| crew.spawn(task, metrics, span, self.site.lease.clone()));
        Ok(crew)
    }

    fn task(&mut self, stage: usize, index: usize) -> Result<Task> {
        let metrics = self.metrics.task(stage, index);
        let memory = MemoryManager::new(self.config.output_buffer);
        let work = &self.graph.stages[stage].work;
        if !matches!(work, Work::Write(..) | Work::Return) {
            let memory = memory.clone();
            metrics.watch_buffer(move || (memory.used(), memory.limit()));
        }
        Ok(match work {
            Work::Read(scan) => {
                let source = &self.graph.scans[*scan].source;
                let buffer = self
                    .site
                    .buffers
                    .create(raw_buffer(*scan, index), OutputBuffer::new(source.decoders, memory));
                let targets = shuffle::targets(source.shuffle, index, source.readers, source.decoders);
                let routes = shuffle::routes(source.shuffle, index, targets);
                Task::Inner(scan::read(self.reader(*scan, index)?, routes, buffer, metrics).boxed())
            }
            Work::Decode(scan) => {
                let (chain, outlets) = self.chain(stage, index, &memory, &metrics)?;
                let input = self.raw_input(*scan, index)?;
                let scan = &self.graph.scans[*scan];
                let (table, decoder, job) =
                    (scan.table.clone(), scan.source.decoder()?, self.metrics.clone());
                let (screen, replay) =
                    (scan.source.screen.clone(), Replay::new(&self.graph.stages[stage].nodes));
                let unpacker = scan.source.unpacker();
                Task::Inner(
                    DecodeTask {
                        input,
                        table,
                        unpacker,
                        decoder,
                        screen,
                        chain,
                        replay,
                        outlets,
                        metrics,
                        job,
                    }
                    .run()
                    .boxed(),
                )
            }
            Work::Compute => {
                let (mut chain, outlets) = self.chain(stage, index, &memory, &metrics)?;
                for (node, tables) in self.start.state.remove(&(stage, index)).unwrap_or_default() {
                    chain.restore(node, tables)?;
                }
                let (inlet, had_ended) = (self.inlet(stage, index, metrics), self.watermark(stage) == END);
                Task::Inner(
                    ComputeTask::new(inlet, chain, outlets, self.config.batch_mode, had_ended).run().boxed(),
                )
            }
            Work::Write(_, sink) => {
                let mut writer = sink.writer(self.start.sinks.get(&stage).map(String::as_str))?;
                writer.report_to(self.metrics);
                self.sink(stage, index, metrics, writer)
            }
            Work::Return => {
                let results =
                    self.results.clone().ok_or_else(|| Error::internal("a worker has the result"))?;
                self.sink(stage, index, metrics, Box::new(Caller { results, unconfirmed: false }))
            }
        })
    }

    fn sink(
        &self,
        stage: usize,
        index: usize,
        metrics: Arc<TaskMetrics>,
        mut writer: Box<dyn Writer>,
    ) -> Task {
        let may_go_back = self.site.workers > 0 && self.config.checkpoint_dir.is_some();
        if may_go_back && self.graph.stages[stage].work.shows_rows() {
            writer = Box::new(Held::new(writer, self.link.clone()));
        }
        Task::Sink(Box::new(self.inlet(stage, index, metrics)), writer)
    }

    /// The watermark that a stage starts from.
    fn watermark(&self, stage: usize) -> i64 {
        self.start.watermarks.get(&stage).copied().unwrap_or(DAWN)
    }

    fn reader(&mut self, scan: usize, index: usize) -> Result<Reader> {
        self.readers
            .remove(&(scan, index))
            .ok_or_else(|| Error::internal("a scan has more tasks than readers"))
    }

    fn client(&self, buffer: usize) -> ExchangeClient<Page> {
        ExchangeClient::new(Limits { buffer, reply: REPLY_BYTES }, Retry::new(self.config.error_duration))
    }

    fn raw_input(&mut self, scan: usize, decoder: usize) -> Result<RawInput> {
        let source = &self.graph.scans[scan].source;
        let mut client = match source.shuffle {
            ScanShuffle::Forward => return self.reader(scan, decoder).map(Box::new).map(RawInput::Forward),
            ScanShuffle::Adaptive => self.client(0),
            _ => self.client(self.config.input_buffer),
        };
        for reader in 0..source.readers {
            if shuffle::targets(source.shuffle, reader, source.readers, source.decoders).contains(&decoder) {
                let host = self.site.host(self.graph.reading(scan), reader);
                client.add_location(self.site.locate(host, raw_buffer(scan, reader), decoder));
            }
        }
        Ok(RawInput::Shuffled(Aligner::new(client, self.link.clone())))
    }

    fn chain(
        &self,
        stage: usize,
        index: usize,
        memory: &MemoryManager,
        metrics: &Arc<TaskMetrics>,
    ) -> Result<(Chain, Vec<Outlet>)> {
        let (mut taps, mut outlets) = (Vec::new(), Vec::new());
        for (number, edge) in self.graph.edges.iter().enumerate().filter(|(_, edge)| edge.from.stage == stage)
        {
            let consumers = self.graph.stages[edge.to].parallelism;
            let buffer = self
                .site
                .buffers
                .create(row_buffer(number, index), OutputBuffer::new(consumers, memory.clone()));
            outlets.push(Outlet::new(buffer, edge.distribution.clone(), consumers, index, metrics.clone()));
            taps.push(edge.from.node);
        }
        Ok((Chain::new(&self.graph.stages[stage].nodes, &taps, self.metrics.clone(), &self.budget)?, outlets))
    }

    fn inlet(&self, stage: usize, index: usize, metrics: Arc<TaskMetrics>) -> Inlet {
        let mut client = self.client(self.config.input_buffer);
        let (mut inputs, mut lanes, mut origins) = (Vec::new(), Vec::new(), Vec::new());
        for (number, edge) in self.graph.edges.iter().enumerate().filter(|(_, edge)| edge.to == stage) {
            let (from, scan) = (&self.graph.stages[edge.from.stage], self.graph.scan_behind(edge));
            for producer in 0..from.parallelism {
                let host = self.site.host(from, producer);
                client.add_location(self.site.locate(host, row_buffer(number, producer), index));
                origins.push((inputs.len(), producer));
            }
            inputs.push(Input { port: edge.port, scan });
            let listing = scan.map(|scan| &self.start.listings[scan]);
            lanes.push(
                listing.map_or((from.parallelism, false), |listing| (listing.splits.len(), listing.grows)),
            );
        }
        Inlet {
            task: (stage, index),
            pages: Aligner::new(client, self.link.clone()),
            inputs,
            origins,
            reorderer: Reorderer::new(&lanes, self.watermark(stage)),
            progress: self.progress.clone(),
            metrics,
            last: None,
        }
    }
}

fn raw_buffer(scan: usize, reader: usize) -> String {
    format!("scan-{scan}.{reader}")
}

fn row_buffer(edge: usize, producer: usize) -> String {
    format!("edge-{edge}.{producer}")
}
