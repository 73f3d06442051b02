//! Reduces samples to medians, and holds those against the targets.

use crate::contender::Contender;
use crate::sample::{Bottlenecks, Sample};
use crate::workloads::{Goal, Metric, Trial};

/// Above this many busy cores, the two CPUs that column B shares count as full.
pub const SHARED_CPUS_FULL_CORES: f64 = 1.8;

/// Trials that make one table.
pub struct Section<'a> {
    pub title: String,
    /// How to read this table's figures.
    pub note: String,
    pub results: Vec<TrialResult<'a>>,
    /// Lays the results out as Markdown.
    pub table: fn(&[TrialResult]) -> String,
}

/// One trial on every contender.
pub struct TrialResult<'a> {
    pub trial: Trial,
    pub entries: Vec<Entry<'a>>,
}

/// One trial on one contender, over all rounds.
#[derive(Clone)]
pub struct Entry<'a> {
    pub contender: Contender<'a>,
    pub samples: Vec<Sample>,
    pub faults: Vec<String>,
}

impl Section<'_> {
    pub fn has_entries(&self) -> bool {
        self.results.iter().any(|result| !result.entries.is_empty())
    }
}

impl<'a> TrialResult<'a> {
    /// The peer with the best median, or `None` if one failed every round and might have been best.
    pub fn best_peer(&self) -> Option<(&Contender<'a>, Sample)> {
        if self.entries.iter().any(|entry| entry.samples.is_empty()) {
            return None;
        }
        let peers = self
            .medians()
            .filter(|(contender, _)| !contender.is_subject);
        let by_value = |a: &(_, Sample), b: &(_, Sample)| a.1.value.total_cmp(&b.1.value);
        match self.trial.metric {
            Metric::DeliveriesPerSecond | Metric::OperationsPerSecond => peers.max_by(by_value),
            Metric::P99Microseconds | Metric::ServerCores | Metric::BytesEach => {
                peers.min_by(by_value)
            }
        }
    }

    /// The subject's median over the best peer's.
    pub fn ratio(&self) -> Option<f64> {
        let ratio = self.subject()? / self.best_peer()?.1.value;
        ratio.is_finite().then_some(ratio)
    }

    /// The target in the trial's metric.
    pub fn target_value(&self) -> Option<f64> {
        match self.trial.goal {
            Goal::AtLeast(multiple) | Goal::AtMost(multiple) => {
                Some(multiple * self.best_peer()?.1.value)
            }
            Goal::Under(limit) => Some(limit),
            Goal::NoTarget => None,
        }
    }

    /// Whether the subject meets its target, or `None` if either of them has no figure.
    pub fn is_met(&self) -> Option<bool> {
        let (value, target) = (self.subject()?, self.target_value()?);
        match self.trial.goal {
            Goal::AtLeast(_) => Some(value >= target),
            Goal::AtMost(_) => Some(value <= target),
            Goal::Under(_) => Some(value < target),
            Goal::NoTarget => None,
        }
    }

    /// The subject's median over its target.
    pub fn share_of_target(&self) -> Option<f64> {
        Some(self.subject()? / self.target_value()?)
    }

    /// The runs of two of the contenders, so that one measurement gives several ratios.
    pub fn between(&self, subject: &str, peer: &str, goal: Goal) -> Self {
        let mut entries = self.entries.clone();
        entries.retain(|entry| [subject, peer].contains(&&*entry.contender.name));
        for Entry { contender, .. } in &mut entries {
            contender.is_subject = contender.name == subject;
        }
        let mut trial = self.trial.clone();
        trial.goal = goal;
        Self { trial, entries }
    }

    /// The same runs, with the server's CPU use as their metric.
    pub fn into_server_cores(mut self) -> Self {
        self.trial.metric = Metric::ServerCores;
        for sample in self.entries.iter_mut().flat_map(|entry| &mut entry.samples) {
            sample.value = sample.server_cores;
        }
        self
    }

    pub fn medians(&self) -> impl Iterator<Item = (&Contender<'a>, Sample)> {
        let entries = self.entries.iter();
        entries.filter_map(|entry| Some((&entry.contender, entry.median()?)))
    }

    fn subject(&self) -> Option<f64> {
        let (_, median) = self.medians().find(|(contender, _)| contender.is_subject)?;
        Some(median.value)
    }
}

impl<'a> Entry<'a> {
    pub fn new(contender: Contender<'a>) -> Self {
        Self {
            contender,
            samples: Vec::new(),
            faults: Vec::new(),
        }
    }

    /// The median of each figure, with any round's bottlenecks, or `None` if every round failed.
    pub fn median(&self) -> Option<Sample> {
        let median = |figure: fn(&Sample) -> f64| median(self.samples.iter().map(figure));
        Some(Sample {
            value: median(|sample| sample.value)?,
            publishes_per_second: median(|sample| sample.publishes_per_second)?,
            p50_us: median(|sample| sample.p50_us)?,
            server_cores: median(|sample| sample.server_cores)?,
            load_cores: median(|sample| sample.load_cores)?,
            bottlenecks: Bottlenecks {
                load_thread: self
                    .samples
                    .iter()
                    .any(|sample| sample.bottlenecks.load_thread),
                shared_cpus: self
                    .samples
                    .iter()
                    .any(|sample| sample.bottlenecks.shared_cpus),
            },
        })
    }
}

pub fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    let upper = values.get(values.len() / 2)?;
    Some(upper.midpoint(values[(values.len() - 1) / 2]))
}
