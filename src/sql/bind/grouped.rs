//! Binds the expressions that depend on how the rows were grouped: computed grouping keys, `GROUPING` and
//! `GROUP_ID`. The `group` module does the grouping itself.

use std::collections::HashMap;

use sqlparser::ast::{self, Expr as E};

use super::scope::GroupScope;
use super::{Clause, QueryBlock};
use crate::error::{Error, Result};
use crate::function::Expr;
use crate::sql::parse::with_span_of;

impl QueryBlock<'_> {
    /// Binds an expression over the rows as they were before grouping.
    pub(super) fn ungrouped(&mut self, expr: &ast::Expr) -> Result<Expr> {
        self.before_grouping(|block| block.expr(expr))
    }

    /// Runs `bind` with the groups and the aliases out of scope, so that names refer to the ungrouped rows.
    pub(super) fn before_grouping(&mut self, bind: impl FnOnce(&mut Self) -> Result<Expr>) -> Result<Expr> {
        let (groups, aliases) = (self.scope.groups.take(), std::mem::take(&mut self.scope.aliases));
        let result =
            self.within(Clause { name: "a grouping key", takes_subqueries: false, takes_over: false }, bind);
        (self.scope.groups, self.scope.aliases) = (groups, aliases);
        result
    }

    /// Returns the grouping key that `expr` repeats, such as `a + b` under `GROUP BY a + b`. Keys that are
    /// plain names are found when the name is resolved.
    pub(super) fn computed_key(&mut self, expr: &ast::Expr) -> Option<Expr> {
        let is_name = matches!(expr, E::Identifier(_) | E::CompoundIdentifier(_));
        let is_computed = |key: &Expr| key.as_column().is_none();
        let groups =
            self.scope.groups.clone().filter(|groups| !is_name && groups.keys.iter().any(is_computed))?;
        let bound = self.ungrouped(expr).ok()?;
        // A literal stays a literal, since some functions require one. With several grouping sets it must be
        // read as a key, because a set that lacks the key makes it NULL.
        groups.key(&bound).filter(|_| !bound.is_literal() || groups.sets.len() > 1)
    }

    /// Binds `GROUPING(a, b, ...)`, which has one bit for each argument. The bit is set if the row's grouping
    /// set lacks that key.
    pub(super) fn grouping(&mut self, args: &[&ast::Expr]) -> Result<Expr> {
        let groups = self.scope.groups.clone().ok_or_else(|| Error::invalid("GROUPING needs GROUP BY"))?;
        let mut masks = vec![0_i64; groups.sets.len()];
        for arg in args {
            let expr = self.ungrouped(arg)?;
            let key = groups.keys.iter().position(|key| *key == expr);
            let key =
                key.ok_or_else(|| with_span_of(*arg)(Error::invalid("GROUPING takes keys of GROUP BY")))?;
            masks
                .iter_mut()
                .zip(&groups.sets)
                .for_each(|(mask, set)| *mask = *mask << 1 | i64::from(!set.contains(&key)));
        }
        self.by_set(&groups, &masks)
    }

    /// Binds `GROUP_ID()`, which counts the earlier grouping sets that equal the row's set.
    pub(super) fn group_id(&self) -> Result<Expr> {
        let groups = self.scope.groups.as_ref().ok_or_else(|| Error::invalid("GROUP_ID needs GROUP BY"))?;
        let mut seen = HashMap::new();
        let repeats = groups.sets.iter().map(|set| *seen.entry(set).and_modify(|n| *n += 1).or_insert(0));
        self.by_set(groups, &repeats.collect::<Vec<_>>())
    }

    /// Given one value for each grouping set, returns an expression that selects the value of the row's set.
    fn by_set(&self, groups: &GroupScope, values: &[i64]) -> Result<Expr> {
        let mut branches = Vec::new();
        for (number, &value) in (0..).zip(values).skip(1) {
            let set = groups.columns[groups.keys.len()].clone();
            branches.extend([self.call("=", vec![set, Expr::bigint(number)])?, Expr::bigint(value)]);
        }
        branches.push(Expr::bigint(values[0]));
        if values.len() == 1 { Ok(Expr::bigint(values[0])) } else { self.call("CASE", branches) }
    }
}
