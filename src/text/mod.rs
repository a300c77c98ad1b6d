//! How values are spelt, and read back, wherever casts, functions and formats agree.
//!
//! Parsers take exactly the value's bytes and give `None` for anything else. Writers append to a
//! buffer. Neither allocates.

mod boolean;
mod calendar;
mod decimal;
mod json;
mod number;
mod printable;
mod scalar;
mod style;
mod time;

pub(crate) use boolean::parse_boolean;
pub(crate) use calendar::{civil_from_days, days_from_civil, days_in_month};
pub(crate) use decimal::{parse_decimal, parse_rounded, write_big_decimal};
pub(crate) use json::{JsonWriter, write_json_string};
pub(crate) use number::{parse_float, parse_integer, significant_digits, trim, write_float};
pub(crate) use printable::{escape_controls, printable};
pub(crate) use scalar::{ScalarWriter, scalar_writer};
pub(crate) use style::{NullKey, TextStyle};
pub(crate) use time::{Timestamp, parse_date, parse_time, write_time};
