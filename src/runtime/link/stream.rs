//! The cluster's stream in JetStream, and one reading of it.
//!
//! The library's ordered consumer is slow to notice a dead server, and hides where it starts
//! again. This one is a plain consumer that is thrown away at any doubt.
//!
//! Its pulls never expire: NATS 2.9.10 can drop one that does without a word.

use std::mem;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::jetstream::consumer::pull::{self, BatchConfig};
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, PullConsumer};
use async_nats::jetstream::context::CreateStreamErrorKind::JetStream;
use async_nats::jetstream::stream::{self, Stream};
use async_nats::jetstream::{self, Context, ErrorCode};
use async_nats::{Client, Message, Subscriber, datetime};
use bytes::Bytes;
use futures_lite::{FutureExt, StreamExt};
use itertools::Either;
use tokio::time::sleep;

use super::node::Node;
use crate::cluster::{Bookmark, Gap, MAX_PARCEL_BYTES, NodeId, Place};

const MAX_AGE: Duration = Duration::from_secs(3600);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
const CONSUMER_LIFETIME: Duration = Duration::from_secs(10);

/// Acks and notes share the connection, and wait behind this much.
const PULL_BYTES: usize = 2 * MAX_PARCEL_BYTES;
const PULL_PARCELS: usize = 256;
/// After so long without a delivery, the stream is asked whether there should have been one.
const LULL: Duration = Duration::from_millis(400);

/// Why a reading has ended.
#[derive(Debug, thiserror::Error)]
pub enum Stop {
    #[error(transparent)]
    Gap(#[from] Gap),
    /// Another reading can go on from the same place.
    #[error("{0}")]
    Interrupted(String),
}

fn interrupted(cause: impl ToString) -> Stop {
    Stop::Interrupted(cause.to_string())
}

pub enum Start<'a> {
    At(&'a Bookmark),
    /// With what was stored from this moment of our uptime on.
    Since(Duration),
}

pub struct Reader<'a> {
    node: &'a Node,
    /// How often the client had connected when this reading began.
    connects: u64,
    jetstream: Context,
    description: Option<String>,
    consumer: PullConsumer,
    inbox: String,
    deliveries: Subscriber,
    pull: Pull,
    delivered: u64,
    position: u64,
    /// Whether the latest lull found the stream ahead, and nothing has come since.
    is_owed: bool,
    /// For a first reading that has no need to search by time.
    pub joins_after: Option<Place>,
}

/// The latest request for parcels, and what it may still bring.
#[derive(Default)]
struct Pull {
    number: u64,
    parcels: usize,
    bytes: usize,
}

pub enum Event {
    Parcel(Stored),
    /// Nothing has come for a while, and the stream answers.
    Lull,
    /// The stream does not answer. The reading goes on: its consumer may well outlast an
    /// election, during which no new one can be made.
    Silence(Stop),
}

pub struct Stored {
    pub place: Place,
    pub unread: u64,
    pub payload: Bytes,
}

/// Finds the stream or makes it. One that exists is left as its operator has set it up.
pub async fn find(node: &Node) -> Result<Stream, Stop> {
    let config = node.server.config();
    let is_clustered = node.client.server_info().cluster.is_some();
    let wanted = stream::Config {
        name: format!("corecast-{}", config.cluster.name),
        // Tells this stream from an earlier one of the same name.
        description: Some(NodeId::random().to_string()),
        subjects: vec![node.subject("parcels").to_string()],
        storage: stream::StorageType::File,
        num_replicas: config
            .cluster
            .replicas
            .map_or(if is_clustered { 3 } else { 1 }, usize::from),
        max_bytes: config.cluster.retention_bytes as i64,
        max_age: MAX_AGE,
        ..Default::default()
    };
    let (jetstream, name) = (context(node), wanted.name.clone());
    let found = jetstream.get_or_create_stream(wanted).await;
    match found.as_ref().map_err(|error| error.kind()) {
        // Another node has just made it.
        Err(JetStream(error)) if error.error_code() == ErrorCode::STREAM_NAME_EXIST => {
            jetstream.get_stream(name).await.map_err(interrupted)
        }
        _ => found.map_err(interrupted),
    }
}

fn context(node: &Node) -> Context {
    let mut jetstream = jetstream::new(node.client.clone());
    jetstream.set_timeout(REQUEST_TIMEOUT);
    jetstream
}

fn connects(client: &Client) -> u64 {
    client.statistics().connects.load(Ordering::Relaxed)
}

fn place(position: u64, stored_at: datetime::DateTime) -> Place {
    Place {
        position,
        unix_nanos: stored_at.unix_timestamp_nanos(),
    }
}

impl<'a> Reader<'a> {
    pub async fn open(node: &'a Node, stream: Stream, start: Start<'_>) -> Result<Self, Stop> {
        let (client, state) = (&node.client, &stream.cached_info().state);
        let connects = connects(client);
        // Servers differ in what they make of a start beyond the end.
        let resume = |position: u64| DeliverPolicy::ByStartSequence {
            start_sequence: position.clamp(1, state.last_sequence + 1),
        };
        let (policy, position, joins_after) = match start {
            Start::At(bookmark) if state.first_sequence > bookmark.position() + 1 => {
                return Err(Gap::Expired.into());
            }
            Start::At(bookmark) => (resume(bookmark.resume_at()), bookmark.resume_at(), None),
            Start::Since(moment) => match server_time(node, &stream, moment).await? {
                time if state.last_sequence == 0 || state.last_timestamp < time => {
                    let end = place(state.last_sequence, state.last_timestamp);
                    (resume(end.position), end.position, Some(end))
                }
                time if may_have_discarded(&stream, time, node.now() - moment) => {
                    return Err(Gap::Expired.into());
                }
                start_time => (DeliverPolicy::ByStartTime { start_time }, 0, None),
            },
        };
        let inbox = client.new_inbox();
        let deliveries = client.subscribe(format!("{inbox}.*")).await;
        Ok(Self {
            deliveries: deliveries.map_err(interrupted)?,
            consumer: consumer(&stream, policy).await?,
            jetstream: context(node),
            node,
            connects,
            description: stream.cached_info().config.description.clone(),
            inbox,
            pull: Pull::default(),
            delivered: 0,
            position,
            is_owed: false,
            joins_after,
        })
    }

