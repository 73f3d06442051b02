//! The results as Markdown.

use clap::ValueEnum;
use corecast_loadgen::report::text::counted;

use crate::Options;
use crate::results::{Line, Section};
use crate::servers::{Kind, Roster};
use crate::workloads::Metric;

const NOTHING: &str = "–";

pub fn render(sections: &[Section], roster: &Roster, hardware: &str, options: &Options) -> String {
    let mut blocks = vec![
        "# corecast and its peers".into(),
        format!(
            "Medians of {} of {:?}, over loopback, on {hardware}.\n\
             Throughput is in deliveries. The ratio is corecast's figure over the best peer's, \
             which is bold.\n\
             In brackets is the CPU use of the server and of the load generator, in percent of a \
             core.",
            counted(options.rounds.into(), "round"),
            options.seconds,
        ),
    ];
    for section in sections {
        blocks.push(format!("## {}", section.title));
        blocks.push(if section.has_entries() {
            table(section)
        } else {
            "Not measured: the servers, rows or column that it needs were not in this run.".into()
        });
    }
    let faults = faults(sections);
    if !faults.is_empty() {
        blocks.push("## Faults\n\nThese runs are left out of the medians.".into());
        blocks.push(faults.join("\n"));
    }
    blocks.push("## Versions".into());
    blocks.push(versions(roster).join("\n"));
    blocks.join("\n\n") + "\n"
}

fn table(section: &Section) -> String {
    let entries = || section.lines.iter().flat_map(|line| &line.entries);
    let mut kinds = Kind::value_variants().to_vec();
    kinds.retain(|&kind| entries().any(|entry| entry.server.kind == kind));

    let mut header = vec!["Workload"];
    header.extend(kinds.iter().map(|kind| kind.name()));
    header.extend(["Ratio", "Target", "Met"]);
    let mut rows = vec![
        header.join(" | "),
        format!("---{}", " | --:".repeat(header.len() - 1)),
    ];
    for line in &section.lines {
        let mut cells = vec![line.trial.name.clone()];
        cells.extend(kinds.iter().map(|&kind| cell(line, kind)));
        cells.push(line.ratio().map_or(NOTHING.into(), |r| format!("{r:.2}x")));
        cells.push(line.trial.goal.describe(line.trial.metric));
        cells.push(match line.is_met() {
            Some(true) => "yes".into(),
            Some(false) => "**no**".into(),
            None => NOTHING.into(),
        });
        rows.push(cells.join(" | "));
    }
    format!("| {} |", rows.join(" |\n| "))
}

fn cell(line: &Line, kind: Kind) -> String {
    let Some(entry) = line.entries.iter().find(|entry| entry.server.kind == kind) else {
        return NOTHING.into();
    };
    let Some(median) = entry.median() else {
        return "failed".into();
    };
    let mut cell = line.trial.metric.format(median.value);
    if line.best_peer().is_some_and(|(best, _)| best.kind == kind) {
        cell = format!("**{cell}**");
    }
    if matches!(
        line.trial.metric,
        Metric::DeliveriesPerSecond | Metric::P99Microseconds
    ) {
        let (server, load) = (median.server_cores * 100.0, median.load_cores * 100.0);
        cell += &format!(" ({server:.0}, {load:.0})");
    }
    if !entry.faults.is_empty() {
        cell += &format!(", {}", counted(entry.faults.len(), "fault"));
    }
    cell
}

fn faults(sections: &[Section]) -> Vec<String> {
    let mut items = Vec::new();
    for Line { trial, entries } in sections.iter().flat_map(|section| &section.lines) {
        for entry in entries {
            let (name, column) = (entry.server.kind.name(), trial.column);
            let place = format!("{name}, column {column:?}, \"{}\"", trial.name);
            items.extend(entry.faults.iter().map(|fault| item(&place, fault)));
        }
    }
    items
}

fn versions(roster: &Roster) -> Vec<String> {
    let found = roster.servers.iter();
    let found = found.map(|server| item(server.kind.name(), &server.version));
    let missing = roster.missing.iter();
    let missing = missing.map(|program| format!("- {program} was not found on PATH."));
    found.chain(missing).collect()
}

/// A server's words go in a code span, where they cannot become markup.
fn item(subject: &str, words: &str) -> String {
    format!("- {subject}: `{}`", words.replace('`', "'"))
}
