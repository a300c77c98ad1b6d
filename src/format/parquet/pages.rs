//! Checks the page headers of a column chunk before the library reads it. The library allocates whatever size
//! a header asks for, so a damaged one could exhaust the memory.

use super::thrift::walk;
use crate::format::binary::read_long;

/// Some writers understate a column's size, so a page of up to this size is always accepted.
const ALWAYS_ALLOWED_SIZE: i64 = 16 << 20;

/// Whether every page header in `chunk` is well-formed and claims a believable size. `size` is the
/// uncompressed size of the whole chunk, according to the footer.
pub(super) fn are_plausible(mut chunk: &[u8], size: i64) -> bool {
    while !chunk.is_empty() {
        let (mut inflated, mut stored, mut entries) = (0, -1, 0);
        let header = walk(&mut chunk, &mut |path, _, _, mut value| {
            let field = match path {
                [2] => &mut inflated,
                [3] => &mut stored,
                [7, 1] => &mut entries,
                _ => return,
            };
            *field = read_long(&mut value).unwrap_or(-1);
        });
        match header.and_then(|()| chunk.get(usize::try_from(stored).ok()?..)) {
            Some(rest) if inflated <= size.max(ALWAYS_ALLOWED_SIZE) && entries <= inflated.max(2) => {
                chunk = rest
            }
            _ => return false,
        }
    }
    true
}

/// Whether a column chunk looks encrypted. Each header and page is then preceded by its length, in four
/// bytes.
pub(super) fn are_encrypted(mut chunk: &[u8]) -> bool {
    while let Some((length, rest)) = chunk.split_first_chunk() {
        // Each holds at least the 12 bytes of its nonce.
        match u32::from_le_bytes(*length) as usize {
            length @ 12.. if length <= rest.len() => chunk = &rest[length..],
            _ => return false,
        }
    }
    chunk.is_empty()
}
