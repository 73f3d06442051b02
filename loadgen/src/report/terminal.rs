//! Formats a report for the terminal: the load, a table, a histogram and any warnings.

use std::fmt::{Display, Formatter, Result};

use super::text::{counted, cpu, grouped, printable, quantity, time};
use super::{Checking, Latency, Report, microseconds};
use crate::stamp::STAMP_BYTES;

const BAR_COLUMNS: usize = 44;
const MAX_HISTOGRAM_ROWS: usize = 14;

impl Display for Report {
    fn fmt(&self, f: &mut Formatter) -> Result {
        self.write_load(f)?;
        writeln!(f)?;
        self.write_totals(f)?;
        if let Some(latency) = &self.latency {
            writeln!(f)?;
            write_percentiles(f, latency)?;
            writeln!(f)?;
            write_histogram(f, latency)?;
        }
        self.warnings()
            .iter()
            .try_for_each(|warning| write!(f, "\n{warning}\n"))
    }
}

impl Report {
    fn write_load(&self, f: &mut Formatter) -> Result {
        let load = &self.workload;
        let protocol = format!("{:?}", self.protocol).to_uppercase();
        writeln!(f, "{} ({protocol})", printable(&self.label))?;
        write!(
            f,
            "{}, {}, {}",
            counted(load.publishers, "publisher"),
            counted(load.subscribers, "subscriber"),
            counted(load.channel_count(), "channel"),
        )?;
        if let Some(exponent) = load.zipf {
            write!(f, " (Zipf {exponent})")?;
        }
        if let Some(patterns) = load.patterns {
            write!(f, ", {}", counted(patterns, "pattern"))?;
        }
        writeln!(f, ", {} B", grouped(load.payload_bytes as u64))?;
        let pace = match load.rate {
            Some(rate) => format!("{} a second", counted(rate, "message")),
            None => "full speed".into(),
        };
        writeln!(
            f,
            "{:.1} s at {pace}, pipeline {}, window {}",
            self.measured_seconds,
            grouped(load.pipeline as u64),
            grouped(load.window_messages() as u64),
        )
    }

    fn write_totals(&self, f: &mut Formatter) -> Result {
        for (name, rate) in [
            ("Published", self.publishes_per_second),
            ("Delivered", self.deliveries_per_second),
        ] {
            let bytes = quantity(rate * self.workload.payload_bytes as f64);
            let rate = grouped(rate.round() as u64);
            writeln!(f, "{name:<10} {rate:>11} msg/s {bytes:>8}B/s of payload")?;
        }
        writeln!(f, "{:<10} {}", "Faults", self.faults)?;
        let threads = counted(self.workload.threads, "thread");
        let own = cpu(self.cpu.loadgen_cores);
        write!(f, "{:<10} loadgen {own} of a core in {threads}", "CPU")?;
        if let Some(cores) = self.cpu.server_cores {
            write!(f, ", server {}", cpu(cores))?;
        }
        writeln!(f)?;
        if let Some(lag_us) = self.send_lag_p99_us {
            let lag = time(lag_us);
            writeln!(f, "{:<10} {lag} at p99, included in latency", "Send lag")?;
        }
        Ok(())
    }

    fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.checking == Checking::CountOnly {
            warnings.push(format!(
                "Payloads under {STAMP_BYTES} B carry no stamp: only counts were checked, and \
                 nothing was timed."
            ));
        }
        if self.cpu.loadgen_saturated {
            warnings.push(format!(
                "The load generator was saturated (a thread at {}), so the server may be faster.\n\
                 Try more --threads, if there are cores to spare.",
                cpu(self.cpu.busiest_thread_cores)
            ));
        }
        if let Some(reason) = &self.ended_early {
            warnings.push(format!("The run ended early: {}", printable(reason)));
        }
        if let Some(failure) = self.failure() {
            warnings.push(format!("FAILED: {failure}"));
        }
        warnings
    }
}

fn write_percentiles(f: &mut Formatter, latency: &Latency) -> Result {
    let columns = [
        ("p50", latency.p50_us),
        ("p90", latency.p90_us),
        ("p99", latency.p99_us),
        ("p99.9", latency.p99_9_us),
        ("p99.99", latency.p99_99_us),
        ("max", latency.max_us),
    ];
    let names = columns.map(|(name, _)| format!("{name:>10}"));
    let times = columns.map(|(_, latency_us)| format!("{:>10}", time(latency_us)));
    writeln!(f, "{:<8}{}", "", names.concat())?;
    writeln!(f, "{:<8}{}", "Latency", times.concat())
}

fn write_histogram(f: &mut Formatter, latency: &Latency) -> Result {
    let histogram = &latency.histogram_ns;
    let bounds_ns = row_bounds(histogram.min(), histogram.max());
    let mut counts = vec![0; bounds_ns.len()];
    for step in histogram.iter_recorded() {
        let row = bounds_ns.partition_point(|&bound| bound < step.value_iterated_to());
        counts[row] += step.count_at_value();
    }
    let tallest = counts.iter().copied().max().unwrap_or(1);
    for (bound_ns, count) in bounds_ns.into_iter().zip(counts) {
        let percent = 100.0 * count as f64 / latency.samples as f64;
        let (bound, bar) = (time(microseconds(bound_ns)), bar(count, tallest));
        writeln!(f, "  ≤ {bound:>7} │{bar:<BAR_COLUMNS$} {percent:>7.3}%")?;
    }
    Ok(())
}

/// Round upper bounds on a logarithmic scale: the finest that cover the range in a screenful.
fn row_bounds(min_ns: u64, max_ns: u64) -> Vec<u64> {
    let covering = |steps: &[u64]| {
        let all = (0..15).flat_map(|power| steps.iter().map(move |step| step * 10u64.pow(power)));
        let mut bounds = Vec::from_iter(all.skip_while(|&bound| bound < min_ns));
        bounds.truncate(bounds.partition_point(|&bound| bound < max_ns) + 1);
        bounds
    };
    let scales: [&[u64]; 3] = [&[10, 15, 20, 30, 50, 70], &[10, 20, 50], &[10, 30]];
    let mut candidates = scales.into_iter().map(covering);
    let fitting = candidates.find(|bounds| bounds.len() <= MAX_HISTOGRAM_ROWS);
    fitting.unwrap_or_else(|| covering(&[10]))
}

/// Rounds up to an eighth of a column, so that a rare latency is still visible.
fn bar(count: u64, tallest: u64) -> String {
    const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let eighths = (count * 8 * BAR_COLUMNS as u64).div_ceil(tallest) as usize;
    "█".repeat(eighths / 8) + EIGHTHS[eighths % 8]
}
