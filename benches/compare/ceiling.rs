//! Runs the headline's rows beside a bare sender, which shows what the kernel allows.

use anyhow::Result;
use clap::Args;

use crate::column::Column;
use crate::contender::{Contender, Setup, System};
use crate::results::Section;
use crate::runner::Runner;
use crate::servers::{Builds, Inventory, Kind};
use crate::subcommand::{Output, is_chosen};
use crate::table;
use crate::workloads::{Goal, HEADLINE_ROWS, HeadlineRow, Metric, Trial};

/// Larger writes save calls and smaller ones stay in cache, so the best size depends on the row.
const WRITE_KIB: [usize; 3] = [16, 128, 1024];
const TARGET_SHARE: f64 = 0.8;

#[derive(Args)]
pub struct Options {
    /// Workloads to run, by number [default: all]
    #[arg(long, value_delimiter = ',', value_parser = HeadlineRow::number_parser())]
    rows: Vec<u8>,
}

pub fn compare(options: &Options, builds: &Builds, runner: &Runner) -> Result<Output> {
    let inventory = Inventory::require(builds, &[Kind::Corecast])?;
    let mut contenders = vec![Contender::new(
        inventory.get(Kind::Corecast)?,
        Setup::default(),
    )];
    contenders.extend(WRITE_KIB.map(|kib| Contender {
        name: format!("Bare, {kib} KiB"),
        is_subject: false,
        system: System::Bare {
            write_bytes: kib << 10,
        },
    }));
    let rows = HEADLINE_ROWS
        .iter()
        .filter(|row| is_chosen(&options.rows, row.number));
    let results = rows.map(|row| {
        let trial = row.at_full_speed(Column::A);
        let goal = match trial.metric {
            Metric::P99Microseconds => Goal::AtMost(1.0 / TARGET_SHARE),
            _ => Goal::AtLeast(TARGET_SHARE),
        };
        runner.measure(Trial { goal, ..trial }, &contenders)
    });
    let section = Section {
        title: Column::A.title().into(),
        note: "A bare sender and a bare client move the row's bytes over the same sockets, and \
               only count them. The sender answers every read at once, gathers deliveries into \
               writes of up to the size in the heading, and never sleeps. The ratio is corecast's \
               share of the best of them; for latency, the share is its inverse."
            .into(),
        results: results.collect::<Result<_>>()?,
        table: table::ratios,
    };
    let page = table::render("What the kernel allows", &[section], &inventory, runner);
    Ok(vec![("ceiling.md", page)])
}
