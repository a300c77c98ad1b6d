//! [`Framer`], through which a reader cuts a text file into raw batches without knowing its format.

use super::SplitInfo;
use crate::error::Result;

/// Finds the record boundaries in one split's bytes.
///
/// A text format implements it, and the connector that reads the bytes calls it. It runs before the scan
/// shuffle, where one task handles the whole split, so it must be fast and decodes no records.
pub(crate) trait Framer: Send {
    /// Whether the bytes are text, so that their first few can tell a compression or an encoding.
    fn is_text(&self) -> bool {
        true
    }

    /// Fills in `split.detected` from the `head` of the file, and returns the offset of the first record.
    ///
    /// It is called before the other methods that take bytes, even when a job resumes further on in the file.
    /// It returns `None` to ask for a longer head, which it must not do if `last` is set.
    fn detect_layout(&mut self, _head: &[u8], _last: bool, _split: &mut SplitInfo) -> Result<Option<usize>> {
        Ok(Some(0))
    }

    /// Returns the length of the longest prefix that holds only whole records, or 0 if there is none.
    ///
    /// `bytes` starts at a record boundary. After a result of 0, the next call has the same bytes and more.
    fn cut(&mut self, bytes: &[u8]) -> usize;

    /// Whether `line` is a whole record though it has no line end, because nothing could continue it.
    fn is_whole(&self, _line: &[u8]) -> bool {
        false
    }

    /// Called in place of `cut` at the end of the file. A decoder cannot tell the last batch from the others,
    /// so if the file is truncated, this appends bytes that show the decoder so.
    fn finish(&mut self, _bytes: &mut Vec<u8>) {}
}
