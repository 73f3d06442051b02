//! Takes this node's publishes from the cluster endpoint, and stores them in JetStream.
//!
//! One segment is on its way at a time, so a retry can never be overtaken. What is published
//! meanwhile makes the next one, and so segments grow with the load, and publishers who wait for
//! their replies share a round trip. The watermark tells the cores which replies may go out.

use std::cell::{Cell, Ref, RefCell, RefMut};
use std::error::Error;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::context::{PublishError, PublishErrorKind};
use async_nats::jetstream::{self, Context, ErrorCode};
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};

use super::context::LinkContext;
use super::{setup, snapshots};
use crate::cluster::protocol::{Backlog, MAX_SEGMENT_BYTES, Segment};
use crate::pipeline::CreditPermit;

/// A segment that takes longer than this to be stored means that the link is down, not slow.
const STORE_TIMEOUT: Duration = Duration::from_secs(1);
/// How often to check a condition that time alone can change.
const RECHECK: Duration = Duration::from_millis(100);
const MAX_ACK_WAIT: Duration = Duration::from_secs(4);
const LEAST_SEGMENT_BYTES: usize = 16 << 10;
/// How long the next segment waits for the publishers whom a large one has let go on.
const GATHER_TIME: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct SendQueue {
    backlog: RefCell<Backlog>,
    /// When the segment that is on its way was first sent.
    sending_since: Cell<Option<Duration>>,
    /// When the link went down, unless it has since stored a segment or had none to store.
    down_since: Cell<Option<Duration>>,
    /// How many publishes have come since the watermark last moved.
    new_publishes: Cell<u64>,
    /// The bridge cannot be sent errors. While publishes are refused, it is kept without credit.
    bridge_permits: RefCell<Vec<Arc<CreditPermit>>>,
}

impl SendQueue {
    pub fn backlog(&self) -> Ref<'_, Backlog> {
        self.backlog.borrow()
    }

    pub fn backlog_mut(&self) -> RefMut<'_, Backlog> {
        self.backlog.borrow_mut()
    }

    pub fn on_new_stream(&self) {
        self.backlog_mut().on_new_stream();
    }

    fn is_empty(&self) -> bool {
        !self.backlog().has_segment() && self.sending_since.get().is_none()
    }
}

pub fn can_send(link: &LinkContext) -> bool {
    let since = link.send_queue.sending_since.get();
    has_stream(link) && since.is_none_or(|since| link.now() - since <= STORE_TIMEOUT)
}

fn has_stream(link: &LinkContext) -> bool {
    link.is_connected() && link.stream.can_hold_segments()
}

/// Empties the endpoint's ring whatever NATS does, since queries on all cores return through it.
pub async fn collect(link: Rc<LinkContext>) {
    let queue = &link.send_queue;
    let has_batches = || link.endpoint().has_batches_waiting();
    let is_idle = || queue.is_empty() && queue.down_since.get().is_none() && link.is_connected();
    loop {
        if is_idle() {
            link.until(|| has_batches() || !is_idle()).await;
        } else {
            _ = timeout(RECHECK, link.until(has_batches)).await;
        }
        take_outgoing(&link);
        review_refusal(&link);
        yield_now().await;
    }
}

fn take_outgoing(link: &LinkContext) {
    let mut backlog = link.send_queue.backlog_mut();
    let limit_bytes = (!can_send(link)).then(|| drop_limit_bytes(link));
    let mut dropped_bytes = limit_bytes.map_or(0, |limit| backlog.on_link_down(limit));
    for batch in link.endpoint().take_outgoing() {
        if link.shared().take_loss() {
            backlog.announce_loss();
        }
        snapshots::append_records(link, &batch, &mut backlog);
        if batch.runs().next().is_none() {
            continue;
        }
        backlog.push(batch.credit(), batch.runs());
        backlog.end_batch(batch.ticket());
        (link.send_queue.new_publishes).update(|count| count + batch.publishes());
        if batch.is_bridged() && link.server.watermark.is_refusing() {
            link.send_queue
                .bridge_permits
                .borrow_mut()
                .push(batch.credit());
        }
        dropped_bytes += limit_bytes.map_or(0, |limit| backlog.on_link_down(limit));
    }
    if dropped_bytes > 0 {
        link.status().dropped_bytes += dropped_bytes as u64;
        link.warn(
            "the link is down and nats-buffer is full: dropping the messages for other nodes, \
             which will disconnect their subscribers when it is back",
        );
    }
    link.wake();
}

