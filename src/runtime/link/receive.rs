//! From JetStream to the gate, and what happens when something is missing.

use std::convert::Infallible;
use std::time::Duration;

use tokio::task::yield_now;
use tokio::time::sleep;

use super::node::Node;
use super::stream::{self, Event, Reader, Start, Stop, Stored};
use crate::catalog::Clearance;
use crate::cluster::{Bookmark, Gap, Origins, Parcel, REPORT_BYTES, Unreadable};
use crate::counters::Eviction;
use crate::pipeline::{CloseRequest, CoreView};

const RETRY_WAIT: Duration = Duration::from_millis(100);
const AUDIT_INTERVAL: Duration = Duration::from_millis(400);
/// Keeps a lasting cause, such as a node of another version, from spinning us.
const GAP_INTERVAL: Duration = Duration::from_secs(1);

/// A stretch of time in which this node's subscribers have missed nothing.
struct Spell {
    began_at: Duration,
    /// The stream's description, once it has been seen.
    stream: Option<Option<String>>,
    bookmark: Option<Bookmark>,
    origins: Origins,
    audited_at: Duration,
}

pub async fn run(node: &Node) {
    let mut began_at = Duration::ZERO;
    loop {
        let mut spell = Spell {
            began_at,
            stream: None,
            bookmark: None,
            origins: Origins::default(),
            audited_at: began_at,
        };
        let gap = spell.until_gap(node).await;
        node.status().gaps += 1;
        if gap == Gap::NewStream {
            node.backlog.borrow_mut().on_new_stream();
        }
        // Whoever subscribes after the eviction gets all that is stored from here on.
        began_at = node.now();
        let subscribers: usize = node.survey(evict_subscribers).await.iter().sum();
        tracing::error!(
            subscribers,
            "disconnecting all subscribers, because messages are missing: {gap}"
        );
        sleep((spell.began_at + GAP_INTERVAL).saturating_sub(began_at)).await;
    }
}

fn complain(node: &Node, cause: Stop) {
    node.complain(format_args!("cannot read the stream in NATS: {cause}"));
}

fn evict_subscribers(core: CoreView) -> usize {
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

impl Spell {
    async fn until_gap(&mut self, node: &Node) -> Gap {
        loop {
            node.until(|| node.is_connected()).await;
            let Err(stop) = self.read(node).await;
            node.is_reading.set(false);
            match stop {
                Stop::Gap(gap) if self.look_again(&gap) => {
                    node.complain(format_args!("reading the stream again, because {gap}"))
                }
                Stop::Gap(gap) => return gap,
                Stop::Interrupted(_) => complain(node, stop),
            }
            sleep(RETRY_WAIT).await;
        }
    }

    fn look_again(&mut self, gap: &Gap) -> bool {
        let bookmark = self.bookmark.as_mut();
        bookmark.is_some_and(|bookmark| bookmark.look_again(gap))
    }

    async fn read(&mut self, node: &Node) -> Result<Infallible, Stop> {
        let stream = stream::find(node).await?;
        let description = &stream.cached_info().config.description;
        if self.stream.get_or_insert_with(|| description.clone()) != description {
            return Err(Gap::NewStream.into());
        }
        let start = self
            .bookmark
            .as_ref()
            .map_or(Start::Since(self.began_at), Start::At);
        let mut reader = Reader::open(node, stream, start).await?;
        if let Some(place) = reader.joins_after {
            self.bookmark = Some(Bookmark::after(place));
            node.position.set(place.position);
        }
        node.is_reading.set(true);
        node.is_heartbeat_due.set(true);
        node.wake();
        loop {
            let event = reader.next().await?;
            node.is_reading.set(!matches!(event, Event::Silence(_)));
            match event {
                Event::Parcel(stored) => self.take(node, stored).await?,
                Event::Lull => node.status().unread_parcels = 0,
                Event::Silence(cause) => complain(node, cause),
            }
            if node.now() - self.audited_at > AUDIT_INTERVAL {
                self.audit(node)?;
            }
        }
    }

    async fn take(&mut self, node: &Node, stored: Stored) -> Result<(), Gap> {
        let Stored {
            place,
            unread,
            payload,
        } = stored;
        node.status().unread_parcels = unread;
        let bookmark = self.bookmark.get_or_insert_with(|| Bookmark::before(place));
        bookmark.reach(place)?;
        node.position.set(place.position);
        if !bookmark.is_since_joining(place.position) {
            return Ok(());
        }
        let parcel = Parcel::decode(&payload)?;
        let (origin, bytes) = (parcel.origin, parcel.frames.len() as u64);
        if origin != node.server.run_id
            && let Some(mut frames) = self.origins.accept(parcel, bookmark, node.now())?
        {
            node.status().received_bytes += bytes;
            let published_bytes = publish(node, &mut frames).await?;
            if published_bytes > 0 {
                frames = frames[published_bytes..].to_vec();
            }
            self.origins.put_back(origin, frames);
        }
        let before = node.read_bytes.replace(node.read_bytes.get() + bytes);
        if before % REPORT_BYTES + bytes >= REPORT_BYTES {
            node.is_heartbeat_due.set(true);
            node.wake();
        }
        // Our own parcels must not wait for a flood of others'.
        yield_now().await;
        Ok(())
    }

    fn audit(&mut self, node: &Node) -> Result<(), Gap> {
        self.audited_at = node.now();
        self.origins.free_stale_frames(self.audited_at);
        let Some(bookmark) = &self.bookmark else {
            return Ok(());
        };
        let peers = node.peers.borrow();
        peers.heartbeats().try_for_each(|peer| {
            self.origins
                .verify(peer.member.id, peer.latest_parcel, bookmark)
        })
    }
}

/// Publishes all the whole frames, and returns their length.
async fn publish(node: &Node, frames: &mut [u8]) -> Result<usize, Unreadable> {
    let mut start = 0;
    while start < frames.len() {
        node.until(|| node.gate.borrow().has_credit(Clearance::Publishes))
            .await;
        let _no_moves = node.server.lock_out_link();
        match node
            .gate
            .borrow_mut()
            .publish(&mut frames[start..], node.now())
        {
            Ok(0) => break,
            Ok(length) => start += length,
            Err(_) => return Err(Unreadable::Malformed),
        }
    }
    Ok(start)
}
