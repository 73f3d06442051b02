//! Draws loads from a seed, to show whether the targets hold for shapes that nobody tuned for.
//!
//! Every load runs for one round. One short round is noisy, so every miss runs again in full.

use anyhow::Result;
use corecast_loadgen::report::text::counted;
use fastrand::Rng;

use super::floods::{self, Contenders};
use crate::results::{Section, TrialResult, median};
use crate::runner::Runner;
use crate::table;

/// For each ratio, the number of loads that its table shows.
const WORST_LOADS: usize = 10;
/// Bounds the time that a load takes to subscribe.
const MAX_SUBSCRIPTIONS: usize = 20_000;
/// Bounds the deliveries in flight, and so the time that a slow server takes to drain them.
const MAX_BACKLOG_BYTES: usize = 64_000_000;
/// Up to this fan-out, the load generator's default window keeps within that bound.
const DEFAULT_WINDOW_FANOUT: usize = 8;
const FRAMING_BYTES: usize = 64;

pub fn measure<'a>(
    runner: &Runner,
    contenders: &Contenders<'a>,
    loads: u16,
    seed: u64,
) -> Result<Vec<Section<'a>>> {
    let mut random = Rng::with_seed(seed);
    let results = (0..usize::from(loads)).map(|index| {
        let options = draw_load(&mut random);
        let trial = floods::trial(&format!("Load {}: `{options}`", index + 1), &options)?;
        runner.measure_rounds(trial, contenders, index..index + 1)
    });
    let results = results.collect::<Result<Vec<_>>>()?;
    let sections = floods::by_peer(&results, contenders)
        .into_iter()
        .map(|(title, results)| {
            confirm_misses(
                runner,
                format!("Random loads from seed {seed}: {title}"),
                results,
            )
        });
    sections.collect()
}

/// Measures the misses again, replaces their figures, and sums up all the loads.
fn confirm_misses<'a>(
    runner: &Runner,
    title: String,
    mut results: Vec<TrialResult<'a>>,
) -> Result<Section<'a>> {
    let first_misses = rank(&mut results);
    let (missed, others) = results.split_at_mut(first_misses);
    for result in missed {
        let pair = Vec::from_iter(result.entries.iter().map(|entry| entry.contender.clone()));
        *result = runner.measure(result.trial.clone(), &pair)?;
    }
    for result in others {
        result.trial.name += " (one round)";
    }
    let misses = rank(&mut results);
    let median = median(results.iter().filter_map(TrialResult::ratio));
    let note = format!(
        "- Median ratio over {}: {}.\n\
         - Misses after one round: {first_misses}. Measured again in full, {misses} still miss. \
         A load without a ratio counts as a miss.\n\n\
         These loads are the worst in relation to their targets, as options of `corecast-loadgen`.",
        counted(results.len(), "load"),
        table::ratio(median),
    );
    Ok(Section {
        title,
        note,
        results,
        table: |results| table::ratios(&results[..results.len().min(WORST_LOADS)]),
    })
}

/// Sorts the results with the worst first, and returns how many do not meet their target.
fn rank(results: &mut [TrialResult]) -> usize {
    let share = |result: &TrialResult| result.share_of_target().unwrap_or(0.0);
    results.sort_by(|a, b| share(a).total_cmp(&share(b)));
    results
        .iter()
        .filter(|result| result.is_met() != Some(true))
        .count()
}

/// Options of `corecast-loadgen`, for at most 1,000 connections.
fn draw_load(random: &mut Rng) -> String {
    let is_pipelined = random.u8(..3) == 0;
    // Redis tries every pattern on every publish, so many more would leave a short run empty.
    let (topic_kind, most_topics) = match random.u8(..4) {
        0 => ("patterns", 2000),
        _ => ("channels", MAX_SUBSCRIPTIONS),
    };
    let mut draw = |least, most| log_uniform(random, least, most);
    let (publishers, pipeline) = if is_pipelined {
        (draw(1, 16), draw(2, 512))
    } else {
        (draw(1, 100), 1)
    };
    // The load generator needs whole groups of `fanout` subscribers, and a topic for each group.
    let most_subscribers = draw(1, 900);
    let fanout = draw(1, most_subscribers);
    let groups = most_subscribers / fanout;
    let topics = draw(groups, most_topics.min(MAX_SUBSCRIPTIONS / fanout));
    let payload_bytes = draw(16, 32_000);
    let mut options = format!(
        "--publishers {publishers} --subscribers {} --{topic_kind} {topics} --fanout {fanout} \
         --payload {payload_bytes} --pipeline {pipeline}",
        groups * fanout
    );
    if fanout > DEFAULT_WINDOW_FANOUT {
        let window = MAX_BACKLOG_BYTES / (fanout * (payload_bytes + FRAMING_BYTES));
        options += &format!(" --window {window}");
    }
    options
}

/// Draws from `least..=most` so that every order of magnitude is equally likely.
fn log_uniform(random: &mut Rng, least: usize, most: usize) -> usize {
    let span = (most + 1) as f64 / least as f64;
    ((least as f64 * span.powf(random.f64())) as usize).min(most)
}
