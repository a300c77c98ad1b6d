//! Parses `MATCH_RECOGNIZE`. sqlparser's version of the clause lacks `WITHIN` and cannot follow a subquery,
//! so the clause is hidden from it. [`fold`] rewrites the tokens into a call of a table function, and the
//! binder later parses the two strings with [`MatchClause::unfold`].
//!
//! ```text
//! FROM t MATCH_RECOGNIZE (ORDER BY ...)   becomes   FROM MATCH_RECOGNIZE('t', '(ORDER BY ...)')
//! ```

use sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, Ident, OrderByExpr, TableFactor, Value, ValueWithSpan,
};
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Word};

use super::{ParserExt, parse, span};
use crate::error::{Error, Result};

const NAME: &str = "MATCH_RECOGNIZE";

/// The parts of a `MATCH_RECOGNIZE` clause, before they are bound.
pub(in crate::sql) struct MatchClause {
    pub partition: Vec<Expr>,
    pub order: Vec<OrderByExpr>,
    pub measures: Vec<(Ident, Expr)>,
    pub after: AfterMatch,
    pub pattern: Vec<QuantifiedVariable>,
    pub within: Option<Expr>,
    pub definitions: Vec<(Ident, Expr)>,
}

/// Where `AFTER MATCH SKIP` resumes the search.
pub(in crate::sql) enum AfterMatch {
    NextRow,
    PastLastRow,
    First(Ident),
    Last(Ident),
}

/// A variable of a `PATTERN` with its quantifier, such as `A{2,5}?`.
pub(in crate::sql) struct QuantifiedVariable {
    pub name: Ident,
    pub min: u32,
    /// The most rows that the variable may match. `u32::MAX` means no limit.
    pub max: u32,
    pub reluctant: bool,
}

/// Rewrites each outermost clause, together with the table before it, into a call. `tokens` must be the
/// tokens of all of `text`, with spans that count from its start.
pub(super) fn fold(text: &str, tokens: &mut Vec<TokenWithSpan>) {
    let is = |token: &Token, keywords: &[Keyword]| matches!(token, Token::Word(word) if keywords.contains(&word.keyword));
    let nesting = |token: &Token| i32::from(*token == Token::LParen) - i32::from(*token == Token::RParen);
    let mut end = tokens.len();
    while let Some(keyword) =
        tokens[..end].iter().rposition(|next| is(&next.token, &[Keyword::MATCH_RECOGNIZE]))
    {
        let mut depth = 0;
        let before = tokens[..keyword].iter().rposition(|TokenWithSpan { token, .. }| {
            depth -= nesting(token);
            depth < 0
                || (depth == 0 && (*token == Token::Comma || is(token, &[Keyword::FROM, Keyword::JOIN])))
        });
        depth = 0;
        let close = (keyword..tokens.len()).find(|&index| {
            depth += nesting(&tokens[index].token);
            depth <= 0 && tokens[index].token == Token::RParen
        });
        // The clause is malformed, so leave it for sqlparser to report.
        let (Some(before), Some(close)) = (before, close) else { return };
        let (start, name, stop) = (tokens[before].span.end, tokens[keyword].span, tokens[close].span.end);
        let quote = |from, to| {
            let quoted = text[offset(text, from)..offset(text, to)].to_owned();
            TokenWithSpan::new(Token::SingleQuotedString(quoted), Span::new(from, to))
        };
        let word =
            Token::Word(Word { value: NAME.to_owned(), quote_style: None, keyword: Keyword::NoKeyword });
        let at = |token| TokenWithSpan::new(token, name);
        let (table, clause) = (quote(start, name.start), quote(name.end, stop));
        let closing = tokens[close].clone();
        tokens.splice(
            before + 1..=close,
            [at(word), at(Token::LParen), table, at(Token::Comma), clause, closing],
        );
        end = before;
    }
}

/// Converts a line and a column to a byte offset in `text`.
fn offset(text: &str, at: Location) -> usize {
    let line: usize = text.split_inclusive('\n').take(at.line as usize - 1).map(str::len).sum();
    line + text[line..].chars().take(at.column as usize - 1).map(char::len_utf8).sum::<usize>()
}

