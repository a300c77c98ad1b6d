//! The `properties.ssl.*` of the Java client, and librdkafka's names for PEM files.

use std::path::Path;
use std::sync::Arc;

use regex::Regex;
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::config::{
    KeyStores, OptionReader, Verification, choose, client_tls, decrypt_pem, with_public_key,
};
use crate::error::{Error, Result};

/// Making one opens nothing.
#[derive(Clone)]
pub(super) struct KafkaTls {
    stores: KeyStores,
    /// These stand in for the stores.
    roots: Option<Pem>,
    certificates: Option<Pem>,
    key: Option<Pem>,
    key_password: Option<String>,
    verification: Verification,
}

#[derive(Clone)]
enum Pem {
    Text(String),
    /// A file, or a folder of files.
    Path(String),
}

impl KafkaTls {
    pub fn new(options: &mut OptionReader) -> Result<Self> {
        options.get_with("properties.ssl.enabled.protocols", |text| {
            let refusal =
                || Error::unsupported("a list without TLSv1.2").hint("TLS 1.2 and 1.3 are both offered");
            text.contains("TLSv1.2").then_some(()).ok_or_else(refusal)
        })?;
        let algorithms = [
            ("https", Verification::IssuerAndHost),
            ("none", Verification::Issuer),
            ("", Verification::Issuer),
        ];
        let algorithm = |text: &str| choose("algorithm", text, &algorithms);
        let verification = options.get_with("properties.ssl.endpoint.identification.algorithm", algorithm)?;
        let mut pem = |text: &str, path: &str| -> Result<Option<Pem>> {
            let text = options.get(&format!("properties.ssl.{text}"))?.map(Pem::Text);
            // librdkafka's "probe" asks for the system's roots.
            let path = options.get(&format!("properties.ssl.{path}"))?.filter(|path| path != "probe");
            Ok(text.or(path.map(Pem::Path)))
        };
        Ok(Self {
            roots: pem("truststore.certificates", "ca.location")?,
            certificates: pem("keystore.certificate.chain", "certificate.location")?,
            key: pem("keystore.key", "key.location")?,
            key_password: options.get("properties.ssl.key.password")?,
            stores: KeyStores::new("properties", options)?,
            verification: verification.unwrap_or(Verification::IssuerAndHost),
        })
    }

    pub fn config(&self) -> Result<Arc<ClientConfig>> {
        let read = |pem: &Option<Pem>| pem.as_ref().map(Pem::read).transpose();
        let roots = self.stores.roots()?.or(read(&self.roots)?);
        let identity = match (self.stores.client_key_and_chain()?, read(&self.key)?) {
            (Some(pem), _) => Some(pem),
            (None, Some(key)) => {
                let key = decrypt_pem(key, self.key_password.as_deref().unwrap_or_default());
                let key = key.ok_or_else(|| {
                    Error::invalid(
                        "'properties.ssl.key.password' is wrong, or the key is not encrypted by PBES2",
                    )
                    .hint("`openssl pkcs8 -topk8` writes a key in that way")
                })?;
                Some(with_public_key(key + "\n" + &read(&self.certificates)?.unwrap_or_default()))
            }
            (None, None) => None,
        };
        let identity = identity.map(|pem| -> Result<_> {
            let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(|_| {
                Error::invalid("the client's key is not in PEM, or is encrypted in another way than by PKCS8")
            })?;
            Ok((certificates(&pem, "the client's certificate")?, key))
        });
        let roots = roots.map(|pem| certificates(&pem, "the trusted certificate")).transpose()?;
        Ok(Arc::new(client_tls(self.verification, roots, identity.transpose()?)?))
    }
}

fn certificates(pem: &str, what: &str) -> Result<Vec<CertificateDer<'static>>> {
    let found: Option<Vec<_>> = CertificateDer::pem_slice_iter(pem.as_bytes()).map(Result::ok).collect();
    found
        .filter(|found| !found.is_empty())
        .ok_or_else(|| Error::invalid(format!("{what} is missing, or not in PEM")))
}

impl Pem {
    fn read(&self) -> Result<String> {
        match self {
            // Java takes PEM with spaces where its lines end.
            Self::Text(text) => {
                let word = Regex::new(r"-----[A-Z0-9 ]+-----|[^\s-]{1,64}").expect("the pattern is valid");
                Ok(word.find_iter(text).flat_map(|word| [word.as_str(), "\n"]).collect())
            }
            Self::Path(path) => {
                let text = match Path::new(path).read_dir() {
                    Ok(files) => {
                        let texts = files.flatten().flat_map(|file| std::fs::read_to_string(file.path()));
                        Ok(Vec::from_iter(texts).join("\n"))
                    }
                    Err(_) => std::fs::read_to_string(path),
                };
                text.map_err(|error| Error::invalid(format!("cannot read {path}: {error}")))
            }
        }
    }
}
