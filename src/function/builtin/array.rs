//! The `ARRAY_*` functions. Most of them only compute positions among the elements and let Arrow copy the
//! values, so they work for any element type.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, DynComparator, UInt32Array, make_comparator};
use arrow::compute::{SortOptions, interleave, take};
use hashbrown::HashSet;

use super::construct::array;
use super::slicing::join;
use crate::error::Result;
use crate::function::argument::{Argument, Param};
use crate::function::call::{Builtin, CallBuilder};
use crate::function::expr::Expr;
use crate::function::kernel::{Kernel, KernelArgs};
use crate::function::nested::{children, sort_keys};
use crate::function::output::Segments;
use crate::types::{Kind, Type};

pub(super) const ALL: &[Builtin] = &[
    ("ARRAY_CONTAINS", |c| {
        let nullable = c.arg(0)?.ty.nullable;
        search(c)?.nullable(nullable).returns_unchecked(
            Kind::Boolean,
            Kernel::new(|args| {
                let compare = comparator(args, &children(&args.columns[1]))?;
                each_row!(args => values, |items: Range<usize>, sought: Range<usize>| {
                    Ok(Some(items.into_iter().any(|item| compare(item, sought.start).is_eq())))
                })
            }),
        )
    }),
    ("ARRAY_POSITION", |c| {
        let nullable = c.args.iter().any(|arg| arg.ty.nullable);
        search(c)?.nullable(nullable).returns_unchecked(
            Kind::Int,
            Kernel::new(|args| {
                let values = children(&args.columns[1]);
                let compare = comparator(args, &values)?;
                each_row!(args => values, |items: Range<usize>, sought: Range<usize>| {
                    let found = items.into_iter().position(|item| compare(item, sought.start).is_eq());
                    Ok(values.is_valid(sought.start).then(|| found.map_or(0, |index| index as i64 + 1)))
                })
            }),
        )
    }),
    ("ARRAY_MIN", |c| extreme(c, false)),
    ("ARRAY_MAX", |c| extreme(c, true)),
    ("ARRAY_CONCAT", concat),
    ("ARRAY_APPEND", |c| concat(wrap(c)?)),
    ("ARRAY_PREPEND", |c| {
        let mut c = wrap(c)?;
        c.args.reverse();
        concat(c)
    }),
    ("ARRAY_DISTINCT", |c| filter_elements(c.check_args(&[Param::Any])?, true, false)),
    ("ARRAY_UNION", |c| {
        filter_elements(
            c.sub_call("ARRAY_DISTINCT", vec![concat(c.sub_call("ARRAY_CONCAT", c.args.clone()))?]),
            true,
            false,
        )
    }),
    ("ARRAY_EXCEPT", |c| filter_elements(c.check_args(&[Param::Any; 2])?, true, false)),
    ("ARRAY_INTERSECT", |c| filter_elements(c.check_args(&[Param::Any; 2])?, true, true)),
    ("ARRAY_REMOVE", |c| filter_elements(wrap(c)?, false, false)),
    ("ARRAY_REVERSE", |c| {
        rearrange(
            c.check_args(&[Param::Any])?,
            |args| each_row!(args => segments, |items: Range<usize>; out| Ok(Some(out.extend(items.rev())))),
        )
    }),
    ("ARRAY_SLICE", |c| {
        rearrange(c.default(2, -1).check_args(&[Param::Any, Param::Integer, Param::Integer])?, |args| {
            each_row!(args => segments, |items: Range<usize>, first: i64, last: i64; out| {
                let after = items.len() as i64 + 1;
                let place = |at: i64| if at < 0 { (after + at).max(0) } else { at.max(1) } as usize;
                let (skipped, end) = (place(first).saturating_sub(1), place(last));
                Ok(Some(out.extend(items.take(end).skip(skipped))))
            })
        })
    }),
    ("ARRAY_SORT", |c| {
        let c = c.default(1, true);
        let ascending = c.arg(1)?.clone();
        rearrange(c.default(2, ascending).check_args(&[Param::Any, Param::Boolean, Param::Boolean])?, sort)
    }),
    ("ARRAY_JOIN", join_strings),
];

fn element(c: &CallBuilder) -> Result<Type> {
    if let Kind::Array(element) = c.kind(0)? { Ok(*element) } else { Err(c.mismatch()) }
}

/// Turns the second argument into an array of that one element.
fn wrap(c: CallBuilder) -> Result<CallBuilder> {
    let mut c = c.check_args(&[Param::Any; 2])?;
    c.args[1] = array(c.sub_call("ARRAY", vec![c.args[1].clone()]))?;
    Ok(c)
}

/// Casts all arguments to one common array type, and returns it.
fn unify(c: &mut CallBuilder) -> Result<Kind> {
    element(c)?;
    Ok(c.unify(0..c.args.len()).map_err(|_| c.mismatch())?.kind)
}

fn search(c: CallBuilder) -> Result<CallBuilder> {
    let mut c = wrap(c)?;
    unify(&mut c).map(|_| c)
}

/// Returns a comparator between the first argument's elements and the values of `other`. NULL equals NULL.
fn comparator(args: &KernelArgs, other: &ArrayRef) -> Result<DynComparator> {
    Ok(make_comparator(&children(&args.columns[0]), other, SortOptions::default())?)
}

