//! Reads the cluster's stream in JetStream. It does not touch the cores.
//!
//! The library's ordered consumer is slow to notice a dead server, and hides where it starts
//! again. `StreamReader` uses a plain consumer that is thrown away at any doubt.
//!
//! Pulls never expire: NATS 2.9.10 can silently drop one that does.

use std::mem;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::datetime::{self, DateTime};
use async_nats::jetstream::consumer::pull::BatchConfig;
use async_nats::jetstream::consumer::{DeliverPolicy, PullConsumer};
use async_nats::jetstream::stream::{self, Stream};
use async_nats::jetstream::{self, Context};
use async_nats::{Message, Subscriber};
use bytes::Bytes;
use futures_lite::{FutureExt, StreamExt};
use itertools::Either;
use tokio::time::sleep;

use super::context::LinkContext;
use super::{consumer, health, setup};
use crate::cluster::protocol::{Gap, MAX_SEGMENT_BYTES, StoredAt, StreamCursor};

/// Acks and control messages share the connection, and can wait behind this much.
const PULL_BYTES: usize = 2 * MAX_SEGMENT_BYTES;
const PULL_SEGMENTS: usize = 256;
/// After so long without a delivery, the stream is asked whether there should have been one.
const IDLE_TIMEOUT: Duration = Duration::from_millis(400);

/// Why a reading has ended.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Gap(#[from] Gap),
    /// Another reading can go on from the same position.
    #[error("cannot read the stream in NATS: {0}")]
    Interrupted(String),
}

pub type ReadResult<T> = Result<T, ReadError>;

pub fn interrupted(cause: impl ToString) -> ReadError {
    ReadError::Interrupted(cause.to_string())
}

pub struct StreamReader<'a> {
    link: &'a LinkContext,
    /// How often the client had connected when this reading began.
    connects: u64,
    jetstream: Context,
    consumer: PullConsumer,
    inbox: String,
    deliveries: Subscriber,
    pull_number: u64,
    /// How many segments and bytes the latest pull may still bring.
    pull_segments: usize,
    pull_bytes: usize,
    delivered: u64,
    position: u64,
    /// Whether the latest idle check found the stream ahead, and nothing has come since.
    is_behind: bool,
}

pub enum ReadEvent {
    Segment(StoredAt, Bytes),
    /// A message that is no segment, such as a probe.
    Skipped(StoredAt),
    /// Nothing has come for a while, and the stream answers.
    Idle,
    /// The stream does not answer. The reading goes on: its consumer may well outlast an
    /// election, during which no new one can be made.
    NoAnswer(ReadError),
}

fn connects(link: &LinkContext) -> u64 {
    link.client.statistics().connects.load(Ordering::Relaxed)
}

impl<'a> StreamReader<'a> {
    /// Resumes at `cursor`. Without one, begins with what was stored from `since` of our uptime
    /// on, and sets the cursor at once if that is nothing.
    pub async fn open(
        link: &'a LinkContext,
        stream: Stream,
        cursor: &mut Option<StreamCursor>,
        since: Duration,
    ) -> ReadResult<Self> {
        let (client, state) = (&link.client, &stream.cached_info().state);
        let connects = connects(link);
        // Servers differ in what they make of a start beyond the end.
        let resume = |position: u64| {
            let start_sequence = position.clamp(1, state.last_sequence + 1);
            (DeliverPolicy::ByStartSequence { start_sequence }, position)
        };
        let mut joined = None;
        let (policy, position) = match cursor {
            Some(at) if state.first_sequence > at.position() + 1 => return Err(Gap::Expired.into()),
            Some(at) => resume(at.resume_at()),
            None => match server_time(link, &stream, since).await? {
                time if state.last_sequence == 0 || state.last_timestamp < time => {
                    let nanos = state.last_timestamp.unix_timestamp_nanos();
                    joined = Some(StoredAt(state.last_sequence, nanos));
                    resume(state.last_sequence)
                }
                time if may_have_discarded(&stream, time, link.now() - since) => {
                    return Err(Gap::Expired.into());
                }
                start_time => (DeliverPolicy::ByStartTime { start_time }, 0),
            },
        };
        let inbox = client.new_inbox();
        let subscribed = client.subscribe(format!("{inbox}.*")).await;
        let deliveries = subscribed.map_err(interrupted)?;
        let consumer = consumer::replace(link, &stream, policy).await?;
        link.health.on_new_reading();
        *cursor = cursor.take().or(joined.map(StreamCursor::after));
        Ok(Self {
            deliveries,
            consumer,
            jetstream: setup::context(link),
            link,
            connects,
            inbox,
            pull_number: 0,
            pull_segments: 0,
            pull_bytes: 0,
            delivered: 0,
            position,
            is_behind: false,
        })
    }

