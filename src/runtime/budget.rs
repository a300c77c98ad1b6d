//! `table.exec.state.memory-limit`: what all operators of a job may hold together.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::config::{TableConfig, available_memory};
use crate::error::{Error, Result};
use crate::plan::OperatorNode;

pub(super) struct StateMemoryPool {
    limit: usize,
    /// The bytes of each operator, over all of its tasks.
    held: Mutex<BTreeMap<Arc<str>, usize>>,
}

/// One task's part of an operator's state, which is given back when the task ends.
pub(super) struct StateReservation {
    budget: Arc<StateMemoryPool>,
    operator: Arc<str>,
    bytes: usize,
}

impl StateMemoryPool {
    /// By default state gets a third of the memory, since a checkpoint copies it and encodes the copy.
    pub fn new(config: &TableConfig) -> Arc<Self> {
        let limit = config.state_memory.or_else(|| Some(available_memory()? / 3)).unwrap_or(usize::MAX);
        Arc::new(Self { limit, held: Mutex::default() })
    }

    pub fn reservation(self: &Arc<Self>, node: &OperatorNode) -> StateReservation {
        StateReservation {
            budget: self.clone(),
            operator: format!("{}({})", node.name, node.detail).into(),
            bytes: 0,
        }
    }
}

impl StateReservation {
    /// Fails if the job's state grows beyond the limit.
    pub fn try_resize(&mut self, bytes: usize) -> Result<()> {
        let before = std::mem::replace(&mut self.bytes, bytes);
        if bytes == before {
            return Ok(());
        }
        let mut held = self.budget.held.lock();
        let own = held.entry(self.operator.clone()).or_default();
        *own = *own - before + bytes;
        let exceeded = bytes > before && held.values().sum::<usize>() > self.budget.limit;
        let largest = held.iter().filter(|_| exceeded).max_by_key(|(_, bytes)| **bytes);
        let Some((operator, &bytes)) = largest else { return Ok(()) };
        let (limit, size) = (spell(self.budget.limit), spell(bytes));
        let message = format!(
            "the job's state has outgrown its memory limit of {limit}; the largest is that of {operator}, with {size}"
        );
        Err(Error::failed(message).hint(
            "raise 'table.exec.state.memory-limit', let old state expire with 'table.exec.state.ttl', \
             or bound it in time with a window or an interval join",
        ))
    }
}

impl Drop for StateReservation {
    fn drop(&mut self) {
        _ = self.try_resize(0);
    }
}

fn spell(bytes: usize) -> String {
    let (unit, name) = if bytes < 1 << 20 { (1 << 10, "kb") } else { (1 << 20, "mb") };
    format!("{:.1}{name}", bytes as f64 / f64::from(unit))
}
