//! Times work that the calling thread does in rounds, with the CPU use of both sides.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use corecast_loadgen::cpu::CpuMeter;
use corecast_loadgen::report::SATURATED_CORES;

use crate::sample::{Limits, Sample};

#[derive(Clone, Copy)]
pub struct Pace {
    pub warmup: Duration,
    pub duration: Duration,
}

impl Pace {
    /// Gives operations per second. A round returns how many it did. `load_pids` are processes
    /// that share the calling thread's work.
    pub fn time(
        self,
        server_pids: &[i32],
        load_pids: &[i32],
        mut round: impl FnMut() -> Result<f64>,
    ) -> Result<Sample> {
        per_second(self.warmup, &mut round)?;
        let server = CpuMeter::of_processes(server_pids)?;
        let load = [
            CpuMeter::of_this_thread()?,
            CpuMeter::of_processes(load_pids)?,
        ];
        let value = per_second(self.duration, &mut round)?;
        let load_cores = load.iter().filter_map(CpuMeter::cores).sum();
        Ok(Sample {
            value,
            server_cores: server.cores().context("the server has gone")?,
            load_cores,
            limits: Limits {
                load_thread: load_cores > SATURATED_CORES,
                shared_cpus: false,
            },
            ..Sample::default()
        })
    }
}

fn per_second(duration: Duration, round: &mut impl FnMut() -> Result<f64>) -> Result<f64> {
    let (started, mut operations) = (Instant::now(), 0.0);
    while started.elapsed() < duration {
        operations += round()?;
    }
    Ok(operations / started.elapsed().as_secs_f64())
}
