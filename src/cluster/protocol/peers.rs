//! The other live nodes, and whether this one must wait for the slowest of them.
//!
//! A node that is the bottleneck would otherwise fall behind until the stream had discarded
//! what it needs. One that reads nothing at all is not waited for.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::{Heartbeat, NodeId};

/// A node that has missed its heartbeats for this long counts as dead.
pub(super) const SILENCE_TIMEOUT: Duration = Duration::from_secs(3);
/// A node that has read nothing for this long is stuck, or cut off from the stream.
const STALL_TIMEOUT: Duration = Duration::from_secs(2);
/// How far this node's segments may be ahead of a peer.
const LEAD_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct Peers {
    nodes: BTreeMap<NodeId, LivePeer>,
    /// The position and size of our latest segments, back to [`LEAD_BYTES`].
    lead: VecDeque<(u64, usize)>,
    lead_bytes: usize,
    /// A peer is behind while it has not reached this.
    required_position: u64,
}

struct LivePeer {
    heartbeat: Heartbeat,
    heard_at: Duration,
    read_at: Duration,
    /// What we may send while the peer is behind: our share of half of what it reads. So it
    /// catches up, and yet no publisher waits for all of that.
    allowance_bytes: i64,
}

impl Peers {
    /// Returns whether the node is new.
    pub fn on_heartbeat(&mut self, heartbeat: Heartbeat, now: Duration) -> bool {
        let (id, nodes) = (heartbeat.member.id, self.nodes.len() as u64 + 1);
        let is_new = !self.contains(id);
        let peer = self.nodes.entry(id).or_insert_with(|| LivePeer {
            heartbeat: heartbeat.clone(),
            heard_at: now,
            read_at: now,
            allowance_bytes: 0,
        });
        if heartbeat.read_bytes > peer.heartbeat.read_bytes {
            let share_bytes = (heartbeat.read_bytes - peer.heartbeat.read_bytes) / 2 / nodes;
            peer.allowance_bytes = peer.allowance_bytes.min(0) + share_bytes.cast_signed();
            peer.read_at = now;
        }
        (peer.heartbeat, peer.heard_at) = (heartbeat, now);
        is_new
    }

    /// Returns whether the node was known.
    pub fn remove(&mut self, node: NodeId) -> bool {
        self.nodes.remove(&node).is_some()
    }

    pub fn silent(&self, now: Duration) -> Vec<NodeId> {
        let is_silent = |id: &NodeId| now - self.nodes[id].heard_at > SILENCE_TIMEOUT;
        self.ids().filter(is_silent).collect()
    }

    pub fn ids(&self) -> impl Iterator<Item = NodeId> {
        self.nodes.keys().copied()
    }

    pub fn contains(&self, node: NodeId) -> bool {
        self.nodes.contains_key(&node)
    }

    pub fn heartbeats(&self) -> impl Iterator<Item = &Heartbeat> {
        self.nodes.values().map(|peer| &peer.heartbeat)
    }

    pub fn subscription_bytes(&self) -> u64 {
        let each = self.heartbeats().map(|peer| peer.subscription_bytes);
        each.fold(0, u64::saturating_add)
    }

    pub fn on_stored(&mut self, position: u64, bytes: usize) {
        // Every peer would seem behind in a stream that has begun anew.
        if self.lead.back().is_some_and(|&(last, _)| position <= last) {
            self.lead.clear();
            (self.lead_bytes, self.required_position) = (0, 0);
        }
        for peer in self.nodes.values_mut() {
            if peer.heartbeat.position < self.required_position {
                // The debt is at most one segment, so what we sent without waiting does not count.
                peer.allowance_bytes = peer.allowance_bytes.max(0) - bytes as i64;
            } else {
                peer.allowance_bytes = 0;
            }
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
                && now - peer.read_at < STALL_TIMEOUT
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: usize = 1 << 20;
    const PEER: NodeId = NodeId([1; 20]);
    const START: Duration = Duration::ZERO;

    /// The heartbeat of a peer that has read this many segments of 1 MiB.
    fn heartbeat(position: u64) -> Heartbeat {
        Heartbeat {
            position,
            read_bytes: position * MB as u64,
            ..Heartbeat::first_of(PEER)
        }
    }

    /// Returns the position at which we must wait.
    fn send_after(peers: &mut Peers, mut position: u64) -> u64 {
        while !peers.must_wait(START) {
            position += 1;
            peers.on_stored(position, MB);
        }
        position
    }

    fn waiting() -> Peers {
        let mut peers = Peers::default();
        peers.on_heartbeat(heartbeat(0), START);
        assert_eq!(send_after(&mut peers, 0), (LEAD_BYTES / MB) as u64 + 1);
        peers
    }

    #[test]
    fn a_peer_lives_from_its_first_heartbeat_until_it_falls_silent() {
        let mut peers = Peers::default();
        assert!(peers.on_heartbeat(heartbeat(0), START));
        assert!(!peers.on_heartbeat(heartbeat(0), SILENCE_TIMEOUT));
        assert_eq!(peers.silent(2 * SILENCE_TIMEOUT), []);
        assert_eq!(peers.silent(3 * SILENCE_TIMEOUT), [PEER]);
        assert!(peers.remove(PEER) && !peers.contains(PEER));
    }

    #[test]
    fn a_peer_that_is_far_behind_lets_us_send_less_than_it_reads() {
        let mut peers = waiting();
        (34..=200).for_each(|position| peers.on_stored(position, MB));
        peers.on_heartbeat(heartbeat(40), START);
        // A quarter of 40, less the segment that was owed.
        assert_eq!(send_after(&mut peers, 200), 209);
        peers.on_heartbeat(heartbeat(209), START);
        assert_eq!(send_after(&mut peers, 209), 242);
    }

    #[test]
    fn a_peer_that_reads_nothing_is_not_waited_for() {
        let mut peers = waiting();
        peers.on_heartbeat(heartbeat(0), STALL_TIMEOUT);
        assert!(!peers.must_wait(STALL_TIMEOUT));
    }

    #[test]
    fn nobody_is_behind_in_a_new_stream() {
        let mut peers = waiting();
        peers.on_stored(1, MB);
        assert!(!peers.must_wait(START));
    }
}
