//! `evenkeel run`, which runs the planned jobs of a script one after another. For each job it sets up the
//! printer, the progress line, the handling of signals and the warnings. The shell runs its jobs here too.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use futures::executor::block_on_stream;

use super::interrupt::StopAction;
use super::print::{PrintArgs, Printer, ResultFormat};
use super::progress::ProgressLine;
use super::script::ScriptArgs;
use super::totals::ScriptTotals;
use super::ui::Dashboard;
use super::worker::ClusterArgs;
use super::{interrupt, note, warn, write_out};
use crate::environment::PreparedJob;
use crate::error::{Error, Result};
use crate::metrics::JobMetrics;
use crate::plan::ResultDelivery;
use crate::sql::ShowOutput;

/// How often the warnings are updated while a job keeps dropping rows.
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub(super) struct RunArgs {
    #[command(flatten)]
    pub script: ScriptArgs,
    #[command(flatten)]
    print: PrintArgs,
    /// Write the counters of every task to a file, as JSON
    #[arg(long, value_name = "FILE")]
    metrics: Option<PathBuf>,
    /// Serve a live dashboard, and /metrics for Prometheus, at host:port. Port 0 takes a free one
    #[arg(long, value_name = "ADDR")]
    ui: Option<String>,
    #[command(flatten)]
    pub cluster: ClusterArgs,
}

/// Runs a script's jobs, with the dashboard and the metrics file if `args` asks for them.
pub(super) fn run(jobs: Vec<PreparedJob>, args: &RunArgs) -> Result<()> {
    let save = |metrics: &ScriptTotals| {
        let Some(path) = &args.metrics else { return Ok(()) };
        let json = serde_json::to_string_pretty(metrics).map_err(Error::internal)? + "\n";
        std::fs::write(path, json)
            .map_err(|error| Error::invalid(format!("cannot write {}: {error}", path.display())))
    };
    let mut total = ScriptTotals::default();
    // The metrics file is written once now, so that a wrong path is not found only after a long job.
    save(&total)?;
    let count = jobs.iter().filter(|job| !job.explains).count();
    let ui =
        args.ui.as_ref().map(|address| Dashboard::serve(address, &args.script.file, count)).transpose()?;
    run_all(jobs, args.print, &mut total, ui.as_ref()).and(save(&total))
}

/// Runs jobs in order until one fails or a signal arrives, and adds their metrics to `total`.
pub(super) fn run_all(
    jobs: Vec<PreparedJob>,
    args: PrintArgs,
    total: &mut ScriptTotals,
    ui: Option<&Dashboard>,
) -> Result<()> {
    let stores: Vec<Option<String>> = jobs.iter().map(|job| job.stores.clone()).collect();
    jobs.into_iter().enumerate().take_while(|_| !interrupt::was_interrupted()).try_for_each(|(index, job)| {
        let outcome =
            if job.explains { write_out(job.plan.as_bytes()) } else { run_job(job, args, total, ui) };
        // A closed stdout is normally not a failure. It is one if a table remains to be written, since the
        // user must not think that it was.
        outcome.map_err(|error| match stores[index..].iter().flatten().next() {
            Some(table) if error.is_stdout_closed() => {
                Error::failed(format!("the output was closed before table '{table}' was written"))
            }
            _ => error,
        })
    })
}

fn run_job(
    job: PreparedJob,
    args: PrintArgs,
    total: &mut ScriptTotals,
    ui: Option<&Dashboard>,
) -> Result<()> {
    let is_text = matches!((job.showing, args.format), (Some(ShowOutput::Text), ResultFormat::Table));
    let (mut printer, delivery) = match &job.shape {
        _ if job.analyzes || is_text => (Some(Printer::Text), ResultDelivery::default()),
        Some(shape) => {
            let (mut printer, delivery) = args.printer(shape, &job.config)?;
            if let (Printer::Table { table, .. }, Some(_)) = (&mut printer, job.showing) {
                table.null = "";
            }
            (Some(printer), delivery)
        }
        None => (None, ResultDelivery::default()),
    };
    let (resumable, is_checkpointed) = (job.storage.is_resumable(), job.storage.checkpoints.is_some());
    if !is_checkpointed && job.config.checkpoint_interval.is_some() {
        warn(
            "without 'execution.checkpointing.dir' no checkpoint is kept, so the job cannot resume after a crash",
        );
    }
    let ending = match (resumable, job.analyzes) {
        (true, _) => StopAction::Checkpoint,
        (_, true) => StopAction::Report,
        _ => StopAction::Abrupt,
    };
    let execution = job.start(&delivery)?;
    interrupt::on_interrupt(execution.stop_handle(), ending)?;
    execution.notices.iter().for_each(|notice| note(notice));
    let (metrics, savepoint) = (execution.metrics.clone(), execution.savepoint.clone());
    ui.inspect(|ui| ui.follow(&metrics));
    let outcome = with_warnings(&metrics, || {
        let _progress = ProgressLine::show(&metrics);
        let Some(printer) = &mut printer else {
            return block_on_stream(execution).try_for_each(|batch| batch.map(drop));
        };
        let outcome = printer.print_all(execution);
        let complete = outcome.is_ok() && !interrupt::was_interrupted();
        outcome.and(printer.finish(complete))
    });
    if let Some(path) = savepoint.get() {
        note(&format!("stopped with the savepoint {}", path.display()));
    }
    if is_checkpointed && outcome.is_ok() && interrupt::was_interrupted() {
        note("stopped at a checkpoint; run the script again to go on");
    }
    total.add(&metrics);
    outcome
}

/// Calls `run`, and prints the job's new warnings periodically while it runs and once more when it ends.
fn with_warnings<T>(metrics: &Arc<JobMetrics>, run: impl FnOnce() -> T) -> T {
    let (running, ended) = channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let (mut reported, mut is_running) = (Vec::new(), true);
            while is_running {
                is_running = ended.recv_timeout(WARNING_INTERVAL) == Err(RecvTimeoutError::Timeout);
                let warnings = metrics.warnings();
                warnings
                    .iter()
                    .filter(|warning| !reported.contains(*warning))
                    .for_each(|warning| warn(warning));
                reported = warnings;
            }
        });
        let _running = running;
        run()
    })
}
