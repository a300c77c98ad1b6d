//! Who the client logs in as, from `properties.sasl.*`. No error here quotes a value.

use std::collections::BTreeMap;
use std::sync::Arc;

use regex::Regex;
use ring::{hmac, pbkdf2};

use super::msk::Msk;
use super::oauth::TokenEndpoint;
use crate::config::OptionReader;
use crate::error::{Error, Result};

#[derive(Clone)]
pub(super) struct SaslLogin {
    /// The name of the SASL mechanism.
    pub mechanism: String,
    pub credentials: Credentials,
}

#[derive(Clone)]
pub(super) enum Credentials {
    Plain(User),
    Scram(User, hmac::Algorithm, pbkdf2::Algorithm),
    /// Each extension is `key=value`. Confluent Cloud takes the cluster and the identity pool from them.
    OAuth {
        endpoint: Arc<TokenEndpoint>,
        extensions: Vec<String>,
    },
    /// Amazon MSK takes the same signature under its own mechanism, and as an OAUTHBEARER token.
    Msk(Arc<Msk>),
}

#[derive(Clone)]
pub(super) struct User {
    pub name: String,
    pub password: String,
}

impl SaslLogin {
    /// The properties are checked even if the protocol has no login, and then there is none.
    pub fn new(options: &mut OptionReader, logs_in: bool) -> Result<Option<Self>> {
        let mut jaas = options.get_with("properties.sasl.jaas.config", Jaas::parse)?.unwrap_or_default();
        let mut get = |name: &str| options.get::<String>(&format!("properties.sasl.{name}"));
        let mechanism =
            get("mechanism")?.or(get("mechanisms")?).map_or("GSSAPI".to_owned(), |name| name.to_uppercase());
        let user = jaas.take("username").or(get("username")?).zip(jaas.take("password").or(get("password")?));
        let user = || {
            let missing = || {
                Error::invalid("the login needs a username and a password in 'properties.sasl.jaas.config'")
            };
            user.map(|(name, password)| User { name, password }).ok_or_else(missing)
        };
        let mut handler = |key: &str| {
            options.get_with(&format!("properties.sasl.{key}.callback.handler.class"), is_amazons)
        };
        let is_msk = [handler("login")?, handler("client")?].contains(&Some(true));
        let endpoint = TokenEndpoint::new(options, |name| jaas.take(name))?;
        if !logs_in {
            return Ok(None);
        }
        let credentials = match mechanism.as_str() {
            "PLAIN" => Credentials::Plain(user()?),
            "SCRAM-SHA-256" => Credentials::Scram(user()?, hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
            "SCRAM-SHA-512" => Credentials::Scram(user()?, hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
            "AWS_MSK_IAM" => Credentials::Msk(Arc::default()),
            "OAUTHBEARER" if is_msk => Credentials::Msk(Arc::default()),
            "OAUTHBEARER" => {
                let missing = || {
                    Error::invalid("the option 'properties.sasl.oauthbearer.token.endpoint.url' is missing")
                };
                let extensions = jaas.0.extract_if(.., |name, _| name.starts_with("extension_"));
                let extensions =
                    extensions.map(|(name, value)| format!("{}={value}", &name["extension_".len()..]));
                Credentials::OAuth {
                    endpoint: Arc::new(endpoint.ok_or_else(missing)?),
                    extensions: extensions.collect(),
                }
            }
            other => {
                return Err(Error::unsupported(format!("the SASL mechanism {other}")).hint(
                    "set 'properties.sasl.mechanism' to PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or AWS_MSK_IAM",
                ));
            }
        };
        match jaas.0.keys().next() {
            Some(name) => {
                Err(Error::unsupported(format!("'{name}' in 'properties.sasl.jaas.config' for {mechanism}")))
            }
            None => Ok(Some(Self { mechanism, credentials })),
        }
    }
}

/// Whether a Java class is Amazon's callback handler rather than Kafka's. Any other cannot run here.
fn is_amazons(class: &str) -> Result<bool> {
    match class.trim().rsplit('.').next() {
        Some("IAMClientCallbackHandler" | "IAMOAuthBearerLoginCallbackHandler") => Ok(true),
        Some("OAuthBearerLoginCallbackHandler") => Ok(false),
        _ => Err(Error::unsupported(format!("the Java class '{class}'"))),
    }
}

/// The settings of a text such as `PlainLoginModule required username="..." password="...";`.
#[derive(Default)]
struct Jaas(BTreeMap<String, String>);

impl Jaas {
    fn parse(text: &str) -> Result<Self> {
        let regex = |pattern| Regex::new(pattern).expect("the pattern is valid");
        let refusal = || {
            Error::unsupported(
                "a login other than one Plain, Scram, OAuthBearer or IAM LoginModule with its settings",
            )
        };
        let module = regex(r"^\s*[\w.]*\b(?:Plain|Scram|OAuthBearer|IAM)LoginModule\s+\w+");
        let setting =
            regex(r#"(?s)^\s*([\w.]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;"']+))"#);
        let (mut rest, escape) = (&text[module.find(text).ok_or_else(refusal)?.end()..], regex(r"(?s)\\(.)"));
        let mut settings = BTreeMap::new();
        while let Some(found) = setting.captures(rest) {
            let (whole, [name, value]) = found.extract();
            settings.insert(name.to_owned(), escape.replace_all(value, "$1").into_owned());
            rest = &rest[whole.len()..];
        }
        matches!(rest.trim(), "" | ";").then_some(Self(settings)).ok_or_else(refusal)
    }

    fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name)
    }
}
