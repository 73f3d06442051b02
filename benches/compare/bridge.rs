//! Times messages that cross the bridge, beside those that the same Redis delivers by itself.

use anyhow::Result;

use crate::column::Column;
use crate::contender::{Contender, Nodes, Setup};
use crate::results::Section;
use crate::runner::Runner;
use crate::servers::{Builds, Inventory, Kind};
use crate::subcommand::Output;
use crate::table;
use crate::workloads::{Goal, Load, Metric, Trial};

const LOADS: [(&str, &str); 2] = [
    ("pipelined", "--payload 64 --pipeline 1024"),
    ("50 publishers", "--payload 64 --publishers 50 --pipeline 1"),
];

pub fn compare(builds: &Builds, runner: &Runner) -> Result<Output> {
    let inventory = Inventory::require(builds, &[Kind::Corecast, Kind::Redis])?;
    let (corecast, redis) = (inventory.get(Kind::Corecast)?, inventory.get(Kind::Redis)?);
    let directions = [("From Redis", true), ("To Redis", false)];
    let results = itertools::iproduct!(directions, LOADS).map(|(direction, (load, options))| {
        let (direction, is_from_redis) = direction;
        let bridged = Setup {
            nodes: Nodes::Bridged {
                redis,
                is_from_redis,
            },
            shards: Some(1),
            ..Setup::unlimited()
        };
        let trial = Trial {
            name: format!("{direction}, {load}"),
            load: Load::Messages(options.into()),
            column: Column::B,
            metric: Metric::DeliveriesPerSecond,
            goal: Goal::AtLeast(0.8),
        };
        let bridge = Contender::named("Over the bridge", corecast, bridged);
        runner.measure(trial, &[bridge, Contender::new(redis, Setup::unlimited())])
    });
    let sections = [Section {
        title: "Deliveries over the bridge, against Redis with a plain subscriber".into(),
        note: "Payloads of 64 B. All processes share two CPUs, and corecast has one shard. The \
               server's CPU use is that of corecast and Redis together."
            .into(),
        results: results.collect::<Result<_>>()?,
        table: table::ratios,
    }];
    Ok(vec![(
        "bridge.md",
        table::render("The bridge", &sections, &inventory, runner),
    )])
}
