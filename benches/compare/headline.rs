//! Runs the headline comparison: corecast and all its peers on eight workloads, and the extras.

use anyhow::Result;
use clap::{Args, ValueEnum};

use crate::column::Column;
use crate::contender::{Contender, Setup};
use crate::results::{Section, TrialResult};
use crate::runner::Runner;
use crate::servers::{Builds, Inventory, Kind, Server};
use crate::subcommand::{Output, is_chosen};
use crate::workloads::{self, HEADLINE_ROWS, HeadlineRow, Trial};
use crate::{chart, table};

#[derive(Args)]
#[group(skip)]
pub struct Options {
    /// Workloads to run, by number [default: all, unless --extras is given]
    #[arg(long, value_delimiter = ',', value_parser = HeadlineRow::number_parser())]
    rows: Vec<u8>,

    /// Ways to share the two CPUs [default: both]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    columns: Vec<Column>,

    /// Servers to run [default: all that are installed]
    #[arg(long, value_delimiter = ',', conflicts_with = "baseline")]
    servers: Vec<Kind>,

    /// Further measurements [default: all, unless --rows is given]
    #[arg(long, value_delimiter = ',')]
    extras: Vec<Extra>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Extra {
    /// p99 at half the best peer's maximum, for rows 1 to 4 in column A
    FixedRate,
    /// The server's CPU use when idle and at 1,000 messages a second
    LightLoad,
    /// Subscription churn, new connections and PUBSUB queries
    #[value(name = "chores")]
    Operations,
    /// Resident memory per connection and per subscription
    Memory,
}

type TrialsIn = fn(Column) -> Vec<Trial>;

impl Options {
    fn rows(&self) -> impl Iterator<Item = &'static HeadlineRow> {
        // The fixed rates come from the rows' results.
        let only_extras = self.rows.is_empty() && !self.includes(Extra::FixedRate);
        HEADLINE_ROWS
            .iter()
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

pub fn compare(options: &Options, builds: &Builds, runner: &Runner) -> Result<Output> {
    let reference = builds.reference();
    let (title, inventory) = if reference == Kind::Baseline {
        let inventory = Inventory::require(builds, &[Kind::Corecast, reference])?;
        ("corecast and a baseline build", inventory)
    } else {
        let inventory = Inventory::find(builds, |kind| is_chosen(&options.servers, kind))?;
        ("corecast and its peers", inventory)
    };
    let columns = options.columns().map(|column| {
        let servers = with_defaults(inventory.in_column(column));
        let results = options.rows().map(|row| {
            let trial = row.at_full_speed(column);
            runner.measure(trial, &servers)
        });
        Ok(Section {
            title: column.title().into(),
            note: "Throughput is in deliveries.".into(),
            results: results.collect::<Result<_>>()?,
            table: table::ratios,
        })
    });
    let mut sections = columns.collect::<Result<Vec<_>>>()?;
    sections.retain(Section::has_entries);
    let chart = chart::render(&sections, &runner.hardware);

    if options.includes(Extra::FixedRate) {
        sections.push(fixed_rate(options, runner, &inventory, &sections)?);
    }
    let extras: [(_, _, _, TrialsIn); 3] = [
        (
            Extra::LightLoad,
            "The server's CPU use under light load",
            "In percent of a core.",
            workloads::light_loads,
        ),
        (
            Extra::Operations,
            "Other commands, from one client",
            "Another client holds 10,000 channels and 10,000 patterns. Joining and leaving one \
             name is one operation, and so is a whole connection.",
            workloads::timed_operations,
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
            sections.push(against(reference, runner, &inventory, title, note, trials)?);
        }
    }

    let page = table::render(title, &sections, &inventory, runner);
    Ok(vec![("comparison.md", page), ("comparison.svg", chart)])
}

/// Sets corecast against each row's best peer, at half of what that peer managed.
fn fixed_rate<'a>(
    options: &Options,
    runner: &Runner,
    inventory: &'a Inventory,
    full_speed: &[Section<'a>],
) -> Result<Section<'a>> {
    let mut results = Vec::new();
    for row in options.rows().filter(|row| row.has_fixed_rate_target()) {
        let mut measured = full_speed.iter().flat_map(|section| &section.results);
        let same_row = measured.find(|result| result.trial == row.at_full_speed(Column::A));
        if let Some((peer, maximum)) = same_row.and_then(TrialResult::best_peer) {
            let mut pair = with_defaults(inventory.in_column(Column::A));
            pair.retain(|contender| contender.is_subject || contender.name == peer.name);
            let trial = row.at_rate(maximum.publishes_per_second / 2.0);
            results.push(runner.measure(trial, &pair)?);
        }
    }
    Ok(Section {
        title: "p99 latency at half the best peer's maximum rate, in column A".into(),
        note: "Latency runs from the time that a message was due. A run that does not reach the \
               rate fails. A row with no best peer at full speed is left out."
            .into(),
        results,
        table: table::ratios,
    })
}

fn against<'a>(
    reference: Kind,
    runner: &Runner,
    inventory: &'a Inventory,
    title: &str,
    note: &str,
    trials: impl Iterator<Item = Trial>,
) -> Result<Section<'a>> {
    let is_compared = |server: &&Server| server.is_corecast() || server.kind == reference;
    let pair = with_defaults(inventory.servers.iter().filter(is_compared));
    let results = trials.map(|trial| runner.measure(trial, &pair));
    Ok(Section {
        title: format!("{title}, against {}", reference.name()),
        note: note.into(),
        results: results.collect::<Result<_>>()?,
        table: table::ratios,
    })
}

fn with_defaults<'a>(servers: impl IntoIterator<Item = &'a Server>) -> Vec<Contender<'a>> {
    let contender = |server| Contender::new(server, Setup::default());
    servers.into_iter().map(contender).collect()
}
