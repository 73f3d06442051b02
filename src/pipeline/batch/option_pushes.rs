//! What the matching stage finds for subscriptions with an option.

use std::sync::Arc;

use super::{Batch, PublishRun};
use crate::ids::{CoreId, CoreSet};
use crate::resp::{Span, message_frames};
use crate::routing::{NameHash, Target};

/// Something that a group gets at a step.
#[derive(Clone, Copy, Debug)]
pub struct OptionPush {
    pub step: u32,
    pub target: Target,
    pub content: Content,
}

#[derive(Clone, Copy, Debug)]
pub enum Content {
    Share(Share),
    Presence(Presence),
}

/// A channel has gained its first subscriber, or lost its last.
#[derive(Clone, Copy, Debug)]
pub struct Presence {
    /// In the batch's text, where names are in the order of their changes.
    pub channel: Span,
    pub has_subscriber: bool,
    /// The channel's owner, and its key there.
    pub shard: CoreId,
    pub key: u32,
}

/// A *share* is adjacent messages of a run, which go to one core's or one node's members of a queue group.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    /// The number of the run's messages that come before it.
    pub first: u32,
    pub messages: u32,
    /// In the batch's input.
    pub frames: Span,
}

impl Share {
    pub fn whole(run: &PublishRun) -> Self {
        Self {
            first: 0,
            messages: run.traffic.messages as u32,
            frames: run.frames,
        }
    }

    #[inline]
    pub fn take_front(&mut self, messages: u32, input: &[u8]) -> Self {
        let bytes = if messages == self.messages {
            self.frames.len()
        } else {
            let frames = message_frames(self.frames.of(input), messages as usize);
            frames.last().map_or(0, |frame| frame.end)
        };
        let front = Self {
            first: self.first,
            messages,
            frames: Span::new(self.frames.start, self.frames.start + bytes),
        };
        self.frames.start += bytes;
        (self.first, self.messages) = (self.first + messages, self.messages - messages);
        front
    }
}

/// A share that another node has given to this one.
pub struct GivenShare {
    pub step: u32,
    pub first: u32,
    pub messages: u32,
    pub pattern: Arc<[u8]>,
    pub hash: NameHash,
}

/// All of one queue group's shares that a shard has chosen another node for.
#[derive(Debug)]
pub struct NodeShares {
    pub node: CoreId,
    pub pattern: Arc<[u8]>,
    /// Each with its step.
    pub shares: Vec<(u32, Share)>,
}

#[derive(Debug, Default)]
pub struct OptionPushes {
    /// Once they are [sorted](Self::sort), a core finds its own side by side.
    pushes: Vec<OptionPush>,
    pub destinations: CoreSet,
    pub for_nodes: Vec<NodeShares>,
}

impl OptionPushes {
    pub fn add(&mut self, step: u32, target: Target, content: Content) {
        self.destinations.insert(target.core);
        self.pushes.push(OptionPush {
            step,
            target,
            content,
        });
    }

    pub fn sort(&mut self) {
        self.pushes.sort_by_key(|push| push.target.core.0);
    }

    fn to(&self, core: CoreId) -> &[OptionPush] {
        let before = |id| self.pushes.partition_point(|it| it.target.core.0 < id);
        &self.pushes[before(core.0)..before(core.0 + 1)]
    }
}

impl Batch {
    pub fn option_pushes(&self) -> impl Iterator<Item = &OptionPushes> {
        self.matches().filter_map(|it| it.options.as_deref())
    }

    /// One core's from all shards, in the order in which it makes them.
    #[inline]
    pub fn merge_option_pushes(&self, core: CoreId) -> Vec<OptionPush> {
        let mut merged = Vec::new();
        for pushes in self.option_pushes() {
            merged.extend_from_slice(pushes.to(core));
        }
        if merged.len() > 1 {
            merged.sort_by_key(|push| match push.content {
                Content::Share(share) => (push.step, share.frames.start, 0),
                Content::Presence(it) => (push.step, it.channel.start, it.channel.end),
            });
        }
        merged
    }
}
