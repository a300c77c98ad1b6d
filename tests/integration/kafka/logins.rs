//! TLS and SASL. The token endpoint and Amazon's side are mocks.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use percent_encoding::percent_decode_str;

use super::java::{broker, port, topic};
use super::mock::{Mock, table};
use super::{BOUNDED, numbers, run, values};
use crate::binary::{Folder, Outcome, Running, eventually, in_project};

/// Gives these answers in turn, the last one for ever. Returns its URL, and the requests that it gets.
fn token_endpoint(answers: Vec<(u16, String)>) -> (String, mpsc::Receiver<String>) {
    let (listener, (sender, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("http://{}/token", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for (turn, mut socket) in listener.incoming().flatten().enumerate() {
            let mut reader = BufReader::new(&socket);
            let head =
                Vec::from_iter((&mut reader).lines().map(Result::unwrap).take_while(|line| !line.is_empty()));
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
            let mut request = head.join("\n") + "\n";
            reader.take(length.parse().unwrap()).read_to_string(&mut request).unwrap();
            _ = sender.send(request);
            let (status, body) = &answers[turn.min(answers.len() - 1)];
            write!(
                socket,
                "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            )
            .unwrap();
        }
    });
    (url, requests)
}

fn oauth(url: &str) -> String {
    format!(
        "'properties.sasl.mechanism' = 'OAUTHBEARER', 'properties.sasl.oauthbearer.token.endpoint.url' = '{url}', \
         'properties.sasl.login.callback.handler.class' = 'org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler', \
         'properties.sasl.jaas.config' = 'org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \
         clientId=\"me\" clientSecret=\"hush\" scope=\"a b\" extension_logicalCluster=\"c\";'"
    )
}

/// Reads one message from the mock with a login, and gives the first message of that.
fn log_in(login: &str, variables: &[(&str, &str)]) -> (Outcome, Option<String>) {
    let (brokers, folder) = (Mock::new(1), Folder::new());
    brokers.produce("in", numbers(0, 7..8));
    let options =
        format!("'format' = 'csv', {BOUNDED}, 'properties.security.protocol' = 'SASL_PLAINTEXT', {login}");
    let mut command = folder.command(
        &(brokers.table("t (n INT)", "kafka", "in", &options) + "SELECT n FROM t"),
        "run --format csv",
    );
    command.env_clear().env("AWS_EC2_METADATA_DISABLED", "true").envs(variables.iter().copied());
    (Outcome::of(&mut command), brokers.cluster().logins.first().cloned())
}

#[test]
fn a_jaas_text_is_read_as_java_reads_it() {
    let jaas = r#"shaded.plain.PlainLoginModule required username=me password = "a\"; b" ;"#;
    let (outcome, login) = log_in(
        &format!("'properties.sasl.mechanism' = 'plain', 'properties.sasl.jaas.config' = '{jaas}'"),
        &[],
    );
    assert_eq!((outcome.lines(), login.unwrap().as_str()), (vec!["n", "7"], "\0me\0a\"; b"));
}

#[test]
fn a_token_is_asked_for_again_after_a_failure_and_then_kept() {
    let token = r#"{"access_token": "t.k.n", "expires_in": 3600}"#.to_owned();
    let (url, requests) = token_endpoint(vec![(503, String::new()), (200, token)]);
    let (outcome, login) = log_in(&oauth(&url), &[]);
    assert_eq!(outcome.lines(), ["n", "7"]);
    assert_eq!(login.unwrap(), "n,,\x01auth=Bearer t.k.n\x01logicalCluster=c\x01\x01");
    let [_, request] = &Vec::from_iter(requests.try_iter())[..] else { panic!("it did not ask twice") };
    assert!(
        request.contains(&format!("authorization: Basic {}", BASE64_STANDARD.encode("me:hush"))),
        "{request}"
    );
    assert!(
        request.starts_with("POST /token")
            && request.ends_with("\ngrant_type=client_credentials&scope=a%20b")
    );

    let refusal = r#"{"error": "invalid_client", "error_description": "hush is wrong"}"#.to_owned();
    let (outcome, _) = log_in(&oauth(&token_endpoint(vec![(401, refusal)]).0), &[]);
    outcome.assert_error(1, &["the token endpoint http://127.0.0.1", "401 invalid_client"]);
    assert!(!outcome.stderr.contains("hush"), "{}", outcome.stderr);
}

/// Checks a presigned request as AWS does. The names of the parameters are in lower case.
fn assert_signed(host: &str, parameters: &BTreeMap<String, String>) {
    use ring::hmac::{HMAC_SHA256, Key, sign};
    let sha256 = |text: &str| hex::encode(ring::digest::digest(&ring::digest::SHA256, text.as_bytes()));
    let (time, day) = (&parameters["x-amz-date"], &parameters["x-amz-date"][..8]);
    let request = format!(
        "GET\n/\nAction=kafka-cluster%3AConnect&X-Amz-Algorithm=AWS4-HMAC-SHA256\
         &X-Amz-Credential=KEY%2F{day}%2Feu-north-1%2Fkafka-cluster%2Faws4_request&X-Amz-Date={time}&X-Amz-Expires=900\
         &X-Amz-Security-Token=a%2Bb%3D&X-Amz-SignedHeaders=host\nhost:{host}\n\nhost\n{}",
        sha256("")
    );
    let text = format!(
        "AWS4-HMAC-SHA256\n{time}\n{day}/eu-north-1/kafka-cluster/aws4_request\n{}",
        sha256(&request)
    );
    let mut key = b"AWS4hush".to_vec();
    for part in [day, "eu-north-1", "kafka-cluster", "aws4_request", &text] {
        key = sign(&Key::new(HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec();
    }
    assert_eq!(parameters["x-amz-signature"], hex::encode(key));
    assert_eq!(
        [&parameters["action"], &parameters["x-amz-security-token"]],
        ["kafka-cluster:Connect", "a+b="]
    );
}

#[test]
fn msk_gets_a_signed_request_under_either_mechanism() {
    let keys = [
        ("AWS_ACCESS_KEY_ID", "KEY"),
        ("AWS_SECRET_ACCESS_KEY", "hush"),
        ("AWS_SESSION_TOKEN", "a+b="),
        ("AWS_REGION", "eu-north-1"),
    ];
    let own = "'properties.sasl.mechanism' = 'AWS_MSK_IAM', \
        'properties.sasl.jaas.config' = 'software.amazon.msk.auth.iam.IAMLoginModule required;', \
        'properties.sasl.client.callback.handler.class' = 'software.amazon.msk.auth.iam.IAMClientCallbackHandler'";
    let (outcome, login) = log_in(own, &keys);
    assert_eq!(outcome.lines(), ["n", "7"]);
    let payload: BTreeMap<String, String> = serde_json::from_str(&login.unwrap()).unwrap();
    assert_eq!([&payload["version"], &payload["host"]], ["2020_10_22", "127.0.0.1"]);
    assert_signed("127.0.0.1", &payload);

    let bearer = "'properties.sasl.mechanism' = 'OAUTHBEARER', \
        'properties.sasl.login.callback.handler.class' = 'software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler'";
    let login = log_in(bearer, &keys).1.unwrap();
    let token = login.strip_prefix("n,,\x01auth=Bearer ").unwrap().trim_end_matches('\x01');
    let url = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).unwrap()).unwrap();
    let pairs = url
        .strip_prefix("https://kafka.eu-north-1.amazonaws.com/?")
        .unwrap()
        .split('&')
        .flat_map(|pair| pair.split_once('='));
    let parameters = pairs
        .map(|(name, value)| (name.to_lowercase(), percent_decode_str(value).decode_utf8_lossy().into()));
    assert_signed("kafka.eu-north-1.amazonaws.com", &parameters.collect());

    log_in(own, &keys[3..]).0.assert_error(1, &["needs AWS_ACCESS_KEY_ID"]);
    log_in(&own.replace("required", "required awsRoleArn=r"), &keys)
        .0
        .assert_error(2, &["'awsRoleArn'", "not supported"]);
}

/// A table on the real broker's listener that asks for TLS, a client's certificate and a login.
fn secure(head: &str, topic: &str, [trust, key]: [&str; 2], login: &str) -> String {
    let options = format!(
        "'format' = 'csv', 'scan.startup.mode' = 'earliest-offset', 'properties.security.protocol' = 'SASL_SSL', {login}, \
         'properties.ssl.truststore.location' = '{}', 'properties.ssl.truststore.password' = 'trust-secret', \
         'properties.ssl.keystore.location' = '{}', 'properties.ssl.keystore.password' = 'broker-secret'",
        in_project("target/kafka").join(trust).display(),
        in_project("target/kafka").join(key).display()
    );
    table(&format!("127.0.0.1:{}", port() + 2), head, "kafka", topic, &options)
}

#[test]
#[ignore = "needs a broker"]
fn tls_and_sasl_take_the_java_clients_properties() {
    let topic = topic(1);
    broker().produce(&topic, numbers(0, 7..8));
    let script = |module: &str, mechanism: &str, stores| {
        let login = format!(
            "'scan.bounded.mode' = 'latest-offset', 'properties.sasl.mechanism' = '{mechanism}', \
             'properties.sasl.jaas.config' = '{module}LoginModule required username=\"tester\" password=\"tester-secret\";'"
        );
        secure("t (n INT)", &topic, stores, &login) + "SELECT n FROM t"
    };
    for (module, mechanism, stores) in [
        ("Plain", "PLAIN", ["trust.jks", "broker.p12"]),
        ("Scram", "SCRAM-SHA-256", ["trust.p12", "broker.jks"]),
        ("Scram", "SCRAM-SHA-512", ["trust.pem", "broker.pem"]),
    ] {
        assert_eq!(run(script(module, mechanism, stores)).lines(), ["n", "7"]);
        let refused = run(script(module, mechanism, stores).replace("tester-secret", "wrong-secret"));
        refused.assert_error(1, &["Authentication failed"]);
        assert!(!refused.stderr.contains("-secret"), "{}", refused.stderr);
    }
    let plain = |stores| script("Plain", "PLAIN", stores);
    for trust in ["trust.jks", "trust.p12"] {
        let wrong = plain([trust, "broker.p12"]).replace("trust-secret", "wrong");
        run(wrong).assert_error(2, &["the trust store", "its password is wrong"]);
    }
    run(plain(["trust.jks", "trust.pem"])).assert_error(2, &["the key store", "holds no private key"]);
    run(plain(["other.pem", "broker.p12"])).assert_error(1, &["TLS fails", "invalid peer certificate"]);
}

#[test]
#[ignore = "needs a broker"]
fn a_job_outlasts_its_tokens_and_its_logins() {
    let expiry = chrono::Utc::now().timestamp() + 3600;
    let [head, claims] = [r#"{"alg":"none"}"#.to_owned(), format!(r#"{{"sub":"me","exp":{expiry}}}"#)]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part));
    let (url, requests) =
        token_endpoint(vec![(200, format!(r#"{{"access_token": "{head}.{claims}.", "expires_in": 2}}"#))]);
    let (input, output, folder) = (topic(1), topic(1), Folder::new());
    let [from, to] = [("t (n INT)", &input), ("o (n INT)", &output)]
        .map(|(head, topic)| secure(head, topic, ["trust.jks", "broker.p12"], &oauth(&url)));
    let _job = Running::new(folder.command(&format!("{from} {to} INSERT INTO o SELECT n FROM t"), "run"));
    for n in 0..3 {
        // The broker ends each login after two seconds.
        std::thread::sleep(Duration::from_millis(if n == 0 { 0 } else { 2100 }));
        broker().produce(&input, numbers(0, n..n + 1));
        eventually(|| values(broker().consume(&output)) == Vec::from_iter(0..=n));
    }
    assert!(requests.try_iter().count() > 3);
}
