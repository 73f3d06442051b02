//! The channels of one shard that have had the most messages lately, subscribed or not.
//!
//! Light traffic is counted exactly. Of heavy traffic ever fewer runs are sampled as each second
//! goes on, so the work in a second grows only with the logarithm of the load.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::{NameHash, Traffic};
use crate::ids::Kind;

/// *Recent* is the current period and the one before it.
const PERIOD_SECONDS: u64 = 10;
/// In each second this many runs are all counted. Then the stride doubles at every step.
const EXACT_RUNS: usize = 8192;
const SAMPLES_PER_STEP: usize = 2048;
const MAX_CHANNELS: usize = 1024;
const KEPT_NAME_BYTES: usize = 256;

pub struct RecentTraffic {
    channels: FxHashMap<(Kind, NameHash), RecentChannel>,
    second: u64,
    samples: usize,
    /// One job in this many is sampled, on average.
    stride: usize,
    /// The jobs to pass over before the next sample.
    skip: usize,
    /// The highest priority that has been dropped for lack of room in this period.
    floor: u64,
    /// The latest period in which something went uncounted.
    estimated_period: Option<u64>,
    rng: fastrand::Rng,
}

pub struct RecentChannel {
    pub kind: Kind,
    /// The start of the name, and the length of all of it.
    pub name: Box<[u8]>,
    pub name_bytes: usize,
    /// The subscriptions that its latest sampled message reached.
    pub receivers: u64,
    /// Of the current period, and of the one before.
    traffic: [Traffic; 2],
    /// The floor when it came in. As in the Space-Saving algorithm, this lets a busy newcomer
    /// displace channels that have been counted for longer.
    head_start: u64,
}

/// A run that has been matched.
pub struct Sample<'a> {
    pub kind: Kind,
    pub hash: NameHash,
    pub name: &'a [u8],
    pub traffic: Traffic,
    pub receivers: u64,
}

impl Default for RecentTraffic {
    fn default() -> Self {
        Self {
            channels: FxHashMap::default(),
            second: 0,
            samples: 0,
            stride: 1,
            skip: 0,
            floor: 0,
            estimated_period: None,
            // Fixed, so that a simulation can be replayed.
            rng: fastrand::Rng::with_seed(0),
        }
    }
}

impl RecentTraffic {
    /// Looks at some of a batch's jobs. `run_at` gives `None` for one that is no publish.
    #[inline]
    pub fn sample<'a>(
        &mut self,
        now: Duration,
        jobs: usize,
        run_at: impl Fn(usize) -> Option<Sample<'a>>,
    ) {
        if now.as_secs() > self.second {
            self.begin_second(now.as_secs());
        }
        while self.skip < jobs {
            if let Some(sample) = run_at(self.skip) {
                self.count(sample);
            }
            // A fixed stride would always meet the same of several channels that take turns.
            self.skip += self.rng.usize(1..2 * self.stride);
        }
        self.skip -= jobs;
    }

    /// Each channel that has had messages in the [`window`](Self::window), with their sum.
    pub fn iter(&self, now: Duration) -> impl Iterator<Item = (NameHash, &RecentChannel, Traffic)> {
        let age = period(now.as_secs()).saturating_sub(period(self.second));
        let periods = 2_u64.saturating_sub(age) as usize;
        self.channels.iter().filter_map(move |(&(_, hash), it)| {
            let mut sum = Traffic::default();
            it.traffic[..periods].iter().for_each(|&part| sum += part);
            (sum.messages > 0).then_some((hash, it, sum))
        })
    }

    /// How far back from `now` the counts reach.
    pub fn window(now: Duration) -> Duration {
        now - Duration::from_secs(period(now.as_secs()).saturating_sub(1) * PERIOD_SECONDS)
    }

    pub fn is_estimated(&self, now: Duration) -> bool {
        self.estimated_period
            .is_some_and(|latest| latest + 1 >= period(now.as_secs()))
    }

    #[cold]
    fn begin_second(&mut self, second: u64) {
        let age = period(second) - period(self.second);
        (self.second, self.samples, self.stride, self.skip) = (second, 0, 1, 0);
        if age > 0 {
            self.floor = 0;
            self.channels.retain(|_, channel| {
                channel.traffic = [Traffic::default(), channel.traffic[0]];
                channel.head_start = 0;
                age == 1 && channel.traffic[1].messages > 0
            });
        }
    }

    #[inline(never)]
    fn count(&mut self, sample: Sample) {
        let key = (sample.kind, sample.hash);
        if self.channels.len() == MAX_CHANNELS && !self.channels.contains_key(&key) {
            self.drop_quieter_half();
        }
        let channel = self.channels.entry(key).or_insert_with(|| RecentChannel {
            kind: sample.kind,
            name: sample.name[..sample.name.len().min(KEPT_NAME_BYTES)].into(),
            name_bytes: sample.name.len(),
            receivers: 0,
            traffic: Default::default(),
            head_start: self.floor,
        });
        channel.receivers = sample.receivers;
        channel.traffic[0] += Traffic {
            messages: sample.traffic.messages * self.stride as u64,
            bytes: sample.traffic.bytes * self.stride as u64,
        };
        self.samples += 1;
        if self.samples >= EXACT_RUNS && self.samples.is_multiple_of(SAMPLES_PER_STEP) {
            self.stride *= 2;
            self.estimated_period = Some(period(self.second));
        }
    }

    fn drop_quieter_half(&mut self) {
        let mut priorities = Vec::from_iter(self.channels.values().map(RecentChannel::priority));
        self.floor = *priorities.select_nth_unstable(MAX_CHANNELS / 2).1;
        // Of those at the median, only as many go as must, or equal channels would all be lost.
        let is_below = |&&priority: &&u64| priority < self.floor;
        let mut equals_to_drop = MAX_CHANNELS / 2 - priorities.iter().filter(is_below).count();
        self.channels.retain(|_, channel| {
            let is_dropped_equal = channel.priority() == self.floor && equals_to_drop > 0;
            equals_to_drop -= usize::from(is_dropped_equal);
            channel.priority() >= self.floor && !is_dropped_equal
        });
        self.estimated_period = Some(period(self.second));
    }
}

