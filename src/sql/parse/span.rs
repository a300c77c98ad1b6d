//! Finds the span of a part of a statement, so that an error can point at it in the script.
//!
//! sqlparser's own `Spanned` recurses without a guard, so a long chain of operators would overflow the stack.

use std::convert::Infallible;
use std::ops::ControlFlow;

use sqlparser::ast::{Expr, Ident, Query, Select, ValueWithSpan, Visit, Visitor};
use sqlparser::tokenizer::{self, Location};

use crate::error::{Error, Span};

/// Converts sqlparser's span to the one that errors carry.
pub(in crate::sql) fn span(span: tokenizer::Span) -> Span {
    let point = |at: Location| (at.line as usize, at.column as usize);
    Span { start: point(span.start), end: point(span.end) }
}

/// Returns the span from the part's first token to its last, as far as the syntax tree records them.
pub(in crate::sql) fn span_of(part: &impl Visit) -> Span {
    let mut extent = SpanVisitor(tokenizer::Span::empty());
    let ControlFlow::Continue(()) = part.visit(&mut extent);
    span(extent.0)
}

/// Returns a function that gives an error the span of `part`. An error that already has a span keeps it, and
/// the part is then not traversed.
pub(in crate::sql) fn with_span_of(part: &impl Visit) -> impl Fn(Error) -> Error {
    |error| if error.parts().1.is_some() { error } else { error.at(span_of(part)) }
}

struct SpanVisitor(tokenizer::Span);

impl SpanVisitor {
    fn cover(&mut self, span: tokenizer::Span) -> ControlFlow<Infallible> {
        self.0 = self.0.union(&span);
        ControlFlow::Continue(())
    }
}

impl Visitor for SpanVisitor {
    type Break = Infallible;

    fn pre_visit_ident(&mut self, ident: &Ident) -> ControlFlow<Infallible> {
        self.cover(ident.span)
    }

    fn pre_visit_value(&mut self, value: &ValueWithSpan) -> ControlFlow<Infallible> {
        self.cover(value.span)
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Infallible> {
        self.cover(select.select_token.0.span)
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Infallible> {
        query.with.iter().try_for_each(|with| self.cover(with.with_token.0.span))
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Infallible> {
        match expr {
            Expr::Case { case_token, end_token, .. } => {
                self.cover(case_token.0.span.union(&end_token.0.span))
            }
            _ => ControlFlow::Continue(()),
        }
    }
}