    pub async fn next(&mut self) -> ReadResult<ReadEvent> {
        loop {
            if connects(self.link) != self.connects {
                return Err(interrupted("the connection was broken"));
            } else if self.pull_segments == 0 || self.pull_bytes == 0 {
                self.request_more().await?;
            }
            let delivery = async { Either::Left(self.deliveries.next().await) };
            let idle_check = async {
                sleep(IDLE_TIMEOUT).await;
                Either::Right(setup::find(self.link).await)
            };
            let message = match delivery.or(idle_check).await {
                Either::Left(message) => message.expect("the client never closes"),
                Either::Right(Ok(stream)) => return self.on_idle(&stream),
                Either::Right(Err(gap @ ReadError::Gap(_))) => return Err(gap),
                Either::Right(Err(error)) => return Ok(ReadEvent::NoAnswer(error)),
            };
            let Some(status) = message.status else {
                return self.on_delivery(message);
            };
            // The one good reason for a status: the next segment does not fit into the pull.
            let is_latest = message.subject.ends_with(&format!(".{}", self.pull_number));
            if is_latest && self.pull_segments == self.pull_size().0 {
                let cause = message.description.unwrap_or(status.to_string());
                return Err(interrupted(cause));
            } else if is_latest {
                self.pull_segments = 0;
            }
        }
    }

    /// How many segments and bytes a pull asks for. NATS puts its limits into the consumer.
    fn pull_size(&self) -> (usize, usize) {
        let config = &self.consumer.cached_info().config;
        let within = |limit: i64, wanted: usize| match limit {
            1.. => wanted.min(limit as usize),
            _ => wanted,
        };
        let segments = within(config.max_batch, PULL_SEGMENTS);
        (segments, within(config.max_bytes, PULL_BYTES))
    }

    async fn request_more(&mut self) -> ReadResult<()> {
        self.pull_number += 1;
        (self.pull_segments, self.pull_bytes) = self.pull_size();
        let request = BatchConfig {
            batch: self.pull_segments,
            max_bytes: self.pull_bytes,
            ..Default::default()
        };
        let reply_to = format!("{}.{}", self.inbox, self.pull_number).into();
        let sent = self.consumer.request_batch(request, reply_to).await;
        sent.map_err(interrupted)
    }

    /// Whatever keeps deliveries away, be it a lost pull, a lost delivery, a dead consumer or one
    /// on a replica that is cut off, shows as a stream that stays ahead of us.
    fn on_idle(&mut self, stream: &Stream) -> ReadResult<ReadEvent> {
        let state = &stream.cached_info().state;
        let was_behind = mem::replace(&mut self.is_behind, state.last_sequence > self.position);
        if was_behind && self.is_behind {
            return Err(interrupted("deliveries have stopped"));
        }
        Ok(ReadEvent::Idle)
    }

    fn on_delivery(&mut self, message: Message) -> ReadResult<ReadEvent> {
        // The server says nothing when a pull is filled exactly.
        self.pull_segments -= 1;
        self.pull_bytes = self.pull_bytes.saturating_sub(message.length);
        let context = self.jetstream.clone();
        let message = jetstream::Message { message, context };
        let info = message.info().map_err(interrupted)?;
        self.delivered += 1;
        if info.consumer_sequence != self.delivered {
            return Err(interrupted("a delivery was lost on its way"));
        }
        (self.position, self.is_behind) = (info.stream_sequence, false);
        let at = StoredAt(self.position, info.published.unix_timestamp_nanos());
        self.link.status().unread_segments = info.pending;
        self.link.stream.on_message(at.1);
        health::on_read(self.link, self.position);
        if !self.link.stream.is_segment(&message) {
            return Ok(ReadEvent::Skipped(at));
        }
        Ok(ReadEvent::Segment(at, message.payload.clone()))
    }
}

/// Converts a moment of our uptime to the server's clock, which a new consumer's timestamp shows.
/// That leaves one round trip of doubt. Our own clock settles it if the two agree, and otherwise
/// we take the earliest time, so as to miss nothing.
async fn server_time(link: &LinkContext, stream: &Stream, at: Duration) -> ReadResult<DateTime> {
    // The wait for this would add to the doubt.
    consumer::delete(link).await;
    let before = link.now() - at;
    let sample = consumer::replace(link, stream, DeliverPolicy::New).await?;
    let made_at = sample.cached_info().created;
    let after = link.now() - at;
    let (own, earliest) = (datetime::now() - after, made_at - after);
    let clocks_agree = (earliest..=made_at - before).contains(&own);
    Ok(if clocks_agree { own } else { earliest })
}

/// Whether segments stored since `time` can be among those that are gone.
fn may_have_discarded(stream: &Stream, time: DateTime, age: Duration) -> bool {
    let stream::Info { config, state, .. } = stream.cached_info();
    let keeps_older = state.messages > 0 && state.first_timestamp < time;
    let is_too_old = !config.max_age.is_zero() && age >= config.max_age;
    let is_full = u64::try_from(config.max_bytes).is_ok_and(|limit| 2 * state.bytes > limit);
    state.first_sequence > 1 && !keeps_older && (is_too_old || is_full)
}
