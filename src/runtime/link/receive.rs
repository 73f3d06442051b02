//! Publishes the other nodes' segments through the cluster endpoint, and acts on a gap.

use std::convert::Infallible;
use std::time::Duration;

use tokio::task::yield_now;
use tokio::time::sleep;

use super::context::LinkContext;
use super::stream::{ReadError, ReadEvent, ReadResult, StreamReader};
use super::{row, setup, view};
use crate::cluster::evict_subscribers;
use crate::cluster::protocol::{Gap, Origins, Segment, StoredAt, StreamCursor, View};

const RETRY_WAIT: Duration = Duration::from_millis(100);
const AUDIT_INTERVAL: Duration = Duration::from_millis(400);
/// The least time between gaps, whose cause may last: a node of another version, for one.
const GAP_INTERVAL: Duration = Duration::from_secs(1);

/// A stretch of time in which this node's subscribers have missed nothing.
#[derive(Default)]
struct Epoch {
    began_at: Duration,
    cursor: Option<StreamCursor>,
    origins: Origins,
    audited_at: Duration,
}

pub async fn run(link: &LinkContext) {
    let mut epoch = Epoch::default();
    loop {
        let gap = epoch.until_gap(link).await;
        view::update(link, View::on_gap);
        link.status().gaps += 1;
        // Whoever subscribes after the eviction gets all that is stored from here on.
        let (ended, now) = (std::mem::take(&mut epoch), link.now());
        let wait = (ended.began_at + GAP_INTERVAL).saturating_sub(now);
        (epoch.began_at, epoch.audited_at) = (now, now);
        if gap == Gap::NewStream {
            link.send_queue.on_new_stream();
            epoch.origins = ended.origins.for_new_stream();
        }
        let subscribers: usize = link.query_all_cores(evict_subscribers).await.iter().sum();
        tracing::error!(
            subscribers,
            "disconnecting all subscribers, because messages are missing: {gap}"
        );
        sleep(wait).await;
    }
}

impl Epoch {
    async fn until_gap(&mut self, link: &LinkContext) -> Gap {
        loop {
            link.until(|| link.is_connected()).await;
            let Err(error) = self.read(link).await;
            link.presence.set_reading(false);
            match error {
                ReadError::Gap(gap) if self.cursor.as_mut().is_some_and(|at| at.retry(&gap)) => {
                    link.warn(format_args!("reading the stream again, because {gap}"))
                }
                ReadError::Gap(gap) => return gap,
                ReadError::Interrupted(_) => link.warn(error),
            }
            sleep(RETRY_WAIT).await;
        }
    }

    async fn read(&mut self, link: &LinkContext) -> ReadResult<Infallible> {
        let stream = setup::find(link).await?;
        let mut reader = StreamReader::open(link, stream, &mut self.cursor, self.began_at).await?;
        let position = self.cursor.as_ref().map(StreamCursor::position);
        position.inspect(|&position| link.presence.on_read(position, 0));
        link.presence.set_reading(true);
        link.presence.request_heartbeat();
        link.wake();
        loop {
            let event = reader.next().await?;
            let is_answering = !matches!(event, ReadEvent::NoAnswer(_));
            link.presence.set_reading(is_answering);
            match event {
                ReadEvent::Segment(at, payload) => self.take(link, at, &payload).await?,
                ReadEvent::Skipped(at) => _ = reach(&mut self.cursor, link, at)?,
                ReadEvent::Idle => link.status().unread_segments = 0,
                ReadEvent::NoAnswer(error) => link.warn(error),
            }
            if let Some(cursor) = self.cursor.as_ref().filter(|_| is_answering) {
                view::on_contact(link, cursor);
            }
            if link.now() - self.audited_at > AUDIT_INTERVAL {
                self.audit(link)?;
            }
        }
    }

    async fn take(&mut self, link: &LinkContext, at: StoredAt, payload: &[u8]) -> Result<(), Gap> {
        let cursor = reach(&mut self.cursor, link, at)?;
        if !cursor.is_since_joining(cursor.position()) {
            return Ok(());
        }
        let segment = Segment::decode(payload)?;
        let (origin, bytes) = (segment.origin, segment.frames.len() as u64);
        if origin != link.server.run_id
            && let Some(frames) = self.origins.accept(segment, cursor, link.now())?
        {
            link.status().received_bytes += bytes;
            let marks = self.origins.marks(origin);
            let rest = row::take(link, origin, frames, marks).await?;
            self.origins.put_back(origin, rest);
        }
        link.presence.on_read(cursor.position(), bytes);
        // Our own segments must not wait for a flood of others'.
        yield_now().await;
        Ok(())
    }

    /// Checks that the latest segment in each peer's heartbeat has been read.
    fn audit(&mut self, link: &LinkContext) -> Result<(), Gap> {
        self.audited_at = link.now();
        self.origins.free_stale_frames(self.audited_at);
        if let Some(cursor) = &self.cursor {
            for peer in link.presence.peers().heartbeats() {
                let (origin, receipt) = (peer.member.id, peer.latest_segment);
                self.origins.verify(origin, receipt, cursor)?;
            }
        }
        Ok(())
    }
}

/// Moves the cursor to a message that has been delivered, be it a segment or not.
fn reach<'a>(
    cursor: &'a mut Option<StreamCursor>,
    link: &LinkContext,
    at: StoredAt,
) -> Result<&'a StreamCursor, Gap> {
    let cursor = cursor.get_or_insert_with(|| StreamCursor::before(at));
    cursor.reach(at)?;
    link.presence.on_read(cursor.position(), 0);
    Ok(cursor)
}
