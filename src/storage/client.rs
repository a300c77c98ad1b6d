//! Creates a bucket's S3 client: its endpoint, region, credentials and addressing style. The `s3.*` settings
//! come first, and the `AWS_*` environment variables fill in what they leave out.

use std::io;
use std::net::Ipv4Addr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential};
use object_store::client::{HttpClient, HttpConnector, ReqwestConnector};
use object_store::{Certificate, ClientOptions, RetryConfig, StaticCredentialProvider};
use regex::Regex;
use reqwest::Url;

use super::listing::EncodingConnector;
use crate::config::{S3Access, S3Key, crypto_provider};

/// How long a server may send nothing in the middle of a request.
const READ_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct S3Client {
    pub s3: AmazonS3,
    /// A plain HTTP client for listing multipart uploads, which `s3` cannot do.
    pub http: HttpClient,
    /// How errors name the server.
    pub server: String,
}

impl S3Client {
    pub fn new(bucket: &str, access: &S3Access) -> io::Result<Self> {
        crypto_provider();
        let options = options()?;
        let http = ReqwestConnector::default().connect(&options)?;
        // `Bucket` retries through longer outages, since it knows whether the server has ever answered.
        let retry =
            RetryConfig { max_retries: 2, retry_timeout: Duration::from_secs(5), ..Default::default() };
        let mut builder = AmazonS3Builder::from_env()
            .with_bucket_name(bucket)
            .with_client_options(options)
            .with_http_connector(EncodingConnector)
            .with_retry(retry)
            .with_disable_bulk_delete(true);
        let setting = |key, variables: &[Key]| {
            let variable = || variables.iter().find_map(|key| builder.get_config_value(key));
            let text = access.get(key).map(str::to_owned).or_else(variable).filter(|text| !text.is_empty());
            let check = |text: String| key.check(&text).map(|()| text.trim().to_owned());
            let add_context = |error| io::Error::other(format!("a variable for S3 is wrong: {error}"));
            text.map(check).transpose().map_err(add_context)
        };
        let endpoint = setting(S3Key::Endpoint, &[Key::S3Endpoint, Key::Endpoint])?;
        let region = region(
            setting(S3Key::Region, &[])?.as_deref(),
            endpoint.as_deref(),
            setting(S3Key::Region, &[Key::Region])?.as_deref(),
        );
        let is_ours = access.get(S3Key::AccessKey).is_some();
        let token = setting(S3Key::SessionToken, if is_ours { &[] } else { &[Key::Token] })?;
        let keys = (
            setting(S3Key::AccessKey, &[Key::AccessKeyId])?,
            setting(S3Key::SecretKey, &[Key::SecretAccessKey])?,
        );
        match keys {
            (Some(key_id), Some(secret_key)) => {
                let credential = AwsCredential { key_id, secret_key, token };
                builder = builder.with_credentials(Arc::new(StaticCredentialProvider::new(credential)));
            }
            (None, None) if can_do_without_keys(&builder, endpoint.as_deref()) => {}
            _ => {
                return Err(io::Error::other(
                    "it needs 's3.access-key' and 's3.secret-key', or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
                ));
            }
        }

        // A certificate for `*.host` does not cover a name with dots.
        let in_path = access.flag(S3Key::PathStyle).unwrap_or(endpoint.is_some() || bucket.contains('.'));
        let server = endpoint.unwrap_or_else(|| format!("s3.{region}.amazonaws.com"));
        let (url, in_host) =
            locate(&server, access.flag(S3Key::Tls) != Some(false), (!in_path).then_some(bucket))
                .ok_or_else(|| {
                    io::Error::other(format!("the endpoint '{server}' is no host and no HTTP URL"))
                })?;
        let builder = builder.with_region(region).with_virtual_hosted_style_request(in_host);
        Ok(Self { s3: builder.with_config(Key::S3Endpoint, url).build()?, http, server })
    }
}

/// Chooses the region that requests are signed for. A regional Amazon endpoint accepts only its own region,
/// so that wins over the environment variable, which may be meant for other services.
fn region(setting: Option<&str>, endpoint: Option<&str>, variable: Option<&str>) -> String {
    static REGIONAL: LazyLock<Regex> = LazyLock::new(|| {
        let host =
            r"^(?:\w+://)?(?:[\w-]+\.)*?s3[\w-]*?(?:\.dualstack)?[.-]((?:[a-z]{2}|eusc)(?:-[a-z]+)+-\d+)\.";
        Regex::new(host).expect("the pattern is valid")
    });
    let endpoint = endpoint.unwrap_or_default().to_lowercase();
    let own = REGIONAL.captures(&endpoint).and_then(|host| host.get(1)).map(|region| region.as_str());
    let amazons = own.filter(|_| endpoint.contains(".amazonaws."));
    setting.or(amazons).or(variable).or(own).unwrap_or("us-east-1").to_owned()
}

