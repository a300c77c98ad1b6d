//! `PRINTF`, with the common conversions of Java's `Formatter`. Each argument is first cast to a string, and
//! the conversions work from that text and the argument's type.

use std::sync::LazyLock;

use arrow::array::Array;
use regex::Regex;

use super::compiled::CompiledPattern;
use super::slicing::{size, split};
use crate::error::{Error, Result};
use crate::function::argument::{Argument, Param};
use crate::function::call::{Builtin, CallBuilder};
use crate::function::cast_to_string::cast_to_string;
use crate::function::decimal::{Rounding, from_double, rescale};
use crate::function::expr::Expr;
use crate::function::kernel::Kernel;
use crate::function::output::AppendText;
use crate::types::Kind;

pub(super) const ALL: &[Builtin] = &[("PRINTF", printf)];

fn printf(c: CallBuilder) -> Result<Expr> {
    let (format, zone) = (CompiledPattern::new(&c, 0, parse)?, c.zone);
    let kinds: Vec<Kind> = c.args[1..].iter().map(|arg| arg.ty.kind.clone()).collect();
    let mut params = vec![Param::Any; c.args.len()];
    params[0] = Param::Text;
    let kernel = Kernel::new(move |args| {
        let texts = (1..).zip(&kinds).map(|(index, kind)| cast_to_string(&args.full(index)?, kind, zone));
        let (texts, formats) = (texts.collect::<Result<Vec<_>>>()?, <&str>::column(&args.columns[0]));
        args.output.text(|row, out| {
            let value = |index: usize| {
                texts
                    .get(index)
                    .map(|column| (column.is_valid(row).then(|| column.value(row)), &kinds[index]))
            };
            let write = |pieces: &Option<Vec<FormatPiece>>| {
                pieces.as_ref()?.iter().try_for_each(|piece| match piece {
                    FormatPiece::Text(text) => Some(out.put(text)),
                    FormatPiece::Value(index, spec) => {
                        value(*index).and_then(|(text, kind)| spec.write(out, text, kind))
                    }
                })
            };
            <&str as Argument>::get(&formats, row).map_or(Ok(None), |text| format.with(text, write))
        })
    });
    c.check_args(&params)?.or_null().returns_unchecked(Kind::STRING, kernel.fallible(true))
}

enum FormatPiece {
    Text(String),
    Value(usize, FormatSpec),
}

struct FormatSpec {
    flags: String,
    width: usize,
    precision: Option<u16>,
    conversion: char,
}

/// Parses a format. Returns `None` if Java would reject it too, in which case the result is NULL. Returns an
/// error for a conversion that Java has and that is not supported here.
fn parse(format: &str) -> Result<Option<Vec<FormatPiece>>> {
    static PIECE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"[^%]+|%(?:([1-9][0-9]?)\$)?([-+ 0,#(<]*)([0-9]{0,4})(?:\.([0-9]{1,3}))?(.?)")
            .expect("it is valid")
    });
    let (mut pieces, mut next) = (Vec::new(), 0..);
    for found in PIECE.captures_iter(format) {
        let number = |group| found.get(group).and_then(|digits| digits.as_str().parse::<u16>().ok());
        pieces.push(match found.get(5).map(|conversion| conversion.as_str().chars().next()) {
            None => FormatPiece::Text(found[0].to_owned()),
            Some(Some('%')) => FormatPiece::Text("%".to_owned()),
            Some(Some('n')) => FormatPiece::Text("\n".to_owned()),
            Some(Some(conversion))
                if "sSbBdxXofeE".contains(conversion) && !found[2].contains(['#', '(', '<']) =>
            {
                let index =
                    number(1).map(|place| usize::from(place) - 1).or_else(|| next.next()).unwrap_or(0);
                let width = number(3).unwrap_or(0).into();
                FormatPiece::Value(
                    index,
                    FormatSpec { flags: found[2].to_owned(), width, precision: number(4), conversion },
                )
            }
            Some(Some(conversion)) if "sSbBdxXofeEcCgGaAhHtT".contains(conversion) => {
                return Err(Error::unsupported(format!("the conversion '{}'", &found[0])));
            }
            Some(_) => return Ok(None),
        });
    }
    Ok(Some(pieces))
}

