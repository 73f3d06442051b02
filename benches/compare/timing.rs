//! Times work that the calling thread does in steps, with the CPU use of both sides.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use corecast_loadgen::cpu::CpuMeter;
use corecast_loadgen::report::SATURATED_CORES;

use crate::sample::{Bottlenecks, Sample};

#[derive(Clone, Copy)]
pub struct Timing {
    pub warmup: Duration,
    pub duration: Duration,
}

impl Timing {
    /// Gives operations per second. A step returns how many it did. `load_pids` are processes
    /// that share the calling thread's work.
    pub fn time(
        self,
        server_pids: &[i32],
        load_pids: &[i32],
        mut step: impl FnMut() -> Result<f64>,
    ) -> Result<Sample> {
        per_second(self.warmup, &mut step)?;
        let server = CpuMeter::of_processes(server_pids)?;
        let load = [
            CpuMeter::of_this_thread()?,
            CpuMeter::of_processes(load_pids)?,
        ];
        let value = per_second(self.duration, &mut step)?;
        let load_cores = load.iter().filter_map(CpuMeter::cores).sum();
        Ok(Sample {
            value,
            server_cores: server.cores().context("the server has gone")?,
            load_cores,
            bottlenecks: Bottlenecks {
                load_thread: load_cores > SATURATED_CORES,
                shared_cpus: false,
            },
            ..Sample::default()
        })
    }
}

fn per_second(duration: Duration, step: &mut impl FnMut() -> Result<f64>) -> Result<f64> {
    let (started, mut operations) = (Instant::now(), 0.0);
    while started.elapsed() < duration {
        operations += step()?;
    }
    Ok(operations / started.elapsed().as_secs_f64())
}
