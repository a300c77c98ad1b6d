//! Lets an S3 listing contain any key.
//!
//! `object_store` fails a whole listing if one key is not a normalized path, such as `logs//a.csv`. So this
//! HTTP layer percent-encodes each key of a listing into one plain name before the library sees it, and the
//! bucket decodes it afterwards.

use std::sync::LazyLock;

use futures::future::BoxFuture;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use object_store::path::Path as Key;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use regex::{Captures, Regex};

/// Creates HTTP clients that percent-encode the keys in listing responses.
#[derive(Debug)]
pub(super) struct EncodingConnector;

impl HttpConnector for EncodingConnector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(EncodingService(ReqwestConnector::default().connect(options)?)))
    }
}

#[derive(Debug)]
struct EncodingService(HttpClient);

impl HttpService for EncodingService {
    fn call<'a, 'b>(&'a self, request: HttpRequest) -> BoxFuture<'b, Result<HttpResponse, HttpError>>
    where
        'a: 'b,
        Self: 'b,
    {
        static KEY: LazyLock<Regex> =
            LazyLock::new(|| Regex::new("(<Key>|<Prefix>)([^<]*)").expect("the pattern is valid"));
        Box::pin(async move {
            let query = request.uri().query().unwrap_or_default();
            let is_listing = query.split('&').any(|pair| pair == "list-type=2");
            let response = self.0.execute(request).await?;
            if !is_listing || !response.status().is_success() {
                return Ok(response);
            }
            let (head, body) = response.into_parts();
            let encode = |key: &Captures| {
                format!("{}{}", &key[1], utf8_percent_encode(&unescape(&key[2]), NON_ALPHANUMERIC))
            };
            let body = KEY.replace_all(&String::from_utf8_lossy(&body.bytes().await?), encode).into_owned();
            Ok(HttpResponse::from_parts(head, body.into()))
        })
    }
}

/// Recovers the real key from one that `object_store` has listed.
pub(super) fn decode(listed: &Key) -> String {
    percent_decode_str(listed.as_ref()).decode_utf8_lossy().into_owned()
}

/// Replaces the entities and character references in XML text.
pub(super) fn unescape(text: &str) -> String {
    static ENTITY: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"&(#?\w+);").expect("the pattern is valid"));
    let character = |name: &str| match name {
        "amp" => Some('&'),
        "lt" => Some('<'),
        "gt" => Some('>'),
        "quot" => Some('"'),
        "apos" => Some('\''),
        _ if let Some(hex) = name.strip_prefix("#x") => char::from_u32(u32::from_str_radix(hex, 16).ok()?),
        _ => char::from_u32(name.strip_prefix('#')?.parse().ok()?),
    };
    let replace =
        |entity: &Captures| character(&entity[1]).map_or_else(|| entity[0].to_owned(), String::from);
    ENTITY.replace_all(text, replace).into_owned()
}
