//! From the gate to JetStream.
//!
//! One parcel is on its way at a time, so a retry can never be overtaken. What is published
//! meanwhile makes the next one, and so parcels grow with the load.

use std::rc::Rc;
use std::time::Duration;

use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::{self, Context};
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};

use super::node::{Node, STORE_PATIENCE};
use crate::cluster::{MAX_PARCEL_BYTES, Parcel};

/// For the waits that end with time alone.
const RECHECK: Duration = Duration::from_millis(100);
const MAX_ACK_WAIT: Duration = Duration::from_secs(4);
const LEAST_PARCEL_BYTES: usize = 16 << 10;

/// Empties the gate's ring whatever NATS does: the answers to our surveys come the same way.
pub async fn collect(node: Rc<Node>) {
    loop {
        let arrival = node.until(|| node.gate.borrow().has_batches_waiting());
        if node.backlog.borrow().bytes() == 0 {
            arrival.await;
        } else {
            _ = timeout(RECHECK, arrival).await;
        }
        take_outgoing(&node);
        node.wake();
        yield_now().await;
    }
}

fn take_outgoing(node: &Node) {
    let (gate, mut backlog) = (node.gate.borrow(), node.backlog.borrow_mut());
    let limit_bytes = (!node.can_send()).then(|| node.server.config().cluster.buffer_bytes);
    let mut dropped_bytes = limit_bytes.map_or(0, |limit| backlog.ride_out(limit));

    for batch in gate.take_outgoing() {
        backlog.push(batch.credit(), |frames| {
            batch.runs().for_each(|run| frames.extend_from_slice(run))
        });
        dropped_bytes += limit_bytes.map_or(0, |limit| backlog.ride_out(limit));
    }
    if dropped_bytes > 0 {
        node.status().dropped_bytes += dropped_bytes as u64;
        node.complain(
            "the link is down and nats-buffer is full: dropping the messages for other nodes, \
             which will disconnect their subscribers when it is back",
        );
    }
}

pub async fn run(node: Rc<Node>) {
    let mut jetstream = jetstream::new(node.client.clone());
    let mut most_bytes = LEAST_PARCEL_BYTES;
    loop {
        node.until(|| node.backlog.borrow().has_parcel() && node.is_connected())
            .await;
        let may_send = || !node.peers.borrow().must_wait(node.now());
        while timeout(RECHECK, node.until(may_send)).await.is_err() {}

        let capacity = Parcel::capacity(node.client.max_payload());
        let parcel = node.backlog.borrow_mut().cut(most_bytes.min(capacity));
        let started = node.now();
        node.sending_since.set(Some(started));
        match store(&node, &mut jetstream, &parcel).await {
            Some(position) => {
                node.status().sent_bytes += parcel.frames.len() as u64;
                node.peers
                    .borrow_mut()
                    .on_stored(position, parcel.frames.len());
                node.backlog.borrow_mut().on_stored(position);
            }
            None => node.status().dropped_bytes += node.backlog.borrow_mut().give_up() as u64,
        }
        node.sending_since.set(None);
        node.wake();
        most_bytes = next_size(most_bytes, parcel.frames.len(), node.now() - started);
    }
}

/// On a narrow link a large parcel would take so long that the link passed for down.
fn next_size(most_bytes: usize, sent_bytes: usize, took: Duration) -> usize {
    let bytes = if took > STORE_PATIENCE / 2 {
        most_bytes / 2
    } else if took < STORE_PATIENCE / 4 {
        most_bytes.max(2 * sent_bytes)
    } else {
        most_bytes
    };
    bytes.clamp(LEAST_PARCEL_BYTES, MAX_PARCEL_BYTES)
}

/// Tries until the parcel has a position in the stream, unless it never can.
///
/// It has no `Nats-Msg-Id`, since the readers drop duplicates by number. In NATS 2.9.10 a deposed
/// leader can keep a parcel that its peers never got. It would then skip the retry that they
/// store, and its positions would differ from theirs for good.
async fn store(node: &Node, jetstream: &mut Context, parcel: &Parcel) -> Option<u64> {
    let (subject, payload) = (node.subject("parcels"), parcel.encode());
    let mut ack_wait = STORE_PATIENCE;
    loop {
        // The library would queue each try, and send them all when it is connected again.
        node.until(|| node.is_connected()).await;
        jetstream.set_timeout(ack_wait);
        let stored = async {
            jetstream
                .publish(subject.clone(), payload.clone())
                .await?
                .await
        };
        let error = match stored.await {
            Ok(ack) => return Some(ack.sequence),
            Err(error) => error,
        };
        node.complain(format_args!("cannot store messages in NATS: {error}"));
        match error.kind() {
            // Only when the server that we have moved to takes less than the one before.
            PublishErrorKind::MaxPayloadExceeded => return None,
            PublishErrorKind::TimedOut => ack_wait = MAX_ACK_WAIT.min(2 * ack_wait),
            _ => {}
        }
        sleep(RECHECK).await;
    }
}

pub fn is_flushed(node: &Node) -> bool {
    take_outgoing(node);
    node.wake();
    !node.backlog.borrow().has_parcel() && node.sending_since.get().is_none()
}
