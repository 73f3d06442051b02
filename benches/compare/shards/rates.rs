//! Measures CPU use and latency beside Redis, at fixed rates and one message at a time.

use anyhow::Result;
use corecast_loadgen::report::text::counted;

use crate::column::Column;
use crate::contender::{Contender, Setup};
use crate::results::{Section, TrialResult};
use crate::runner::Runner;
use crate::servers::Server;
use crate::table;
use crate::workloads::{Goal, Load, Metric, ONE_AT_A_TIME, Trial};

const LOAD: &str = "--publishers 9 --subscribers 14 --channels 14 --payload 100 --pipeline 1";
const MESSAGES_PER_SECOND: [usize; 4] = [1000, 5000, 22_000, 50_000];
/// Numbers of shards, each with its target for both CPU use and p99.
const TARGETS: [(u16, Goal); 2] = [(2, Goal::AtMost(1.25)), (16, Goal::AtMost(1.5))];
const BUSY_POLL_US: u32 = 50;

pub fn measure_fixed_rates<'a>(
    runner: &Runner,
    corecast: &'a Server,
    redis: &'a Server,
) -> Result<Vec<Section<'a>>> {
    let subjects = TARGETS.map(|(shards, _)| Contender::sharded(corecast, shards));
    let redis = Contender::new(redis, Setup::default());
    let contenders = Vec::from_iter(subjects.iter().chain([&redis]).cloned());
    let results = MESSAGES_PER_SECOND.iter().map(|&rate| {
        let name = format!("{} a second", counted(rate, "message"));
        runner.measure(trial(name, format!("{LOAD} --rate {rate}")), &contenders)
    });
    let results = results.collect::<Result<Vec<_>>>()?;

    let mut sections = Vec::new();
    for (subject, (_, goal)) in subjects.iter().zip(TARGETS) {
        let pairs = results
            .iter()
            .map(|result| result.between(&subject.name, &redis.name, goal));
        let title = |figure| format!("{figure} at fixed rates: {} against Redis", subject.name);
        sections.push(Section {
            title: title("CPU use"),
            note: format!("The server's, in percent of a core. The load is `{LOAD}`."),
            results: pairs.clone().map(TrialResult::into_server_cores).collect(),
            table: table::ratios,
        });
        sections.push(Section {
            title: title("p99 latency"),
            note: "From the same runs. Latency runs from the time that a message was due.".into(),
            results: pairs.collect(),
            table: table::ratios,
        });
    }
    Ok(sections)
}

pub fn measure_one_at_a_time<'a>(
    runner: &Runner,
    corecast: &'a Server,
    redis: &'a Server,
) -> Result<Section<'a>> {
    let polling = Setup {
        busy_poll_us: Some(BUSY_POLL_US),
        ..Setup::default()
    };
    let contenders = [
        Contender::named("Default settings", corecast, Setup::default()),
        Contender::named(&format!("busy-poll {BUSY_POLL_US}"), corecast, polling),
        Contender::new(redis, Setup::default()),
    ];
    let trial = trial("One message at a time".into(), ONE_AT_A_TIME.into());
    let result = runner.measure(trial, &contenders)?;
    let [subjects @ .., redis] = &contenders;
    let results = subjects.iter().map(|subject| {
        let mut pair = result.between(&subject.name, &redis.name, Goal::AtMost(1.0));
        // The setup names the row, so that both setups share one column.
        pair.trial.name.clone_from(&subject.name);
        pair.entries[0].contender.name = corecast.kind.name().into();
        pair
    });
    Ok(Section {
        title: "p99 latency of one message at a time, against Redis".into(),
        note: format!("The load is `{ONE_AT_A_TIME}`."),
        results: results.collect(),
        table: table::ratios,
    })
}

/// The trial has no target of its own, because each pair of its contenders has one.
fn trial(name: String, options: String) -> Trial {
    Trial {
        name,
        load: Load::Messages(options),
        column: Column::B,
        metric: Metric::P99Microseconds,
        goal: Goal::NoTarget,
    }
}
