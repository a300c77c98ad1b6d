//! The built-ins, one table for each family, and the pattern languages that they take.

#![expect(
    clippy::unit_arg,
    reason = "the code for a row writes its value, and gives `Some(())` for not NULL"
)]

mod arithmetic;
mod array;
mod calendar;
mod clock;
mod comparison;
mod compiled;
mod conditional;
mod construct;
mod encoding;
mod java_regex;
mod json;
mod json_build;
mod json_path;
mod json_query;
mod like;
mod map;
mod math;
mod printf;
mod random;
mod regexp;
mod slicing;
mod string;
mod time_pattern;
mod time_text;
mod url;

pub(crate) use time_pattern::TimePattern;

use super::call::Builtin;

const FAMILIES: &[&[Builtin]] = &[
    arithmetic::ALL,
    array::ALL,
    calendar::ALL,
    clock::ALL,
    comparison::ALL,
    conditional::ALL,
    construct::ALL,
    encoding::ALL,
    json_build::ALL,
    json_query::ALL,
    like::ALL,
    map::ALL,
    math::ALL,
    printf::ALL,
    random::ALL,
    regexp::ALL,
    string::ALL,
    time_text::ALL,
    url::ALL,
];

pub(super) fn all() -> impl Iterator<Item = &'static Builtin> {
    FAMILIES.iter().copied().flatten()
}
