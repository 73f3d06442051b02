//! Writes Prometheus's text format, for figures that are counted elsewhere. It keeps no state.

use std::fmt;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

pub use prometheus_text::CONTENT_TYPE;

#[derive(Debug)]
pub enum Metric {
    Counter(Vec<Series>),
    Gauge(Vec<Series>),
    /// Each bucket's upper bound and its own count, and then the sum of all observations.
    Histogram(Vec<(f64, u64)>, f64),
}

/// The current value of one time series.
#[derive(Debug)]
pub struct Series {
    labels: Vec<(&'static str, String)>,
    value: f64,
}

impl Series {
    pub fn new(value: f64) -> Self {
        let labels = Vec::new();
        Self { labels, value }
    }

    /// Prometheus keeps a series for each value of a label, so none may come from a client.
    pub fn labelled(mut self, name: &'static str, value: impl ToString) -> Self {
        self.labels.push((name, value.to_string()));
        self
    }
}

impl EncodeMetric for Metric {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        match self {
            Self::Counter(all) => all.iter().try_for_each(|Series { labels, value }| {
                let mut encoder = encoder.encode_family(labels)?;
                encoder.encode_counter::<NoLabelSet, _, f64>(value, None)
            }),
            Self::Gauge(all) => all.iter().try_for_each(|Series { labels, value }| {
                encoder.encode_family(labels)?.encode_gauge(value)
            }),
            Self::Histogram(buckets, sum) => {
                let count = buckets.iter().map(|(_, count)| count).sum();
                encoder.encode_histogram::<NoLabelSet>(*sum, count, buckets, None)
            }
        }
    }

    fn metric_type(&self) -> MetricType {
        match self {
            Self::Counter(_) => MetricType::Counter,
            Self::Gauge(_) => MetricType::Gauge,
            Self::Histogram(..) => MetricType::Histogram,
        }
    }

    /// A metric with no series is left off the page.
    fn is_empty(&self) -> bool {
        matches!(self, Self::Counter(all) | Self::Gauge(all) if all.is_empty())
    }
}

/// Takes each metric with its name and its help text.
pub fn render(metrics: Vec<(&str, &str, Metric)>) -> String {
    let (mut registry, mut page) = (Registry::with_prefix("corecast"), String::new());
    for (name, help, metric) in metrics {
        // The library adds a counter's suffix and the full stop.
        let (name, help) = (name.trim_end_matches("_total"), help.trim_end_matches('.'));
        registry.register(name, help, metric);
    }
    prometheus_text::encode(&mut page, &registry).expect("a string takes any text");
    page
}
