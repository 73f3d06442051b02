//! Who would receive a channel's messages. PUBSUB SUBSCRIBERS asks this of every core, and of
//! every other node, since the view of the subscriptions has only counts.

use std::sync::OnceLock;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::NodeId;
use crate::ids::Kind;
use crate::pipeline::CoreView;
use crate::routing::{Glob, OptionPattern, PatternOption};

/// What a row takes in a listing, besides the text in it.
const ROW_BYTES: usize = 256;

/// One subscription by which a client would receive a channel's messages.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receiver {
    pub id: u64,
    pub kind: Kind,
    pub subscription: Vec<u8>,
    pub address: String,
    pub name: Box<str>,
    pub backlog_bytes: usize,
}

impl Receiver {
    pub fn bytes(&self) -> usize {
        ROW_BYTES + self.subscription.len() + self.name.len()
    }
}

/// A client's query, on its way to the other nodes and back.
pub struct PeerQuery {
    pub channel: Bytes,
    /// Stays empty unless every live peer has answered.
    pub answers: OnceLock<Vec<(NodeId, Vec<Receiver>)>>,
}

/// A queue group's members may each get a message. With any other option, the pattern matches nothing.
fn receiving_glob(pattern: &[u8]) -> &[u8] {
    let queue_group = OptionPattern::of(pattern).filter(|it| it.option == PatternOption::Group);
    queue_group.map_or(pattern, |it| it.glob)
}

/// Finds those of one core. It stops when `has_room` refuses the bytes of one.
pub fn find(
    core: CoreView,
    channel: &[u8],
    mut has_room: impl FnMut(usize) -> bool,
) -> Vec<Receiver> {
    let mut groups = Vec::new();
    for kind in [Kind::Channel, Kind::ShardChannel] {
        let group = core.groups.find(kind, channel);
        groups.extend(group.map(|group| (kind, group, channel)));
    }
    core.routes.for_each_pattern(|pattern, _| {
        let group = core.groups.find(Kind::Pattern, pattern);
        let group = group.filter(|_| Glob::new(receiving_glob(pattern)).matches(channel));
        groups.extend(group.map(|group| (Kind::Pattern, group, pattern)));
    });
    let receivers = core.clients.iter().flat_map(|(_, client)| {
        let session = client.session;
        let own = groups
            .iter()
            .filter(|(kind, group, _)| session.subscriptions.of(*kind).contains(group));
        own.map(move |&(kind, _, subscription)| Receiver {
            id: session.identity.id,
            kind,
            subscription: subscription.into(),
            address: session.identity.peer.to_string(),
            name: session.name.clone(),
            backlog_bytes: client.backlog_bytes,
        })
    });
    receivers.take_while(|it| has_room(it.bytes())).collect()
}
