//! What nodes tell each other besides messages. A note may be lost, and nothing stores it.

use std::collections::HashMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::wire::{self, Unreadable};
use super::{Findings, Member, NodeId, Query, Receipt};

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Note {
    Heartbeat(Heartbeat),
    Goodbye,
    /// The number pairs an answer with its query.
    Query(u64, Query),
    Answer(u64, Findings),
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
