//! Holds the figures of one run, whichever kind of load produced them.

/// The figures of one run.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    /// The result, in the trial's metric.
    pub value: f64,
    pub publishes_per_second: f64,
    pub p50_us: f64,
    pub server_cores: f64,
    pub load_cores: f64,
    pub bottlenecks: Bottlenecks,
}

/// What, other than the server, may have bounded a figure.
#[derive(Clone, Copy, Default)]
pub struct Bottlenecks {
    pub load_thread: bool,
    pub shared_cpus: bool,
}

impl Bottlenecks {
    pub fn marks(self) -> &'static str {
        match (self.load_thread, self.shared_cpus) {
            (false, false) => "",
            (true, false) => "†",
            (false, true) => "‡",
            (true, true) => "†‡",
        }
    }
}
