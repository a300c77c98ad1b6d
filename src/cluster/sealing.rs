//! Hands the secret to a new worker through a channel that others can read, such as Ray's.
//!
//! The two lines that pass are the first round trip of TLS 1.3, in hex. The worker's *offer* is a
//! `ClientHello` with a fresh key share. The answer is the server's half of the handshake, followed by
//! the secret as application data, which only the process that made the offer can decrypt.
//!
//! Neither end is authenticated, since they share nothing yet. Whoever can alter the channel that
//! starts a worker can start any other program in its place anyway.

use std::io::{Read, Write};

use rustls::pki_types::ServerName;
use rustls::{ClientConnection, Connection, ServerConfig, ServerConnection};

use super::Secret;
use super::keys::TlsKeys;
use crate::error::{Error, Result};

type SealingResult<T> = Result<T, Box<dyn std::error::Error>>;

/// TLS has the server sign with some key. This one is known to all, and protects nothing.
fn anonymous() -> Result<TlsKeys, rustls::Error> {
    TlsKeys::from_seed([0; 32], false)
}

fn send(connection: &mut Connection) -> SealingResult<String> {
    let mut bytes = Vec::new();
    while connection.wants_write() {
        connection.write_tls(&mut bytes)?;
    }
    Ok(hex::encode(bytes))
}

fn receive(connection: &mut Connection, line: &str) -> SealingResult<()> {
    let mut bytes = &hex::decode(line.trim())?[..];
    while !bytes.is_empty() && connection.read_tls(&mut bytes)? > 0 {
        connection.process_new_packets()?;
    }
    Ok(())
}

/// A worker that waits for its secret.
pub(crate) struct SecretRecipient {
    connection: Connection,
    pub offer: String,
}

impl SecretRecipient {
    /// Starts the handshake, and makes the offer.
    pub fn new() -> Result<Self> {
        let start = || -> SealingResult<Self> {
            let name = ServerName::try_from("evenkeel")?;
            let mut connection = ClientConnection::new(anonymous()?.client, name)?.into();
            Ok(Self { offer: send(&mut connection)?, connection })
        };
        start().map_err(|error| Error::failed(format!("cannot set up TLS: {error}")))
    }

    /// Decrypts the line that [`seal`] has made for this recipient's offer.
    pub fn open(mut self, sealed: &str) -> Result<Secret> {
        let mut secret = String::new();
        receive(&mut self.connection, sealed)
            .and_then(|()| Ok(self.connection.reader().read_to_string(&mut secret)?))
            .map_err(|_| {
                Error::invalid("stdin has no secret that is sealed for this worker")
                    .hint("give it the line that `evenkeel seal OFFER` prints")
            })?;
        Secret::new(&secret)
    }
}

/// Encrypts the secret as one line of text, which only the [`SecretRecipient`] that made the `offer` can
/// open.
pub(crate) fn seal(secret: &Secret, offer: &str) -> Result<String> {
    let answer = || -> SealingResult<String> {
        let mut config = ServerConfig::clone(&anonymous()?.server);
        config.send_half_rtt_data = true;
        let mut connection: Connection = ServerConnection::new(config.into())?.into();
        receive(&mut connection, offer)?;
        connection.negotiated_key_exchange_group().ok_or("it is cut short")?;
        connection.writer().write_all(secret.text.as_bytes())?;
        connection.send_close_notify();
        send(&mut connection)
    };
    answer().map_err(|error| {
        Error::invalid(format!("that is not the offer of a worker: {error}"))
            .hint("give the one that `evenkeel worker --sealed-secret` prints")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_worker_that_made_the_offer_opens_the_secret() {
        let (secret, [ours, theirs]) =
            (Secret::new("open sesame").unwrap(), [(); 2].map(|()| SecretRecipient::new().unwrap()));
        let sealed = seal(&secret, &ours.offer).unwrap();
        assert!(!sealed.contains(&hex::encode("sesame")));
        for wrong in ["", "zz", &ours.offer[..40]] {
            assert!(seal(&secret, wrong).is_err());
        }
        assert!(theirs.open(&sealed).is_err());
        assert_eq!(&*ours.open(&sealed).unwrap().text, "open sesame");
    }
}
