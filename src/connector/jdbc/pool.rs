//! The connections to one table. Each piece of work is one transaction, which is retried on a new connection
//! after a transient error. A write is retried only once it is certain that it did not commit.

use std::time::Duration;

use futures::future::{BoxFuture, OptionFuture, try_join};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep};
use tokio_postgres::Client;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::commit::TransactionId;
use super::failure::{JdbcError, with_timeout};
use super::relation::{Relation, RelationName};
use super::url::JdbcUrl;
use crate::config::{OptionReader, Zone, choose};
use crate::connector::TableDeclaration;
use crate::error::Result;
use crate::secret::redacted;

/// The pause before an attempt is repeated.
const RETRY_DELAY: Duration = Duration::from_millis(250);

/// The settings that decide how the server formats values, with their defaults. Every transaction sets them,
/// so that a row's text, and a position that is a hash of it, do not depend on the session.
pub(super) const TEXT_FORMAT_SETTINGS: [(&str, &str); 3] =
    [("DateStyle", "ISO"), ("extra_float_digits", "1"), ("bytea_output", "hex")];

/// Opens connections on demand, and keeps idle ones for reuse. It also caches the table's description, which
/// the first transaction fetches.
pub(super) struct ConnectionPool {
    url: JdbcUrl,
    table: RelationName,
    pub zone: Zone,
    /// How long to wait for a server that has answered before.
    retry_timeout: Duration,
    tls: OnceCell<MakeRustlsConnect>,
    relation: OnceCell<Relation>,
    idle: Mutex<Vec<Client>>,
}

type AttemptResult<'a, T> = BoxFuture<'a, Result<T, JdbcError>>;

/// What a transaction is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TransactionMode {
    Read,
    /// Reading with several statements that must see the same rows.
    ReadSnapshot,
    /// Changing the table, which must not happen twice.
    Write,
}

impl ConnectionPool {
    pub fn new(table: &TableDeclaration, options: &mut OptionReader) -> Result<Self> {
        let mut url = options.require_with("url", |text| JdbcUrl::parse(text, table.folder))?;
        options.get_with("driver", |text| choose("driver", text, &[("org.postgresql.Driver", ())]))?;
        if let (Some(user), None) = (options.get::<String>("username")?, url.config.get_user()) {
            url.config.user(user);
        }
        if let (Some(password), None) = (options.get::<String>("password")?, url.config.get_password()) {
            url.config.password(password);
        }
        let retry_timeout = options.get("connection.max-retry-timeout")?.unwrap_or(Duration::from_secs(60));
        let (name, zone) = (options.require_with("table-name", RelationName::parse)?, table.config.zone);
        Ok(Self {
            url,
            table: name,
            zone,
            retry_timeout,
            tls: OnceCell::new(),
            relation: OnceCell::new(),
            idle: Mutex::default(),
        })
    }

    /// How an error names the table.
    pub fn name(&self) -> String {
        redacted(&format!("'{}' in PostgreSQL at {}", self.table.written, self.url.name))
    }

