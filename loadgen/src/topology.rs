//! Who hears what, and what the channels are called.
//!
//! A *topic* is what a subscriber subscribes to: a channel, or a pattern. Topics and subscribers
//! are each dealt round-robin into *audiences*, and a subscriber holds all of its audience's topics
//! and no others. So one sequence per publisher and audience (a *stream*) is enough to show loss
//! and order, across channels too.

use anyhow::{Result, ensure};

use crate::options::Workload;

/// Bounds the memory for sequence numbers, of which a subscriber keeps one per publisher.
const MAX_PAIRS: usize = 100_000_000;

pub struct Topology {
    pub publishers: usize,
    pub subscribers: usize,
    pub channels: usize,
    pub audiences: usize,
    topics: usize,
    has_patterns: bool,
    prefix: String,
}

/// A topic as the server is told of it.
pub struct Subscription {
    pub name: String,
    /// Unique among a connection's subscriptions.
    pub id: String,
    pub is_pattern: bool,
}

impl Topology {
    pub fn new(workload: &Workload) -> Result<Self> {
        let subscribers = workload.subscribers;
        let channels = workload.channel_count();
        let topics = workload.patterns.unwrap_or(channels);
        ensure!(
            channels >= topics,
            "--channels {channels} is too few to match each of --patterns {topics}"
        );
        ensure!(
            workload.publishers * subscribers <= MAX_PAIRS,
            "--publishers times --subscribers must be at most {MAX_PAIRS}"
        );
        let audiences = match workload.fanout {
            None => subscribers.min(topics),
            Some(fanout) => {
                ensure!(
                    subscribers.is_multiple_of(fanout),
                    "--subscribers {subscribers} must be a multiple of --fanout {fanout}"
                );
                subscribers / fanout
            }
        };
        ensure!(
            audiences <= topics,
            "--fanout leaves subscribers idle: it needs at least {audiences} channels or patterns"
        );
        Ok(Self {
            publishers: workload.publishers,
            subscribers,
            channels,
            audiences,
            topics,
            has_patterns: workload.patterns.is_some(),
            prefix: workload.prefix.clone(),
        })
    }

    pub fn audience_of_channel(&self, channel: usize) -> usize {
        channel % self.topics % self.audiences
    }

    pub fn audience_of_subscriber(&self, subscriber: usize) -> usize {
        subscriber % self.audiences
    }

    pub fn audience_size(&self, audience: usize) -> usize {
        (self.subscribers - audience).div_ceil(self.audiences)
    }

    /// Numbers the streams so that those of one audience are adjacent.
    pub fn stream(&self, audience: usize, publisher: usize) -> u32 {
        (audience * self.publishers + publisher) as u32
    }

    pub fn subscriptions(&self, subscriber: usize) -> impl Iterator<Item = Subscription> {
        (self.audience_of_subscriber(subscriber)..self.topics)
            .step_by(self.audiences)
            .map(|topic| self.subscription(topic))
    }

    /// All names have the same length, so all frames do.
    pub fn channel_name(&self, channel: usize) -> String {
        self.spell_channel(channel % self.topics, channel / self.topics)
    }

    /// Two subscriptions, each with a channel that it matches, that differ in every digit.
    pub fn opposite_names(&self) -> [(Subscription, String); 2] {
        let nines = |count| 10usize.pow(digits(count) as u32) - 1;
        [(0, 0), (nines(self.topics), nines(self.leaves()))]
            .map(|(topic, leaf)| (self.subscription(topic), self.spell_channel(topic, leaf)))
    }

    fn subscription(&self, topic: usize) -> Subscription {
        let id = padded(topic, self.topics);
        let wildcard = if self.has_patterns { ".*" } else { "" };
        Subscription {
            name: format!("{}.{id}{wildcard}", self.prefix),
            id,
            is_pattern: self.has_patterns,
        }
    }

    fn spell_channel(&self, topic: usize, leaf: usize) -> String {
        let stem = format!("{}.{}", self.prefix, padded(topic, self.topics));
        if self.has_patterns {
            format!("{stem}.{}", padded(leaf, self.leaves()))
        } else {
            stem
        }
    }

    /// The most channels that one pattern matches.
    fn leaves(&self) -> usize {
        self.channels.div_ceil(self.topics)
    }
}

/// The width of the largest index among `count`.
fn digits(count: usize) -> usize {
    (count - 1).max(1).ilog10() as usize + 1
}

fn padded(index: usize, count: usize) -> String {
    format!("{index:0width$}", width = digits(count))
}

#[cfg(test)]
pub mod tests {
    use clap::Parser;

    use super::*;

    pub fn topology(options: &str) -> Topology {
        let words = ["loadgen"].into_iter().chain(options.split_whitespace());
        Topology::new(&Workload::parse_from(words)).unwrap()
    }

    fn names(topology: &Topology, subscriber: usize) -> Vec<String> {
        topology.subscriptions(subscriber).map(|s| s.name).collect()
    }

    #[test]
    fn plentiful_channels_have_one_subscriber_each() {
        let topology = topology("--subscribers 4 --channels 11");
        assert_eq!(names(&topology, 2), ["load.02", "load.06", "load.10"]);
        assert_eq!(topology.audience_size(topology.audience_of_channel(10)), 1);
    }

    #[test]
    fn plentiful_subscribers_spread_evenly() {
        let topology = topology("--subscribers 7 --channels 3");
        assert_eq!([0, 1, 2].map(|a| topology.audience_size(a)), [3, 2, 2]);
        assert_eq!(names(&topology, 4), ["load.1"]);
    }

    #[test]
    fn fanout_sets_the_subscribers_per_channel() {
        let topology = topology("--subscribers 6 --channels 4 --fanout 3");
        assert_eq!(topology.audience_size(1), 3);
        assert_eq!(names(&topology, 5), ["load.1", "load.3"]);
    }

    #[test]
    fn each_channel_matches_one_pattern() {
        let topology = topology("--subscribers 2 --patterns 4 --channels 48");
        assert_eq!(topology.channel_name(7), "load.3.01");
        assert_eq!(topology.audience_of_channel(7), 1);
        assert_eq!(names(&topology, 1), ["load.1.*", "load.3.*"]);
    }
}
