//! Formats a bound expression as SQL, for `EXPLAIN` and for the names of computed columns. The text of a
//! literal is also part of the lineage by which stored state is identified, so it must stay stable.

use std::fmt;

use datafusion_common::ScalarValue;

use super::cast_to_string::cast_to_string;
use super::expr::{Expr, ExprNode};
use crate::config::Zone;
use crate::types::{Field, Kind};

impl Expr {
    /// Formats the expression as SQL. Columns get their names from `input`, or are written as `$index`.
    pub fn display<'a>(&'a self, input: &'a [Field]) -> impl fmt::Display + 'a {
        self.sql(input, false)
    }

    /// With `operand`, an operator expression is put in parentheses.
    fn sql(&self, input: &[Field], operand: bool) -> String {
        let (name, args) = match &self.node {
            ExprNode::Column(index) => {
                return input.get(*index).map_or(format!("${index}"), |f| f.name.clone());
            }
            ExprNode::Literal(value) => {
                return literal_sql(value, &self.ty.kind).unwrap_or("NULL".to_owned());
            }
            ExprNode::Call(function, args) => (function.name.as_str(), args.as_slice()),
        };
        let list = |args: &[Self], separator: &str| {
            args.iter().map(|arg| arg.sql(input, separator != ", ")).collect::<Vec<_>>().join(separator)
        };
        let is_operator = name.starts_with(|c: char| c.is_ascii_punctuation() && c != '$')
            || name.starts_with("IS ")
            || matches!(name, "AND" | "OR" | "LIKE" | "SIMILAR TO");
        let bare = match (name, args) {
            ("CAST" | "TRY_CAST", _) => return format!("{name}({} AS {})", list(args, ", "), self.ty.kind),
            ("FIELD", [row, field]) => {
                return format!("{}.{}", row.sql(input, true), field.as_str().unwrap_or(""));
            }
            ("ITEM", [items, index]) => {
                return format!("{}[{}]", items.sql(input, true), index.sql(input, false));
            }
            ("IN", [value, items @ ..]) => format!("{} IN ({})", value.sql(input, true), list(items, ", ")),
            ("-" | "NOT", [value]) => format!("{name} {}", value.sql(input, true)),
            (_, [value]) if is_operator => format!("{} {name}", value.sql(input, true)),
            _ if is_operator => list(args, &format!(" {name} ")),
            _ => return format!("{name}({})", list(args, ", ")),
        };
        if operand { format!("({bare})") } else { bare }
    }
}

fn literal_sql(value: &ScalarValue, kind: &Kind) -> Option<String> {
    let column = cast_to_string(&value.to_array().ok()?, kind, Zone::UTC).ok()?;
    let text = column.iter().next()??;
    let bare = kind.is_numeric() || *kind == Kind::Boolean;
    Some(if bare { text.to_owned() } else { format!("'{}'", text.replace('\'', "''")) })
}
