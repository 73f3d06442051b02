//! Prometheus's text format, for figures that are counted elsewhere.

use prometheus::TextEncoder;
use prometheus::proto::{self, MetricType};

pub use prometheus::TEXT_FORMAT as CONTENT_TYPE;

const PREFIX: &str = "corecast_";

/// A metric, with a way to read its samples from a `Source`.
pub struct Metric<Source> {
    name: &'static str,
    help: &'static str,
    kind: MetricType,
    read: Read<Source>,
}

/// A metric with no sample is left out.
type Read<Source> = fn(&Source) -> Vec<Sample>;

pub const fn counter<S>(name: &'static str, help: &'static str, read: Read<S>) -> Metric<S> {
    Metric::new(name, help, MetricType::COUNTER, read)
}

pub const fn gauge<S>(name: &'static str, help: &'static str, read: Read<S>) -> Metric<S> {
    Metric::new(name, help, MetricType::GAUGE, read)
}

pub const fn histogram<S>(name: &'static str, help: &'static str, read: Read<S>) -> Metric<S> {
    Metric::new(name, help, MetricType::HISTOGRAM, read)
}

impl<S> Metric<S> {
    const fn new(name: &'static str, help: &'static str, kind: MetricType, read: Read<S>) -> Self {
        Self {
            name,
            help,
            kind,
            read,
        }
    }

    fn family(&self, source: &S) -> proto::MetricFamily {
        let samples = (self.read)(source).into_iter();
        let mut family = proto::MetricFamily::default();
        family.set_name(format!("{PREFIX}{}", self.name));
        family.set_help(self.help.into());
        family.set_field_type(self.kind);
        family.set_metric(samples.map(|sample| sample.0).collect());
        family
    }
}

pub struct Sample(proto::Metric);

impl Sample {
    /// For a counter or a gauge: the encoder reads whichever the metric is.
    pub fn number(value: f64) -> Self {
        let (mut counter, mut gauge) = (proto::Counter::default(), proto::Gauge::default());
        counter.set_value(value);
        gauge.set_value(value);
        let mut sample = proto::Metric::from_gauge(gauge);
        sample.set_counter(counter);
        Self(sample)
    }

    /// Each bucket is an upper bound, and the count between the previous bound and that one.
    pub fn distribution(buckets: impl Iterator<Item = (f64, u64)>, sum: f64) -> Self {
        let (mut total, mut finite_buckets) = (0, Vec::new());
        for (bound, count) in buckets {
            total += count;
            // The encoder adds the infinite bucket, which it would misspell if given it.
            if bound.is_finite() {
                let mut bucket = proto::Bucket::default();
                bucket.set_upper_bound(bound);
                bucket.set_cumulative_count(total);
                finite_buckets.push(bucket);
            }
        }
        let mut histogram = proto::Histogram::default();
        histogram.set_bucket(finite_buckets);
        histogram.set_sample_count(total);
        histogram.set_sample_sum(sum);
        let mut sample = proto::Metric::default();
        sample.set_histogram(histogram);
        Self(sample)
    }

    /// Each value makes a series that Prometheus keeps, so none may come from a client.
    pub fn labelled(mut self, name: &'static str, value: impl ToString) -> Self {
        let mut label = proto::LabelPair::default();
        label.set_name(name.into());
        label.set_value(value.to_string());
        self.0.set_label([self.0.get_label(), &[label]].concat());
        self
    }
}

pub fn render<S>(metrics: &[Metric<S>], source: &S) -> String {
    let families = metrics.iter().map(|metric| metric.family(source));
    let families: Vec<_> = families
        .filter(|family| !family.get_metric().is_empty())
        .collect();
    let text = TextEncoder::new().encode_to_string(&families);
    text.expect("every metric has a name and a sample")
}
