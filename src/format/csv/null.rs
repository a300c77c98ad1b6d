//! Decides which CSV cells stand for NULL: those that equal `csv.null-literal`, and `\N` if the escape
//! character is a backslash.

use super::Csv;
use crate::text::trim;

impl Csv {
    /// Whether a cell is the null literal. `written` is the cell with its quotes and escapes, which
    /// tell the NULL `\N` from the text `\\N`.
    #[inline(always)]
    pub(super) fn is_null_literal(&self, cell: &[u8], written: &[u8]) -> bool {
        match self.escape {
            None => self.spells_null(cell),
            Some(escape) => {
                self.is_escaped_null(written) || (self.spells_null(cell) && !cell.contains(&escape))
            }
        }
    }

    /// Whether `text` is exactly the null literal.
    #[inline(always)]
    pub(super) fn spells_null(&self, text: &[u8]) -> bool {
        self.null_literal.as_ref().is_some_and(|null| null.as_bytes() == text)
    }

    /// Whether a cell, or a part of one, is a NULL that is written with the escape character. Where
    /// that is a backslash, `\N` is one, as in the exports of MySQL and PostgreSQL.
    pub(super) fn is_escaped_null(&self, written: &[u8]) -> bool {
        let Some(escape) = self.escape.filter(|escape| written.contains(escape)) else { return false };
        let bare = self.without_quotes(written);
        (escape == b'\\' && bare == br"\N") || self.spells_null(bare)
    }

    /// Returns a cell as it was written, without the padding and the quotes around it.
    pub(super) fn without_quotes<'a>(&self, written: &'a [u8]) -> &'a [u8] {
        match if self.trim_spaces { trim(written) } else { written } {
            [open, inner @ .., close] if open == close && Some(*open) == self.quote => inner,
            bare => bare,
        }
    }
}
