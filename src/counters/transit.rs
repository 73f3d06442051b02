//! Time inside the broker: from a publish's ticket until its message is offered to a socket.

use std::iter::Sum;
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

    /// Each bucket's upper bound in seconds, and its deliveries.
    pub fn buckets(&self) -> impl Iterator<Item = (f64, u64)> {
        let bounds = (0..BUCKETS - 1).map(|bucket| f64::from(1 << bucket) / 1e6);
        bounds.chain([f64::INFINITY]).zip(self.deliveries)
    }
}

impl<'a> Sum<&'a Self> for Transit {
    fn sum<I: Iterator<Item = &'a Self>>(parts: I) -> Self {
        let mut whole = Self::default();
        for part in parts {
            whole.total_seconds += part.total_seconds;
            for (sum, deliveries) in whole.deliveries.iter_mut().zip(part.deliveries) {
                *sum += deliveries;
            }
        }
        whole
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_counts_under_the_first_bound_above_it() {
        let [mut first, mut second] = [(); 2].map(|()| Transit::default());
        first.record(Duration::from_nanos(999), 1);
        first.record(Duration::from_micros(5), 2);
        second.record(Duration::from_nanos(7999), 4);
        second.record(Duration::from_secs(60), 8);
        let whole: Transit = [first, second].iter().sum();
        let used: Vec<_> = whole.buckets().filter(|&(_, count)| count > 0).collect();
        assert_eq!(used, [(1e-6, 1), (8e-6, 6), (f64::INFINITY, 8)]);
        assert!((whole.total_seconds - 480.000_042_995).abs() < 1e-9);
    }
}
