//! A call on its way from a name and arguments to a typed expression.

use super::argument::Param;
use super::cast::cast;
use super::coercion::common_type;
use super::evaluator::fold;
use super::expr::{Expr, FunctionBody};
use super::kernel::Kernel;
use super::temporal::TemporalType;
use crate::config::Zone;
use crate::error::{Error, Result};
use crate::types::{Kind, Type};

/// A built-in's name, and how a call of it is checked, typed and given its code.
pub(super) type Builtin = (&'static str, fn(CallBuilder) -> Result<Expr>);

pub(super) struct CallBuilder {
    pub name: String,
    pub args: Vec<Expr>,
    pub zone: Zone,
    /// The argument types as written, for errors.
    written: Vec<Kind>,
    /// `None` for a result that is NULL only if an argument is.
    nullable: Option<bool>,
    volatile: bool,
}

impl CallBuilder {
    pub fn new(name: &str, args: Vec<Expr>, zone: Zone) -> Self {
        let written = args.iter().map(|arg| arg.ty.kind.clone()).collect();
        Self { name: name.to_owned(), args, zone, written, nullable: None, volatile: false }
    }

    /// Another call, from which this one is made.
    pub fn sub_call(&self, name: &str, args: Vec<Expr>) -> Self {
        Self::new(name, args, self.zone)
    }

    pub fn mismatch(&self) -> Error {
        let types: Vec<String> = self.written.iter().map(Kind::to_string).collect();
        Error::invalid(format!("cannot apply '{}' to ({})", self.name, types.join(", ")))
    }

    pub fn require(&self, holds: bool) -> Result<()> {
        if holds { Ok(()) } else { Err(self.mismatch()) }
    }

    pub fn arg(&self, index: usize) -> Result<&Expr> {
        self.args.get(index).ok_or_else(|| self.mismatch())
    }

    pub fn kind(&self, index: usize) -> Result<Kind> {
        Ok(self.arg(index)?.ty.kind.clone())
    }

    /// The types of exactly `N` arguments.
    pub fn kinds<const N: usize>(&self) -> Result<[Kind; N]> {
        self.require(self.args.len() == N)?;
        Ok(std::array::from_fn(|index| self.args[index].ty.kind.clone()))
    }

    pub fn timeline(&self, index: usize) -> Result<TemporalType> {
        TemporalType::of(&self.kind(index)?, self.zone).ok_or_else(|| self.mismatch())
    }

    /// An argument that must be a string literal.
    pub fn literal_arg(&self, index: usize) -> Result<String> {
        let text = self.arg(index)?.as_str().map(str::to_owned);
        text.ok_or_else(|| self.mismatch().hint(format!("argument {} must be a string literal", index + 1)))
    }

    /// Supplies the argument at `index`, if it is the first that was left out.
    pub fn default(mut self, index: usize, value: impl Into<Expr>) -> Self {
        if self.args.len() == index {
            self.args.push(value.into());
        }
        self
    }

    pub fn nullable(self, nullable: bool) -> Self {
        Self { nullable: Some(nullable), ..self }
    }

    /// The result can be NULL whatever the arguments are.
    pub fn or_null(self) -> Self {
        self.nullable(true)
    }

    pub fn volatile(self) -> Self {
        Self { volatile: true, ..self }
    }

    /// Casts an argument to a type that holds all its values, unless it is held that way already.
    pub fn widen(&mut self, index: usize, to: &Kind) -> Result<()> {
        if self.arg(index)?.ty.arrow() != to.clone().nullable().arrow() {
            let arg = std::mem::replace(&mut self.args[index], false.into());
            self.args[index] = cast(arg, to, self.zone, false)?;
        }
        Ok(())
    }

    /// Widens the chosen arguments to their common type, and gives that type.
    pub fn unify(&mut self, chosen: impl Iterator<Item = usize> + Clone) -> Result<Type> {
        let types =
            chosen.clone().map(|index| Ok(self.arg(index)?.ty.clone())).collect::<Result<Vec<_>>>()?;
        self.require(!types.is_empty())?;
        let ty = common_type(&types).map_err(|error| error.context(format!("in {}", self.name)))?;
        chosen.into_iter().try_for_each(|index| self.widen(index, &ty.kind))?;
        Ok(ty)
    }

    /// Checks the arguments, and gives each bare NULL a type.
    pub fn check_args(mut self, params: &[Param]) -> Result<Self> {
        let mismatch = |call: &Self| {
            let names: Vec<&str> = params.iter().map(|param| describe(*param)).collect();
            call.mismatch().hint(format!("it takes ({})", names.join(", ")))
        };
        if self.args.len() != params.len() {
            return Err(mismatch(&self));
        }
        for (index, param) in params.iter().enumerate() {
            let kind = self.kind(index)?;
            let (fits, to) = match param {
                Param::Any => continue,
                Param::Boolean => (kind == Kind::Boolean, Kind::Boolean),
                Param::Integer if kind.is_integer() => continue,
                Param::Integer => (false, Kind::Int),
                Param::Double => (kind.is_numeric(), Kind::Double),
                Param::Text => (kind.is_string(), Kind::STRING),
                Param::Bytes if kind.is_string() => continue,
                Param::Bytes => (kind.is_binary(), Kind::BYTES),
            };
            if !fits && kind != Kind::Null {
                return Err(mismatch(&self));
            }
            self.widen(index, &to)?;
        }
        Ok(self)
    }

    /// Checks one or more arguments that are all alike.
    pub fn check_variadic_args(self, param: Param) -> Result<Self> {
        let params = vec![param; self.args.len().max(1)];
        self.check_args(&params)
    }

    /// Finishes the call, checking the arguments against the types that the kernel asks for.
    pub fn returns(self, kind: Kind, kernel: Kernel) -> Result<Expr> {
        self.check_args(&kernel.params)?.returns_unchecked(kind, kernel)
    }

    /// Finishes a call whose arguments have been checked.
    pub fn returns_unchecked(self, kind: Kind, kernel: Kernel) -> Result<Expr> {
        self.finish(kind, FunctionBody::Kernel(kernel))
    }

    pub fn finish(self, kind: Kind, body: FunctionBody) -> Result<Expr> {
        Ok(fold(self.unfolded(kind, body)))
    }

    pub fn unfolded(self, kind: Kind, body: FunctionBody) -> Expr {
        let nullable = self.nullable.unwrap_or_else(|| self.args.iter().any(|arg| arg.ty.nullable));
        Expr::call(&self.name, self.volatile, body, self.args, Type { kind, nullable })
    }
}

fn describe(param: Param) -> &'static str {
    match param {
        Param::Any => "value",
        Param::Boolean => "boolean",
        Param::Integer => "integer",
        Param::Double => "number",
        Param::Text => "string",
        Param::Bytes => "bytes",
    }
}