/// A node that refuses publishes when its buffer is full has no need to drop any.
fn drop_limit_bytes(link: &LinkContext) -> usize {
    let config = link.server.config();
    match config.holds_replies() {
        true => usize::MAX,
        false => config.cluster.buffer_bytes,
    }
}

/// Has the cores refuse publishes once the link has been down for `nats-timeout`, until it is back,
/// and once an outage has filled `nats-buffer`, until that has room.
fn review_refusal(link: &LinkContext) {
    let (queue, watermark) = (&link.send_queue, &link.server.watermark);
    if !can_send(link) {
        let since = queue.down_since.get().or(queue.sending_since.get());
        queue.down_since.set(since.or(Some(link.now())));
    } else if queue.is_empty() {
        queue.down_since.set(None);
    }
    let (down_since, was_refusing) = (queue.down_since.get(), watermark.is_refusing());
    if down_since.is_none() && !was_refusing {
        return;
    }
    let config = link.server.config();
    let is_overdue = down_since.is_some_and(|since| link.now() - since >= config.cluster.timeout);
    let is_full = queue.backlog().bytes() >= config.cluster.buffer_bytes;
    let is_refusing = config.holds_replies() && (is_overdue || is_full);
    watermark.set_refusing(is_refusing);
    match (was_refusing, is_refusing) {
        (false, true) if is_full => link.warn("refusing publishes: nats-buffer is full"),
        (false, true) => link.warn("refusing publishes: the link has been down for nats-timeout"),
        (true, false) => {
            queue.bridge_permits.take();
            tracing::info!("taking publishes again");
        }
        _ => {}
    }
}

pub async fn run(link: Rc<LinkContext>) {
    let (queue, mut most_bytes) = (&link.send_queue, LEAST_SEGMENT_BYTES);
    let mut jetstream = setup::context(&link);
    loop {
        link.until(|| queue.backlog().has_segment() && has_stream(&link))
            .await;
        let may_send = || !link.presence.peers().must_wait(link.now());
        while timeout(RECHECK, link.until(may_send)).await.is_err() {}

        let size = most_bytes.min(Segment::capacity(setup::max_message_bytes(&link)));
        let segment = queue.backlog_mut().cut(link.server.run_id, size);
        let (started, bytes) = (link.now(), segment.frames.len());
        queue.sending_since.set(Some(started));
        let outcome = store(&link, &mut jetstream, &segment).await;
        queue.sending_since.set(None);
        let first_waiting = queue.backlog().watermark();
        match outcome {
            Outcome::Stored(position) => on_stored(&link, position, bytes),
            // Under a limit that no segment fits, this loop would otherwise never wait.
            Outcome::TooLarge if queue.backlog_mut().put_back(&segment) => sleep(RECHECK).await,
            Outcome::TooLarge | Outcome::TooLargeAndInDoubt => {
                link.status().dropped_bytes += queue.backlog_mut().give_up() as u64;
                link.server.watermark.lose(queue.backlog().watermark());
            }
        }
        link.wake();
        most_bytes = next_size(most_bytes, bytes, link.now() - started);
        let has_answered = queue.backlog().watermark() > first_waiting;
        // A client that waits for each reply, and is alone, leaves nothing to gather.
        let is_shared = has_answered && queue.new_publishes.take() > 1;
        if is_shared && bytes >= LEAST_SEGMENT_BYTES && link.server.config().holds_replies() {
            gather(&link, bytes, size).await;
        }
    }
}

