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
        // Every peer would seem behind in a stream that has begun anew.
        if self.lead.back().is_some_and(|&(last, _)| position <= last) {
            self.lead.clear();
            (self.lead_bytes, self.required_position) = (0, 0);
        }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::Receipt;

    const MB: usize = 1 << 20;
    const PEER: NodeId = NodeId([1; 20]);
    const START: Duration = Duration::ZERO;

    /// Of a peer that has read this many parcels of 1 MiB.
    fn heartbeat(position: u64) -> Heartbeat {
        Heartbeat {
            member: Member {
                id: PEER,
                host: String::new(),
                port: 1,
                tls_port: 0,
            },
            latest_parcel: Receipt::default(),
            position,
            read_bytes: position * MB as u64,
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
        assert!(!peers.on_heartbeat(heartbeat(0), LIFETIME));
        assert_eq!(peers.silent(2 * LIFETIME), []);
        assert_eq!(peers.silent(3 * LIFETIME), [PEER]);
        assert!(peers.remove(PEER).is_some() && !peers.contains(PEER));
    }

    #[test]
    fn a_peer_that_is_far_behind_lets_us_send_less_than_it_reads() {
        let mut peers = waiting();
        (34..=200).for_each(|position| peers.on_stored(position, MB));
        peers.on_heartbeat(heartbeat(40), START);
        // A quarter of 40, less the parcel that was owed.
        assert_eq!(send_after(&mut peers, 200), 209);
        peers.on_heartbeat(heartbeat(209), START);
        assert_eq!(send_after(&mut peers, 209), 242);
    }

    #[test]
    fn a_peer_that_reads_nothing_is_not_waited_for() {
        let mut peers = waiting();
        peers.on_heartbeat(heartbeat(0), PATIENCE);
        assert!(!peers.must_wait(PATIENCE));
    }

    #[test]
    fn nobody_is_behind_in_a_new_stream() {
        let mut peers = waiting();
        peers.on_stored(1, MB);
        assert!(!peers.must_wait(START));
    }
}
