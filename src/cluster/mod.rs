//! Several nodes as one broker: who they are, and where the link between them meets the cores.
//! This module has no socket and no clock. `runtime::link` drives it, on a thread of its own.

#![cfg_attr(not(feature = "nats"), allow(dead_code, reason = "no link calls it"))]

mod endpoint;
#[cfg(feature = "nats")]
pub mod protocol;
pub mod receivers;
pub mod shares;
pub mod slots;

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

pub use endpoint::{ClusterEndpoint, NotAMessage, Outgoing};

use crate::counters::Eviction;
use crate::pipeline::{CloseRequest, CoreView};
use crate::sync::Pause;
use receivers::PeerQuery;

/// For this long after the view has ceased to be whole, queries wait for it instead of failing.
/// It covers a peer's death, or its return with a million subscriptions.
const VIEW_WAIT: Duration = Duration::from_secs(10);
/// The same while the link is down, when no end is in sight.
const OUTAGE_VIEW_WAIT: Duration = Duration::from_secs(1);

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
    /// What subscriptions take on those nodes, by which the size of a listing is foreseen.
    pub peer_subscription_bytes: u64,
    pub unsent_bytes: u64,
    /// How many segments followed the latest one read from the stream.
    pub unread_segments: u64,
    pub sent_bytes: u64,
    /// The uptime at which NATS last stored a segment.
    pub stored_at: Duration,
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

/// A connection's pause, and its query to the peers. Without one, it waits for the view.
pub type PendingQuery = (Option<Arc<PeerQuery>>, Arc<Pause>);

/// What a query about all nodes does: it is answered, waits for at most so long, or fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ViewState {
    Whole,
    Awaited(Duration),
    Lacking,
}

/// The link, as the cores see it.
pub struct Link {
    status: Mutex<Status>,
    /// Relaxed is enough: the batch that follows a report orders it.
    has_lost: AtomicBool,
    /// In milliseconds of uptime. A time and not a flag, so that it runs out if the process is
    /// frozen. Released after the batches that made the view whole have their tickets.
    view_whole_until: AtomicU64,
    /// A connection has at most one pending query, which bounds the queue.
    queries: mpsc::UnboundedSender<PendingQuery>,
}

impl Link {
    pub fn new(queries: mpsc::UnboundedSender<PendingQuery>) -> Self {
        Self {
            status: Mutex::default(),
            has_lost: AtomicBool::new(false),
            view_whole_until: AtomicU64::new(0),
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
        _ = self.queries.send((Some(query), pause));
    }

    /// Whether this node's counts of subscribers cover all that they should, at this uptime.
    pub fn is_view_whole(&self, now: Duration) -> bool {
        now < self.view_whole_until()
    }

    pub fn view_state(&self, now: Duration) -> ViewState {
        let Some(broken_for) = now.checked_sub(self.view_whole_until()) else {
            return ViewState::Whole;
        };
        let most = match self.status().is_up {
            true => VIEW_WAIT,
            false => OUTAGE_VIEW_WAIT,
        };
        (most.checked_sub(broken_for)).map_or(ViewState::Lacking, ViewState::Awaited)
    }

    /// Keeps `pause` for as long as the view is [awaited](ViewState::Awaited).
    pub fn await_view(&self, pause: Arc<Pause>) {
        _ = self.queries.send((None, pause));
    }

    /// Has queries wait anew for a view that is not whole, because the link is back.
    pub fn renew_view_wait(&self, now: Duration) {
        if !self.is_view_whole(now) {
            self.set_view_whole_until(Some(now), now);
        }
    }

    /// `None` says that the view is not whole. Only the link's thread calls this.
    pub fn set_view_whole_until(&self, until: Option<Duration>, now: Duration) {
        let until = until.unwrap_or(self.view_whole_until().min(now));
        let millis = u64::try_from(until.as_millis()).unwrap_or(u64::MAX);
        self.view_whole_until.store(millis, Ordering::Release);
    }

    fn view_whole_until(&self) -> Duration {
        Duration::from_millis(self.view_whole_until.load(Ordering::Acquire))
    }
}

#[cfg(test)]
mod tests {
    use super::ViewState::{Awaited, Lacking, Whole};
    use super::*;

    #[test]
    fn a_view_is_awaited_for_long_only_while_the_link_is_up() {
        let (link, at) = (Link::new(mpsc::unbounded_channel().0), Duration::from_secs);
        let states = |seconds: [u64; 3]| seconds.map(|it| link.view_state(at(it)));
        link.set_view_whole_until(Some(at(5)), at(0));
        assert_eq!(states([4, 5, 7]), [Whole, Awaited(at(1)), Lacking]);
        link.status().is_up = true;
        assert_eq!(states([4, 7, 16]), [Whole, Awaited(at(8)), Lacking]);
        link.renew_view_wait(at(60));
        link.set_view_whole_until(None, at(65));
        assert_eq!(
            states([60, 65, 71]),
            [Awaited(at(10)), Awaited(at(5)), Lacking]
        );
    }
}
