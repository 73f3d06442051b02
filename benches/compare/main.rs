//! Compares corecast with the Pub/Sub servers on `PATH`: `cargo bench --bench compare`.
//!
//! ```text
//! what to compare   headline, sweep, shards, nodes, ceiling,  trials and contenders
//!                   bridge, groups
//! presenting        table, chart
//! measuring         runner, results                           rounds, in alternation
//! the loads         workloads, operations, programs, bare     and corecast-loadgen
//! the servers       deployment, contender, servers, process
//! shared            timing, sample, client, machine, column, subcommand
//! ```

mod bare;
mod bridge;
mod ceiling;
mod chart;
mod client;
mod column;
mod contender;
mod deployment;
mod groups;
mod headline;
mod machine;
mod nodes;
mod operations;
mod process;
mod programs;
mod results;
mod runner;
mod sample;
mod servers;
mod shards;
mod subcommand;
mod sweep;
mod table;
mod timing;
mod view;
mod workloads;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand};
use corecast_loadgen::report::text::printable;

use crate::runner::Runner;
use crate::subcommand::target_folder;

/// Runs the same loads on corecast and its installed peers, and writes a table and a chart.
#[derive(Parser)]
#[command(
    bin_name = "cargo bench --bench compare --",
    args_conflicts_with_subcommands = true
)]
struct Options {
    #[command(subcommand)]
    command: Option<Command>,

    #[command(flatten)]
    headline: headline::Options,

    #[command(flatten)]
    method: runner::Method,

    #[command(flatten)]
    builds: servers::Builds,

    /// Where to write the results [default: target/compare]
    #[arg(long, global = true, value_name = "DIR")]
    out: Option<PathBuf>,

    /// Passed by `cargo bench`
    #[arg(long, global = true, hide = true)]
    bench: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Time every feature beside Redis, and rank the ratios
    Sweep(sweep::Options),
    /// Time 2 shards beside 1 shard and Redis: at full speed, at fixed rates and on random loads
    Shards(shards::Options),
    /// Time messages between two nodes, beside a Redis Cluster
    Nodes,
    /// Time messages over the bridge, beside the same Redis with a plain subscriber
    Bridge,
    /// Time a queue group of 8 beside one of NATS
    Groups,
    /// Time the headline's rows beside a bare sender of the same bytes
    Ceiling(ceiling::Options),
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
    let builds = &options.builds;
    ensure!(
        builds.baseline.is_none() || matches!(options.command, None | Some(Command::Sweep(_))),
        "--baseline is for the headline table and the sweep"
    );
    let runner = Runner::new(&options.method)?;
    let default_out = target_folder().join("compare");
    let out = options.out.as_ref().unwrap_or(&default_out);
    fs::create_dir_all(out).with_context(|| format!("cannot create {}", out.display()))?;

    let files = match &options.command {
        None => headline::compare(&options.headline, builds, &runner),
        Some(Command::Sweep(options)) => sweep::compare(options, builds, &runner),
        Some(Command::Shards(options)) => shards::compare(options, builds, &runner),
        Some(Command::Nodes) => nodes::compare(builds, &runner),
        Some(Command::Bridge) => bridge::compare(builds, &runner),
        Some(Command::Groups) => groups::compare(builds, &runner),
        Some(Command::Ceiling(options)) => ceiling::compare(options, builds, &runner),
    }?;
    print!("{}", files[0].1);
    for (name, content) in files {
        let path = out.join(name);
        fs::write(&path, content).with_context(|| format!("cannot write {}", path.display()))?;
        eprintln!("Wrote {}", path.display());
    }
    Ok(())
}
