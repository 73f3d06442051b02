//! Control messages: what nodes tell each other besides publishes. Nothing stores or resends them.

use std::collections::HashMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Member, NodeId, Receipt, Unreadable, VERSION, decode, encode, room};
use crate::cluster::receivers::Receiver;

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PeerControl {
    Heartbeat(Heartbeat),
    Goodbye,
    /// PUBSUB SUBSCRIBERS, for a channel. The number pairs an answer with its query.
    Query(u64, Bytes),
    /// `None` if there are too many to send.
    Answer(u64, Option<Vec<Receiver>>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub member: Member,
    pub latest_segment: Receipt,
    /// How far the sender has read in the stream, and the bytes of frames read since its start.
    pub position: u64,
    pub read_bytes: u64,
    /// Whether the sender's link is up, and has stored all that waited while it was not.
    pub has_caught_up: bool,
    /// The memory that the sender's own subscriptions take.
    pub subscription_bytes: u64,
    /// A digest of the nodes that the sender takes for live, once it has heard who they are.
    pub membership: Option<u64>,
    /// The nodes whose snapshot the sender needs.
    pub wanted_snapshots: Vec<NodeId>,
}

/// One NATS message of a control message, which can list thousands of clients.
#[derive(Serialize, Deserialize)]
struct Fragment {
    sender: NodeId,
    offset: usize,
    is_last: bool,
    bytes: Bytes,
}

#[cfg(test)]
impl Heartbeat {
    /// That of a node which has neither sent nor read anything.
    pub fn first_of(id: NodeId) -> Self {
        Self {
            member: Member {
                id,
                host: String::new(),
                port: 1,
                tls_port: 0,
            },
            latest_segment: Receipt::default(),
            position: 0,
            read_bytes: 0,
            has_caught_up: true,
            subscription_bytes: 0,
            membership: None,
            wanted_snapshots: Vec::new(),
        }
    }
}

impl PeerControl {
    pub fn fragments(self, sender: NodeId, max_payload: usize) -> impl Iterator<Item = Bytes> {
        let (whole, room) = (Bytes::from(encode(&self)), room(max_payload));
        (0..whole.len()).step_by(room).map(move |offset| {
            let end = whole.len().min(offset + room);
            let (is_last, bytes) = (end == whole.len(), whole.slice(offset..end));
            encode(&Fragment {
                sender,
                offset,
                is_last,
                bytes,
            })
            .into()
        })
    }
}

/// Joins the fragments that arrive on one subject. A node sends one control message at a time.
#[derive(Default)]
pub struct Assembler(HashMap<NodeId, Vec<u8>>);

impl Assembler {
    pub fn accept(&mut self, message: &[u8]) -> Result<Option<(NodeId, PeerControl)>, Unreadable> {
        let fragment: Fragment = decode(message, VERSION)?;
        let mut whole = self.0.remove(&fragment.sender).unwrap_or_default();
        if fragment.offset == 0 {
            whole.clear();
        } else if fragment.offset != whole.len() {
            return Ok(None);
        }
        whole.extend_from_slice(&fragment.bytes);
        if fragment.is_last {
            return Ok(Some((fragment.sender, decode(&whole, VERSION)?)));
        }
        self.0.insert(fragment.sender, whole);
        Ok(None)
    }

    pub fn retain(&mut self, is_live: impl Fn(NodeId) -> bool) {
        self.0.retain(|&sender, _| is_live(sender));
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    const MAX_PAYLOAD: usize = 400;
    const SENDERS: [NodeId; 2] = [NodeId([1; 20]), NodeId([2; 20])];

    fn query(number: u8) -> PeerControl {
        PeerControl::Query(number.into(), vec![number; 500].into())
    }

    fn assemble(fragments: impl Iterator<Item = Bytes>) -> Vec<(NodeId, PeerControl)> {
        let mut assembler = Assembler::default();
        let fitting = fragments.inspect(|fragment| assert!(fragment.len() <= MAX_PAYLOAD));
        Vec::from_iter(fitting.filter_map(|fragment| assembler.accept(&fragment).unwrap()))
    }

    #[test]
    fn the_fragments_of_two_senders_may_alternate() {
        let [first, second] = SENDERS;
        let fragments = |number, sender| query(number).fragments(sender, MAX_PAYLOAD);
        let assembled = assemble(fragments(1, first).interleave(fragments(2, second)));
        assert_eq!(assembled, [(first, query(1)), (second, query(2))]);
    }

    #[test]
    fn a_lost_fragment_costs_only_its_own_message() {
        let fragments = |number| query(number).fragments(SENDERS[0], MAX_PAYLOAD);
        assert!(fragments(1).count() > 2);
        for lost in 0..fragments(1).count() {
            let damaged = fragments(1).take(lost).chain(fragments(1).skip(lost + 1));
            let assembled = assemble(damaged.chain(fragments(2)));
            assert_eq!(assembled, [(SENDERS[0], query(2))]);
        }
    }

    #[test]
    fn a_dead_senders_fragments_are_freed() {
        let mut assembler = Assembler::default();
        for sender in SENDERS {
            let fragment = query(1).fragments(sender, MAX_PAYLOAD).next().unwrap();
            assert_eq!(assembler.accept(&fragment), Ok(None));
        }
        assembler.retain(|sender| sender == SENDERS[1]);
        assert_eq!(assembler.0.into_keys().collect_vec(), SENDERS[1..]);
    }
}