impl MatchClause {
    /// Parses the table and the clause out of a call that [`fold`] made. Returns `None` for any other call.
    pub fn unfold(name: &str, args: &[FunctionArg]) -> Result<Option<(TableFactor, Self)>> {
        let quoted = |arg: &FunctionArg| match arg {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(ValueWithSpan {
                value: Value::SingleQuotedString(text),
                span,
            }))) => Some((text.clone(), span.start)),
            _ => None,
        };
        let (NAME, [table, clause]) = (name, args) else { return Ok(None) };
        let Some((table, clause)) = quoted(table).zip(quoted(clause)) else { return Ok(None) };
        let table = parse(&table.0, table.1, |p| Ok(p.parse_table_factor()?))?;
        Ok(Some((table, parse(&clause.0, clause.1, |p| p.parenthesized(Self::read))?)))
    }

    fn read(p: &mut Parser) -> Result<Self> {
        let partition =
            if p.eat("PARTITION BY") { p.parse_comma_separated(Parser::parse_expr)? } else { vec![] };
        p.expect("ORDER BY")?;
        let order = p.parse_comma_separated(Parser::parse_order_by_expr)?;
        p.expect("MEASURES")?;
        let measures = p.list(|p| {
            let value = p.parse_expr()?;
            p.expect("AS")?;
            Ok((p.parse_identifier()?, value))
        })?;
        refuse(p, "ALL ROWS PER MATCH")?;
        p.eat("ONE ROW PER MATCH");
        let after = if p.eat("AFTER MATCH") { after(p)? } else { AfterMatch::NextRow };
        p.expect("PATTERN")?;
        let pattern = pattern(p)?;
        let within = p.eat("WITHIN").then(|| p.parse_expr()).transpose()?;
        refuse(p, "SUBSET")?;
        p.expect("DEFINE")?;
        let definitions = p.list(|p| {
            let name = p.parse_identifier()?;
            p.expect("AS")?;
            Ok((name, p.parse_expr()?))
        })?;
        Ok(Self { partition, order, measures, after, pattern, within, definitions })
    }
}

fn refuse(p: &mut Parser, words: &str) -> Result<()> {
    let place = p.here();
    if p.eat(words) { Err(Error::unsupported(words).at(place)) } else { Ok(()) }
}

fn after(p: &mut Parser) -> Result<AfterMatch> {
    p.expect("SKIP")?;
    Ok(match p.one_of(&["PAST LAST ROW", "TO NEXT ROW", "TO FIRST", "TO LAST", "TO"]) {
        Some("PAST LAST ROW") => AfterMatch::PastLastRow,
        Some("TO NEXT ROW") => AfterMatch::NextRow,
        Some("TO FIRST") => AfterMatch::First(p.parse_identifier()?),
        Some(_) => AfterMatch::Last(p.parse_identifier()?),
        None => return p.unexpected("PAST LAST ROW, TO NEXT ROW, TO FIRST or TO LAST"),
    })
}

/// Parses a pattern as a sequence of variables. Parentheses inside it have no effect, since a group cannot
/// have a quantifier.
fn pattern(p: &mut Parser) -> Result<Vec<QuantifiedVariable>> {
    p.expect_token(&Token::LParen)?;
    let (mut variables, mut depth) = (Vec::new(), 1_usize);
    while depth > 0 {
        refuse(p, "PERMUTE")?;
        let TokenWithSpan { token, span: place } = p.peek_token();
        let refused = |what: &str| Err(Error::unsupported(format!("{what} in a pattern")).at(span(place)));
        match token.to_string().as_str() {
            "(" => depth += 1,
            ")" if !variables.is_empty() => depth -= 1,
            "|" => return refused("alternation (|)"),
            "^" | "$" => return refused("an anchor (^ or $)"),
            "{" if p.peek_nth_token_ref(1).token == Token::Minus => return refused("exclusion ({- -})"),
            "*" | "+" | "?" | "{" => return refused("a quantifier on a group"),
            _ if matches!(token, Token::Word(_)) => {
                variables.push(quantified(p)?);
                continue;
            }
            _ => return p.unexpected("a pattern variable"),
        }
        p.advance_token();
    }
    Ok(variables)
}

fn quantified(p: &mut Parser) -> Result<QuantifiedVariable> {
    let name = p.parse_identifier()?;
    let question = Token::Placeholder("?".to_owned());
    let count = |p: &mut Parser| -> Result<Option<u32>> {
        let Token::Number(digits, _) = p.peek_token().token else { return Ok(None) };
        let count = digits.parse::<i32>().map_or_else(|_| p.unexpected("a number of rows"), Ok)?;
        p.advance_token();
        Ok(Some(count as u32))
    };
    let (min, max) = if p.consume_token(&Token::Mul) {
        (0, u32::MAX)
    } else if p.consume_token(&Token::Plus) {
        (1, u32::MAX)
    } else if p.consume_token(&question) {
        (0, 1)
    } else if p.peek_nth_token_ref(1).token != Token::Minus && p.consume_token(&Token::LBrace) {
        let min = count(p)?.unwrap_or(0);
        let max = if p.consume_token(&Token::Comma) { count(p)?.unwrap_or(u32::MAX) } else { min };
        p.expect_token(&Token::RBrace)?;
        (min, max)
    } else {
        (1, 1)
    };
    Ok(QuantifiedVariable { name, min, max, reluctant: p.consume_token(&question) })
}
