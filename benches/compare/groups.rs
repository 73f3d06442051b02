//! Times a queue group of 8 beside one of NATS.

use anyhow::Result;

use crate::column::Column;
use crate::contender::{Contender, Setup};
use crate::results::Section;
use crate::runner::Runner;
use crate::servers::{Builds, Inventory, Kind};
use crate::subcommand::Output;
use crate::table;
use crate::workloads::{Goal, Load, Metric, Trial};

const GROUP: &str = "--group --subscribers 8 --payload 64";
const LOADS: [(&str, &str, Goal); 3] = [
    ("One channel", "--pipeline 1024", Goal::AtLeast(4.0)),
    (
        "100 alternating channels",
        "--patterns 1 --channels 100 --pipeline 1024",
        Goal::AtLeast(4.0),
    ),
    (
        "50 publishers without a pipeline",
        "--publishers 50 --pipeline 1",
        Goal::NoTarget,
    ),
];

pub fn compare(builds: &Builds, runner: &Runner) -> Result<Output> {
    let inventory = Inventory::require(builds, &[Kind::Corecast, Kind::Nats])?;
    let servers = inventory.servers.iter();
    let contenders = Vec::from_iter(servers.map(|it| Contender::new(it, Setup::default())));
    let trials = itertools::iproduct!(LOADS, [Column::A, Column::B]);
    let results = trials.map(|((name, options, goal), column)| {
        let trial = Trial {
            name: format!("{name}, column {column:?}"),
            load: Load::Messages(format!("{GROUP} {options}")),
            column,
            metric: Metric::DeliveriesPerSecond,
            goal,
        };
        runner.measure(trial, &contenders)
    });
    let sections = [Section {
        title: "Deliveries to a group of 8, against a NATS queue group".into(),
        note: "Payloads of 64 B. Each message goes to one member.".into(),
        results: results.collect::<Result<_>>()?,
        table: table::ratios,
    }];
    let table = table::render("Queue groups", &sections, &inventory, runner);
    Ok(vec![("groups.md", table)])
}
