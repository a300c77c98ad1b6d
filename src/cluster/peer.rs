//! The HTTP client of the protocol. A [`Peer`] sends requests to one worker, verifies its replies, and gives
//! the exchange access to that worker's buffers.

use std::error::Error as _;
use std::io;
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use reqwest::header::{AUTHORIZATION, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, Method, StatusCode};
use rustls::ClientConfig;
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use super::codec::{self, WirePage};
use super::keys::WRONG_KEY;
use super::protocol::{CHECKSUM, INSTANCE, LONG_POLL_TIMEOUT, WorkerEndpoint};
use super::secret::{SECRET_VARIABLE, Secret};
use crate::config::crypto_provider;
use crate::error::{Error, Result};
use crate::exchange::{Backoff, BufferLocation, PageReply, RetryPolicy};

/// The settings with which one job connects to its workers. It creates a [`Peer`] for each.
#[derive(Clone)]
pub(super) struct WorkerClient {
    secret: Secret,
    /// The certificates that are trusted for workers with a certificate of their own.
    trusted: Arc<[Certificate]>,
    /// The runtime on which requests run, so that no task's work delays them.
    io: Handle,
    /// How long a worker may be silent. A worker gives its coordinator as long.
    pub silence_timeout: Duration,
}

impl WorkerClient {
    /// `authority` holds the certificates, as PEM, that are trusted for workers with a certificate of their
    /// own. Such a worker is sent the token, so no public authority is trusted unless it is among them.
    pub fn new(secret: &Secret, authority: Option<&str>, timeout: Duration) -> Result<Self> {
        crypto_provider();
        let mut trusted = Vec::new();
        if let Some(pem) = authority {
            let found = Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|found| !found.is_empty());
            trusted = found.ok_or_else(|| Error::invalid("the file to trust holds no PEM certificate"))?;
        }
        Ok(Self {
            secret: secret.clone(),
            trusted: trusted.into(),
            io: Handle::current(),
            silence_timeout: timeout,
        })
    }

    /// Creates the client for one worker. Only a loopback address is used without encryption. A host name
    /// never is, since it may resolve to any address.
    pub fn peer(&self, WorkerEndpoint { url, instance, is_forwarded }: &WorkerEndpoint) -> Result<Peer> {
        // Proxies and redirects are disabled, so that the token goes only to the worker.
        let client = Client::builder()
            .no_proxy()
            .redirect(Policy::none())
            .read_timeout(LONG_POLL_TIMEOUT + self.silence_timeout / 5);
        let (client, base, token) = match url.strip_prefix("http://") {
            Some(address) if *is_forwarded || !is_loopback(address) => {
                let tls = ClientConfig::clone(&self.secret.keys()?.client);
                // Without a port in the URL, the change of scheme would change the port too.
                let port = if address.ends_with(']') || !address.contains(':') { ":80" } else { "" };
                (client.tls_backend_preconfigured(tls), format!("https://{address}{port}"), None)
            }
            _ => (client.tls_certs_only(self.trusted.to_vec()), url.clone(), Some(self.secret.token.clone())),
        };
        Ok(Peer {
            worker_client: self.clone(),
            client: client.build().map_err(PeerError::Network)?,
            address: url.trim_start_matches("http://").into(),
            url: base.into(),
            token,
            instance: instance.as_str().into(),
        })
    }
}

fn is_loopback(address: &str) -> bool {
    address.parse().is_ok_and(|address: SocketAddr| address.ip().to_canonical().is_loopback())
}

/// The failure of TLS that is behind an error, if there is one.
fn tls_failure(error: &reqwest::Error) -> Option<&rustls::Error> {
    // The `source` of an I/O error skips the error that it wraps.
    let mut causes =
        std::iter::successors(error.source(), |&cause| match cause.downcast_ref::<io::Error>() {
            Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
            None => cause.source(),
        });
    causes.find_map(|cause| cause.downcast_ref())
}

/// Why a request to a worker has failed.
pub(super) enum PeerError {
    Network(reqwest::Error),
    /// The worker itself has replied with an error.
    Refused(StatusCode, String),
    /// The reply is damaged, or is not the worker's.
    Foreign(StatusCode),
}

impl PeerError {
    /// Whether a retry would fail in the same way.
    pub fn is_permanent(&self) -> bool {
        match self {
            Self::Network(error) => tls_failure(error) == Some(&WRONG_KEY),
            Self::Refused(status, _) => status.is_client_error() && *status != StatusCode::BAD_REQUEST,
            Self::Foreign(_) => false,
        }
    }

    /// Whether the connection was refused, which means that the worker's machine is up and its process is
    /// not.
    pub fn is_dead(&self) -> bool {
        let Self::Network(error) = self else { return false };
        let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
        causes
            .any(|cause| cause.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::ConnectionRefused))
    }
}

impl From<PeerError> for Error {
    fn from(error: PeerError) -> Self {
        Self::failed(match error {
            PeerError::Network(error) => match tls_failure(&error) {
                Some(failure) if *failure == WRONG_KEY => format!("it has another {SECRET_VARIABLE}"),
                Some(failure @ (rustls::Error::AlertReceived(_) | rustls::Error::InvalidMessage(_))) => {
                    format!(
                        "{failure}; it must run the same release, and its address must start with https:// \
                     if and only if it was given --tls-cert"
                    )
                }
                _ => {
                    let causes = std::iter::successors(error.source(), |&cause| cause.source());
                    causes.last().map_or_else(|| error.to_string(), ToString::to_string)
                }
            },
            PeerError::Refused(_, why) => why.trim().to_owned(),
            PeerError::Foreign(status) => format!("its reply ({status}) is damaged, or is not this worker's"),
        })
    }
}

