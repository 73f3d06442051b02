//! Compares corecast with the Pub/Sub servers on `PATH`: `cargo bench --bench compare`.
//!
//! `workloads` says what is measured and `servers` against whom, `runner` measures it, `results`
//! reduces the rounds to medians and ratios, and `table` and `chart` write them.

mod chart;
mod chores;
mod machine;
mod results;
mod runner;
mod servers;
mod table;
mod workloads;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use corecast_loadgen::parse_duration;
use corecast_loadgen::report::text::printable;

use crate::results::{Line, Section};
use crate::runner::Runner;
use crate::servers::{Kind, Roster, Server};
use crate::workloads::{Column, ROWS, Row, Trial};

/// Runs the same loads on corecast and its installed peers, and writes a table and a chart.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench compare --")]
struct Options {
    /// Workloads to run, by number [default: all, unless --extras is given]
    #[arg(long, value_delimiter = ',', value_parser = clap::value_parser!(u8).range(1..=ROWS.len() as i64))]
    rows: Vec<u8>,

    /// Ways to share the two CPUs [default: both]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    columns: Vec<Column>,

    /// Servers to run [default: all that are installed]
    #[arg(long, value_delimiter = ',')]
    servers: Vec<Kind>,

    /// Further measurements [default: all, unless --rows is given]
    #[arg(long, value_delimiter = ',')]
    extras: Vec<Extra>,

    /// Runs of each server on each workload
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,

    /// Length of each run's measurement; a fifth as much warms up first
    #[arg(long, default_value = "1.5", value_parser = parse_duration)]
    seconds: Duration,

    /// Load generator threads [default: one for each CPU that the load may use]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    load_threads: Option<u16>,

    /// Where to write comparison.md and comparison.svg [default: target/compare]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Extra {
    /// p99 at half the best peer's maximum, for rows 1 to 4 in column A
    FixedRate,
    /// The server's CPU use when idle and at 1,000 messages a second
    LightLoad,
    /// Subscription churn, new connections and PUBSUB queries
    Chores,
    /// Resident memory per connection and per subscription
    Memory,
}

type TrialsIn = fn(Column) -> Vec<Trial>;

impl Options {
    fn rows(&self) -> impl Iterator<Item = &'static Row> {
        // The fixed rates come from the rows' results.
        let only_extras = self.rows.is_empty() && !self.includes(Extra::FixedRate);
        ROWS.iter()
            .filter(move |row| !only_extras && is_chosen(&self.rows, row.number))
    }

    fn columns(&self) -> impl Iterator<Item = Column> {
        let all = Column::value_variants().iter().copied();
        all.filter(|&column| is_chosen(&self.columns, column))
    }

    fn includes(&self, extra: Extra) -> bool {
        self.extras.contains(&extra) || (self.extras.is_empty() && self.rows.is_empty())
    }
}

/// Choosing none means all.
fn is_chosen<T: PartialEq>(chosen: &[T], item: T) -> bool {
    chosen.is_empty() || chosen.contains(&item)
}

fn main() -> ExitCode {
    // `cargo test --all-targets` also starts this program, but without `--bench`.
    if !std::env::args().any(|argument| argument == "--bench") {
        eprintln!("The comparison is not a test. Run it with `cargo bench --bench compare`.");
        return ExitCode::SUCCESS;
    }
    match compare(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

fn compare(options: &Options) -> Result<()> {
    ensure!(!options.seconds.is_zero(), "--seconds must be above 0");
    let default_out = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("compare");
    let out = options.out.as_ref().unwrap_or(&default_out);
    fs::create_dir_all(out).with_context(|| format!("cannot create {}", out.display()))?;

    let roster = Roster::find(|kind| is_chosen(&options.servers, kind))?;
    let hardware = machine::describe()?;
    let runner = Runner::new(options)?;
    let columns = options.columns().map(|column| {
        let servers = roster.in_column(column);
        let lines = options.rows().map(|row| {
            let trial = row.at_full_speed(column);
            runner.measure(trial, &servers)
        });
        Ok(Section {
            title: column.title().into(),
            note: "Throughput is in deliveries.",
            lines: lines.collect::<Result<_>>()?,
        })
    });
    let mut sections = columns.collect::<Result<Vec<_>>>()?;
    sections.retain(Section::has_entries);
    let chart = chart::render(&sections, &hardware);

    if options.includes(Extra::FixedRate) {
        sections.push(fixed_rate(options, &runner, &roster, &sections)?);
    }
    let extras: [(_, _, _, TrialsIn); 3] = [
        (
            Extra::LightLoad,
            "The server's CPU use under light load",
            "In percent of a core.",
            workloads::light_loads,
        ),
        (
            Extra::Chores,
            "Other commands, from one client",
            "Another client holds 10,000 channels and 10,000 patterns. Joining and leaving one \
             name is one operation, and so is a whole connection.",
            workloads::timed_chores,
        ),
        (
            Extra::Memory,
            "Resident memory",
            "The growth of the resident set, measured once, after 12 s of rest.",
            workloads::memory,
        ),
    ];
    for (extra, title, note, trials) in extras {
        if options.includes(extra) {
            let trials = options.columns().flat_map(trials);
            sections.push(against_redis(&runner, &roster, title, note, trials)?);
        }
    }

    let table = table::render(&sections, &roster, &hardware, options);
    print!("{table}");
    for (name, content) in [("comparison.md", table), ("comparison.svg", chart)] {
        let path = out.join(name);
        fs::write(&path, content).with_context(|| format!("cannot write {}", path.display()))?;
        eprintln!("Wrote {}", path.display());
    }
    Ok(())
}

/// Sets corecast against each row's best peer, at half of what that peer managed.
fn fixed_rate<'a>(
    options: &Options,
    runner: &Runner,
    roster: &'a Roster,
    full_speed: &[Section<'a>],
) -> Result<Section<'a>> {
    let mut lines = Vec::new();
    for row in options.rows().filter(|row| row.has_fixed_rate_target()) {
        let mut measured = full_speed.iter().flat_map(|section| &section.lines);
        let same_row = measured.find(|line| line.trial == row.at_full_speed(Column::A));
        if let Some((peer, maximum)) = same_row.and_then(Line::best_peer) {
            let mut pair = roster.in_column(Column::A);
            pair.retain(|server| server.is_corecast() || server.kind == peer.kind);
            let trial = row.at_rate(maximum.publishes_per_second / 2.0);
            lines.push(runner.measure(trial, &pair)?);
        }
    }
    Ok(Section {
        title: "p99 latency at half the best peer's maximum rate, in column A".into(),
        note: "Latency runs from the time that a message was due. A run that does not reach the \
               rate fails. A row with no best peer at full speed is left out.",
        lines,
    })
}

fn against_redis<'a>(
    runner: &Runner,
    roster: &'a Roster,
    title: &str,
    note: &'static str,
    trials: impl Iterator<Item = Trial>,
) -> Result<Section<'a>> {
    let is_compared = |server: &&Server| matches!(server.kind, Kind::Corecast | Kind::Redis);
    let pair = Vec::from_iter(roster.servers.iter().filter(is_compared));
    let lines = trials.map(|trial| runner.measure(trial, &pair));
    Ok(Section {
        title: format!("{title}, against Redis"),
        note,
        lines: lines.collect::<Result<_>>()?,
    })
}
