//! Heartbeats and the live peers, and the sending and receiving of all control messages.

use std::cell::{Cell, Ref, RefCell};
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::{FutureExt, StreamExt};
use tokio::sync::{Notify, mpsc};
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::context::{LinkContext, QueuedControl};
use super::{health, queries, snapshots, view};
use crate::cluster::protocol::{Assembler, Heartbeat, PeerControl, Peers, View};
use crate::cluster::{Member, NodeId};

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
/// A node sends a heartbeat early when it has read this much.
const REPORT_BYTES: u64 = 2 << 20;

/// How far this node and its peers have read.
#[derive(Default)]
pub struct Presence {
    peers: RefCell<Peers>,
    is_reading: Cell<bool>,
    position: Cell<u64>,
    /// This node's own segments count too.
    read_bytes: Cell<u64>,
    heartbeat_due: Notify,
}

impl Presence {
    pub fn peers(&self) -> Ref<'_, Peers> {
        self.peers.borrow()
    }

    pub fn is_reading(&self) -> bool {
        self.is_reading.get()
    }

    pub fn set_reading(&self, is_reading: bool) {
        self.is_reading.set(is_reading);
    }

    pub fn request_heartbeat(&self) {
        self.heartbeat_due.notify_one();
    }

    pub fn on_read(&self, position: u64, bytes: u64) {
        self.position.set(position);
        let before = self.read_bytes.replace(self.read_bytes.get() + bytes);
        if before % REPORT_BYTES + bytes >= REPORT_BYTES {
            self.request_heartbeat();
        }
    }

    pub fn on_stored(&self, position: u64, bytes: usize) {
        self.peers.borrow_mut().on_stored(position, bytes);
    }
}

pub async fn beat(link: &LinkContext) {
    loop {
        _ = timeout(HEARTBEAT_INTERVAL, link.presence.heartbeat_due.notified()).await;
        let heartbeat = Heartbeat {
            member: member(link),
            latest_segment: link.send_queue.backlog().latest_receipt(),
            position: link.presence.position.get(),
            read_bytes: link.presence.read_bytes.get(),
            has_caught_up: snapshots::has_caught_up(link),
            subscription_bytes: link.server.subscriptions.bytes() as u64,
            membership: link.view.read(View::membership),
            wanted_snapshots: link.view.read(View::wanted_snapshots),
        };
        link.status().announced = Some(heartbeat.member.clone());
        link.send_control(None, PeerControl::Heartbeat(heartbeat), None);
        let silent = link.presence.peers().silent(link.now());
        for peer in silent {
            remove_peer(link, peer, "has fallen silent");
        }
        health::update_status(link);
        link.status().peer_subscription_bytes = link.presence.peers().subscription_bytes();
        link.wake();
    }
}

/// Unless told otherwise, clients are sent to the address from which this node reaches NATS.
fn member(link: &LinkContext) -> Member {
    let config = link.server.config();
    let seen_as = link.client.server_info().client_ip.parse::<IpAddr>().ok();
    let bound = || config.bind.iter().filter_map(|bind| bind.ip());
    let reachable = seen_as.filter(|&seen| bound().any(|ip| ip == seen || ip.is_unspecified()));
    let ip = reachable.or(bound().min_by_key(IpAddr::is_loopback));
    let host = ip.map(|ip| ip.to_string()).unwrap_or_default();
    link.server.member(host)
}

fn remove_peer(link: &LinkContext, peer: NodeId, reason: &str) {
    if link.presence.peers.borrow_mut().remove(peer) {
        tracing::info!("node {peer} {reason}");
        health::update_status(link);
        link.wake();
    }
}

/// Writes the queued control messages, and acts on those that arrive.
pub async fn exchange(link: Rc<LinkContext>, mut outgoing: mpsc::Receiver<QueuedControl>) {
    let write = async {
        while let Some((subject, message, _guard)) = outgoing.recv().await {
            for fragment in message.fragments(link.server.run_id, link.client.max_payload()) {
                if let Err(error) = link.client.publish(subject.clone(), fragment).await {
                    link.warn(format_args!("cannot write to the other nodes: {error}"));
                }
            }
        }
    };
    let own = Some(link.server.run_id);
    listen(&link, None).or(listen(&link, own)).or(write).await;
}

async fn listen(link: &Rc<LinkContext>, to: Option<NodeId>) {
    let subscribed = link.client.subscribe(link.control_subject(to)).await;
    let mut fragments = subscribed.expect("the client never closes");
    let mut assembler = Assembler::default();
    while let Some(fragment) = fragments.next().await {
        match assembler.accept(&fragment.payload) {
            // What we wrote to a connection that has since broken can come back on the new one.
            Ok(Some((from, message))) if from != link.server.run_id => handle(link, from, message),
            Ok(_) => {}
            Err(error) => link.warn(error),
        }
        assembler.retain(|sender| link.presence.peers().contains(sender));
    }
}

fn handle(link: &Rc<LinkContext>, sender: NodeId, message: PeerControl) {
    match message {
        PeerControl::Heartbeat(heartbeat) => {
            let Member { host, port, .. } = heartbeat.member.clone();
            if heartbeat.wanted_snapshots.contains(&link.server.run_id) {
                link.snapshots.request();
            }
            view::update(link, |view| view.on_heartbeat(&heartbeat, link.now()));
            let mut peers = link.presence.peers.borrow_mut();
            if peers.on_heartbeat(heartbeat, link.now()) {
                let host = host.escape_debug();
                tracing::info!("node {sender} has joined, at {host}:{port}");
                // The new peer may not know this node yet.
                link.presence.request_heartbeat();
            }
            link.wake();
        }
        PeerControl::Goodbye => {
            view::update(link, |view| view.remove(sender));
            remove_peer(link, sender, "has left");
        }
        PeerControl::Query(number, query) => {
            spawn_local(queries::answer(Rc::clone(link), sender, number, query));
        }
        PeerControl::Answer(number, result) => queries::on_answer(link, number, sender, result),
    }
}
