//! Measures one trial: each round gives every server a fresh process and the same load.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use corecast_loadgen::cpu::CpuMeter;
use corecast_loadgen::report::text::{cpu, printable};
use corecast_loadgen::{Report, Target, Workload};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::Options;
use crate::machine::{Cpus, Side};
use crate::results::{Entry, Limits, Line, SHARED_CPUS_FULL_CORES, Sample};
use crate::servers::{Running, Server};
use crate::workloads::{Column, Load, Metric, Trial};

pub struct Runner {
    cpus: Cpus,
    rounds: usize,
    duration: Duration,
    load_threads: Option<u16>,
    interrupted: Arc<AtomicBool>,
}

impl Runner {
    pub fn new(options: &Options) -> Result<Self> {
        // Dying at once would leave a server behind, so a signal takes effect between runs.
        let interrupted = Arc::new(AtomicBool::new(false));
        for signal in [SIGHUP, SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, interrupted.clone())?;
        }
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
        Ok(Self {
            cpus: Cpus::choose()?,
            rounds: options.rounds.into(),
            duration: options.seconds,
            load_threads: options.load_threads,
            interrupted,
        })
    }

    /// A failed run of corecast's is an error. A peer's is noted in its entry, and that run is left out.
    pub fn measure<'a>(&self, trial: Trial, servers: &[&'a Server]) -> Result<Line<'a>> {
        eprintln!("[{:?}] {}", trial.column, trial.name);
        let mut entries = Vec::from_iter(servers.iter().copied().map(Entry::new));
        // Memory is slow to measure, and does not vary with the machine's noise.
        let rounds = if trial.metric == Metric::BytesEach {
            1
        } else {
            self.rounds
        };
        for round in 0..rounds {
            // Another server leads each round, so that no drift favours the same one.
            for turn in 0..servers.len() {
                let entry = &mut entries[(round + turn) % servers.len()];
                let name = entry.server.kind.name();
                let outcome = self.sample(&trial, entry.server);
                ensure!(!self.interrupted.load(Relaxed), "interrupted");
                match outcome {
                    Ok(sample) => {
                        eprintln!(
                            "    {name:<20}{:>10}   server {:>4}   load {:>4}",
                            trial.metric.format(sample.value),
                            cpu(sample.server_cores),
                            cpu(sample.load_cores),
                        );
                        entry.samples.push(sample);
                    }
                    Err(error) if entry.server.is_corecast() => {
                        bail!("corecast failed on \"{}\": {error:#}", trial.name)
                    }
                    Err(error) => {
                        let fault = printable(&format!("{error:#}"));
                        eprintln!("    {name:<20}failed: {fault}");
                        entry.faults.push(fault);
                    }
                }
            }
        }
        Ok(Line { trial, entries })
    }

    fn sample(&self, trial: &Trial, server: &Server) -> Result<Sample> {
        self.cpus.confine(Side::Server, trial.column)?;
        let mut running = server.start(trial.column)?;
        self.cpus.confine(Side::Load, trial.column)?;
        let sample = match &trial.load {
            Load::Idle => self.leave_idle(&running),
            Load::Chore(chore) => {
                let value = chore.run(&running, self.warmup(), self.duration);
                value.map(|value| Sample {
                    value,
                    ..Sample::default()
                })
            }
            Load::Messages(load) => {
                let target = Target {
                    host: "127.0.0.1".into(),
                    port: Some(running.port),
                    socket: None,
                    subscriber_addresses: Vec::new(),
                    tls: Default::default(),
                    protocol: server.kind.protocol(),
                    user: None,
                    password: None,
                    server_pid: Some(running.pid()),
                };
                let report = corecast_loadgen::run(&target, &self.workload(trial, load)?, |_| {});
                report.and_then(|report| sample_of(&report, trial))
            }
        };
        running.check_alive()?;
        sample
    }

    fn workload(&self, trial: &Trial, load: &str) -> Result<Workload> {
        let words = ["corecast-loadgen"].into_iter().chain(load.split(' '));
        Ok(Workload {
            duration: self.duration,
            warmup: self.warmup(),
            threads: self.load_threads.unwrap_or(trial.column.cpus()).into(),
            ..Workload::try_parse_from(words)?
        })
    }

    fn leave_idle(&self, running: &Running) -> Result<Sample> {
        sleep(self.warmup());
        let meter = CpuMeter::of_process(running.pid())?;
        sleep(self.duration);
        let server_cores = meter.cores().context("the server has gone")?;
        Ok(Sample {
            value: server_cores,
            server_cores,
            ..Sample::default()
        })
    }

    fn warmup(&self) -> Duration {
        self.duration / 5
    }
}

fn sample_of(report: &Report, trial: &Trial) -> Result<Sample> {
    if let Some(reason) = &report.ended_early {
        bail!("{} ({reason})", report.faults);
    }
    if let Some(failure) = report.failure() {
        bail!(failure);
    }
    let latency = report.latency.as_ref().context("nothing was timed")?;
    let server_cores = report.cpu.server_cores.context("the server has gone")?;
    Ok(Sample {
        value: match trial.metric {
            Metric::DeliveriesPerSecond | Metric::OperationsPerSecond => {
                report.deliveries_per_second
            }
            Metric::P99Microseconds => latency.p99_us,
            Metric::ServerCores => server_cores,
            Metric::BytesEach => bail!("the load generator does not measure memory"),
        },
        publishes_per_second: report.publishes_per_second,
        server_cores,
        load_cores: report.cpu.loadgen_cores,
        limits: Limits {
            load_thread: report.cpu.loadgen_saturated,
            shared_cpus: trial.column == Column::B
                && server_cores + report.cpu.loadgen_cores > SHARED_CPUS_FULL_CORES,
        },
    })
}
