//! Enough of Thrift's compact protocol to inspect Parquet's page headers and footers before the library reads
//! them. It walks over the fields without knowing their schema.

use crate::format::binary::{read_long, read_unsigned};

pub(super) const I32: u8 = 5;
const STRUCT: u8 = 12;
/// Nothing in Parquet is nested deeper.
const MAX_DEPTH: u8 = 10;

/// A callback for each field. It gets the path of field ids that leads to the field, the field's type, the
/// bytes from its header on, and the bytes from its value on.
pub(super) type ThriftVisitor<'a> = &'a mut dyn FnMut(&[i64], u8, &[u8], &[u8]);

/// Consumes one struct, and calls `visit` for each field at any depth. Returns `None` if it is malformed.
pub(super) fn walk(bytes: &mut &[u8], visit: ThriftVisitor) -> Option<()> {
    value(bytes, STRUCT, &mut Vec::new(), MAX_DEPTH, visit)
}

fn value(bytes: &mut &[u8], kind: u8, path: &mut Vec<i64>, depth: u8, visit: ThriftVisitor) -> Option<()> {
    let depth = depth.checked_sub(1)?;
    match kind {
        1..=3 => bytes.split_off(..1).map(drop),
        4..=6 => read_unsigned(bytes).ok().map(drop),
        7 => bytes.split_off(..8).map(drop),
        8 => {
            let length = read_unsigned(bytes).ok()?;
            bytes.split_off(..length as usize).map(drop)
        }
        9 | 10 => {
            let head = *bytes.split_off_first()?;
            let count = if head >> 4 == 15 { read_unsigned(bytes).ok()? } else { (head >> 4).into() };
            (0..count).try_for_each(|_| value(bytes, head & 15, path, depth, visit))
        }
        STRUCT => {
            let (mut id, mut start) = (0i64, *bytes);
            while let head @ 1.. = *bytes.split_off_first()? {
                id = if head < 16 { read_long(bytes).ok()? } else { id.wrapping_add((head >> 4).into()) };
                path.push(id);
                visit(path, head & 15, start, bytes);
                // A boolean field has its value in its header.
                if !matches!(head & 15, 1 | 2) {
                    value(bytes, head & 15, path, depth, visit)?;
                }
                path.pop();
                start = *bytes;
            }
            Some(())
        }
        _ => None,
    }
}