impl FormatSpec {
    /// Writes one value, given as its text. Returns `None` if the conversion does not suit the value's type.
    fn write(&self, out: &mut Vec<u8>, text: Option<&str>, kind: &Kind) -> Option<()> {
        let float = matches!(kind, Kind::Float | Kind::Double);
        let cut = |text: &str| split(text, self.precision.map_or(i64::MAX, i64::from)).0.to_owned();
        let mut body = match (self.conversion.to_ascii_lowercase(), text) {
            ('b', _) => cut(if text.is_none_or(|text| *kind == Kind::Boolean && text == "FALSE") {
                "false"
            } else {
                "true"
            }),
            (_, None) => cut("null"),
            ('s', Some(text)) if *kind == Kind::Boolean => cut(&text.to_lowercase()),
            ('s', Some(text)) => cut(text),
            ('d', Some(text)) if kind.is_integer() => self.signed(text),
            (radix @ ('x' | 'o'), Some(text)) if kind.is_integer() => {
                let unused = 64 - 8 * kind.clone().nullable().arrow().primitive_width()?;
                let bits = (text.parse::<i64>().ok()? as u64) << unused >> unused;
                self.zero_padded("", &if radix == 'x' { format!("{bits:x}") } else { format!("{bits:o}") })
            }
            (style @ ('f' | 'e'), Some(text)) if float => {
                let value = if *kind == Kind::Float {
                    text.parse::<f32>().ok()?.into()
                } else {
                    text.parse().ok()?
                };
                format_float(value, self.precision.unwrap_or(6).into(), style == 'e')
                    .map_or(text.to_owned(), |text| self.signed(&text))
            }
            _ => return None,
        };
        if self.conversion.is_uppercase() {
            body = body.to_uppercase();
        }
        let gap = " ".repeat(self.width.saturating_sub(size(&body) as usize));
        Some(if self.flags.contains('-') { write!(out, "{body}{gap}") } else { write!(out, "{gap}{body}") })
    }

    fn signed(&self, number: &str) -> String {
        let plus = ["+", " "].into_iter().find(|flag| self.flags.contains(flag)).unwrap_or("");
        let (sign, mut digits) =
            number.strip_prefix('-').map_or((plus, number.to_owned()), |rest| ("-", rest.to_owned()));
        if self.flags.contains(',') {
            let whole = digits.find('.').unwrap_or(digits.len());
            (1..whole).rev().filter(|at| (whole - at) % 3 == 0).for_each(|at| digits.insert(at, ','));
        }
        self.zero_padded(sign, &digits)
    }

    fn zero_padded(&self, sign: &str, digits: &str) -> String {
        let width = if self.flags.contains('0') { self.width.saturating_sub(sign.len()) } else { 0 };
        format!("{sign}{digits:0>width$}")
    }
}

/// Formats a number for `%f` or `%e`. Java rounds the shortest decimal form half up, whereas Rust's
/// formatting would round the exact binary value.
fn format_float(value: f64, places: usize, scientific: bool) -> Option<String> {
    let (digits, scale) = from_double(value.abs())?;
    let exponent = if scientific { i64::from(digits.checked_ilog10().unwrap_or(0)) - scale } else { 0 };
    let kept = (scale + exponent).min(places as i64);
    let digits = rescale(digits, scale + exponent, kept, Rounding::Nearest)?;
    let mut text =
        format!("{:0>1$}", format!("{digits}{}", "0".repeat((places as i64 - kept) as usize)), places + 1);
    let carried = scientific && text.len() > places + 1;
    text.truncate(text.len() - usize::from(carried));
    let (whole, fraction) = text.split_at(text.len() - places);
    let (sign, point) = (if value.is_sign_negative() { "-" } else { "" }, if places > 0 { "." } else { "" });
    let power = if scientific { format!("e{:+03}", exponent + i64::from(carried)) } else { String::new() };
    Some(format!("{sign}{whole}{point}{fraction}{power}"))
}
