//! Encodes pages as the body of a request or a reply.
//!
//! A body is a length of eight bytes, that many bytes of postcard, and then the [bulk](ExchangePage::bulk) of
//! each page, end to end. The bulk is most of what a scan shuffles, so it is not copied in encoding or in
//! decoding.

use std::mem;

use bytes::{Buf, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::Xxh3;

use crate::error::{Error, Result};
use crate::exchange::{ExchangePage, PageReply};

/// A page that can cross the network.
pub(crate) trait WirePage: ExchangePage + Serialize + DeserializeOwned {}

impl<P: ExchangePage + Serialize + DeserializeOwned> WirePage for P {}

/// The checksum of a body. It also covers the request's path, so that the reply to another request is never
/// mistaken for this one's.
pub(super) fn checksum(path: &str, body: &[Bytes]) -> String {
    let mut hash = Xxh3::new();
    hash.update(path.as_bytes());
    body.iter().for_each(|piece| hash.update(piece));
    format!("{:016x}", hash.digest())
}

pub(super) fn pack(value: &impl Serialize) -> Result<Bytes> {
    postcard::to_extend(value, Vec::new()).map(Bytes::from).map_err(Error::internal)
}

pub(super) fn unpack<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|_| malformed())
}

fn malformed() -> Error {
    Error::failed("the pages are malformed")
}

/// Encodes a reply's body. It is returned in pieces, so that the bulk is not copied.
pub(crate) fn encode<P: WirePage>(PageReply { mut pages, complete, .. }: PageReply<P>) -> Result<Vec<Bytes>> {
    let bulk: Vec<Bytes> = pages.iter_mut().filter_map(P::bulk).map(mem::take).collect();
    let head = pack(&(complete, pages, Vec::from_iter(bulk.iter().map(Bytes::len))))?;
    Ok([Bytes::copy_from_slice(&(head.len() as u64).to_le_bytes()), head].into_iter().chain(bulk).collect())
}

/// Decodes a body whose first page has the given `token`.
pub(crate) fn decode<P: WirePage>(token: u64, mut body: Bytes) -> Result<PageReply<P>> {
    let length = body.try_get_u64_le().map_err(|_| malformed())?;
    let mut next = |length: u64| {
        (length <= body.len() as u64).then(|| body.split_to(length as usize)).ok_or_else(malformed)
    };
    let (complete, mut pages, lengths): (bool, Vec<P>, Vec<u64>) = unpack(&next(length)?)?;
    for (bulk, length) in pages.iter_mut().filter_map(P::bulk).zip(lengths) {
        *bulk = next(length)?;
    }
    Ok(PageReply { next_token: token.saturating_add(pages.len() as u64), pages, complete })
}
