//! Decides whether the link is up, and posts its figures.

use super::context::LinkContext;
use super::send;

pub fn update_status(link: &LinkContext) {
    let is_up = send::can_send(link) && link.presence.is_reading();
    let (peers, mut status) = (link.presence.peers(), link.status());
    match (std::mem::replace(&mut status.is_up, is_up), is_up) {
        (false, true) => tracing::info!("the link to NATS is up"),
        (true, false) => tracing::warn!("the link to NATS is down"),
        _ => {}
    }
    status.peers = peers.heartbeats().map(|peer| peer.member.clone()).collect();
    status.unsent_bytes = link.send_queue.backlog().bytes() as u64;
}
