//! One column of a generated table, which holds either a sequence of numbers or random values.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, Int64Array};
use arrow::compute::cast;

use super::random::{GeneratorClock, RandomColumn, draw, integer_range, within};
use crate::config::{OptionReader, choose};
use crate::error::{Error, Result};
use crate::types::{Field, Type};

/// Computes a column's values from the numbers of their rows.
pub(in crate::connector) enum GeneratedColumn {
    Sequence { start: i64, end: i64, ty: Type },
    Random { seed: u64, values: RandomColumn },
}

impl GeneratedColumn {
    /// Reads the `fields.<name>.*` options of a `datagen` column.
    pub fn new(field: &Field, seed: u64, options: &mut OptionReader) -> Result<Self> {
        let (name, kind) = (format!("fields.{}", field.name), &field.ty.kind);
        let sequence = options.get_with(&format!("{name}.kind"), |text| {
            match choose("kind", text, &[("random", false), ("sequence", true)])? {
                true if !(kind.is_numeric() || kind.is_string() || kind.is_binary()) => {
                    Err(Error::unsupported(format!("a sequence of {kind}")))
                }
                sequence => Ok(sequence),
            }
        })?;
        if sequence != Some(true) {
            return Ok(Self::Random { seed, values: RandomColumn::new(&name, &field.ty, options)? });
        }
        let (min, max) = integer_range(kind);
        let start = options.require_with(&format!("{name}.start"), within(min, max))?;
        let end = options.require_with(&format!("{name}.end"), within(start, max))?;
        Ok(Self::Sequence { start, end, ty: field.ty.clone() })
    }

    /// The number of values in a sequence. A random column never ends, and returns `None`.
    pub fn len(&self) -> Option<u64> {
        match self {
            Self::Sequence { start, end, .. } => Some(end.abs_diff(*start).saturating_add(1)),
            Self::Random { .. } => None,
        }
    }

    /// About how many bytes a value takes.
    pub fn width(&self) -> usize {
        match self {
            Self::Sequence { .. } => 8,
            Self::Random { values, .. } => values.width(),
        }
    }

    /// Returns the column's value for each of the row numbers.
    pub(super) fn generate(
        &self,
        rows: impl Iterator<Item = u64>,
        clock: GeneratorClock,
    ) -> Result<ArrayRef> {
        match self {
            Self::Random { seed, values } => {
                values.generate(&rows.map(|row| draw(*seed, row)).collect::<Vec<_>>(), clock)
            }
            Self::Sequence { start, ty, .. } => {
                let numbers = Int64Array::from_iter_values(rows.map(|row| start.wrapping_add_unsigned(row)));
                if ty.kind.is_binary() {
                    return Ok(Arc::new(BinaryArray::from_iter_values(
                        numbers.values().iter().map(|n| n.to_be_bytes()),
                    )));
                }
                Ok(cast(&numbers, &ty.arrow())?)
            }
        }
    }
}
