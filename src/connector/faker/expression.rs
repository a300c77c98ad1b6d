//! Parses a Datafaker expression into a [`TextTemplate`]. An expression is text in which each
//! `#{provider.method 'argument', ...}` stands for a random value.
//!
//! ```text
//! #{Name.firstName} is #{number.numberBetween '18','65'} years old
//! ```

use chrono::DateTime;
use rand::RngExt;
use rand::rngs::SmallRng;

use super::pattern::TextTemplate;
use super::word_lists::LISTS;
use super::words::{COMPOUNDS, FAKERS};
use crate::config::{ConfigValue, choose};
use crate::error::{Error, Result};

const DAY: i64 = 86_400_000;
const YEAR: i64 = 365 * DAY + DAY / 4;

/// Builds a method's template from its arguments. Returns `None` if their number is wrong.
type FakerMethod = fn(&[&str]) -> Result<Option<TextTemplate>>;

/// The methods that take arguments, each with the usage that an error shows.
const METHODS: &[(&str, &str, FakerMethod)] = &[
    ("regexify", "'regular expression'", |args| with_one_argument(args, TextTemplate::matching)),
    ("numerify", "'text with #'", |args| with_one_argument(args, |text| Ok(fill_placeholders(text, "#")))),
    ("letterify", "'text with ?'", |args| with_one_argument(args, |text| Ok(fill_placeholders(text, "?")))),
    ("bothify", "'text with # and ?'", |args| {
        with_one_argument(args, |text| Ok(fill_placeholders(text, "#?")))
    }),
    ("options.option", "'choice', ...", option),
    ("number.numberBetween", "'least', 'bound'", number_between),
    ("number.randomDouble", "'decimals', 'least', 'most'", random_double),
    ("number.digits", "'count'", |args| {
        with_one_argument(args, |count| TextTemplate::matching(&format!(r"\d{{{}}}", u64::parse(count)?)))
    }),
    ("date.past", SPAN, |args| relative_time(args, -1, TIMESTAMP)),
    ("date.future", SPAN, |args| relative_time(args, 1, TIMESTAMP)),
    ("time.past", SPAN, |args| relative_time(args, -1, TIME)),
    ("time.future", SPAN, |args| relative_time(args, 1, TIME)),
    ("date.birthday", "nothing, or 'least age', 'most age'", birthday),
];

const SPAN: &str = "'most', 'unit' or 'most', 'least', 'unit'";
const TIMESTAMP: &str = "%Y-%m-%d %H:%M:%S%.3f";
const TIME: &str = "%H:%M:%S%.3f";

pub(super) fn parse(mut text: &str) -> Result<TextTemplate> {
    let mut parts = Vec::new();
    while let Some((before, rest)) = text.split_once("#{") {
        let rest = rest.trim_start();
        let (name, rest) = rest.split_at(rest.find([' ', '\'', '(', '}']).unwrap_or(rest.len()));
        let (args, after) = arguments(rest).map_err(|error| error.context(format!("'#{{{name}'")))?;
        parts.extend([TextTemplate::Text(before.to_owned()), call(name, &args)?]);
        text = after;
    }
    parts.push(TextTemplate::Text(text.to_owned()));
    Ok(TextTemplate::All(parts))
}

/// Parses the arguments up to the closing brace. Returns them and the text after the brace.
fn arguments(mut text: &str) -> Result<(Vec<String>, &str)> {
    let (mut args, unclosed) = (Vec::new(), || Error::invalid("a quote or the closing '}' is missing"));
    loop {
        // Datafaker ignores parentheses, and its users' scripts have stray ones.
        text = text.trim_start_matches(|c: char| c.is_whitespace() || ",()".contains(c));
        if let Some(after) = text.strip_prefix('}') {
            return Ok((args, after));
        }
        let mut pieces = Vec::new();
        while let Some(quoted) = text.strip_prefix('\'') {
            let (piece, rest) = quoted.split_once('\'').ok_or_else(unclosed)?;
            pieces.push(piece);
            text = rest;
        }
        if pieces.is_empty() {
            return Err(unclosed());
        }
        args.push(pieces.join("'"));
    }
}

