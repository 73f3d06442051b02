//! Plots latency by percentile as SVG, for one run or several. Both axes are logarithmic, so the
//! tail gets as much room as the median.

use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::canvas::{Anchor, Canvas, GRID, INK, MUTED};
use super::text::{quantity, time};
use super::{CurvePoint, Report};

const WIDTH: f64 = 860.0;
const LEFT: f64 = 80.0;
const RIGHT: f64 = WIDTH - 40.0;
const TOP: f64 = 56.0;
const BOTTOM: f64 = 400.0;
const LEGEND_TOP: f64 = BOTTOM + 52.0;
const LEGEND_ROW: f64 = 20.0;
const MAX_LABEL_CHARACTERS: usize = 44;
/// The plot ends at p99.9999 at the latest. The legend has the maximum.
const MAX_NINES: f64 = 6.0;

/// The part of a report that is plotted, under the same names.
#[derive(Deserialize)]
pub struct Run {
    label: String,
    deliveries_per_second: f64,
    latency: Option<Curve>,
}

#[derive(Deserialize)]
struct Curve {
    p99_us: f64,
    max_us: f64,
    curve: Vec<CurvePoint>,
}

impl Run {
    pub fn of(report: &Report) -> Result<Self> {
        Self::parse(&serde_json::to_string(report)?)
    }

    /// Reads a report that was saved as JSON.
    pub fn load(path: &Path) -> Result<Self> {
        let read = || Self::parse(&encoding_rs::UTF_8.decode(&std::fs::read(path)?).0);
        read().with_context(|| format!("cannot plot {}", path.display()))
    }

    fn parse(json: &str) -> Result<Self> {
        let run: Self = serde_json::from_str(json).context("not a report saved with --json")?;
        ensure!(!run.points().is_empty(), "the run timed no deliveries");
        let is_sane = |point: &CurvePoint| {
            (0.0..=1.0).contains(&point.quantile) && (0.0..1e12).contains(&point.latency_us)
        };
        ensure!(run.points().iter().all(is_sane), "a point is out of range");
        Ok(run)
    }

    fn points(&self) -> &[CurvePoint] {
        self.latency.as_ref().map_or(&[], |latency| &latency.curve)
    }

    /// The points as (nines, power of ten of the latency), so that 99.9% at 100 µs is (3, 2).
    fn logarithms(&self) -> impl Iterator<Item = (f64, f64)> {
        let all = self.points().iter().map(|point| {
            let nines = -(1.0 - point.quantile).log10();
            (nines, point.latency_us.max(1.0).log10())
        });
        all.filter(|&(nines, _)| nines <= MAX_NINES)
    }
}

struct Axes {
    nines: i32,
    powers: RangeInclusive<i32>,
}

impl Axes {
    fn fitting(runs: &[Run]) -> Self {
        let points = || runs.iter().flat_map(Run::logarithms);
        let nines = points().map(|(nines, _)| nines.ceil() as i32).max();
        let lowest = points().map(|(_, power)| power as i32).min().unwrap_or(0);
        let highest = points().map(|(_, power)| power as i32).max().unwrap_or(0);
        Self {
            nines: nines.unwrap_or(0).max(2),
            powers: lowest..=highest + 1,
        }
    }

    fn x(&self, nines: f64) -> f64 {
        LEFT + (RIGHT - LEFT) * nines / f64::from(self.nines)
    }

    fn y(&self, power: f64) -> f64 {
        let (low, high) = (*self.powers.start(), *self.powers.end());
        BOTTOM - (BOTTOM - TOP) * (power - f64::from(low)) / f64::from(high - low)
    }

    fn draw(&self, canvas: &mut Canvas) {
        let names = ["p90", "p99", "p99.9", "p99.99", "p99.999", "p99.9999"];
        let whole = (1..=self.nines).map(f64::from).zip(names);
        for (nines, name) in [(0.0, "min"), (2f64.log10(), "p50")]
            .into_iter()
            .chain(whole)
        {
            let x = self.x(nines);
            canvas.rule((x, TOP), (x, BOTTOM), GRID);
            canvas.text((x, BOTTOM + 16.0), Anchor::Middle, MUTED, name);
        }
        let is_roomy = self.powers.clone().count() <= 5;
        let steps: &[f64] = if is_roomy { &[1.0, 2.0, 5.0] } else { &[1.0] };
        for power in self.powers.clone() {
            for latency_us in steps.iter().map(|step| step * 10f64.powi(power)) {
                let y = self.y(latency_us.log10());
                if y > TOP - 0.5 {
                    let name = time(latency_us).replace(".00", "").replace(".0", "");
                    canvas.rule((LEFT, y), (RIGHT, y), GRID);
                    canvas.text((LEFT - 8.0, y), Anchor::End, MUTED, &name);
                }
            }
        }
    }
}

pub fn render(runs: &[Run]) -> String {
    let height = LEGEND_TOP + LEGEND_ROW * runs.len() as f64 + 8.0;
    let mut canvas = Canvas::new(WIDTH, height, "Latency by percentile");
    let axes = Axes::fitting(runs);
    axes.draw(&mut canvas);
    for (index, run) in runs.iter().enumerate() {
        let points = run.logarithms();
        canvas.series(index, points.map(|(x, y)| (axes.x(x), axes.y(y))));
        draw_legend_row(&mut canvas, index, run);
    }
    canvas.finish()
}

fn draw_legend_row(canvas: &mut Canvas, index: usize, run: &Run) {
    let y = LEGEND_TOP + LEGEND_ROW * index as f64;
    let mut label = String::from_iter(run.label.chars().take(MAX_LABEL_CHARACTERS));
    if label.len() < run.label.len() {
        label.push('…');
    }
    canvas.series(index, [(LEFT, y), (LEFT + 24.0, y)]);
    canvas.text((LEFT + 32.0, y), Anchor::Start, INK, &label);
    if let Some(latency) = &run.latency {
        let rate = quantity(run.deliveries_per_second);
        for (x, figure) in [
            (RIGHT - 200.0, format!("{rate} deliveries/s")),
            (RIGHT - 100.0, format!("p99 {}", time(latency.p99_us))),
            (RIGHT, format!("max {}", time(latency.max_us))),
        ] {
            canvas.text((x, y), Anchor::End, MUTED, &figure);
        }
    }
}
