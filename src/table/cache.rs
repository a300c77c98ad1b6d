//! The cache of a lookup join, which the option `lookup.cache` turns on.
//!
//! [`CachedLookup`] wraps a connector's lookup, and passes on only the keys that it has no fresh rows for.
//! Each task has its own cache, which is not part of any checkpoint.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::UInt32Array;
use futures::future::BoxFuture;
use lru::LruCache;

use super::lookup_response::{find_some, key_indices};
use crate::config::{OptionReader, choose};
use crate::error::{Error, Result};
use crate::message::{Batch, Lookup};
use crate::state::RowCodec;
use crate::types::Field;

/// About how many bytes an entry takes besides its key and its rows.
const OVERHEAD: usize = 160;

/// The limits of a cache, from the table's options.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct CachePolicy {
    /// The most rows to keep. A key without rows counts as one row.
    max_rows: Option<u64>,
    after_write: Option<Duration>,
    after_access: Option<Duration>,
    /// Whether to remember that a key has no rows.
    misses: bool,
}

impl CachePolicy {
    /// Reads Flink's cache options, including those from before Flink 1.16. Returns `None` if there is no
    /// cache.
    pub fn new(options: &mut OptionReader) -> Result<Option<Self>> {
        let kinds = [("NONE", false), ("PARTIAL", true)];
        let partial = options.get_with("lookup.cache", |text| match text.eq_ignore_ascii_case("FULL") {
            true => Err(Error::unsupported("the cache 'FULL'").hint("use 'PARTIAL'")),
            false => choose("cache", text, &kinds),
        })?;
        // Flink's code and its manual give this option different names.
        let misses = options.get("lookup.partial-cache.cache-missing-key")?;
        let new = Self {
            max_rows: options.get("lookup.partial-cache.max-rows")?,
            after_write: options.get("lookup.partial-cache.expire-after-write")?,
            after_access: options.get("lookup.partial-cache.expire-after-access")?,
            misses: misses.or(options.get("lookup.partial-cache.caching-missing-key")?).unwrap_or(true),
        };
        let (max_rows, ttl) =
            (options.get::<i64>("lookup.cache.max-rows")?, options.get("lookup.cache.ttl")?);
        let misses = options.get("lookup.cache.caching-missing-key")?.unwrap_or(true);
        if max_rows.is_some() != ttl.is_some() {
            return Err(Error::invalid("'lookup.cache.max-rows' and 'lookup.cache.ttl' need each other"));
        }
        if partial != Some(true) {
            let old =
                |rows| Self { max_rows: Some(rows as u64), after_write: ttl, after_access: None, misses };
            return Ok(max_rows.filter(|&rows| rows > 0).map(old));
        }
        if new.max_rows.is_none() && new.after_write.is_none() && new.after_access.is_none() {
            return Err(Error::invalid("the cache has no limit").hint(
                "set 'lookup.partial-cache.max-rows', 'lookup.partial-cache.expire-after-write' or \
                 'lookup.partial-cache.expire-after-access'",
            ));
        }
        Ok(Some(new))
    }

    fn has_expired(&self, entry: &CacheEntry, now: Instant) -> bool {
        let is_over = |life: Option<Duration>, since: Instant| life.is_some_and(|life| now - since >= life);
        is_over(self.after_write, entry.written) || is_over(self.after_access, entry.read)
    }
}

pub(super) struct CachedLookup {
    inner: Box<dyn Lookup>,
    key_codec: RowCodec,
    row_codec: RowCodec,
    cache: LookupCache,
}

/// Encoded rows by their encoded key. The least recently used key is evicted first.
struct LookupCache {
    policy: CachePolicy,
    entries: LruCache<Box<[u8]>, CacheEntry>,
    rows: u64,
    bytes: usize,
}

struct CacheEntry {
    rows: Vec<Box<[u8]>>,
    written: Instant,
    read: Instant,
}

impl CacheEntry {
    /// The rows and the bytes that the entry counts as.
    fn weight(&self, key: &[u8]) -> (u64, usize) {
        let bytes: usize = self.rows.iter().map(|row| row.len() + size_of_val(row)).sum();
        (self.rows.len().max(1) as u64, OVERHEAD + key.len() + bytes)
    }
}

impl LookupCache {
    fn new(policy: CachePolicy) -> Self {
        Self { policy, entries: LruCache::unbounded(), rows: 0, bytes: 0 }
    }

    /// Whether the cache has an entry for the key that has not expired. If so, the entry is marked as used.
    fn touch(&mut self, key: &[u8], now: Instant) -> bool {
        let Some(entry) = self.entries.peek_mut(key).filter(|entry| !self.policy.has_expired(entry, now))
        else {
            return false;
        };
        entry.read = now;
        self.entries.promote(key);
        true
    }

    fn rows_of(&self, key: &[u8]) -> &[Box<[u8]>] {
        self.entries.peek(key).map_or(&[], |entry| &entry.rows)
    }