/// Builds the template for a call of the method `name`. As in Datafaker, letter case and underscores in the
/// name are ignored.
fn call(name: &str, args: &[String]) -> Result<TextTemplate> {
    let is = |known: &str| known.eq_ignore_ascii_case(&name.replace('_', ""));
    let takes = |usage: &str| Error::invalid(format!("the expression '{name}' takes {usage}"));
    if let Some((_, usage, method)) = METHODS.iter().find(|method| is(method.0)) {
        let args: Vec<&str> = args.iter().map(String::as_str).collect();
        return method(&args).map_err(|error| error.context(name))?.ok_or_else(|| takes(usage));
    }
    let pattern = if let Some(&(_, make)) = FAKERS.iter().find(|faker| is(faker.0)) {
        TextTemplate::generated(move |rng, _| make(rng))
    } else if let Some((_, expression)) = COMPOUNDS.iter().find(|compound| is(compound.0)) {
        parse(expression)?
    } else if let Some((_, list)) = LISTS.iter().find(|list| is(list.0)) {
        TextTemplate::Any(list.split(", ").map(|item| TextTemplate::Text(item.to_owned())).collect())
    } else {
        return Err(Error::unknown(
            "expression",
            name,
            METHODS.iter().map(|method| method.0).chain(plain_names()),
        ));
    };
    if args.is_empty() { Ok(pattern) } else { Err(takes("no arguments")) }
}

/// The methods that take no arguments.
fn plain_names() -> impl Iterator<Item = &'static str> {
    FAKERS.iter().map(|faker| faker.0).chain(COMPOUNDS.iter().chain(LISTS).map(|entry| entry.0))
}

fn with_one_argument(
    args: &[&str],
    read: impl Fn(&str) -> Result<TextTemplate>,
) -> Result<Option<TextTemplate>> {
    if let [arg] = args { read(arg).map(Some) } else { Ok(None) }
}

/// Replaces each `#` with a random digit and each `?` with a random letter, if that character is in `marks`.
fn fill_placeholders(text: &str, marks: &str) -> TextTemplate {
    let fill = |c: char| match c {
        '#' if marks.contains(c) => TextTemplate::Chars(vec!['0'..='9']),
        '?' if marks.contains(c) => TextTemplate::Chars(vec!['a'..='z']),
        _ => TextTemplate::Text(c.into()),
    };
    TextTemplate::All(text.chars().map(fill).collect())
}

fn option(choices: &[&str]) -> Result<Option<TextTemplate>> {
    let patterns = choices.iter().map(|choice| parse(choice)).collect::<Result<_>>()?;
    Ok((!choices.is_empty()).then_some(TextTemplate::Any(patterns)))
}

/// Draws a number that is at least the lower bound and below the higher one, unless they are equal.
fn between(a: i64, b: i64, rng: &mut SmallRng) -> i64 {
    if a == b { a } else { rng.random_range(a.min(b)..a.max(b)) }
}

fn number_between(args: &[&str]) -> Result<Option<TextTemplate>> {
    let [a, b] = args else { return Ok(None) };
    let (a, b) = (i64::parse(a)?, i64::parse(b)?);
    Ok(Some(TextTemplate::generated(move |rng, _| between(a, b, rng).to_string())))
}

fn random_double(args: &[&str]) -> Result<Option<TextTemplate>> {
    let [decimals, a, b] = args else { return Ok(None) };
    let (decimals, a, b) = (u64::parse(decimals)?.min(17) as usize, f64::parse(a)?, f64::parse(b)?);
    Ok(Some(TextTemplate::generated(move |rng, _| {
        format!("{:.decimals$}", a + (b - a) * rng.random::<f64>())
    })))
}

/// A random time in the past if `sign` is -1, or in the future if it is 1.
fn relative_time(args: &[&str], sign: i64, format: &'static str) -> Result<Option<TextTemplate>> {
    let (most, least, unit) = match *args {
        [most, unit] => (most, "0", unit),
        [most, least, unit] => (most, least, unit),
        _ => return Ok(None),
    };
    let units =
        [("MILLISECONDS", 1), ("SECONDS", 1000), ("MINUTES", 60_000), ("HOURS", 3_600_000), ("DAYS", DAY)];
    offset(least, most, sign * choose("unit", unit, &units)?, format).map(Some)
}

