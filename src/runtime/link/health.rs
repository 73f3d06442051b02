//! Decides whether the link is up, and posts its figures.
//!
//! Probes go to the stream beside the segments, and have no numbers. So a probe that NATS loses is
//! no gap, and one never waits for the backlog or for a slow peer.

use std::cell::RefCell;
use std::time::Duration;

use async_nats::jetstream::context::PublishErrorKind;
use futures_lite::FutureExt;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::context::LinkContext;
use super::{send, setup};
use crate::cluster::protocol::Probes;

const PROBE_INTERVAL: Duration = Duration::from_secs(2);
const PROBE_RETRY_WAIT: Duration = Duration::from_millis(200);
/// How often to check for a change that wakes no task, such as the passing of time.
const RECHECK: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Health {
    probes: RefCell<Probes>,
    reading_began: Notify,
}

impl Health {
    /// Each reading must prove itself: NATS can grant a consumer and then deliver nothing.
    pub fn on_new_reading(&self) {
        self.probes.take();
        self.reading_began.notify_one();
    }
}

pub fn on_read(link: &LinkContext, position: u64) {
    let (mut probes, now) = (link.health.probes.borrow_mut(), link.now());
    let was_proven = probes.is_proven(now);
    probes.on_read(position, now);
    if probes.is_proven(now) != was_proven {
        link.wake();
    }
}

pub fn is_up(link: &LinkContext) -> bool {
    send::can_send(link)
        && link.presence.is_reading()
        && link.health.probes.borrow().is_proven(link.now())
}

/// Probes the stream, and posts each change of state as it happens.
pub async fn run(link: &LinkContext) {
    let probe = async {
        loop {
            link.health.reading_began.notified().or(probe(link)).await;
        }
    };
    let post = async {
        loop {
            let was_up = link.status().is_up;
            _ = timeout(RECHECK, link.until(|| is_up(link) != was_up)).await;
            post_state(link);
        }
    };
    probe.or(post).await
}

/// Stores one probe, and waits until the next is due.
async fn probe(link: &LinkContext) {
    let is_ready = || link.is_connected() && link.presence.is_reading();
    while timeout(RECHECK, link.until(is_ready)).await.is_err() {}
    let mut wait = PROBE_RETRY_WAIT;
    match setup::store_probe(link).await {
        Ok(ack) if setup::is_own(link, &ack) => {
            let mut probes = link.health.probes.borrow_mut();
            probes.on_stored(ack.sequence, link.now());
            wait = PROBE_INTERVAL;
        }
        Ok(_) => link.health.probes.borrow_mut().on_refused(),
        Err(error) => {
            link.warn(format_args!("cannot store messages in NATS: {error}"));
            // A timeout may only mean that the probe was behind a large segment.
            if error.kind() != PublishErrorKind::TimedOut {
                link.health.probes.borrow_mut().on_refused();
            }
        }
    }
    link.wake();
    sleep(wait).await;
    // The cause may be an edit of the stream, which a busy reader does not look for.
    if link.is_connected() && !is_up(link) {
        setup::check_again(link).await;
    }
}

fn post_state(link: &LinkContext) {
    let is_up = is_up(link);
    if std::mem::replace(&mut link.status().is_up, is_up) == is_up {
        return;
    } else if is_up {
        tracing::info!("the link to NATS is up");
    } else {
        tracing::warn!("the link to NATS is down");
    }
    link.wake();
}

pub fn update_status(link: &LinkContext) {
    let (peers, mut status) = (link.presence.peers(), link.status());
    status.peers = peers.heartbeats().map(|peer| peer.member.clone()).collect();
    status.unsent_bytes = link.send_queue.backlog().bytes() as u64;
}