fn options() -> io::Result<ClientOptions> {
    let options =
        ClientOptions::new().with_allow_http(true).with_timeout_disabled().with_read_timeout(READ_TIMEOUT);
    let Some(path) = std::env::var_os("AWS_CA_BUNDLE").filter(|path| !path.is_empty()) else {
        return Ok(options);
    };
    let bundle = std::fs::read(path).and_then(|pem| Ok(Certificate::from_pem_bundle(&pem)?));
    let bundle = bundle.map_err(|error| io::Error::other(format!("AWS_CA_BUNDLE: {error}")))?;
    Ok(bundle.into_iter().fold(options, ClientOptions::with_root_certificate))
}

/// Whether requests can work without an access key: the environment names a role or turns signing off, or the
/// endpoint is Amazon's and the machine may have a role of its own.
fn can_do_without_keys(builder: &AmazonS3Builder, endpoint: Option<&str>) -> bool {
    let is_on = |text: String| text.eq_ignore_ascii_case("true");
    let roles = [
        Key::WebIdentityTokenFile,
        Key::ContainerCredentialsRelativeUri,
        Key::ContainerAuthorizationTokenFile,
    ];
    roles.iter().any(|key| builder.get_config_value(key).is_some())
        || builder.get_config_value(&Key::SkipSignature).is_some_and(is_on)
        || endpoint.is_none_or(|endpoint| endpoint.contains(".amazonaws.com"))
            && !std::env::var("AWS_EC2_METADATA_DISABLED").is_ok_and(is_on)
}

/// Returns the server's URL, and whether `bucket` is part of its host name. It cannot be if the host is an IP
/// address.
fn locate(server: &str, tls: bool, bucket: Option<&str>) -> Option<(String, bool)> {
    let (scheme, rest) = server.split_once("://").unwrap_or((if tls { "https" } else { "http" }, server));
    let mut url = Url::parse(&format!("{scheme}://{rest}")).ok()?;
    let host = url.host_str().filter(|_| matches!(url.scheme(), "http" | "https"))?.to_owned();
    let bucket = bucket.filter(|_| !host.starts_with('[') && host.parse::<Ipv4Addr>().is_err());
    if let Some(bucket) = bucket {
        url.set_host(Some(&format!("{bucket}.{host}"))).ok()?;
    }
    let text = url.as_str().trim_end_matches('/');
    // `object_store` panics on a URL that its HTTP client rejects, so that is checked here.
    text.parse::<axum::http::Uri>().is_ok().then(|| (text.to_owned(), bucket.is_some()))
}

#[cfg(test)]
mod tests {
    use super::{locate, region};

    #[test]
    fn a_regional_endpoint_gives_the_region() {
        for (endpoint, expected) in [
            ("s3.eu-central-1.amazonaws.com", "eu-central-1"),
            ("https://S3.AP-SOUTHEAST-2.amazonaws.com:443/", "ap-southeast-2"),
            ("s3-us-west-2.amazonaws.com", "us-west-2"),
            ("s3.dualstack.eu-west-1.amazonaws.com", "eu-west-1"),
            ("s3-fips.dualstack.us-east-2.amazonaws.com", "us-east-2"),
            ("s3-fips-us-gov-west-1.amazonaws.com", "us-gov-west-1"),
            ("s3.cn-north-1.amazonaws.com.cn", "cn-north-1"),
            ("https://bucket.vpce-1a2b-3c4d.s3.sa-east-1.vpce.amazonaws.com", "sa-east-1"),
            ("s3.us-west-004.store.test", "us-west-004"),
            ("s3.amazonaws.com", "us-east-1"),
            ("s3-external-1.amazonaws.com", "us-east-1"),
            ("s3-accelerate.amazonaws.com", "us-east-1"),
            ("http://127.0.0.1:9000/s3.eu-west-1.x", "us-east-1"),
        ] {
            assert_eq!(region(None, Some(endpoint), None), expected, "{endpoint}");
        }
        let (amazon, other) = (Some("s3.eu-west-1.amazonaws.com"), Some("s3.eu-west-1.store.test"));
        assert_eq!(region(Some("set"), amazon, Some("variable")), "set");
        assert_eq!(region(None, amazon, Some("variable")), "eu-west-1");
        assert_eq!(region(None, other, Some("variable")), "variable");
        assert_eq!(region(None, None, Some("variable")), "variable");
    }

    #[test]
    fn an_endpoint_is_a_host_or_a_url() {
        for (server, tls, bucket, url) in [
            ("store.test", true, Some("b"), "https://b.store.test"),
            ("store.test:9000", false, None, "http://store.test:9000"),
            ("http://127.0.0.1:9000/", true, Some("b"), "http://127.0.0.1:9000"),
        ] {
            assert_eq!(locate(server, tls, bucket), Some((url.to_owned(), url.contains("//b."))));
        }
        for wrong in ["ftp://store.test", "a b", "http://", "store.test:port", "a{b"] {
            assert_eq!(locate(wrong, true, None), None);
        }
    }
}