    /// Runs `work` in a transaction of its own, and retries it up to `retries` times after a transient error.
    /// `context` is passed to each attempt. If the future is dropped, its connection is closed, which rolls
    /// back a transaction that has not committed.
    pub async fn run<C: Sync, T>(
        &self,
        mode: TransactionMode,
        retries: u64,
        context: &C,
        work: impl for<'a> Fn(&'a C, &'a Client, &'a Relation) -> AttemptResult<'a, T>,
    ) -> Result<T, JdbcError> {
        let mut failures = 0;
        loop {
            let (client, relation) = self.begin(mode, self.zone).await?;
            let id = OptionFuture::from((mode == TransactionMode::Write).then(|| TransactionId::of(&client)));
            let attempt = try_join(async { id.await.transpose() }, work(context, &client, relation));
            let (failure, doubt) = match self.with_socket_timeout(attempt).await {
                Ok((id, value)) => match self.execute(&client, "COMMIT").await {
                    Ok(()) => {
                        self.release(client);
                        return Ok(value);
                    }
                    Err(failure) => (failure, id.map(|id| (id, value))),
                },
                Err(failure) => (failure, None),
            };
            if failure.rejection.is_some() && self.execute(&client, "ROLLBACK").await.is_ok() {
                self.release(client);
            } else {
                // What has broken one connection has most likely broken the others.
                drop((client, std::mem::take(&mut *self.idle.lock())));
            }
            if let Some((id, value)) = doubt.filter(|_| failure.is_transient)
                && self.has_committed(&id).await?
            {
                return Ok(value);
            }
            if !failure.is_transient || failures == retries {
                return Err(JdbcError { error: failure.error.context(self.name()), ..failure });
            }
            tracing::warn!("{}: {}; trying again", self.name(), failure.error);
            failures += 1;
            sleep(RETRY_DELAY * failures.min(20) as u32).await;
        }
    }

    /// Asks what became of a transaction whose `COMMIT` got no reply, until the server can tell.
    async fn has_committed(&self, id: &TransactionId) -> Result<bool> {
        let start = Instant::now();
        loop {
            let (client, _) = self.begin(TransactionMode::Read, self.zone).await?;
            let outcome = self.with_socket_timeout(id.has_committed(&client)).await;
            if self.execute(&client, "ROLLBACK").await.is_ok() {
                self.release(client);
            }
            match outcome {
                Ok(has_committed) => return Ok(has_committed),
                Err(failure) if failure.is_transient && start.elapsed() < self.retry_timeout => {
                    sleep(RETRY_DELAY).await
                }
                Err(JdbcError { error, .. }) => {
                    let doubt = format!("the reply to a commit was lost, and the outcome of {id} is unknown");
                    return Err(error.context(doubt).context(self.name()));
                }
            }
        }
    }

    /// Fails if the server takes longer to respond than the URL's `socketTimeout`.
    pub async fn with_socket_timeout<T>(
        &self,
        answer: impl Future<Output = Result<T, JdbcError>>,
    ) -> Result<T, JdbcError> {
        with_timeout(self.url.socket_timeout, answer).await
    }

    async fn execute(&self, client: &Client, statements: &str) -> Result<(), JdbcError> {
        self.with_socket_timeout(async { Ok(client.batch_execute(statements).await?) }).await
    }

    /// Returns a connection to the pool. Its transaction must have ended.
    pub fn release(&self, client: Client) {
        self.idle.lock().push(client);
    }

    /// Returns a connection on which a transaction has begun in the time zone `zone`, and the table's
    /// description. A server that has never answered gets only one attempt, so that a wrong address is
    /// reported at once.
    pub async fn begin(&self, mode: TransactionMode, zone: Zone) -> Result<(Client, &Relation)> {
        let start = Instant::now();
        loop {
            match self.try_begin(mode, zone).await {
                Ok(begun) => return Ok(begun),
                Err(JdbcError { error, is_transient: true, .. })
                    if self.relation.initialized() && start.elapsed() < self.retry_timeout =>
                {
                    tracing::warn!("{}: {error}; waiting for the server", self.name());
                    sleep(RETRY_DELAY).await;
                }
                Err(failure) => return Err(failure.error.context(self.name())),
            }
        }
    }

    async fn try_begin(&self, mode: TransactionMode, zone: Zone) -> Result<(Client, &Relation), JdbcError> {
        let idle = std::iter::from_fn(|| self.idle.lock().pop()).find(|client| !client.is_closed());
        let limit = self.url.connect_timeout * self.url.config.get_hosts().len() as u32;
        let client = match idle {
            Some(client) => client,
            None => with_timeout(Some(limit + RETRY_DELAY), self.open()).await?,
        };
        let isolation =
            if mode == TransactionMode::ReadSnapshot { "ISOLATION LEVEL REPEATABLE READ" } else { "" };
        let path = self.url.search_path.as_deref().map(|path| set_locally("search_path", path));
        let spelling: String =
            TEXT_FORMAT_SETTINGS.iter().map(|(name, value)| set_locally(name, value)).collect();
        let begin = format!("BEGIN {isolation}; {}{}{spelling}", set_zone(zone), path.unwrap_or_default());
        self.execute(&client, &begin).await?;
        let describe = || self.with_socket_timeout(Relation::describe(&client, &self.table));
        let relation = self.relation.get_or_try_init(describe).await?;
        Ok((client, relation))
    }

    async fn open(&self) -> Result<Client, JdbcError> {
        let tls = self.tls.get_or_try_init(async || self.url.tls.connector()).await?;
        let (client, connection) = self.url.config.connect(tls.clone()).await?;
        tokio::spawn(connection);
        Ok(client)
    }
}

/// A statement that changes a setting until the transaction ends.
fn set_locally(name: &str, value: &str) -> String {
    format!("SELECT set_config('{name}', E'{}', true);", value.replace('\\', r"\\").replace('\'', "''"))
}

/// A statement that sets the time zone until the transaction ends.
pub(super) fn set_zone(zone: Zone) -> String {
    // PostgreSQL takes 'GMT+8' to be west of Greenwich, and a plain number of hours to be east.
    let zone = match zone {
        Zone::Fixed(offset) => (offset as f64 / 3_600_000.0).to_string(),
        named => named.to_string(),
    };
    set_locally("TimeZone", &zone)
}
