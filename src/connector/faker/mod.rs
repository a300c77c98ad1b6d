//! The `faker` connector, which generates rows from Datafaker's expressions, as flink-faker does.
//!
//! It reuses the source of `datagen`, and only supplies other values. `expression` parses each column's
//! expression into a template. The template writes a random text, which is cast to the column's type. A
//! `faker` table can also be the lookup side of a join.

mod expression;
mod pattern;
mod word_lists;
mod words;

use std::sync::Arc;

use arrow::array::StringBuilder;
use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::datagen::{self, GeneratedColumn, RandomColumn, RandomKind, null_rate, within};
use super::{Connector, RECORD_LIMIT, TableDeclaration};
use crate::config::{OptionReader, Zone};
use crate::error::{Error, Result};
use crate::function::{Evaluator, Expr, FunctionRegistry};
use crate::message::Batch;
use crate::types::{Kind, Type, UNBOUNDED};

pub(super) fn configure(table: &TableDeclaration, options: &mut OptionReader) -> Result<Connector> {
    // Scripts often keep the expression of a column that has become a computed one. flink-faker allows that,
    // so such options are accepted and ignored.
    for name in options.key_suffixes("fields.").iter().filter_map(|rest| rest.strip_suffix(".expression")) {
        if !name.contains('.') && table.fields.iter().all(|field| field.name != name) {
            options.get::<String>(&format!("fields.{name}.expression"))?;
        }
    }
    let rows = datagen::generated(table, options, |field, seed, options| {
        Ok(GeneratedColumn::Random {
            seed,
            values: values(&format!("fields.{}", field.name), &field.ty, options)?,
        })
    })?;
    Ok(Connector {
        lookup_source: Some(Box::new(rows.clone())),
        source: Some(Box::new(rows)),
        ..Connector::default()
    })
}

/// Reads the options that start with `name`, such as `fields.price`.
fn values(name: &str, ty: &Type, options: &mut OptionReader) -> Result<RandomColumn> {
    Ok(RandomColumn { null_rate: null_rate(name, ty, options)?, ..non_null_values(name, ty, options)? })
}

/// Like [`values`], but ignores the null rate. The elements of an array or a multiset use the options of the
/// collection's own name.
fn non_null_values(name: &str, ty: &Type, options: &mut OptionReader) -> Result<RandomColumn> {
    let mut length = || -> Result<usize> {
        Ok(options.get_with(&format!("{name}.length"), within(1, i64::from(UNBOUNDED)))?.unwrap_or(1)
            as usize)
    };
    let shape = match &ty.kind {
        Kind::Array(element) => RandomKind::Array(length()?, non_null_values(name, element, options)?.into()),
        Kind::Multiset(element) => {
            RandomKind::Multiset(length()?, non_null_values(name, element, options)?.into())
        }
        Kind::Map(key, value) => {
            let (length, key) = (length()?, non_null_values(&format!("{name}.key"), key, options)?);
            RandomKind::Map(length, [key, values(&format!("{name}.value"), value, options)?].into())
        }
        Kind::Row(fields) => {
            let fields =
                fields.iter().map(|field| values(&format!("{name}.{}", field.name), &field.ty, options));
            RandomKind::Row(fields.collect::<Result<_>>()?)
        }
        kind => options.require_with(&format!("{name}.expression"), |text| scalars(text, kind))?,
    };
    Ok(RandomColumn { ty: ty.arrow(), null_rate: 0.0, shape })
}

fn scalars(expression: &str, kind: &Kind) -> Result<RandomKind> {
    let pattern = expression::parse(expression)?;
    let width = pattern.width();
    if width > RECORD_LIMIT {
        return Err(Error::invalid(format!("a value could be longer than {} MB", RECORD_LIMIT >> 20)));
    }
    // A string is neither trimmed nor padded, and times are written in UTC.
    let ty = if kind.is_string() { Kind::STRING } else { kind.clone() }.nullable();
    let cast = Evaluator::new(&[
        FunctionRegistry::new(Zone::UTC).cast(Expr::column(0, Kind::STRING.nullable()), &ty)?
    ])?;
    let expression = expression.to_owned();
    let make = move |seeds: &[u64], now: i64| {
        let (mut texts, mut text) = (StringBuilder::new(), String::new());
        for &seed in seeds {
            text.clear();
            pattern.write(&mut SmallRng::seed_from_u64(seed), now, &mut text);
            texts.append_value(&text);
        }
        let values = cast.evaluate(&Batch::new(vec![Arc::new(texts.finish())], seeds.len()));
        Ok(values.map_err(|error| error.context(&expression))?.remove(0))
    };
    // Generating one value now reports most expressions that do not suit their type before the job starts.
    make(&[0], 0).map_err(|error: Error| Error::invalid(error.parts().0))?;
    Ok(RandomKind::Custom(width, Box::new(make)))
}
