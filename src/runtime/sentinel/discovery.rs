//! Which node to name as the master, and which nodes have gone.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::broadcast;

use crate::cluster::Member;
use crate::server::Server;

const WATCH_INTERVAL: Duration = Duration::from_millis(250);
const WAITING_DEPARTURES: usize = 16;

pub struct Discovery {
    pub server: Arc<Server>,
    pub departures: broadcast::Sender<Member>,
    /// Relaxed is enough: no other data depends on this flag.
    is_stopping: AtomicBool,
}

impl Discovery {
    pub fn new(server: Arc<Server>) -> Self {
        Self {
            server,
            departures: broadcast::Sender::new(WAITING_DEPARTURES),
            is_stopping: AtomicBool::new(false),
        }
    }

    pub fn stop(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
    }

    pub fn peers(&self) -> Vec<Member> {
        let link = self.server.link.get();
        link.map_or_else(Vec::new, |link| link.status().peers.clone())
    }

    /// The nodes that take clients, best first. `host` is this one's address.
    /// Without its link a node still serves its own clients, so it is then the last resort.
    pub fn candidates(&self, host: &str) -> Vec<Member> {
        let mut nodes = self.peers();
        if !self.is_stopping.load(Ordering::Relaxed) {
            let is_ready = (self.server.link.get()).is_none_or(|link| link.status().is_up);
            let rank = if is_ready { 0 } else { nodes.len() };
            nodes.insert(rank, self.server.member(host.into()));
        }
        nodes
    }

    pub async fn watch_nodes(self: Arc<Self>) {
        let mut known = Vec::new();
        while self.server.config().is_linked() {
            let before = std::mem::replace(&mut known, self.peers());
            for node in before {
                if !known.iter().any(|live| live.id == node.id) {
                    _ = self.departures.send(node);
                }
            }
            tokio::time::sleep(WATCH_INTERVAL).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::Link;
    use crate::config::Config;
    use crate::runtime::host;

    #[test]
    fn a_node_comes_first_while_ready_last_without_its_link_and_not_at_all_when_stopping() {
        let server = Server::new(Config::default(), host::Linux::new(), 1 << 30);
        let (queries, _) = tokio::sync::mpsc::unbounded_channel();
        let link = server.link.get_or_init(|| Link::new(queries));
        link.status().peers.push(server.member("peer".into()));
        let discovery = Discovery::new(Arc::clone(&server));
        let hosts = || Vec::from_iter(discovery.candidates("own").into_iter().map(|n| n.host));
        assert_eq!(hosts(), ["peer", "own"]);
        link.status().is_up = true;
        assert_eq!(hosts(), ["own", "peer"]);
        discovery.stop();
        assert_eq!(hosts(), ["peer"]);
    }
}
