//! Decides how many threads drive the cores.
//!
//! One thread is cheapest for as long as it keeps up. Whether more would help a saturated one
//! depends on the load and on who else wants the CPUs, so that is tried for a moment and measured.

use std::ops::RangeInclusive;
use std::time::Duration;

/// One sample covers this long. All other times here are in samples.
pub const SAMPLE_TIME: Duration = Duration::from_millis(10);
const SATURATED: f64 = 0.9;
/// Fewer threads take over without a trial if each would be at most this busy.
const COMFORTABLE: f64 = 0.7;
/// More threads must raise the rate by this factor.
const LEAST_GAIN: f64 = 1.15;
/// A trial of more threads ends early if it has this little of the rate before it. One of fewer
/// does not, since they begin by gathering larger writes.
const HOPELESS: f64 = 0.8;
/// A state counts once it has lasted this long, and a trial measures for as long.
const STEADY: u32 = 3;
/// After this long without saturation, the load is taken for a new one.
const FORGOTTEN: u32 = 50;
/// The wait after a trial grows with each that fails. A trial of fewer threads can delay messages,
/// but the first comes soon, in case noise has brought the further threads.
const WAIT_UP: RangeInclusive<u32> = 32..=500;
const WAIT_DOWN: RangeInclusive<u32> = 8..=3000;
/// The wait is also this many times the work that the trial has cost, which bounds what trials cost.
const WAIT_PER_LOSS: f64 = 100.0;

#[derive(Clone, Copy, Default)]
pub struct LoadSample {
    /// Bytes read and written per second.
    pub rate: f64,
    /// The share of the time for which the busiest thread was awake, and the sum for all.
    pub busiest: f64,
    pub total_busy: f64,
}

pub struct Scaler {
    least_threads: usize,
    most_threads: usize,
    threads: usize,
    /// Of the samples since the latest change, leaving out the first.
    samples: u32,
    /// The mean of the latest samples, back to the latest change of threads or of saturation.
    rate: f64,
    saturated_for: u32,
    unsaturated_for: u32,
    comfortable_for: u32,
    trial: Option<Trial>,
    up: Backoff,
    down: Backoff,
}

/// What a trial is compared with, and returns to if it fails.
#[derive(Clone, Copy)]
struct Trial {
    threads: usize,
    rate: f64,
}

#[derive(Clone, Copy, Default)]
struct Backoff {
    failures: u32,
    wait: u32,
}

impl Backoff {
    /// `loss` is the work that the trial has cost, in samples.
    fn fail(&mut self, loss: f64, waits: RangeInclusive<u32>) {
        let wait = waits.start() << (2 * self.failures.min(8));
        self.wait = wait.max((loss * WAIT_PER_LOSS) as u32).min(*waits.end());
        self.failures += 1;
    }
}

impl Scaler {
    pub fn new(threads: RangeInclusive<usize>) -> Self {
        let (least_threads, most_threads) = threads.into_inner();
        Self {
            least_threads,
            most_threads,
            threads: least_threads,
            samples: 0,
            rate: 0.0,
            saturated_for: 0,
            unsaturated_for: 0,
            comfortable_for: 0,
            trial: None,
            up: Backoff::default(),
            down: Backoff::default(),
        }
    }

    /// Whether samples are needed on time even if the sampling thread has nothing else to do.
    pub fn is_watchful(&self) -> bool {
        self.threads > self.least_threads || self.threads > 1 && self.saturated_for > 0
    }

    /// Gives the number of threads among which to share out the cores anew, if that is due. It
    /// may be the present number, which evens out their connections.
    pub fn on_sample(&mut self, sample: LoadSample) -> Option<usize> {
        if !self.record(sample) {
            return None;
        }
        let threads = match self.trial {
            Some(trial) => self.judge(trial)?,
            None => self.propose(sample)?,
        };
        self.threads = threads;
        (self.samples, self.saturated_for, self.comfortable_for) = (0, 0, 0);
        Some(threads)
    }

    /// Returns whether the sample counts. The first after a change shows only the change.
    fn record(&mut self, sample: LoadSample) -> bool {
        self.samples = self.samples.saturating_add(1);
        if self.samples == 1 {
            return false;
        }
        let count =
            |since: &mut u32, holds: bool| *since = u32::from(holds) * since.saturating_add(1);
        count(&mut self.saturated_for, sample.busiest >= SATURATED);
        count(&mut self.unsaturated_for, sample.busiest < SATURATED);
        let fewer = self.threads.div_ceil(2) as f64;
        count(
            &mut self.comfortable_for,
            sample.total_busy <= COMFORTABLE * fewer,
        );
        let averaged = match self.trial {
            Some(_) => self.samples - 1,
            None => self.saturated_for.clamp(1, 2 * STEADY),
        };
        self.rate += (sample.rate - self.rate) / f64::from(averaged);
        true
    }

