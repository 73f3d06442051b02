//! Measures loads at full speed on 2 shards, 1 shard and Redis, and derives two ratios from each.

use anyhow::Result;

use crate::column::Column;
use crate::contender::{Contender, Setup};
use crate::results::{Section, TrialResult};
use crate::runner::Runner;
use crate::servers::Server;
use crate::table;
use crate::workloads::{self, ALTERNATING, Goal, Load, Metric, TYPICAL, Trial, UNPIPELINED};

const OVER_ONE_SHARD: Goal = Goal::AtLeast(0.9);
const OVER_REDIS: Goal = Goal::AtLeast(1.0);
const OVER_REDIS_UNPIPELINED: Goal = Goal::AtLeast(1.1);

/// Each load's name, and its options for `corecast-loadgen`.
const LOADS: [(&str, &str); 11] = [
    (
        "1 publisher, 1 subscriber, 100 B, pipeline 500",
        "--payload 100 --pipeline 500",
    ),
    (
        "7 publishers, 30 subscribers, 12,000 channels, 100 B, pipeline 200",
        "--publishers 7 --subscribers 30 --channels 12000 --payload 100 --pipeline 200",
    ),
    (
        "3 publishers, 12 subscribers, 1,500 patterns, 100 B, pipeline 200",
        "--publishers 3 --subscribers 12 --patterns 1500 --payload 100 --pipeline 200",
    ),
    (
        "60 publishers, 12 subscribers, 12 channels, 100 B, no pipelining",
        "--publishers 60 --subscribers 12 --channels 12 --payload 100 --pipeline 1",
    ),
    (
        "1 publisher, 900 subscribers, 100 B, no pipelining",
        "--subscribers 900 --payload 100 --pipeline 1",
    ),
    (
        "1 publisher, 120 subscribers, 100 B, pipeline 200",
        "--subscribers 120 --payload 100 --pipeline 200",
    ),
    (
        "1 publisher, 8 subscribers, 20 kB, pipeline 16",
        "--subscribers 8 --payload 20KB --pipeline 16",
    ),
    (
        "2 publishers, 12 subscribers, 3 channels, 100 B, pipeline 200",
        TYPICAL,
    ),
    (
        "6 publishers, 40 subscribers, 5,000 channels, 100 B, pipeline 200",
        "--publishers 6 --subscribers 40 --channels 5000 --payload 100 --pipeline 200",
    ),
    (
        "3 publishers, 60 subscribers that all hold 7 channels, 300 B, pipeline 50",
        ALTERNATING,
    ),
    (
        "30 publishers, 3 subscribers, 3 channels, 100 B, no pipelining",
        UNPIPELINED,
    ),
];

/// 2 shards, 1 shard and Redis, in that order.
pub type Contenders<'a> = [Contender<'a>; 3];

pub fn contenders<'a>(corecast: &'a Server, redis: &'a Server) -> Contenders<'a> {
    [
        Contender::sharded(corecast, 2),
        Contender::sharded(corecast, 1),
        Contender::new(redis, Setup::default()),
    ]
}

pub fn measure<'a>(runner: &Runner, contenders: &Contenders<'a>) -> Result<[Section<'a>; 2]> {
    let results = LOADS
        .iter()
        .map(|(name, options)| runner.measure(trial(name, options)?, contenders));
    let results = results.collect::<Result<Vec<_>>>()?;
    Ok(
        by_peer(&results, contenders).map(|(title, results)| Section {
            title: format!("At full speed: {title}"),
            note: "Throughput is in deliveries. Both tables show the same runs of 2 shards.".into(),
            results,
            table: table::ratios,
        }),
    )
}

/// A load at full speed, with its target against Redis.
pub fn trial(name: &str, options: &str) -> Result<Trial> {
    Ok(Trial {
        name: name.into(),
        load: Load::Messages(options.into()),
        column: Column::B,
        metric: Metric::DeliveriesPerSecond,
        goal: match workloads::parse(options)?.pipeline {
            1 => OVER_REDIS_UNPIPELINED,
            _ => OVER_REDIS,
        },
    })
}

/// Splits the measurements into those against 1 shard and those against Redis, each with a title.
pub fn by_peer<'a>(
    results: &[TrialResult<'a>],
    contenders: &Contenders,
) -> [(String, Vec<TrialResult<'a>>); 2] {
    let [subject, one_shard, redis] = contenders.each_ref().map(|contender| &contender.name);
    [(one_shard, Some(OVER_ONE_SHARD)), (redis, None)].map(|(peer, goal)| {
        let pair = |result: &TrialResult<'a>| {
            result.between(subject, peer, goal.unwrap_or(result.trial.goal))
        };
        (
            format!("{subject} against {peer}"),
            results.iter().map(pair).collect(),
        )
    })
}
