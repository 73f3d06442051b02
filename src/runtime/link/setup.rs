//! Finds the cluster's stream in JetStream or makes it, and keeps what the link must know of it.
//!
//! A stream that exists is left as its operator has set it up.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use async_nats::Message;
use async_nats::jetstream::context::{CreateStreamError, CreateStreamErrorKind, PublishError};
use async_nats::jetstream::publish::PublishAck;
use async_nats::jetstream::stream::{self, Stream};
use async_nats::jetstream::{self, Context, ErrorCode};
use bytes::Bytes;

use super::context::LinkContext;
use super::flaws::{self, LEAST_MESSAGE_BYTES};
use super::stream::{ReadResult, interrupted};
use crate::cluster::NodeId;
use crate::cluster::protocol::{Gap, StreamIdentity, StreamTimes};

const MAX_AGE: Duration = Duration::from_secs(3600);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
const CLUSTER_REPLICAS: usize = 3;

/// The stream, as it was last seen.
#[derive(Default)]
pub struct KnownStream {
    identity: RefCell<StreamIdentity>,
    max_message_bytes: Cell<Option<usize>>,
    /// The subject under which segments are stored, unless NATS changes it on the way.
    segment_subject: RefCell<Option<String>>,
}

impl KnownStream {
    /// Until this holds, segments wait. One that was cut too large could never be stored.
    pub fn can_hold_segments(&self) -> bool {
        self.max_message_bytes.get() >= Some(LEAST_MESSAGE_BYTES)
    }

    /// Whether a delivery is a segment, rather than a probe or something that wide `subjects` caught.
    pub fn is_segment(&self, message: &Message) -> bool {
        let subject = self.segment_subject.borrow();
        let is_ours = subject
            .as_ref()
            .is_none_or(|ours| *ours == *message.subject);
        is_ours && !message.payload.is_empty()
    }

    pub fn on_message(&self, stored_nanos: i128) {
        self.identity.borrow_mut().on_message(stored_nanos);
    }
}

/// The size of the largest message that both the server and the stream take.
pub fn max_message_bytes(link: &LinkContext) -> usize {
    let limit = link.stream.max_message_bytes.get();
    let workable = limit.filter(|_| link.stream.can_hold_segments());
    link.client
        .max_payload()
        .min(workable.unwrap_or(usize::MAX))
}

pub fn context(link: &LinkContext) -> Context {
    let mut jetstream = match &link.server.config().cluster.domain {
        Some(domain) => jetstream::with_domain(link.client.clone(), domain),
        None => jetstream::new(link.client.clone()),
    };
    jetstream.set_timeout(REQUEST_TIMEOUT);
    jetstream
}

pub fn stream_name(link: &LinkContext) -> String {
    format!("corecast-{}", link.server.config().cluster.name)
}

/// Fails with a gap, once, if the stream is not the one that was found before.
pub async fn find(link: &LinkContext) -> ReadResult<Stream> {
    let stream = find_or_make(link).await?;
    let stream::Info { created, state, .. } = stream.cached_info();
    check(link, &stream).await?;
    let stored = [state.first_timestamp, state.last_timestamp].map(|at| at.unix_timestamp_nanos());
    let times = StreamTimes {
        created_nanos: created.unix_timestamp_nanos(),
        stored_nanos: (state.messages > 0).then_some(stored.into()),
    };
    if link.stream.identity.borrow_mut().adopt(&times) {
        return Err(Gap::NewStream.into());
    }
    Ok(stream)
}

pub async fn check_again(link: &LinkContext) {
    if let Ok(stream) = context(link).get_stream(stream_name(link)).await {
        _ = check(link, &stream).await;
    }
}

/// Logs the stream's flaws, and takes note of its limits. Fails if our messages do not reach it,
/// since all that it holds would then be unreadable.
async fn check(link: &LinkContext, stream: &Stream) -> ReadResult<()> {
    let (config, subject) = (&stream.cached_info().config, link.segment_subject());
    for flaw in flaws::of(config, &subject, &link.control_subject(None)) {
        link.warn(format_args!("the stream `{}` in NATS {flaw}", config.name));
    }
    // The account may map our subject to one of the stream's.
    let takes_subject = flaws::takes(config, &subject);
    if !takes_subject && !(store_probe(link).await).is_ok_and(|ack| is_own(link, &ack)) {
        link.stream.max_message_bytes.set(None);
        return Err(interrupted(format_args!(
            "`{}` does not take the messages of this cluster; set its `subjects` to `{subject}`",
            config.name
        )));
    }
    // A message that filled the stream would push out all that the others have yet to read.
    let limits = [config.max_message_size.into(), config.max_bytes / 4];
    let limit = limits.into_iter().filter(|&bytes| bytes > 0).min();
    let bytes = limit.map_or(usize::MAX, |bytes| bytes as usize);
    link.stream.max_message_bytes.set(Some(bytes));
    let is_kept = takes_subject && config.subject_transform.is_none();
    *link.stream.segment_subject.borrow_mut() = is_kept.then_some(subject);
    link.wake();
    Ok(())
}

/// Whether the cluster's stream has stored the message, and no other that takes its subject.
pub fn is_own(link: &LinkContext, ack: &PublishAck) -> bool {
    let is_own = ack.stream == stream_name(link);
    if !is_own {
        link.warn(format_args!(
            "the stream `{}` in NATS takes the messages of this cluster; change its subjects",
            ack.stream
        ));
    }
    is_own
}

pub async fn store_probe(link: &LinkContext) -> Result<PublishAck, PublishError> {
    let jetstream = context(link);
    let sent = jetstream.publish(link.segment_subject(), Bytes::new());
    sent.await?.await
}

async fn find_or_make(link: &LinkContext) -> ReadResult<Stream> {
    let (config, jetstream) = (link.server.config(), context(link));
    let settings = &config.cluster;
    let may_be_clustered = link.client.server_info().cluster.is_some() || settings.domain.is_some();
    let usual_replicas = if may_be_clustered {
        CLUSTER_REPLICAS
    } else {
        1
    };
    let mut wanted = stream::Config {
        name: stream_name(link),
        // NATS 2.9.10 would grant an equal request from another node, with a new time of creation.
        description: Some(NodeId::random().to_string()),
        subjects: vec![link.segment_subject()],
        storage: stream::StorageType::File,
        num_replicas: settings.replicas.map_or(usual_replicas, usize::from),
        max_bytes: settings.retention_bytes as i64,
        max_age: MAX_AGE,
        ..Default::default()
    };
    let mut found = jetstream.get_or_create_stream(wanted.clone()).await;
    // A leaf node reports a cluster's name even if it is on its own.
    if settings.replicas.is_none() && code(&found) == Some(ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED)
    {
        wanted.num_replicas = 1;
        found = jetstream.create_stream(wanted).await;
    }
    let hint = match code(&found) {
        // Another node has just made it.
        Some(ErrorCode::STREAM_NAME_EXIST) => {
            let found = jetstream.get_stream(stream_name(link)).await;
            return found.map_err(interrupted);
        }
        Some(ErrorCode::STORAGE_RESOURCES_EXCEEDED) => "; lower nats-retention or nats-replicas",
        Some(ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED) => "; lower nats-replicas",
        Some(_) => "",
        None => "; check that JetStream runs, nats-domain, and the permissions of the NATS user",
    };
    found.map_err(|error| interrupted(format_args!("{error}{hint}")))
}

fn code(result: &Result<Stream, CreateStreamError>) -> Option<ErrorCode> {
    match result.as_ref().err()?.kind() {
        CreateStreamErrorKind::JetStream(error) => Some(error.error_code()),
        _ => None,
    }
}
