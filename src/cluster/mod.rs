//! Several nodes as one broker: who they are, and where the link between them meets the cores.
//! This module has no socket and no clock. `runtime::link` drives it, on a thread of its own.

#![cfg_attr(not(feature = "nats"), allow(dead_code, reason = "no link calls it"))]

mod endpoint;
#[cfg(feature = "nats")]
pub mod protocol;
pub mod slots;

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

pub use endpoint::{ClusterEndpoint, Outgoing};

use crate::counters::Eviction;
use crate::pipeline::{CloseRequest, CoreView};
use crate::routing::PeerQuery;
use crate::sync::Pause;

/// The id is new at each start, so a node that restarts counts as another node.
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

/// The link's figures, for INFO and the metrics.
#[derive(Clone, Debug, Default)]
pub struct Status {
    /// Whether the link gets its segments stored, and its probes make the round trip.
    pub is_up: bool,
    /// This node, as the others know it.
    pub announced: Option<Member>,
    /// The other live nodes.
    pub peers: Vec<Member>,
    pub unsent_bytes: u64,
    /// How many segments followed the latest one read from the stream.
    pub unread_segments: u64,
    pub sent_bytes: u64,
    pub received_bytes: u64,
    pub dropped_bytes: u64,
    /// The cores count these two: the errors UNCONFIRMED and NOLINK.
    pub unconfirmed_replies: u64,
    pub refused_publishes: u64,
    pub gaps: u64,
    pub unanswered_queries: u64,
}

/// What each core does about a gap. Returns how many subscribers it had.
pub fn evict_subscribers(core: CoreView) -> usize {
    let subscribers = core
        .clients
        .iter()
        .filter(|(_, client)| !client.session.subscriptions.is_empty());
    let subscribers: Vec<_> = subscribers.map(|(client, _)| client).collect();
    subscribers.iter().for_each(|&client| {
        core.close_requests
            .push(CloseRequest::Evict(client, Eviction::Gap))
    });
    subscribers.len()
}

/// A client's query, and the pause of the connection that waits for the result.
pub type PendingQuery = (Arc<PeerQuery>, Arc<Pause>);

/// The link, as the cores see it.
pub struct Link {
    status: Mutex<Status>,
    /// Relaxed is enough: the batch that follows a report orders it.
    has_lost: AtomicBool,
    /// A connection has at most one pending query, which bounds the queue.
    queries: mpsc::UnboundedSender<PendingQuery>,
}

impl Link {
    pub fn new(queries: mpsc::UnboundedSender<PendingQuery>) -> Self {
        Self {
            status: Mutex::default(),
            has_lost: AtomicBool::new(false),
            queries,
        }
    }

    /// Gives the other nodes a gap, once the link has taken its next batch.
    pub fn report_loss(&self) {
        self.has_lost.store(true, Ordering::Relaxed);
    }

    pub fn take_loss(&self) -> bool {
        self.has_lost.swap(false, Ordering::Relaxed)
    }

    pub fn status(&self) -> MutexGuard<'_, Status> {
        self.status.lock().expect("a panic ends the process")
    }

    /// Keeps `pause` until the peers have answered, or their time is up.
    pub fn ask_peers(&self, query: Arc<PeerQuery>, pause: Arc<Pause>) {
        _ = self.queries.send((query, pause));
    }
}
