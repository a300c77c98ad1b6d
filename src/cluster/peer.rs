//! The asking side of the protocol: requests to one worker, and its buffers as locations.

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

/// One job's way to its workers.
#[derive(Clone)]
pub(super) struct WorkerClient {
    secret: Secret,
    /// The certificates that workers with one of their own are trusted by.
    trusted: Arc<[Certificate]>,
    /// Requests run here, so that no task's work delays them.
    io: Handle,
    /// How long a worker may be silent. A worker gives its coordinator as long.
    pub max_error_duration: Duration,
}

impl WorkerClient {
    /// `authority` is the certificates that workers with one of their own are trusted by, as PEM.
    /// Such a worker is given the token, so no public authority is trusted unless it is among them.
    pub fn new(secret: &Secret, authority: Option<&str>, patience: Duration) -> Result<Self> {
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
            max_error_duration: patience,
        })
    }

    /// Only an address on loopback is spoken to in clear. A name never is, since it may resolve to any address.
    pub fn peer(&self, WorkerEndpoint { url, instance, is_forwarded }: &WorkerEndpoint) -> Result<Peer> {
        // The token goes to the worker, and nowhere else.
        let client = Client::builder()
            .no_proxy()
            .redirect(Policy::none())
            .read_timeout(LONG_POLL_TIMEOUT + self.max_error_duration / 5);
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
            caller: self.clone(),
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

pub(super) enum PeerError {
    Network(reqwest::Error),
    /// The worker's own answer.
    Refused(StatusCode, String),
    /// The reply is damaged, or is not the worker's.
    Foreign(StatusCode),
}

impl PeerError {
    /// Whether asking again would give the same.
    pub fn is_permanent(&self) -> bool {
        match self {
            Self::Network(error) => tls_failure(error) == Some(&WRONG_KEY),
            Self::Refused(status, _) => status.is_client_error() && *status != StatusCode::BAD_REQUEST,
            Self::Foreign(_) => false,
        }
    }

    /// Whether the worker's machine is there and its process is not.
    pub fn is_dead(&self) -> bool {
        let Self::Network(error) = self else { return false };
        let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
        causes
            .any(|cause| cause.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::ConnectionRefused))
    }
}

impl From<PeerError> for Error {
    fn from(fault: PeerError) -> Self {
        Self::failed(match fault {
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

#[derive(Clone)]
pub(super) struct Peer {
    caller: WorkerClient,
    client: Client,
    /// How the user names it, and where requests go.
    address: Arc<str>,
    url: Arc<str>,
    /// `None` where the handshake proves the secret.
    token: Option<HeaderValue>,
    /// Empty until it is known.
    instance: Arc<str>,
}

impl Peer {
    pub fn address(&self) -> &str {
        &self.address
    }

    /// If it is spoken to in clear, the same peer for requests that do not bear the token.
    pub fn anonymous(&self) -> Option<Self> {
        self.url.starts_with("http://").then(|| Self { token: None, ..self.clone() })
    }

    pub fn name(&self) -> String {
        format!("worker {}", self.address())
    }

    /// The body of the reply, which is empty for a 204.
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

    /// Asks until it is answered, the fault is final or `hopeless`, or `patience` has run out.
    pub async fn request_with_retries(
        &self,
        (method, path, body): (Method, &str, Bytes),
        patience: Duration,
        hopeless: fn(&PeerError) -> bool,
    ) -> Result<Bytes, PeerError> {
        let mut backoff = Backoff::new(RetryPolicy::new((patience, patience)), Instant::now());
        loop {
            match self.request(method.clone(), path, body.clone()).await {
                Err(fault) if !fault.is_permanent() && !hopeless(&fault) => {
                    tokio::time::sleep(backoff.failed(Instant::now()).ok_or(fault)?).await;
                }
                outcome => return outcome,
            }
        }
    }

    pub async fn post(&self, path: &str, body: Bytes) -> Result<()> {
        let reply = self
            .request_with_retries((Method::POST, path, body), self.caller.max_error_duration, |_| false)
            .await;
        reply.map(drop).map_err(|fault| self.lost_error(fault))
    }

    /// When this returns, what is at `path` has been deleted, has died with its process, or has
    /// heard nothing for so long that it has ended by itself.
    pub async fn delete(&self, path: &str) -> Option<Bytes> {
        self.request_with_retries(
            (Method::DELETE, path, Bytes::new()),
            self.caller.max_error_duration,
            PeerError::is_dead,
        )
        .await
        .ok()
    }

    pub fn lost_error(&self, fault: PeerError) -> Error {
        Error::from(fault).peer_lost(&self.name())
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
        let io = self.peer.caller.io.clone();
        let request = async move {
            let path = format!("{}/{token}?max_bytes={max_bytes}", self.path);
            match self.peer.request(Method::GET, &path, Bytes::new()).await {
                Ok(body) if body.is_empty() => {
                    Ok(PageReply { pages: Vec::new(), next_token: token, complete: false })
                }
                Ok(body) => codec::decode(token, body),
                Err(fault) if fault.is_permanent() => Err(self.peer.lost_error(fault)),
                Err(fault) => Err(fault.into()),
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
        self.peer.caller.io.spawn(async move { peer.delete(&path).await });
    }

    fn address(&self) -> String {
        self.peer.name()
    }
}
