//! The IAM login of Amazon MSK: a request for `kafka-cluster:Connect`, presigned with AWS Signature Version
//! 4.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use object_store::aws::{AmazonS3Builder, AwsCredential, AwsCredentialProvider};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use regex::Regex;
use ring::{digest, hmac};
use tokio::runtime::Builder;

use super::api::KafkaError;
use crate::config::crypto_provider;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// The variables that give keys or name a role. Without any, the machine's own role is asked for.
const CREDENTIALS: [&str; 4] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
];
static BROKER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com(?:\.cn)?$")
        .expect("the pattern is valid")
});

/// Keeps the provider of credentials, which renews those of a role before they run out.
#[derive(Default)]
pub(super) struct Msk(Mutex<Option<AwsCredentialProvider>>);

impl Msk {
    /// The one message of the mechanism `AWS_MSK_IAM`.
    pub fn payload(&self, broker: &str) -> Result<String, KafkaError> {
        let parameters = presign(broker, &region(broker)?, &*self.credentials(broker)?);
        let own = [("version", "2020_10_22"), ("host", broker), ("user-agent", "evenkeel")];
        let fields = parameters.iter().map(|(name, value)| (*name, value.as_str())).chain(own);
        Ok(serde_json::Value::from_iter(fields.map(|(name, value)| (name.to_lowercase(), value))).to_string())
    }

    /// A token for OAUTHBEARER, which is the presigned URL of the region's endpoint.
    pub fn token(&self, broker: &str) -> Result<String, KafkaError> {
        let region = region(broker)?;
        let host = format!("kafka.{region}.amazonaws.com");
        let query = query(&presign(&host, &region, &*self.credentials(broker)?));
        Ok(BASE64_URL_SAFE_NO_PAD.encode(format!("https://{host}/?{query}&User-Agent=evenkeel")))
    }

    fn credentials(&self, broker: &str) -> Result<Arc<AwsCredential>, KafkaError> {
        let may_ask_machine = BROKER.is_match(broker)
            && !std::env::var("AWS_EC2_METADATA_DISABLED")
                .is_ok_and(|text| text.eq_ignore_ascii_case("true"));
        if !may_ask_machine && CREDENTIALS.iter().all(|name| std::env::var_os(name).is_none()) {
            return Err(KafkaError::Fatal(
                "the IAM login needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or a role".into(),
            ));
        }
        let cannot = |error: &dyn std::error::Error| format!("cannot get credentials for AWS: {error}");
        let mut cached = self.0.lock();
        let provider = match &mut *cached {
            Some(provider) => provider,
            none => {
                crypto_provider();
                // The chain of credentials is offered only as part of a bucket's client.
                let bucket = AmazonS3Builder::from_env().with_bucket_name("unused").build();
                none.insert(bucket.map_err(|error| KafkaError::Fatal(cannot(&error)))?.credentials().clone())
            }
        };
        let runtime = Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(provider.get_credential()).map_err(|error| KafkaError::Connection(cannot(&error)))
    }
}

fn region(broker: &str) -> Result<String, KafkaError> {
    let named = BROKER.captures(broker).map(|found| found[1].to_owned());
    let region =
        named.or_else(|| std::env::var("AWS_REGION").or_else(|_| std::env::var("AWS_DEFAULT_REGION")).ok());
    region.ok_or(KafkaError::Fatal("its name does not tell its region, and AWS_REGION is not set".into()))
}

/// The query parameters of the signed request.
fn presign(host: &str, region: &str, keys: &AwsCredential) -> BTreeMap<&'static str, String> {
    let time = chrono::Utc::now().format("%Y%m%dT%H%M%SZ").to_string();
    let scope = format!("{}/{region}/kafka-cluster/aws4_request", &time[..8]);
    let mut parameters = BTreeMap::from([
        ("Action", "kafka-cluster:Connect".to_owned()),
        ("X-Amz-Algorithm", "AWS4-HMAC-SHA256".to_owned()),
        ("X-Amz-Credential", format!("{}/{scope}", keys.key_id)),
        ("X-Amz-Date", time.clone()),
        ("X-Amz-Expires", "900".to_owned()),
        ("X-Amz-SignedHeaders", "host".to_owned()),
    ]);
    parameters.extend(keys.token.clone().map(|token| ("X-Amz-Security-Token", token)));
    let hash = |text: &str| hex::encode(digest::digest(&digest::SHA256, text.as_bytes()));
    let request = format!("GET\n/\n{}\nhost:{host}\n\nhost\n{}", query(&parameters), hash(""));
    let signed = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", hash(&request));
    let sign = |key: Vec<u8>, part: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec()
    };
    let signature =
        scope.split('/').chain([&*signed]).fold(format!("AWS4{}", keys.secret_key).into_bytes(), sign);
    parameters.insert("X-Amz-Signature", hex::encode(signature));
    parameters
}

fn query(parameters: &BTreeMap<&str, String>) -> String {
    let pairs =
        parameters.iter().map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, RESERVED)));
    Vec::from_iter(pairs).join("&")
}
