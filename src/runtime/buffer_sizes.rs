//! Chooses the sizes of the exchange's buffers, where the user has not.
//!
//! The buffers of rows share a budget, so that their memory does not grow with the parallelism and the number of
//! stages. Raw batches need no budget, since flow control bounds them.

use crate::config::TableConfig;
use crate::message::MAX_BATCH_BYTES;

/// The size of a buffer of raw batches, and the greatest size of a buffer of rows.
const LARGEST: usize = 32 << 20;
/// Each task has an output buffer, so those can be far more than the input buffers, of which each group has one.
const SMALLEST_OUTPUT: usize = 128 << 10;
const SMALLEST_INPUT: usize = 1 << 20;
/// The least budget for the output buffers, and again for the input buffers. It grows with the memory limit.
const LEAST_BUDGET: usize = 32 << 20;

#[derive(Clone, Copy)]
pub(super) struct BufferSizes {
    pub input: usize,
    pub output: usize,
}

impl BufferSizes {
    pub fn for_raw_batches(config: &TableConfig) -> Self {
        Self::unless_set(config, LARGEST, LARGEST)
    }

    /// For a process that has this many input buffers and output buffers of rows.
    pub fn for_rows(config: &TableConfig, inputs: usize, outputs: usize) -> Self {
        let budget = (config.memory_limit() / 32).max(LEAST_BUDGET);
        let share = |buffers: usize, least| (budget / buffers.max(1)).clamp(least, LARGEST);
        Self::unless_set(config, share(inputs, SMALLEST_INPUT), share(outputs, SMALLEST_OUTPUT))
    }

    /// The size of the batches of a task with this output buffer. It holds several while it waits for room.
    pub fn batch(self) -> usize {
        (self.output / 4).clamp(SMALLEST_OUTPUT, MAX_BATCH_BYTES)
    }

    fn unless_set(config: &TableConfig, input: usize, output: usize) -> Self {
        Self {
            input: config.input_buffer.unwrap_or(input).max(1),
            output: config.output_buffer.unwrap_or(output),
        }
    }
}

/// How many bytes of rows a decoder with batches of this size collects before it sends them as a part.
pub(super) fn part_bytes(batch: usize) -> usize {
    (4 * batch).min(MAX_BATCH_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_share_a_budget_unless_their_size_is_set() {
        let mut config = TableConfig::default();
        let mut sizes = |key: &str, value: &str| {
            let sizes =
                BufferSizes::for_rows(config.set(&format!("table.exec.{key}"), value).unwrap(), 4, 64);
            [sizes.input >> 20, sizes.output >> 10, sizes.batch() >> 10, part_bytes(sizes.batch()) >> 10]
        };
        assert_eq!(sizes("state.memory-limit", "100mb"), [8, 512, 128, 512]);
        assert_eq!(sizes("state.memory-limit", "8gb"), [32, 4096, 1024, 4096]);
        assert_eq!(sizes("exchange.output-buffer-size", "50mb"), [32, 50 << 10, 4096, 4096]);
    }
}