/// A client for one worker.
#[derive(Clone)]
pub(super) struct Peer {
    worker_client: WorkerClient,
    client: Client,
    /// The worker's address as the user writes it, and the URL that requests go to.
    address: Arc<str>,
    url: Arc<str>,
    /// `None` where the handshake proves the secret.
    token: Option<HeaderValue>,
    /// The id of the worker's process, which its replies must carry. It is empty until it is known.
    instance: Arc<str>,
}

impl Peer {
    pub fn address(&self) -> &str {
        &self.address
    }

    /// A copy of this peer that sends no token, or `None` if its connection is encrypted.
    pub fn anonymous(&self) -> Option<Self> {
        self.url.starts_with("http://").then(|| Self { token: None, ..self.clone() })
    }

    pub fn name(&self) -> String {
        format!("worker {}", self.address())
    }

    /// Sends one request, and verifies the reply's checksum and sender. Returns the body, which is empty for
    /// a 204.
    pub async fn request(&self, method: Method, path: &str, body: Bytes) -> Result<Bytes, PeerError> {
        let route = path.split('?').next().unwrap_or(path);
        let checksum = |body: &Bytes| codec::checksum(route, std::slice::from_ref(body));
        let request = self.client.request(method, format!("{}{path}", self.url));
        let request = self.token.iter().fold(request, |request, token| request.header(AUTHORIZATION, token));
        let request = request.header(CHECKSUM, checksum(&body)).body(body);
        let mut reply = request.send().await.map_err(PeerError::Network)?;
        let (status, headers) = (reply.status(), std::mem::take(reply.headers_mut()));
        let body = reply.bytes().await.map_err(PeerError::Network)?;
        let Some(instance) = headers.get(INSTANCE) else { return Err(PeerError::Foreign(status)) };
        if !status.is_success() {
            return Err(PeerError::Refused(status, String::from_utf8_lossy(&body).into_owned()));
        }
        let is_whole = headers.get(CHECKSUM).is_some_and(|sum| *sum == checksum(&body));
        let is_same = self.instance.is_empty() || *instance == *self.instance;
        if is_whole && is_same { Ok(body) } else { Err(PeerError::Foreign(status)) }
    }

    /// Repeats a request until it succeeds, its error is permanent or `hopeless`, or `timeout` has passed.
    pub async fn request_with_retries(
        &self,
        (method, path, body): (Method, &str, Bytes),
        timeout: Duration,
        hopeless: fn(&PeerError) -> bool,
    ) -> Result<Bytes, PeerError> {
        let mut backoff = Backoff::new(RetryPolicy::new((timeout, timeout)), Instant::now());
        loop {
            match self.request(method.clone(), path, body.clone()).await {
                Err(error) if !error.is_permanent() && !hopeless(&error) => {
                    tokio::time::sleep(backoff.failed(Instant::now()).ok_or(error)?).await;
                }
                outcome => return outcome,
            }
        }
    }

    pub async fn post(&self, path: &str, body: Bytes) -> Result<()> {
        let reply = self
            .request_with_retries((Method::POST, path, body), self.worker_client.silence_timeout, |_| false)
            .await;
        reply.map(drop).map_err(|error| self.lost_error(error))
    }

    /// Deletes what is at `path`. When this returns, that has been deleted, has died with its process, or has
    /// gone without heartbeats for so long that it has ended by itself.
    pub async fn delete(&self, path: &str) -> Option<Bytes> {
        self.request_with_retries(
            (Method::DELETE, path, Bytes::new()),
            self.worker_client.silence_timeout,
            PeerError::is_dead,
        )
        .await
        .ok()
    }

    /// The retryable error that says that this worker is lost.
    pub fn lost_error(&self, error: PeerError) -> Error {
        Error::from(error).peer_lost(&self.name())
    }

    /// Where `consumer` finds its pages of one of a task's buffers.
    pub fn locate<P: WirePage>(
        &self,
        task: &str,
        buffer: &str,
        consumer: usize,
    ) -> Arc<dyn BufferLocation<P>> {
        let path = format!("{task}/results/{buffer}.{consumer}");
        Arc::new(RemoteBuffer { peer: self.clone(), path, pages: PhantomData })
    }
}

struct RemoteBuffer<P> {
    peer: Peer,
    path: String,
    pages: PhantomData<P>,
}

impl<P: WirePage> BufferLocation<P> for RemoteBuffer<P> {
    fn fetch(self: Arc<Self>, token: u64, max_bytes: usize) -> BoxFuture<'static, Result<PageReply<P>>> {
        let io = self.peer.worker_client.io.clone();
        let request = async move {
            let path = format!("{}/{token}?max_bytes={max_bytes}", self.path);
            match self.peer.request(Method::GET, &path, Bytes::new()).await {
                Ok(body) if body.is_empty() => {
                    Ok(PageReply { pages: Vec::new(), next_token: token, complete: false })
                }
                Ok(body) => codec::decode(token, body),
                Err(error) if error.is_permanent() => Err(self.peer.lost_error(error)),
                Err(error) => Err(error.into()),
            }
        };
        // Dropping the set abandons the request.
        let mut running = JoinSet::new();
        running.spawn_on(request, &io);
        async move {
            running
                .join_next()
                .await
                .ok_or_else(|| Error::internal("no request"))?
                .map_err(Error::internal)?
        }
        .boxed()
    }

    fn close(&self) {
        let (peer, path) = (self.peer.clone(), self.path.clone());
        self.peer.worker_client.io.spawn(async move { peer.delete(&path).await });
    }

    fn address(&self) -> String {
        self.peer.name()
    }
}