    pub async fn next(&mut self) -> Result<Event, Stop> {
        loop {
            if connects(&self.node.client) != self.connects {
                return Err(interrupted("the connection was broken"));
            } else if self.pull.parcels == 0 || self.pull.bytes == 0 {
                self.request_more().await?;
            }
            let delivery = async { Either::Left(self.deliveries.next().await) };
            let lull = async {
                sleep(LULL).await;
                Either::Right(find(self.node).await)
            };
            let message = match delivery.or(lull).await {
                Either::Left(message) => message.expect("the client never closes"),
                Either::Right(Ok(stream)) => return self.check(&stream).map(|()| Event::Lull),
                Either::Right(Err(cause)) => return Ok(Event::Silence(cause)),
            };
            let Some(status) = message.status else {
                return self.unwrap(message).map(Event::Parcel);
            };
            // The one good reason for a status: the next parcel does not fit into the pull.
            let is_latest = message.subject.ends_with(&format!(".{}", self.pull.number));
            if is_latest && self.pull.parcels == PULL_PARCELS {
                return Err(interrupted(
                    message.description.unwrap_or(status.to_string()),
                ));
            } else if is_latest {
                self.pull.parcels = 0;
            }
        }
    }

    async fn request_more(&mut self) -> Result<(), Stop> {
        self.pull = Pull {
            number: self.pull.number + 1,
            parcels: PULL_PARCELS,
            bytes: PULL_BYTES,
        };
        let request = BatchConfig {
            batch: PULL_PARCELS,
            max_bytes: PULL_BYTES,
            ..Default::default()
        };
        let reply_to = format!("{}.{}", self.inbox, self.pull.number).into();
        self.consumer
            .request_batch(request, reply_to)
            .await
            .map_err(interrupted)
    }

    /// Whatever keeps deliveries away, be it a lost pull, a lost delivery, a dead consumer or one
    /// on a replica that is cut off, shows as a stream that stays ahead of us.
    fn check(&mut self, stream: &Stream) -> Result<(), Stop> {
        let stream::Info { config, state, .. } = stream.cached_info();
        if config.description != self.description {
            return Err(Gap::NewStream.into());
        }
        let was_owed = mem::replace(&mut self.is_owed, state.last_sequence > self.position);
        if was_owed && self.is_owed {
            return Err(interrupted("deliveries have stopped"));
        }
        Ok(())
    }

    fn unwrap(&mut self, message: Message) -> Result<Stored, Stop> {
        // The server says nothing when a pull is filled exactly.
        self.pull.parcels -= 1;
        self.pull.bytes = self.pull.bytes.saturating_sub(message.length);
        let context = self.jetstream.clone();
        let message = jetstream::Message { message, context };
        let info = message.info().map_err(interrupted)?;
        self.delivered += 1;
        if info.consumer_sequence != self.delivered {
            return Err(interrupted("a delivery was lost on its way"));
        }
        (self.position, self.is_owed) = (info.stream_sequence, false);
        Ok(Stored {
            place: place(info.stream_sequence, info.published),
            unread: info.pending,
            payload: message.payload.clone(),
        })
    }
}

async fn consumer(stream: &Stream, deliver_policy: DeliverPolicy) -> Result<PullConsumer, Stop> {
    let config = pull::Config {
        deliver_policy,
        ack_policy: AckPolicy::None,
        memory_storage: true,
        num_replicas: 1,
        inactive_threshold: CONSUMER_LIFETIME,
        ..Default::default()
    };
    stream.create_consumer(config).await.map_err(interrupted)
}

/// A moment of our uptime on the server's clock, which shows only in the things that it makes.
/// That leaves one round trip of doubt. Our own clock settles it if the two agree, and otherwise
/// we take the earliest, lest we miss something.
async fn server_time(
    node: &Node,
    stream: &Stream,
    moment: Duration,
) -> Result<datetime::DateTime, Stop> {
    let before = node.now() - moment;
    let made_at = consumer(stream, DeliverPolicy::New)
        .await?
        .cached_info()
        .created;
    let after = node.now() - moment;
    let (own, earliest) = (datetime::now() - after, made_at - after);
    let clocks_agree = (earliest..=made_at - before).contains(&own);
    Ok(if clocks_agree { own } else { earliest })
}

/// Whether parcels stored since `time` can be among those that are gone.
fn may_have_discarded(stream: &Stream, time: datetime::DateTime, age: Duration) -> bool {
    let stream::Info { config, state, .. } = stream.cached_info();
    let keeps_older = state.messages > 0 && state.first_timestamp < time;
    let is_too_old = !config.max_age.is_zero() && age >= config.max_age;
    let is_full = u64::try_from(config.max_bytes).is_ok_and(|limit| 2 * state.bytes > limit);
    state.first_sequence > 1 && !keeps_older && (is_too_old || is_full)
}
