//! [`PlannedJob`], which the runtime starts a job from. Each process of a job plans its own.

use std::sync::Arc;

use crate::config::TableConfig;
use crate::metrics::JobMetrics;
use crate::plan::JobGraph;

/// A job's graph, with its settings and the metrics that its tasks count into.
#[derive(Clone)]
pub(crate) struct PlannedJob {
    pub graph: Arc<JobGraph>,
    pub config: TableConfig,
    pub metrics: Arc<JobMetrics>,
}

impl PlannedJob {
    pub fn new(graph: JobGraph, config: TableConfig) -> Self {
        let metrics = Arc::new(graph.metrics());
        Self { graph: Arc::new(graph), config, metrics }
    }
}
