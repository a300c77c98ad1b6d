//! Gets the tokens for OAUTHBEARER, by OAuth's grant for client credentials.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::blocking::Client;
use reqwest::redirect::Policy;
use reqwest::{Certificate, Url};
use serde_json::Value;

use super::api::KafkaError;
use super::properties::millis;
use crate::config::{KeyStores, OptionReader, crypto_provider};
use crate::error::{Error, Result};

pub(super) struct TokenEndpoint {
    /// A `file:` URL names a file that holds a token, which something else keeps fresh.
    url: Url,
    client_id: String,
    client_secret: String,
    scope: Option<String>,
    /// The certificates to trust in place of the system's.
    stores: KeyStores,
    timeout: Duration,
    /// The last token, and until when to use it.
    cached: Mutex<Option<(String, Instant)>>,
}

impl TokenEndpoint {
    /// `jaas` gives the settings of the login module. `None` if no endpoint is named.
    pub fn new(
        options: &mut OptionReader,
        mut jaas: impl FnMut(&str) -> Option<String>,
    ) -> Result<Option<Self>> {
        let key = |name: &str| format!("properties.sasl.oauthbearer.{name}");
        let url = options.get_with(&key("token.endpoint.url"), |text| {
            let url =
                Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https" | "file"));
            url.ok_or_else(|| Error::invalid("it is not an http, https or file URL"))
        })?;
        let encodes = options.get(&key("header.urlencode"))?.unwrap_or(false);
        let mut get = |name: &str, former: &str| -> Result<Option<String>> {
            let value = options.get::<String>(&key(name))?.or(jaas(former));
            Ok(value.map(|value| value.trim().to_owned()).filter(|value| !value.is_empty()))
        };
        let client = get("client.credentials.client.id", "clientId")?
            .zip(get("client.credentials.client.secret", "clientSecret")?)
            .map(|(id, secret)| if encodes { (encode(&id), encode(&secret)) } else { (id, secret) });
        let scope = get("scope", "scope")?;
        let timeout = millis(options, "sasl.login.read.timeout.ms")?
            .max(millis(options, "sasl.login.connect.timeout.ms")?)
            .unwrap_or(Duration::from_secs(10));
        let Some(url) = url else { return Ok(None) };
        if client.is_none() && url.scheme() != "file" {
            return Err(Error::invalid(
                "the login needs a clientId and a clientSecret in 'properties.sasl.jaas.config'",
            ));
        }
        let (client_id, client_secret) = client.unwrap_or_default();
        jaas("ssl.truststore.type");
        let stores = KeyStores::trusting(jaas("ssl.truststore.location"), jaas("ssl.truststore.password"));
        Ok(Some(Self { url, client_id, client_secret, scope, stores, timeout, cached: Mutex::default() }))
    }

    pub fn token(&self) -> Result<String, KafkaError> {
        if self.url.scheme() == "file" {
            let token = std::fs::read_to_string(self.url.to_file_path().unwrap_or_default());
            let token = token.map_err(|error| {
                KafkaError::Fatal(format!("cannot read the token at {}: {error}", self.url))
            })?;
            return Ok(token.trim().to_owned());
        }
        let mut cached = self.cached.lock();
        if let Some((token, _)) = cached.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return Ok(token.clone());
        }
        let (asked, server) = (Instant::now(), self.url.origin().ascii_serialization());
        let (token, lifetime) =
            self.request().map_err(|fault| fault.at(format!("the token endpoint {server}")))?;
        *cached = Some((token.clone(), asked + lifetime / 2));
        Ok(token)
    }

    fn request(&self) -> Result<(String, Duration), KafkaError> {
        let scope = self.scope.as_ref().map(|scope| format!("&scope={}", encode(scope)));
        let response =
            (self.client().map_err(|error| KafkaError::Fatal(error.to_string()))?.post(self.url.clone()))
                .basic_auth(&self.client_id, Some(&self.client_secret))
                .header("Accept", "application/json")
                .header("Content-Type", "application/x-www-form-urlencoded")
                .body(format!("grant_type=client_credentials{}", scope.unwrap_or_default()))
                .send()
                .map_err(unanswered)?;
        let status = response.status().as_u16();
        let answer: Value =
            serde_json::from_slice(&response.bytes().map_err(unanswered)?).unwrap_or_default();
        match (status, answer["access_token"].as_str()) {
            (200 | 201, Some(token)) => {
                let seconds = answer["expires_in"].as_u64().unwrap_or(0).min(u32::MAX.into());
                Ok((token.to_owned(), Duration::from_secs(seconds)))
            }
            (200 | 201, None) => Err(KafkaError::Fatal("its answer has no 'access_token'".into())),
            (408 | 429 | 500.., _) => Err(KafkaError::Connection(format!("it answers {status}"))),
            // The code is one of OAuth's few words. The description could repeat the credentials.
            _ => Err(KafkaError::Fatal(format!(
                "it answers {status} {}",
                answer["error"].as_str().unwrap_or_default()
            ))),
        }
    }

    /// The credentials go to the server that the table names, and nowhere else.
    fn client(&self) -> Result<Client> {
        crypto_provider();
        let unusable = |error: reqwest::Error| Error::invalid(format!("cannot set up TLS: {error}"));
        let mut client = Client::builder().no_proxy().redirect(Policy::none()).timeout(self.timeout);
        if let Some(roots) = self.stores.roots()? {
            client = client.tls_certs_only(Certificate::from_pem_bundle(roots.as_bytes()).map_err(unusable)?);
        } else if self.url.scheme() == "http" {
            client = client.tls_certs_only([]);
        }
        client.build().map_err(unusable)
    }
}

fn encode(text: &str) -> String {
    const RESERVED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Names the deepest cause, since the error's own text is little more than the URL.
fn unanswered(error: reqwest::Error) -> KafkaError {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    KafkaError::Connection(causes.last().map(ToString::to_string).unwrap_or_default())
}
