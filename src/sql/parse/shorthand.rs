//! Expands two short forms of a query that sqlparser cannot parse. It works on tokens, as the last step of
//! tokenizing.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

/// Rewrites `TABLE t` to `SELECT * FROM t`, and `VALUES 1, 2` to `VALUES (1), (2)`.
pub(super) fn write_out(tokens: &[TokenWithSpan]) -> Vec<TokenWithSpan> {
    use Keyword::*;
    let mut written = Vec::with_capacity(tokens.len());
    // `depth` counts the open brackets. `lists` holds the depth of each open `VALUES` list whose values have
    // no parentheses.
    let (mut depth, mut lists) = (0_isize, Vec::new());
    for (index, token) in tokens.iter().enumerate() {
        let near = |offset| index.checked_add_signed(offset).and_then(|at| tokens.get(at)).map(|t| &t.token);
        let mut emit = |each: Token| written.push(TokenWithSpan::new(each, token.span));
        let word = keyword(near(0));
        let ends_list = matches!(token.token, Token::RParen | Token::SemiColon)
            || matches!(word, Some(UNION | INTERSECT | EXCEPT | ORDER | LIMIT));
        if ends_list && lists.pop_if(|open| *open == depth).is_some() {
            emit(Token::RParen);
        }
        match &token.token {
            Token::Comma if lists.last() == Some(&depth) => {
                [Token::RParen, Token::Comma, Token::LParen].into_iter().for_each(emit);
            }
            _ if word == Some(VALUES) && starts_bare_value(near(1)) && near(-1) != Some(&Token::Period) => {
                lists.push(depth);
                [token.token.clone(), Token::LParen].into_iter().for_each(emit);
            }
            _ if word == Some(TABLE) && keyword(near(1)).is_some() && starts_query(near(-2), near(-1)) => {
                [Token::make_keyword("SELECT"), Token::Mul, Token::make_keyword("FROM")]
                    .into_iter()
                    .for_each(emit);
            }
            other => {
                depth += isize::from(matches!(other, Token::LParen | Token::LBracket));
                depth -= isize::from(matches!(other, Token::RParen | Token::RBracket));
                emit(other.clone());
            }
        }
    }
    written.extend(lists.iter().map(|_| TokenWithSpan::wrap(Token::RParen)));
    written
}

fn keyword(token: Option<&Token>) -> Option<Keyword> {
    if let Some(Token::Word(word)) = token { Some(word.keyword) } else { None }
}

fn starts_bare_value(token: Option<&Token>) -> bool {
    token.is_some_and(|token| *token != Token::LParen) && keyword(token) != Some(Keyword::ROW)
}

/// Returns whether `TABLE` after these two tokens starts a query. It does not in `CREATE TABLE`, for example,
/// or in the argument of a table function.
fn starts_query(before: Option<&Token>, previous: Option<&Token>) -> bool {
    use Keyword::*;
    match (previous, keyword(previous)) {
        (Some(Token::LParen), _) => {
            keyword(before).is_none_or(|word| matches!(word, FROM | JOIN | AS | IN | EXISTS | UNION | ALL))
        }
        (_, Some(CREATE | DROP | TEMPORARY | MATERIALIZED)) | (Some(Token::RArrow), _) => false,
        _ => true,
    }
}
