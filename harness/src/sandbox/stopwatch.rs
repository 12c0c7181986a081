//! Time as the workload's hangs are measured: without the spans in which savecheck was stopped.

use std::time::{Duration, Instant};

/// Whoever keeps a stopwatch reads it at least this often.
pub const LONGEST_LAP: Duration = Duration::from_millis(100);

/// A lap much longer than `LONGEST_LAP` means that savecheck itself was stopped, frozen or starved.
/// The workload waits for savecheck at each call, so that time is not held against it.
pub struct Stopwatch {
    last: Instant,
    total: Duration,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self { last: Instant::now(), total: Duration::ZERO }
    }

    /// The time since the last reading.
    pub fn lap(&mut self) -> Duration {
        let last = std::mem::replace(&mut self.last, Instant::now());
        let lap = (self.last - last).min(LONGEST_LAP * 2);
        self.total += lap;
        lap
    }

    pub fn total(&mut self) -> Duration {
        self.lap();
        self.total
    }
}
