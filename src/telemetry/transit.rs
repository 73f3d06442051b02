//! Time inside the broker: from a publish's ticket until its message is offered to a socket.

use std::time::Duration;

const BUCKETS: usize = 22;

/// Deliveries by their time, in buckets that double from one microsecond.
#[derive(Clone, Debug, Default)]
pub struct Transit {
    /// Bucket `n` counts times under 2ⁿ µs, and the last one all longer times too.
    pub deliveries: [u64; BUCKETS],
    pub total_seconds: f64,
}

impl Transit {
    pub fn record(&mut self, time: Duration, deliveries: u64) {
        let bucket = (u128::BITS - time.as_micros().leading_zeros()) as usize;
        self.deliveries[bucket.min(BUCKETS - 1)] += deliveries;
        self.total_seconds += time.as_secs_f64() * deliveries as f64;
    }
}
