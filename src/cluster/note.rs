//! What nodes tell each other besides messages. A note may be lost, and nothing stores it.

use std::collections::HashMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::wire::{self, Unreadable};
use super::{Member, NodeId, Receipt};
use crate::routing::{Query, QueryResult};

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Note {
    Heartbeat(Heartbeat),
    Goodbye,
    /// The number pairs an answer with its query.
    Query(u64, Query),
    Answer(u64, QueryResult),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub member: Member,
    pub latest_parcel: Receipt,
    /// How far it has read in the stream, and how many bytes of frames that makes since its start.
    pub position: u64,
    pub read_bytes: u64,
}

/// One NATS message of a note, which can list a million channels.
#[derive(Serialize, Deserialize)]
struct Part {
    sender: NodeId,
    offset: usize,
    is_last: bool,
    bytes: Bytes,
}

impl Note {
    pub fn parts(&self, sender: NodeId, max_payload: usize) -> impl Iterator<Item = Bytes> + use<> {
        let (whole, room) = (Bytes::from(wire::encode(self)), wire::room(max_payload));
        (0..whole.len()).step_by(room).map(move |offset| {
            let end = whole.len().min(offset + room);
            let (is_last, bytes) = (end == whole.len(), whole.slice(offset..end));
            wire::encode(&Part {
                sender,
                offset,
                is_last,
                bytes,
            })
            .into()
        })
    }
}

/// Joins the parts that arrive on one subject. A node sends one note at a time.
#[derive(Default)]
pub struct Assembler(HashMap<NodeId, Vec<u8>>);

impl Assembler {
    pub fn accept(&mut self, message: &[u8]) -> Result<Option<(NodeId, Note)>, Unreadable> {
        let part: Part = wire::decode(message)?;
        let mut whole = self.0.remove(&part.sender).unwrap_or_default();
        if part.offset == 0 {
            whole.clear();
        } else if part.offset != whole.len() {
            return Ok(None);
        }
        whole.extend_from_slice(&part.bytes);
        if part.is_last {
            return Ok(Some((part.sender, wire::decode(&whole)?)));
        }
        self.0.insert(part.sender, whole);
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

    fn answer(number: u8) -> Note {
        let (subscribers, channels) = (Vec::new(), vec![vec![number; 500].into()]);
        Note::Answer(
            number.into(),
            QueryResult {
                subscribers,
                channels,
            },
        )
    }

    fn assemble(parts: impl Iterator<Item = Bytes>) -> Vec<(NodeId, Note)> {
        let mut assembler = Assembler::default();
        let parts = parts.inspect(|part| assert!(part.len() <= MAX_PAYLOAD));
        parts
            .filter_map(|part| assembler.accept(&part).unwrap())
            .collect()
    }

    #[test]
    fn the_parts_of_two_senders_may_alternate() {
        let [first, second] = SENDERS;
        let parts = answer(1)
            .parts(first, MAX_PAYLOAD)
            .interleave(answer(2).parts(second, MAX_PAYLOAD));
        assert_eq!(assemble(parts), [(first, answer(1)), (second, answer(2))]);
    }

    #[test]
    fn a_lost_part_costs_only_its_own_note() {
        let parts = |number| answer(number).parts(SENDERS[0], MAX_PAYLOAD);
        assert!(parts(1).count() > 2);
        for lost in 0..parts(1).count() {
            let damaged = parts(1).take(lost).chain(parts(1).skip(lost + 1));
            assert_eq!(assemble(damaged.chain(parts(2))), [(SENDERS[0], answer(2))]);
        }
    }

    #[test]
    fn a_dead_senders_parts_are_freed() {
        let mut assembler = Assembler::default();
        for sender in SENDERS {
            let part = answer(1).parts(sender, MAX_PAYLOAD).next().unwrap();
            assert_eq!(assembler.accept(&part), Ok(None));
        }
        assembler.retain(|sender| sender == SENDERS[1]);
        assert_eq!(assembler.0.into_keys().collect_vec(), SENDERS[1..]);
    }
}
