//! The part of a run that is held in memory: where its blocks are, and a filter of its keys.

use xxhash_rust::xxh3::Xxh3;

use crate::error::Result;

/// The bits that the filter has for each key. About one lookup in seventy then reads a block in vain.
const FILTER_BITS: usize = 12;

/// What a block has in place of its earliest due time, if none of its entries has one.
pub(super) const NEVER_DUE: i64 = i64::MAX;

#[derive(Default)]
pub(super) struct RunIndex {
    /// For each block: the hash of its first key, where it ends, and the earliest time at which one of its
    /// entries is due.
    pub first_hashes: Vec<u64>,
    pub ends: Vec<u64>,
    pub dues: Vec<i64>,
    /// A Bloom filter in which all bits of a key are in one word, so that a test reads memory once.
    filter: Vec<u64>,
    pub entries: u64,
}

/// What a hash has in the filter of any run.
#[derive(Clone, Copy)]
pub(super) struct FilterProbe {
    place: u32,
    bits: u64,
}

impl FilterProbe {
    /// The hash is mixed first, since its high bits are alike within a task, and its low bits among pages.
    #[inline]
    pub fn new(hash: u64) -> Self {
        let mixed = hash.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self {
            place: mixed as u32,
            bits: (0..5).fold(0, |bits, nth| bits | 1 << ((mixed >> (58 - 6 * nth)) & 63)),
        }
    }

    #[inline]
    fn word(self, filter: &[u64]) -> usize {
        ((u64::from(self.place) * filter.len() as u64) >> 32) as usize
    }
}

impl RunIndex {
    /// The length of the numbers that end an index.
    pub const TRAILER: u64 = 32;

    /// Starts the index of a run that will have at most this many entries.
    pub fn new(entries: usize) -> Self {
        Self { filter: vec![0; (entries * FILTER_BITS).div_ceil(64).max(1)], ..Self::default() }
    }

    /// Adds hashes to the filter. Many at once let the processor wait for their words together.
    pub fn add(&mut self, hashes: &[u64]) {
        for probe in hashes.iter().copied().map(FilterProbe::new) {
            let word = probe.word(&self.filter);
            self.filter[word] |= probe.bits;
        }
        self.entries += hashes.len() as u64;
    }

    #[inline]
    pub fn may_contain(&self, probe: FilterProbe) -> bool {
        self.filter[probe.word(&self.filter)] & probe.bits == probe.bits
    }

    /// The first block that can have this hash or a greater one.
    pub fn block_of(&self, hash: u64) -> usize {
        self.first_hashes.partition_point(|&first| first <= hash).saturating_sub(1)
    }

    /// Like [`Self::block_of`], and faster if the answer is the block `near` or one of the next few.
    #[inline]
    pub fn block_near(&self, near: usize, hash: u64) -> usize {
        match self.first_hashes[near..].first_chunk::<8>() {
            Some(firsts @ [first, .., last]) if (first..last).contains(&&hash) => {
                near + firsts[1..].iter().filter(|&&first| first <= hash).count()
            }
            _ => self.block_of(hash),
        }
    }

    pub fn start(&self, block: usize) -> u64 {
        block.checked_sub(1).map_or(0, |before| self.ends[before])
    }

    pub fn size(&self) -> usize {
        8 * (3 * self.ends.len() + self.filter.len())
    }

    /// The size of an index with this many entries and blocks.
    pub fn size_for(entries: usize, blocks: usize) -> usize {
        24 * blocks + entries * FILTER_BITS / 8
    }

    /// Passes the bytes to `write` word by word, so that no copy of a large index is needed.
    pub fn encode(&self, mut write: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let counts = [self.ends.len() as u64, self.filter.len() as u64, self.entries];
        let dues = self.dues.iter().map(|&due| due as u64);
        let blocks = self.first_hashes.iter().chain(&self.ends).copied().chain(dues);
        let mut checksum = Xxh3::new();
        for word in blocks.chain(self.filter.iter().copied()).chain(counts) {
            checksum.update(&word.to_le_bytes());
            write(&word.to_le_bytes())?;
        }
        write(&checksum.digest().to_le_bytes())
    }

    /// The length of the whole index that ends with this trailer.
    pub fn encoded_len(trailer: &[u8]) -> Option<u64> {
        let &[blocks, filter, ..] = &words(trailer.as_chunks().0)[..] else { return None };
        blocks.checked_mul(3)?.checked_add(filter)?.checked_mul(8)?.checked_add(Self::TRAILER)
    }

    /// Returns `None` if the checksum is wrong.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (mut rest, counts) = super::verified(bytes)?.as_chunks().0.split_last_chunk()?;
        let [blocks, _, entries] = counts.map(u64::from_le_bytes);
        let mut column = || rest.split_off(..blocks as usize).map(words);
        let (first_hashes, ends, dues) = (column()?, column()?, column()?);
        let dues = dues.into_iter().map(|due| due as i64).collect();
        Some(Self { first_hashes, ends, dues, filter: words(rest), entries })
    }
}

fn words(bytes: &[[u8; 8]]) -> Vec<u64> {
    bytes.iter().map(|&word| u64::from_le_bytes(word)).collect()
}
