//! The code of a function, over whole columns, and the macros that make it from the code for a row.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take;

use super::argument::Param;
use super::output::KernelOutput;
use crate::error::Result;

/// What a kernel is given for one batch.
pub(super) struct KernelArgs<'a> {
    /// Each has a value for every row, or one value for all of them.
    pub columns: &'a [ArrayRef],
    pub output: KernelOutput<'a>,
}

impl KernelArgs<'_> {
    /// An argument with a value for every row, even if it is a literal.
    pub fn full(&self, index: usize) -> Result<ArrayRef> {
        let (column, rows) = (&self.columns[index], self.output.rows);
        Ok(if column.len() == rows {
            column.clone()
        } else {
            take(column, &UInt32Array::from_value(0, rows), None)?
        })
    }

    pub fn all_full(&self) -> Result<Vec<ArrayRef>> {
        (0..self.columns.len()).map(|index| self.full(index)).collect()
    }
}

type KernelFn = dyn Fn(&KernelArgs) -> Result<ArrayRef> + Send + Sync;

#[derive(Clone)]
pub(super) struct Kernel {
    pub run: Arc<KernelFn>,
    /// What [`rows!`] read from the types that the code asks for.
    pub params: Vec<Param>,
    /// Whether some value makes it fail.
    pub fallible: bool,
    /// Whether a row takes it much longer than copying that row does.
    pub costly: bool,
}

impl Kernel {
    pub fn new(run: impl Fn(&KernelArgs) -> Result<ArrayRef> + Send + Sync + 'static) -> Self {
        Self { run: Arc::new(run), params: Vec::new(), fallible: false, costly: false }
    }

    pub fn fallible(self, fallible: bool) -> Self {
        Self { fallible, ..self }
    }

    pub fn costly(self) -> Self {
        Self { costly: true, ..self }
    }

    /// Gives its first argument.
    pub fn passthrough() -> Self {
        Self::new(|args| args.full(0))
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("kernel")
    }
}

/// Runs the code for a row over [`KernelArgs`], and hands the results to a method of [`KernelOutput`].
/// The code gives a `Result` of an `Option`.
macro_rules! each_row {
    ($args:ident => $collect:ident, |$($name:ident: $ty:ty),* $(; $out:ident)?| $body:expr) => {{
        #[allow(unused_imports)]
        use $crate::function::argument::Argument;
        let mut _next = 0;
        $(let $name = <$ty>::column(&$args.columns[_next]); _next += 1;)*
        $args.output.$collect(|_row $(, $out)?| {
            $(let Some($name) = <$ty as Argument>::get(&$name, _row) else { return Ok(None) };)*
            $body
        })
    }};
}

/// Makes a [`Kernel`] from the code for one row.
///
/// - `rows!(|text: &str, n: i64| value)` gives a value or an `Option`; `?` gives NULL.
/// - `rows!(|text: &str; out| ...)` writes a string or bytes to `out`, and so allocates nothing.
/// - `rows!(try |...| ...)` gives a `Result` of either, and `?` fails the job.
macro_rules! rows {
    (|| $body:expr) => {
        rows!(@ false, [], [], Ok(Some($body)))
    };
    (try |$($name:ident: $ty:ty),* $(; $out:ident)?| $body:expr) => {
        rows!(@ true, [$($name: $ty),*], [$($out)?], {
            let result: $crate::error::Result<_> = $body;
            result.map($crate::function::output::Nullable::or_null)
        })
    };
    (|$($name:ident: $ty:ty),* $(; $out:ident)?| $body:expr) => {
        rows!(@ false, [$($name: $ty),*], [$($out)?], {
            #[allow(clippy::redundant_closure_call, clippy::unit_arg)]
            Ok((|| $crate::function::output::Nullable::or_null($body))())
        })
    };
    (@ $fallible:expr, [$($name:ident: $ty:ty),*], [], $body:expr) => {
        rows!(@ $fallible, [$($ty),*], |args| each_row!(args => values, |$($name: $ty),*| $body))
    };
    (@ $fallible:expr, [$($name:ident: $ty:ty),*], [$out:ident], $body:expr) => {
        rows!(@ $fallible, [$($ty),*], |args| each_row!(args => text, |$($name: $ty),*; $out| $body))
    };
    (@ $fallible:expr, [$($ty:ty),*], |$args:ident| $run:expr) => {
        $crate::function::kernel::Kernel {
            params: vec![$(<$ty as $crate::function::argument::Argument>::PARAM),*],
            ..$crate::function::kernel::Kernel::new(move |$args| $run).fallible($fallible)
        }
    };
}