fn birthday(args: &[&str]) -> Result<Option<TextTemplate>> {
    match args {
        [] => offset("18", "65", -YEAR, TIMESTAMP).map(Some),
        [least, most] => offset(least, most, -YEAR, TIMESTAMP).map(Some),
        _ => Ok(None),
    }
}

/// A random time from `least` to `most` units from now. `unit` is in milliseconds, and negative for the past.
fn offset(least: &str, most: &str, unit: i64, format: &'static str) -> Result<TextTemplate> {
    let millis = |text: &str| {
        let millis = i64::parse(text)?
            .checked_mul(unit)
            .filter(|millis| (-1000 * YEAR..=1000 * YEAR).contains(millis));
        millis.ok_or_else(|| Error::invalid(format!("'{text}' is more than 1000 years")))
    };
    let (least, most) = (millis(least)?, millis(most)?);
    Ok(TextTemplate::generated(move |rng, now| {
        DateTime::from_timestamp_millis(now + between(least, most, rng))
            .unwrap_or_default()
            .format(format)
            .to_string()
    }))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::net::Ipv4Addr;

    use rand::SeedableRng;

    use super::*;

    fn texts(expression: &str) -> BTreeSet<String> {
        let pattern = parse(expression).unwrap();
        let text = |seed| {
            let mut text = String::new();
            pattern.write(&mut SmallRng::seed_from_u64(seed), 60_000, &mut text);
            text
        };
        (0..200).map(text).collect()
    }

    #[test]
    fn each_method_varies_with_the_seed_alone() {
        for name in plain_names() {
            let expression = format!("#{{{name}}}");
            assert!(texts(&expression).len() > 1 && texts(&expression) == texts(&expression), "{name}");
        }
    }

    #[test]
    fn expressions_give_all_that_they_stand_for_and_no_more() {
        for (expression, expected) in [
            ("#5 {plain}", &["#5 {plain}"][..]),
            ("n#{Number.number_between '-1', '2'}!", &["n-1!", "n0!", "n1!"]),
            ("#{number.numberBetween '3','3'}", &["3"]),
            ("#{number.numberBetween('3','3')}#{bool.bool()}", &["3false", "3true"]),
            ("#{number.randomDouble '1','1','1.2'}", &["1.0", "1.1", "1.2"]),
            (r"#{regexify '^(a\ b|[xé]){1}\/?$'}", &["a b", "a b/", "x", "x/", "é", "é/"]),
            (r"#{regexify '[^\D2-9]\s'}", &["0 ", "1 "]),
            ("#{Options.option 'it''s}','','#{regexify ''p|q''}')}", &["", "it's}", "p", "q"]),
            ("#{date.past '3','1','MILLISECONDS'}", &["1970-01-01 00:00:59.997", "1970-01-01 00:00:59.998"]),
            ("#{time.future '2','milliseconds'}", &["00:01:00.000", "00:01:00.001"]),
        ] {
            assert_eq!(Vec::from_iter(texts(expression)), expected, "{expression}");
        }
        assert_eq!(texts("#{numerify '?#'}").len(), 10);
        let is_private = |text: &String| text.parse::<Ipv4Addr>().unwrap().is_private();
        assert!(!texts("#{internet.publicIpV4Address}").iter().any(is_private));
        assert!(texts("#{internet.privateIpV4Address}").iter().all(is_private));
    }

    #[test]
    fn a_wrong_expression_is_refused_by_name() {
        for (expression, words) in [
            ("#{Beer.hop}", "unknown expression 'Beer.hop'"),
            ("#{name.frstName}", "did you mean 'name.firstName'?"),
            ("#{name.firstName '1'}", "takes no arguments"),
            ("#{date.past '1'}", "'date.past' takes 'most', 'unit'"),
            ("#{date.past '1','WEEKS'}", "unknown unit 'WEEKS'"),
            ("#{date.future '9223372036854775807','DAYS'}", "1000 years"),
            ("#{regexify '('}", "regular expression '('"),
            ("#{options.option}", "takes 'choice'"),
            ("#{regexify 'a}", "is missing"),
            ("#{name.name", "is missing"),
        ] {
            let error = parse(expression).err().unwrap().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}
