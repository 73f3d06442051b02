//! Turns send and receive times into a histogram, paying once per run of equal latencies.

use hdrhistogram::Histogram;

const HOUR_NS: u64 = 3_600_000_000_000;

/// Nanoseconds, to three significant digits.
pub fn new_histogram() -> Histogram<u64> {
    Histogram::new_with_bounds(1, HOUR_NS, 3).expect("the bounds are valid")
}

pub struct Recorder {
    pub histogram: Histogram<u64>,
    warmup_end_ns: u64,
}

impl Recorder {
    pub fn new(warmup_end_ns: u64) -> Self {
        Self {
            histogram: new_histogram(),
            warmup_end_ns,
        }
    }

    /// Records `count` messages, unless they arrived during the warm-up. Going by the time of
    /// sending would hide a stall that begins in the warm-up and lasts into the measurement.
    pub fn record(&mut self, sent_ns: u64, now_ns: u64, count: u64) {
        if count > 0 && now_ns >= self.warmup_end_ns {
            let latency_ns = now_ns.saturating_sub(sent_ns);
            self.histogram.saturating_record_n(latency_ns, count);
        }
    }
}
