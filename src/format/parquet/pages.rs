//! Checks the sizes in a column's page headers, for the library allocates whatever they ask for.

use super::thrift::walk;
use crate::format::binary::read_long;

/// Some writers understate a column's size, so a page this small is always believed.
const HARMLESS: i64 = 16 << 20;

/// `size` is what the footer says that all of the column's pages hold.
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
            Some(rest) if inflated <= size.max(HARMLESS) && entries <= inflated.max(2) => chunk = rest,
            _ => return false,
        }
    }
    true
}

/// Whether a column is encrypted. Each of its headers and pages then follows its length, in four bytes.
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
