//! The digest in a text file's split offset, by which a job recognizes the content that it has read.
//!
//! The digest holds the CRC-32 of all content before the offset, and two flags. Unlike a stronger hash, a CRC
//! can be continued from its value, so an unchanged file need not be read again when a job resumes.

use std::io::{self, Read, Write};

use crc32fast::Hasher;

use crate::message::SplitOffset;

/// Set if the low 32 bits are the CRC.
const HAS_CRC: u64 = 1 << 32;
/// Set if the last record was accepted as complete although no line end followed it.
const UNTERMINATED: u64 = 1 << 33;

/// The digest of no content at all.
pub(super) const EMPTY: u64 = HAS_CRC;

/// The CRC of the content before the offset, if it was computed.
pub(super) fn crc(split_offset: SplitOffset) -> Option<u32> {
    (split_offset.digest & HAS_CRC != 0).then_some(split_offset.digest as u32)
}

pub(super) fn is_unterminated(split_offset: SplitOffset) -> bool {
    split_offset.digest & UNTERMINATED != 0
}

pub(super) fn mark_unterminated(split_offset: &mut SplitOffset) {
    split_offset.digest |= UNTERMINATED;
}

/// Moves an offset past `bytes`, and updates its line count and CRC. An offset without a CRC stays without.
pub(super) fn advance(split_offset: &mut SplitOffset, bytes: &[u8], line_end: u8) {
    split_offset.offset += bytes.len() as u64;
    split_offset.mark += memchr::memchr_iter(line_end, bytes).count() as u64;
    split_offset.digest = crc(*split_offset).map_or(0, |crc| {
        let mut hasher = Hasher::new_with_initial(crc);
        hasher.update(bytes);
        HAS_CRC | u64::from(hasher.finalize())
    });
}

/// Reads all of `content`, and returns the offset at its end.
pub(super) fn measure(mut content: impl Read, line_end: u8) -> io::Result<SplitOffset> {
    struct DigestWriter(SplitOffset, u8);

    impl Write for DigestWriter {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            advance(&mut self.0, bytes, self.1);
            if !matches!(bytes.last(), Some(b'\n' | b'\r')) {
                mark_unterminated(&mut self.0);
            }
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let mut measure = DigestWriter(SplitOffset { digest: EMPTY, ..SplitOffset::default() }, line_end);
    io::copy(&mut content, &mut measure).map(|_| measure.0)
}