    /// Takes an entry that has been removed out of the totals.
    fn subtract(&mut self, (key, entry): (Box<[u8]>, CacheEntry)) {
        let (rows, bytes) = entry.weight(&key);
        (self.rows, self.bytes) = (self.rows - rows, self.bytes - bytes);
    }

    fn insert(&mut self, key: &[u8], rows: Vec<Box<[u8]>>, now: Instant) {
        if let Some(old) = self.entries.pop_entry(key) {
            self.subtract(old);
        }
        if self.policy.misses || !rows.is_empty() {
            let entry = CacheEntry { rows, written: now, read: now };
            let (rows, bytes) = entry.weight(key);
            (self.rows, self.bytes) = (self.rows + rows, self.bytes + bytes);
            self.entries.put(key.into(), entry);
        }
        // The limit counts rows, not keys, so it cannot be the capacity of `entries`.
        while let Some((_, oldest)) = self.entries.peek_lru()
            && (self.policy.max_rows.is_some_and(|most| self.rows > most)
                || self.policy.has_expired(oldest, now))
            && let Some(evicted) = self.entries.pop_lru()
        {
            self.subtract(evicted);
        }
    }
}

impl CachedLookup {
    pub fn new(
        inner: Box<dyn Lookup>,
        policy: CachePolicy,
        keys: &[Field],
        fields: &[Field],
    ) -> Result<Self> {
        let codec = |fields: &[Field]| RowCodec::new(fields.iter().map(|field| field.ty.arrow()));
        Ok(Self {
            inner,
            key_codec: codec(keys)?,
            row_codec: codec(fields)?,
            cache: LookupCache::new(policy),
        })
    }
}

impl Lookup for CachedLookup {
    fn find(&mut self, keys: Batch) -> BoxFuture<'_, Result<Batch>> {
        Box::pin(async move {
            let (encoded, now) = (self.key_codec.encode(&keys.columns)?, Instant::now());
            let key = |index: u32| encoded.row(index as usize);
            let (hits, misses): (Vec<u32>, Vec<u32>) =
                (0..keys.len as u32).partition(|&index| self.cache.touch(key(index), now));
            let rows = |&index: &u32| self.cache.rows_of(key(index)).iter().map(move |row| (index, &**row));
            let (indices, rows): (Vec<u32>, Vec<&[u8]>) = hits.iter().flat_map(rows).unzip();
            let (len, mut columns) = (rows.len(), self.row_codec.decode(rows)?);
            columns.push(Arc::new(UInt32Array::from(indices)));
            let known = Batch::new(columns, len);
            if misses.is_empty() && !hits.is_empty() {
                return Ok(known);
            }

            let found = find_some(self.inner.as_mut(), &keys, &misses).await?;
            let rows = self.row_codec.encode(&found.columns[..found.columns.len() - 1])?;
            let (mut by_key, now) = (vec![Vec::new(); keys.len], Instant::now());
            for (row, &index) in key_indices(&found).iter().enumerate() {
                by_key[index as usize].push(rows.row(row).into());
            }
            for index in misses {
                self.cache.insert(key(index), std::mem::take(&mut by_key[index as usize]), now);
            }
            Batch::concat(&[known, found])
        })
    }

    fn size(&self) -> usize {
        self.cache.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNLIMITED: CachePolicy =
        CachePolicy { max_rows: None, after_write: None, after_access: None, misses: true };

    fn rows(count: usize) -> Vec<Box<[u8]>> {
        vec![Box::default(); count]
    }

    #[test]
    fn the_least_recently_used_keys_make_room() {
        let (mut cache, now) =
            (LookupCache::new(CachePolicy { max_rows: Some(4), ..UNLIMITED }), Instant::now());
        for (key, count) in [(b"a", 1), (b"b", 2), (b"c", 0)] {
            cache.insert(key, rows(count), now);
        }
        assert!(cache.touch(b"a", now));
        cache.insert(b"d", rows(2), now);
        assert_eq!([b"a", b"b", b"c", b"d"].map(|key| cache.touch(key, now)), [true, false, true, true]);
        cache.insert(b"e", rows(5), now);
        assert_eq!((cache.entries.len(), cache.rows, cache.bytes), (0, 0, 0));
    }

    #[test]
    fn use_extends_a_life_only_up_to_its_end_after_the_write() {
        let (start, life) = (Instant::now(), |seconds| Some(Duration::from_secs(seconds)));
        let at = |second| start + Duration::from_secs(second);
        let mut cache = LookupCache::new(CachePolicy {
            after_write: life(5),
            after_access: life(3),
            misses: false,
            ..UNLIMITED
        });
        for (key, count) in [(b"a", 1), (b"b", 1), (b"c", 0)] {
            cache.insert(key, rows(count), start);
        }
        let uses = [(b"c", 0), (b"a", 2), (b"b", 3), (b"a", 4), (b"a", 5)];
        assert_eq!(uses.map(|(key, second)| cache.touch(key, at(second))), [false, true, false, true, false]);
        cache.insert(b"d", rows(1), at(5));
        assert_eq!(cache.entries.len(), 1);
    }
}