impl RecentChannel {
    fn priority(&self) -> u64 {
        self.head_start + self.traffic[0].messages + self.traffic[1].messages
    }
}

fn period(second: u64) -> u64 {
    second / PERIOD_SECONDS
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::routing::NameHasher;

    #[derive(Default)]
    struct Shard(RecentTraffic, NameHasher);

    impl Shard {
        fn publish(&mut self, second: u64, name: &str) {
            let sample = |_| {
                Some(Sample {
                    kind: Kind::Channel,
                    hash: self.1.hash(name.as_bytes()),
                    name: name.as_bytes(),
                    traffic: Traffic::of_one(1),
                    receivers: 0,
                })
            };
            self.0.sample(Duration::from_secs(second), 1, sample);
        }

        fn messages(&self, second: u64, name: &str) -> u64 {
            let mut channels = self.0.iter(Duration::from_secs(second));
            let found = channels.find(|(_, channel, _)| *channel.name == *name.as_bytes());
            found.map_or(0, |(.., traffic)| traffic.messages)
        }
    }

    #[test]
    fn light_traffic_is_exact_and_is_forgotten_after_two_periods() {
        let mut shard = Shard::default();
        for second in [1, 9, 12] {
            shard.publish(second, "a");
        }
        assert_eq!([19, 20, 30].map(|now| shard.messages(now, "a")), [3, 1, 0]);
        shard.publish(35, "a");
        assert_eq!(shard.messages(35, "a"), 1);
        assert!(!shard.0.is_estimated(Duration::from_secs(35)));
    }

    #[test]
    fn channels_that_take_turns_in_a_flood_are_estimated_from_few_samples() {
        let mut shard = Shard::default();
        for name in ["a", "a", "a", "b"].iter().cycle().take(400_000) {
            shard.publish(0, name);
        }
        assert!(shard.0.samples < 24_000);
        assert!((285_000..315_000).contains(&shard.messages(0, "a")));
        assert!((90_000..110_000).contains(&shard.messages(0, "b")));
        let is_estimated = |now| shard.0.is_estimated(Duration::from_secs(now));
        assert_eq!([19, 20].map(is_estimated), [true, false]);
    }

    #[test]
    fn a_busy_newcomer_is_found_among_more_channels_than_fit() {
        let mut shard = Shard::default();
        for number in 0..8000 {
            shard.publish(0, &format!("old{}", number % 800));
        }
        let padding = "x".repeat(1000);
        for number in 0..40_000 {
            let second = 1 + number / 5000;
            shard.publish(second, &format!("{number}{padding}"));
            if number % 100 == 0 {
                shard.publish(second, "new");
            }
        }
        assert!((350..=400).contains(&shard.messages(9, "new")));
        assert!(shard.0.is_estimated(Duration::from_secs(9)));
        let kept_bytes: usize = shard.0.channels.values().map(|it| it.name.len()).sum();
        assert!(kept_bytes <= MAX_CHANNELS * KEPT_NAME_BYTES);
    }
}
