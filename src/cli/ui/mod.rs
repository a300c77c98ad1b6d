//! The dashboard that `--ui` serves: a live web page of the running job, and the same metrics for Prometheus.
//!
//! `evenkeel run` starts one [`Dashboard`] for a script, and points it at each job in turn. The page's files
//! are in `page/`, and are compiled into the binary.
//!
//! The dashboard has no login, so it is given nothing that would need one: no SQL, credentials, errors or
//! records. The only data that leaves the process is a [`DashboardFrame`].

mod prometheus;
mod routes;
#[cfg(test)]
mod tests;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use serde::Serialize;
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::{note, warn};
use crate::error::{Error, Result};
use crate::metrics::{JobMetrics, JobSnapshot};

/// The longest that the process waits before it exits, so that open pages can receive the final metrics.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(1);

/// The script and the job that the dashboard currently shows.
#[derive(Clone, Default)]
struct WatchedJob {
    script: String,
    jobs: usize,
    /// The number of the current job, counted from 1.
    job: usize,
    metrics: Option<Arc<JobMetrics>>,
    closing: bool,
}

/// A [`WatchedJob`] at one moment.
#[derive(Serialize)]
struct DashboardFrame {
    script: String,
    jobs: usize,
    job: usize,
    /// `None` until the first job has started.
    snapshot: Option<JobSnapshot>,
    /// Whether this is the last frame.
    closing: bool,
}

impl WatchedJob {
    fn frame(self) -> DashboardFrame {
        let Self { script, jobs, job, metrics, closing } = self;
        DashboardFrame { script, jobs, job, snapshot: metrics.map(|metrics| metrics.snapshot()), closing }
    }
}

/// The dashboard's server, which runs until it is dropped. It has its own thread, so a busy job cannot delay
/// it.
pub(super) struct Dashboard {
    address: SocketAddr,
    subject: watch::Sender<WatchedJob>,
    server: Option<JoinHandle<()>>,
}

impl Dashboard {
    /// Starts serving on `address`, and prints the URL. `jobs` is the number of jobs in `script`.
    pub fn serve(address: &str, script: &Path, jobs: usize) -> Result<Self> {
        let cannot = |error: io::Error| {
            let message = format!("cannot serve the dashboard on '{address}': {error}");
            match error.kind() {
                io::ErrorKind::InvalidInput => {
                    Error::invalid(message).hint("write host:port, such as localhost:8081")
                }
                io::ErrorKind::AddrInUse => Error::failed(message).hint("port 0 takes a free one"),
                _ => Error::failed(message),
            }
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(cannot)?;
        let listener = runtime.block_on(TcpListener::bind(address)).map_err(cannot)?;
        let bound = listener.local_addr().map_err(cannot)?;

        let script = script.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let (subject, watched) = watch::channel(WatchedJob { script, jobs, ..WatchedJob::default() });
        let routes = routes::router(watched.clone(), is_loopback(bound).then_some(address));
        let closing = move || {
            let mut watched = watched.clone();
            async move { _ = watched.wait_for(|subject| subject.closing).await }
        };
        let serve = async move {
            tokio::select! {
                _ = axum::serve(listener, routes).with_graceful_shutdown(closing()) => {}
                () = async { closing().await; tokio::time::sleep(SHUTDOWN_GRACE).await } => {}
            }
        };
        let server = std::thread::Builder::new().spawn(move || runtime.block_on(serve)).map_err(cannot)?;
        let dashboard = Self { address: bound, subject, server: Some(server) };
        dashboard.announce();
        Ok(dashboard)
    }

    fn announce(&self) {
        let mut address = self.address;
        if !is_loopback(address) {
            warn(&format!("the dashboard has no login: whoever reaches {address} sees the job's figures"));
        }
        // Browsers refuse to open 0.0.0.0.
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        note(&format!("the dashboard is at http://{address}/"));
    }

    /// Switches the dashboard to the script's next job.
    pub fn follow(&self, metrics: &Arc<JobMetrics>) {
        self.subject
            .send_modify(|subject| (subject.job, subject.metrics) = (subject.job + 1, Some(metrics.clone())));
    }
}

impl Drop for Dashboard {
    fn drop(&mut self) {
        self.subject.send_modify(|subject| subject.closing = true);
        _ = self.server.take().map(JoinHandle::join);
    }
}

fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}
