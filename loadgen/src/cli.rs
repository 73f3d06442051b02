//! Parses the command line, shows progress, writes the outputs and chooses the exit status.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{ArgAction, Args, Parser, Subcommand};

use crate::engine::{self, Progress};
use crate::options::{Target, Workload};
use crate::report::text::{printable, quantity};
use crate::report::{Report, hgrm, plot};
use crate::stamp::STAMP_BYTES;

const EXIT_FAILED: u8 = 1;
const EXIT_ERROR: u8 = 2;

/// Loads a Pub/Sub server, and checks and times every delivery.
#[derive(Parser)]
#[command(
    version,
    about,
    args_conflicts_with_subcommands = true,
    after_help = "Exit status: 0 if every delivery was right, 1 after a delivery fault, a \
                  disconnect, a rate that was not reached or a measurement with no deliveries, \
                  2 on any other error."
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    workload: Workload,
    #[command(flatten)]
    outputs: Outputs,
    /// Print help
    #[arg(long, global = true, action = ArgAction::Help, help_heading = "Options")]
    help: Option<bool>,
}

#[derive(Subcommand)]
enum Command {
    /// Overlay the latency of saved runs in one SVG plot
    Plot {
        /// Reports saved with --json
        #[arg(required = true, value_name = "REPORT")]
        reports: Vec<PathBuf>,

        /// Where to write the plot
        #[arg(long, value_name = "FILE", default_value = "-")]
        svg: PathBuf,
    },
}

#[derive(Args)]
#[command(next_help_heading = "Output (a FILE of - is standard output)")]
struct Outputs {
    /// The run's name in reports and plots [default: the server's address]
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,

    /// Write the report as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,

    /// Write latency as an HdrHistogram percentile table, in milliseconds
    #[arg(long, value_name = "FILE")]
    hgrm: Option<PathBuf>,

    /// Write a plot of latency by percentile
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

pub fn main() -> ExitCode {
    let outcome = match Cli::try_parse() {
        Ok(cli) => execute(cli),
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => Err(anyhow::Error::msg(first_paragraph(&error))),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {}", printable(&format!("{error:#}")));
        ExitCode::from(EXIT_ERROR)
    })
}

/// What clap found wrong, on one line and without the usage.
fn first_paragraph(error: &clap::Error) -> String {
    let text = error.to_string();
    let lines = text.trim_start_matches("error: ").lines().map(str::trim);
    Vec::from_iter(lines.take_while(|line| !line.is_empty())).join(" ")
}

fn execute(cli: Cli) -> Result<ExitCode> {
    if let Some(Command::Plot { reports, svg }) = cli.command {
        let runs = reports.iter().map(|path| plot::Run::load(path));
        write(&svg, &plot::render(&runs.collect::<Result<Vec<_>>>()?))?;
        return Ok(ExitCode::SUCCESS);
    }

    cli.outputs.check(&cli.workload)?;
    let mut status_line = StatusLine::new(&cli.workload);
    let outcome = engine::run(&cli.target, &cli.workload, |now| status_line.show(now));
    status_line.clear();
    let mut report = outcome?;
    if let Some(label) = &cli.outputs.label {
        report.label.clone_from(label);
    }
    cli.outputs.write(&report)?;
    Ok(if report.failure().is_some() {
        ExitCode::from(EXIT_FAILED)
    } else {
        ExitCode::SUCCESS
    })
}

impl Outputs {
    fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.json, &self.hgrm, &self.svg].into_iter().flatten()
    }

    /// Rejects outputs that cannot be written, before a long run is wasted on them.
    fn check(&self, workload: &Workload) -> Result<()> {
        ensure!(
            workload.payload_bytes >= STAMP_BYTES || (self.hgrm.is_none() && self.svg.is_none()),
            "--hgrm and --svg show latency, which needs a --payload of at least {STAMP_BYTES}"
        );
        for (index, path) in self.paths().enumerate() {
            let name = path.display();
            let is_repeated = self.paths().take(index).any(|earlier| earlier == path);
            ensure!(!is_repeated, "two outputs would be written to {name}");
            let folder_exists = Path::new(".").join(path).parent().is_some_and(Path::is_dir);
            ensure!(folder_exists, "cannot write {name}: no such folder");
        }
        Ok(())
    }

    fn write(&self, report: &Report) -> Result<()> {
        if self.paths().any(|path| is_stdout(path)) {
            eprint!("{report}");
        } else {
            write(Path::new("-"), &report.to_string())?;
        }
        if let Some(path) = &self.json {
            write(path, &(serde_json::to_string_pretty(report)? + "\n"))?;
        }
        // An error about the missing latency would mask the failure's exit status.
        if report.latency.is_none() && report.failure().is_some() {
            return Ok(());
        }
        if let Some(path) = &self.hgrm {
            let latency = report.latency.as_ref();
            let latency = latency.context("the run timed no deliveries")?;
            write(path, &hgrm::render(latency))?;
        }
        if let Some(path) = &self.svg {
            write(path, &plot::render(&[plot::Run::of(report)?]))?;
        }
        Ok(())
    }
}

fn is_stdout(path: &Path) -> bool {
    path == Path::new("-")
}

fn write(path: &Path, content: &str) -> Result<()> {
    let written = if is_stdout(path) {
        io::stdout().write_all(content.as_bytes())
    } else {
        std::fs::write(path, content)
    };
    match written {
        // A reader that has seen enough, such as `head`, must not cost the other outputs.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        _ => written.with_context(|| format!("cannot write {}", path.display())),
    }
}

/// One line of live progress on standard error, if that is a terminal.
struct StatusLine {
    is_terminal: bool,
    warmup: Duration,
    total: Duration,
    shown: Progress,
}

impl StatusLine {
    const INTERVAL: Duration = Duration::from_millis(400);
    const ERASE: &str = "\r\x1b[K";

    fn new(workload: &Workload) -> Self {
        Self {
            is_terminal: io::stderr().is_terminal(),
            warmup: workload.warmup,
            total: workload.warmup + workload.duration,
            shown: Progress::default(),
        }
    }

    fn show(&mut self, now: Progress) {
        let interval = now.elapsed - self.shown.elapsed;
        if !self.is_terminal || interval < Self::INTERVAL {
            return;
        }
        let rate = |count: u64| quantity(count as f64 / interval.as_secs_f64());
        let phase = if now.elapsed < self.warmup {
            "warming up"
        } else {
            "measuring "
        };
        let line = format!(
            "{phase} {:5.1} of {:.1} s   published {}/s   delivered {}/s",
            now.elapsed.as_secs_f64(),
            self.total.as_secs_f64(),
            rate(now.published - self.shown.published),
            rate(now.delivered - self.shown.delivered),
        );
        eprint!("{}{line}", Self::ERASE);
        self.shown = now;
    }

    fn clear(&self) {
        if self.is_terminal {
            eprint!("{}", Self::ERASE);
        }
    }
}
