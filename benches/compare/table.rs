//! The results as Markdown.

use clap::ValueEnum;
use corecast_loadgen::report::text::counted;

use crate::Options;
use crate::results::{Line, SHARED_CPUS_FULL_CORES, Section};
use crate::servers::{Kind, Roster};
use crate::workloads::Metric;

const NOTHING: &str = "–";

pub fn render(sections: &[Section], roster: &Roster, hardware: &str, options: &Options) -> String {
    let mut blocks = vec![
        "# corecast and its peers".into(),
        format!(
            "Measured over loopback, on {hardware}.\n\
             Except for memory, each figure is the median of {} of {:?}.\n\
             The ratio is corecast's figure over that of the table's best peer, which is bold. If a \
             peer failed every round, there is no best peer, and no verdict on a target that is a \
             multiple.",
            counted(options.rounds.into(), "round"),
            options.seconds,
        ),
        format!(
            "Throughput and latency are followed, in brackets, by the CPU use of the server and of \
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
            format!("{}\n\n{}", section.note, table(section))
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
    cell += median.limits.marks();
    if !entry.faults.is_empty() {
        cell += &format!(", {}", counted(entry.faults.len(), "failed run"));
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
