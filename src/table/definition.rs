//! What `CREATE TABLE` says.

use std::path::PathBuf;

use crate::config::Options;
use crate::error::Span;
use crate::function::Expr;
use crate::types::{Field, Type};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TableDefinition {
    pub name: String,
    pub span: Span,
    pub columns: Vec<ColumnDefinition>,
    /// The event-time column, and the `WATERMARK` expression over all columns.
    pub watermark: Option<(usize, Expr)>,
    pub primary_key: Vec<usize>,
    pub partition_keys: Vec<usize>,
    pub options: Options,
    /// What a relative path is relative to.
    pub folder: PathBuf,
    /// The partitions of a table that was handed in from Rust, which has no `connector` option.
    pub streams: Option<crate::connector::StreamSource>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ColumnDefinition {
    pub name: String,
    pub ty: Type,
    pub origin: ColumnOrigin,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ColumnOrigin {
    Physical,
    /// A virtual column is read and never written.
    Metadata {
        key: String,
        is_virtual: bool,
    },
    /// An expression over the other columns, by their index in the table.
    Computed(Expr),
}

impl ColumnDefinition {
    pub fn field(&self) -> Field {
        Field::new(&self.name, self.ty.clone())
    }

    /// Whether an `INSERT` gives it a value.
    pub fn is_written(&self) -> bool {
        matches!(self.origin, ColumnOrigin::Physical | ColumnOrigin::Metadata { is_virtual: false, .. })
    }
}
