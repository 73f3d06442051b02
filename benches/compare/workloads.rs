//! Defines trials, and lists the headline's loads and targets. Every server takes the same loads.

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use clap::builder::RangedI64ValueParser;
use corecast_loadgen::Workload;
use corecast_loadgen::report::text::{grouped, quantity, time};

use self::Goal::{AtLeast, AtMost};
use crate::column::Column;
use crate::operations::{self, Operation};
use crate::programs::Program;

#[derive(Clone, Copy, PartialEq)]
pub enum Metric {
    DeliveriesPerSecond,
    P99Microseconds,
    ServerCores,
    OperationsPerSecond,
    BytesEach,
}

impl Metric {
    pub fn format(self, value: f64) -> String {
        match self {
            Self::DeliveriesPerSecond | Self::OperationsPerSecond => {
                format!("{}/s", quantity(value))
            }
            Self::P99Microseconds => time(value),
            Self::BytesEach => format!("{} B", grouped(value as u64)),
            Self::ServerCores => format!("{:.2}%", value * 100.0),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    /// The lowest multiple of the best peer's figure that meets the target.
    AtLeast(f64),
    /// The highest multiple of the best peer's figure that meets the target.
    AtMost(f64),
    /// An upper bound, in the trial's metric.
    Under(f64),
    /// The figures and their ratio are only shown.
    NoTarget,
}

impl Goal {
    pub fn describe(self, metric: Metric) -> String {
        match self {
            AtLeast(multiple) => format!("≥ {multiple}x"),
            AtMost(multiple) => format!("≤ {multiple}x"),
            Self::Under(limit) => format!("< {}", metric.format(limit)),
            Self::NoTarget => "no target".into(),
        }
    }
}

/// One thing to measure on several servers.
#[derive(Clone, PartialEq)]
pub struct Trial {
    pub name: String,
    pub load: Load,
    pub column: Column,
    pub metric: Metric,
    pub goal: Goal,
}

#[derive(Clone, PartialEq)]
pub enum Load {
    Idle,
    /// Options of `corecast-loadgen`.
    Messages(String),
    /// Such messages, while another client joins and leaves names. The second field is the prefix
    /// of that client's commands: `""` or `"P"`.
    MessagesAndChurn(String, &'static str),
    Operation(Operation),
    /// A third-party client, and the path of its executable.
    Program(Program, PathBuf),
}

/// Reads options of `corecast-loadgen`.
pub fn parse(options: &str) -> Result<Workload> {
    let words = ["corecast-loadgen"].into_iter().chain(options.split(' '));
    Ok(Workload::try_parse_from(words)?)
}

// The options of the loads that several tables run.
pub const TYPICAL: &str =
    "--publishers 2 --subscribers 12 --channels 3 --payload 100 --pipeline 200";
pub const UNPIPELINED: &str =
    "--publishers 30 --subscribers 3 --channels 3 --payload 100 --pipeline 1";
pub const ALTERNATING: &str =
    "--publishers 3 --subscribers 60 --channels 7 --fanout 60 --payload 300 --pipeline 50";
pub const ONE_AT_A_TIME: &str = "--channels 16 --pipeline 1 --window 1";

pub struct HeadlineRow {
    pub number: u8,
    name: &'static str,
    load: &'static str,
    metric: Metric,
    /// The targets in columns A and B.
    goals: [Goal; 2],
}

pub static HEADLINE_ROWS: [HeadlineRow; 8] = [
    HeadlineRow {
        number: 1,
        name: "1 publisher, 1 subscriber, 64 B, pipeline 1,024",
        load: "--pipeline 1024",
        metric: Metric::DeliveriesPerSecond,
        goals: [AtLeast(4.0), AtLeast(3.0)],
    },
    HeadlineRow {
        number: 2,
        name: "1 publisher, 100 subscribers, 64 B, pipeline 256",
        load: "--subscribers 100 --pipeline 256",
        metric: Metric::DeliveriesPerSecond,
        goals: [AtLeast(5.0), AtLeast(4.0)],
    },
    HeadlineRow {
        number: 3,
        name: "8 publishers, 50 subscribers, 10,000 channels, 128 B, pipeline 256",
        load: "--publishers 8 --subscribers 50 --channels 10000 --payload 128 --pipeline 256",
        metric: Metric::DeliveriesPerSecond,
        goals: [AtLeast(4.0), AtLeast(3.0)],
    },
    HeadlineRow {
        number: 4,
        name: "4 publishers, 10 subscribers, 1,000 patterns, 64 B, pipeline 256",
        load: "--publishers 4 --subscribers 10 --patterns 1000 --pipeline 256",
        metric: Metric::DeliveriesPerSecond,
        goals: [AtLeast(4.0), AtLeast(3.0)],
    },
    HeadlineRow {
        number: 5,
        name: "1 publisher, 10 subscribers, 16 KiB, pipeline 16",
        load: "--subscribers 10 --payload 16KiB --pipeline 16",
        metric: Metric::DeliveriesPerSecond,
        goals: [AtLeast(1.5), AtLeast(1.5)],
    },
    HeadlineRow {
        number: 6,
        name: "50 publishers, 1 subscriber, 100 channels, 64 B, no pipelining",
        load: "--publishers 50 --channels 100 --pipeline 1",
        metric: Metric::DeliveriesPerSecond,
        goals: [AtLeast(1.1), AtLeast(1.0)],
    },
    HeadlineRow {
        number: 7,
        name: "1 publisher, 1,000 subscribers, 64 B, no pipelining",
        load: "--subscribers 1000 --pipeline 1",
        metric: Metric::DeliveriesPerSecond,
        goals: [AtLeast(1.0), AtLeast(1.0)],
    },
    HeadlineRow {
        number: 8,
        name: "p99 latency, one message at a time, 16 channels, 64 B",
        load: ONE_AT_A_TIME,
        metric: Metric::P99Microseconds,
        goals: [AtMost(1.0), AtMost(1.5)],
    },
];

impl HeadlineRow {
    pub fn number_parser() -> RangedI64ValueParser<u8> {
        clap::value_parser!(u8).range(1..=HEADLINE_ROWS.len() as i64)
    }

    pub fn at_full_speed(&self, column: Column) -> Trial {
        Trial {
            name: format!("Row {}: {}", self.number, self.name),
            load: Load::Messages(self.load.into()),
            column,
            metric: self.metric,
            goal: self.goals[column as usize],
        }
    }

    pub fn has_fixed_rate_target(&self) -> bool {
        self.number <= 4
    }

    pub fn at_rate(&self, publishes_per_second: f64) -> Trial {
        let rate = publishes_per_second.ceil().max(1.0);
        Trial {
            name: format!("Row {} at {} publishes/s", self.number, quantity(rate)),
            load: Load::Messages(format!("{} --rate {rate}", self.load)),
            column: Column::A,
            metric: Metric::P99Microseconds,
            goal: AtMost(0.5),
        }
    }
}

pub fn light_loads(column: Column) -> Vec<Trial> {
    [
        ("Idle", Load::Idle, Goal::Under(0.01)),
        (
            "1,000 messages a second",
            Load::Messages("--rate 1000".into()),
            AtMost(2.0),
        ),
    ]
    .map(|(name, load, goal)| Trial {
        name: format!("{name}, column {column:?}"),
        load,
        column,
        metric: Metric::ServerCores,
        goal,
    })
    .into()
}

pub fn timed_operations(column: Column) -> Vec<Trial> {
    let trial = |(name, operation)| Trial {
        name: format!("{name}, column {column:?}"),
        load: Load::Operation(operation),
        column,
        metric: Metric::OperationsPerSecond,
        goal: AtLeast(1.0),
    };
    operations::TIMED.map(trial).into()
}

pub fn memory(column: Column) -> Vec<Trial> {
    [
        (
            "Per idle subscriber, of 10,000",
            Operation::HoldConnections(10_000),
            2500.0,
        ),
        (
            "Per subscription, of a million",
            Operation::HoldSubscriptions(1_000_000),
            190.0,
        ),
    ]
    .map(|(name, operation, limit_bytes)| Trial {
        name: format!("{name}, column {column:?}"),
        load: Load::Operation(operation),
        column,
        metric: Metric::BytesEach,
        goal: Goal::Under(limit_bytes),
    })
    .into()
}
