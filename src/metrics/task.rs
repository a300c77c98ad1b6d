//! What one task counts.

use parking_lot::Mutex;

use super::counter::{Counter, Timer, WatermarkGauge};
use super::snapshot::TaskSnapshot;

/// The bytes in a task's output buffers, and their limit.
type BufferUsage = Box<dyn Fn() -> (usize, usize) + Send>;

/// [`TaskSnapshot`] says what each figure means.
#[derive(Default)]
pub(crate) struct TaskMetrics {
    pub bytes_in: Counter,
    pub batches_in: Counter,
    pub rows_in: Counter,
    pub rows_out: Counter,
    pub busy: Timer,
    pub blocked: Timer,
    pub watermark: WatermarkGauge,
    fill: Mutex<Option<BufferUsage>>,
    /// The last report of it, if it runs on a worker.
    reported: Mutex<Option<TaskSnapshot>>,
}

impl TaskMetrics {
    pub fn watch_buffer(&self, fill: impl Fn() -> (usize, usize) + Send + 'static) {
        *self.fill.lock() = Some(Box::new(fill));
    }

    pub(super) fn snapshot(&self) -> TaskSnapshot {
        let levels = self.reported.lock().clone().unwrap_or_else(|| {
            let (used, limit) = self.fill.lock().as_ref().map_or((0, 0), |fill| fill());
            let watermark = self.watermark.get();
            TaskSnapshot {
                buffered_bytes: used as u64,
                buffer_bytes: limit as u64,
                watermark,
                ..TaskSnapshot::default()
            }
        });
        TaskSnapshot {
            bytes_in: self.bytes_in.get(),
            batches_in: self.batches_in.get(),
            rows_in: self.rows_in.get(),
            rows_out: self.rows_out.get(),
            busy_seconds: self.busy.seconds(),
            blocked_seconds: self.blocked.seconds(),
            ..levels
        }
    }

    pub(super) fn add_delta(&self, worker: &str, before: &TaskSnapshot, now: &TaskSnapshot) {
        // A worker lists all tasks, and has given a thread only to its own.
        if now.busy_seconds == 0.0 {
            return;
        }
        self.bytes_in.add(now.bytes_in.saturating_sub(before.bytes_in));
        self.batches_in.add(now.batches_in.saturating_sub(before.batches_in));
        self.rows_in.add(now.rows_in.saturating_sub(before.rows_in));
        self.rows_out.add(now.rows_out.saturating_sub(before.rows_out));
        self.busy.add(now.busy_seconds - before.busy_seconds);
        self.blocked.add(now.blocked_seconds - before.blocked_seconds);
        *self.reported.lock() = Some(TaskSnapshot { worker: Some(worker.to_owned()), ..now.clone() });
    }
}
