//! Enforces `table.exec.state.memory-limit`. Each task reports the size of its operators' state, and the job
//! fails with the name of the largest operator if the sum in this process passes the limit.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::config::{TableConfig, available_memory};
use crate::error::{Error, Result};
use crate::plan::OperatorNode;

/// Counts the bytes of state that a job's operators hold in this process.
pub(super) struct StateMemoryPool {
    limit: usize,
    /// The bytes of each operator, over all of its tasks.
    reserved: Mutex<BTreeMap<Arc<str>, usize>>,
}

/// The bytes that one operator holds in one task. They are returned to the pool when the task ends.
pub(super) struct StateReservation {
    pool: Arc<StateMemoryPool>,
    operator: Arc<str>,
    bytes: usize,
}

impl StateMemoryPool {
    /// By default state gets a third of the memory, since a checkpoint copies it and encodes the copy.
    pub fn new(config: &TableConfig) -> Arc<Self> {
        let limit = config.state_memory.or_else(|| Some(available_memory()? / 3)).unwrap_or(usize::MAX);
        Arc::new(Self { limit, reserved: Mutex::default() })
    }

    /// An empty reservation for one task's instance of the operator `node`.
    pub fn reservation(self: &Arc<Self>, node: &OperatorNode) -> StateReservation {
        StateReservation {
            pool: self.clone(),
            operator: format!("{}({})", node.name, node.detail).into(),
            bytes: 0,
        }
    }
}

impl StateReservation {
    /// Sets the reservation's size. Fails if that grows the job's state beyond the limit.
    pub fn try_resize(&mut self, bytes: usize) -> Result<()> {
        let before = std::mem::replace(&mut self.bytes, bytes);
        if bytes == before {
            return Ok(());
        }
        let mut reserved = self.pool.reserved.lock();
        let own = reserved.entry(self.operator.clone()).or_default();
        *own = *own - before + bytes;
        let exceeded = bytes > before && reserved.values().sum::<usize>() > self.pool.limit;
        let largest = reserved.iter().filter(|_| exceeded).max_by_key(|(_, bytes)| **bytes);
        let Some((operator, &bytes)) = largest else { return Ok(()) };
        let (limit, size) = (format_bytes(self.pool.limit), format_bytes(bytes));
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

fn format_bytes(bytes: usize) -> String {
    let (unit, name) = if bytes < 1 << 20 { (1 << 10, "kb") } else { (1 << 20, "mb") };
    format!("{:.1}{name}", bytes as f64 / f64::from(unit))
}
