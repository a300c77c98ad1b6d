//! Reads the blocks of a run, and checks each before it is used.

use std::ops::Range;

use super::Run;
use super::run::CHUNK_BYTES;
use crate::error::Result;

/// Skipping up to this many bytes costs less than a system call.
const SMALL_GAP: u64 = 8 << 10;

/// Holds the blocks that were last read. While they are asked for in order, it reads further and further ahead.
#[derive(Default)]
pub(super) struct BlockReader {
    blocks: Range<usize>,
    bytes: Vec<u8>,
    /// The block that was last checked, and where its entries are in `bytes`.
    checked: Option<(usize, Range<usize>)>,
}

impl BlockReader {
    /// Returns the entries of a block.
    #[inline]
    pub fn read(&mut self, run: &Run, block: usize) -> Result<&[u8]> {
        if self.checked.as_ref().is_none_or(|(checked, _)| *checked != block) {
            self.checked = None;
            if !self.blocks.contains(&block) {
                self.fill(run, block)?;
            }
            let [first, start, end] = [self.blocks.start, block, block + 1].map(|it| run.index.start(it));
            let (start, end) = ((start - first) as usize, (end - first) as usize);
            self.checked = Some((block, start..start + run.check(&self.bytes[start..end])?.len()));
        }
        Ok(self.entries())
    }

    /// The block that was last read, or else the first.
    pub fn position(&self) -> usize {
        self.checked.as_ref().map_or(0, |(block, _)| *block)
    }

    /// What [`Self::read`] has last returned.
    #[inline]
    pub fn entries(&self) -> &[u8] {
        self.checked.as_ref().map_or(&[], |(_, entries)| &self.bytes[entries.clone()])
    }

    fn fill(&mut self, run: &Run, block: usize) -> Result<()> {
        let (index, last) = (&run.index, std::mem::take(&mut self.blocks));
        let start = index.start(block);
        let follows = start.checked_sub(index.start(last.end)).is_some_and(|gap| gap <= SMALL_GAP);
        let limit = start + if follows { (4 * self.bytes.len()).min(CHUNK_BYTES) as u64 } else { 0 };
        let end = block + 1 + index.ends[block + 1..].iter().take_while(|&&end| end <= limit).count();
        self.bytes.clear();
        run.append(start..index.start(end), &mut self.bytes)?;
        self.blocks = block..end;
        Ok(())
    }

    pub fn size(&self) -> usize {
        self.bytes.capacity()
    }
}
