//! Logs a new connection in.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use ring::{digest, hmac, pbkdf2};

use super::api::{KafkaError, text};
use super::connection::BrokerConnection;
use super::login::{Credentials, SaslLogin, User};

/// The rounds of SCRAM's key derivation: no fewer than Kafka demands, and not so many that it hangs.
const ITERATIONS: std::ops::RangeInclusive<u32> = 4096..=1_000_000;

pub(super) fn log_in(connection: &mut BrokerConnection, login: &SaslLogin) -> Result<(), KafkaError> {
    let SaslLogin { mechanism, credentials } = login;
    let offered = connection.call(SaslHandshakeRequest::default().with_mechanism(text(mechanism)))?;
    if offered.error_code != 0 {
        let names = Vec::from_iter(offered.mechanisms.iter().map(|name| name.as_str())).join(", ");
        return Err(KafkaError::Fatal(format!(
            "it does not take the SASL mechanism {mechanism}, but only: {names}"
        )));
    }
    let host = connection.address.host.clone();
    match credentials {
        Credentials::Plain(User { name, password }) => {
            exchange(connection, format!("\0{name}\0{password}")).map(drop)
        }
        Credentials::Scram(user, mac, derivation) => scram(connection, user, *mac, *derivation),
        Credentials::OAuth { endpoint, extensions } => bearer(connection, &endpoint.token()?, extensions),
        Credentials::Msk(msk) if mechanism == "OAUTHBEARER" => bearer(connection, &msk.token(&host)?, &[]),
        Credentials::Msk(msk) => exchange(connection, msk.payload(&host)?).map(drop),
    }
}

fn exchange(connection: &mut BrokerConnection, message: String) -> Result<String, KafkaError> {
    let start = Instant::now();
    let answer = connection.call(SaslAuthenticateRequest::default().with_auth_bytes(Bytes::from(message)))?;
    if let Err(fault) = KafkaError::check(answer.error_code) {
        let reason = answer.error_message.map_or_else(|| fault.to_string(), |reason| reason.to_string());
        return Err(KafkaError::Fatal(format!("it refuses the login: {reason}")));
    }
    // A broker closes a connection whose login has run out, so it is replaced a little before that.
    if let Ok(lifetime @ 1..) = u32::try_from(answer.session_lifetime_ms) {
        connection.expires = Some(start + Duration::from_millis(lifetime.into()) / 5 * 4);
    }
    Ok(String::from_utf8_lossy(&answer.auth_bytes).into_owned())
}

/// OAUTHBEARER, by RFC 7628. A broker that refuses the token says why in place of an empty answer.
fn bearer(connection: &mut BrokerConnection, token: &str, extensions: &[String]) -> Result<(), KafkaError> {
    let extensions: String = extensions.iter().map(|extension| format!("{extension}\x01")).collect();
    match exchange(connection, format!("n,,\x01auth=Bearer {token}\x01{extensions}\x01"))?.as_str() {
        "" => Ok(()),
        reason => Err(KafkaError::Fatal(format!("it refuses the login: {reason}"))),
    }
}

/// SCRAM, by RFC 5802. Kafka takes a password as it is, where SASL libraries normalise it first.
fn scram(
    connection: &mut BrokerConnection,
    user: &User,
    mac: hmac::Algorithm,
    derivation: pbkdf2::Algorithm,
) -> Result<(), KafkaError> {
    let nonce = uuid::Uuid::new_v4().simple().to_string();
    let first = format!("n={},r={nonce}", user.name.replace('=', "=3D").replace(',', "=2C"));
    let challenge = exchange(connection, format!("n,,{first}"))?;
    let read = || {
        let attribute = |name| challenge.split(',').find_map(|pair| pair.strip_prefix(name));
        let rounds = attribute("i=")?.parse().ok().filter(|rounds| ITERATIONS.contains(rounds));
        let both_nonces = attribute("r=").filter(|both| both.starts_with(&nonce))?;
        Some((both_nonces, BASE64_STANDARD.decode(attribute("s=")?).ok()?, NonZeroU32::new(rounds?)?))
    };
    let (both_nonces, salt, rounds) =
        read().ok_or(KafkaError::Fatal("its SCRAM challenge is not valid".into()))?;

    let sign = |key: &[u8], message: &str| hmac::sign(&hmac::Key::new(mac, key), message.as_bytes());
    let mut salted = vec![0; mac.digest_algorithm().output_len()];
    pbkdf2::derive(derivation, rounds, &salt, user.password.as_bytes(), &mut salted);
    let (client_key, server_key) = (sign(&salted, "Client Key"), sign(&salted, "Server Key"));
    let last = format!("c=biws,r={both_nonces}");
    let transcript = format!("{first},{challenge},{last}");
    let signature = sign(digest::digest(mac.digest_algorithm(), client_key.as_ref()).as_ref(), &transcript);
    let proof =
        Vec::from_iter(client_key.as_ref().iter().zip(signature.as_ref()).map(|(key, mask)| key ^ mask));

    let verdict = exchange(connection, format!("{last},p={}", BASE64_STANDARD.encode(proof)))?;
    let expected = format!("v={}", BASE64_STANDARD.encode(sign(server_key.as_ref(), &transcript)));
    let is_genuine = verdict.split(',').next() == Some(&expected);
    is_genuine.then_some(()).ok_or(KafkaError::Fatal("it cannot prove that it knows the password".into()))
}
