//! Assigns channels and patterns to subscribers, and names them.
//!
//! A *topic* is what a subscriber subscribes to: a channel, or a pattern. Topics and subscribers
//! are each dealt round-robin into *audiences*, and a subscriber holds all of its audience's topics
//! and no others. So one sequence per publisher and audience (a *stream*) is enough to show loss
//! and order, across channels too.
//!
//! In a *mix*, each topic is an audience of its own, and a subscriber belongs to several.

use std::ops::Range;

use anyhow::{Result, ensure};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;

use crate::options::Workload;
use crate::protocol::{Subscription, TopicKind};

/// Bounds the memory for sequence numbers, of which a subscriber keeps one per stream.
const MAX_SEQUENCES: usize = 100_000_000;

pub struct Topology {
    pub publishers: usize,
    pub subscribers: usize,
    pub channels: usize,
    pub audiences: usize,
    pub kind: TopicKind,
    pub mix: Option<Mix>,
    /// Whether each audience is a queue group.
    pub has_groups: bool,
    topics: usize,
    has_overlap: bool,
    prefix: String,
}

pub struct Mix {
    pub fanout: usize,
    /// Each subscriber's audiences, in ascending order.
    audiences: Vec<Vec<usize>>,
}

impl Mix {
    fn draw(workload: &Workload, topics: usize, fanout: usize) -> Self {
        let mut random = SmallRng::seed_from_u64(workload.seed);
        let mut everyone = Vec::from_iter(0..workload.subscribers);
        let mut audiences = vec![Vec::new(); workload.subscribers];
        for topic in 0..topics {
            let (members, _) = everyone.partial_shuffle(&mut random, fanout);
            for &member in &*members {
                audiences[member].push(topic);
            }
        }
        Self { fanout, audiences }
    }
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
        let audiences = match workload.fanout {
            None => subscribers.min(topics),
            Some(fanout) if workload.mix => {
                ensure!(
                    fanout <= subscribers,
                    "--fanout {fanout} is more than --subscribers {subscribers}"
                );
                topics
            }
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
        let (audiences_each, factor) = if workload.mix {
            (audiences, " times the channels or patterns of a --mix")
        } else {
            (1, "")
        };
        ensure!(
            workload.publishers * subscribers * audiences_each <= MAX_SEQUENCES,
            "--publishers times --subscribers{factor} must be at most {MAX_SEQUENCES}"
        );
        let mixed_fanout = workload.fanout.filter(|_| workload.mix);
        Ok(Self {
            publishers: workload.publishers,
            subscribers,
            channels,
            audiences,
            topics,
            kind: match workload.patterns {
                Some(_) => TopicKind::Pattern,
                None if workload.sharded => TopicKind::ShardChannel,
                None => TopicKind::Channel,
            },
            mix: mixed_fanout.map(|fanout| Mix::draw(workload, topics, fanout)),
            has_groups: workload.group,
            has_overlap: workload.overlap,
            prefix: workload.prefix.clone(),
        })
    }

    pub fn audience_of_channel(&self, channel: usize) -> usize {
        channel % self.topics % self.audiences
    }

    /// The audiences that a subscriber belongs to, in ascending order.
    pub fn audiences_of_subscriber(&self, subscriber: usize) -> Vec<usize> {
        match &self.mix {
            Some(mix) => mix.audiences[subscriber].clone(),
            None => vec![subscriber % self.audiences],
        }
    }

    /// How many of an audience's subscribers receive each message.
    pub fn audience_size(&self, audience: usize) -> usize {
        match &self.mix {
            _ if self.has_groups => 1,
            Some(mix) => mix.fanout,
            None => (self.subscribers - audience).div_ceil(self.audiences),
        }
    }

    /// Numbers the streams so that those of one audience are adjacent.
    pub fn stream(&self, audience: usize, publisher: usize) -> u32 {
        (audience * self.publishers + publisher) as u32
    }

    /// The streams that a subscriber receives, in ascending order.
    pub fn streams_of_subscriber(&self, subscriber: usize) -> Vec<u32> {
        let audiences = self.audiences_of_subscriber(subscriber).into_iter();
        audiences
            .flat_map(|audience| self.streams(audience))
            .collect()
    }

    fn streams(&self, audience: usize) -> Range<u32> {
        self.stream(audience, 0)..self.stream(audience + 1, 0)
    }

    pub fn subscriptions(&self, subscriber: usize) -> impl Iterator<Item = Subscription> {
        let audiences = self.audiences_of_subscriber(subscriber).into_iter();
        audiences
            .flat_map(|audience| (audience..self.topics).step_by(self.audiences))
            .map(move |topic| self.subscription(topic, subscriber))
    }

    /// All names have the same length, so all frames do.
    pub fn channel_name(&self, channel: usize) -> String {
        self.format_channel(channel % self.topics, channel / self.topics)
    }

    /// Two subscriptions, each with a channel that it matches, that differ in every digit.
    pub fn opposite_names(&self) -> [(Subscription, String); 2] {
        let nines = |count| 10usize.pow(digits(count) as u32) - 1;
        let last = [self.topics, self.leaves(), self.subscribers].map(nines);
        [[0; 3], last].map(|[topic, leaf, subscriber]| {
            (
                self.subscription(topic, subscriber),
                self.format_channel(topic, leaf),
            )
        })
    }

    fn subscription(&self, topic: usize, subscriber: usize) -> Subscription {
        let id = padded(topic, self.topics);
        let wildcard = match self.kind {
            // The class holds every digit already, so the subscriber's digits change no match.
            TopicKind::Pattern if self.has_overlap => {
                format!(".[0-9{}]*", padded(subscriber, self.subscribers))
            }
            TopicKind::Pattern => ".*".into(),
            TopicKind::Channel | TopicKind::ShardChannel => String::new(),
        };
        Subscription {
            name: format!("{}.{id}{wildcard}", self.prefix),
            id,
            kind: self.kind,
            group: self.has_groups.then_some("load"),
        }
    }

    fn format_channel(&self, topic: usize, leaf: usize) -> String {
        let stem = format!("{}.{}", self.prefix, padded(topic, self.topics));
        if self.kind == TopicKind::Pattern {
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
    fn a_mix_gives_each_subscriber_other_channels_and_each_channel_its_fanout() {
        let topology = topology("--subscribers 7 --channels 40 --fanout 3 --mix");
        let mixes = std::collections::BTreeSet::from_iter((0..7).map(|s| names(&topology, s)));
        assert_eq!(mixes.len(), 7);
        for name in (0..40).map(|channel| topology.channel_name(channel)) {
            assert_eq!(mixes.iter().filter(|mix| mix.contains(&name)).count(), 3);
        }
    }

    #[test]
    fn overlapping_patterns_differ_for_each_subscriber() {
        let topology = topology("--subscribers 12 --patterns 1 --overlap");
        assert_eq!(names(&topology, 3), ["load.0.[0-903]*"]);
        assert_eq!(names(&topology, 11), ["load.0.[0-911]*"]);
    }

    #[test]
    fn each_channel_matches_one_pattern() {
        let topology = topology("--subscribers 2 --patterns 4 --channels 48");
        assert_eq!(topology.channel_name(7), "load.3.01");
        assert_eq!(topology.audience_of_channel(7), 1);
        assert_eq!(names(&topology, 1), ["load.1.*", "load.3.*"]);
    }
}
