//! Measures one trial: each round gives every contender fresh processes and the same load.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use corecast_loadgen::cpu::CpuMeter;
use corecast_loadgen::report::text::{cpu, printable};
use corecast_loadgen::{Report, Workload, parse_duration};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::column::Column;
use crate::contender::{Contender, System};
use crate::deployment::Deployment;
use crate::machine::{self, Cpus, Side};
use crate::results::{Entry, SHARED_CPUS_FULL_CORES, TrialResult};
use crate::sample::{Bottlenecks, Sample};
use crate::servers::Kind;
use crate::timing::Timing;
use crate::workloads::{self, Goal, Load, Metric, Trial};
use crate::{bare, operations};

#[derive(Args, Clone)]
pub struct Method {
    /// Runs of each server on each workload
    #[arg(long, global = true, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    pub rounds: u16,

    /// Length of each run's measurement; a fifth as much warms up first
    #[arg(long, global = true, default_value = "1.5", value_parser = parse_duration)]
    pub seconds: Duration,

    /// Load generator threads [default: one for each CPU that the load may use]
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    load_threads: Option<u16>,

    /// Listen on the free ports from this one up; 0 leaves them to the kernel
    #[arg(long, global = true, value_name = "PORT", default_value_t = 0)]
    pub first_port: u16,
}

pub struct Runner {
    pub method: Method,
    pub hardware: String,
    cpus: Cpus,
    interrupted: Arc<AtomicBool>,
}

impl Runner {
    pub fn new(method: &Method) -> Result<Self> {
        ensure!(!method.seconds.is_zero(), "--seconds must be above 0");
        // Dying at once would leave a server behind, so a signal takes effect between runs.
        let interrupted = Arc::new(AtomicBool::new(false));
        for signal in [SIGHUP, SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, interrupted.clone())?;
        }
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
        Ok(Self {
            cpus: Cpus::choose()?,
            method: method.clone(),
            hardware: machine::describe()?,
            interrupted,
        })
    }

    /// A failed run of corecast's is an error. A peer's is noted in its entry and left out.
    pub fn measure<'a>(
        &self,
        trial: Trial,
        contenders: &[Contender<'a>],
    ) -> Result<TrialResult<'a>> {
        // Memory is slow to measure, and does not vary with the machine's noise.
        let rounds = if trial.metric == Metric::BytesEach {
            1
        } else {
            self.method.rounds.into()
        };
        self.measure_rounds(trial, contenders, 0..rounds)
    }

    /// Like [`Self::measure`], for these rounds. A round's number chooses the contender that leads.
    pub fn measure_rounds<'a>(
        &self,
        mut trial: Trial,
        contenders: &[Contender<'a>],
        rounds: Range<usize>,
    ) -> Result<TrialResult<'a>> {
        eprintln!("[{:?}] {}", trial.column, trial.name);
        // The targets are set against other servers, and say nothing about two builds.
        if contenders.iter().any(|peer| peer.runs(Kind::Baseline)) {
            trial.goal = Goal::NoTarget;
        }
        let mut entries = Vec::from_iter(contenders.iter().cloned().map(Entry::new));
        for round in rounds {
            // Another contender leads each round, so that no drift favours the same one.
            for position in 0..contenders.len() {
                let entry = &mut entries[(round + position) % contenders.len()];
                let name = &entry.contender.name;
                let outcome = self.sample(&trial, entry.contender.system);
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
                    Err(error) if entry.contender.runs(Kind::Corecast) => {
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
        Ok(TrialResult { trial, entries })
    }

    fn sample(&self, trial: &Trial, system: System) -> Result<Sample> {
        let (column, first_port) = (trial.column, self.method.first_port);
        let mut sample = match (system, &trial.load) {
            (System::Server(server, setup), _) => {
                self.cpus.confine(Side::Server, column)?;
                let mut deployment = Deployment::start(server, setup, column, first_port)?;
                self.cpus.confine(Side::Load, column)?;
                let sample = self.apply_load(trial, &deployment);
                deployment.check_alive()?;
                sample?
            }
            (System::Bare { write_bytes }, Load::Messages(load)) => {
                self.cpus.confine(Side::Server, column)?;
                let exchange =
                    bare::Exchange::start(&self.workload(trial, load)?, write_bytes, first_port)?;
                self.cpus.confine(Side::Load, column)?;
                exchange.measure(trial.metric, self.timing())?
            }
            (System::Bare { .. }, _) => bail!("a bare sender takes only messages"),
        };
        sample.bottlenecks.shared_cpus =
            column == Column::B && sample.server_cores + sample.load_cores > SHARED_CPUS_FULL_CORES;
        Ok(sample)
    }

    fn apply_load(&self, trial: &Trial, server: &Deployment) -> Result<Sample> {
        let flood = |load| {
            let workload = self.workload(trial, load)?;
            sample_of(
                &corecast_loadgen::run(&server.target, &workload, |_| {})?,
                trial.metric,
            )
        };
        match &trial.load {
            Load::Idle => self.leave_idle(server),
            Load::Messages(load) => flood(load),
            Load::MessagesAndChurn(load, family) => {
                operations::churn_during(family, server, || flood(load))
            }
            Load::Operation(operation) => operation.run(server, self.timing()),
            Load::Program(program, executable) => program.run(executable, server, self.timing()),
        }
    }

    fn workload(&self, trial: &Trial, load: &str) -> Result<Workload> {
        Ok(Workload {
            duration: self.timing().duration,
            warmup: self.timing().warmup,
            threads: self
                .method
                .load_threads
                .unwrap_or(trial.column.cpus())
                .into(),
            ..workloads::parse(load)?
        })
    }

    fn leave_idle(&self, server: &Deployment) -> Result<Sample> {
        sleep(self.timing().warmup);
        let meter = CpuMeter::of_processes(server.pids())?;
        sleep(self.timing().duration);
        let server_cores = meter.cores().context("the server has gone")?;
        Ok(Sample {
            value: server_cores,
            server_cores,
            ..Sample::default()
        })
    }

    fn timing(&self) -> Timing {
        let duration = self.method.seconds;
        Timing {
            warmup: duration / 5,
            duration,
        }
    }
}

fn sample_of(report: &Report, metric: Metric) -> Result<Sample> {
    if let Some(reason) = &report.ended_early {
        bail!("{} ({reason})", report.faults);
    }
    if let Some(failure) = report.failure() {
        bail!(failure);
    }
    let latency = report.latency.as_ref();
    let server_cores = report.cpu.server_cores.context("the server has gone")?;
    Ok(Sample {
        value: match metric {
            Metric::DeliveriesPerSecond | Metric::OperationsPerSecond => {
                report.deliveries_per_second
            }
            Metric::P99Microseconds => latency.context("nothing was timed")?.p99_us,
            Metric::ServerCores => server_cores,
            Metric::BytesEach => bail!("the load generator does not measure memory"),
        },
        publishes_per_second: report.publishes_per_second,
        p50_us: latency.map_or(0.0, |latency| latency.p50_us),
        server_cores,
        load_cores: report.cpu.loadgen_cores,
        bottlenecks: Bottlenecks {
            load_thread: report.cpu.loadgen_saturated,
            shared_cpus: false,
        },
    })
}
