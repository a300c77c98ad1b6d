//! The secret that a job's processes share. None of them ever sends it.
//!
//! Off loopback they prove it with the [`TlsKeys`] that are derived from it. On loopback, and inside
//! TLS with a worker's own certificate, each request bears a token that is a digest of it.

use std::sync::{Arc, OnceLock};

use reqwest::header::HeaderValue;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::keys::TlsKeys;
use crate::error::{Error, Result};

pub(crate) const SECRET_VARIABLE: &str = "EVENKEEL_SECRET";
/// A secret of fewer characters is likely to be a word or two that somebody chose.
const MIN_STRONG_LENGTH: usize = 20;

/// The shared secret, with the token and the keys that are derived from it.
#[derive(Clone)]
pub(crate) struct Secret {
    pub(super) text: Arc<str>,
    /// The value of the `Authorization` header.
    pub(super) token: HeaderValue,
    keys: Arc<OnceLock<Result<TlsKeys>>>,
}

impl Secret {
    pub fn new(secret: &str) -> Result<Self> {
        let text = secret.trim();
        if text.is_empty() || text.contains(['\r', '\n']) {
            return Err(Error::invalid(format!(
                "workers need a shared secret of one line in {SECRET_VARIABLE}"
            ))
            .hint("make one with `openssl rand -hex 32`, and set it for every worker and for the job"));
        }
        let token = format!("Bearer {}", hex::encode(Sha256::digest(format!("evenkeel token {text}"))));
        let mut token = HeaderValue::try_from(token).map_err(Error::internal)?;
        token.set_sensitive(true);
        Ok(Self { text: text.into(), token, keys: Arc::default() })
    }

    pub fn from_environment() -> Result<Self> {
        Self::new(&std::env::var(SECRET_VARIABLE).unwrap_or_default())
    }

    pub fn is_weak(&self) -> bool {
        self.text.chars().count() < MIN_STRONG_LENGTH
    }

    /// The TLS keys. The first call blocks while they are derived.
    pub(super) fn keys(&self) -> Result<TlsKeys> {
        self.keys.get_or_init(|| TlsKeys::derive(&self.text)).clone()
    }

    /// Whether an `Authorization` header holds the token or, for a request that is made by hand, the secret
    /// itself. Digests are compared, so that the time taken does not reveal the secret's length either.
    pub(super) fn authorizes(&self, header: &HeaderValue) -> bool {
        let is = |expected: &[u8]| Sha256::digest(expected)[..].ct_eq(&Sha256::digest(header)[..]);
        (is(self.token.as_bytes()) | is(format!("Bearer {}", self.text).as_bytes())).into()
    }
}
