//! The `MAP_*` functions, which take maps apart into arrays, build them from arrays and merge them.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::take;

use super::array::chained;
use crate::error::{Error, Result};
use crate::function::call::{Builtin, CallBuilder};
use crate::function::expr::Expr;
use crate::function::kernel::Kernel;
use crate::function::nested::{children, entry, map_of, row_of};
use crate::function::output::Segments;
use crate::types::{Kind, Type};

pub(super) const ALL: &[Builtin] = &[
    ("MAP_KEYS", |c| list(c, |key, _| key, Some(0))),
    ("MAP_VALUES", |c| list(c, |_, value| value, Some(1))),
    ("MAP_ENTRIES", |c| list(c, |key, value| entry(&key, &value).nullable(), None)),
    ("MAP_UNION", |mut c| {
        let kind = c.unify(0..c.args.len())?.kind;
        c.require(matches!(kind, Kind::Map(..)))?;
        c.returns_unchecked(
            kind,
            Kernel::new(|args| {
                let Segments { offsets, items, nulls } = chained(args)?;
                let [keys, values] = [0, 1].map(|index| items.as_struct().column(index).clone());
                map_of(args.output, Segments { offsets, items: keys, nulls }, values)
            }),
        )
    }),
    ("MAP_FROM_ARRAYS", from_arrays),
];

/// Binds a function that returns a map's keys (`column` 0), its values (1) or its entries (`None`) as an
/// array.
fn list(c: CallBuilder, element: fn(Type, Type) -> Type, column: Option<usize>) -> Result<Expr> {
    let [Kind::Map(key, value)] = c.kinds()? else { return Err(c.mismatch()) };
    let element = element(*key, *value);
    let ty = element.arrow();
    c.returns_unchecked(
        Kind::Array(element.into()),
        Kernel::new(move |args| {
            let map = args.full(0)?;
            let (map, entries) = (map.as_map(), map.as_map().entries());
            let items = match column {
                Some(column) => entries.column(column).clone(),
                None => row_of(&ty, entries.columns().to_vec(), None, entries.len())?,
            };
            args.output.nest(Segments { offsets: map.offsets().clone(), items, nulls: map.nulls().cloned() })
        }),
    )
}

fn from_arrays(c: CallBuilder) -> Result<Expr> {
    let [Kind::Array(key), Kind::Array(value)] = c.kinds()? else { return Err(c.mismatch()) };
    let kernel = Kernel::new(|args| {
        let pairs = each_row!(args => segments, |keys: Range<usize>, values: Range<usize>; out| {
            if keys.len() != values.len() {
                return Err(Error::failed(format!("{} keys for {} values", keys.len(), values.len())));
            }
            Ok(Some(out.extend(keys.zip(values).map(|(key, value)| [key as u32, value as u32]))))
        })?;
        let Segments { offsets, items, nulls } = pairs;
        let side = |side: usize| -> Result<ArrayRef> {
            let picks = UInt32Array::from_iter_values(items.iter().map(|pair| pair[side]));
            Ok(take(&children(&args.columns[side]), &picks, None)?)
        };
        map_of(args.output, Segments { offsets, items: side(0)?, nulls }, side(1)?)
    });
    c.returns_unchecked(Kind::Map(key, value), kernel.fallible(true))
}
