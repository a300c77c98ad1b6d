//! The arguments of the JSON functions, with every optional clause filled in.

use sqlparser::ast::{Expr, Ident, Value};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::ParserExt;
use super::nodes::{call, text};
use super::types::data_type;
use crate::error::Result;
use crate::types::Kind;

/// Binds tighter than the `:` between a key and its value.
const KEY: u8 = 21;

pub(super) fn value(p: &mut Parser) -> Result<Vec<Expr>> {
    let mut args = document_and_path(p)?;
    args.push(returning(p)?);
    let mut behaviours = [[text("NULL"), null()], [text("NULL"), null()]];
    while let Some(behaviour) = p.one_of(&["NULL", "ERROR", "DEFAULT"]) {
        let default = if behaviour == "DEFAULT" { p.parse_expr()? } else { null() };
        behaviours[occasion(p)?] = [text(behaviour), default];
    }
    args.extend(behaviours.into_iter().flatten());
    Ok(args)
}

pub(super) fn query(p: &mut Parser) -> Result<Vec<Expr>> {
    let mut args = document_and_path(p)?;
    args.push(returning(p)?);
    let wrapper = p.one_of(&["WITHOUT", "WITH CONDITIONAL", "WITH UNCONDITIONAL", "WITH"]);
    if wrapper.is_some() {
        p.eat("ARRAY");
        p.expect("WRAPPER")?;
    }
    args.push(text(match wrapper {
        None | Some("WITHOUT") => "WITHOUT",
        Some("WITH CONDITIONAL") => "CONDITIONAL",
        Some(_) => "UNCONDITIONAL",
    }));
    let mut behaviours = ["NULL"; 2];
    while let Some(behaviour) = p.one_of(&["NULL", "ERROR", "EMPTY ARRAY", "EMPTY OBJECT"]) {
        behaviours[occasion(p)?] = behaviour;
    }
    args.extend(behaviours.map(text));
    Ok(args)
}

pub(super) fn exists(p: &mut Parser) -> Result<Vec<Expr>> {
    let mut args = document_and_path(p)?;
    let behaviour = p.one_of(&["TRUE", "FALSE", "UNKNOWN", "ERROR"]);
    if behaviour.is_some() {
        p.expect("ON ERROR")?;
    }
    args.push(text(behaviour.unwrap_or("FALSE")));
    Ok(args)
}

pub(super) fn object(p: &mut Parser) -> Result<Vec<Expr>> {
    members(p, "NULL", |p| {
        if p.word(1) != "VALUE" {
            p.eat("KEY");
        }
        let key = p.parse_subexpr(KEY)?;
        if !p.consume_token(&Token::Colon) && !p.consume_token(&Token::Comma) {
            p.expect("VALUE")?;
        }
        Ok(vec![key, p.parse_expr()?])
    })
}

pub(super) fn array(p: &mut Parser) -> Result<Vec<Expr>> {
    members(p, "ABSENT", |p| Ok(vec![p.parse_expr()?]))
}

/// What to do `ON NULL`, then the members.
fn members(p: &mut Parser, on_null: &str, member: fn(&mut Parser) -> Result<Vec<Expr>>) -> Result<Vec<Expr>> {
    let is_empty = p.peek_token_ref().token == Token::RParen || p.word(1) == "ON";
    let members = if is_empty { vec![] } else { p.list(member)? };
    let written = p.one_of(&["NULL ON NULL", "ABSENT ON NULL"]);
    let on_null = written.map_or(on_null, |words| words.trim_end_matches(" ON NULL"));
    Ok([text(on_null)].into_iter().chain(members.into_iter().flatten()).collect())
}

fn document_and_path(p: &mut Parser) -> Result<Vec<Expr>> {
    let document = p.parse_expr()?;
    p.expect_token(&Token::Comma)?;
    Ok(vec![document, p.parse_expr()?])
}

/// A NULL of the result's type.
fn returning(p: &mut Parser) -> Result<Expr> {
    let ty = if p.eat("RETURNING") { data_type(p)? } else { Kind::STRING.nullable() };
    Ok(call(Ident::new("CAST"), vec![null(), text(ty)]))
}

/// 0 for `ON EMPTY`, and 1 for `ON ERROR`.
fn occasion(p: &mut Parser) -> Result<usize> {
    match p.one_of(&["ON EMPTY", "ON ERROR"]) {
        Some(words) => Ok(usize::from(words == "ON ERROR")),
        None => p.unexpected("ON EMPTY or ON ERROR"),
    }
}

fn null() -> Expr {
    Expr::value(Value::Null)
}
