//! Times messages from a publisher on one node to a subscriber on another, beside a Redis Cluster.

use anyhow::Result;
use corecast_loadgen::report::text::{counted, time};

use crate::column::Column;
use crate::contender::{Contender, Nodes, Setup};
use crate::results::{Entry, Section, TrialResult};
use crate::runner::Runner;
use crate::sample::Sample;
use crate::servers::{Builds, Inventory, Kind};
use crate::subcommand::Output;
use crate::workloads::{Goal, Load, Metric, Trial};
use crate::{table, view};

/// The link between corecast's nodes compresses, which a repetitive payload would flatter.
const MESSAGES: &str = "--payload 64 --incompressible";

pub fn compare(builds: &Builds, runner: &Runner) -> Result<Output> {
    let inventory = Inventory::require(builds, &[Kind::Corecast, Kind::Redis, Kind::Nats])?;
    let (corecast, redis) = (inventory.get(Kind::Corecast)?, inventory.get(Kind::Redis)?);
    let nats = inventory.get(Kind::Nats)?;
    let setup = |nodes| Setup {
        nodes,
        shards: Some(1),
        ..Setup::unlimited()
    };
    let over_nats = |nats_servers, ack| Nodes::TwoOverNats {
        nats,
        nats_servers,
        ack,
    };
    let [one_nats, three_nats] = [1, 3].map(|servers| over_nats(servers, "stored"));
    let linked = [
        ("corecast over one NATS server", corecast, one_nats),
        ("corecast over three NATS servers", corecast, three_nats),
    ];
    let redis_cluster = ("Redis Cluster", redis, Nodes::TwoInRedisCluster);

    let throughput = linked.iter().map(|&(name, server, nodes)| {
        let pair = [(server, nodes), (redis, Nodes::TwoInRedisCluster)]
            .map(|(server, nodes)| Contender::new(server, setup(nodes)));
        runner.measure(
            trial(
                name,
                "--pipeline 1024",
                Metric::DeliveriesPerSecond,
                Goal::AtLeast(2.0),
            ),
            &pair,
        )
    });
    let latency = linked
        .iter()
        .chain([&redis_cluster])
        .map(|&(name, server, nodes)| {
            let sides = [("Two nodes", setup(nodes)), ("One node", setup(Nodes::One))];
            let trial = trial(name, "--rate 1000", Metric::P99Microseconds, Goal::NoTarget);
            runner.measure(trial, &Contender::pair(server, sides))
        });
    let unpipelined = itertools::iproduct!([1, 3], [1, 50]).map(|(servers, publishers)| {
        let sides = [
            ("nats-ack stored", corecast, over_nats(servers, "stored")),
            ("nats-ack local", corecast, over_nats(servers, "local")),
            redis_cluster,
        ];
        let sides = sides.map(|(name, server, nodes)| Contender::named(name, server, setup(nodes)));
        let name = [
            counted(publishers, "publisher"),
            counted(servers as _, "NATS server"),
        ]
        .join(", ");
        let options = format!("--publishers {publishers} --channels {publishers} --pipeline 1");
        runner.measure(
            trial(&name, &options, Metric::P99Microseconds, Goal::NoTarget),
            &sides,
        )
    });
    let sections = [
        Section {
            title: "Throughput between two nodes, against a Redis Cluster".into(),
            note: "Random payloads of 64 B, pipeline 1,024. All processes share two CPUs, and a \
                   node of corecast has one shard. The server's CPU use is that of both nodes and \
                   of NATS."
                .into(),
            results: throughput.collect::<Result<_>>()?,
            table: table::ratios,
        },
        Section {
            title: "Publishers that wait for each reply".into(),
            note: "Each cell has the publishes a second, and the p50 and p99 from a publish to \
                   its delivery on the other node."
                .into(),
            results: unpipelined.collect::<Result<_>>()?,
            table: rate_and_latency,
        },
        Section {
            title: "Latency at 1,000 messages a second".into(),
            note: "Latency runs from the time that a message was due.".into(),
            results: latency.collect::<Result<_>>()?,
            table: added_latency,
        },
    ];
    let report = table::render("Across nodes", &sections, &inventory, runner);
    let view = view::measure(corecast, setup(one_nats), runner)?;
    Ok(vec![("nodes.md", report), ("view.md", view)])
}

fn trial(name: &str, options: &str, metric: Metric, goal: Goal) -> Trial {
    Trial {
        name: name.into(),
        load: Load::Messages(format!("{MESSAGES} {options}")),
        column: Column::B,
        metric,
        goal,
    }
}

fn rate_and_latency(results: &[TrialResult]) -> String {
    let sides = results.iter().take(1).flat_map(|result| &result.entries);
    let header = Vec::from_iter([""].into_iter().chain(sides.map(|it| &*it.contender.name)));
    let cell = |sample: Sample| {
        let rate = Metric::OperationsPerSecond.format(sample.publishes_per_second);
        format!("{rate}, {}, {}", time(sample.p50_us), time(sample.value))
    };
    let rows = results.iter().map(|result| {
        let medians = result.entries.iter().map(Entry::median);
        let cells = medians.map(|median| median.map_or(table::NOTHING.into(), cell));
        [result.trial.name.clone()]
            .into_iter()
            .chain(cells)
            .collect()
    });
    table::grid(&header, rows)
}

fn added_latency(results: &[TrialResult]) -> String {
    let header = [
        "",
        "p50, one node",
        "Two nodes",
        "Added",
        "p99, one node",
        "Two nodes",
        "Added",
    ];
    let percentiles: [fn(Sample) -> f64; 2] = [|sample| sample.p50_us, |sample| sample.value];
    let rows = results.iter().map(|result| {
        let [two_nodes, one_node] =
            [0, 1].map(|side| result.entries.get(side).and_then(Entry::median));
        let figures = percentiles.into_iter().flat_map(|percentile| {
            let (near, far) = (one_node.map(percentile), two_nodes.map(percentile));
            [near, far, far.zip(near).map(|(far, near)| far - near)]
        });
        let cells = figures.map(|figure| figure.map_or(table::NOTHING.into(), time));
        [result.trial.name.clone()]
            .into_iter()
            .chain(cells)
            .collect()
    });
    table::grid(&header, rows)
}
