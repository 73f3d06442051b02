//! Heartbeats, and the sending and receiving of all notes.

use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use async_nats::Subject;
use futures_lite::{FutureExt, StreamExt};
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::node::{Node, Notes};
use super::queries;
use crate::cluster::{Assembler, Heartbeat, Member, NodeId, Note};

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);

pub async fn beat(node: &Node) {
    loop {
        _ = timeout(
            HEARTBEAT_INTERVAL,
            node.until(|| node.is_heartbeat_due.get()),
        )
        .await;
        node.is_heartbeat_due.set(false);
        node.tell_all(Note::Heartbeat(Heartbeat {
            member: member(node),
            latest_parcel: node.backlog.borrow().latest_receipt(),
            position: node.position.get(),
            read_bytes: node.read_bytes.get(),
        }));
        let silent = node.peers.borrow().silent(node.now());
        silent
            .into_iter()
            .for_each(|peer| part_with(node, peer, "has fallen silent"));
        update_status(node);
    }
}

/// Unless told otherwise, clients are sent to the address from which this node reaches NATS.
fn member(node: &Node) -> Member {
    let config = node.server.config();
    let seen_as = node.client.server_info().client_ip.parse::<IpAddr>().ok();
    let bound = || config.bind.iter().map(|bind| bind.ip);
    let reachable = seen_as.filter(|&seen| bound().any(|ip| ip == seen || ip.is_unspecified()));
    let ip = reachable.or(bound().min_by_key(IpAddr::is_loopback));
    node.server
        .member(ip.map(|ip| ip.to_string()).unwrap_or_default())
}

fn update_status(node: &Node) {
    let (is_up, mut status) = (node.can_send() && node.is_reading.get(), node.status());
    match (std::mem::replace(&mut status.is_up, is_up), is_up) {
        (false, true) => tracing::info!("the link to NATS is up"),
        (true, false) => tracing::warn!("the link to NATS is down"),
        _ => {}
    }
    status.peers = node
        .peers
        .borrow()
        .heartbeats()
        .map(|peer| peer.member.clone())
        .collect();
    status.unsent_bytes = node.backlog.borrow().bytes() as u64;
}

fn part_with(node: &Node, peer: NodeId, reason: &str) {
    if node.peers.borrow_mut().remove(peer).is_some() {
        tracing::info!("node {peer} {reason}");
        update_status(node);
        node.wake();
    }
}

pub async fn exchange_notes(node: Rc<Node>, mut notes: Notes) {
    let own = node.subject(format_args!("notes.{}", node.server.run_id));
    let speak = async {
        while let Some((subject, note, _turn)) = notes.recv().await {
            for part in note.parts(node.server.run_id, node.client.max_payload()) {
                if let Err(error) = node.client.publish(subject.clone(), part).await {
                    node.complain(format_args!("cannot write to the other nodes: {error}"));
                }
            }
        }
    };
    listen(&node, node.subject("notes"))
        .or(listen(&node, own))
        .or(speak)
        .await;
}

async fn listen(node: &Rc<Node>, subject: Subject) {
    let mut messages = node
        .client
        .subscribe(subject)
        .await
        .expect("the client never closes");
    let mut assembler = Assembler::default();
    while let Some(message) = messages.next().await {
        match assembler.accept(&message.payload) {
            // What we wrote to a connection that has since broken can come back on the new one.
            Ok(Some((sender, note))) if sender != node.server.run_id => on_note(node, sender, note),
            Ok(_) => {}
            Err(error) => node.complain(error),
        }
        assembler.retain(|sender| node.peers.borrow().contains(sender));
    }
}

fn on_note(node: &Rc<Node>, sender: NodeId, note: Note) {
    match note {
        Note::Heartbeat(heartbeat) => {
            let Member { host, port, .. } = heartbeat.member.clone();
            if node.peers.borrow_mut().on_heartbeat(heartbeat, node.now()) {
                tracing::info!(
                    "node {sender} has joined, at {}:{port}",
                    host.escape_debug()
                );
                // It may not know us yet.
                node.is_heartbeat_due.set(true);
            }
            node.wake();
        }
        Note::Goodbye => part_with(node, sender, "has left"),
        Note::Query(number, query) => {
            _ = spawn_local(queries::answer(Rc::clone(node), sender, number, query))
        }
        Note::Answer(number, findings) => {
            if let Some(answers) = node.inquiries.borrow().get(&number) {
                _ = answers.send((sender, findings));
            }
        }
    }
}
