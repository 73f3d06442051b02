//! Measures the CPU use of processes or of the calling thread, to the nanosecond.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::time::ClockId;
use nix::unistd::Pid;

/// Measures CPU use from the moment that it is made.
pub struct CpuMeter {
    clocks: Vec<ClockId>,
    used_at_start: Duration,
    started: Instant,
}

impl CpuMeter {
    /// Measures all threads of these processes together.
    pub fn of_processes(pids: &[i32]) -> Result<Self> {
        let clock = |&pid| ClockId::pid_cpu_clock_id(Pid::from_raw(pid));
        let clocks = pids.iter().map(clock).collect::<nix::Result<_>>();
        clocks.and_then(Self::start).with_context(|| {
            let pids = Vec::from_iter(pids.iter().map(i32::to_string));
            format!("cannot read the CPU time of process {}", pids.join(" or "))
        })
    }

    /// Measures the calling thread, which must also be the one to read the meter.
    pub fn of_this_thread() -> Result<Self> {
        Self::start(vec![ClockId::CLOCK_THREAD_CPUTIME_ID])
            .context("cannot read a thread's CPU time")
    }

    fn start(clocks: Vec<ClockId>) -> nix::Result<Self> {
        Ok(Self {
            used_at_start: used(&clocks)?,
            started: Instant::now(),
            clocks,
        })
    }

    /// The mean number of busy cores so far, or `None` if there is no process or one has gone.
    pub fn cores(&self) -> Option<f64> {
        let used = used(&self.clocks).ok()?.checked_sub(self.used_at_start)?;
        (!self.clocks.is_empty()).then(|| used.div_duration_f64(self.started.elapsed()))
    }
}

fn used(clocks: &[ClockId]) -> nix::Result<Duration> {
    clocks
        .iter()
        .map(|clock| clock.now().map(Duration::from))
        .sum()
}
