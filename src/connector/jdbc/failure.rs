//! Classifies PostgreSQL's errors. A transient error is retried, a rejection of a row's values starts a
//! search for that row, and any other error fails the job.

use std::error::Error as _;
use std::time::Duration;

use tokio::time::timeout;
use tokio_postgres::error::DbError;

use crate::error::{Error, Result};

/// An error, and whether another attempt might succeed.
pub(super) struct JdbcError {
    pub error: Error,
    pub is_transient: bool,
    /// The server's report, if the error is about a row's values rather than the statement or the server.
    pub rejection: Option<Box<DbError>>,
}

impl JdbcError {
    pub fn transient(error: Error) -> Self {
        Self { error, is_transient: true, rejection: None }
    }
}

impl From<Error> for JdbcError {
    fn from(error: Error) -> Self {
        Self { error, is_transient: false, rejection: None }
    }
}

impl From<tokio_postgres::Error> for JdbcError {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(report) = error.as_db_error() else {
            let is_retryable =
                error.is_closed() || error.source().is_some_and(|cause| cause.is::<std::io::Error>());
            let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
            return Self {
                error: Error::failed(format!("{error}{cause}")),
                is_transient: is_retryable,
                rejection: None,
            };
        };
        let detail = report.detail().map(|detail| format!(" ({detail})")).unwrap_or_default();
        let is_among = |classes: &[&str]| classes.iter().any(|class| report.code().code().starts_with(class));
        // These codes mean a lost connection, a deadlock, too many clients, an unavailable lock, a shutdown,
        // a former primary that is now read-only, and a session that was idle for too long.
        let is_retryable = is_among(&["08", "40", "53300", "55P03", "57", "25006", "25P03"]);
        // These codes mean a key given twice, a bad value, a violated constraint, a view's check option, a
        // value too large for an index, an error from a trigger, and malformed text for a type such as
        // `tsvector`. Two cases are recognized by their routine instead: a trigger can choose its own code,
        // and a row security policy shares its code with a missing privilege.
        let is_about_row = is_among(&["21", "22", "23", "44", "54000", "P0", "42601"])
            || matches!(report.routine(), Some("exec_stmt_raise" | "ExecWithCheckOptions"));
        Self {
            error: Error::failed(format!("{}{detail}", report.message())),
            is_transient: is_retryable,
            rejection: (is_about_row && !is_retryable).then(|| Box::new(report.clone())),
        }
    }
}

/// Runs `work`, and fails with a transient error if it takes longer than `limit`.
pub(super) async fn with_timeout<T>(
    limit: Option<Duration>,
    work: impl Future<Output = Result<T, JdbcError>>,
) -> Result<T, JdbcError> {
    let Some(limit) = limit else { return work.await };
    let late = |_| Err(JdbcError::transient(Error::failed(format!("no answer within {limit:?}"))));
    timeout(limit, work).await.unwrap_or_else(late)
}
