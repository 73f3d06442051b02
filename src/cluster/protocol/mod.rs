//! What nodes send each other, and what each makes of it. It touches neither NATS nor the cores.
//!
//! ```text
//!  Recorder --> Backlog --> segments --> one JetStream stream --> StreamCursor --> Origins --> View
//!  control messages -------------------> plain NATS ------------> Assembler -----> Peers, View
//! ```
//!
//! Every NATS message is a version byte, and then one value in postcard's format.

mod backlog;
mod control;
pub mod credentials;
mod cursor;
mod identity;
mod origins;
mod peers;
mod probes;
pub mod record;
mod recorder;
mod segment;
mod view;

use serde::{Deserialize, Serialize};

use super::{Member, NodeId};
pub use backlog::Backlog;
pub use control::{Assembler, Heartbeat, PeerControl};
pub use cursor::{StoredAt, StreamCursor};
pub use identity::{StreamIdentity, StreamTimes};
pub use origins::{Marks, Origins};
pub use peers::Peers;
pub use probes::Probes;
pub use recorder::{Recorder, add_to_slice};
pub use segment::{MAX_SEGMENT_BYTES, Receipt, Segment};
pub use view::View;

/// Stays as it is for a new kind of record, and for a field at the end of a segment or a heartbeat,
/// since readers skip those. It goes up with any other change to a type that is sent.
const VERSION: u8 = 2;
/// A segment of version 1 differs only in having no records between its frames.
const OLDEST_SEGMENT_VERSION: u8 = 1;
/// Covers the fields around a value's bytes.
const ENVELOPE_BYTES: usize = 256;

/// Why this node has missed messages that it cannot get any more.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Gap {
    #[error("NATS discarded them before this node had read them (see nats-retention)")]
    Expired,
    #[error("the stream in NATS has been made anew")]
    NewStream,
    #[error("NATS has gone back to an earlier state of the stream, before position {0}")]
    Rewound(u64),
    #[error("NATS has lost messages of node {0} after storing them at position {1}")]
    Lost(NodeId, u64),
    #[error(
        "node {0} could not send them for too long (see nats-buffer), or its bridge missed them"
    )]
    Dropped(NodeId),
    #[error("{0}")]
    Unreadable(#[from] Unreadable),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error(
        "a node sends format version {0}, and this one sends {VERSION}; \
         run the same release on all nodes, or give them different cluster names"
    )]
    Version(u8),
    #[error("something on the cluster's subjects is not in corecast's format")]
    Malformed,
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, vec![VERSION]).expect("our types have no unknown lengths")
}

fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8], oldest_version: u8) -> Result<T, Unreadable> {
    match bytes {
        [version, value @ ..] if (oldest_version..=VERSION).contains(version) => {
            postcard::from_bytes(value).map_err(|_| Unreadable::Malformed)
        }
        [version, ..] => Err(Unreadable::Version(*version)),
        [] => Err(Unreadable::Malformed),
    }
}

/// How many bytes are sure to fit into one NATS message, even if compression adds to them.
fn room(max_payload: usize) -> usize {
    (max_payload / 8 * 7).saturating_sub(ENVELOPE_BYTES).max(1)
}
