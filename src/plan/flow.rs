//! What the planner knows about a relation while it lowers it. Each lowering function takes the [`Flow`] of
//! its inputs, adds operators to the graph, and returns the flow of its own rows.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::lineage::Lineage;
use super::{OutputPoint, SortKey, WindowShape};
use crate::function::Expr;
use crate::metrics::WatermarkedTable;
use crate::operator::{Keyed, KeyedFactory, OperatorFactory};
use crate::types::Field;

/// A stream of rows in the graph that is being built, and the properties of those rows.
#[derive(Clone)]
pub(super) struct Flow {
    /// Where the rows can be taken. A union has several, since its branches stay apart until the next
    /// exchange.
    pub output_points: Vec<OutputPoint>,
    pub fields: Vec<Field>,
    /// The role of each field.
    pub roles: Vec<ColumnRole>,
    /// Whether rows can be retracted.
    pub updating: bool,
    /// Digests of the conditions that the rows have passed while they could be retracted. If an edit changed
    /// one of them, a row could have passed the old condition and its retraction fail the new one.
    pub update_filters: BTreeSet<String>,
    /// Whether such a condition, or a column that was computed meanwhile, depends on the time zone.
    pub updates_in_zone: bool,
    /// A unique key of the result, if one is known.
    pub key: Option<Vec<usize>>,
    /// The order in which the final rows should be shown.
    pub order: Vec<SortKey>,
    /// The scans that feed it.
    pub scans: Vec<usize>,
    /// The tables whose watermarks decide which of these rows are late.
    pub timing: Vec<WatermarkedTable>,
    /// The lineage of the last relation that was lowered completely. While an operator is being added, that
    /// is the lineage of its input.
    pub lineage: Lineage,
}

/// What a column means for time and windows. A column keeps its role only while it is passed on untouched.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum ColumnRole {
    Plain,
    EventTime,
    ProcessingTime,
    WindowStart(Windowing),
    WindowEnd(Windowing),
    /// Numbers a row's copies, one for each grouping set, from 0.
    GroupingSet,
}

/// The windows that a `window_start` or `window_end` column belongs to.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Windowing {
    pub shape: WindowShape,
    /// Whether the time was a `TIMESTAMP_LTZ`, so that the bounds are local and the watermark is not.
    pub local: bool,
    pub processing_time: bool,
}

/// An operator, with its name and its details for `EXPLAIN`.
pub(super) struct OperatorSpec {
    pub name: &'static str,
    pub detail: String,
    pub factory: Arc<dyn OperatorFactory>,
}

impl ColumnRole {
    pub fn is_time(&self) -> bool {
        matches!(self, Self::EventTime | Self::ProcessingTime)
    }
}

impl OperatorSpec {
    pub fn new(
        name: &'static str,
        detail: impl Into<String>,
        factory: impl OperatorFactory + 'static,
    ) -> Self {
        Self { name, detail: detail.into(), factory: Arc::new(factory) }
    }

    /// Like [`Self::new`], for an operator that keeps state.
    pub fn keyed(
        name: &'static str,
        detail: impl Into<String>,
        factory: impl KeyedFactory + 'static,
    ) -> Self {
        Self::new(name, detail, Keyed::new(factory))
    }
}

impl Flow {
    /// Makes a flow of inserts whose columns have no special role.
    pub fn new(point: OutputPoint, fields: Vec<Field>) -> Self {
        Self {
            output_points: vec![point],
            roles: vec![ColumnRole::Plain; fields.len()],
            fields,
            updating: false,
            update_filters: BTreeSet::new(),
            updates_in_zone: false,
            key: None,
            order: Vec::new(),
            scans: Vec::new(),
            timing: Vec::new(),
            lineage: Lineage::default(),
        }
    }

    /// The same flow with other columns, of which nothing is known.
    pub fn reshape(self, fields: Vec<Field>) -> Self {
        Self { roles: vec![ColumnRole::Plain; fields.len()], fields, key: None, order: Vec::new(), ..self }
    }

    /// The same flow with other columns. `sources` names the old column that each one copies.
    pub fn rearrange(self, fields: Vec<Field>, sources: &[Option<usize>]) -> Self {
        let moved = |old: usize| sources.iter().position(|source| *source == Some(old));
        let roles =
            sources.iter().map(|source| source.map_or(ColumnRole::Plain, |old| self.roles[old].clone()));
        let order = self.order.iter().map_while(|key| Some(SortKey { column: moved(key.column)?, ..*key }));
        Self {
            fields,
            roles: roles.collect(),
            key: self.key.as_ref().and_then(|key| key.iter().map(|&old| moved(old)).collect()),
            order: order.collect(),
            ..self
        }
    }

    /// Adds the scans, watermarks and update properties of another flow whose rows meet this one's.
    pub fn merge_origins(&mut self, other: &Self) {
        fn add<T: PartialEq + Clone>(ours: &mut Vec<T>, theirs: &[T]) {
            let new: Vec<T> = theirs.iter().filter(|item| !ours.contains(item)).cloned().collect();
            ours.extend(new);
        }
        add(&mut self.scans, &other.scans);
        add(&mut self.timing, &other.timing);
        self.updating |= other.updating;
        self.updates_in_zone |= other.updates_in_zone;
        self.update_filters.extend(other.update_filters.iter().cloned());
    }

    /// Clears every role but processing time, for rows that no longer keep step with the watermark.
    pub fn clear_event_time(&mut self) {
        self.roles
            .iter_mut()
            .filter(|role| **role != ColumnRole::ProcessingTime)
            .for_each(|role| *role = ColumnRole::Plain);
    }

    pub fn types(&self) -> Vec<arrow::datatypes::DataType> {
        self.fields.iter().map(|field| field.ty.arrow()).collect()
    }

    /// Each column, as an expression.
    pub fn columns(&self) -> Vec<Expr> {
        self.fields.iter().enumerate().map(|(column, field)| Expr::column(column, field.ty.clone())).collect()
    }

    /// If rows can be retracted, returns the columns in which a retraction equals its row. Those are all but
    /// the processing-time columns, which are stamped anew.
    pub fn retraction_key(&self) -> Option<Vec<usize>> {
        let stable =
            (0..self.fields.len()).filter(|&column| self.roles[column] != ColumnRole::ProcessingTime);
        self.updating.then(|| stable.collect())
    }

    /// The names of some columns, for `EXPLAIN`.
    pub fn describe_columns(&self, columns: &[usize]) -> String {
        super::explain::names(columns.iter().map(|&column| &self.fields[column]))
    }

    /// The names of all columns, for an operator that keeps whole rows.
    pub fn describe_row(&self) -> String {
        format!("[{}]", super::explain::names(&self.fields))
    }

    /// `PARTITION BY` and `ORDER BY`, where they have keys, each after a space.
    pub fn describe_partition_and_order(&self, partition: &[usize], order: &[SortKey]) -> String {
        let key = |&SortKey { column, options }: &SortKey| {
            let direction = match (options.descending, options.nulls_first) {
                (false, true) => "",
                (false, false) => " NULLS LAST",
                (true, true) => " DESC NULLS FIRST",
                (true, false) => " DESC",
            };
            self.describe_columns(&[column]) + direction
        };
        let order = order.iter().map(key).collect::<Vec<_>>().join(", ");
        let clauses = [("PARTITION", self.describe_columns(partition)), ("ORDER", order)];
        clauses
            .iter()
            .filter(|(_, keys)| !keys.is_empty())
            .map(|(word, keys)| format!(" {word} BY {keys}"))
            .collect()
    }
}
