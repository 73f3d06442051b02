//! Measures the CPU use of a process or of the calling thread, to the nanosecond.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::time::ClockId;
use nix::unistd::Pid;

/// Measures CPU use from the moment that it is made.
pub struct CpuMeter {
    clock: ClockId,
    used_at_start: Duration,
    started: Instant,
}

impl CpuMeter {
    /// Measures all threads of a process.
    pub fn of_process(pid: i32) -> Result<Self> {
        ClockId::pid_cpu_clock_id(Pid::from_raw(pid))
            .and_then(Self::start)
            .with_context(|| format!("cannot read the CPU time of process {pid}"))
    }

    /// Measures the calling thread, which must also be the one to read the meter.
    pub(crate) fn of_this_thread() -> Result<Self> {
        Self::start(ClockId::CLOCK_THREAD_CPUTIME_ID).context("cannot read a thread's CPU time")
    }

    fn start(clock: ClockId) -> nix::Result<Self> {
        Ok(Self {
            clock,
            used_at_start: clock.now()?.into(),
            started: Instant::now(),
        })
    }

    /// The mean number of busy cores so far, or `None` if the process has gone.
    pub fn cores(&self) -> Option<f64> {
        let used = Duration::from(self.clock.now().ok()?).checked_sub(self.used_at_start)?;
        Some(used.div_duration_f64(self.started.elapsed()))
    }
}
