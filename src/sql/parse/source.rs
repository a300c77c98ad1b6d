//! Keeps the original text of a view's query, a computed column or a watermark next to its syntax tree, so
//! that `SHOW CREATE` and `DESCRIBE` can print it as it was written.

use std::cell::Cell;
use std::ops::Deref;
use std::sync::Arc;

use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Location;

use crate::error::Result;

/// A syntax tree, and the text that it was parsed from. It dereferences to the tree.
pub(in crate::sql) struct WithText<T> {
    pub tree: T,
    pub text: String,
}

impl<T> Deref for WithText<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.tree
    }
}

/// A cursor in the text that is being parsed. It only moves forward, so parts must be read in order.
pub(super) struct SourceText<'t> {
    rest: Cell<(&'t str, Location)>,
}

impl<'t> SourceText<'t> {
    pub fn new(text: &'t str, origin: Location) -> Self {
        Self { rest: Cell::new((text.strip_prefix('\u{feff}').unwrap_or(text), origin)) }
    }

    /// Parses a part of a statement with `read`, and returns it with the text that it covers.
    pub fn read<'p, T>(
        &self,
        p: &mut Parser<'p>,
        read: impl FnOnce(&mut Parser<'p>) -> Result<T, ParserError>,
    ) -> Result<Arc<WithText<T>>> {
        self.take_until(p.peek_token_ref().span.start);
        let tree = read(p)?;
        // A token that the tokenizer inserted has the span of its neighbour, or no span.
        let (last, next) = (p.get_current_token().span, p.peek_token_ref().span);
        let end = if last == next { next.start } else { last.end };
        Ok(Arc::new(WithText { tree, text: self.take_until(end).trim().to_owned() }))
    }

    fn take_until(&self, end: Location) -> &'t str {
        let (rest, mut at) = self.rest.get();
        let mut chars = rest.chars();
        while at != end
            && let Some(c) = chars.next()
        {
            at =
                if c == '\n' { Location::new(at.line + 1, 1) } else { Location::new(at.line, at.column + 1) };
        }
        self.rest.set((chars.as_str(), at));
        &rest[..rest.len() - chars.as_str().len()]
    }
}
