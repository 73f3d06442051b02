//! Measures a slice in CPU time, so that a script does not fail because its thread was preempted.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// The CPU clock costs a system call, so it is read only this often, and never in a short slice.
const PERIOD: Duration = Duration::from_millis(1);

pub struct Timer {
    checked_at: Instant,
    /// The thread's CPU time at the first check.
    first_reading: Option<Duration>,
    /// As of the latest check.
    used: Duration,
}

impl Timer {
    pub fn start() -> Self {
        Self {
            checked_at: Instant::now(),
            first_reading: None,
            used: Duration::ZERO,
        }
    }

    pub fn used(&mut self) -> Duration {
        let unchecked = self.checked_at.elapsed();
        if unchecked < PERIOD {
            return self.used + unchecked;
        }
        let reading = clock_gettime(ClockId::ThreadCPUTime);
        let reading = Duration::try_from(reading).unwrap_or_default();
        self.used = PERIOD + reading - *self.first_reading.get_or_insert(reading);
        self.checked_at = Instant::now();
        self.used
    }
}
