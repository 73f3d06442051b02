//! Writes latency in milliseconds as the percentile table (`.hgrm`) that HdrHistogram's tools read.

use super::{Latency, POINTS_PER_HALVING};

const NS_PER_MS: f64 = 1e6;

pub fn render(latency: &Latency) -> String {
    let histogram = &latency.histogram_ns;
    let mut lines = vec![format!(
        "{:>12} {:>14} {:>10} {:>14}\n",
        "Value", "Percentile", "TotalCount", "1/(1-Percentile)"
    )];
    let mut total = 0;
    for step in histogram.iter_quantiles(POINTS_PER_HALVING) {
        total += step.count_since_last_iteration();
        let value_ms = step.value_iterated_to() as f64 / NS_PER_MS;
        let quantile = step.quantile_iterated_to();
        let mut line = format!("{value_ms:12.3} {quantile:14.12} {total:10}");
        if quantile < 1.0 {
            line += &format!(" {:14.2}", 1.0 / (1.0 - quantile));
        }
        lines.push(line);
    }
    lines.push(format!(
        "#[Mean    = {:12.3}, StdDeviation   = {:12.3}]\n\
         #[Max     = {:12.3}, Total count    = {total:12}]\n",
        histogram.mean() / NS_PER_MS,
        histogram.stdev() / NS_PER_MS,
        histogram.max() as f64 / NS_PER_MS,
    ));
    lines.join("\n")
}