fn extreme(c: CallBuilder, greatest: bool) -> Result<Expr> {
    let kind = element(&c)?.kind;
    c.check_args(&[Param::Any])?.or_null().returns_unchecked(
        kind,
        Kernel::new(move |args| {
            let values = children(&args.columns[0]);
            let compare =
                make_comparator(&values, &values, SortOptions { descending: greatest, nulls_first: false })?;
            let picks =
                each_row!(args => values, |items: Range<usize>| Ok(items.min_by(|&a, &b| compare(a, b))));
            Ok(take(&values, &picks?, None)?)
        }),
    )
}

/// Concatenates, for each row, the items of all the arguments, which are arrays or maps. The row is NULL if
/// any argument is.
pub(super) fn chained(args: &KernelArgs) -> Result<Segments<ArrayRef>> {
    let lists: Vec<_> = args.columns.iter().map(Range::column).collect();
    let Segments { offsets, items, nulls } = args.output.segments(|row, picks| {
        Ok(lists.iter().enumerate().try_for_each(|(source, list)| {
            <Range<usize>>::get(list, row).map(|items| picks.extend(items.map(|item| (source, item))))
        }))
    })?;
    let sources: Vec<_> = args.columns.iter().map(children).collect();
    Ok(Segments {
        offsets,
        items: interleave(&sources.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &items)?,
        nulls,
    })
}

fn concat(mut c: CallBuilder) -> Result<Expr> {
    let kind = unify(&mut c)?;
    c.returns_unchecked(kind, Kernel::new(|args| args.output.nest(chained(args)?)))
}

/// Binds a function that builds each array from the first argument's elements, at the positions that `pick`
/// returns.
fn rearrange(
    c: CallBuilder,
    pick: impl Fn(&KernelArgs) -> Result<Segments<Vec<usize>>> + Send + Sync + 'static,
) -> Result<Expr> {
    let kind = Kind::Array(element(&c)?.into());
    c.returns_unchecked(
        kind,
        Kernel::new(move |args| {
            let Segments { offsets, items, nulls } = pick(args)?;
            let picks = UInt32Array::from_iter_values(items.into_iter().map(|item| item as u32));
            args.output.nest(Segments {
                offsets,
                items: take(&children(&args.columns[0]), &picks, None)?,
                nulls,
            })
        }),
    )
}

/// Filters the first argument's elements. With `shared` it keeps those that the second argument also has, and
/// otherwise those that the second argument, if there is one, lacks. `distinct` also drops repeats.
fn filter_elements(mut c: CallBuilder, distinct: bool, shared: bool) -> Result<Expr> {
    unify(&mut c)?;
    rearrange(c, move |args| {
        let keys = args.columns.iter().map(|list| sort_keys(&children(list))).collect::<Result<Vec<_>>>()?;
        let lists: Vec<_> = args.columns.iter().map(Range::column).collect();
        let (mut others, mut seen) = (HashSet::new(), HashSet::new());
        let mut pick = |row, picks: &mut Vec<usize>| {
            others.clear();
            seen.clear();
            if let Some(list) = lists.get(1) {
                others.extend(<Range<usize>>::get(list, row)?.map(|item| keys[1].row(item)));
            }
            picks.extend(<Range<usize>>::get(&lists[0], row)?.filter(|&item| {
                let key = keys[0].row(item);
                others.contains(&key) == shared && (!distinct || seen.insert(key))
            }));
            Some(())
        };
        args.output.segments(|row, picks| Ok(pick(row, picks)))
    })
}

fn sort(args: &KernelArgs) -> Result<Segments<Vec<usize>>> {
    let values = children(&args.columns[0]);
    let compare = comparator(args, &values)?;
    each_row!(args => segments, |items: Range<usize>, ascending: bool, nulls_first: bool; out| {
        let start = out.len();
        out.extend(items);
        out[start..].sort_by(|&a, &b| {
            let by_null = (values.is_null(a) != nulls_first).cmp(&(values.is_null(b) != nulls_first));
            by_null.then_with(|| if ascending { compare(a, b) } else { compare(b, a) })
        });
        Ok(Some(()))
    })
}

fn join_strings(c: CallBuilder) -> Result<Expr> {
    c.require(element(&c)?.kind.is_string())?;
    let params = &[Param::Any, Param::Text, Param::Text][..c.args.len().clamp(2, 3)];
    c.check_args(params)?.returns_unchecked(
        Kind::STRING,
        Kernel::new(|args| {
            let values = args.columns[0].as_list::<i32>().values().as_string::<i32>();
            let write = |out: &mut Vec<u8>, items: Range<usize>, separator: &str, null: Option<&str>| {
                let parts =
                    items.filter_map(|item| values.is_valid(item).then(|| values.value(item)).or(null));
                join(out, parts, separator).map(Some)
            };
            match args.columns.len() {
                2 => each_row!(args => text, |items: Range<usize>, with: &str; out| {
                    write(out, items, with, None)
                }),
                _ => each_row!(args => text, |items: Range<usize>, with: &str, null: &str; out| {
                    write(out, items, with, Some(null))
                }),
            }
        }),
    )
}
