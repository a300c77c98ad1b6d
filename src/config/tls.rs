//! Builds the TLS configuration for connectors' clients, and installs the cryptography that all TLS uses.
//! Servers are verified as Java clients verify them, so that certificates which work with Flink work here.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use x509_parser::extensions::GeneralName;

use crate::error::{Error, Result};

/// Returns the process's cryptography provider. It installs one unless the embedding program already has. The
/// HTTP client needs one installed even if it uses no TLS.
pub(crate) fn crypto_provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "it has no post-quantum key exchange, but the other is a large C library")]
    let ring = rustls::crypto::ring::default_provider;
    _ = ring().install_default();
    CryptoProvider::get_default().cloned().unwrap_or_else(|| ring().into())
}

/// How much of a server's certificate is verified.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verification {
    Nothing,
    Issuer,
    IssuerAndHost,
}

/// Builds a client's TLS configuration. Without `roots`, the system's root certificates are trusted.
/// `identity` is the client's own certificate chain and private key, for mutual TLS.
pub(crate) fn client_tls(
    verification: Verification,
    roots: Option<Vec<CertificateDer<'static>>>,
    identity: Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)>,
) -> Result<ClientConfig> {
    let provider = crypto_provider();
    let unusable =
        |what: &str, error: &dyn std::error::Error| Error::invalid(format!("cannot use {what}: {error}"));
    let chain: Option<Arc<dyn ServerCertVerifier>> = match (verification, &roots) {
        (Verification::Nothing, _) => None,
        (_, Some(roots)) => {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(roots.clone());
            let chain = WebPkiServerVerifier::builder_with_provider(store.into(), provider.clone()).build();
            Some(chain.map_err(|error| unusable("the trusted certificates", &error))?)
        }
        (_, None) => {
            let system = rustls_platform_verifier::Verifier::new(provider.clone());
            Some(Arc::new(system.map_err(|error| unusable("the system's certificates", &error))?))
        }
    };
    let verifier = CertificateVerifier {
        verification,
        provider: provider.clone(),
        chain,
        roots: roots.unwrap_or_default(),
    };
    let config = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config =
        config.map_err(Error::internal)?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    match identity {
        None => Ok(config.with_no_client_auth()),
        Some((chain, key)) => config
            .with_client_auth_cert(chain, key)
            .map_err(|error| unusable("the client's certificate", &error)),
    }
}

/// Verifies a server by the Web PKI's rules, with the exceptions that Java makes for roots that a user has
/// named.
#[derive(Debug)]
struct CertificateVerifier {
    verification: Verification,
    provider: Arc<CryptoProvider>,
    /// The verifier of the certificate chain, or `None` if nothing is verified.
    chain: Option<Arc<dyn ServerCertVerifier>>,
    roots: Vec<CertificateDer<'static>>,
}

type CertificateResult<T> = Result<T, rustls::Error>;

/// Whether a certificate that lists no DNS names has the host as its common name.
fn has_common_name(certificate: &CertificateDer, host: &ServerName) -> Option<bool> {
    let (ServerName::DnsName(host), (_, parsed)) =
        (host, x509_parser::parse_x509_certificate(certificate).ok()?)
    else {
        return None;
    };
    let mut names =
        parsed.subject_alternative_name().ok()?.into_iter().flat_map(|names| &names.value.general_names);
    let common = parsed.subject().iter_common_name().last()?.as_str().ok()?.to_lowercase();
    let host = host.as_ref().to_lowercase();
    let wildcard = host.split_once('.').map(|(_, domain)| format!("*.{domain}"));
    Some(
        !names.any(|name| matches!(name, GeneralName::DNSName(_)))
            && (common == host || Some(common) == wildcard),
    )
}

impl ServerCertVerifier for CertificateVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        host: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> CertificateResult<ServerCertVerified> {
        use CertificateError::{NotValidForName, NotValidForNameContext, Other};
        use rustls::Error::InvalidCertificate;
        let verified = Ok(ServerCertVerified::assertion());
        let Some(chain) = &self.chain else { return verified };
        let verdict = match chain.verify_server_cert(certificate, intermediates, host, ocsp, now) {
            // A self-signed certificate is its own root, which the Web PKI's rules do not allow for a server.
            Err(InvalidCertificate(Other(_))) if self.roots.contains(certificate) => {
                verify_server_name(&ParsedCertificate::try_from(certificate)?, host)
            }
            verdict => verdict.map(drop),
        };
        match verdict {
            // The host name is checked last, so this error means that all other checks have passed.
            Err(InvalidCertificate(NotValidForName | NotValidForNameContext { .. }))
                if self.verification == Verification::Issuer
                    || !self.roots.is_empty() && has_common_name(certificate, host) == Some(true) =>
            {
                verified
            }
            verdict => verdict.and(verified),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> CertificateResult<HandshakeSignatureValid> {
        let verify = |chain: &Arc<dyn ServerCertVerifier>| {
            chain.verify_tls12_signature(message, certificate, signature)
        };
        self.chain.as_ref().map_or(Ok(HandshakeSignatureValid::assertion()), verify)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> CertificateResult<HandshakeSignatureValid> {
        let verify = |chain: &Arc<dyn ServerCertVerifier>| {
            chain.verify_tls13_signature(message, certificate, signature)
        };
        self.chain.as_ref().map_or(Ok(HandshakeSignatureValid::assertion()), verify)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
