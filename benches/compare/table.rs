//! Writes the results as Markdown.

use std::collections::HashSet;

use corecast_loadgen::report::text::counted;
use itertools::Itertools;

use crate::results::{SHARED_CPUS_FULL_CORES, Section, TrialResult};
use crate::runner::Runner;
use crate::servers::Inventory;
use crate::workloads::{Goal, Metric};

pub const NOTHING: &str = "–";

pub fn render(title: &str, sections: &[Section], inventory: &Inventory, runner: &Runner) -> String {
    let Runner {
        hardware, method, ..
    } = runner;
    let mut blocks = vec![
        format!("# {title}"),
        format!(
            "Measured over loopback, on {hardware}.\n\
             Except for memory, each figure is the median of {} of {:?}.\n\
             The ratio is corecast's figure over that of the table's best peer, which is bold. If a \
             peer failed every round, there is no best peer, and no verdict on a target that is a \
             multiple.",
            counted(method.rounds.into(), "round"),
            method.seconds,
        ),
        format!(
            "Rates and latencies are followed, in brackets, by the CPU use of the server and of \
             the load generator, in percent of a core. A mark says that in at least one round the \
             server may have been held back:\n\n\
             - † A thread of the load generator was saturated.\n\
             - ‡ In column B, the two sides together used over {:.0}% of a core, of the 200% that \
             they share.",
            SHARED_CPUS_FULL_CORES * 100.0,
        ),
    ];
    for section in sections {
        blocks.push(format!("## {}", section.title));
        blocks.push(if section.has_entries() {
            format!("{}\n\n{}", section.note, (section.table)(&section.results))
        } else {
            "Not measured: this run lacks the servers, rows, column or best peer that it needs."
                .into()
        });
    }
    let faults = faults(sections);
    if !faults.is_empty() {
        blocks.push("## Failed runs\n\nThese are left out of the medians.".into());
        blocks.push(faults.join("\n"));
    }
    blocks.push("## Versions".into());
    blocks.push(versions(inventory).join("\n"));
    blocks.join("\n\n") + "\n"
}

/// A table with a column for each contender, then the ratio, and any targets.
pub fn ratios(results: &[TrialResult]) -> String {
    let entries = results.iter().flat_map(|result| &result.entries);
    let names = Vec::from_iter(entries.map(|entry| &*entry.contender.name).unique());
    let mut header = [&["Workload"], &names[..], &["Ratio"]].concat();
    if results
        .iter()
        .any(|result| result.trial.goal != Goal::NoTarget)
    {
        header.extend(["Target", "Met"]);
    }
    let rows = results.iter().map(|result| {
        let mut cells = vec![result.trial.name.clone()];
        cells.extend(names.iter().map(|name| cell(result, name)));
        cells.push(ratio(result.ratio()));
        cells.push(result.trial.goal.describe(result.trial.metric));
        cells.push(match result.is_met() {
            Some(true) => "yes".into(),
            Some(false) => "**no**".into(),
            None => NOTHING.into(),
        });
        cells.truncate(header.len());
        cells
    });
    grid(&header, rows)
}

pub fn ratio(ratio: Option<f64>) -> String {
    ratio.map_or(NOTHING.into(), |ratio| format!("{ratio:.2}x"))
}

/// A Markdown table whose first column is aligned left, and the others right.
pub fn grid(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let rule = format!("---{}", " | --:".repeat(header.len() - 1));
    let rows = rows.map(|cells| cells.join(" | "));
    let mut all = [header.join(" | "), rule].into_iter().chain(rows);
    format!("| {} |", all.join(" |\n| "))
}

fn cell(result: &TrialResult, name: &str) -> String {
    let Some(entry) = result
        .entries
        .iter()
        .find(|entry| entry.contender.name == name)
    else {
        return NOTHING.into();
    };
    let Some(median) = entry.median() else {
        return "failed".into();
    };
    let mut cell = result.trial.metric.format(median.value);
    if result
        .best_peer()
        .is_some_and(|(best, _)| best.name == name)
    {
        cell = format!("**{cell}**");
    }
    if !matches!(result.trial.metric, Metric::ServerCores | Metric::BytesEach) {
        let (server, load) = (median.server_cores * 100.0, median.load_cores * 100.0);
        cell += &format!(" ({server:.0}, {load:.0})");
    }
    cell += median.bottlenecks.marks();
    if !entry.faults.is_empty() {
        cell += &format!(", {}", counted(entry.faults.len(), "failed run"));
    }
    cell
}

fn faults(sections: &[Section]) -> Vec<String> {
    let (mut items, mut listed) = (Vec::new(), HashSet::new());
    for TrialResult { trial, entries } in sections.iter().flat_map(|section| &section.results) {
        for entry in entries {
            let (name, column) = (&entry.contender.name, trial.column);
            let place = format!("{name}, column {column:?}, \"{}\"", trial.name);
            // Several tables may show the same runs.
            if listed.insert((place.clone(), &entry.faults)) {
                items.extend(entry.faults.iter().map(|fault| item(&place, fault)));
            }
        }
    }
    items
}

fn versions(inventory: &Inventory) -> Vec<String> {
    let found = inventory.servers.iter();
    let found = found.map(|server| item(server.kind.name(), &server.version));
    let missing = inventory.missing.iter();
    let missing = missing.map(|program| format!("- {program} was not found on PATH."));
    found.chain(missing).collect()
}

/// A server's words go in a code span, where they cannot become markup.
fn item(subject: &str, words: &str) -> String {
    format!("- {subject}: `{}`", words.replace('`', "'"))
}
