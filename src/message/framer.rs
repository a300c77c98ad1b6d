//! What a reader needs of a text format: how a file is written, and where its records end.

use super::SplitInfo;
use crate::error::Result;

/// Finds record boundaries in one split's bytes, and decodes none of them: it runs in the reader.
pub(crate) trait Framer: Send {
    /// Whether the bytes are text, so that their first few can tell a compression or an encoding.
    fn is_text(&self) -> bool {
        true
    }

    /// Fills in `split.detected` from the `head` of the file, and says where its first record starts.
    ///
    /// It is called first, also when a job resumes further on. `None` asks for a longer head, and is
    /// no answer to the `last` one.
    fn detect_layout(&mut self, _head: &[u8], _last: bool, _split: &mut SplitInfo) -> Result<Option<usize>> {
        Ok(Some(0))
    }

    /// The length of the longest prefix that holds only whole records, or 0 if there is none.
    ///
    /// `bytes` starts at a record boundary. After a 0 it is called with the same bytes and more.
    fn cut(&mut self, bytes: &[u8]) -> usize;

    /// Whether `line` is a whole record though it has no line end, because nothing could continue it.
    fn is_whole(&self, _line: &[u8]) -> bool {
        false
    }

    /// Takes the place of `cut` at the end of the file. A decoder cannot tell the last batch from the
    /// others, so if the file stops too soon, what shows that is appended.
    fn finish(&mut self, _bytes: &mut Vec<u8>) {}
}