    fn propose(&mut self, sample: LoadSample) -> Option<usize> {
        for backoff in [&mut self.up, &mut self.down] {
            backoff.wait = backoff.wait.saturating_sub(1);
        }
        if self.unsaturated_for >= FORGOTTEN {
            self.up = Backoff::default();
        }
        let (threads, rate) = (self.threads, self.rate);
        let trial = Some(Trial { threads, rate });
        let may_shrink = threads > self.least_threads;
        if may_shrink && self.comfortable_for >= STEADY {
            return Some(threads.div_ceil(2));
        } else if self.saturated_for >= STEADY && self.up.wait == 0 {
            if threads < self.most_threads {
                self.trial = trial;
                // Twice as many gain nothing if the busy cores happen to share a thread again.
                let factor = if self.up.failures % 2 == 1 {
                    self.most_threads
                } else {
                    2
                };
                return Some((factor * threads).min(self.most_threads));
            } else if sample.total_busy < COMFORTABLE * threads as f64 {
                self.up.fail(0.0, WAIT_UP);
                return Some(threads);
            }
        }
        (may_shrink && self.samples > STEADY && self.down.wait == 0).then(|| {
            self.trial = trial;
            threads.div_ceil(2)
        })
    }

    /// Gives the number of threads to return to, if the trial has failed.
    fn judge(&mut self, before: Trial) -> Option<usize> {
        let (gain, is_up) = (self.rate / before.rate, self.threads > before.threads);
        if self.samples <= STEADY && (gain >= HOPELESS || !is_up) {
            return None;
        }
        self.trial = None;
        let wants_more = match is_up {
            true => gain >= LEAST_GAIN,
            false => self.saturated_for > 0 && gain * LEAST_GAIN <= 1.0,
        };
        let mut loss = (1.0 - gain) * f64::from(self.samples);
        if wants_more == is_up {
            (self.up, self.down, loss) = Default::default();
        }
        match wants_more {
            true => self.down.fail(loss, WAIT_DOWN),
            false => self.up.fail(loss, WAIT_UP),
        }
        (wants_more != is_up).then_some(before.threads)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of 30 s spent at each number of threads, for a load that gives these samples.
    fn shares(scaler: &mut Scaler, load: impl Fn(usize) -> LoadSample) -> Vec<f64> {
        let mut shares = vec![0.0; scaler.most_threads + 1];
        for _ in 0..3000 {
            shares[scaler.threads] += 1.0 / 3000.0;
            scaler.on_sample(load(scaler.threads));
        }
        shares
    }

    /// Clients that send as fast as they are answered.
    fn flood(rate: impl Fn(f64) -> f64) -> impl Fn(usize) -> LoadSample {
        move |threads| LoadSample {
            rate: rate(threads as f64),
            busiest: 1.0,
            total_busy: threads as f64,
        }
    }

    /// A fixed rate that takes so many CPUs.
    fn steady(cpus: f64) -> impl Fn(usize) -> LoadSample {
        move |threads| {
            let total_busy = cpus.min(threads as f64);
            LoadSample {
                rate: total_busy,
                busiest: total_busy / threads as f64,
                total_busy,
            }
        }
    }

    #[test]
    fn a_load_that_fits_one_thread_never_gets_another() {
        assert!(shares(&mut Scaler::new(1..=16), steady(0.85))[1] > 0.9999);
    }

    #[test]
    fn a_flood_that_scales_gets_every_thread() {
        for most in [2, 6, 64] {
            assert!(shares(&mut Scaler::new(1..=most), flood(|threads| threads))[most] > 0.97);
        }
    }

    #[test]
    fn a_flood_that_more_threads_do_not_help_stays_on_one() {
        for gain in [0.2, 0.9, 1.1] {
            let rate = |threads| if threads > 1.0 { gain } else { 1.0 };
            assert!(shares(&mut Scaler::new(1..=8), flood(rate))[1] > 0.98);
        }
    }

    #[test]
    fn a_costly_trial_is_not_repeated_within_a_second() {
        let load = flood(|threads| if threads > 1.0 { 0.3 } else { 1.0 });
        let mut scaler = Scaler::new(1..=2);
        let changes = (0..100).filter_map(|_| scaler.on_sample(load(scaler.threads)));
        assert_eq!(Vec::from_iter(changes), [2, 1]);
    }

    #[test]
    fn a_fixed_rate_gets_enough_threads_and_gives_them_back() {
        let mut scaler = Scaler::new(1..=16);
        assert!(shares(&mut scaler, steady(3.0))[4] > 0.97);
        assert!(shares(&mut scaler, steady(0.1))[1] > 0.99);
    }

    #[test]
    fn a_fixed_number_of_threads_stays() {
        assert!(shares(&mut Scaler::new(4..=4), steady(0.1))[4] > 0.9999);
    }

    #[test]
    fn uneven_threads_have_their_connections_shared_out_again() {
        let mut scaler = Scaler::new(1..=2);
        shares(&mut scaler, flood(|threads| threads));
        let uneven = LoadSample {
            rate: 2.0,
            busiest: 1.0,
            total_busy: 1.1,
        };
        assert!((0..10).any(|_| scaler.on_sample(uneven) == Some(2)));
    }
}
