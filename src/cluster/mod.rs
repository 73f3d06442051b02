//! Several nodes as one broker: what they send each other, and what each makes of it.
//!
//! ```text
//!  ClusterEndpoint --> Backlog --> parcels --> one JetStream stream --> Bookmark, Origins --> ClusterEndpoint
//!                       notes   --> plain NATS           --> Peers, queries
//! ```
//!
//! This module has no socket and no clock. `runtime::link` drives it, on a thread of its own.

mod backlog;
mod bookmark;
mod endpoint;
mod note;
mod origins;
mod parcel;
mod peers;
mod wire;

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

pub use backlog::Backlog;
pub use bookmark::{Bookmark, Place};
pub use endpoint::ClusterEndpoint;
pub use note::{Assembler, Heartbeat, Note};
pub use origins::Origins;
pub use parcel::{MAX_PARCEL_BYTES, Parcel, Receipt};
pub use peers::{Peers, REPORT_BYTES};
pub use wire::Unreadable;

use crate::routing::PeerQuery;
use crate::sync::Pause;

/// New at each start, so a node that comes back is another node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId([u8; 20]);

impl NodeId {
    pub fn random() -> Self {
        Self(std::array::from_fn(|_| fastrand::u8(..)))
    }
}

/// Forty hex digits, as in Redis.
impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// A node, as cluster clients can reach it. A port of 0 is closed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub id: NodeId,
    pub host: String,
    pub port: u16,
    pub tls_port: u16,
}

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
    #[error("node {0} could not send them for too long (see nats-buffer)")]
    Dropped(NodeId),
    #[error("{0}")]
    Unreadable(#[from] Unreadable),
}

#[derive(Clone, Debug, Default)]
pub struct Status {
    /// Whether it is connected, reads the stream, and gets its parcels stored.
    pub is_up: bool,
    /// The other live nodes.
    pub peers: Vec<Member>,
    pub unsent_bytes: u64,
    /// In the stream, as of the latest one read.
    pub unread_parcels: u64,
    pub sent_bytes: u64,
    pub received_bytes: u64,
    pub dropped_bytes: u64,
    pub gaps: u64,
    pub unanswered_queries: u64,
}

/// An inquiry, and the hold on the connection that waits for it.
pub type Request = (Arc<PeerQuery>, Arc<Pause>);

/// The link, as the cores see it.
pub struct Link {
    status: Mutex<Status>,
    /// A connection has at most one request, which bounds the queue.
    requests: mpsc::UnboundedSender<Request>,
}

impl Link {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Request>) {
        let (requests, receiver) = mpsc::unbounded_channel();
        let status = Mutex::default();
        (Self { status, requests }, receiver)
    }

    pub fn status(&self) -> MutexGuard<'_, Status> {
        self.status.lock().expect("a panic ends the process")
    }

    /// Keeps `hold` until the peers have answered, or their time is up.
    pub fn ask_peers(&self, inquiry: Arc<PeerQuery>, hold: Arc<Pause>) {
        _ = self.requests.send((inquiry, hold));
    }
}
