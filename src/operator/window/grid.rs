//! The arithmetic of `TUMBLE`, `HOP` and `CUMULATE`, whose windows end at regular steps.

/// Lengths are milliseconds. A tumbling window is a hopping one whose step is its size.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WindowGrid {
    pub step: i64,
    pub size: i64,
    pub offset: i64,
    /// Whether windows grow step by step from a common start up to `size`, a multiple of `step`.
    pub cumulates: bool,
}

/// Consecutive windows, by their ends. Rows with the same run form a slice, which is aggregated once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct WindowRange {
    pub first: i64,
    pub last: i64,
}

impl WindowGrid {
    /// A window for each millisecond, and so one for each end that another window can have.
    pub const FINEST: Self = Self { step: 1, size: 1, offset: 0, cumulates: false };

    fn floor(self, time: i64, unit: i64) -> i64 {
        time - (time - self.offset).rem_euclid(unit)
    }

    /// The windows that hold a time. There are none between hops that are longer than their windows.
    pub(super) fn windows_of(self, time: i64) -> Option<WindowRange> {
        let last = self.floor(time, if self.cumulates { self.size } else { self.step }) + self.size;
        if self.overlaps() {
            self.ending_after(WindowRange { first: i64::MIN, last }, time)
        } else {
            (last > time).then_some(WindowRange { first: last, last })
        }
    }

    /// Those of a run's windows that end after a time.
    pub(super) fn ending_after(self, run: WindowRange, time: i64) -> Option<WindowRange> {
        if run.first > time {
            return (run.first <= run.last).then_some(run);
        }
        (run.last > time)
            .then(|| WindowRange { first: run.last - (run.last - time - 1) / self.step * self.step, ..run })
    }

    pub(super) fn start(self, end: i64) -> i64 {
        if self.cumulates { self.floor(end - 1, self.size) } else { end - self.size }
    }

    pub(super) fn overlaps(self) -> bool {
        self.size > self.step
    }
}
