//! Operators that keep state by key, and the code that owns that state for them.
//!
//! A [`KeyedFactory`] declares the state in a [`StateSchema`]. Its [`KeyedOperator`] keeps the state of some
//! keys in memory, in whatever form is fastest, and can export and import the rows of any key. [`KeyedState`]
//! runs the operator, and does the rest:
//!
//! - Before a batch is processed or a watermark passes, it loads the keys that are needed from the store.
//! - For a checkpoint, it writes the keys that have changed to the store.
//! - When memory is full, it does the same, and then goes on with a new, empty operator. The keys that are
//!   still in use come back with their next rows.
//! - If few of them come twice before the next spill, it applies the input in sorted [`bundle`]s.

mod bundle;
mod load;
mod save;
mod state;

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::ArrayRef;
use async_trait::async_trait;
pub(crate) use save::StateSnapshot;
pub(crate) use state::KeyedState;

use super::{Operator, OperatorFactory, OperatorOutput};
use crate::error::Result;
use crate::message::{Batch, MAX_WATERMARK};
use crate::state::{StateKeys, StateRows, StateSchema, StateWriter};

/// The due time of state that is needed when the input ends.
pub(super) const AT_END: i64 = MAX_WATERMARK - 1;

/// The description of a keyed operator in a plan. The planner creates it, and all tasks of a stage share it.
/// Each task's [`KeyedState`] builds an operator from it at the start, and another after each spill.
pub(crate) trait KeyedFactory: Send + Sync {
    fn schema(&self) -> Result<StateSchema>;

    /// How long the rows of one input are kept. It may be longer than the schema's TTL.
    fn input_ttl(&self, _port: usize) -> Result<Option<Duration>> {
        Ok(self.schema()?.ttl)
    }

    /// Whether its results wait for the watermark. The metrics report the watermarks of such operators.
    fn awaits_watermark(&self) -> bool {
        false
    }

    /// Whether its input may wait in a [`bundle`], which changes the order of the rows of different keys. The input
    /// must have only inserts, none of which can be late.
    fn allows_bundles(&self) -> bool {
        false
    }

    /// Builds an operator with empty state.
    fn build(&self) -> Result<Box<dyn KeyedOperator>>;
}

/// The logic of an operator that keeps state by key. The methods that [`Operator`] also has mean the same.
///
/// The state of one key must not depend on that of another, since at any time only some keys are in memory.
/// Any method may be given the id of a key that the operator has not seen, which has no state.
#[async_trait]
pub(crate) trait KeyedOperator: Any + Send {
    /// `ids` has the id of each row's key.
    async fn process(
        &mut self,
        port: usize,
        batch: Batch,
        ids: &[u32],
        keys: &mut StateKeys,
        out: &mut OperatorOutput<'_>,
    ) -> Result<()>;

    /// Whether a batch concerns all keys, as a `TRUNCATE` does. It then goes to [`Self::sweep`] instead.
    fn concerns_all_keys(&self, _batch: &Batch) -> bool {
        false
    }

    /// Applies such a batch to some keys. It is called until it has had all that are in memory, and all in the
    /// store that are [due](Self::due) at any time. A key may come more than once.
    async fn sweep(
        &mut self,
        _batch: &Batch,
        _ids: &[u32],
        _keys: &mut StateKeys,
        _out: &mut OperatorOutput<'_>,
    ) -> Result<()> {
        Ok(())
    }

    async fn flush(&mut self, _keys: &mut StateKeys, _out: &mut OperatorOutput<'_>) -> Result<()> {
        Ok(())
    }

    /// Whether a flush costs little for any key, however hot. Among very many keys, the operator is then flushed while
    /// their state is still in the processor's cache.
    fn flushes_cheaply(&self) -> bool {
        false
    }

    /// If the keys that are due do not fit in memory together, several operators get the same watermark, each
    /// with some of those keys. One whose state grows by this work should watch its [`Growth`](crate::state::Growth).
    async fn advance_watermark(
        &mut self,
        watermark: i64,
        _keys: &mut StateKeys,
        _out: &mut OperatorOutput<'_>,
    ) -> Result<i64> {
        Ok(watermark)
    }

    /// The earliest time at which `advance_watermark` has work to do for a key. A key that is not in memory
    /// is loaded once the [`Self::horizon`] reaches that time.
    fn due(&self, _id: u32) -> Option<i64> {
        None
    }

    /// How many of a key's pages are due by `horizon`, if their rows may then stay in memory.
    fn pages_due(&self, _id: u32, _horizon: i64) -> usize {
        0
    }

    /// The latest due time that a watermark may bring about.
    fn horizon(&self, watermark: i64) -> i64 {
        watermark
    }

    /// Drops whatever has outlived the TTL among the state of these keys. They have had no input since the
    /// last flush. It is called only if the schema has a TTL.
    fn expire(&mut self, _ids: &[u32], _keys: &mut StateKeys, _out: &mut OperatorOutput<'_>) -> Result<()> {
        Ok(())
    }

    /// Whether `tick` must be called even without a TTL.
    fn needs_ticks(&self) -> bool {
        false
    }

    fn tick(&mut self, _keys: &StateKeys) -> Result<()> {
        Ok(())
    }

    /// Takes over what is not state, such as a timer of the wall clock, from the operator that a spill has
    /// replaced with this one.
    fn inherit(&mut self, _old: Box<dyn Any>) {}

    /// Whether a key has no state in memory after a flush. Unless it has pages, its id is then given to
    /// another.
    fn is_empty(&self, id: u32) -> bool;

    /// Estimates the memory that the state takes. It is called for each batch, so it must not visit rows.
    fn state_bytes(&self) -> usize;

    /// Writes all rows of the given keys, none of which is empty. It follows a flush.
    fn export(&mut self, ids: &[u32], state: &mut StateWriter) -> Result<()>;

    /// Moves rows to [pages](StateKeys::write_pages) before a spill, for each changed key that has at least
    /// `least` bytes of them. An operator that does not needs all state of a key in memory at once.
    fn page_out(&mut self, _least: usize, _keys: &mut StateKeys) -> Result<()> {
        Ok(())
    }

    /// Returns the one row of [`StateSchema::summary`] for a key that has pages.
    fn export_summary(&mut self, _id: u32) -> Result<Vec<ArrayRef>> {
        Ok(Vec::new())
    }

    /// Takes over that row. It follows the import of the rows that the key has outside its pages.
    fn import_summary(&mut self, _id: u32, _summary: &[ArrayRef], _keys: &StateKeys) -> Result<()> {
        Ok(())
    }

    /// Returns the rows of each unkeyed table, in the order of the schema.
    fn export_unkeyed(&self) -> Vec<Batch> {
        Vec::new()
    }

    /// Adds exported rows to a table, without emitting anything or finding them late. The rows of one key may
    /// come in several calls, in the order in which they were written.
    fn import(&mut self, table: usize, state: StateRows, keys: &mut StateKeys) -> Result<()>;
}

/// Makes a keyed operator part of a plan.
pub(crate) struct Keyed(pub Arc<dyn KeyedFactory>);

impl Keyed {
    pub fn new(factory: impl KeyedFactory + 'static) -> Self {
        Self(Arc::new(factory))
    }
}

impl OperatorFactory for Keyed {
    fn build(&self) -> Result<Box<dyn Operator>> {
        Ok(Box::new(KeyedState::new(self.0.clone())?))
    }

    fn keyed(&self) -> Option<Arc<dyn KeyedFactory>> {
        Some(self.0.clone())
    }
}
