//! Which node to name as the master, and which nodes have gone.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tokio::sync::broadcast;

use crate::cluster::Member;
use crate::server::Server;

const WATCH_INTERVAL: Duration = Duration::from_millis(250);
const WAITING_DEPARTURES: usize = 16;
/// Peers that keep restarting during an outage each count anew.
const MAX_KNOWN_PEERS: usize = 1024;
/// How long a node without its link prefers its last known peers, which may be dead, to itself.
const MEMORY_TIME: Duration = Duration::from_secs(30);
/// How long peers get to be heard again once the link is back.
const REJOIN_TIME: Duration = Duration::from_secs(3);

/// What the watcher has seen. A node without its link hears no peer, which says nothing of them.
#[derive(Default)]
struct Sightings {
    /// The peers whose departure has not been announced.
    peers: Vec<Member>,
    down_since: Option<Instant>,
    last_down: Option<Instant>,
}

pub struct Discovery {
    pub server: Arc<Server>,
    pub departures: broadcast::Sender<Member>,
    /// Relaxed is enough: no other data depends on this flag.
    is_stopping: AtomicBool,
    sightings: Mutex<Sightings>,
}

impl Discovery {
    pub fn new(server: Arc<Server>) -> Self {
        Self {
            server,
            departures: broadcast::Sender::new(WAITING_DEPARTURES),
            is_stopping: AtomicBool::new(false),
            sightings: Mutex::default(),
        }
    }

    pub fn stop(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
    }

    pub fn peers(&self) -> Vec<Member> {
        self.link_state().1
    }

    /// The nodes that take clients, best first. `host` is this one's address.
    /// Without its link a node still serves its own clients, so it is then the last resort.
    pub fn candidates(&self, host: &str, now: Instant) -> Vec<Member> {
        let (is_ready, mut nodes) = self.link_state();
        if nodes.is_empty() && self.remembers_until(now).is_some() {
            nodes.clone_from(&self.sightings().peers);
        }
        let same_master = self.server.config().sentinel.same_master;
        nodes.sort_by_key(|node| node.id);
        if !self.is_stopping.load(Ordering::Relaxed) {
            let rank = match (is_ready, same_master) {
                (false, _) => nodes.len(),
                (true, true) => nodes.partition_point(|node| node.id < self.server.run_id),
                (true, false) => 0,
            };
            nodes.insert(rank, self.server.member(host.into()));
        }
        nodes
    }

    /// Until when the last known peers are candidates, if they are now.
    pub fn remembers_until(&self, now: Instant) -> Option<Instant> {
        let (is_ready, _) = self.link_state();
        let seen = self.sightings();
        let end = seen.down_since.unwrap_or(now) + MEMORY_TIME;
        (!is_ready && !seen.peers.is_empty() && now < end).then_some(end)
    }

    pub async fn watch_nodes(self: Arc<Self>) {
        while self.server.config().is_linked() {
            for node in self.take_departures(Instant::now()) {
                _ = self.departures.send(node);
            }
            tokio::time::sleep(WATCH_INTERVAL).await;
        }
    }

    fn take_departures(&self, now: Instant) -> Vec<Member> {
        let (is_ready, live) = self.link_state();
        let mut seen = self.sightings();
        let mut missing = std::mem::take(&mut seen.peers);
        missing.retain(|node| live.iter().all(|live| live.id != node.id));
        seen.peers = live;
        if is_ready {
            seen.down_since = None;
        } else if !missing.is_empty() || !seen.peers.is_empty() {
            seen.down_since.get_or_insert(now);
            seen.last_down = Some(now);
        }
        if seen.last_down.is_some_and(|down| now < down + REJOIN_TIME) {
            seen.peers.append(&mut missing);
            seen.peers.truncate(MAX_KNOWN_PEERS);
        }
        missing
    }

    /// Whether this node is ready, and its live peers, as of one moment.
    fn link_state(&self) -> (bool, Vec<Member>) {
        self.server.link.get().map_or((true, Vec::new()), |link| {
            let status = link.status();
            (status.is_up, status.peers.clone())
        })
    }

    fn sightings(&self) -> MutexGuard<'_, Sightings> {
        self.sightings.lock().expect("no holder panics")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::Link;
    use crate::config::Config;
    use crate::runtime::host;

    fn node(same_master: bool) -> Discovery {
        let mut config = Config::default();
        config.sentinel.same_master = same_master;
        let server = Server::new(config, host::Linux::new(), 1 << 30);
        let (queries, _) = tokio::sync::mpsc::unbounded_channel();
        server.link.get_or_init(|| Link::new(queries));
        Discovery::new(server)
    }

    fn set_link(node: &Discovery, is_up: bool, peers: &[&Discovery]) {
        let mut status = node.server.link.get().unwrap().status();
        status.is_up = is_up;
        status.peers = Vec::from_iter(peers.iter().map(|peer| peer.server.member("peer".into())));
    }

    fn hosts(node: &Discovery, now: Instant) -> Vec<String> {
        Vec::from_iter(node.candidates("own", now).into_iter().map(|n| n.host))
    }

    #[test]
    fn a_node_comes_first_while_ready_last_without_its_link_and_not_at_all_when_stopping() {
        let (own, peer, now) = (node(false), node(false), Instant::now());
        set_link(&own, false, &[&peer]);
        assert_eq!(hosts(&own, now), ["peer", "own"]);
        set_link(&own, true, &[&peer]);
        assert_eq!(hosts(&own, now), ["own", "peer"]);
        own.stop();
        assert_eq!(hosts(&own, now), ["peer"]);
    }

    #[test]
    fn with_same_master_every_node_names_the_lowest_id() {
        let (a, b, c) = (node(true), node(true), node(true));
        let lowest = [&a, &b, &c].map(|n| n.server.run_id).into_iter().min();
        for (own, peers) in [(&a, [&b, &c]), (&b, [&c, &a]), (&c, [&a, &b])] {
            set_link(own, true, &peers);
            assert_eq!(Some(own.candidates("own", Instant::now())[0].id), lowest);
        }
    }

    #[test]
    fn a_node_that_is_cut_off_announces_nothing_and_prefers_its_peers_for_a_while() {
        let (own, alive, dead, start) = (node(false), node(false), node(false), Instant::now());
        set_link(&own, true, &[&alive, &dead]);
        assert_eq!(own.take_departures(start), []);
        set_link(&own, false, &[]);
        assert_eq!(own.take_departures(start), []);
        assert_eq!(hosts(&own, start), ["peer", "peer", "own"]);
        let later = start + MEMORY_TIME;
        assert_eq!(own.remembers_until(start), Some(later));
        assert_eq!(own.take_departures(later), []);
        assert_eq!(hosts(&own, later), ["own"]);
        set_link(&own, true, &[]);
        assert_eq!(own.take_departures(later + WATCH_INTERVAL), []);
        set_link(&own, true, &[&alive]);
        let gone = own.take_departures(later + REJOIN_TIME);
        assert_eq!(gone, [dead.server.member("peer".into())]);
    }
}
