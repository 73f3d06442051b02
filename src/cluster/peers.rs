//! The other live nodes, and whether this one must wait for the slowest of them.
//!
//! A node that is the bottleneck would otherwise fall behind until the stream had discarded
//! what it needs. One that reads nothing at all is not waited for.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::{Heartbeat, Member, NodeId};

/// Several heartbeats.
const LIFETIME: Duration = Duration::from_secs(3);
/// A node that has read nothing for this long is stuck, or cut off from the stream.
const PATIENCE: Duration = Duration::from_secs(2);
/// How far this node's parcels may be ahead of a peer.
const LEAD_BYTES: usize = 32 << 20;
/// A node sends a heartbeat early when it has read this much.
pub const REPORT_BYTES: u64 = 2 << 20;

#[derive(Default)]
pub struct Peers {
    nodes: BTreeMap<NodeId, Peer>,
    /// The position and size of our latest parcels, back to [`LEAD_BYTES`].
    lead: VecDeque<(u64, usize)>,
    lead_bytes: usize,
    /// A peer is behind while it has not reached this.
    required_position: u64,
}

struct Peer {
    heartbeat: Heartbeat,
    heard_at: Duration,
    read_at: Duration,
    /// What we may send while it is behind: our share of half of what it reads. So it
    /// catches up, and yet no publisher waits for all of that.
    allowance_bytes: i64,
}

impl Peers {
    /// Returns whether the node is new.
    pub fn on_heartbeat(&mut self, heartbeat: Heartbeat, now: Duration) -> bool {
        let nodes = self.nodes.len() as u64 + 1;
        let Some(peer) = self.nodes.get_mut(&heartbeat.member.id) else {
            let id = heartbeat.member.id;
            let peer = Peer {
                heartbeat,
                heard_at: now,
                read_at: now,
                allowance_bytes: 0,
            };
            self.nodes.insert(id, peer);
            return true;
        };
        if let read_bytes @ 1.. = heartbeat
            .read_bytes
            .saturating_sub(peer.heartbeat.read_bytes)
        {
            peer.read_at = now;
            peer.allowance_bytes =
                peer.allowance_bytes.min(0) + (read_bytes / 2 / nodes).cast_signed();
        }
        (peer.heartbeat, peer.heard_at) = (heartbeat, now);
        false
    }

    pub fn remove(&mut self, node: NodeId) -> Option<Member> {
        self.nodes.remove(&node).map(|peer| peer.heartbeat.member)
    }

    pub fn silent(&self, now: Duration) -> Vec<NodeId> {
        let silent = self
            .nodes
            .iter()
            .filter(|(_, peer)| now - peer.heard_at > LIFETIME);
        silent.map(|(&id, _)| id).collect()
    }

    pub fn contains(&self, node: NodeId) -> bool {
        self.nodes.contains_key(&node)
    }

    pub fn heartbeats(&self) -> impl Iterator<Item = &Heartbeat> {
        self.nodes.values().map(|peer| &peer.heartbeat)
    }

    pub fn on_stored(&mut self, position: u64, bytes: usize) {
        for peer in self.nodes.values_mut() {
            let is_behind = peer.heartbeat.position < self.required_position;
            let owed_bytes = if is_behind {
                peer.allowance_bytes - bytes as i64
            } else {
                0
            };
            // What we sent while it was not waited for is not held against it.
            peer.allowance_bytes = owed_bytes.max(-(bytes as i64));
        }
        self.lead.push_back((position, bytes));
        self.lead_bytes += bytes;
        while self.lead_bytes > LEAD_BYTES
            && let Some((position, bytes)) = self.lead.pop_front()
        {
            self.required_position = position;
            self.lead_bytes -= bytes;
        }
    }

    pub fn must_wait(&self, now: Duration) -> bool {
        self.nodes.values().any(|peer| {
            peer.heartbeat.position < self.required_position
                && peer.allowance_bytes <= 0
                && now - peer.read_at < PATIENCE
        })
    }
}
