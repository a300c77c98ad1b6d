//! What has gone wrong with a statement or a connection, and whether it may pass.

use std::error::Error as _;
use std::time::Duration;

use tokio::time::timeout;
use tokio_postgres::error::DbError;

use crate::error::{Error, Result};

/// An error, and whether another attempt might succeed.
pub(super) struct JdbcError {
    pub error: Error,
    pub is_transient: bool,
    /// The server's report, if it blames the values of a row rather than the statement or itself.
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
            let is_passing =
                error.is_closed() || error.source().is_some_and(|cause| cause.is::<std::io::Error>());
            let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
            return Self {
                error: Error::failed(format!("{error}{cause}")),
                is_transient: is_passing,
                rejection: None,
            };
        };
        let detail = report.detail().map(|detail| format!(" ({detail})")).unwrap_or_default();
        let is_among = |classes: &[&str]| classes.iter().any(|class| report.code().code().starts_with(class));
        // A lost connection, a deadlock, too many clients, a lock, a shutdown, a former primary, an idle session.
        let is_passing = is_among(&["08", "40", "53300", "55P03", "57", "25006", "25P03"]);
        // A key given twice, a bad value, a constraint, a view's check option, a value too large for an
        // index, a trigger, and the malformed text of types such as `tsvector`. A trigger can also
        // choose its own code, and a row security policy shares its code with a missing privilege.
        let blames_row = is_among(&["21", "22", "23", "44", "54000", "P0", "42601"])
            || matches!(report.routine(), Some("exec_stmt_raise" | "ExecWithCheckOptions"));
        Self {
            error: Error::failed(format!("{}{detail}", report.message())),
            is_transient: is_passing,
            rejection: (blames_row && !is_passing).then(|| Box::new(report.clone())),
        }
    }
}

pub(super) async fn with_timeout<T>(
    limit: Option<Duration>,
    work: impl Future<Output = Result<T, JdbcError>>,
) -> Result<T, JdbcError> {
    let Some(limit) = limit else { return work.await };
    let late = |_| Err(JdbcError::transient(Error::failed(format!("no answer within {limit:?}"))));
    timeout(limit, work).await.unwrap_or_else(late)
}
