//! The cluster's stream in JetStream, and one reading of it.
//!
//! The library's ordered consumer takes ten seconds or more to notice a dead server, and hides
//! where it starts again. This one is a plain consumer that is thrown away at any doubt.

use std::time::Duration;

use async_nats::jetstream::consumer::pull::{self, BatchConfig};
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, PullConsumer};
use async_nats::jetstream::stream::{self, Stream};
use async_nats::jetstream::{self, Context};
use async_nats::{StatusCode, Subscriber, datetime};
use bytes::Bytes;
use futures_lite::StreamExt;
use tokio::time::timeout;

use super::node::Node;
use crate::cluster::{Gap, MAX_PARCEL_BYTES, NodeId};

const MAX_AGE: Duration = Duration::from_secs(3600);
/// Longer than most failovers. The readers catch later duplicates by their numbers.
const DUPLICATE_WINDOW: Duration = Duration::from_secs(30);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
const CONSUMER_LIFETIME: Duration = Duration::from_secs(10);

/// Acks and notes share the connection, and wait behind this much.
const PULL_BYTES: usize = 2 * MAX_PARCEL_BYTES;
const PULL_PARCELS: usize = 256;
/// The server counts subjects and headers too, and says nothing if they fill a pull exactly.
const PULL_SLACK_BYTES: usize = PULL_PARCELS << 10;
const PULL_TIME: Duration = Duration::from_millis(500);
const MAX_SILENCE: Duration = Duration::from_secs(2);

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

pub enum Start {
    After(u64),
    /// With what was stored from this moment of our uptime on.
    Since(Duration),
}

pub struct Reader {
    jetstream: Context,
    consumer: PullConsumer,
    inbox: String,
    deliveries: Subscriber,
    /// The current pull's number, and the parcels and bytes that it has brought.
    pull: (u64, usize, usize),
    delivered: u64,
    /// What the server said it had delivered when we last asked.
    promised: u64,
    /// Known in advance unless the server looks for a time.
    pub starts_after: Option<u64>,
}

pub struct Stored {
    pub position: u64,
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
        duplicate_window: DUPLICATE_WINDOW,
        ..Default::default()
    };
    context(node)
        .get_or_create_stream(wanted)
        .await
        .map_err(interrupted)
}

fn context(node: &Node) -> Context {
    let mut jetstream = jetstream::new(node.client.clone());
    jetstream.set_timeout(REQUEST_TIMEOUT);
    jetstream
}

impl Reader {
    pub async fn open(node: &Node, stream: &Stream, start: Start) -> Result<Self, Stop> {
        let state = &stream.cached_info().state;
        let after = |position| {
            (
                DeliverPolicy::ByStartSequence {
                    start_sequence: position + 1,
                },
                Some(position),
            )
        };
        let (policy, starts_after) = match start {
            Start::After(position) if state.first_sequence > position + 1 => {
                return Err(Gap::Expired.into());
            }
            Start::After(position) => after(position),
            Start::Since(moment) => match server_time(node, stream, moment).await? {
                time if state.last_sequence == 0 || state.last_timestamp < time => {
                    after(state.last_sequence)
                }
                time if may_have_discarded(stream, time, node.now() - moment) => {
                    return Err(Gap::Expired.into());
                }
                start_time => (DeliverPolicy::ByStartTime { start_time }, None),
            },
        };
        let inbox = node.client.new_inbox();
        Ok(Self {
            deliveries: node
                .client
                .subscribe(format!("{inbox}.*"))
                .await
                .map_err(interrupted)?,
            consumer: consumer(stream, policy).await?,
            jetstream: context(node),
            inbox,
            pull: (0, PULL_PARCELS, 0),
            delivered: 0,
            promised: 0,
            starts_after,
        })
    }

    /// Gives `None` about twice a second while nothing comes.
    pub async fn next(&mut self) -> Result<Option<Stored>, Stop> {
        loop {
            if self.pull.1 >= PULL_PARCELS || self.pull.2 + PULL_SLACK_BYTES >= PULL_BYTES {
                self.request_more().await?;
            }
            let message = timeout(MAX_SILENCE, self.deliveries.next())
                .await
                .ok()
                .flatten();
            let message = message.ok_or_else(|| interrupted("the server does not answer"))?;
            let (number, parcels, _) = self.pull;
            match message.status {
                None => return self.unwrap(message).map(Some),
                Some(_) if !message.subject.ends_with(&format!(".{number}")) => {}
                Some(_) if parcels > 0 => self.request_more().await?,
                Some(StatusCode::TIMEOUT) => {
                    self.request_more().await?;
                    return self.check_deliveries().await.map(|()| None);
                }
                Some(status) => {
                    return Err(interrupted(
                        message.description.unwrap_or(status.to_string()),
                    ));
                }
            }
        }
    }

    async fn request_more(&mut self) -> Result<(), Stop> {
        self.pull = (self.pull.0 + 1, 0, 0);
        let request = BatchConfig {
            batch: PULL_PARCELS,
            max_bytes: PULL_BYTES,
            expires: Some(PULL_TIME),
            ..Default::default()
        };
        let reply_to = format!("{}.{}", self.inbox, self.pull.0).into();
        self.consumer
            .request_batch(request, reply_to)
            .await
            .map_err(interrupted)
    }

    fn unwrap(&mut self, message: async_nats::Message) -> Result<Stored, Stop> {
        let context = self.jetstream.clone();
        let message = jetstream::Message { message, context };
        let info = message.info().map_err(interrupted)?;
        self.delivered += 1;
        if info.consumer_sequence != self.delivered {
            return Err(interrupted("a delivery was lost on its way"));
        }
        self.pull.1 += 1;
        self.pull.2 += message.payload.len();
        Ok(Stored {
            position: info.stream_sequence,
            unread: info.pending,
            payload: message.payload.clone(),
        })
    }

    /// No later delivery shows that the last one was lost.
    async fn check_deliveries(&mut self) -> Result<(), Stop> {
        if self.delivered < self.promised {
            return Err(interrupted("a delivery was lost on its way"));
        }
        let info = self.consumer.info().await.map_err(interrupted)?;
        self.promised = info.delivered.consumer_sequence;
        Ok(())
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
/// Our own clock decides within the uncertainty of one round trip.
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
    Ok((datetime::now() - after).clamp(made_at - after, made_at - before))
}

/// Whether parcels stored since `time` can be among those that are gone.
fn may_have_discarded(stream: &Stream, time: datetime::DateTime, age: Duration) -> bool {
    let stream::Info { config, state, .. } = stream.cached_info();
    let keeps_older = state.messages > 0 && state.first_timestamp < time;
    let is_too_old = !config.max_age.is_zero() && age >= config.max_age;
    let is_full = u64::try_from(config.max_bytes).is_ok_and(|limit| 2 * state.bytes > limit);
    state.first_sequence > 1 && !keeps_older && (is_too_old || is_full)
}
