//! The functions that encode, decode and take apart URLs, and that convert IPv4 addresses to and from
//! numbers. They return NULL for malformed input.

use std::net::Ipv4Addr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::function::call::Builtin;
use crate::function::output::AppendText;
use crate::types::Kind;

/// The characters that HTML form encoding escapes. A space is not among them, because it becomes a plus sign.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'*').remove(b' ');

pub(super) const ALL: &[Builtin] = &[
    ("URL_ENCODE", |c| {
        c.or_null().returns(
            Kind::STRING,
            rows!(|text: &str; out| {
                let bytes = utf8_percent_encode(text, ESCAPED).flat_map(str::bytes);
                out.extend(bytes.map(|byte| if byte == b' ' { b'+' } else { byte }))
            }),
        )
    }),
    ("URL_DECODE", |c| c.or_null().returns(Kind::STRING, rows!(|text: &str; out| decode(out, text)))),
    ("PARSE_URL", |c| match c.args.len() {
        2 => c.or_null().returns(Kind::STRING, rows!(|url: &str, name: &str| part(url, name))),
        _ => c.or_null().returns(
            Kind::STRING,
            rows!(|url: &str, name: &str, key: &str| {
                let query = part(url, name).filter(|_| name == "QUERY")?;
                query.split('&').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
            }),
        ),
    }),
    ("INET_ATON", |c| c.or_null().returns(Kind::BigInt, rows!(|text: &str| address(text)))),
    ("INET_NTOA", |c| {
        c.or_null().returns(
            Kind::STRING,
            rows!(|bits: i64; out| write!(out, "{}", Ipv4Addr::from_bits(bits.try_into().ok()?))),
        )
    }),
];

fn decode(out: &mut Vec<u8>, text: &str) -> Option<()> {
    let (start, mut bytes) = (out.len(), text.bytes());
    while let Some(byte) = bytes.next() {
        let mut digit = || char::from(bytes.next()?).to_digit(16);
        out.push(match byte {
            b'%' => (digit()? * 16 + digit()?) as u8,
            b'+' => b' ',
            _ => byte,
        });
    }
    if str::from_utf8(&out[start..]).is_err() {
        let broken = out.split_off(start);
        out.put(&String::from_utf8_lossy(&broken));
    }
    Some(())
}

/// Returns the part of a URL that `name` selects. Like `java.net.URL`, it decodes nothing and accepts only a
/// few protocols.
fn part<'a>(url: &'a str, name: &str) -> Option<&'a str> {
    let cut = |text: &'a str, mark| {
        text.split_once(mark).map_or((text, None), |(before, after)| (before, Some(after)))
    };
    let (protocol, rest) = url.trim_matches(|c| c <= ' ').split_once(':')?;
    let protocol = ["http", "https", "ftp", "file", "jar", "mailto"]
        .into_iter()
        .find(|known| known.eq_ignore_ascii_case(protocol))?;
    let (rest, fragment) = cut(rest, '#');
    let (authority, file) = match rest
        .strip_prefix("//")
        .map(|rest| rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len())))
    {
        Some((authority, file)) => (Some(authority), file),
        None => (None, rest),
    };
    let (user, server) = authority
        .and_then(|text| text.split_once('@'))
        .map_or((None, authority.unwrap_or("")), |(user, server)| (Some(user), server));
    let (host, port) = server.rsplit_once(':').filter(|_| !server.ends_with(']')).unwrap_or((server, ""));
    match name {
        _ if !port.is_empty() && port.parse::<u32>().is_err() => None,
        "PROTOCOL" => Some(protocol),
        "AUTHORITY" => authority,
        "USERINFO" => user,
        "HOST" => Some(host),
        "FILE" => Some(file),
        "PATH" => Some(cut(file, '?').0),
        "QUERY" => cut(file, '?').1,
        "REF" => fragment,
        _ => None,
    }
}

/// Parses an IPv4 address into a number. In a short form such as `127.1`, the last number is the last byte.
fn address(text: &str) -> Option<i64> {
    let byte = |part: &str| part.parse::<u8>().ok().filter(|_| !part.starts_with('+')).map(i64::from);
    let mut parts = text.split('.');
    let (last, mut shifts) = (byte(parts.next_back()?)?, [24, 16, 8].into_iter());
    parts.try_fold(last, |address, part| Some(address | byte(part)? << shifts.next()?))
}
