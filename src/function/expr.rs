//! A bound expression: columns by position, and Flink's type at every node.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion_common::ScalarValue;
use datafusion_expr::Operator;

use super::kernel::Kernel;
use super::short_circuit::ShortCircuitOp;
use crate::types::{Kind, Type};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Expr {
    pub ty: Type,
    pub node: ExprNode,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ExprNode {
    Column(usize),
    /// A value of `ty.arrow()`.
    Literal(ScalarValue),
    Call(Arc<Function>, Vec<Expr>),
}

/// An operator or a function, resolved for the types of its arguments.
#[derive(Debug)]
pub(crate) struct Function {
    /// In upper case. With the arguments and the result type, it fixes the meaning.
    pub name: String,
    /// Whether equal arguments can give different values, as with the clock and random functions.
    pub volatile: bool,
    pub(super) body: FunctionBody,
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

/// How a function is computed.
#[derive(Debug)]
pub(super) enum FunctionBody {
    Kernel(Kernel),
    /// DataFusion's, for two arguments of one Arrow type. It cannot fail.
    Operator(Operator),
    Case,
    /// A search among literals.
    InList,
    Guarded(ShortCircuitOp),
}

impl Expr {
    pub(super) fn call(name: &str, volatile: bool, body: FunctionBody, args: Vec<Self>, ty: Type) -> Self {
        Self { ty, node: ExprNode::Call(Arc::new(Function { name: name.to_owned(), volatile, body }), args) }
    }

    pub fn column(index: usize, ty: Type) -> Self {
        Self { ty, node: ExprNode::Column(index) }
    }

    pub fn literal(value: ScalarValue, kind: Kind) -> Self {
        Self { ty: Type { kind, nullable: value.is_null() }, node: ExprNode::Literal(value) }
    }

    pub fn null(kind: Kind) -> Self {
        let ty = kind.nullable();
        let value = ScalarValue::try_from(&ty.arrow()).expect("each of our types has a scalar");
        Self { ty, node: ExprNode::Literal(value) }
    }

    pub fn bigint(value: i64) -> Self {
        Self::literal(value.into(), Kind::BigInt)
    }

    /// A `CHAR(n)` literal.
    pub fn string(text: &str) -> Self {
        Self::literal(text.into(), Kind::Char(text.chars().count() as u32))
    }

    pub fn as_column(&self) -> Option<usize> {
        if let ExprNode::Column(index) = self.node { Some(index) } else { None }
    }

    /// The name and the arguments, if this is a call.
    pub fn as_call(&self) -> Option<(&str, &[Self])> {
        if let ExprNode::Call(function, args) = &self.node { Some((&function.name, args)) } else { None }
    }

    /// The value of a literal integer, or of a day-time interval in milliseconds.
    pub fn as_i64(&self) -> Option<i64> {
        match self.node {
            ExprNode::Literal(ScalarValue::Int8(value)) => value.map(i64::from),
            ExprNode::Literal(ScalarValue::Int16(value)) => value.map(i64::from),
            ExprNode::Literal(ScalarValue::Int32(value)) => value.map(i64::from),
            ExprNode::Literal(ScalarValue::Int64(value) | ScalarValue::DurationMillisecond(value)) => value,
            _ => None,
        }
    }

    /// The value of a literal string.
    pub fn as_str(&self) -> Option<&str> {
        if let ExprNode::Literal(ScalarValue::Utf8(text)) = &self.node { text.as_deref() } else { None }
    }

    pub fn is_literal(&self) -> bool {
        matches!(self.node, ExprNode::Literal(_))
    }

    fn args(&self) -> &[Self] {
        self.as_call().map_or(&[], |(_, args)| args)
    }

    /// The columns that it reads, once for each use.
    pub fn columns(&self) -> Vec<usize> {
        self.as_column().into_iter().chain(self.args().iter().flat_map(Self::columns)).collect()
    }

    /// The columns that any of `exprs` reads, in ascending order.
    pub fn columns_read_by<'a>(exprs: impl IntoIterator<Item = &'a Self>) -> Vec<usize> {
        Vec::from_iter(exprs.into_iter().flat_map(Self::columns).collect::<BTreeSet<_>>())
    }

    fn calls(&self, test: fn(&Function) -> bool) -> bool {
        matches!(&self.node, ExprNode::Call(function, _) if test(function))
            || self.args().iter().any(|arg| arg.calls(test))
    }

    pub fn is_volatile(&self) -> bool {
        self.calls(|function| function.volatile)
    }

    /// Whether some value can make it fail the job, so that it must not run on more rows than written.
    pub fn can_fail(&self) -> bool {
        self.calls(|function| matches!(&function.body, FunctionBody::Kernel(kernel) if kernel.fallible))
    }

    pub(super) fn is_costly(&self) -> bool {
        self.calls(|function| matches!(&function.body, FunctionBody::Kernel(kernel) if kernel.costly))
    }

    /// Replaces each column, given by its index and type.
    pub fn substitute(&self, with: &impl Fn(usize, &Type) -> Self) -> Self {
        match &self.node {
            ExprNode::Column(index) => with(*index, &self.ty),
            ExprNode::Literal(_) => self.clone(),
            ExprNode::Call(function, args) => {
                let args = args.iter().map(|arg| arg.substitute(with)).collect();
                Self { ty: self.ty.clone(), node: ExprNode::Call(function.clone(), args) }
            }
        }
    }

    /// Moves each column to another index.
    pub fn remap(&self, to: impl Fn(usize) -> usize) -> Self {
        self.substitute(&|index, ty| Self::column(to(index), ty.clone()))
    }

    /// The same over an input that has only the `kept` columns, which ascend.
    pub fn remap_to_kept(&self, kept: &[usize]) -> Self {
        self.remap(|column| kept.partition_point(|&other| other < column))
    }

    /// The terms of a condition that must all hold, in their written order. TRUE has none.
    pub fn conjuncts(&self) -> Vec<Self> {
        match (&self.node, self.as_call()) {
            (ExprNode::Literal(ScalarValue::Boolean(Some(true))), _) => Vec::new(),
            (_, Some(("AND", args))) => args.iter().flat_map(Self::conjuncts).collect(),
            _ => vec![self.clone()],
        }
    }

    /// The inverse of [`Self::conjuncts`].
    pub fn conjunction(mut conjuncts: Vec<Self>) -> Self {
        if conjuncts.len() < 2 {
            return conjuncts.pop().unwrap_or_else(|| true.into());
        }
        let ty = Type { kind: Kind::Boolean, nullable: conjuncts.iter().any(|term| term.ty.nullable) };
        Self::call("AND", false, FunctionBody::Guarded(ShortCircuitOp::And), conjuncts, ty)
    }
}

impl From<bool> for Expr {
    fn from(value: bool) -> Self {
        Self::literal(value.into(), Kind::Boolean)
    }
}

impl From<i32> for Expr {
    fn from(value: i32) -> Self {
        Self::literal(value.into(), Kind::Int)
    }
}

impl From<&str> for Expr {
    fn from(text: &str) -> Self {
        Self::string(text)
    }
}
