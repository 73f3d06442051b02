//! Draws the results as an SVG chart: a panel per column, and a group of bars per workload. Rates
//! span orders of magnitude, so each group has its own scale, which starts at zero.

use corecast_loadgen::report::canvas::{Anchor, Canvas, INK, MUTED, PALETTE, Point};

use crate::results::{Section, TrialResult};
use crate::workloads::Metric;

const MARGIN: f64 = 20.0;
const PANEL_WIDTH: f64 = 540.0;
const PANELS_TOP: f64 = 116.0;
const NAME_WIDTH: f64 = 130.0;
const BAR_WIDTH: f64 = 205.0;
const BAR_PITCH: f64 = 16.0;
const BAR_HEIGHT: f64 = 11.0;
/// The height of the space for a group's title.
const GROUP_HEAD: f64 = 34.0;

const CORECAST_COLOUR: &str = PALETTE[0];
const TARGET_COLOUR: &str = PALETTE[1];
const PEER_COLOUR: &str = "#b6bec7";

pub fn render(sections: &[Section], hardware: &str) -> String {
    let results = || sections.iter().flat_map(|section| &section.results);
    let most_bars = results()
        .map(|result| result.entries.len())
        .max()
        .unwrap_or(0);
    let most_groups = sections.iter().map(|s| s.results.len()).max().unwrap_or(0);
    let group_height = GROUP_HEAD + BAR_PITCH * most_bars as f64;
    let mut canvas = Canvas::new(
        MARGIN + PANEL_WIDTH * sections.len().max(1) as f64,
        PANELS_TOP + group_height * most_groups as f64 + MARGIN,
        "corecast and its peers",
    );
    let key =
        "Median deliveries per second. Each group has its own scale; a line marks its target.";
    canvas.text((MARGIN, 48.0), Anchor::Start, MUTED, key);
    let marks = "† The load generator was saturated. ‡ Both shared CPUs were nearly full.";
    canvas.text((MARGIN, 64.0), Anchor::Start, MUTED, marks);
    canvas.text((MARGIN, 80.0), Anchor::Start, MUTED, hardware);

    for (panel, section) in sections.iter().enumerate() {
        let left = MARGIN + PANEL_WIDTH * panel as f64;
        canvas.heading((left, PANELS_TOP - 6.0), &section.title);
        for (group, result) in section.results.iter().enumerate() {
            let top = PANELS_TOP + group_height * group as f64;
            draw_group(&mut canvas, (left, top), result);
        }
    }
    canvas.finish()
}

fn draw_group(canvas: &mut Canvas, (left, top): Point, result: &TrialResult) {
    let metric = result.trial.metric;
    let title = match metric {
        Metric::DeliveriesPerSecond => result.trial.name.clone(),
        _ => format!("{} (lower is better)", result.trial.name),
    };
    canvas.text((left, top + GROUP_HEAD - 14.0), Anchor::Start, INK, &title);

    let values = result.medians().map(|(_, median)| median.value);
    let longest = values.chain(result.target_value()).fold(1.0, f64::max);
    let origin = left + NAME_WIDTH;
    let figures = origin + BAR_WIDTH + 64.0;
    let mut y = top + GROUP_HEAD + BAR_PITCH / 4.0;
    let first_y = y;
    for entry in &result.entries {
        let (bar_colour, text_colour) = if entry.contender.is_subject {
            (CORECAST_COLOUR, CORECAST_COLOUR)
        } else {
            (PEER_COLOUR, MUTED)
        };
        let value = entry.median().map(|median| median.value);
        let size = (BAR_WIDTH * value.unwrap_or(0.0) / longest, BAR_HEIGHT);
        let figure = value.map_or("failed".into(), |value| metric.format(value));
        let name = &entry.contender.name;
        canvas.text((origin - 8.0, y), Anchor::End, text_colour, name);
        canvas.rectangle((origin, y - BAR_HEIGHT / 2.0), size, bar_colour);
        canvas.text((figures, y), Anchor::End, text_colour, &figure);
        if let Some(median) = entry.median() {
            let marks = median.bottlenecks.marks();
            canvas.text((figures + 2.0, y), Anchor::Start, text_colour, marks);
        }
        if let Some(ratio) = result.ratio().filter(|_| entry.contender.is_subject) {
            let verdict = format!(
                "{ratio:.2}x ({})",
                result.trial.goal.describe(result.trial.metric)
            );
            canvas.text((figures + 20.0, y), Anchor::Start, text_colour, &verdict);
        }
        y += BAR_PITCH;
    }
    if let Some(target) = result.target_value() {
        let x = origin + BAR_WIDTH * target / longest;
        let half = BAR_PITCH / 2.0;
        canvas.rule((x, first_y - half), (x, y - half), TARGET_COLOUR);
    }
}
