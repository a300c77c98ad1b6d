//! TLS without certificates, between processes that share a secret.
//!
//! Each derives the same Ed25519 key from the secret. Both ends of a TLS 1.3 connection present it
//! as a raw public key (RFC 7250), sign the handshake with it, and accept no other. Traffic keys come
//! from the handshake's own key exchange, so a secret that leaks later opens no recorded traffic.
//!
//! Whoever can connect to a worker learns the public key, and can test guesses of the secret against
//! it. The key is therefore derived with Argon2id, which makes each guess cost time and memory.

use std::sync::Arc;

use argon2::{Algorithm, Argon2, Params, Version};
use rustls::client::AlwaysResolvesClientRawPublicKeys;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, PeerIncompatible, ServerConfig,
    SignatureScheme,
};

use crate::config::crypto_provider;
use crate::error::{Error, Result};

/// All processes must come to the same key without talking first, so the salt is fixed.
const SALT: &[u8] = b"evenkeel cluster key 1";
/// One pass over 46 MiB is among the settings that OWASP recommends for passwords.
const MEMORY_KIB: u32 = 46 << 10;
/// What comes before the 32 bytes of an Ed25519 key in PKCS #8 (RFC 8410, section 7).
const PKCS8_HEADER: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

/// How a handshake fails when the other end has another secret.
pub(super) const WRONG_KEY: rustls::Error =
    rustls::Error::InvalidCertificate(CertificateError::ApplicationVerificationFailure);

/// The TLS settings for both ends of a connection, with the key that is derived from the secret.
#[derive(Clone)]
pub(super) struct TlsKeys {
    pub client: Arc<ClientConfig>,
    pub server: Arc<ServerConfig>,
}

impl TlsKeys {
    pub fn derive(secret: &str) -> Result<Self> {
        let mut seed = [0; 32];
        let argon2 = Params::new(MEMORY_KIB, 1, 1, None)
            .map(|params| Argon2::new(Algorithm::Argon2id, Version::V0x13, params));
        argon2
            .and_then(|argon2| argon2.hash_password_into(secret.as_bytes(), SALT, &mut seed))
            .map_err(|error| Error::failed(format!("cannot derive a key from the secret: {error}")))?;
        Self::from_seed(seed, true).map_err(|error| Error::failed(format!("cannot set up TLS: {error}")))
    }

    /// The server asks for the client's key only if it is `mutual`.
    pub fn from_seed(seed: [u8; 32], mutual: bool) -> Result<Self, rustls::Error> {
        let provider = crypto_provider();
        let private = PrivateKeyDer::Pkcs8([&PKCS8_HEADER[..], &seed].concat().into());
        let private = provider.key_provider.load_private_key(private)?;
        let public = private.public_key().ok_or(rustls::InconsistentKeys::Unknown)?.into_owned();
        let key = Arc::new(CertifiedKey::new(vec![public.to_vec().into()], private));
        let verifier =
            Arc::new(SameKeyVerifier { public, algorithms: provider.signature_verification_algorithms });

        let client =
            ClientConfig::builder_with_provider(provider.clone()).with_protocol_versions(&[&TLS13])?;
        let client = client.dangerous().with_custom_certificate_verifier(verifier.clone());
        let server = ServerConfig::builder_with_provider(provider).with_protocol_versions(&[&TLS13])?;
        let (client, server) = if mutual {
            let own = Arc::new(AlwaysResolvesClientRawPublicKeys::new(key.clone()));
            (client.with_client_cert_resolver(own), server.with_client_cert_verifier(verifier))
        } else {
            (client.with_no_client_auth(), server.with_no_client_auth())
        };
        let mut server = server.with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(key)));
        // Connections last as long as their job, so resuming sessions would gain nothing.
        server.send_tls13_tickets = 0;
        Ok(Self { client: client.into(), server: server.into() })
    }
}

/// Accepts the other end only if it has our own key.
#[derive(Debug)]
struct SameKeyVerifier {
    public: SubjectPublicKeyInfoDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
}

type VerifyResult<T> = Result<T, rustls::Error>;

impl SameKeyVerifier {
    fn check_key(&self, presented: &CertificateDer) -> VerifyResult<()> {
        if presented[..] == self.public[..] { Ok(()) } else { Err(WRONG_KEY) }
    }

    fn check_signature(
        &self,
        message: &[u8],
        signature: &DigitallySignedStruct,
    ) -> VerifyResult<HandshakeSignatureValid> {
        verify_tls13_signature_with_raw_key(message, &self.public, signature, &self.algorithms)
    }
}

impl ServerCertVerifier for SameKeyVerifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> VerifyResult<ServerCertVerified> {
        self.check_key(presented).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> VerifyResult<HandshakeSignatureValid> {
        Err(PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        _: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> VerifyResult<HandshakeSignatureValid> {
        self.check_signature(message, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}

impl ClientCertVerifier for SameKeyVerifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        presented: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> VerifyResult<ClientCertVerified> {
        self.check_key(presented).map(|()| ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> VerifyResult<HandshakeSignatureValid> {
        Err(PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        _: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> VerifyResult<HandshakeSignatureValid> {
        self.check_signature(message, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use rustls::{ClientConnection, Connection, ServerConnection};

    use super::*;

    fn handshake(client: ClientConfig, server: &TlsKeys) -> VerifyResult<()> {
        let name = ServerName::try_from("worker").unwrap();
        let mut ends: [Connection; 2] = [
            ClientConnection::new(client.into(), name)?.into(),
            ServerConnection::new(server.server.clone())?.into(),
        ];
        while ends.iter().any(|end| end.is_handshaking()) {
            let mut flight = Vec::new();
            while ends[0].wants_write() {
                ends[0].write_tls(&mut flight).unwrap();
            }
            assert_eq!(ends[1].read_tls(&mut &flight[..]).unwrap(), flight.len());
            ends[1].process_new_packets()?;
            ends.swap(0, 1);
        }
        Ok(())
    }

    #[test]
    fn each_end_takes_only_the_key_of_its_own_secret() {
        let [ours, theirs] = [1, 2].map(|seed| TlsKeys::from_seed([seed; 32], true).unwrap());
        let client = || ClientConfig::clone(&ours.client);
        assert_eq!(handshake(client(), &ours), Ok(()));
        assert_eq!(handshake(client(), &theirs), Err(WRONG_KEY));
        // This client is content with the worker, so it is the worker that has to refuse.
        let mut mixed = client();
        mixed.client_auth_cert_resolver = theirs.client.client_auth_cert_resolver.clone();
        assert_eq!(handshake(mixed, &ours), Err(WRONG_KEY));
    }
}