fn on_stored(link: &LinkContext, position: u64, bytes: usize) {
    let queue = &link.send_queue;
    {
        let mut status = link.status();
        status.sent_bytes += bytes as u64;
        status.stored_at = link.now();
    }
    link.presence.on_stored(position, bytes);
    queue.backlog_mut().on_stored(position);
    queue.down_since.set(None);
    // Whoever gets a count must not have the next publish refused for the same outage.
    review_refusal(link);
    link.server.watermark.settle(queue.backlog().watermark());
}

/// Pipelining publishers send about as much again as has just been answered. If what waits went
/// without that, the two parts would take turns for ever, and each would cost a round trip.
async fn gather(link: &LinkContext, answered_bytes: usize, most_bytes: usize) {
    let waiting_bytes = || link.send_queue.backlog().bytes();
    let wanted_bytes = most_bytes.min(waiting_bytes() + answered_bytes / 8 * 7);
    _ = timeout(GATHER_TIME, link.until(|| waiting_bytes() >= wanted_bytes)).await;
}

/// On a narrow link a large segment would take so long that the link passed for down.
fn next_size(most_bytes: usize, sent_bytes: usize, took: Duration) -> usize {
    let bytes = match took {
        _ if took > STORE_TIMEOUT / 2 => most_bytes / 2,
        _ if took < STORE_TIMEOUT / 4 => most_bytes.max(2 * sent_bytes),
        _ => most_bytes,
    };
    bytes.clamp(LEAST_SEGMENT_BYTES, MAX_SEGMENT_BYTES)
}

/// What has become of a segment. It is too large only if a limit has been lowered since its cut.
enum Outcome {
    Stored(u64),
    TooLarge,
    /// An earlier try may have been stored, so no other segment can take its number.
    TooLargeAndInDoubt,
}

/// Tries until the segment has a position in the stream, unless it never can.
///
/// A segment has no `Nats-Msg-Id`, as readers drop duplicates by number. In NATS 2.9.10 a deposed
/// leader can keep a segment that its peers never got. It would then skip the retry that they
/// store, and its positions would differ from theirs for good.
async fn store(link: &LinkContext, jetstream: &mut Context, segment: &Segment) -> Outcome {
    let (subject, payload) = (link.segment_subject(), segment.encode());
    let (mut ack_wait, mut is_in_doubt) = (STORE_TIMEOUT, false);
    loop {
        // The library would queue each try, and send them all when it is connected again.
        link.until(|| has_stream(link)).await;
        if payload.len() > setup::max_message_bytes(link) {
            return match is_in_doubt {
                true => Outcome::TooLargeAndInDoubt,
                false => Outcome::TooLarge,
            };
        }
        jetstream.set_timeout(ack_wait);
        let sent = jetstream.publish(subject.clone(), payload.clone());
        match async { sent.await?.await }.await {
            Ok(ack) if setup::is_own(link, &ack) => return Outcome::Stored(ack.sequence),
            Ok(_) => setup::check_again(link).await,
            Err(error) => {
                link.warn(format_args!("cannot store messages in NATS: {error}"));
                if is_refused_for_size(&error) {
                    setup::check_again(link).await;
                } else {
                    is_in_doubt = true;
                }
                if error.kind() == PublishErrorKind::TimedOut {
                    ack_wait = MAX_ACK_WAIT.min(2 * ack_wait);
                }
            }
        }
        sleep(RECHECK).await;
    }
}

fn is_refused_for_size(error: &PublishError) -> bool {
    let answer = error.source().and_then(|it| it.downcast_ref());
    answer.map(jetstream::Error::error_code) == Some(ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM)
}

pub fn is_flushed(link: &LinkContext) -> bool {
    take_outgoing(link);
    link.send_queue.backlog().is_flushed()
}
