//! Binds calls of the scalar functions that a user registers from Rust. The arguments are cast to the
//! declared types. Each result is checked for its length, type and nullability, so a faulty function fails
//! the job with a clear error.

use std::sync::Arc;

use arrow::array::ArrayRef;

use super::call::CallBuilder;
use super::coercion::is_assignable;
use super::expr::{Expr, FunctionBody};
use super::kernel::Kernel;
use crate::error::{Error, Result};
use crate::types::Type;

/// The code of a user's function. It takes columns of equal length, and returns one column of that length.
pub(super) type UserBody = Arc<dyn Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync>;

/// A registered function with its declared types.
#[derive(Clone)]
pub(super) struct UserFunction {
    pub params: Vec<Type>,
    pub result: Type,
    pub body: UserBody,
}

impl UserFunction {
    /// Checks a call's arguments against the declared types, and returns the typed call.
    pub fn bind(&self, mut call: CallBuilder) -> Result<Expr> {
        let fits =
            call.args.iter().zip(&self.params).all(|(arg, param)| is_assignable(&arg.ty.kind, &param.kind));
        if !fits || call.args.len() != self.params.len() {
            let params: Vec<String> = self.params.iter().map(|param| param.kind.to_string()).collect();
            return Err(call.mismatch().hint(format!("it takes ({})", params.join(", "))));
        }
        self.params.iter().enumerate().try_for_each(|(index, param)| call.widen(index, &param.kind))?;
        let Self { result, body, .. } = self.clone();
        let kernel = Kernel::new(move |args| {
            let (rows, ty) = (args.output.rows, args.output.ty);
            // Without arguments the function cannot know the number of rows, so it is called for each.
            let column = if args.columns.is_empty() {
                let values =
                    (0..rows).map(|_| checked(body(&[])?, &result, 1)).collect::<Result<Vec<_>>>()?;
                arrow::compute::concat(&values.iter().map(AsRef::as_ref).collect::<Vec<_>>())?
            } else {
                checked(body(&args.all_full()?)?, &result, rows)?
            };
            // The two types can differ only in the names and the nullability of nested fields.
            Ok(arrow::compute::cast(&column, ty)?)
        });
        // The call is never folded, so that the user's code runs only while a job does.
        Ok(call
            .nullable(self.result.nullable)
            .unfolded(self.result.kind.clone(), FunctionBody::Kernel(kernel.fallible(true))))
    }
}

fn checked(column: ArrayRef, ty: &Type, rows: usize) -> Result<ArrayRef> {
    let problem = if column.len() != rows {
        format!("{} values for {rows} rows", column.len())
    } else if !column.data_type().equals_datatype(&ty.arrow()) {
        format!("{}, but {} is held as {}", column.data_type(), ty.kind, ty.arrow())
    } else if !ty.nullable && column.logical_null_count() > 0 {
        format!("a NULL, but is declared {ty}")
    } else {
        return Ok(column);
    };
    Err(Error::failed(format!("the function returned {problem}")))
}
