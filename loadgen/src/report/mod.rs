//! Defines the result of a run. These types are also its JSON form; submodules give the others.

pub mod canvas;
pub mod hgrm;
pub mod plot;
mod terminal;
pub mod text;

use std::fmt;
use std::ops::AddAssign;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use crate::options::Workload;
use crate::protocol::Protocol;

/// A thread that is busier than this may be what limits the result.
pub const SATURATED_CORES: f64 = 0.9;
/// Over less time than this, as when a run ends at once, a busy thread proves nothing.
const MIN_SATURATION_SECONDS: f64 = 0.05;
/// The resolution of a latency curve: its points per halving of the distance to 100%.
const POINTS_PER_HALVING: u32 = 5;

/// Rates, latencies and CPU use cover the measurement. Totals and faults cover the whole run.
#[derive(Debug, Serialize)]
pub struct Report {
    pub label: String,
    /// The publishers' server.
    pub server: String,
    pub subscriber_servers: Vec<String>,
    pub tls: bool,
    pub protocol: Protocol,
    /// The workload, with the defaults that depend on other options filled in.
    pub workload: Workload,
    pub measured_seconds: f64,
    pub publishes_per_second: f64,
    pub deliveries_per_second: f64,
    pub total_published: u64,
    pub total_delivered: u64,
    /// Messages that were due at a fixed rate, but that the run ended without sending.
    pub unsent: u64,
    pub checking: Checking,
    pub faults: Faults,
    /// The first disconnect, which ends publishing.
    pub ended_early: Option<String>,
    pub cpu: Cpu,
    /// At a fixed rate, how late the writes were. Latency includes this.
    pub send_lag_p99_us: Option<f64>,
    pub latency: Option<Latency>,
}

impl Report {
    /// Why the run's figures cannot be trusted, if they cannot.
    pub fn failure(&self) -> Option<Failure> {
        if self.faults.any() {
            Some(Failure::Faults(self.faults))
        } else if self.unsent > 0 {
            Some(Failure::RateNotReached(self.unsent))
        } else if self.deliveries_per_second == 0.0 {
            Some(Failure::NothingMeasured)
        } else {
            None
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Faults(Faults),
    #[error(
        "the rate was not reached, so latency is understated: {} never sent",
        text::counted(*.0 as usize, "message")
    )]
    RateNotReached(u64),
    #[error("nothing was delivered during the measurement")]
    NothingMeasured,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Checking {
    Sequence,
    /// The payload has no room for a stamp, so only each subscriber's total is checked.
    CountOnly,
}

/// Deliveries that went wrong, counted per subscriber.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Faults {
    pub lost: u64,
    pub duplicated: u64,
    /// Messages that arrived after a later message of the same publisher.
    pub reordered: u64,
    /// Messages that reached a subscriber without a subscription to them, or are not of this run.
    pub misdelivered: u64,
    pub disconnects: u64,
}

impl Faults {
    pub fn any(self) -> bool {
        self != Self::default()
    }
}

impl AddAssign for Faults {
    fn add_assign(&mut self, other: Self) {
        self.lost += other.lost;
        self.duplicated += other.duplicated;
        self.reordered += other.reordered;
        self.misdelivered += other.misdelivered;
        self.disconnects += other.disconnects;
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{} lost, {} duplicated, {} reordered, {} misdelivered, {}",
            text::grouped(self.lost),
            text::grouped(self.duplicated),
            text::grouped(self.reordered),
            text::grouped(self.misdelivered),
            text::counted(self.disconnects as usize, "disconnect"),
        )
    }
}

/// Mean numbers of busy cores, user and system time together.
#[derive(Debug, Serialize)]
pub struct Cpu {
    pub loadgen_cores: f64,
    pub busiest_thread_cores: f64,
    pub loadgen_saturated: bool,
    pub server_cores: Option<f64>,
}

impl Cpu {
    pub(crate) fn new(thread_cores: Vec<f64>, server_cores: Option<f64>, seconds: f64) -> Self {
        let busiest_thread_cores = thread_cores.iter().copied().fold(0.0, f64::max);
        Self {
            loadgen_cores: thread_cores.iter().sum(),
            busiest_thread_cores,
            loadgen_saturated: busiest_thread_cores > SATURATED_CORES
                && seconds >= MIN_SATURATION_SECONDS,
            server_cores,
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Latency {
    pub samples: u64,
    pub mean_us: f64,
    pub p50_us: f64,
    pub p90_us: f64,
    pub p99_us: f64,
    pub p99_9_us: f64,
    pub p99_99_us: f64,
    pub max_us: f64,
    pub curve: Vec<CurvePoint>,
    #[serde(skip)]
    pub histogram_ns: Histogram<u64>,
}

/// The share `quantile` of all deliveries took at most `latency_us`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CurvePoint {
    pub quantile: f64,
    pub latency_us: f64,
}

impl Latency {
    /// Returns `None` if nothing was timed.
    pub(crate) fn of(histogram_ns: Histogram<u64>) -> Option<Self> {
        let at = |quantile| microseconds(histogram_ns.value_at_quantile(quantile));
        let steps = histogram_ns.iter_quantiles(POINTS_PER_HALVING);
        let curve = Vec::from_iter(steps.map(|step| CurvePoint {
            quantile: step.quantile_iterated_to(),
            latency_us: microseconds(step.value_iterated_to()),
        }));
        (!histogram_ns.is_empty()).then_some(Self {
            samples: histogram_ns.len(),
            mean_us: histogram_ns.mean() / 1e3,
            p50_us: at(0.5),
            p90_us: at(0.9),
            p99_us: at(0.99),
            p99_9_us: at(0.999),
            p99_99_us: at(0.9999),
            max_us: at(1.0),
            curve,
            histogram_ns,
        })
    }
}

fn microseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e3
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_thread_that_stays_busy_is_saturation() {
        let is_saturated =
            |cores: &[f64], seconds| Cpu::new(cores.into(), None, seconds).loadgen_saturated;
        assert!(is_saturated(&[0.1, 0.97], 1.0));
        assert!(!is_saturated(&[0.6, 0.6], 1.0));
        assert!(!is_saturated(&[1.0], 0.001));
    }
}
