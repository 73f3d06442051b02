//! Time inside the broker: from a publish's ticket until its message is offered to a socket.

use std::iter::Sum;
use std::time::Duration;

use hdrhistogram::Histogram;

/// The last finite bucket ends at 2²⁰ µs, which is about a second.
const LAST_BOUND_MICROS: u64 = 1 << 20;

/// Deliveries by their time, in buckets that double from one microsecond.
#[derive(Clone, Debug)]
pub struct Transit {
    micros: Histogram<u64>,
    /// Kept apart, because the histogram knows a time only to within its bucket.
    pub total_seconds: f64,
}

impl Default for Transit {
    fn default() -> Self {
        // With no significant digits, the histogram has exactly one bucket per power of two.
        let micros = Histogram::new_with_max(LAST_BOUND_MICROS, 0);
        Self {
            micros: micros.expect("the bounds are valid"),
            total_seconds: 0.0,
        }
    }
}

impl Transit {
    pub fn record(&mut self, time: Duration, deliveries: u64) {
        let micros = time.as_micros() as u64;
        self.micros.saturating_record_n(micros, deliveries);
        self.total_seconds += time.as_secs_f64() * deliveries as f64;
    }

    /// Each bucket's upper bound in seconds, and its deliveries.
    pub fn buckets(&self) -> impl Iterator<Item = (f64, u64)> {
        let bounds = (0..=LAST_BOUND_MICROS.ilog2()).map(|power| 1_u64 << power);
        let finite = bounds.map(|bound| (bound as f64 / 1e6, self.micros.count_at(bound - 1)));
        finite.chain([(f64::INFINITY, self.micros.count_at(LAST_BOUND_MICROS))])
    }
}

impl<'a> Sum<&'a Self> for Transit {
    fn sum<I: Iterator<Item = &'a Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |whole, part| Self {
            micros: whole.micros + &part.micros,
            total_seconds: whole.total_seconds + part.total_seconds,
        })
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

    #[test]
    fn a_time_on_a_bound_counts_in_the_next_bucket() {
        let mut transit = Transit::default();
        for bound in (0..=20).map(|power| Duration::from_micros(1 << power)) {
            transit.record(bound - Duration::from_nanos(1), 1);
            transit.record(bound, 2);
        }
        let counts: Vec<_> = transit.buckets().map(|(_, count)| count).collect();
        assert_eq!(counts, [&[1][..], &[3; 20], &[2]].concat());
    }
}
