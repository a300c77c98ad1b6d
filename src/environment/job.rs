//! A statement that has been checked, and is ready to run.

use std::path::Path;

use super::analysis;
use crate::cluster::{Cluster, Recipe};
use crate::config::{Access, Address, TableConfig};
use crate::error::{Error, Result, Span};
use crate::function::Expr;
use crate::plan::{self, Delivery, JobIdentity, Op, Query, Rel, Shape};
use crate::runtime::{self, Execution, Request, STACK_BYTES, Storage};
use crate::sql::{Showing, Work};
use crate::storage::Location;
use crate::types::{Field, Kind};

pub(crate) struct Job {
    queries: Vec<Query>,
    pub config: TableConfig,
    /// Its stages, in words.
    pub plan: String,
    /// Whether the statement asks only for the plan, which is then its one row.
    pub explains: bool,
    /// Whether it runs for the sake of its figures, which are then its one row.
    pub analyzes: bool,
    /// For a `SHOW` or a `DESCRIBE`, which needs neither workers nor checkpoints.
    pub showing: Option<Showing>,
    /// What it returns. `None` for an `INSERT`.
    pub shape: Option<Shape>,
    /// A table that it writes to and that keeps its rows, if there is one.
    pub stores: Option<String>,
    /// What its checkpoints know it by.
    pub identity: JobIdentity,
    pub storage: Storage,
    /// The workers that it runs on, and how they come by its plan.
    pub(super) remote: Option<(Cluster, Recipe)>,
}

impl Job {
    pub(super) fn new(Work { mut queries, mut config, explain, analyze, showing }: Work) -> Result<Self> {
        // No later job may go on from a checkpoint whose rows were thrown away.
        if analyze && queries.iter().all(|query| query.target.is_none()) {
            config.forget_state()?;
        }
        let graph = plan::plan(&queries, &config, &Delivery::default())?;
        let stores = graph.stages.iter().filter(|_| !explain).find_map(|stage| match &stage.work {
            plan::Work::Write(table, sink) if !matches!(sink.connector, "print" | "blackhole") => {
                Some(table.clone())
            }
            _ => None,
        });
        let identity = JobIdentity::new(&queries, &graph);
        let (plan, mut shape) = (graph.to_string(), graph.result);
        let fields = vec![Field::new("result", Kind::STRING.not_null())];
        if explain || analyze {
            shape = Some(Shape { fields: fields.clone(), bounded: true, ..Shape::default() });
        }
        if explain {
            let op = Op::Values(vec![vec![Expr::literal(plan.as_str().into(), Kind::STRING)]]);
            queries = vec![Query {
                rel: Rel { op, inputs: Vec::new(), fields, span: Span::default() },
                target: None,
            }];
        }
        Ok(Self {
            queries,
            config,
            plan,
            explains: explain,
            analyzes: analyze,
            showing,
            shape,
            stores,
            identity,
            storage: Storage::default(),
            remote: None,
        })
    }

    /// Whether it reads or writes any table.
    pub fn does_work(&self) -> bool {
        !self.explains && self.showing.is_none()
    }

    /// Where its settings say that its state is. Relative paths start from `folder`.
    pub(super) fn request(&self, folder: &Path) -> Request<'_> {
        let Self { config, identity, stores, .. } = self;
        let locate = |path: &Option<Address>| Some(Location::new(path.as_ref()?, folder, Access::of(config)));
        Request {
            identity,
            keeps_rows: stores.is_some(),
            directory: locate(&config.checkpoint_dir),
            unfilled_directory: locate(&config.unfilled_checkpoint_dir()),
            savepoints: locate(&config.savepoint_dir),
            origin: locate(&config.recovery_path),
        }
    }

    pub fn start(self, delivery: &Delivery) -> Result<Execution> {
        // The plan that is measured is the one that `EXPLAIN` shows.
        let (analyzes, plain) = (self.analyzes, Delivery::default());
        let delivery = if analyzes { &plain } else { delivery };
        let execution = on_large_stack(move || {
            let plan = |config: &TableConfig| plan::plan(&self.queries, config, delivery);
            match self.remote {
                Some((cluster, recipe)) => {
                    cluster.start(Recipe { delivery: *delivery, ..recipe }, self.config, self.storage, plan)
                }
                None => Execution::start(runtime::Job::new(plan(&self.config)?, self.config), self.storage),
            }
        })?;
        Ok(if analyzes { execution.summed_up(analysis::report) } else { execution })
    }
}

/// SQL is bound and planned by recursion, to a depth that the caller's stack may not have room for.
pub(super) fn on_large_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        let thread = thread.map_err(|error| Error::failed(format!("cannot start a thread: {error}")))?;
        thread.join().map_err(|_| Error::internal("the planner stopped"))?
    })
}
